//! Whom a change of a namespace, a place or a policy concerns.

use std::sync::Arc;

use super::{index, sides};
use crate::agent::Agent;
use crate::api::Kind;
use crate::cache::Change;
use crate::engine::Urgency::{Background, Normal};
use crate::object::{HomeNamespace, Key, Offloading, RemoteNamespace};
use crate::reflection;
use crate::time::Instant;
use crate::world::{ReflectionId, Subject};

impl Agent {
    pub(in crate::agent) fn namespace_changed(&mut self, change: &Change<HomeNamespace>) {
        let Some(name) = change.both().next().map(|namespace| &namespace.meta.key.name) else { return };
        if change.alters(|namespace| &namespace.labels) {
            self.engine.changed(Subject::Steering(name.clone()), Normal);
            self.wake_policies();
        }
        if !change.alters(|namespace| {
            (&namespace.meta.uid, namespace.meta.terminating, &namespace.overrides, namespace.offered)
        }) {
            return;
        }
        self.review_namespace(name);
    }

    pub(in crate::agent) fn policy_changed(&mut self, change: &Change<Offloading>) {
        let Some(name) = change.both().next().map(|policy| &policy.meta.key.namespace) else { return };
        let before = self.world.config.place(name);
        match self.world.last_known_policy(name).and_then(|policy| policy.place.clone()) {
            Some(place) => self.world.config.chosen.insert(name.clone(), place),
            None => self.world.config.chosen.remove(name),
        };
        self.engine.changed(Subject::Steering(name.clone()), Normal);
        self.engine.wake(Subject::Place(before), Background);
        self.review_namespace(name);
    }

    fn review_namespace(&mut self, name: &Arc<str>) {
        let (world, engine) = (&mut self.world, &mut self.engine);
        let namespace = world.namespaces.last_known(&Key::global(name.clone()));
        let offered = namespace.is_some_and(|namespace| {
            (namespace.offered || world.config.tenant) && !namespace.meta.terminating
        });
        let place = world.config.place(name);
        world.offered.remove(name);
        if offered && world.config.namespaces.allows(name) && world.may_place(name, &place) {
            world.offered.insert(name.clone(), place.clone());
        }
        world.pods.in_namespace(name).for_each(|pod| engine.wake(Subject::Pod(pod.meta.key.clone()), Normal));
        world.places_for(name).for_each(|place| engine.wake(Subject::Place(place), Background));
        self.review_places(name);
        self.wake_bridge(name);
        if self.world.config.is_single() {
            self.wake_surroundings(name, &place);
        }
    }

    pub(super) fn wake_bridge(&mut self, namespace: &Arc<str>) {
        for place in self.world.places_for(namespace) {
            for kind in [Kind::Service, Kind::EndpointSlice] {
                let home = reflection::bridge_of(&self.world.config, namespace);
                self.engine
                    .wake(Subject::Reflection(ReflectionId { kind, home, place: place.clone() }), Background);
            }
        }
    }

    pub(in crate::agent) fn place_changed(&mut self, now: Instant, change: &Change<RemoteNamespace>) {
        let Some(name) = change.both().next().map(|place| &place.meta.key.name) else { return };
        self.unsettle(Subject::Place(name.clone()), Normal);
        self.room_changed(now, change);
        if !change.alters(|place| (&place.meta.uid, &place.owner)) {
            return;
        }
        for (place, exists) in sides(change) {
            let world = &mut self.world;
            if let Some(owner) = place.owner.as_ref().filter(|owner| owner.is(&world.config)) {
                index(&mut world.owned, (owner.home.namespace.clone(), place.meta.key.clone()), exists);
                world.remote.follow(name, exists);
                self.review_places(&owner.home.namespace);
            }
        }
    }
}
