//! What the operator has said of the network between the two sides.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::Ipv4Net;

use super::Routes;

pub const USUAL_DOMAIN: &str = "cluster.local";

#[derive(Clone, Debug, Hash)]
pub struct Network {
    pub routes: Routes,
    pub relayed: Option<Relayed>,
    /// Home's cluster domain, and the remote's.
    pub domain: String,
    pub remote_domain: String,
    /// Where twins find a `holdfast dns`.
    pub dns: Option<IpAddr>,
    /// Where twins reach home's API server. With none, they use its own endpoints.
    pub home_api: Option<(String, u16)>,
    /// Whether an annotation can make something public on the remote.
    pub exposure: bool,
    /// Whether LoadBalancer Services and Ingresses then need no annotation.
    pub exposes_all: bool,
}

/// Gateways and relays carry the pods' traffic.
#[derive(Clone, Debug, Hash)]
pub struct Relayed {
    /// The addresses that home shows for this node's pods.
    pub range: Ipv4Net,
    pub relay_namespace: Arc<str>,
    pub gateway_namespace: Arc<str>,
}

impl Network {
    /// Whether twins ask a name server of ours.
    pub fn has_resolver(&self) -> bool {
        self.dns.is_some() || self.relayed.is_some()
    }
}

impl Default for Network {
    fn default() -> Self {
        Self {
            routes: Routes::default(),
            relayed: None,
            domain: USUAL_DOMAIN.into(),
            remote_domain: USUAL_DOMAIN.into(),
            dns: None,
            home_api: None,
            exposure: false,
            exposes_all: false,
        }
    }
}
