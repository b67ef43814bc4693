//! What a peering still waits for.

use anyhow::Result;
use holdfast_agent::Connection;
use holdfast_agent::checkup;
use holdfast_agent::preflight::explain;
use holdfast_core::api::Kind;
use holdfast_core::checkup::health;
pub use holdfast_core::checkup::health::trouble;
use holdfast_core::json::{Json, clip};
use holdfast_core::object::{Key, Meta};
use holdfast_core::{lease, marks};
use serde_json::Value;

use crate::clusters::get;

/// `peering` is the label's value on this side.
pub async fn deployments(cluster: &Connection, namespace: &str, peering: &str) -> Result<Option<String>> {
    let all = checkup::deployments(cluster, namespace, peering).await;
    for (deployment, pods) in all.map_err(|failure| explain(cluster, &failure))? {
        // One that is stopping may still lead.
        let stopping = pods.iter().any(|pod| Meta::read(pod).terminating);
        let earlier = stopping.then(|| format!("an earlier {} to stop", health::component(&deployment)));
        let Some(awaited) = health::shortfall(&deployment).or(earlier) else { continue };
        let unready =
            pods.iter().find(|pod| pod["status"]["conditions"].item("type", "Ready")["status"] != "True");
        let log = if let Some(pod) = unready {
            cluster.end_of_log(&Meta::read(pod).key).await.unwrap_or_default()
        } else {
            String::new()
        };
        let warning = log
            .lines()
            .rev()
            .find_map(|line| Some(line.split_once("WARN")?.1.trim_start_matches([' ', '"', ','])));
        let why = health::cause(&deployment, &pods).or(warning);
        return Ok(Some(awaited + &why.map_or(String::new(), |why| format!(": {}", clip(why, 500)))));
    }
    Ok(None)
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
