//! Carries a plan out, one pass after another.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::plan::{Plan, Seen, Step};
use crate::api::{Core, Failure, Id, Input, Instant, Lane, Level, Output, Request, Verb, fingerprint};
use crate::engine::{TIMEOUT, Wire};

const MOST_IN_FLIGHT: usize = 8;
const STOPPED: &str = "stopped before the end";
const PAUSE: Duration = Duration::from_secs(1);
/// A server refuses some writes for a moment, as in a namespace that is being set up.
const MOST_REFUSALS: u32 = 5;

#[derive(Clone, Hash)]
pub struct Executor<P: Plan> {
    plan: P,
    /// How long it goes on without progress, and what the operator is to do then.
    limit: Option<(Duration, String)>,
    progressed: Option<Instant>,
    /// The writes that have succeeded. One that someone undoes is no progress when it is made again.
    done: BTreeSet<u64>,
    wire: Wire,
    seen: Seen,
    queue: VecDeque<Request>,
    flights: BTreeMap<Id, Request>,
    not_before: Instant,

    /// The last lines about a step and about a failure, so that neither is repeated.
    said: [String; 2],
    /// How many passes in a row have had a write refused, and whether this one has.
    refusals: (u32, bool),
    outcome: Option<Result<P::Outcome, String>>,
}

impl<P: Plan> Executor<P> {
    pub fn new(plan: P) -> Self {
        let (limit, progressed, done, wire, seen, queue, flights, not_before, said, refusals, outcome) =
            Default::default();
        Self {
            plan,
            limit,
            progressed,
            done,
            wire,
            seen,
            queue,
            flights,
            not_before,
            said,
            refusals,
            outcome,
        }
    }

    pub fn within(self, limit: Duration, remedy: &str) -> Self {
        Self { limit: Some((limit, remedy.into())), ..self }
    }

    pub fn outcome(&self) -> Option<&Result<P::Outcome, String>> {
        self.outcome.as_ref()
    }

    pub fn end(self) -> Result<P::Outcome, String> {
        self.outcome.unwrap_or(Err(STOPPED.into()))
    }

    fn say(&mut self, about_failure: bool, line: String) {
        let said = &mut self.said[usize::from(about_failure)];
        if *said != line && !line.is_empty() {
            said.clone_from(&line);
            self.wire.log(Level::Info, line);
        }
    }

    fn advance(&mut self, now: Instant) {
        let waited = now - *self.progressed.get_or_insert(now);
        self.seen.waited = waited;
        let step = match self.plan.next(&self.seen) {
            Ok(outcome) => return self.outcome = Some(Ok(outcome)),
            Err(step) => step,
        };
        // An operator who will not wait still wants the writes made.
        let (doing, least) =
            if matches!(step, Step::Wait(_)) { ("waiting for ", Duration::ZERO) } else { ("", 10 * PAUSE) };
        if let (Some((limit, remedy)), Step::Wait(what) | Step::Write(what, _)) = (&self.limit, &step)
            && waited >= least.max(*limit)
        {
            let what = match &step {
                Step::Write(_, requests) if what.is_empty() => {
                    requests.iter().map(|it| format!("trying to {it}")).take(1).collect()
                }
                _ => what.clone(),
            };
            let cause = if self.said[1].is_empty() { String::new() } else { format!(" ({})", self.said[1]) };
            return self.outcome =
                Some(Err(format!("gave up after {}s of {doing}{what}{cause}; {remedy}", limit.as_secs())));
        }
        if !matches!(step, Step::Read(_)) {
            self.seen.begin_pass();
            self.refusals = (if self.refusals.1 { self.refusals.0 + 1 } else { 0 }, false);
        }
        match step {
            Step::Read(request) => self.queue.push_back(*request),
            Step::Write(doing, requests) => {
                self.say(false, doing);
                self.queue.extend(requests);
            }
            Step::Wait(what) => {
                // What is soon over is not mentioned, and not slept through.
                if waited >= PAUSE {
                    self.say(false, format!("waiting for {what}"));
                }
                self.not_before = now + waited.clamp(PAUSE / 4, PAUSE);
            }
            Step::Refuse(why) => self.outcome = Some(Err(why)),
        }
    }

    fn failed(&mut self, now: Instant, request: &Request, failure: &Failure) {
        let line = match failure {
            Failure::NotFound | Failure::Conflict | Failure::AlreadyExists => {
                return self.not_before = self.not_before.max(now + PAUSE / 10);
            }
            Failure::Throttled(_) if matches!(request.verb, Verb::Evict(_)) => {
                "waiting for a PodDisruptionBudget to allow more evictions".into()
            }
            _ => format!("cannot {request}: {failure}"),
        };
        self.not_before = now + PAUSE;
        self.refusals.1 |= matches!(failure, Failure::Refused(_) | Failure::Unauthorized);
        if self.refusals.1 && self.refusals.0 >= MOST_REFUSALS {
            self.outcome = Some(Err(line));
        } else {
            self.say(true, line);
        }
    }
}

impl<P: Plan> Core for Executor<P> {
    fn handle(&mut self, now: Instant, input: Input) {
        match input {
            Input::Reply { id, outcome, date } => {
                let Some(request) = self.flights.remove(&id) else { return };

                match outcome {
                    _ if request.verb.is_read() => self.seen.add(&request, outcome, date),
                    Err(failure) => self.failed(now, &request, &failure),
                    Ok(_) => {
                        self.seen.written.insert((request.side, request.kind, request.key.clone()));
                        if self.done.insert(fingerprint(&(&self.said[0], request.kind, &request.key))) {
                            (self.progressed, self.said[1]) = (Some(now), String::new());
                        } else {
                            self.not_before = self.not_before.max(now + PAUSE / 4);
                        }
                    }
                }
            }
            Input::Stop => drop(self.outcome.get_or_insert(Err(STOPPED.into()))),
            Input::Watch { .. } => {}
        }
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        if self.outcome.is_none()
            && self.queue.is_empty()
            && self.flights.is_empty()
            && self.not_before <= now
        {
            self.advance(now);
        }
        while self.outcome.is_none()
            && self.flights.len() < MOST_IN_FLIGHT
            && let Some(request) = self.queue.pop_front()
        {
            self.flights.insert(self.wire.send(request.clone(), Lane::Work, TIMEOUT), request);
        }
        std::mem::take(&mut self.wire.outputs)
    }

    fn deadline(&self) -> Instant {
        if self.outcome.is_none() && self.flights.is_empty() { self.not_before } else { Instant::NEVER }
    }

    fn stopped(&self) -> bool {
        self.outcome.is_some()
    }
}
