//! Links that are slow, or that break on home's side.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::marks;
use holdfast_lab::{Event, Mode};

use super::checks::{Steady, Watchdog, has_taint};
use super::rig::{EVICTION_DELAY, Rig, SHOP};
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_link_does_not_flap() -> Result<()> {
    let rig = Rig::start().await?;
    let _agent = rig.linked_agent(&["--partition-grace", "1s"])?;
    let web = Steady::of(&rig, rig.web(2).await?).await?;
    let doomed = rig.run(SHOP, &pod("doomed")).await?;
    let readiness = Watchdog::on_readiness(&rig, &web.pods).await?;
    let link = Watchdog::start(&rig.home, "/api/v1/nodes", |Event { object: node, .. }| {
        let state = condition(node, marks::REMOTE_REACHABLE);
        let is_down = state["status"] == "False" || has_taint(node, marks::UNREACHABLE);
        ensure!(!is_down, "{} had {state}", name(node));
        Ok(())
    })
    .await?;

    rig.to_remote.set(Mode::Delay(Duration::from_secs(2)))?;
    rig.home.api().delete(&path_of(&doomed)).await?;
    let (new, gone) = (once("new"), path_of(&doomed));
    tokio::try_join!(rig.run(SHOP, &new), until_gone(&rig.home, &gone), web.hold(Duration::from_secs(30)))?;
    readiness.iter().chain([&link]).try_for_each(Watchdog::verdict)
}

#[tokio::test(flavor = "multi_thread")]
async fn ready_returns_unaided_after_home_was_unreachable() -> Result<()> {
    let rig = Rig::start().await?;
    let _agent = rig.linked_agent(&[])?;
    let mut pods = rig.web(2).await?;
    pods.push(rig.run(SHOP, &once("batch")).await?);
    let steady = Steady::of(&rig, pods).await?;

    rig.to_home.set(Mode::BlackHole)?;
    steady.until_ready(false).await?;
    until(&rig.home, NODE_PATH, |node| has_taint(node, "node.kubernetes.io/unreachable")).await?;
    steady.hold(EVICTION_DELAY).await?;

    rig.to_home.set(Mode::Pass)?;
    until(&rig.home, NODE_PATH, is_ready).await?;
    steady.until_ready(true).await?;
    ensure!(rig.home.ledger().runs().is_empty(), "something ran at home");
    Ok(())
}
