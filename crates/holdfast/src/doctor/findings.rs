//! What `doctor`, `status` and the end of `peer` all go by.

use std::collections::BTreeSet;

use anyhow::Result;
use holdfast_core::api::{Failure, Json, Key, Kind, Query, marks, name_of};
use holdfast_core::model::HomePod;
use holdfast_core::naming::how_to_peer;
use holdfast_core::node::lease;
use holdfast_core::ops::checkup;
use holdfast_core::ops::checkup::{Check, health};
use holdfast_core::ops::peering::shared;
use holdfast_runtime::Connection;
use holdfast_runtime::checkup::deployments;
use holdfast_runtime::preflight::explain;
use serde_json::Value;

use crate::clusters::{get, identify, list, virtual_nodes};

/// The virtual Nodes with these names or, with none given, all. Then the peerings that were begun and have no Node.
pub async fn peerings(
    home: &Connection,
    remote: Option<&Connection>,
    names: &[String],
) -> Result<(Vec<Value>, BTreeSet<String>)> {
    let (ours, mut objects) = (Query::default().with_label(marks::PEERING).metadata(), Vec::new());
    for kind in [Kind::Deployment, Kind::Secret] {
        match home.list(kind, "", ours.clone()).await {
            Ok(list) => objects.extend_from_slice(list["items"].items()),
            // Each Node's own checks tell of missing permissions.
            Err(Failure::Refused(_)) => {}
            Err(failure) => return Err(explain(home, &failure)),
        }
    }
    let mut begun: BTreeSet<String> = health::begun_at_home(&objects).into_iter().map(Into::into).collect();
    if let Some(remote) = remote
        && let Ok(accounts) = remote.list(Kind::ServiceAccount, "", ours).await
    {
        let there = health::begun_on_remote(accounts["items"].items(), &identify(home).await?);
        begun.extend(there.into_iter().map(Into::into));
    }
    let mut nodes = virtual_nodes(home).await?;
    let is_asked = |name: &str| names.is_empty() || names.iter().any(|asked| asked == name);
    nodes.retain(|node| is_asked(name_of(node)));
    let has_node = |name: &str| nodes.iter().any(|node| name_of(node) == name);
    begun.retain(|name| is_asked(name) && !has_node(name));
    if let Some(name) = names.iter().find(|name| !begun.contains(*name) && !has_node(name)) {
        anyhow::bail!("home has no holdfast node named {name}; `holdfast status` lists them");
    }
    Ok((nodes, begun))
}

/// The chart's agents. Nothing for one that was started by hand.
async fn of_home_half(home: &Connection, name: &str) -> Result<Vec<Check>> {
    let shares =
        home.list(Kind::ConfigMap, "", shared::agents().label(marks::PEERING, &name.into()).metadata()).await;
    let shared =
        shares.ok().and_then(|list| Some(list["items"][0]["metadata"]["namespace"].as_str()?.to_owned()));
    let all = async {
        let mut checks = deployments(home, "", name).await?;
        if let Some(namespace) = shared {
            let agent = deployments(home, &namespace, "").await?;
            let missing = || {
                Check::fail(
                    "agent",
                    "it is left to the shared agent, and there is none",
                    format!("run {}", how_to_peer(name)),
                )
            };
            checks.push(agent.into_iter().next().unwrap_or_else(missing));
        }
        Ok(checks)
    };
    match all.await {
        Ok(checks) => Ok(checks),
        Err(Failure::Refused(_)) => {
            let remedy = "use a kubeconfig that may list Deployments and pods";
            Ok(vec![Check::warn("agent", "you may not look at the agent's pods", remedy)])
        }
        Err(failure) => Err(explain(home, &failure)),
    }
}

pub async fn of_half_made(home: &Connection, name: &str) -> Result<Vec<Check>> {
    Ok([vec![health::half_made(name)], of_home_half(home, name).await?].concat())
}

/// What home's objects show of one Node.
pub struct Findings {
    pub leader: Option<String>,
    pub pods: Vec<HomePod>,
    pub checks: Vec<Check>,
    /// Whether the chart has installed it, and so there is a half that only the agent sees.
    installed: bool,
}

impl Findings {
    /// It looks at the pods of one `namespace` or, if that is empty, of all.
    pub async fn gather(home: &Connection, node: &Value, namespace: &str) -> Result<Self> {
        let (name, (now, _)) = (name_of(node), home.clocks().await?);
        let lease = get(home, Kind::Lease, &Key::new(lease::NAMESPACE, name)).await?;
        let leader = lease::leader(&lease, now).map(String::from);
        let objects = list(home, Kind::Pod, namespace, Query::on_node(&name.into())).await?;
        let mut pods: Vec<HomePod> = objects.iter().map(HomePod::read).collect();
        for pool in list(home, Kind::PoolNode, "", Query::pools_of(&name.into())).await? {
            let on_pool = list(home, Kind::Pod, namespace, Query::on_node(&name_of(&pool).into())).await?;
            pods.extend(on_pool.iter().map(HomePod::read));
        }
        let (mut checks, agents) =
            (vec![checkup::node(node, leader.is_some())], of_home_half(home, name).await?);
        // An unpeering has cordoned it, and has a remedy of its own.
        let is_staying = node["metadata"]["annotations"][marks::UNPEERING].is_null();
        checks.extend(is_staying.then(|| health::scheduling(node, &objects)));
        checks.extend(checkup::network::path(node).filter(|_| is_staying));
        checks.push(health::pods(&pods));
        let installed = !agents.is_empty();
        checks.extend(agents);
        Ok(Self { leader, pods, checks, installed })
    }

    /// The kubelet port, and what the agent says of its permissions and of the remote.
    pub async fn ask_agent(&mut self, home: &Connection, node: &Value) -> Vec<Check> {
        if self.leader.is_none() || !node["metadata"]["annotations"][marks::DISCONNECTED].is_null() {
            return Vec::new();
        }
        let answer = home.ask_agent(name_of(node), "checkup").await;
        let port = checkup::port(node, answer.as_ref().map(drop));
        let told: Option<Vec<Check>> = answer.ok().and_then(|answer| serde_json::from_value(answer).ok());
        self.checks.extend((told.is_none() && self.installed).then(health::unseen_keeper));
        [port].into_iter().chain(told.unwrap_or_default()).collect()
    }
}
