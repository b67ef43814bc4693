//! Gangs on real control planes. The workers are simulated, and the agent is started by hand.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::marks;
use holdfast_lab::{AuditEntry, ClusterSpec, Run, SimNodeSpec};
use serde_json::json;

use super::{GPU, with_gpus};
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn two_gangs_that_compete_run_in_turn_whenever_the_agent_is_killed() -> Result<()> {
    pin_layout("suffixed");
    let pair = Pair::with(ClusterSpec::new("home").sim_nodes(1), ClusterSpec::new("remote")).await?;
    for node in ["a", "b", "c"] {
        pair.remote.add_sim_node(SimNodeSpec::new(node).capacity(GPU, "4")).await?;
    }
    define_policies(&pair.home).await?;
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let flags = add_webhook(&pair.home, NODE, pair.lab.free_port()?, json!({"rules": [rule]})).await?;
    let flags = flags.each_ref().map(String::as_str);
    let mut agent = pair.agent(&flags)?;
    until_open(&pair.home, NODE).await?;
    let space = Space::new(&pair, "training").await?;
    space.create("offloadpolicies", &offload_policy(json!({"order": ["home", NODE]}))).await?;
    let probe = merged(pod("probe"), json!({"metadata": {"labels": {marks::GANG: "probe"}}}));
    until_true("the webhook to gate a gang", async || {
        let made = pair.home.api().create(&space.path("pods?dryRun=All"), &probe).await;
        Ok(made.is_ok_and(|pod| pod["spec"]["schedulingGates"][0]["name"] == marks::PLACING))
    })
    .await?;

    // Neither may start while the other's pods are made, which needs the webhook.
    cordon(&pair.home, NODE, true).await?;
    for name in ["one", "two"] {
        let indexed = json!({"spec": {"parallelism": 8, "completions": 8, "completionMode": "Indexed"}});

        space.create("jobs", &merged(templated(job(name), with_gpus(1)), indexed)).await?;
    }
    until(&pair.home, &space.path("pods"), |list| {
        list["items"].as_array().is_some_and(|pods| pods.len() == 16)
    })
    .await?;
    let mut marks = [&pair.home, &pair.remote].map(|cluster| cluster.audit().mark());
    cordon(&pair.home, NODE, false).await?;

    let (mut seen, mut kills, mut finished) = (BTreeSet::new(), 0, BTreeSet::new());
    let started = std::time::Instant::now();
    while finished.len() < 2 {
        ensure!(started.elapsed() < 2 * PATIENCE, "after {kills} kills, these have run: {:?}", space.runs());
        let mut is_new = false;
        for (cluster, mark) in [&pair.home, &pair.remote].into_iter().zip(&mut marks) {
            let (next, entries) = (cluster.audit().mark(), cluster.audit().since(*mark)?);
            *mark = next;
            let steps =
                entries.into_iter().filter(|it| it.is_write() && it.resource == "pods" && it.code < 300);
            for AuditEntry { verb, subresource, name, .. } in steps {
                is_new |= seen.insert((cluster.name().to_owned(), verb, subresource, name));
            }
        }
        if is_new {
            agent.kill();
            (agent, kills) = (pair.agent(&flags)?, kills + 1);
        }
        let running: Vec<Run> = space.runs().into_iter().filter(|run| run.stopped.is_none()).collect();
        // The other may take the room that a gang frees as it ends, once there is enough for all.
        let jobs: Vec<&str> = running
            .iter()
            .map(|run| &*run.labels["job-name"])
            .filter(|job| !finished.contains(*job))
            .collect();
        ensure!(jobs.iter().all(|job| *job == jobs[0]), "both gangs run: {running:?}");
        if let Some(job) = jobs.first().filter(|_| jobs.len() == 8) {
            let pods = space.list(&format!("pods?labelSelector=job-name%3D{job}")).await?;
            if pods.iter().all(is_ready) {
                space.kubectl(&["delete", "job", job, "--wait=false"]).await?;
                finished.insert(job.to_string());
            }
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    println!("{kills} kills in {:.0?}", started.elapsed());
    assert!(kills >= 10, "only {kills} kills");
    assert_eq!(space.runs().len(), 16, "each pod runs once");
    until_all_ready(&pair.remote, ALL_PODS, 0).await.map(drop)
}
