//! What a cluster's admin sets up. None of it starts a kubectl, which would cost more than many a check.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_lab::Cluster;
use serde_json::{Value, json};

use super::*;

pub const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const STORAGE_CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
pub const VOLUMES: &str = "/api/v1/persistentvolumes";

/// Makes a namespace that can take pods.
pub async fn add_namespace(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.api().create("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await?;
    until_there(cluster, &path_in(name, "serviceaccounts/default")).await.map(drop)
}

pub async fn cordon(cluster: &Cluster, node: &str, closed: bool) -> Result<()> {
    let patch = json!({"spec": {"unschedulable": closed}});
    cluster.api().patch(&format!("/api/v1/nodes/{node}"), &patch).await.map(drop)
}

pub async fn define(cluster: &Cluster, kind: &str) -> Result<()> {
    define_in(cluster, "example.com", kind).await
}

/// Defines a namespaced kind in version `v1` of a group, and waits until discovery shows it.
pub async fn define_in(cluster: &Cluster, group: &str, kind: &str) -> Result<()> {
    let plural = kind.to_lowercase() + "s";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
    });
    let definition = object(&format!("{plural}.{group}"), spec);
    cluster
        .api()
        .create(DEFINITIONS, &annotated(definition, "api-approved.kubernetes.io", "unapproved"))
        .await?;
    until(cluster, "/apis", |found| !found["groups"].item("name", group).is_null()).await?;
    let lists_it = |found: &Value| !found["resources"].item("name", &plural).is_null();
    until(cluster, &format!("/apis/{group}/v1"), lists_it).await.map(drop)
}

/// As strictly as kubectl would.
async fn create_from(cluster: &Cluster, collection: &str, manifest: &str) -> Result<()> {
    let object: Value = serde_saphyr::from_str(manifest)?;
    cluster.api().create(&format!("{collection}?fieldValidation=Strict"), &object).await.map(drop)
}

pub async fn define_policies(home: &Cluster) -> Result<()> {
    let definition = include_str!("../../../../../charts/holdfast/crds/offloadpolicies.yaml");
    create_from(home, DEFINITIONS, definition).await?;
    until_there(home, "/apis/holdfast.dev/v1/offloadpolicies").await?;
    until_there(home, "/apis/holdfast.dev/v1").await.map(drop)
}

pub async fn add_virtual_class(home: &Cluster) -> Result<()> {
    create_from(home, STORAGE_CLASSES, include_str!("../../../../../deploy/storage-class.yaml")).await
}

/// A volume that a [`claim`] of this class can bind.
pub async fn add_disk(cluster: &Cluster, class: &str, host_path: Value) -> Result<()> {
    let spec = json!({
        "storageClassName": class, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
        "hostPath": host_path,
    });
    let volume = json!({"metadata": {"generateName": "disk-"}, "spec": spec});
    cluster.api().create(VOLUMES, &volume).await.map(drop)
}

/// Registers the webhook of the agent of `node`, and gives the flags that have it served.
pub async fn add_webhook(home: &Cluster, node: &str, port: u16, more: Value) -> Result<[String; 3]> {
    let webhook = json!({
        "name": "steer.holdfast.dev", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/")},
    });
    let configuration = json!({"metadata": {"name": node}, "webhooks": [merged(webhook, more)]});
    home.api().create(&format!("{ADMISSION}/mutatingwebhookconfigurations"), &configuration).await?;
    Ok(["--policies".into(), format!("--webhook={node}"), format!("--webhook-listen=127.0.0.1:{port}")])
}

/// Has the API server apply a JSON patch, written in CEL, to a core resource when `condition` holds. It takes
/// effect after a moment, and needs `ClusterSpec::mutating_policies`.
pub async fn add_mutation(
    cluster: &Cluster,
    name: &str,
    (resource, operation): (&str, &str),
    condition: &str,
    patch: &str,
) -> Result<()> {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]}, "matchConditions": [{"name": "chosen", "expression": condition}],
        "reinvocationPolicy": "Never", "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    });
    for (kind, spec) in [("policies", policy), ("policybindings", json!({"policyName": name}))] {
        cluster
            .api()
            .create(&format!("{ADMISSION}beta1/mutatingadmission{kind}"), &object(name, spec))
            .await?;
    }
    Ok(())
}
