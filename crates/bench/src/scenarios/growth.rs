//! Whether a pod costs more among ten times as many, and what the agent does at rest.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use holdfast_lab::AuditEntry;
use tokio::time::sleep;

use super::{NAMESPACES, PODS};
use crate::figures::Figures;
use crate::numbers::grouped;
use crate::rig::{Mark, Rig, is_heartbeat, is_work, requests_to};
use crate::usage::millis;
use crate::{Setup, usage};

const REST_SECONDS: usize = 60;

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    for factor in [1, 10] {
        at_size(setup, figures, factor, &[]).await?;
    }
    Ok(())
}

/// The identity keeps its wide permissions, so this has the watches of confinement and not the remote's checks.
pub async fn confined(setup: &Setup, figures: &mut Figures) -> Result<()> {
    at_size(setup, figures, 1, &["--confined=baseline"]).await
}

async fn at_size(setup: &Setup, figures: &mut Figures, factor: usize, flags: &'static [&str]) -> Result<()> {
    let (pods, namespaces) = (setup.scaled(PODS) * factor, setup.scaled(NAMESPACES) * factor);
    let row = |measure: &str| format!("{} pods: {measure}", grouped(pods));
    let per_pod = |total: f64| total / pods as f64;

    let rig = Rig::start(setup).await?;
    let load = rig.floor();
    load.used_namespace("quiet").await?;
    let floor = load.burst(&load.namespaces("team", namespaces).await?, pods).await?;
    drop((load, rig));

    let mut rig = Rig::start(setup).await?;
    rig.flags = flags;
    let (agent, load) = (rig.serve().await?, rig.offloaded());
    // A confined agent lists its namespaces in order, and this one last.
    let quiet = load.used_namespace("vacant").await?;
    let empty = usage::peak_megabytes(&agent)?;
    let teams = load.namespaces("team", namespaces).await?;
    let cpu = usage::cpu(agent.pid())?;
    let burst = load.burst(&teams, pods).await?;
    rig.settle().await?;
    let (cpu, peak) = (usage::cpu(agent.pid())? - cpu, usage::peak_megabytes(&agent)?);
    let requests = rig.requests(Mark::default())?;
    let [time, floor] = [burst, floor].map(|burst| per_pod(burst.seconds() * 1000.0));
    figures.beside_floor(&row("time per pod"), time, floor, "ms");
    figures.add(row("agent's CPU per pod"), per_pod(millis(cpu)), "ms");
    figures.add(row("writes per pod"), per_pod(requests.iter().filter(|r| is_work(r)).count() as f64), "");
    figures.add(row("peak memory"), peak, "MB");
    figures.add(row("memory added per pod"), per_pod((peak - empty) * 1000.0), "kB");
    figures.count(row("watches"), watches(&rig)?);

    let (mark, cpu) = (rig.mark(), usage::cpu(agent.pid())?);
    let rest = Duration::from_secs(setup.scaled(REST_SECONDS) as u64);
    sleep(rest).await;
    let cpu = usage::cpu(agent.pid())? - cpu;
    let others = rig.requests(mark)?.into_iter().filter(|request| !is_heartbeat(request));
    figures.add(row("CPU at rest"), 100.0 * cpu.div_duration_f64(rest), "% of a core");
    figures.count(row("requests at rest, heartbeats aside"), others.count());
    figures.count(row("open sockets"), usage::sockets(&agent)?);

    let (agent, seconds) = rig.restart(agent, &load, &quiet, "newcomer").await?;
    rig.settle().await?;
    figures.add(row("restart, until a new pod runs"), seconds, "s");
    figures.add(row("restart, peak memory"), usage::peak_megabytes(&agent)?, "MB");
    Ok(())
}

/// How many different watches the agent has ever opened.
fn watches(rig: &Rig) -> Result<usize> {
    let subject = |request: &AuditEntry| {
        request.uri.split('&').filter(|part| !part.starts_with("resourceVersion=")).collect::<String>()
    };
    let mut count = 0;
    for cluster in [&rig.home, &rig.remote] {
        let requests = requests_to(cluster, Default::default())?;
        count += requests.iter().filter(|r| r.verb == "watch").map(subject).collect::<BTreeSet<_>>().len();
    }
    Ok(count)
}
