//! The Node's Lease, which is both its heartbeat and its agents' election.
//!
//! Leadership only saves double work. Every write is conditional, so two leaders do no harm.

use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{
    Failure, Id, Instant, Json, Key, Kind, Lane, Level, Meta, Outcome, Patch, Request, Side, Timestamp,
    version_of,
};
use crate::config::Config;
use crate::engine::Wire;

pub const NAMESPACE: &str = "kube-node-lease";
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// A standby takes over when it has seen no renewal for this long.
const EXPIRY: Duration = Duration::from_secs(7);
/// A leader that has heard of no rival goes on for this long without a renewal.
const PATIENCE: Duration = Duration::from_secs(20);
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(500);

/// The agent that leads, by its address. `now` is home's time, which may have been set either way.
pub fn leader(lease: &Value, now: Timestamp) -> Option<&str> {
    let renewed = Timestamp::parse(&lease["spec"]["renewTime"])?;
    let (address, _) = lease["spec"]["holderIdentity"].text().rsplit_once('#')?;
    ((now - renewed).max(renewed - now) <= EXPIRY).then_some(address)
}

/// `node` owns the Lease, so that it goes when the Node does.
pub(super) fn renewal(holder: &str, lasts: Duration, time: Timestamp, node: Option<&Meta>) -> Value {
    let mut body = json!({"spec": {
        "holderIdentity": holder, "leaseDurationSeconds": lasts.as_secs(), "renewTime": time.micro_json(),
    }});
    if let Some(node) = node {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.key.name, "uid": node.uid});
        body.slot("metadata").set("ownerReferences", vec![owner]);
    }
    body
}

#[derive(Clone, Hash)]
struct Seen {
    meta: Meta,
    holder: String,
    renewed: Timestamp,
    /// When we first saw this version. Only our own clock measures the expiry.
    at: Instant,
}

#[derive(Clone, Copy, Hash)]
struct Flight {
    id: Id,
    sent: Instant,
    /// For a read, the version that we knew when it was sent.
    floor: Option<u64>,
}

#[derive(Clone, Default, Hash)]
pub(crate) struct Lease {
    key: Key,
    me: String,
    seen: Option<Seen>,
    must_read: bool,
    flight: Option<Flight>,
    not_before: Instant,
    /// When our last successful renewal was sent.
    renewed: Option<Instant>,
    /// The holder that we found on our own address at start, who therefore is dead.
    predecessor: Option<String>,
    first_sight: bool,
    /// The times of the first two renewals that we saw.
    earliest: [Option<Timestamp>; 2],
    stopping: bool,
    /// Like `stopping`, but it can end.
    idle: bool,
}

impl Lease {
    pub fn new(config: &Config) -> Self {
        Self {
            key: Key::new(NAMESPACE, config.node.clone()),
            me: format!("{}#{}", config.address, config.instance),
            must_read: true,
            first_sight: true,
            ..Self::default()
        }
    }

    fn holds(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.holder == self.me)
    }

    pub fn leads(&self, now: Instant) -> bool {
        let rival = self.seen.is_some() && !self.holds();
        !self.yields() && !rival && self.renewed.is_some_and(|renewed| now - renewed < PATIENCE)
    }

    /// The time before our start in which, by what home remembers, no agent led.
    pub fn silence(&self) -> Option<Range<Timestamp>> {
        Some(self.earliest[0]? + EXPIRY..self.earliest[1]?).filter(|silence| !silence.is_empty())
    }

    pub fn stop(&mut self) {
        (self.stopping, self.not_before) = (true, Instant::default());
    }

    /// Gives the Lease up and leaves it, or competes for it again.
    pub fn set_idle(&mut self, idle: bool) {
        self.idle = idle;
    }

    fn yields(&self) -> bool {
        self.stopping || self.idle
    }

    fn has_yielded(&self) -> bool {
        self.yields() && self.flight.is_none() && !self.holds()
    }

    pub fn stopped(&self) -> bool {
        self.stopping && self.has_yielded()
    }

    /// Stops waiting for a reply on a connection that may be dead.
    pub fn abandon(&mut self) {
        (self.flight, self.must_read, self.not_before) = (None, true, Instant::default());
    }

    /// When the next request is due.
    pub fn deadline(&self) -> Option<Instant> {
        let due = match &self.seen {
            _ if self.flight.is_some() || self.has_yielded() => return None,
            _ if self.must_read || self.yields() => Instant::default(),
            Some(seen) if seen.holder == self.me => {
                self.renewed.map_or(seen.at, |renewed| renewed + RENEW_INTERVAL)
            }
            Some(seen) if !seen.holder.is_empty() && self.predecessor.as_ref() != Some(&seen.holder) => {
                seen.at + EXPIRY
            }
            _ => Instant::default(),
        };
        Some(due.max(self.not_before))
    }

    pub fn poll(&mut self, now: Instant, time: Timestamp, node: Option<&Meta>, wire: &mut Wire) {
        if self.deadline().is_none_or(|due| due > now) {
            return;
        }
        let floor = self.must_read.then(|| self.seen.as_ref().map_or(0, |seen| seen.meta.version));
        // The node controller notices a renewal only if its time is later than the last one's.
        let time = self.seen.as_ref().map_or(time, |seen| time.max(seen.renewed + Duration::from_millis(1)));
        let holder = if self.yields() { "" } else { &self.me };
        let body = renewal(holder, EXPIRY, time, node);
        let request = match &self.seen {
            _ if self.must_read => Request::get(Side::Home, Kind::Lease, &self.key),
            Some(seen) => Request::patch(Side::Home, Kind::Lease, &seen.meta, Patch::Merge, body),
            None => Request::create(Side::Home, Kind::Lease, &self.key, body),
        };
        self.flight = Some(Flight { id: wire.send(request, Lane::Pulse, TIMEOUT), sent: now, floor });
    }

    /// If `id` is our request, takes its reply and says whether the Lease has gone back in time.
    pub fn reply(&mut self, now: Instant, id: Id, outcome: &Outcome, wire: &mut Wire) -> Option<bool> {
        let Flight { sent, floor, .. } = self.flight.take_if(|flight| flight.id == id)?;
        let mut rewound = false;
        self.must_read = false;
        match (outcome, floor) {
            (Ok(object), _) => {
                rewound = floor.is_some_and(|floor| version_of(object) < floor);
                if rewound {
                    self.seen = None;
                }
                self.observe(now, object, wire);
                self.renewed = if floor.is_none() { Some(sent) } else { self.renewed };
            }
            (Err(Failure::NotFound), Some(_)) => (self.seen, self.first_sight) = (None, false),
            (Err(Failure::Conflict | Failure::AlreadyExists | Failure::NotFound), _) => self.must_read = true,
            (Err(failure), _) => {
                let level =
                    if matches!(failure, Failure::Refused(_)) { Level::Warning } else { Level::Debug };
                wire.log(level, format!("cannot renew the Lease: {failure}"));
                (self.must_read, self.not_before) = (true, now + RETRY);
            }
        }
        Some(rewound)
    }

    pub fn observe(&mut self, now: Instant, object: &Value, wire: &mut Wire) {
        if self.seen.as_ref().is_some_and(|seen| seen.meta.version >= version_of(object)) {
            return;
        }
        let holder = object["spec"]["holderIdentity"].text();
        let address = |identity: &str| identity.rsplit_once('#').map(|(address, _)| address.to_owned());
        if std::mem::take(&mut self.first_sight) && address(holder) == address(&self.me) {
            self.predecessor = Some(holder.into());
        }
        if self.seen.as_ref().is_none_or(|seen| seen.holder != holder) {
            match holder {
                _ if holder == self.me => {
                    self.predecessor = None;
                    wire.log(Level::Info, "leading".into());
                }
                _ if holder.is_empty() || self.predecessor.as_deref() == Some(holder) => {}
                _ => wire.log(Level::Info, format!("standing by: {holder:?} leads")),
            }
        }
        let renewed = Timestamp::parse(&object["spec"]["renewTime"]);
        if let Some(slot) = self.earliest.iter_mut().find(|slot| slot.is_none()) {
            *slot = renewed;
        }
        let renewed = renewed.unwrap_or_default();
        self.seen = Some(Seen { meta: Meta::read(object), holder: holder.into(), renewed, at: now });
    }
}
