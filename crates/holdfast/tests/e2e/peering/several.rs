//! One home with two virtual nodes. The workers are simulated, and the agents started by hand.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_lab::{Action, Process, Rule, SimNodeSpec, User};
use serde_json::{Value, json};

use super::desk::*;
use crate::kit::*;

async fn start(pair: &Pair, node: &str, flags: &[&str]) -> Result<Process> {
    let (port, mut command) = (pair.lab.free_port()?, holdfast());
    let webhook = json!({
        "name": "steer.holdfast.dev", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/")},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    let configuration = json!({"metadata": {"name": node}, "webhooks": [webhook]});
    pair.home
        .api()
        .create("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", &configuration)
        .await?;
    command.args([
        "run",
        "--policies",
        "--node-name",
        node,
        "--webhook",
        node,
        &format!("--webhook-listen=127.0.0.1:{port}"),
    ]);
    command.arg(format!("--listen=127.0.0.1:{}", pair.lab.free_port()?)).args(flags);
    command
        .arg("--kubeconfig")
        .arg(pair.home.kubeconfig())
        .arg("--remote-kubeconfig")
        .arg(pair.remote.kubeconfig());
    let agent = pair.spawn_agent(&mut command)?;
    let is_open = |node: &Value| is_ready(node) && node["spec"]["taints"].items().len() == 1;
    until(&pair.home, &format!("/api/v1/nodes/{node}"), is_open).await.map(|_| agent)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_two_nodes_is_steered_to_and_left_on_its_own() -> Result<()> {
    pin_layout("suffixed");
    let desk = Desk::at(Pair::start().await?).await?;
    let Pair { home, remote, .. } = &desk.pair;
    home.kubectl(&["apply", "-f", &format!("{CHART}/crds")]).await?;
    home.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await?;
    let _agents = tokio::try_join!(
        start(&desk.pair, "one", &["--namespaces=eu,wide", "--node-labels=region=eu"]),
        start(&desk.pair, "two", &[])
    )?;
    let (eu, other, wide) = tokio::try_join!(
        Space::new(&desk.pair, "eu"),
        Space::new(&desk.pair, "other"),
        Space::new(&desk.pair, "wide")
    )?;

    desk.attempt("offload namespace other --nodes one --timeout 2s").await?.refuses("allow this one")?;
    let proxy = home.http_proxy(&User::admin())?;
    proxy.add(Rule::new(Action::Respond(503)).path("/apis/holdfast.dev/"));
    let failing = home.kubeconfig_for(&User::admin(), &proxy)?;
    let unanswered =
        desk.attempt(&format!("unoffload namespace other --kubeconfig {}", failing.display())).await?;
    assert!(unanswered.code == 1 && !unanswered.out.contains("no policy"), "{unanswered:?}");
    desk.run("unoffload namespace other").await?;
    desk.run("offload namespace other").await?;
    desk.run("offload namespace eu --node-selector region=eu").await?;
    for (space, node) in [(&other, "two"), (&eu, "one")] {
        space.create("deployments", &plain("web", 4)).await?;
        assert!(space.ready_pods(4).await?.iter().all(|pod| node_of(pod) == node));
    }
    desk.attempt("unpeer one --drain --dry-run").await?.refuses("allows no other node")?;

    // One replica on each node, and one at home that is slow to start.
    desk.run("offload namespace wide --pods both").await?;
    let slow = home.add_sim_node(SimNodeSpec::new("slow")).await?;
    slow.kill();
    let nodes = ["one", "two", "slow"];
    wide.create("deployments", &plain("web", 0)).await?;
    home.kubectl(&[&["cordon", "home-sim-1"][..], &nodes].concat()).await?;
    for (node, replicas) in nodes.into_iter().zip(1..) {
        home.kubectl(&["uncordon", node]).await?;
        wide.patch("deployments/web", json!({"spec": {"replicas": replicas}})).await?;
        wide.until("pods", |list| {
            list["items"].items().iter().any(|pod| node_of(pod) == node && (node == "slow" || is_ready(pod)))
        })
        .await?;
        home.kubectl(&["cordon", node]).await?;
    }
    let (local, containers) = (
        home.api().list(&wide.path("pods?fieldSelector=spec.nodeName%3Dslow")).await?,
        desk.containers().await?,
    );
    for node in ["one", "two"] {
        desk.run(&format!("unpeer {node} --handover --yes --remote-kubeconfig $REMOTE")).await?;
    }
    untouched(home, &local, A_WHILE).await?;
    assert_eq!(home.api().list(&wide.path("pods")).await?.len(), 1);
    assert_eq!(remote.api().list("/apis/apps/v1/deployments").await?.len(), 4);
    assert_eq!(desk.containers().await?, containers);
    Ok(())
}
