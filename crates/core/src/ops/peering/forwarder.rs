//! Twins have the address of the Service `dns` as their name server for life. Relays answer there while there is a
//! pod network, and `holdfast dns`, the forwarder, while there is none. Each serves before the other goes.

use serde_json::{Value, json};

use crate::api::{Json, Key, Kind, Meta, Query, Request, Side, is_terminating};
use crate::naming::installed::COMPONENT;
use crate::naming::{DNS_PORT, DNS_SERVICE};
use crate::ops::plan::{Go, Seen, write};
use crate::proof::Proof;

/// The flags of a relay that a forwarder takes too.
const SHARED: [&str; 8] = [
    "--node-name",
    "--home-id",
    "--layout",
    "--listen",
    "--cluster-domain",
    "--remote-cluster-domain",
    "--log-level",
    "--log-format",
];

/// Makes one of the relays' image, which runs where they may. It needs no credential.
pub fn in_place_of(relays: &Value) -> Request {
    // With these, a later release can take it for its own.
    let mut annotations = relays["metadata"]["annotations"].only(|key| key.starts_with("meta.helm.sh/"));
    annotations.set("helm.sh/resource-policy", "keep");
    let metadata = json!({"labels": relays["metadata"]["labels"], "annotations": annotations});
    let mut deployment = json!({"metadata": metadata, "spec": relays["spec"]});
    rename(&mut deployment);
    let pod = deployment.slot("spec").slot("template").slot("spec");
    for field in ["serviceAccount", "serviceAccountName", "terminationGracePeriodSeconds"] {
        pod.remove(field);
    }
    pod.set("automountServiceAccountToken", false);
    for container in pod.items_mut("containers").iter_mut().filter(|one| one["name"] == "relay") {
        container.set("name", DNS_SERVICE);
        container
            .retain("args", |arg| arg.text().split_once('=').is_some_and(|(flag, _)| SHARED.contains(&flag)));
        container.prepend("args", [json!("dns")]);
        container.retain("ports", |port| port["containerPort"] == DNS_PORT);
        container.set("readinessProbe", json!({"tcpSocket": {"port": DNS_PORT}, "periodSeconds": 1}));
        container.remove("livenessProbe");
    }
    Request::create(Side::Remote, Kind::Deployment, &Meta::read(relays).key.sibling(DNS_SERVICE), deployment)
}

/// In every set of labels, and every selector.
fn rename(value: &mut Value) {
    if value[COMPONENT] == "relay" {
        value.set(COMPONENT, DNS_SERVICE);
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(rename),
        Value::Array(items) => items.iter_mut().for_each(rename),
        _ => {}
    }
}

/// The one among the Deployments of the remote's half.
pub fn among(deployments: &[Value]) -> Option<&Value> {
    deployments.iter().find(|one| one["metadata"]["name"] == DNS_SERVICE && !is_terminating(one))
}

/// Removes it once relays answer in its place, since it knows only the Services that have a copy.
pub fn retire(seen: &Seen, node: &str, namespace: &str) -> Go {
    let deployments = seen.list_in(
        Side::Remote,
        Kind::Deployment,
        namespace,
        Query::default().with_label(crate::api::marks::PEERING),
    )?;
    if among(deployments).is_none() {
        return Ok(());
    }
    let service = seen.get(Side::Remote, Kind::Service, &Key::new(namespace, DNS_SERVICE))?;
    write("", remove(deployments, service, seen.get(Side::Home, Kind::Node, &Key::global(node))?))
}

fn remove(deployments: &[Value], service: &Value, node: &Value) -> Option<Request> {
    let relays = deployments.iter().find(|one| one["metadata"]["name"] == "relay")?;
    Proof::relieved(among(deployments)?, relays, service, node).map(|proof| proof.delete(None))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::marks;

    #[test]
    fn it_goes_only_once_relays_answer_and_never_while_it_is_to_replace_them() {
        let both = |ready| {
            [
                json!({"metadata": {"name": "dns"}}),
                json!({"metadata": {"name": "relay"}, "status": {"availableReplicas": ready}}),
            ]
        };
        let service = |label: &str| json!({"spec": {"selector": {label: "edge"}}});
        let node = |up, annotations| json!({"metadata": {"annotations": annotations}, "status": {"conditions": [{"type": marks::PATH_UP, "status": up}]}});
        for (ready, label, node, expected) in [
            (2, marks::RESOLVER, node("True", json!({})), true),
            (0, marks::RESOLVER, node("True", json!({})), false),
            (2, COMPONENT, node("True", json!({})), false),
            (2, marks::RESOLVER, node("False", json!({})), false),
            (2, marks::RESOLVER, node("True", json!({marks::UNPEERING: "keep"})), false),
        ] {
            assert_eq!(
                remove(&both(ready), &service(label), &node).is_some(),
                expected,
                "{ready} {label} {node}"
            );
        }
    }
}
