//! The view of a remote that is a cluster, besides its twins.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use super::{
    ClusterIp, Copy, CopyId, HomePod, Occupancy, Placeholder, Quota, Reflected, Reflection, ReflectionId,
    RemoteClaim, RemoteNode, Supply, World,
};
use crate::api::{Key, Kind, Side};
use crate::config::Config;
use crate::engine::{Cache, Change, Changes, Flow, Group, Halt, Reach, Table, Update};

/// Something on the remote that a twin may have to wait for. Each sorts after those that it waits for itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dependency {
    /// A remote namespace.
    Place(Arc<str>),
    /// The right to read the Secrets of a home namespace.
    Grant(Arc<str>),
    /// A home volume, by name, and the remote claim that it records.
    Volume(Arc<str>),
    Reflection(ReflectionId),
    Copy(CopyId),
}

/// The use that one home namespace has for remote ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mapping {
    /// Those in which its pods, volumes or Services belong now.
    pub occupied: Vec<Arc<str>>,
    /// The one that it asks for although it may have no pod here.
    pub offered: Option<Arc<str>>,
    /// Where its Services answer, if not in the layout's.
    pub moved: Option<Arc<str>>,
    /// Where a signpost says so.
    pub signpost: Option<Arc<str>>,
}

#[derive(Hash)]
enum Mappings<'a> {
    Occupying(&'a str),
    SignpostedIn(&'a str),
    Offered,
}

#[derive(Hash)]
enum Placeholders<'a> {
    /// By the home pod's UID.
    For(&'a str),
    WithRoom,
    On(&'a str),
    TurnedAway(&'a str),
}

#[derive(Clone, Hash)]
pub struct Cluster {
    pub secrets: Cache<Copy>,
    pub config_maps: Cache<Copy>,
    pub reflections: BTreeMap<Kind, Cache<Reflected>>,
    pub claims: Cache<RemoteClaim>,
    pub nodes: Cache<RemoteNode>,
    pub neighbours: Occupancy,
    pub placeholders: Cache<Placeholder>,
    /// The nodes on which a twin and its placeholder may both count.
    pub doubling: Table<Arc<str>, ()>,
    pub quotas: Cache<Quota>,
    pub resolvers: Cache<ClusterIp>,
    /// By home namespace.
    pub mappings: Table<Arc<str>, Mapping>,
    pub supplies: Table<Dependency, Supply>,
}

impl Cluster {
    pub fn new(config: &Config) -> Self {
        let ours = Reach::confined_if(config.confined.is_some());
        let of_placeholder = |it: &Arc<Placeholder>| {
            let standing = match it.node {
                Some(_) => Some(Placeholders::WithRoom),
                None => it.turned_away.as_ref().map(|_| Placeholders::TurnedAway(&it.shape)),
            };
            let node = it.node.as_deref().map(Placeholders::On);
            standing.iter().chain(&node).chain([&Placeholders::For(&it.pod_uid)]).map(Group::of).collect()
        };
        let of_mapping = |mapping: &Mapping| {
            let groups = (mapping.occupied.iter().map(|place| Mappings::Occupying(place)))
                .chain(mapping.signpost.as_deref().map(Mappings::SignpostedIn))
                .chain(mapping.offered.as_ref().map(|_| Mappings::Offered));
            groups.map(|group| Group::of(&group)).collect()
        };
        Self {
            secrets: Cache::new(ours).of(Kind::Secret),
            config_maps: Cache::new(ours).of(Kind::ConfigMap),
            reflections: Reflection::all(config).map(|kind| (kind, Cache::new(ours).of(kind))).collect(),
            claims: Cache::grouped(ours, |claim| vec![Group::of(&claim.volume)]),
            nodes: Cache::grouped(Reach::everywhere_if(config.sees_nodes()), |node| {
                node.membership.iter().map(|it| Group::of(&it.node)).collect()
            }),
            neighbours: Occupancy::new(Side::Remote, Reach::everywhere_if(config.confined.is_none())),
            placeholders: Cache::grouped(ours, of_placeholder),
            doubling: Table::default(),
            quotas: Cache::new(ours),
            resolvers: Cache::default(),
            mappings: Table::grouped(of_mapping),
            supplies: Table::default(),
        }
    }

    pub fn on<'a>(&'a self, world: &World<'a>) -> OnCluster<'a> {
        OnCluster { world: *world, cluster: self }
    }

    pub fn copies(&self, kind: Kind) -> &Cache<Copy> {
        if kind == Kind::Secret { &self.secrets } else { &self.config_maps }
    }

    pub fn reflected(&self, kind: Kind) -> Flow<&Cache<Reflected>> {
        self.reflections.get(&kind).ok_or(Halt::Wait)
    }

    /// Has no pod count on this placeholder's room any more, whatever its watch still shows.
    pub fn write_off(&mut self, key: &Key, changes: &mut Changes) {
        if let Some(placeholder) = self.placeholders.last_known(key).filter(|it| !it.is_lost) {
            let lost = Placeholder { is_lost: true, ..Placeholder::clone(placeholder) };
            self.placeholders.put(key.clone(), Some(lost.into()), changes);
        }
    }

    /// Takes news of a placeholder. One that is lost stays so.
    pub fn file_placeholder(
        &mut self,
        config: &Config,
        update: Update,
        changes: &mut Changes,
    ) -> Vec<Change<Placeholder>> {
        let mut new = match update {
            Update::Present(_, pod) => Placeholder::read(pod).filter(|it| it.owner.is(config)),
            _ => None,
        };
        if let Some(new) = &mut new {
            let old = self.placeholders.last_known(&new.meta.key);
            new.is_lost |= old.is_some_and(|old| old.is_lost && old.meta.uid == new.meta.uid);
        }
        self.placeholders.take(update, changes, |_| new)
    }

    pub fn placeholders_of(&self, pod: &HomePod) -> impl Iterator<Item = &Arc<Placeholder>> + use<'_> {
        self.placeholders.group(Group::of(&Placeholders::For(&pod.meta.uid)))
    }

    pub fn remainder_of(&self, pod: &HomePod) -> Option<&Arc<Placeholder>> {
        self.placeholders_of(pod).find(|it| it.preempts_for(pod))
    }

    pub fn placeholders_with_room(&self) -> impl Iterator<Item = &Arc<Placeholder>> {
        self.placeholders.group(Group::of(&Placeholders::WithRoom))
    }

    pub fn placeholders_on(&self, node: &str) -> impl Iterator<Item = &Arc<Placeholder>> + use<'_> {
        self.placeholders.group(Group::of(&Placeholders::On(node)))
    }

    /// Those of this shape that have found no room.
    pub fn turned_away(&self, shape: &str) -> impl Iterator<Item = &Arc<Placeholder>> + use<'_> {
        self.placeholders.group(Group::of(&Placeholders::TurnedAway(shape)))
    }

    /// The remote claims that were made for a home volume.
    pub fn claims_for(&self, volume: &Arc<str>) -> impl Iterator<Item = &Arc<RemoteClaim>> + use<'_> {
        self.claims.group(Group::of(volume))
    }

    /// Each home namespace that asks for a place with or without pods, and that place.
    pub fn offered(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<str>)> {
        let namespaces = self.mappings.keys_in(Group::of(&Mappings::Offered));
        namespaces.filter_map(|namespace| Some((namespace, self.mappings.get(namespace)?.offered.as_ref()?)))
    }
}

/// All that a decision may read whose remote is a cluster.
#[derive(Clone, Copy)]
pub struct OnCluster<'a> {
    pub world: World<'a>,
    pub cluster: &'a Cluster,
}

impl<'a> Deref for OnCluster<'a> {
    type Target = World<'a>;
    fn deref(&self) -> &World<'a> {
        &self.world
    }
}

impl<'a> OnCluster<'a> {
    pub fn supply(&self, dependency: &Dependency) -> Option<&'a Supply> {
        self.cluster.supplies.get(dependency)
    }

    pub fn mapping(&self, namespace: &Arc<str>) -> Option<&'a Mapping> {
        self.cluster.mappings.get(namespace)
    }

    /// That of a remote namespace.
    pub fn uid_of(&self, place: &Arc<str>) -> Flow<&'a Arc<str>> {
        match self.world.remote.places.get(&Key::global(place.clone())).known()? {
            Some(place) => Ok(&place.meta.uid),
            None => self.remote_id().ok().filter(|_| self.config.is_single()).ok_or(Halt::Wait),
        }
    }

    /// Whatever copy of ours has the name that this reflection is to have.
    pub fn copy_of(&self, id: &ReflectionId) -> Flow<Option<&'a Reflected>> {
        Ok(self.cluster.reflected(id.kind)?.get(&id.remote(self.config)).known()?.map(|copy| &**copy))
    }

    /// Where a namespace's Services answer, if not in the layout's place.
    pub fn moved_to(&self, namespace: &Arc<str>) -> Flow<Option<&'a Arc<str>>> {
        self.policies_loaded().and(self.node.pods.loaded())?;
        self.remote.places.loaded().and(self.home.namespaces.loaded())?;
        Ok(self.mapping(namespace).and_then(|mapping| mapping.moved.as_ref()))
    }

    fn first(&self, of: &Mappings) -> Option<&'a Arc<str>> {
        self.cluster.mappings.keys_in(Group::of(of)).next()
    }

    /// The home namespace that needs this place now, if only for a signpost, or for twins that it could not put there today.
    pub fn home_of(&self, place: &str) -> Option<&'a Arc<str>> {
        (self.first(&Mappings::Occupying(place)))
            .or_else(|| Some(&self.users_of_place(place).next()?.meta.key.namespace))
            .or_else(|| self.first(&Mappings::SignpostedIn(place)))
    }

    /// Whether something may be created there now.
    pub fn is_usable(&self, place: &Arc<str>) -> Flow<bool> {
        self.remote.places.loaded()?;
        Ok(self.supply(&Dependency::Place(place.clone())) == Some(&Supply::Ready))
    }

    /// Whether `place` is ready for new objects of this home namespace.
    pub fn is_open(&self, namespace: &Arc<str>, place: &Arc<str>) -> bool {
        self.mapping(namespace).is_some_and(|mapping| mapping.occupied.contains(place))
            && (self.config.is_single() || self.first(&Mappings::Occupying(place)) == Some(namespace))
            && self.supply(&Dependency::Place(place.clone())) == Some(&Supply::Ready)
            && self.may_place(namespace, place)
    }
}
