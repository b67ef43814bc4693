//! Asks the remote's own scheduler for room, since only that sees every tenant's pods.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::capacity;
use super::remainders::{self, confirm_unbound};
use crate::admission::{Ask, Reserver, Room};
use crate::api::{Cause, Json, Key, Kind, Request, Resources, Side, label, marks};
use crate::engine::{Flow, Halt, Turn};
use crate::model::{Cluster, Dependency, HomePod, OnCluster, Placeholder, Share, Stake, Supply, World};
use crate::naming::misplaced;
use crate::proof::Proof;
use crate::supply::{devices, storage};
use crate::translate::placeholder;

/// A quota refuses for a moment while a twin and its placeholder both count.
const REFUSAL_SETTLES: Duration = Duration::from_secs(2);
/// How long a twin waits for the placeholder that is to keep its devices.
const DEVICES_PASS: Duration = Duration::from_secs(30);
/// A pod is bound long before this, if it still wants its remainder.
const REMAINDER_LASTS: Duration = Duration::from_secs(60);

impl Reserver for Cluster {
    fn unsuitable(&self, world: &World, pod: &HomePod) -> Flow<Option<String>> {
        let (namespace, place) = (&pod.meta.key.namespace, world.place(&pod.meta.key.namespace));
        world.remote.places.loaded()?;
        if !world.may_place(namespace, &place) {
            return Ok(Some(misplaced(&place)));
        }
        storage::out_of_reach(&self.on(world), pod)
    }

    fn quota(&self, world: &World, namespace: &Arc<str>) -> Resources {
        capacity::quota_in(&self.on(world), &world.place(namespace))
    }

    fn reserve(&self, world: &World, turn: &mut Turn, Ask { pod, terms, is_eager }: Ask) -> Flow<Room> {
        let (world, namespace) = (&self.on(world), &pod.meta.key.namespace);
        // The watch of unbound pods may be behind. A new placeholder would be deleted at once, again and again.
        if world.node.pods.last_known(&pod.meta.key).is_some_and(|bound| bound.meta.uid == pod.meta.uid) {
            return Ok(Room::Held);
        }
        let place = world.place(namespace);
        if let Some(Supply::Blocked(why)) = world.supply(&Dependency::Place(place.clone())) {
            return Ok(Room::Refused(why.clone()));
        }
        self.placeholders.loaded_in(&place)?;
        if let Some(own) = self.placeholders_of(pod).find(|it| it.is_whole()) {
            return Ok(match (&own.node, &own.turned_away) {
                (Some(_), _) if own.is_viable() => Room::Held,
                (None, Some(why)) => Room::Lacking(why.to_string()),
                _ => Room::Asked,
            });
        }
        world.is_open(namespace, &place).then_some(()).ok_or(Halt::Wait)?;
        let body = body(world, turn, pod, terms)?;
        // One that waits speaks for its like, or a long queue at home would be as long on every remote.
        let waits = |other: &&Arc<Placeholder>| {
            world.node.bids.pods.get(other.pod()).is_some_and(|bid| bid.stake == Stake::Hopeful)
        };
        let like = self.turned_away(label(&body, marks::SPEC)).filter(|_| !is_eager).find(waits);
        if let Some(why) = like.and_then(|like| like.turned_away.as_ref()) {
            return Ok(Room::Lacking(why.to_string()));
        }
        if let Some(why) = devices::obstacle(turn, pod, &place)? {
            let is_settled = turn.held_for(&"refused", REFUSAL_SETTLES);
            return Ok(if is_settled { Room::Refused(why) } else { Room::Asked });
        }
        let create = Request::create(Side::Remote, Kind::Pod, &Key::new(place, placeholder::name(pod)), body);
        let refusal = turn.refusal(&create).filter(|why| why.cause != Cause::NoAccount);
        turn.attempt(create, None)?;
        let why = refusal.map(|why| why.to_string()).or(turn.trouble());
        Ok(why.filter(|_| turn.held_for(&"refused", REFUSAL_SETTLES)).map_or(Room::Asked, Room::Refused))
    }

    fn make_room(&self, world: &World, turn: &mut Turn, ask: Ask) -> Flow<Option<Arc<str>>> {
        let world = &self.on(world);
        remainders::seek(world, turn, ask.pod, |turn| body(world, turn, ask.pod, ask.terms))
    }

    fn has_room_for(&self, pod: &HomePod) -> bool {
        self.placeholders_of(pod).any(|it| it.has_room() && it.share != Share::Devices)
    }

    fn pool_for(&self, pod: &HomePod) -> Option<&Arc<str>> {
        let node = self.placeholders_of(pod).find_map(|placeholder| placeholder.node.clone())?;
        Some(&self.nodes.last_known(&Key::global(node))?.membership.as_ref()?.node)
    }

    fn has_placeholder(&self, is_one: &dyn Fn(&Key) -> bool) -> bool {
        self.placeholders.values().any(|placeholder| is_one(placeholder.pod()))
    }

    fn is_contested(&self, is_own: &dyn Fn(&Key) -> bool) -> bool {
        self.placeholders_with_room().any(|placeholder| !is_own(placeholder.pod()))
    }
}

fn body(world: &OnCluster, turn: &mut Turn, pod: &HomePod, terms: &[Value]) -> Flow<Value> {
    let place = world.place(&pod.meta.key.namespace);
    let owner = (&*place, &**world.uid_of(&place)?);
    let mut body = placeholder::of(world.config, pod, terms, owner, &|namespace| world.place(namespace));
    crate::supply::namespaces::reassign(world, turn, (&pod.meta.key.namespace, &place), body.slot("spec"))?;
    Ok(body)
}

/// Goes on once a pod that is bound here has no whole placeholder.
pub fn give_up(cluster: &Cluster, turn: &mut Turn, pod: &HomePod) -> Flow {
    let whole = cluster.placeholders_of(pod).filter(|it| it.is_whole());
    let mut proofs = whole.filter_map(|placeholder| Proof::room_taken(placeholder, pod));
    proofs.try_for_each(|proof| turn.insist(proof.delete(None), None))
}

/// Whether the pod's next twin will have the same ResourceClaims.
fn shares_claims(placeholder: &Placeholder, pod: &HomePod) -> bool {
    pod.record().is_none_or(|record| record.losses == 0 && record.namespace == placeholder.meta.key.namespace)
}

/// Goes on once a bound pod's devices will stay allocated without its whole placeholder, if that can be had.
pub fn keep_devices(world: &OnCluster, turn: &mut Turn, pod: &HomePod) -> Flow {
    let own = |share| world.cluster.placeholders_of(pod).find(|it| it.share == share && it.is_viable());
    let whole = own(Share::Whole).filter(|it| pod.has_devices && shares_claims(it, pod));
    let Some((whole, node)) = whole.and_then(|it| Some((it, it.node.as_ref()?))) else { return Ok(()) };
    if turn.held_for(&"devices", DEVICES_PASS) {
        return Ok(());
    }
    let Some(heir) = own(Share::Devices) else {
        let mut body = body(world, turn, pod, &[])?;
        placeholder::keep_only_devices(&mut body, node);
        let key = whole.meta.key.sibling(format!("{}-devices", placeholder::name(pod)));
        return turn.insist(Request::create(Side::Remote, Kind::Pod, &key, body), None);
    };
    devices::supply(world, turn, pod, &heir.meta)?;
    if heir.node.is_some() || heir.turned_away.is_some() { Ok(()) } else { Err(Halt::Wait) }
}

/// Deletes a placeholder that nothing waits for.
pub fn tend(world: &OnCluster, turn: &mut Turn, key: &Key) -> Flow {
    world.remote_id()?;
    let Some(placeholder) = world.cluster.placeholders.get(key).known()? else { return Ok(()) };
    let (home, uid) = (placeholder.pod(), &placeholder.pod_uid);
    let bound = world.node.pods.get(home).known()?.filter(|pod| pod.meta.uid == *uid);
    let unbound = world.home.unbound.get(home).known()?.map(|it| &it.pod).filter(|pod| pod.meta.uid == *uid);
    let stake = world.node.bids.pods.get(home).filter(|bid| bid.uid == *uid).map(|bid| bid.stake);
    // Its victims were chosen by the budgets and the nodes of that time.
    let is_stale = placeholder.is_remainder()
        && !placeholder.is_preempting
        && turn.held_for(&placeholder.meta.uid, REMAINDER_LASTS);
    let is_wanted = match (bound, stake) {
        _ if placeholder.is_lost || is_stale => false,
        (Some(pod), _) if pod.meta.terminating || pod.phase.is_final() || pod.started => false,
        (Some(pod), _) if placeholder.share == Share::Devices => {
            shares_claims(placeholder, pod) && world.twins_of(pod)?.iter().all(|twin| twin.node.is_none())
        }

        (Some(pod), _) => {
            placeholder.node.is_some()
                && (!placeholder.is_remainder() || remainders::is_needed(world.cluster, placeholder, pod))
                && world.twins_of(pod)?.iter().all(|twin| twin.gates.is_some())
        }

        // After a restart, its pod may not have had a turn yet.
        (None, _) if unbound.is_some() => stake.is_none_or(|stake| stake > Stake::Paused),
        (None, _) => stake == Some(Stake::Firm),
    };
    if let Some(pod) = unbound.filter(|_| is_wanted && placeholder.node.is_none()) {
        devices::supply(world, turn, pod, &placeholder.meta)?;
    }
    if !is_wanted && bound.is_none() {
        confirm_unbound(world, turn, placeholder)?;
    }
    let proof = Proof::room_unwanted(placeholder).filter(|_| !is_wanted);
    proof.map_or(Ok(()), |proof| turn.write(proof.delete(None), None))
}
