//! The lab's own tests, against real control planes.

mod apart;
mod cleanup;
mod cluster;
mod proxies;
mod real_nodes;
mod sim_nodes;
mod tools;

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_lab::{Api, IMAGE, eventually};
use serde_json::{Value, json};

const PODS: &str = "/api/v1/namespaces/default/pods";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PATIENCE: Duration = Duration::from_secs(60);

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "main", "image": IMAGE}]}})
}

fn is_ready(pod: &Value) -> bool {
    let conditions = pod["status"]["conditions"].as_array();
    conditions.is_some_and(|all| all.iter().any(|one| one["type"] == "Ready" && one["status"] == "True"))
}

async fn pod_where(api: &Api, name: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually(PATIENCE, &format!("pod {name}"), || async {
        let pod = api.require(&format!("{PODS}/{name}")).await?;
        ensure!(test(&pod), "its status is {}", pod["status"]);
        Ok(pod)
    })
    .await
}
