//! Home, as the far end of a link knows it, and which of home's endpoints a connection is to go to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::catalogue::{Entry, Health, Member, News, Origin, Resident};
use super::passage::Verdict::{self, Pass, Refuse, Wait};
use super::passage::{Protocol, Target};
use crate::api::{Instant, Key, fingerprint};
use crate::model::REST;
use crate::naming::home_endpoints;

/// A core that hears of home from the gateways.
pub trait FarEnd {
    fn hear(&mut self, news: News);
    /// What the last stream said still counts, until another has said it all.
    fn catalogue_ended(&mut self);
    /// Gives the hosts whose gateways have a link to it now.
    fn linked(&mut self, hosts: BTreeSet<Arc<str>>);
}

/// The host whose gateway is to be asked, and for what.
pub type Way = (Arc<str>, Target);

/// What news has changed.
pub enum Heard {
    Nothing,
    Service(Key),
    Everything,
}

/// What has an address at home.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Service(Key),
    /// A pod of a real node: that node, and its UID.
    Resident(Arc<str>, Arc<str>),
    /// The UID of one of the virtual node's pods.
    Offloaded(Arc<str>),
}

#[derive(Clone, Default, Hash)]
pub struct Atlas {
    /// The last whole one. Nothing if this process has never had one.
    pub catalogue: Option<BTreeMap<Key, Arc<Entry>>>,
    /// Whether a gateway is keeping that current.
    pub live: bool,
    /// The hosts whose gateways have a link to us.
    pub hosts: BTreeSet<Arc<str>>,
    /// A catalogue that is still arriving.
    incoming: BTreeMap<Key, Arc<Entry>>,
    /// By host, with the last moment at which that had a link.
    residents: BTreeMap<Arc<str>, (Vec<Resident>, Instant)>,
    /// By a caller's UID and a Service, the endpoint that it stays with, and until when.
    sessions: BTreeMap<(Arc<str>, Key), (IpAddr, Instant)>,
}

impl Atlas {
    pub fn hear(&mut self, now: Instant, news: News) -> Heard {
        let live = self.live;
        let catalogue = self.catalogue.as_mut().filter(|_| live).unwrap_or(&mut self.incoming);
        let service = match news {
            News::Service(key, entry) => {
                catalogue.insert(key.clone(), entry);
                key
            }
            News::Gone(key) => {
                catalogue.remove(&key);
                key
            }
            News::Synced if live => return Heard::Nothing,
            News::Synced => {
                (self.catalogue, self.live) = (Some(std::mem::take(&mut self.incoming)), true);
                return Heard::Everything;
            }
            News::Residents(host, residents) => {
                self.residents.insert(host, (residents, now));
                return Heard::Nothing;
            }
        };
        if live { Heard::Service(service) } else { Heard::Nothing }
    }

    /// Returns whether it was live.
    pub fn catalogue_ended(&mut self) -> bool {
        self.incoming.clear();
        std::mem::take(&mut self.live)
    }

    pub fn tidy(&mut self, now: Instant) {
        self.sessions.retain(|_, (_, until)| *until > now);
        self.residents.retain(|host, (_, linked)| {
            *linked = if self.hosts.contains(host) { now } else { *linked };
            now - *linked < REST
        });
    }

    /// Whether it has heard of home's Services, and of the pods on each host that it has a link to.
    pub fn is_whole(&self) -> bool {
        self.catalogue.is_some() && self.hosts.iter().all(|host| self.residents.contains_key(host))
    }

    pub fn entry(&self, service: &Key) -> Option<&Arc<Entry>> {
        self.catalogue.as_ref()?.get(service)
    }

    /// Of two that claim an address, the later is the better word.
    pub fn holders(&self) -> impl Iterator<Item = (Ipv4Addr, Holder)> {
        let on_hosts = [false, true].into_iter().flat_map(move |linked| {
            self.residents.iter().filter(move |(host, _)| self.hosts.contains(*host) == linked)
        });
        let residents = on_hosts.flat_map(|(host, (residents, _))| {
            residents.iter().map(|it| (it.address, Holder::Resident(host.clone(), it.pod.clone())))
        });
        residents.chain(self.catalogue.iter().flatten().filter_map(|(key, entry)| {
            Some((entry.address?, entry.pod.clone().map_or(Holder::Service(key.clone()), Holder::Offloaded)))
        }))
    }

    /// The endpoints at home that a twin may be given for an origin, and that we have a way to.
    pub fn choices(&self, origin: &Origin) -> (Health, Vec<&Member>) {
        let entry = self.entry(&origin.service);
        let members = entry.into_iter().flat_map(|entry| &entry.members).filter(|member| {
            member.host.as_ref().map_or(!self.hosts.is_empty(), |host| self.hosts.contains(host))
        });
        // A pod's own address answers whether or not it is ready.
        let (health, chosen): (_, Vec<&Member>) = if let Some(name) = &origin.member {
            let named = members.filter(|member| member.name == *name);
            (Health::Ready, named.max_by_key(|member| member.health).into_iter().collect())
        } else {
            let members = members.filter(|_| entry.is_some_and(|entry| !entry.node_local));
            let best = members.clone().map(|member| member.health).max().unwrap_or(Health::Unready);
            (best, members.filter(|member| member.health == best && best != Health::Unready).collect())
        };
        (if chosen.is_empty() { Health::Unready } else { health }, chosen)
    }

    /// For the pod with the UID `caller`, which has dialled `port` of an origin. `salt` is random.
    pub fn choose(
        &mut self,
        now: Instant,
        caller: &Arc<str>,
        origin: &Origin,
        (protocol, port): (Protocol, u16),
        salt: u64,
    ) -> Verdict<Way> {
        let service = &origin.service;
        let Some(entry) = self.entry(service) else {
            return match self.catalogue {
                Some(_) => Refuse(format!("home has no Service {service}")),
                None => Wait("no gateway has told of home's Services yet".into()),
            };
        };
        let choices = self.choices(origin).1.into_iter();
        let choices = choices
            .filter_map(|member| Some((member, target_port(entry, origin, (protocol, port), member)?)));
        // By the caller, all relays come to the same choice.
        let sticks =
            entry.affinity.filter(|_| origin.member.is_none()).map(|it| Duration::from_secs(it.into()));
        let salt = if sticks.is_some() { fingerprint(caller) } else { salt };
        let session = (caller.clone(), service.clone());
        let last = self.sessions.get(&session).filter(|(_, until)| sticks.is_some() && *until > now);
        let rank = |member: &Member| {
            (
                last.is_some_and(|(address, _)| *address == member.address),
                fingerprint(&(salt, member.address)),
            )
        };
        let Some((member, port)) = choices.max_by_key(|(member, _)| rank(member)) else {
            return Refuse(format!("Service {service} has no endpoint at home that a gateway can reach"));
        };
        let any = || self.hosts.iter().max_by_key(|host| fingerprint(&(salt, host)));
        let Some(host) = member.host.as_ref().or_else(any).cloned() else {
            return Refuse("no gateway has a link".into());
        };
        let to = SocketAddr::new(member.address, port);
        let target = Target { service: Some(service.clone()), protocol, to, pod: member.pod.clone() };
        self.sessions.extend(sticks.map(|life| (session, (to.ip(), now + life))));
        Pass((host, target))
    }
}

fn target_port(entry: &Entry, origin: &Origin, dialled: (Protocol, u16), member: &Member) -> Option<u16> {
    let mut ports = member.ports.iter().filter(|port| port.protocol == dialled.0);
    if origin.member.is_some() {
        return ports.any(|port| port.number == dialled.1).then_some(dialled.1);
    }
    // Twins are told port 443 for the API server, whichever its Service has.
    let is_api = origin.service == home_endpoints() && dialled.1 == 443;
    let named = entry.ports.iter().find(|it| is_api || (it.protocol, it.number) == dialled)?;
    Some(ports.find(|port| port.name == named.name)?.number)
}
