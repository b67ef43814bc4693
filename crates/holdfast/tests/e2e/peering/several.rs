//! One home with two virtual nodes. The workers are simulated, and the agents started by hand.

use anyhow::Result;
use holdfast_lab::{Action, Process, Rule, SimNodeSpec, User};
use serde_json::{Value, json};

use crate::kit::*;

async fn start(pair: &Pair, node: &str, flags: &[&str]) -> Result<Process> {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let steering = json!({"failurePolicy": "Ignore", "rules": [rule]});
    let own = add_webhook(&pair.home, node, pair.lab.free_port()?, steering).await?;
    let agent = pair.agent_of(node, &[&own.each_ref().map(String::as_str)[..], flags].concat())?;
    until_open(&pair.home, node).await.map(|_| agent)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_two_nodes_is_steered_to_and_left_on_its_own() -> Result<()> {
    pin_layout("suffixed");
    let desk = Desk::at(Pair::start().await?).await?;
    let Pair { home, remote, .. } = &desk.pair;
    define_policies(home).await?;
    let _agents = tokio::try_join!(
        start(&desk.pair, "one", &["--namespaces=eu,wide", "--node-labels=region=eu"]),
        start(&desk.pair, "two", &[])
    )?;
    let (eu, other, wide) = tokio::try_join!(
        Space::new(&desk.pair, "eu"),
        Space::new(&desk.pair, "other"),
        Space::new(&desk.pair, "wide")
    )?;

    desk.refuses("offload namespace other --nodes one --timeout 2s", "allow this one").await?;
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
    desk.refuses("unpeer one --drain --dry-run", "allows no other node").await?;

    // One replica on each node, and one at home that is slow to start.
    desk.run("offload namespace wide --pods both").await?;
    let slow = home.add_sim_node(SimNodeSpec::new("slow")).await?;
    let nodes = ["one", "two", "slow"];
    wide.create("deployments", &plain("web", 0)).await?;
    for node in ["home-sim-1"].into_iter().chain(nodes) {
        cordon(home, node, true).await?;
    }
    for (node, replicas) in nodes.into_iter().zip(1..) {
        // No sooner, or it might turn NotReady before it has its pod.
        if node == slow.name() {
            slow.kill();
        }
        cordon(home, node, false).await?;
        wide.patch("deployments/web", json!({"spec": {"replicas": replicas}})).await?;
        let is_placed = |pod: &Value| node_of(pod) == node && (node == "slow" || is_ready(pod));
        until_any(home, &wide.path("pods"), is_placed).await?;
        cordon(home, node, true).await?;
    }
    let local = wide.list("pods?fieldSelector=spec.nodeName%3Dslow").await?;
    let containers = desk.containers().await?;
    for node in ["one", "two"] {
        desk.run(&format!("unpeer {node} --handover --yes --remote-kubeconfig $REMOTE")).await?;
    }
    untouched(home, &local, A_WHILE).await?;
    assert_eq!(wide.list("pods").await?.len(), 1);
    assert_eq!(remote.api().list("/apis/apps/v1/deployments").await?.len(), 4);
    assert_eq!(desk.containers().await?, containers);
    Ok(())
}
