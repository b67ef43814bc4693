//! What a turn has looked up, and what has changed since.
//!
//! Tables and variables note each look-up here, so a decision lists nothing and can forget nothing. The notes are
//! kept by the thread for the length of one turn, which saves passing them to every function that reads.

use std::cell::RefCell;
use std::hash::Hash;
use std::time::Duration;

use crate::api::fingerprint;

/// Something that can be looked up. Two that share a digest cost a needless turn, and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic(u64);

impl Topic {
    pub fn of(what: &impl Hash) -> Self {
        Self(fingerprint(what) & !1)
    }

    /// The same topic, for a reader that is in no hurry.
    pub(super) fn patient(self) -> Self {
        Self(self.0 | 1)
    }

    /// Gives the subject whose turn it is another one when this changes.
    pub fn read(self) {
        note(|reads| reads.topics.push(if reads.is_patient { self.patient() } else { self }));
    }

    /// Like [`Topic::read`], for what the decision cannot go on without.
    pub fn awaited(self) {
        note(|reads| reads.topics.push(self));
    }
}

#[derive(Default)]
pub(super) struct Reads {
    pub topics: Vec<Topic>,
    pub patience: Duration,
    is_patient: bool,
}

thread_local!(static READS: RefCell<Option<Reads>> = const { RefCell::new(None) });

fn note(change: impl FnOnce(&mut Reads)) {
    READS.with_borrow_mut(|reads| reads.as_mut().map(change));
}

pub(super) fn begin_reads() {
    READS.set(Some(Reads::default()));
}

pub(super) fn end_reads() -> Reads {
    let mut reads = READS.take().unwrap_or_default();
    reads.topics.sort_unstable();
    reads.topics.dedup();
    reads
}

/// For a costly look at much that changes often: a change of that brings the next turn only after `patience`.
pub fn patiently<T>(patience: Duration, look: impl FnOnce() -> T) -> T {
    note(|reads| (reads.patience, reads.is_patient) = (patience, true));
    let seen = look();
    note(|reads| reads.is_patient = false);
    seen
}

/// What the engine is yet to be told of. Nothing that decisions read can be changed without one of these.
#[derive(Clone, Default, Hash)]
pub struct Changes {
    pub(super) changed: Vec<Topic>,
    pub(super) voided: Vec<Topic>,
}

impl Changes {
    pub fn touch(&mut self, topic: Topic) {
        self.changed.push(topic);
    }

    /// For what no table holds. Its readers also forget their memos, and what servers have told them.
    pub fn void(&mut self, topic: Topic) {
        self.voided.push(topic);
    }

    pub fn extend(&mut self, other: &Self) {
        self.changed.extend(&other.changed);
        self.voided.extend(&other.voided);
    }

    pub fn is_empty(&self) -> bool {
        self.changed.is_empty() && self.voided.is_empty()
    }
}
