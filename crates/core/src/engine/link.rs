//! Whether a cluster answers, and whether it is still the same cluster.

use std::sync::Arc;
use std::time::Duration;

use crate::api::{Failure, Instant, Outcome, cluster_id, version_of};

/// Probes overlap, so on a slow link answers come late but just as often.
pub const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const SILENCE_LIMIT: Duration = Duration::from_secs(11);
/// A process that was frozen has been silent itself, and must ask again before it judges.
const PROBES_BEFORE_DOWN: u32 = 5;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LinkState {
    Unknown,
    Up,
    Down { since: Instant, why: Arc<str> },
}

/// What a probe's reply means for the rest of the core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    Up,
    Down,
    /// A break too short to count as down is over, but connections may have died in it.
    Blip,
    /// The cluster's resource versions went backwards.
    Rewound,
}

#[derive(Clone, Debug, Hash)]
pub struct Link {
    pub state: LinkState,
    /// The cluster that last answered.
    pub id: Option<Arc<str>>,
    /// The only cluster that will do, once there is one.
    pub expected: Option<Arc<str>>,
    /// The highest resource version that a probe has shown.
    pub version: u64,
    next_probe: Instant,
    /// When the first of the probes since the last answer was sent, and their number.
    unanswered: Option<(Instant, u32)>,
    last_failure: Option<Failure>,
}

impl Link {
    pub fn new(expected: Option<Arc<str>>) -> Self {
        let next_probe = Instant::default();
        Self {
            state: LinkState::Unknown,
            id: None,
            expected,
            version: 0,
            next_probe,
            unanswered: None,
            last_failure: None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.state == LinkState::Up
    }

    /// Whether a probe must be sent now.
    pub fn probe_due(&mut self, now: Instant) -> bool {
        if now < self.next_probe {
            return false;
        }
        self.next_probe = now + PROBE_INTERVAL;
        let (_, count) = self.unanswered.get_or_insert((now, 0));
        *count = count.saturating_add(1);
        true
    }

    fn down_at(&self) -> Option<Instant> {
        let (since, count) = self.unanswered?;
        (count >= PROBES_BEFORE_DOWN && !matches!(self.state, LinkState::Down { .. }))
            .then_some(since + SILENCE_LIMIT)
    }

    pub fn tick(&mut self, now: Instant) -> Option<Transition> {
        self.down_at().filter(|at| *at <= now)?;
        let why = self.last_failure.as_ref().map_or("it does not answer".into(), Failure::to_string);
        self.go_down(now, why)
    }

    pub fn deadline(&self) -> Instant {
        self.down_at().map_or(self.next_probe, |at| at.min(self.next_probe))
    }

    /// Any answer shows that the link works, however slow an overloaded server is with probes.
    pub fn heard(&mut self) {
        if self.is_up() {
            self.unanswered = None;
        }
    }

    /// Takes the reply to a probe that was sent when the highest version was `floor`. `lost` says
    /// that an earlier probe seems to have gone missing.
    pub fn reply(&mut self, now: Instant, floor: u64, lost: bool, outcome: &Outcome) -> Option<Transition> {
        let answer = match outcome {
            Ok(answer) => answer,
            // A busy server is still there.
            Err(Failure::Throttled(_)) => {
                self.unanswered = None;
                return None;
            }
            Err(Failure::NotFound) if self.expected.is_some() => {
                return self.go_down(
                    now,
                    "the namespace that identifies it is gone; bring it back, or unpeer with --abandon"
                        .into(),
                );
            }
            Err(failure) => {
                self.last_failure = Some(failure.clone());
                // A cluster that is back, but will not have us, needs another remedy than a silent one.
                let rejected = matches!(failure, Failure::Unauthorized | Failure::Refused(_));
                let down = matches!(self.state, LinkState::Down { .. });
                return if down && rejected { self.go_down(now, failure.to_string()) } else { None };
            }
        };
        let id = cluster_id(answer)?;
        let was_broken = self.last_failure.take().is_some() || lost;
        self.unanswered = None;
        if let Some(expected) = self.expected.as_deref().filter(|expected| *expected != id) {
            return self.go_down(now, format!("cluster {id} answers in place of cluster {expected}"));
        }
        let (version, other) = (version_of(answer), self.id.as_deref() != Some(id));
        let rewound = !other && version < floor.min(self.version);
        self.version = if other || rewound { version } else { self.version.max(version) };
        if other {
            self.id = Some(id.into());
        }
        let was_up = std::mem::replace(&mut self.state, LinkState::Up) == LinkState::Up;
        match () {
            () if rewound => Some(Transition::Rewound),
            () if other || !was_up => Some(Transition::Up),
            () => was_broken.then_some(Transition::Blip),
        }
    }

    fn go_down(&mut self, now: Instant, why: String) -> Option<Transition> {
        let since = if let LinkState::Down { since, .. } = self.state { since } else { now };
        let state = LinkState::Down { since, why: why.into() };
        (std::mem::replace(&mut self.state, state) != self.state).then_some(Transition::Down)
    }
}
