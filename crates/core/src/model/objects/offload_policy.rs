//! A namespace's OffloadPolicy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Json, Meta, Packed, Resources, is_dns_label, marks, parse_duration, selects};
use crate::config::Overrides;
use crate::engine::cached;

/// The place in an order that stands for home's real nodes.
pub const HOME: &str = "home";

/// Where a namespace's new pods may run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
pub enum Whereabouts {
    #[default]
    Local,
    Remote,
    Both,
}

impl Whereabouts {
    /// What an order amounts to, unless it is empty.
    pub fn of(order: &Value) -> Option<Self> {
        match order.items() {
            [] => None,
            [only] if only == HOME => Some(Self::Local),
            order if order.contains(&HOME.into()) => Some(Self::Both),
            _ => Some(Self::Remote),
        }
    }
}

#[derive(Clone, Debug, Default, Hash)]
pub struct OffloadPolicy {
    pub meta: Meta,
    pub pods: Whereabouts,
    /// Node selector terms, of which a virtual node must meet one. With none, any will do.
    pub terms: Packed,
    /// The remote namespace.
    pub place: Option<Arc<str>>,
    pub overrides: Overrides,
    /// The places to try, first to last. With none, it follows from `pods`.
    pub order: Vec<Arc<str>>,
    /// By place, how long its autoscaler has to make room.
    pub wait_for_room: BTreeMap<String, Duration>,
    /// By virtual node, what the namespace's pods may request there together.
    pub limits: BTreeMap<String, Resources>,
    /// How long home must have had room before a replica is evicted to go there.
    pub drift_back: Option<Duration>,
}

impl OffloadPolicy {
    /// A namespace has at most one.
    pub const NAME: &str = "default";

    /// Whether every new pod is kept from home's scheduler, since another place goes before home.
    pub fn gates_every_pod(&self) -> bool {
        self.order.iter().skip(1).any(|place| **place == *HOME)
    }

    /// Whether it steers new pods to this virtual Node.
    pub fn admits(&self, node: &Value) -> bool {
        self.selects(&node["metadata"]["labels"])
    }

    pub fn selects(&self, labels: &Value) -> bool {
        let terms = self.terms.unpack();
        let meets = |term| selects(term, labels);
        self.pods != Whereabouts::Local && (terms.items().is_empty() || terms.items().iter().any(meets))
    }

    pub fn read(object: &Value) -> Option<Self> {
        let spec = &object["spec"];
        let mut expressions: Vec<Value> = (spec["nodeSelector"].entries())
            .map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}))
            .collect();
        for named in [&spec["order"], &spec["nodes"]] {
            let nodes: Vec<&Value> = named.items().iter().filter(|place| *place != HOME).collect();
            if !nodes.is_empty() {
                expressions.insert(0, json!({"key": marks::NODE, "operator": "In", "values": nodes}));
            }
        }
        let wait =
            |(place, wait): (&String, &Value)| Some((place.clone(), parse_duration(wait.text()).ok()?));
        let term = (!expressions.is_empty()).then(|| json!({"matchExpressions": expressions}));
        let overrides = json!({marks::ON_PARTITION: spec["onPartition"], marks::PARTITION_READINESS: spec["partitionReadiness"]});
        Some(Self {
            meta: Meta::read(object),
            pods: Whereabouts::of(&spec["order"]).or(spec["pods"].text().parse().ok())?,
            order: spec["order"].items().iter().map(|place| place.text().into()).collect(),
            wait_for_room: spec["waitForRoom"].entries().filter_map(wait).collect(),
            limits: spec["limits"]
                .entries()
                .map(|(node, most)| (node.clone(), Resources::read(most)))
                .collect(),
            drift_back: spec["driftBack"].as_str().and_then(|after| parse_duration(after).ok()),
            terms: Packed::new(&term.into_iter().collect()),
            place: spec["remoteNamespace"].as_str().filter(|name| is_dns_label(name)).map(Into::into),
            overrides: Overrides::read(&overrides),
        })
    }
}

cached!(OffloadPolicy);
