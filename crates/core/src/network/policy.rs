//! What home's NetworkPolicies say about one connection.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde_json::Value;

use super::passage::{Port, Protocol};
use crate::api::{Json, Key, Meta, Packed, Phase, Recorded, annotation, marks, selects};
use crate::engine::cached;
use crate::spec::selector::governs;

#[derive(Clone, Debug, Hash)]
pub struct Policy {
    pub meta: Meta,
    spec: Arc<Value>,
}

impl Policy {
    pub fn read(object: &Value) -> Self {
        let mut spec = object["spec"].clone();
        if spec["podSelector"].is_null() {
            spec.set("podSelector", serde_json::json!({}));
        }
        Self { meta: Meta::read(object), spec: Arc::new(spec) }
    }
}

/// A home pod, real or offloaded, as the network sees it.
#[derive(Clone, Debug, Hash)]
pub struct Pod {
    pub meta: Meta,
    /// From its status, which its owner cannot edit.
    pub address: Option<IpAddr>,
    pub host_address: Option<IpAddr>,
    pub host_network: bool,
    /// The remote namespace and the twin in its record.
    pub(super) place: Option<Arc<str>>,
    pub(super) twin: Option<Arc<str>>,
    labels: Packed,
    ports: Vec<Port>,
}

/// The first IPv4 address in a status's `podIPs` or `hostIPs`, or in the single field.
pub(crate) fn address(status: &Value, field: &str) -> Option<IpAddr> {
    let all = status[format!("{field}s")].items().iter().map(|one| &one["ip"]).chain([&status[field]]);
    all.filter_map(|text| text.as_str()?.parse().ok()).find(IpAddr::is_ipv4)
}

impl Pod {
    /// Nothing for a pod that has finished, whose address may be another's by now.
    pub fn read(object: &Value) -> Option<Self> {
        let (meta, spec, status) = (Meta::read(object), &object["spec"], &object["status"]);
        let recorded = Recorded::read(annotation(object, marks::RECORD), &meta.uid);
        let record = recorded.record();
        let containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
        let ports = containers.flat_map(|container| Port::all(&container["ports"], "containerPort"));
        (!Phase::read(status).is_final()).then(|| Self {
            address: address(status, "podIP"),
            host_address: address(status, "hostIP"),
            host_network: spec["hostNetwork"] == true,
            place: record.map(|record| record.namespace.clone()),
            twin: record.and_then(|record| record.uid.clone()),
            labels: Packed::new(&object["metadata"]["labels"]),
            ports: ports.filter(|port| !port.name.is_empty()).collect(),
            meta,
        })
    }
}

cached!(Policy, Pod);

/// One end of a connection.
pub struct Party<'a> {
    address: IpAddr,
    /// With its labels and its namespace's.
    pod: Option<(&'a Pod, Value, Value)>,
}

impl<'a> Party<'a> {
    /// No selector matches it, and no policy governs it.
    pub fn outsider(address: IpAddr) -> Self {
        Self { address, pod: None }
    }

    pub fn pod(address: IpAddr, pod: &'a Pod, namespace_labels: Value) -> Self {
        Self { address, pod: (!pod.host_network).then(|| (pod, pod.labels.unpack(), namespace_labels)) }
    }

    fn namespace(&self) -> Option<&'a Arc<str>> {
        self.pod.as_ref().map(|(pod, ..)| &pod.meta.key.namespace)
    }

    /// Whether a policy of `namespace` means this party by `peer`.
    fn is(&self, peer: &Value, namespace: &str) -> bool {
        if let Some(block) = peer.get("ipBlock") {
            let holds =
                |range: &Value| range.text().parse().is_ok_and(|it: IpNet| it.contains(&self.address));
            return holds(&block["cidr"]) && !block["except"].items().iter().any(holds);
        }
        let Some((pod, labels, namespace_labels)) = &self.pod else { return false };
        let inside = match peer.get("namespaceSelector") {
            Some(selector) => selects(selector, namespace_labels),
            None => *pod.meta.key.namespace == *namespace,
        };
        inside && peer.get("podSelector").is_none_or(|selector| selects(selector, labels))
    }
}

impl std::fmt::Display for Party<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.pod {
            Some((pod, ..)) => write!(f, "pod {}", pod.meta.key),
            None => write!(f, "{}", self.address),
        }
    }
}

pub struct Connection<'a> {
    pub from: Party<'a>,
    pub to: Party<'a>,
    pub protocol: Protocol,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// No policy selects either end.
    Ungoverned,
    /// By these policies: the caller's, then the target's.
    Admitted(Vec<Key>),
    /// Says by which.
    Denied(String),
}

impl Connection<'_> {
    /// `of` gives the policies of a namespace.
    pub fn judge<'p, I: Iterator<Item = &'p Policy>>(&self, of: impl Fn(&Arc<str>) -> I) -> Ruling {
        let (from, to, mut admitting) = (&self.from, &self.to, Vec::new());
        if from.address == to.address {
            return Ruling::Ungoverned;
        }
        for (own, other, kind, rules, peers) in
            [(from, to, "Egress", "egress", "to"), (to, from, "Ingress", "ingress", "from")]
        {
            let Some((namespace, (_, labels, _))) = own.namespace().zip(own.pod.as_ref()) else { continue };
            let applies = |it: &&Policy| governs(&it.spec, kind) && selects(&it.spec["podSelector"], labels);
            let admits = |rule: &Value| {
                let (peers, ports) = (rule[peers].items(), rule["ports"].items());
                (peers.is_empty() || peers.iter().any(|peer| other.is(peer, namespace)))
                    && (ports.is_empty() || ports.iter().any(|port| self.is_to(port)))
            };
            let governing: Vec<&Policy> = of(namespace).filter(applies).collect();
            match governing.iter().find(|policy| policy.spec[rules].items().iter().any(admits)) {
                Some(policy) => admitting.push(policy.meta.key.clone()),
                None if governing.is_empty() => {}
                None => {
                    let names: Vec<String> = governing.iter().map(|it| it.meta.key.to_string()).collect();
                    return Ruling::Denied(format!(
                        "no {rules} rule of NetworkPolicy {} admits {from} to {to} on {} port {}",
                        names.join(" or "),
                        self.protocol,
                        self.port
                    ));
                }
            }
        }
        if admitting.is_empty() { Ruling::Ungoverned } else { Ruling::Admitted(admitting) }
    }

    fn is_to(&self, rule: &Value) -> bool {
        let is_named = |name: &str| {
            let named = Port { name: name.into(), protocol: self.protocol, number: self.port };
            self.to.pod.as_ref().is_some_and(|(pod, ..)| pod.ports.contains(&named))
        };
        Protocol::of(rule) == Some(self.protocol)
            && match (&rule["port"], rule["port"].as_u64()) {
                (_, Some(first)) => {
                    (first..=rule["endPort"].as_u64().unwrap_or(first)).contains(&self.port.into())
                }
                (Value::String(name), _) => is_named(name),
                (other, _) => other.is_null(),
            }
    }
}
