//! The part of a remote's view that every backend has.

use std::sync::Arc;

use super::{CopyId, Orphans, Owner, RemoteNamespace, Twin};
use crate::api::{Instant, Key, Kind};
use crate::config::Config;
use crate::engine::{Cache, Group, Reach, Table, Var, Watcher};

#[derive(Clone, Hash)]
pub struct Remote {
    pub watcher: Watcher,
    pub twins: Cache<Twin>,
    /// Its namespaces, if it has any that we may see.
    pub places: Cache<RemoteNamespace>,
    /// By home pod, the last state of a twin that has gone.
    pub departed: Table<Key, Arc<Twin>>,
    pub orphans: Orphans,
    pub intake: Var<Intake>,
    /// Whether twins of another home have been seen under this node's name.
    pub has_strangers: bool,
}

/// Whether more namespaces may be made. Each brings a dozen lists, for us and for everyone else who watches there.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Intake {
    #[default]
    Open,
    /// Until those that have been made are listed.
    Paused,
}

#[derive(Hash)]
enum Twins<'a> {
    Named(&'a Key),
    Using(Kind, &'a Key),
    NominatedTo(&'a str),
}

impl Remote {
    pub fn new(watcher: Watcher, twins: Reach, places: Reach) -> Self {
        let of_twin = |twin: &Arc<Twin>| {
            let using = |(kind, name): &(Kind, Arc<str>)| {
                Group::of(&Twins::Using(*kind, &twin.meta.key.sibling(name.clone())))
            };
            let nominated = twin.nominated.iter().map(|node| Group::of(&Twins::NominatedTo(node)));
            twin.uses
                .iter()
                .map(using)
                .chain(nominated)
                .chain([Group::of(&Twins::Named(&twin.owner.home))])
                .collect()
        };
        let of_place = |place: &Arc<RemoteNamespace>| {
            let stands_for = |owner: &Owner| Group::of(&(&owner.home_id, &owner.node, &owner.home.namespace));
            place.owner.iter().map(stands_for).collect()
        };
        Self {
            watcher,
            twins: Cache::grouped(twins, of_twin),
            places: Cache::grouped(places, of_place),
            departed: Table::default(),
            orphans: Orphans::default(),
            intake: Var::default(),
            has_strangers: false,
        }
    }

    /// Every twin that bears this home name, whichever pod of that name it belongs to.
    pub fn twins_named(&self, home: &Key) -> impl Iterator<Item = &Arc<Twin>> + use<'_> {
        self.twins.group(Group::of(&Twins::Named(home)))
    }

    pub fn twins_nominated_to(&self, node: &str) -> impl Iterator<Item = &Arc<Twin>> + use<'_> {
        self.twins.group(Group::of(&Twins::NominatedTo(node)))
    }

    pub fn forget_old(&mut self, now: Instant) {
        if self.twins.loaded().is_ok() {
            let named = |home: &Key| self.twins.group(Group::of(&Twins::Named(home)));
            self.orphans.forget_old(now, |home, uid| named(home).any(|twin| *twin.pod_uid == *uid));
        }
    }

    /// The twins that refer to a copy.
    pub fn twins_using(&self, config: &Config, id: &CopyId) -> impl Iterator<Item = &Arc<Twin>> + use<'_> {
        self.twins.group(Group::of(&Twins::Using(id.source.kind(), &id.remote(config))))
    }

    /// The names of all our remote namespaces.
    pub fn all_owned(&self, config: &Config) -> impl Iterator<Item = &Arc<str>> {
        self.places.values().filter(|place| place.is_ours(config)).map(|place| &place.meta.key.name)
    }

    /// Those that stand for a home namespace.
    pub fn owned(&self, config: &Config, namespace: &Arc<str>) -> impl Iterator<Item = &Arc<str>> + use<'_> {
        self.places.keys_in(Group::of(&(&config.home_id, &config.node, namespace))).map(|place| &place.name)
    }
}
