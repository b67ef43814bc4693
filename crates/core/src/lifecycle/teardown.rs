//! Deleting. Nothing here needs more than the pod's identity.

use std::sync::Arc;

use super::{Life, SETTLING, is_stuck};
use crate::api::{Kind, Request, Side};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::machines::care;
use crate::object::{Class, Key, Phase, Record, Template, Twin};
use crate::proof::{Proof, Survey};
use crate::status::Status;
use crate::world::World;
use crate::{link, marks};

/// Deletes a twin so that no keeper makes it again.
///
/// A keeper arms a template only if it then finds the twin unmarked. So once the mark is on, any
/// template that could ever be armed exists already, and releasing that one ends the matter.
pub fn retire(
    world: &World,
    turn: &mut Turn,
    twin: &Twin,
    proof: &Proof,
    grace: Option<u64>,
    note: Note,
) -> Flow {
    if let Some(entry) = world.fleet.get(&twin.meta.uid) {
        return care::retire(turn, entry, proof, grace, note);
    }
    let hasten = twin.grace.zip(grace).is_some_and(|(given, wanted)| wanted.max(1) < given.seconds);
    if twin.meta.terminating && !hasten {
        return Ok(());
    }
    if twin.keepable {
        if !twin.released {
            turn.insist(
                Request::annotate(Side::Remote, Kind::Pod, &twin.meta, marks::RELEASED, "true"),
                None,
            )?;
        }
        release_template(turn, &twin.meta.key.sibling(twin.pod_uid.clone()))?;
    }
    turn.attempt(proof.delete(grace), Some(note))
}

/// Goes on once the keeper's template is released or absent, and says whether there is one.
pub fn release_template(turn: &mut Turn, key: &Key) -> Flow<bool> {
    let get = Request::get(Side::Remote, Kind::PodTemplate, key);
    if turn.refusal(&get).is_some() {
        return Ok(false);
    }
    let Some(template) = turn.read(get)?.as_deref().and_then(Template::read) else { return Ok(false) };
    if !template.released {
        turn.insist(
            Request::annotate(Side::Remote, Kind::PodTemplate, &template.meta, marks::RELEASED, "true"),
            None,
        )?;
    }
    Ok(true)
}

impl Life<'_> {
    pub(super) fn tear_down(&mut self, twins: &[Arc<Twin>]) -> Flow {
        if !twins.is_empty() {
            return self.stop(twins);
        }
        // An orphan that it is about to adopt is as good as its twin.
        if self
            .world
            .twins_named(&self.pod.meta.key)
            .any(|twin| self.pod.adopts.as_ref() == Some(&twin.meta.uid))
        {
            return Err(Halt::Wait);
        }
        let place = self.pod.record().map_or_else(|| self.usual_place(), Record::place);
        self.close_attempt()?;
        let is_keepable = self.pod.class == Class::Movable && self.world.config.machines.is_none();
        let template = is_keepable.then(|| place.sibling(self.pod.meta.uid.clone()));
        let released =
            |life: &mut Self| template.as_ref().map_or(Ok(false), |key| release_template(life.turn, key));
        // The survey counts only if the template was released before it, or is still absent after it.
        let released_before = released(self)?;
        let survey = Survey::take(self.world, self.turn, self.pod, &place)?;
        let Some(proof) = Proof::twin_gone(self.pod, &survey) else {
            return if survey.estranged { self.estranged(&place) } else { self.stop(&survey.twins) };
        };
        if !released_before && released(self)? {
            return self.turn.retry_soon();
        }
        let mut status = self.status();
        let departed = self.departed().filter(|twin| twin.phase.is_final() && self.is_current(twin));
        departed.inspect(|twin| self.mirror(&mut status, twin, self.pod.record()));
        status.conclude(departed.map_or(Phase::Failed, |twin| twin.phase));
        self.release(&status, &proof, None)
    }

    /// Whether the twin ended for this deletion, and was not lost before it.
    fn is_current(&self, twin: &Twin) -> bool {
        let recorded = self.pod.record().is_some_and(|record| record.uid.as_ref() == Some(&twin.meta.uid));
        recorded || twin.released || self.pod.record().is_none_or(|record| record.losses == 0)
    }

    fn stop(&mut self, twins: &[Arc<Twin>]) -> Flow {
        let now = self.world.clock.at(self.turn.now);
        for twin in twins {
            let Some((proof, grace)) = Proof::home_pod_terminating(self.pod, twin).zip(self.pod.grace) else {
                continue;
            };
            // A second delete counts from the first one's start, on either side.
            let left = (grace.ends - now).as_millis().div_ceil(1000).try_into().unwrap_or(u64::MAX);
            // So does the wait for a guest that cannot be told.
            let is_counted =
                twin.meta.terminating || self.machine(twin).is_some_and(|entry| entry.guest().is_none());
            let seconds = if is_counted { grace.seconds } else { grace.seconds.min(left) };
            let note = self.deleted(twin, &proof);
            retire(self.world, self.turn, twin, &proof, Some(seconds), note)?;
        }
        let current = twins.iter().find(|twin| self.is_current(twin));
        if !self.pod.phase.is_final() && self.turn.held_for(&"stopping", SETTLING) {
            let mut status = self.status();
            current.inspect(|twin| self.mirror(&mut status, twin, self.pod.record()));
            self.show(&status, None, None)?;
        }
        if let Some(trouble) = self.turn.trouble() {
            self.turn.tell(self.warning("RemoteRefused", trouble));
        }
        if let Some(twin) = twins.iter().find(|twin| is_stuck(self.turn, twin)) {
            let message =
                format!("twin {} is still there after its grace period; its node may be dead", twin.meta.key);
            self.turn.tell(self.warning("TwinStuck", message));
        }
        Err(Halt::Wait)
    }

    /// Honours the operator's word that nothing runs, unless the remote shows an orderly stop.
    pub(super) fn release_if_out_of_service(&mut self) -> Flow {
        let node = self.world.node.get(&self.world.node_key()).known().ok().flatten();
        if !node.is_some_and(|node| node.out_of_service) {
            return Ok(());
        }
        if !matches!(self.world.remote.link.state, link::State::Down { .. }) {
            let elsewhere = self
                .pod
                .record()
                .is_some_and(|record| self.world.remote_id().is_ok_and(|id| *id != record.remote));
            let twins = self.world.twins_of(self.pod)?;
            if !elsewhere && (twins.is_empty() || !twins.iter().all(|twin| is_stuck(self.turn, twin))) {
                return Ok(());
            }
        }
        let Some(proof) = Proof::out_of_service(self.world, self.turn, self.pod)? else {
            return self.turn.retry_soon();
        };
        let mut status = self.status();
        status.disrupt(("OutOfService", &proof.reason.to_string()));
        let note = self.warning(
            "Released",
            format!("removed without proof that its twin is gone, because {}", proof.reason),
        );
        self.release(&status, &proof, Some(note))?;
        Err(Halt::Wait)
    }

    /// Writes the final phase, which Jobs wait for, and removes the home pod.
    fn release(&mut self, status: &Status, proof: &Proof, note: Option<Note>) -> Flow {
        if !self.pod.phase.is_final() {
            self.publish(status, None, None)?;
        }
        self.remove(proof, note)
    }

    pub(super) fn remove(&mut self, proof: &Proof, note: Option<Note>) -> Flow {
        // An API server sets the grace to 0 and removes the pod in two writes, and can die in between.
        if self.pod.grace.is_some_and(|grace| grace.seconds > 0 || !self.pod.has_finalizers) {
            return self.turn.write(proof.delete(Some(0)), note);
        }
        Ok(())
    }
}
