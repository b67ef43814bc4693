//! A namespace's OffloadPolicy.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Json, Meta, Packed, is_dns_label, marks, selects};
use crate::config::Overrides;
use crate::engine::cached;

/// Where a namespace's new pods may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString)]
pub enum Whereabouts {
    Local,
    Remote,
    Both,
}

#[derive(Clone, Debug, Hash)]
pub struct OffloadPolicy {
    pub meta: Meta,
    pub pods: Whereabouts,
    /// Node selector terms, of which a virtual node must meet one. With none, any will do.
    pub terms: Packed,
    /// The remote namespace.
    pub place: Option<Arc<str>>,
    pub overrides: Overrides,
}

impl OffloadPolicy {
    /// A namespace has at most one.
    pub const NAME: &str = "default";

    /// Whether it steers new pods to this virtual Node.
    pub fn admits(&self, node: &Value) -> bool {
        let terms = self.terms.unpack();
        let meets = |term| selects(term, &node["metadata"]["labels"]);
        self.pods != Whereabouts::Local && (terms.items().is_empty() || terms.items().iter().any(meets))
    }

    pub fn read(object: &Value) -> Option<Self> {
        let spec = &object["spec"];
        let mut expressions: Vec<Value> = (spec["nodeSelector"].entries())
            .map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}))
            .collect();
        if !spec["nodes"].items().is_empty() {
            expressions.insert(0, json!({"key": marks::NODE, "operator": "In", "values": spec["nodes"]}));
        }
        let term = (!expressions.is_empty()).then(|| json!({"matchExpressions": expressions}));
        let overrides = json!({marks::ON_PARTITION: spec["onPartition"], marks::PARTITION_READINESS: spec["partitionReadiness"]});
        Some(Self {
            meta: Meta::read(object),
            pods: spec["pods"].text().parse().ok()?,
            terms: Packed::new(&term.into_iter().collect()),
            place: spec["remoteNamespace"].as_str().filter(|name| is_dns_label(name)).map(Into::into),
            overrides: Overrides::read(&overrides),
        })
    }
}

cached!(OffloadPolicy);
