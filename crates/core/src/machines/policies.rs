//! Home's NetworkPolicies. Nothing enforces them on a machine, so a pod that they restrict gets none.

use std::borrow::Borrow;

use serde_json::Value;

use crate::api::{Kind, Query, Request, Side};
use crate::engine::{Flow, Turn};
use crate::json::{Json, Packed};
use crate::object::{Cached, HomePod, Meta};
use crate::selector::{rename_keys, selects};
use crate::world::World;

/// A direction's policy type, its rules, and their peers.
const DIRECTIONS: [[&str; 3]; 2] = [["Ingress", "ingress", "from"], ["Egress", "egress", "to"]];

#[derive(Clone, Debug, Hash)]
pub struct NetworkPolicy {
    pub meta: Meta,
    /// In the spelling of [`HomePod::passed_on`].
    selector: Packed,
    /// For each direction that it governs, whether one of its rules admits everything.
    is_open: [Option<bool>; 2],
}

impl Cached for NetworkPolicy {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl NetworkPolicy {
    pub fn read(object: &Value) -> Self {
        let spec = &object["spec"];
        let mut selector = spec.get("podSelector").cloned().unwrap_or(serde_json::json!({}));
        rename_keys(&mut selector);
        let is_open = DIRECTIONS.map(|[kind, rules, peers]| {
            let admits_all =
                |rule: &Value| rule[peers].items().is_empty() && rule["ports"].items().is_empty();
            let governs = spec["policyTypes"].items().iter().any(|listed| listed == kind);
            governs.then(|| spec[rules].items().iter().any(admits_all))
        });
        Self { meta: Meta::read(object), selector: Packed::new(&selector), is_open }
    }
}

/// Policies add up, so one that admits everything lifts the others in its direction.
fn first_restricting(
    pod: &HomePod,
    policies: impl Iterator<Item = impl Borrow<NetworkPolicy>>,
) -> Option<Meta> {
    let selecting: Vec<_> = policies
        .filter(|policy| selects(&policy.borrow().selector.unpack(), &pod.passed_on.unpack()["labels"]))
        .collect();
    (0..DIRECTIONS.len()).find_map(|direction| {
        let find =
            |open| selecting.iter().map(Borrow::borrow).find(|one| one.is_open[direction] == Some(open));
        find(false).filter(|_| find(true).is_none()).map(|policy| policy.meta.clone())
    })
}

/// A policy that restricts this pod's traffic. It ends the turn while the policies are not known.
pub fn restricting(world: &World, pod: &HomePod) -> Flow<Option<Meta>> {
    world.network_policies.loaded()?;
    Ok(first_restricting(pod, world.network_policies.in_namespace(&pod.meta.key.namespace).map(|it| &**it)))
}

/// By a consistent read, since the cache may lack a policy that was applied just before the pod.
pub fn confirm(turn: &mut Turn, pod: &HomePod) -> Flow<Option<Meta>> {
    let all = Request::list(Side::Home, Kind::NetworkPolicy, &pod.meta.key.namespace, Query::default());
    Ok(first_restricting(pod, turn.fetch(all)?["items"].items().iter().map(NetworkPolicy::read)))
}

pub fn refusal(policy: &Meta) -> String {
    format!(
        "NetworkPolicy {:?} restricts this pod, and nothing enforces that on a machine; run the pod on another node, \
         or select it with a policy that admits all traffic",
        policy.key.name
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_restricted_unless_each_governed_direction_admits_everything() {
        let labels = json!({"app": "web", "argocd.argoproj.io/instance": "shop"});
        let pod = HomePod::read(&json!({"metadata": {"labels": labels}}));
        let deny = |selector| json!({"podSelector": {"matchLabels": selector}, "policyTypes": ["Ingress", "Egress"]});
        let inward = |rule| json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [rule]});
        let outward = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]});
        for (specs, expected) in [
            (vec![deny(json!({"app": "db"}))], false),
            (vec![deny(labels)], true),
            (vec![inward(json!({"ports": [{"port": 80}]}))], true),
            (vec![inward(json!({"from": [{"namespaceSelector": {}}]}))], true),
            (vec![deny(json!({})), inward(json!({}))], true),
            (vec![deny(json!({})), inward(json!({})), outward], false),
        ] {
            let policies = specs.iter().map(|spec| NetworkPolicy::read(&json!({"spec": spec})));
            assert_eq!(first_restricting(&pod, policies).is_some(), expected, "{specs:?}");
        }
    }
}
