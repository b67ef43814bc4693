//! How a pod stands on the pod network.

use std::net::Ipv4Addr;

use crate::api::{Json, marks};
use crate::model::{HomePod, World, path};

const FULL: (&str, &str) = ("RangeFull", "every address of the node's --pod-range is in use");

pub struct Routing {
    pub address: Option<Ipv4Addr>,
    /// Why it cannot be reached there.
    pub fault: Option<(&'static str, &'static str)>,
    /// Whether that keeps it from being Ready.
    pub counts: bool,
}

/// `runs` says whether its twin has an address of its own.
pub fn routing(world: &World, pod: &HomePod, runs: bool) -> Routing {
    let address = world.node.addresses.of(pod).filter(|_| runs || pod.address.is_some());
    let was_down =
        || pod.status.unpack()["conditions"].item("type", marks::ROUTABLE)["reason"] == path::DOWN.0;
    let down = world.node.path.is_up().map_or_else(was_down, |up| !up);
    // It has served with no address since before the network came, and loses nothing by waiting for it.
    if pod.ready && pod.address.is_none() && world.node.path.is_up() != Some(true) {
        return Routing { address: None, fault: Some(path::DOWN), counts: false };
    }
    let fault = match address {
        Some(_) => down.then_some(path::DOWN),
        None => runs.then_some(FULL),
    };
    Routing { address, fault, counts: true }
}
