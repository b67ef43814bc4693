//! The agent's loop: takes inputs, and then runs whichever decisions are due.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Account, Running};
use crate::admission::{self, Candidate, steering};
use crate::api::{Core, Input, Instant, Level, Output, Side};
use crate::backend::{Backend, Subject};
use crate::engine::{Flow, Halt, Turn};
use crate::model::{Bids, HomePod, Rebids, Remote, World};
use crate::node::Offering;
use crate::pod::orphans;
use crate::{node, pod};

const TIDY_INTERVAL: Duration = Duration::from_secs(60);

fn place(world: &World, backend: &impl Backend, decide: impl FnOnce(Candidate) -> Flow) -> Flow {
    let refusal = &|pod: &HomePod, spec: &Value| {
        let mut pod = pod.clone();
        backend.judge(world.config, &mut pod, spec);
        pod.refused
    };
    decide(Candidate { world: *world, reserver: backend.reserver(), refusal })
}

impl<B: Backend> Running<B> {
    /// Gives what the subject needs, and how its turn has ended.
    pub(super) fn take_turn(
        &mut self,
        subject: &Subject<B::Subject>,
        turn: &mut Turn,
    ) -> (Flow, Vec<Subject<B::Subject>>) {
        // Decisions only read, so a pod's address is set aside before its turn.
        if let (Subject::Pod(key), Some(relayed)) = (subject, &self.config.network.relayed)
            && let Ok(Some(pod)) = self.node.pods.get(key).known()
        {
            self.node.addresses.assign(relayed.range, pod, turn.now);
        }
        let world = &World { config: &self.config, home: &self.home, node: &self.node, remote: &self.remote };
        let (backend, stand_in) = (&mut self.backend, self.config.stand_in);
        let mut rebids = Rebids::default();
        let flow = match subject {
            Subject::Pod(key) => pod::decide(world, backend, turn, key),
            Subject::Node if stand_in => node::decide(world, &Offering::default(), turn),
            _ if stand_in => Ok(()),
            Subject::Node => node::decide(world, &backend.offering(world), turn),
            Subject::Backend(own) => backend.decide(world, turn, own, &mut self.changes),
            Subject::Unbound(key) => {
                place(world, backend, |here| admission::place_pod(here, turn, key, &mut rebids))
            }
            Subject::Gang(gang) => {
                place(world, backend, |here| admission::place_gang(here, turn, gang, &mut rebids))
            }
            Subject::Steering(namespace) => steering::label(world, turn, namespace)
                .and_then(|()| admission::drift_back(world, turn, namespace, &mut rebids)),
            Subject::Orphan(key) => match orphans::decide(world, backend, turn, key) {
                Ok(true) => {
                    self.remote.orphans.set_rewound(true, &mut self.changes);
                    self.review_brake();
                    return (turn.retry_soon(), Vec::new());
                }
                flow => flow.map(drop),
            },
        };
        self.node.bids.take(rebids, &mut self.changes);
        let needs = if stand_in { Vec::new() } else { self.backend.needs(&self.world(), subject) };
        (flow, needs.into_iter().map(Subject::Backend).collect())
    }

    /// `holdfast unpeer` goes on once the Lease is given up, so no write may still be under way then.
    fn tends_lease(&self) -> bool {
        self.home.watcher.link.is_up() && !(self.disconnected && self.engine.is_writing())
    }

    fn review_brake(&mut self) {
        let (counted, Remote { twins, orphans, .. }) = (self.world().counted().is_ok(), &mut self.remote);
        orphans.review_brake(&self.config, self.node.standing(), twins, counted, &mut self.changes);
    }
}

impl<B: Backend> Core for Running<B> {
    fn handle(&mut self, now: Instant, input: Input) {
        match input {
            Input::Reply { id, outcome, date } => self.reply(now, id, &outcome, date),
            Input::Watch { id, event } => self.watched(now, id, &event),
            Input::Stop => self.lease.stop(),
        }
        self.collect_notices(now);
        self.engine.take(now, &mut self.changes);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        let transition = self.home.watcher.poll(now, &mut self.engine.wire);
        self.link_changed(now, Side::Home, transition);
        let transition = self.remote.watcher.poll(now, &mut self.engine.wire);
        self.link_changed(now, Side::Remote, transition);
        self.collect_notices(now);
        if self.tends_lease() {
            let time = self.home.clock.at(now);
            self.lease.poll(now, time, self.node.last_known().map(|node| &node.meta), &mut self.engine.wire);
            self.engine.wire.send_events(&self.config.node, time);
        }
        if self.engine.set_running(self.leads(now)) {
            self.node.bids = Bids::default();
            if self.remote.orphans.set_silence(self.lease.silence(), &mut self.changes) {
                self.at_desk(now, |_, desk| desk.refile_all(&Arc::default()));
            }
            self.at_desk(now, B::doubt);
        }
        self.at_desk(now, B::poll);
        if now >= self.next_tidy {
            self.next_tidy = now + TIDY_INTERVAL;
            self.remote.forget_old(now);
            self.node.addresses.forget_rested(now);
        }
        self.review_brake();
        self.node.path.review(now, &mut self.changes);
        self.engine.take(now, &mut self.changes);
        while let Some((subject, mut turn)) = self.engine.next(now) {
            let (flow, needs) = self.take_turn(&subject, &mut turn);
            if let Err(Halt::Send(request, _)) = &flow
                && self.engine.has_slot(&subject, &turn, request)
            {
                self.backend.sent(now, request);
            }
            self.engine.finish(subject, turn, flow, needs);
            self.engine.take_findings(now, &mut self.changes);
        }
        self.home.watch_room(
            self.node.bids.need_homes_room() && self.engine.is_running(),
            now,
            &mut self.engine.wire,
        );
        // The operator is following the unpeering's own progress.
        for output in self.engine.wire.outputs.iter_mut().filter(|_| self.config.stand_in) {
            if let Output::Log(level @ Level::Info, _) = output {
                *level = Level::Debug;
            }
        }
        std::mem::take(&mut self.engine.wire.outputs)
    }

    fn deadline(&self) -> Instant {
        let lease = self.lease.deadline().filter(|_| self.tends_lease());
        let links = self.home.watcher.deadline().min(self.remote.watcher.deadline());
        let rest = [lease, self.engine.deadline(), self.backend.deadline(), self.node.path.deadline()];
        rest.into_iter().flatten().fold(links, Instant::min)
    }

    fn stopped(&self) -> bool {
        self.lease.stopped() || self.is_unpeered()
    }
}
