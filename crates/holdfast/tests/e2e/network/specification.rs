//! Random NetworkPolicies, and what Kubernetes' specification says that they mean. It shares no code with holdfast or the lab.

use std::net::IpAddr;

use fastrand::Rng;
use serde_json::{Value, json};

use super::probe::Port;

pub type Labels = &'static [(&'static str, &'static str)];

pub struct Namespace {
    pub name: &'static str,
    pub labels: Labels,
}

pub struct Pod {
    pub namespace: &'static Namespace,
    pub labels: Labels,
    /// The number of its TCP port `web`. Its UDP port `game` has the same.
    pub named: u16,
    pub ip: IpAddr,
}

fn some<T>(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..=most)).map(|_| make(rng)).collect()
}

fn pick<'a, T>(rng: &mut Rng, all: &'a [T]) -> &'a T {
    &all[rng.usize(..all.len())]
}

enum Selector {
    All,
    Is(&'static str, &'static str),
    In(&'static str, [&'static str; 2]),
    NotIn(&'static str, [&'static str; 2]),
    Exists(&'static str),
    DoesNotExist(&'static str),
}

impl Selector {
    fn random(rng: &mut Rng, known: &[(&'static str, &'static str)]) -> Self {
        let (&(key, value), &(_, other)) = (pick(rng, known), pick(rng, known));
        match rng.u8(..8) {
            0 | 1 => Self::All,
            2 | 3 => Self::Is(key, value),
            4 => Self::In(key, [value, other]),
            5 => Self::NotIn(key, [value, other]),
            6 => Self::Exists(key),
            _ => Self::DoesNotExist(key),
        }
    }

    fn matches(&self, labels: Labels) -> bool {
        let value = |key: &str| labels.iter().find(|label| label.0 == key).map(|label| label.1);
        match self {
            Self::All => true,
            Self::Is(key, wanted) => value(key) == Some(wanted),
            Self::In(key, values) => value(key).is_some_and(|value| values.contains(&value)),
            Self::NotIn(key, values) => value(key).is_none_or(|value| !values.contains(&value)),
            Self::Exists(key) => value(key).is_some(),
            Self::DoesNotExist(key) => value(key).is_none(),
        }
    }

    fn json(&self) -> Value {
        let (key, operator, values) = match self {
            Self::All => return json!({}),
            Self::Is(key, value) => return json!({"matchLabels": {*key: value}}),
            Self::In(key, values) => (key, "In", &values[..]),
            Self::NotIn(key, values) => (key, "NotIn", &values[..]),
            Self::Exists(key) => (key, "Exists", &[][..]),
            Self::DoesNotExist(key) => (key, "DoesNotExist", &[][..]),
        };
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }
}

enum Peer {
    Pods(Selector),
    Namespaces(Selector),
    PodsIn(Selector, Selector),
    Address(IpAddr),
    AddressesBut(IpAddr),
}

enum Ports {
    Protocol(&'static str),
    Number(&'static str, u16),
    Range(&'static str, u16, u16),
    Named(&'static str, &'static str),
}

impl Ports {
    fn random(rng: &mut Rng) -> Self {
        let (protocol, number) = (*pick(rng, &["TCP", "TCP", "UDP"]), rng.u16(80..=81));
        match rng.u8(..4) {
            0 => Self::Protocol(protocol),
            1 => Self::Number(protocol, number),
            2 => Self::Range(protocol, number, *pick(rng, &[81, 89, 90])),
            _ => Self::Named(protocol, if rng.u8(..3) > 0 { "web" } else { "game" }),
        }
    }

    fn matches(&self, port: Port, target: &Pod) -> bool {
        let (protocol, number) = port.parts();
        match *self {
            Self::Protocol(wanted) => protocol == wanted,
            Self::Number(wanted, only) => protocol == wanted && number == only,
            Self::Range(wanted, first, last) => protocol == wanted && (first..=last).contains(&number),
            Self::Named(wanted, name) => {
                protocol == wanted && number == target.named && (name == "web") == (protocol == "TCP")
            }
        }
    }

    fn json(&self) -> Value {
        match self {
            Self::Protocol(protocol) => json!({"protocol": protocol}),
            Self::Number(protocol, port) => json!({"protocol": protocol, "port": port}),
            Self::Range(protocol, first, last) => {
                json!({"protocol": protocol, "port": first, "endPort": last})
            }
            Self::Named(protocol, name) => json!({"protocol": protocol, "port": name}),
        }
    }
}

struct Rule {
    peers: Vec<Peer>,
    ports: Vec<Ports>,
}

pub struct Policy {
    pub namespace: &'static str,
    subjects: Selector,
    /// Ingress and egress, where it governs them.
    rules: [Option<Vec<Rule>>; 2],
}

impl Policy {
    pub fn random(rng: &mut Rng, pods: &[Pod]) -> Self {
        let of_pods: Vec<_> = pods.iter().flat_map(|pod| pod.labels).copied().collect();
        let of_namespaces: Vec<_> = pods.iter().flat_map(|pod| pod.namespace.labels).copied().collect();
        let peer = |rng: &mut Rng| match rng.u8(..8) {
            0 | 1 => Peer::Pods(Selector::random(rng, &of_pods)),
            2 | 3 => Peer::Namespaces(Selector::random(rng, &of_namespaces)),
            4 | 5 => Peer::PodsIn(Selector::random(rng, &of_pods), Selector::random(rng, &of_namespaces)),
            6 => Peer::Address(pick(rng, pods).ip),
            _ => Peer::AddressesBut(pick(rng, pods).ip),
        };
        let rule = |rng: &mut Rng| Rule { peers: some(rng, 2, peer), ports: some(rng, 2, Ports::random) };
        let governs = *pick(rng, &[[true, false], [false, true], [true, true]]);
        Self {
            namespace: pick(rng, pods).namespace.name,
            subjects: Selector::random(rng, &of_pods),
            rules: governs.map(|governs| governs.then(|| some(rng, 3, rule))),
        }
    }

    pub fn spec(&self) -> Value {
        let peer = |peer: &Peer| match peer {
            Peer::Pods(pods) => json!({"podSelector": pods.json()}),
            Peer::Namespaces(namespaces) => json!({"namespaceSelector": namespaces.json()}),
            Peer::PodsIn(pods, namespaces) => {
                json!({"podSelector": pods.json(), "namespaceSelector": namespaces.json()})
            }
            Peer::Address(ip) => json!({"ipBlock": {"cidr": format!("{ip}/32")}}),
            Peer::AddressesBut(ip) => {
                json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": [format!("{ip}/32")]}})
            }
        };
        let (mut spec, mut types) = (json!({"podSelector": self.subjects.json()}), vec![]);
        for (rules, (kind, list)) in self.rules.iter().zip([("Ingress", "from"), ("Egress", "to")]) {
            let Some(rules) = rules else { continue };
            let rule = |rule: &Rule| {
                let ports: Value = rule.ports.iter().map(Ports::json).collect();
                json!({list: rule.peers.iter().map(peer).collect::<Value>(), "ports": ports})
            };
            spec[kind.to_lowercase()] = rules.iter().map(rule).collect();
            types.push(kind);
        }
        spec["policyTypes"] = json!(types);
        spec
    }
}

/// Whether `from` may connect to `to`. `blocks` overrides whether an `ipBlock` matches.
pub fn allows(policies: &[Policy], from: &Pod, to: &Pod, port: Port, blocks: Option<bool>) -> bool {
    [(to, from), (from, to)].into_iter().enumerate().all(|(direction, (subject, other))| {
        let is_other = |peer: &Peer| match peer {
            Peer::Pods(pods) => other.namespace.name == subject.namespace.name && pods.matches(other.labels),
            Peer::Namespaces(namespaces) => namespaces.matches(other.namespace.labels),
            Peer::PodsIn(pods, namespaces) => {
                pods.matches(other.labels) && namespaces.matches(other.namespace.labels)
            }
            Peer::Address(ip) => blocks.unwrap_or(other.ip == *ip),
            Peer::AddressesBut(ip) => blocks.unwrap_or(other.ip != *ip),
        };
        let admits = |rule: &Rule| {
            (rule.peers.is_empty() || rule.peers.iter().any(is_other))
                && (rule.ports.is_empty() || rule.ports.iter().any(|ports| ports.matches(port, to)))
        };
        let isolating: Vec<_> = policies
            .iter()
            .filter(|policy| {
                policy.namespace == subject.namespace.name && policy.subjects.matches(subject.labels)
            })
            .filter_map(|policy| policy.rules[direction].as_ref())
            .collect();
        isolating.is_empty() || isolating.into_iter().flatten().any(admits)
    })
}
