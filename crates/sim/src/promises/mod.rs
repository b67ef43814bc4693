//! What really happened, and the checkers of the safety promises.
//!
//! They read raw objects and share no logic with the core. A request can land long after it was
//! decided, so evidence counts if it has *ever* held.

pub mod copies;
pub mod secrets;
pub mod unpeering;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use copies::CopyFacts;
use holdfast_core::Config;
use holdfast_core::api::{Instant, Json, Key, Kind, Side, marks};
use holdfast_core::config::OnPartition;
use secrets::SecretFacts;
use serde_json::Value;
use unpeering::UnpeeringFacts;

use crate::names::{KEEPER, NODE, RELAYS};
use crate::objects::{has_mark, is_final, is_gated, is_ours, is_terminating, mark, pod_of, recorded, uid};
use crate::server::{Commit, Objects};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Promise {
    NoUnwarrantedDelete,
    NoFalseVerdict,
    AtMostOnce,
    NoEarlyRelease,
    OwnObjectsOnly,
    TeardownNeedsOnlyIdentity,
    Convergence,
    OneWritableCopy,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Violation {
    pub promise: Promise,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.promise, self.what)
    }
}

fn node_needed_by(pod: &Value) -> Option<String> {
    (!is_final(pod) && !crate::objects::is_daemon(pod)).then(|| pod["spec"]["nodeName"].text().into())
}

fn is_out_of_service(node: &Value) -> bool {
    !node["spec"]["taints"].item("key", "node.kubernetes.io/out-of-service").is_null()
}

fn is_leaving(twin: &Value) -> bool {
    is_final(twin)
        || is_terminating(twin)
        || has_mark(twin, marks::RELEASED)
        || mark(twin, marks::VERDICT) == "delete"
}

#[derive(Clone, Default, Hash)]
struct PodFacts {
    name: Key,
    /// Its Node, for as long as it needs that.
    node: Option<String>,
    run_once: bool,
    stateful: bool,
    may_fail_over: bool,
    recorded: String,
    terminating: bool,
    was_terminating: bool,
    was_final: bool,
    missing_since: Option<Instant>,
    /// It was missing while an agent saw it go, or another pod took its name.
    was_surely_gone: bool,
    /// It was missing for a whole quarantine, and then too few others were for the brake to hold.
    was_quarantined: bool,
    /// The operator has said that its twin does not matter: it was terminating on a node that was out of service, or its remote was abandoned.
    was_given_up: bool,
    /// The remote was restored after its deletion had begun, and may have forgotten that.
    was_forgotten: bool,
    /// A restore or a user has erased which twin it had.
    amnesia: bool,
    /// Whether its record names a machine that is being sought, and whether such a record was ever erased.
    seeking: bool,
    lost_attempt: bool,
    released: bool,
}

#[derive(Clone, Default, Hash)]
struct TwinFacts {
    pod: String,
    place: Arc<str>,
    exists: bool,
    gated: bool,
    started: bool,
    running: bool,
    by_keeper: bool,
    /// It appeared after its pod's deletion began, by a request that nobody could call back.
    late: bool,
    marked_released: bool,
    /// It has ended, or something has been decided about it.
    is_leaving: bool,
    was_over: bool,
    succeeded: bool,
    expired: bool,
    was_surplus: bool,
    /// It is a machine that fell silent while only its guest knew whose it was.
    was_unheard: bool,
}

#[derive(Clone, Default, Hash)]
pub struct Truth {
    pods: BTreeMap<String, PodFacts>,
    twins: BTreeMap<String, TwinFacts>,
    out_of_service: bool,
    /// The remote namespaces in which a twin has ever outlived its pod.
    sheltering: BTreeSet<Arc<str>>,
    pub(crate) secrets: SecretFacts,
    pub(crate) copies: CopyFacts,
    pub unpeering: UnpeeringFacts,
    /// When a core last wrote, heartbeats and Events aside.
    pub last_write: Instant,
    pub violation: Option<Violation>,
}

impl Truth {
    pub fn broken(&mut self, promise: Promise, what: String) {
        self.violation.get_or_insert(Violation { promise, what });
    }

    pub fn starts(&self) -> usize {
        self.twins.values().filter(|twin| twin.started).count()
    }

    pub fn witnessed(&mut self, pod: &Value) {
        self.pods.entry(uid(pod).into()).or_default().was_surely_gone = true;
    }

    /// A request to this machine's guest has got no answer.
    pub fn unheard(&mut self, machine: &str) {
        self.twins.get_mut(machine).into_iter().for_each(|twin| twin.was_unheard = true);
    }

    /// Learns from one change, and checks it if the core in `seat` made it.
    pub fn observe(
        &mut self,
        now: Instant,
        config: &Config,
        side: Side,
        seat: Option<usize>,
        commit: &Commit,
    ) {
        let after = &*commit.after;
        if seat.is_some_and(|seat| RELAYS.contains(&seat)) {
            let labels = &commit.before.as_deref().unwrap_or(after)["metadata"]["labels"];
            if labels[marks::RELAY].is_null() && labels[marks::STAND_IN].is_null() {
                self.broken(Promise::OwnObjectsOnly, format!("a relay has written {}", commit.key));
            }
            return;
        }
        self.note_quarantines(now, config);
        if self.unpeering.abandons(seat) && (side, commit.kind) == (Side::Home, Kind::Pod) {
            self.pods.entry(uid(after).into()).or_default().was_given_up = true;
        }
        let begins_to_end = |before: &Value| is_terminating(after) != is_terminating(before);
        let unwarranted = |why: &'static str| (Promise::NoUnwarrantedDelete, why);
        let verdict = match (side, commit.kind, commit.before.as_deref().filter(|_| seat.is_some())) {
            (Side::Remote, _, Some(before)) if seat != Some(KEEPER) && !is_ours(config, before) => {
                Err((Promise::OwnObjectsOnly, "it is not this agent's"))
            }
            (Side::Remote, Kind::Pod, Some(before)) if commit.removed || begins_to_end(before) => {
                self.no_unwarranted_delete(config, before).map_err(unwarranted)
            }
            (Side::Remote, Kind::Secret, Some(before)) if commit.removed => {
                self.secrets.may_delete(before).map_err(unwarranted)
            }
            (Side::Home, Kind::Pod, Some(before))
                if (commit.removed && is_terminating(before))
                    || (self.unpeering.is_handed(uid(before)) && is_terminating(after)) =>
            {
                self.no_early_release(before).map_err(|why| (Promise::NoEarlyRelease, why))
            }
            (Side::Home, Kind::Pod, Some(before)) if begins_to_end(before) => {
                let allowed =
                    self.pods.get(uid(before)).is_some_and(|pod| pod.may_fail_over || pod.was_given_up);
                if allowed { Ok(()) } else { Err(unwarranted("it was evicted although it is to be held")) }
            }
            (Side::Home, Kind::Pod, Some(before)) => {
                self.no_false_verdict(before, after).map_err(|why| (Promise::NoFalseVerdict, why))
            }
            (Side::Home, Kind::Node, Some(before))
                if commit.removed && is_terminating(before) && *commit.key.name != *NODE =>
            {
                let is_needed = self.pods.values().any(|pod| pod.node.as_deref() == Some(&*commit.key.name));
                if is_needed { Err(unwarranted("Kubernetes will collect its pods")) } else { Ok(()) }
            }
            (Side::Home, kind, Some(before))
                if !matches!(kind, Kind::Volume | Kind::RoleBinding)
                    && (commit.removed || begins_to_end(before)) =>
            {
                Err(unwarranted("it is home's own"))
            }
            _ => Ok(()),
        };
        let copied = self.copies.observe(side, seat.is_some(), commit).map_err(unwarranted);
        let by_mode = self.unpeering.judge(config, side, seat, commit);
        if let Err((promise, why)) = by_mode.unwrap_or(verdict.and(copied)) {
            let what = format!("{side} {} {} ({}): {why}", commit.kind.name(), commit.key, uid(after));
            self.broken(promise, what);
        }
        match (side, commit.kind) {
            (Side::Home, Kind::Pod) => self.learn_pod(now, config, seat, commit),
            (Side::Remote, Kind::Pod) if is_ours(config, after) => self.learn_twin(seat, commit),
            (Side::Remote, Kind::Pod) => self.learn_handover(commit),
            (Side::Home, Kind::Node) if *commit.key.name == *NODE => {
                self.out_of_service = is_out_of_service(after) && !commit.removed
            }
            _ => {}
        }
        self.note_given_up();
    }

    fn note_given_up(&mut self) {
        self.pods.values_mut().for_each(|pod| pod.was_given_up |= pod.terminating && self.out_of_service);
    }

    /// Nothing has changed since the last call, so what holds now has held since.
    fn note_quarantines(&mut self, now: Instant, config: &Config) {
        let twins = || self.twins.values().filter(|twin| twin.exists);
        let is_unexplained = |pod: &PodFacts| pod.missing_since.is_some() && !pod.was_surely_gone;
        let found =
            twins().filter(|twin| !twin.is_leaving && self.pods.get(&twin.pod).is_some_and(is_unexplained));
        if found.count() <= if config.tenant { 0 } else { (twins().count() / 5).max(10) } {
            for pod in self.pods.values_mut() {
                pod.was_quarantined |=
                    pod.missing_since.is_some_and(|since| now - since >= config.quarantine);
            }
        }
    }

    fn twins_of<'a>(&'a self, pod: &'a str) -> impl Iterator<Item = (&'a String, &'a TwinFacts)> {
        self.twins.iter().filter(move |(_, twin)| twin.pod == pod)
    }

    fn no_unwarranted_delete(&self, config: &Config, twin: &Value) -> Result<(), &'static str> {
        let (Some(pod), Some(facts)) = (self.pods.get(pod_of(twin)), self.twins.get(uid(twin))) else {
            return Ok(());
        };
        let on_word = twin["metadata"]["annotations"][marks::VERDICT] == "delete";
        let gone = pod.was_surely_gone || pod.was_quarantined || (on_word && pod.missing_since.is_some());
        let warranted = gone
            || twin["spec"]["doomed"] == true
            || pod.was_terminating
            || pod.was_final
            || ((!pod.run_once || ((facts.gated || pod.amnesia) && config.machines.is_some()))
                && (is_final(twin) || facts.was_surplus));
        if warranted { Ok(()) } else { Err("there is no evidence against it") }
    }

    fn no_false_verdict(&self, before: &Value, after: &Value) -> Result<(), &'static str> {
        let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
        let (was, is) = (&before["status"]["phase"], &after["status"]["phase"]);
        let Some(pod) = self.pods.get(uid(before)) else { return Ok(()) };
        // A restore can bring back the record of a twin that another pod has adopted.
        let twins = || self.twins.iter().filter(|(id, twin)| twin.pod == uid(before) || **id == pod.recorded);
        let counts =
            |(id, twin): &(&String, &TwinFacts)| !twin.late && (twin.started || **id == pod.recorded);
        let all_over = || twins().filter(counts).all(|(_, twin)| twin.was_over);
        match () {
            () if restarts(after) < restarts(before) => Err("its restart count fell"),
            () if was == is || !(is_final(before) || is_final(after)) => Ok(()),
            () if is_final(before) => Err("its final phase changed"),
            () if is == "Succeeded" && !twins().any(|(_, twin)| twin.succeeded) => {
                Err("it succeeded, but no twin did")
            }
            () if pod.was_given_up || (pod.was_terminating && all_over()) => Ok(()),
            () if twins().any(|(_, twin)| twin.expired) => Ok(()),
            () if pod.run_once
                && twins().any(|(id, twin)| {
                    twin.was_over && (twin.started || *id == pod.recorded || pod.amnesia || pod.lost_attempt)
                }) =>
            {
                Ok(())
            }
            () => Err("it has a final phase, but its workload has not ended"),
        }
    }

    fn no_early_release(&self, pod: &Value) -> Result<(), &'static str> {
        let facts = self.pods.get(uid(pod));
        let is_lost = facts.is_some_and(|pod| pod.lost_attempt);
        let remains = |id: &str, twin: &TwinFacts| {
            (twin.exists || twin.running)
                && !((is_lost || twin.was_unheard) && twin.gated)
                && !(twin.late && (twin.gated || !twin.by_keeper))
                && !self.unpeering.hands_over_late(uid(pod), id)
        };
        let early = self.twins_of(uid(pod)).any(|(id, twin)| remains(id, twin))
            && !facts.is_some_and(|pod| pod.was_given_up);
        if early { Err("it was removed while its twin remained") } else { Ok(()) }
    }

    fn at_most_once(&self, id: &str, twin: &TwinFacts) -> Result<(), &'static str> {
        let Some(pod) = self.pods.get(&twin.pod) else { return Ok(()) };
        let mut others = self.twins.iter().filter(|(other, _)| *other != id).map(|(_, other)| other);
        let name = |other: &TwinFacts| self.pods.get(&other.pod).map(|pod| &pod.name);
        // To a keeper, a late twin that no agent has seen is one like any other.
        let misled =
            self.twins_of(&twin.pod).any(|(_, twin)| twin.late && !twin.by_keeper && !twin.marked_released);
        let excused = misled || pod.was_given_up || pod.was_forgotten;
        if pod.run_once
            && others
                .clone()
                .any(|other| other.pod == twin.pod && other.started && (other.exists || !pod.amnesia))
        {
            Err("a run-once pod has started a second twin")
        } else if pod.stateful && others.any(|other| other.running && name(other) == Some(&pod.name)) {
            Err("a StatefulSet name has two running twins")
        } else if twin.by_keeper && pod.released && !excused {
            Err("the keeper has revived a released pod")
        } else {
            Ok(())
        }
    }

    fn learn_pod(&mut self, now: Instant, config: &Config, seat: Option<usize>, commit: &Commit) {
        let (object, name) = (&*commit.after, &commit.key);
        if commit.before.is_none() {
            self.pods.values_mut().filter(|pod| pod.name == *name).for_each(|pod| pod.was_surely_gone = true);
        }
        let pod = self.pods.entry(uid(object).into()).or_default();
        if commit.before.is_none() {
            let policy = object["metadata"]["annotations"][marks::ON_PARTITION].as_str();
            pod.name = name.clone();
            pod.run_once = object["spec"].to_string().contains(r#""restartPolicy":"Never""#);
            pod.stateful = !object["metadata"]["ownerReferences"].item("kind", "StatefulSet").is_null();
            let fails_over = policy.map_or(config.policy.on_partition != OnPartition::Hold, |policy| {
                policy.starts_with("failover:")
            });
            pod.may_fail_over = fails_over && !pod.run_once && !pod.stateful;
        }
        pod.amnesia |= seat.is_none() && !pod.recorded.is_empty() && recorded(object) != pod.recorded;
        pod.recorded = recorded(object).into();
        let seeking = mark(object, marks::RECORD).contains(r#""attempt":"#);
        pod.lost_attempt |= std::mem::replace(&mut pod.seeking, seeking) && !seeking && seat.is_none();
        // A forced deletion that nobody saw is no evidence until the quarantine has passed.
        pod.terminating = is_terminating(object) && !commit.removed;
        pod.was_terminating |= pod.terminating;
        pod.was_final |= is_final(object);
        pod.node = node_needed_by(object).filter(|_| !commit.removed);
        pod.released |= commit.removed && seat.is_some();
        pod.missing_since = commit.removed.then_some(now);
        self.note_surplus(uid(object));
    }

    fn learn_twin(&mut self, seat: Option<usize>, commit: &Commit) {
        let (object, id) = (&*commit.after, uid(&commit.after));
        let late = self.pods.get(pod_of(object)).is_some_and(|pod| pod.was_terminating);
        let twin = self.twins.entry(id.into()).or_insert(TwinFacts {
            late,
            by_keeper: seat == Some(KEEPER),
            ..Default::default()
        });
        let starts = object["status"]["phase"] == "Running" && !twin.started;
        twin.pod = pod_of(object).into();
        twin.place = commit.key.namespace.clone();
        twin.exists = !commit.removed;
        twin.is_leaving = is_leaving(object);
        twin.gated = is_gated(object);
        twin.started |= starts;
        twin.was_unheard |= object["spec"]["unheard"] == true;
        twin.marked_released |= has_mark(object, marks::RELEASED);
        // Whoever else force-deletes a twin has stopped its containers. A core that did so would not have.
        twin.running = object["status"]["phase"] == "Running" && !(commit.removed && seat.is_none());
        twin.was_over |= is_final(object) || (commit.removed && !twin.running);
        twin.succeeded |= object["status"]["phase"] == "Succeeded";
        twin.expired |= object["status"]["reason"] == "DeadlineExceeded";
        if let Some(Err(why)) = self.twins.get(id).filter(|_| starts).map(|twin| self.at_most_once(id, twin))
        {
            self.broken(Promise::AtMostOnce, format!("twin {} ({id}): {why}", commit.key));
        }
        self.note_surplus(pod_of(object));
    }

    /// A twin that has lost its marks no longer holds its pod back.
    fn learn_handover(&mut self, commit: &Commit) {
        if let Some(twin) = self.twins.get_mut(uid(&commit.after)) {
            (twin.exists, twin.running) = (false, false);
        }
    }

    /// Whether a twin has ever outlived its pod in this remote namespace.
    pub fn had_orphan_in(&self, place: &str) -> bool {
        self.sheltering.contains(place)
    }

    fn note_orphans(&mut self, pod: &str) {
        let is_gone = self.pods.get(pod).is_some_and(|pod| pod.missing_since.is_some());
        let orphans = self.twins.values().filter(|twin| is_gone && twin.pod == pod && twin.exists);
        self.sheltering.extend(orphans.map(|twin| twin.place.clone()));
    }

    /// A twin is surplus if its pod has recorded another while it existed.
    fn note_surplus(&mut self, pod: &str) {
        self.note_orphans(pod);
        let Some(recorded) =
            self.pods.get(pod).map(|pod| &pod.recorded).filter(|recorded| !recorded.is_empty())
        else {
            return;
        };
        let others =
            self.twins.iter_mut().filter(|(id, twin)| twin.pod == pod && twin.exists && *id != recorded);
        others.for_each(|(_, twin)| twin.was_surplus = true);
    }

    /// Takes in that `side` now holds `objects`, with no change that anyone could see.
    pub fn restored(&mut self, now: Instant, config: &Config, side: Side, objects: &Objects) {
        self.note_quarantines(now, config);
        self.copies.restored(side, objects);
        self.unpeering.restored();
        let find = |id: &str| {
            let found = objects.iter().find(|((kind, _), object)| *kind == Kind::Pod && uid(object) == id);
            found.map(|(_, pod)| pod)
        };
        if side == Side::Home {
            for (id, pod) in &mut self.pods {
                let back = find(id);
                pod.terminating = back.is_some_and(|back| is_terminating(back));
                pod.missing_since = if back.is_some() { None } else { pod.missing_since.or(Some(now)) };
                pod.amnesia |= back.is_none_or(|back| recorded(back) != pod.recorded) || pod.released;
                pod.recorded = back.map_or("", |back| recorded(back)).into();
                pod.released &= back.is_none();
                pod.node = back.and_then(|back| node_needed_by(back));
                pod.lost_attempt |= pod.seeking;
            }
            self.pods.keys().cloned().collect::<Vec<_>>().iter().for_each(|pod| self.note_surplus(pod));
            self.out_of_service =
                objects.get(&(Kind::Node, Key::global(NODE))).is_some_and(|node| is_out_of_service(node));
            return self.note_given_up();
        }
        self.pods.values_mut().for_each(|pod| pod.was_forgotten |= pod.was_terminating);
        for (id, twin) in &mut self.twins {
            let back = find(id);
            twin.late |= back.is_some() && !twin.exists;
            twin.by_keeper &= !twin.late;
            (twin.exists, twin.gated) = (back.is_some(), back.is_some_and(|back| is_gated(back)));
            twin.is_leaving = back.is_none_or(|back| is_leaving(back));
            twin.running = back.is_some_and(|back| back["status"]["phase"] == "Running");
            twin.was_over |= !twin.exists || (twin.started && twin.gated);
            twin.pod = back.map_or(twin.pod.clone(), |back| pod_of(back).into());
        }
        self.pods.keys().cloned().collect::<Vec<_>>().iter().for_each(|pod| self.note_orphans(pod));
    }
}
