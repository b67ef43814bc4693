//! The warm pool, and the cap that it shares with the pods. One launch at a time is recorded on the Node.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::catalogue::{self, Wish};
use super::fleet::Entry;
use super::{Attempt, Launch, Settings, Shape, refusal};
use crate::api::{Kind, Request, Side};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::json::Json;
use crate::marks;
use crate::object::{HomePod, Node, Record};
use crate::proof::Proof;
use crate::world::{Subject, Supply, World};

/// Slows the cycle of a launch whose machine ends at once.
pub const RELAUNCH_PAUSE: Duration = Duration::from_secs(5);
/// For the machine that has spent a token to show up in a listing.
const SPENT_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
struct Launching {
    number: u64,
    /// Nothing once its machine has been listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shape: Option<Shape>,
}

impl Launching {
    fn of(node: &Node) -> Self {
        serde_json::from_str(node.whole["metadata"]["annotations"][marks::LAUNCHING].text())
            .unwrap_or_default()
    }

    fn token(&self, node: &Node) -> String {
        Launch::token(&format!("pool-{}", node.meta.uid), self.number)
    }
}

/// The tokens of the launches that home has recorded as under way.
fn open_launches(world: &World) -> impl Iterator<Item = String> {
    let of_pods = world.pods.values().filter(|pod| !pod.phase.is_final()).filter_map(|pod| {
        let record = pod
            .record()
            .filter(|record| matches!(record.attempt.as_deref(), Some(Attempt::Launch { .. })))?;
        Some(Launch::token(&pod.meta.uid, record.attempts))
    });
    let of_pool = world.last_known_node().map(|node| (node, Launching::of(node)));
    of_pods.chain(of_pool.filter(|(_, open)| open.shape.is_some()).map(|(node, open)| open.token(node)))
}

/// The machines that a pod's record names, as its twin or as the one that it is claiming.
pub fn named_by(pod: &HomePod) -> impl Iterator<Item = &Arc<str>> {
    pod.record().into_iter().flat_map(named_in)
}

pub fn named_in(record: &Record) -> impl Iterator<Item = &Arc<str>> {
    let claimed = if let Some(Attempt::Claim(id)) = record.attempt.as_deref() { Some(id) } else { None };
    record.uid.iter().chain(claimed)
}

/// Every machine ID and token that home speaks of.
pub fn named(world: &World) -> BTreeSet<Arc<str>> {
    world
        .pods
        .values()
        .flat_map(|pod| named_by(pod))
        .cloned()
        .chain(open_launches(world).map(Into::into))
        .collect()
}

/// Whether another launch may be recorded in place of `last`. An earlier agent may have sent any that is.
pub fn has_room(world: &World, settings: &Settings, last: &str) -> bool {
    let unseen = open_launches(world).filter(|token| token != last && world.fleet.launched(token).is_none());
    world.fleet.billed() + unseen.count() < settings.cap
}

/// How many pods lack nothing but a machine.
fn wanting(world: &World, settings: &Settings) -> usize {
    let is_blocked = |pod: &HomePod| {
        matches!(world.supply.get(&Subject::Delivery(pod.meta.key.clone())), Some(Supply::Blocked(_)))
    };
    let fits = |pod: &HomePod| {
        world
            .fleet
            .catalogue()
            .ok()
            .is_none_or(|all| Wish::of(pod).and_then(|wish| all.suiting(settings, &wish)).is_ok())
    };
    let without = world.pods.values().filter(|pod| {
        pod.is_placed() && !pod.meta.terminating && world.twins_named(&pod.meta.key).next().is_none()
    });
    without.filter(|pod| !is_blocked(pod) && fits(pod)).take(settings.cap).count()
}

/// Whether a finished pod's machine is in the way. They yield in the order of their IDs, one to each pod that waits.
pub fn must_yield(world: &World, settings: &Settings, id: &str) -> bool {
    let finished =
        world.pods.values().filter(|pod| pod.phase.is_final()).filter_map(|pod| world.recorded_twin(pod));
    let ahead = finished
        .filter(|twin| *twin.meta.uid < *id && world.fleet.get(&twin.meta.uid).is_some_and(Entry::is_billed));
    world.fleet.billed() >= settings.cap && ahead.count() < wanting(world, settings)
}

/// Sends a recorded launch. It returns if another attempt is called for, and then says why.
pub fn launch(world: &World, turn: &mut Turn, settings: &Settings, request: Request) -> Flow<Arc<str>> {
    match turn.refusal_of(&request) {
        Some(why) if refusal::is_out_of_room(&why) => Ok(why),
        Some(why) if refusal::is_token_spent(&why) && turn.held_for(&request.key, SPENT_PAUSE) => Ok(why),
        Some(why) if refusal::is_token_spent(&why) => Err(Halt::Wait),
        _ if world.fleet.has_room(&request.key.name, settings.cap) => turn.write(request, None),
        _ => turn.retry_soon(),
    }
}

/// How the warm machines differ from the pool that the operator asked for.
pub struct Plan<'a> {
    node: &'a Node,
    /// The warm machines that no part of the pool needs, and no pod is claiming.
    pub spare: Vec<&'a Entry>,
    /// For each part that is short of a machine, what to launch.
    lacking: Vec<Vec<Shape>>,
    /// Why a part can have no machine.
    faults: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn of(world: &'a World) -> Flow<Self> {
        let settings = world.config.machines.as_deref().ok_or(Halt::Wait)?;
        let node = world.node.get(&world.node_key()).known()?.ok_or(Halt::Wait)?;
        world.remote_id().and(world.pods.loaded()).and(world.twins.loaded())?;
        let used = world.fleet.entries().filter(|entry| entry.is_billed() && !entry.is_warm()).count();
        let mut room = if node.unpeering.is_some() { 0 } else { settings.cap.saturating_sub(used) };
        let claimed: BTreeSet<&Arc<str>> = world.pods.values().flat_map(|pod| named_by(pod)).collect();
        room = room.saturating_sub(wanting(world, settings));

        let spare = world.fleet.entries().filter(|entry| entry.is_warm() && !claimed.contains(entry.id()));
        let mut plan = Self { node, spare: spare.collect(), lacking: Vec::new(), faults: Vec::new() };
        for warm in &settings.pool {
            let suiting = match world.fleet.catalogue()?.suiting(settings, &Wish::warm(warm)) {
                Ok(suiting) => suiting,
                Err(why) => {
                    plan.faults.push(why);
                    continue;
                }
            };
            let candidates = catalogue::candidates(settings, &suiting, &Launching::of(node).token(node));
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

pub fn decide(world: &World, turn: &mut Turn) -> Flow {
    let Some(settings) = world.config.machines.as_deref() else { return Ok(()) };
    let Plan { node, spare, lacking, faults } = Plan::of(world)?;
    faults.into_iter().for_each(|why| turn.tell(Note::warning(Kind::Node, &node.meta, "NoWarmPool", why)));
    for entry in spare {
        if let Some((proof, (guest, report))) = Proof::surplus(world, turn, entry)?.zip(entry.guest()) {
            turn.attempt(proof.stop(&guest, report, None), None)?;
        }
    }
    replenish(world, turn, settings, node, &lacking)
}

fn replenish(
    world: &World,
    turn: &mut Turn,
    settings: &Settings,
    node: &Node,
    lacking: &[Vec<Shape>],
) -> Flow {
    let last = Launching::of(node);
    let token = last.token(node);
    let record = |turn: &mut Turn, next: Launching| {
        turn.write(
            Request::annotate(Side::Home, Kind::Node, &node.meta, marks::LAUNCHING, json!(next).to_string()),
            None,
        )
    };
    let part = lacking.iter().find(|part| last.shape.as_ref().is_some_and(|shape| part.contains(shape)));
    let mut tried = None;
    match (last.shape.as_ref().zip(part), world.fleet.launched(&token)) {
        (_, Some(entry)) if !entry.listed && entry.is_powered() => return Err(Halt::Wait),
        (_, Some(entry)) if !entry.is_powered() && entry.marks().is_none() && !lacking.is_empty() => {
            turn.held_for(&token, RELAUNCH_PAUSE).then_some(()).ok_or(Halt::Wait)?;
        }
        (Some((shape, _)), None) => {
            if let Some(why) = turn.trouble() {
                turn.tell(Note::warning(Kind::Node, &node.meta, "NoWarmPool", why));
            }
            launch(
                world,
                turn,
                settings,
                Launch::request(&world.config, token.clone(), shape, Default::default()),
            )?;
            tried = Some(shape);
        }
        _ => {}
    }
    let next = part.or(lacking.first()).and_then(|part| catalogue::after(part, tried));
    match next.filter(|_| has_room(world, settings, &token)) {
        Some(shape) => {
            record(turn, Launching { number: last.number.wrapping_add(1), shape: Some(shape.clone()) })
        }
        None if last.shape.is_some() => record(turn, Launching { shape: None, ..last }),
        None => Ok(()),
    }
}
