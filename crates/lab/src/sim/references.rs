//! The Secrets and ConfigMaps that a pod cannot start without.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::Simulator;
use crate::api::{items, text};
use crate::task::lock;

pub(super) async fn all_exist(simulator: &Simulator, pod: &Value) -> Result<bool> {
    let namespace = text(&pod["metadata"]["namespace"]);
    for (resource, name) in required(&pod["spec"]) {
        let root_ca = resource == "configmaps" && name.ends_with("root-ca.crt");
        let path = format!("/api/v1/namespaces/{namespace}/{resource}/{name}");
        if root_ca && lock(&simulator.root_cas).contains(&path) {
            continue;
        }
        if simulator.api.get(&path).await?.is_none() {
            return Ok(false);
        }
        if root_ca {
            lock(&simulator.root_cas).insert(path);
        }
    }
    Ok(true)
}

fn required(spec: &Value) -> BTreeSet<(&'static str, &str)> {
    let mut references = vec![];
    for volume in items(&spec["volumes"]) {
        for source in items(&volume["projected"]["sources"]).iter().chain([volume]) {
            references.extend([("secrets", &source["secret"]), ("configmaps", &source["configMap"])]);
        }
    }
    for container in items(&spec["initContainers"]).iter().chain(items(&spec["containers"])) {
        for source in items(&container["envFrom"]) {
            references.extend([("secrets", &source["secretRef"]), ("configmaps", &source["configMapRef"])]);
        }
        for source in items(&container["env"]).iter().map(|variable| &variable["valueFrom"]) {
            references
                .extend([("secrets", &source["secretKeyRef"]), ("configmaps", &source["configMapKeyRef"])]);
        }
    }
    references
        .into_iter()
        .filter(|(_, reference)| reference["optional"] != true)
        .filter_map(|(resource, reference)| {
            Some((resource, reference["name"].as_str().or(reference["secretName"].as_str())?))
        })
        .collect()
}
