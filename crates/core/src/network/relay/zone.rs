//! Home's cluster domain, as twins see it: every name of home's, with an address that works on the remote.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::objects::{Origin, Role, Service, Twin, Writer};
use super::stand_ins::PROBE;
use super::{Relay, Standing, slices};
use crate::api::{Instant, Key};
use crate::engine::Urgency;
use crate::naming::home_endpoints;
use crate::network::catalogue::{Entry, Health, Member};
use crate::network::passage::Port;

/// How long an answer waits for an address that is being set up, before it goes without or ahead.
const SETTING_UP: Duration = Duration::from_secs(3);
/// How long after it was asked for a stand-in may be news to the remote's proxies.
pub const NOVELTY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// A
    Address,
    /// SRV
    Service,
    /// PTR
    Pointer,
    Other,
}

/// Names are in lower case, with no final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Data {
    Address(Ipv4Addr),
    Alias(String),
    Service { port: u16, target: String },
    Pointer(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The answer is best held back until each of `untried` takes a connection.
    Records {
        records: BTreeSet<Data>,
        untried: Vec<SocketAddr>,
    },
    NoSuchName,
    /// It is a question for the remote's own DNS.
    Forward,
    /// Ask again in a moment. It must not be taken for [`Answer::NoSuchName`].
    Wait,
}

fn records(records: impl IntoIterator<Item = Data>) -> Answer {
    Answer::Records { records: records.into_iter().collect(), untried: Vec::new() }
}

fn address(address: IpAddr) -> Option<Data> {
    if let IpAddr::V4(address) = address { Some(Data::Address(address)) } else { None }
}

/// What comes before a Service's name.
#[derive(Clone, Copy)]
enum Stem<'a> {
    None,
    Member(&'a str),
    /// A port's name and protocol.
    Port(&'a str, &'a str),
}

/// One question about one Service.
struct Lookup<'a> {
    service: Key,
    stem: Stem<'a>,
    question: Question,
    /// What a stranger may not be told, and a twin of no known address may not be told yet.
    entry: Option<Arc<Entry>>,
    copy: Option<Arc<Service>>,
    now: Instant,
}

impl Relay {
    pub fn resolve(&mut self, now: Instant, from: IpAddr, name: &str, question: Question) -> Answer {
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        if let Some(reversed) = name.strip_suffix(".in-addr.arpa").filter(|_| question == Question::Pointer) {
            let address = reversed.rsplit('.').collect::<Vec<_>>().join(".").parse().ok();
            let name = address.and_then(|address| self.name_of(address, self.view.caller(from).is_ok()));
            return name.map_or(Answer::Forward, |name| records([Data::Pointer(name)]));
        }
        let Some(inner) =
            format!(".{name}").strip_suffix(&format!(".{}", self.view.post.domain)).map(String::from)
        else {
            return Answer::Forward;
        };
        let (stem, service, namespace) = match inner.split('.').skip(1).collect::<Vec<_>>()[..] {
            [service, namespace, "svc"] => (Stem::None, service, namespace),
            [member, service, namespace, "svc"] => (Stem::Member(member), service, namespace),
            [port, protocol, service, namespace, "svc"] => {
                match port.strip_prefix('_').zip(protocol.strip_prefix('_')) {
                    Some((port, protocol)) => (Stem::Port(port, protocol), service, namespace),
                    None => return Answer::NoSuchName,
                }
            }
            [dashed, _, "pod"] => {
                let twin = dashed.replace('-', ".").parse().ok().filter(|it| self.view.caller(*it).is_ok());
                let found = twin.map(|it| address(it).filter(|_| question == Question::Address));
                return found.map_or(Answer::NoSuchName, records);
            }
            _ => return Answer::NoSuchName,
        };
        let view = &self.view;
        let (mut service, caller) = (Key::new(namespace, service), view.caller(from));
        if service == home_endpoints() && caller.is_ok_and(|twin| twin.uses_remote_api) {
            return Answer::Forward;
        }
        // A twin's own full name, as the remote's kubelet writes it.
        let spelt_here = view.services.last_known(&service).filter(|it| it.role == Role::Copy);
        if let Some(copy) = spelt_here.filter(|_| view.home.entry(&service).is_none()) {
            service = copy.origin.service.clone();
        }
        let (entry, copy) = (view.home.entry(&service).cloned(), self.best_copy(&service, caller.ok()));
        let tells_of_home = |entry: &Arc<Entry>| {
            copy.is_none() || entry.external_name.is_some() || (entry.headless && !entry.members.is_empty())
        };
        let entry = match caller {
            Ok(_) => entry,
            Err(true) if entry.as_ref().is_some_and(tells_of_home) => return Answer::Wait,
            Err(_) => None,
        };
        // With no catalogue, search paths must still lead on to twins and to the world.
        let stand_in = || {
            view.services.last_known(&view.post.stand_in(&Origin { service: service.clone(), member: None }))
        };
        let copy =
            copy.or_else(|| stand_in().filter(|_| view.home.catalogue.is_none() && caller.is_ok()).cloned());
        if entry.is_none() && copy.is_none() {
            let is_coming = self.linked_at.is_some_and(|at| now - at < SETTING_UP);
            let is_blind = view.home.catalogue.is_none() && (!self.is_ready() || is_coming);
            return if is_blind { Answer::Wait } else { Answer::NoSuchName };
        }
        self.look_up(Lookup { service, stem, question, entry, copy, now })
    }

    /// One that has twins, or else is nearest. A namespace has two places only while it moves.
    fn best_copy(&self, service: &Key, caller: Option<&Arc<Twin>>) -> Option<Arc<Service>> {
        let view = &self.view;
        let place = caller.map(|twin| &twin.meta.key.namespace);
        let copies =
            view.copies(service).filter(|it| !it.meta.terminating).chain(view.bridge(service, place));
        let is_near = |copy: &Service| place == Some(&copy.meta.key.namespace);
        copies.max_by_key(|copy| (view.twins_of(copy).next().is_some(), is_near(copy))).cloned()
    }

    fn look_up(&mut self, lookup: Lookup) -> Answer {
        let Lookup { entry, copy, service, .. } = &lookup;
        let (headless, external_name, ports) = match (entry, copy) {
            (Some(entry), _) => (entry.headless, &entry.external_name, &entry.ports),
            (None, Some(copy)) => (copy.address.is_none(), &copy.external_name, &copy.ports),
            (None, None) => return Answer::NoSuchName,
        };
        if let Some(target) = external_name {
            let alias = Data::Alias(target.trim_end_matches('.').to_ascii_lowercase());
            return if matches!(lookup.stem, Stem::None) { records([alias]) } else { Answer::NoSuchName };
        }
        let full = format!("{}.{}.svc.{}", service.name, service.namespace, self.view.post.domain);
        let is_asked = |port: &&Port| match lookup.stem {
            Stem::Port(name, protocol) => {
                *port.name == *name && port.protocol.to_string().eq_ignore_ascii_case(protocol)
            }
            _ => true,
        };
        if !headless && !matches!(lookup.stem, Stem::Member(_)) {
            let ports = ports.iter().filter(is_asked);
            return match (lookup.stem, lookup.question) {
                (Stem::Port(..), _) if ports.clone().next().is_none() => Answer::NoSuchName,
                (_, Question::Service) => {
                    records(ports.map(|it| Data::Service { port: it.number, target: full.clone() }))
                }
                (Stem::None, Question::Address) => self.addresses(&lookup, [], vec![None]),
                _ => records([]),
            };
        }
        let is_wanted = |member: &&Member| {
            member.health == Health::Ready
                && match lookup.stem {
                    Stem::None => true,
                    Stem::Member(name) => *member.name == *name,
                    Stem::Port(..) => member.ports.iter().any(|port| is_asked(&port)),
                }
        };
        let view = &self.view;
        let twins: Vec<&Member> =
            view.copies(service).flat_map(|it| view.twins_of(it)).filter(is_wanted).collect();
        let at_home: Vec<&Member> = entry.iter().flat_map(|entry| &entry.members).filter(is_wanted).collect();
        match (lookup.stem, lookup.question) {
            _ if twins.is_empty() && at_home.is_empty() => Answer::NoSuchName,
            (_, Question::Service) => records(twins.iter().chain(&at_home).flat_map(|member| {
                let target = format!("{}.{full}", member.name);
                member
                    .ports
                    .iter()
                    .filter(is_asked)
                    .map(move |it| Data::Service { port: it.number, target: target.clone() })
            })),
            (Stem::None | Stem::Member(_), Question::Address) => {
                let known: Vec<IpAddr> = twins.iter().map(|twin| twin.address).collect();
                self.addresses(&lookup, known, at_home.iter().map(|it| Some(it.name.clone())).collect())
            }
            _ => records([]),
        }
    }

    /// Adds to `known` the addresses that lead to these members, or to the whole Service, and asks for those that lack.
    fn addresses(
        &mut self,
        lookup: &Lookup,
        known: impl IntoIterator<Item = IpAddr>,
        members: Vec<Option<Arc<str>>>,
    ) -> Answer {
        let (mut found, mut untried): (BTreeSet<Data>, _) =
            (known.into_iter().filter_map(address).collect(), Vec::new());
        let mut waits = false;
        for member in members {
            let origin = Origin { service: lookup.service.clone(), member };
            let (key, view) = (self.view.post.stand_in(&origin), &mut self.view);
            let copy = lookup.copy.as_ref().filter(|copy| origin.member.is_none() && copy.address.is_some());
            let service = copy.or_else(|| view.services.last_known(&key)).cloned();
            let is_behind = service.as_ref().is_none_or(|service| slices::is_behind(view, service));
            let leads_home = view.home.choices(&origin).0 != Health::Unready;
            if is_behind {
                view.asked.entry(key.clone()).or_insert((origin, lookup.now));
                self.engine.wake(Standing(key.clone()), Urgency::Normal);
            }
            let age = view.asked.get(&key).map(|(_, since)| lookup.now - *since);
            waits |= is_behind && view.home.live && age.is_some_and(|age| age < SETTING_UP);
            let Some((service, ip)) = service.as_ref().and_then(|it| Some((it, it.address?))) else {
                continue;
            };
            found.extend(address(ip));
            let probe =
                service.ports.iter().find(|port| service.role == Role::StandIn && *port.name == *PROBE);
            let is_new = leads_home && age.is_some_and(|age| age < NOVELTY);
            untried.extend(probe.filter(|_| is_new).map(|port| SocketAddr::new(ip, port.number)));
        }
        if waits || found.is_empty() { Answer::Wait } else { Answer::Records { records: found, untried } }
    }

    fn name_of(&self, address: IpAddr, is_twin_asking: bool) -> Option<String> {
        let view = &self.view;
        let of_twin = || {
            view.slices.in_namespace(&view.caller(address).ok()?.meta.key.namespace).find_map(|slice| {
                let Writer::Controller(members) = &slice.writer else { return None };
                let member = Some(members.iter().find(|member| member.address == address)?.name.clone());
                Some(Origin {
                    service: view.services.last_known(&slice.service)?.origin.service.clone(),
                    member,
                })
            })
        };
        let mut services = view.services.values().filter(|it| is_twin_asking || it.role != Role::StandIn);
        // An app may have read a ClusterIP from home's API.
        let at_home = || {
            let mut all = view
                .home
                .catalogue
                .iter()
                .flatten()
                .filter(|(key, _)| is_twin_asking && !key.namespace.is_empty());
            let (service, _) = all.find(|(_, entry)| entry.address.map(IpAddr::V4) == Some(address))?;
            Some(Origin { service: service.clone(), member: None })
        };
        let Origin { service, member } = of_twin()
            .or_else(|| Some(services.find(|it| it.address == Some(address))?.origin.clone()))
            .or_else(at_home)?;
        let stem = member.map(|member| format!("{member}.")).unwrap_or_default();
        Some(format!("{stem}{}.{}.svc.{}", service.name, service.namespace, view.post.domain))
    }
}
