//! A model cloud, whose listings lag.
//!
//! Each claimed machine is also shown as a pod on the stage's remote, which no core reads, so that the checkers of
//! twins judge machines too.

pub mod host;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdfast_core::api::{Instant, Key, Kind};
use holdfast_core::config::{Driver, Settings, Warm};
use holdfast_core::guest::protocol::{Marks, pod_of};
use holdfast_core::model::fleet::{Disk, Launch, Machine, State};
use host::Host;

use crate::server::{Call, Op};

/// No answer is staler than this.
pub const SETTLE: Duration = Duration::from_secs(6);

pub(crate) const TYPES: [&str; 2] = ["small", "large"];

pub fn settings(cap: usize, warm: usize) -> Settings {
    Settings {
        cap,
        pool: vec![Warm { kind: None, spot: false, count: warm }],
        prices: TYPES.into_iter().map(Into::into).zip(1..).collect(),
        settle: SETTLE,
        pace: Duration::from_millis(200),
        linger: Duration::from_secs(3),
        ..Settings::new(Driver::Ec2)
    }
}

#[derive(Clone, Hash)]
pub struct Instance {
    pub machine: Machine,
    pub(crate) launch: Launch,
    /// What it has been, and since when.
    pub(crate) history: Vec<(Instant, Machine)>,
    pub host: Host,
    /// Until then the driver denies knowing it.
    pub(crate) hidden: Instant,
    /// Whether all packets to its guest vanish.
    pub silent: bool,
    /// Whether it may have a move to make.
    pub(crate) stirred: bool,
    pub(crate) was_condemned: bool,
}

impl Instance {
    pub fn marks(&self) -> Option<&Marks> {
        [Some(&self.machine.tags), self.host.said.claim.as_ref()]
            .into_iter()
            .flatten()
            .find(|marks| pod_of(marks).is_some())
    }

    pub fn is_billed(&self) -> bool {
        self.machine.state < State::Terminating
    }

    pub(crate) fn is_reachable(&self) -> bool {
        self.machine.state == State::Running && !self.silent
    }
}

#[derive(Clone, Default, Hash)]
pub struct Cloud {
    pub instances: BTreeMap<Arc<str>, Instance>,
    pub disks: BTreeMap<Key, Stored>,
    /// The name of each that has ever been made.
    pub disks_made: Vec<Arc<str>>,
    pub lag: Duration,
    /// Whether the cheapest type has run out, and whether the driver's API is down.
    pub is_short: bool,
    pub is_down: bool,
}

impl Cloud {
    pub(crate) fn shown(&self, now: Instant) -> impl Iterator<Item = &Machine> {
        let visible = self.instances.values().filter(move |instance| instance.hidden <= now);
        visible
            .filter_map(move |instance| instance.history.iter().rev().find(|(at, _)| *at + self.lag <= now))
            .map(|(_, machine)| machine)
    }

    pub fn at(&self, guest: &Key) -> Option<&Instance> {
        self.instances.values().find(|instance| instance.machine.guest().as_ref() == Some(guest))
    }

    /// Whether this is a question that gets no answer yet.
    pub fn holds(&self, call: &Call) -> bool {
        let (Kind::Guest, Op::List(query)) = (call.kind, &call.op) else { return false };
        let is_known =
            |sequence: u64| query.field.as_ref().is_some_and(|(_, after)| after.parse() == Ok(sequence));
        self.at(&call.key).is_some_and(|it| {
            it.silent || (it.is_reachable() && it.host.report().is_some_and(|said| is_known(said.sequence)))
        })
    }

    pub fn due(&self) -> impl Iterator<Item = &Arc<str>> {
        self.instances.iter().filter(|(_, instance)| instance.stirred).map(|(id, _)| id)
    }
}

#[derive(Clone, Hash)]
pub struct Stored {
    pub disk: Disk,
    pub made: Instant,
}
