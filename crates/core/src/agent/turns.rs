//! The agent's loop: takes inputs, and then runs whichever decisions are due.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::running::Running;
use crate::admission::{self, Candidate, steering};
use crate::api::Instant;
use crate::backend::{Backend, Subject};
use crate::engine::{Flow, Halt, Turn};
use crate::model::{Bids, Home, HomePod, Rebids, Remote, World};
use crate::node::Offering;
use crate::pod::orphans;
use crate::{node, pod};

const TIDY_INTERVAL: Duration = Duration::from_secs(60);

pub trait Deciding {
    /// Returns whether it needs to know home's room.
    fn poll(&mut self, home: &Home, now: Instant) -> bool;
    fn deadline(&self, home: &Home) -> Instant;
    fn wake_all(&mut self);
    fn stop(&mut self);
    fn stopped(&self) -> bool;
}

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
        home: &Home,
        subject: &Subject<B::Subject>,
        turn: &mut Turn,
    ) -> (Flow, Vec<Subject<B::Subject>>) {
        // Decisions only read, so a pod's address is set aside before its turn.
        if let (Subject::Pod(key), Some(relayed)) = (subject, &self.config.network.relayed)
            && let Ok(Some(pod)) = self.node.pods.get(key).known()
        {
            self.node.addresses.assign(relayed.range, pod, turn.now);
        }
        let world = &World { config: &self.config, home, node: &self.node, remote: &self.remote };
        let (backend, stand_in) = (&mut self.backend, self.config.stand_in);
        let mut rebids = Rebids::default();
        let flow = match subject {
            Subject::Pod(key) => pod::decide(world, backend, turn, key),
            Subject::Node if stand_in => node::decide(world, &Offering::default(), turn),
            Subject::Pool(name) if stand_in => node::pool::decide(world, None, turn, name),
            Subject::Orphan(key) => match orphans::decide(world, backend, turn, key) {
                Ok(true) => {
                    self.remote.orphans.set_rewound(true, &mut self.changes);
                    self.review_brake(home);
                    return (turn.retry_soon(), Vec::new());
                }
                flow => flow.map(drop),
            },
            _ if stand_in => Ok(()),
            Subject::Pool(name) => node::pool::decide(world, backend.pool_offering(world, name), turn, name),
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
        };
        self.node.bids.take(rebids, &mut self.changes);
        let needs = if stand_in { Vec::new() } else { self.backend.needs(&self.world(home), subject) };
        let pools = match subject {
            Subject::Node if !stand_in => {
                let world = &self.world(home);
                node::pool::missing(world, turn, || self.backend.pool_nodes(world))
            }
            _ => Vec::new(),
        };
        let gang = match subject {
            Subject::Unbound(key) => {
                home.unbound.last_known(key).and_then(|pod| Some(Subject::Gang(pod.gang.clone()?.0)))
            }
            _ => None,
        };
        let needs = needs.into_iter().map(Subject::Backend).chain(pools.into_iter().map(Subject::Pool));
        (flow, needs.chain(gang).collect())
    }

    /// `holdfast unpeer` goes on once the Lease is given up, so no write may still be under way then.
    fn tends_lease(&self, home: &Home) -> bool {
        home.watcher.link.is_up() && !(self.disconnected && self.engine.is_writing())
    }

    fn review_brake(&mut self, home: &Home) {
        let (counted, Remote { twins, orphans, .. }) = (self.world(home).counted().is_ok(), &mut self.remote);
        orphans.review_brake(&self.config, self.node.standing(), twins, counted, &mut self.changes);
    }
}

impl<B: Backend> Deciding for Running<B> {
    fn poll(&mut self, home: &Home, now: Instant) -> bool {
        let transition = self.remote.watcher.poll(now, &mut self.engine.wire);
        self.remote_changed(home, now, transition);
        if self.tends_lease(home) {
            let time = home.clock.at(now);
            self.lease.poll(now, time, self.node.last_known().map(|node| &node.meta), &mut self.engine.wire);
            self.engine.wire.send_events(&self.config.node, time);
        }
        if self.leads(home, now) {
            let holder = &self.config.node;
            self.heartbeats.poll(now, home.clock.at(now), holder, &self.node.pools, &mut self.engine.wire);
        } else {
            self.heartbeats = Default::default();
        }
        if self.engine.set_running(self.leads(home, now)) {
            self.node.bids = Bids::default();
            if self.remote.orphans.set_silence(self.lease.silence(), &self.remote.twins, &mut self.changes) {
                self.at_desk(home, now, |_, desk| desk.refile_all(&Arc::default()));
            }
            self.at_desk(home, now, B::doubt);
        }
        self.at_desk(home, now, B::poll);
        self.remote_changed(home, now, None);
        self.remote.watcher.start_due(now, &mut self.engine.wire);
        if now >= self.next_tidy {
            self.next_tidy = now + TIDY_INTERVAL;
            self.remote.forget_old(now);
            self.node.addresses.forget_rested(now);
        }
        self.review_brake(home);
        self.node.path.review(now, &mut self.changes);
        self.engine.take(now, &mut self.changes);
        while let Some((subject, mut turn)) = self.engine.next(now) {
            let (flow, needs) = self.take_turn(home, &subject, &mut turn);
            if let Err(Halt::Send(request, _)) = &flow
                && self.engine.has_slot(&subject, &turn, request)
            {
                self.backend.sent(now, request);
            }
            self.engine.finish(subject, turn, flow, needs);
            self.engine.take_findings(now, &mut self.changes);
        }
        self.node.bids.need_homes_room() && self.engine.is_running()
    }

    fn wake_all(&mut self) {
        self.engine.wake_all();
    }

    fn stop(&mut self) {
        self.lease.stop();
    }

    fn deadline(&self, home: &Home) -> Instant {
        let lease = self.lease.deadline().filter(|_| self.tends_lease(home));

        let rest = [
            lease,
            self.heartbeats.deadline(),
            self.engine.deadline(),
            self.backend.deadline(),
            self.node.path.deadline(),
        ];
        rest.into_iter().flatten().fold(self.remote.watcher.deadline(), Instant::min)
    }

    fn stopped(&self) -> bool {
        self.lease.stopped() || self.is_unpeered()
    }
}
