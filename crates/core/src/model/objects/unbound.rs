//! A pod that home's scheduler has turned away only for its affinity or spread.

use serde_json::Value;

use crate::api::{Json, Meta, Packed, Query, Resources, condition_of};
use crate::engine::cached;
use crate::spec::pinned_to;

const TURNED_AWAY: &str = "Unschedulable";

/// The scheduler reports a node's first failing filter, and these run after those for taints, room and volumes.
const LAST_FILTERS: [&str; 2] = ["affinity rules", "pod topology spread constraints"];

#[derive(Clone, Debug, Hash)]
pub struct Unbound {
    pub meta: Meta,
    /// The virtual nodes that it names. With none, any will do.
    nodes: Option<Vec<Value>>,
    pub requests: Resources,
    pub tolerations: Packed,
}

impl Unbound {
    /// Every pod of home passes through this, and the scheduler turns few away.
    pub fn query() -> Query {
        Query { cue: Some(TURNED_AWAY), ..Query::on_node(&"".into()) }
    }

    pub fn may_go_to(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.iter().any(|named| named == node))
    }

    /// Nothing for a pod that could go to a real node, since the verdict might then be about that.
    pub fn read(pod: &Value) -> Option<Self> {
        let (spec, scheduled) = (&pod["spec"], condition_of(pod, "PodScheduled"));
        let nodes = pinned_to(spec)?;

        let turned_away = scheduled["reason"] == TURNED_AWAY
            && LAST_FILTERS.iter().any(|words| scheduled["message"].text().contains(words));
        let meta = Meta::read(pod);
        (turned_away && spec["nodeName"].is_null() && !meta.terminating).then(|| Self {
            meta,
            nodes,
            requests: Resources::requested_by(spec),
            tolerations: Packed::new(&spec["tolerations"]),
        })
    }
}

cached!(Unbound);
