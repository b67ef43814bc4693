//! The limiter: the remote owner's admission webhook, which holds all of a peering's namespaces to one cap.
//!
//! A watch shows a write only after it has been admitted. So each grant is stored in a ledger before it is answered,
//! and counts until the watch has caught up. The ledger is written at the version that was read, and the cluster is
//! listed after that read. So neither a restart nor a second limiter can grant the same room again.

mod cap;
mod ledger;
pub mod review;
mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use cap::Cap;
use ledger::Ledger;
use review::Growth;
use serde_json::Value;
use usage::Usage;

use crate::api::{
    Core, Failure, Id, Input, Instant, Json, Key, Kind, Lane, Level, Meta, Outcome, Output, Request, Side,
    WatchEvent,
};
use crate::config::Config;
use crate::engine::{TIMEOUT, Update, Wire};
use crate::naming::installed;

/// Less than the webhook's timeoutSeconds, so that the caller is told why.
const PATIENCE: Duration = Duration::from_secs(8);
const RETRY: Duration = Duration::from_secs(1);
const MOST_CHECKS: usize = 8;

/// A review that has no answer yet.
struct Case {
    review: Arc<str>,
    /// The whole request, since a conflict has it judged again.
    request: Value,
    until: Instant,
}

enum Step {
    /// The ledger must be read, but not before this.
    Unread(Instant),
    Reading(Id),
    Idle,
    /// These are admitted if the write succeeds.
    Writing(Id, Vec<Case>),
}

pub struct Limiter {
    config: Config,
    cap: Cap,
    wire: Wire,
    /// Nothing until the ledger has been read.
    books: Option<(Ledger, Usage)>,
    step: Step,
    waiting: Vec<Case>,
    /// Consistent reads of the objects of overdue grants.
    checks: BTreeMap<Id, Arc<str>>,
    answers: Vec<(Arc<str>, Value)>,
    stopping: bool,
}

impl Limiter {
    pub fn new(node: &str, home_id: &str, cap: Cap) -> Self {
        let (wire, waiting, checks, answers) = Default::default();
        let (config, step) = (Config::new(node, home_id), Step::Unread(Instant::default()));
        Self { config, cap, wire, books: None, step, waiting, checks, answers, stopping: false }
    }

    /// The name of its ValidatingWebhookConfiguration.
    pub fn webhook(&self) -> String {
        format!("{}-limiter", installed::remote_name(&self.config))
    }

    pub fn is_ready(&self) -> bool {
        self.books.as_ref().is_some_and(|(_, usage)| usage.is_loaded())
    }

    /// Takes an AdmissionReview, and returns the UID under which [`Limiter::answers`] will give its answer.
    pub fn ask(&mut self, now: Instant, mut review: Value) -> Arc<str> {
        let request = review.remove("request");
        let review: Arc<str> = request["uid"].text().into();
        self.waiting.push(Case { review: review.clone(), request, until: now + PATIENCE });
        review
    }

    /// Call this after [`Core::poll`].
    pub fn answers(&mut self) -> Vec<(Arc<str>, Value)> {
        std::mem::take(&mut self.answers)
    }

    fn answer(&mut self, case: Case, verdict: Result<(), String>) {
        let answer = review::answer(&case.review, verdict);
        self.answers.push((case.review, answer));
    }

    /// Answers what needs no write of the ledger, and makes one write for all that is granted.
    fn judge(&mut self, now: Instant) {
        let is_able = matches!(self.step, Step::Idle) && self.is_ready();
        let books = self.books.as_ref().filter(|_| is_able && !self.waiting.is_empty());
        let mut counted = books.map(|(ledger, usage)| {
            let grants = ledger.grants.values().map(|(grant, _)| grant);
            (usage, usage.tally(grants), Ledger::MOST.saturating_sub(ledger.grants.len()))
        });
        let (mut verdicts, mut granted) = (Vec::new(), Vec::new());
        for case in std::mem::take(&mut self.waiting) {
            let verdict = match (Growth::read(&self.cap, &case.request), &mut counted) {
                (Err(why), _) => Err(why),
                (Ok(None), _) => Ok(()),
                _ if case.until <= now => {
                    Err("the remote's limiter cannot tell yet what this home takes".into())
                }
                (Ok(Some(Growth { grant, old, is_dry_run })), Some((usage, tally, places)))
                    if usage.covers(&grant.slot.key.namespace) && granted.len() < *places =>
                {
                    match self.cap.objection([&old, &grant.charge, &tally.more(&grant), &tally.used]) {
                        None if !is_dry_run => {
                            tally.add(&grant);
                            granted.push((case, grant));
                            continue;
                        }
                        objection => objection.map_or(Ok(()), Err),
                    }
                }
                _ => {
                    self.waiting.push(case);
                    continue;
                }
            };
            verdicts.push((case, verdict));
        }
        verdicts.into_iter().for_each(|(case, verdict)| self.answer(case, verdict));
        let Some((ledger, _)) = self.books.as_mut().filter(|_| !granted.is_empty()) else { return };
        let mut cases = Vec::new();
        for (case, grant) in granted {
            ledger.add(now, case.review.clone(), grant);
            cases.push(case);
        }
        self.step = Step::Writing(self.wire.send(ledger.write(), Lane::Work, TIMEOUT), cases);
    }

    fn was_read(&mut self, now: Instant, outcome: Outcome) {
        let object = match outcome {
            Ok(object) => object,
            Err(failure) => {
                self.wire.log(Level::Warning, format!("cannot read ConfigMap limiter: {failure}"));
                self.step = Step::Unread(now + RETRY);
                return;
            }
        };
        // Another limiter leaves out of the ledger what its own watches have shown, and ours may be behind those.
        if self.books.as_ref().is_none_or(|(ledger, _)| ledger.meta != Meta::read(&object)) {
            self.books = Some((Ledger::read(now, &object), Usage::new()));
            self.checks.clear();
        }
        self.step = Step::Idle;
    }

    fn was_written(&mut self, now: Instant, cases: Vec<Case>, outcome: Outcome) {
        let Some((ledger, _)) = &mut self.books else { return };
        match outcome {
            Ok(object) => {
                ledger.meta = Meta::read(&object);
                cases.into_iter().for_each(|case| self.answer(case, Ok(())));
            }
            Err(failure) => {
                cases.iter().for_each(|case| drop(ledger.grants.remove(&case.review)));
                self.waiting.splice(..0, cases);
                let is_race = failure == Failure::Conflict;
                self.step = Step::Unread(if is_race { now } else { now + RETRY });
                let level = if is_race { Level::Info } else { Level::Warning };
                self.wire.log(level, format!("cannot write ConfigMap limiter: {failure}"));
            }
        }
    }

    /// A later stage of admission may have refused a write. Only a consistent read shows that it never landed.
    fn check_overdue(&mut self, now: Instant) {
        let Some((ledger, _)) = &self.books else { return };
        for (review, (grant, _)) in ledger.grants.iter().filter(|(_, (_, due))| *due <= now) {
            if self.checks.len() < MOST_CHECKS && !self.checks.values().any(|it| it == review) {
                let read = Request::get(Side::Remote, grant.slot.kind, &grant.slot.key);
                self.checks.insert(self.wire.send(read, Lane::Work, TIMEOUT), review.clone());
            }
        }
    }

    fn was_checked(&mut self, now: Instant, review: &Arc<str>, outcome: Outcome) {
        let Some((ledger, _)) = &mut self.books else { return };
        let Some((grant, due)) = ledger.grants.get_mut(review) else { return };
        *due = now + PATIENCE;
        if outcome.map_or_else(|why| why == Failure::NotFound, |it| !grant.is_behind(&Meta::read(&it))) {
            ledger.grants.remove(review);
        }
    }

    fn file_notices(&mut self) {
        let Some((_, usage)) = &mut self.books else { return };
        while let Some(notice) = usage.remote.notices.pop_front() {
            usage.file(&self.config, &self.cap, notice.kind, notice.update());
        }
    }
}

impl Core for Limiter {
    fn handle(&mut self, now: Instant, input: Input) {
        match input {
            Input::Reply { id, outcome, .. } => match std::mem::replace(&mut self.step, Step::Idle) {
                Step::Reading(sent) if sent == id => self.was_read(now, outcome),
                Step::Writing(sent, cases) if sent == id => self.was_written(now, cases, outcome),
                step => {
                    self.step = step;
                    if let Some(review) = self.checks.remove(&id) {
                        self.was_checked(now, &review, outcome);
                    } else if let Some((_, usage)) = &mut self.books {
                        usage.remote.probe_reply(now, id, &outcome, &mut self.wire);
                    }
                }
            },
            Input::Watch { id, event } => {
                if let Some((ledger, usage)) = &mut self.books
                    && let Some((kind, namespace)) = usage.remote.watch_event(now, id, &event, &mut self.wire)
                    && let Some(update) = Update::of(&event, &namespace)
                {
                    usage.file(&self.config, &self.cap, kind, update);
                    if let WatchEvent::Removed(object) = &event {
                        let uid = object["metadata"]["uid"].text();
                        ledger.grants.retain(|_, (grant, _)| *grant.uid != *uid);
                    }
                }
            }
            Input::Stop => self.stopping = true,
        }
        self.file_notices();
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        if matches!(self.step, Step::Unread(at) if at <= now) {
            let key = Key::new(installed::remote_name(&self.config), "limiter");
            let read = Request::get(Side::Remote, Kind::ConfigMap, &key);
            self.step = Step::Reading(self.wire.send(read, Lane::Work, TIMEOUT));
        }
        if let Some((ledger, usage)) = &mut self.books {
            usage.remote.poll(now, &mut self.wire);
            if usage.is_loaded() {
                ledger.grants.retain(|_, (grant, _)| !usage.shows(grant));
            }
        }
        self.file_notices();
        self.check_overdue(now);
        self.judge(now);
        std::mem::take(&mut self.wire.outputs)
    }

    /// Probes come often enough for the overdue grants.
    fn deadline(&self) -> Instant {
        let read = if let Step::Unread(at) = self.step { at } else { Instant::NEVER };
        let watches = self.books.iter().map(|(_, usage)| usage.remote.deadline());
        self.waiting.iter().map(|case| case.until).chain(watches).fold(read, Instant::min)
    }

    fn stopped(&self) -> bool {
        self.stopping
    }
}
