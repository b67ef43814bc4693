//! Gives gated twins the room that their placeholders have kept on one node of the remote.
//!
//! A scheduler keeps room for a pod that is nominated to a node. So a twin is nominated, its placeholder is deleted, and
//! then its gate is removed, and no other pod slips in between. Its room counts twice until that delete. A twin that
//! the scheduler looked at meanwhile would not fit, and would lose its nomination, so each node takes turns at the two.

use std::sync::Arc;
use std::time::Duration;

use super::placeholders::give_up;
use super::preemption::{SCHEDULING, carry_out, gated, nominate};
use crate::admission::Reserver;
use crate::engine::{Flow, Halt, Turn};
use crate::model::{Cluster, HomePod, OnCluster, Twin};

/// How long a twin waits for all this, which a remote that refuses the deletes would never let end.
const LONGEST: Duration = Duration::from_secs(30);

/// `is_doubling` says whether any room there counts twice, or is about to.
pub fn decide(world: &OnCluster, turn: &mut Turn, node: &Arc<str>, is_doubling: &mut bool) -> Flow {
    world.remote_id().and(world.node.pods.loaded())?;
    let whole = world.cluster.placeholders_on(node).filter(|it| it.is_viable() && it.is_whole());
    let due = whole.filter_map(|placeholder| gated(world, placeholder));
    let due: Vec<_> = due.filter(|(pod, _)| world.cluster.remainder_of(pod).is_none()).collect();
    *is_doubling = !due.is_empty() && (*is_doubling || due.iter().any(|(_, twin)| twin.nominated.is_some()));
    if !*is_doubling {
        carry_out(world, turn, node)?;
    }
    let is_due = |twin: &Arc<Twin>| due.iter().any(|(_, other)| other.meta.uid == twin.meta.uid);
    *is_doubling = !due.is_empty()
        && (*is_doubling
            || world.remote.twins_nominated_to(node).all(is_due)
            || turn.held_for(&"scheduling", SCHEDULING));
    for (pod, twin) in due.iter().filter(|_| *is_doubling) {
        nominate(turn, twin, node)?;
        give_up(world.cluster, turn, pod)?;
    }
    Ok(())
}

/// Goes on once the twin's gate may be removed.
pub fn await_room(cluster: &Cluster, turn: &mut Turn, pod: &HomePod, twin: &Twin) -> Flow {
    // Its victims have all of their grace periods.
    if cluster.remainder_of(pod).is_some() {
        return Err(Halt::Wait);
    }
    let is_doubling = |node: &Arc<str>| {
        cluster.doubling.get(node).is_some() && cluster.placeholders_on(node).next().is_some()
    };
    let must_wait = cluster.has_room_for(pod) || twin.nominated.as_ref().is_some_and(is_doubling);
    if must_wait && !turn.held_for(&"takeover", LONGEST) { Err(Halt::Wait) } else { Ok(()) }
}
