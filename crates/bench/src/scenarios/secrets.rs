//! What Secrets cost that no pod uses.

use anyhow::Result;
use serde_json::json;

use crate::Setup;
use crate::figures::Figures;
use crate::load::side_by_side;
use crate::rig::{Rig, is_heartbeat};
use crate::usage::{self, millis};

/// In each cluster.
const SECRETS: usize = 10_000;

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let (rig, count) = (Rig::start(setup).await?, setup.scaled(SECRETS));
    let (agent, load) = (rig.serve().await?, rig.offloaded());
    let namespace = load.used_namespace("quiet").await?;
    let (agent, restart_without) = rig.restart(agent, &load, &namespace, "before").await?;
    rig.settle().await?;

    let (mark, cpu, peak) = (rig.mark(), usage::cpu(agent.pid())?, usage::peak_megabytes(agent.pid())?);
    for (cluster, namespace) in [(&rig.home, &*namespace), (&rig.remote, "default")] {
        side_by_side(0..count, async |number| {
            let secret = json!({"metadata": {"name": format!("unused-{number}")}, "stringData": {"key": "x".repeat(1000)}});
            cluster.api().create(&format!("/api/v1/namespaces/{namespace}/secrets"), &secret).await.map(drop)
        })
        .await?;
    }
    rig.settle().await?;
    figures.add("Agent's CPU while they are all created", millis(usage::cpu(agent.pid())? - cpu), "ms");
    figures.add("Growth of its peak memory", usage::peak_megabytes(agent.pid())? - peak, "MB");
    figures
        .count("Requests, heartbeats aside", rig.requests(mark)?.iter().filter(|r| !is_heartbeat(r)).count());

    let (_, restart_with) = rig.restart(agent, &load, &namespace, "after").await?;
    figures.add("Restart without them, until a new pod runs", restart_without, "s");
    figures.add("Restart with them", restart_with, "s");
    Ok(())
}
