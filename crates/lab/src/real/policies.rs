//! NetworkPolicies as nftables rules on each real node, which is a CNI's job elsewhere.
//!
//! Like most CNIs, it knows a pod by its `status.podIP`, judges the first packet of a connection after Service
//! addresses are translated, and lets a pod talk to itself and to its own node.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::sync::Mutex;

use super::RealNode;
use crate::api::{Api, items, text};
use crate::control_plane::ControlPlane;
use crate::lan::nft;
use crate::netns::Netns;

const PERIOD: Duration = Duration::from_millis(500);

pub(crate) struct Enforcer {
    api: Api,
    /// Each node's name, namespace and present rules.
    nodes: Mutex<Vec<(String, Netns, String)>>,
}

impl Enforcer {
    pub fn start(plane: &ControlPlane, nodes: &[RealNode]) -> Result<Arc<Self>> {
        let nodes = nodes.iter().map(|node| (node.name().into(), node.host.netns.clone(), String::new()));
        let enforcer = Arc::new(Self { api: plane.api.clone(), nodes: Mutex::new(nodes.collect()) });
        let own = enforcer.clone();
        plane.site.background(async move {
            loop {
                // The last rules stay while the API server is away.
                let _ = own.sync().await;
                tokio::time::sleep(PERIOD).await;
            }
        })?;
        Ok(enforcer)
    }

    pub async fn sync(&self) -> Result<()> {
        let mut nodes = self.nodes.lock().await;
        let policies = self.api.list("/apis/networking.k8s.io/v1/networkpolicies").await?;
        let mut view = View { policies, pods: vec![], namespaces: vec![] };
        if !view.policies.is_empty() {
            view.namespaces = self.api.list("/api/v1/namespaces").await?;
            view.pods = self.api.list("/api/v1/pods").await?;
            view.pods.retain(|pod| {
                let ended = matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
                !ended && !address(pod).is_empty() && pod["spec"]["hostNetwork"] != true
            });
        }
        for (name, netns, present) in nodes.iter_mut() {
            let table = view.table(name);
            if table != *present {
                nft(netns, &table).await?;
                *present = table;
            }
        }
        Ok(())
    }
}

struct View {
    policies: Vec<Value>,
    pods: Vec<Value>,
    namespaces: Vec<Value>,
}

impl View {
    fn table(&self, node: &str) -> String {
        // A connection must get through both chains.
        let chains = [("Egress", "saddr"), ("Ingress", "daddr")].map(|(direction, own)| {
            let mut rules = vec!["ct state established,related accept".to_owned()];
            for pod in self.pods.iter().filter(|pod| pod["spec"]["nodeName"] == node) {
                let Some(allowed) = self.allowed(pod, direction) else { continue };
                let ip = address(pod);
                rules.push(format!("ip saddr {ip} ip daddr {ip} accept"));
                rules.extend(allowed.iter().map(|matches| format!("ip {own} {ip} {matches} accept")));
                rules.push(format!("ip {own} {ip} drop"));
            }
            format!(
                "chain {direction} {{\ntype filter hook forward priority filter\n{}\n}}\n",
                rules.join("\n")
            )
        });
        format!("table ip policies\ndelete table ip policies\ntable ip policies {{\n{}}}\n", chains.concat())
    }

    /// What may pass in this direction, as nftables matches. `None` if no policy isolates the pod.
    fn allowed(&self, pod: &Value, direction: &str) -> Option<Vec<String>> {
        let mut policies = self
            .policies
            .iter()
            .filter(|policy| {
                namespace(policy) == namespace(pod)
                    && selects(&policy["spec"]["podSelector"], pod)
                    && items(&policy["spec"]["policyTypes"]).iter().any(|kind| kind == direction)
            })
            .peekable();
        policies.peek()?;
        let inbound = direction == "Ingress";
        let (list, far) = if inbound { ("from", "saddr") } else { ("to", "daddr") };
        let targets = if inbound { std::slice::from_ref(pod) } else { &self.pods };
        let mut allowed = vec![];
        for rule in policies.flat_map(|policy| items(&policy["spec"][direction.to_lowercase()])) {
            let ports = any_of(&rule["ports"], |port| port_matches(port, targets));
            for peer in any_of(&rule[list], |peer| self.peer_matches(peer, namespace(pod), far)) {
                allowed.extend(ports.iter().map(|port| format!("{peer} {port}")));
            }
        }
        Some(allowed)
    }

    fn peer_matches(&self, peer: &Value, own_namespace: &str, far: &str) -> Vec<String> {
        if let Some(block) = peer.get("ipBlock") {
            let holes = items(&block["except"]).iter().map(|hole| format!(" ip {far} != {}", text(hole)));
            return vec![format!("ip {far} {}{}", text(&block["cidr"]), holes.collect::<String>())];
        }
        let in_scope = |pod: &Value| match peer.get("namespaceSelector") {
            None => namespace(pod) == own_namespace,
            Some(selector) => self.namespaces.iter().any(|candidate| {
                candidate["metadata"]["name"] == namespace(pod) && selects(selector, candidate)
            }),
        };
        let pods = self.pods.iter().filter(|pod| in_scope(pod) && selects(&peer["podSelector"], pod));
        pods.map(|pod| format!("ip {far} {}", address(pod))).collect()
    }
}

/// An empty list matches everything.
fn any_of(list: &Value, matches: impl Fn(&Value) -> Vec<String>) -> Vec<String> {
    match items(list) {
        [] => vec![String::new()],
        list => list.iter().flat_map(matches).collect(),
    }
}

/// A port's name means a number of its own in each of the pods that may be the target.
fn port_matches(port: &Value, targets: &[Value]) -> Vec<String> {
    let protocol = text(&port["protocol"]).to_lowercase();
    match (&port["port"], &port["endPort"]) {
        (Value::Null, _) => vec![format!("meta l4proto {protocol}")],
        (Value::String(name), _) => {
            let numbers = |pod| {
                let declared = container_ports(pod)
                    .filter(|own| own["name"] == *name && own["protocol"] == port["protocol"]);
                let protocol = &protocol;
                declared.map(move |own| {
                    format!("ip daddr {} {protocol} dport {}", address(pod), own["containerPort"])
                })
            };
            targets.iter().flat_map(numbers).collect()
        }
        (first, Value::Null) => vec![format!("{protocol} dport {first}")],
        (first, last) => vec![format!("{protocol} dport >= {first} {protocol} dport <= {last}")],
    }
}

fn container_ports(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["containers"]).iter().flat_map(|container| items(&container["ports"]))
}

fn selects(selector: &Value, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let mut exact = selector["matchLabels"].as_object().into_iter().flatten();
    exact.all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(|expression| {
            let value = &labels[text(&expression["key"])];
            match text(&expression["operator"]) {
                "In" => items(&expression["values"]).contains(value),
                "NotIn" => !items(&expression["values"]).contains(value),
                "Exists" => !value.is_null(),
                _ => value.is_null(),
            }
        })
}

fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

fn address(pod: &Value) -> &str {
    text(&pod["status"]["podIP"])
}
