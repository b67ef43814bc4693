//! The core of a machine's end of the links. It has one pod, and no cluster to watch.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::atlas::{Atlas, FarEnd};
use super::bare::{Addresses, Translations, fold};
use super::catalogue::News;
use super::passage::{Caller, Protocol, ToHome, Verdict};
use crate::api::{Core, Input, Instant, Json, Output};

/// The port of a pod's address at which its guest takes the gateways' links.
pub const OUTPOST_PORT: u16 = 10271;
/// How long a pod's first calls are held for a gateway. After that they take the machine's own routes.
const INTRODUCTION: Duration = Duration::from_secs(60);

#[derive(Clone, Default, Hash)]
pub struct Outpost {
    atlas: Atlas,
    addresses: Addresses,
    /// Captured before home is known, so that the pod's first calls wait for a link.
    awaited: Vec<Ipv4Addr>,
    started: Option<Instant>,
    is_open: bool,
    now: Instant,
    edition: u64,
}

/// What the machine's kernel is to do with the pod's calls.
pub struct Diversion {
    pub translations: Translations,
    is_whole: bool,
}

impl Outpost {
    pub fn new(awaited: Vec<Ipv4Addr>) -> Self {
        Self { awaited, ..Self::default() }
    }

    /// The addresses that a static pod has before it has looked up a name: its name server and the API server.
    pub fn awaited_by(manifest: &Value) -> Vec<Ipv4Addr> {
        let spec = &manifest["spec"];
        // A pod that names a server of its own has no search path of the cluster's.
        let dns = &spec["dnsConfig"];
        let server =
            if dns["searches"][1].text().starts_with("svc.") { &dns["nameservers"][0] } else { &Value::Null };
        let api = spec["containers"][0]["env"].item("name", "KUBERNETES_SERVICE_HOST");
        [server, &api["value"]].iter().flat_map(|it| it.text().parse()).collect()
    }

    /// Rises whenever [`Outpost::diversion`] may differ.
    pub fn edition(&self) -> u64 {
        self.edition
    }

    pub fn diversion(&mut self, now: Instant) -> Diversion {
        self.atlas.tidy(now);
        self.addresses.update(now, &self.atlas);
        let awaited = self.awaited.iter().copied().filter(|_| self.atlas.catalogue.is_none());
        let all = self.addresses.all().map(|(address, _)| address).chain(awaited);
        Diversion { translations: all.map(|it| (it, fold(it))).collect(), is_whole: self.atlas.is_whole() }
    }

    /// The kernel has taken it. No name is answered before, since the pod would dial its address in vain.
    pub fn diverted(&mut self, diversion: &Diversion) {
        self.is_open |= diversion.is_whole;
    }

    /// Names the host whose gateway is to be asked, which knows the caller by its link. `salt` is random.
    pub fn outbound(
        &mut self,
        now: Instant,
        protocol: Protocol,
        to: SocketAddr,
        salt: u64,
    ) -> Verdict<(Arc<str>, ToHome)> {
        if !self.is_open || self.atlas.hosts.is_empty() {
            return Verdict::Wait("no gateway has a link to this machine".into());
        }
        let way = self.addresses.way((&mut self.atlas, now), &Arc::default(), protocol, to, salt);
        way.map(|(host, target)| (host, ToHome { caller: Caller::default(), target }))
    }
}

impl FarEnd for Outpost {
    fn hear(&mut self, news: News) {
        self.atlas.hear(self.now, news);
        self.edition += 1;
    }

    fn catalogue_ended(&mut self) {
        self.atlas.catalogue_ended();
    }

    fn linked(&mut self, hosts: BTreeSet<Arc<str>>) {
        self.atlas.hosts = hosts;
        self.edition += 1;
    }
}

impl Core for Outpost {
    fn handle(&mut self, _: Instant, _: Input) {}

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        self.now = now;
        self.started.get_or_insert(now);
        if now >= self.deadline() {
            self.awaited.clear();
            self.edition += 1;
        }
        Vec::new()
    }

    fn deadline(&self) -> Instant {
        self.started.filter(|_| !self.awaited.is_empty()).map_or(Instant::NEVER, |since| since + INTRODUCTION)
    }

    fn stopped(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_homes_name_server_is_held_and_not_for_ever() {
        let held = |searches: &[&str], after| {
            let manifest =
                json!({"spec": {"dnsConfig": {"nameservers": ["10.96.0.10"], "searches": searches}}});
            let mut outpost = Outpost::new(Outpost::awaited_by(&manifest));
            outpost.poll(Instant(5));
            outpost.poll(Instant(5) + after);
            outpost.diversion(Instant(5) + after).translations.len()
        };
        let homes = ["shop.svc.cluster.local", "svc.cluster.local"];
        assert_eq!(held(&homes, INTRODUCTION / 2), 1);
        assert_eq!(held(&homes, INTRODUCTION), 0);
        assert_eq!(held(&["example.com"], Duration::ZERO), 0);
    }
}
