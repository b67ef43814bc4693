//! A cut link under `failover`, and the operator's release of what is held regardless.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::marks::ON_PARTITION;
use holdfast_lab::{Mode, SimNode};
use serde_json::{Value, json};

use super::checks::Steady;
use super::rig::{Rig, SHOP};
use super::workloads::{DEPLOYMENTS, HOME_NODE, STATEFUL_SETS, template};
use crate::kit::*;

/// Longer than any delay that the policies here name.
const A_WHILE: Duration = Duration::from_secs(6);

/// Runs a one-pod Deployment in a new namespace that has this policy.
async fn under_policy(rig: &Rig, namespace: &str, policy: &str) -> Result<Vec<Value>> {
    rig.namespace(namespace).await?;
    let patch = annotated(json!({}), ON_PARTITION, policy);
    rig.home.api().patch(&format!("/api/v1/namespaces/{namespace}"), &patch).await?;
    rig.deploy(namespace, DEPLOYMENTS, template("web"), 1).await
}

async fn with_policy(rig: &Rig, namespace: &str, app: &str, policy: &str) -> Result<Vec<Value>> {
    rig.deploy(namespace, DEPLOYMENTS, annotated(template(app), ON_PARTITION, policy), 1).await
}

/// An evicted pod stays Terminating while its twin may still run.
async fn until_evicted(rig: &Rig, pods: &[Value]) -> Result<()> {
    for pod in pods {
        rig.until_told(name(pod), "FailedOver").await?;
        rig.until_pod(pod, |pod| is_terminating(pod) && phase(pod) == "Running").await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_fails_over_but_holds_what_must_not_run_twice() -> Result<()> {
    let rig = Rig::start().await?;
    let _agent = rig.linked_agent(&["--on-partition", "failover:2s"])?;
    let web = rig.web(2).await?;
    let db = rig.deploy(SHOP, STATEFUL_SETS, template("db"), 2).await?;
    let batch = rig.run(SHOP, &once("batch")).await?;
    let by_pod = with_policy(&rig, SHOP, "pinned", "hold").await?;
    let by_namespace = under_policy(&rig, "bank", "hold").await?;
    let malformed = [
        with_policy(&rig, SHOP, "typo", "failover:soon").await?,
        under_policy(&rig, "typo", "failvoer:1s").await?,
    ]
    .concat();
    for pod in &malformed {
        ensure!(rig.until_told(name(pod), "InvalidPolicy").await?["type"] == "Warning");
    }
    let held = Steady::of(&rig, [db, by_pod, by_namespace, malformed, vec![batch.clone()]].concat()).await?;

    rig.to_remote.set(Mode::BlackHole)?;
    rig.until_serving(SHOP, "web", HOME_NODE, 2).await?;
    held.hold(A_WHILE).await?;
    until_evicted(&rig, &web).await?;
    ensure!(rig.home.ledger().runs().len() == 2, "home ran {:?}", rig.home.ledger().runs());

    // The taint is the operator's word that nothing runs there, so make it true first.
    rig.remote.sim_nodes().iter().for_each(SimNode::power_off);
    let taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
    rig.home.kubectl(&["taint", "node", NODE, taint]).await?;
    rig.until_serving(SHOP, "db", HOME_NODE, 2).await?;
    for pod in web.iter().chain([&batch]) {
        until_gone(&rig.home, &path_of(pod)).await?;
    }

    rig.to_remote.set(Mode::Pass)?;
    for twin in &held.twins {
        until(&rig.remote, &path_of(twin), is_terminating).await?;
    }
    rig.remote.sim_nodes().iter().for_each(SimNode::revive);
    rig.until_paired().await?;
    rig.ran(&batch, 1)?;
    rig.no_name_ran_twice()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_namespace_or_a_pod_fails_over_on_a_node_that_holds() -> Result<()> {
    let rig = Rig::start().await?;
    let _agent = rig.linked_agent(&[])?;
    let moving = [
        under_policy(&rig, "edge", "failover:1s").await?,
        with_policy(&rig, SHOP, "eager", "failover:1s").await?,
    ]
    .concat();
    let db = annotated(template("db"), ON_PARTITION, "failover:1s");
    let held = [
        rig.web(1).await?,
        with_policy(&rig, "edge", "pinned", "hold").await?,
        with_policy(&rig, SHOP, "patient", "failover:1h").await?,
        rig.deploy("edge", STATEFUL_SETS, db, 1).await?,
    ];
    let held = Steady::of(&rig, held.concat()).await?;

    rig.to_remote.set(Mode::Drop)?;
    rig.until_serving("edge", "web", HOME_NODE, 1).await?;
    rig.until_serving(SHOP, "eager", HOME_NODE, 1).await?;
    held.hold(A_WHILE).await?;
    until_evicted(&rig, &moving).await?;

    rig.to_remote.set(Mode::Pass)?;
    for pod in &moving {
        until_gone(&rig.home, &path_of(pod)).await?;
    }
    rig.until_paired().await?;
    held.until_ready(true).await?;
    rig.no_name_ran_twice()
}
