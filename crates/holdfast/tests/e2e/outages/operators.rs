//! What Kubernetes' own tools and controllers do to the virtual Node.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::marks;
use holdfast_lab::STOP_AFTER;

use super::checks::Steady;
use super::rig::{Rig, SHOP};
use super::workloads::{HOME_NODE, STATEFUL_SETS, drain, template};
use crate::kit::*;

/// The pods of a missing Node are collected within this time, which no flag shortens.
const COLLECTION: Duration = Duration::from_secs(62);

#[tokio::test(flavor = "multi_thread")]
async fn a_node_deleted_while_the_agent_is_down_keeps_its_pods() -> Result<()> {
    let rig = Rig::start().await?;
    let agent = rig.linked_agent(&[])?;
    let steady = Steady::of(&rig, rig.web(2).await?).await?;

    // As a cloud controller does, on finding no instance behind a Node that is not Ready.
    agent.kill();
    until(&rig.home, NODE_PATH, |node| !is_ready(node)).await?;
    rig.home.api().delete(NODE_PATH).await?;
    steady.hold(COLLECTION).await?;

    let _agent = rig.linked_agent(&[])?;
    let held = |node: &_| holds(node, marks::DELETION_HELD);
    until(&rig.home, NODE_PATH, |node| held(node) && is_ready(node) && is_terminating(node)).await?;
    ensure!(rig.until_told(NODE, "DeletionHeld").await?["type"] == "Warning");
    rig.run(SHOP, &pod("afterwards")).await?;
    steady.until_ready(true).await
}

#[tokio::test(flavor = "multi_thread")]
async fn draining_the_virtual_node_moves_its_pods_home() -> Result<()> {
    let rig = Rig::start().await?;
    let _agent = rig.linked_agent(&[])?;
    rig.web(2).await?;
    rig.deploy(SHOP, STATEFUL_SETS, annotated(template("db"), STOP_AFTER, "1500"), 2).await?;
    rig.run(SHOP, &once("batch")).await?;

    drain(&rig.home, NODE).await?;
    ensure!(rig.remote.ledger().running().is_empty(), "the drain ended before the twins did");
    rig.until_serving(SHOP, "web", HOME_NODE, 2).await?;
    rig.until_serving(SHOP, "db", HOME_NODE, 2).await?;
    rig.until_paired().await?;
    ensure!(
        rig.home.api().require(NODE_PATH).await?["spec"]["unschedulable"] == true,
        "the cordon was undone"
    );
    rig.no_name_ran_twice()
}
