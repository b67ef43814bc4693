//! One turn of one decision.
//!
//! A decision is a plain function, run again from the top whenever something changes. When it asks
//! for a consistent read, the turn ends and the read is sent; on the next run the same call returns
//! the answer. Answers are replayed by position, so reads happen in the order in which they are
//! written, and a decision can rely on that order.

use std::borrow::Cow;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Urgency;
use crate::api::{Action, Failure, Instant, Kind, Meta, Patch, Refusal, Request, Side, Verb, fingerprint};

/// Older evidence is read again: this process may have been frozen.
const EVIDENCE_LIFE: Duration = Duration::from_secs(60);

const STALLED: &str = "it waits behind requests of this kind that hang; look for a slow admission webhook";

/// Why a decision stopped before its end.
pub enum Halt {
    Send(Box<Request>, Option<Box<Note>>),
    /// Until an object changes, a cache loads or a timer fires.
    Wait,
}

pub type Flow<T = ()> = Result<T, Halt>;

/// Something for the log and for an Event on a home object.
#[derive(Clone, Debug, Hash)]
pub struct Note {
    pub kind: Kind,
    pub about: Meta,
    pub warning: bool,
    pub reason: Cow<'static, str>,
    pub message: String,
}

impl Note {
    pub fn normal(kind: Kind, about: &Meta, reason: &'static str, message: impl Into<String>) -> Self {
        Self { kind, about: about.clone(), warning: false, reason: reason.into(), message: message.into() }
    }

    pub fn warning(kind: Kind, about: &Meta, reason: &'static str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(kind, about, reason, message) }
    }
}

/// Requests with the same purpose share their slots and, but for [`Turn::offer`], a back-off.
pub(super) type Purpose = (Side, Kind, Action);

pub(super) fn purpose(request: &Request) -> Purpose {
    (request.side, request.kind, request.verb.action())
}

#[derive(Clone, Hash)]
pub(super) struct Setback {
    pub purpose: Purpose,
    pub part: Option<u64>,
    /// The digest of the latest request that failed.
    pub request: u64,
    pub premise: u64,
    pub failure: Failure,
    pub count: u32,
    pub until: Instant,
    /// Whether the latest failure was long in coming.
    pub hung: bool,
}

impl Setback {
    /// Whether the request failed only because our picture was out of date.
    pub fn is_stale(&self) -> bool {
        matches!(self.failure, Failure::Conflict | Failure::NotFound | Failure::AlreadyExists)
    }

    /// A request that was stale says nothing of one that rests on a newer picture.
    pub fn bears_on(&self, premise: u64) -> bool {
        !self.is_stale() || self.premise == premise
    }

    /// Whether trying again is unlikely to help soon.
    fn has_lasted(&self) -> bool {
        // A new namespace refuses pods until its default service account exists.
        let patience = if matches!(self.failure, Failure::Refused(_)) { 3 } else { 5 };
        (self.hung || self.count >= patience) && self.failure != Failure::Conflict
    }

    pub fn is_turned_down(&self) -> bool {
        match self.failure {
            Failure::Refused(_) => true,
            // An admission webhook that is broken, or that chooses its own code.
            Failure::Unknown(_) => self.has_lasted(),
            _ => false,
        }
    }

    fn tag(&self) -> u64 {
        fingerprint(&(self.purpose, self.part))
    }
}

#[derive(Clone, Hash)]
pub(super) struct Reading {
    pub request: u64,
    pub sent: Instant,
    pub answer: Option<Arc<Value>>,
}

/// What is remembered between the turns of one subject. Losing it costs time, never safety.
#[derive(Clone, Default, Hash)]
pub(super) struct Memory {
    pub readings: Vec<Reading>,
    pub basis: u64,
    pub setbacks: Vec<Setback>,
    /// The last conditional write that succeeded. Sending it again could change nothing.
    pub last_write: Option<u64>,
    pub timers: Vec<(u64, Instant)>,
    pub told: Vec<u64>,
    pub memo: Option<u64>,
    /// What it cannot send, because others' requests hang in every slot.
    pub stalled: Option<Purpose>,
}

impl Memory {
    pub fn is_empty(&self) -> bool {
        let lists = self.readings.len() + self.setbacks.len() + self.timers.len() + self.told.len();
        lists == 0 && self.last_write.is_none() && self.memo.is_none()
    }
}

pub struct Turn {
    pub now: Instant,
    pub(super) memory: Memory,
    cursor: usize,
    /// The timers, notes and purposes that this turn has used. The others are forgotten.
    touched: Vec<u64>,
    pub(super) wake: Option<Instant>,
    pub notes: Vec<Note>,
    keeps_readings: bool,
    pub(super) urgency: Urgency,
    /// The line whose free slot this turn was given for.
    pub(super) granted: Option<Purpose>,
    /// The part that the request which ends this turn was offered as.
    pub(super) part: Option<u64>,
    /// Whether the answer to that request is kept for the next turn.
    pub(super) awaits_answer: bool,
    /// Whether anything still stands for its subject, or needs it.
    pub(super) is_held: bool,
    pub(super) supplies: bool,
}

impl Turn {
    pub(super) fn new(now: Instant, mut memory: Memory) -> Self {
        if memory.readings.first().is_some_and(|oldest| now - oldest.sent > EVIDENCE_LIFE) {
            memory.readings.clear();
        }
        Self {
            now,
            memory,
            cursor: 0,
            touched: Vec::new(),
            wake: None,
            notes: Vec::new(),
            keeps_readings: false,
            urgency: Urgency::Normal,
            granted: None,
            part: None,
            awaits_answer: false,
            is_held: true,
            supplies: false,
        }
    }

    /// Passes on what the turn has found for other decisions, unless its subject is about to be forgotten. From now on
    /// that subject decides before they do, so none of them goes by a finding that is out of date.
    pub fn supply<T>(&mut self, finding: Option<T>) -> Option<T> {
        let finding = finding.filter(|_| self.is_held);
        self.supplies = finding.is_some();
        finding
    }

    /// Ends a turn that sent nothing. Evidence is good for one unbroken chain of turns only.
    pub(super) fn rest(&mut self, waiting: bool) {
        if !self.keeps_readings {
            self.memory.readings = Vec::new();
        }
        self.memory.stalled = None;
        self.memory.timers.retain(|(tag, _)| self.touched.contains(tag));
        if !waiting {
            self.memory.told.retain(|tag| self.touched.contains(tag));
            self.memory.setbacks.retain(|setback| self.touched.contains(&setback.tag()));
        }
    }

    /// Waits, and keeps what was read for the next turn. It is for answers that are no evidence of anything.
    pub fn wait_with_readings<T>(&mut self) -> Flow<T> {
        self.keeps_readings = true;
        Err(Halt::Wait)
    }

    /// Discards evidence that was read before these facts were known.
    pub fn based_on(&mut self, facts: &impl Hash) {
        let basis = fingerprint(facts);
        if std::mem::replace(&mut self.memory.basis, basis) != basis {
            self.memory.readings.clear();
        }
    }

    /// A consistent read, made after every earlier one of this turn. Nothing means absent.
    pub fn read(&mut self, request: Request) -> Flow<Option<Arc<Value>>> {
        if let Some(reading) = self.next_reading(|| fingerprint(&request)) {
            return Ok(reading.answer.clone());
        }
        self.memory.readings.truncate(self.cursor);
        let halt = self.send(None, request, None);
        self.awaits_answer = matches!(halt, Halt::Send(..));
        Err(halt)
    }

    /// Takes the next reading, if it answers the request with this digest.
    fn next_reading(&mut self, request: impl FnOnce() -> u64) -> Option<&Reading> {
        let reading = self.memory.readings.get(self.cursor).filter(|reading| reading.request == request())?;
        self.cursor += 1;
        Some(reading)
    }

    /// A create that the decision goes on from, as from a read. What follows it then waits behind no new work.
    pub fn make(&mut self, create: Request) -> Flow {
        self.read(create).map(drop)
    }

    /// Like [`Turn::make`], but it sends nothing, and says whether the create has been answered.
    pub fn has_made(&mut self, create: impl FnOnce() -> Request) -> bool {
        self.next_reading(|| fingerprint(&create())).is_some()
    }

    /// A read that always has an answer, such as a list.
    pub fn fetch(&mut self, request: Request) -> Flow<Arc<Value>> {
        self.read(request)?.ok_or(Halt::Wait)
    }

    /// Ends the turn with a write, or with a wait if that write is backing off.
    pub fn write<T>(&mut self, request: Request, note: Option<Note>) -> Flow<T> {
        Err(self.send(None, request, note))
    }

    /// Like [`Turn::write`], but the decision goes on while the write is backing off.
    pub fn attempt(&mut self, request: Request, note: Option<Note>) -> Flow {
        match self.send(None, request, note) {
            Halt::Wait => Ok(()),
            send => Err(send),
        }
    }

    /// Like [`Turn::write`], for one of several writes of a purpose that a server may judge apart. Each
    /// `part` backs off by itself. The decision goes on only if the server turns it down, and learns why.
    pub fn offer(&mut self, part: &impl Hash, request: Request, note: Option<Note>) -> Flow<Failure> {
        let (purpose, part) = (purpose(&request), Some(fingerprint(part)));
        let halt = self.send(part, request, note);
        let turned_down = self.setback(purpose, part).filter(|setback| setback.is_turned_down());
        match (halt, turned_down) {
            (Halt::Wait, Some(setback)) => Ok(setback.failure.clone()),
            (halt, _) => Err(halt),
        }
    }

    fn send(&mut self, part: Option<u64>, request: Request, note: Option<Note>) -> Halt {
        let purpose = purpose(&request);
        self.touched.push(fingerprint(&(purpose, part)));
        let setback = self.setback(purpose, part).filter(|setback| setback.bears_on(request.premise()));
        if let Some(until) = setback.map(|setback| setback.until).filter(|until| *until > self.now) {
            self.wake_at(until);
            return Halt::Wait;
        }
        let conditional = matches!(request.verb, Verb::Patch(..) | Verb::Bind(_) | Verb::Delete(_));
        if conditional && self.memory.last_write.is_some_and(|last| last == fingerprint(&request)) {
            return Halt::Wait;
        }
        (self.part, self.awaits_answer) = (part, false);
        Halt::Send(Box::new(request), note.map(Box::new))
    }

    fn setback(&self, purpose: Purpose, part: Option<u64>) -> Option<&Setback> {
        self.memory.setbacks.iter().find(|setback| setback.purpose == purpose && setback.part == part)
    }

    /// Has the request that ends this turn wait behind others, as a check of what is probably in order.
    pub fn give_way(&mut self) {
        self.urgency = Urgency::Background;
    }

    /// How soon the request that ends this turn should have a slot.
    pub(super) fn urgency_of(&self, purpose: Purpose) -> Urgency {
        match () {
            () if self.setback(purpose, self.part).is_some_and(|setback| setback.hung) => Urgency::Background,
            // Evidence spoils while it waits.
            () if !self.memory.readings.is_empty() => Urgency::Next,
            () => self.urgency.min(Urgency::Normal),
        }
    }

    /// Whether the last create of this kind on the remote found its name taken.
    pub fn collided(&self, kind: Kind) -> bool {
        self.setback((Side::Remote, kind, Action::Create), None)
            .is_some_and(|setback| setback.failure == Failure::AlreadyExists)
    }

    /// Remembers past failures although this turn does not try again.
    pub fn keep_setbacks(&mut self) {
        self.touched.extend(self.memory.setbacks.iter().map(Setback::tag));
    }

    /// Why the server refused the last request like this one, if it did.
    pub fn refusal(&self, request: &Request) -> Option<Refusal> {
        match &self.setback(purpose(request), None)?.failure {
            Failure::Refused(why) => Some(why.clone()),
            _ => None,
        }
    }

    /// How this very request has failed, if it has.
    pub fn failure_of(&self, request: &Request) -> Option<&Failure> {
        let setback = self.setback(purpose(request), None)?;
        (setback.request == fingerprint(request)).then_some(&setback.failure)
    }

    /// Why the server refused this very request, if it did.
    pub fn refusal_of(&self, request: &Request) -> Option<Refusal> {
        self.failure_of(request).and(self.refusal(request))
    }

    /// Like [`Turn::write`], but the decision goes on without a write that the server refuses.
    pub fn insist(&mut self, request: Request, note: Option<Note>) -> Flow {
        if self.refusal(&request).is_some() { Ok(()) } else { self.write(request, note) }
    }

    /// A failure that has lasted long enough to be worth telling the user.
    pub fn trouble(&self) -> Option<String> {
        let lasting =
            self.memory.setbacks.iter().filter(|setback| setback.part.is_none() && setback.has_lasted());
        let failures = lasting.map(|setback| (setback.purpose, setback.failure.to_string()));
        let stall = self.memory.stalled.map(|purpose| (purpose, STALLED.into()));
        let about_own_status = |(side, kind, action): Purpose| {
            (side == Side::Home && kind == Kind::Pod && action != Action::Evict)
                || matches!(action, Action::Patch(Patch::Report(_)))
        };
        let ((side, kind, verb), why) =
            failures.chain(stall).find(|(purpose, _)| !about_own_status(*purpose))?;
        Some(format!("cannot {verb} the {side} {}: {why}", kind.name()))
    }

    /// Whether every turn for `duration` has come by here with this `tag`.
    pub fn held_for(&mut self, tag: &impl Hash, duration: Duration) -> bool {
        let tag = fingerprint(tag);
        self.touched.push(tag);
        let since = self.memory.timers.iter().find(|(held, _)| *held == tag).map(|(_, since)| *since);
        if since.is_none() {
            self.memory.timers.push((tag, self.now));
        }
        self.reached(since.unwrap_or(self.now) + duration)
    }

    /// Whether `moment` has come. If not, there is another turn then.
    pub fn reached(&mut self, moment: Instant) -> bool {
        if moment > self.now {
            self.wake_at(moment);
        }
        moment <= self.now
    }

    /// Ends the turn, and starts over with new evidence in a moment.
    pub fn retry_soon<T>(&mut self) -> Flow<T> {
        self.wake_at(self.now + Duration::from_secs(2));
        Err(Halt::Wait)
    }

    pub fn wake_at(&mut self, moment: Instant) {
        self.wake = Some(self.wake.map_or(moment, |wake| wake.min(moment)));
    }

    /// Says something once, for as long as it stays true.
    pub fn tell(&mut self, note: Note) {
        let tag = fingerprint(&(&note.about.uid, &note.reason, &note.message));
        self.touched.push(tag);
        if !self.memory.told.contains(&tag) {
            self.memory.told.push(tag);
            self.notes.push(note);
        }
    }

    /// [`Turn::tell`] for a warning.
    pub fn warn(&mut self, kind: Kind, about: &Meta, reason: &'static str, message: impl Into<String>) {
        self.tell(Note::warning(kind, about, reason, message));
    }

    /// The requests that have failed and are backing off.
    pub fn setbacks(&self) -> impl Iterator<Item = String> {
        self.memory.setbacks.iter().map(|Setback { purpose: (side, kind, verb), failure, .. }| {
            format!("cannot {verb} the {side} {}: {failure}", kind.name())
        })
    }

    /// When there is another turn even if nothing changes.
    pub fn next_turn(&self) -> Option<Instant> {
        self.wake
    }

    /// One value that the decision may keep until the subject is forgotten.
    pub fn memo(&mut self) -> &mut Option<u64> {
        &mut self.memory.memo
    }
}
