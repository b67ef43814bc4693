//! The lab's own volumes are copied at once. Another driver's get a VolumeSnapshotContent, as from the snapshot controller.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Driver, VOLUMES, claim_path, name};
use crate::api::{Api, text};
use crate::control_plane::START_TIMEOUT;
use crate::wait::eventually;

const GROUP: &str = "snapshot.storage.k8s.io";
pub const SNAPSHOTS: &str = "/apis/snapshot.storage.k8s.io/v1/volumesnapshots";
pub const CONTENTS: &str = "/apis/snapshot.storage.k8s.io/v1/volumesnapshotcontents";
const CLASSES: &str = "/apis/snapshot.storage.k8s.io/v1/volumesnapshotclasses";

pub async fn define(api: &Api) -> Result<()> {
    for (kind, path, scope) in [
        ("VolumeSnapshot", SNAPSHOTS, "Namespaced"),
        ("VolumeSnapshotContent", CONTENTS, "Cluster"),
        ("VolumeSnapshotClass", CLASSES, "Cluster"),
    ] {
        let plural = path.rsplit('/').next().unwrap_or("");
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "group": GROUP, "scope": scope, "names": {"plural": plural, "kind": kind},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
            },
        });
        api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).await?;
        eventually(START_TIMEOUT, path, || api.require(path)).await?;
    }
    Ok(())
}

pub fn folder_name(namespace: &Value, snapshot: &Value) -> String {
    format!("{}.{}", text(namespace), text(snapshot))
}

impl Driver {
    pub(super) async fn tend_snapshots(&self) -> Result<()> {
        let (contents, snapshots) = (self.api.list(CONTENTS).await?, self.api.list(SNAPSHOTS).await?);
        let is_of = |content: &Value, snapshot: &Value| {
            content["spec"]["volumeSnapshotRef"]["uid"] == snapshot["metadata"]["uid"]
        };
        for snapshot in snapshots.iter().filter(|it| it["status"]["readyToUse"] != true) {
            let status = match contents.iter().find(|content| is_of(content, snapshot)) {
                Some(content) => {
                    let status = &content["status"];
                    let size = status["restoreSize"].as_u64().map(|bytes| bytes.to_string());
                    json!({"boundVolumeSnapshotContentName": name(content), "readyToUse": status["readyToUse"], "error": status["error"], "restoreSize": size})
                }
                None => self.take(snapshot).await?,
            };
            let path = format!(
                "/apis/{GROUP}/v1/namespaces/{}/volumesnapshots/{}/status",
                text(&snapshot["metadata"]["namespace"]),
                name(snapshot)
            );
            self.api.patch(&path, &json!({"status": status})).await?;
        }
        for content in contents.iter().filter(|content| !snapshots.iter().any(|it| is_of(content, it))) {
            let (path, mark) = (
                format!("{CONTENTS}/{}", name(content)),
                "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted",
            );
            self.api.patch(&path, &json!({"metadata": {"annotations": {mark: "yes"}}})).await?;
            self.api.delete(&path).await?;
        }
        Ok(())
    }

    /// Returns its status.
    async fn take(&self, snapshot: &Value) -> Result<Value> {
        let (meta, spec) = (&snapshot["metadata"], &snapshot["spec"]);
        let claim = self
            .api
            .require(&claim_path(&meta["namespace"], &spec["source"]["persistentVolumeClaimName"]))
            .await?;
        let volume = self.api.require(&format!("{VOLUMES}/{}", text(&claim["spec"]["volumeName"]))).await?;
        let Some(csi) = volume["spec"].get("csi") else {
            if !spec["volumeSnapshotClassName"].is_null() {
                return Ok(json!({"readyToUse": false, "error": {"message": "there is no such class"}}));
            }
            let folders =
                [self.folder(name(&volume)), self.folder(&folder_name(&meta["namespace"], &meta["name"]))];
            self.sh(
                &volume["metadata"]["annotations"]["node"],
                r#"cp -a "$1/." "$2""#,
                &[&folders[0], &folders[1]],
            )
            .await?;
            return Ok(
                json!({"readyToUse": true, "restoreSize": volume["spec"]["capacity"]["storage"], "creationTime": meta["creationTimestamp"]}),
            );
        };
        let is_chosen = |class: &Value| match spec["volumeSnapshotClassName"].as_str() {
            Some(chosen) => name(class) == chosen,
            None => {
                class["metadata"]["annotations"]["snapshot.storage.kubernetes.io/is-default-class"] == "true"
            }
        };
        let classes = self.api.list(CLASSES).await?;
        let class = classes
            .iter()
            .find(|class| class["driver"] == csi["driver"] && is_chosen(class))
            .context("no class")?;
        let content = json!({
            "apiVersion": format!("{GROUP}/v1"), "kind": "VolumeSnapshotContent",
            "metadata": {
                "name": format!("snapcontent-{}", text(&meta["uid"])),
                "finalizers": ["snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"],
            },
            "spec": {
                "driver": csi["driver"], "deletionPolicy": class["deletionPolicy"], "volumeSnapshotClassName": name(class),
                "source": {"volumeHandle": csi["volumeHandle"]},
                "volumeSnapshotRef": {"namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]},
            },
        });
        self.api.create(CONTENTS, &content).await.map(|_| json!({}))
    }
}
