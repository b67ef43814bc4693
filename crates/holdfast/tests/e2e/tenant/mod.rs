//! Two virtual clusters in one namespace of a host with a real node.

mod chart;
mod egress;
pub mod host;
pub mod inside;
pub mod protection;
mod replicas;
mod sleep;

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{can_run, eventually, real_nodes_possible, throughout};
use host::{EVICTION, Host, TEAM, Tenant};
use serde_json::{Value, json};

use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn two_tenants_from_create_to_delete() -> Result<()> {
    if !can_run(real_nodes_possible().and(host::socat().map(drop))) {
        return Ok(());
    }
    let host = Host::start().await?;
    let started = Instant::now();
    host.tenant("create a -f values.yaml").await?;
    println!("`tenant create` took {:.1?}", started.elapsed());
    let nodes = host.terminal.run("tenant connect a -n team -- helm list --all-namespaces").await?;
    assert!(nodes.starts_with("NAME"));
    assert_eq!(host.terminal.attempt("tenant connect a -n team -- helm nonsense").await?.code, 1);
    host.refuses("create a --isolate", "isolation.quota=null").await?;
    host.tenant("create b -f values.yaml --isolate --expose --kubeconfig $ADMIN").await?;
    let (a, b) = (host.connect("a").await?, host.connect("b").await?);
    print_memory(&host).await?;

    tokio::try_join!(inside::install(&a), inside::install(&b))?;
    tokio::try_join!(inside::works(&a), inside::works(&b))?;
    inside::stay_apart(&a, &b).await?;
    tokio::try_join!(inside::keeps_to_the_baseline(&a), inside::sees_its_quota(&b))?;
    tokio::try_join!(egress::is_bounded(&a, &b), inside::is_served_by_the_host(&b))?;
    assert_eq!(serde_json::from_str::<Value>(&host.tenant("list -o json").await?)?["items"][1]["pods"], 3);

    let first = async {
        outage(&a).await?;
        restores(&a).await?;
        inside::delete_in_the_worst_order(&a).await
    };
    let second = async {
        renews(&b).await?;
        pause(&b).await?;
        reinstalls(&b).await?;
        tokio::select! {
            deleted = inside::delete_in_the_worst_order(&b) => deleted?,
            killed = keep_killing_the_agent(&b) => killed?,
        }
        b.until("node b", is_ready).await?;
        let create = || b.kubectl("create service clusterip last --tcp=80");
        eventually(PATIENCE, "the agent to serve again", create).await?;
        b.kubectl("run last --image=lab.test/busybox:1 --overrides={\"spec\":{\"terminationGracePeriodSeconds\":1}}").await?;
        b.until_ready(1).await
    };
    tokio::try_join!(first, second)?;

    host.refuses("delete a", "pass --yes").await?;
    host.tenant("delete a --yes").await?;
    assert_eq!(b.twins().await?.len(), 1);
    assert!(host.tenant("delete b --yes --kubeconfig $ADMIN").await?.contains("default/last"));
    assert_eq!(
        host.holds("any!=thing").await?,
        ["ConfigMap kube-root-ca.crt", "ServiceAccount default", "RoleBinding dev"]
    );
    delete_without_the_secret(&host).await
}

async fn delete_without_the_secret(host: &Host) -> Result<()> {
    let (api, metadata) = (host.cluster.api(), |label: &str| json!({"name": "left", "labels": {label: "c"}}));
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    api.create(&path_in(TEAM, "configmaps"), &json!({"metadata": metadata(marks::TENANT)})).await?;
    let claim = json!({"metadata": metadata(marks::NODE), "spec": spec});
    api.create(&path_in(TEAM, "persistentvolumeclaims"), &claim).await?;
    assert!(host.tenant("delete c --yes").await?.contains("PersistentVolumeClaim left"));
    assert_eq!(host.holds(marks::NODE).await?, ["PersistentVolumeClaim left"]);
    Ok(())
}

async fn print_memory(host: &Host) -> Result<()> {
    let summary = "/api/v1/nodes/host-node-1/proxy/stats/summary?only_cpu_and_memory=true";
    let summary = host.cluster.api().require(summary).await?;
    let own =
        summary["pods"].items().iter().filter(|pod| pod["podRef"]["name"].text().starts_with("tenant-a-"));
    for container in own.flat_map(|pod| pod["containers"].items()) {
        let bytes = container["memory"]["workingSetBytes"].as_u64().unwrap_or(0);
        println!("{}: {} MB", container["name"].text(), bytes / 1_000_000);
    }
    Ok(())
}

async fn outage(tenant: &Tenant<'_>) -> Result<()> {
    let (host, before, pods) = (tenant.host, tenant.containers().await?, tenant.until_ready(3).await?);
    let (status, twin) =
        (tenant.control_plane().await?["status"].take(), tenant.twins().await?.pop().unwrap());
    host.cluster.kubectl(&["scale", "-n", TEAM, "statefulset/tenant-a", "--replicas=0"]).await?;
    for container in
        ["initContainerStatuses", "containerStatuses"].iter().flat_map(|list| status[list].items())
    {
        // One of them has ended already.
        let _ = host.cluster.real_nodes()[0].kill_container(container["containerID"].text()).await;
    }
    until_gone(&host.cluster, &pod_path(TEAM, "tenant-a-0")).await?;
    tokio::time::sleep(EVICTION).await;
    host.cluster.kubectl(&["exec", "-n", TEAM, name(&twin), "--", "wget", "-qO-", "web.back"]).await?;
    host.tenant("resume a").await?;
    tokio::time::sleep(EVICTION * 3 / 4).await;
    let after = tenant.until_ready(3).await?;
    assert!(after.iter().map(uid).eq(pods.iter().map(uid)) && !after.iter().any(is_terminating));
    assert_eq!(tenant.containers().await?, before);
    Ok(())
}

async fn restores(tenant: &Tenant<'_>) -> Result<()> {
    let host = tenant.host;
    host.refuses("snapshot a values.yaml", "is not a snapshot").await?;
    host.tenant("snapshot a saved.db").await?;
    host.refuses("restore b saved.db --yes", "tenant named b").await?;
    tenant.apply(&inside::bare("later", json!({}))).await?;
    tenant.until_ready(4).await?;
    let (before, version) = (tenant.containers().await?, protection::version(tenant).await?);

    host.tenant("pause a --keep-pods --yes").await?;
    let claim = host.cluster.api().require(&path_in(TEAM, "persistentvolumeclaims/data-tenant-a-0")).await?;
    std::fs::remove_dir_all(host.lab.dir().join(claim["spec"]["volumeName"].text()).join("etcd"))?;
    host.refuses("create a", "is paused").await?;
    protection::pause_needs_an_answer(tenant).await?;
    host.tenant("resume a").await?;
    tenant.until_ready(0).await?;
    host.refuses("pause a --yes", "4 of its pods are orphans").await?;
    assert_eq!(tenant.containers().await?, before);

    host.refuses("restore a values.yaml --yes", "not a whole etcd snapshot").await?;
    host.tenant("restore a saved.db --yes").await?;
    tenant.until_ready(3).await?;
    protection::watchers_list_again(tenant, version).await?;
    tenant.until("node a", |node| condition(node, "OrphansHeld")["reason"] == "HomeRestored").await?;
    host.refuses("pause a --yes", "1 of its pods are orphans").await?;
    protection::pause_counts_a_marked_orphan(tenant, "later").await?;
    // Home has forgotten the first pod of this name, so a second one is no sign that it was deleted.
    tenant.apply(&inside::bare("later", json!({}))).await?;
    // Longer than the quarantine.
    throughout(Duration::from_secs(12), "the containers stay", || async {
        ensure!(tenant.containers().await? == before);
        Ok(())
    })
    .await?;
    host.terminal.run("orphans --adopt --kubeconfig tenant-a.kubeconfig --remote-kubeconfig $DEV").await?;
    tenant.until_ready(4).await?;
    assert_eq!(tenant.containers().await?, before);
    tenant.sh("front", "wget -qO- web.back").await?.ok().map(drop)
}

async fn renews(tenant: &Tenant<'_>) -> Result<()> {
    let expiry = async || {
        let mut curl = Command::new("curl");
        curl.args(["-skv", "--noproxy", "*", &tenant.server().await?]);
        let said = Said::by(curl).await?.err;
        anyhow::Ok(said.lines().find(|line| line.contains("expire date")).unwrap().to_owned())
    };
    let (first, containers) =
        (expiry().await?, tenant.control_plane().await?["status"]["initContainerStatuses"].take());
    until_true("a new serving certificate", async || {
        tokio::time::sleep(Duration::from_secs(2)).await;
        Ok(expiry().await? != first)
    })
    .await?;
    assert_eq!(tenant.control_plane().await?["status"]["initContainerStatuses"], containers);
    Ok(())
}

async fn pause(tenant: &Tenant<'_>) -> Result<()> {
    tenant.sh("back", "echo kept >/data/file").await?.ok()?;
    tenant.apply(&inside::bare("job", json!({"spec": {"restartPolicy": "Never"}}))).await?;
    tenant.until_ready(4).await?;
    let mut job = tenant.containers().await?;
    job.retain(|twin, _| twin.starts_with("job"));
    assert!(tenant.host.tenant("pause b --yes").await?.contains("back/db-0"));
    assert_eq!(tenant.containers().await?, job);
    tenant.host.refuses("connect b", "is paused").await?;
    tenant.host.tenant("resume b").await?;
    assert_eq!(tenant.until_sh("back", "cat /data/file").await?, "kept\n");
    tenant.until_ready(4).await?;
    tenant.kubectl("delete pod -n front job").await.map(drop)
}

async fn reinstalls(tenant: &Tenant<'_>) -> Result<()> {
    // Its copy must not pass for the record of the tenant's own release.
    let (host, before) = (tenant.host, tenant.containers().await?);
    tenant.kubectl("label secrets --all --overwrite -n back owner=helm name=tenant-b").await?;
    let have_crossed = async || Ok(!host.holds("name=tenant-b,holdfast.dev/node").await?.is_empty());
    until_true("the labels to cross", have_crossed).await?;
    assert_eq!(host.holds("owner=helm,holdfast.dev/node").await?, [""; 0]);

    let uninstall = "uninstall tenant-b -n team --wait --kubeconfig $ADMIN";
    Said::by(host.terminal.typed(Command::new("helm"), uninstall)).await?.ok()?;
    assert!(host.tenant("list").await?.contains("Uninstalled"));
    let policies = async || {
        let held = host.holds("holdfast.dev/tenant=b").await?;
        anyhow::Ok(held.iter().filter(|one| one.starts_with("NetworkPolicy")).count())
    };
    assert_eq!(policies().await?, 2, "its pods are no longer isolated");
    host.tenant("create b -f values.yaml --set isolation.pods=false --kubeconfig $ADMIN").await?;
    assert_eq!(policies().await?, 0);
    tenant.until_sh("front", "timeout 3 wget -qO- web.back").await?;
    assert_eq!(tenant.containers().await?, before);
    Ok(())
}

/// The lives grow, or on a busy machine none would be long enough to start and then outwait a copy's grace.
async fn keep_killing_the_agent(tenant: &Tenant<'_>) -> Result<()> {
    let (mut random, mut stretch) = (seeded()?, 1.0);
    loop {
        let pod = tenant.control_plane().await?;
        let agent = pod["status"]["containerStatuses"].item("name", "agent");
        if tenant.host.cluster.real_nodes()[0].kill_container(agent["containerID"].text()).await.is_ok() {
            println!("killed the agent");
            stretch *= 1.3;
        }
        tokio::time::sleep(Duration::from_millis(random.u64(500..6000)).mul_f64(stretch)).await;
    }
}
