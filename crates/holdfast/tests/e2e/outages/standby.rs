//! Two agents with one node name.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{Event, Mode, Process, eventually};
use serde_json::{Value, json};

use super::checks::{Steady, Watchdog};
use super::rig::{EVICTION_DELAY, Rig, SHOP};
use super::workloads::{STATEFUL_SETS, template};
use crate::kit::*;

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices";
const REPLICAS: usize = 3;

/// Starts an agent with direct links, and waits until it has seen who leads.
async fn standby(rig: &Rig, port: u16) -> Result<Process> {
    let [home, remote] = [&rig.home, &rig.remote].map(agent_kubeconfig);
    let agent = rig.agent_with(&home?, &remote?, port, &rig.routes().each_ref().map(String::as_str))?;
    until_logged(&agent, "standing by").await?;
    Ok(agent)
}

/// Waits until `heir` leads and has run a new pod.
async fn takes_over(rig: &Rig, heir: &Process, how: &str, since: Instant) -> Result<()> {
    until_logged(heir, "leading").await?;
    let led = since.elapsed();
    rig.run(SHOP, &pod(&format!("after-{how}"))).await?;
    println!(
        "{how}: the next agent led after {led:.1?} and had a new pod Ready after {:.1?}",
        since.elapsed()
    );
    Ok(())
}

fn is_full(slice: &Value) -> Result<()> {
    let ready = slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] == true);
    ensure!(ready.count() == REPLICAS, "the endpoints were {}", slice["endpoints"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn endpoints_never_shrink_while_leaders_come_and_go() -> Result<()> {
    let rig = Rig::start().await?;
    let routes = rig.routes();
    let routes = routes.each_ref().map(String::as_str);
    let first = rig.linked_agent(&routes)?;
    let web = Steady::of(&rig, rig.web(REPLICAS).await?).await?;
    let service =
        json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    rig.home.api().create("/api/v1/namespaces/shop/services", &service).await?;
    eventually(PATIENCE, "the endpoints", || async {
        is_full(&rig.home.api().require(SLICES).await?["items"][0])
    })
    .await?;
    let endpoints = Watchdog::start(&rig.home, SLICES, |Event { kind, object }| {
        ensure!(kind != "DELETED", "a slice was deleted");
        is_full(object)
    })
    .await?;
    let readiness = Watchdog::on_readiness(&rig, &web.pods).await?;

    let second = standby(&rig, rig.lab.free_port()?).await?;
    first.kill();
    takes_over(&rig, &second, "sigkill", Instant::now()).await?;

    let third = standby(&rig, rig.port).await?;
    let asked = Instant::now();
    ensure!(second.terminate(PATIENCE).await?.success(), "a clean stop failed");
    takes_over(&rig, &third, "sigterm", asked).await?;

    third.kill();
    let (killed, replacement) = (Instant::now(), rig.linked_agent(&routes)?);
    takes_over(&rig, &replacement, "replacement", killed).await?;
    ensure!(!replacement.log().contains("standing by"), "it waited for a leader that was dead");

    web.hold(EVICTION_DELAY).await?;
    readiness.iter().chain([&endpoints]).try_for_each(Watchdog::verdict)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_leader_that_wakes_up_does_no_harm() -> Result<()> {
    let rig = Rig::start().await?;
    let sleeper = rig.linked_agent(&[])?;
    // Its replacement must not be scheduled at home.
    let pinned = merged(template("db"), pod("db"));
    let db = rig.deploy(SHOP, STATEFUL_SETS, pinned, 1).await?.remove(0);
    let kept = rig.run(SHOP, &pod("kept")).await?;
    let (reused, lost) = (rig.run(SHOP, &pod("reused")).await?, rig.run(SHOP, &pod("lost")).await?);
    let batch = rig.run(SHOP, &once("batch")).await?;
    let port = rig.lab.free_port()?;
    let _heir = standby(&rig, port).await?;

    // Everything that the sleeper knows about these four goes out of date.
    sleeper.freeze().await?;
    for pod in [&db, &reused] {
        rig.home.api().delete(&path_of(pod)).await?;
    }
    for pod in [&lost, &batch] {
        rig.remote.api().delete(&path_of(&rig.twin_of(pod).await?)).await?;
    }
    until_gone(&rig.home, &path_of(&reused)).await?;
    let pods = [
        kept,
        rig.run(SHOP, &pod("reused")).await?,
        rig.run(SHOP, &once("unheard-of")).await?,
        rig.until_pod(&db, |pod| uid(pod) != uid(&db) && is_ready(pod)).await?,
    ];
    let remade = rig.until_remade(&lost).await?;
    rig.until_lost(&batch).await?;
    let steady = Steady::of(&rig, pods).await?;
    let readiness = Watchdog::on_readiness(&rig, &[&steady.pods[..], &[remade]].concat()).await?;

    // It hears from the remote well before it can learn from home that it no longer leads.
    rig.to_home.set(Mode::Delay(Duration::from_secs(3)))?;
    sleeper.thaw()?;
    steady.hold(Duration::from_secs(8)).await?;
    rig.to_home.set(Mode::Pass)?;
    until_logged(&sleeper, "standing by").await?;
    steady.hold(Duration::from_secs(4)).await?;
    ensure!(rig.leader().await? == port, "the sleeper took the Lease back");
    [(&db, 1), (&reused, 1), (&batch, 1), (&lost, 2)]
        .into_iter()
        .try_for_each(|(pod, runs)| rig.ran(pod, runs))?;
    rig.home.api().delete(&path_of(&batch)).await?;
    rig.until_paired().await?;
    rig.no_name_ran_twice()?;
    readiness.iter().try_for_each(Watchdog::verdict)
}
