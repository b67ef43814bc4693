//! The ports of a relay that lead home. Each relay chooses its own, and says which in its EndpointSlices.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::objects::Origin;
use crate::api::{Instant, fingerprint};
use crate::naming::DOORS;
use crate::network::Protocol;

/// How long a door that no slice names keeps its port, for kube-proxies that are behind.
const REST: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Door {
    #[serde(flatten)]
    pub origin: Origin,
    pub protocol: Protocol,
    /// The port that callers dial.
    pub port: u16,
}

#[derive(Clone, Default, Hash)]
pub struct Doors {
    /// With the last moment at which it was known to be needed.
    by_port: BTreeMap<u16, (Door, Instant)>,
    ports: BTreeMap<Door, u16>,
    pub edition: u64,
}

impl Doors {
    pub fn get(&self, port: u16) -> Option<&Door> {
        self.by_port.get(&port).map(|(door, _)| door)
    }

    pub fn all(&self) -> impl Iterator<Item = (u16, Protocol)> {
        self.by_port.iter().map(|(port, (door, _))| (*port, door.protocol))
    }

    /// Nothing if every port is taken. Relays mostly agree, which helps one that inherits another's address.
    pub fn open(&mut self, door: &Door, now: Instant) -> Option<u16> {
        let start = DOORS.start() + (fingerprint(door) % DOORS.len() as u64) as u16;
        let mut ports = (start..=*DOORS.end()).chain(*DOORS.start()..start);
        let port =
            self.ports.get(door).copied().or_else(|| ports.find(|port| !self.by_port.contains_key(port)))?;
        self.adopt(port, door, now);
        Some(port)
    }

    /// Takes over a door that an earlier process in this pod has published.
    pub fn adopt(&mut self, port: u16, door: &Door, now: Instant) {
        if !DOORS.contains(&port) || self.get(port).is_some_and(|held| held != door) {
            return;
        }
        self.ports.entry(door.clone()).or_insert(port);
        self.edition += u64::from(self.by_port.insert(port, (door.clone(), now)).is_none());
    }

    pub fn close_unused(&mut self, published: &BTreeSet<u16>, now: Instant) {
        let before = self.by_port.len();
        self.by_port.retain(|port, (_, needed)| {
            *needed = if published.contains(port) { now } else { *needed };
            now - *needed < REST
        });
        self.ports.retain(|_, port| self.by_port.contains_key(port));
        self.edition += u64::from(before != self.by_port.len());
    }
}
