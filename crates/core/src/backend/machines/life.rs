//! The steps of a pod's life that differ when its twin is a machine.
//!
//! An attempt is recorded, then made. Its machine is recorded once a listing shows it as this pod's and its
//! guest answers, and only a recorded machine is allowed to start the pod.

use std::sync::Arc;
use std::time::Duration;

use super::{Machines, care, mounts, policies, pool, twin};
use crate::api::{
    Attempt, Cause, Json, Key, Kind, Meta, Query, Record, Recorded, Request, Side, fingerprint, marks,
};
use crate::config::Readiness;
use crate::engine::{Flow, Halt, Note, Turn, patiently};
use crate::guest::events;
use crate::guest::protocol::Order;
use crate::model::fleet::{Entry, Launch, OnFleet, Room, catalogue, plan};
use crate::model::{Class, Supply, Twin, fleet};
use crate::pod::{Contact, Life, SETTLING, Status, TwinBackend};
use crate::proof::{Proof, Survey};
use crate::spec::EPHEMERAL;

/// How soon a lingering machine yields to a pod that waits for room.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

impl TwinBackend for Machines {
    fn obtain(&self, life: &mut Life, record: &Record, twins: Vec<Arc<Twin>>) -> Flow {
        let machines = || twins.iter().filter_map(|twin| Some((twin, self.fleet.get(&twin.meta.uid)?)));

        // One that was allowed and is not recorded means that home was restored, or the record edited.
        // With no attempt on record either, one that can no longer be asked may have been allowed.
        let may_have_run = |twin: &Twin| record.attempts == 0 && twin.phase.is_final();
        let allowed = machines()
            .find(|(twin, entry)| entry.allowed().unwrap_or(may_have_run(twin)) && life.serves(twin));
        let unheard = machines().find(|(twin, entry)| twin.is_viable() && entry.allowed().is_none());
        let waiting = machines().find(|(twin, entry)| twin.is_viable() && entry.allowed() == Some(false));
        match (allowed, waiting.filter(|_| unheard.is_none() || life.pod.class == Class::Movable), unheard) {
            (Some((twin, _)), ..) => life.follow(record, twin, &twins),
            (_, Some((twin, entry)), _) if entry.listed && entry.is_tagged() => {
                life.follow(record, twin, &twins)
            }
            (_, Some((_, entry)), _) | (.., Some((_, entry))) => {
                let (id, kind) = (entry.id(), &entry.machine.kind);
                if life.turn.held_for(&("boot", id), care::BOOT) {
                    let message = format!(
                        "machine {id} does not answer; check its console, and that the agent can reach it"
                    );
                    return life.wait("GuestSilent", message);
                }
                announce(life, "MachineStarting", format!("machine {id}, of type {kind}, is starting"))
            }
            _ => {
                let pod = life.pod;
                if plan::has_unrecorded_run(pod) {
                    self.survey(life, &record.place())?;
                }
                life.make_way(record, &twins, |twin| {
                    Proof::spoilt(pod, twin, self.fleet.get(&twin.meta.uid)?)
                })?;
                attempt(&self.on(&life.world), life, record)
            }
        }
    }

    /// Lets the recorded machine start, once no other can be running the same pod.
    fn ungate(&self, life: &mut Life, twin: &Twin, twins: &[Arc<Twin>]) -> Flow {
        let entry = self.fleet.get(&twin.meta.uid).ok_or(Halt::Wait)?;
        let may_run = |other: &Entry| other.id() != entry.id() && other.allowed() != Some(false);
        let has_rival = life.pod.class != Class::Movable
            && twins.iter().filter_map(|twin| self.fleet.get(&twin.meta.uid)).any(may_run);
        let is_due = !has_rival && entry.listed && entry.is_tagged();
        let Some((guest, _)) = entry.guest().filter(|(_, said)| said.claim.is_some() && is_due) else {
            return Ok(());
        };
        if policies::confirm(life.turn, life.pod)?.is_some() {
            life.turn.wake_at(life.turn.now + LOOK_AGAIN);
            return Ok(());
        }
        life.turn.attempt(Request::order(&guest, &Order::Allow { pod: life.pod.meta.uid.to_string() }), None)
    }

    fn survey(&self, life: &mut Life, _: &Key) -> Flow<Survey> {
        Survey::of_machines(&self.on(&life.world), life.turn, life.pod)
    }

    fn delete(&self, turn: &mut Turn, twin: &Twin, proof: &Proof, grace: Option<u64>, note: Note) -> Flow {
        care::stop(turn, self.fleet.get(&twin.meta.uid).ok_or(Halt::Wait)?, proof, grace, note)
    }

    fn last_survey(&self, life: &mut Life, place: &Key) -> Flow<Survey> {
        close_attempt(&self.on(&life.world), life)?;
        self.survey(life, place)
    }

    /// News of machines comes in no order, so that of a new one may be ahead of the record that names it.
    fn discard(&self, life: &mut Life, twin: &Twin, proof: &Proof) -> Flow {
        let key = &life.pod.meta.key;
        let own = Request::list(Side::Home, Kind::Pod, &key.namespace, Query::named(&key.name).metadata());
        let list = life.turn.fetch(own)?;
        let stored = list["items"][0]["metadata"]["annotations"][marks::RECORD].text();
        if Recorded::read(stored, &life.pod.meta.uid) != life.pod.recorded {
            return life.turn.retry_soon();
        }
        life.delete(twin, proof, None)
    }

    /// A finished pod keeps its machine for a while, and leaves a warm one that it only chose to others.
    fn finish(&self, life: &mut Life, twins: &[Arc<Twin>]) -> Flow {
        let world = &self.on(&life.world);
        // A guest that has not been heard yet may well have finished too.
        let is_unheard =
            |twin: &Twin| world.fleet.get(&twin.meta.uid).is_some_and(|it| it.is_blind() && !it.silent);
        for twin in twins.iter().filter(|twin| !is_unheard(twin)) {
            let lingered = || patiently(LOOK_AGAIN, || Proof::logs_kept(world, life.turn, life.pod, twin));
            if let Some(proof) = Proof::home_pod_finished(life.pod, twin).or_else(lingered) {
                life.delete(twin, &proof, None)?;
            }
        }
        let is_claim = |record: &&Record| matches!(record.attempt.as_deref(), Some(Attempt::Claim(_)));
        let Some(record) = life.pod.record().filter(is_claim).filter(|_| twins.is_empty()) else {
            return Ok(());
        };
        life.turn.attempt(life.recording(Record { attempt: None, ..record.clone() }), None)
    }

    fn mirror(&self, life: &Life, status: &mut Status, twin: &Twin, record: Option<&Record>) {
        let world = &self.on(&life.world);
        let Some(entry) = self.fleet.get(&twin.meta.uid) else {
            return status.mirror(twin, record, world.config);
        };
        let is_blind = entry.is_blind() && !twin.phase.is_final();
        let message = format!("the guest of machine {} gives no status; the pod is held", entry.id());
        let silence = (is_blind && entry.silent).then_some(("GuestSilent", message.as_str()));
        status.caveat(marks::GUEST_REACHABLE, silence);
        match silence.filter(|_| life.policy().is_ok_and(|policy| policy.readiness == Readiness::Unready)) {
            Some(why) => status.set("Ready", false, why),
            None if is_blind => status.derive_ready(),
            None => status.mirror(twin, record, world.config),
        }
        let is_warned = entry.machine.notice.is_some();
        let (reason, message) = twin::loss(entry);
        status.warn_of_disruption(is_warned.then_some((reason, &*message)), &twin::NOTICES);
        let Some(report) = &entry.report else { return };
        let policy = policies::restricting(world, life.pod).ok();
        let supplies =
            [&world.fleet.deliveries, &world.fleet.mounts].map(|table| table.get(&life.pod.meta.key));
        match (&policy, supplies.into_iter().flatten().find(|supply| **supply != Supply::Ready)) {
            (Some(policy), _) if report.started => {
                let message = policy.as_ref().filter(|_| twin.is_viable()).map(unenforced);
                status.caveat(marks::POLICY_ENFORCED, message.as_deref().map(|why| ("NotEnforced", why)));
            }
            (Some(Some(policy)), _) => status.explain(("NotOffloaded", &policies::refusal(policy))),
            (_, Some(Supply::Blocked(why))) if !report.started => status.explain(("AwaitingDependency", why)),
            _ => {}
        }
    }

    /// Stops a pod whose machine is to go, and says what its kubelet has said or leaves undone. Every other edit is in the next delivery.
    fn follow_edits(&self, life: &mut Life, status: &Status, twin: &Twin) -> Flow {
        let pod = life.pod;
        if let Some((proof, grace)) = Proof::doomed(&self.on(&life.world), life.turn, pod, twin) {
            life.delete(twin, &proof, Some(grace))?;
        }
        let report = self.fleet.get(&twin.meta.uid).and_then(|entry| entry.report.as_deref());
        for (reason, message) in report.into_iter().flat_map(|report| events::vetted(&report.events)) {
            life.turn.tell(life.warning(reason, message));
        }
        if let Ok(Some(policy)) = policies::restricting(&self.on(&life.world), pod)
            && pod.started
        {
            life.turn.tell(life.warning("NotEnforced", unenforced(&policy)));
            let message = format!("pod {} runs on a machine, where nothing enforces it", pod.meta.key.name);
            life.turn.warn(Kind::NetworkPolicy, &policy, "NotEnforced", message);
        }
        if !status.outline[EPHEMERAL].items().is_empty() {
            let message = "a pod on a machine cannot have ephemeral containers";
            life.turn.tell(life.warning("NotOffloaded", message));
        }
        Ok(())
    }

    fn loss(&self, uid: &str) -> Option<(&'static str, String)> {
        self.fleet.get(uid).map(twin::loss)
    }

    fn contact(&self, twin: &Twin) -> Option<Contact> {
        self.fleet.get(&twin.meta.uid).map(|entry| Contact {
            address: entry.machine.guest(),
            is_heard: entry.is_powered() && entry.report.is_some() && !entry.silent,
            is_blind: entry.is_blind(),
            takes_orders: entry.guest().is_some(),
        })
    }

    fn has_contacts(&self) -> bool {
        !self.filed.is_empty()
    }
}

/// A policy is no reason to end a pod's work, so that is left to the pod's owner.
fn unenforced(policy: &Meta) -> String {
    format!(
        "the pod was running before NetworkPolicy {:?} applied to it, and nothing enforces that on a machine; \
         delete the pod to stop its traffic",
        policy.key.name
    )
}

/// For a pod with no machine: makes the attempt that is on record, or records the next.
fn attempt(world: &OnFleet, life: &mut Life, record: &Record) -> Flow {
    let pod = life.pod;
    let suiting = world.suiting(pod)?.or_else(|why| life.wait("NotOffloaded", why))?;
    let unknown = "home's NetworkPolicies are not known yet; see `holdfast doctor`";
    let policy = policies::restricting(world, pod);
    if let Some(policy) = policy.or_else(|_| life.wait_quietly("AwaitingDependency", unknown.into()))? {
        return life.wait("NotOffloaded", policies::refusal(&policy));
    }
    life.turn.keep_setbacks();
    let mut candidates = catalogue::candidates(world.settings, &suiting, &pod.meta.uid);
    let volumes = mounts::volumes(world, pod)?.unwrap_or_default();
    let subnet = mounts::subnet(&volumes);
    candidates.retain(|shape| subnet.is_none_or(|subnet| shape.subnet == subnet));
    if let Some(subnet) = subnet.filter(|_| candidates.is_empty()) {
        return life.wait(
            "NotOffloaded",
            format!("its disks are in {subnet}, where the agent launches no machine any more"),
        );
    }
    // The guest of an earlier release mounts no disk.
    let takes_disks = |entry: &Entry| {
        volumes.is_empty()
            || (entry.report.as_ref().is_none_or(|report| report.disks.is_some())
                && subnet.is_none_or(|subnet| entry.machine.subnet == subnet))
    };
    let token = Launch::token(&pod.meta.uid, record.attempts);
    // Whoever can edit the pod can edit its record, so an attempt counts only if it could be chosen now.
    let is_condemned =
        |id: &str| world.node.last_known().is_some_and(|node| fleet::condemns(&node.whole, id));
    let is_free = |entry: &&Entry| {
        entry.is_warm()
            && !entry.silent
            && entry.machine.is_among(&candidates)
            && !is_condemned(entry.id())
            && takes_disks(entry)
    };
    let mut tried = None;
    match (record.attempt.as_deref(), world.fleet.launched(&token)) {
        (Some(Attempt::Claim(id)), _) => {
            if let Some(entry) = Some(world.fleet.get(id).ok_or(Halt::Wait)?).filter(is_free) {
                let (guest, _) = entry.guest().ok_or(Halt::Wait)?;
                let claim = Order::Claim { marks: pod.machine_marks(pod.meta.version) };
                return life.turn.write(Request::order(&guest, &claim), None);
            }
        }
        (Some(Attempt::Launch { shape, .. }), Some(entry)) => {
            if !life.turn.held_for(&token, pool::RELAUNCH_PAUSE) {
                let message = format!("machine {} ended before its pod began", entry.id());
                return life.wait_quietly("AwaitingOldTwin", message);
            }
            tried = Some(shape);
        }
        (Some(Attempt::Launch { shape, version }), None) if candidates.contains(shape) => {
            if let Some(trouble) = life.turn.trouble() {
                life.state("RemoteRefused", trouble)?;
            }
            let request = Launch::request(world.config, token.clone(), shape, pod.machine_marks(*version));
            if !world.fleet.has_room(world.settings, &request) {
                return await_room(world, life, &plan::room_to_record(world, &token));
            }
            pool::launch(world, life.turn, request)?;
            tried = Some(shape);
        }
        _ => {}
    }
    let taken = plan::named(world);
    let warm = world.fleet.entries().filter(is_free).filter(|entry| !taken.contains(entry.id()));
    // A booted one first. The hash keeps pods that come together from all choosing the same.
    let warm = warm.min_by_key(|entry| {
        (entry.guest().is_none_or(|(_, said)| !said.ready), fingerprint(&(entry.id(), &token)))
    });
    let supply = world.fleet.deliveries.get(&pod.meta.key).ok_or(Halt::Wait)?;
    let room = plan::room_to_record(world, &token);
    let fitting: Vec<_> = candidates.iter().filter(|shape| room.fits(&shape.kind)).cloned().collect();
    let attempt = match (supply, warm, catalogue::after(&fitting, tried)) {
        (Supply::Ready, Some(entry), _) => Attempt::Claim(entry.id().clone()),
        (Supply::Ready, _, Some(shape)) => {
            Attempt::Launch { shape: shape.clone(), version: pod.meta.version }
        }
        // An attempt that is over must not keep others from its room.
        _ if record.attempt.is_some() => {
            return life.record(Record { attempt: None, ..record.clone() });
        }
        _ => return await_room(world, life, &room),
    };
    let next =
        Record { attempts: record.attempts.wrapping_add(1), attempt: Some(attempt.into()), ..record.clone() };
    life.record(next)
}

/// No room is made for a pod that lacks something else, so that is its reason.
fn await_room(world: &OnFleet, life: &mut Life, room: &Room) -> Flow {
    if let Some(Supply::Blocked(why)) = world.fleet.deliveries.get(&life.pod.meta.key) {
        return life.wait_quietly("AwaitingDependency", why.clone());
    }
    life.turn.wake_at(life.turn.now + LOOK_AGAIN);
    life.wait_quietly("MachineCap", room.refusal())
}

/// A launch whose reply was lost may have made a machine that no listing shows yet. Only a repeat can tell.
fn close_attempt(world: &OnFleet, life: &mut Life) -> Flow {
    let pod = life.pod;
    let Some(record) = pod.record() else { return Ok(()) };
    let token = Launch::token(&pod.meta.uid, record.attempts);
    let Some(Attempt::Launch { shape, version }) = record.attempt.as_deref() else { return Ok(()) };
    if world.fleet.launched(&token).is_some() || world.has_caught_up(life.turn, &token) {
        return Ok(());
    }
    let candidates =
        catalogue::candidates(world.settings, &world.suiting(pod)?.unwrap_or_default(), &pod.meta.uid);
    if !candidates.contains(shape) {
        return Ok(());
    }
    let request = Launch::request(world.config, token, shape, pod.machine_marks(*version));
    // A repeat might pass a cap, which leaves only the listing.
    world.fleet.has_room(world.settings, &request).then_some(()).ok_or(Halt::Wait)?;
    match life.turn.refusal_of(&request).map(|why| why.cause) {
        // Then no earlier launch with this token can have made a machine either.
        Some(Cause::OutOfRoom | Cause::InvalidLaunch) => Ok(()),
        _ => life.turn.write(request, None),
    }
}

/// Says why there is no twin yet, when that is no cause for alarm.
fn announce(life: &mut Life, reason: &'static str, message: String) -> Flow {
    if life.turn.held_for(&reason, SETTLING) {
        let mut status = life.status();
        status.explain((reason, &message));
        life.show(&status, None, None)?;
    }
    Err(Halt::Wait)
}
