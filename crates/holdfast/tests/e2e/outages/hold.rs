//! A cut link under the default policy.

use std::time::Instant;

use anyhow::{Result, ensure};
use holdfast_core::api::marks;
use holdfast_lab::Mode;
use serde_json::json;

use super::checks::{Steady, Watchdog};
use super::rig::{EVICTION_DELAY, Rig, SHOP};
use super::workloads::{STATEFUL_SETS, template};
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_long_cut_recreates_nothing_and_is_caught_up_on() -> Result<()> {
    let (rig, flags) = (Rig::start().await?, ["--partition-grace", "4s"]);
    let agent = rig.linked_agent(&flags)?;
    let mut pods = rig.web(3).await?;
    pods.extend(rig.deploy(SHOP, STATEFUL_SETS, template("db"), 2).await?);
    pods.push(rig.run(SHOP, &once("batch")).await?);
    let held = Steady::of(&rig, pods).await?;
    let direct = rig.run(SHOP, &annotated(pod("direct"), marks::PARTITION_READINESS, "last-known")).await?;
    let direct = Steady::of(&rig, [direct]).await?;
    let (doomed, edited) = (rig.run(SHOP, &pod("doomed")).await?, rig.run(SHOP, &pod("edited")).await?);
    let readiness = Watchdog::on_readiness(&rig, &direct.pods).await?;

    rig.to_remote.set(Mode::BlackHole)?;
    let cut = Instant::now();
    rig.until_reachable(false).await?;
    println!("a black-holed link showed on the Node after {:.1?}", cut.elapsed());
    ensure!(rig.until_told(NODE, "RemoteUnreachable").await?["type"] == "Warning");
    for pod in held.pods.iter().chain(&direct.pods) {
        rig.until_pod(pod, |pod| condition(pod, marks::POD_REACHABLE)["status"] == "False").await?;
    }
    let shown = async || kubectl_line(&rig.home, &format!("get pods -n {SHOP} batch direct")).await;
    assert_eq!(shown().await?.matches("RemoteUnreachable").count(), 2);
    let logs = kubectl_line(&rig.home, &format!("logs -n {SHOP} batch")).await;
    assert!(fails_with(logs, "the link to the remote is down"));
    held.until_ready(false).await?;
    println!("with 4 s of grace, the pods were unready after {:.1?}", cut.elapsed());

    rig.home.api().delete(&path_of(&doomed)).await?;
    rig.home.api().patch(&path_of(&edited), &new_image("lab.test/busybox:2")).await?;
    rig.home.api().patch(&path_of(&edited), &json!({"metadata": {"labels": {"tier": "gold"}}})).await?;
    agent.kill();
    let _agent = rig.linked_agent(&flags)?;
    held.hold((EVICTION_DELAY * 5 / 2).saturating_sub(cut.elapsed()).max(EVICTION_DELAY)).await?;
    rig.until_reachable(false).await?;
    ensure!(rig.home.api().get(&path_of(&doomed)).await?.is_some(), "a pod was released while its twin ran");

    rig.to_remote.set(Mode::Pass)?;
    let healed = Instant::now();
    until_gone(&rig.home, &path_of(&doomed)).await?;
    rig.until_pod(&edited, |pod| container(pod)["image"] == "lab.test/busybox:2").await?;
    println!("the delete and the edit were carried out {:.1?} after the heal", healed.elapsed());
    ensure!(rig.twin_of(&edited).await?["metadata"]["labels"]["tier"] == "gold");
    rig.until_reachable(true).await?;
    rig.until_told(NODE, "RemoteReachable").await?;
    for pod in held.pods.iter().chain(&direct.pods) {
        let cleared = |pod: &_| is_ready(pod) && condition(pod, marks::POD_REACHABLE).is_null();
        rig.until_pod(pod, cleared).await?;
    }
    assert_eq!(shown().await?.matches("Running").count(), 2);
    held.check().await?;
    direct.check().await?;
    rig.until_paired().await?;
    ensure!(rig.pods_of(SHOP, "web").await?.len() == 3, "a replacement was created");
    ensure!(rig.home.ledger().runs().is_empty(), "something ran at home");
    readiness.iter().try_for_each(Watchdog::verdict)
}
