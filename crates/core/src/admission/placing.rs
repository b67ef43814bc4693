//! One turn for a pod or a gang that has no node: what the two have in common.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::order::Answer;
use super::reserver::Reserver;
use crate::api::{Json, Kind, Patch, Request, Side, Verb, marks};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::model::{Bid, HOME, HomePod, OffloadPolicy, Rebids, Stake, Unbound, World};

/// Much that a waiting pod goes by changes all the time, and there may be thousands that wait.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// A scheduler looks at a pod again within this time of room coming free.
pub const SECOND_LOOK: Duration = Duration::from_millis(300);
/// How long a place that says nothing holds up the next, besides its time to make room. Its agent may be down.
const SILENCE: Duration = Duration::from_secs(30);
/// What was set aside for a pod counts for this long after it has its node, so that no cache is behind.
pub const LINGER: Duration = Duration::from_secs(3);

/// This Node, as a place.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub world: World<'a>,
    pub reserver: Option<&'a dyn Reserver>,
    /// Why the backend refuses a pod with this spec.
    pub refusal: &'a dyn Fn(&HomePod, &Value) -> Option<Arc<str>>,
}

pub struct Placing<'a, 'b> {
    pub here: Candidate<'a>,
    pub turn: &'b mut Turn,
    pub rebids: &'b mut Rebids,
    pub policy: &'a OffloadPolicy,
    pub order: &'a [Arc<str>],
}

pub fn bid(rebids: &mut Rebids, pods: &[&Unbound], stake: Stake) {
    rebids.pods.extend(pods.iter().map(|Unbound { pod, .. }| {
        let requests = if stake > Stake::Paused { pod.requests() } else { Default::default() };
        let (key, uid, waits) =
            (&pod.meta.key, pod.meta.uid.clone(), !matches!(stake, Stake::None | Stake::Firm));
        (key.clone(), Some(Bid { pod: key.clone(), uid, requests, stake, priority: pod.priority, waits }))
    }));
}

/// Removes our gate. A `place` is final: the scheduler can then choose no other, and every agent sees the choice.
pub fn ungate(turn: &mut Turn, pod: &Unbound, place: Option<&str>) -> Flow {
    let mut patch =
        json!({"metadata": {"annotations": {marks::PLACE: place}}, "spec": {"schedulingGates": []}});
    if let Some(node) = place.filter(|place| *place != HOME) {
        patch.slot("spec").slot("nodeSelector").set(marks::NODE, node);
    }
    turn.write(Request::patch(Side::Home, Kind::Unbound, &pod.pod.meta, Patch::Merge, patch), None)
}

/// An API server copies the annotations of a Binding to its pod.
pub fn bind(turn: &mut Turn, pod: &Unbound, node: &str, annotations: Value, message: String) -> Flow {
    let meta = &pod.pod.meta;
    let mut metadata =
        json!({"name": meta.key.name, "uid": meta.uid, "resourceVersion": meta.version.to_string()});
    metadata.set("annotations", annotations);
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": node}});
    let request =
        Request { side: Side::Home, kind: Kind::Unbound, key: meta.key.clone(), verb: Verb::Bind(binding) };
    turn.write(request, Some(Note::normal(Kind::Pod, meta, "Scheduled", message)))
}

impl Placing<'_, '_> {
    pub fn wait_for_room(&self, place: &str) -> Duration {
        self.policy.wait_for_room.get(place).copied().unwrap_or_default()
    }

    /// Has each pod say why it is not in `place`.
    pub fn say(&mut self, pods: &[&Unbound], place: &str, answer: Answer, why: &str) -> Flow {
        let now = self.here.world.time(self.turn);
        let mut writes = pods.iter().filter_map(|pod| answer.write(pod, place, why, now));
        writes.try_for_each(|write| self.turn.attempt(write, None))
    }

    /// Goes through the places. `home` and `here` return if that place has said no.
    pub fn walk(
        &mut self,
        pods: &[&Unbound],
        mut home: impl FnMut(&mut Self) -> Flow,
        mut here: impl FnMut(&mut Self) -> Flow,
    ) -> Flow {
        let (order, own) = (self.order, &self.here.world.config.node);
        let mut has_tried = false;
        let flow = order.iter().try_for_each(|place| match &**place {
            HOME => home(self),
            _ if place == own => {
                has_tried = true;
                here(self)
            }
            _ => self.await_answer(pods, place),
        });
        // A write is followed by another turn, which may come to this node.
        if !has_tried && !matches!(flow, Err(Halt::Send(..))) {
            bid(self.rebids, pods, Stake::None);
        }
        flow
    }

    fn await_answer(&mut self, pods: &[&Unbound], place: &str) -> Flow {
        let answer = pods.first().and_then(|first| Answer::of(first, place));
        let patience =
            if answer.is_some() { SILENCE.saturating_add(self.wait_for_room(place)) } else { SILENCE };
        let is_over = answer.is_some_and(Answer::is_no) || self.turn.held_for(&("silent", place), patience);
        if is_over { Ok(()) } else { Err(Halt::Wait) }
    }
}
