//! Who connects to a cluster, and by which way.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::api::Api;
use crate::pki::Authority;
use crate::proxy::{HttpProxy, Proxy};

/// Marks the lab's own components, which the audit log leaves out.
pub(crate) const SYSTEM_GROUP: &str = "lab:system";

/// An identity. [`crate::Cluster::service_account`] gives one that is backed by a token.
#[derive(Clone)]
pub struct User(Proof);

#[derive(Clone)]
enum Proof {
    Certificate { name: String, groups: Vec<String>, expired: bool },
    Token(String),
}

impl User {
    /// A user with a client certificate. It has no permissions but those that RBAC grants it or its groups.
    pub fn new(name: &str, groups: &[&str]) -> Self {
        Self::certificate(name, groups, false)
    }

    /// A user whose client certificate expired yesterday.
    pub fn expired(name: &str, groups: &[&str]) -> Self {
        Self::certificate(name, groups, true)
    }

    /// The user `admin`, in `system:masters`.
    pub fn admin() -> Self {
        Self::new("admin", &["system:masters"])
    }

    /// Whoever this bearer token stands for.
    pub fn token(token: &str) -> Self {
        Self(Proof::Token(token.into()))
    }

    pub(crate) fn system(name: &str) -> Self {
        Self::new(name, &["system:masters", SYSTEM_GROUP])
    }

    fn certificate(name: &str, groups: &[&str], expired: bool) -> Self {
        let groups = groups.iter().map(|&group| group.into()).collect();
        Self(Proof::Certificate { name: name.into(), groups, expired })
    }

    pub(crate) fn api(&self, ca: &Authority, server: SocketAddr) -> Result<Api> {
        match &self.0 {
            Proof::Token(token) => Api::new(server, ca.client_tls(None)?, Some(token)),
            Proof::Certificate { name, groups, expired } => {
                Api::new(server, ca.client_tls(Some(&ca.client(name, groups, *expired)?))?, None)
            }
        }
    }

    pub(crate) fn write_kubeconfig(
        &self,
        path: &Path,
        cluster: &str,
        ca: &Authority,
        server: SocketAddr,
    ) -> Result<()> {
        let user = match &self.0 {
            Proof::Token(token) => json!({"token": token}),
            Proof::Certificate { name, groups, expired } => {
                let credential = ca.client(name, groups, *expired)?;
                json!({
                    "client-certificate-data": BASE64_STANDARD.encode(credential.cert_pem()),
                    "client-key-data": BASE64_STANDARD.encode(credential.key_pem()),
                })
            }
        };
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": cluster,
            "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": cluster}}],
            "clusters": [{"name": cluster, "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": BASE64_STANDARD.encode(ca.cert.pem()),
            }}],
            "users": [{"name": cluster, "user": user}],
        });
        Ok(std::fs::write(path, format!("{config:#}\n"))?)
    }
}

/// The way from a client to an API server. `&Proxy` and `&HttpProxy` convert into it.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    /// From the host.
    Direct,
    /// From inside any namespace of the lab's network.
    Inside,
    /// Through the proxy at this address.
    Via(SocketAddr),
}

impl From<&Proxy> for Route {
    fn from(proxy: &Proxy) -> Self {
        Self::Via(proxy.addr())
    }
}

impl From<&HttpProxy> for Route {
    fn from(proxy: &HttpProxy) -> Self {
        Self::Via(proxy.addr())
    }
}
