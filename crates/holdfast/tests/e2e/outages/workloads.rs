//! What users run, and what operators do to nodes.

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{Cluster, eventually};
use serde_json::{Value, json};

use super::rig::{Rig, SHOP};
use crate::kit::*;

pub const DEPLOYMENTS: &str = "deployments";
pub const STATEFUL_SETS: &str = "statefulsets";
pub const HOME_NODE: &str = "home-sim-1";
pub const REMOTE_NODES: [&str; 3] = ["remote-sim-1", "remote-sim-2", "remote-sim-3"];

/// The template of an app whose pods may run at home as well as on the virtual node.
pub fn template(app: &str) -> Value {
    let mut pod = pod(app);
    pod["metadata"]["labels"] = json!({"app": app});
    pod["spec"].remove("nodeSelector");
    pod["spec"]["terminationGracePeriodSeconds"] = 2.into();
    pod
}

pub fn is_final(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&phase(pod))
}

pub async fn drain(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.kubectl(&["drain", node, "--force"]).await.map(drop)
}

impl Rig {
    /// Runs a Deployment or StatefulSet on the virtual node, then opens home's node to replacements.
    pub async fn deploy(
        &self,
        namespace: &str,
        kind: &str,
        template: Value,
        replicas: usize,
    ) -> Result<Vec<Value>> {
        let (app, labels) = (name(&template), &template["metadata"]["labels"]);
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
        cordon(&self.home, HOME_NODE, true).await?;
        self.home.api().create(&path_in(namespace, kind), &object(app, spec)).await?;
        let pods = self.until_serving(namespace, app, NODE, replicas).await?;
        cordon(&self.home, HOME_NODE, false).await?;
        Ok(pods)
    }

    /// Runs the Deployment `web` in the usual namespace.
    pub async fn web(&self, replicas: usize) -> Result<Vec<Value>> {
        self.deploy(SHOP, DEPLOYMENTS, template("web"), replicas).await
    }

    pub async fn scale(&self, namespace: &str, deployment: &str, replicas: usize) -> Result<()> {
        let path = path_in(namespace, &format!("deployments/{deployment}"));
        self.home.api().patch(&path, &json!({"spec": {"replicas": replicas}})).await.map(drop)
    }

    pub async fn pods_of(&self, namespace: &str, app: &str) -> Result<Vec<Value>> {
        self.home.api().list(&format!("{}?labelSelector=app%3D{app}", pods(namespace))).await
    }

    /// Waits until exactly `count` of an app's pods are Ready on one of home's nodes.
    pub async fn until_serving(
        &self,
        namespace: &str,
        app: &str,
        node: &str,
        count: usize,
    ) -> Result<Vec<Value>> {
        eventually(PATIENCE, &format!("{count} pods of {app} on {node}"), || async {
            let mut pods = self.pods_of(namespace, app).await?;
            pods.retain(|pod| pod["spec"]["nodeName"] == node && is_ready(pod) && !is_terminating(pod));
            ensure!(pods.len() == count, "there are {}", pods.len());
            Ok(pods)
        })
        .await
    }

    /// Has the remote's scheduler put new pods on this node alone.
    pub async fn steer_to(&self, open: &str) -> Result<()> {
        for node in REMOTE_NODES {
            cordon(&self.remote, node, node != open).await?;
        }
        Ok(())
    }
}
