//! Sets a tenant up, from inside its control plane's pod, and keeps its certificates young.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::Config;
use holdfast_core::api::{Kind, Side, Timestamp};
use holdfast_core::naming::tenants::{FILES, REPLICAS};
use holdfast_core::ops::plan::{Go, Seen};
use holdfast_core::ops::tenant::membership::peer_host;
use holdfast_core::ops::tenant::{Tenant, withdraw_trust};
use serde_json::{Value, json};

use super::pki::Pki;
use crate::Connection;
use crate::plans::execute;

/// A certificate is replaced this many times in its life, so most of that is left when an outage begins.
const RENEWALS: u32 = 30;

pub struct Steward {
    pub tenant: Tenant,
    /// The host, kept to the tenant's namespace, and the tenant's own cluster once it runs.
    pub clusters: Vec<Arc<Connection>>,
    pub life: Duration,
    pub domain: String,
    pub pod_ip: IpAddr,
}

/// Nothing that goes wrong here is a reason to stop, and the host's API server may be away.
pub(super) async fn insist<T, F: Future<Output = Result<T>>>(what: &str, step: impl Fn() -> F) -> T {
    let mut failures = 0u32;
    loop {
        match step().await {
            Ok(done) => return done,
            Err(error) if failures.is_power_of_two() => {
                tracing::warn!("cannot {what}: {:?}", format!("{error:#}"))
            }
            Err(_) => {}
        }
        failures = failures.saturating_add(1);
        tokio::time::sleep(Duration::from_millis(250) * failures.min(20)).await;
    }
}

impl Steward {
    async fn execute<T>(&self, plan: impl FnMut(&Seen) -> Go<T>) -> Result<T> {
        execute(&self.clusters, (Duration::from_secs(10), "it is tried again"), plan).await
    }

    /// Brings the Secret and then the files up to date.
    pub async fn certify(&self) {
        insist("renew the control plane's certificates", || self.try_to_certify()).await;
    }

    async fn try_to_certify(&self) -> Result<()> {
        let (tenant, key) = (&self.tenant, self.tenant.key(""));
        let look = |seen: &Seen| Ok((tenant.secret(seen)?.clone(), tenant.address(seen, "")?));
        let (secret, address) = self.execute(look).await?;
        let host = self.clusters.iter().find(|it| it.side == Side::Remote).context("there is no host")?;
        let pki = Pki::open(&secret, host.clocks().await?.0 - Timestamp(0))?;
        let service = format!("{}.{}.svc", key.name, key.namespace);
        let kubeconfig = pki.kubeconfig(&key.name, &format!("https://{service}"), self.life)?.to_string();
        let data = pki.lasting().into_iter().chain([("kubeconfig".into(), kubeconfig)]);
        let data: Value = data.map(|(name, text)| (name, STANDARD.encode(text))).collect();
        // It is sent once, since the keys hold only for the Secret that they were read from.
        if let Some(request) = tenant.keep(Kind::Secret, &secret, json!({"data": data})) {
            host.ask(&request).await.with_context(|| format!("cannot {request}"))?;
        }

        let names =
            ["localhost", "127.0.0.1", "kubernetes.default", "kubernetes.default.svc"].map(String::from);
        let own = [
            format!("kubernetes.default.svc.{}", self.domain),
            service,
            self.pod_ip.to_string(),
            address.to_string(),
        ];
        let peers = (0..REPLICAS).map(|replica| peer_host(&tenant.key(&format!("-{replica}")).name));
        let (dir, draft) = (Path::new(FILES), Path::new(FILES).join("draft"));
        let missing = pki.client_files()?.into_iter().filter(|(name, _)| !dir.join(name).exists());
        for (name, text) in pki
            .files([names, own].concat(), peers.chain([self.pod_ip.to_string()]).collect(), self.life)?
            .into_iter()
            .chain(missing)
        {
            std::fs::write(&draft, text)
                .and_then(|()| std::fs::rename(&draft, dir.join(&name)))
                .with_context(|| format!("cannot write {name}"))?;
        }
        Ok(())
    }

    /// Before the agent looks at its Node, which in a clone is still the original's. The tenant's own webhooks may refuse this for now.
    pub async fn disown(&self) {
        if let Err(error) = self.execute(|seen| self.tenant.disown(seen)).await {
            tracing::warn!("cannot part the clone from its original: {:?}", format!("{error:#}"));
        }
    }

    /// What must hold before the agent makes anything on the host.
    pub async fn settle(&self, config: &mut Config, webhook_port: u16) {
        let announce = || self.execute(|seen| self.tenant.announce(seen, config));
        let dns = insist("announce the tenant", announce).await;
        config.network.dns = Some(dns);
        // The tenant's own webhooks may refuse this, and their pods may need the agent first.
        let _ = self.execute(|seen| self.tenant.furnish(seen, config, webhook_port)).await;
    }

    pub async fn keep_up(self, config: Config, webhook_port: u16) {
        let furnish = async {
            // Each try may cost the tenant its own Service for some seconds.
            while let Err(error) = self.execute(|seen| self.tenant.furnish(seen, &config, webhook_port)).await
            {
                tracing::warn!("cannot set the tenant up: {:?}", format!("{error:#}"));
                tokio::time::sleep(Duration::from_secs(120)).await;
            }
        };
        let withdraw = || async {
            let authority = std::fs::read_to_string(Path::new(FILES).join("clients.crt"))?;
            self.execute(|seen| withdraw_trust(seen, &authority)).await
        };
        let renew = async {
            loop {
                tokio::time::sleep(self.life / RENEWALS).await;
                self.certify().await;
                tracing::info!("renewed the control plane's certificates");
            }
        };
        let clone = insist("finish the clone", || self.execute(|seen| self.tenant.finish_clone(seen)));
        tokio::join!(furnish, clone, insist("withdraw earlier authorities", withdraw), renew);
    }
}
