//! The reasons that only a machine can have, and how a proof is carried out on one.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Proof, Survey, same_cluster};
use crate::api::{
    Json, Key, Kind, Meta, Query, Reason, Record, Recorded, Request, Side, Timestamp, Verb, marks,
};
use crate::engine::{Flow, Halt, Turn};
use crate::guest::protocol::{Order, Report, pod_of};
use crate::model::fleet::{Entry, OnFleet, State, condemns, plan};
use crate::model::{HomePod, Mode, Node, OVERDUE, Twin};

/// How long a warm machine must be spare before it is surplus.
const CLAIM_TIME: Duration = Duration::from_secs(5);
/// How long before its grace period would just fit a pod is stopped, whose machine is to go.
const LEAD: Duration = Duration::from_secs(600);
/// For a guest to flush its disks and say how its pod has ended.
const LAST_WORDS: Duration = Duration::from_secs(10);
/// The end of a record is no news of its machine.
const LOOK_AGAIN: Duration = Duration::from_secs(15);

impl Proof {
    fn machine(entry: &Entry, reason: Reason) -> Self {
        let of = Meta {
            key: Key::global(entry.id().clone()),
            uid: entry.id().clone(),
            version: 0,
            terminating: false,
        };
        Self::new(Side::Remote, Kind::Machine, &of, reason)
    }

    /// Whether it holds whatever becomes of its object.
    pub fn is_lasting(&self) -> bool {
        !self.versioned
    }

    pub fn terminate(&self) -> Request {
        let verb = Verb::Delete(self.deletion(Value::Null));
        Request { side: Side::Remote, kind: Kind::Machine, key: Key::global(self.of.uid.clone()), verb }
    }

    /// A machine has no version, so the order holds for the claim and the gate that `report` shows.
    pub fn stop(&self, guest: &Key, report: &Report, grace: Option<u64>) -> Request {
        let (pod, gated) =
            (report.claim.as_ref().and_then(pod_of).map(Into::into), self.versioned && !report.allowed);
        let options = json!(Order::Stop { pod, grace: grace.map(|grace| grace.max(1)), gated });
        let verb = Verb::Delete(self.deletion(options));
        Request { side: Side::Remote, kind: Kind::Guest, key: guest.clone(), verb }
    }

    /// Only for [`Proof::stop`], which a guest refuses if a pod has claimed it meanwhile.
    pub fn surplus(world: &OnFleet, turn: &mut Turn, entry: &Entry) -> Flow<Option<Self>> {
        let id = entry.id();
        let is_spare = plan::Plan::of(world)?.spare.iter().any(|spare| spare.id() == id);
        let is_leaving = world.node.is_unpeering();
        // A pod that has just come may be about to claim it.
        if !is_spare
            || entry.guest().is_none()
            || !(is_leaving || turn.held_for(&("surplus", id), CLAIM_TIME))
        {
            return Ok(None);
        }
        let is_named = is_on_record(world, turn, id, |record| plan::named_in(record).any(|it| it == id))?;
        Ok((!is_named).then(|| Self::machine(entry, Reason::Surplus)))
    }

    /// A finished pod keeps its machine for a while, for its logs, but not at another pod's cost.
    pub fn logs_kept(world: &OnFleet, turn: &mut Turn, pod: &HomePod, twin: &Twin) -> Option<Self> {
        let reason = match () {
            () if twin.pod_uid != pod.meta.uid || !pod.phase.is_final() || !twin.phase.is_final() => {
                return None;
            }
            () if turn.held_for(&("linger", &twin.meta.uid), world.settings.linger) => Reason::LogsExpired,
            () if plan::must_yield(world, pod, &twin.meta.uid) => Reason::RoomNeeded,
            () if world.node.is_unpeering() => Reason::FinishedWhileUnpeering,
            () => return None,
        };
        Some(Self::twin(twin, reason))
    }

    /// With the grace period that is left. A pod goes on for as long as it safely can, since it may finish.
    pub fn doomed(world: &OnFleet, turn: &mut Turn, pod: &HomePod, twin: &Twin) -> Option<(Self, u64)> {
        let notice =
            world.fleet.get(&twin.meta.uid)?.machine.notice.filter(|_| twin.pod_uid == pod.meta.uid)?;
        let grace =
            Duration::from_secs(pod.spec.unpack()["terminationGracePeriodSeconds"].as_u64().unwrap_or(30));
        let left = Timestamp(notice.at) - world.time(turn);
        let is_due = turn.reached(turn.now + left.saturating_sub(grace.saturating_add(LEAD)));
        let proof = Self { versioned: false, ..Self::twin(twin, Reason::MachineDoomed) };
        is_due.then(|| (proof, grace.min(left.saturating_sub(LAST_WORDS)).as_secs()))
    }

    /// Only a recorded machine is allowed to start, so that counts where its guest was never heard.
    pub fn spoilt(pod: &HomePod, twin: &Twin, entry: &Entry) -> Option<Self> {
        let is_own = twin.pod_uid == pod.meta.uid && *entry.id() == twin.meta.uid;
        let is_unrecorded = pod.record().is_some_and(|record| record.uid.is_none());
        (is_own && twin.phase.is_final() && is_unrecorded && !pod.started && entry.allowed() != Some(true))
            .then(|| Self::twin(twin, Reason::Spoilt))
    }

    /// Nothing runs on it, or ever will. Only another proof makes a guest stop.
    pub fn machine_spent(world: &OnFleet, turn: &mut Turn, entry: &Entry) -> Flow<Option<Self>> {
        let (report, id) = (entry.report.as_deref(), entry.id());
        let is_overdue = |turn: &mut Turn, grace| {
            turn.held_for(&"stop", Duration::from_secs(grace).saturating_add(OVERDUE))
        };
        let is_condemned = |node: &Node| {
            condemns(&node.whole, id) || (entry.silent && node.standing.unpeering == Some(Mode::Drain))
        };
        let reason = match report.and_then(|report| Some((report.stop?, report.gone))) {
            Some((_, true)) => Reason::GuestStopped,
            Some((grace, false)) if is_overdue(turn, grace) => Reason::GraceOver,
            Some(_) => return Ok(None),
            None if entry.marks().is_some() => return Ok(None),
            None if entry.machine.state == State::Stopped => Reason::PowerLost,
            None if world.node.last_known().is_some_and(|node| is_condemned(node)) => {
                // The operator can take that word back.
                let node = turn.read(Request::get(Side::Home, Kind::Node, &world.node_key()))?;
                if !node.is_some_and(|node| is_condemned(&Node::read(&node))) {
                    return turn.retry_soon();
                }
                Reason::MachineCondemned
            }
            None => return Ok(None),
        };
        // Tags may lag, but no machine runs a pod that has not recorded it.
        let is_told = report.is_some_and(|report| report.stop.is_some());
        if !is_told && is_on_record(world, turn, id, |record| record.uid.as_ref() == Some(id))? {
            return Ok(None);
        }
        Ok(Some(Self::machine(entry, reason)))
    }
}

/// Whether a pod's record `names` this machine. Only a consistent read of the right cluster says that none does.
fn is_on_record(world: &OnFleet, turn: &mut Turn, id: &str, names: impl Fn(&Record) -> bool) -> Flow<bool> {
    let mut is_named = world.node.pods.values().filter_map(|pod| pod.record()).any(&names);
    if !is_named {
        let query = Query::on_node(&world.config.node).metadata();
        is_named =
            turn.fetch(Request::list(Side::Home, Kind::Pod, "", query))?["items"].items().iter().any(|pod| {
                let stored = pod["metadata"]["annotations"][marks::RECORD].text();
                match Recorded::read(stored, pod["metadata"]["uid"].text()) {
                    Recorded::Yes(record) => names(&record),
                    Recorded::Newer(_) => stored.contains(id),
                    Recorded::No => false,
                }
            });
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
    }
    if is_named {
        turn.wake_at(turn.now + LOOK_AGAIN);
    }
    Ok(is_named)
}

impl Survey {
    /// A driver has no consistent read. But what the fleet knows only grows, so it is enough that it knows
    /// of every machine that the record names.
    pub fn of_machines(world: &OnFleet, turn: &mut Turn, pod: &HomePod) -> Flow<Self> {
        let (twins, recorded) = (world.twins_of(pod)?, pod.record().and_then(|record| record.uid.as_ref()));
        let mut estranged = false;
        for id in plan::named_by(pod) {
            let (entry, is_recorded) = (world.fleet.get(id).ok_or(Halt::Wait)?, recorded == Some(id));
            estranged |= is_recorded && entry.estranged && entry.machine.state != State::Gone;
            let is_unclear =
                entry.marks().is_none() && entry.machine.state != State::Gone && !entry.estranged;
            match entry.guest() {
                // The answer is filed before the next turn.
                Some((guest, report)) if !report.allowed => {
                    drop(turn.read(Request::get(Side::Remote, Kind::Guest, &guest))?)
                }
                // The pod has started, so its guest's last word is from before that.
                None if is_recorded
                    && pod.started
                    && !pod.meta.terminating
                    && entry.is_powered()
                    && entry.allowed() == Some(false) =>
                {
                    return Err(Halt::Wait);
                }
                // Its tags may only lag.
                None if is_unclear && !world.has_caught_up(turn, &id) => return Err(Halt::Wait),
                _ => estranged |= is_unclear && is_recorded && entry.is_powered() && entry.report.is_none(),
            }
        }
        // Its record was lost, so only a listing can lead to the machine that it ran on.
        if plan::has_unrecorded_run(pod) {
            let entries = || twins.iter().filter_map(|twin| world.fleet.get(&twin.meta.uid));
            let is_found = entries().any(|entry| entry.allowed() == Some(true));
            if !is_found
                && (!world.has_caught_up(turn, &"listing")
                    || entries().any(|entry| entry.is_powered() && entry.report.is_none()))
            {
                return Err(Halt::Wait);
            }
        }
        same_cluster(world, turn, Side::Remote, world.remote_id()?)?;
        Ok(Self::everywhere(twins, estranged))
    }
}
