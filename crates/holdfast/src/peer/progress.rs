//! What a peering still waits for.

use anyhow::Result;
use holdfast_core::api::{Json, Key, Kind, Meta, clip, marks};
use holdfast_core::node::lease;
use holdfast_core::ops::checkup::health;
pub use holdfast_core::ops::checkup::health::trouble;
use holdfast_core::ops::peering::gateways::is_ready;
use holdfast_runtime::preflight::explain;
use holdfast_runtime::{Connection, checkup};
use serde_json::Value;

use crate::clusters::get;

/// `peering` is the label's value on this side. Relays and diallers turn Ready with home's help, so the remote's half
/// `alone` waits only for them to run.
pub async fn deployments(
    cluster: &Connection,
    namespace: &str,
    peering: &str,
    alone: bool,
) -> Result<Option<String>> {
    let all = checkup::deployments(cluster, namespace, peering).await;
    for (deployment, pods) in all.map_err(|failure| explain(cluster, &failure))? {
        let component = health::component(&deployment);
        let (stopping, present): (Vec<Value>, Vec<Value>) =
            pods.into_iter().partition(|pod| Meta::read(pod).terminating);
        let runs = |pod: &Value| !pod["status"]["containerStatuses"][0]["state"]["running"].is_null();
        let carries = matches!(component, "relay" | "dialler" | "dock");
        if carries && alone && !present.is_empty() && present.iter().all(runs) {
            continue;
        }
        // One that is stopping may still lead. One that carries traffic only drains, which can take an hour.
        let earlier = (!stopping.is_empty() && !carries).then(|| format!("an earlier {component} to stop"));
        let Some(awaited) = health::shortfall(&deployment).or(earlier) else { continue };
        let mut why = health::cause(&deployment, &present).map(String::from);
        if let Some(pod) = present.iter().find(|pod| why.is_none() && !is_ready(pod)) {
            why = why_unready(cluster, pod).await;
        }
        return Ok(Some(awaited + &why.map_or(String::new(), |why| format!(": {}", clip(&why, 500)))));
    }
    Ok(None)
}

/// What its status says, or else its last warning.
pub async fn why_unready(cluster: &Connection, pod: &Value) -> Option<String> {
    if let Some(why) = trouble(pod) {
        return Some(why.into());
    }
    let log = cluster.end_of_log(&Meta::read(pod).key).await.ok()?;
    log.lines()
        .rev()
        .find_map(|line| Some(line.split_once("WARN")?.1.trim_start_matches([' ', '"', ',']).into()))
}

pub async fn node(home: &Connection, name: &str) -> Result<Option<String>> {
    let node = get(home, Kind::Node, &Key::global(name)).await?;
    let lease = get(home, Kind::Lease, &Key::new(lease::NAMESPACE, name)).await?;
    let (condition, (now, _)) =
        (|kind| node["status"]["conditions"].item("type", kind), home.clocks().await?);
    let is_passing = |taint: &Value| {
        [marks::UNREACHABLE, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"]
            .contains(&taint["key"].text())
    };
    let is_served = lease::leader(&lease, now).is_some()
        && node["metadata"]["annotations"][marks::DISCONNECTED].is_null();
    Ok(match () {
        () if !is_served || condition("Ready")["status"] != "True" => Some("the Node to be Ready".into()),
        () if condition(marks::REMOTE_REACHABLE)["status"] != "True" => Some(format!(
            "the agent to reach the remote: {}",
            condition(marks::REMOTE_REACHABLE)["message"].text()
        )),
        () => node["spec"]["taints"]
            .items()
            .iter()
            .any(is_passing)
            .then(|| "the Node's taints to come off".into()),
    })
}
