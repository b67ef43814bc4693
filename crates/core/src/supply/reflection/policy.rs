//! NetworkPolicies. A copy governs twins only, and never admits more than its original.

use serde_json::{Value, json};

use crate::api::{Json, NAME_LABEL, marks, selects};
use crate::config::Config;
use crate::engine::Flow;
use crate::model::OnCluster;
use crate::naming::{DNS_PORT, DOORS};
use crate::spec::selector::{governs, only_twins, scope};
use crate::supply::egress;

/// Where the remote has its DNS, as home does.
const SYSTEM: &str = "kube-system";

pub fn translate(world: &OnCluster, namespace: &str, policy: &mut Value) -> Flow<Option<&'static str>> {
    world.home.namespaces.loaded().and(world.policies_loaded()).and(world.remote.places.loaded())?;
    let (spec, mut selects_pods) = (policy.slot("spec"), false);
    only_twins(world.config, namespace, spec.slot("podSelector"));
    // Policies add up, so a rule for egress could only widen the host's own.
    let is_overruled = world.config.isolated && !world.config.tenant && governs(spec, "Egress");
    if is_overruled {
        spec.remove("egress");
    }
    let system = world.home.namespaces.values().find(|namespace| *namespace.meta.key.name == *SYSTEM);
    let system = system.filter(|_| world.config.network.has_resolver()).map(|system| system.labels.unpack());
    let asks_dns =
        system.is_some_and(|system| spec["egress"].items().iter().any(|rule| admits_dns(rule, &system)));
    for (direction, field) in [("ingress", "from"), ("egress", "to")] {
        for rule in spec.items_mut(direction) {
            let peers = rule.remove(field);
            selects_pods |= peers.items().iter().any(|peer| peer["ipBlock"].is_null());
            rule.append(field, peers.items().iter().flat_map(|peer| on_remote(world, namespace, peer)));
        }
    }
    if asks_dns {
        spec.append("egress", [to_resolver(world.config)]);
    }
    if let Some(relays) = relays(world.config) {
        let doors =
            ["TCP", "UDP"].map(|it| json!({"protocol": it, "port": DOORS.start(), "endPort": DOORS.end()}));
        let outward =
            (governs(spec, "Egress") && !is_overruled).then(|| json!({"to": [&relays], "ports": doors}));
        let inward = governs(spec, "Ingress").then(|| json!({"from": [relays]}));
        spec.append("ingress", inward);
        spec.append("egress", outward);
    }
    if egress::is_bounded(world.config) {
        return Ok(egress::narrow(world.config, spec));
    }
    if is_overruled {
        return Ok(Some("its egress rules have no effect, since the host's own policy decides on egress"));
    }
    let caveat = "on the remote its selectors match twins only; admit pods that run at home with an ipBlock";
    Ok((selects_pods && !world.config.tenant && world.config.network.routes.exist()).then_some(caveat))
}

/// At least one peer, since a rule with none admits everyone.
fn on_remote(world: &OnCluster, namespace: &str, peer: &Value) -> Vec<Value> {
    let (mut twins, selector) = (peer.clone(), &peer["namespaceSelector"]);
    if !peer["ipBlock"].is_null() {
        return vec![twins];
    }
    only_twins(world.config, if selector.is_null() { namespace } else { "" }, twins.slot("podSelector"));
    if selector.is_null() {
        return vec![twins];
    }
    let chosen =
        world.home.namespaces.values().filter(|namespace| selects(selector, &namespace.labels.unpack()));
    let chosen: Vec<_> = chosen.map(|namespace| &namespace.meta.key.name).collect();
    if world.config.is_single() {
        twins.remove("namespaceSelector");
        scope(world.config, twins.slot("podSelector"), true, chosen.iter().map(|name| &***name));
    } else if selector.entries().next().is_some() {
        let places: Vec<_> = chosen.iter().flat_map(|name| world.places_for(name)).collect();
        let mut named = json!({"key": NAME_LABEL, "operator": "DoesNotExist"});
        if !places.is_empty() {
            named = json!({"key": NAME_LABEL, "operator": "In", "values": places});
        }
        twins.set("namespaceSelector", json!({"matchExpressions": [named]}));
    } else if world.config.confined.is_some() {
        // A stranger can give a pod a twin's labels.
        let ours = json!({marks::HOME: world.config.home_id, marks::NODE: world.config.node});
        twins.set("namespaceSelector", json!({"matchLabels": ours}));
    }
    let system = chosen.iter().any(|name| ***name == *SYSTEM).then(|| {
        let mut system = peer.clone();
        system.set("namespaceSelector", json!({"matchLabels": {NAME_LABEL: SYSTEM}}));
        system
    });
    [twins].into_iter().chain(system).collect()
}

/// Whether an egress rule lets pods ask home's DNS, given the labels of its namespace.
fn admits_dns(rule: &Value, system: &Value) -> bool {
    let covers = |port: &Value| match port["port"].as_u64() {
        Some(first) => (first..=port["endPort"].as_u64().unwrap_or(first)).contains(&53),
        None => port["port"].is_null() || port["port"].text().starts_with("dns"),
    };
    let chooses = |peer: &Value| peer.get("namespaceSelector").is_some_and(|one| selects(one, system));
    let (ports, peers) = (rule["ports"].items(), rule["to"].items());
    (ports.is_empty() || ports.iter().any(covers)) && (peers.is_empty() || peers.iter().any(chooses))
}

/// Every copy admits them, since a gateway has judged what they carry.
fn relays(config: &Config) -> Option<Value> {
    Some(json!({
        "namespaceSelector": {"matchLabels": {NAME_LABEL: config.network.relayed.as_ref()?.relay_namespace}},
        "podSelector": {"matchLabels": {marks::RESOLVER: config.node}},
    }))
}

/// Twins ask the forwarder instead. A policy sees the port that it listens on, not its Service's.
fn to_resolver(config: &Config) -> Value {
    let mut resolver = json!({"podSelector": {"matchLabels": {marks::RESOLVER: config.node}}});
    resolver.set("namespaceSelector", (!config.is_single()).then(|| json!({})));
    let ports = ["UDP", "TCP"].map(|protocol| json!({"port": DNS_PORT, "protocol": protocol}));
    json!({"to": [relays(config).unwrap_or(resolver)], "ports": ports})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rule_that_reaches_dns_opens_the_way_to_the_forwarder() {
        let by_name = |name| json!([{"namespaceSelector": {"matchLabels": {NAME_LABEL: name}}}]);
        for (rule, expected) in [
            (json!({}), true),
            (json!({"ports": [{"port": 53}]}), true),
            (json!({"ports": [{"port": 1, "endPort": 1024}], "to": by_name(SYSTEM)}), true),
            (json!({"ports": [{"port": "dns-tcp"}], "to": [{"namespaceSelector": {}}]}), true),
            (json!({"ports": [{"port": 443}], "to": by_name(SYSTEM)}), false),
            (json!({"ports": [{"port": 53}], "to": by_name("shop")}), false),
            (json!({"to": [{"podSelector": {}}]}), false),
        ] {
            assert_eq!(admits_dns(&rule, &json!({NAME_LABEL: SYSTEM})), expected, "{rule}");
        }
    }
}
