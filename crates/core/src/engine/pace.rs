//! How many lists may be under way. A server's priority and fairness charges a list by the size of the whole cluster,
//! not of its namespace. Too many at once wait in the same queues as our probes, and the link then seems down.

use std::time::Duration;

use crate::api::Instant;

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

    /// A slow or throttled list halves the number, and each round of quick ones adds one.
    pub fn answered(&mut self, started: Instant, now: Instant, is_throttled: bool) {
        if started < self.halved {
            return;
        }
        self.quick += 1;
        if is_throttled || now - started >= QUEUED {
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
        let mut after = |lists: usize, started, ended, is_throttled| {
            (0..lists).for_each(|_| pace.answered(Instant(started), Instant(ended), is_throttled));
            pace.at_once()
        };
        assert_eq!(after(32, 0, 2000, false), 16);
        assert_eq!(after(1, 2000, 2001, true), 8);
        assert_eq!(after(8, 3000, 3100, false), 9);
        assert_eq!(after(1000, 4000, 4100, false), LISTS_AT_ONCE);
    }
}
