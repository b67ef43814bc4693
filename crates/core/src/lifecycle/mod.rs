//! The life of one home pod. It is decided from the objects alone, so a restart changes nothing.

mod daemon;
mod edits;
mod machine;
mod partition;
mod start;
pub mod teardown;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use crate::api::{Kind, Patch, Request, Side};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::json::Json;
use crate::link;
use crate::machines::{self, care};
use crate::network::path;
use crate::object::{Class, HomePod, Key, Phase, Record, Recorded, Twin};
use crate::policy::Readiness;
use crate::proof::{Proof, Survey};
use crate::status::{PARTIAL_NAMES, Status, TWIN_LOST};
use crate::translate;
use crate::world::{Subject, Supply, World};

/// Passing states are not worth a write unless they last this long.
const SETTLING: Duration = Duration::from_secs(1);
/// A twin that no node has taken up yet has nothing to show, and a write for each would slow a busy remote's home.
const QUEUEING: Duration = Duration::from_secs(60);
/// How long past its grace period a terminating twin counts as stuck.
pub const OVERDUE: Duration = Duration::from_secs(15);

pub fn is_stuck(turn: &mut Turn, twin: &Twin) -> bool {
    let grace = Duration::from_secs(twin.grace.map_or(0, |grace| grace.seconds));
    twin.meta.terminating && turn.held_for(&("stuck", &twin.meta.uid), grace.saturating_add(OVERDUE))
}

pub fn decide(world: &World, turn: &mut Turn, key: &Key) -> Flow {
    let Some(pod) = world.pods.get(key).known()? else { return Ok(()) };
    // A read made before the record last changed says nothing about the twin that it names now.
    turn.based_on(&(&pod.meta.uid, &pod.recorded, pod.meta.terminating || pod.started, pod.meta.terminating));
    let mut life = Life { world, turn, pod };
    if let Recorded::Newer(format) = pod.recorded {
        return life.leave_alone(format!("its record has format {format}, which needs a newer holdfast"));
    }
    if pod.handed_over {
        return Ok(());
    }
    if pod.meta.terminating {
        life.release_if_out_of_service()?;
    }
    if translate::fields::is_needless(&world.config, pod) {
        return life.excuse();
    }
    life.complain();
    if matches!(world.remote.link.state, link::State::Down { .. }) {
        return life.ride_out();
    }
    let remote = world.remote_id()?;
    if let Some(record) = pod.record().filter(|record| record.remote != *remote) {
        return life.leave_alone(format!(
            "its twin is on cluster {}, but the remote is cluster {remote}",
            record.remote
        ));
    }
    life.report_barred()?;
    let twins = world.twins_of(pod)?;
    match pod.record() {
        _ if pod.meta.terminating => life.tear_down(&twins),
        _ if pod.phase.is_final() => life.stop_twins(&twins),
        None => life.take(&twins),
        Some(record) => life.run(record, twins),
    }
}

/// One turn in the life of one pod.
struct Life<'a> {
    world: &'a World,
    turn: &'a mut Turn,
    pod: &'a HomePod,
}

impl<'a> Life<'a> {
    fn run(&mut self, record: &Record, mut twins: Vec<Arc<Twin>>) -> Flow {
        if self.pod.evictable {
            self.turn.attempt(self.recording(record.clone()), None)?;
        }
        let recorded = |twins: &[Arc<Twin>]| {
            twins.iter().find(|twin| Some(&twin.meta.uid) == record.uid.as_ref()).cloned()
        };
        let run_once = self.pod.class == Class::RunOnce;
        let has_run = run_once && self.pod.started;
        let on_machines = self.world.config.machines.as_deref();
        if let Some(settings) = on_machines.filter(|_| record.uid.is_none() && !has_run) {
            return self.find_machine(settings, record, &twins);
        }
        let in_doubt = match recorded(&twins) {
            // Either our cache is behind, or the remote was restored to before the run.
            Some(twin) => has_run && twin.gates.is_some(),
            None => record.uid.is_some() || has_run || (twins.is_empty() && self.turn.collided(Kind::Pod)),
        };
        let mut name_taken = false;
        if in_doubt {
            let survey = Survey::take(self.world, self.turn, self.pod, &record.place())?;
            if survey.estranged {
                return self.estranged(&record.place());
            }
            // Marks outrank the record, which anyone who can edit the pod can spoil.
            twins.retain(|twin| !survey.covers(twin) && Some(&twin.meta.uid) != record.uid.as_ref());
            twins.extend(survey.twins);
            name_taken = survey.name_taken;
        }

        if run_once {
            let all = twins.clone();
            twins.retain(|twin| !(has_run && twin.gates.is_some()));
            return match if record.uid.is_some() { recorded(&twins) } else { twins.first().cloned() } {
                Some(twin) => self.follow(self.status(), record.clone(), &twin, &all),
                None if record.uid.is_some() || has_run => self.fail_lost(record),
                None => self.start(record, &twins, name_taken),
            };
        }
        let serves = |twin: &Arc<Twin>| twin.is_viable() || twin.expired;
        let (mut status, mut next) = (self.status(), record.clone());
        if let Some(twin) = recorded(&twins).filter(serves) {
            return self.follow(status, next, &twin, &twins);
        }
        if let Some(uid) = &record.uid {
            let message = match self.world.fleet.get(uid) {
                Some(entry) => machines::twin::loss(entry).1,
                None => format!("twin {} was evicted, deleted or ended on the remote", record.place()),
            };
            status.lose(&mut next, &message);
            self.show(&status, Some(&next), Some(self.warning(TWIN_LOST, message)))?;
            return Err(Halt::Wait);
        }
        match twins.iter().find(|twin| serves(twin)) {
            Some(twin) => self.follow(status, next, twin, &twins),
            None => self.start(record, &twins, name_taken),
        }
    }

    /// Records `twin`, shows its status, lets it start, and keeps it in step.
    fn follow(&mut self, mut status: Status, mut record: Record, twin: &Twin, twins: &[Arc<Twin>]) -> Flow {
        let (was_recorded, was_explained) = (record.uid.is_some(), status.is_explained());
        (record.namespace, record.name) = (twin.meta.key.namespace.clone(), twin.meta.key.name.clone());
        (record.uid, record.attempt) = (Some(twin.meta.uid.clone()), None);
        self.mirror(&mut status, twin, Some(&record));
        let note = self.conclude_from(&mut status, twin);

        let is_news = if twin.gates.is_some() {
            !was_recorded
        } else {
            // Its first containers cannot call home without that address.
            let is_awaited = self.world.config.network.relayed.is_some() && status.has_new_address();
            self.pod.started || twin.phase != Phase::Pending || is_awaited
        };
        let patience = if status.is_taken_up() || was_explained { SETTLING } else { QUEUEING };
        if is_news || status.is_explained() || self.turn.held_for(&"starting", patience) {
            self.show(&status, Some(&record), note)?;
        }
        if !twin.is_viable() {
            return Ok(());
        }
        if let Some(gates) = twin.gates.as_ref().filter(|_| was_recorded) {
            self.await_predecessor()?;
            if let Some(entry) = self.machine(twin) {
                self.allow(entry, twins)?;
            } else {
                let ungate = translate::ungate(&gates.unpack());
                self.turn.attempt(
                    Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Merge, ungate),
                    None,
                )?;
            }
        }
        for surplus in twins.iter().filter(|other| !other.meta.terminating) {
            if let Some(proof) = Proof::superseded(self.pod, twin, surplus) {
                self.discard(surplus, &proof)?;
            }
        }
        // The twin may have been made by a process that knew of a Service before this one does.
        if let Some(name) = translate::resolution::stale_alias(self.world, twin)
            .filter(|_| self.turn.held_for(&"alias", SETTLING))
        {
            let message = format!(
                "in this pod, {name} leads to an address that the Service no longer has; replace the pod"
            );
            self.turn.tell(self.warning("StaleAlias", message));
        }
        if self.world.config.stand_in {
            return Ok(());
        }
        let flow = if self.machine(twin).is_some() {
            self.tell_shortfalls(&self.pod.spec.unpack());
            Ok(())
        } else {
            self.follow_edits(&status, twin)
        };
        if let Some(trouble) = self.turn.trouble() {
            self.turn.tell(self.warning("RemoteRefused", trouble));
        }
        flow
    }

    /// Passes on a twin's final phase. Work that was cut short is never called a success.
    fn conclude_from(&self, status: &mut Status, twin: &Twin) -> Option<Note> {
        if !twin.phase.is_final() {
            return None;
        }
        let remote = twin.status.unpack();
        let disruption = remote["conditions"].item("type", "DisruptionTarget");
        if twin.cut_short && !twin.expired {
            let message = match self.machine(twin) {
                Some(entry) => machines::twin::loss(entry).1,
                None => format!("twin {} was deleted on the remote while it ran", twin.meta.key),
            };
            status.disrupt((TWIN_LOST, &message));
            return Some(self.warning(TWIN_LOST, message));
        }
        status.conclude(twin.phase);
        if disruption["status"] == "True" && twin.phase == Phase::Failed {
            status.set("DisruptionTarget", true, (disruption["reason"].text(), disruption["message"].text()));
        }
        None
    }

    /// Ends a run-once pod whose twin is provably gone: with its true result, if we saw that.
    fn fail_lost(&mut self, record: &Record) -> Flow {
        let mut status = self.status();
        let departed = self.departed().filter(|twin| Some(&twin.meta.uid) == record.uid.as_ref());
        let note = if let Some(twin) = departed.filter(|twin| twin.phase.is_final()) {
            self.mirror(&mut status, twin, Some(record));
            self.conclude_from(&mut status, twin)
        } else {
            let message = format!(
                "twin {} is gone from the remote, and a run-once pod is not run again",
                record.place()
            );
            status.disrupt((TWIN_LOST, &message));
            Some(self.warning(TWIN_LOST, message))
        };
        self.show(&status, None, note)
    }

    /// A finished pod keeps its finished twin, for the logs. Nothing else may run for it.
    fn stop_twins(&mut self, twins: &[Arc<Twin>]) -> Flow {
        for twin in twins {
            // A guest that has not been heard yet may well have finished too.
            if self.machine(twin).is_some_and(|entry| entry.is_blind() && !entry.silent) {
                continue;
            }
            if let Some(proof) = Proof::home_pod_finished(self.pod, twin).or_else(|| self.linger(twin)) {
                let note = self.deleted(twin, &proof);
                teardown::retire(self.world, self.turn, twin, &proof, None, note)?;
            }
        }
        self.give_up_claim(twins)
    }

    /// Deletes a twin of a pod that goes on, whose template the keeper may keep.
    fn discard(&mut self, twin: &Twin, proof: &Proof) -> Flow {
        let note = self.deleted(twin, proof);
        match self.machine(twin) {
            Some(entry) => {
                self.confirm_record().and_then(|()| care::retire(self.turn, entry, proof, None, note))
            }
            None => self.turn.attempt(proof.delete(None), Some(note)),
        }
    }

    fn estranged(&mut self, place: &Key) -> Flow {
        let message = format!(
            "twin {place} has lost its marks, so it is neither followed nor deleted; restore them or delete it"
        );
        let mut status = self.status();
        status.explain(("TwinUnmarked", &message));
        self.show(&status, None, Some(self.warning("TwinUnmarked", message)))?;
        // No watch of ours covers it any more.
        self.turn.wake_at(self.turn.now + Duration::from_secs(10));
        Err(Halt::Wait)
    }

    /// Says so if the remote has taken away our rights in the twin's namespace.
    fn report_barred(&mut self) -> Flow {
        let place = self
            .pod
            .record()
            .map(|record| &record.namespace)
            .filter(|place| self.world.twins.is_barred(place));
        match place.and_then(|place| self.world.supply.get(&Subject::Place(place.clone()))) {
            Some(Supply::Blocked(why)) if !self.pod.phase.is_final() => {
                self.wait("RemoteRefused", why.clone())
            }
            _ => Ok(()),
        }
    }

    fn leave_alone(&mut self, why: String) -> Flow {
        self.turn.tell(self.warning("LeftAlone", why));
        Ok(())
    }

    fn status(&self) -> Status<'a> {
        Status::of(self.pod, self.world.clock.at(self.turn.now)).link_is_up()
    }

    fn mirror(&self, status: &mut Status, twin: &Twin, record: Option<&Record>) {
        match self.machine(twin) {
            Some(entry) => self.mirror_machine(status, twin, entry, record),
            None => status.mirror(twin, record, &self.world.config),
        }
        // Any namespace's policy can make names differ.
        let (config, is_partial) =
            (&self.world.config, translate::resolution::is_partial(&self.world.config));
        if !config.stand_in && (is_partial || self.world.policies_loaded().is_ok()) {
            status.caveat(crate::marks::HOME_NAMES, is_partial.then_some(PARTIAL_NAMES));
        }
        self.connect(status, || !twin.status.unpack()["podIP"].is_null());
        if let Some(why) =
            crate::storage::obstacle(self.world, self.pod).filter(|_| twin.phase == Phase::Pending)
        {
            status.explain(("AwaitingDependency", &why));
        }
    }

    /// `runs` says whether the twin has an address of its own.
    fn connect(&self, status: &mut Status, runs: impl FnOnce() -> bool) {
        if self.world.config.network.relayed.is_some() && !self.pod.phase.is_final() {
            let mut standing = path::standing(self.world, self.pod, runs());
            // The operator has said that its traffic takes another way.
            standing.counts &= !self.policy().is_ok_and(|policy| policy.readiness == Readiness::LastKnown);
            status.connect(standing);
        }
    }

    fn departed(&self) -> Option<&'a Arc<Twin>> {
        self.world.departed.get(&self.pod.meta.key).filter(|twin| twin.pod_uid == self.pod.meta.uid)
    }

    fn warning(&self, reason: &'static str, message: impl Into<String>) -> Note {
        Note::warning(Kind::Pod, &self.pod.meta, reason, message)
    }

    fn deleted(&self, twin: &Twin, proof: &Proof) -> Note {
        let message = format!("deleted twin {}, because {}", twin.meta.key, proof.reason);
        Note::normal(Kind::Pod, &self.pod.meta, "TwinDeleted", message)
    }
}
