//! Runs decisions. Each has another turn when something that it has read changes, and one request at a time,
//! in fair order, with back-off.

mod cache;
mod feeds;
mod graph;
mod hurries;
mod link;
mod pace;
mod queue;
mod reads;
mod replies;
mod slots;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod turn;
mod watcher;
mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

pub use cache::*;
use graph::{Crowd, Graph};
pub use link::*;
pub use queue::*;
pub use reads::*;
pub use replies::*;
use slots::Slots;
pub use table::*;
pub use turn::*;
pub use watcher::*;
pub use wire::*;

use crate::api::{Id, Instant, Key, Lane, Level, Request, Side, Verb, fingerprint};

const SECOND_LOOK: Duration = Duration::from_millis(500);
/// After this many turns the shell has the floor, or waking every pod of a large node would make a heartbeat late.
const TURNS_AT_A_STRETCH: usize = 256;
/// More subjects than this are woken a stretch at a time, for the same reason.
const CROWD: usize = 1024;
const BREATH: Duration = Duration::from_millis(1);

/// Something that is decided about. One that supplies others sorts before them.
pub trait Subject: Clone + Ord + Hash {
    /// The namespace whose share of requests it uses. With none it never queues.
    fn share(&self) -> Option<&Arc<str>>;

    /// How soon it has a turn that no change has called for.
    fn urgency(&self) -> Urgency {
        Urgency::Normal
    }
}

/// For whoever has no subjects.
impl Subject for std::convert::Infallible {
    fn share(&self) -> Option<&Arc<str>> {
        None
    }
}

#[derive(Clone, Default, Hash)]
struct Task {
    memory: Memory,
    queued: Option<Urgency>,
    flight: Option<Id>,
    /// The line in which it waits for a slot, how urgently, and since when.
    lined_up: Option<(Purpose, Urgency, Instant)>,
    timer: Option<Instant>,
    /// Since when it has had news to act on.
    stirred: Option<Instant>,
    /// Whether something changed while a request was in flight.
    changed: bool,
    /// Whether something changed after a read of the present chain of turns was sent.
    overtaken: bool,
}

impl Task {
    fn is_busy(&self) -> bool {
        self.queued.is_some() || self.lined_up.is_some() || self.flight.is_some()
    }
}

#[derive(Clone, Hash)]
struct Flight<S> {
    subject: S,
    purpose: Purpose,
    part: Option<u64>,
    key: Key,
    request: u64,
    premise: u64,
    sent: Instant,
    /// Whether the answer is evidence. A read loses this if its subject is forgotten meanwhile.
    evidence: bool,
    read: bool,
}

#[derive(Clone, Hash)]
pub struct Engine<S> {
    pub wire: Wire,
    graph: Graph<S>,
    /// The writes that have had no reply, whether or not their subjects still wait for one, and what is told if they land.
    unanswered: BTreeMap<Id, Option<Box<Note>>>,
    /// Boxed, since a map's nodes are half empty.
    tasks: BTreeMap<S, Box<Task>>,
    flights: BTreeMap<Id, Flight<S>>,
    queue: Queue<S>,
    slots: Slots<S>,
    /// When the background is looked at again, if it had to wait for other work.
    lull: Option<Instant>,
    /// Those that do not queue.
    first: BTreeSet<S>,
    timers: BTreeSet<(Instant, S)>,
    /// The rest of the crowds that have been woken.
    crowds: VecDeque<Crowd<S>>,
    /// While paused, as on a standby, wakes are dropped.
    paused: bool,
    /// How many turns the present stretch has had.
    turns: usize,
    /// When the next stretch begins, if the last one was cut short.
    resume: Option<Instant>,
}

impl<S: Subject> Default for Engine<S> {
    fn default() -> Self {
        let (tasks, flights, timers) = Default::default();
        Self {
            wire: Wire::default(),
            graph: Graph::new(),
            unanswered: BTreeMap::new(),
            tasks,
            flights,
            queue: Queue::default(),
            slots: Slots::new(),
            lull: None,
            first: BTreeSet::new(),
            timers,
            crowds: VecDeque::new(),
            paused: true,
            turns: 0,
            resume: None,
        }
    }
}

impl<S: Subject> Engine<S> {
    /// Returns whether this resumed the engine, which gives every subject a turn.
    pub fn set_running(&mut self, running: bool) -> bool {
        let resumed = running && self.paused;
        if !running && !self.paused {
            self.abandon(None);
            self.graph.forget_turns();
            (self.tasks, self.timers, self.first, self.crowds) = Default::default();
            (self.queue, self.slots, self.lull) = (Queue::default(), Slots::new(), None);
        }
        self.paused = !running;
        if resumed {
            self.wake_all();
        }
        resumed
    }

    pub fn is_writing(&self) -> bool {
        !self.unanswered.is_empty()
    }

    pub fn is_running(&self) -> bool {
        !self.paused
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
        match subject.share().filter(|_| !self.graph.supplies(&subject)).cloned() {
            Some(namespace) => self.queue.push(&namespace, subject, urgency),
            None => drop(self.first.insert(subject)),
        }
    }

    /// After what no table records, such as a link that comes or goes.
    pub fn wake_all(&mut self) {
        if !self.paused {
            self.thin(Crowd { topic: None, last: None }, Self::stir);
        }
    }

    /// Wakes the next of a crowd, and leaves the rest for later stretches.
    fn thin(&mut self, crowd: Crowd<S>, wake: impl Fn(&mut Self, S)) {
        let next = self.graph.next_of(&crowd, CROWD);
        self.crowds.extend(next.get(CROWD - 1).map(|last| Crowd { last: Some(last.clone()), ..crowd }));
        next.into_iter().for_each(|subject| wake(self, subject));
    }

    fn stir(&mut self, subject: S) {
        let urgency = subject.urgency();
        self.wake(subject, urgency);
    }

    /// Says that an object has come which stands for this subject, or that one has gone.
    pub fn hold(&mut self, subject: S, holds: bool) {
        let is_news = if holds { self.graph.hold(&subject) } else { self.graph.let_go(&subject) };
        if self.paused && !self.graph.is_held(&subject) {
            self.graph.remove(&subject);
        } else if is_news {
            self.stir(subject);
        }
    }

    /// Keeps a subject for as long as there is an object that stands for it.
    pub fn follow<T>(&mut self, changes: &[Change<T>], subject: impl Fn(&T) -> Option<S>) {
        for Change { old, new } in changes {
            let [old, new] = [old, new].map(|object| object.as_deref().and_then(&subject));
            if old != new {
                new.into_iter().for_each(|new| self.hold(new, true));
                old.into_iter().for_each(|old| self.hold(old, false));
            }
        }
    }

    /// Wakes whoever has read any of what has changed outside.
    pub fn take(&mut self, now: Instant, changes: &mut Changes) {
        self.wake_readers(now, changes, |engine, reader| engine.changed(now, reader));
    }

    /// Likewise for what a turn has found. Work under way finishes before more is begun.
    pub fn take_findings(&mut self, now: Instant, changes: &mut Changes) {
        self.wake_readers(now, changes, |engine, reader| engine.wake(reader, Urgency::Next));
    }

    fn wake_readers(&mut self, now: Instant, changes: &mut Changes, wake: impl Fn(&mut Self, S)) {
        let readers = |graph: &Graph<S>, topic| graph.readers(topic).cloned().collect::<Vec<S>>();
        for topic in changes.voided.drain(..) {
            readers(&self.graph, topic).iter().for_each(|reader| self.forget(reader));
            changes.changed.push(topic);
        }
        changes.changed.sort_unstable();
        changes.changed.dedup();
        for topic in std::mem::take(&mut changes.changed) {
            self.thin(Crowd { topic: Some(topic), last: None }, &wake);
            readers(&self.graph, topic.patient()).into_iter().for_each(|reader| self.remind(now, reader));
        }
    }

    fn remind(&mut self, now: Instant, subject: S) {
        let (moment, task) =
            (now + self.graph.patience(&subject), self.tasks.entry(subject.clone()).or_default());
        if task.timer.is_none_or(|timer| timer > moment) {
            task.timer.replace(moment).map(|later| self.timers.remove(&(later, subject.clone())));
            self.timers.insert((moment, subject));
        }
    }

    fn changed(&mut self, now: Instant, subject: S) {
        let task = self.tasks.entry(subject.clone()).or_default();
        task.stirred.get_or_insert(now);
        task.changed = task.flight.is_some();
        task.overtaken |= task.changed || !task.memory.readings.is_empty();
        task.memory.last_write = None;
        self.wake(subject, Urgency::Normal);
    }

    /// Drops all that a subject has read, the answer under way included.
    fn forget(&mut self, subject: &S) {
        let Some(task) = self.tasks.get_mut(subject) else { return };
        (task.memory.readings, task.memory.memo) = (Vec::new(), None);
        if let Some(flight) = task.flight.and_then(|id| self.flights.get_mut(&id)) {
            flight.evidence = false;
        }
    }

    /// A turn with all that a subject remembers, which nothing comes of.
    pub fn rehearsal(&self, subject: &S, now: Instant) -> Turn {
        let memory = self.tasks.get(subject).map(|task| task.memory.clone()).unwrap_or_default();
        let mut turn = Turn::new(now, Memory { told: Vec::new(), ..memory });
        turn.is_held = self.graph.is_held(subject);
        turn
    }

    /// The subjects that expect no turn, and no echo of a write.
    pub fn at_rest(&self, now: Instant) -> impl Iterator<Item = &S> {
        self.graph.subjects().filter(move |subject| {
            let is_due = |timer| timer <= now + self.graph.patience(subject);
            !self.paused
                && self.crowds.is_empty()
                && self.tasks.get(subject).is_none_or(|task| {
                    !task.is_busy() && task.memory.last_write.is_none() && !task.timer.is_some_and(is_due)
                })
        })
    }

    /// How many subjects wait for a turn, a slot or a reply. The rest of a crowd counts as one.
    pub fn backlog(&self) -> usize {
        self.tasks.values().filter(|task| task.is_busy()).count() + self.crowds.len()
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
            task.memory.readings = Vec::new();
            if let Some(flight) = task.flight.and_then(|id| self.flights.get_mut(&id)) {
                flight.evidence = false;
            }
            let setbacks = task.memory.setbacks.extract_if(.., |setback| concerned(&setback.purpose)).count();
            if task.memory.last_write.take().is_some() || setbacks > 0 {
                again.push(subject.clone());
            }
        }
        again.into_iter().for_each(|subject| self.wake(subject, Urgency::Normal));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.resume.or(self.timers.first().map(|(moment, _)| *moment).into_iter().chain(self.lull).min())
    }

    /// The next subject that is due a turn. Hand the turn back to [`Engine::finish`].
    pub fn next(&mut self, now: Instant) -> Option<(S, Turn)> {
        while self.timers.first().is_some_and(|(moment, _)| *moment <= now) {
            let (_, subject) = self.timers.pop_first()?;
            self.wake(subject, Urgency::Normal);
        }
        let turns = std::mem::take(&mut self.turns);
        match self.crowds.pop_front_if(|_| turns == 0) {
            Some(crowd) if crowd.topic.is_some() => self.thin(crowd, |engine, it| engine.changed(now, it)),
            Some(crowd) => self.thin(crowd, Self::stir),
            None => {}
        }
        self.resume = (turns == TURNS_AT_A_STRETCH || !self.crowds.is_empty()).then(|| now + BREATH);
        if turns == TURNS_AT_A_STRETCH {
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
            (turn.urgency, turn.granted, turn.is_held) = (urgency, granted, self.graph.is_held(&subject));
            begin_reads();
            return Some((subject, turn));
        }
    }

    /// Who is next, and the line whose slot it is given, if it waited for one.
    fn due(&mut self, now: Instant) -> Option<(S, Option<Purpose>)> {
        if let Some(subject) = self.first.pop_first().or_else(|| self.queue.pop(Urgency::Normal, 0)) {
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

    /// `needs` are the subjects that this one keeps until its next turn, and that go first if it is under way.
    pub fn finish(&mut self, subject: S, mut turn: Turn, flow: Flow, needs: Vec<S>) {
        let reads = end_reads();
        std::mem::take(&mut turn.notes).into_iter().for_each(|note| self.wire.tell(note));
        if !turn.is_held && flow.is_ok() && turn.wake.is_none() {
            self.tasks.remove(&subject);
            return self.graph.remove(&subject).into_iter().for_each(|other| self.stir(other));
        }
        let stirred = self.graph.record(&subject, reads, &needs, turn.supplies);
        let is_under_way = match flow {
            Err(Halt::Send(request, note)) if self.has_slot(&subject, &turn, &request) => {
                self.send(subject, turn, *request, note);
                true
            }
            Err(Halt::Send(request, _)) => {
                self.line_up(subject, turn, purpose(&request));
                false
            }
            flow => {
                self.rest(subject, turn, flow.is_err());
                flow.is_err()
            }
        };
        stirred.into_iter().for_each(|other| self.stir(other));
        for need in needs.into_iter().filter(|_| is_under_way) {
            let is_behind = |task: &Task| {
                task.queued.is_some() || matches!(task.lined_up, Some((_, Urgency::Background, _)))
            };
            if self.tasks.get(&need).is_some_and(|task| is_behind(task)) {
                self.wake(need, Urgency::Next);
            }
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
            premise: request.premise(),
            sent: turn.now,
            evidence: turn.awaits_answer,
            read,
        };
        let id = self.wire.send(request, lane, TIMEOUT);
        self.unanswered.extend((!read).then_some((id, note)));
        self.flights.insert(id, flight);
        (task.flight, task.changed, task.memory) = (Some(id), false, turn.memory);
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
        (task.timer, task.memory) = (turn.wake, turn.memory);
        self.timers.extend(turn.wake.map(|moment| (moment, subject)));
    }

    fn rest(&mut self, subject: S, mut turn: Turn, waiting: bool) {
        let task = self.tasks.entry(subject.clone()).or_default();
        task.lined_up = None;
        task.stirred.take_if(|_| turn.memory.setbacks.is_empty());
        // An answer that is older than the last change must not be the last word.
        if std::mem::take(&mut task.overtaken) && !turn.memory.readings.is_empty() {
            turn.wake_at(turn.now + SECOND_LOOK);
        }
        turn.rest(waiting);
        let memory = &turn.memory;
        if turn.wake.is_none() && memory.is_empty() {
            self.tasks.remove(&subject);
            return;
        }
        (task.timer, task.memory) = (turn.wake, turn.memory);
        self.timers.extend(turn.wake.map(|moment| (moment, subject)));
    }
}
