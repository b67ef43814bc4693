//! What becomes of each request and watch: when it is served, and how it is lost.

use std::time::Duration;

use fastrand::Rng;
use holdfast_core::api::{Failure, Instant, Kind, Side};
use holdfast_core::guest::protocol::{LONGEST_POLL, pod_of};
use strum::VariantArray;

use super::failover::Hearing;
use super::{Driver, NEVER, Transit};
use crate::reach::Case;
use crate::stage::Message;
use crate::weather::{Cut, Loss, Step};

const WATCH_TIMEOUT: Duration = Duration::from_secs(45);
const MOMENT: Duration = Duration::from_millis(5);

impl Driver {
    fn delay(random: &mut Rng, from: Instant, longest: u64) -> Instant {
        Instant(from.0 + random.u64(1..=longest))
    }

    fn cut(&self, seat: usize, side: Side) -> Option<Cut> {
        let (until, cut) = self.cuts[seat][side as usize];
        (until > self.stage.now).then_some(cut)
    }

    /// Decides the fate of new requests, and when streams and chores next make progress.
    pub(super) fn schedule(&mut self) {
        let now = self.stage.now;
        while let Some(message) = self.stage.outbox.pop() {
            self.judge_eviction(&message);
            let (cut, random) = (self.cut(message.seat, message.call.side), &mut self.random);
            let (soon, timed_out) = (Self::delay(random, now, 12), now + message.timeout);
            let unknown = || Some(Failure::Unknown("no answer".into()));
            let mishap =
                (random.u8(..100) < self.weather.mishaps).then(|| random.choice(Loss::VARIANTS)).flatten();
            mishap
                .filter(|_| cut.is_none())
                .inspect(|loss| self.stage.reach.note(Case::Fault((*loss).into())));
            let (serve_at, reply_at, failure) = match (cut, mishap) {
                (Some(Cut::BothWays), _) => (NEVER, timed_out, unknown()),
                (Some(Cut::Replies), _) => (soon, timed_out, unknown()),
                (Some(Cut::Refused), _) | (_, Some(Loss::RequestLost)) => (NEVER, soon, unknown()),
                (_, Some(Loss::ReplyLost)) => (soon, Self::delay(random, soon, 50), unknown()),
                (_, Some(Loss::LandsLate)) => (Self::delay(random, now, 12_000), soon, unknown()),
                (_, Some(Loss::Throttled)) => (NEVER, soon, Some(Failure::Throttled(Duration::from_secs(1)))),
                (_, Some(slow)) => {
                    let served = if matches!(slow, Loss::SlowRequest) {
                        Self::delay(random, now, 4_000)
                    } else {
                        soon
                    };
                    (served, Self::delay(random, served, 4_000), None)
                }
                (None, None) => (soon, Self::delay(random, soon, 12), None),
            };
            self.transit.push(Transit { message, serve_at, reply_at, failure, held: false });
        }
        for transit in self.transit.iter_mut().filter(|transit| transit.held && transit.serve_at != NEVER) {
            if transit.serve_at > now + MOMENT && !self.stage.cloud.holds(&transit.message.call) {
                (transit.serve_at, transit.reply_at) = (now + MOMENT, now + 2 * MOMENT);
            }
        }
        for stream in self.stage.streams.iter_mut().filter(|stream| stream.due.is_none() && stream.has_work())
        {
            let stalled = self.stalls[stream.seat][stream.watch.side as usize];
            let longest = if self.random.u8(..100) < self.weather.mishaps { 3_000 } else { 30 };
            stream.due = Some(Self::delay(&mut self.random, now.max(stalled), longest));
        }
        if std::mem::take(&mut self.stage.stirred) && self.next_chore == NEVER {
            let longest = if self.random.u8(..4) == 0 { 1_500 } else { 60 };
            self.next_chore = Self::delay(&mut self.random, now, longest);
        }
    }

    pub(super) fn serve(&mut self, index: usize) {
        let transit = &mut self.transit[index];
        if !transit.held && transit.failure.is_none() && self.stage.cloud.holds(&transit.message.call) {
            let end = self.stage.now + LONGEST_POLL;
            return (transit.held, transit.serve_at, transit.reply_at) = (true, end, end + MOMENT);
        }
        transit.serve_at = NEVER;
        let side = transit.message.call.side;
        self.stage.server(side).tears_deletes = transit.failure.is_some() && self.random.bool();
        self.stage.serve(&mut transit.message);
        self.stage.server(side).tears_deletes = false;
        let (seat, wrote) = (transit.message.seat, transit.message.call.is_write());
        if transit.reply_at == NEVER {
            self.transit.swap_remove(index);
        }
        self.writes += u32::from(wrote);
        if wrote && self.run.crash_after_write == Some(self.writes) {
            self.perform(Step::Crash(seat, Duration::from_millis(100)));
        }
    }

    pub(super) fn reply(&mut self, index: usize) {
        let transit = &mut self.transit[index];
        transit.reply_at = NEVER;
        let outcome = transit.failure.take().map(Err).or(transit.message.outcome.take());
        let Message { seat, id, call, awaited, .. } = &transit.message;
        let machine =
            self.stage.cloud.at(&call.key).filter(|_| matches!(outcome, Some(Err(Failure::Unknown(_)))));
        machine
            .filter(|it| pod_of(&it.machine.tags).is_none())
            .inspect(|it| self.stage.truth.unheard(&it.machine.id));
        let is_heard = *awaited && self.stage.seats[*seat].as_ref().is_some_and(|it| !it.is_frozen());
        if is_heard
            && (call.side, call.kind) == (Side::Remote, Kind::Namespace)
            && matches!(outcome, Some(Ok(_)))
            && !matches!(self.hearing[*seat], Hearing::At(_, latest) if latest > *id)
        {
            self.hearing[*seat] = Hearing::At(self.stage.now, *id);
        }
        self.stage
            .reply(&mut transit.message, outcome.unwrap_or(Err(Failure::Unknown("connection reset".into()))));
        if transit.serve_at == NEVER {
            self.transit.swap_remove(index);
        }
    }

    pub(super) fn flow(&mut self, index: usize) {
        let stream = &self.stage.streams[index];
        let cut = self.cut(stream.seat, stream.watch.side);
        let stream = &mut self.stage.streams[index];
        stream.due = None;
        match cut {
            _ if stream.dead => stream.sever(Failure::Unknown("the watch is silent".into())),
            Some(Cut::Refused) => stream.sever(Failure::Unknown("connection refused".into())),
            Some(_) => return (stream.dead, stream.due) = (true, Some(self.stage.now + WATCH_TIMEOUT)),
            None => {}
        }
        self.stage.flow(index, if self.random.bool() { usize::MAX } else { 1 });
    }
}
