//! The containers in a pod's spec, and their statuses.

use serde_json::Value;

use crate::api::{Json, Phase};

pub(crate) const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

pub(crate) const EPHEMERAL: &str = "ephemeralContainers";

pub(crate) const LISTS: [(&str, &str); 3] = [
    ("initContainers", "initContainerStatuses"),
    ("containers", "containerStatuses"),
    (EPHEMERAL, "ephemeralContainerStatuses"),
];

/// The init containers of a spec, then the others, and no ephemeral one.
pub(crate) fn own_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| spec[list].items())
}

/// Those, and then its ephemeral ones.
pub(crate) fn all_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    own_containers(spec).chain(spec[EPHEMERAL].items())
}

/// The first port of its node that a spec asks for.
pub(crate) fn host_port(spec: &Value) -> Option<u64> {
    let ports = own_containers(spec).flat_map(|container| container["ports"].items());
    ports.filter_map(|port| port["hostPort"].as_u64()).find(|port| *port > 0)
}

pub fn containers(status: &Value) -> impl Iterator<Item = &Value> {
    LISTS.iter().flat_map(|(_, list)| status[list].items())
}

pub(crate) fn has_run(state: &Value) -> bool {
    !state["running"].is_null() || !state["terminated"].is_null()
}

pub fn shows_start(status: &Value) -> bool {
    // An ephemeral container also ends when the remote refuses it.
    let mut own =
        LISTS.iter().filter(|(specs, _)| *specs != EPHEMERAL).flat_map(|(_, list)| status[list].items());
    Phase::read(status) != Phase::Pending || own.any(|c| has_run(&c["state"]) || has_run(&c["lastState"]))
}

/// What can be edited, and what a status is built from. The functions below need no more of a spec.
pub fn outline(spec: &Value) -> Value {
    let part = |whole: &Value, fields: &[&str]| -> Value {
        fields.iter().filter_map(|field| Some((*field, whole.get(field)?.clone()))).collect()
    };
    let mut outline = part(spec, &[EPHEMERAL, "activeDeadlineSeconds", "readinessGates", "resources"]);
    for list in CONTAINER_LISTS {
        outline.append(list, spec[list].items().iter().map(|one| part(one, &["name", "image", "resources"])));
    }
    outline
}

const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// How admission names the volume that it adds. It would reuse home's.
const TOKEN_VOLUME: &str = "kube-api-access-";

/// Takes home's token away, so that the remote's admission mounts its own.
pub fn lead_to_remote(spec: &mut Value) {
    let is_token = |volume: &Value| volume["name"].text().starts_with(TOKEN_VOLUME);
    spec.retain("volumes", |volume| !is_token(volume));
    for list in CONTAINER_LISTS.into_iter().chain([EPHEMERAL]) {
        for container in spec.items_mut(list) {
            container.retain("volumeMounts", |mount| !is_token(mount) && mount["mountPath"] != TOKEN_PATH);
        }
    }
    spec.set("automountServiceAccountToken", true);
}
