//! Whether a peering is whole, and whether its Node takes pods and runs them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Check;
use crate::api::{Json, Meta, clip, condition_of, controller, label, marks, name_of};
use crate::model::HomePod;
use crate::model::inventory::some_of;
use crate::model::report::state_of;
use crate::naming::installed::COMPONENT;
use crate::naming::{how_to_peer, installed};

/// These follow from what [`super::node`] and a cordon tell already.
const OWN_TAINTS: [&str; 5] = [
    marks::NODE,
    marks::UNREACHABLE,
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
];

/// `pods` are those on the node. One that tolerates a taint by its key shows that the taint is meant.
pub fn scheduling(node: &Value, pods: &[Value]) -> Check {
    let name = name_of(node);
    if node["spec"]["unschedulable"] == true {
        let remedy = format!("run `kubectl uncordon {name}`");
        return Check::fail("scheduling", "it is cordoned, so it takes no new pod", remedy);
    }
    let workloads =
        || pods.iter().filter(|pod| controller(pod).is_none_or(|owner| owner["kind"] != "DaemonSet"));
    let barring = node["spec"]["taints"].items().iter().filter(|taint| taint["effect"] != "PreferNoSchedule");
    let mut foreign = barring.map(|taint| taint["key"].text()).filter(|key| !OWN_TAINTS.contains(key));
    match foreign.find(|key| workloads().all(|pod| pod["spec"]["tolerations"].item("key", key).is_null())) {
        Some(key) => Check::fail(
            "scheduling",
            format!("the taint {key} keeps pods off it"),
            format!("run `kubectl taint node {name} {key}-` and stop what sets it, or have pods tolerate it"),
        ),
        None => Check::ok("scheduling", "it takes new pods"),
    }
}

pub fn pods(pods: &[HomePod]) -> Check {
    let blocked = pods.iter().filter(|pod| state_of(pod) == "blocked");
    let named = blocked.map(|pod| format!("{} ({})", pod.meta.key, pod.status.unpack()["reason"].text()));
    match some_of(named, 3) {
        Some(named) => {
            Check::fail("pods", format!("these are blocked: {named}"), "`holdfast explain POD` tells why")
        }
        None => Check::ok("pods", "none is blocked"),
    }
}

pub fn component(deployment: &Value) -> &str {
    label(deployment, COMPONENT)
}

/// How far a Deployment of the chart's is from running as it is meant to.
pub fn shortfall(deployment: &Value) -> Option<String> {
    let (status, wanted) = (&deployment["status"], deployment["spec"]["replicas"].as_u64().unwrap_or(1));
    let [all, updated, available] =
        ["replicas", "updatedReplicas", "availableReplicas"].map(|field| status[field].as_u64().unwrap_or(0));
    let is_current = deployment["metadata"]["generation"] == status["observedGeneration"];
    // Pods of an earlier revision may be the ones that are available.
    let ready = available.saturating_sub(all.saturating_sub(updated));
    (!is_current || wanted == 0 || [all, updated, available] != [wanted; 3])
        .then(|| format!("the {}, {ready} of {wanted} ready", component(deployment)))
}

/// What the Deployment or one of its pods says of why.
pub fn cause<'a>(deployment: &'a Value, pods: &'a [Value]) -> Option<&'a str> {
    let failure = condition_of(deployment, "ReplicaFailure")["message"].as_str();
    failure.or(pods.iter().filter(|pod| is_present(deployment, pod)).find_map(trouble))
}

/// Whether a pod is of the Deployment's present revision, as far as its start depends on that.
pub fn is_present(deployment: &Value, pod: &Value) -> bool {
    let (wanted, spec) = (&deployment["spec"]["template"]["spec"], &pod["spec"]);
    ["image", "args"].iter().all(|field| spec["containers"][0][field] == wanted["containers"][0][field])
        && spec["imagePullSecrets"].items().starts_with(wanted["imagePullSecrets"].items())
}

/// What a pod that is not ready says of why.
pub fn trouble(pod: &Value) -> Option<&str> {
    let mut containers =
        ["initContainerStatuses", "containerStatuses"].iter().flat_map(|list| pod["status"][list].items());
    let container = containers.find(|container| container["ready"] != true).unwrap_or(&Value::Null);
    let last_words = container["lastState"]["terminated"]["message"].text().lines().last();
    let unscheduled = condition_of(pod, "PodScheduled")["message"].as_str();
    last_words.or(container["state"]["waiting"]["message"].as_str()).or(unscheduled)
}

/// Why a pod of the Deployment's present revision will not start, however long one waits.
pub fn hopeless<'a>(deployment: &Value, pods: &'a [Value]) -> Option<&'a str> {
    pods.iter().filter(|pod| is_present(deployment, pod)).find_map(|pod| {
        let status = &pod["status"]["containerStatuses"][0];
        let (waiting, ended) = (&status["state"]["waiting"], &status["lastState"]["terminated"]);
        match waiting["reason"].text() {
            "InvalidImageName" | "ErrImageNeverPull" | "ImagePullBackOff" => waiting["message"].as_str(),
            // That is the code for a wrong command line.
            _ if ended["exitCode"] == 2 && status["ready"] != true => {
                ended["message"].text().lines().find(|line| line.starts_with("error: "))
            }
            _ => None,
        }
    })
}

/// What is awaited, and why if that is known.
pub(crate) fn because(awaited: String, why: Option<&str>) -> String {
    why.map_or(awaited.clone(), |why| format!("{awaited}: {}", clip(why, 500)))
}

pub fn deployment(deployment: &Value, pods: &[Value]) -> Check {
    let (name, key) = (component(deployment), Meta::read(deployment).key);
    let Some(shortfall) = shortfall(deployment) else {
        return Check::ok(name, "all its pods are up to date and ready");
    };
    let why = cause(deployment, pods).map_or(String::new(), |why| format!(": {}", clip(why, 300)));
    let side = label(deployment, marks::SIDE);
    let remedy = format!(
        "see Deployment {key} on the {side} cluster; `holdfast peer` changes its --image, --registry-login and values"
    );
    Check::fail(name, shortfall + &why, remedy)
}

/// For a chart's agent that cannot be asked.
pub fn unseen_keeper() -> Check {
    let detail = "nothing is known of the keeper, since the agent cannot be asked";
    Check::warn("keeper", detail, "see the kubelet port in `holdfast doctor`")
}

/// The nodes that home's Deployments and Secrets were installed for.
pub fn begun_at_home(objects: &[Value]) -> BTreeSet<&str> {
    let named = objects.iter().filter_map(|object| {
        let metadata = &object["metadata"];
        let node = metadata["labels"][marks::PEERING].as_str().filter(|node| !node.is_empty())?;
        // This cluster may be another's remote too.
        (metadata["labels"][marks::SIDE] == "home" || metadata["name"] == installed::secret_name(node))
            .then_some(node)
    });
    named.collect()
}

/// The nodes of this home that the remote's service accounts were installed for.
pub fn begun_on_remote<'a>(accounts: &'a [Value], home_id: &str) -> BTreeSet<&'a str> {
    let notes = accounts.iter().map(|account| &account["metadata"]["annotations"]);
    notes
        .filter(|notes| notes[marks::HOME] == home_id)
        .filter_map(|notes| notes[marks::NODE].as_str())
        .collect()
}

/// For a peering that was begun and has no Node.
pub fn half_made(node: &str) -> Check {
    let remedy = format!(
        "run {} to finish it, or `holdfast unpeer {node} --drain --remote-kubeconfig FILE` to remove it",
        how_to_peer(node)
    );
    Check::fail("peering", "it is half made, and has no Node", remedy)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ops::checkup::Grade;

    #[test]
    fn a_taint_is_a_fault_unless_a_workload_is_meant_for_it() {
        let node = |key, effect| json!({"spec": {"taints": [{"key": key, "effect": effect}]}});
        let pod = |key: &str, owner| {
            let owners = json!([{"controller": true, "kind": owner}]);
            json!({"metadata": {"ownerReferences": owners}, "spec": {"tolerations": [{"key": key, "operator": "Exists"}]}})
        };
        for (node, pod, expected) in [
            (node("gpu", "NoSchedule"), pod("gpu", "Job"), Grade::Ok),
            (node("gpu", "NoExecute"), pod("gpu", "DaemonSet"), Grade::Fail),
            (node("gpu", "NoSchedule"), pod("", "Job"), Grade::Fail),
            (node("gpu", "PreferNoSchedule"), pod("", "Job"), Grade::Ok),
            (node(marks::NODE, "NoSchedule"), pod("", "Job"), Grade::Ok),
        ] {
            assert_eq!(scheduling(&node, std::slice::from_ref(&pod)).result, expected, "{node} {pod}");
        }
    }
}
