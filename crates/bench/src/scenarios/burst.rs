//! One pod, many pods at once, and a restart among them.

use std::time::Duration;

use anyhow::Result;
use holdfast_lab::AuditEntry;
use tokio::time::sleep;

use super::{NAMESPACES, PODS};
use crate::figures::Figures;
use crate::load::{Burst, Load};
use crate::numbers::median;
use crate::plot::Plot;
use crate::rig::{Rig, is_heartbeat, is_work};
use crate::usage::millis;
use crate::{Setup, usage};

const SINGLE_PODS: usize = 50;
const PURPOSES: [&str; 7] =
    ["records", "tokens", "token Secrets", "twins", "statuses", "for the namespace", "refused"];
const NEWCOMER: &str = "newcomer";

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let (pods, namespaces) = (setup.scaled(PODS), setup.scaled(NAMESPACES));
    let per_pod = |total: f64| total / pods as f64;

    let rig = Rig::start(setup).await?;
    let load = rig.floor();
    let (_, floor_single) = one_at_a_time(&load).await?;
    let (floor, floor_cpu) = profiled(&rig, &load, &load.namespaces("team", namespaces).await?, pods).await?;
    drop((load, rig));

    let rig = Rig::start(setup).await?;
    let (agent, load) = (rig.serve().await?, rig.offloaded());
    let (quiet, single) = one_at_a_time(&load).await?;
    let teams = load.namespaces("team", namespaces).await?;
    let (mark, cpu) = (rig.mark(), usage::cpu(agent.pid())?);
    let (burst, others_cpu) = profiled(&rig, &load, &teams, pods).await?;
    rig.settle().await?;
    let (requests, cpu) = (rig.requests(mark)?, usage::cpu(agent.pid())? - cpu);
    let share = |test: fn(&AuditEntry) -> bool| per_pod(requests.iter().filter(|r| test(r)).count() as f64);

    figures.beside_floor("One pod", single, floor_single, "ms");
    figures.beside_floor("Burst", burst.seconds(), floor.seconds(), "s");
    figures.add("Agent's CPU per pod", per_pod(millis(cpu)), "ms");
    figures.add("Agent's peak memory", usage::peak_megabytes(&agent)?, "MB");
    figures.add("Of that, its mapped program", usage::program_megabytes(&agent)?, "MB");
    figures.add("Writes per pod, Events aside", share(is_work), "");
    for purpose in PURPOSES {
        let writes = requests.iter().filter(|request| is_work(request) && purpose_of(request) == purpose);
        figures.add(format!("Of those, {purpose}"), per_pod(writes.count() as f64), "");
    }
    figures.add("Events per pod", share(|request| request.is_write() && request.resource == "events"), "");
    figures.add("Reads per pod", share(|request| !request.is_write() && !is_heartbeat(request)), "");

    let mark = rig.mark();
    let (agent, seconds) = rig.restart(agent, &load, &quiet, NEWCOMER).await?;
    rig.settle().await?;
    // The new pod's token request and its creates bear no name of its own in the log.
    let stray = |request: &&AuditEntry| is_work(request) && !request.namespace.starts_with(&quiet);
    figures.add("Restart, until a new pod runs", seconds, "s");
    figures.count("Restart, writes for the burst's pods", rig.requests(mark)?.iter().filter(stray).count());
    figures.add("Restart, peak memory", usage::peak_megabytes(&agent)?, "MB");

    figures.add(
        "CPU per pod of the floor, all processes",
        per_pod(floor_cpu.iter().map(|(_, cpu)| cpu).sum()),
        "ms",
    );
    for (name, cpu) in others_cpu {
        figures.add(format!("CPU per offloaded pod: {name}"), per_pod(cpu), "ms");
    }
    let plot = figures.plot.get_or_insert(Plot::new("A burst, in each run", "seconds", "pods Running"));
    plot.line("floor", &floor.curve());
    plot.line("offloaded", &burst.curve());
    Ok(())
}

fn purpose_of(write: &AuditEntry) -> &'static str {
    match (&*write.verb, &*write.resource, &*write.subresource) {
        _ if write.code >= 400 => "refused",
        (_, "pods", "status") => "statuses",
        ("create", "pods", _) => "twins",
        (_, "pods", _) => "records",
        (_, _, "token") => "tokens",
        (_, "secrets", _) => "token Secrets",
        _ => "for the namespace",
    }
}

/// Returns the namespace that it used, and the median in milliseconds.
async fn one_at_a_time(load: &Load) -> Result<(String, f64)> {
    let (namespace, mut times) = (load.used_namespace("quiet").await?, Vec::new());
    for number in 0..SINGLE_PODS {
        // What the last pod set off has ended by then.
        sleep(Duration::from_millis(50)).await;
        times.push(millis(load.run(&namespace, &format!("single-{number}")).await?));
    }
    Ok((namespace, median(&times)))
}

/// A burst, and the milliseconds of CPU that each part of the lab spent during it.
async fn profiled(
    rig: &Rig,
    load: &Load,
    namespaces: &[String],
    pods: usize,
) -> Result<(Burst, Vec<(String, f64)>)> {
    let before = rig.cpu_of_others()?;
    let burst = load.burst(namespaces, pods).await?;
    let spent = rig.cpu_of_others()?.into_iter().zip(before);
    Ok((burst, spent.map(|((name, after), (_, before))| (name, millis(after - before))).collect()))
}
