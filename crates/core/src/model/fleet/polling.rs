//! Asking the driver and the guests, which stands in for a cluster's watches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::catalogue::Catalogue;
use super::{Entry, Fleet, Machine, State};
use crate::api::{Failure, Id, Instant, Key, Kind, Lane, Level, Outcome, Query, Request, Side, Verb};
use crate::config::{Config, Settings};
use crate::engine::{Changes, TIMEOUT, Wire};
use crate::guest::protocol::LONGEST_POLL;

/// Between listings while nothing is expected to change.
const AT_REST: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often a driver must deny knowing an ID, over its whole settling time, before the machine is absent.
const DENIALS: u32 = 3;
const SEARCHES_AT_ONCE: usize = 8;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Question {
    Types,
    Listing,
    Machine(Arc<str>),
    Guest(Arc<str>),
}

#[derive(Clone, Default, Hash)]
struct Asking {
    flight: Option<Id>,
    /// An answer is only as new as its question, however late we come to read it.
    sent: Instant,
    not_before: Instant,
    /// When the present run of failures began, and its length.
    failures: Option<(Instant, u32)>,
}

#[derive(Clone, Default, Hash)]
pub struct Polling {
    questions: BTreeMap<Question, Asking>,
    flights: BTreeMap<Id, Question>,
    /// When the next listing is due even if nothing hurries it.
    rest_until: Instant,
    deadline: Option<Instant>,
}

impl Polling {
    pub(super) fn hurry(&mut self) {
        self.rest_until = Instant::default();
    }

    pub(super) fn keep(&mut self, is_wanted: impl Fn(&Arc<str>) -> bool) {
        self.questions.retain(|question, _| match question {
            Question::Machine(id) | Question::Guest(id) => is_wanted(id),
            Question::Types | Question::Listing => true,
        });
    }
}

fn is_changing(entry: &Entry) -> bool {
    let is_claim_unlisted = entry.marks().is_some() && !entry.is_tagged();
    !entry.estranged
        && (matches!(entry.machine.state, State::Pending | State::Terminating)
            || (entry.is_powered() && (!entry.listed || is_claim_unlisted)))
}

impl Fleet {
    /// Asks for a machine by its ID until the driver shows it, or has denied it for long enough.
    pub fn seek(&mut self, id: &Arc<str>) {
        if self.get(id).is_none() {
            self.polling.questions.entry(Question::Machine(id.clone())).or_default();
        }
    }

    /// Nothing counts as listed, or as denied, until the driver has been asked again.
    pub fn doubt(&mut self) {
        self.listed = false;
        self.polling.hurry();
        for (question, asking) in &mut self.polling.questions {
            if matches!(question, Question::Listing | Question::Machine(_)) {
                *asking = Asking::default();
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.polling.deadline
    }

    /// Guests are asked even while the driver cannot be.
    pub fn poll(&mut self, config: &Config, now: Instant, link_is_up: bool, wire: &mut Wire) {
        let polling = &mut self.polling;
        let mut deadlines = Vec::new();
        polling.questions.entry(Question::Listing).or_default();
        if self.catalogue.get().is_none() {
            polling.questions.entry(Question::Types).or_default();
        }
        for (id, entry) in self.entries.iter_mut().filter(|(_, entry)| entry.is_powered()) {
            polling.questions.entry(Question::Guest(id.clone())).or_default();
            match entry.blind_since.filter(|_| !entry.silent).map(|since| since + config.partition_grace) {
                Some(moment) if moment <= now => {
                    entry.silent = true;
                    self.changed.insert(id.clone());
                }
                moment => deadlines.extend(moment),
            }
        }
        let mut searches =
            polling.flights.values().filter(|asked| matches!(asked, Question::Machine(_))).count();
        for (question, asking) in polling.questions.iter_mut().filter(|(_, asking)| asking.flight.is_none()) {
            let list = |kind| Request::list(Side::Remote, kind, "", Query::default());
            let (request, due) = match question {
                Question::Guest(id) => {
                    let entry = self.entries.get(id).filter(|entry| entry.is_powered());
                    let Some((entry, key)) = entry.and_then(|entry| Some((entry, entry.machine.guest()?)))
                    else {
                        continue;
                    };
                    let heard = entry.guest().map_or(0, |(_, report)| report.sequence);
                    let field = Some(("after", heard.to_string().into()));
                    let verb = Verb::List(Query { field, ..Query::default() });
                    (Request { side: Side::Remote, kind: Kind::Guest, key, verb }, asking.not_before)
                }
                _ if !link_is_up => continue,
                Question::Types => (list(Kind::MachineType), asking.not_before),
                Question::Listing => (list(Kind::Machine), asking.not_before.max(polling.rest_until)),
                Question::Machine(_) if !self.listed || searches >= SEARCHES_AT_ONCE => continue,
                Question::Machine(id) => {
                    (Request::get(Side::Remote, Kind::Machine, &Key::global(id.clone())), asking.not_before)
                }
            };
            if due > now {
                deadlines.push(due);
                continue;
            }
            searches += usize::from(matches!(question, Question::Machine(_)));
            if *question == Question::Listing {
                polling.rest_until = now + AT_REST;
            }
            let timeout = if request.kind == Kind::Guest { LONGEST_POLL + LONGEST_PAUSE } else { TIMEOUT };
            let id = wire.send(request, Lane::Work, timeout);
            (asking.flight, asking.sent) = (Some(id), now);
            polling.flights.insert(id, question.clone());
        }
        polling.deadline = deadlines.into_iter().min();
    }

    /// Takes the reply, if `id` was a question of the fleet's.
    pub fn reply(
        &mut self,
        config: &Config,
        now: Instant,
        id: Id,
        outcome: &Outcome,
        wire: &mut Wire,
        changes: &mut Changes,
    ) {
        let Some((question, settings)) = self.polling.flights.remove(&id).zip(config.machines.as_deref())
        else {
            return;
        };
        let Some(asking) =
            self.polling.questions.get_mut(&question).filter(|asking| asking.flight == Some(id))
        else {
            return;
        };
        let is_search = matches!(question, Question::Machine(_));
        let counts = outcome.as_ref().is_err_and(|failure| !is_search || *failure == Failure::NotFound);
        let (since, failures) = asking.failures.unwrap_or((now, 0));
        let failures = if counts { failures.saturating_add(1) } else { 0 };
        let not_before = now + pause(settings, &question, outcome, now - since);
        let sent = asking.sent;
        *asking = Asking { flight: None, sent, not_before, failures: counts.then_some((since, failures)) };
        match (question, outcome) {
            (Question::Guest(id), _) => self.hear(now, &id, outcome.as_deref().ok()),
            (Question::Types, Ok(answer)) => {
                self.catalogue.set(Catalogue::deserialize(&**answer).ok().map(Arc::new), changes);
                self.polling.questions.remove(&Question::Types);
            }
            (Question::Listing, Ok(answer)) => {
                Vec::deserialize(&**answer)
                    .into_iter()
                    .for_each(|machines| self.take_listing(config, now, sent, machines));
            }
            (Question::Machine(id), Ok(answer)) => {
                self.polling.questions.remove(&Question::Machine(id));
                Machine::deserialize(&**answer)
                    .into_iter()
                    .for_each(|machine| self.file(config, now, machine, false));
            }
            (Question::Machine(id), Err(_)) if failures >= DENIALS && sent - since >= settings.settle => {
                self.polling.questions.remove(&Question::Machine(id.clone()));
                if self.get(&id).is_none() {
                    self.file(config, now, Machine::absent(&id), false);
                }
                self.raise(now, &id, State::Gone);
                self.entries.entry(id).and_modify(|entry| entry.denied = true);
            }
            (Question::Machine(_), Err(_)) => {}
            (question, Err(failure)) => {
                self.polling.hurry();
                let what = if question == Question::Types { "types of machine" } else { "machines" };
                let level =
                    if failures >= 2 && failures.is_power_of_two() { Level::Warning } else { Level::Debug };
                wire.log(level, format!("cannot list the {what}: {failure}"));
            }
        }
    }

    fn take_listing(&mut self, config: &Config, now: Instant, asked: Instant, machines: Vec<Machine>) {
        let live = self.entries().filter(|entry| entry.machine.state != State::Gone);
        let mut missing: BTreeSet<Arc<str>> = live.map(|entry| entry.id().clone()).collect();
        for machine in machines.into_iter().filter(|machine| machine.is(config)) {
            missing.remove(&machine.id);
            self.polling.questions.remove(&Question::Machine(machine.id.clone()));
            self.file(config, now, machine, true);
        }
        for id in missing {
            self.polling.questions.entry(Question::Machine(id)).or_default();
        }
        (self.listed, self.listed_at) = (true, asked);
        let settle = config.machines.as_ref().map_or(Duration::ZERO, |settings| settings.settle);
        self.has_settled |=
            self.sent.extract_if(.., |_, (at, _)| asked - *at >= TIMEOUT + settle).count() > 0;
        if self.entries().any(is_changing) {
            self.polling.hurry();
        }
    }
}

/// Before the same question is asked again, when it has been `failing` for so long.
fn pause(settings: &Settings, question: &Question, outcome: &Outcome, failing: Duration) -> Duration {
    let growing = (settings.pace + failing / 8).min(LONGEST_PAUSE);
    match (question, outcome) {
        // A guest holds its answer until it has news, and one that does not must not make us spin.
        (Question::Guest(_), Ok(_)) => Duration::from_millis(20),
        (_, Ok(_)) => settings.pace,
        (_, Err(Failure::Throttled(asked))) => (4 * growing).max(*asked),
        (_, Err(_)) => growing,
    }
}
