//! What the Node offers, and how pods spread behind it.

use anyhow::Result;
use holdfast_lab::{ClusterSpec, SimNodeSpec};
use serde_json::{Value, json};

use crate::kit::*;

fn wanting(name: &str, requests: Value) -> Value {
    pod_with(name, json!({"containers": [{"resources": {"limits": requests}}]}))
}

async fn until_offered(pair: &Pair, node: &str, resource: &str, amount: &str) -> Result<()> {
    let offers = |node: &Value| node["status"]["allocatable"][resource] == amount;
    until(&pair.home, &format!("/api/v1/nodes/{node}"), offers).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_node_offers_what_the_remote_can_give() -> Result<()> {
    pin_layout("suffixed");
    let pair = Pair::with(ClusterSpec::new("home").sim_nodes(1), ClusterSpec::new("remote")).await?;
    for name in ["one", "two"] {
        let worker = SimNodeSpec::new(name).capacity("cpu", "4").capacity("example.com/gpu", "1");
        pair.remote.add_sim_node(worker).await?;
    }
    let agent = serve(&pair, &[]).await?;
    let shop = Space::new(&pair, "shop").await?;
    until_offered(&pair, NODE, "example.com/gpu", "2").await?;

    shop.create("pods", &wanting("large", json!({"cpu": "7"}))).await?;
    let large = shop.until("pods/large", |pod| pod["status"]["reason"] == "RemoteUnschedulable").await?;
    assert!(message(&large).contains("Insufficient cpu"), "{large}");
    shop.told(&large, "FailedScheduling", "on the remote").await?;
    let hog =
        merged(wanting("hog", json!({"cpu": "3"})), json!({"spec": {"nodeName": NODE, "hostPID": true}}));
    shop.refused(&hog, "NotOffloaded", "hostPID").await?;
    until_offered(&pair, NODE, "cpu", "18").await?;
    shop.delete("pods/hog").await?;
    let (_, twin) = shop.run(&wanting("small", json!({"cpu": "2"}))).await?;
    shop.delete("pods/large").await?;

    let neighbour =
        merged(wanting("neighbour", json!({"cpu": "2"})), json!({"spec": {"nodeSelector": null}}));
    pair.remote.api().create(&pods("default"), &neighbour).await?;
    until_offered(&pair, NODE, "cpu", "6").await?;

    let _siblings = [pair.agent_of("second", &[])?, pair.agent_of("third", &[])?];
    for node in [NODE, "second", "third"] {
        until_offered(&pair, node, "cpu", "2").await?;
    }

    // The share is 3, and the quota less.
    agent.kill();
    let _agent = start_agent(&pair, &["--share=50%", "--capacity=example.com/tpu=8"])?;
    until_offered(&pair, NODE, "cpu", "3").await?;
    let quota = json!({"metadata": {"name": "limit"}, "spec": {"hard": {"requests.cpu": "2500m"}}});
    pair.remote.api().create(&beside(&twin, "resourcequotas"), &quota).await?;
    until_offered(&pair, NODE, "cpu", "2500m").await?;
    until_offered(&pair, "second", "cpu", "1500m").await?;

    // An unschedulable twin is what wakes a pool that is scaled to zero.
    shop.create("pods", &wanting("waking", json!({"example.com/tpu": "1", "cpu": "100m"}))).await?;
    shop.until("pods/waking", |pod| pod["status"]["reason"] == "RemoteUnschedulable").await?;
    pair.remote.add_sim_node(SimNodeSpec::new("pool").capacity("example.com/tpu", "8")).await?;
    shop.until("pods/waking", is_ready).await.map(drop)
}
