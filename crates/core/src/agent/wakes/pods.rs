//! Whom a change of a home pod or a twin concerns.

use super::{index, sides};
use crate::agent::Agent;
use crate::api::Kind;
use crate::binding::Unbound;
use crate::cache::Change;
use crate::engine::Urgency::{Background, Normal};
use crate::object::{HomePod, Key, Twin};
use crate::orphans::Orphans;
use crate::time::Instant;
use crate::translate::Source;
use crate::world::{CopyId, Subject, paired};

impl Agent {
    pub(in crate::agent) fn unbound_changed(&mut self, change: &Change<Unbound>) {
        change.both().for_each(|pod| self.engine.changed(Subject::Unbound(pod.meta.key.clone()), Normal));
    }

    pub(in crate::agent) fn pod_changed(&mut self, now: Instant, change: &Change<HomePod>) {
        let Some(key) = change.both().next().map(|pod| pod.meta.key.clone()) else { return };
        self.engine.changed(Subject::Pod(key.clone()), Normal);
        self.pod_changed_on_machines(change);
        if let Some(relayed) = &self.world.config.network.relayed {
            self.world.addresses.observe(relayed.range, change.old.as_deref(), change.new.as_deref(), now);
        }
        if change.alters(|pod| (pod.phase, pod.started)) {
            self.room_changed(now, change);
        }
        if change.alters(|pod| (pod.ready, pod.meta.terminating, pod.phase.is_final(), &pod.passed_on)) {
            self.wake_reflections(Kind::Budget, &key.namespace, Background);
        }
        if !change.alters(|pod| {
            let record = pod.record().map(|record| (&record.namespace, record.losses));
            (
                &pod.meta.uid,
                pod.meta.terminating,
                pod.phase.is_final(),
                &pod.adopts,
                &pod.api_server,
                pod.handed_over,
                &pod.needs,
                record,
            )
        }) {
            return;
        }
        if change.new.is_none() {
            self.world.departed.remove(&key);
        }
        // A shared place is ready already when a namespace's first pod comes.
        let placed = self
            .world
            .pods
            .in_namespace(&key.namespace)
            .filter(|pod| pod.is_placed())
            .map(|pod| &pod.meta.key);
        let is_first = placed.take(if self.world.config.is_single() { 2 } else { 0 }).eq([&key]);
        if is_first {
            self.wake_surroundings(&key.namespace, &self.world.config.place(&key.namespace));
        }
        for (pod, uses) in sides(change) {
            for dependency in Subject::dependencies(pod) {
                index(&mut self.world.users, (dependency.clone(), key.clone()), uses);
                if matches!(&dependency, Subject::Copy(id) if id.source == Source::Tokens) {
                    self.world.supply.remove(&dependency);
                }
                self.engine.wake(dependency, Background);
            }
        }
        self.review_serving_place(&key.namespace);
        // Changes of a source are followed only for its users, so what was read for the last one is void.
        for dependency in change.old.iter().flat_map(|pod| Subject::dependencies(pod)) {
            if matches!(dependency, Subject::Copy(_))
                && paired(&self.world.users, &dependency).next().is_none()
            {
                self.unsettle(dependency, Background);
            }
        }
        let twins: Vec<Key> = paired(&self.world.twins_by_home, &key).cloned().collect();
        twins.into_iter().for_each(|twin| self.review_twin(now, twin));
    }

    /// Decisions only read, so a pod's address is set aside before its turn.
    pub(in crate::agent) fn assign_address(&mut self, now: Instant, key: &Key) {
        let world = &mut self.world;
        if let (Some(relayed), Ok(Some(pod))) = (&world.config.network.relayed, world.pods.get(key).known()) {
            world.addresses.assign(relayed.range, pod, now);
        }
    }

    pub(in crate::agent) fn review_path(&mut self, now: Instant) {
        if self.world.path.review(now) {
            self.engine.wake(Subject::Node, Normal);
            self.world
                .pods
                .values()
                .for_each(|pod| self.engine.wake(Subject::Pod(pod.meta.key.clone()), Normal));
        }
    }

    pub(in crate::agent) fn twin_changed(&mut self, now: Instant, change: &Change<Twin>) {
        let replaced = change.alters(|twin| (&twin.meta.uid, &twin.pod_uid, &twin.owner.home, &twin.uses));
        for (twin, exists) in sides(change) {
            let (world, key) = (&mut self.world, &twin.meta.key);
            self.engine.changed(Subject::Pod(twin.owner.home.clone()), Normal);
            if !replaced {
                continue;
            }
            index(&mut world.twins_by_home, (twin.owner.home.clone(), key.clone()), exists);
            // A pod's tokens wait for every other twin of its name, whether or not that has tokens.
            let tokens = CopyId {
                source: Source::Tokens,
                home: twin.owner.home.clone(),
                place: key.namespace.clone(),
            };
            if self.engine.is_waiting(&Subject::Copy(tokens.clone())) {
                self.engine.wake(Subject::Copy(tokens), Background);
            }
            for (kind, name) in &twin.uses {
                let copy = key.sibling(name.clone());
                if let Some(copy) = world.copies(*kind).last_known(&copy) {
                    self.engine.wake(Subject::Copy(CopyId::of(copy)), Background);
                }
                index(&mut world.holders, ((*kind, copy), key.clone()), exists);
            }
            let needed = world.pod_of(twin).into_iter().flat_map(|pod| Subject::dependencies(pod).skip(1));
            needed.for_each(|copy| self.engine.wake(copy, Background));
            if !exists {
                self.engine.wake(Subject::Place(key.namespace.clone()), Background);
            }
        }
        if let Some(twin) = change.both().next() {
            self.review_twin(now, twin.meta.key.clone());
        }
    }

    fn review_twin(&mut self, now: Instant, key: Key) {
        Orphans::refile(&mut self.world, &key, now);
        let orphan = self.world.twins.last_known(&key).is_some_and(|twin| self.world.pod_of(twin).is_none());
        let subject = Subject::Orphan(key);
        if orphan || self.engine.knows(&subject) {
            self.engine.changed(subject, Normal);
        }
    }
}
