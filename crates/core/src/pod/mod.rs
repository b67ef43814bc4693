//! The life of one home pod. It is decided from the objects alone, so a restart changes nothing.

mod backend;
mod daemon;
pub mod orphans;
mod partition;
mod routing;
mod start;
mod status;
mod teardown;
mod writes;

use std::sync::Arc;
use std::time::Duration;

pub use backend::*;
pub use routing::*;
pub use status::*;

use crate::api::{Json, Key, Kind, Phase, Record, Recorded, marks};
use crate::config::Readiness;
use crate::engine::{Flow, Halt, LinkState, Note, Turn};
use crate::model::{Class, HomePod, Twin, World};
use crate::proof::Proof;

/// Passing states are not worth a write unless they last this long.
pub const SETTLING: Duration = Duration::from_secs(1);
/// A twin that no node has taken up yet has nothing to show, and a write for each would slow a busy remote's home.
const QUEUEING: Duration = Duration::from_secs(60);

pub fn decide(world: &World, backend: &dyn TwinBackend, turn: &mut Turn, key: &Key) -> Flow {
    let Some(pod) = world.node.pods.get(key).known()? else { return Ok(()) };
    // A read made before the record last changed says nothing about the twin that it names now.
    turn.based_on(&(&pod.meta.uid, &pod.recorded, pod.meta.terminating || pod.started, pod.meta.terminating));
    let mut life = Life { world: *world, backend, turn, pod };
    if let Recorded::Newer(format) = pod.recorded {
        return life.leave_alone(format!("its record has format {format}, which needs a newer holdfast"));
    }
    if pod.handed_over {
        return Ok(());
    }
    if pod.meta.terminating {
        life.remove_if_out_of_service()?;
    }
    if pod.is_needless(world.config) {
        return life.excuse();
    }
    life.complain();
    if matches!(world.link().state, LinkState::Down { .. }) {
        return life.ride_out();
    }
    let remote = world.remote_id()?;
    if let Some(record) = pod.record().filter(|record| record.remote != *remote) {
        return life.leave_alone(format!(
            "its twin is on cluster {}, but the remote is cluster {remote}",
            record.remote
        ));
    }
    if let Some(why) = backend.barred(world, pod).filter(|_| !pod.phase.is_final()) {
        return life.wait("RemoteRefused", why);
    }
    let twins = world.twins_of(pod)?;
    match pod.record() {
        _ if pod.meta.terminating => life.tear_down(&twins),
        _ if pod.phase.is_final() => backend.finish(&mut life, &twins),
        None => life.take(&twins),
        Some(record) => life.run(record, twins),
    }
}

/// One turn in the life of one pod.
pub struct Life<'a> {
    pub world: World<'a>,
    backend: &'a dyn TwinBackend,
    pub turn: &'a mut Turn,
    pub pod: &'a HomePod,
}

impl<'a> Life<'a> {
    fn run(&mut self, record: &Record, mut twins: Vec<Arc<Twin>>) -> Flow {
        if self.pod.evictable.is_some() {
            self.turn.attempt(self.recording(record.clone()), None)?;
        }
        let run_once = self.pod.class == Class::RunOnce;
        let has_run = run_once && self.pod.started;
        if record.uid.is_none() && !has_run {
            return self.backend.obtain(self, record, twins);
        }
        let is_recorded = |twin: &Arc<Twin>| Some(&twin.meta.uid) == record.uid.as_ref();
        // With a gate, either our cache is behind, or the remote was restored to before the run.
        let is_unrun = |twin: &Arc<Twin>| has_run && twin.gates.is_some();
        if twins.iter().find(|twin| is_recorded(twin)).is_none_or(is_unrun) {
            let survey = self.backend.survey(self, &record.place())?;
            if survey.estranged {
                return self.estranged(&record.place());
            }
            // Marks outrank the record, which anyone who can edit the pod can spoil.
            twins.retain(|twin| !survey.covers(twin) && !is_recorded(twin));
            twins.extend(survey.twins);
        }
        let mut own =
            twins.iter().filter(|twin| (record.uid.is_none() || is_recorded(twin)) && !is_unrun(twin));
        match own.find(|twin| self.serves(twin)) {
            Some(twin) => self.follow(record, twin, &twins),
            None if run_once => self.fail_lost(record),
            None => {
                let loss = record.uid.as_ref().and_then(|uid| self.backend.loss(uid));
                let message = loss.map(|(_, message)| message).unwrap_or_else(|| {
                    format!("twin {} was evicted, deleted or ended on the remote", record.place())
                });
                let (mut status, mut next) = (self.status(), record.clone());
                status.lose(&mut next, &message);
                self.show(&status, Some(&next), Some(self.warning(TWIN_LOST, message)))?;
                Err(Halt::Wait)
            }
        }
    }

    /// Whether the pod goes by this twin, and does not get another in its place.
    pub fn serves(&self, twin: &Twin) -> bool {
        twin.is_viable() || twin.expired || self.pod.class == Class::RunOnce
    }

    /// Records `twin`, shows its status, lets it start, and keeps it in step.
    pub fn follow(&mut self, record: &Record, twin: &Twin, twins: &[Arc<Twin>]) -> Flow {
        let (mut status, mut record) = (self.status(), record.clone());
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
        if twin.gates.is_some() && was_recorded {
            self.await_predecessor()?;
            self.backend.ungate(self, twin, twins)?;
        }
        for surplus in twins.iter().filter(|other| !other.meta.terminating) {
            if let Some(proof) = Proof::superseded(self.pod, twin, surplus) {
                self.backend.discard(self, surplus, &proof)?;
            }
        }
        if self.world.config.stand_in {
            return Ok(());
        }
        let flow = self.backend.follow_edits(self, &status, twin);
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
            let (reason, message) = self.backend.loss(&twin.meta.uid).unwrap_or_else(|| {
                (TWIN_LOST, format!("twin {} was deleted on the remote while it ran", twin.meta.key))
            });
            status.disrupt((reason, &message));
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

    pub fn delete(&mut self, twin: &Twin, proof: &Proof, grace: Option<u64>) -> Flow {
        let note = self.deleted(twin, proof);
        self.backend.delete(self.turn, twin, proof, grace, note)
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

    fn leave_alone(&mut self, why: String) -> Flow {
        self.turn.tell(self.warning("LeftAlone", why));
        Ok(())
    }

    pub fn status(&self) -> Status<'a> {
        Status::of(self.pod, self.world.time(self.turn)).link_is_up().has_come_to(&self.world.config.node)
    }

    fn mirror(&self, status: &mut Status, twin: &Twin, record: Option<&Record>) {
        self.backend.mirror(self, status, twin, record);
        if status.is_behind() && self.backend.has_edits(self.pod, &status.outline, twin) {
            status.observe();
        }
        // Any namespace's policy can make names differ.
        let is_partial = self.world.has_partial_names();
        if !self.world.config.stand_in && (is_partial || self.world.policies_loaded().is_ok()) {
            status.caveat(marks::HOME_NAMES, is_partial.then_some(PARTIAL_NAMES));
        }
        self.connect(status, || !twin.status.unpack()["podIP"].is_null());
    }

    /// `runs` says whether the twin has an address of its own.
    fn connect(&self, status: &mut Status, runs: impl FnOnce() -> bool) {
        if self.world.config.network.relayed.is_some() && !self.pod.phase.is_final() {
            let mut standing = routing(&self.world, self.pod, runs());
            // The operator has said that its traffic takes another way.
            standing.counts &= !self.policy().is_ok_and(|policy| policy.readiness == Readiness::LastKnown);
            status.connect(standing);
        }
    }

    fn departed(&self) -> Option<&'a Arc<Twin>> {
        self.world.remote.departed.get(&self.pod.meta.key).filter(|twin| twin.pod_uid == self.pod.meta.uid)
    }

    pub fn warning(&self, reason: &'static str, message: impl Into<String>) -> Note {
        Note::warning(Kind::Pod, &self.pod.meta, reason, message)
    }

    pub fn deleted(&self, twin: &Twin, proof: &Proof) -> Note {
        let message = format!("deleted twin {}, because {}", twin.meta.key, proof.reason);
        Note::normal(Kind::Pod, &self.pod.meta, "TwinDeleted", message)
    }
}
