//! The virtual Node, and a clean stop.

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{ClusterSpec, SimNodeSpec};
use serde_json::{Value, json};

use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_node_is_marked_sized_and_kept_alive_and_sigterm_leaves_its_pods() -> Result<()> {
    let pair = Pair::with(ClusterSpec::new("home").sim_nodes(1), ClusterSpec::new("remote")).await?;
    let worker = |name| SimNodeSpec::new(name).capacity("cpu", "4").capacity("pods", "110");
    pair.remote.add_sim_node(worker("one")).await?;
    let cloud = json!({"spec": {"providerID": "gce://project/zone/home-sim-1"}});
    pair.home.api().patch("/api/v1/nodes/home-sim-1", &cloud).await?;
    let agent = serve(&pair, &[]).await?;

    let offers = |pods| move |node: &Value| node["status"]["allocatable"]["pods"] == pods;
    if is_single() {
        // The agent may not see the nodes.
        let quota =
            json!({"metadata": {"name": "limit"}, "spec": {"hard": {"pods": "220", "requests.cpu": "8"}}});
        let path = path_in(ONLY, "resourcequotas");
        pair.remote.api().create(&path, &quota).await?;
    } else {
        until(&pair.home, NODE_PATH, offers("110")).await?;
        pair.remote.add_sim_node(worker("two")).await?;
    }
    let node = until(&pair.home, NODE_PATH, offers("220")).await?;
    assert_eq!(node["status"]["capacity"]["cpu"], "8");
    let metadata = &node["metadata"];
    assert_eq!(metadata["labels"][marks::NODE], NODE);
    assert_eq!(node["spec"]["taints"].item("key", marks::NODE)["effect"], "NoSchedule");
    assert_eq!(metadata["finalizers"], json!([marks::FINALIZER]));
    assert_eq!(metadata["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"], "true");
    assert_eq!(metadata["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"], "true");
    all([
        Box::pin(suits_the_cloud(&node)),
        Box::pin(daemons(Space::new(&pair, "daemons").await?)),
        Box::pin(network_plug_in(&pair)),
    ])
    .await?;

    let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{NODE}");
    let lease = until(&pair.home, &path, |lease| lease["spec"]["renewTime"].is_string()).await?;
    until(&pair.home, &path, |now| now["spec"]["renewTime"].text() > lease["spec"]["renewTime"].text())
        .await?;

    let web = pod_with("web", json!({"containers": [{"resources": {"requests": {"cpu": "1"}}}]}));
    let (pod, twin) = Space::new(&pair, "shop").await?.run(&web).await?;
    until_idle(&pair).await?;
    let requests = Requests::from_now(&pair);
    assert_eq!(agent.terminate(PATIENCE).await?.code(), Some(0));
    let (pods, twins) = ([pod], [twin]);
    tokio::try_join!(untouched(&pair.home, &pods, A_WHILE), untouched(&pair.remote, &twins, A_WHILE))?;
    let writes = requests.workload_writes()?;
    assert!(writes.is_empty(), "{writes:?}");
    assert!(!is_terminating(&pair.home.api().require(NODE_PATH).await?));
    Ok(())
}

/// GCE's autoscaler wants three parts after the scheme. Its cloud controller looks up only an ID with none empty.
async fn suits_the_cloud(node: &Value) -> Result<()> {
    let id = node["spec"]["providerID"].text();
    let parts: Vec<&str> = id.strip_prefix("gce://").unwrap_or_default().split('/').collect();
    ensure!(parts.len() == 3 && parts.contains(&""), "the provider ID is {id}");
    Ok(())
}

async fn daemons(space: Space<'_>) -> Result<()> {
    let mut daemons = replicated("agent", 0);
    daemons["spec"].remove("replicas");
    daemons["spec"]["template"]["spec"].remove("nodeSelector");
    daemons["spec"]["template"]["spec"].set("tolerations", json!([{"operator": "Exists"}]));
    space.create("daemonsets", &daemons).await?;
    for verb in ["status", "restart", "status"] {
        let wait = (verb == "status").then_some("--timeout=90s");
        let flags = ["rollout", verb, "daemonset/agent", "-n", &space.name];
        space.pair.home.kubectl(&[&flags[..], wait.as_slice()].concat()).await?;
    }
    let pods = space.ready_pods(2).await?;
    let idle: Vec<&Value> = pods.iter().filter(|pod| pod["spec"]["nodeName"] == NODE).collect();
    let status = &idle[0]["status"];
    ensure!(
        status["reason"] == "NotNeeded" && phase(idle[0]) == "Pending" && status["podIP"].is_null(),
        "{status}"
    );
    ensure!(space.runs().is_empty(), "it ran on the remote");
    Ok(())
}

/// What Cilium's operator writes to a node, before its daemon is Ready there and after.
async fn network_plug_in(pair: &Pair) -> Result<()> {
    const TAINT: &str = "node.cilium.io/agent-not-ready";
    let up = json!({"status": {"conditions": [{"type": "NetworkUnavailable", "status": "False", "reason": "CiliumIsUp"}]}});
    pair.home.kubectl(&["patch", "node", NODE, "--subresource=status", "-p", &up.to_string()]).await?;
    pair.home.kubectl(&["taint", "node", NODE, &format!("{TAINT}:NoSchedule")]).await?;
    let node =
        until(&pair.home, NODE_PATH, |node| node["spec"]["taints"].item("key", TAINT).is_null()).await?;
    ensure!(
        condition(&node, "NetworkUnavailable")["reason"] == "CiliumIsUp",
        "the agent fights the operator"
    );
    Ok(())
}
