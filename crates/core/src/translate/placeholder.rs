//! Turns a home pod into its placeholder, which the remote judges and schedules as it would the twin.
//!
//! It has none of the pod's commands, variables or volumes, so nothing that the pod needs goes to a remote that is only
//! being asked. It mounts a Secret that is never made, so its kubelet pulls no image and starts nothing.

use serde_json::{Value, json};

use super::{PlaceOf, adapt, devices, owned_by, scheduling};
use crate::api::{Json, Resources, marks, short_hash};
use crate::config::Config;
use crate::model::{HomePod, Owner, Victims};
use crate::spec::{REQUIRED, metadata};

const POD_FIELDS: [&str; 14] = [
    "affinity",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostUsers",
    "nodeSelector",
    "os",
    "resourceClaims",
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
    // None may speak for one that could have room where it cannot.
    let shape = json!([pod.meta.key.namespace, spec, pod.priority, whole["preemptionPolicy"]]);
    metadata.slot("labels").set(marks::SPEC, short_hash(&shape.to_string()));
    devices::redirect(pod, 0, &mut spec);
    metadata.slot("annotations").set("cluster-autoscaler.kubernetes.io/safe-to-evict", "true");
    metadata.append("ownerReferences", [owned_by(namespace.0, namespace.1)]);
    json!({"metadata": metadata, "spec": spec})
}

/// Makes a placeholder ask for only `rest`, and only on the nodes of these victims.
pub(crate) fn reduce(placeholder: &mut Value, rest: &Resources, victims: &Victims) {
    placeholder.slot("metadata").slot("labels").remove(marks::SPEC);
    placeholder.slot("metadata").slot("annotations").set(marks::VICTIMS, json!(victims).to_string());
    let spec = placeholder.slot("spec");
    spec.remove("resources");
    let mut rest = Some(rest.json());
    for list in ["containers", "initContainers"] {
        for container in spec.items_mut(list) {
            // A quota may insist on these two, and the remote would give its defaults to what is left out.
            let mut amounts = json!({"cpu": "0", "memory": "0"});
            rest.take().iter().flat_map(Json::entries).for_each(|(name, it)| amounts.set(name, it.clone()));
            container.set("resources", json!({"requests": amounts, "limits": amounts}));
        }
    }
    let required = spec.slot("affinity").slot("nodeAffinity").slot(REQUIRED);
    let mut terms = required["nodeSelectorTerms"].items().to_vec();
    terms.resize(terms.len().max(1), json!({}));
    let on = |node: &String, mut term: Value| {
        term.set("matchFields", json!([{"key": "metadata.name", "operator": "In", "values": [node]}]));
        term
    };
    let each = victims.keys().flat_map(|node| terms.iter().map(move |term| on(node, term.clone())));
    required.set("nodeSelectorTerms", each.collect::<Value>());
}

/// Makes a placeholder ask for nothing but its devices on `node`, and keeps it out of the twin's way there.
pub(crate) fn keep_only_devices(placeholder: &mut Value, node: &str) {
    let spec = placeholder.slot("spec");
    spec.remove("affinity");
    spec.remove("topologySpreadConstraints");
    for list in ["containers", "initContainers"] {
        spec.items_mut(list).iter_mut().for_each(|container| drop(container.remove("ports")));
    }
    reduce(placeholder, &Resources::default(), &[(node.into(), Vec::new())].into());
    let metadata = placeholder.slot("metadata");
    metadata.set("labels", metadata["labels"].only(marks::is_ours));
    metadata.slot("annotations").remove(marks::VICTIMS);
    metadata.slot("annotations").set(marks::DEVICES, "true");
}
