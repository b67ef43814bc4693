//! From a pod with no twin to a pod with one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Life, SETTLING, is_stuck};
use crate::api::{Kind, Request, Side};
use crate::engine::{Flow, Halt, Note};
use crate::json::Json;
use crate::network::path;
use crate::object::{Class, Key, Record, Twin};
use crate::placement::{free_twin_name, misplaced};
use crate::proof::Proof;
use crate::translate::{self, Surroundings, hostname, resolution};
use crate::world::{Subject, Supply};
use crate::{marks, reflection, storage};

/// Slows the cycle of a remote node that ends every twin as soon as it gets it.
const ENDED_PAUSE: Duration = Duration::from_secs(5);

impl Life<'_> {
    /// Records where the twin goes, before anything is put there.
    pub(super) fn take(&mut self, twins: &[Arc<Twin>]) -> Flow {
        // A twin with no record means that home was restored, or the record was edited away.
        self.world.policies_loaded()?;
        let place = match (twins.first(), self.world.refusal(self.pod)) {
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
        let (key, data) = (&self.pod.meta.key, storage::place_of_data(self.world, self.pod));
        Key::new(
            data.unwrap_or_else(|| self.world.config.place(&key.namespace)),
            self.world.config.remote_name(key),
        )
    }

    /// Ends the turn until all is known that says where this pod's twin may go.
    fn places_known(&self) -> Flow {
        let world = self.world;
        world.policies_loaded().and(world.places.loaded())?;
        if self.pod.claims.is_empty() { Ok(()) } else { world.claims.loaded().and(world.volumes.loaded()) }
    }

    fn new_place(&mut self) -> Flow<Key> {
        self.places_known()?;
        let (world, place) = (self.world, self.usual_place());
        if world.may_place(&self.pod.meta.key.namespace, &place.namespace) {
            return Ok(place);
        }
        self.wait("NotOffloaded", misplaced(&place.namespace))
    }

    /// Goes on once a pod that has no twin that serves may have a new one. `leftovers` are ended or terminating.
    pub(super) fn make_way(&mut self, record: &Record, leftovers: &[Arc<Twin>]) -> Flow {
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
        self.clear_away(leftovers)?;
        if self.world.config.stand_in {
            return Err(Halt::Wait);
        }
        self.await_predecessor()?;
        self.world.refusal(self.pod).map_or(Ok(()), |why| self.wait("NotOffloaded", why))
    }

    pub(super) fn start(&mut self, record: &Record, leftovers: &[Arc<Twin>], name_taken: bool) -> Flow {
        self.make_way(record, leftovers)?;
        let key = &self.pod.meta.key;
        let name = free_twin_name(&self.world.config.remote_name(key), |name| {
            leftovers.iter().any(|twin| *twin.meta.key.name == *name)
        });
        self.places_known()?;
        let allowed = self.world.may_place(&key.namespace, &record.namespace)
            && storage::place_of_data(self.world, self.pod).is_none_or(|data| data == record.namespace);
        if !allowed || name != record.name {
            let namespace = if allowed { record.namespace.clone() } else { self.new_place()?.namespace };
            return self.record(Record { namespace, name, ..record.clone() });
        }
        self.await_dependencies()?;
        if !self.world.is_open(&key.namespace, &record.namespace) {
            return self.wait_quietly("NotOffloaded", misplaced(&record.namespace));
        }
        let around = self.surroundings(&record.namespace)?;

        let place = record.place();
        if name_taken {
            self.state("NameTaken", format!("the remote has a pod {place} that is not this pod's twin"))?;
        } else if let Some(trouble) = self.turn.trouble() {
            self.state("RemoteRefused", trouble)?;
        } else {
            self.show(&self.status(), None, None)?;
        }
        let mut twin =
            translate::twin(&self.world.config, self.pod, record, around, self.world.clock.at(self.turn.now));
        crate::tenant::egress::label(self.world, self.pod, &mut twin)?;
        let remade =
            || Note::normal(Kind::Pod, &self.pod.meta, "TwinRemade", format!("made twin {place} again"));
        let note = (record.losses > 0).then(remade);
        self.turn.write(Request::create(Side::Remote, Kind::Pod, &place, twin), note)
    }

    /// Goes on once every leftover is gone, or is stuck and need not be waited for.
    fn clear_away(&mut self, leftovers: &[Arc<Twin>]) -> Flow {
        let mut obstacle = None;
        for twin in leftovers {
            let key = &twin.meta.key;
            let ended = Proof::twin_ended(self.pod, twin)
                .or_else(|| Proof::spoilt(self.pod, twin, self.machine(twin)?));
            if let Some(proof) = ended.filter(|_| !twin.meta.terminating) {
                if self.turn.held_for(&("ended", &twin.meta.uid), ENDED_PAUSE) {
                    self.discard(twin, &proof)?;
                }
                let status = twin.status.unpack();
                obstacle = Some(format!(
                    "the remote ended twin {key}: {} {}",
                    status["reason"].text(),
                    status["message"].text()
                ));
            } else if self.pod.class != Class::Movable || !is_stuck(self.turn, twin) {
                obstacle = Some(format!("twin {key} is still terminating on the remote"));
            }
        }
        obstacle.map_or(Ok(()), |why| self.wait_quietly("AwaitingOldTwin", why))
    }

    /// One name never has twins of two pods, wherever they were placed.
    pub(super) fn await_predecessor(&mut self) -> Flow {
        let Some(twin) =
            self.world.twins_named(&self.pod.meta.key).find(|twin| twin.pod_uid != self.pod.meta.uid)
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

    fn await_dependencies(&mut self) -> Flow {
        let needs = [None].into_iter().chain(self.pod.needs.iter().map(Some));
        let (mut pending, mut obstacle) = (false, None);
        for (dependency, need) in Subject::dependencies(self.pod).zip(needs) {
            match (self.world.supply.get(&dependency), need) {
                (Some(Supply::Ready), _) => {}
                (Some(Supply::Blocked(_)), Some(need)) if need.ephemeral => {}
                (Some(Supply::Missing { kept }), Some(need))
                    if need.optional || (*kept && self.pod.started) => {}
                (Some(Supply::Missing { .. }), Some(need)) => {
                    obstacle = obstacle.or(Some(format!(
                        "{} {:?} does not exist at home",
                        need.source.kind().name(),
                        need.name
                    )));
                }
                (Some(Supply::Blocked(why)), _) => obstacle = obstacle.or(Some(why.clone())),
                _ => pending = true,
            }
        }
        match obstacle {
            // Which obstacle comes first is settled only when all are known.
            Some(why) if !pending || self.turn.held_for(&"pending", 5 * SETTLING) => {
                self.wait_quietly("AwaitingDependency", why)
            }
            None if !pending => Ok(()),
            _ => Err(Halt::Wait),
        }
    }

    fn surroundings(&mut self, place: &Arc<str>) -> Flow<Surroundings> {
        let (world, pod) = (self.world, self.pod);
        let obstacle = reflection::obstacle(world, pod, place)?;
        let claims = obstacle
            .map_or_else(|| storage::claims_of(world, pod, &pod.spec.unpack(), place), |why| Ok(Err(why)))?;
        Ok(Surroundings {
            claims: claims.or_else(|why| self.wait_quietly("AwaitingDependency", why))?,
            place: match world.places.get(&Key::global(place.clone())).known()? {
                Some(place) => place.meta.uid.clone(),
                None => {
                    world.remote_id().ok().filter(|_| world.config.is_single()).ok_or(Halt::Wait)?.clone()
                }
            },
            name_server: path::name_server(world)
                .or_else(|why| self.wait_quietly("AwaitingDependency", why))?,
            aliases: resolution::aliases(world, pod, place)?,
            overrides_hostname: hostname::can_override(world),
        })
    }

    /// Puts the reason why there is no twin in the pod's status, and in an Event.
    pub(super) fn state(&mut self, reason: &'static str, message: String) -> Flow {
        let mut status = self.status();
        status.explain((reason, &message));
        self.show(&status, None, Some(self.warning(reason, message)))
    }

    pub(super) fn wait<T>(&mut self, reason: &'static str, message: String) -> Flow<T> {
        self.state(reason, message)?;
        Err(Halt::Wait)
    }

    /// Waits, and says why only if the wait lasts.
    pub(super) fn wait_quietly<T>(&mut self, reason: &'static str, message: String) -> Flow<T> {
        if self.turn.held_for(&reason, SETTLING) { self.wait(reason, message) } else { Err(Halt::Wait) }
    }
}
