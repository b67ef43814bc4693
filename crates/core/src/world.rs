//! All that an agent knows, for its decisions to read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::api::Kind;
use crate::binding::Unbound;
use crate::cache::{Cache, Change};
use crate::capacity::Resources;
use crate::engine::{self, Cluster, Flow, Halt};
use crate::link::State;
use crate::machines::fleet::Fleet;
use crate::network::addresses::Addresses;
use crate::network::path::Path;
use crate::object::{
    Claim, Copy, HomeNamespace, HomePod, Key, Neighbour, Node, Offloading, Original, Quota, Reflected,
    RemoteClaim, RemoteNamespace, RemoteNode, Sibling, StorageClass, Twin, Volume,
};
use crate::orphans::{Orphans, is_orphan};
use crate::placement::Layout;
use crate::time::{HomeClock, Instant};
use crate::translate::Source;
use crate::{Config, reflection};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CopyId {
    pub source: Source,
    pub home: Key,
    /// The remote namespace.
    pub place: Arc<str>,
}

impl CopyId {
    pub fn remote(&self, config: &Config) -> Key {
        Key::new(
            self.place.clone(),
            config.remote_name(&self.home.sibling(self.source.remote_name(&self.home.name))),
        )
    }

    pub fn of(copy: &Copy) -> Self {
        Self { source: copy.source, home: copy.owner.home.clone(), place: copy.meta.key.namespace.clone() }
    }
}

/// One reflected object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReflectionId {
    pub kind: Kind,
    pub home: Key,
    pub place: Arc<str>,
}

impl ReflectionId {
    pub fn remote(&self, config: &Config) -> Key {
        let is_api = config.is_single() && reflection::is_bridge(self);
        Key::new(
            self.place.clone(),
            config.remote_name(&if is_api { reflection::home_endpoints() } else { self.home.clone() }),
        )
    }

    pub fn of(kind: Kind, copy: &Reflected) -> Self {
        let (home, key) = (&copy.owner.home, &copy.meta.key);
        Self {
            kind,
            home: home.sibling(if copy.owner.hashed { &home.name } else { &key.name }.clone()),
            place: key.namespace.clone(),
        }
    }
}

/// Both sides of one reflected kind.
#[derive(Clone, Hash)]
pub struct Mirror {
    pub originals: Cache<Original>,
    pub copies: Cache<Reflected>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Node,
    Pod(Key),
    /// By the twin's key.
    Orphan(Key),
    /// A remote namespace.
    Place(Arc<str>),
    Copy(CopyId),
    Reflection(ReflectionId),
    /// A kind that is in `--reflect`, or was.
    Listed(Kind),
    /// A home claim.
    Claim(Key),
    /// A home volume, by name, and the remote claim that it records.
    Volume(Arc<str>),
    Unbound(Key),
    /// A home namespace, whose label says that its pods are steered.
    Steering(Arc<str>),
    /// By its ID.
    Machine(Arc<str>),
    /// The warm pool, under the node's name.
    Pool(Arc<str>),
    /// What a home pod's guest is to hold.
    Delivery(Key),
}

impl Subject {
    /// What must be in order before a twin of this pod is made: its namespace, then its needs in turn.
    pub fn dependencies(pod: &HomePod) -> impl Iterator<Item = Self> {
        pod.record().filter(|_| !pod.phase.is_final()).into_iter().flat_map(|record| {
            let copies = pod.needs.iter().map(|need| {
                let home = pod.meta.key.sibling(need.name.clone());
                Self::Copy(CopyId { source: need.source, home, place: record.namespace.clone() })
            });
            [Self::Place(record.namespace.clone())].into_iter().chain(copies)
        })
    }
}

impl engine::Subject for Subject {
    fn share(&self) -> Option<&Arc<str>> {
        match self {
            Self::Node | Self::Listed(_) => None,
            Self::Pod(key)
            | Self::Orphan(key)
            | Self::Claim(key)
            | Self::Unbound(key)
            | Self::Delivery(key) => Some(&key.namespace),
            Self::Copy(CopyId { home, .. }) | Self::Reflection(ReflectionId { home, .. }) => {
                Some(&home.namespace)
            }
            Self::Place(name) | Self::Volume(name) | Self::Steering(name) => Some(name),
            Self::Machine(name) | Self::Pool(name) => Some(name),
        }
    }
}

/// How a dependency stands, as far as the pods that wait for it care.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Supply {
    Ready,
    /// Home has no such object. `kept` says that an earlier copy is still there.
    Missing {
        kept: bool,
    },
    Blocked(String),
    Unused,
}

#[derive(Clone, Hash)]
pub struct World {
    pub config: Config,
    pub clock: HomeClock,
    pub home: Cluster,
    pub remote: Cluster,

    pub node: Cache<Node>,
    pub pods: Cache<HomePod>,
    pub namespaces: Cache<HomeNamespace>,
    /// The kinds of source whose changes we are being told of. Nothing of them is cached.
    pub followed: BTreeSet<Kind>,
    pub siblings: Cache<Sibling>,
    pub unbound: Cache<Unbound>,
    pub claims: Cache<Claim>,
    pub classes: Cache<StorageClass>,
    pub volumes: Cache<Volume>,
    pub mirrors: BTreeMap<Kind, Mirror>,
    pub policies: Cache<Offloading>,
    pub liqo_policies: Cache<Offloading>,

    pub twins: Cache<Twin>,
    pub secrets: Cache<Copy>,
    pub config_maps: Cache<Copy>,
    pub places: Cache<RemoteNamespace>,
    pub remote_nodes: Cache<RemoteNode>,
    pub remote_claims: Cache<RemoteClaim>,
    pub neighbours: Cache<Neighbour>,
    pub quotas: Cache<Quota>,
    pub fleet: Fleet,
    /// Home's, where the remote is a fleet.
    pub network_policies: Cache<crate::machines::policies::NetworkPolicy>,

    /// A home name, and a twin that bears it.
    pub twins_by_home: BTreeSet<(Key, Key)>,
    /// By machine, the key of the twin that it is.
    pub machine_keys: BTreeMap<Arc<str>, Key>,
    /// A home namespace, and a remote one of ours that stands for it.
    pub owned: BTreeSet<(Arc<str>, Key)>,
    /// A home namespace, and a remote claim that one of its volumes names and that is yet to be made or bound.
    pub promised: BTreeSet<(Arc<str>, Key)>,
    /// A dependency, and a home pod that has it.
    pub users: BTreeSet<(Subject, Key)>,
    /// A copy's kind and key, and a twin that refers to it.
    pub holders: BTreeSet<((Kind, Key), Key)>,
    /// A Secret's copy, and a public home Ingress that refers to it.
    pub certified: BTreeSet<(CopyId, Key)>,
    /// The home namespaces that ask for a place although they may have no pod here, and that place.
    pub offered: BTreeMap<Arc<str>, Arc<str>>,
    /// The home namespaces whose Services answer in another place than the layout's, and that place.
    pub moved: BTreeMap<Arc<str>, Arc<str>>,
    /// By remote node, what the neighbours on it request.
    pub occupied: BTreeMap<Arc<str>, Resources>,
    pub supply: BTreeMap<Subject, Supply>,
    /// By home pod, the last state of a twin that has gone.
    pub departed: BTreeMap<Key, Arc<Twin>>,
    pub orphans: Orphans,
    pub addresses: Addresses,
    pub path: Path,
}

/// The keys that an index pairs with `first`.
pub fn paired<'a, T: Ord + Clone>(
    index: &'a BTreeSet<(T, Key)>,
    first: &T,
) -> impl Iterator<Item = &'a Key> + use<'a, T> {
    let first = first.clone();
    index
        .range((first.clone(), Key::default())..)
        .take_while(move |(found, _)| *found == first)
        .map(|(_, key)| key)
}

/// Keeps an index in step with a change of its cache.
pub fn reindex<T, E: Ord>(index: &mut BTreeSet<E>, change: &Change<T>, entry: impl Fn(&T) -> Option<E>) {
    change.old.as_deref().and_then(&entry).map(|old| index.remove(&old));
    index.extend(change.new.as_deref().and_then(&entry));
}

impl World {
    pub fn new(config: Config, home: Cluster, remote: Cluster) -> Self {
        let (clock, node, pods, namespaces, followed) = Default::default();
        let sees_cluster = !config.is_single() && config.machines.is_none();
        let (places, remote_nodes) = (Cache::optional(sees_cluster), Cache::optional(sees_cluster));
        let (twins_by_home, users, holders, supply, departed, orphans) = Default::default();
        let (siblings, unbound, claims, classes, volumes) = Default::default();
        let (owned, promised, certified, offered, occupied) = Default::default();
        let confined = config.confined.is_some();
        let mirror = || Mirror { originals: Cache::default(), copies: Cache::new(confined) };
        Self {
            mirrors: config.reflected().map(|kind| (kind, mirror())).collect(),
            policies: Cache::optional(config.policies),
            liqo_policies: Cache::optional(config.policies && config.liqo),
            twins: Cache::new(confined),
            secrets: Cache::new(confined),
            config_maps: Cache::new(confined),
            remote_claims: Cache::new(confined),
            quotas: Cache::new(confined),
            neighbours: Cache::optional(!confined),
            fleet: Fleet::default(),
            network_policies: Cache::default(),
            machine_keys: BTreeMap::new(),
            moved: BTreeMap::new(),
            addresses: Addresses::default(),
            path: Path::default(),
            siblings,
            unbound,
            claims,
            classes,
            volumes,
            owned,
            promised,
            certified,
            offered,
            occupied,
            config,
            clock,
            home,
            remote,
            node,
            pods,
            namespaces,
            followed,
            places,
            remote_nodes,
            twins_by_home,
            users,
            holders,
            supply,
            departed,
            orphans,
        }
    }

    pub fn node_key(&self) -> Key {
        Key::global(self.config.node.clone())
    }

    pub fn pool(&self) -> Subject {
        Subject::Pool(self.config.node.clone())
    }

    pub fn last_known_node(&self) -> Option<&Arc<Node>> {
        self.node.values().next()
    }

    /// The remote's ID, once the link is up and the Node names the cluster that answers.
    pub fn remote_id(&self) -> Flow<&Arc<str>> {
        let named = self.last_known_node().and_then(|node| node.remote_id.as_ref());
        let link = &self.remote.link;
        link.id.as_ref().filter(|id| link.is_up() && named == Some(id)).ok_or(Halt::Wait)
    }

    /// How long the link has been down, and why.
    pub fn partition(&self, now: Instant) -> Option<(Duration, &str)> {
        let State::Down { since, why } = &self.remote.link.state else { return None };
        // A process that has never reached the remote carries on the count of the one before it.
        let noted = self.last_known_node().and_then(|node| node.unreachable_since);
        let inherited =
            noted.filter(|_| self.remote.link.id.is_none()).map(|noted| self.clock.at(now) - noted);
        Some(((now - *since).max(inherited.unwrap_or_default()), why))
    }

    /// Every twin that bears this home name, whichever pod of that name it belongs to.
    pub fn twins_named(&self, home: &Key) -> impl Iterator<Item = &Arc<Twin>> + use<'_> {
        paired(&self.twins_by_home, home).filter_map(|key| self.twins.last_known(key))
    }

    /// Ends the turn unless every twin of this home namespace is known, wherever it was placed.
    pub fn twins_known(&self, namespace: &Arc<str>) -> Flow {
        self.twins.loaded_in("")?;
        paired(&self.owned, namespace).try_for_each(|place| self.twins.loaded_in(&place.name))
    }

    pub fn twins_of(&self, pod: &HomePod) -> Flow<Vec<Arc<Twin>>> {
        self.twins_known(&pod.meta.key.namespace)?;
        Ok(self.twins_named(&pod.meta.key).filter(|twin| twin.pod_uid == pod.meta.uid).cloned().collect())
    }

    /// The twin that a pod's record names.
    pub fn recorded_twin(&self, pod: &HomePod) -> Option<&Arc<Twin>> {
        let uid = pod.record()?.uid.as_ref()?;
        self.twins_named(&pod.meta.key).find(|twin| twin.meta.uid == *uid && twin.pod_uid == pod.meta.uid)
    }

    pub fn pod_of(&self, twin: &Twin) -> Option<&Arc<HomePod>> {
        self.pods.last_known(&twin.owner.home).filter(|pod| !is_orphan(twin, Some(&pod.meta)))
    }

    /// The twins that refer to a copy.
    pub fn holding(&self, id: &CopyId) -> impl Iterator<Item = &Key> + use<'_> {
        paired(&self.holders, &(id.source.kind(), id.remote(&self.config)))
    }

    pub fn copies(&self, kind: Kind) -> &Cache<Copy> {
        if kind == Kind::Secret { &self.secrets } else { &self.config_maps }
    }

    /// Why a pod with no twin may not have one. A pod that has run stays allowed.
    pub fn refusal(&self, pod: &HomePod) -> Option<String> {
        let namespace = &pod.meta.key.namespace;
        if !pod.started && !self.config.namespaces.allows(namespace) {
            return Some(format!(
                "namespace {namespace} is not offloaded to this node; see the agent's --namespaces"
            ));
        }
        if !pod.started && self.last_known_node().is_some_and(|node| node.unpeering.is_some()) {
            return Some("this node is being unpeered, and takes no new pod".into());
        }
        pod.refused.as_deref().map(Into::into)
    }

    /// Ends the turn until every namespace's policy is known.
    pub fn policies_loaded(&self) -> Flow {
        self.policies.loaded().and(self.liqo_policies.loaded())
    }

    /// Ours wins over Liqo's.
    pub fn last_known_policy(&self, namespace: &Arc<str>) -> Option<&Arc<Offloading>> {
        let own = self.policies.last_known(&Key::new(namespace.clone(), Offloading::NAME));
        own.or_else(|| self.liqo_policies.last_known(&Key::new(namespace.clone(), crate::liqo::POLICY_NAME)))
    }

    pub fn policy(&self, namespace: &Arc<str>) -> Flow<Option<&Arc<Offloading>>> {
        self.policies_loaded().map(|()| self.last_known_policy(namespace))
    }

    /// Whether something new may be put in `place` for this home namespace. A record alone does not
    /// decide that, since whoever can edit a pod can edit its record.
    pub fn may_place(&self, namespace: &Arc<str>, place: &str) -> bool {
        self.places_for(namespace).any(|allowed| *allowed == *place)
    }

    /// Whether a name that this namespace's policy has chosen is, or would be, another namespace's place.
    fn is_taken(&self, namespace: &Arc<str>, place: &Arc<str>) -> bool {
        let key = Key::global(place.clone());
        match self.places.last_known(&key).and_then(|place| place.owner.as_ref()) {
            Some(owner) if owner.is(&self.config) => owner.home.namespace != *namespace,
            _ if self.config.layout == Layout::Same && self.namespaces.last_known(&key).is_some() => true,
            _ => place.ends_with(&self.config.suffix()),
        }
    }

    /// What was placed stays where it is when the layout or a policy changes.
    pub fn places_for(&self, namespace: &Arc<str>) -> impl Iterator<Item = Arc<str>> + use<> {
        let config = &self.config;
        // A volume cannot be pointed elsewhere, and unlike a record it is not the user's to edit.
        let promised = paired(&self.promised, namespace).map(|claim| &claim.namespace);
        let named = config.chosen.get(namespace).into_iter().chain(promised);
        let free = named.filter(|place| !config.is_single() && !self.is_taken(namespace, place));
        let mut places: Vec<_> = free.cloned().chain([config.layout.place(config, namespace)]).collect();
        places.extend((config.layout == Layout::Same).then(|| Layout::Suffixed.place(config, namespace)));
        places.extend(paired(&self.owned, namespace).map(|place| place.name.clone()));
        places.sort();
        places.dedup();
        places.into_iter()
    }

    /// Where a namespace's Services answer: where its new twins go or, until there is one, where its twins are.
    pub fn serving_place(&self, namespace: &Arc<str>) -> Option<Arc<str>> {
        let usual = Some(self.config.place(namespace)).filter(|place| self.may_place(namespace, place));
        let has_pods = |place: &Arc<str>| {
            paired(&self.users, &Subject::Place(place.clone())).any(|pod| pod.namespace == *namespace)
        };
        let is_there = |place: &Arc<str>| {
            self.offered.contains_key(namespace)
                || paired(&self.owned, namespace).any(|own| own.name == *place)
        };
        usual.clone().into_iter().chain(self.places_for(namespace)).find(has_pods).or(usual.filter(is_there))
    }

    /// That place, if it is not the layout's.
    pub fn moved_to(&self, namespace: &Arc<str>) -> Flow<Option<&Arc<str>>> {
        self.policies_loaded()
            .and(self.pods.loaded())
            .and(self.places.loaded())
            .and(self.namespaces.loaded())?;
        Ok(self.moved.get(namespace))
    }

    /// The home namespace that needs this place now, if only for a signpost.
    pub fn home_of(&self, place: &Arc<str>) -> Option<&Arc<str>> {
        let has_signpost = |namespace: &&Arc<str>| reflection::signpost::is_needed(self, namespace, place);
        self.occupant(place).or_else(|| self.moved.keys().find(has_signpost))
    }

    /// The home namespace whose pods or Services belong in this place now.
    fn occupant(&self, place: &Arc<str>) -> Option<&Arc<str>> {
        let user = self.wanting(&Subject::Place(place.clone())).next();
        user.map(|pod| &pod.meta.key.namespace)
            .or_else(|| Some(self.offered.iter().find(|(_, offered)| *offered == place)?.0))
            .or_else(|| crate::storage::awaiting(self, place).pop())
    }

    /// Whether `place` is ready for new objects of this home namespace.
    pub fn is_open(&self, namespace: &Arc<str>, place: &Arc<str>) -> bool {
        self.supply.get(&Subject::Place(place.clone())) == Some(&Supply::Ready)
            && self.has_use_for(namespace, place)
            && self.may_place(namespace, place)
    }

    fn has_use_for(&self, namespace: &Arc<str>, place: &Arc<str>) -> bool {
        if !self.config.is_single() {
            return self.occupant(place) == Some(namespace);
        }
        let is_placed =
            |pod: &Arc<HomePod>| pod.is_placed() && (pod.started || self.config.namespaces.allows(namespace));
        self.offered.contains_key(namespace)
            || self.pods.in_namespace(namespace).any(is_placed)
            || crate::storage::awaiting(self, place).contains(&namespace)
    }

    pub fn mirror(&self, kind: Kind) -> Flow<&Mirror> {
        self.mirrors.get(&kind).ok_or(Halt::Wait)
    }

    /// The unfinished home pods that mount this claim.
    pub fn mounting<'a>(&'a self, claim: &'a Key) -> impl Iterator<Item = &'a Arc<HomePod>> {
        self.pods
            .in_namespace(&claim.namespace)
            .filter(|pod| !pod.phase.is_final() && pod.claims.contains(&claim.name))
    }

    /// The home pods that are entitled to this dependency.
    pub fn wanting<'a>(&'a self, dependency: &Subject) -> impl Iterator<Item = &'a Arc<HomePod>> + use<'a> {
        paired(&self.users, dependency).filter_map(|key| self.pods.last_known(key)).filter(|pod| {
            let Some(record) = pod
                .record()
                .filter(|record| self.remote.link.id.as_ref() == Some(&record.remote) && !pod.handed_over)
            else {
                return false;
            };
            let mut twins = self.twins_named(&pod.meta.key);
            twins.any(|twin| twin.pod_uid == pod.meta.uid && twin.meta.key.namespace == record.namespace)
                || (!pod.meta.terminating
                    && self.may_place(&pod.meta.key.namespace, &record.namespace)
                    && self.refusal(pod).is_none())
        })
    }
}
