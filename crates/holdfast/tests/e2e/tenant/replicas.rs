//! A control plane of three replicas, under write load.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{Tools, can_run, eventually, real_nodes_possible, write_kubernetes_image};
use serde_json::{Value, json};

use super::host::{self, Host, TEAM, Tenant};
use super::inside;
use crate::kit::*;

/// One minor version before the lab's.
const OLDER: &str = "1.33.4";

/// It repeats each write until it has an answer, as a client does.
const WRITER: &str = "while :; do n=$((n + 1))
    until timeout 4 kubectl create configmap w-$n 2>&1 | grep -q 'created\\|already exists'; do echo again; sleep 0.5; done
    echo w-$n $(date +%s); sleep 1; done";

/// The writer's log, which the host has even while the tenant does not answer.
async fn log(tenant: &Tenant<'_>) -> Result<Vec<String>> {
    let log = tenant.host.cluster.kubectl(&["logs", "-n", TEAM, name(&tenant.twin("writer").await?)]).await?;
    Ok(log.lines().map(Into::into).collect())
}

fn acknowledged(log: &[String]) -> impl Iterator<Item = (&str, u64)> {
    log.iter()
        .filter_map(|line| line.split_once(' ').and_then(|(name, time)| Some((name, time.parse().ok()?))))
}

async fn has_all(tenant: &Tenant<'_>, log: &[String]) -> Result<()> {
    let held = eventually(PATIENCE, "the writes", || tenant.get("configmaps -n default")).await?;
    let held: BTreeSet<&str> = held["items"].items().iter().map(name).collect();
    let lost: Vec<_> = acknowledged(log).filter(|(name, _)| !held.contains(name)).collect();
    ensure!(lost.is_empty(), "these writes were acknowledged, and are lost: {lost:?}");
    Ok(())
}

/// Writes must go on after `trouble`, and none may be lost.
async fn through(tenant: &Tenant<'_>, what: &str, trouble: impl Future<Output = Result<()>>) -> Result<()> {
    let (before, start) = (tenant.containers().await?, log(tenant).await?.len());
    trouble.await?;
    let end = log(tenant).await?.len();
    until_true("more writes", async || Ok(acknowledged(&log(tenant).await?[end..]).count() >= 5)).await?;
    let log = log(tenant).await?;
    let times: Vec<u64> = acknowledged(&log[start.saturating_sub(1)..]).map(|(_, time)| time).collect();
    let (pause, repeats) = (
        times.windows(2).map(|pair| pair[1] - pair[0]).max(),
        log[start..].iter().filter(|it| *it == "again"),
    );
    println!(
        "{what}: {} writes, {} repeated, at most {} s apart",
        times.len(),
        repeats.count(),
        pause.unwrap_or(0)
    );
    assert_eq!(tenant.containers().await?, before, "{what}");
    has_all(tenant, &log).await
}

async fn until_replicas(host: &Host, ready: usize) -> Result<()> {
    let is_so = |set: &Value| set["status"]["readyReplicas"] == ready;
    until(&host.cluster, &path_in(TEAM, "statefulsets/tenant-a"), is_so).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it keeps four real nodes and two cores busy for a quarter of an hour"]
async fn three_replicas_outlive_each_node_and_are_upgraded_and_cloned() -> Result<()> {
    if !can_run(real_nodes_possible().and(host::socat().map(drop))) {
        return Ok(());
    }
    let host =
        Host::with(|spec| spec.real_nodes(4).controller_flag("--node-monitor-grace-period=30s")).await?;
    let (nodes, older) = (host.cluster.real_nodes(), host.lab.dir().join("older.tar"));
    write_kubernetes_image(&older, &Tools::new(Some(OLDER)).await?, &[]).await?;
    for node in &nodes[..3] {
        node.import_image(&older).await?;
        kubectl_line(&host.cluster, &format!("label node {} role=control", node.name())).await?;
    }
    kubectl_line(&host.cluster, &format!("label node {} role=work", nodes[3].name())).await?;
    // The other tests' impatience would be a test of the two cores.
    let placed = json!({
        "nodeSelector": {"role": "control"}, "agent": {"extraArgs": ["--remote-node-selector=role=work"]},
        "apiServer": {"extraArgs": []}, "controllerManager": {"extraArgs": []}, "dns": {"replicas": 2},
    });
    host.write_values("placed", placed)?;
    host.tenant(&format!("create a -f values.yaml -f placed.yaml --kubernetes-version {OLDER}")).await?;
    let a = host.connect("a").await?;
    inside::install(&a).await?;
    a.kubectl("create rolebinding writer --clusterrole=edit --serviceaccount=default:default").await?;
    let main = json!({"image": "lab.test/tools:1", "command": ["sh", "-c", WRITER]});
    a.apply(&inside::bare(
        "writer",
        json!({"metadata": {"namespace": "default"}, "spec": {"containers": [main]}}),
    ))
    .await?;
    a.until_ready(4).await?;

    let create = async |flags: &str| host.tenant(&format!("create a --timeout 8m {flags}")).await.map(drop);
    through(&a, "growing", create("--replicas 3")).await?;
    host.refuses("create a --replicas 1", "cannot shrink").await?;
    for node in &nodes[..3] {
        until_replicas(&host, 3).await?;
        let loss = async {
            node.power_off().await?;
            until_replicas(&host, 2).await?;
            tokio::time::sleep(Duration::from_secs(15)).await;
            Ok(())
        };
        through(&a, &format!("without {}", node.name()), loss).await?;
        // The replicas that are left must run new pods too.
        let meanwhile = inside::bare("meanwhile", json!({}));
        eventually(PATIENCE, "a new pod", || a.apply(&meanwhile)).await?;
        a.until_ready(5).await?;
        a.kubectl("delete pod -n front meanwhile").await?;
        node.power_on().await?;
    }
    until_replicas(&host, 3).await?;

    let newer = format!("v{}", host.cluster.tools().version());
    host.refuses("create a --kubernetes-version 1.35.0", "one minor version at a time").await?;
    through(&a, "upgrading", create(&format!("--kubernetes-version {newer}"))).await?;
    let is_saved = |file: std::fs::DirEntry| {
        file.file_name().to_string_lossy().starts_with(&format!("tenant-a-before-{newer}-"))
    };
    assert!(std::fs::read_dir(host.lab.dir())?.flatten().any(is_saved));
    assert!(a.kubectl("version").await?.contains(&format!("Server Version: {newer}")));
    host.refuses(&format!("create a --kubernetes-version {OLDER}"), "cannot go back").await?;

    let saved = log(&a).await?;
    let clone = async {
        host.tenant("snapshot a saved.db").await?;
        host.tenant("create b -f values.yaml -f placed.yaml").await?;
        host.tenant("restore b saved.db --clone --yes").await?;
        let b = host.connect("b").await?;
        b.until_ready(3).await?;
        has_all(&b, &saved).await?;
        inside::works(&b).await
    };
    through(&a, "cloning", clone).await?;
    inside::works(&a).await?;

    host.tenant("delete b --yes").await?;
    let before = a.containers().await?;
    host.tenant("restore a saved.db --yes --timeout 8m").await?;
    until_replicas(&host, 3).await?;
    has_all(&a, &saved).await?;
    assert_eq!(a.containers().await?, before);
    host.tenant("delete a --yes").await?;
    assert_eq!(host.holds("holdfast.dev/tenant").await?, [""; 0]);
    Ok(())
}
