//! Home shows what the remote has made of a claim, and the remote sees what home was asked for.

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Cluster, eventually};
use serde_json::{Value, json};

use super::{add_disks, mounted_by, mounting};
use crate::kit::*;

const DATA: &str = "persistentvolumeclaims/data";

pub async fn check(pair: &Pair) -> Result<()> {
    all([
        Box::pin(never(pair)),
        Box::pin(given_up(pair)),
        Box::pin(fails_late(pair)),
        Box::pin(followed(pair)),
        Box::pin(unheeded(pair)),
    ])
    .await
}

async fn add_class(cluster: &Cluster, name: &str, class: Value) -> Result<()> {
    let class = merged(json!({"metadata": {"name": name}, "allowVolumeExpansion": true}), class);
    cluster.api().create(STORAGE_CLASSES, &class).await.map(drop)
}

/// A namespace with a virtual class of its name, which stands for the remote's class of that name.
async fn space<'a>(pair: &'a Pair, name: &str, parameters: Value) -> Result<Space<'a>> {
    let parameters = merged(json!({"remoteStorageClass": name}), parameters);
    let class = json!({"provisioner": marks::PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer", "parameters": parameters});
    add_class(&pair.home, name, class).await?;
    Space::new(pair, name).await
}

/// Waits until the claim and the pod both say this, and returns the claim.
async fn both_say(space: &Space<'_>, reason: &str, words: &str) -> Result<Value> {
    let says = |object: &Value| object["message"].text().contains(words);
    let explains = |claim: &Value| {
        says(condition(claim, marks::REMOTE_BOUND))
            && condition(claim, marks::REMOTE_BOUND)["reason"] == reason
    };
    let claim = space.until(DATA, explains).await?;
    let pod = space.until("pods/web", |pod| says(&pod["status"])).await?;
    space.told(&pod, reason, words).await?;
    Ok(claim)
}

async fn stays_pending(space: &Space<'_>, words: &str) -> Result<Value> {
    space.create("persistentvolumeclaims", &claim("data", &space.name)).await?;
    space.create("pods", &mounting("web")).await?;
    let claim = both_say(space, "ProvisioningFailed", words).await?;
    ensure!(phase(&claim) == "Pending", "the claim is {}", phase(&claim));
    Ok(claim)
}

async fn all_is_well(space: &Space<'_>) -> Result<()> {
    space.until("pods/web", |pod| is_ready(pod) && pod["status"]["reason"].is_null()).await?;
    let is_bound = |claim: &Value| phase(claim) == "Bound" && condition(claim, marks::REMOTE_BOUND).is_null();
    space.until(DATA, is_bound).await.map(drop)
}

async fn never(pair: &Pair) -> Result<()> {
    let space = space(pair, "missing", json!({})).await?;
    stays_pending(&space, r#""missing" not found"#).await?;
    add_disks(&pair.remote, "missing", 1).await?;
    all_is_well(&space).await
}

async fn given_up(pair: &Pair) -> Result<()> {
    let space = space(pair, "futile", json!({})).await?;
    let claim = stays_pending(&space, r#""futile" not found"#).await?;
    let volume = pair.home.api().require(&format!("{VOLUMES}/pvc-{}", uid(&claim))).await?;
    let (namespace, remote) =
        volume["spec"]["csi"]["volumeHandle"].text().split_once('/').context("no place")?;
    space.delete("pods/web").await?;
    space.delete(DATA).await?;
    until_gone(&pair.remote, &path_in(namespace, &format!("persistentvolumeclaims/{remote}"))).await?;
    until_gone(&pair.home, &format!("{VOLUMES}/{}", name(&volume))).await
}

/// The remote's class waits for a pod, and then its provisioner fails.
async fn fails_late(pair: &Pair) -> Result<()> {
    let (space, api) = (space(pair, "late", json!({})).await?, pair.remote.api());
    let class = json!({"provisioner": "example.com/disks", "volumeBindingMode": "WaitForFirstConsumer"});
    add_class(&pair.remote, "late", class).await?;
    space.create("persistentvolumeclaims", &claim("data", "late")).await?;
    let pod = space.create("pods", &mounting("web")).await?;
    let twin = eventually(PATIENCE, "the twin", || pair.twin_of(&pod)).await?;
    let remote = api.require(&mounted_by(&twin)).await?;
    let about = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "namespace": namespace_of(&remote), "name": name(&remote), "uid": uid(&remote),
    });
    let event = json!({
        "metadata": {"name": "failure"}, "involvedObject": about,
        "type": "Warning", "reason": "ProvisioningFailed", "message": "out of disks",
    });
    api.create(&beside(&twin, "events"), &event).await?;
    both_say(&space, "ProvisioningFailed", "out of disks").await?;

    let disk = json!({
        "storageClassName": "late", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"},
        "hostPath": {"path": "/unused"}, "claimRef": about,
    });
    api.create(VOLUMES, &object("late", disk)).await?;
    all_is_well(&space).await?;
    space.until(DATA, |claim| claim["status"]["capacity"]["storage"] == "2Gi").await.map(drop)
}

async fn followed(pair: &Pair) -> Result<()> {
    let (space, remote) = (space(pair, "roomy", json!({})).await?, &pair.remote);
    add_class(remote, "roomy", json!({"provisioner": "example.com/disks"})).await?;
    add_disks(remote, "roomy", 1).await?;
    let asked = json!({
        "metadata": {"labels": {"backup": "daily", "tier": "gold"}, "annotations": {"example.com/iops": "3000"}},
        "spec": {"resources": {"limits": {"storage": "5Gi"}}},
    });
    space.create("persistentvolumeclaims", &merged(claim("data", "roomy"), asked)).await?;
    let path = mounted_by(&space.run(&mounting("web")).await?.1);
    let made = remote.api().require(&path).await?;
    let Value::Object(annotations) = &made["metadata"]["annotations"] else { anyhow::bail!("{made}") };
    ensure!(
        made["metadata"]["labels"]["backup"] == "daily"
            && annotations.get("example.com/iops") == Some(&json!("3000"))
            && !annotations.values().any(|value| *value == NODE || *value == marks::PROVISIONER)
            && made["spec"]["resources"]["limits"]["storage"] == "5Gi",
        "the remote's claim is {made}"
    );

    remote.api().patch(&path, &json!({"metadata": {"labels": {"own": "kept"}}})).await?;
    let change = json!({
        "metadata": {"labels": {"backup": "hourly", "tier": null}},
        "spec": {"resources": {"requests": {"storage": "3Gi"}}},
    });
    space.until(DATA, |claim| phase(claim) == "Bound").await?;
    space.patch(DATA, change).await?;
    until(remote, &path, |claim| {
        let labels = &claim["metadata"]["labels"];
        [&labels["backup"], &labels["tier"], &labels["own"]]
            == [&json!("hourly"), &Value::Null, &json!("kept")]
            && claim["spec"]["resources"]["requests"]["storage"] == "3Gi"
    })
    .await?;
    let grown = json!({"status": {"capacity": {"storage": "3Gi"}}});
    remote.api().patch(&format!("{path}/status"), &grown).await?;
    space.until(DATA, |claim| claim["status"]["capacity"]["storage"] == "3Gi").await.map(drop)
}

async fn unheeded(pair: &Pair) -> Result<()> {
    let space = space(pair, "secret", json!({"encrypted": "true"})).await?;
    stays_pending(&space, r#"parameter "encrypted""#).await.map(drop)
}
