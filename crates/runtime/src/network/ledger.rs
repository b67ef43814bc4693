//! What is open, and what was refused.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use holdfast_core::api::clip;
use holdfast_core::network::Protocol;
use holdfast_core::network::report::Refused;
use holdfast_net::Refusal;
use tokio::sync::watch;

use crate::lock;

const KEPT: usize = 20;
/// No more than [`KEPT`] refusals are logged in this time.
const LOG_PERIOD: Duration = Duration::from_secs(60);
pub const KINDS: [&str; 3] = ["refused", "denied", "failed"];

#[derive(Default)]
pub struct Ledger {
    /// By protocol.
    open: watch::Sender<[usize; 2]>,
    refusals: Mutex<Refusals>,
}

#[derive(Default)]
struct Refusals {
    counts: [u64; KINDS.len()],
    latest: VecDeque<(Instant, Refused)>,
    /// When the log's period began, and how many there have been in it.
    period: Option<(Instant, usize)>,
}

pub struct Open<'a>(&'a Ledger, Protocol);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.open.send_modify(|open| open[self.1 as usize] -= 1);
    }
}

impl Ledger {
    pub fn open(&self, protocol: Protocol) -> Open<'_> {
        self.open.send_modify(|open| open[protocol as usize] += 1);
        Open(self, protocol)
    }

    pub fn connections(&self, protocol: Protocol) -> usize {
        self.open.borrow()[protocol as usize]
    }

    pub async fn until_no_tcp(&self) {
        let _ = self.open.subscribe().wait_for(|open| open[Protocol::Tcp as usize] == 0).await;
    }

    pub fn refused(&self, connection: String, refusal: &Refusal) {
        let kind = match refusal {
            Refusal::Refused(_) => 0,
            Refusal::Denied(_) => 1,
            Refusal::Unable(_) => 2,
        };
        // Both may quote the other end.
        let [connection, reason] =
            [connection, refusal.to_string()].map(|it| clip(&it, 500).replace(char::is_control, " "));
        let (mut refusals, now) = (lock(&self.refusals), Instant::now());
        refusals.counts[kind] += 1;
        refusals.period.take_if(|(began, _)| now - *began >= LOG_PERIOD);
        let (_, count) = refusals.period.get_or_insert((now, 0));
        *count += 1;
        match *count {
            ..KEPT => tracing::info!("{} {connection}: {reason}", KINDS[kind]),
            KEPT => tracing::info!("further refusals in this minute are only counted"),
            _ => {}
        }
        refusals
            .latest
            .push_front((now, Refused { seconds_ago: 0, kind: KINDS[kind].into(), connection, reason }));
        refusals.latest.truncate(KEPT);
    }

    pub fn counts(&self) -> [u64; KINDS.len()] {
        lock(&self.refusals).counts
    }

    /// The newest first.
    pub fn latest(&self) -> Vec<Refused> {
        let aged =
            |(at, one): &(Instant, Refused)| Refused { seconds_ago: at.elapsed().as_secs(), ..one.clone() };
        lock(&self.refusals).latest.iter().map(aged).collect()
    }
}
