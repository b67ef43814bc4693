//! An isolated tenant's pod may reach what both the host and the tenant's own NetworkPolicies allow.
//!
//! Policies add up, so the chart has two: one denies all egress, and one opens the way to the tenant's own pods and
//! to public addresses. The second leaves out the twins with the label [`marks::OWN_EGRESS`]. Those get their way from the
//! copies of the tenant's policies, which are narrowed to the same bounds.

use serde_json::{Value, json};

use crate::api::{Json, Kind, Patch, Request, Side, marks, selects};
use crate::config::Config;
use crate::engine::{Flow, Turn};
use crate::model::{HomePod, OnCluster, Twin};
use crate::network::IpNet;
use crate::spec::selector::{governs, rename_keys};

pub(crate) fn is_bounded(config: &Config) -> bool {
    config.tenant && config.isolated
}

/// Whether one of the tenant's policies says where this pod may go.
fn has_own(world: &OnCluster, pod: &HomePod) -> Flow<bool> {
    if !is_bounded(world.config) {
        return Ok(false);
    }
    let policies = world.home.known_originals(Kind::NetworkPolicy)?.in_namespace(&pod.meta.key.namespace);
    let passed_on = pod.passed_on.unpack();
    Ok(policies.filter(|policy| policy.crosses(world.config, Kind::NetworkPolicy)).any(|policy| {
        let mut spec = policy.content.unpack().remove("spec");
        rename_keys(spec.slot("podSelector"));
        governs(&spec, "Egress") && selects(&spec["podSelector"], &passed_on["labels"])
    }))
}

/// For a twin that is about to be made.
pub(crate) fn label(world: &OnCluster, pod: &HomePod, twin: &mut Value) -> Flow {
    twin.slot("metadata").slot("labels").set(marks::OWN_EGRESS, has_own(world, pod)?.then_some("true"));
    Ok(())
}

pub(crate) fn relabel(world: &OnCluster, turn: &mut Turn, pod: &HomePod, twin: &Twin) -> Flow {
    let wanted = has_own(world, pod)?;
    if wanted == twin.own_egress {
        return Ok(());
    }
    let patch = json!({"metadata": {"labels": {marks::OWN_EGRESS: wanted.then_some("true")}}});
    turn.attempt(Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Merge, patch), None)
}

/// The public part of an `ipBlock`, if it has one. An IPv6 address does not show whether it is one of the host's pods.
fn public_part(config: &Config, block: &Value) -> Option<Value> {
    let range = block["cidr"].text().parse::<IpNet>().ok().filter(|range| matches!(range, IpNet::V4(_)))?;
    if config.private_ranges.iter().any(|private| private.contains(&range)) {
        return None;
    }
    let within = config.private_ranges.iter().filter(|private| range.contains(*private));
    let more = within.map(|private| Value::from(private.to_string()));
    let mut part = block.clone();
    part.append("except", more.filter(|private| !block["except"].items().contains(private)));
    Some(json!({"ipBlock": part}))
}

/// Narrows the egress rules of a policy's copy. Says so if that has cost them a range that they name.
pub(crate) fn narrow(config: &Config, spec: &mut Value) -> Option<&'static str> {
    let mut is_cut = false;
    let is_own = |peer: &Value| {
        let labels = &peer["podSelector"]["matchLabels"];
        peer["namespaceSelector"].is_null()
            && [marks::NODE, marks::RESOLVER].iter().any(|key| labels[key] == *config.node)
    };
    for rule in spec.items_mut("egress") {
        let peers = rule.remove("to");
        if peers.items().is_empty() {
            let own = [marks::NODE, marks::TENANT]
                .map(|key| json!({"podSelector": {"matchLabels": {key: config.node}}}));
            rule.append("to", own.into_iter().chain(public_part(config, &json!({"cidr": "0.0.0.0/0"}))));
        }
        for peer in peers.items() {
            let kept = match peer.get("ipBlock") {
                Some(block) => public_part(config, block),
                None => is_own(peer).then(|| peer.clone()),
            };
            is_cut |= !peer["ipBlock"].is_null() && kept.as_ref() != Some(peer);
            rule.append("to", kept);
        }
    }
    // A rule with no peer would admit everyone.
    let rules = spec.remove("egress");
    spec.append("egress", rules.items().iter().filter(|rule| !rule["to"].is_null()).cloned());
    is_cut.then_some("the host lets its egress rules reach only public IPv4 addresses; choose this cluster's pods by selector")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_rule_reaches_past_the_hosts_bounds() {
        let config = Config { private_ranges: vec!["10.0.0.0/8".parse().unwrap()], ..Config::new("a", "h") };
        let block = |cidr| json!({"ipBlock": {"cidr": cidr}});
        let pods = |key: &str, node| json!({"podSelector": {"matchLabels": {key: node}}});
        let public = json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}});
        let system = json!({"namespaceSelector": {}, "podSelector": {"matchLabels": {marks::NODE: "a"}}});
        for (peers, expected, is_cut) in [
            (json!([]), json!([pods(marks::NODE, "a"), pods(marks::TENANT, "a"), public]), false),
            (json!([block("0.0.0.0/0")]), json!([public]), true),
            (json!([public]), json!([public]), false),
            (json!([block("203.0.113.0/24"), block("10.1.0.0/16")]), json!([block("203.0.113.0/24")]), true),
            (
                json!([
                    block("10.0.0.0/8"),
                    block("::/0"),
                    block("::ffff:10.0.0.0/104"),
                    block("010.0.0.0/8")
                ]),
                Value::Null,
                true,
            ),
            (json!([system, pods(marks::NODE, "b"), {"podSelector": {}}]), Value::Null, false),
            (json!([pods(marks::NODE, "a"), system]), json!([pods(marks::NODE, "a")]), false),
        ] {
            let mut spec = json!({"egress": [{"ports": [{"port": 80}], "to": peers}]});
            assert_eq!(narrow(&config, &mut spec).is_some(), is_cut, "{peers}");
            let rules = if expected.is_null() {
                expected
            } else {
                json!([{"ports": [{"port": 80}], "to": expected}])
            };
            assert_eq!(spec["egress"], rules, "{peers}");
        }
    }
}
