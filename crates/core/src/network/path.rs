//! What the agent knows of the gateways and relays, and what follows for its pods.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use serde_json::Value;

use super::{COMPONENT, Relayed};
use crate::api::Query;
use crate::cache::Cache;
use crate::json::Json;
use crate::object::{HomePod, Meta, cached};
use crate::time::Instant;
use crate::world::World;
use crate::{Config, marks};

/// The Service in the relays' namespace that twins ask for names.
pub const RESOLVER: &str = "dns";
/// A gateway that is replaced, or that dials again, leaves no mark on the pods.
const SETTLING: Duration = Duration::from_secs(2);

pub const DOWN: (&str, &str) =
    ("PathDown", "no gateway at home has a link to a relay, so no traffic crosses; run `holdfast doctor`");
const FULL: (&str, &str) = ("RangeFull", "every address of the node's --pod-range is in use");

/// A gateway's pod, or a relay's.
#[derive(Clone, Debug, Hash)]
pub struct Carrier {
    pub meta: Meta,
    pub address: Option<IpAddr>,
    /// Whether it takes new connections.
    pub serves: bool,
}

impl Carrier {
    pub fn read(pod: &Value) -> Self {
        let (meta, status) = (Meta::read(pod), &pod["status"]);
        let ready = status["conditions"].item("type", "Ready")["status"] == "True";
        Self { serves: ready && !meta.terminating, address: super::policy::address(status, "podIP"), meta }
    }

    pub fn gateways(config: &Config) -> Query {
        Query::default().label(marks::PEERING, &config.node).label(COMPONENT, &"gateway".into())
    }
}

#[derive(Clone, Debug, Hash)]
pub struct ClusterIp {
    pub meta: Meta,
    pub(super) address: Option<IpAddr>,
}

impl ClusterIp {
    pub fn read(service: &Value) -> Self {
        Self { meta: Meta::read(service), address: service["spec"]["clusterIP"].text().parse().ok() }
    }
}

cached!(Carrier, ClusterIp);

/// Whether traffic crosses. A gateway is Ready only while it has a link.
#[derive(Clone, Default, Hash)]
pub struct Path {
    pub gateways: Cache<Carrier>,
    pub resolvers: Cache<ClusterIp>,
    /// Nothing until it is known.
    pub up: Option<bool>,
    idle_since: Option<Instant>,
}

impl Path {
    /// Returns whether it has gone up or down. While the gateways are not known, it stays as it was.
    pub fn review(&mut self, now: Instant) -> bool {
        let before = self.up;
        if self.gateways.loaded().is_err() {
            self.idle_since = None;
        } else if self.gateways.values().any(|gateway| gateway.serves) {
            (self.up, self.idle_since) = (Some(true), None);
        } else if now - *self.idle_since.get_or_insert(now) >= SETTLING {
            self.up = Some(false);
        }
        before != self.up
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.idle_since.filter(|_| self.up != Some(false)).map(|since| since + SETTLING)
    }
}

/// How a pod stands on the network.
pub struct Standing {
    pub address: Option<Ipv4Addr>,
    /// Why it cannot be reached there.
    pub fault: Option<(&'static str, &'static str)>,
    /// Whether that keeps it from being Ready.
    pub counts: bool,
}

/// `runs` says whether its twin has an address of its own.
pub fn standing(world: &World, pod: &HomePod, runs: bool) -> Standing {
    let address = world.addresses.of(pod).filter(|_| runs || pod.address.is_some());
    let was_down = || pod.status.unpack()["conditions"].item("type", marks::ROUTABLE)["reason"] == DOWN.0;
    let down = world.path.up.map_or_else(was_down, |up| !up);
    // It has served with no address since before the network came, and loses nothing by waiting for it.
    if pod.ready && pod.address.is_none() && world.path.up != Some(true) {
        return Standing { address: None, fault: Some(DOWN), counts: false };
    }
    let fault = match address {
        Some(_) => down.then_some(DOWN),
        None => runs.then_some(FULL),
    };
    Standing { address, fault, counts: true }
}

/// The name server of a new twin, or why it must wait. It keeps that for life.
pub fn name_server(world: &World) -> Result<Option<IpAddr>, String> {
    let network = &world.config.network;
    let Some(Relayed { relay_namespace, .. }) = network.relayed.as_ref().filter(|_| network.dns.is_none())
    else {
        return Ok(network.dns);
    };
    let resolvers = &world.path.resolvers;
    let address = resolvers.loaded().ok().and_then(|()| resolvers.values().next()?.address);
    address.map(Some).ok_or_else(|| {
        format!(
            "the twins' name server, Service {relay_namespace}/{RESOLVER}, is not to be seen on the remote; \
             run `holdfast peer` again, or have the remote's owner upgrade their half"
        )
    })
}

/// Another virtual Node that gives out some of the same addresses.
pub fn rival(world: &World) -> Option<&str> {
    let own = world.config.network.relayed.as_ref()?.range;
    let overlaps = |range: ipnet::Ipv4Net| range.contains(&own) || own.contains(&range);
    let mut others = world.siblings.values().filter(|node| node.meta.key.name != world.config.node);
    Some(&others.find(|node| node.range.is_some_and(overlaps))?.meta.key.name)
}
