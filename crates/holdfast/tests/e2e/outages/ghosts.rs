//! Events that are missed, or that never come.

use anyhow::{Result, ensure};
use holdfast_lab::{Action, Component, DeleteOptions, Method, Mode, Rule, eventually};

use super::checks::Steady;
use super::rig::{Rig, SHOP, http_link};
use super::workloads::REMOTE_NODES;
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn twins_on_a_deleted_remote_node_are_made_again() -> Result<()> {
    let (rig, [first, second, _]) = (Rig::start().await?, REMOTE_NODES);
    let _agent = rig.linked_agent(&[])?;
    rig.steer_to(first).await?;
    let web = rig.web(2).await?;
    rig.steer_to(second).await?;

    rig.remote.sim_nodes().iter().filter(|node| node.name() == first).for_each(|node| node.power_off());
    rig.remote.api().delete(&format!("/api/v1/nodes/{first}")).await?;
    for pod in &web {
        rig.until_remade(pod).await?;
    }
    rig.until_paired().await
}

#[tokio::test(flavor = "multi_thread")]
async fn deletions_are_noticed_even_when_the_watch_has_expired() -> Result<()> {
    let rig = Rig::start().await?;
    let _agent = rig.linked_agent(&[])?;
    let web = rig.web(1).await?.remove(0);
    let doomed = rig.run(SHOP, &pod("doomed")).await?;
    let twin = path_of(&rig.twin_of(&web).await?);
    rig.remote.api().delete(&twin).await?;
    let web = rig.until_remade(&web).await?;

    // An API server starts with no history, so after a restart it cannot replay what was missed.
    let twin = path_of(&rig.twin_of(&web).await?);
    rig.to_remote.set(Mode::Drop)?;
    rig.remote.api().delete(&twin).await?;
    until_gone(&rig.remote, &twin).await?;
    rig.remote.restart(Component::ApiServer).await?;
    rig.to_remote.set(Mode::Pass)?;
    rig.until_remade(&web).await?;

    rig.to_home.set(Mode::Drop)?;
    rig.home.api().delete(&path_of(&doomed)).await?;
    rig.home.restart(Component::ApiServer).await?;
    rig.to_home.set(Mode::Pass)?;
    until_gone(&rig.home, &path_of(&doomed)).await?;
    rig.until_paired().await?;
    rig.ran(&web, 3)
}

#[tokio::test(flavor = "multi_thread")]
async fn pods_force_deleted_while_remote_deletes_fail_leave_no_twin() -> Result<()> {
    let rig = Rig::start().await?;
    let remote = http_link(&rig.remote)?;
    let _agent = rig.agent_with(&rig.to_home.kubeconfig, &remote.kubeconfig, rig.port, &[])?;
    rig.web(4).await?;

    let deletes = remote.add(Rule::new(Action::Respond(500)).method(Method::DELETE));
    rig.scale(SHOP, "web", 2).await?;
    let kept = Steady::of(&rig, rig.until_serving(SHOP, "web", NODE, 2).await?).await?;
    let doomed = eventually(PATIENCE, "the deletes to fail", || async {
        let mut pods = rig.pods_of(SHOP, "web").await?;
        pods.retain(is_terminating);
        ensure!(pods.len() == 2 && deletes.hits() >= 4, "{} deletes have", deletes.hits());
        Ok(pods)
    })
    .await?;
    for pod in &doomed {
        rig.home.api().delete_with(&path_of(pod), &DeleteOptions::grace(0)).await?;
    }
    ensure!(rig.remote.api().list(ALL_TWINS).await?.len() == 4, "a delete got through");

    remote.clear();
    rig.until_paired().await?;
    ensure!(rig.remote.ledger().running().len() == 2, "these run: {:?}", rig.remote.ledger().running());
    kept.check().await
}
