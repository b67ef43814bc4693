//! From a pod with no twin to a pod with one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Life, SETTLING};
use crate::admission::limits;
use crate::api::{Json, Key, Record, marks};
use crate::engine::{Flow, Halt};
use crate::model::{Class, Twin};
use crate::naming::misplaced;
use crate::proof::Proof;

/// Slows the cycle of a remote node that ends every twin as soon as it gets it.
const ENDED_PAUSE: Duration = Duration::from_secs(5);

impl Life<'_> {
    /// Records where the twin goes, before anything is put there.
    pub(super) fn take(&mut self, twins: &[Arc<Twin>]) -> Flow {
        // A twin with no record means that home was restored, or the record was edited away.
        self.world.policies_loaded()?;
        let place = match (
            twins.first(),
            self.world.refusal(self.pod).or_else(|| limits::refusal(&self.world, self.pod)),
        ) {
            (Some(twin), _) => twin.meta.key.clone(),
            (None, _) if self.world.config.stand_in => return Ok(()),
            (None, Some(why)) if !self.pod.started => return self.wait("NotOffloaded", why),
            (None, _) => self.new_place()?,
        };
        let record = Record {
            format: marks::CURRENT_FORMAT,
            pod: self.pod.meta.uid.clone(),
            remote: self.world.remote_id()?.clone(),
            namespace: place.namespace,
            name: place.name,
            uid: None,
            losses: 0,
            restarts: BTreeMap::new(),
            toleration_seconds: BTreeMap::new(),
            attempts: 0,
            attempt: None,
        };
        if twins.is_empty() && !self.pod.started {
            return self.record(record);
        }
        // What has run must be followed even if home will not have the record back.
        self.offer_record(&record, None)?;
        self.run(&record, twins.to_vec())
    }

    pub(super) fn usual_place(&self) -> Key {
        let (key, data) = (&self.pod.meta.key, self.world.place_of_data(self.pod));
        Key::new(data.unwrap_or_else(|| self.world.place(&key.namespace)), self.world.config.remote_name(key))
    }

    /// Ends the turn until all is known that says where this pod's twin may go.
    pub fn places_known(&self) -> Flow {
        let world = self.world;
        world.policies_loaded().and(world.remote.places.loaded())?;
        if self.pod.claims.is_empty() {
            Ok(())
        } else {
            world.home.claims.loaded().and(world.node.volumes.loaded())
        }
    }

    pub fn new_place(&mut self) -> Flow<Key> {
        self.places_known()?;
        let (world, place) = (self.world, self.usual_place());
        if world.may_place(&self.pod.meta.key.namespace, &place.namespace) {
            return Ok(place);
        }
        self.wait("NotOffloaded", misplaced(&place.namespace))
    }

    /// Goes on once a pod that has no twin that serves may have a new one. `leftovers` are ended or terminating,
    /// and `spoilt` gives a backend's own reasons to delete one.
    pub fn make_way(
        &mut self,
        record: &Record,
        leftovers: &[Arc<Twin>],
        spoilt: impl Fn(&Twin) -> Option<Proof>,
    ) -> Flow {
        let (mut status, mut next) = (self.status(), record.clone());
        // The record has been erased, or has never named the twin, or has told of its loss alone.
        if self.pod.started && (record.losses == 0 || status.shows_work()) {
            status.lose(&mut next, "the twin is gone from the remote");
            next.losses = record.losses.max(1);
            self.show(&status, Some(&next), None)?;
        }
        if self.pod.record().is_none() {
            return self.record(record.clone());
        }
        self.clear_away(leftovers, spoilt)?;
        if self.world.config.stand_in {
            return Err(Halt::Wait);
        }
        self.await_predecessor()?;
        self.world.refusal(self.pod).map_or(Ok(()), |why| self.wait("NotOffloaded", why))
    }

    /// Goes on once every leftover is gone, or is stuck and need not be waited for.
    fn clear_away(&mut self, leftovers: &[Arc<Twin>], spoilt: impl Fn(&Twin) -> Option<Proof>) -> Flow {
        let mut obstacle = None;
        for twin in leftovers {
            let key = &twin.meta.key;
            let ended = Proof::twin_ended(self.pod, twin).or_else(|| spoilt(twin));
            if let Some(proof) = ended.filter(|_| !twin.meta.terminating) {
                if self.turn.held_for(&("ended", &twin.meta.uid), ENDED_PAUSE) {
                    self.backend.discard(self, twin, &proof)?;
                }
                let status = twin.status.unpack();
                obstacle = Some(format!(
                    "the remote ended twin {key}: {} {}",
                    status["reason"].text(),
                    status["message"].text()
                ));
            } else if self.pod.class != Class::Movable || !twin.is_stuck(self.turn) {
                obstacle = Some(format!("twin {key} is still terminating on the remote"));
            }
        }
        obstacle.map_or(Ok(()), |why| self.wait_quietly("AwaitingOldTwin", why))
    }

    /// One name never has twins of two pods, wherever they were placed.
    pub(super) fn await_predecessor(&mut self) -> Flow {
        let Some(twin) =
            self.world.remote.twins_named(&self.pod.meta.key).find(|twin| twin.pod_uid != self.pod.meta.uid)
        else {
            return Ok(());
        };
        let why =
            format!("{} is the twin of another pod of this name; see `holdfast orphans`", twin.meta.key);
        // A pod with a twin shows that twin's status, so it can only be told.
        if self.pod.record().is_some_and(|record| record.uid.is_some()) {
            self.turn.tell(self.warning("AwaitingOldTwin", why));
            return Err(Halt::Wait);
        }
        self.wait_quietly("AwaitingOldTwin", why)
    }

    /// Puts the reason why there is no twin in the pod's status, and in an Event.
    pub fn state(&mut self, reason: &'static str, message: String) -> Flow {
        let mut status = self.status();
        status.explain((reason, &message));
        self.show(&status, None, Some(self.warning(reason, message)))
    }

    pub fn wait<T>(&mut self, reason: &'static str, message: String) -> Flow<T> {
        self.state(reason, message)?;
        Err(Halt::Wait)
    }

    /// Waits, and says why only if the wait lasts.
    pub fn wait_quietly<T>(&mut self, reason: &'static str, message: String) -> Flow<T> {
        if self.turn.held_for(&reason, SETTLING) { self.wait(reason, message) } else { Err(Halt::Wait) }
    }
}
