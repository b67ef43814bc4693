//! A remote pod that can never start, and keeps room for a home pod that is not bound yet.

use std::sync::Arc;

use serde_json::Value;

use super::Owner;
use crate::api::{Json, Key, Meta, Phase, clip, condition_of, label, marks};
use crate::engine::cached;

#[derive(Clone, Debug, Hash)]
pub struct Placeholder {
    pub meta: Meta,
    pub owner: Owner,
    pub pod_uid: Arc<str>,
    /// The same for those that would fit in the same room.
    pub shape: Arc<str>,
    /// Where it has room.
    pub node: Option<Arc<str>>,
    /// Why the remote's scheduler has found none.
    pub turned_away: Option<Arc<str>>,
    /// Whether a kubelet has rejected or evicted it.
    pub has_ended: bool,
}

impl Placeholder {
    /// Nothing for any other pod. What bears a twin's label is never taken for one.
    pub fn read(pod: &Value) -> Option<Self> {
        let labels = &pod["metadata"]["labels"];
        let pod_uid = labels[marks::RESERVES].as_str().filter(|_| labels[marks::POD_UID].is_null())?;
        let verdict = condition_of(pod, "PodScheduled");
        let is_turned_away =
            verdict["reason"] == "Unschedulable" && pod["status"]["nominatedNodeName"].text().is_empty();
        Some(Self {
            meta: Meta::read(pod),
            owner: Owner::read(pod)?,
            pod_uid: pod_uid.into(),
            shape: label(pod, marks::SPEC).into(),
            node: pod["spec"]["nodeName"].as_str().map(Into::into),
            turned_away: is_turned_away.then(|| clip(verdict["message"].text(), 500).into()),
            has_ended: Phase::read(&pod["status"]).is_final(),
        })
    }

    pub fn pod(&self) -> &Key {
        &self.owner.home
    }

    pub fn is_viable(&self) -> bool {
        !self.has_ended && !self.meta.terminating
    }
}

cached!(Placeholder);
