//! Whom a change of a copy, a reflection or what they are made from concerns.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{index, sides};
use crate::agent::Agent;
use crate::api::Kind;
use crate::cache::Change;
use crate::engine::Urgency::{Background, Normal};
use crate::object::{Copy, Key, Original, Reflected};
use crate::reflection;
use crate::translate::{Source, links};
use crate::world::{CopyId, ReflectionId, Subject};

impl Agent {
    /// After a break in their watch, any of them may have changed.
    pub(in crate::agent) fn sources_changed(&mut self, source: Source) {
        let needed = self
            .world
            .users
            .iter()
            .filter_map(|(subject, _)| if let Subject::Copy(id) = subject { Some(id) } else { None });
        let all = needed.chain(self.world.certified.iter().map(|(id, _)| id));
        let copies: BTreeSet<CopyId> = all.filter(|id| id.source == source).cloned().collect();
        copies.into_iter().for_each(|id| self.unsettle(Subject::Copy(id), Background));
    }

    pub(in crate::agent) fn source_changed(&mut self, source: Source, home: &Key) {
        let first = CopyId { source, home: home.clone(), place: Arc::default() };
        let needed = self.world.users.range((Subject::Copy(first.clone()), Key::default())..);
        let needed =
            needed.map_while(|(subject, _)| if let Subject::Copy(id) = subject { Some(id) } else { None });
        let certified = self.world.certified.range((first, Key::default())..).map(|(id, _)| id);
        let same = |id: &&CopyId| id.source == source && id.home == *home;
        let copies: BTreeSet<CopyId> =
            needed.take_while(same).chain(certified.take_while(same)).cloned().collect();
        copies.into_iter().for_each(|id| self.unsettle(Subject::Copy(id), Normal));
    }

    pub(in crate::agent) fn copy_changed(&mut self, change: &Change<Copy>) {
        for copy in change.both() {
            let subject = Subject::Copy(CopyId::of(copy));
            self.world.supply.remove(&subject);
            let listed = self.world.copies(copy.source.kind()).loaded_in(&copy.meta.key.namespace).is_err();
            self.engine.changed(subject, if listed { Background } else { Normal });
        }
    }

    pub(in crate::agent) fn original_changed(&mut self, kind: Kind, change: &Change<Original>) {
        let Some(home) = change.both().next().map(|original| &original.meta.key) else { return };
        for place in self.world.places_for(&home.namespace) {
            self.unsettle(
                Subject::Reflection(ReflectionId { kind, home: home.clone(), place: place.clone() }),
                Normal,
            );
            for (ingress, exists) in sides(change).filter(|_| kind == Kind::Ingress) {
                for name in reflection::certificates(&self.world.config, ingress) {
                    let id =
                        CopyId { source: Source::Secret, home: home.sibling(name), place: place.clone() };
                    index(&mut self.world.certified, (id.clone(), home.clone()), exists);
                    self.unsettle(Subject::Copy(id), Normal);
                }
            }
            if change.old.is_some() {
                self.wake_waiting_users(&Subject::Place(place));
            }
        }
        if kind == Kind::Ingress && change.both().any(|ingress| ingress.exposed) {
            self.wake_reflections(Kind::Service, &home.namespace, Normal);
        }
        if kind == Kind::NetworkPolicy && crate::tenant::egress::is_bounded(&self.world.config) {
            let pods = self.world.pods.in_namespace(&home.namespace);
            pods.for_each(|pod| self.engine.wake(Subject::Pod(pod.meta.key.clone()), Normal));
        }
        if kind == Kind::EndpointSlice && *home == reflection::home_endpoints() {
            let namespaces: Vec<Arc<str>> =
                self.world.namespaces.values().map(|all| all.meta.key.name.clone()).collect();
            namespaces.iter().for_each(|namespace| self.wake_bridge(namespace));
        }
    }

    pub(in crate::agent) fn reflected_changed(&mut self, kind: Kind, change: &Change<Reflected>) {
        for id in change.both().map(|copy| ReflectionId::of(kind, copy)) {
            self.world.supply.remove(&Subject::Reflection(id.clone()));
            self.engine.changed(Subject::Reflection(id.clone()), Normal);
            if kind == Kind::Service {
                self.source_changed(Source::ConfigMap, &id.home.sibling(links::OF_SERVICES));
            }
            if !change.alters(|copy| (&copy.meta.uid, &copy.cluster_ip)) {
                continue;
            }
            if kind == Kind::Service && change.old.is_some() {
                let is_shared = self.world.offered.contains_key(&id.home.namespace)
                    || (self.world.config.is_single() && reflection::is_bridge(&id));
                let aliasing = self
                    .world
                    .pods
                    .values()
                    .filter(|pod| is_shared || pod.meta.key.namespace == id.home.namespace);
                aliasing.for_each(|pod| self.engine.wake(Subject::Pod(pod.meta.key.clone()), Background));
            }
            if kind == Kind::Service {
                self.wake_reflections(Kind::EndpointSlice, &id.home.namespace, Normal);
            }
            for (copy, _) in self
                .world
                .certified
                .iter()
                .filter(|(_, ingress)| kind == Kind::Ingress && *ingress == id.home)
            {
                self.engine.wake(Subject::Copy(copy.clone()), Normal);
            }
        }
    }
}
