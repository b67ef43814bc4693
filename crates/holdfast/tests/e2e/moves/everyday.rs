//! What home's API alone can do with a claim on a remote.

use anyhow::Result;
use holdfast_core::api::Json;
use serde_json::{Value, json};

use super::{Rig, classless, using};
use crate::kit::*;

const SNAPSHOTS: &str = "/apis/snapshot.storage.k8s.io/v1";
const CLAIMS: &str = "persistentvolumeclaims";

/// Runs a pod on a new claim.
async fn mount(space: &Space<'_>, claim: Value) -> Result<Value> {
    space.create(CLAIMS, &claim).await?;
    let pod = space
        .pair
        .run(&space.name, &merged(json!({"metadata": {"name": name(&claim)}}), using(name(&claim))))
        .await?;
    assert_eq!(node_of(&pod), "edge");
    Ok(pod)
}

pub async fn follows(rig: &Rig) -> Result<()> {
    let (desk, space) = (&rig.desk, Space::new(&rig.desk.pair, "stock").await?);
    let Pair { home, remote, .. } = &desk.pair;
    space.create(CLAIMS, &classless("old", "1Gi")).await?;
    desk.pair.run("stock", &merged(json!({"metadata": {"name": "old"}}), using("old"))).await?;
    desk.run("offload stock --pods remote --nodes edge").await?;
    let stranded =
        space.create("pods", &merged(json!({"metadata": {"name": "stranded"}}), using("old"))).await?;
    space.told(&stranded, "DataElsewhere", "`holdfast move pvc/old -n stock --to edge`").await?;

    let shared = merged(classless("data", "1Gi"), json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    let pod = mount(&space, shared).await?;
    let scratch = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": classless("", "1Gi")["spec"]}}});
    let second =
        merged(using("data"), json!({"metadata": {"name": "second"}, "spec": {"volumes": [{}, scratch]}}));
    desk.pair.run("stock", &second).await?;
    space.sh("second", "echo early >/data/file").await?;

    let snapshots = format!("{SNAPSHOTS}/namespaces/stock/volumesnapshots");
    let of_kind =
        |kind, object| merged(json!({"apiVersion": "snapshot.storage.k8s.io/v1", "kind": kind}), object);
    let snapshot = |name, class: Option<&str>| {
        of_kind(
            "VolumeSnapshot",
            object(
                name,
                json!({"source": {"persistentVolumeClaimName": "data"}, "volumeSnapshotClassName": class}),
            ),
        )
    };
    home.api().create(&snapshots, &snapshot("early", None)).await?;
    let taken = until(home, &format!("{snapshots}/early"), |it| it["status"]["readyToUse"] == true).await?;
    assert_eq!(taken["status"]["restoreSize"], "1073741824");
    space.sh("data", "echo late >/data/file").await?;
    for (name, source, expected) in [
        (
            "restored",
            json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "early"}),
            "early",
        ),
        ("clone", json!({"kind": "PersistentVolumeClaim", "name": "data"}), "late"),
    ] {
        mount(&space, merged(classless(name, "1Gi"), json!({"spec": {"dataSource": source}}))).await?;
        assert_eq!(space.sh(name, "cat /data/file").await?, expected);
    }
    let odd = json!({"metadata": {"name": "odd"}, "driver": "remote.holdfast.dev", "deletionPolicy": "Delete", "parameters": {"remoteSnapshotClass": "none"}});
    home.api()
        .create(&format!("{SNAPSHOTS}/volumesnapshotclasses"), &of_kind("VolumeSnapshotClass", odd))
        .await?;
    home.api().create(&snapshots, &snapshot("failed", Some("odd"))).await?;
    until(home, &format!("{snapshots}/failed"), |it| {
        it["status"]["error"]["message"] == "on the remote: there is no such class"
    })
    .await?;
    home.api().delete(&snapshots).await?;
    for (cluster, resource) in [(remote, "volumesnapshots"), (home, "volumesnapshotcontents")] {
        until(cluster, &format!("{SNAPSHOTS}/{resource}"), |list| list["items"].items().is_empty()).await?;
    }

    let (path, size) =
        (format!("{CLAIMS}/data"), |size| json!({"spec": {"resources": {"requests": {"storage": size}}}}));
    space.patch(&path, size("2Gi")).await?;
    space.until(&path, |claim| claim["status"]["capacity"]["storage"] == "2Gi").await?;
    space.patch(&path, size("9Ti")).await?;
    space
        .until(&path, |claim| condition(claim, "ControllerResizeError")["message"] == "no disk is that large")
        .await?;
    untouched(home, &[pod], A_WHILE / 4).await
}

/// It changes home's default class, so nothing else may be at work.
pub async fn is_not_made_at_home_in_haste(rig: &Rig) -> Result<()> {
    let space = Space { pair: &rig.desk.pair, name: "stock".into() };
    let hasty = json!({"metadata": {"name": "hasty"}, "provisioner": "disks.lab.test"});
    space
        .pair
        .home
        .api()
        .create(STORAGE_CLASSES, &annotated(hasty, "storageclass.kubernetes.io/is-default-class", "true"))
        .await?;
    let is_redirected = async || {
        let claim = space.create(&format!("{CLAIMS}?dryRun=All"), &classless("hasty", "1Gi")).await?;
        Ok(claim["spec"]["storageClassName"] == "hasty"
            && annotation(&claim, "volume.beta.kubernetes.io/storage-class") == "holdfast-edge")
    };
    until_true("the new default to be known", is_redirected).await?;
    mount(&space, classless("hasty", "1Gi")).await.map(drop)
}
