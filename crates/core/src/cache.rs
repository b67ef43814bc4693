//! What a watch has told us, and whether that can be trusted.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::engine::{Flow, Halt};
use crate::object::{Cached, Key, Meta};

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
pub enum Report<'a> {
    Doubt,
    Synced(u64),
    Present(Via, &'a Arc<Value>),
    Gone(&'a Arc<Value>),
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

#[derive(Clone, Hash)]
pub struct Cache<T> {
    /// The flag says whether the list under way has named the entry.
    entries: BTreeMap<Key, (Arc<T>, bool)>,
    fresh: bool,
    /// The watch has delivered everything up to this version.
    version: u64,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), fresh: false, version: 0 }
    }
}

impl<T: Cached> Cache<T> {
    pub fn get(&self, key: &Key) -> Lookup<&Arc<T>> {
        match self.last_known(key) {
            _ if !self.fresh => Lookup::Unknown,
            Some(value) => Lookup::Present(value),
            None => Lookup::Absent,
        }
    }

    /// For bookkeeping only: a decision uses [`Cache::get`].
    pub fn last_known(&self, key: &Key) -> Option<&Arc<T>> {
        self.entries.get(key).map(|(value, _)| value)
    }

    /// Ends the turn unless the cache can be trusted.
    pub fn loaded(&self) -> Flow {
        if self.fresh { Ok(()) } else { Err(Halt::Wait) }
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Arc<T>> {
        self.entries.values().map(|(value, _)| value)
    }

    pub fn in_namespace(&self, namespace: &Arc<str>) -> impl Iterator<Item = &Arc<T>> {
        let from = self.entries.range(Key::new(namespace.clone(), "")..);
        from.take_while(move |(key, _)| key.namespace == *namespace).map(|(_, (value, _))| value)
    }

    /// `read` gives nothing for an object that is not to be held.
    pub fn take(&mut self, report: Report, read: impl FnOnce(&Arc<Value>) -> Option<T>) -> Vec<Change<T>> {
        let change = match report {
            Report::Doubt => {
                self.doubt();
                None
            }
            Report::Synced(version) => return self.synced(version),
            Report::Present(via, object) => self.update(via, &Meta::read(object), read(object)),
            Report::Gone(object) => self.update(Via::Watch, &Meta::read(object), None),
        };
        change.into_iter().collect()
    }

    /// Answers are `Unknown` until the next list is complete.
    pub fn doubt(&mut self) {
        self.fresh = false;
        self.entries.values_mut().for_each(|(_, listed)| *listed = false);
    }

    /// Completes a list, and returns what it did not name.
    pub fn synced(&mut self, version: u64) -> Vec<Change<T>> {
        (self.fresh, self.version) = (true, version);
        let vanished = self.entries.extract_if(.., |_, (_, listed)| !*listed);
        vanished.map(|(_, (old, _))| Change { old: Some(old), new: None }).collect()
    }

    /// Takes news of the object `meta`: `value` is nothing if it is gone, or is not ours.
    pub fn update(&mut self, via: Via, meta: &Meta, value: Option<T>) -> Option<Change<T>> {
        let held = self.last_known(&meta.key).map(|held| held.meta().version);
        let stale = match via {
            // A list is the truth even if it is older than what we hold, as after a restore.
            Via::List => false,
            Via::Watch => held > Some(meta.version) || (held == Some(meta.version) && value.is_some()),
            Via::Reply => !self.fresh || meta.version <= self.version || held >= Some(meta.version),
        };
        if via == Via::Watch {
            self.version = self.version.max(meta.version);
        }
        if stale {
            return None;
        }
        let new = value.map(Arc::new);
        let old = match &new {
            Some(new) => self.entries.insert(meta.key.clone(), (new.clone(), true)),
            None => self.entries.remove(&meta.key),
        };
        Some(Change { old: old.map(|(old, _)| old), new })
    }
}
