//! What `holdfast peer` does for the pod network, beyond installing the chart.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use holdfast_core::api::{Failure, Json, Key, Kind, Meta, Query, Side, clip, marks};
use holdfast_core::config::flags;
use holdfast_core::model::Token;
use holdfast_core::naming::installed;
use holdfast_core::naming::installed::{COMPONENT, POD_SECURITY};
use holdfast_core::network::Ipv4Net;
use holdfast_core::ops::peering;
use holdfast_core::ops::peering::gateways::Rollout;
use holdfast_core::ops::peering::range::Taken;
use holdfast_core::ops::peering::{direct, gateways, range};
use holdfast_core::proof::Succession;
use holdfast_runtime::Connection;
use serde_json::{Value, json};

use super::Peering;
use crate::clusters::{ask, get, list};
use crate::output::progress;
use crate::waiting::until;

const WITHOUT: &str = "to do without the pod network, pass --set network.enabled=false";
const LOAD_BALANCER_TIME: Duration = Duration::from_secs(120);

/// The range in the manifests of home's half. Nothing if they have no pod network.
pub fn range_in(manifests: &str) -> Result<Option<Ipv4Net>> {
    let given =
        manifests.lines().find_map(|line| line.trim().strip_prefix("- \"--pod-range=")?.strip_suffix('"'));
    given.map(|text| flags::pod_range(text).map_err(|why| anyhow!("network.podRange: {why}"))).transpose()
}

/// Whether a half's manifests have gateways, which are privileged. The remote's do only if its owner asks for that.
pub fn is_privileged(manifests: &str) -> bool {
    manifests.lines().any(|line| line.trim() == "privileged: true")
}

impl Peering<'_> {
    async fn range(&self) -> Result<Option<Ipv4Net>> {
        range_in(&self.chart.render(&self.release(Side::Home)).await?)
    }

    /// Finds mistakes, and settles the range. It changes nothing in a cluster.
    pub(super) async fn plan_network(&self, home: &Connection) -> Result<()> {
        let (node, namespace) = (&*self.config.node, &self.namespace);
        if let Err(level) = gateways::admit(&*get(home, Kind::Namespace, &Key::global(&**namespace)).await?) {
            bail!(
                "the gateways are privileged, and namespace {namespace} enforces the Pod Security level {level}. Run \
                 `kubectl label --overwrite namespace {namespace} {POD_SECURITY}={}` or, {WITHOUT}",
                gateways::LEVEL
            );
        }
        let suggest = |range: Ipv4Net| {
            self.chart.suggest(Side::Home, &json!({"network": {"podRange": range.to_string()}}))
        };
        let held = range::of(&*get(home, Kind::Node, &Key::global(node)).await?);
        if let Some(held) = held {
            suggest(held)?;
            if self.range().await? == Some(held) {
                return Ok(());
            }
        }
        let all = async |kind| list(home, kind, "", Query::default()).await;
        let (nodes, pods, services) = tokio::try_join!(all(Kind::Node), all(Kind::Pod), all(Kind::Service))?;
        // Before Kubernetes 1.33, only the Services themselves show their range.
        let ranges = home.document("/apis/networking.k8s.io/v1/servicecidrs").await.unwrap_or_default();
        let taken = Taken::read(node, &nodes, &pods, &services, ranges["items"].items());
        taken.free(node).filter(|_| held.is_none()).map_or(Ok(()), suggest)?;
        match self.range().await?.and_then(|range| Some((range, taken.clash(range)?))) {
            Some((range, clash)) => {
                bail!(
                    "the pod range {range} overlaps {clash}; pass --pod-range with one that home does not use"
                )
            }
            None => Ok(()),
        }
    }

    pub(super) async fn admit_gateways(&self, home: &Connection) -> Result<()> {
        let namespace = get(home, Kind::Namespace, &Key::global(&*self.namespace)).await?;
        if let Ok(Some(request)) = gateways::admit(&namespace) {
            ask(home, &request).await?;
        }
        Ok(())
    }

    /// Opens the remote's own namespace of the peering to capturing gateways.
    pub(super) async fn admit_capturers(&self, remote: &Connection) -> Result<()> {
        if is_privileged(&self.chart.render(&self.release(Side::Remote)).await?) {
            let namespace =
                get(remote, Kind::Namespace, &Key::global(installed::remote_name(&self.config))).await?;
            ask(remote, &gateways::open(Side::Remote, &namespace)).await?;
        }
        Ok(())
    }

    /// The address of the direct path. Nothing if there is to be none, or the remote is slow to give one.
    pub(super) async fn find_direct(&self, remote: &Connection) -> Result<Option<String>> {
        let key = Key::new(installed::remote_name(&self.config), direct::SERVICE);
        let service = get(remote, Kind::Service, &key).await?;
        if service.is_null() {
            return Ok(None);
        }
        let nodes = list(remote, Kind::Node, "", Query::default()).await?;
        let look = async || anyhow::Ok(direct::address(&*get(remote, Kind::Service, &key).await?, &nodes));
        let remedy = "traffic takes the API server until you run this again, or set network.direct.address";
        let waiting = until(self.args.timeout.min(LOAD_BALANCER_TIME), remedy, async || {
            Ok(look().await?.is_none().then(|| format!("Service {key} on the remote to get an address")))
        });
        if let Err(error) = waiting.await {
            progress(&format!("{error:#}"));
        }
        look().await
    }

    /// Replaces the relays one by one, once the agent has shown with `token` that it has changed the keys.
    pub(super) async fn end_links(&self, remote: &Connection, token: &Token) -> Result<()> {
        let (namespace, label) = (&*token.account.namespace, installed::label(&self.config, Side::Remote));
        let remedy = "links that were made with the earlier keys are still up; see `holdfast doctor`, and run this again";
        let shown = async || {
            anyhow::Ok(Succession::acknowledged(token, &*ask(remote, &peering::receipt(token)).await?))
        };
        until(self.args.timeout, remedy, async || {
            Ok(shown().await?.is_none().then(|| "the agent to change the keys".into()))
        })
        .await?;
        let Some(succession) = shown().await? else { bail!("another rotation has begun; {remedy}") };
        progress("Replacing the relays, to end the links that were made with the earlier keys.");
        let pods = list(remote, Kind::Pod, namespace, Query::default()).await?;
        for request in pods.iter().filter_map(|pod| succession.replace(pod)) {
            match remote.ask(&request).await {
                Ok(_) | Err(Failure::NotFound) => {}
                Err(failure) => bail!("cannot {request}: {failure}; {remedy}"),
            }
            until(self.args.timeout, remedy, async || {
                match get(remote, Kind::Pod, &request.key).await?.is_null() {
                    true => super::progress::deployments(remote, namespace, &label, false).await,
                    false => Ok(Some("an earlier relay to stop".into())),
                }
            })
            .await?;
        }
        Ok(())
    }

    pub(super) async fn wait_for_path(&self, home: &Connection) -> Result<()> {
        let (node, namespace) = (&self.config.node, &*self.namespace);
        let ours = Query::default().label(marks::PEERING, node).label(COMPONENT, &"gateway".into());
        let remedy = format!(
            "offloaded pods are not Ready until it is up. See `kubectl logs -n {namespace} -l {}={node}` or, {WITHOUT}",
            marks::PEERING
        );
        until(self.args.timeout, &remedy, async || {
            let Some(set) = list(home, Kind::DaemonSet, namespace, ours.clone()).await?.pop() else {
                return Ok(None);
            };
            let pods = list(home, Kind::Pod, namespace, ours.clone()).await?;
            let nodes = list(home, Kind::Node, "", Query::default()).await?;
            match gateways::rollout(&set, &pods, &nodes) {
                Rollout::Nowhere => {
                    progress(&format!(
                        "Home has no node for a gateway, so offloaded pods will not be Ready; {WITHOUT}."
                    ));
                    Ok(None)
                }
                Rollout::Short(what, pod) => {
                    let why = match pod {
                        Some(pod) => super::progress::why_unready(home, pod).await,
                        None => refusal(home, &set).await?,
                    };
                    Ok(Some(what + &why.map_or(String::new(), |why| format!(": {}", clip(&why, 500)))))
                }
                Rollout::Serving => {
                    let own = nodes.iter().filter(|one| one["metadata"]["name"] == **node);
                    let mut conditions =
                        own.map(|own| own["status"]["conditions"].item("type", marks::PATH_UP));
                    Ok((!conditions.any(|it| it["status"] == "True"))
                        .then(|| "the agent to see the path up".into()))
                }
            }
        })
        .await
    }
}

/// Why home makes no pod for it. A DaemonSet tells that only in an Event.
async fn refusal(home: &Connection, set: &Value) -> Result<Option<String>> {
    let meta = Meta::read(set);
    let about = Query { field: Some(("involvedObject.uid", meta.uid)), ..Query::default() };
    let events = list(home, Kind::Event, &meta.key.namespace, about).await?;
    let latest = events.iter().max_by_key(|event| Meta::read(event).version);
    Ok(latest.filter(|event| event["type"] == "Warning").map(|event| event["message"].text().into()))
}
