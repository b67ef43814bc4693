//! Keeps the indexes in step with the caches, and wakes whom a change concerns.

mod claims;
mod copies;
mod mapping;
mod namespaces;
mod node;
mod pods;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Agent;
use crate::api::Kind;
use crate::cache::Change;
use crate::engine::Urgency::{self, Background, Next, Normal};
use crate::object::Key;
use crate::world::{CopyId, ReflectionId, Subject, paired};
use crate::{reflection, storage};

/// The old state with `false`, then the new one with `true`.
fn sides<T>(change: &Change<T>) -> impl Iterator<Item = (&Arc<T>, bool)> {
    change.old.iter().map(|old| (old, false)).chain(change.new.iter().map(|new| (new, true)))
}

fn index<T: Ord>(index: &mut BTreeSet<T>, entry: T, holds: bool) {
    if holds {
        index.insert(entry)
    } else {
        index.remove(&entry)
    };
}

impl Agent {
    pub(super) fn wake_all(&mut self) {
        let (world, engine) = (&self.world, &mut self.engine);
        let pods = world.pods.values().map(|pod| Subject::Pod(pod.meta.key.clone()));
        let orphans = world.twins.values().filter(|twin| world.pod_of(twin).is_none());
        let orphans = orphans.map(|twin| Subject::Orphan(twin.meta.key.clone()));
        let unbound = world.unbound.values().map(|pod| Subject::Unbound(pod.meta.key.clone()));
        [Subject::Node]
            .into_iter()
            .chain(pods)
            .chain(orphans)
            .chain(unbound)
            .for_each(|subject| engine.wake(subject, Normal));

        let places =
            world.places.values().filter(|place| place.owner.is_some()).map(|place| &place.meta.key.name);
        let signposts = world.moved.keys().map(|name| reflection::signpost::of(&world.config, name).place);
        let places = places.chain(world.offered.values()).cloned().chain(signposts).map(Subject::Place);
        let copies = world.secrets.values().chain(world.config_maps.values()).map(|copy| CopyId::of(copy));
        let copies = copies.chain(world.certified.iter().map(|(id, _)| id.clone())).map(Subject::Copy);
        let needed = world.users.iter().map(|(dependency, _)| dependency.clone());
        let reflections = world.mirrors.iter().flat_map(|(kind, mirror)| {
            mirror.copies.values().map(|copy| Subject::Reflection(ReflectionId::of(*kind, copy)))
        });
        let claims = world.claims.values().filter(|claim| claim.volume.is_none());
        let claims = claims.map(|claim| &claim.meta.key).chain(world.volumes.values().map(|it| &it.holder.0));
        let claims = claims.cloned().map(Subject::Claim);
        let places = places.chain(world.promised.iter().map(|(_, it)| Subject::Place(it.namespace.clone())));
        let volumes = world.volumes.values().map(|volume| &volume.meta.key.name);
        let volumes = volumes
            .chain(world.remote_claims.values().map(|claim| &claim.volume))
            .cloned()
            .map(Subject::Volume);
        let steered = world.namespaces.values().filter(|_| world.config.policies);
        let steered = steered.map(|namespace| Subject::Steering(namespace.meta.key.name.clone()));
        let rest =
            steered.chain(places).chain(copies).chain(needed).chain(reflections).chain(claims).chain(volumes);
        rest.for_each(|subject| engine.wake(subject, Background));
        self.wake_listed();
        self.wake_fleet();
    }

    fn wake_listed(&mut self) {
        reflection::dropped::kinds(&self.world)
            .for_each(|kind| self.engine.changed(Subject::Listed(kind), Background));
    }

    /// Moves up whatever a waiting pod has no word of yet.
    pub(super) fn hasten_dependencies(&mut self, key: &Key) {
        let world = &self.world;
        let Some(pod) = world.pods.last_known(key).filter(|_| world.twins_known(&key.namespace).is_ok())
        else {
            return;
        };
        if world.config.machines.is_some() {
            let delivery = Some(Subject::Delivery(key.clone())).filter(|it| !world.supply.contains_key(it));
            return delivery.into_iter().for_each(|delivery| self.engine.wake(delivery, Next));
        }
        let starting = pod.record().filter(|record| record.uid.is_none() && !pod.meta.terminating);
        let around = starting.into_iter().flat_map(|record| {
            let reflections = reflection::prerequisites(world, &key.namespace, &record.namespace);
            reflections.map(Subject::Reflection).chain(storage::prerequisites(world, pod))
        });
        let unsettled = Subject::dependencies(pod)
            .chain(around)
            .filter(|dependency| !world.supply.contains_key(dependency));
        unsettled.for_each(|dependency| self.engine.wake(dependency, Next));
    }

    /// After a change in how a dependency stands.
    pub(super) fn wake_users(&mut self, dependency: &Subject) {
        match dependency {
            Subject::Reflection(id) if matches!(id.kind, Kind::Service | Kind::NetworkPolicy) => {
                self.wake_waiting_users(&Subject::Place(id.place.clone()));
            }
            Subject::Volume(name) => {
                if let Some(volume) = self.world.volumes.last_known(&Key::global(name.clone())).cloned() {
                    self.engine.wake(Subject::Claim(volume.holder.0.clone()), Normal);
                    self.wake_mounting(&volume.holder.0);
                }
            }
            Subject::Place(place) => {
                self.wake_waiting_users(dependency);
                self.wake_contents(place);
            }
            Subject::Delivery(pod) => {
                self.engine.wake(Subject::Pod(pod.clone()), Next);
                self.engine.wake(self.world.pool(), Normal);
            }
            _ => self.wake_waiting_users(dependency),
        }
    }

    fn wake_waiting_users(&mut self, dependency: &Subject) {
        for user in paired(&self.world.users, dependency).cloned().map(Subject::Pod) {
            if self.engine.is_waiting(&user) {
                self.engine.wake(user, Next);
            }
        }
    }

    /// Wakes all that may have been waiting for a place.
    fn wake_contents(&mut self, place: &Arc<str>) {
        let (world, engine) = (&self.world, &mut self.engine);
        let users =
            paired(&world.users, &Subject::Place(place.clone())).filter_map(|key| world.pods.last_known(key));
        let certificates = world
            .certified
            .iter()
            .filter(|(id, _)| id.place == *place)
            .map(|(id, _)| Subject::Copy(id.clone()));
        for copy in users.flat_map(|pod| Subject::dependencies(pod).skip(1)).chain(certificates) {
            if engine.is_waiting(&copy) {
                engine.wake(copy, Normal);
            }
        }
        for volume in world.volumes.values().filter(|it| it.place.namespace == *place && it.is_withheld()) {
            engine.wake(Subject::Volume(volume.meta.key.name.clone()), Normal);
            engine.wake(Subject::Claim(volume.holder.0.clone()), Normal);
        }
        let sharing =
            world.namespaces.values().take_while(|_| world.config.is_single()).map(|all| &all.meta.key.name);
        let namespaces: BTreeSet<Arc<str>> = sharing.chain(world.home_of(place)).cloned().collect();
        namespaces.iter().for_each(|namespace| self.wake_surroundings(namespace, place));
    }

    fn wake_surroundings(&mut self, namespace: &Arc<str>, place: &Arc<str>) {
        for kind in self.world.mirrors.keys() {
            reflection::of_kind(&self.world, *kind, namespace, place)
                .for_each(|id| self.engine.wake(Subject::Reflection(id), Background));
        }
    }

    fn wake_mounting(&mut self, claim: &Key) {
        self.world
            .mounting(claim)
            .for_each(|pod| self.engine.wake(Subject::Pod(pod.meta.key.clone()), Normal));
    }

    fn wake_reflections(&mut self, kind: Kind, namespace: &Arc<str>, urgency: Urgency) {
        for place in self.world.places_for(namespace) {
            for id in reflection::of_kind(&self.world, kind, namespace, &place) {
                self.engine.wake(Subject::Reflection(id), urgency);
            }
        }
    }

    /// Makes pods wait until a dependency has been looked at again from scratch.
    pub(super) fn unsettle(&mut self, dependency: Subject, urgency: Urgency) {
        if self.world.config.machines.is_some() && matches!(dependency, Subject::Copy(_)) {
            let users: Vec<Key> = paired(&self.world.users, &dependency).cloned().collect();
            return users.into_iter().for_each(|pod| self.unsettle(Subject::Delivery(pod), urgency));
        }
        self.engine.forget(&dependency);
        self.world.supply.remove(&dependency);
        self.engine.changed(dependency, urgency);
    }
}
