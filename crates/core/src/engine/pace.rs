//! How many lists may be under way. A server's priority and fairness charges a list by the size of the whole cluster,
//! not of its namespace. Too many at once wait in the same queues as our probes, and the link then seems down.

use std::time::Duration;

use crate::api::{Failure, Instant};

pub const LISTS_AT_ONCE: usize = 32;
const LEAST: usize = 4;
/// A list that takes this long has probably waited in a queue.
const QUEUED: Duration = Duration::from_secs(1);

#[derive(Clone, Hash)]
pub struct Pace {
    at_once: usize,
    /// The quick answers since that last changed.
    quick: usize,
    /// Lists that were started before this say nothing of the present number.
    halved: Instant,
}

impl Default for Pace {
    fn default() -> Self {
        Self { at_once: LISTS_AT_ONCE, quick: 0, halved: Instant::default() }
    }
}

impl Pace {
    pub fn at_once(&self) -> usize {
        self.at_once
    }

    /// A slow or throttled list halves the number, and each round of quick ones that succeed adds one.
    pub fn answered(&mut self, started: Instant, now: Instant, failure: Option<&Failure>) {
        if started < self.halved {
            return;
        }
        self.quick += usize::from(failure.is_none());
        if matches!(failure, Some(Failure::Throttled(_))) || now - started >= QUEUED {
            *self = Self { at_once: (self.at_once / 2).max(LEAST), quick: 0, halved: now };
        } else if self.quick >= self.at_once {
            (self.at_once, self.quick) = ((self.at_once + 1).min(LISTS_AT_ONCE), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_of_slow_lists_halves_the_pace_once_and_quick_ones_restore_it() {
        let mut pace = Pace::default();
        let mut after = |lists: usize, started, ended, failure: Option<Failure>| {
            (0..lists).for_each(|_| pace.answered(Instant(started), Instant(ended), failure.as_ref()));
            pace.at_once()
        };
        assert_eq!(after(32, 0, 2000, None), 16);
        assert_eq!(after(1, 2000, 2001, Some(Failure::Throttled(QUEUED))), 8);
        assert_eq!(after(8, 3000, 3100, None), 9);
        assert_eq!(after(1000, 3100, 3200, Some(Failure::refused("forbidden"))), 9);
        assert_eq!(after(1000, 4000, 4100, None), LISTS_AT_ONCE);
        assert_eq!(after(1, 5000, 95_000, Some(Failure::Unknown("timed out".into()))), 16);
    }
}
