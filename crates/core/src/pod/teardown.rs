//! Deleting. Nothing here needs more than the pod's identity.

use std::sync::Arc;

use super::{Life, SETTLING, Status};
use crate::api::{Phase, Record};
use crate::engine::{Flow, Halt, LinkState, Note};
use crate::model::Twin;
use crate::proof::Proof;

impl Life<'_> {
    pub(super) fn tear_down(&mut self, twins: &[Arc<Twin>]) -> Flow {
        if !twins.is_empty() {
            return self.stop(twins);
        }
        // An orphan that it is about to adopt is as good as its twin.
        if self
            .world
            .remote
            .twins_named(&self.pod.meta.key)
            .any(|twin| self.pod.adopts.as_ref() == Some(&twin.meta.uid))
        {
            return Err(Halt::Wait);
        }
        let place = self.pod.record().map_or_else(|| self.usual_place(), Record::place);
        let survey = self.backend.last_survey(self, &place)?;
        let Some(proof) = Proof::twin_gone(self.pod, &survey) else {
            return if survey.estranged { self.estranged(&place) } else { self.stop(&survey.twins) };
        };

        let mut status = self.status();
        let departed = self.departed().filter(|twin| twin.phase.is_final() && self.is_current(twin));
        departed.inspect(|twin| self.mirror(&mut status, twin, self.pod.record()));
        status.conclude(departed.map_or(Phase::Failed, |twin| twin.phase));
        self.conclude_and_remove(&status, &proof, None)
    }

    /// Whether the twin ended for this deletion, and was not lost before it.
    fn is_current(&self, twin: &Twin) -> bool {
        let recorded = self.pod.record().is_some_and(|record| record.uid.as_ref() == Some(&twin.meta.uid));
        recorded || twin.released || self.pod.record().is_none_or(|record| record.losses == 0)
    }

    fn stop(&mut self, twins: &[Arc<Twin>]) -> Flow {
        let now = self.world.time(self.turn);
        for twin in twins {
            let Some((proof, grace)) = Proof::home_pod_terminating(self.pod, twin).zip(self.pod.grace) else {
                continue;
            };
            // A second delete counts from the first one's start, on either side.
            let left = (grace.ends - now).as_millis().div_ceil(1000).try_into().unwrap_or(u64::MAX);
            // So does the wait for a twin that cannot be told.
            let is_counted =
                twin.meta.terminating || self.backend.contact(twin).is_some_and(|it| !it.takes_orders);
            let seconds = if is_counted { grace.seconds } else { grace.seconds.min(left) };
            self.delete(twin, &proof, Some(seconds))?;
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
        if let Some(twin) = twins.iter().find(|twin| twin.is_stuck(self.turn)) {
            let message =
                format!("twin {} is still there after its grace period; its node may be dead", twin.meta.key);
            self.turn.tell(self.warning("TwinStuck", message));
        }
        Err(Halt::Wait)
    }

    /// Honours the operator's word that nothing runs, unless the remote shows an orderly stop.
    pub(super) fn remove_if_out_of_service(&mut self) -> Flow {
        if self.world.out_of_service(self.pod).is_none() || self.world.node.loaded().is_err() {
            return Ok(());
        }
        if !matches!(self.world.link().state, LinkState::Down { .. }) {
            let elsewhere = self
                .pod
                .record()
                .is_some_and(|record| self.world.remote_id().is_ok_and(|id| *id != record.remote));
            let twins = self.world.twins_of(self.pod)?;
            if !elsewhere && (twins.is_empty() || !twins.iter().all(|twin| twin.is_stuck(self.turn))) {
                return Ok(());
            }
        }
        let Some(proof) = Proof::out_of_service(&self.world, self.turn, self.pod)? else {
            return self.turn.retry_soon();
        };
        let mut status = self.status();
        status.disrupt(("OutOfService", &proof.reason.to_string()));
        let note = self.warning(
            "Released",
            format!("removed without proof that its twin is gone, because {}", proof.reason),
        );
        self.conclude_and_remove(&status, &proof, Some(note))?;
        Err(Halt::Wait)
    }

    /// Writes the final phase, which Jobs wait for, and removes the home pod.
    fn conclude_and_remove(&mut self, status: &Status, proof: &Proof, note: Option<Note>) -> Flow {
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
