//! Claims of the virtual storage class.

mod truth;

use anyhow::Result;
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Cluster, eventually};
use serde_json::{Value, json};

use crate::kit::*;

fn mounting(name: &str) -> Value {
    pod_with(name, json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}))
}

async fn add_disks(cluster: &Cluster, class: &str, count: usize) -> Result<()> {
    for _ in 0..count {
        add_disk(cluster, class, json!({"path": "/unused"})).await?;
    }
    Ok(())
}

/// The path of the claim that a twin mounts.
fn mounted_by(twin: &Value) -> String {
    let name = twin["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].text();
    path_in(namespace_of(twin), &format!("persistentvolumeclaims/{name}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn data_outlives_everything_but_its_claim() -> Result<()> {
    let pair = Pair::start().await?;
    let _agent = serve(&pair, &["--remote-storage-class=disk"]).await?;
    tokio::try_join!(
        add_virtual_class(&pair.home),
        add_disks(&pair.remote, "disk", 5),
        add_disks(&pair.home, "local", 1)
    )?;
    tokio::try_join!(
        kept_until_the_claim_goes(Space::new(&pair, "kept").await?),
        lost(Space::new(&pair, "lost").await?),
        ephemeral(Space::new(&pair, "scratch").await?),
        not_virtual(Space::new(&pair, "local").await?),
        truth::check(&pair),
    )?;
    Ok(())
}

async fn kept_until_the_claim_goes(space: Space<'_>) -> Result<()> {
    let Pair { home, remote, .. } = space.pair;
    space.create("persistentvolumeclaims", &claim("data", "holdfast")).await?;
    let (pod, twin) = space.run(&mounting("one")).await?;
    let bound = space.until("persistentvolumeclaims/data", |claim| phase(claim) == "Bound").await?;
    let data = remote.api().require(&mounted_by(&twin)).await?;
    assert_eq!(data["spec"]["resources"], bound["spec"]["resources"]);
    space.delete("pods/one").await?;
    until_gone(home, &path_of(&pod)).await?;
    tokio::time::sleep(A_WHILE).await;
    let (_, twin) = space.run(&mounting("two")).await?;
    assert_eq!(uid(&remote.api().require(&mounted_by(&twin)).await?), uid(&data));

    space.delete("pods/two").await?;
    space.delete("persistentvolumeclaims/data").await?;
    until_gone(remote, &mounted_by(&twin)).await?;
    until_gone(home, &format!("{VOLUMES}/{}", bound["spec"]["volumeName"].text())).await
}

async fn lost(space: Space<'_>) -> Result<()> {
    let Pair { home, remote, .. } = space.pair;
    space.create("persistentvolumeclaims", &claim("data", "holdfast")).await?;
    let (_, twin) = space.run(&mounting("one")).await?;
    remote.api().delete(&mounted_by(&twin)).await?;
    space.delete("pods/one").await?;
    until_gone(remote, &mounted_by(&twin)).await?;
    space.refused(&mounting("two"), "AwaitingDependency", "which held the data, is gone").await?;
    let bound = space.get("persistentvolumeclaims/data").await?;
    home.kubectl(&["annotate", "pv", bound["spec"]["volumeName"].text(), &format!("{}-", marks::CLAIM_UID)])
        .await?;
    space.until("pods/two", is_ready).await.map(drop)
}

async fn ephemeral(space: Space<'_>) -> Result<()> {
    let volume = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("data", "holdfast")["spec"]}}});
    let (_, twin) = space.run(&pod_with("web", json!({"volumes": [volume]}))).await?;
    let path = mounted_by(&twin);
    eventually(PATIENCE, "the remote claim", || space.pair.remote.api().require(&path)).await?;
    space.delete("pods/web").await?;
    until_gone(&space.pair.remote, &path).await
}

async fn not_virtual(space: Space<'_>) -> Result<()> {
    let hasty = json!({"metadata": {"name": "hasty"}, "provisioner": marks::PROVISIONER});
    space.pair.home.api().create(STORAGE_CLASSES, &hasty).await?;
    let hasty = space.create("persistentvolumeclaims", &claim("hasty", "hasty")).await?;
    space.told(&hasty, "ProvisioningFailed", "WaitForFirstConsumer").await?;
    space.create("persistentvolumeclaims", &claim("data", "local")).await?;
    space.refused(&mounting("web"), "AwaitingDependency", "holdfast move pvc/data -n local").await.map(drop)
}
