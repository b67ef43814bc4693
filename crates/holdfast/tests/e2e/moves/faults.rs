//! Kills and cuts at each stage of a move.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use holdfast_core::api::{Json, marks};
use holdfast_core::model::moves::{Move, Stage};
use holdfast_lab::Cluster;

use super::{Database, Rig};
use crate::kit::*;

/// The command is killed besides.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    CopyPods,
    Agents,
    Links,
}

const CUT: Duration = Duration::from_secs(6);

async fn kill(cluster: &Cluster, is_chosen: impl Fn(&serde_json::Value) -> bool) -> Result<usize> {
    let mut killed = 0;
    for pod in cluster.api().list(ALL_PODS).await?.iter().filter(|pod| is_chosen(pod)) {
        // It may be on another cluster, or have ended.
        killed += usize::from(
            cluster.real_nodes()[0].kill_container(container(pod)["containerID"].text()).await.is_ok(),
        );
    }
    Ok(killed)
}

impl Fault {
    async fn strike(self, rig: &Rig, stage: Stage) -> Result<()> {
        let [home, remotes @ ..] = rig.clusters();
        match self {
            // In the other stages they have nothing left to do.
            Self::CopyPods if matches!(stage, Stage::Copying | Stage::Finishing) => {
                let is_copy = |pod: &serde_json::Value| {
                    name(pod).starts_with("holdfast-move-") && namespace_of(pod).starts_with("bank")
                };
                let pass = if stage == Stage::Copying { "-first-" } else { "-last-" };
                until_true("a copy to be killed", async || {
                    let mut killed = 0;
                    for cluster in rig.clusters() {
                        killed += kill(cluster, |pod| {
                            is_copy(pod) && name(pod).contains(pass) && phase(pod) != "Succeeded"
                        })
                        .await?;
                    }
                    let has_ended = |pod: &serde_json::Value| {
                        name(pod).contains(pass) && is_copy(pod) && phase(pod) == "Succeeded"
                    };
                    Ok(killed > 0 || home.api().list(ALL_PODS).await?.iter().any(has_ended))
                })
                .await?;
                for cluster in rig.clusters() {
                    kill(cluster, is_copy).await?;
                }
            }
            Self::CopyPods => {}
            Self::Agents => {
                let agents = home.api().list(&parts(SYSTEM, "agent")).await?;
                // A new pod starts at once, where a container that keeps dying is held back.
                kill(home, |pod| agents.iter().any(|agent| uid(agent) == uid(pod))).await?;
                home.api().delete(&parts(SYSTEM, "agent")).await?;
            }
            Self::Links => {
                futures::future::try_join_all(remotes.map(Cluster::cut)).await?;
                tokio::time::sleep(CUT).await;
                futures::future::try_join_all(remotes.map(Cluster::heal)).await?;
            }
        }
        Ok(())
    }
}

pub async fn strike_each_stage(rig: &Rig, database: &Database<'_>, place: &str, fault: Fault) -> Result<()> {
    let (Pair { home, lab, .. }, space) = (&rig.desk.pair, &database.space);
    let start = || {
        let line = format!("move statefulset/db -n bank --to {place} --yes --bandwidth 20Mi");
        lab.spawn("move", &mut rig.desk.typed(holdfast(), &line))
    };
    let mut records =
        home.api().watch(&space.path(&format!("configmaps?labelSelector={}", marks::MOVE))).await?;
    let mut command = start()?;
    for stage in [Stage::Copying, Stage::Stopping, Stage::Finishing, Stage::Switching, Stage::Starting] {
        loop {
            let event = tokio::time::timeout(PATIENCE, records.next()).await;
            let event = space
                .pair
                .explained(event.with_context(|| format!("it never came to {stage:?}:\n{}", command.log())))
                .await?;
            if Move::read(&event.context("the watch has ended")??.object)
                .is_some_and(|record| record.stage == stage)
            {
                break;
            }
        }
        command.kill();
        println!("{fault:?} at {stage:?}, after:\n{}", command.log());
        command = start()?;
        fault.strike(rig, stage).await?;
    }
    ensure!(command.wait(PATIENCE).await?.success(), "{}", command.log());
    database.is_on(if place == "home" { "home-node-1" } else { place }).await
}
