//! A remote pod that can never start, and keeps room for a home pod that is not bound yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{HomePod, Owner};
use crate::api::{Json, Key, Meta, Phase, annotation, clip, condition_of, label, marks};
use crate::engine::cached;

/// How much of its pod's room a placeholder asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Share {
    Whole,
    /// What the pod needs besides the room of some pods of a lower priority.
    Remainder,
    /// A nomination keeps no device, so this one does, from the whole placeholder's end until the twin has its node.
    Devices,
}

/// A home pod whose room a remainder counts on, and the UID of the twin that has that room.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Victim {
    pub namespace: String,
    pub name: String,
    pub twin: String,
}

impl Victim {
    pub fn pod(&self) -> Key {
        Key::new(&*self.namespace, &*self.name)
    }
}

/// By remote node.
pub type Victims = BTreeMap<String, Vec<Victim>>;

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
    /// Whether a kubelet has rejected or evicted it, or we have asked for its delete, which may land at any time.
    pub is_lost: bool,
    pub share: Share,
    /// Those on its node.
    pub victims: Vec<Victim>,
    pub is_preempting: bool,
}

impl Placeholder {
    /// Nothing for any other pod. What bears a twin's label is never taken for one.
    pub fn read(pod: &Value) -> Option<Self> {
        let labels = &pod["metadata"]["labels"];
        let pod_uid = labels[marks::RESERVES].as_str().filter(|_| labels[marks::POD_UID].is_null())?;
        let verdict = condition_of(pod, "PodScheduled");
        let is_turned_away =
            verdict["reason"] == "Unschedulable" && pod["status"]["nominatedNodeName"].text().is_empty();
        let listed = annotation(pod, marks::VICTIMS);
        let mut victims: Victims = serde_json::from_str(listed).unwrap_or_default();
        Some(Self {
            share: match () {
                () if !listed.is_empty() => Share::Remainder,
                () if !annotation(pod, marks::DEVICES).is_empty() => Share::Devices,
                () => Share::Whole,
            },
            victims: victims.remove(pod["spec"]["nodeName"].text()).unwrap_or_default(),
            is_preempting: !annotation(pod, marks::PREEMPTING).is_empty(),
            meta: Meta::read(pod),
            owner: Owner::read(pod)?,
            pod_uid: pod_uid.into(),
            shape: label(pod, marks::SPEC).into(),
            node: pod["spec"]["nodeName"].as_str().map(Into::into),
            turned_away: is_turned_away.then(|| clip(verdict["message"].text(), 500).into()),
            is_lost: Phase::read(&pod["status"]).is_final(),
        })
    }

    pub fn pod(&self) -> &Key {
        &self.owner.home
    }

    pub fn is_whole(&self) -> bool {
        self.share == Share::Whole
    }

    pub fn is_remainder(&self) -> bool {
        self.share == Share::Remainder
    }

    pub fn has_room(&self) -> bool {
        self.is_viable() && self.node.is_some()
    }

    /// What home records of a remainder, so that the remote cannot name other victims later.
    pub fn seal(&self) -> Arc<str> {
        let names: String = self.victims.iter().map(|it| format!("{}/{}\n", it.namespace, it.name)).collect();
        format!("{}.{}", self.meta.uid, STANDARD.encode(Sha256::digest(names))).into()
    }

    /// Whether it is the remainder with which this pod was bound.
    pub fn preempts_for(&self, pod: &HomePod) -> bool {
        self.is_remainder()
            && self.has_room()
            && self.pod_uid == pod.meta.uid
            && pod.own("annotations")[marks::REMAINDER] == *self.seal()
    }

    pub fn is_viable(&self) -> bool {
        !self.is_lost && !self.meta.terminating
    }
}

cached!(Placeholder);
