//! The virtual Node, and the marks of an unpeering on it.

use std::sync::Arc;

use serde_json::Value;

use crate::api::{Json, Meta, Timestamp, marks};
use crate::engine::cached;

/// The virtual Node.
#[derive(Clone, Debug, Hash)]
pub struct Node {
    pub meta: Meta,
    pub remote_id: Option<Arc<str>>,
    pub out_of_service: bool,
    /// Whether new pods are being kept away.
    pub tainted_unreachable: bool,
    pub unreachable_since: Option<Timestamp>,
    pub braked: bool,
    /// How `holdfast unpeer` is separating it from its remote.
    pub unpeering: Option<Mode>,
    /// Whether that has come so far that no agent may act.
    pub disconnected: bool,
    pub whole: Arc<Value>,
}

impl Node {
    pub fn read(object: &Arc<Value>) -> Self {
        let tainted = |key| !object["spec"]["taints"].item("key", key).is_null();
        let (conditions, annotations) = (&object["status"]["conditions"], &object["metadata"]["annotations"]);
        let unpeering = Mode::read(annotations[marks::UNPEERING].text());
        let reachable = conditions.item("type", marks::REMOTE_REACHABLE);
        Self {
            meta: Meta::read(object),
            remote_id: object["metadata"]["annotations"][marks::REMOTE_ID].as_str().map(Into::into),
            out_of_service: tainted("node.kubernetes.io/out-of-service"),
            tainted_unreachable: tainted(marks::UNREACHABLE),
            unreachable_since: (reachable["status"] == "False")
                .then(|| Timestamp::parse(&reachable["lastTransitionTime"]))
                .flatten(),
            braked: conditions.item("type", marks::ORPHANS_HELD)["status"] == "True",
            unpeering,
            disconnected: unpeering.is_some() && !annotations[marks::DISCONNECTED].is_null(),
            whole: object.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Drain,
    Keep,
    Handover,
    Abandon,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Drain, Self::Keep, Self::Handover, Self::Abandon];

    pub fn name(self) -> &'static str {
        match self {
            Self::Drain => "drain",
            Self::Keep => "keep",
            Self::Handover => "handover",
            Self::Abandon => "abandon",
        }
    }

    pub fn read(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mode| mode.name() == text)
    }
}

pub fn how_to_resume(node: &str) -> String {
    format!("to serve it again, run `holdfast peer` or `kubectl annotate node {node} {}-`", marks::UNPEERING)
}

pub fn undo_if_called_off(node: &mut Value) {
    if node["metadata"]["annotations"][marks::UNPEERING].text().is_empty() {
        let annotations = node.slot("metadata").slot("annotations");
        annotations.remove(marks::DISCONNECTED);
        if !annotations.remove(marks::CORDONED).is_null() {
            node.slot("spec").remove("unschedulable");
        }
    }
}

cached!(Node);

/// The few facts of the Node that most decisions go by. They change far less often than the Node does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Standing {
    pub remote_id: Option<Arc<str>>,
    pub out_of_service: bool,
    pub tainted_unreachable: bool,
    pub unreachable_since: Option<Timestamp>,
    pub braked: bool,
    pub unpeering: Option<Mode>,
}

impl Standing {
    pub fn of(node: &Node) -> Self {
        let &Node { out_of_service, tainted_unreachable, unreachable_since, braked, unpeering, .. } = node;
        Self {
            remote_id: node.remote_id.clone(),
            out_of_service,
            tainted_unreachable,
            unreachable_since,
            braked,
            unpeering,
        }
    }
}
