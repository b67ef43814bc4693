//! What a watch has told us, and whether that can be trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use serde_json::Value;

use super::{Changes, Flow, Group, Halt, Table};
use crate::api::{Json, Key, Meta, WatchEvent};

/// The three answers.
pub enum Lookup<T> {
    Present(T),
    /// Good enough to create on, never to destroy on.
    Absent,
    Unknown,
}

impl<T> Lookup<T> {
    /// Ends the turn unless the answer is known.
    pub fn known(self) -> Flow<Option<T>> {
        match self {
            Self::Present(value) => Ok(Some(value)),
            Self::Absent => Ok(None),
            Self::Unknown => Err(Halt::Wait),
        }
    }
}

/// Where a piece of news about an object came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Via {
    List,
    Watch,
    /// One of our own requests, which may be ahead of the watch or behind it.
    Reply,
}

/// What a cache can be told.
#[derive(Clone, Copy)]
pub enum Update<'a> {
    /// These three name the namespace or the pool Node of their watch, if it has either.
    Doubt(&'a Arc<str>),
    /// Like `Doubt`, but the server would not let us look, and may never.
    Barred(&'a Arc<str>),
    Synced(&'a Arc<str>, u64),
    /// This namespace is no longer ours.
    Closed(&'a Arc<str>),
    Present(Via, &'a Arc<Value>),
    Gone(&'a Arc<Value>),
}

impl<'a> Update<'a> {
    /// What a watch's event tells its cache, if anything.
    pub fn of(event: &'a WatchEvent, namespace: &'a Arc<str>) -> Option<Self> {
        match event {
            WatchEvent::Listed(object) => Some(Self::Present(Via::List, object)),
            WatchEvent::Changed(object) => Some(Self::Present(Via::Watch, object)),
            WatchEvent::Removed(object) => Some(Self::Gone(object)),
            WatchEvent::Synced(version) => Some(Self::Synced(namespace, *version)),
            WatchEvent::Bookmark(_) | WatchEvent::Ended | WatchEvent::Broken(_) => None,
        }
    }
}

/// An entry before and after some news.
pub struct Change<T> {
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
}

impl<T> Change<T> {
    pub fn both(&self) -> impl Iterator<Item = &Arc<T>> {
        self.old.iter().chain(&self.new)
    }

    pub fn alters<'a, F: PartialEq>(&'a self, facts: impl Fn(&'a T) -> F) -> bool {
        self.old.as_deref().map(&facts) != self.new.as_deref().map(&facts)
    }
}

/// A [`Change`] of any type.
pub struct Filed {
    pub key: Key,
    /// Whether the object has come or gone, if it has done either.
    pub came: Option<bool>,
}

impl<T: Cached> Change<T> {
    pub fn filed(&self) -> Option<Filed> {
        let came = (self.old.is_some() != self.new.is_some()).then_some(self.new.is_some());
        self.both().next().map(|object| Filed { key: object.meta().key.clone(), came })
    }
}

/// What a cache can hold.
pub trait Cached: Clone {
    fn meta(&self) -> &Meta;
    fn meta_mut(&mut self) -> &mut Meta;
}

macro_rules! cached {
    ($($projection:ty),*) => {$(
        impl $crate::engine::Cached for $projection {
            fn meta(&self) -> &$crate::api::Meta {
                &self.meta
            }

            fn meta_mut(&mut self) -> &mut $crate::api::Meta {
                &mut self.meta
            }
        }
    )*};
}
pub(crate) use cached;

/// How far one watch can be trusted.
#[derive(Clone, Copy, Default, Hash)]
struct Scope {
    fresh: bool,
    barred: bool,
    /// The watch has delivered everything up to this version.
    version: u64,
}

/// Which watches feed a cache.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reach {
    /// None, so it is known to stay empty.
    Nothing,
    Everywhere,
    /// One in each of some namespaces. It holds nothing of any other.
    Confined,
    /// One for the pods of a virtual Node, and one for those of each of its pool Nodes. It is trusted only as a whole.
    ByNode,
}

/// The part of a cache of pods that stands for the list of pool Nodes. No Node has this name.
const POOLS: &str = "?";

impl Reach {
    pub fn everywhere_if(watched: bool) -> Self {
        if watched { Self::Everywhere } else { Self::Nothing }
    }

    pub fn confined_if(confined: bool) -> Self {
        if confined { Self::Confined } else { Self::Everywhere }
    }
}

/// The topics of a cache besides its rows.
#[derive(Hash)]
enum About<'a> {
    Rows(&'a str),
    /// Whether we may look there.
    Access(&'a str),
    /// These two are read only while they do not hold. A decision has nothing to do when they cease to.
    Loaded(&'a str),
    AllLoaded,
}

#[derive(Clone, Hash)]
pub struct Cache<T> {
    table: Table<Key, Arc<T>>,
    reach: Reach,
    /// The entries that the list under way has not named.
    unlisted: BTreeSet<Key>,
    /// For a confined cache, this says only whether its namespaces are known.
    whole: Scope,
    parts: BTreeMap<Arc<str>, Scope>,
    /// How many of those hold up a count over the cache.
    doubted: usize,
    /// The pool Node of each pod that is on one.
    pooled: BTreeMap<Key, Arc<str>>,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self::new(Reach::Everywhere)
    }
}

impl<T> Cache<T> {
    pub fn new(reach: Reach) -> Self {
        Self::grouped(reach, |_| Vec::new())
    }

    pub fn grouped(reach: Reach, groups_of: fn(&Arc<T>) -> Vec<Group>) -> Self {
        let whole = Scope { fresh: reach == Reach::Nothing, ..Scope::default() };
        Self {
            table: Table::grouped(groups_of),
            reach,
            unlisted: BTreeSet::new(),
            whole,
            parts: (reach == Reach::ByNode).then(|| (POOLS.into(), Scope::default())).into_iter().collect(),
            doubted: usize::from(reach == Reach::ByNode),
            pooled: BTreeMap::new(),
        }
    }

    /// Tells it from other caches of its type.
    pub fn of(self, name: impl std::hash::Hash) -> Self {
        Self { table: self.table.named(&name), ..self }
    }

    pub fn is_confined(&self) -> bool {
        self.reach == Reach::Confined
    }

    fn scope(&mut self, namespace: &Arc<str>) -> &mut Scope {
        if matches!(self.reach, Reach::Confined | Reach::ByNode) && !namespace.is_empty() {
            self.parts.entry(namespace.clone()).or_default()
        } else {
            &mut self.whole
        }
    }

    /// The keys that the watch of this namespace covers.
    fn span(&self, namespace: &str) -> (Bound<Key>, Bound<Key>) {
        if self.is_confined() { within(namespace) } else { (Bound::Unbounded, Bound::Unbounded) }
    }
}

fn within(namespace: &str) -> (Bound<Key>, Bound<Key>) {
    (Bound::Included(Key::new(namespace, "")), Bound::Excluded(Key::new(format!("{namespace}\0"), "")))
}

impl<T: Cached> Cache<T> {
    pub fn get(&self, key: &Key) -> Lookup<&Arc<T>> {
        match self.loaded_in(&key.namespace) {
            Ok(()) => self.last_known(key).map_or(Lookup::Absent, Lookup::Present),
            Err(_) => Lookup::Unknown,
        }
    }

    /// For what is true whether or not the cache is behind.
    pub fn last_known(&self, key: &Key) -> Option<&Arc<T>> {
        (self.reach != Reach::Nothing).then(|| self.table.get(key))?
    }

    fn wait_for(&self, about: &About) -> Flow {
        self.table.topic(about).awaited();
        Err(Halt::Wait)
    }

    /// Ends the turn unless the cache can be counted over. One barred namespace must not stop that.
    pub fn loaded(&self) -> Flow {
        if self.is_loaded() { Ok(()) } else { self.wait_for(&About::AllLoaded) }
    }

    fn is_loaded(&self) -> bool {
        self.whole.fresh && self.doubted == 0
    }

    /// Ends the turn unless the cache can be trusted about this namespace.
    pub fn loaded_in(&self, namespace: &str) -> Flow {
        match self.parts.get(namespace) {
            _ if self.reach == Reach::ByNode => self.loaded(),
            _ if !self.whole.fresh => self.wait_for(&About::Loaded("")),
            Some(part) if !part.fresh => self.wait_for(&About::Loaded(namespace)),
            _ => Ok(()),
        }
    }

    /// For a confined cache, whether we are barred from a namespace that it watches.
    fn access(&self, namespace: &str) -> Option<bool> {
        self.is_confined().then(|| self.table.topic(&About::Access(namespace)).read())?;
        self.parts.get(namespace).map(|part| part.barred)
    }

    pub fn is_barred(&self, namespace: &str) -> bool {
        self.access(namespace) == Some(true)
    }

    pub fn covers(&self, namespace: &str) -> bool {
        !self.is_confined() || self.access(namespace).is_some()
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Arc<T>> {
        self.table.values()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.table.keys()
    }

    pub fn in_namespace(&self, namespace: &Arc<str>) -> impl Iterator<Item = &Arc<T>> + use<'_, T> {
        self.table.topic(&About::Rows(namespace)).read();
        let (from, namespace) = (self.table.rows.range(Key::new(namespace.clone(), "")..), namespace.clone());
        from.take_while(move |(key, _)| key.namespace == namespace).map(|(_, row)| row)
    }

    pub fn group(&self, group: Group) -> impl Iterator<Item = &Arc<T>> {
        self.table.group(group)
    }

    pub fn keys_in(&self, group: Group) -> impl Iterator<Item = &Key> {
        self.table.keys_in(group)
    }

    /// `read` gives nothing for an object that is not to be held.
    pub fn take(
        &mut self,
        update: Update,
        changes: &mut Changes,
        read: impl FnOnce(&Arc<Value>) -> Option<T>,
    ) -> Vec<Change<T>> {
        let gone: Vec<Key> = match update {
            Update::Present(via, object) => {
                return self.update(via, object, true, changes, || read(object));
            }
            Update::Gone(object) => {
                return self.update(Via::Watch, object, false, changes, || None);
            }
            // Answers are `Unknown` until the next list is complete.
            Update::Doubt(namespace) | Update::Barred(namespace) => {
                let barred = matches!(update, Update::Barred(_));
                self.rescope(namespace, Some(Scope { barred, ..Scope::default() }), changes);
                self.unlisted.extend(self.fed_by(namespace));
                return Vec::new();
            }
            Update::Synced(namespace, version) => {
                self.rescope(namespace, Some(Scope { fresh: true, barred: false, version }), changes);
                let unlisted = self.unlisted.range(self.span(namespace));
                unlisted.filter(|key| self.is_in(namespace, key)).cloned().collect()
            }
            Update::Closed(namespace) => {
                self.rescope(namespace, None, changes);
                self.fed_by(namespace)
            }
        };
        gone.into_iter().map(|key| self.put(key, None, changes)).collect()
    }

    /// Like [`Cache::take`], for a caller that needs only the keys.
    pub fn file(
        &mut self,
        update: Update,
        changes: &mut Changes,
        read: impl FnOnce(&Arc<Value>) -> Option<T>,
    ) -> Vec<Filed> {
        self.take(update, changes, read).iter().filter_map(Change::filed).collect()
    }

    fn is_in(&self, part: &str, key: &Key) -> bool {
        self.reach != Reach::ByNode || self.pooled.get(key).map_or("", |pool| pool) == part
    }

    fn fed_by(&self, part: &str) -> Vec<Key> {
        let keys = self.table.rows.range(self.span(part)).map(|(key, _)| key);
        keys.filter(|key| self.is_in(part, key)).cloned().collect()
    }

    /// Keeps a cache of pods in doubt until it knows every pool Node, and has listed the pods of each.
    /// `update` is news of those Nodes, and `pool` the one that it is about.
    pub fn follow_pools(&mut self, update: Update, pool: Option<&Arc<str>>, changes: &mut Changes) {
        let (part, fresh) = match (update, pool) {
            (Update::Doubt(_) | Update::Barred(_), _) => (POOLS.into(), false),
            (Update::Synced(..), _) => (POOLS.into(), true),
            (Update::Present(..), Some(pool)) if !self.parts.contains_key(pool) => (pool.clone(), false),
            _ => return,
        };
        self.rescope(&part, Some(Scope { fresh, ..Scope::default() }), changes);
    }

    fn rescope(&mut self, namespace: &Arc<str>, scope: Option<Scope>, changes: &mut Changes) {
        let (was_loaded, access) = (self.is_loaded(), self.access(namespace));
        let doubts =
            |cache: &Self| usize::from(cache.parts.get(namespace).is_some_and(|it| !it.fresh && !it.barred));
        self.doubted -= doubts(self);
        match scope {
            Some(scope) => *self.scope(namespace) = scope,
            None => drop(self.parts.remove(namespace)),
        }
        self.doubted += doubts(self);
        let part = if self.is_confined() { &**namespace } else { "" };
        let news = [
            (About::Loaded(part), scope.is_none_or(|scope| scope.fresh)),
            (About::AllLoaded, !was_loaded && self.is_loaded()),
            (About::Access(part), access != self.access(namespace)),
        ];
        news.iter().filter(|(_, holds)| *holds).for_each(|(about, _)| changes.touch(self.table.topic(about)));
    }

    /// For a cache that no watch feeds, these two stand in for [`Cache::take`].
    pub fn put(&mut self, key: Key, new: Option<Arc<T>>, changes: &mut Changes) -> Change<T> {
        self.unlisted.remove(&key);
        if new.is_none() {
            self.pooled.remove(&key);
        }
        let (rows, old) =
            (self.table.topic(&About::Rows(&key.namespace)), self.table.put(key, new.clone(), changes));
        if old.is_some() || new.is_some() {
            changes.touch(rows);
        }
        Change { old, new }
    }

    pub fn trust(&mut self, fresh: bool, changes: &mut Changes) {
        self.rescope(&Arc::default(), Some(Scope { fresh, ..self.whole }), changes);
    }

    /// Takes news of an object. Each of our writes comes back twice, so only what is new is read.
    fn update(
        &mut self,
        via: Via,
        object: &Value,
        exists: bool,
        changes: &mut Changes,
        read: impl FnOnce() -> Option<T>,
    ) -> Vec<Change<T>> {
        let meta = &Meta::read(object);
        if !self.covers(&meta.key.namespace) {
            return Vec::new();
        }
        let row = self.table.rows.get_key_value(&meta.key);
        let (key, held) =
            (row.map_or(&meta.key, |(key, _)| key).clone(), row.map(|(_, held)| held.meta().version));
        let part = match self.reach {
            Reach::ByNode => self
                .parts
                .get_key_value(object["spec"]["nodeName"].text())
                .map(|(pool, _)| pool.clone())
                .unwrap_or_default(),
            _ => meta.key.namespace.clone(),
        };
        let is_vouched_for = !self.is_in(&part, &key) && !self.unlisted.contains(&key);
        let scope = self.scope(&part);
        let stale = match via {
            // A list is the truth even if it is older than what we hold, as after a restore. But the watch of
            // another Node may have brought a younger pod of that name.
            Via::List => is_vouched_for && held > Some(meta.version),
            Via::Watch => held > Some(meta.version) || (held == Some(meta.version) && exists),
            Via::Reply => !scope.fresh || meta.version <= scope.version || held >= Some(meta.version),
        };
        if via == Via::Watch {
            scope.version = scope.version.max(meta.version);
        }
        if stale {
            return Vec::new();
        }
        let mut new = read();
        // Every version of an object shares the strings of its key with the indexes.
        new.iter_mut().filter(|new| new.meta().key == key).for_each(|new| new.meta_mut().key = key.clone());
        match self.reach {
            Reach::ByNode if !part.is_empty() => self.pooled.insert(key.clone(), part),
            _ => self.pooled.remove(&key),
        };
        vec![self.put(key, new.map(Arc::new), changes)]
    }
}
