//! The virtual Node, and the marks of an unpeering on it.

use std::sync::Arc;

use serde_json::Value;

use crate::api::{Json, Meta, Timestamp, annotation, condition_of, holds, marks};
use crate::engine::cached;
use crate::naming::how_to_peer;

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// The virtual Node.
#[derive(Clone, Debug, Hash)]
pub struct Node {
    pub meta: Meta,
    pub standing: Standing,
    /// Whether an unpeering has come so far that no agent may act.
    pub disconnected: bool,
    pub whole: Arc<Value>,
}

/// The few facts of the Node that most decisions go by. They change far less often than the Node does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Standing {
    pub remote_id: Option<Arc<str>>,
    pub out_of_service: bool,
    /// Whether new pods are being kept away.
    pub tainted_unreachable: bool,
    pub unreachable_since: Option<Timestamp>,
    pub braked: bool,
    /// How `holdfast unpeer` is separating it from its remote.
    pub unpeering: Option<Mode>,
}

impl Node {
    pub fn read(object: &Arc<Value>) -> Self {
        let tainted = |key| !object["spec"]["taints"].item("key", key).is_null();
        let annotations = &object["metadata"]["annotations"];
        let unpeering = annotations[marks::UNPEERING].text().parse().ok();
        let reachable = condition_of(object, marks::REMOTE_REACHABLE);
        let standing = Standing {
            remote_id: annotations[marks::REMOTE_ID].as_str().map(Into::into),
            out_of_service: tainted(OUT_OF_SERVICE),
            tainted_unreachable: tainted(marks::UNREACHABLE),
            unreachable_since: (reachable["status"] == "False")
                .then(|| Timestamp::parse(&reachable["lastTransitionTime"]))
                .flatten(),
            braked: holds(object, marks::ORPHANS_HELD),
            unpeering,
        };
        let disconnected = unpeering.is_some() && !annotations[marks::DISCONNECTED].is_null();
        Self { meta: Meta::read(object), standing, disconnected, whole: object.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    Drain,
    Keep,
    Handover,
    Abandon,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Drain, Self::Keep, Self::Handover, Self::Abandon];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

pub fn how_to_resume(node: &str) -> String {
    format!(
        "to serve it again, run {} or `kubectl annotate node {node} {}-`",
        how_to_peer(node),
        marks::UNPEERING
    )
}

pub fn undo_if_called_off(node: &mut Value) {
    if annotation(node, marks::UNPEERING).is_empty() {
        let annotations = node.slot("metadata").slot("annotations");
        annotations.remove(marks::DISCONNECTED);
        if !annotations.remove(marks::CORDONED).is_null() {
            node.slot("spec").remove("unschedulable");
        }
    }
}

cached!(Node);
