//! The view of a remote that is a fleet of machines. A driver's answers may be late and incomplete, so knowledge only
//! grows: a state never goes back, and no machine is forgotten for missing from a listing.

pub mod catalogue;
mod disk;
mod entry;
mod machine;
pub mod plan;
mod polling;
mod room;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use catalogue::{Catalogue, Wish};
pub use disk::*;
pub use entry::*;
pub use machine::*;
use polling::Polling;
pub use room::Room;
use serde::Deserialize;
use serde_json::Value;
pub use summary::*;

use super::{HomePod, Supply, World};
use crate::api::{Action, Failure, Instant, Key, Kind, Outcome, Request, Shape, Verb, marks};
use crate::config::{Config, Settings};
use crate::engine::{Answered, Changes, Flow, Halt, Table, Topic, Turn, Var};
use crate::guest::protocol::{Report, pod_of};

/// All that a decision may read whose remote is a fleet.
#[derive(Clone, Copy)]
pub struct OnFleet<'a> {
    pub world: World<'a>,
    pub fleet: &'a Fleet,
    pub settings: &'a Settings,
}

impl<'a> Deref for OnFleet<'a> {
    type Target = World<'a>;
    fn deref(&self) -> &World<'a> {
        &self.world
    }
}

impl OnFleet<'_> {
    /// Whether there has been a listing that would show all that happened before the turns that came by with `tag`.
    pub fn has_caught_up(&self, turn: &mut Turn, tag: &impl Hash) -> bool {
        let has = turn.held_for(tag, self.settings.settle + (turn.now - self.fleet.listed_at));
        if !has {
            // A listing with no news wakes nobody.
            turn.wake_at(turn.now + Duration::from_secs(1));
        }
        has
    }

    /// The shapes of machine that would do for a pod, or why none would.
    pub fn suiting(&self, pod: &HomePod) -> Flow<Result<Vec<Shape>, String>> {
        let catalogue = self.fleet.catalogue()?;
        Ok(Wish::of(pod).and_then(|wish| catalogue.suiting(self.settings, &wish)))
    }
}

/// How long a machine that is gone is remembered. No listing lags so far.
const REMEMBER: Duration = Duration::from_secs(600);

#[derive(Clone, Default, Hash)]
pub struct Fleet {
    entries: BTreeMap<Arc<str>, Entry>,
    /// Whether there has been a listing since the last doubt.
    listed: bool,
    pub listed_at: Instant,
    catalogue: Var<Option<Arc<Catalogue>>>,
    polling: Polling,
    /// The tokens of launches that may yet show a machine, when each was last sent, and its type.
    sent: BTreeMap<Arc<str>, (Instant, String)>,
    /// The machines of which there is news, for [`Fleet::take_news`].
    changed: BTreeSet<Arc<str>>,
    /// Whether one of those launches has since left `sent`.
    has_settled: bool,
    /// By home pod, whether its guest can be given all that it is to hold.
    pub deliveries: Table<Key, Supply>,
    /// Likewise, whether its machine has its disks.
    pub mounts: Table<Key, Supply>,
}

#[derive(Hash)]
enum About<'a> {
    Machine(&'a str),
    All,
}

impl Fleet {
    pub fn get(&self, id: &str) -> Option<&Entry> {
        Topic::of(&About::Machine(id)).read();
        self.entries.get(id)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        Topic::of(&About::All).read();
        self.entries.values()
    }

    /// The machines that have changed, come or gone since the last call.
    pub fn take_news(&mut self, changes: &mut Changes) -> BTreeSet<Arc<str>> {
        let topics = self.changed.iter().flat_map(|id| [About::Machine(id), About::All]);
        topics
            .chain(std::mem::take(&mut self.has_settled).then_some(About::All))
            .for_each(|about| changes.touch(Topic::of(&about)));
        std::mem::take(&mut self.changed)
    }

    pub fn is_listed(&self) -> bool {
        self.listed
    }

    pub fn catalogue(&self) -> Flow<&Catalogue> {
        self.catalogue.get().as_deref().ok_or(Halt::Wait)
    }

    pub fn launched(&self, token: &str) -> Option<&Entry> {
        self.entries().find(|entry| entry.machine.tag(marks::LAUNCH) == token)
    }

    pub fn note_sent(&mut self, now: Instant, request: &Request) {
        if request.kind == Kind::Machine && matches!(request.verb, Verb::Create(_)) {
            self.sent.insert(request.key.name.clone(), (now, Launch::kind_in(request).into()));
        }
    }

    /// Files the reply to a decision's request.
    pub fn learn(&mut self, config: &Config, now: Instant, answered: &Answered, outcome: &Outcome) {
        let name = &answered.name;
        match (answered.kind, outcome) {
            (Kind::Guest, Ok(report)) => {
                let guest = Some(Key::new(answered.namespace.clone(), name.clone()));
                let entry = self.entries().find(|entry| entry.is_powered() && entry.machine.guest() == guest);
                entry.map(|entry| entry.id().clone()).inspect(|id| self.hear(now, id, Some(report)));
            }
            (Kind::Machine, Ok(machine)) if answered.action == Action::Create => {
                Machine::deserialize(&**machine)
                    .into_iter()
                    .for_each(|machine| self.file(config, now, machine, false));
            }
            (Kind::Machine, Ok(_)) if !answered.is_object() => self.raise(now, name, State::Terminating),
            (Kind::Machine, Err(Failure::Refused(_))) if answered.action == Action::Create => {
                self.has_settled |= self.sent.remove(name).is_some()
            }
            _ => {}
        }
        if answered.kind == Kind::Machine {
            self.polling.hurry();
        }
    }

    fn file(&mut self, config: &Config, now: Instant, mut machine: Machine, listed: bool) {
        let (id, estranged) = (machine.id.clone(), !machine.is(config));
        self.has_settled |= self.sent.remove(machine.tag(marks::LAUNCH)).is_some();
        // One that turns up after all must not run on unseen.
        let Some(entry) = self.entries.get_mut(&id).filter(|entry| !entry.denied) else {
            self.changed.insert(id.clone());
            let new = Entry {
                machine,
                listed,
                estranged,
                denied: false,
                report: None,
                answers: false,
                blind_since: Some(now),
                silent: false,
                since: now,
            };
            self.entries.insert(id, new);
            return;
        };
        let old = &entry.machine;
        let is_listing = listed;
        let is_behind = entry.is_tagged() && pod_of(&machine.tags).is_none();
        let listed = (listed && !is_behind) || (entry.listed && (is_behind || old.tags == machine.tags));
        if estranged || is_behind {
            machine.tags = old.tags.clone();
        }
        machine.state = machine.state.max(old.state);
        machine.addresses = old.addresses.or(machine.addresses);
        machine.interrupted |= old.interrupted;
        // Only a listing has notices. One that has been acted on still says why the pod stopped.
        let is_stopped = entry.report.as_ref().is_some_and(|report| report.stop.is_some());
        if !is_listing || is_stopped {
            machine.notice = old.notice.or(machine.notice);
        }
        if (&machine, listed, estranged) != (old, entry.listed, entry.estranged) {
            entry.since = if machine.state == old.state { entry.since } else { now };
            (entry.machine, entry.listed, entry.estranged) = (machine, listed, estranged);
            self.changed.insert(id);
        }
    }

    fn raise(&mut self, now: Instant, id: &Arc<str>, state: State) {
        if let Some(entry) = self.entries.get_mut(id).filter(|entry| entry.machine.state < state) {
            (entry.machine.state, entry.since) = (state, now);
            self.changed.insert(id.clone());
        }
    }

    /// Takes a guest's answer, or its failure to give one.
    fn hear(&mut self, now: Instant, id: &Arc<str>, answer: Option<&Value>) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        let report = answer.and_then(|answer| Report::deserialize(answer).ok());
        let mut is_news = std::mem::replace(&mut entry.answers, report.is_some()) != report.is_some();
        if let Some(report) =
            report.filter(|new| entry.report.as_ref().is_none_or(|old| old.sequence < new.sequence))
        {
            (entry.report, is_news) = (Some(Arc::new(report)), true);
        }
        if entry.answers
            && entry.report.as_ref().is_some_and(|report| !report.started || report.status.is_some())
        {
            (entry.blind_since, entry.silent) = (None, false);
        } else {
            entry.blind_since.get_or_insert(now);
        }
        if is_news {
            self.changed.insert(id.clone());
            // Only the driver can say whether a machine that fell silent has lost its power.
            if !entry.answers {
                self.polling.hurry();
            }
        }
    }

    /// `named` holds the IDs and tokens that home's records still speak of.
    pub fn forget_old(&mut self, now: Instant, named: &BTreeSet<Arc<str>>) {
        let old = self.entries.extract_if(.., |id, entry| {
            (entry.machine.state == State::Gone || entry.estranged)
                && now - entry.since >= REMEMBER
                && !named.contains(id)
                && !named.contains(entry.machine.tag(marks::LAUNCH))
        });
        self.changed.extend(old.map(|(id, _)| id));
        self.polling.keep(|id| named.contains(id) || self.entries.contains_key(id));
    }
}

#[cfg(test)]
impl Fleet {
    /// With one machine, of whose entry `facts` has the machine, the report and the flags.
    pub fn holding(facts: &serde_json::Value) -> Self {
        let [estranged, answers, silent] = ["estranged", "answers", "silent"].map(|flag| facts[flag] == true);
        let machine: Machine = serde_json::from_value(facts["machine"].clone()).unwrap();
        let (report, since) = (serde_json::from_value(facts["report"].clone()).unwrap(), Instant(0));
        let entry = Entry {
            machine,
            listed: true,
            estranged,
            denied: false,
            report,
            answers,
            blind_since: None,
            silent,
            since,
        };
        let listed_at = Instant(facts["listed"].as_u64().or(facts["seconds"].as_u64()).unwrap_or(0) * 1000);
        Self { entries: [(entry.id().clone(), entry)].into(), listed_at, ..Self::default() }
    }
}
