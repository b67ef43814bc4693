//! The keeper, while home is cut off.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::marks;
use holdfast_lab::{AuditMark, Mode, Route, STOP_AFTER, eventually};
use serde_json::Value;

use super::checks::serves;
use super::rig::{KEEPER, Rig, SHOP};
use super::workloads::{REMOTE_NODES, STATEFUL_SETS, drain, template};
use crate::kit::*;

async fn until_armed(rig: &Rig, pods: &[Value]) -> Result<()> {
    for pod in pods {
        let path = beside(&rig.twin_of(pod).await?, &format!("podtemplates/{}", uid(pod)));
        until(&rig.remote, &path, |template| template["metadata"]["annotations"][marks::ARMED] == "true")
            .await?;
    }
    Ok(())
}

async fn until_revived(rig: &Rig, pods: &[Value], node: &str, after: &str) -> Result<()> {
    let since = Instant::now();
    eventually(PATIENCE, &format!("the twins to run on {node}"), || async {
        let running = rig.remote.ledger().running();
        let there = |pod| running.iter().any(|run| serves(run, pod) && run.node == node);
        ensure!(pods.iter().all(there) && running.len() == pods.len(), "these run: {running:?}");
        Ok(())
    })
    .await?;
    println!("the keeper had the twins running {:.1?} after {after}", since.elapsed());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn always_twins_come_back_while_home_is_away_and_are_adopted() -> Result<()> {
    let (rig, [first, second, third]) = (Rig::start().await?, REMOTE_NODES);
    let kubeconfig = rig.keeper_kubeconfig(Route::Direct).await?;
    let (_agent, mut keeper) = (rig.linked_agent(&[])?, rig.keeper(&kubeconfig)?);
    let outcome = async {
        rig.steer_to(first).await?;
        let web = rig.web(3).await?;
        let db = rig.deploy(SHOP, STATEFUL_SETS, template("db"), 1).await?;
        let batch = rig.run(SHOP, &once("batch")).await?;
        let released = [rig.run(SHOP, &annotated(pod("released"), STOP_AFTER, "5000")).await?];
        until_armed(&rig, &[&web[..], &released].concat()).await?;
        let twin = path_of(&rig.twin_of(&released[0]).await?);
        rig.home.api().delete(&path_of(&released[0])).await?;
        until(&rig.remote, &twin, is_terminating).await?;
        rig.to_remote.set(Mode::BlackHole)?;

        rig.steer_to(second).await?;
        drain(&rig.remote, first).await?;
        until_revived(&rig, &web, second, "a drain").await?;

        // The next keeper never sees these twins, so it has only what the last one stored.
        keeper.kill();
        rig.steer_to(third).await?;
        drain(&rig.remote, second).await?;
        keeper = rig.keeper(&kubeconfig)?;
        until_revived(&rig, &web, third, "its own restart").await?;

        rig.steer_to(first).await?;
        rig.remote.sim_nodes().iter().find(|node| node.name() == third).context("no such node")?.power_off();
        until_revived(&rig, &web, first, "a node died").await?;

        rig.to_remote.set(Mode::Pass)?;
        for pod in &web {
            rig.until_remade(pod).await?;
        }
        rig.until_lost(&batch).await?;
        until_gone(&rig.home, &path_of(&released[0])).await?;
        rig.until_serving(SHOP, "db", NODE, 1).await?;
        rig.remote.sim_nodes().iter().for_each(|node| node.revive());
        rig.home.api().delete(&path_of(&batch)).await?;
        rig.until_paired().await?;
        // One more would mean that the agent made its own twins, and did not adopt the keeper's.
        web.iter().try_for_each(|pod| rig.ran(pod, 4))?;
        [(&batch, 1), (&released[0], 1), (&db[0], 2)]
            .into_iter()
            .try_for_each(|(pod, runs)| rig.ran(pod, runs))?;

        let mut refused = rig.remote.audit().since(AuditMark::default())?;
        // The rig's own wait for the role to apply lists pods with no query.
        refused.retain(|entry| entry.user == KEEPER && entry.code == 403 && entry.uri != "/api/v1/pods");
        ensure!(refused.is_empty(), "the keeper lacked permissions: {refused:?}");
        rig.no_name_ran_twice()
    }
    .await;
    outcome.inspect_err(|_| eprintln!("--- the keeper\n{}", keeper.log_tail(30)))
}
