//! What a burst in one namespace does to another namespace, and to the heartbeat.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_core::api::Json;
use tokio::time::sleep;

use super::PODS;
use crate::Setup;
use crate::figures::Figures;
use crate::load::pods;
use crate::numbers::{highest, median};
use crate::rig::{NODE, Rig};
use crate::usage::millis;

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let rig = Rig::start(setup).await?;
    let (_agent, load) = (rig.serve().await?, rig.offloaded());
    let (quiet, busy) = (load.used_namespace("quiet").await?, load.used_namespace("busy").await?);
    let (mark, over) = (rig.mark(), Cell::new(false));
    let burst = async {
        let burst = load.burst(&[busy], setup.scaled(PODS)).await;
        over.set(true);
        burst
    };
    let bystander = async {
        let (mut starts, mut deletes) = (Vec::new(), Vec::new());
        while !over.get() {
            let name = format!("bystander-{}", starts.len());
            // Home's scheduler has one queue for all namespaces, and it is not what is measured here.
            let mut pod = load.pod(&name);
            pod.slot("spec").set("nodeName", NODE);
            let started = Instant::now();
            load.api.create(&pods(&quiet), &pod).await?;
            starts.push(millis(load.until_running(&name).await? - started));
            deletes.push(millis(load.remove(&quiet, &name).await?));
            sleep(Duration::from_millis(200)).await;
        }
        anyhow::Ok([("A new pod", starts), ("A delete", deletes)])
    };
    let (burst, waits) = tokio::try_join!(burst, bystander)?;
    figures.add("The burst", burst.seconds(), "s");
    for (what, times) in waits {
        figures.add(format!("{what} meanwhile, median"), median(&times), "ms");
        figures.add(format!("{what} meanwhile, slowest"), highest(times), "ms");
    }

    rig.settle().await?;
    let mut renewals = rig.requests(mark)?;
    renewals.retain(|request| request.resource == "leases" && request.is_write() && request.code == 200);
    let gaps = renewals.windows(2).map(|pair| pair[1].time.duration_since(pair[0].time).as_secs_f64());
    figures.add("Longest gap between heartbeats, which are due every 2 s", highest(gaps), "s");
    Ok(())
}
