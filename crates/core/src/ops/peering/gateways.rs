//! Whether home lets the gateways run, and whether they do.

use serde_json::{Value, json};

use crate::api::{Json, Kind, Request, Side, holds, is_terminating, marks};
use crate::naming::installed::POD_SECURITY;
use crate::ops::plan::merge;

/// The Pod Security level that they need.
pub const LEVEL: &str = "privileged";

/// Whether it is a namespace that `holdfast peer` has made, and has no level yet. A level that somebody has chosen
/// stands, and is the error.
pub fn needs_opening(namespace: &Value) -> Result<bool, &str> {
    let labels = &namespace["metadata"]["labels"];
    match labels[POD_SECURITY].as_str() {
        Some(level) if level != LEVEL => Err(level),
        level => Ok(level.is_none() && labels[marks::SIDE] == "home"),
    }
}

pub fn open(side: Side, namespace: &Value) -> Request {
    let patch = json!({"metadata": {"labels": {POD_SECURITY: LEVEL}}});
    merge(side, Kind::Namespace, namespace, patch)
}

#[derive(Debug, PartialEq, Eq)]
pub enum Rollout<'a> {
    /// Home has no node that one could run on.
    Nowhere,
    /// How far it has come, and a pod that it waits for.
    Short(String, Option<&'a Value>),
    Serving,
}

/// Nodes that are down are not waited for. Nor is the rest of an upgrade, once one new gateway is Ready.
pub fn rollout<'a>(set: &Value, pods: &'a [Value], nodes: &[Value]) -> Rollout<'a> {
    let (generation, status) = (&set["metadata"]["generation"], &set["status"]);
    let wanted = status["desiredNumberScheduled"].as_u64().unwrap_or(0);
    if *generation != status["observedGeneration"] {
        return Rollout::Short("the gateways to be scheduled".into(), None);
    }
    let host = |pod: &'a Value| {
        let pinned = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                      /nodeSelectorTerms/0/matchFields/0/values/0";
        pod.pointer("/spec/nodeName").or(pod.pointer(pinned)).map_or("", Json::text)
    };
    let is_up =
        |name: &str| nodes.iter().any(|node| node["metadata"]["name"] == name && holds(node, "Ready"));
    let present = || pods.iter().filter(|pod| !is_terminating(pod));
    let count = |pods: &mut dyn Iterator<Item = &'a Value>| {
        pods.map(host).collect::<std::collections::BTreeSet<_>>().len() as u64
    };
    let wanted = wanted.saturating_sub(count(&mut present().filter(|pod| !is_up(host(pod)))));
    let live = || present().filter(|pod| is_up(host(pod)));
    let ready = count(&mut live().filter(|pod| holds(pod, "Ready")));
    let current = &set["metadata"]["annotations"]["deprecated.daemonset.template.generation"];
    let is_new = |pod: &Value| pod["metadata"]["labels"]["pod-template-generation"] == *current;
    let awaited = live().find(|pod| !holds(pod, "Ready"));
    match () {
        () if wanted == 0 => Rollout::Nowhere,
        () if ready < wanted => Rollout::Short(format!("the gateways, {ready} of {wanted} ready"), awaited),
        // A rollback may take pods of an earlier generation for its own.
        () if (awaited.is_some() || status["updatedNumberScheduled"].as_u64().unwrap_or(0) == 0)
            && !live().any(|pod| is_new(pod) && holds(pod, "Ready")) =>
        {
            Rollout::Short("the first new gateway".into(), awaited)
        }
        () => Rollout::Serving,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_namespace_of_ours_with_no_level_is_opened() {
        let outcome = |labels| needs_opening(&json!({"metadata": {"labels": labels}})).ok();
        let cases = [
            json!({marks::SIDE: "home"}),
            json!({}),
            json!({POD_SECURITY: LEVEL}),
            json!({marks::SIDE: "home", POD_SECURITY: "baseline"}),
        ];
        assert_eq!(cases.map(outcome), [Some(true), Some(false), Some(false), None]);
    }

    #[test]
    fn a_node_that_is_down_is_not_waited_for_and_a_new_gateway_that_fails_is() {
        let status = |ready: bool| json!({"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]});
        let nodes = [("a", true), ("b", false)]
            .map(|(name, up)| json!({"metadata": {"name": name}, "status": status(up)}));
        let pod = |node, generation, ready| {
            let metadata = json!({"labels": {"pod-template-generation": generation}});
            json!({"metadata": metadata, "spec": {"nodeName": node}, "status": status(ready)})
        };
        let set = |wanted| {
            let metadata =
                json!({"generation": 2, "annotations": {"deprecated.daemonset.template.generation": "2"}});
            json!({"metadata": metadata, "status": {"observedGeneration": 2, "desiredNumberScheduled": wanted}})
        };
        assert_eq!(rollout(&set(0), &[], &nodes), Rollout::Nowhere);
        assert_eq!(rollout(&set(2), &[], &nodes), Rollout::Short("the gateways, 0 of 2 ready".into(), None));
        assert_eq!(rollout(&set(2), &[pod("a", "2", true), pod("b", "2", false)], &nodes), Rollout::Serving);
        let surging = [pod("a", "1", true), pod("a", "2", false)];
        assert_eq!(
            rollout(&set(1), &surging, &nodes),
            Rollout::Short("the first new gateway".into(), Some(&surging[1]))
        );
    }
}
