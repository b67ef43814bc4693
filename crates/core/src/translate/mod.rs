//! Turns a home pod into its twin. Specs travel as JSON, so fields newer than this code survive.

pub mod devices;
pub mod edits;
pub mod fields;
pub mod hostname;
pub mod identity;
pub mod links;
pub mod placeholder;
pub mod readiness;
mod references;
pub mod resolution;
pub mod scheduling;
pub mod single;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Json, Record, Timestamp, clip, is_dns_label, marks};
use crate::config::Config;
use crate::model::liqo::Adaptation;
use crate::model::{Class, HomePod, Owner, is_our_gate};
use crate::spec::{EPHEMERAL, claim_of, lead_to_remote, metadata, token_projections, tolerations};

/// By home claim, the name of the remote one.
pub type Claims = BTreeMap<Arc<str>, Arc<str>>;
/// Where a home namespace's twins go.
pub type PlaceOf<'a> = &'a dyn Fn(&Arc<str>) -> Arc<str>;

/// What a twin finds on the remote.
pub(crate) struct Surroundings<'a> {
    /// The UID of its namespace.
    pub place: Arc<str>,
    pub claims: Claims,
    pub aliases: Vec<Value>,
    pub name_server: Option<std::net::IpAddr>,
    /// Whether its kubelet will honour `hostnameOverride`.
    pub overrides_hostname: bool,
    /// Whether the remote's DNS, under names of its own, is all that it has.
    pub has_partial_names: bool,
    pub place_of: PlaceOf<'a>,
    /// Whether a placeholder keeps room for it.
    pub is_reserved: bool,
    /// The node selector terms that it requires, unless an agent has bound it with some, and those that it prefers.
    pub node_terms: (Vec<Value>, Vec<Value>),
}

/// The twin to create for a pod that [`fields::refusal`] has passed.
pub(crate) fn twin(
    config: &Config,
    pod: &HomePod,
    record: &Record,
    around: Surroundings,
    now: Timestamp,
) -> Value {
    let (mut spec, key) = (pod.spec.unpack(), &pod.meta.key);
    let used = Timestamp::parse(&pod.status.unpack()["startTime"]).map_or(0, |start| (now - start).as_secs());
    let mut metadata = twin_metadata(config, pod, &spec, &around, used);
    metadata.append("ownerReferences", [owned_by(&record.namespace, &around.place)]);

    let account = identity::remote_account(config, pod, &spec);
    let gates = readiness::gates(&spec);
    fields::remove_settled_at_home(&mut spec);
    spec.set("readinessGates", gates);
    spec.remove(EPHEMERAL);
    links::give(config, pod, &mut spec);
    references::redirect(&key.name, &mut spec);
    devices::redirect(pod, record.losses, &mut spec);
    let renamed = single::rename(config, key, &mut spec);
    metadata
        .slot("annotations")
        .set(marks::HOME_REFERENCES, renamed.entries().next().map(|_| renamed.to_string()));
    spec.set("serviceAccountName", account);
    spec.set("automountServiceAccountToken", false);
    if identity::wants_remote_api(pod) {
        lead_to_remote(&mut spec);
    }
    for volume in spec.items_mut("volumes") {
        if let Some(remote) = claim_of(&key.name, volume).and_then(|claim| around.claims.get(&claim)) {
            volume.remove("ephemeral");
            volume.slot("persistentVolumeClaim").set("claimName", &**remote);
        }
    }
    resolution::use_dns(config, around.name_server, &key.namespace, &mut spec);
    spec.append("hostAliases", around.aliases);
    let tolerations = tolerations::for_twin(&spec["tolerations"], record);
    spec.set("tolerations", tolerations);
    // With no grace, the remote would drop the object while its containers still ran.
    if spec["terminationGracePeriodSeconds"].as_i64().is_some_and(|seconds| seconds < 1) {
        spec.set("terminationGracePeriodSeconds", 1);
    }
    if let Some(seconds) = spec["activeDeadlineSeconds"].as_u64() {
        spec.set("activeDeadlineSeconds", seconds.saturating_sub(used).max(1));
    }
    if record.name != key.name {
        keep_hostname(&mut spec, &key.name);
    }
    let Surroundings { overrides_hostname, has_partial_names, .. } = around;
    hostname::keep_full_name(config, pod, record, overrides_hostname, has_partial_names, &mut spec);
    if pod.class != Class::Movable {
        gate(&mut spec);
    } else if around.is_reserved {
        spec.set("schedulingGates", json!([{"name": marks::RESERVED}]));
    }
    pod.adaptation.iter().for_each(|adaptation| adapt(adaptation, &mut spec));
    scheduling::place(config, around.place_of, &key.namespace, &mut spec);
    let ((required, preferred), found) = (around.node_terms, scheduling::remote_terms(pod));
    scheduling::require(if found.is_empty() { &required } else { &found }, &mut spec);
    scheduling::prefer(preferred, &mut spec);
    json!({"metadata": metadata, "spec": spec})
}

/// With a controller, a pod drains without --force and no ReplicaSet adopts it. It would go with its namespace anyway.
fn owned_by(namespace: &str, uid: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": uid, "controller": true})
}

fn adapt(adaptation: &Adaptation, spec: &mut Value) {
    spec.retain("tolerations", |toleration| toleration["key"] != adaptation.home_taint);
    spec.set("runtimeClassName", adaptation.runtime_class.clone());
    if adaptation.wants_no_token {
        lead_to_remote(spec);
        spec.set("automountServiceAccountToken", false);
    }
    if let Some(rule) = &adaptation.anti_affinity {
        spec.slot("affinity").set("podAntiAffinity", rule.unpack());
    }
}

fn twin_metadata(
    config: &Config,
    pod: &HomePod,
    spec: &Value,
    around: &Surroundings,
    seconds_used: u64,
) -> Value {
    let (mut metadata, passed_on) = (Owner::marks(config, &pod.meta.key), pod.passed_on.unpack());
    // An autoscaler does not know a twin's controller, so it is told what it would have concluded at home.
    let keeps_data = spec["volumes"].items().iter().any(|volume| {
        !volume["hostPath"].is_null()
            || (!volume["emptyDir"].is_null() && volume["emptyDir"]["medium"] != "Memory")
    });
    let replicated =
        matches!(pod.controller.as_deref(), Some("ReplicaSet" | "ReplicationController" | "StatefulSet"));
    let evictable = (replicated && !keeps_data).then_some("true");
    metadata.slot("annotations").set("cluster-autoscaler.kubernetes.io/safe-to-evict", evictable);
    metadata::apply(&mut metadata, &passed_on, "", Some(edits::digests(&passed_on, spec)));
    metadata::print_whole(&mut metadata, &passed_on, spec);
    identify(&mut metadata, pod);
    let annotations = metadata.slot("annotations");
    annotations.set(marks::HOME_ACCOUNT, spec["serviceAccountName"].clone());
    annotations.set(marks::SECONDS_USED, (seconds_used > 0).then(|| seconds_used.to_string()));
    annotations.set(marks::SIZED, edits::size_digest(&edits::sizes(spec)));
    let tokens = token_projections(spec);
    annotations.set(marks::TOKENS, (!tokens.is_empty()).then(|| json!(tokens).to_string()));
    let claims: Value = around.claims.iter().map(|(home, remote)| (&**remote, &**home)).collect();
    annotations.set(marks::HOME_CLAIMS, (!around.claims.is_empty()).then(|| claims.to_string()));
    metadata
}

/// Turns a twin's spec back into one that home can hold, given the token projections that it had there.
pub(crate) fn restore_references(pod: &Arc<str>, spec: &mut Value, tokens: &Value) {
    references::restore(pod, spec, tokens);
    links::restore(spec);
    hostname::restore(spec);
    scheduling::restore(spec);
}

/// Marks a twin's metadata as belonging to `pod`.
pub fn identify(metadata: &mut Value, pod: &HomePod) {
    metadata.slot("labels").set(marks::POD_UID, &*pod.meta.uid);
    let annotations = metadata.slot("annotations");
    annotations.set(marks::HOME_CREATED, pod.created.json());
    annotations.set(marks::HOME_VERSION, pod.meta.version.to_string());
    annotations.set(marks::CLASS, pod.class.name());
}

pub(crate) fn gate(spec: &mut Value) {
    spec.set("schedulingGates", json!([{"name": marks::GATE}]));
}

/// The patch that removes our gates and leaves any others.
pub(crate) fn ungate(gates: &Value) -> Value {
    let others: Vec<&Value> = gates.items().iter().filter(|gate| !is_our_gate(gate)).collect();
    json!({"spec": {"schedulingGates": others}})
}

/// Gives a twin under another name the host name that the pod's own name would have given.
pub(crate) fn keep_hostname(spec: &mut Value, pod: &str) {
    let hostname = clip(pod, 63).trim_end_matches(['-', '.']).replace('.', "-");
    if spec["hostname"].is_null() && is_dns_label(&hostname) {
        spec.set("hostname", hostname);
    }
}
