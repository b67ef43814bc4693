//! Which labels and annotations cross to the remote, and how they are kept in step.

use serde_json::{Value, json};

use super::{fields_read, reads_field, token_projections};
use crate::api::{Json, marks, short_hash};

const MAPS: [&str; 2] = ["labels", "annotations"];

/// The part of [`passed_on`] that holds home's values. A null there stands for a key that home lacks.
const AT_HOME: &str = "home";
/// Not even the downward API gives these: our own notes, and a second copy of the whole pod.
const UNREAD: [&str; 4] =
    [marks::RECORD, marks::ADOPTS, marks::HANDED_OVER, "kubectl.kubernetes.io/last-applied-configuration"];

/// The label for which Azure's webhook gives a pod a workload identity.
const AZURE_IDENTITY: &str = "azure.workload.identity/use";

/// A controller on the remote would take an object with one of these for its own, or for one that it has dealt with.
const LEFT_AT_HOME: &[&str] = &[
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    AZURE_IDENTITY,
    "cloud.google.com/neg-status",
    "config.k8s.io/owning-inventory",
    "configmanagement.gke.io/",
    "configsync.gke.io/",
    "fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "k8s.ovn.org/pod-networks",
    "k8s.v1.cni.cncf.io/network-status",
    "kapp.k14s.io/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubernetes.io/config.",
    "kubernetes.io/service-account.",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "objectset.rio.cattle.io/",
    "openshift.io/scc",
    "reflector.v1.k8s.emberstack.com/",
    "replicator.v1.mittwald.de/",
    "security.openshift.io/",
];

/// The remote's external-dns would publish a twin that has one of these.
const EXTERNAL_DNS: &str = "external-dns.alpha.kubernetes.io/";

/// Argo CD and Helm track objects by these too, but selectors need them on pods.
const LEFT_OFF_COPIES: [&str; 2] = ["app.kubernetes.io/instance", "app.kubernetes.io/managed-by"];

/// The annotation that a mesh leaves on a pod with its sidecar, and the mark that keeps it from adding another.
const INJECTORS: [(&str, &str, &str, &str); 3] = [
    ("sidecar.istio.io/status", "labels", "sidecar.istio.io/inject", "false"),
    ("linkerd.io/proxy-version", "annotations", "linkerd.io/inject", "disabled"),
    ("kuma.io/sidecar-injected", "labels", "kuma.io/sidecar-injection", "disabled"),
];

fn crosses(key: &str) -> bool {
    !marks::is_ours(key) && !LEFT_AT_HOME.iter().any(|prefix| key.starts_with(prefix))
}

/// What a pod's label is called on its twin. Every one goes along, or a policy that selects by it would fail open.
pub(crate) fn label_on_twin(key: &str) -> String {
    if crosses(key) { key.into() } else { renamed(key) }
}

/// Likewise for an annotation, which goes along under another name only if the pod reads it.
fn annotation_on_twin(key: &str) -> String {
    if crosses(key) && !key.starts_with(EXTERNAL_DNS) { key.into() } else { renamed(key) }
}

fn renamed(key: &str) -> String {
    format!("{}{}", marks::RENAMED, short_hash(key))
}

/// The labels and annotations of a home pod that its twin gets and, for the downward API, where home's differ.
pub fn passed_on(pod: &Value) -> Value {
    let metadata = &pod["metadata"];
    let mut passed_on = select(metadata, |map, key| map == "annotations" && annotation_on_twin(key) == key);
    for (key, value) in metadata["labels"].entries() {
        passed_on.slot("labels").set(&label_on_twin(key), value.clone());
    }
    // The remote's webhook is to act only where home's has not.
    let is_azures = |token: &&Value| token["audience"].text().starts_with("api://AzureADTokenExchange");
    let asks = metadata["labels"].get(AZURE_IDENTITY);
    if let Some(value) = asks.filter(|_| !token_projections(&pod["spec"]).iter().any(is_azures)) {
        passed_on.slot("labels").set(AZURE_IDENTITY, value.clone());
    }
    for (_, map, key, value) in INJECTORS.iter().filter(|(sign, ..)| !metadata["annotations"][sign].is_null())
    {
        passed_on.slot(map).set(key, *value);
        passed_on.slot(AT_HOME).slot(map).slot(key);
    }
    for map in MAPS {
        for (key, value) in metadata[map].entries().filter(|(key, _)| !UNREAD.contains(&key.as_str())) {
            if passed_on[map][key] != *value || passed_on[AT_HOME][map].get(key).is_some() {
                passed_on.slot(AT_HOME).slot(map).set(key, value.clone());
            }
        }
    }
    passed_on
}

/// The home pod's own labels or annotations, given what [`passed_on`] made of them.
pub(crate) fn at_home(passed_on: &Value, map: &str) -> Value {
    let (mut all, named) =
        (json!({}), passed_on[map].entries().filter(|(key, _)| !key.starts_with(marks::RENAMED)));
    named.chain(passed_on[AT_HOME][map].entries()).for_each(|(key, value)| all.set(key, value.clone()));
    all
}

/// Those, as the downward API prints them whole.
pub(crate) fn printed(passed_on: &Value, map: &str) -> String {
    let all = at_home(passed_on, map);
    all.entries().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("\n")
}

/// Stores what `spec` asks the downward API for, and the twin's own labels and annotations would not give.
pub(crate) fn print_whole(metadata: &mut Value, passed_on: &Value, spec: &Value) {
    for (map, mark) in MAPS.into_iter().zip([marks::HOME_LABELS, marks::HOME_ANNOTATIONS]) {
        if reads_field(spec, &format!("metadata.{map}")) {
            metadata.slot("annotations").set(mark, printed(passed_on, map));
        }
    }
    for key in fields_read(spec).into_iter().filter_map(|field| subscript(field, "annotations")) {
        if annotation_on_twin(key) != key {
            let value = passed_on[AT_HOME]["annotations"][key].text();
            metadata.slot("annotations").set(&annotation_on_twin(key), value);
        }
    }
}

/// The key in a field path like `metadata.labels['key']`.
pub(crate) fn subscript<'a>(field: &'a str, map: &str) -> Option<&'a str> {
    field.strip_prefix("metadata.")?.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']")
}

/// Where a twin's downward API finds the label or annotation that this field names, if it names one.
pub(crate) fn field_on_twin(field: &str) -> Option<String> {
    let label = subscript(field, "labels").map(|key| format!("metadata.labels['{}']", label_on_twin(key)));
    label.or(subscript(field, "annotations")
        .map(|key| format!("metadata.annotations['{}']", annotation_on_twin(key))))
}

pub(crate) fn passed_on_to_copy(metadata: &Value) -> Value {
    // Helm on the remote would read such a copy as the record of one of its own releases.
    let is_helms = |map: &str, key: &str| key == "owner" && metadata[map][key] == "helm";
    select(metadata, |map, key| crosses(key) && !LEFT_OFF_COPIES.contains(&key) && !is_helms(map, key))
}

/// No pod can read a copy's annotations. They speak only to controllers, and the remote's were not meant.
pub(crate) fn labels_only(mut passed_on: Value) -> Value {
    passed_on.remove("annotations");
    passed_on
}

/// The labels and annotations of a remote object that came from home.
pub(crate) fn from_home(metadata: &Value) -> Value {
    let synced: Value =
        serde_json::from_str(metadata["annotations"][marks::SYNCED].text()).unwrap_or_default();
    select(metadata, |map, key| synced[map].items().iter().any(|listed| listed == key))
}

/// The labels and annotations that pass `keep`, which is given the map's name and the key.
pub(crate) fn select(metadata: &Value, keep: impl Fn(&str, &str) -> bool) -> Value {
    let mut selected = json!({});
    for map in MAPS {
        for (key, value) in metadata[map].entries().filter(|(key, _)| keep(map, key)) {
            selected.slot(map).set(key, value.clone());
        }
    }
    selected
}

/// Adds `passed_on` to the metadata of a new object or a patch, and a null for each key that the
/// earlier `synced` mark lists and home no longer has.
pub(crate) fn apply(
    metadata: &mut Value,
    passed_on: &Value,
    synced: &str,
    digests: Option<[(&str, String); 2]>,
) {
    let before: Value = serde_json::from_str(synced).unwrap_or_default();
    let mut after: Value = digests.into_iter().flatten().collect();
    for map in MAPS {
        // That is the one mark of ours that follows what home has.
        let may_go = |key: &&str| !marks::is_ours(key) || *key == marks::PUBLIC;
        for key in before[map].items().iter().map(Json::text).filter(may_go) {
            metadata.slot(map).slot(key);
        }
        for (key, value) in passed_on[map].entries() {
            metadata.slot(map).set(key, value.clone());
        }
        if !passed_on[map].is_null() {
            after.set(map, passed_on[map].entries().map(|(key, _)| key.as_str()).collect::<Value>());
        }
    }
    metadata.slot("annotations").set(marks::SYNCED, after.to_string());
}
