//! One agent for both of a home's peerings.

use anyhow::Result;
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Cluster, Route};
use serde_json::{Value, json};

use crate::kit::*;

fn pinned(node: &str) -> Value {
    let spec = plain(node, 1)["spec"]["template"]["spec"].take();
    let tolerations = json!([{"key": marks::NODE, "operator": "Exists"}]);
    object(node, merged(spec, json!({"nodeSelector": {marks::NODE: node}, "tolerations": tolerations})))
}

async fn peer(desk: &Desk, node: &str, remote: &Cluster, more: &str) -> Result<String> {
    desk.run(&format!(
        "peer {node} --remote-kubeconfig {} --image {OWN_IMAGE} --timeout 3m {more}",
        remote.kubeconfig().display()
    ))
    .await
}

pub async fn is_unchanged(desk: &Desk, pod: &Value) -> Result<()> {
    let now = desk.pair.until_pod(pod, is_ready).await?;
    assert_eq!((uid(&now), &container(&now)["containerID"]), (uid(pod), &container(pod)["containerID"]));
    Ok(())
}

/// Gives a pod that has run on edge since that had an agent of its own.
pub async fn peer_both(desk: &Desk, cloud: &Cluster) -> Result<Value> {
    let Pair { home, remote: edge, .. } = &desk.pair;
    let agents = async || -> Result<Vec<String>> {
        Ok(home.api().list(&path_in(SYSTEM, "deployments")).await?.iter().map(|it| name(it).into()).collect())
    };
    peer(desk, "edge", edge, "").await?;
    assert_eq!(agents().await?, ["holdfast-edge"]);
    let space = Space::new(&desk.pair, "pinned").await?;
    let witness = desk.pair.run("pinned", &pinned("edge")).await?;

    peer(desk, "cloud", cloud, "--pool-label example.com/pool").await?;
    assert_eq!(agents().await?, ["holdfast"]);
    until_all_ready(home, &parts(SYSTEM, "agent"), 2).await?;
    desk.pair.run("pinned", &pinned("cloud")).await?;
    for node in ["edge", "cloud"] {
        until_prints("a log by way of the one port", "up", async || space.kubectl(&["logs", node]).await)
            .await?;
        until_true("the agent to explain its own pod", async || {
            Ok(desk.json(&format!("explain -n pinned {node}")).await?["known"]["link"] == "up")
        })
        .await?;
    }
    is_unchanged(desk, &witness).await?;
    space.delete("pods/cloud").await?;

    // Under its own name it can write nothing.
    let api = home.api_for(&home.service_account(SYSTEM, "holdfast").await?, Route::Direct)?;
    assert!(fails_with(api.delete(&path_of(&witness)).await, "forbidden"));
    Ok(witness)
}

/// The agent goes on for the other.
pub async fn one_leaves(desk: &Desk, cloud: &Cluster, witness: &Value) -> Result<()> {
    let home = &desk.pair.home;
    until_true("both nodes to be well", async || Ok(desk.attempt("doctor").await?.code == 0)).await?;
    let agents = until_all_ready(home, &parts(SYSTEM, "agent"), 2).await?;
    desk.run(&format!(
        "unpeer cloud --drain --force --yes --remote-kubeconfig {}",
        cloud.kubeconfig().display()
    ))
    .await?;
    assert_eq!(remains(home, "holdfast.dev/peering=cloud").await?, [""; 0]);
    desk.pair.run("pinned", &merged(pinned("edge"), json!({"metadata": {"name": "later"}}))).await?;
    for agent in agents.iter().chain([witness]) {
        is_unchanged(desk, agent).await?;
    }
    let nodes = home.api().list("/api/v1/nodes?labelSelector=holdfast.dev%2Fnode").await?;
    assert_eq!(
        nodes.iter().map(|node| node["metadata"]["name"].text()).collect::<Vec<_>>(),
        ["edge", "edge.pool-small"]
    );
    Ok(())
}
