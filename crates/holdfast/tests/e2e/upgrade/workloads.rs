//! What runs through an upgrade, and the facts about it that must not change.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::IMAGE;
use serde_json::{Value, json};

use crate::kit::*;

/// The pods of [`workloads`] that go on running.
pub const RUNNING: usize = 3;

pub fn bare(name: &str, placement: &Value, more: Value) -> Value {
    let main = json!({"name": "main", "image": IMAGE, "command": ["sh", "-c", "trap 'exit 0' TERM; sleep 9999 & wait"]});
    let spec = merged(merged(json!({"containers": [main]}), placement.clone()), more);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// A movable pod with a Secret and a Service, a stateful one with a claim, and two that run once, of which one ends.
pub fn workloads(placement: &Value, class: &str) -> Value {
    let typed =
        |version: &str, kind: &str, object| merged(json!({"apiVersion": version, "kind": kind}), object);
    let replicated = |kind: &str, name: &str, volume: &str, more: Value| {
        let mounts =
            json!({"containers": [{"volumeMounts": [{"name": volume, "mountPath": format!("/{volume}")}]}]});
        let template =
            json!({"metadata": {"labels": {"app": name}}, "spec": bare(name, placement, mounts)["spec"]});
        let spec = merged(json!({"selector": {"matchLabels": {"app": name}}, "template": template}), more);
        typed("apps/v1", kind, object(name, spec))
    };
    let volumes = json!([{"name": "creds", "secret": {"secretName": "creds"}}]);
    let ends = json!({"restartPolicy": "Never", "containers": [{"command": ["sh", "-c", "exit 0"]}]});
    let items = [
        typed("v1", "Secret", holding("secrets", "creds", "first")),
        typed("v1", "Service", service("web")),
        replicated("Deployment", "web", "creds", json!({"template": {"spec": {"volumes": volumes}}})),
        replicated("StatefulSet", "db", "data", json!({"volumeClaimTemplates": [claim("data", class)]})),
        bare("batch", placement, json!({"restartPolicy": "Never"})),
        bare("done", placement, ends),
    ];
    json!({"apiVersion": "v1", "kind": "List", "metadata": {"name": "workloads"}, "items": items})
}

/// Whether a list has so many Ready pods, and besides them the one that has ended.
pub fn is_settled(pods: &Value, ready: usize) -> bool {
    let pods = pods["items"].items();
    pods.len() == ready + 1
        && pods.iter().all(|pod| if name(pod) == "done" { phase(pod) == "Succeeded" } else { is_ready(pod) })
}

/// The kinds to list, at home and on the remote.
pub const KINDS: &str = "pods,persistentvolumeclaims,services,secrets";

#[derive(Default)]
pub struct Facts(BTreeMap<String, Value>);

impl Facts {
    pub fn of<'a>(lists: impl IntoIterator<Item = &'a Value>) -> Self {
        let facts = |object: &Value| {
            let (annotations, spec) = (&object["metadata"]["annotations"], &object["spec"]);
            let containers = object["status"]["containerStatuses"].items().iter();
            let facts = json!({
                "terminating": is_terminating(object),
                "phase": phase(object),
                "containers": containers.map(|one| json!([one["containerID"], one["restartCount"]])).collect::<Value>(),
                "record": serde_json::from_str::<Value>(annotations[marks::RECORD].text()).unwrap_or_default(),
                "pod": object["metadata"]["labels"][marks::POD_UID],
                "remoteClaim": annotations[marks::CLAIM_UID],
                "volume": spec["volumeName"],
                "address": spec["clusterIP"],
            });
            (format!("{} {} {}", object["kind"].text(), name(object), uid(object)), facts)
        };
        Self(lists.into_iter().flat_map(|list| list["items"].items()).map(facts).collect())
    }

    pub fn records(&self) -> usize {
        self.0.values().filter(|facts| facts["record"]["uid"].is_string()).count()
    }

    /// A record may gain fields, and there may be more objects.
    pub fn hold_in(&self, now: &Self) -> Result<()> {
        for (object, was) in &self.0 {
            let is = now.0.get(object).unwrap_or(&Value::Null);
            ensure!(holdfast_core::api::includes(is, was), "{object} was {was}, and is {is}");
        }
        Ok(())
    }
}
