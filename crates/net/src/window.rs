//! How much each stream may have on its way. A window starts small, and follows what its reader takes in a round trip.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use crate::wire::{FIRST_CREDIT, Violation};

const LARGEST: usize = 16 << 20;
/// A window holds this many round trips of data, so it opens faster than TCP's and keeps queues short.
const GAIN: usize = 3;
/// Below this, a round trip says more about the scheduler than about the path.
const SHORTEST_ROUND: Duration = Duration::from_millis(2);

/// What all the links of a process share. They hold at most `bytes`, and [`FIRST_CREDIT`] for each stream.
pub struct Budget {
    streams: AtomicUsize,
    bytes: AtomicUsize,
}

impl Budget {
    pub fn new(streams: usize, bytes: usize) -> Arc<Self> {
        Arc::new(Self { streams: streams.into(), bytes: bytes.into() })
    }

    /// What no window has taken.
    pub fn spare_bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Nobody gets more than a quarter of what the others have left, so that latecomers find some.
    fn lend(&self, wanted: usize, held: usize) -> usize {
        let share = |spare: usize| wanted.min(((spare + held) / 4).saturating_sub(held));
        self.bytes.try_update(Relaxed, Relaxed, |spare| Some(spare - share(spare))).map_or(0, share)
    }
}

/// The receiving side of one stream.
pub(crate) struct Window {
    budget: Arc<Budget>,
    /// The sum of the next two and of what waits for the reader.
    size: usize,
    /// What the sender may still send.
    credit: usize,
    /// What it has yet to be told of.
    free: usize,
    target: usize,
    /// When this round trip began, and what has been read in it.
    round: Option<(Instant, usize)>,
}

impl Window {
    /// Nothing if there are too many streams.
    pub fn new(budget: &Arc<Budget>) -> Option<Self> {
        budget.streams.try_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).ok()?;
        let (budget, size) = (budget.clone(), FIRST_CREDIT);
        Some(Self { budget, size, credit: size, free: 0, target: size, round: None })
    }

    pub fn arrived(&mut self, bytes: usize) -> Result<(), Violation> {
        self.credit = self.credit.checked_sub(bytes).ok_or("more than its credit")?;
        Ok(())
    }

    pub fn read(&mut self, bytes: usize, now: Instant, round_trip: Duration) {
        if self.round.is_some_and(|(began, _)| now - began >= round_trip.max(SHORTEST_ROUND)) {
            (self.round, self.target) = (None, self.size.min(self.target) / 8 * 7);
        }
        let (_, read) = self.round.get_or_insert((now, 0));
        *read += bytes;
        self.target = self.target.max(*read * GAIN).clamp(FIRST_CREDIT, LARGEST);
        self.free += bytes;
        self.fit();
    }

    pub fn yielded(&mut self, bytes: usize) -> Result<(), Violation> {
        self.arrived(bytes)?;
        (self.free, self.target, self.round) = (self.free + bytes, FIRST_CREDIT, None);
        self.fit();
        Ok(())
    }

    /// No more will arrive, so only what waits for the reader is still needed.
    pub fn close(&mut self) {
        let _ = self.yielded(self.credit);
    }

    fn fit(&mut self) {
        if self.target > self.size {
            let more = self.budget.lend(self.target - self.size, self.size - FIRST_CREDIT);
            (self.size, self.free) = (self.size + more, self.free + more);
        } else {
            let less = self.free.min(self.size - self.target);
            (self.size, self.free) = (self.size - less, self.free - less);
            self.budget.bytes.fetch_add(less, Relaxed);
        }
    }

    /// Credit to send, once it is worth a frame.
    pub fn grant(&mut self) -> Option<u32> {
        (self.free >= self.size / 8).then(|| {
            self.credit += self.free;
            std::mem::take(&mut self.free) as u32
        })
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.budget.streams.fetch_add(1, Relaxed);
        self.budget.bytes.fetch_add(self.size - FIRST_CREDIT, Relaxed);
    }
}
