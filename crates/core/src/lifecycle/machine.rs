//! The steps of a pod's life that differ when its twin is a machine.
//!
//! An attempt is recorded, then made. Its machine is recorded once a listing shows it as this pod's and its
//! guest answers, and only a recorded machine is allowed to start the pod.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Life, SETTLING};
use crate::api::{Kind, Query, Request, Side};
use crate::engine::{Flow, Halt, Note};
use crate::guest::protocol::Order;
use crate::json::{Json, fingerprint};
use crate::machines::catalogue::{self, Wish};
use crate::machines::fleet::Entry;
use crate::machines::{Attempt, Launch, Settings, Shape, care, policies, pool, refusal};
use crate::marks;
use crate::object::{Class, Meta, Record, Recorded, Twin};
use crate::policy::Readiness;
use crate::proof::Proof;
use crate::status::Status;
use crate::translate::EPHEMERAL;
use crate::world::{Subject, Supply};

/// How soon a lingering machine yields to a pod that waits for room.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// A policy is no reason to end a pod's work, so that is left to the pod's owner.
fn unenforced(policy: &Meta) -> String {
    format!(
        "the pod was running before NetworkPolicy {:?} applied to it, and nothing enforces that on a machine; \
         delete the pod to stop its traffic",
        policy.key.name
    )
}

impl<'a> Life<'a> {
    pub(super) fn machine(&self, twin: &Twin) -> Option<&'a Entry> {
        self.world.fleet.get(&twin.meta.uid)
    }

    /// For a pod whose record names no machine.
    pub(super) fn find_machine(&mut self, settings: &Settings, record: &Record, twins: &[Arc<Twin>]) -> Flow {
        let machines = || twins.iter().filter_map(|twin| Some((twin, self.machine(twin)?)));
        let serves = |twin: &Twin| twin.is_viable() || twin.expired || self.pod.class == Class::RunOnce;
        // One that was allowed and is not recorded means that home was restored, or the record edited.
        // With no attempt on record either, one that can no longer be asked may have been allowed.
        let may_have_run = |twin: &Twin| record.attempts == 0 && twin.phase.is_final();
        let allowed =
            machines().find(|(twin, entry)| entry.allowed().unwrap_or(may_have_run(twin)) && serves(twin));
        let unheard = machines().find(|(twin, entry)| twin.is_viable() && entry.allowed().is_none());
        let waiting = machines().find(|(twin, entry)| twin.is_viable() && entry.allowed() == Some(false));
        match (allowed, waiting.filter(|_| unheard.is_none() || self.pod.class == Class::Movable), unheard) {
            (Some((twin, _)), ..) => self.follow(self.status(), record.clone(), twin, twins),
            (_, Some((twin, entry)), _) if entry.listed && entry.is_tagged() => {
                self.follow(self.status(), record.clone(), twin, twins)
            }
            (_, Some((_, entry)), _) | (.., Some((_, entry))) => {
                let (id, kind) = (entry.id(), &entry.machine.kind);
                if self.turn.held_for(&("boot", id), care::BOOT) {
                    let message = format!(
                        "machine {id} does not answer; check its console, and that the agent can reach it"
                    );
                    return self.wait("GuestSilent", message);
                }
                self.announce("MachineStarting", format!("machine {id}, of type {kind}, is starting"))
            }
            _ => {
                self.make_way(record, twins)?;
                self.obtain(settings, record)
            }
        }
    }

    fn obtain(&mut self, settings: &Settings, record: &Record) -> Flow {
        let (world, pod) = (self.world, self.pod);
        let suiting = self.suiting(settings)?.or_else(|why| self.wait("NotOffloaded", why))?;
        let unknown = "home's NetworkPolicies are not known yet; see `holdfast doctor`";
        let policy = policies::restricting(world, pod);
        if let Some(policy) = policy.or_else(|_| self.wait_quietly("AwaitingDependency", unknown.into()))? {
            return self.wait("NotOffloaded", policies::refusal(&policy));
        }
        self.turn.keep_setbacks();
        let (candidates, token) = (
            catalogue::candidates(settings, &suiting, &pod.meta.uid),
            Launch::token(&pod.meta.uid, record.attempts),
        );
        // Whoever can edit the pod can edit its record, so an attempt counts only if it could be chosen now.
        let is_free =
            |entry: &&Entry| entry.is_warm() && !entry.silent && entry.machine.is_among(&candidates);
        let mut tried = None;
        match (record.attempt.as_deref(), world.fleet.launched(&token)) {
            (Some(Attempt::Claim(id)), _) => {
                if let Some(entry) = Some(world.fleet.get(id).ok_or(Halt::Wait)?).filter(is_free) {
                    let (guest, _) = entry.guest().ok_or(Halt::Wait)?;
                    let claim = Order::Claim { marks: pod.machine_marks(pod.meta.version) };
                    return self.turn.write(Request::order(&guest, &claim), None);
                }
            }
            (Some(Attempt::Launch { shape, .. }), Some(entry)) => {
                if !self.turn.held_for(&token, pool::RELAUNCH_PAUSE) {
                    return self.wait_quietly(
                        "AwaitingOldTwin",
                        format!("machine {} ended before its pod began", entry.id()),
                    );
                }
                tried = Some(shape);
            }
            (Some(Attempt::Launch { shape, version }), None) if candidates.contains(shape) => {
                if let Some(trouble) = self.turn.trouble() {
                    self.state("RemoteRefused", trouble)?;
                }
                let request =
                    Launch::request(&world.config, token.clone(), shape, pod.machine_marks(*version));
                if !world.fleet.has_room(&token, settings.cap) {
                    return self.await_room(settings);
                }
                pool::launch(world, self.turn, settings, request)?;
                tried = Some(shape);
            }
            _ => {}
        }
        let taken = pool::named(world);
        let warm = world.fleet.entries().filter(is_free).filter(|entry| !taken.contains(entry.id()));
        // A booted one first. The hash keeps pods that come together from all choosing the same.
        let warm = warm.min_by_key(|entry| {
            (entry.guest().is_none_or(|(_, said)| !said.ready), fingerprint(&(entry.id(), &token)))
        });
        let supply = world.supply.get(&Subject::Delivery(pod.meta.key.clone())).ok_or(Halt::Wait)?;
        let attempt = match (supply, warm, catalogue::after(&candidates, tried)) {
            (Supply::Ready, Some(entry), _) => Attempt::Claim(entry.id().clone()),
            (Supply::Ready, _, Some(shape)) if pool::has_room(world, settings, &token) => {
                Attempt::Launch { shape: shape.clone(), version: pod.meta.version }
            }
            // An attempt that is over must not keep others from its room.
            _ if record.attempt.is_some() => {
                return self.record(Record { attempt: None, ..record.clone() });
            }
            (Supply::Blocked(why), ..) => return self.wait_quietly("AwaitingDependency", why.clone()),
            _ => return self.await_room(settings),
        };
        let next = Record {
            attempts: record.attempts.wrapping_add(1),
            attempt: Some(attempt.into()),
            ..record.clone()
        };
        self.record(next)
    }

    fn await_room(&mut self, settings: &Settings) -> Flow {
        self.turn.wake_at(self.turn.now + LOOK_AGAIN);
        let message =
            format!("the node has all of its {} machines; see the agent's --max-machines", settings.cap);
        self.wait_quietly("MachineCap", message)
    }

    fn suiting(&self, settings: &Settings) -> Flow<Result<Vec<Shape>, String>> {
        let catalogue = self.world.fleet.catalogue()?;
        Ok(Wish::of(self.pod).and_then(|wish| catalogue.suiting(settings, &wish)))
    }

    /// A pod that has finished without a machine leaves the warm one that it chose to others.
    pub(super) fn give_up_claim(&mut self, twins: &[Arc<Twin>]) -> Flow {
        let is_claim = |record: &&Record| matches!(record.attempt.as_deref(), Some(Attempt::Claim(_)));
        let Some(record) = self.pod.record().filter(is_claim).filter(|_| twins.is_empty()) else {
            return Ok(());
        };
        self.turn.attempt(self.recording(Record { attempt: None, ..record.clone() }), None)
    }

    /// A launch whose reply was lost may have made a machine that no listing shows yet. Only a repeat can tell.
    pub(super) fn close_attempt(&mut self) -> Flow {
        let (world, pod) = (self.world, self.pod);
        let Some((settings, record)) = world.config.machines.as_deref().zip(pod.record()) else {
            return Ok(());
        };
        let token = Launch::token(&pod.meta.uid, record.attempts);
        let Some(Attempt::Launch { shape, version }) = record.attempt.as_deref() else { return Ok(()) };
        let would_show = self.turn.held_for(&token, settings.settle)
            && self.turn.now - world.fleet.listed_at < settings.settle / 2;
        if world.fleet.launched(&token).is_some() || would_show {
            return Ok(());
        }
        let candidates =
            catalogue::candidates(settings, &self.suiting(settings)?.unwrap_or_default(), &pod.meta.uid);
        if !candidates.contains(shape) || !world.fleet.has_room(&token, settings.cap) {
            return Ok(());
        }
        let request = Launch::request(&world.config, token, shape, pod.machine_marks(*version));
        match self.turn.refusal_of(&request) {
            Some(why) if refusal::rules_out_a_machine(&why) => Ok(()),
            _ => self.turn.write(request, None),
        }
    }

    /// News of machines comes in no order, so that of a new one may be ahead of the record that names it.
    pub(super) fn confirm_record(&mut self) -> Flow {
        let key = &self.pod.meta.key;
        let list = self.turn.fetch(Request::list(
            Side::Home,
            Kind::Pod,
            &key.namespace,
            Query::named(&key.name).metadata(),
        ))?;
        let stored = list["items"][0]["metadata"]["annotations"][marks::RECORD].text();
        if Recorded::read(stored, &self.pod.meta.uid) == self.pod.recorded {
            Ok(())
        } else {
            self.turn.retry_soon()
        }
    }

    /// Lets the recorded machine start, once no other can be running the same pod.
    pub(super) fn allow(&mut self, entry: &Entry, twins: &[Arc<Twin>]) -> Flow {
        let may_run = |other: &Entry| other.id() != entry.id() && other.allowed() != Some(false);
        let has_rival = self.pod.class != Class::Movable
            && twins.iter().filter_map(|twin| self.machine(twin)).any(may_run);
        let is_due = !has_rival && entry.listed && entry.is_tagged();
        let Some((guest, _)) = entry.guest().filter(|(_, said)| said.claim.is_some() && is_due) else {
            return Ok(());
        };
        if policies::confirm(self.turn, self.pod)?.is_some() {
            self.turn.wake_at(self.turn.now + LOOK_AGAIN);
            return Ok(());
        }
        self.turn.attempt(Request::order(&guest, &Order::Allow { pod: self.pod.meta.uid.to_string() }), None)
    }

    pub(super) fn mirror_machine(
        &self,
        status: &mut Status,
        twin: &Twin,
        entry: &Entry,
        record: Option<&Record>,
    ) {
        let is_blind = entry.is_blind() && !twin.phase.is_final();
        let message = format!("the guest of machine {} gives no status; the pod is held", entry.id());
        let silence = (is_blind && entry.silent).then_some(("GuestSilent", message.as_str()));
        status.caveat(marks::GUEST_REACHABLE, silence);
        match silence.filter(|_| self.policy().is_ok_and(|policy| policy.readiness == Readiness::Unready)) {
            Some(why) => status.set("Ready", false, why),
            None if is_blind => status.derive_ready(false),
            None => status.mirror(twin, record, &self.world.config),
        }
        let Some(report) = &entry.report else { return };
        let policy = policies::restricting(self.world, self.pod).ok();
        match (&policy, self.world.supply.get(&Subject::Delivery(self.pod.meta.key.clone()))) {
            (Some(policy), _) if report.started => {
                let message = policy.as_ref().filter(|_| twin.is_viable()).map(unenforced);
                status.caveat(marks::POLICY_ENFORCED, message.as_deref().map(|why| ("NotEnforced", why)));
            }
            (Some(Some(policy)), _) => status.explain(("NotOffloaded", &policies::refusal(policy))),
            (_, Some(Supply::Blocked(why))) if !report.started => status.explain(("AwaitingDependency", why)),
            _ => {}
        }
    }

    /// The recorded twin, if its guest answers. That outweighs a driver that does not.
    pub(super) fn heard_twin(&self) -> Option<&'a Arc<Twin>> {
        let twin = self.world.recorded_twin(self.pod)?;
        self.machine(twin)
            .is_some_and(|entry| entry.is_powered() && entry.report.is_some() && !entry.silent)
            .then_some(twin)
    }

    pub(super) fn linger(&mut self, twin: &Twin) -> Option<Proof> {
        self.machine(twin)?;
        self.turn.wake_at(self.turn.now + LOOK_AGAIN);
        Proof::logs_kept(self.world, self.turn, self.pod, twin)
    }

    /// Says what a machine leaves undone. Every other edit is in the next delivery.
    pub(super) fn tell_shortfalls(&mut self, spec: &Value) {
        if let Some(policy) =
            policies::restricting(self.world, self.pod).ok().flatten().filter(|_| self.pod.started)
        {
            self.turn.tell(self.warning("NotEnforced", unenforced(&policy)));
            let message =
                format!("pod {} runs on a machine, where nothing enforces it", self.pod.meta.key.name);
            self.turn.tell(Note::warning(Kind::NetworkPolicy, &policy, "NotEnforced", message));
        }
        if !spec[EPHEMERAL].items().is_empty() {
            self.turn
                .tell(self.warning("NotOffloaded", "a pod on a machine cannot have ephemeral containers"));
        }
    }

    /// Says why there is no twin yet, when that is no cause for alarm.
    fn announce(&mut self, reason: &'static str, message: String) -> Flow {
        if self.turn.held_for(&reason, SETTLING) {
            let mut status = self.status();
            status.explain((reason, &message));
            self.show(&status, None, None)?;
        }
        Err(Halt::Wait)
    }
}
