//! The view of home. Nothing in it depends on a virtual Node or a remote, so one can serve them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::liqo::Liqo;
use super::{
    Claim, HomeNamespace, HomePod, OffloadPolicy, Original, Reflection, Sibling, StorageClass, Unbound, liqo,
};
use crate::api::{HomeClock, Key, Kind, Meta};
use crate::config::Config;
use crate::engine::{Cache, Changes, Filed, Flow, Group, Halt, Reach, Topic, Update, Watcher};

#[derive(Clone, Hash)]
pub struct Home {
    pub watcher: Watcher,
    pub clock: HomeClock,
    pub liqo: Liqo,
    pub namespaces: Cache<HomeNamespace>,
    pub siblings: Cache<Sibling>,
    pub unbound: Cache<Unbound>,
    pub claims: Cache<Claim>,
    pub classes: Cache<StorageClass>,
    pub(super) policies: Cache<OffloadPolicy>,
    pub(super) liqo_policies: Cache<OffloadPolicy>,
    originals: BTreeMap<Kind, Cache<Original>>,
    /// Secrets and ConfigMaps are not cached. These are the kinds of them whose changes we are being told of.
    followed: BTreeSet<Kind>,
}

/// The policies that give their namespace's twins a place of another name.
pub(super) fn renaming() -> Group {
    Group::of(&"renaming")
}

impl Home {
    /// The kinds of policy that count: ours, then the one that stands in for it.
    pub fn policy_kinds(config: &Config) -> [Option<Kind>; 2] {
        [
            config.policies.then_some(Kind::OffloadPolicy),
            (config.policies && config.liqo).then_some(Kind::NamespaceOffloading),
        ]
    }

    pub fn new(config: &Config, watcher: Watcher) -> Self {
        let [policies, liqo_policies] = Self::policy_kinds(config).map(|kind| {
            let renames = |policy: &Arc<OffloadPolicy>| {
                let other = policy.place.iter().filter(|place| **place != policy.meta.key.namespace);
                other.map(|_| renaming()).collect()
            };
            kind.map_or(Cache::new(Reach::Nothing), |kind| {
                Cache::grouped(Reach::Everywhere, renames).of(kind)
            })
        });
        let originals = |kind| {
            let namespace = |original: &Arc<Original>| vec![Group::of(&original.meta.key.namespace)];
            (kind, Cache::grouped(Reach::Everywhere, namespace).of(kind))
        };
        Self {
            watcher,
            clock: HomeClock::default(),
            liqo: Liqo(config.liqo),
            namespaces: Cache::default(),
            siblings: Cache::default(),
            unbound: Cache::default(),
            claims: Cache::default(),
            classes: Cache::default(),
            policies,
            liqo_policies,
            originals: Reflection::all(config).map(originals).collect(),
            followed: BTreeSet::new(),
        }
    }

    /// The objects of a reflected kind, as last known.
    pub fn originals(&self, kind: Kind) -> Flow<&Cache<Original>> {
        self.originals.get(&kind).ok_or(Halt::Wait)
    }

    /// Likewise, but ends the turn until all are known.
    pub fn known_originals(&self, kind: Kind) -> Flow<&Cache<Original>> {
        self.originals(kind).and_then(|all| all.loaded().map(|()| all))
    }

    pub fn original(&self, kind: Kind, key: &Key) -> Option<&Arc<Original>> {
        self.originals.get(&kind)?.last_known(key)
    }

    /// Those of a pod's claims that are there, as last known.
    pub fn claims_of(&self, pod: &HomePod) -> impl Iterator<Item = &Arc<Claim>> {
        pod.claims.iter().filter_map(|name| self.claims.last_known(&pod.meta.key.sibling(name.clone())))
    }

    /// Has the subject forget what it has read and remembered whenever this Secret or ConfigMap changes. That lasts
    /// only until the next turn, so every turn calls this before it can end. Gives an error while changes go unseen.
    pub fn follow(&self, kind: Kind, key: &Key) -> Flow {
        Topic::of(&(kind, key)).read();
        Topic::of(&kind).read();
        if self.followed.contains(&kind) { Ok(()) } else { Err(Halt::Wait) }
    }

    pub fn file(&mut self, kind: Kind, update: Update, changes: &mut Changes) -> Vec<Filed> {
        let liqo = self.liqo;
        match kind {
            Kind::Namespace => self.namespaces.file(update, changes, |it| Some(HomeNamespace::read(it))),
            Kind::Sibling => self.siblings.file(update, changes, |node| Some(Sibling::read(node))),
            Kind::Unbound => self.unbound.file(update, changes, |pod| Unbound::read(pod)),
            Kind::Claim => self.claims.file(update, changes, |claim| Some(Claim::read(liqo, claim))),
            Kind::StorageClass => self.classes.file(update, changes, |class| StorageClass::read(class)),
            Kind::OffloadPolicy => self.policies.file(update, changes, |policy| OffloadPolicy::read(policy)),
            Kind::NamespaceOffloading => {
                self.liqo_policies.file(update, changes, |it| Some(liqo::read_policy(it)))
            }
            Kind::Secret | Kind::ConfigMap => {
                match update {
                    Update::Doubt(_) | Update::Barred(_) | Update::Closed(_) => {
                        self.followed.remove(&kind);
                    }
                    Update::Synced(..) => {
                        self.followed.insert(kind);
                        changes.void(Topic::of(&kind));
                    }
                    Update::Present(_, object) | Update::Gone(object) => {
                        changes.void(Topic::of(&(kind, &Meta::read(object).key)));
                    }
                }
                Vec::new()
            }
            _ => self.originals.get_mut(&kind).map_or(Vec::new(), |originals| {
                originals.file(update, changes, |object| Some(Original::read(liqo, kind, object)))
            }),
        }
    }
}
