//! What is known of one machine.

use std::sync::Arc;

use super::{Machine, State};
use crate::api::{Instant, Key};
use crate::guest::protocol::{Marks, Report, pod_of};

#[derive(Clone, Hash)]
pub struct Entry {
    pub machine: Machine,
    /// Whether a listing has shown it with its present tags, so that the next agent finds it too.
    pub listed: bool,
    /// Whether it lacks our marks.
    pub estranged: bool,
    /// Whether it is gone only in that the driver has long denied it.
    pub(super) denied: bool,
    /// Its guest's last word.
    pub report: Option<Arc<Report>>,
    pub answers: bool,
    /// Since when its pod's status has been unknown, and whether that is for longer than the grace period.
    pub(super) blind_since: Option<Instant>,
    pub silent: bool,
    /// When its state last changed.
    pub(super) since: Instant,
}

impl Entry {
    pub fn id(&self) -> &Arc<str> {
        &self.machine.id
    }

    pub fn is_tagged(&self) -> bool {
        pod_of(&self.machine.tags).is_some()
    }

    /// Whose it is. Tags outrank the guest, on which a pod may have run.
    pub fn marks(&self) -> Option<&Marks> {
        if self.is_tagged() { Some(&self.machine.tags) } else { self.report.as_ref()?.claim.as_ref() }
    }

    /// Its guest and that one's report, if an order can be expected to arrive.
    pub fn guest(&self) -> Option<(Key, &Report)> {
        self.machine.guest().zip(self.report.as_deref()).filter(|_| self.answers && self.is_powered())
    }

    pub fn is_powered(&self) -> bool {
        self.machine.state <= State::Running && !self.estranged
    }

    /// Whether it counts against the cap.
    pub fn is_billed(&self) -> bool {
        self.machine.state < State::Terminating && !self.estranged
    }

    /// Whether its pod may be running, in a state that we do not know.
    pub fn is_blind(&self) -> bool {
        self.blind_since.is_some() && self.is_powered()
    }

    /// Nothing until its guest has been heard.
    pub fn allowed(&self) -> Option<bool> {
        self.report.as_ref().map(|report| report.allowed)
    }

    pub fn is_warm(&self) -> bool {
        self.is_powered()
            && self.marks().is_none()
            && self.report.as_ref().is_none_or(|said| said.stop.is_none())
    }
}
