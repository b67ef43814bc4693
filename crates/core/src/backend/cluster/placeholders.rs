//! Asks the remote's own scheduler for room, since only that sees every tenant's pods.

use std::sync::Arc;
use std::time::Duration;

use super::capacity;
use crate::admission::{Ask, Reserver, Room};
use crate::api::{Cause, Key, Kind, Query, Request, Resources, Side, label, marks};
use crate::engine::{Flow, Halt, Turn};
use crate::model::{Cluster, Dependency, HomePod, OnCluster, Placeholder, Stake, Supply, World};
use crate::naming::misplaced;

use crate::proof::Proof;
use crate::supply::storage;
use crate::translate::placeholder;

/// A quota refuses for a moment while a twin and its placeholder both count.
const REFUSAL_SETTLES: Duration = Duration::from_secs(2);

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
        let place = world.place(namespace);
        if let Some(Supply::Blocked(why)) = world.supply(&Dependency::Place(place.clone())) {
            return Ok(Room::Refused(why.clone()));
        }
        self.placeholders.loaded_in(&place)?;
        if let Some(own) = self.placeholders_of(pod).next() {
            return Ok(match (&own.node, &own.turned_away) {
                (Some(_), _) if own.is_viable() => Room::Held,
                (None, Some(why)) => Room::Lacking(why.to_string()),
                _ => Room::Asked,
            });
        }
        world.is_open(namespace, &place).then_some(()).ok_or(Halt::Wait)?;
        let owner = (&*place, &**world.uid_of(&place)?);
        let body = placeholder::of(world.config, pod, terms, owner, &|namespace| world.place(namespace));
        // One that waits speaks for its like, or a long queue at home would be as long on every remote.
        let waits = |other: &&Arc<Placeholder>| {
            world.node.bids.pods.get(other.pod()).is_some_and(|bid| bid.stake == Stake::Hopeful)
        };
        let like = self.turned_away(label(&body, marks::SPEC)).filter(|_| !is_eager).find(waits);
        if let Some(why) = like.and_then(|like| like.turned_away.as_ref()) {
            return Ok(Room::Lacking(why.to_string()));
        }
        let create = Request::create(Side::Remote, Kind::Pod, &Key::new(place, placeholder::name(pod)), body);
        let refusal = turn.refusal(&create).filter(|why| why.cause != Cause::NoAccount);
        turn.attempt(create, None)?;
        let why = refusal.map(|why| why.to_string()).or(turn.trouble());
        Ok(why.filter(|_| turn.held_for(&"refused", REFUSAL_SETTLES)).map_or(Room::Asked, Room::Refused))
    }

    fn has_room_for(&self, pod: &HomePod) -> bool {
        self.placeholders_of(pod).any(|it| it.is_viable() && it.node.is_some())
    }

    fn is_contested(&self, is_own: &dyn Fn(&Key) -> bool) -> bool {
        self.placeholders_with_room().any(|placeholder| !is_own(placeholder.pod()))
    }
}

/// Goes on once a pod that is bound here has no placeholder.
pub fn give_up(cluster: &Cluster, turn: &mut Turn, pod: &HomePod) -> Flow {
    let mut proofs =
        cluster.placeholders_of(pod).filter_map(|placeholder| Proof::room_taken(placeholder, pod));
    proofs.try_for_each(|proof| turn.insist(proof.delete(None), None))
}

/// Deletes a placeholder that nothing waits for.
pub fn tend(world: &OnCluster, turn: &mut Turn, key: &Key) -> Flow {
    world.remote_id()?;
    let Some(placeholder) = world.cluster.placeholders.get(key).known()? else { return Ok(()) };
    let (home, uid) = (placeholder.pod(), &placeholder.pod_uid);
    let bound = world.node.pods.get(home).known()?.filter(|pod| pod.meta.uid == *uid);
    let is_unbound = world.home.unbound.get(home).known()?.is_some_and(|it| it.pod.meta.uid == *uid);
    let stake = world.node.bids.pods.get(home).filter(|bid| bid.uid == *uid).map(|bid| bid.stake);
    let is_wanted = match (bound, stake) {
        _ if placeholder.has_ended => false,
        (Some(pod), _) => {
            let has_no_use = pod.meta.terminating || pod.phase.is_final() || pod.started;
            !has_no_use
                && placeholder.node.is_some()
                && world.twins_of(pod)?.iter().all(|twin| twin.gates.is_some())
        }
        // After a restart, its pod may not have had a turn yet.
        (None, _) if is_unbound => stake.is_none_or(|stake| stake > Stake::Paused),
        (None, _) => stake == Some(Stake::Firm),
    };
    // A pod that has just been bound here is in neither cache for a moment, or still in the wrong one.
    if !is_wanted && bound.is_none() && placeholder.is_viable() && placeholder.node.is_some() {
        let found =
            turn.fetch(Request::list(Side::Home, Kind::Pod, &home.namespace, Query::named(&home.name)))?;
        let (pod, own) = (&found["items"][0], &*world.config.node);
        if pod["metadata"]["uid"] == **uid && pod["spec"]["nodeName"] == own {
            return turn.retry_soon();
        }
    }
    let proof = Proof::room_unwanted(placeholder).filter(|_| !is_wanted);
    proof.map_or(Ok(()), |proof| turn.write(proof.delete(None), None))
}
