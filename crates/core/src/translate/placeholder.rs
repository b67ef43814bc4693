//! Turns a home pod into its placeholder, which the remote judges and schedules as it would the twin.
//!
//! It has none of the pod's commands, variables or volumes, so nothing that the pod needs goes to a remote that is only
//! being asked. It mounts a Secret that is never made, so its kubelet pulls no image and starts nothing.

use serde_json::{Value, json};

use super::{PlaceOf, adapt, owned_by, scheduling};
use crate::api::{Json, marks, short_hash};
use crate::config::Config;
use crate::model::{HomePod, Owner};
use crate::spec::metadata;

const POD_FIELDS: [&str; 13] = [
    "affinity",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostUsers",
    "nodeSelector",
    "os",
    "resources",
    "runtimeClassName",
    "securityContext",
    "shareProcessNamespace",
    "tolerations",
    "topologySpreadConstraints",
];
/// A policy on the remote may ask for probes.
const CONTAINER_FIELDS: [&str; 10] = [
    "image",
    "imagePullPolicy",
    "livenessProbe",
    "name",
    "ports",
    "readinessProbe",
    "resources",
    "restartPolicy",
    "securityContext",
    "startupProbe",
];
const NEVER: &str = "holdfast-placeholder-never-starts";

pub fn name(pod: &HomePod) -> String {
    format!("holdfast-placeholder-{}", short_hash(&pod.meta.uid))
}

/// `terms` are what it asks of the labels of the remote's nodes. `namespace` is a name and a UID.
pub(crate) fn of(
    config: &Config,
    pod: &HomePod,
    terms: &[Value],
    namespace: (&str, &str),
    place_of: PlaceOf,
) -> Value {
    let whole = pod.spec.unpack();
    let mut spec = whole.only(|field| POD_FIELDS.contains(&field));
    let inert = |container: &Value| {
        let mut container = container.only(|field| CONTAINER_FIELDS.contains(&field));
        // In case somebody makes that Secret.
        container.set("command", json!([format!("/{NEVER}")]));
        container.set("volumeMounts", json!([{"name": NEVER, "mountPath": format!("/{NEVER}.d")}]));
        container
    };
    for list in ["initContainers", "containers"] {
        spec.append(list, whole[list].items().iter().map(inert));
    }
    spec.set("volumes", json!([{"name": NEVER, "secret": {"secretName": NEVER}}]));
    spec.set("restartPolicy", "Never");
    spec.set("automountServiceAccountToken", false);
    spec.set("terminationGracePeriodSeconds", 0);
    spec.retain("tolerations", |toleration| !marks::is_ours(toleration["key"].text()));
    pod.adaptation.iter().for_each(|adaptation| adapt(adaptation, &mut spec));
    scheduling::place(config, place_of, &pod.meta.key.namespace, &mut spec);
    scheduling::require(terms, &mut spec);

    let mut metadata = Owner::marks(config, &pod.meta.key);
    // Other pods' rules of affinity and spread go by these.
    let labels = metadata::labels_only(pod.passed_on.unpack());
    labels["labels"].entries().for_each(|(key, value)| metadata.slot("labels").set(key, value.clone()));
    metadata.slot("labels").set(marks::RESERVES, &*pod.meta.uid);
    metadata.slot("labels").set(marks::SPEC, short_hash(&format!("{}{spec}", pod.meta.key.namespace)));
    metadata.slot("annotations").set("cluster-autoscaler.kubernetes.io/safe-to-evict", "true");
    metadata.append("ownerReferences", [owned_by(namespace.0, namespace.1)]);
    json!({"metadata": metadata, "spec": spec})
}
