//! Whether memory stays flat while pods are replaced, and their tokens renewed.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval};

use super::{NAMESPACES, PODS};
use crate::figures::Figures;
use crate::load::{pod_name, pods};
use crate::numbers::highest;
use crate::plot::Plot;
use crate::rig::Rig;
use crate::{Setup, usage};

const SECONDS: usize = 3600;
const PACE: Duration = Duration::from_secs(1);

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let rig = Rig::start(setup).await?;
    let (agent, load) = (rig.serve().await?, rig.offloaded());
    let (teams, count) = (load.namespaces("team", setup.scaled(NAMESPACES)).await?, setup.scaled(PODS));
    load.burst(&teams, count).await?;
    rig.settle().await?;

    // The other pods stay, and live to have their tokens renewed.
    let mut replaced: Vec<String> = (0..count.div_ceil(2)).map(pod_name).collect();
    let (length, started) = (Duration::from_secs(setup.scaled(SECONDS) as u64), Instant::now());
    let (mut pace, mut memory) = (interval(PACE), Vec::new());
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while started.elapsed() < length {
        pace.tick().await;
        let (slot, successor) = (memory.len() % replaced.len(), pod_name(count + memory.len()));
        let namespace = &teams[slot % teams.len()];
        load.api.delete(&format!("{}/{}", pods(namespace), replaced[slot])).await?;
        load.run(namespace, &successor).await?;
        replaced[slot] = successor;
        memory.push((started.elapsed().as_secs_f64() / 60.0, usage::resident_megabytes(agent.pid())?));
    }
    rig.settle().await?;

    figures.count("Pods replaced", memory.len());
    for (quarter, samples) in
        ["first", "second", "third", "last"].iter().zip(memory.chunks(memory.len().div_ceil(4)))
    {
        let most = highest(samples.iter().map(|(_, size)| *size));
        figures.add(format!("Most memory in the {quarter} quarter"), most, "MB");
    }
    let twins = rig.remote.api().list("/api/v1/pods").await?.len();
    let tokens = rig.remote.api().list("/api/v1/secrets").await?.len();
    figures.count("Twins at the end", twins);
    figures.count("Token Secrets at the end", tokens);
    let plot = Plot::new("The agent's memory under churn", "minutes", "MB resident");
    figures.plot.get_or_insert(plot).line("agent", &memory);
    Ok(())
}
