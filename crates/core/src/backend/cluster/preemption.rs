//! Removes the victims of a pod that was bound with a remainder, on one node of the remote.
//!
//! The pod is bound and has its twin before any victim goes, so no other agent preempts for it, and it cannot end up
//! elsewhere. That twin is nominated to the node first, so the room is its own as it comes free.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::remainders;
use crate::api::{Kind, Patch, Request, Side, marks};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::model::{HomePod, OnCluster, Placeholder, Twin};
use crate::pod::Status;
use crate::proof::{Preemption, Proof};

/// How long twins that have their room hold up the next one.
pub const SCHEDULING: Duration = Duration::from_secs(5);

/// The twin of a placeholder's pod, while that waits at its gate.
pub fn gated<'a>(
    world: &OnCluster<'a>,
    placeholder: &Placeholder,
) -> Option<(&'a Arc<HomePod>, &'a Arc<Twin>)> {
    let pod =
        world.node.pods.last_known(placeholder.pod()).filter(|pod| pod.meta.uid == placeholder.pod_uid)?;
    let mut twins = world.remote.twins_named(&pod.meta.key);
    Some((pod, twins.find(|twin| twin.pod_uid == pod.meta.uid && twin.gates.is_some() && twin.is_viable())?))
}

/// Goes on once the twin is nominated to the node, or the remote has refused that.
pub fn nominate(turn: &mut Turn, twin: &Twin, node: &Arc<str>) -> Flow {
    if twin.nominated.as_ref() == Some(node) {
        return Ok(());
    }
    let patch = json!({"status": {"nominatedNodeName": node}});
    turn.insist(Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Status, patch), None)
}

/// Goes on if no pod preempts there.
pub fn carry_out(world: &OnCluster, turn: &mut Turn, node: &Arc<str>) -> Flow {
    let due = world.cluster.placeholders_on(node).filter(|it| it.is_remainder()).filter_map(|remainder| {
        let (pod, twin) = gated(world, remainder)?;
        let is_due = !pod.meta.terminating && remainders::is_needed(world.cluster, remainder, pod);
        is_due.then_some(Preemption { remainder, pod, twin })
    });
    let first =
        due.max_by_key(|it| (it.remainder.is_preempting, it.twin.nominated.is_some(), it.pod.priority));
    let Some(preemption @ Preemption { remainder, pod, twin }) = first else { return Ok(()) };
    world.twins_known(&pod.meta.key.namespace)?;
    let others_go_first = twin.nominated.is_none() && world.remote.twins_nominated_to(node).next().is_some();
    if others_go_first && !turn.held_for(&"preempting", SCHEDULING) {
        return Err(Halt::Wait);
    }
    nominate(turn, twin, node)?;
    turn.based_on(&(&remainder.meta, &twin.meta));
    let proof = Proof::room_taken(remainder, pod).ok_or(Halt::Wait)?;
    if !remainder.is_preempting {
        if preemption.would_make_room(world, turn)? {
            return turn.write(
                Request::annotate(Side::Remote, Kind::Pod, &remainder.meta, marks::PREEMPTING, "true"),
                None,
            );
        }
        let why = "no pod is preempted, since that might no longer make room; its twin waits for room on the remote";
        return turn
            .write(proof.delete(None), Some(Note::warning(Kind::Pod, &pod.meta, "NotPreempting", why)));
    }
    let mut is_free = true;
    for victim in &remainder.victims {
        let key = victim.pod();
        world.twins_known(&key.namespace)?;
        let mut twins = world.remote.twins_named(&key);
        let Some(its) = twins.find(|it| *it.meta.uid == victim.twin && !it.phase.is_final()) else {
            continue;
        };
        is_free = false;
        let Some(victim) = world.pod_of(its) else { continue };
        if let Some(proof) = Proof::preempted(turn, &preemption, victim, its)? {
            let message = format!(
                "preempted on node {} by pod {}, because {}",
                world.config.node, pod.meta.uid, proof.reason
            );
            let mut status = Status::of(victim, world.time(turn));
            status.set("DisruptionTarget", true, ("PreemptionByScheduler", &message));
            status.request(None).map_or(Ok(()), |request| turn.insist(request, None))?;
            let delete = proof.delete(None);
            if let Some(why) = turn.refusal(&delete) {
                turn.warn(
                    Kind::Pod,
                    &pod.meta,
                    "NotPreempting",
                    format!("home refuses to delete a victim: {why}"),
                );
            }
            return turn.write(delete, Some(Note::normal(Kind::Pod, &victim.meta, "Preempted", message)));
        }
    }
    if is_free { turn.write(proof.delete(None), None) } else { Err(Halt::Wait) }
}
