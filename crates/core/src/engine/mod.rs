//! Runs decisions: one request at a time for each subject, in fair order, with back-off.

mod clusters;
mod feeds;
mod queue;
mod replies;
mod slots;
mod turn;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

pub use clusters::Cluster;
use queue::Queue;
pub use queue::Urgency;
pub use replies::Answered;
use slots::Slots;
pub use turn::{Flow, Halt, Note, Turn};
use turn::{Memory, Purpose, purpose};
pub use wire::{TIMEOUT, Wire};

use crate::api::{Request, Side, Verb};
use crate::io::{Id, Lane, Level};
use crate::json::fingerprint;
use crate::object::Key;
use crate::time::Instant;

const SECOND_LOOK: Duration = Duration::from_millis(500);
/// After this many turns the shell has the floor, or waking every pod of a large node would make a heartbeat late.
const TURNS_AT_A_STRETCH: usize = 256;
const BREATH: Duration = Duration::from_millis(1);
/// Between two wakings of all that wait, for each that did. A confined agent has thousands of lists, whose ends each ask for one.
const SWEEP_PAUSE: Duration = Duration::from_micros(100);

/// Something that is decided about.
pub trait Subject: Clone + Ord + Hash {
    /// The namespace whose share of requests it uses. With none it is a heartbeat, and never queues.
    fn share(&self) -> Option<&Arc<str>>;
}

#[derive(Clone, Default, Hash)]
struct Task {
    memory: Memory,
    queued: Option<Urgency>,
    flight: Option<Id>,
    /// The line in which it waits for a slot, how urgently, and since when.
    lined_up: Option<(Purpose, Urgency, Instant)>,
    timer: Option<Instant>,
    waiting: bool,
    /// Whether something changed while a request was in flight.
    changed: bool,
    /// Whether something changed after a read of the present chain of turns was sent.
    overtaken: bool,
}

#[derive(Clone, Hash)]
struct Flight<S> {
    subject: S,
    purpose: Purpose,
    part: Option<u64>,
    key: Key,
    request: u64,
    sent: Instant,
    /// Whether the answer is evidence. A read loses this if its subject is forgotten meanwhile.
    evidence: bool,
    read: bool,
    note: Option<Box<Note>>,
}

#[derive(Clone, Hash)]
pub struct Engine<S> {
    pub wire: Wire,
    /// Boxed, since a map's nodes are half empty and most pods leave two tasks here.
    tasks: BTreeMap<S, Box<Task>>,
    flights: BTreeMap<Id, Flight<S>>,
    queue: Queue<S>,
    slots: Slots<S>,
    /// When the background is looked at again, if it had to wait for other work.
    lull: Option<Instant>,
    heartbeats: Vec<S>,
    timers: BTreeSet<(Instant, S)>,
    /// While paused, as on a standby, wakes are dropped.
    paused: bool,
    /// How many turns the present stretch has had.
    turns: usize,
    /// When the next stretch begins, if the last one was cut short.
    resume: Option<Instant>,
    sweep_asked: bool,
    next_sweep: Instant,
}

impl<S: Subject> Engine<S> {
    pub fn new() -> Self {
        let (tasks, flights, timers) = Default::default();
        Self {
            wire: Wire::default(),
            tasks,
            flights,
            queue: Queue::default(),
            slots: Slots::new(),
            lull: None,
            heartbeats: Vec::new(),
            timers,
            paused: true,
            turns: 0,
            resume: None,
            sweep_asked: false,
            next_sweep: Instant::default(),
        }
    }

    /// Returns whether this resumed the engine, in which case every subject must be woken.
    pub fn set_running(&mut self, running: bool) -> bool {
        let resumed = running && self.paused;
        if !running && !self.paused {
            self.abandon(None);
            (self.tasks, self.timers, self.heartbeats) = Default::default();
            (self.queue, self.slots, self.lull) = (Queue::default(), Slots::new(), None);
        }
        self.paused = !running;
        resumed
    }

    pub fn wake(&mut self, subject: S, urgency: Urgency) {
        if self.paused {
            return;
        }
        let task = self.tasks.entry(subject.clone()).or_default();
        if task.flight.is_some() || task.queued >= Some(urgency) {
            return;
        }
        task.queued = Some(urgency);
        match subject.share().cloned() {
            Some(namespace) => self.queue.push(&namespace, subject, urgency),
            None => self.heartbeats.push(subject),
        }
    }

    /// Wakes a subject whose objects changed: a write that was stale may now succeed.
    pub fn changed(&mut self, subject: S, urgency: Urgency) {
        if let Some(task) = self.tasks.get_mut(&subject) {
            task.changed = task.flight.is_some();
            task.overtaken |= task.changed || !task.memory.readings.is_empty();
            task.memory.last_write = None;
            for setback in task.memory.setbacks.iter_mut().filter(|setback| setback.is_stale()) {
                (setback.count, setback.until) = (0, Instant::default());
            }
        }
        self.wake(subject, urgency);
    }

    /// Drops all that a subject has read, the answer under way included.
    pub fn forget(&mut self, subject: &S) {
        let Some(task) = self.tasks.get_mut(subject) else { return };
        (task.memory.readings, task.memory.memo) = (Vec::new(), None);
        if let Some(flight) = task.flight.and_then(|id| self.flights.get_mut(&id)) {
            flight.evidence = false;
        }
    }

    /// A turn with all that a subject remembers, which nothing comes of.
    pub fn rehearsal(&self, subject: &S, now: Instant) -> Turn {
        let memory = self.tasks.get(subject).map(|task| task.memory.clone()).unwrap_or_default();
        Turn::new(now, Memory { told: Vec::new(), ..memory })
    }

    /// How many subjects wait for a turn, a slot or a reply.
    pub fn backlog(&self) -> usize {
        let tasks = self.tasks.values();
        tasks.filter(|task| task.queued.is_some() || task.lined_up.is_some() || task.flight.is_some()).count()
    }

    pub fn knows(&self, subject: &S) -> bool {
        self.tasks.contains_key(subject)
    }

    pub fn is_waiting(&self, subject: &S) -> bool {
        self.tasks.get(subject).is_some_and(|task| task.waiting)
    }

    /// Gives every subject that waits another turn: at once, unless many have just had one.
    pub fn wake_waiting(&mut self) {
        self.sweep_asked = true;
    }

    fn sweep(&mut self, now: Instant) {
        let waiting: Vec<S> =
            self.tasks.iter().filter(|(_, task)| task.waiting).map(|(s, _)| s.clone()).collect();
        (self.sweep_asked, self.next_sweep) = (false, now + SWEEP_PAUSE.mul_f64(waiting.len() as f64));
        waiting.into_iter().for_each(|subject| self.wake(subject, Urgency::Normal));
    }

    /// After a break in a link: stops waiting for its replies, and tries everything again at once.
    pub fn abandon(&mut self, side: Option<Side>) {
        let concerned = |purpose: &Purpose| side.is_none_or(|side| side == purpose.0);
        let mut again = Vec::new();
        for (_, flight) in self.flights.extract_if(.., |_, flight| concerned(&flight.purpose)) {
            flight
                .subject
                .share()
                .inspect(|namespace| self.slots.free(flight.purpose, namespace, flight.sent));
            self.tasks.entry(flight.subject.clone()).or_default().flight = None;
            again.push(flight.subject);
        }
        for (subject, task) in &mut self.tasks {
            (task.memory.readings, task.memory.last_write) = (Vec::new(), None);
            if let Some(flight) = task.flight.and_then(|id| self.flights.get_mut(&id)) {
                flight.evidence = false;
            }
            if task.memory.setbacks.extract_if(.., |setback| concerned(&setback.purpose)).count() > 0 {
                again.push(subject.clone());
            }
        }
        again.into_iter().for_each(|subject| self.wake(subject, Urgency::Normal));
    }

    pub fn deadline(&self) -> Option<Instant> {
        let (timer, sweep) = (self.timers.first(), self.sweep_asked.then_some(self.next_sweep));
        self.resume.or(timer.map(|(moment, _)| *moment).into_iter().chain(sweep).chain(self.lull).min())
    }

    /// The next subject that is due a turn. Hand the turn back to [`Engine::finish`].
    pub fn next(&mut self, now: Instant) -> Option<(S, Turn)> {
        if self.sweep_asked && self.next_sweep <= now {
            self.sweep(now);
        }
        while self.timers.first().is_some_and(|(moment, _)| *moment <= now) {
            let (_, subject) = self.timers.pop_first()?;
            self.wake(subject, Urgency::Normal);
        }
        let turns = std::mem::take(&mut self.turns);
        self.resume = (turns == TURNS_AT_A_STRETCH).then(|| now + BREATH);
        if self.resume.is_some() {
            return None;
        }
        loop {
            let (subject, granted) = self.due(now)?;
            let Some(task) = self.tasks.get_mut(&subject) else { continue };
            // A subject whose urgency rose stands in a queue twice, and one may no longer want its slot.
            let urgency = match granted {
                Some(purpose) => {
                    task.lined_up.take_if(|(line, ..)| *line == purpose).map(|(_, urgency, _)| urgency)
                }
                None => task.queued,
            };
            let Some(urgency) = urgency.filter(|_| task.flight.is_none()) else { continue };
            (task.queued, self.turns) = (None, turns + 1);
            if let Some(moment) = task.timer.take() {
                self.timers.remove(&(moment, subject.clone()));
            }
            let mut turn = Turn::new(now, std::mem::take(&mut task.memory));
            (turn.urgency, turn.granted) = (urgency, granted);
            return Some((subject, turn));
        }
    }

    /// Who is next, and the line whose slot it is given, if it waited for one.
    fn due(&mut self, now: Instant) -> Option<(S, Option<Purpose>)> {
        if let Some(subject) = self.heartbeats.pop().or_else(|| self.queue.pop(Urgency::Normal, 0)) {
            return Some((subject, None));
        }
        if let Some((purpose, subject)) = self.slots.next() {
            return Some((subject, Some(purpose)));
        }
        self.lull = self.queue.holds(Urgency::Background).then(|| self.slots.busy_until(now)).flatten();
        self.lull.is_none().then(|| self.queue.pop(Urgency::Background, 0))?.map(|subject| (subject, None))
    }

    /// Whether the request that ends this turn goes now. If not, there is another turn when it can.
    pub fn has_slot(&self, subject: &S, turn: &Turn, request: &Request) -> bool {
        let purpose = purpose(request);
        turn.granted == Some(purpose)
            || subject
                .share()
                .is_none_or(|namespace| self.slots.admits(purpose, namespace, turn.urgency_of(purpose)))
    }

    pub fn finish(&mut self, subject: S, mut turn: Turn, flow: Flow) {
        std::mem::take(&mut turn.notes).into_iter().for_each(|note| self.wire.tell(note));
        match flow {
            Err(Halt::Send(request, note)) if self.has_slot(&subject, &turn, &request) => {
                self.send(subject, turn, *request, note)
            }
            Err(Halt::Send(request, _)) => self.line_up(subject, turn, purpose(&request)),
            flow => self.rest(subject, turn, flow.is_err()),
        }
    }

    fn send(&mut self, subject: S, mut turn: Turn, request: Request, note: Option<Box<Note>>) {
        if let Verb::Delete(deletion) = &request.verb {
            self.wire.log(Level::Info, format!("{request}, because {}", deletion.reason()));
        }
        let (purpose, key, read) = (purpose(&request), request.key.clone(), request.verb.is_read());
        subject.share().inspect(|namespace| self.slots.sent(purpose, namespace, turn.now));
        let lane = if subject.share().is_some() { Lane::Work } else { Lane::Pulse };
        let task = self.tasks.entry(subject.clone()).or_default();
        task.lined_up.take_if(|(line, ..)| *line == purpose);
        turn.memory.stalled.take_if(|line| *line == purpose);
        let flight = Flight {
            subject,
            purpose,
            part: turn.part,
            key,
            request: fingerprint(&request),
            sent: turn.now,
            evidence: read,
            read,
            note,
        };
        let id = self.wire.send(request, lane, TIMEOUT);
        self.flights.insert(id, flight);
        (task.flight, task.changed, task.waiting, task.memory) = (Some(id), false, false, turn.memory);
    }

    /// The request is dropped, and decided afresh when there is a slot. Meanwhile its subject has turns as usual.
    fn line_up(&mut self, subject: S, mut turn: Turn, purpose: Purpose) {
        let (task, urgency) = (self.tasks.entry(subject.clone()).or_default(), turn.urgency_of(purpose));
        let held = task.lined_up.filter(|(line, ..)| *line == purpose);
        let since = held.map_or(turn.now, |(.., since)| since);
        if held.is_none_or(|(_, before, _)| before < urgency) {
            task.lined_up = Some((purpose, urgency, since));
            subject
                .share()
                .inspect(|namespace| self.slots.wait(purpose, namespace, subject.clone(), urgency));
        }
        if turn.memory.stalled.is_none() && urgency > Urgency::Background {
            let waited = turn.now - since;
            let is_stalled = waited >= slots::SLOW && self.slots.is_stalled(purpose, turn.now);
            // The next turn can then say why it waits.
            turn.memory.stalled = is_stalled.then_some(purpose);
            turn.wake_at(turn.now + if is_stalled { BREATH } else { waited.max(slots::SLOW) });
        }
        (task.waiting, task.timer, task.memory) = (false, turn.wake, turn.memory);
        self.timers.extend(turn.wake.map(|moment| (moment, subject)));
    }

    fn rest(&mut self, subject: S, mut turn: Turn, waiting: bool) {
        let task = self.tasks.entry(subject.clone()).or_default();
        (task.waiting, task.lined_up) = (waiting, None);
        // An answer that is older than the last change must not be the last word.
        if std::mem::take(&mut task.overtaken) && !turn.memory.readings.is_empty() {
            turn.wake_at(turn.now + SECOND_LOOK);
        }
        turn.rest(task.waiting);
        let memory = &turn.memory;
        let remembers = memory.memo.is_some() || memory.last_write.is_some() || !memory.told.is_empty();
        if !task.waiting && turn.wake.is_none() && !remembers && memory.timers.is_empty() {
            self.tasks.remove(&subject);
            return;
        }
        (task.timer, task.memory) = (turn.wake, turn.memory);
        self.timers.extend(turn.wake.map(|moment| (moment, subject)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world;

    #[test]
    fn a_long_queue_is_served_in_stretches_and_to_its_end() {
        let (mut engine, count) = (Engine::new(), 2 * TURNS_AT_A_STRETCH + 7);
        engine.set_running(true);
        (0..count)
            .for_each(|n| engine.wake(world::Subject::Pod(Key::new("shop", n.to_string())), Urgency::Normal));
        let (mut due, mut stretches) = (Some(Instant::default()), Vec::new());
        while let Some(now) = due {
            let mut turns = 0;
            while let Some((subject, turn)) = engine.next(now) {
                engine.finish(subject, turn, Ok(()));
                turns += 1;
            }
            stretches.push(turns);
            due = engine.deadline().filter(|next| *next > now);
        }
        assert_eq!(stretches, [TURNS_AT_A_STRETCH, TURNS_AT_A_STRETCH, 7]);
    }

    #[test]
    fn many_that_wait_are_woken_again_only_after_a_pause() {
        let mut engine = Engine::new();
        engine.set_running(true);
        (0..100)
            .for_each(|n| engine.wake(world::Subject::Pod(Key::new("shop", n.to_string())), Urgency::Normal));
        let turns = |engine: &mut Engine<_>, now| {
            let turn =
                || engine.next(now).map(|(subject, turn)| engine.finish(subject, turn, Err(Halt::Wait)));
            std::iter::from_fn(turn).count()
        };
        assert_eq!(turns(&mut engine, Instant(0)), 100);
        for expected in [100, 0] {
            engine.wake_waiting();
            assert_eq!(turns(&mut engine, Instant(0)), expected);
        }
        let later = engine.deadline().unwrap();
        assert_eq!((turns(&mut engine, later), engine.deadline()), (100, None));
    }
}
