//! The warm pool, and the cap that it shares with the pods.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::catalogue::Wish;
use super::{Entry, Launch, OnFleet, Room, catalogue};
use crate::api::{Attempt, Record, Shape, annotation, marks};
use crate::engine::{Flow, Halt};
use crate::model::{Class, HomePod, Node, Supply};

#[derive(Default, Serialize, Deserialize)]
pub struct Launching {
    pub number: u64,
    /// Nothing once its machine has been listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
}

impl Launching {
    pub fn of(node: &Node) -> Self {
        serde_json::from_str(annotation(&node.whole, marks::LAUNCHING)).unwrap_or_default()
    }

    pub fn token(&self, node: &Node) -> String {
        Launch::token(&format!("pool-{}", node.meta.uid), self.number)
    }
}

/// The token and the type of each launch that home has recorded as under way.
fn open_launches(world: &OnFleet) -> impl Iterator<Item = (String, String)> {
    let of_pods = world.node.pods.values().filter(|pod| !pod.phase.is_final()).filter_map(|pod| {
        let record = pod.record()?;
        let Attempt::Launch { shape, .. } = record.attempt.as_deref()? else { return None };
        Some((Launch::token(&pod.meta.uid, record.attempts), shape.kind.clone()))
    });
    let of_pool = world.node.last_known().map(|node| (node, Launching::of(node)));
    of_pods.chain(of_pool.and_then(|(node, open)| Some((open.token(node), open.shape?.kind))))
}

/// For a launch that is to be recorded in place of `last`. An earlier agent may have sent any that is on record.
pub fn room_to_record<'a>(world: &OnFleet<'a>, last: &str) -> Room<'a> {
    let is_unseen = |token: &str| token != last && world.fleet.launched(token).is_none();
    let unseen: Vec<String> =
        open_launches(world).filter(|(token, _)| is_unseen(token)).map(|(_, kind)| kind).collect();
    Room::beside(world.settings, world.fleet.billed().chain(unseen.iter().map(String::as_str)))
}

/// The machines that a pod's record names, as its twin or as the one that it is claiming.
pub fn named_by(pod: &HomePod) -> impl Iterator<Item = &Arc<str>> {
    pod.record().into_iter().flat_map(named_in)
}

pub fn named_in(record: &Record) -> impl Iterator<Item = &Arc<str>> {
    let claimed = if let Some(Attempt::Claim(id)) = record.attempt.as_deref() { Some(id) } else { None };
    record.uid.iter().chain(claimed)
}

/// Whether a pod that must not run twice has run on a machine that its record does not name.
pub fn has_unrecorded_run(pod: &HomePod) -> bool {
    let is_lost = |record: &Record| match pod.class {
        Class::RunOnce => record.uid.is_none(),
        // After a loss that was proved, the count of attempts is still there.
        _ => record.uid.is_none() && record.attempts == 0,
    };
    pod.class != Class::Movable && pod.started && !pod.phase.is_final() && pod.record().is_none_or(is_lost)
}

/// Every machine ID and token that home speaks of.
pub fn named(world: &OnFleet) -> BTreeSet<Arc<str>> {
    let machines = world.node.pods.values().flat_map(|pod| named_by(pod)).cloned();
    machines.chain(open_launches(world).map(|(token, _)| token.into())).collect()
}

/// For each pod that lacks nothing but a machine, the type that it would take first.
fn wanting(world: &OnFleet) -> Vec<String> {
    let is_blocked =
        |pod: &HomePod| matches!(world.fleet.deliveries.get(&pod.meta.key), Some(Supply::Blocked(_)));
    let kind = |pod: &Arc<HomePod>| match world.suiting(pod) {
        Ok(suiting) => {
            let mut kinds = suiting.ok()?.into_iter().map(|shape| shape.kind);
            kinds.find(|kind| Room::beside(world.settings, []).fits(kind))
        }
        Err(_) => Some(String::new()),
    };
    let without = world.node.pods.values().filter(|pod| {
        pod.is_placed() && !pod.meta.terminating && world.remote.twins_named(&pod.meta.key).next().is_none()
    });
    without.filter(|pod| !is_blocked(pod)).filter_map(kind).take(world.settings.cap).collect()
}

/// How many of those pods a cap keeps out.
fn kept_out(world: &OnFleet) -> usize {
    let room = Room::beside(world.settings, world.fleet.billed());
    wanting(world).iter().filter(|kind| !room.fits(kind)).count()
}

/// Whether a finished pod's machine is in the way. They yield in the order of their IDs, one to each pod that waits,
/// and any that has a disk yields to the next pod with that claim.
pub fn must_yield(world: &OnFleet, pod: &HomePod, id: &str) -> bool {
    let finished = world.node.pods.values().filter(|pod| pod.phase.is_final());
    let machines = finished.filter_map(|pod| Some(&*world.recorded_twin(pod)?.meta.uid));
    let ahead = machines.filter(|other| *other < id && world.fleet.get(other).is_some_and(Entry::is_billed));
    let is_wanted =
        |claim: &Arc<str>| world.node.mounting(&pod.meta.key.sibling(claim.clone())).next().is_some();
    ahead.count() < kept_out(world) || pod.claims.iter().any(is_wanted)
}

/// How the warm machines differ from the pool that the operator asked for.
pub struct Plan<'a> {
    pub node: &'a Node,
    /// The warm machines that no part of the pool needs, and no pod is claiming.
    pub spare: Vec<&'a Entry>,
    /// For each part that is short of a machine, what to launch.
    pub lacking: Vec<Vec<Shape>>,
    /// Why a part can have no machine.
    pub faults: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn of(world: &'a OnFleet) -> Flow<Self> {
        let node = world.node.get()?.ok_or(Halt::Wait)?;
        world.remote_id().and(world.node.pods.loaded()).and(world.remote.twins.loaded())?;
        let used = world.fleet.entries().filter(|entry| entry.is_billed() && !entry.is_warm()).count();
        let mut room =
            if node.standing.unpeering.is_some() { 0 } else { world.settings.cap.saturating_sub(used) };
        let claimed: BTreeSet<&Arc<str>> = world.node.pods.values().flat_map(|pod| named_by(pod)).collect();
        room = room.saturating_sub(wanting(world).len());
        if world.settings.budget.is_some() && kept_out(world) > 0 {
            room = 0;
        }

        let spare = world.fleet.entries().filter(|entry| entry.is_warm() && !claimed.contains(entry.id()));
        let mut plan = Self { node, spare: spare.collect(), lacking: Vec::new(), faults: Vec::new() };
        for warm in &world.settings.pool {
            let suiting = match world.fleet.catalogue()?.suiting(world.settings, &Wish::warm(warm)) {
                Ok(suiting) => suiting,
                Err(why) => {
                    plan.faults.push(why);
                    continue;
                }
            };
            let candidates =
                catalogue::candidates(world.settings, &suiting, &Launching::of(node).token(node));
            let wanted = warm.count.min(room);
            room -= wanted;
            let fitting = plan.spare.extract_if(.., |entry| entry.machine.is_among(&candidates));
            if fitting.take(wanted).count() < wanted {
                plan.lacking.push(candidates);
            }
        }
        Ok(plan)
    }
}
