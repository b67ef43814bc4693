//! The Leases of the pool Nodes. They elect nobody: whoever leads the peering's own Node renews them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::lease::{NAMESPACE, renewal};
use crate::api::{Failure, Id, Instant, Key, Kind, Lane, Meta, Outcome, Patch, Request, Side, Timestamp};
use crate::engine::{Cache, Wire};
use crate::model::PoolNode;

/// As for a kubelet.
const INTERVAL: Duration = Duration::from_secs(10);
const DURATION: Duration = Duration::from_secs(40);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Default, Hash)]
enum Seen {
    #[default]
    Unknown,
    Absent,
    Present(Meta),
}

#[derive(Clone, Default, Hash)]
struct Heartbeat {
    seen: Seen,
    /// The request under way, and whether it is a read.
    flight: Option<(Id, bool)>,
    due: Instant,
}

/// By the name of each Node.
#[derive(Clone, Default, Hash)]
pub struct Heartbeats(BTreeMap<Arc<str>, Heartbeat>);

impl Heartbeats {
    pub fn poll(
        &mut self,
        now: Instant,
        time: Timestamp,
        holder: &str,
        nodes: &Cache<PoolNode>,
        wire: &mut Wire,
    ) {
        self.0.retain(|name, _| nodes.last_known(&Key::global(name.clone())).is_some());
        for node in nodes.values() {
            let beat = self.0.entry(node.name().clone()).or_default();
            if beat.flight.is_some() || beat.due > now {
                continue;
            }
            let (key, body) =
                (Key::new(NAMESPACE, node.name().clone()), renewal(holder, DURATION, time, Some(&node.meta)));
            let request = match &beat.seen {
                Seen::Unknown => Request::get(Side::Home, Kind::Lease, &key),
                Seen::Absent => Request::create(Side::Home, Kind::Lease, &key, body),
                Seen::Present(meta) => Request::patch(Side::Home, Kind::Lease, meta, Patch::Merge, body),
            };
            let is_read = request.verb.is_read();
            (beat.flight, beat.due) = (Some((wire.send(request, Lane::Pulse, INTERVAL), is_read)), now);
        }
    }

    /// Takes a reply, and says whether it was to a request of its own.
    pub fn reply(&mut self, id: Id, outcome: &Outcome) -> bool {
        let asker =
            self.0.values_mut().find_map(|beat| Some((beat.flight.take_if(|it| it.0 == id)?.1, beat)));
        let Some((is_read, beat)) = asker else { return false };
        let (seen, pause) = match outcome {
            Ok(lease) => (Seen::Present(Meta::read(lease)), if is_read { Duration::ZERO } else { INTERVAL }),
            Err(Failure::NotFound) if is_read => (Seen::Absent, Duration::ZERO),
            Err(_) => (Seen::Unknown, RETRY),
        };
        (beat.seen, beat.due) = (seen, beat.due + pause);
        true
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.values().filter(|beat| beat.flight.is_none()).map(|beat| beat.due).min()
    }
}
