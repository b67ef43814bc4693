//! The boundary between a core and the shell that drives it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Failure, Instant, Kind, Outcome, Query, Request, Side, Timestamp};

pub trait Core {
    /// Takes note of something that happened. Call [`Core::poll`] after a batch of these.
    fn handle(&mut self, now: Instant, input: Input);
    /// Decides, and returns what the shell must do.
    fn poll(&mut self, now: Instant) -> Vec<Output>;
    /// When to call [`Core::poll`] if nothing happens before.
    fn deadline(&self) -> Instant;
    /// Whether a stop has been asked for and nothing remains to be sent.
    fn stopped(&self) -> bool;
}

/// Names one request or one watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u64);

#[derive(Clone, Hash)]
pub enum Input {
    /// Every request gets one reply, at the latest when its time-out ends. `date` is the server's.
    Reply {
        id: Id,
        outcome: Outcome,
        date: Option<Timestamp>,
    },
    Watch {
        id: Id,
        event: WatchEvent,
    },
    Stop,
}

#[derive(Clone, Hash)]
pub enum WatchEvent {
    /// An object of the initial list.
    Listed(Arc<Value>),
    /// The list is complete, as of this version.
    Synced(u64),
    Changed(Arc<Value>),
    Removed(Arc<Value>),
    Bookmark(u64),
    /// The server ended the watch in good order.
    Ended,
    Broken(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Start {
    /// A consistent list, then its changes.
    List,
    /// A consistent list, after which the watch ends.
    Once,
    /// Only the current version, then its changes.
    Now,
    From(u64),
}

#[derive(Clone, Debug, Hash)]
pub struct Watch {
    pub id: Id,
    pub side: Side,
    pub kind: Kind,
    pub namespace: Arc<str>,
    /// The virtual Node whose own objects at home it follows, if it is of that sort.
    pub node: Option<Arc<str>>,
    pub query: Arc<Query>,
    pub start: Start,
}

impl Watch {
    /// A watch takes the place of an earlier one that is of the same feed.
    pub fn feed(&self) -> impl Ord + use<> {
        (self.side, self.kind, self.namespace.clone(), self.node.clone(), self.query.field.clone())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Heartbeats and probes, which must never queue behind anything.
    Pulse,
    Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    Debug,
    Info,
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    /// From the news of a pod that is bound to the Node until home shows that it has started.
    PodStart,
    /// From the news that calls for a write of a pod's status until home has stored that.
    StatusLag,
}

#[derive(Clone, Debug, Hash)]
pub enum Output {
    Send {
        id: Id,
        request: Request,
        lane: Lane,
        timeout: Duration,
    },
    /// The rest of this batch is for this virtual Node, and goes to its remote, unless another of these follows.
    For(Arc<str>),
    /// Starts a watch, in place of any earlier one of that side, kind, namespace and Node.
    Watch(Watch),
    /// This side's connections may be dead: use new ones from now on.
    Reconnect(Side),
    Log(Level, String),
    Measure(Measure, Duration),
}
