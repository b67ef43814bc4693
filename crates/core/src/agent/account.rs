//! What the shell may ask of a running agent. Nothing here changes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::running::Running;
use crate::admission::steering;
use crate::api::{Instant, Json, Key, Verb, marks};
use crate::backend::{Backend, Subject};
use crate::engine::{Halt, LinkState};
use crate::kubelet::Directory;
use crate::model::moves::Stage;
use crate::model::report::{Explanation, Report, count_states};
use crate::model::{Home, HomePod, Twin, World};
use crate::pod::{self, TwinBackend};

pub trait Accountable {
    fn world<'a>(&'a self, home: &'a Home) -> World<'a>;
    fn backend(&self) -> &dyn TwinBackend;
    fn is_unpeered(&self) -> bool;
    fn summary(&self, home: &Home, now: Instant) -> Report;
    fn explain(&self, home: &Home, now: Instant, key: &Key) -> Option<Explanation>;
    fn oversleeper(&self, home: &Home, now: Instant) -> Option<String>;
}

/// One of an agent's Nodes.
#[derive(Clone, Copy)]
pub struct Account<'a> {
    pub(super) home: &'a Home,
    pub(super) member: &'a dyn Accountable,
}

impl<'a> Account<'a> {
    pub fn name(self) -> &'a Arc<str> {
        &self.member.world(self.home).config.node
    }

    /// Whether `holdfast unpeer` has removed the Node.
    pub fn is_unpeered(self) -> bool {
        self.member.is_unpeered()
    }

    pub fn is_ready(self) -> bool {
        let world = self.member.world(self.home);
        world.node.loaded().and(world.node.pods.loaded()).and(world.policies_loaded()).is_ok()
    }

    /// What the kubelet port needs to know. A standby can tell it too.
    pub fn directory(self) -> Directory<'a> {
        Directory::of(self.member.world(self.home), self.member.backend())
    }

    pub fn admit(self, review: &Value) -> Value {
        steering::admit(&self.member.world(self.home), review)
    }

    pub fn summary(self, now: Instant) -> Report {
        self.member.summary(self.home, now)
    }

    /// Runs the pod's own decision, and tells what comes of it in place of doing it.
    pub fn explain(self, now: Instant, key: &Key) -> Option<Explanation> {
        self.member.explain(self.home, now, key)
    }

    /// A subject that is at rest although it has something to do, because it has read what no table records.
    /// Finding one takes a turn of each, so only the simulator asks, and only when no input awaits a poll.
    pub fn oversleeper(self, now: Instant) -> Option<String> {
        self.member.oversleeper(self.home, now)
    }
}

impl<B: Backend> Accountable for Running<B> {
    fn world<'a>(&'a self, home: &'a Home) -> World<'a> {
        self.world(home)
    }

    fn backend(&self) -> &dyn TwinBackend {
        &self.backend
    }

    fn is_unpeered(&self) -> bool {
        self.is_unpeered()
    }

    fn oversleeper(&self, home: &Home, now: Instant) -> Option<String> {
        // A cache that has come into doubt wakes nobody.
        (home.watcher.has_listed() && self.remote.watcher.has_listed()).then_some(())?;
        let mut copy = self.clone();
        self.engine.at_rest(now).find_map(|subject| {
            let (flow, _) = copy.take_turn(home, subject, &mut self.engine.rehearsal(subject, now));
            let has_found = !copy.changes.is_empty();
            if has_found {
                copy = self.clone();
            }
            match flow {
                Err(Halt::Send(request, _)) if !request.verb.is_read() => {
                    Some(format!("{subject:?} would {request}"))
                }

                Ok(()) if has_found => Some(format!("{subject:?} would find something new")),
                _ => None,
            }
        })
    }

    fn summary(&self, home: &Home, now: Instant) -> Report {
        let world = &self.world(home);
        let counted = world.counted().is_ok();
        Report {
            version: env!("CARGO_PKG_VERSION").into(),
            leading: self.leads(home, now),
            home_up: home.watcher.link.is_up(),
            remote_up: world.link().is_up(),
            pods: count_states(world.node.pods.values().map(|pod| &**pod)),
            twins: counted.then(|| world.remote.twins.values().len()),
            orphans: counted.then(|| world.remote.orphans.all.keys().len()),
            brake: world.remote.orphans.brake().map(|brake| <&str>::from(brake).into()),
            backlog: self.engine.backlog(),
            token_expiry: self.backend.token_expiry(world).map(|at| at.0 / 1000),
            pools: self.backend.pool_use(world),
            unplaced: home
                .unbound
                .values()
                .filter(|it| world.node.bids.asks_for(&it.pod.meta.key.namespace))
                .count(),
            moves: home.moves.loaded().ok().map(|()| {
                let count = |test: fn(Stage) -> bool| home.moves.values().filter(|it| test(it.stage)).count();
                [count(|stage| stage == Stage::Copying), count(Stage::stops_workload)]
            }),
            ..Report::default()
        }
    }

    fn explain(&self, home: &Home, now: Instant, key: &Key) -> Option<Explanation> {
        let (world, pod) = (&self.world(home), self.world(home).node.pods.last_known(key)?);
        let mut told = Explanation::of(pod, pod.pool.as_ref().unwrap_or(&world.config.node));
        told.known = self.knowledge(home, pod);
        let mut turn = self.engine.rehearsal(&Subject::Pod(key.clone()), now);
        told.next = match pod::decide(world, &self.backend, &mut turn, key) {
            _ if self.disconnected => "nothing: `holdfast unpeer` has disconnected the node".into(),
            Err(Halt::Send(request, note)) => {
                if let Verb::Delete(deletion) = &request.verb {
                    told.why.push(deletion.reason().to_string());
                }
                turn.notes.extend(note.map(|note| *note));
                request.to_string()
            }
            Err(Halt::Wait) => match turn.next_turn() {
                Some(moment) => format!("wait, and decide again in {}s", (moment - now).as_secs()),
                None => "wait for a change".into(),
            },
            Ok(()) => "nothing".into(),
        };
        let status = pod.status.unpack();
        told.why.extend(
            status["conditions"].item("type", marks::POD_REACHABLE)["message"].as_str().map(Into::into),
        );
        let notes = turn.notes.iter().map(|note| format!("{}: {}", note.reason, note.message));
        for reason in notes.chain(turn.setbacks()) {
            if !told.why.contains(&reason) {
                told.why.push(reason);
            }
        }
        if told.why.is_empty() {
            told.why.push(self.plain_reason(home, pod).into());
        }
        Some(told)
    }
}

impl<B: Backend> Running<B> {
    /// For a decision that had nothing to say.
    fn plain_reason(&self, home: &Home, pod: &HomePod) -> &'static str {
        let world = self.world(home);
        let contact = world.recorded_twin(pod).and_then(|twin| self.backend.contact(twin));
        match world.remote_id().and(world.twins_of(pod)) {
            _ if pod.handed_over => "its twin was handed over to the remote",
            Err(_) => "the state of its twin is not known, and nothing is decided on that",
            _ if pod.meta.terminating => "it is removed once its twin is known to be gone",
            _ if pod.phase.is_final() => "it has finished; its twin stays for its logs",
            Ok(twins) if twins.is_empty() => "its twin is made once all that it needs is on the remote",
            Ok(_) if contact.is_some_and(|it| it.is_blind) => {
                "its machine gives no status, so it is held; check the way to its guest, and the machine's logs"
            }
            Ok(_) => "it has its twin, and shows that twin's status",
        }
    }

    fn knowledge(&self, home: &Home, pod: &HomePod) -> BTreeMap<String, String> {
        let world = &self.world(home);
        let link = match &world.link().state {
            LinkState::Up => "up".into(),
            LinkState::Unknown => "not known yet".into(),
            LinkState::Down { why, .. } => format!("down: {why}"),
        };
        let twins = match world.twins_of(pod) {
            Err(_) => "unknown".into(),
            Ok(twins) if twins.is_empty() => "absent".into(),
            Ok(twins) => twins.iter().map(|twin| describe(twin)).collect::<Vec<_>>().join("; "),
        };
        let mut known = BTreeMap::from([("link".into(), link), ("twin".into(), twins)]);
        known.extend(self.backend.explain(world, pod));
        known
    }
}

fn describe(twin: &Twin) -> String {
    let phase = if twin.meta.terminating { "Terminating".into() } else { format!("{:?}", twin.phase) };
    let unplaced = if twin.gates.is_some() { "gated" } else { "on no node yet" };
    let place = twin.node.as_ref().map_or(unplaced.into(), |node| format!("on {node}"));
    format!("{} is {phase}, {place}", twin.meta.key)
}
