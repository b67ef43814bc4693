//! Building objects and reading them.

use base64::prelude::{BASE64_STANDARD, Engine};
use holdfast_core::api::Json;
pub use holdfast_core::api::{condition_of as condition, holds};
use holdfast_lab::IMAGE;
use serde_json::{Value, json};

use super::NODE;

/// `base` with `extra` merged in. Arrays merge by position.
pub fn merged(mut base: Value, extra: Value) -> Value {
    match (&mut base, extra) {
        (Value::Object(fields), Value::Object(extra)) => {
            for (key, value) in extra {
                let field = fields.entry(key).or_insert(Value::Null);
                *field = merged(field.take(), value);
            }
        }
        (Value::Array(items), Value::Array(extra)) => {
            items.resize(items.len().max(extra.len()), Value::Null);
            items.iter_mut().zip(extra).for_each(|(item, value)| *item = merged(item.take(), value));
        }
        (_, extra) => return extra,
    }
    base
}

pub fn pod_with(name: &str, spec: Value) -> Value {
    merged(pod(name), json!({"spec": spec}))
}

pub fn annotated(object: Value, key: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {key: value}}}))
}

pub fn object(name: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": spec})
}

pub fn labelled(object: Value, app: &str) -> Value {
    merged(object, json!({"metadata": {"labels": {"app": app}}}))
}

/// A run-once pod, which runs until it is stopped unless it is told otherwise.
pub fn once(name: &str) -> Value {
    pod_with(name, json!({"restartPolicy": "Never"}))
}

/// A pod that mounts the Secret `creds` and the ConfigMap `settings`.
pub fn mounting_pod(name: &str) -> Value {
    let spec = json!({
        "volumes": [
            {"name": "creds", "secret": {"secretName": "creds"}},
            {"name": "settings", "configMap": {"name": "settings"}},
        ],
        "containers": [{"volumeMounts": [
            {"name": "creds", "mountPath": "/creds"},
            {"name": "settings", "mountPath": "/settings"},
        ]}],
    });
    pod_with(name, spec)
}

/// A Deployment or a StatefulSet of offloaded pods.
pub fn replicated(name: &str, replicas: usize) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod(name)["spec"]});
    json!({"metadata": {"name": name}, "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}})
}

/// A workload with `extra` merged into its pods.
pub fn templated(workload: Value, extra: Value) -> Value {
    merged(workload, json!({"spec": {"template": extra}}))
}

/// `limit` holds `minAvailable` or `maxUnavailable`.
pub fn budget(app: &str, limit: Value) -> Value {
    object(app, merged(limit, json!({"selector": {"matchLabels": {"app": app}}})))
}

pub fn claim(name: &str, class: &str) -> Value {
    let size = json!({"requests": {"storage": "1Gi"}});
    object(name, json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": size}))
}

pub fn offload_policy(spec: Value) -> Value {
    merged(json!({"apiVersion": "holdfast.dev/v1", "kind": "OffloadPolicy"}), object("default", spec))
}

pub fn eviction(pod: &Value) -> Value {
    json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}})
}

/// The patch that gives a pod's first container this image.
pub fn new_image(image: &str) -> Value {
    json!([{"op": "replace", "path": "/spec/containers/0/image", "value": image}])
}

/// A Service for the pods of [`replicated`].
pub fn service(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"selector": {"app": name}, "ports": [{"name": "http", "port": 80}]}})
}

/// A Secret or a ConfigMap with `value` under `key`.
pub fn holding(resource: &str, name: &str, value: &str) -> Value {
    json!({"metadata": {"name": name}, if resource == "secrets" { "stringData" } else { "data" }: {"key": value}})
}

/// What a Secret or a ConfigMap holds under `key`.
pub fn held(object: &Value, key: &str) -> String {
    let stored = object["data"][key].text();
    if object["type"].is_null() {
        return stored.into();
    }
    String::from_utf8(BASE64_STANDARD.decode(stored).unwrap()).unwrap()
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].text()
}

pub fn namespace_of(object: &Value) -> &str {
    object["metadata"]["namespace"].text()
}

pub fn phase(pod: &Value) -> &str {
    pod["status"]["phase"].text()
}

pub fn message(pod: &Value) -> &str {
    pod["status"]["message"].text()
}

pub fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].text()
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][key]
}

/// Whether a pod is Ready after one restart.
pub fn is_back(pod: &Value) -> bool {
    is_ready(pod) && container(pod)["restartCount"] == 1
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The path of a collection, or with `resource/name` of an object, in the namespace of `object`.
/// A copy goes by its name at home.
pub fn beside(object: &Value, tail: &str) -> String {
    let mut parts: Vec<String> = tail.split('/').map(Into::into).collect();
    if let [resource, name, ..] = &mut parts[..]
        && !resource.starts_with("podt")
        && resource != "pods"
        && !resource.contains('?')
    {
        *name = super::copy_name(object, name).to_string();
    }
    super::path_in(namespace_of(object), &parts.join("/"))
}

pub fn namespace_path(name: &str) -> String {
    format!("/api/v1/namespaces/{name}")
}

pub fn pods(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods")
}

pub fn pod_path(namespace: &str, name: &str) -> String {
    format!("{}/{name}", pods(namespace))
}

/// The path of a pod that was read from either cluster.
pub fn path_of(pod: &Value) -> String {
    pod_path(pod["metadata"]["namespace"].text(), pod["metadata"]["name"].text())
}

pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].text()
}

/// A pod that the scheduler will put on the virtual node.
pub fn pod(name: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {
            "nodeSelector": {"holdfast.dev/node": NODE},
            "tolerations": [{"key": "holdfast.dev/node", "operator": "Exists"}],
            "containers": [{"name": "main", "image": IMAGE}],
        },
    })
}

pub fn is_ready(object: &Value) -> bool {
    holds(object, "Ready")
}

pub fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}
