//! A stand-in for a CSI driver with its sidecars, and for the snapshot controller. Volumes are folders on real nodes.

mod snapshots;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::api::{Api, text};
use crate::control_plane::ControlPlane;
use crate::real::RealNode;

const DRIVER: &str = "disks.lab.test";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const CLAIMS: &str = "/api/v1/persistentvolumeclaims";
/// The class whose volumes are no larger than their claims ask. They are in memory.
const BOUNDED: &str = "bounded";

struct Driver {
    api: Api,
    dir: PathBuf,
    nodes: Arc<[RealNode]>,
}

pub(crate) async fn start(plane: &ControlPlane, nodes: Arc<[RealNode]>) -> Result<()> {
    let api = plane.api.clone();
    for (name, is_default) in [("disk", "true"), (BOUNDED, "false")] {
        let class = json!({
            "metadata": {"name": name, "annotations": {"storageclass.kubernetes.io/is-default-class": is_default}},
            "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true,
        });
        api.create("/apis/storage.k8s.io/v1/storageclasses", &class).await?;
    }
    snapshots::define(&api).await?;
    let driver = Driver { api, dir: plane.dir.join("disks"), nodes };
    plane.site.background(async move {
        loop {
            // Whatever has failed is tried again.
            let _ = driver.follow().await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    })
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn claim_path(namespace: &Value, name: &Value) -> String {
    format!("/api/v1/namespaces/{}/persistentvolumeclaims/{}", text(namespace), text(name))
}

impl Driver {
    async fn follow(&self) -> Result<()> {
        let paths = [CLAIMS, VOLUMES, snapshots::SNAPSHOTS, snapshots::CONTENTS];
        let watches = futures::future::try_join_all(paths.map(|path| self.api.watch(path))).await?;
        let mut news = futures::stream::select_all(watches).ready_chunks(1000);
        while news.next().await.is_some() {
            for claim in self.api.list(CLAIMS).await? {
                self.provision(&claim).await?;
                self.expand(&claim).await?;
            }
            for volume in self.api.list(VOLUMES).await? {
                self.reclaim(&volume).await?;
            }
            self.tend_snapshots().await?;
        }
        Ok(())
    }

    /// Every node sees the folders, but for a bounded volume's, which only its own does.
    async fn sh(&self, node: &Value, script: &str, paths: &[&str]) -> Result<()> {
        let node = self.nodes.iter().find(|it| *node == it.name()).or(self.nodes.first());
        node.context("there is no real node")?.sh(script, paths).await.map(drop)
    }

    fn folder(&self, name: &str) -> String {
        self.dir.join(name).display().to_string()
    }

    async fn provision(&self, claim: &Value) -> Result<()> {
        let (meta, spec) = (&claim["metadata"], &claim["spec"]);
        let (node, own) = (
            &meta["annotations"]["volume.kubernetes.io/selected-node"],
            format!("pvc-{}", text(&meta["uid"])),
        );
        if meta["annotations"]["volume.kubernetes.io/storage-provisioner"] != DRIVER
            || !spec["volumeName"].is_null()
            || self.api.get(&format!("{VOLUMES}/{own}")).await?.is_some()
        {
            return Ok(());
        }
        let (folder, size) = (self.folder(&own), &spec["resources"]["requests"]["storage"]);
        self.sh(node, r#"mkdir -p -m 777 "$1""#, &[&folder]).await?;
        if spec["storageClassName"] == BOUNDED {
            self.sh(node, r#"mount -t tmpfs -o "size=${2%i},mode=777" tmpfs "$1""#, &[&folder, text(size)])
                .await?;
        }
        if let Some(source) = spec.get("dataSource") {
            let origin =
                match text(&source["kind"]) {
                    "VolumeSnapshot" => snapshots::folder_name(&meta["namespace"], &source["name"]),
                    _ => {
                        text(
                            &self.api.require(&claim_path(&meta["namespace"], &source["name"])).await?["spec"]
                                ["volumeName"],
                        )
                        .into()
                    }
                };
            self.sh(node, r#"cp -a "$1/." "$2""#, &[&self.folder(&origin), &folder]).await?;
        }
        let here = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        let is_local = node.is_string() && spec["accessModes"][0] != "ReadWriteMany";
        let volume = json!({
            "metadata": {"name": own, "annotations": {"pv.kubernetes.io/provisioned-by": DRIVER, "node": node}},
            "spec": {
                "accessModes": spec["accessModes"], "capacity": {"storage": size}, "storageClassName": spec["storageClassName"],
                "claimRef": {"namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]},
                "hostPath": {"path": folder}, "persistentVolumeReclaimPolicy": "Delete",
                "nodeAffinity": is_local.then(|| json!({"required": {"nodeSelectorTerms": [here]}})),
            },
        });
        self.api.create(VOLUMES, &volume).await.map(drop)
    }

    /// It has no disk of a terabyte or more.
    async fn expand(&self, claim: &Value) -> Result<()> {
        let (meta, size) = (&claim["metadata"], &claim["spec"]["resources"]["requests"]["storage"]);
        if claim["status"]["phase"] != "Bound" || claim["status"]["capacity"]["storage"] == *size {
            return Ok(());
        }
        let volume = format!("{VOLUMES}/{}", text(&claim["spec"]["volumeName"]));
        if self.api.require(&volume).await?["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"]
            != DRIVER
        {
            return Ok(());
        }
        let mut status = json!({"conditions": [{"type": "ControllerResizeError", "status": "True", "message": "no disk is that large"}]});
        if !text(size).ends_with("Ti") {
            self.api.patch(&volume, &json!({"spec": {"capacity": {"storage": size}}})).await?;
            status = json!({"conditions": null, "capacity": {"storage": size}});
        }
        self.api
            .patch(&(claim_path(&meta["namespace"], &meta["name"]) + "/status"), &json!({"status": status}))
            .await
            .map(drop)
    }

    async fn reclaim(&self, volume: &Value) -> Result<()> {
        let annotations = &volume["metadata"]["annotations"];
        if annotations["pv.kubernetes.io/provisioned-by"] == DRIVER
            && volume["status"]["phase"] == "Released"
            && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        {
            self.sh(&annotations["node"], r#"umount "$1"; rm -rf "$1""#, &[&self.folder(name(volume))])
                .await?;
            self.api.delete(&format!("{VOLUMES}/{}", name(volume))).await?;
        }
        Ok(())
    }
}
