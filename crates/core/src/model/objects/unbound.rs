//! A home pod that has no node yet.

use std::sync::Arc;

use serde_json::Value;

use super::liqo::Liqo;
use super::{Gang, HomePod, Size, marked};
use crate::api::{Json, Meta, Query, clip, condition_of, marks};
use crate::engine::Cached;
use crate::spec::tolerations;

const SCHEDULED: &str = "PodScheduled";
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// An API server cuts a `generateName` to this, and adds five characters.
const LONGEST_PREFIX: usize = 58;

/// Why home's scheduler has not bound a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheduling {
    /// It has a gate that is not ours, such as Kueue's.
    Gated,
    /// It has only ours.
    Held,
    TurnedAway,
    /// It is preempting others, has just lost its gate, or its binding was refused.
    Undecided,
}

#[derive(Clone, Debug, Hash)]
pub struct Unbound {
    pub pod: HomePod,
    pub scheduling: Scheduling,
    pub gang: Option<(Gang, Size)>,
    /// The place that it was given when our gate was removed.
    pub pinned: Option<Arc<str>>,
    /// Whether the scheduler may put it on a virtual Node, since it tolerates their taint.
    is_tolerant: bool,
    /// For a pod that no policy steers, its name or the start of that.
    pub exempt: Option<Arc<str>>,
    pub has_deletion_cost: bool,
}

/// Whether a pod is left to its own spec, whatever its namespace's policy says.
pub fn is_exempt(pod: &Value) -> bool {
    !pod["metadata"]["ownerReferences"].item("kind", "DaemonSet").is_null()
        || marked(pod, marks::OFFLOAD).is_some_and(|value| value.eq_ignore_ascii_case("false"))
}

impl Unbound {
    /// Every pod of home passes through this, and most are bound before they have that condition.
    pub fn query() -> Query {
        Query { cue: Some(SCHEDULED), ..Query::on_node(&"".into()) }
    }

    pub fn read(liqo: Liqo, object: &Value) -> Option<Self> {
        let (metadata, spec, verdict) =
            (&object["metadata"], &object["spec"], condition_of(object, SCHEDULED));
        if verdict["status"] != "False" || !spec["nodeName"].is_null() {
            return None;
        }
        let pod = Some(HomePod::adapted(liqo, object))
            .filter(|pod| !pod.meta.terminating && !pod.phase.is_final())?;
        let scheduling = match spec["schedulingGates"].items() {
            [] if verdict["reason"] == "Unschedulable"
                && object["status"]["nominatedNodeName"].text().is_empty() =>
            {
                Scheduling::TurnedAway
            }
            [] => Scheduling::Undecided,
            [only] if only["name"] == marks::PLACING => Scheduling::Held,
            _ => Scheduling::Gated,
        };
        let prefix = clip(metadata["generateName"].text(), LONGEST_PREFIX);
        let is_generated = pod.meta.key.name.strip_prefix(prefix).is_some_and(|rest| rest.len() == 5);
        let exempt =
            is_exempt(object).then(|| if is_generated { prefix.into() } else { pod.meta.key.name.clone() });
        Some(Self {
            scheduling,
            gang: Gang::of(&pod.meta.key.namespace, object).filter(|_| exempt.is_none()),
            // One that came with a copied manifest has a gate again.
            pinned: metadata["annotations"][marks::PLACE]
                .as_str()
                .filter(|_| spec["schedulingGates"].items().is_empty())
                .map(Into::into),
            is_tolerant: tolerations::open_virtual_nodes(&spec["tolerations"]),
            exempt,
            has_deletion_cost: !metadata["annotations"][DELETION_COST].is_null(),
            pod,
        })
    }

    /// Whether it is for the agents to find it a place, and not for the scheduler alone.
    pub fn is_ours(&self) -> bool {
        match self.scheduling {
            Scheduling::Gated => false,
            Scheduling::Held => true,
            _ => self.exempt.is_none() && (!self.is_tolerant || self.pinned.is_some()),
        }
    }

    /// What the scheduler has said of it.
    pub fn verdict(&self) -> String {
        self.pod.status.unpack()["conditions"].item("type", SCHEDULED)["message"].text().into()
    }
}

impl Cached for Unbound {
    fn meta(&self) -> &Meta {
        &self.pod.meta
    }

    fn meta_mut(&mut self) -> &mut Meta {
        &mut self.pod.meta
    }
}
