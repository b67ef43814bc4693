//! The remotes' node pools, as Nodes of their own.

use anyhow::Result;
use holdfast_core::api::{Json, marks};
use holdfast_lab::Cluster;
use serde_json::{Value, json};

use super::GPU;
use super::installed::{answer, bare};
use super::sharing::is_unchanged;
use crate::kit::*;

const KARPENTER: &str = "karpenter.sh/nodepool";
const ZONE: &str = "topology.kubernetes.io/zone";
const BIG: &str = "edge.pool-big";

fn node(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

fn asking(name: &str, gpus: usize, selector: Value) -> Value {
    let tolerations =
        json!([{"key": marks::NODE, "operator": "Exists"}, {"key": "dedicated", "operator": "Exists"}]);
    bare(name, gpus, json!({"spec": {"nodeSelector": selector, "tolerations": tolerations}}))
}

/// It leaves `edge.pool-small`, and a pod on a pool Node of cloud.
pub async fn become_nodes(desk: &Desk, shop: &Space<'_>, cloud: &Cluster) -> Result<()> {
    let Pair { home, remote: edge, .. } = &desk.pair;
    shop.kubectl(&["delete", "deployments,daemonsets,pods", "--all"]).await?;
    let in_pool = |key: &str, pool: Option<&str>| json!({"metadata": {"labels": {key: pool}}});
    let dedicated = json!({"metadata": {"labels": {ZONE: "far"}}, "spec": {"taints": [{"key": "dedicated", "value": "ml", "effect": "NoSchedule"}]}});
    edge.api().patch(&node("edge-node-1"), &in_pool(KARPENTER, Some("small"))).await?;
    edge.api().patch(&node("edge-node-2"), &merged(in_pool(KARPENTER, Some("big")), dedicated)).await?;
    cloud.api().patch(&node("cloud-node-1"), &in_pool("example.com/pool", Some("spot"))).await?;
    let big = until(home, &node(BIG), |it| is_ready(it) && it["status"]["allocatable"][GPU] == "1").await?;
    let labels = &big["metadata"]["labels"];
    assert_eq!([&labels["model"], &labels[KARPENTER], &labels[marks::NODE]], ["a100", "big", "edge"]);
    assert_eq!(big["spec"]["taints"].item("key", "dedicated")["value"], "ml");
    assert!(labels["kubernetes.io/arch"].is_string() && labels[ZONE].is_null());

    // With no policy, it is home's scheduler that picks the pool.
    let space = Space::new(&desk.pair, "pools").await?;
    let serves = json!({"spec": {"containers": [{"command": ["sh", "-c", "echo pooled >/tmp/x; exec httpd -f -p 8080 -h /tmp"]}]}});
    let (picky, twin) = space.run(&merged(asking("picky", 1, json!({"model": "a100"})), serves)).await?;
    assert_eq!((node_of(&picky), node_of(&twin)), (BIG, "edge-node-2"));
    let everything =
        json!({"spec": {"nodeSelector": {KARPENTER: "small"}, "tolerations": [{"operator": "Exists"}]}});
    space.refused(&bare("lured", 0, everything), "NotOffloaded", "tolerating every taint").await?;
    space.delete("pods/lured").await?;
    let pod = async |pod: Value| desk.pair.run("pools", &pod).await;
    let (easy, far, _) = tokio::try_join!(
        pod(asking("easy", 0, json!({marks::NODE: "edge"}))),
        pod(asking("far", 0, json!({"example.com/pool": "spot"}))),
        pod(bare("caller", 0, json!({}))),
    )?;
    assert_eq!([node_of(&easy), node_of(&far)], ["edge", "cloud.pool-spot"]);
    let rule = json!({"key": "model", "operator": "NotIn", "values": ["t4"]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}});
    let averse = merged(
        asking("averse", 0, json!({marks::NODE: "edge"})),
        json!({"spec": {"affinity": {"nodeAffinity": required}}}),
    );
    let (_, twin) = space.run(&averse).await?;
    assert!(node_of(&twin) == "edge-node-2" && twin["spec"]["affinity"].to_string().contains("t4"), "{twin}");
    space.prints("picky", "cat /tmp/x", "pooled").await?;
    space
        .prints("caller", &format!("wget -qO- {}:8080/x", picky["status"]["podIP"].text()), "pooled")
        .await?;
    let told = desk.json("explain -n pools picky").await?;
    assert_eq!([&told["node"], &told["known"]["link"]], [BIG, "up"]);
    let status = desk.json("status edge").await?;
    let (all, pool) = (&status["items"], status["items"][0]["pools"].item("node", BIG));
    assert_eq!(
        (all.items().len(), &pool["used"][GPU], &pool["room"][GPU]),
        (1, &json!("1"), &json!("0")),
        "{status}"
    );

    // With one, the agent does. That namespace runs no pod at home.
    desk.run("offload shop --order edge").await?;
    let (named, twin) =
        shop.run(&bare("named", 0, json!({"spec": {"nodeSelector": {marks::POOL: "small"}}}))).await?;
    assert_eq!((node_of(&named), node_of(&twin)), ("edge.pool-small", "edge-node-1"));
    assert_eq!(
        node_of(&desk.pair.run("shop", &asking("steered", 0, json!({KARPENTER: "small"}))).await?),
        "edge.pool-small"
    );
    cordon(home, "edge.pool-small", true).await?;
    shop.create("pods", &bare("barred", 0, json!({"spec": {"nodeSelector": {KARPENTER: "small"}}}))).await?;
    shop.until("pods/barred", |pod| answer(pod, "edge").contains("cordoned")).await?;
    cordon(home, "edge.pool-small", false).await?;
    shop.until("pods/barred", is_ready).await?;

    // A pool with no node stays, and a deleted Node does for as long as it has a pod.
    edge.api().patch(&node("edge-node-2"), &in_pool(KARPENTER, None)).await?;
    until_true("the pool to be empty", async || {
        Ok(desk.json("status edge").await?["items"][0]["pools"].item("node", BIG)["nodes"] == 0)
    })
    .await?;
    home.api().delete(&node(BIG)).await?;
    let closed =
        until(home, &node(BIG), |it| !it["spec"]["taints"].item("key", marks::CORDONED).is_null()).await?;
    assert_eq!(
        [&closed["metadata"]["labels"]["model"], &closed["status"]["allocatable"][GPU]],
        ["a100", "1"]
    );
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{BIG}");
    let before = until_there(home, &lease).await?;
    until(home, &lease, |it| it["spec"]["renewTime"] != before["spec"]["renewTime"]).await?;
    is_unchanged(desk, &picky).await?;
    space.delete("pods/picky").await?;
    until_gone(home, &node(BIG)).await
}
