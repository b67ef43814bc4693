//! Home's NetworkPolicies. Nothing enforces them on a machine, so a pod that they restrict gets none.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Json, Kind, Meta, Query, Request, Side, selects};
use crate::engine::{Flow, Turn};
use crate::model::fleet::OnFleet;
use crate::model::liqo::Liqo;
use crate::model::{HomePod, Original};
use crate::spec::selector::{governs, rename_keys};

/// A direction's policy type, its rules, and their peers.
const DIRECTIONS: [[&str; 3]; 2] = [["Ingress", "ingress", "from"], ["Egress", "egress", "to"]];

/// For each direction that a policy governs, whether one of its rules admits everything. Nothing unless it selects the pod.
fn openness(policy: &Original, labels: &Value) -> Option<[Option<bool>; 2]> {
    let mut spec = policy.content.unpack().remove("spec");
    let mut selector = spec.get_mut("podSelector").map_or(json!({}), Value::take);
    rename_keys(&mut selector);
    selects(&selector, labels).then(|| {
        DIRECTIONS.map(|[kind, rules, peers]| {
            let admits_all =
                |rule: &Value| rule[peers].items().is_empty() && rule["ports"].items().is_empty();
            governs(&spec, kind).then(|| spec[rules].items().iter().any(admits_all))
        })
    })
}

/// Policies add up, so one that admits everything lifts the others in its direction.
fn first_restricting(pod: &HomePod, policies: impl Iterator<Item = Arc<Original>>) -> Option<Meta> {
    let selecting =
        policies.filter_map(|policy| Some((openness(&policy, &pod.passed_on.unpack()["labels"])?, policy)));
    let selecting: Vec<_> = selecting.collect();
    (0..DIRECTIONS.len()).find_map(|direction| {
        let find = |open| selecting.iter().find(|(is_open, _)| is_open[direction] == Some(open));
        find(false).filter(|_| find(true).is_none()).map(|(_, policy)| policy.meta.clone())
    })
}

fn read(policy: &Value) -> Arc<Original> {
    Original::read(Liqo(false), Kind::NetworkPolicy, policy).into()
}

/// A policy that restricts this pod's traffic. It ends the turn while the policies are not known.
pub fn restricting(world: &OnFleet, pod: &HomePod) -> Flow<Option<Meta>> {
    let policies = world.home.known_originals(Kind::NetworkPolicy)?;
    Ok(first_restricting(pod, policies.in_namespace(&pod.meta.key.namespace).cloned()))
}

/// By a consistent read, since the cache may lack a policy that was applied just before the pod.
pub fn confirm(turn: &mut Turn, pod: &HomePod) -> Flow<Option<Meta>> {
    let all = Request::list(Side::Home, Kind::NetworkPolicy, &pod.meta.key.namespace, Query::default());
    Ok(first_restricting(pod, turn.fetch(all)?["items"].items().iter().map(read)))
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
            let policies = specs.iter().map(|spec| read(&json!({"spec": spec})));
            assert_eq!(first_restricting(&pod, policies).is_some(), expected, "{specs:?}");
        }
    }
}
