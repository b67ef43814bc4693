//! The core of a gateway. It watches the pods of its own host and of the virtual node, and writes nothing.

mod objects;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::Ipv4Net;
use objects::{Service, Slice};

use super::catalogue::{Catalogue, Cursor, Entry, Member, News, Resident};
use super::passage::Caller;
use super::policy::{Pod, Policy};
use crate::api::{Core, Input, Instant, Key, Kind, Output, Query, Side, Start, marks};
use crate::engine::{Cache, Change, Changes, Group, Reach, Update, Watcher, Wire};
use crate::model::{HomeNamespace, Sibling};
use crate::naming::pools;

/// Where the virtual node's pods run.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Beyond {
    /// They show addresses of `range`. With `bare`, they may dial any pod at home, and not only endpoints.
    Cluster { range: Ipv4Net, bare: bool },
    /// Home's nodes reach them at their own addresses.
    Machines,
}

impl Beyond {
    fn range(self) -> Option<Ipv4Net> {
        if let Self::Cluster { range, .. } = self { Some(range) } else { None }
    }

    fn dials_bare(self) -> bool {
        matches!(self, Self::Machines | Self::Cluster { bare: true, .. })
    }
}

#[derive(Clone, Hash)]
pub struct Gateway {
    /// The virtual node, and the real one that this gateway is on.
    node: Arc<str>,
    host: Arc<str>,
    beyond: Beyond,
    home: Watcher,
    wire: Wire,

    offloaded: Cache<Pod>,
    residents: Cache<Pod>,
    namespaces: Cache<HomeNamespace>,
    policies: Cache<Policy>,
    siblings: Cache<Sibling>,
    services: Cache<Service>,
    slices: Cache<Slice>,

    /// By address, the last offloaded pod to give it up, and when.
    vacated: BTreeMap<IpAddr, (Arc<str>, Instant)>,

    /// The entries that are out of date.
    stale: BTreeSet<Key>,
    catalogue: Catalogue,
    sight: Sight,
    /// How often the sight has changed, or the pods that the far end needs to know.
    changes: u64,
    stopping: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sight {
    NotYet,
    Clear,
    DoubtedSince(Instant),
}

impl Gateway {
    pub fn new(node: &str, host: &str, beyond: Beyond) -> Self {
        let (node, host, all) = (Arc::from(node), Arc::from(host), Query::default);
        let watches = [
            (Kind::Pod, Query::on_node(&node)),
            (Kind::Resident, Query::on_node(&host)),
            (Kind::Namespace, all().metadata()),
            (Kind::NetworkPolicy, all()),
            (Kind::Sibling, all().with_label(marks::NODE).metadata()),
            (Kind::Service, all()),
            (Kind::EndpointSlice, all()),
        ];
        let home = Watcher::new(Side::Home, None);
        let home =
            watches.into_iter().fold(home, |home, (kind, query)| home.watching(kind, "", query, Start::List));
        Self {
            node,
            host,
            beyond,
            home,
            wire: Wire::default(),
            offloaded: Cache::grouped(Reach::ByNode, |pod| pod.address.iter().map(Group::of).collect()),
            residents: Cache::default(),
            namespaces: Cache::default(),
            policies: Cache::default(),
            siblings: Cache::default(),
            services: Cache::default(),
            slices: Cache::grouped(Reach::Everywhere, |slice| vec![Group::of(&slice.service)]),
            vacated: BTreeMap::new(),
            stale: BTreeSet::new(),
            catalogue: Catalogue::default(),
            sight: Sight::NotYet,
            changes: 0,
            stopping: false,
        }
    }

    /// Whether it has seen all of home, if not lately.
    pub fn is_ready(&self) -> bool {
        self.sight != Sight::NotYet
    }

    /// Rises whenever [`Gateway::news`], [`Gateway::residents`] or [`Gateway::callers`] may have something new.
    pub fn edition(&self) -> u64 {
        self.catalogue.edition + self.changes
    }

    /// Nothing means that the stream must end, so that the relay asks again, perhaps elsewhere.
    pub fn news(&self, cursor: &mut Cursor) -> Option<Vec<News>> {
        (self.sight == Sight::Clear).then(|| self.catalogue.news(cursor))?
    }

    /// Nothing unless the far end may dial them.
    pub fn residents(&self) -> Option<News> {
        let mut pods: Vec<_> = self.residents.values().filter(|pod| !pod.host_network).collect();
        // Of two that show one address, the one that is not leaving has it.
        pods.sort_by_key(|pod| !pod.meta.terminating);
        let each = pods.into_iter().filter_map(|pod| {
            let IpAddr::V4(address) = pod.address? else { return None };
            Some(Resident { address, pod: pod.meta.uid.clone() })
        });
        self.beyond.dials_bare().then(|| News::Residents(self.host.clone(), each.collect()))
    }

    /// The virtual node's pods that have an address.
    pub fn callers(&self) -> BTreeSet<(Caller, IpAddr)> {
        let each = self.offloaded.values().filter_map(|pod| {
            let (meta, place) = (&pod.meta, pod.place.clone()?);
            Some((Caller { pod: meta.key.clone(), uid: meta.uid.clone(), place }, pod.address?))
        });
        each.collect()
    }

    fn file(&mut self, now: Instant, kind: Kind, update: Update) {
        // It takes no turns, so it has nobody to wake.
        let unheeded = &mut Changes::default();
        match kind {
            Kind::Pod => {
                let changes = self.offloaded.take(update, unheeded, |pod| Pod::read(pod));
                changes.iter().for_each(|change| self.offloaded_changed(now, change));
            }
            Kind::Resident => {
                let changes = self.residents.take(update, unheeded, |pod| Pod::read(pod));
                let moved =
                    |it: &Change<Pod>| it.alters(|pod| (&pod.meta.uid, pod.address, pod.meta.terminating));
                self.changes += u64::from(self.beyond.dials_bare() && changes.iter().any(moved));
            }
            Kind::Namespace => {
                drop(self.namespaces.take(update, unheeded, |it| Some(HomeNamespace::read(it))))
            }
            Kind::NetworkPolicy => drop(self.policies.take(update, unheeded, |it| Some(Policy::read(it)))),
            Kind::Sibling => {
                let pool =
                    if let Update::Present(_, node) = update { pools::own(&self.node, node) } else { None };
                pool.iter().for_each(|pool| self.home.watch_pool(None, pool));
                self.offloaded.follow_pools(update, pool.as_ref(), unheeded);
                let changes = self.siblings.take(update, unheeded, |node| Some(Sibling::read(node)));
                if changes.iter().any(|change| change.alters(|node| &node.meta.key)) {
                    self.stale.extend(self.services.values().map(|service| service.meta.key.clone()));
                }
            }
            Kind::Service => {
                for change in self.services.take(update, unheeded, |service| Service::read(service)) {
                    self.stale.extend(change.both().map(|service| service.meta.key.clone()));
                }
            }
            _ => {
                // A cluster finds its own twins. A machine reaches another by way of home.
                let found = self.beyond.range().map(|_| &*self.node);
                for change in self.slices.take(update, unheeded, |slice| Slice::read(slice, found)) {
                    self.stale.extend(change.both().map(|slice| slice.service.clone()));
                }
            }
        }
    }

    fn offloaded_changed(&mut self, now: Instant, change: &Change<Pod>) {
        if self.beyond.dials_bare() && change.alters(|pod| (&pod.meta.uid, pod.address, &pod.place)) {
            self.changes += 1;
            let addresses = change.both().filter_map(|pod| pod.address).filter(|it| self.is_in_range(*it));
            self.stale.extend(addresses.map(|it| Key::global(it.to_string())).collect::<Vec<_>>());
        }
        let left = change.old.as_ref().filter(|_| change.alters(|pod| (&pod.meta.uid, pod.address)));
        let Some((old, address)) = left.and_then(|old| Some((old, old.address?))) else { return };
        // A second claimant that gives way leaves nothing vacant.
        if self.offloaded.keys_in(Group::of(&address)).all(|holder| *holder == old.meta.key) {
            self.vacated.insert(address, (old.meta.uid.clone(), now));
        }
    }

    fn is_in_range(&self, address: IpAddr) -> bool {
        self.beyond.range().is_some_and(|range| verdicts::is_in(range, address))
    }

    fn entry(&self, now: Instant, key: &Key) -> Option<Entry> {
        if key.namespace.is_empty() {
            let address: Ipv4Addr = key.name.parse().ok()?;
            let pod = self.holder::<()>(now, address.into()).ok()?.meta.uid.clone();
            return Some(Entry { address: Some(address), pod: Some(pod), ..Entry::default() });
        }
        let slices = self.slices.group(Group::of(key));
        let is_real = |host: &Arc<str>| self.siblings.last_known(&Key::global(host.clone())).is_none();
        let members = slices.flat_map(|slice| &slice.members);
        let members =
            members.map(|it| Member { host: it.host.clone().filter(is_real), ..it.clone() }).collect();
        Some(Entry { members, ..self.services.last_known(key)?.entry.clone() })
    }

    fn review(&mut self, now: Instant) {
        for notice in std::mem::take(&mut self.home.notices) {
            self.file(now, notice.kind, notice.update());
        }
        let pods = self.offloaded.loaded().and(self.residents.loaded());
        let rules = self.namespaces.loaded().and(self.policies.loaded()).and(self.siblings.loaded());
        let known = pods.and(rules).and(self.services.loaded()).and(self.slices.loaded()).is_ok();
        let sight = match self.sight {
            _ if known => Sight::Clear,
            Sight::Clear => Sight::DoubtedSince(now),
            other => other,
        };
        self.changes += u64::from(std::mem::replace(&mut self.sight, sight) != sight);
        let free = self.vacated.extract_if(.., |_, (_, since)| now - *since >= verdicts::VACANCY);
        self.stale
            .extend(free.filter(|_| self.beyond.dials_bare()).map(|(it, _)| Key::global(it.to_string())));
        while known && let Some(key) = self.stale.pop_first() {
            self.catalogue.put(&key, self.entry(now, &key));
        }
    }
}

impl Core for Gateway {
    fn handle(&mut self, now: Instant, input: Input) {
        match input {
            Input::Reply { id, outcome, .. } => {
                self.home.probe_reply(now, id, &outcome, &mut self.wire);
            }
            Input::Watch { id, event } => {
                if let Some((kind, namespace)) = self.home.watch_event(now, id, &event, &mut self.wire)
                    && let Some(update) = Update::of(&event, &namespace)
                {
                    self.file(now, kind, update);
                }
            }
            Input::Stop => self.stopping = true,
        }
        self.review(now);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        self.home.poll(now, &mut self.wire);
        self.review(now);
        std::mem::take(&mut self.wire.outputs)
    }

    fn deadline(&self) -> Instant {
        let vacancies = self.vacated.values().map(|(_, since)| *since + verdicts::VACANCY);
        vacancies.fold(self.home.deadline(), Instant::min)
    }

    fn stopped(&self) -> bool {
        self.stopping
    }
}
