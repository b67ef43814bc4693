//! Files news of objects in the caches and indexes, and wakes whom it concerns.

use std::sync::Arc;

use serde_json::Value;

use super::Agent;
use crate::api::{Kind, Outcome, Side};
use crate::cache::{Change, Via};
use crate::engine::{Answered, Cluster, Urgency};
use crate::io::{Id, Level, WatchEvent};
use crate::object::{Copy, HomeNamespace, HomePod, Key, Meta, Node, RemoteNamespace, RemoteNode, Twin};
use crate::orphans::Orphans;
use crate::placement::Layout;
use crate::time::Instant;
use crate::translate::Source;
use crate::world::{CopyId, Subject, paired};

/// Runs `$body` on the cache of a side and kind, and hands each change that it yields to its handler.
macro_rules! with_cache {
    ($agent:ident, $now:expr, $feed:expr, |$cache:ident| $body:expr) => {
        match $feed {
            (Side::Home, Kind::Node) => with_cache!(@ $agent, $now, node, node_changed, $cache, $body),
            (Side::Home, Kind::Pod) => with_cache!(@ $agent, $now, pods, pod_changed, $cache, $body),
            (Side::Home, Kind::Namespace) => with_cache!(@ $agent, $now, namespaces, namespace_changed, $cache, $body),
            (Side::Remote, Kind::Pod) => with_cache!(@ $agent, $now, twins, twin_changed, $cache, $body),
            (Side::Remote, Kind::Secret) => with_cache!(@ $agent, $now, secrets, copy_changed, $cache, $body),
            (Side::Remote, Kind::ConfigMap) => with_cache!(@ $agent, $now, config_maps, copy_changed, $cache, $body),
            (Side::Remote, Kind::Namespace) => with_cache!(@ $agent, $now, places, place_changed, $cache, $body),
            (Side::Remote, Kind::Node) => with_cache!(@ $agent, $now, remote_nodes, offer_changed, $cache, $body),
            _ => {}
        }
    };
    (@ $agent:ident, $now:expr, $field:ident, $handler:ident, $cache:ident, $body:expr) => {{
        let $cache = &mut $agent.world.$field;
        for change in $body {
            $agent.$handler($now, change);
        }
    }};
}

fn source_of(kind: Kind) -> Source {
    if kind == Kind::Secret { Source::Secret } else { Source::ConfigMap }
}

impl Agent {
    fn cluster(&mut self, side: Side) -> &mut Cluster {
        if side == Side::Home { &mut self.world.home } else { &mut self.world.remote }
    }

    pub(super) fn watched(&mut self, now: Instant, id: Id, event: WatchEvent) {
        let wire = &mut self.engine.wire;
        let home = self.world.home.watch_event(now, id, &event, wire).map(|kind| (Side::Home, kind));
        let Some(feed) =
            home.or_else(|| Some((Side::Remote, self.world.remote.watch_event(now, id, &event, wire)?)))
        else {
            return;
        };
        match event {
            WatchEvent::Listed(object) => self.file(now, feed, Via::List, &object, false),
            WatchEvent::Changed(object) => self.file(now, feed, Via::Watch, &object, false),
            WatchEvent::Removed(object) => self.file(now, feed, Via::Watch, &object, true),
            WatchEvent::Synced(version) => self.synced(now, feed, version),
            WatchEvent::Bookmark(_) | WatchEvent::Ended | WatchEvent::Broken(_) => {}
        }
    }

    /// Files what a reply showed, so that the next decision does not act on the state before it.
    pub(super) fn learn(&mut self, now: Instant, id: Id, answered: &Answered, outcome: &Outcome) {
        let feed @ (side, kind) = (answered.side, answered.kind);
        if outcome.is_ok() {
            self.cluster(side).link.heard();
        }
        if answered.cache_suspect {
            self.cluster(side).relist(kind);
        }
        let is_source = side == Side::Home && matches!(kind, Kind::Secret | Kind::ConfigMap);
        if let Ok(object) = outcome
            && answered.one_object
            && !is_source
            && self.cluster(side).accepts(kind, id)
        {
            self.file(now, feed, Via::Reply, object, false);
        }
    }

    pub(super) fn collect_doubts(&mut self) {
        for side in [Side::Home, Side::Remote] {
            for kind in std::mem::take(&mut self.cluster(side).doubted) {
                if side == Side::Home {
                    self.world.followed.remove(&kind);
                }
                with_cache!(self, Instant::default(), (side, kind), |cache| {
                    cache.doubt();
                    []
                });
            }
        }
    }

    fn synced(&mut self, now: Instant, feed: (Side, Kind), version: u64) {
        with_cache!(self, now, feed, |cache| cache.synced(version));
        match feed {
            (Side::Home, kind @ (Kind::Secret | Kind::ConfigMap)) => {
                self.world.followed.insert(kind);
                let of_kind =
                    |subject: &&Subject| matches!(subject, Subject::Copy(id) if id.source == source_of(kind));
                let copies: Vec<Subject> =
                    self.world.users.iter().map(|(subject, _)| subject).filter(of_kind).cloned().collect();
                copies.into_iter().for_each(|copy| self.unsettle(copy, Urgency::Background));
            }
            (_, Kind::Pod) => Orphans::refile_all(&mut self.world, now),
            _ => {}
        }
        self.engine.wake(Subject::Node, Urgency::Normal);
        self.engine.wake_waiting();
    }

    fn file(&mut self, now: Instant, feed: (Side, Kind), via: Via, object: &Arc<Value>, gone: bool) {
        if feed.1 == Kind::Lease {
            return if gone {
                self.lease.abandon()
            } else {
                self.lease.observe(now, object, &mut self.engine.wire)
            };
        }
        let (world, meta) = (&mut self.world, Meta::read(object));
        macro_rules! update {
            ($cache:ident, $handler:ident, $value:expr) => {{
                let value = if gone { None } else { $value };
                if let Some(change) = self.world.$cache.update(via, &meta, value) {
                    self.$handler(now, change);
                }
            }};
        }
        match feed {
            (Side::Home, Kind::Node) => update!(node, node_changed, Some(Node::read(object))),
            (Side::Home, Kind::Pod) => {
                if gone {
                    world.orphans.witness(&meta, now);
                }
                update!(pods, pod_changed, Some(HomePod::read(object)));
            }
            (Side::Home, Kind::Namespace) => {
                update!(namespaces, namespace_changed, Some(HomeNamespace::read(object)))
            }
            (Side::Home, kind) => self.source_changed(source_of(kind), &meta.key),
            (Side::Remote, Kind::Pod) => {
                let twin = self.read_twin(object, gone);
                update!(twins, twin_changed, twin);
            }
            (Side::Remote, kind @ (Kind::Secret | Kind::ConfigMap)) => {
                let copy = Copy::read(source_of(kind), object).filter(|copy| copy.owner.is(&world.config));
                if kind == Kind::Secret {
                    update!(secrets, copy_changed, copy)
                } else {
                    update!(config_maps, copy_changed, copy)
                }
            }
            (Side::Remote, Kind::Namespace) => {
                update!(places, place_changed, Some(RemoteNamespace::read(object)))
            }
            (Side::Remote, _) => update!(remote_nodes, offer_changed, Some(RemoteNode::read(object))),
        }
    }

    fn read_twin(&mut self, object: &Value, gone: bool) -> Option<Twin> {
        let (world, mut twin) = (&mut self.world, Twin::read(object)?);
        if !twin.owner.is(&world.config) {
            if twin.owner.node == world.config.node && !std::mem::replace(&mut self.saw_strangers, true) {
                let (key, home) = (twin.meta.key, twin.owner.home_id);
                let message =
                    format!("{key} is a twin of another home cluster, {home}; such twins are left alone");
                self.engine.wire.log(Level::Warning, message);
            }
            return None;
        }
        // The kubelet's last delete erases the sign that the twin was stopped early.
        twin.cut_short |= world
            .twins
            .last_known(&twin.meta.key)
            .is_some_and(|old| old.meta.uid == twin.meta.uid && old.cut_short);
        if gone && world.pod_of(&twin).is_some() {
            world.departed.insert(twin.owner.home.clone(), Arc::new(twin.clone()));
        }
        Some(twin)
    }

    /// Makes pods wait until a dependency has been looked at again from scratch.
    fn unsettle(&mut self, dependency: Subject, urgency: Urgency) {
        self.engine.forget(&dependency);
        self.world.supply.remove(&dependency);
        self.engine.changed(dependency, urgency);
    }

    fn node_changed(&mut self, _: Instant, change: Change<Node>) {
        self.engine.changed(Subject::Node, Urgency::Normal);
        if let Some(node) = &change.new {
            self.world.remote.link.expected.clone_from(&node.remote_id);
        }
        let facts = |node: &Arc<Node>| {
            (node.remote_id.clone(), node.out_of_service, node.tainted_unreachable, node.unreachable_since)
        };
        if change.old.as_ref().map(facts) != change.new.as_ref().map(facts) {
            self.wake_all();
        }
    }

    fn pod_changed(&mut self, now: Instant, change: Change<HomePod>) {
        let Some(key) = change.both().next().map(|pod| pod.meta.key.clone()) else { return };
        self.engine.changed(Subject::Pod(key.clone()), Urgency::Normal);
        let facts = |pod: &Arc<HomePod>| {
            let record = pod.record().map(|record| (record.namespace.clone(), record.losses));
            (pod.meta.uid.clone(), pod.meta.terminating, pod.phase.is_final(), pod.adopts.clone(), record)
        };
        if change.old.as_ref().map(facts) == change.new.as_ref().map(facts) {
            return;
        }
        if change.new.is_none() {
            self.world.departed.remove(&key);
        }
        for (pod, uses) in [(&change.old, false), (&change.new, true)] {
            for dependency in pod.iter().flat_map(|pod| Subject::dependencies(pod)) {
                let entry = (dependency.clone(), key.clone());
                if uses {
                    self.world.users.insert(entry)
                } else {
                    self.world.users.remove(&entry)
                };
                if matches!(&dependency, Subject::Copy(id) if id.source == Source::Tokens) {
                    self.world.supply.remove(&dependency);
                }
                self.engine.wake(dependency, Urgency::Background);
            }
        }
        let twins: Vec<Key> = paired(&self.world.twins_by_home, &key).cloned().collect();
        twins.into_iter().for_each(|twin| self.review_twin(now, twin));
    }

    fn twin_changed(&mut self, now: Instant, change: Change<Twin>) {
        let identity =
            |twin: &Arc<Twin>| (twin.meta.uid.clone(), twin.pod_uid.clone(), twin.owner.home.clone());
        let replaced = change.old.as_ref().map(identity) != change.new.as_ref().map(identity);
        for (twin, exists) in [(&change.old, false), (&change.new, true)] {
            let Some(twin) = twin else { continue };
            let (world, key) = (&mut self.world, &twin.meta.key);
            self.engine.changed(Subject::Pod(twin.owner.home.clone()), Urgency::Normal);
            if !replaced {
                continue;
            }
            let entry = (twin.owner.home.clone(), key.clone());
            if exists {
                world.twins_by_home.insert(entry)
            } else {
                world.twins_by_home.remove(&entry)
            };
            for id in CopyId::held_by(twin) {
                let entry = (id.clone(), key.clone());
                if exists {
                    world.holders.insert(entry)
                } else {
                    world.holders.remove(&entry)
                };
                self.engine.wake(Subject::Copy(id), Urgency::Background);
            }
            if !exists {
                self.engine.wake(Subject::Place(key.namespace.clone()), Urgency::Background);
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
            self.engine.changed(subject, Urgency::Normal);
        }
    }

    fn namespace_changed(&mut self, _: Instant, change: Change<HomeNamespace>) {
        let Some(name) = change.both().next().map(|namespace| &namespace.meta.key.name) else { return };
        if change.old.as_ref().map(|old| &old.overrides) == change.new.as_ref().map(|new| &new.overrides) {
            return;
        }
        for pod in self.world.pods.in_namespace(name) {
            self.engine.wake(Subject::Pod(pod.meta.key.clone()), Urgency::Normal);
        }
        self.engine
            .wake(Subject::Place(Layout::Suffixed.place(&self.world.config, name)), Urgency::Background);
    }

    fn source_changed(&mut self, source: Source, home: &Key) {
        let first = Subject::Copy(CopyId { source, home: home.clone(), place: Arc::default() });
        let later = self.world.users.range((first, Key::default())..).map(|(subject, _)| subject);
        let mut copies: Vec<Subject> = later
            .take_while(
                |subject| matches!(subject, Subject::Copy(id) if id.source == source && id.home == *home),
            )
            .cloned()
            .collect();
        copies.dedup();
        copies.into_iter().for_each(|copy| self.unsettle(copy, Urgency::Normal));
    }

    fn copy_changed(&mut self, _: Instant, change: Change<Copy>) {
        for copy in change.both() {
            let subject = Subject::Copy(CopyId::of(copy));
            self.world.supply.remove(&subject);
            let listed = self.world.copies(copy.source.kind()).loaded().is_err();
            self.engine.changed(subject, if listed { Urgency::Background } else { Urgency::Normal });
        }
    }

    fn place_changed(&mut self, _: Instant, change: Change<RemoteNamespace>) {
        if let Some(place) = change.both().next() {
            self.unsettle(Subject::Place(place.meta.key.name.clone()), Urgency::Normal);
        }
    }

    fn offer_changed(&mut self, _: Instant, change: Change<RemoteNode>) {
        if change.old.as_ref().map(|old| &old.offer) != change.new.as_ref().map(|new| &new.offer) {
            self.engine.wake(Subject::Node, Urgency::Normal);
        }
    }
}
