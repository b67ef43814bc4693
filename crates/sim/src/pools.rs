//! The remote's node pools, and what home's scheduler and pod collector do about their Nodes.

use std::time::Duration;

use holdfast_core::api::{Json, Key, Kind, Side, Timestamp, label, marks, name_of};
use serde_json::{Value, json};

use crate::names::NODE;
use crate::objects::{has_status, is_daemon, is_final, is_terminating};
use crate::stage::Stage;

pub const POOLS: [&str; 2] = ["p", "q"];
pub const POOL_LABEL: &str = "karpenter.sh/nodepool";
/// Kubernetes' own patience with a Node is 40 seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

pub fn node_of(pool: &str) -> Key {
    Key::global(format!("{NODE}.pool-{pool}"))
}

/// Whether it names the virtual Node, or one of its pool Nodes.
pub fn is_virtual(name: &Value) -> bool {
    name.text().split('.').next() == Some(NODE)
}

/// Gives a pool one node, or none. Its taint would evict every pod at home.
pub fn scale(stage: &mut Stage, pool: &str, has_node: bool) {
    let key = Key::global(format!("worker-{pool}"));
    if !has_node {
        return stage.delete(Side::Remote, Kind::Node, &key, None);
    }
    let node = json!({
        "metadata": {"labels": {POOL_LABEL: pool}},
        "spec": {"taints": [{"key": "dedicated", "effect": "NoExecute"}]},
        "status": {"allocatable": {"cpu": "9", "pods": "99"}, "conditions": [{"type": "Ready", "status": "True"}]},
    });
    stage.create(Side::Remote, Kind::Node, &key, node);
}

fn pool_nodes(stage: &Stage) -> impl Iterator<Item = &Value> {
    stage.home.values(Kind::Node).filter(|node| !label(node, marks::POOL).is_empty())
}

/// The Node that a pod is bound to, if it is made now.
pub fn schedule(stage: &Stage) -> String {
    let open = pool_nodes(stage).filter(|node| !is_terminating(node)).map(name_of);
    let all: Vec<&str> = open.chain([NODE]).collect();
    all[stage.now.0 as usize % all.len()].into()
}

/// Kubernetes removes the pods of a Node that is gone.
pub fn collect_pods(stage: &mut Stage) {
    for (key, pod) in stage.home.copied(Kind::Pod) {
        let node = pod["spec"]["nodeName"].text();
        if node.contains(".pool-") && stage.home.get(Kind::Node, &Key::global(node)).is_none() {
            stage.delete(Side::Home, Kind::Pod, &key, Some(0));
        }
    }
}

pub fn converged(stage: &Stage) -> Result<(), String> {
    let wanted = stage.remote.values(Kind::Node).map(|node| node_of(label(node, POOL_LABEL)));
    if let Some(key) = wanted.into_iter().find(|key| stage.home.get(Kind::Node, key).is_none()) {
        return Err(format!("there is no Node {key}"));
    }
    for node in pool_nodes(stage) {
        let (name, taints) = (name_of(node), &node["spec"]["taints"]);
        let lease = stage.home.get(Kind::Lease, &Key::new("kube-node-lease", name));
        let renewed = lease.and_then(|lease| Timestamp::parse(&lease["spec"]["renewTime"]));
        let mut pods = stage.home.values(Kind::Pod).filter(|pod| pod["spec"]["nodeName"] == name);
        let why = match () {
            () if !has_status(node, "Ready", "True") => "is not ready",
            () if renewed.is_none_or(|at| stage.time(Side::Home) - at > LONGEST_SILENCE) => {
                "has no heartbeat"
            }
            () if taints.item("key", "dedicated")["effect"] != "NoSchedule" => {
                "does not show its pool's taint harmlessly"
            }
            () if !taints.item("key", marks::UNREACHABLE).is_null() => "is still tainted",
            () if taints.item("key", marks::CORDONED).is_null() == is_terminating(node) => {
                "is wrongly open or closed"
            }
            () if is_terminating(node) && pods.all(|pod| is_final(pod) || is_daemon(pod)) => {
                "is held for no pod"
            }
            () => continue,
        };
        return Err(format!("Node {name} {why}"));
    }
    Ok(())
}
