//! Sets a tenant up, from inside its control plane's pod. Every step can be repeated.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::Config;
use holdfast_core::api::{Failure, Json, Key, Kind, Meta, Query, Request, Side, Timestamp, marks};
use holdfast_core::kubelet::access;
use holdfast_core::naming::{home_endpoints, tenants};
use holdfast_core::ops::tenant;
use serde_json::{Value, json};

use super::pki::Pki;
use crate::Connection;

/// A certificate is replaced this many times in its life, so most of that is left when an outage begins.
const RENEWALS: u32 = 30;

pub struct Steward {
    pub name: String,
    /// Kept to the tenant's namespace.
    pub host: Arc<Connection>,
    /// Where the control plane reads its files.
    pub dir: PathBuf,
    pub life: Duration,
    pub domain: String,
    pub pod_ip: IpAddr,
}

async fn get(cluster: &Connection, kind: Kind, key: &Key) -> Result<Arc<Value>> {
    match cluster.ask(&Request::get(cluster.side, kind, key)).await {
        Err(Failure::NotFound) => Ok(Arc::default()),
        other => other.with_context(|| format!("cannot get {} {key}", kind.name())),
    }
}

async fn send(cluster: &Connection, request: Request) -> Result<()> {
    cluster.ask(&request).await.map(drop).with_context(|| format!("cannot {request}"))
}

/// Nothing that goes wrong here is a reason to stop, and the host's API server may be away.
async fn insist<T>(step: impl AsyncFn() -> Result<T>) -> T {
    let mut failures = 0u32;
    loop {
        match step().await {
            Ok(done) => return done,
            Err(error) if failures.is_power_of_two() => tracing::warn!("{:?}", format!("{error:#}")),
            Err(_) => {}
        }
        failures = failures.saturating_add(1);
        tokio::time::sleep(Duration::from_millis(250) * failures.min(40)).await;
    }
}

impl Steward {
    fn key(&self, ending: &str) -> Key {
        Key::new(self.host.within(), tenants::stem(&self.name) + ending)
    }

    async fn address(&self, ending: &str) -> Result<IpAddr> {
        let service = get(&self.host, Kind::Service, &self.key(ending)).await?;
        service["spec"]["clusterIP"]
            .text()
            .parse()
            .ok()
            .with_context(|| format!("Service {} has no cluster IP", self.key(ending)))
    }

    /// `held` is what was read. Returns whether it had to be written.
    async fn keep(&self, kind: Kind, held: &Value, mut wanted: Value) -> Result<bool> {
        wanted.slot("metadata").slot("labels").set(marks::TENANT, &*self.name);
        let Some(request) = Request::upsert(Side::Remote, kind, &self.key(""), held, wanted) else {
            return Ok(false);
        };
        send(&self.host, request).await.map(|()| true)
    }

    /// Brings the Secret and then the files up to date.
    pub async fn certify(&self) {
        insist(async || self.try_to_certify().await).await;
    }

    async fn try_to_certify(&self) -> Result<()> {
        let (key, (now, _)) = (self.key(""), self.host.clocks().await?);
        let secret = get(&self.host, Kind::Secret, &key).await?;
        let (pki, service) =
            (Pki::open(&secret, now - Timestamp(0))?, format!("{}.{}.svc", key.name, key.namespace));
        let kubeconfig = pki.kubeconfig(&key.name, &format!("https://{service}"), self.life)?.to_string();
        let data: Value = pki
            .lasting()
            .into_iter()
            .chain([("kubeconfig".into(), kubeconfig)])
            .map(|(name, text)| (name, STANDARD.encode(text)))
            .collect();
        self.keep(Kind::Secret, &secret, json!({"data": data})).await?;

        let names =
            ["localhost", "127.0.0.1", "kubernetes.default", "kubernetes.default.svc"].map(String::from);
        let own = [
            format!("kubernetes.default.svc.{}", self.domain),
            service,
            self.pod_ip.to_string(),
            self.address("").await?.to_string(),
        ];
        let missing = pki.client_files()?.into_iter().filter(|(name, _)| !self.dir.join(name).exists());
        for (name, text) in pki.files([names, own].concat(), self.life)?.into_iter().chain(missing) {
            let draft = self.dir.join("draft");
            std::fs::write(&draft, text)
                .and_then(|()| std::fs::rename(&draft, self.dir.join(&name)))
                .with_context(|| format!("cannot write {name}"))?;
        }
        Ok(())
    }

    pub async fn keep_certifying(self, home: Arc<Connection>) {
        let withdraw = async {
            while let Err(error) = self.withdraw_trust(&home).await {
                tracing::warn!("{:?}", format!("{error:#}"));
                tokio::time::sleep(Duration::from_secs(10)).await;
            }
        };
        tokio::join!(withdraw, self.renew());
    }

    async fn renew(&self) {
        loop {
            tokio::time::sleep(self.life / RENEWALS).await;
            loop {
                match self.try_to_certify().await {
                    Ok(()) => break tracing::info!("renewed the control plane's certificates"),
                    Err(error) => tracing::warn!(
                        "cannot renew the control plane's certificates: {:?}",
                        format!("{error:#}")
                    ),
                }
                tokio::time::sleep(Duration::from_secs(30)).await;
            }
        }
    }

    /// What must hold before the agent makes anything on the host.
    pub async fn settle(&self, config: &mut Config, home: &Connection, webhook_port: u16) {
        config.network.dns = Some(insist(async || self.announce(&config.home_id).await).await);
        // The tenant's own webhooks may refuse these, and their pods may need the agent first.
        if let Err(error) = self.furnish(home, webhook_port).await {
            tracing::warn!("{:?}", format!("{error:#}"));
        }
    }

    /// Tells `tenant delete` and the tenant's DNS who home is. Returns the address of that DNS.
    async fn announce(&self, home_id: &str) -> Result<IpAddr> {
        let secret = get(&self.host, Kind::Secret, &self.key("")).await?;
        let mut homes = tenants::homes(&secret);
        homes.retain(|home| *home != home_id);
        homes.push(home_id);
        self.keep(
            Kind::Secret,
            &secret,
            json!({"metadata": {"annotations": {tenants::HOMES: homes.join(" ")}}}),
        )
        .await?;

        let published = get(&self.host, Kind::ConfigMap, &self.key("")).await?;
        self.keep(Kind::ConfigMap, &published, json!({"data": {"home-id": home_id}})).await?;
        // Any change to a pod makes its kubelet read the ConfigMap again at once.
        let resolvers = Query::default()
            .label(marks::RESOLVER, &self.name.as_str().into())
            .label(marks::TENANT, &self.name.as_str().into());
        let pods = self
            .host
            .ask(&Request::list(Side::Remote, Kind::Pod, self.host.within(), resolvers.metadata()))
            .await?;
        for pod in pods["items"]
            .items()
            .iter()
            .filter(|pod| pod["metadata"]["annotations"][tenants::HOMES] != home_id)
        {
            send(
                &self.host,
                Request::annotate(Side::Remote, Kind::Pod, &Meta::read(pod), tenants::HOMES, home_id),
            )
            .await?;
        }
        self.address("-dns").await
    }

    async fn furnish(&self, home: &Connection, webhook_port: u16) -> Result<()> {
        for request in tenant::furniture(webhook_port) {
            if get(home, request.kind, &request.key).await?.is_null() {
                send(home, request).await?;
            }
        }
        let service = get(home, Kind::Service, &home_endpoints()).await?;
        let front = get(&self.host, Kind::Service, &self.key("")).await?;
        for request in tenant::readdress(&self.name, &service, &front) {
            send(home, request).await?;
        }
        Ok(())
    }

    /// The API server only ever adds to the authorities that it publishes, so aggregated APIs would go on
    /// trusting a revoked one.
    async fn withdraw_trust(&self, home: &Connection) -> Result<()> {
        let key = access::client_authority().key;
        let published = get(home, Kind::ConfigMap, &key).await?;
        ensure!(!published.is_null(), "the API server has not yet published ConfigMap {key}");
        let wanted =
            json!({"data": {"client-ca-file": std::fs::read_to_string(self.dir.join("clients.crt"))?}});
        match Request::upsert(Side::Home, Kind::ConfigMap, &key, &published, wanted) {
            Some(request) => send(home, request).await,
            None => Ok(()),
        }
    }
}
