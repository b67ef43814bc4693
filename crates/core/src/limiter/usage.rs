//! What the remote's watches show that a peering takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::Cap;
use super::ledger::{Grant, Slot};
use crate::api::{Kind, Meta, Query, Resources, Side, Start, label, marks};
use crate::config::Config;
use crate::engine::{Cache, Changes, Update, Watcher, cached};

#[derive(Clone)]
struct Holder {
    meta: Meta,
    charge: Resources,
}

#[derive(Clone)]
struct Place {
    meta: Meta,
    is_ours: bool,
}

cached!(Holder, Place);

/// It watches the whole cluster, since the agent chooses a pod's labels, and who is let into its namespaces.
pub(super) struct Usage {
    pub remote: Watcher,
    pods: Cache<Holder>,
    claims: Cache<Holder>,
    places: Cache<Place>,
    /// A name stays here until it is seen to be another's, so that a pod counts however late its namespace's news is.
    ours: BTreeSet<Arc<str>>,
}

impl Usage {
    pub fn new() -> Self {
        let remote = Watcher::new(Side::Remote, None)
            .watching(Kind::Pod, "", Query::default(), Start::List)
            .watching(Kind::Claim, "", Query::default(), Start::List)
            .watching(Kind::Namespace, "", Query::default().metadata(), Start::List);
        let (pods, claims, places, ours) = Default::default();
        Self { remote, pods, claims, places, ours }
    }

    pub fn file(&mut self, config: &Config, cap: &Cap, kind: Kind, update: Update) {
        let changes = &mut Changes::default();
        if kind != Kind::Namespace {
            let cache = if kind == Kind::Pod { &mut self.pods } else { &mut self.claims };
            cache.take(update, changes, |it| {
                Some(Holder { meta: Meta::read(it), charge: cap.charge(kind, it) })
            });
            return;
        }
        // As the webhook's namespaceSelector has it.
        let is_ours = |it: &Value| {
            *label(it, marks::HOME) == *config.home_id && *label(it, marks::NODE) == *config.node
        };
        let changed = self
            .places
            .take(update, changes, |it| Some(Place { meta: Meta::read(it), is_ours: is_ours(it) }));
        for place in changed.into_iter().filter_map(|change| change.new) {
            if place.is_ours {
                self.ours.insert(place.meta.key.name.clone());
            } else {
                self.ours.remove(&place.meta.key.name);
            }
        }
    }

    pub fn is_loaded(&self) -> bool {
        self.pods.loaded().and(self.claims.loaded()).and(self.places.loaded()).is_ok()
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.ours.contains(namespace)
    }

    fn holder(&self, slot: &Slot) -> Option<&Arc<Holder>> {
        if slot.kind == Kind::Pod { &self.pods } else { &self.claims }.last_known(&slot.key)
    }

    pub fn shows(&self, grant: &Grant) -> bool {
        self.holder(&grant.slot).is_some_and(|holder| grant.is_behind(&holder.meta))
    }

    /// What is taken, together with what these grants may yet take.
    pub fn tally<'a>(&self, grants: impl Iterator<Item = &'a Grant>) -> Tally<'_> {
        let mut tally = Tally { usage: self, used: Resources::default(), raised: BTreeMap::new() };
        for namespace in &self.ours {
            let holders = self.pods.in_namespace(namespace).chain(self.claims.in_namespace(namespace));
            holders.for_each(|holder| tally.used.add(&holder.charge));
        }
        grants.for_each(|grant| tally.add(grant));
        tally
    }
}

/// Each name counts once, with the most that it may hold, so a write that is tried again takes no more.
pub(super) struct Tally<'a> {
    usage: &'a Usage,
    pub used: Resources,
    raised: BTreeMap<Slot, Resources>,
}

impl Tally<'_> {
    fn held(&self, slot: &Slot) -> Resources {
        let shown = || self.usage.holder(slot).map(|holder| &holder.charge);
        self.raised.get(slot).or_else(shown).cloned().unwrap_or_default()
    }

    /// What a grant would add.
    pub fn more(&self, grant: &Grant) -> Resources {
        let mut more = grant.charge.clone();
        more.subtract(&self.held(&grant.slot));
        more
    }

    pub fn add(&mut self, grant: &Grant) {
        self.used.add(&self.more(grant));
        let mut held = self.held(&grant.slot);
        held.raise_to(&grant.charge);
        self.raised.insert(grant.slot.clone(), held);
    }
}
