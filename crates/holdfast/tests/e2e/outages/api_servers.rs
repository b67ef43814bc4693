//! API servers that restart, refuse, fail, or turn out to be another cluster's.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Action, Cluster, Component, Method, Route, Rule, RuleHandle, SimNode, User, eventually};
use serde_json::json;

use super::checks::{Steady, writes_since};
use super::rig::{Rig, SHOP, empower, http_link};
use crate::kit::*;

/// A pod of each restart policy.
async fn residents(rig: &Rig) -> Result<Steady<'_>> {
    Steady::of(rig, [rig.run(SHOP, &pod("web")).await?, rig.run(SHOP, &once("batch")).await?]).await
}

/// Shows that the agent still sees and changes both clusters, by taking a pod through its life.
async fn still_works(rig: &Rig, steady: &Steady<'_>) -> Result<()> {
    let probe = rig.run(SHOP, &once("probe")).await?;
    rig.home.api().delete(&path_of(&probe)).await?;
    until_gone(&rig.home, &path_of(&probe)).await?;
    rig.ran(&probe, 1)?;
    steady.until_ready(true).await
}

async fn until_hit(rule: &RuleHandle, times: usize) -> Result<()> {
    eventually(PATIENCE, &format!("{times} requests to meet {rule:?}"), || async {
        ensure!(rule.hits() >= times, "{} did", rule.hits());
        Ok(())
    })
    .await
}

/// Replaces a file in one step, as a kubelet does with a mounted Secret.
fn replace(file: &Path, with: &Path) -> Result<()> {
    Ok(fs::rename(with, file)?)
}

#[tokio::test(flavor = "multi_thread")]
async fn either_api_server_may_restart() -> Result<()> {
    let rig = Rig::start().await?;
    let _agent = rig.linked_agent(&[])?;
    let steady = residents(&rig).await?;
    for cluster in [&rig.remote, &rig.home] {
        cluster.restart(Component::ApiServer).await?;
        still_works(&rig, &steady).await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn errors_are_retried_and_never_taken_as_a_verdict() -> Result<()> {
    let rig = Rig::start().await?;
    let (home, remote) = (http_link(&rig.home)?, http_link(&rig.remote)?);
    let start = || rig.agent_with(&home.kubeconfig, &remote.kubeconfig, rig.port, &[]);
    let agent = start()?;
    let steady = residents(&rig).await?;

    // A create that commits, but is answered with 503.
    for pod in [pod("unsure"), once("unsure-once")] {
        let rule = Rule::new(Action::ForwardThenRespond(503)).method(Method::POST).path_ends("/pods");
        let rule = remote.add(rule.times(1));
        let pod = rig.run(SHOP, &pod).await?;
        rig.twin_of(&pod).await?;
        rig.ran(&pod, 1)?;
        ensure!(rule.hits() == 1, "the create was not caught");
    }

    // Each side throttles everything for a while, with work waiting.
    for (link, name) in [(&remote, "remote-busy"), (&home, "home-busy")] {
        let rule = link.add(Rule::new(Action::Respond(429)));
        let pod = rig.home.api().create(&pods(SHOP), &once(name)).await?;
        steady.hold(Duration::from_secs(6)).await?;
        until_hit(&rule, 2).await?;
        link.clear();
        println!("{name}: {} requests were throttled in 6 s", rule.hits());
        rig.until_pod(&pod, is_ready).await?;
        rig.ran(&pod, 1)?;
    }

    // Namespace calls fail while a new agent lists everything, and so do its first watches.
    // Under `single` there are none, and a pod's token stands in.
    let needed = if is_single() { "/secrets" } else { "/namespaces" };
    let namespaces = remote.add(Rule::new(Action::Respond(500)).path_ends(needed).watch(true));
    let expired = [&home, &remote]
        .map(|link| link.add(Rule::new(Action::Respond(410)).path_ends("/pods").watch(true).times(2)));
    agent.kill();
    let _agent = start()?;
    until_hit(&namespaces, 1).await?;
    let all_namespaces = remote.add(Rule::new(Action::Respond(500)).path_ends(needed));
    rig.namespace("new").await?;
    let newcomer = rig.home.api().create(&pods("new"), &pod("newcomer")).await?;
    until_hit(&all_namespaces, 3).await?;
    steady.hold(Duration::from_secs(4)).await?;
    for rule in &expired {
        until_hit(rule, 2).await?;
    }
    remote.clear();
    rig.until_pod(&newcomer, is_ready).await?;
    still_works(&rig, &steady).await?;
    rig.until_paired().await
}

/// An identity with every right, which deleting its account invalidates.
async fn account(cluster: &Cluster, name: &str) -> Result<User> {
    let user = cluster.service_account("default", name).await?;
    let subject = json!({"kind": "ServiceAccount", "namespace": "default", "name": name});
    empower(cluster, "cluster-admin", subject, &user).await?;
    Ok(user)
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_may_rotate_on_disk() -> Result<()> {
    let rig = Rig::start().await?;
    let mut sides = vec![];
    for (cluster, link) in [(&rig.home, &rig.to_home), (&rig.remote, &rig.to_remote)] {
        let old = account(cluster, "old").await?;
        replace(&link.kubeconfig, &cluster.kubeconfig_for(&old, &**link)?)?;
        sides.push((cluster, link, cluster.api_for(&old, Route::Direct)?));
    }
    let agent = rig.linked_agent(&[])?;
    let steady = residents(&rig).await?;

    for (cluster, link, _) in &sides {
        replace(&link.kubeconfig, &cluster.kubeconfig_for(&account(cluster, "new").await?, &***link)?)?;
        cluster.api().delete("/api/v1/namespaces/default/serviceaccounts/old").await?;
    }
    for (_, _, old) in &sides {
        until_void(old).await?;
    }
    still_works(&rig, &steady).await?;
    ensure!(agent.exit_status().is_none(), "the agent quit");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn another_cluster_in_the_remotes_place_is_left_alone() -> Result<()> {
    let rig = Rig::start().await?;
    // These permissions need no binding, so the new cluster will not save the agent by refusing it.
    let almighty = rig.remote.kubeconfig_for(&User::new(AGENT, &["system:masters"]), Route::Direct)?;
    let _agent = rig.agent_with(&rig.to_home.kubeconfig, &almighty, rig.port, &[])?;
    let mut steady = residents(&rig).await?;
    let doomed = rig.run(SHOP, &pod("doomed")).await?;

    // With its etcd wiped, the remote is a new cluster that has the old address and credentials.
    rig.remote.sim_nodes().iter().for_each(SimNode::kill);
    let parts = [Component::Etcd, Component::ApiServer, Component::Controllers, Component::Scheduler];
    parts.into_iter().for_each(|part| rig.remote.stop(part));
    fs::remove_dir_all(rig.remote.ca_file().with_file_name("etcd"))?;
    let mark = rig.remote.audit().mark();
    steady.twins.clear();

    // Work is waiting when it first answers, and to it every twin is absent.
    rig.home.api().delete(&path_of(&doomed)).await?;
    rig.home.api().create(&pods(SHOP), &pod_with("waiting", json!({"nodeName": NODE}))).await?;
    for part in parts {
        rig.remote.start(part).await?;
    }
    let says =
        |words| move |node: &_| condition(node, marks::REMOTE_REACHABLE)["message"].text().contains(words);
    if is_single() {
        until(&rig.home, NODE_PATH, says("is gone")).await?;
        rig.remote.api().create("/api/v1/namespaces", &json!({"metadata": {"name": ONLY}})).await?;
    }
    rig.until_reachable(false).await?;
    steady.hold(Duration::from_secs(8)).await?;
    ensure!(rig.home.api().get(&path_of(&doomed)).await?.is_some(), "a pod was released while its twin ran");
    let writes = writes_since(&rig.remote, mark)?;
    ensure!(writes.is_empty(), "the new cluster got {writes:?}");
    until(&rig.home, NODE_PATH, says("in place of")).await.map(drop)
}
