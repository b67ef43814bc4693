//! The reasons that only a machine can have, and how a proof is carried out on one.

use std::time::Duration;

use serde_json::Value;

use super::{Deletion, Proof, Searched, Survey, same_cluster};
use crate::api::{Kind, Request, Side, Verb};
use crate::engine::{Flow, Halt, Turn};
use crate::guest::protocol::{Order, Report, pod_of};
use crate::lifecycle::OVERDUE;
use crate::machines::fleet::Entry;
use crate::machines::{Settings, State, pool, summary};
use crate::object::{Class, HomePod, Key, Meta, Twin};
use crate::unpeer::Mode;
use crate::world::World;

impl Proof {
    fn machine(entry: &Entry, reason: &'static str) -> Self {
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
        let verb = Verb::Delete(Deletion { options: Value::Null, reason: self.reason });
        Request { side: Side::Remote, kind: Kind::Machine, key: Key::global(self.of.uid.clone()), verb }
    }

    /// A machine has no version, so the order holds for the claim and the gate that `report` shows.
    pub fn stop(&self, guest: &Key, report: &Report, grace: Option<u64>) -> Request {
        let (pod, gated) =
            (report.claim.as_ref().and_then(pod_of).map(Into::into), self.versioned && !report.allowed);
        Request::order(guest, &Order::Stop { pod, grace: grace.map(|grace| grace.max(1)), gated })
    }

    /// Only for [`Proof::stop`], which a guest refuses if a pod has claimed it meanwhile.
    pub fn surplus(entry: &Entry) -> Self {
        Self::machine(entry, "the warm pool has no use for it")
    }

    pub fn logs_kept(pod: &HomePod, twin: &Twin) -> Option<Self> {
        (twin.pod_uid == pod.meta.uid && pod.phase.is_final() && twin.phase.is_final())
            .then(|| Self::twin(twin, "its pod has finished, and the time for reading its logs is over"))
    }

    pub fn spoilt(pod: &HomePod, twin: &Twin, entry: &Entry) -> Option<Self> {
        let is_unrecorded = pod.record().is_some_and(|record| record.uid.is_none());
        (twin.pod_uid == pod.meta.uid
            && is_unrecorded
            && twin.phase.is_final()
            && entry.allowed() != Some(true))
        .then(|| Self::twin(twin, "it ended before its pod began"))
    }

    /// Nothing runs on it, or ever will. Only another proof makes a guest stop.
    pub fn machine_spent(world: &World, turn: &mut Turn, entry: &Entry) -> Flow<Option<Self>> {
        let (report, id) = (entry.report.as_deref(), entry.id());
        let is_overdue = |turn: &mut Turn, grace| {
            turn.held_for(&"stop", Duration::from_secs(grace).saturating_add(OVERDUE))
        };
        let is_condemned = world.last_known_node().is_some_and(|node| {
            summary::condemns(&node.whole, id) || (entry.silent && node.unpeering == Some(Mode::Drain))
        });
        let reason = match report.and_then(|report| Some((report.stop?, report.gone))) {
            Some((_, true)) => "its guest has stopped, as it was told to",
            Some((grace, false)) if is_overdue(turn, grace) => {
                "its guest was told to stop, and the grace period is over"
            }
            None if entry.marks().is_none() && (entry.machine.state == State::Stopped || is_condemned) => {
                // Tags may lag, but no machine runs a pod that has not recorded it.
                world.pods.loaded()?;
                let mut records = world.pods.values().filter_map(|pod| pod.record());
                match records.any(|record| record.uid.as_ref() == Some(id)) {
                    true => return Ok(None),
                    false if is_condemned => "it does not answer, and the operator said to delete it",
                    false => "it lost its power while it was warm",
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(Self::machine(entry, reason)))
    }
}

impl Survey {
    /// A driver has no consistent read. But what the fleet knows only grows, so it is enough that it knows
    /// of every machine that the record names.
    pub(super) fn of_machines(
        world: &World,
        turn: &mut Turn,
        settings: &Settings,
        pod: &HomePod,
    ) -> Flow<Self> {
        let (twins, recorded) = (world.twins_of(pod)?, pod.record().and_then(|record| record.uid.as_ref()));
        let mut estranged = false;
        for id in pool::named_by(pod) {
            let (entry, is_recorded) = (world.fleet.get(id).ok_or(Halt::Wait)?, recorded == Some(id));
            estranged |= is_recorded && entry.estranged && entry.machine.state != State::Gone;
            let is_unclear =
                entry.marks().is_none() && entry.machine.state != State::Gone && !entry.estranged;
            match entry.guest() {
                // The answer is filed before the next turn.
                Some((guest, report)) if !report.allowed => {
                    drop(turn.read(Request::get(Side::Remote, Kind::Guest, &guest))?)
                }
                // A claim that no tag shows has started nothing, but a recorded machine's tags may only lag.
                // One that has lost its power is about to be terminated, and so is worth the wait.
                None if is_unclear
                    && (is_recorded || !entry.is_powered() || !entry.silent)
                    && !turn.held_for(&id, settings.settle) =>
                {
                    return Err(Halt::Wait);
                }
                _ => estranged |= is_unclear && is_recorded && entry.is_powered() && entry.report.is_none(),
            }
        }
        // Its record was lost, so only a listing can lead to the machine that it ran on.
        if pod.class == Class::RunOnce && pod.started && recorded.is_none() && !pod.phase.is_final() {
            let entries = || twins.iter().filter_map(|twin| world.fleet.get(&twin.meta.uid));
            let is_found = entries().any(|entry| entry.allowed() == Some(true));
            if !is_found
                && (!turn.held_for(&"listing", settings.settle)
                    || entries().any(|entry| entry.is_powered() && entry.report.is_none()))
            {
                return Err(Halt::Wait);
            }
        }
        same_cluster(world, turn, Side::Remote, world.remote_id()?)?;
        Ok(Self { twins, name_taken: false, estranged, searched: Searched::Fleet })
    }
}
