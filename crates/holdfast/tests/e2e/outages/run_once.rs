//! Work that must not run twice.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{Component, RUN_FOR, eventually, throughout};
use serde_json::{Value, json};

use super::checks::writes_since;
use super::rig::{Rig, SHOP};
use crate::kit::*;

const ROUNDS: usize = 15;
const PODS_PER_ROUND: usize = 10;

async fn delete_finished_twins(rig: &Rig) -> Result<usize> {
    let finished =
        rig.remote.api().list(&format!("{ALL_TWINS}&fieldSelector=status.phase%3DSucceeded")).await?;
    for twin in &finished {
        rig.remote.api().delete(&path_of(twin)).await?;
    }
    Ok(finished.len())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_150_pods_starts_exactly_once_despite_crashes() -> Result<()> {
    let (rig, mut rng) = (Rig::start().await?, seeded()?);
    let mut agent = rig.linked_agent(&[])?;
    rig.until_reachable(true).await?;
    let (mut all, mut unseen) = (vec![], 0);
    for round in 0..ROUNDS {
        let mark = rig.remote.audit().mark();
        for index in 0..PODS_PER_ROUND {
            let mut pod =
                annotated(once(&format!("task-{round}-{index}")), RUN_FOR, &rng.u32(..800).to_string());
            pod["spec"]["restartPolicy"] = ["Never", "OnFailure"][index % 2].into();
            pod["spec"]["nodeName"] = NODE.into();
            // Kubernetes may evict a pod that no agent has recorded yet, which is not what this tests.
            pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
            all.push(rig.home.api().create(&pods(SHOP), &pod).await?);
        }
        // Counting progress, not time, puts each crash in the midst of the work on a machine of any speed.
        let (writes, runs) = (rng.usize(1..2 * PODS_PER_ROUND), all.len() - rng.usize(..PODS_PER_ROUND));
        for (writes, runs) in [(writes, 0), (0, runs)] {
            let has_run = || rig.remote.ledger().runs().len() >= runs;
            let is_reached =
                async || anyhow::Ok(has_run() && writes_since(&rig.remote, mark)?.len() >= writes);
            until_true(&format!("{writes} writes and {runs} runs"), is_reached).await?;
            agent.kill();
            unseen += delete_finished_twins(&rig).await?;
            agent = rig.linked_agent(&[])?;
        }
    }
    let open = format!("{}?fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed", pods(SHOP));
    eventually(PATIENCE, "every pod to end", || async {
        delete_finished_twins(&rig).await?;
        let Some(pod) = rig.home.api().list(&open).await?.pop() else { return Ok(()) };
        bail!("this has not: {pod}, with the twins {}", json!(rig.twins_of(&pod).await?))
    })
    .await?;
    let ended = rig.home.api().list(&pods(SHOP)).await?;
    delete_finished_twins(&rig).await?;
    agent.kill();
    let _agent = rig.linked_agent(&[])?;
    throughout(Duration::from_secs(4), "no twin comes back", || async {
        let runs = rig.remote.ledger().runs().len();
        ensure!(runs == all.len(), "there were {runs} runs");
        Ok(())
    })
    .await?;
    all.iter().try_for_each(|pod| rig.ran(pod, 1))?;

    let failed: Vec<&Value> = ended.iter().filter(|pod| pod["status"]["phase"] == "Failed").collect();
    println!(
        "{} kills; {unseen} finished twins deleted with the agent down; {} results lost",
        ROUNDS * 2,
        failed.len()
    );
    ensure!(ended.len() == all.len() && unseen > 0);
    for pod in failed {
        ensure!(pod["status"]["reason"] == "TwinLost", "{} failed with {}", name(pod), pod["status"]);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_twin_fails_its_pod_and_only_a_job_replaces_it() -> Result<()> {
    let rig = Rig::start().await?;
    let agent = rig.linked_agent(&[])?;
    let mut template = once("");
    template["metadata"] = json!({"labels": {"app": "report"}});
    let job = json!({"metadata": {"name": "report"}, "spec": {"template": template}});
    let jobs = "/apis/batch/v1/namespaces/shop/jobs";
    rig.home.api().create(jobs, &job).await?;
    let first = rig.until_serving(SHOP, "report", NODE, 1).await?.remove(0);
    rig.remote.api().delete(&path_of(&rig.twin_of(&first).await?)).await?;
    rig.until_lost(&first).await?;
    let second = rig.until_serving(SHOP, "report", NODE, 1).await?.remove(0);

    // Nothing can be written at home about this loss, and then the only witness dies.
    let batch = rig.run(SHOP, &once("batch")).await?;
    let twin = path_of(&rig.twin_of(&batch).await?);
    rig.home.stop(Component::ApiServer);
    rig.remote.api().delete(&twin).await?;
    until_gone(&rig.remote, &twin).await?;
    agent.kill();
    rig.home.start(Component::ApiServer).await?;
    let _agent = rig.linked_agent(&[])?;
    rig.until_lost(&batch).await?;

    let job = until(&rig.home, &format!("{jobs}/report"), |job| job["status"]["ready"] == 1).await?;
    ensure!(job["status"]["failed"] == 1, "the Job has {}", job["status"]);
    ensure!(
        second["metadata"]["ownerReferences"][0]["kind"].text() == "Job" && name(&second) != name(&first)
    );
    ensure!(rig.remote.ledger().runs().len() == 3, "the remote ran {:?}", rig.remote.ledger().runs());
    Ok(())
}
