//! What `holdfast peer` does for a remote that dials home, beyond installing the chart.

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, Key, Kind, Query, Side, clip};
use holdfast_core::naming::installed::COMPONENT;
use holdfast_core::ops::peering;
use holdfast_core::ops::peering::docks::LinkKey;
use holdfast_core::ops::peering::{direct, docks};
use holdfast_runtime::Connection;
use holdfast_runtime::network::upkeep::new_pair;

use super::Peering;
use super::credential::{Credential, anchors};
use super::progress::why_unready;
use crate::clusters::{ask, get, list};
use crate::output::progress;
use crate::waiting::until;

/// The value of the chart that `--dial-home` stands for.
pub fn parse(text: &str) -> Result<(&'static str, String), String> {
    if matches!(text, "LoadBalancer" | "NodePort") {
        return Ok(("dialHome.type", text.into()));
    }
    let address =
        crate::dock::parse_address(text).map_err(|why| format!("{why}, or pass LoadBalancer or NodePort"));
    Ok(("dialHome.address", address?))
}

impl Peering<'_> {
    fn dock(&self) -> Key {
        docks::dock(&self.namespace, &self.config.node)
    }

    /// Finds mistakes before anything is changed. `manifests` are those of that side's half.
    pub(super) fn check_dialling(
        &self,
        side: Side,
        manifests: &str,
        given: Option<&Credential>,
    ) -> Result<()> {
        let has = |component| manifests.contains(&format!("{COMPONENT}: {component}\n"));
        ensure!(
            !(has("dialler") && self.args.remote_server.is_some()),
            "this remote dials home, so home does not dial it; drop --remote-server"
        );
        ensure!(
            (self.args.half.is_none() && !self.args.dry_run) || !manifests.contains("\"--home=\""),
            "the remote's half needs the address to dial, which this run cannot look up at home; pass --dial-home HOST:PORT"
        );
        let Some(given) = given.filter(|_| side == Side::Home) else { return Ok(()) };
        let dials = given.link_key.is_some();
        ensure!(has("dock") || !dials, "that credential's remote dials home; pass --dial-home");
        ensure!(
            !has("dock") || dials,
            "that credential's remote does not dial home; have its owner pass --dial-home HOST:PORT"
        );
        Ok(())
    }

    /// Has the credential lead through the docks if the remote has diallers, and else not.
    pub(super) async fn issue(&self, remote: &Connection, stored: &serde_json::Value) -> Result<Credential> {
        let (args, dialler) = (self.args, docks::dialler(&self.config));
        let dials = !get(remote, Kind::Deployment, &dialler).await?.is_null();
        let dialled =
            peering::stored_cluster(stored).is_some_and(|it| it["server"] == docks::server(&self.dock()));
        let stored = if dialled && !dials { &serde_json::Value::Null } else { stored };
        let mut credential =
            Credential::issue(remote, &self.config, args.remote_server.as_ref(), args.rotate, stored).await?;
        if dials {
            let published =
                get(remote, Kind::ConfigMap, &Key::new("kube-system", "kube-root-ca.crt")).await?;
            credential.cluster = docks::cluster(&self.dock(), published["data"]["ca.crt"].text());
            let held = LinkKey::held(&*get(remote, Kind::Secret, &dialler).await?, &credential.claims);
            credential.link_key = Some(if let Some(held) = held { held } else { LinkKey::new(&new_pair()?) });
            self.key_diallers(remote, &credential).await?;
        }
        Ok(credential)
    }

    /// Leaves them the keys of this credential and of the others that are still valid.
    pub(super) async fn key_diallers(&self, remote: &Connection, credential: &Credential) -> Result<()> {
        let (config, Some(key)) = (&self.config, &credential.link_key) else { return Ok(()) };
        // In this order, no key is seen without its anchor.
        let held = get(remote, Kind::Secret, &docks::dialler(config)).await?;
        if let Some(request) =
            key.for_diallers(config, &held, &credential.claims, &anchors(remote, config).await?)
        {
            ask(remote, &request).await?;
            self.refresh_pods(remote).await?;
        }
        Ok(())
    }

    pub(super) async fn key_docks(&self, home: &Connection, credential: &mut Credential) -> Result<()> {
        let (dock, Some(key)) = (self.dock(), &credential.link_key) else { return Ok(()) };
        // The remote's owner does not know home's namespace.
        credential.cluster.set("server", docks::server(&dock));
        if let Some(request) =
            key.for_docks(&self.config.node, &dock, &*get(home, Kind::Secret, &dock).await?)
        {
            ask(home, &request).await?;
            self.refresh_pods(home).await?;
        }
        Ok(())
    }

    /// Gives the diallers the address of the docks' Service or, with two owners, tells it.
    pub(super) async fn lead_home(&self, home: &Connection, remote: Option<&Connection>) -> Result<()> {
        let (dock, dialler) = (self.dock(), docks::dialler(&self.config));
        let service = async || get(home, Kind::Service, &dock).await;
        if !matches!(service().await?["spec"]["type"].text(), "LoadBalancer" | "NodePort") {
            return Ok(());
        }
        let with = |address: &str| {
            let mut release = self.release(Side::Remote);
            release.fixed.push(("dialHome.found", address.into()));
            release
        };
        // What is found counts only if the operator has given no address.
        if remote.is_some() && !self.chart.render(&with("found:1")).await?.contains("\"--home=found:1\"") {
            return Ok(());
        }
        let nodes = list(home, Kind::Node, "", Query::default()).await?;
        let look = async || anyhow::Ok(direct::address(&*service().await?, &nodes));
        until(self.args.timeout, "run this again, or pass --dial-home HOST:PORT too", async || {
            Ok(look().await?.is_none().then(|| format!("Service {dock} at home to get an address")))
        })
        .await?;
        let Some(address) = look().await? else { return Ok(()) };
        progress(&format!("The docks take links at {address}."));
        if let Some(remote) = remote
            && docks::dialled(&*get(remote, Kind::Deployment, &dialler).await?) != Some(&address)
        {
            self.chart.install(&with(&address), remote).await?;
        }
        Ok(())
    }

    /// All that is at home waits for this, and only a dialler knows why it fails.
    pub(super) async fn wait_for_dialler(&self, remote: &Connection) -> Result<()> {
        let dialler = docks::dialler(&self.config);
        let remedy = "the remote's pods must reach that address; --dial-home HOST:PORT gives another";
        until(self.args.timeout, remedy, async || {
            let deployment = get(remote, Kind::Deployment, &dialler).await?;
            let Some(address) = docks::dialled(&deployment) else { return Ok(None) };
            if deployment["status"]["readyReplicas"].as_u64().is_some_and(|ready| ready > 0) {
                return Ok(None);
            }
            let its = Query::default().label(COMPONENT, &dialler.name);
            let why = match list(remote, Kind::Pod, &dialler.namespace, its).await?.first() {
                Some(pod) => why_unready(remote, pod).await,
                None => None,
            };
            let why = why.map_or(String::new(), |why| format!(": {}", clip(&why, 500)));
            Ok(Some(format!("the remote to dial home at {address}{why}")))
        })
        .await
    }
}
