//! The core of a capturing gateway on the remote. It sees what a relay sees, writes nothing, and leads the twins of
//! its own node from home's addresses to what has them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::view::View;
use super::{Post, Relay};
use crate::api::{Core, Input, Instant, Key, Output};
use crate::naming::home_endpoints;
use crate::network::atlas::{FarEnd, Holder};
use crate::network::bare::{Addresses, Translations, fold};
use crate::network::catalogue::News;
use crate::network::passage::{Protocol, ToHome, Verdict};

#[derive(Clone, Hash)]
pub struct Capturer {
    relay: Relay,
    /// The remote's node that it runs on.
    host: Arc<str>,
    addresses: Addresses,
    edition: u64,
}

/// What is to be captured.
#[derive(Default)]
pub struct Captures {
    pub translations: Translations,
    /// By the UID of a twin on this node.
    pub twins: BTreeMap<Arc<str>, Captive>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Captive {
    pub twin: Key,
    /// An address that is to keep the remote's meaning in this twin.
    pub spared: Option<Ipv4Addr>,
}

impl Capturer {
    pub fn new(post: Post, host: &str) -> Self {
        let relay = Relay { writes: false, ..Relay::new(post) };
        Self { relay, host: host.into(), addresses: Addresses::default(), edition: 0 }
    }

    pub fn is_ready(&self) -> bool {
        self.relay.is_ready()
    }

    /// Rises whenever [`Capturer::captures`] may differ.
    pub fn edition(&self) -> u64 {
        self.edition + self.relay.filed + u64::from(self.relay.is_ready())
    }

    pub fn captures(&mut self, now: Instant) -> Captures {
        let view = &self.relay.view;
        self.addresses.update(now, &view.home);
        // Names lead to these, so they keep their meaning here.
        let services = view.cluster_ips.values().filter_map(|service| service.address);
        let own: BTreeSet<IpAddr> =
            view.twins.values().filter_map(|twin| twin.address).chain(services).collect();
        let translations = self.addresses.all().filter(|(address, _)| !own.contains(&(*address).into()));
        let translations = translations.map(|(address, holder)| {
            (address, holder.and_then(|holder| counterpart(view, holder)).unwrap_or(fold(address)))
        });
        let api = view.home.entry(&home_endpoints()).and_then(|entry| entry.address);
        // Until then a predecessor keeps them.
        let can_serve = self.relay.is_ready() && view.home.catalogue.is_some();
        let twins = view.twins.values().filter(|twin| can_serve && twin.host.as_ref() == Some(&self.host));
        let twins = twins.filter(|twin| !twin.host_network && !twin.uses_remote_dns).map(|twin| {
            let spared = api.filter(|_| twin.uses_remote_api);
            (twin.meta.uid.clone(), Captive { twin: twin.meta.key.clone(), spared })
        });
        Captures { translations: translations.collect(), twins: twins.collect() }
    }

    /// For a connection that was captured in a twin. Names the host whose gateway is to be asked. `salt` is random.
    pub fn outbound(
        &mut self,
        (twin, uid): (&Key, &str),
        protocol: Protocol,
        to: SocketAddr,
        salt: u64,
    ) -> Verdict<(Arc<str>, ToHome)> {
        let (view, now) = (&mut self.relay.view, self.relay.now);
        let Some(caller) =
            view.twins.last_known(twin).filter(|it| *it.meta.uid == *uid).map(|it| it.caller())
        else {
            return Verdict::Refuse(format!("twin {twin} has ended"));
        };
        let way = self.addresses.way((&mut view.home, now), &caller.uid, protocol, to, salt);
        way.map(|(host, target)| (host, ToHome { caller, target }))
    }
}

/// What stands for it on the remote, so that traffic between twins stays there.
fn counterpart(view: &View, holder: &Holder) -> Option<Ipv4Addr> {
    // While it cannot be watched, its address may be a stranger's.
    let address = match holder {
        Holder::Service(service) => {
            let copies = view.copies(service).filter(|it| !it.meta.terminating);
            let copy = copies.max_by_key(|copy| view.twins_of(copy).next().is_some())?;
            copy.address.filter(|_| view.services.loaded_in(&copy.meta.key.namespace).is_ok())?
        }
        Holder::Offloaded(pod) => {
            let twins = view.twins_for(pod);
            let twin = twins.max_by_key(|twin| (twin.address.is_some(), !twin.meta.terminating))?;
            twin.address.filter(|_| view.twins.loaded_in(&twin.meta.key.namespace).is_ok())?
        }
        Holder::Resident(..) => return None,
    };
    if let IpAddr::V4(address) = address { Some(address) } else { None }
}

impl FarEnd for Capturer {
    fn hear(&mut self, news: News) {
        self.edition += 1;
        self.relay.hear(news);
    }

    fn catalogue_ended(&mut self) {
        self.relay.catalogue_ended();
    }

    fn linked(&mut self, hosts: BTreeSet<Arc<str>>) {
        self.edition += 1;
        self.relay.linked(hosts);
    }
}

impl Core for Capturer {
    fn handle(&mut self, now: Instant, input: Input) {
        self.relay.handle(now, input);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        self.relay.poll(now)
    }

    fn deadline(&self) -> Instant {
        self.relay.deadline()
    }

    fn stopped(&self) -> bool {
        self.relay.stopped()
    }
}
