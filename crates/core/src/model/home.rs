//! The view of home. Nothing in it depends on a virtual Node or a remote, so one can serve them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::liqo::Liqo;
use super::{
    Claim, Gang, HomeNamespace, HomePod, Host, Job, Occupancy, OffloadPolicy, Original, Reflection, Sibling,
    StorageClass, Unbound, liqo,
};
use crate::api::{HomeClock, Instant, Key, Kind, Meta, Side};
use crate::config::Config;
use crate::engine::{Cache, Cached, Changes, Filed, Flow, Group, Halt, Reach, Topic, Update, Watcher, Wire};
use crate::model::moves::Move;
use crate::naming::pools;

/// Gangs come in runs, and each would otherwise list all pods again.
const ROOM_LINGERS: Duration = Duration::from_secs(120);

#[derive(Clone, Hash)]
pub struct Home {
    pub watcher: Watcher,
    pub clock: HomeClock,
    pub liqo: Liqo,
    pub namespaces: Cache<HomeNamespace>,
    pub siblings: Cache<Sibling>,
    pub unbound: Cache<Unbound>,
    jobs: Cache<Job>,
    /// These two are watched only until this moment, while a gang needs to know.
    room_until: Option<Instant>,
    pub hosts: Cache<Host>,
    pub occupancy: Occupancy,
    pub claims: Cache<Claim>,
    pub classes: Cache<StorageClass>,
    /// Only for the metrics.
    pub moves: Cache<Move>,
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

#[derive(Hash)]
struct PinnedTo<'a>(&'a str);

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
            unbound: Cache::grouped(Reach::Everywhere, |it| {
                let pinned = it.pinned.iter().map(|place| Group::of(&PinnedTo(place)));
                it.gang.iter().map(|(gang, _)| Group::of(gang)).chain(pinned).collect()
            }),
            jobs: Cache::grouped(Reach::everywhere_if(config.policies), |job| vec![Group::of(&job.gang())]),
            room_until: None,
            hosts: Cache::default(),
            occupancy: Occupancy::new(Side::Home, Reach::Everywhere),
            claims: Cache::default(),
            classes: Cache::default(),
            moves: Cache::default(),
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

    /// The objects that stand for subjects, as if each had just come.
    pub fn present(&self) -> [(Kind, Vec<Filed>); 3] {
        fn all<T: Cached>(cache: &Cache<T>) -> Vec<Filed> {
            cache.values().map(|it| Filed { key: it.meta().key.clone(), came: Some(true) }).collect()
        }
        [
            (Kind::Namespace, all(&self.namespaces)),
            (Kind::Claim, all(&self.claims)),
            (Kind::Unbound, all(&self.unbound)),
        ]
    }

    /// The virtual Node that a Node is, or stands for a pool of.
    pub fn sibling_for(&self, name: &str) -> Option<&Arc<str>> {
        let names = self.siblings.values().map(|node| &node.meta.key.name);
        names.filter(|node| pools::is_on(node, name)).max_by_key(|node| node.len())
    }

    /// The pods that can go to no other place, and are not bound yet.
    pub fn pinned_to(&self, place: &str) -> impl Iterator<Item = &HomePod> + use<'_> {
        self.unbound.group(Group::of(&PinnedTo(place))).map(|it| &it.pod)
    }

    /// The Jobs whose pods make up a gang.
    pub fn jobs_of(&self, gang: &Gang) -> Flow<Vec<&Arc<Job>>> {
        self.jobs.loaded().map(|()| self.jobs.group(Group::of(gang)).collect())
    }

    /// Watches every node and pod of home while that is wanted, and a little longer.
    pub fn watch_room(&mut self, is_wanted: bool, now: Instant, wire: &mut Wire) {
        let was_watched = self.room_until.is_some();
        self.room_until =
            if is_wanted { Some(now + ROOM_LINGERS) } else { self.room_until.filter(|until| *until > now) };
        if self.room_until.is_some() != was_watched {
            (self.hosts, self.occupancy) = (Cache::default(), Occupancy::new(Side::Home, Reach::Everywhere));
            [Kind::Host, Kind::Neighbour].into_iter().for_each(|kind| self.watcher.want(kind, !was_watched));
            self.watcher.start_due(now, wire);
        }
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
            Kind::Sibling => self
                .siblings
                .file(update, changes, |node| pools::parent(node).is_none().then(|| Sibling::read(node))),
            Kind::Unbound => self.unbound.file(update, changes, |pod| Unbound::read(liqo, pod)),
            Kind::Job => self.jobs.file(update, changes, |job| Some(Job::read(job))),
            Kind::Host => self.hosts.file(update, changes, |node| Host::read(node)),
            Kind::Neighbour => {
                self.occupancy.file(update, changes);
                Vec::new()
            }
            Kind::Claim => self.claims.file(update, changes, |claim| Some(Claim::read(liqo, claim))),
            Kind::Move => self.moves.file(update, changes, |record| Move::read(record)),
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
