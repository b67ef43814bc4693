//! Unpeering an agent that was started by hand, running or not. The workers are simulated.

use anyhow::Result;
use holdfast_core::api::marks;
use serde_json::{Value, json};

use crate::kit::*;

/// Two pods of a Deployment on the virtual node, which may also run at home.
async fn offloaded(space: &Space<'_>) -> Result<Vec<Value>> {
    let home = &space.pair.home;
    cordon(home, "home-sim-1", true).await?;
    let tolerant = json!({"spec": {"tolerations": pod("")["spec"]["tolerations"]}});
    space.create("deployments", &templated(plain("web", 2), tolerant)).await?;
    let pods = space.ready_pods(2).await?;
    cordon(home, "home-sim-1", false).await?;
    Ok(pods)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_was_started_by_hand_is_unpeered_too() -> Result<()> {
    pin_layout("suffixed");
    let desk = Desk::at(Pair::start().await?).await?;
    let Pair { home, remote, .. } = &desk.pair;
    let agent = serve(&desk.pair, &[]).await?;
    let doctor = desk.attempt("doctor").await?;
    assert!(doctor.code == 0 && doctor.out.contains("not loopback"), "{doctor:?}");

    // A split Deployment, and an agent that runs.
    let split = Space::new(&desk.pair, "split").await?;
    let twin = desk.pair.twin_of(&offloaded(&split).await?[0]).await?;
    cordon(home, NODE, true).await?;
    let managed = json!({"metadata": {"labels": {"kapp.k14s.io/app": "1"}}, "spec": {"replicas": 3}});
    split.patch("deployments/web", managed).await?;
    let local: Vec<Value> =
        split.ready_pods(3).await?.into_iter().filter(|pod| node_of(pod) != NODE).collect();
    let containers = desk.containers().await?;
    desk.refuses("unpeer virtual --handover --yes", "pass --remote-kubeconfig").await?;
    desk.refuses("unpeer virtual --handover --yes --remote-kubeconfig $HOME", "leads to cluster").await?;
    let plan = desk.attempt("unpeer virtual --handover --yes --remote-kubeconfig $REMOTE").await?;
    assert!(
        plan.out.contains("is split: 2 on the remote and 1 elsewhere")
            && plan.out.contains("default token of 2 pods"),
        "{plan:?}"
    );
    plan.refuses("scaled up again by kapp")?;
    split.annotate("deployments/web", marks::PAUSED, "true").await?;
    desk.unpeer_with_kills("--handover --remote-kubeconfig $REMOTE", 99).await?;
    assert!(agent.wait(PATIENCE).await?.success() && agent.log().contains("has removed the node"));
    until(remote, &beside(&twin, "deployments/web"), |web| web["status"]["readyReplicas"] == 2).await?;
    assert_eq!(uid(&split.ready_pods(1).await?[0]), uid(&local[0]));
    assert_eq!(desk.containers().await?, containers);

    // An agent that is dead.
    let (agent, shop) = (serve(&desk.pair, &[]).await?, Space::new(&desk.pair, "shop").await?);
    let twin = desk.pair.twin_of(&offloaded(&shop).await?[0]).await?;
    let place = namespace_of(&twin);
    let schedule = ["create", "cronjob", "owners", "-n", place, "--image=i", "--schedule=0 0 30 2 *"];
    remote.kubectl(&schedule).await?;
    agent.kill();
    desk.unpeer_with_kills("--drain --remote-kubeconfig $REMOTE", 2).await?;
    assert!(!is_terminating(&remote.api().require(&format!("/api/v1/namespaces/{place}")).await?));
    assert!(shop.ready_pods(2).await?.iter().all(|pod| node_of(pod) == "home-sim-1"));
    assert_eq!(desk.containers().await?, containers);
    tokio::try_join!(assert_no_remains(home), assert_no_remains(remote)).map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_in_one_remote_namespace_is_unpeered_with_only_a_role() -> Result<()> {
    pin_layout("single");
    let desk = Desk::at(Pair::start().await?).await?;
    let Pair { home, remote, .. } = &desk.pair;
    let (agent, shop) = (serve(&desk.pair, &[]).await?, Space::new(&desk.pair, "shop").await?);
    offloaded(&shop).await?;
    agent.kill();
    let confined = agent_kubeconfig(remote)?;
    desk.unpeer_with_kills(&format!("--drain --remote-kubeconfig {}", confined.display()), 2).await?;
    assert!(shop.ready_pods(2).await?.iter().all(|pod| node_of(pod) == "home-sim-1"));
    tokio::try_join!(assert_no_remains(home), assert_no_remains(remote))?;

    let _agent = serve(&desk.pair, &[]).await?;
    let (front, back) = (Space::new(&desk.pair, "front").await?, Space::new(&desk.pair, "back").await?);
    let twins = [
        desk.pair.twin_of(&offloaded(&front).await?[0]).await?,
        desk.pair.twin_of(&offloaded(&back).await?[0]).await?,
    ];
    back.create("statefulsets", &replicated("db", 1)).await?;
    back.until("pods/db-0", is_ready).await?;
    let plan = desk.attempt("unpeer virtual --handover --yes --remote-kubeconfig $REMOTE").await?;
    plan.refuses("hashed names")?;
    back.delete("statefulsets/db").await?;
    until_gone(home, &back.path("pods/db-0")).await?;

    let containers = desk.containers().await?;
    desk.unpeer_with_kills("--handover --remote-kubeconfig $REMOTE", 3).await?;
    for twin in &twins {
        until(remote, &beside(twin, "deployments/web"), |web| web["status"]["readyReplicas"] == 2).await?;
    }
    assert_eq!(desk.containers().await?, containers);
    Ok(())
}
