//! Finds one place for all the pods of a gang, or for none.
//!
//! A gang is given its place by the write that ungates its oldest pod, which only one agent can win. From then on its
//! other pods, and any that come later, follow those that have a place.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::here::Verdict;
use super::home;
use super::order::{self, Answer, Steering};
use super::placing::{Candidate, LINGER, PATIENCE, Placing, bid, ungate};
use super::pod_groups;
use crate::api::{Json, Kind, Phase, Request, Side, fingerprint, is_terminating, marks};
use crate::engine::{Flow, Group, Halt, Turn, patiently};
use crate::model::{Gang, GangBid, HOME, Rebids, Scheduling, Size, Stake, Unbound, World};

/// Creation times are in whole seconds. After this, no pod can come that sorts before those that are there.
const SETTLED: Duration = Duration::from_millis(1100);
/// How long a pod waits for its Job to be seen.
const JOB_LAG: Duration = Duration::from_secs(5);
/// How long a gang is trusted to be where it was found.
const FRESH: Duration = Duration::from_secs(10);
/// How long it waits for another to finish taking room, before it tries the next place.
const QUEUEING: Duration = Duration::from_secs(15);
/// Between tries, unless a pod has left the node. It grows with the gang's age.
const PAUSES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

/// Nothing for a pod that goes by itself. The error says what its gang lacks.
pub fn size(world: &World, turn: &mut Turn, pod: &Unbound) -> Flow<Option<Result<usize, String>>> {
    Ok(match &pod.gang {
        None => None,
        Some((_, Size::Stated(size))) => Some(Ok(*size)),
        Some((_, Size::Lacking(key))) => {
            Some(Err(format!("its gang has no size; set {key} to a number above 0")))
        }
        Some((gang, Size::OfPodGroup)) => {
            world.node.bids.pod_groups.get(gang).ok_or(Halt::Wait)?.size.clone()
        }
        Some((gang, Size::OfJobs)) => {
            let jobs = world.home.jobs_of(gang)?;
            if jobs.is_empty() && !turn.held_for(&"job", JOB_LAG) {
                return Err(Halt::Wait);
            }
            let is_wide = jobs.iter().map(|job| job.width).sum::<usize>() > 1
                || (gang.spans_jobs() && !jobs.is_empty());
            is_wide.then(|| Ok(jobs.iter().map(|job| job.wanted).sum::<usize>().max(1)))
        }
    })
}

pub fn place_gang(here: Candidate, turn: &mut Turn, gang: &Gang, rebids: &mut Rebids) -> Flow {
    let world = &here.world;
    world.home.unbound.loaded()?;
    let mut pods: Vec<&Unbound> =
        world.home.unbound.group(Group::of(gang)).map(|pod| &**pod).filter(|pod| pod.is_ours()).collect();
    pods.sort_by_key(|it| (it.pod.created, &it.pod.meta.key));
    let before = world.node.bids.gangs.get(gang).cloned().unwrap_or_default();
    let steering = patiently(PATIENCE, || order::of(world, &gang.namespace))?;
    let is_group = pods.first().is_some_and(|first| matches!(first.gang, Some((_, Size::OfPodGroup))));
    let group = (is_group && matches!(steering, Steering::Ours(..)))
        .then(|| pod_groups::read(world, turn, gang))
        .transpose()?;
    let size = match (&group, pods.first().filter(|_| !is_group)) {
        (Some(group), _) => group.size.clone(),
        (None, first) => first.map(|first| size(world, turn, first)).transpose()?.flatten(),
    };
    rebids.pod_group = Some((gang.clone(), group));
    let (Steering::Ours(policy, order), Some(size), Some(first)) = (steering, size, pods.first()) else {
        if before.taking.is_none() || turn.held_for(&"gone", LINGER) {
            rebids.gang = Some((gang.clone(), None));
        }
        return Ok(());
    };
    let rank = (before.rank.0, Reverse(first.pod.priority), first.pod.created);
    let placing = Placing { here, turn, rebids, policy, order: &order };
    let mut ganging = Ganging { gang, pods: &pods, bid: GangBid { rank, ..before } };
    let flow = ganging.decide(placing, size);
    rebids.gang = Some((gang.clone(), Some(ganging.bid)));
    flow
}

struct Ganging<'a> {
    gang: &'a Gang,
    /// Those that wait, oldest first.
    pods: &'a [&'a Unbound],
    bid: GangBid,
}

impl Ganging<'_> {
    fn decide(&mut self, mut placing: Placing, size: Result<usize, String>) -> Flow {
        let (pods, own) = (self.pods, &placing.here.world.config.node);
        let digest = fingerprint(&pods.iter().map(|it| &it.pod.meta.uid).collect::<Vec<_>>());
        let is_settled = placing.turn.held_for(&digest, SETTLED);
        if let Some(place) = self.find(&mut placing, digest)? {
            (self.bid.rank.0, self.bid.needs_homes_room) = (false, false);
            return self.follow(&mut placing, &place);
        }
        (self.bid.rank.0, self.bid.taking, self.bid.needs_homes_room) = (true, None, false);
        let count = |size| {
            format!(
                "{} of the {size} pods of its gang are there; to place them one by one, label them {}=none",
                pods.len(),
                marks::GANG
            )
        };
        let (first, rest) = match size.and_then(|size| pods.split_at_checked(size).ok_or_else(|| count(size)))
        {
            Ok(parts) => parts,
            Err(why) => {
                bid(placing.rebids, pods, Stake::None);
                let tells = placing.order.contains(own) && placing.turn.held_for(&"few", LINGER);
                return if tells { placing.say(pods, own, Answer::AwaitingGang, &why) } else { Ok(()) };
            }
        };
        bid(placing.rebids, rest, Stake::None);
        let this = std::cell::RefCell::new(self);
        placing.walk(
            first,
            |placing| this.borrow_mut().try_home(placing, first),
            |placing| this.borrow_mut().try_here(placing, first, is_settled),
        )
    }

    /// Where the gang's other pods are, if any has a place.
    fn find(&mut self, placing: &mut Placing, digest: u64) -> Flow<Option<Arc<str>>> {
        let (world, now, gang) = (&placing.here.world, placing.turn.now, self.gang);
        let order = placing.order;
        let in_order = |place: &Arc<str>| order.contains(place);
        if let Some(place) = self.pods.iter().filter_map(|pod| pod.pinned.clone()).find(in_order) {
            return Ok(Some(place));
        }
        match &self.bid.found {
            // Only a write to one of these pods could give the gang a place.
            Some((None, _, of)) if *of == digest => return Ok(None),
            Some((Some(place), at, _)) if in_order(place) && !placing.turn.reached(*at + FRESH) => {
                return Ok(Some(place.clone()));
            }
            _ => {}
        }
        placing.turn.based_on(&(digest, &self.bid.found));
        let members = Request::list(Side::Home, Kind::Pod, &gang.namespace, gang.query());
        let members = placing.turn.fetch(members)?;
        let is_live = |pod: &&Value| !is_terminating(pod) && !Phase::read(&pod["status"]).is_final();
        let is_member = |pod: &&Value| Gang::of(&gang.namespace, pod).is_some_and(|(its, _)| its == *gang);
        let place_of = |pod: &Value| match pod["spec"]["nodeName"].as_str() {
            Some(node) => Some(world.home.sibling_for(node).map_or(HOME.into(), Arc::clone)),
            None if !pod["spec"]["schedulingGates"].items().is_empty() => None,
            None => pod["metadata"]["annotations"][marks::PLACE].as_str().map(Arc::from),
        };
        let place = members["items"]
            .items()
            .iter()
            .filter(is_live)
            .filter(is_member)
            .filter_map(place_of)
            .find(in_order);
        self.bid.found = Some((place.clone(), now, digest));
        place.iter().for_each(|_| placing.turn.wake_at(now + FRESH));
        Ok(place)
    }

    fn follow(&mut self, placing: &mut Placing, place: &Arc<str>) -> Flow {
        let (pods, world) = (self.pods, placing.here.world);
        if *place != world.config.node {
            bid(placing.rebids, pods, Stake::None);
            let is_coming =
                **place == *HOME && pods.iter().any(|pod| pod.scheduling != Scheduling::TurnedAway);
            self.bid.taking = is_coming.then(|| place.clone());
            let held = pods.iter().find(|pod| pod.scheduling == Scheduling::Held).filter(|_| is_coming);
            return held.map_or(Ok(()), |pod| ungate(placing.turn, pod, Some(HOME)));
        }
        // Room that is kept is used, even if the node has been cordoned since: the rest of the gang is here.
        let is_kept =
            |pod: &Unbound| placing.here.reserver.is_some_and(|reserver| reserver.has_room_for(&pod.pod));
        world.remote_id().and(world.remote.twins.loaded())?;
        let (kept, rest): (Vec<&Unbound>, Vec<&Unbound>) = pods.iter().partition(|pod| is_kept(pod));
        bid(placing.rebids, &kept, Stake::Firm);
        self.bid.taking = kept.first().map(|_| place.clone());
        // All are ungated before any is bound, so that one that is pinned stays in every agent's sight.
        let (held, pinned): (Vec<&Unbound>, Vec<&Unbound>) =
            kept.iter().partition(|pod| pod.scheduling == Scheduling::Held);
        let mut flow = Ok(());
        let steps = held
            .into_iter()
            .chain(pinned)
            .map(|pod| (pod, true))
            .chain(rest.into_iter().map(|pod| (pod, false)));
        for (pod, is_kept) in steps {
            match if is_kept { placing.take(pod) } else { placing.try_here(pod) } {
                Err(Halt::Wait) => flow = Err(Halt::Wait),
                step => step?,
            }
        }
        flow
    }

    /// Whether another gang is taking room in `place`, and goes before this one.
    fn is_behind(&self, placing: &Placing, place: &str) -> bool {
        placing
            .here
            .world
            .node
            .bids
            .taking(place)
            .any(|(other, bid)| (bid.rank, other) < (self.bid.rank, self.gang) && other != self.gang)
    }

    /// Returns if there is no room for all at home.
    fn try_home(&mut self, placing: &mut Placing, pods: &[&Unbound]) -> Flow {
        // They came while no agent was up, so the scheduler has had them.
        if pods.iter().any(|pod| pod.scheduling != Scheduling::Held) {
            return pods
                .iter()
                .all(|pod| pod.scheduling != Scheduling::Undecided)
                .then_some(())
                .ok_or(Halt::Wait);
        }
        self.bid.needs_homes_room = true;
        let world = placing.here.world;
        let members: Vec<_> = pods.iter().map(|it| &it.pod).collect();
        if !patiently(PATIENCE, || home::fits(world.home, &members))? {
            let why = match members.iter().any(|pod| pod.has_devices) {
                true => "home cannot be asked whether it has the devices for a whole gang".into(),
                false => format!("home's nodes have no room for all {} pods of the gang", pods.len()),
            };
            return placing.say(self.pods, HOME, Answer::NoRoom, &why);
        }
        self.bid.taking = Some(HOME.into());
        // Every agent judges home, and in this time each has seen the gangs that go first.
        let uids: Vec<_> = self.pods.iter().map(|it| &it.pod.meta.uid).collect();
        let is_due = !self.is_behind(placing, HOME) && placing.turn.held_for(&(HOME, uids), SETTLED);
        ungate(placing.turn, pods.first().filter(|_| is_due).ok_or(Halt::Wait)?, Some(HOME))
    }

    /// Returns if there is no room for all here.
    fn try_here(&mut self, placing: &mut Placing, pods: &[&Unbound], is_settled: bool) -> Flow {
        let (world, first) = (placing.here.world, pods.first().ok_or(Halt::Wait)?);
        let own = &world.config.node;
        let running =
            || patiently(PATIENCE, || world.node.pods.values().filter(|pod| !pod.phase.is_final()).count());
        let has_said_no = Answer::of(first, own).is_some_and(Answer::is_no);
        let pause = ((world.time(placing.turn) - first.pod.created) / 4).clamp(PAUSES[0], PAUSES[1]);
        if self.bid.failed.is_some_and(|(at, then)| {
            has_said_no
                && running() >= then
                && !placing.is_invited(first, at)
                && !placing.turn.reached(at + pause)
        }) {
            bid(placing.rebids, pods, Stake::Paused);
            return Ok(());
        }
        if self.is_behind(placing, own) {
            bid(placing.rebids, pods, Stake::Paused);
            (has_said_no || placing.turn.held_for(&"behind", QUEUEING)).then_some(()).ok_or(Halt::Wait)?;
            return if has_said_no {
                Ok(())
            } else {
                placing.say(
                    self.pods,
                    own,
                    Answer::NoRoom,
                    "another gang is taking room there, and goes first",
                )
            };
        }
        let verdict = if let Some(obstacle) = placing.obstacle(pods)? {
            obstacle
        } else {
            self.bid.taking = Some(own.clone());
            placing.reserve(pods, true)?
        };
        let (Verdict::Cannot(answer, why) | Verdict::Failed(answer, why)) = &verdict else {
            return if is_settled { placing.take(first) } else { Err(Halt::Wait) };
        };
        placing.forget_rounds(pods, true);
        // The room is given up only once every pod says why, or a later turn would not know.
        placing.say(self.pods, own, *answer, &format!("for the whole gang of {}: {why}", pods.len()))?;
        let has_asked = matches!(verdict, Verdict::Failed(..));
        bid(placing.rebids, pods, if has_asked { Stake::Paused } else { answer.unasked() });
        (self.bid.taking, self.bid.failed) = (None, has_asked.then(|| (placing.turn.now, running())));
        Ok(())
    }
}
