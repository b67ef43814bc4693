//! An etcd restored from a snapshot, with its resource versions rewound.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::marks;
use holdfast_lab::{Action, Method, Rule, eventually, throughout};
use serde_json::json;

use super::checks::{Steady, undisturbed};
use super::rig::{Rig, SHOP, http_link};
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn after_a_restore_of_home_the_brake_holds_even_one_orphan() -> Result<()> {
    let (rig, flags) = (Rig::start().await?, ["--orphan-quarantine", "1s"]);
    let agent = rig.linked_agent(&flags)?;
    let early =
        Steady::of(&rig, [rig.run(SHOP, &pod("early")).await?, rig.run(SHOP, &once("batch")).await?]).await?;
    let snapshot = rig.home.snapshot().await?;
    // A restore shows only until the versions catch up, and the restart alone makes a few dozen.
    for number in 0..300 {
        let change = json!({"metadata": {"labels": {"n": number.to_string()}}});
        rig.home.api().patch(&namespace_path(SHOP), &change).await?;
    }
    let orphan = rig.twin_of(&rig.run(SHOP, &pod("late")).await?).await?;

    rig.home.restore(&snapshot).await?;
    let braked = |node: &_| holds(node, marks::ORPHANS_HELD);
    let node = until(&rig.home, NODE_PATH, braked).await?;
    ensure!(condition(&node, marks::ORPHANS_HELD)["reason"] == "HomeRestored", "it has {}", node["status"]);
    rig.until_told(NODE, "OrphansHeld").await?;
    let spared = || async { undisturbed(&orphan, &rig.remote.api().require(&path_of(&orphan)).await?) };
    throughout(Duration::from_secs(5), "the orphan is spared", spared).await?;

    // The next agent has not seen the versions go back.
    agent.kill();
    let _agent = rig.linked_agent(&flags)?;
    rig.run(SHOP, &pod("afterwards")).await?;
    throughout(Duration::from_secs(5), "the orphan is spared by the next agent", spared).await?;
    ensure!(braked(&rig.home.api().require(NODE_PATH).await?), "the brake came off by itself");
    early.until_ready(true).await
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_restore_of_the_remote_only_always_twins_run_again() -> Result<()> {
    let rig = Rig::start().await?;
    let remote = http_link(&rig.remote)?;
    let _agent = rig.agent_with(&rig.to_home.kubeconfig, &remote.kubeconfig, rig.port, &[])?;
    let early = Steady::of(&rig, [rig.run(SHOP, &pod("early")).await?]).await?;

    // The snapshot has this twin behind its gate, as if it had never run.
    remote.add(Rule::new(Action::Respond(503)).method(Method::PATCH).path_ends("/pods/gated"));
    let gated = rig.home.api().create(&pods(SHOP), &once("gated")).await?;
    let twin = eventually(PATIENCE, "the gated twin", || rig.twin_of(&gated)).await?;
    ensure!(!twin["spec"]["schedulingGates"].is_null(), "the twin has no gate");
    let snapshot = rig.remote.snapshot().await?;
    remote.clear();
    rig.until_pod(&gated, is_ready).await?;
    let (late, batch) = (rig.run(SHOP, &pod("late")).await?, rig.run(SHOP, &once("batch")).await?);

    rig.remote.restore(&snapshot).await?;
    rig.until_lost(&batch).await?;
    rig.until_lost(&gated).await?;
    eventually(PATIENCE, "the lost twin to be made again", || rig.until_remade(&late)).await?;
    early.hold(Duration::from_secs(5)).await?;
    [&batch, &gated].into_iter().try_for_each(|pod| rig.ran(pod, 1))
}
