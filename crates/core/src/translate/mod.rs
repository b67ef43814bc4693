//! Turns a home pod into its twin. Specs travel as JSON, so fields newer than this code survive.

pub mod fields;
pub mod metadata;
mod references;
pub(crate) mod scheduling;
pub mod tolerations;

pub use references::{Need, Source, needs, uses};
pub(crate) use references::{restore_references, token_key, token_projections};
use serde_json::{Value, json};

use crate::json::{Json, clip, short_hash};
use crate::object::{Class, HomePod, Owner, Record, Twin};
use crate::placement::is_dns_label;
use crate::time::Timestamp;
use crate::{Config, marks};

const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

/// The twin to create for a pod that [`fields::refusal`] has passed.
pub(crate) fn twin(config: &Config, pod: &HomePod, record: &Record, now: Timestamp) -> Value {
    let (mut spec, passed_on) = (pod.spec.unpack(), pod.passed_on.unpack());
    let mut metadata = Owner::marks(config, &pod.meta.key);
    metadata::apply(&mut metadata, &passed_on, "", Some(digests(&passed_on, &spec)));
    identify(&mut metadata, pod);
    let annotations = metadata.slot("annotations");
    annotations.set(marks::HOME_ACCOUNT, spec["serviceAccountName"].clone());
    let used = Timestamp::parse(&pod.status.unpack()["startTime"]).map_or(0, |start| (now - start).as_secs());
    annotations.set(marks::SECONDS_USED, (used > 0).then(|| used.to_string()));
    let tokens = token_projections(&spec);
    if !tokens.is_empty() {
        annotations.set(marks::TOKENS, json!(tokens).to_string());
    }

    fields::remove_settled_at_home(&mut spec);
    references::redirect(&pod.meta.key.name, &mut spec);
    spec.set("automountServiceAccountToken", false);
    let tolerations = tolerations::for_twin(&spec["tolerations"], record);
    spec.set("tolerations", tolerations);
    // With no grace, the remote would drop the object while its containers still ran.
    if spec["terminationGracePeriodSeconds"].as_i64().is_some_and(|seconds| seconds < 1) {
        spec.set("terminationGracePeriodSeconds", 1);
    }
    if let Some(seconds) = spec["activeDeadlineSeconds"].as_u64() {
        spec.set("activeDeadlineSeconds", seconds.saturating_sub(used).max(1));
    }
    if record.name != pod.meta.key.name {
        keep_hostname(&mut spec, &pod.meta.key.name);
    }
    if pod.class != Class::Movable {
        gate(&mut spec);
    }
    scheduling::place(config, &mut spec);
    json!({"metadata": metadata, "spec": spec})
}

/// Marks a twin's metadata as belonging to `pod`.
pub(crate) fn identify(metadata: &mut Value, pod: &HomePod) {
    metadata.slot("labels").set(marks::POD_UID, &*pod.meta.uid);
    let annotations = metadata.slot("annotations");
    annotations.set(marks::HOME_CREATED, pod.created.json());
    annotations.set(marks::HOME_VERSION, pod.meta.version.to_string());
    annotations.set(marks::CLASS, pod.class.name());
}

pub(crate) fn gate(spec: &mut Value) {
    spec.set("schedulingGates", json!([{"name": marks::GATE}]));
}

/// The patch that removes our gate and leaves any others.
pub(crate) fn ungate(gates: &Value) -> Value {
    let others: Vec<&Value> = gates.items().iter().filter(|gate| gate["name"] != marks::GATE).collect();
    json!({"spec": {"schedulingGates": others}})
}

/// Gives a twin under a replacement name the host name that the pod's own name would have given.
pub(crate) fn keep_hostname(spec: &mut Value, pod: &str) {
    let hostname = clip(pod, 63).trim_end_matches('-');
    if spec["hostname"].is_null() && is_dns_label(hostname) {
        spec.set("hostname", hostname);
    }
}

/// What was last sent, so that the remote's own changes, such as a mirrored image, are not fought.
fn digests(passed_on: &Value, spec: &Value) -> [(&'static str, String); 2] {
    let containers = CONTAINER_LISTS.iter().flat_map(|list| spec[list].items());
    let images: Vec<&str> = containers.map(|container| container["image"].text()).collect();
    [("metadata", short_hash(&passed_on.to_string())), ("images", short_hash(&images.join(" ")))]
}

/// The strategic patch that brings a twin up to date with edits at home, if there were any.
pub(crate) fn edits(pod: &HomePod, spec: &Value, twin: &Twin) -> Option<Value> {
    let (passed_on, mut patch) = (pod.passed_on.unpack(), Value::Null);
    let digests = digests(&passed_on, spec);
    let [metadata_changed, images_changed] =
        digests.each_ref().map(|(_, digest)| !twin.synced.contains(digest));
    if metadata_changed || images_changed {
        metadata::apply(patch.slot("metadata"), &passed_on, &twin.synced, Some(digests));
    }
    for list in CONTAINER_LISTS.into_iter().filter(|list| images_changed && !spec[list].is_null()) {
        let images = spec[list].items().iter().map(|c| json!({"name": c["name"], "image": c["image"]}));
        patch.slot("spec").set(list, images.collect::<Value>());
    }
    let deadline =
        spec["activeDeadlineSeconds"].as_u64().map(|all| all.saturating_sub(twin.seconds_used).max(1));
    if let Some(seconds) = deadline.filter(|seconds| twin.deadline.is_none_or(|set| *seconds < set)) {
        patch.slot("spec").set("activeDeadlineSeconds", seconds);
    }
    (!patch.is_null()).then_some(patch)
}
