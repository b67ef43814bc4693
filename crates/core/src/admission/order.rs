//! The places that a namespace's pods try, and what each has said of a pod.

use std::sync::Arc;

use serde_json::json;

use crate::api::{Json, Key, Kind, Patch, Request, Side, Timestamp, marks, set_condition};
use crate::engine::Flow;
use crate::model::{HOME, Mode, OffloadPolicy, Unbound, Whereabouts, World};

/// The label by which the webhook of this node selects namespaces.
pub fn label_key(node: &str) -> String {
    format!("{}{node}", marks::STEERED)
}

/// The policy that this agent steers by. One whose node is leaving lets new pods stay at home.
pub(super) fn in_force<'a>(world: &'a World, namespace: &Arc<str>) -> Flow<Option<&'a Arc<OffloadPolicy>>> {
    world.node.loaded()?;
    let leaving = world.node.standing().and_then(|node| node.unpeering);
    let steers = leaving.is_none_or(|mode| mode == Mode::Keep) && world.config.namespaces.allows(namespace);
    Ok(world.policy(namespace)?.filter(|policy| steers && policy.pods != Whereabouts::Local))
}

/// Why a pod has not gone to a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum Answer {
    NoRoom,
    Unsuitable,
    /// After these two, the next place still waits.
    MakingRoom,
    AwaitingGang,
}

impl Answer {
    pub fn of(pod: &Unbound, place: &str) -> Option<Self> {
        pod.pod.status.unpack()["conditions"].item("type", &format!("{}{place}", marks::ANSWER))["reason"]
            .text()
            .parse()
            .ok()
    }

    pub fn is_no(self) -> bool {
        matches!(self, Self::NoRoom | Self::Unsuitable)
    }

    /// The write that has the pod say so, unless it does.
    pub fn write(self, pod: &Unbound, place: &str, why: &str, now: Timestamp) -> Option<Request> {
        let shown = pod.pod.status.unpack();
        let mut status = shown.clone();
        set_condition(&mut status, &format!("{}{place}", marks::ANSWER), false, (self.into(), why), now);
        let patch = json!({"status": {"conditions": status["conditions"]}});
        (status != shown)
            .then(|| Request::patch(Side::Home, Kind::Unbound, &pod.pod.meta, Patch::Status, patch))
    }
}

pub enum Steering<'a> {
    /// This agent follows the policy, which leads to these places.
    Ours(&'a OffloadPolicy, Vec<Arc<str>>),
    /// Only other agents do.
    Theirs,
    Nobodys,
}

pub fn of<'a>(world: &'a World, namespace: &Arc<str>) -> Flow<Steering<'a>> {
    if !world.config.policies {
        return Ok(Steering::Theirs);
    }
    world.home.siblings.loaded()?;
    let at_home = world.home.namespaces.get(&Key::global(namespace.clone())).known()?;
    let (own, labels) = (&world.config.node, at_home.map(|it| it.labels.unpack()).unwrap_or_default());
    let nodes = world.home.siblings.values();
    let mut follow =
        nodes.filter(|node| node.meta.key.name == *own || !labels[label_key(&node.meta.key.name)].is_null());
    let Some(policy) = in_force(world, namespace)? else {
        return Ok(if follow.any(|node| node.meta.key.name != *own) {
            Steering::Theirs
        } else {
            Steering::Nobodys
        });
    };
    let allowed =
        follow.filter(|node| policy.selects(&node.labels.unpack())).map(|node| node.meta.key.name.clone());
    let open: Vec<Arc<str>> =
        (policy.pods == Whereabouts::Both).then(|| HOME.into()).into_iter().chain(allowed).collect();
    let named = policy.order.iter().filter(|place| open.contains(place)).cloned().collect();
    Ok(Steering::Ours(policy, if policy.order.is_empty() { open } else { named }))
}
