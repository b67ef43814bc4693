//! The agents, and their requests and watches on the way.

use std::collections::VecDeque;
use std::time::Duration;

use holdfast_core::api::{
    Cause, Core, Failure, Id, Input, Instant, Kind, Outcome, Output, Reason, Side, Start, Verb, Watch,
    WatchEvent, marks,
};
use holdfast_core::{Agent, Config};

use super::{PLACES, World, checks};
use crate::objects::uid;
use crate::reach::Case;
use crate::server::{Call, Op};
use crate::stage::describe;

/// Nothing happens between two steps.
const STEP: u64 = 20;

#[derive(Default)]
pub struct Seat {
    pub agent: Option<Agent>,
    /// The clusters whose Nodes it serves.
    remotes: Vec<usize>,
    /// How often one of them has been taken up.
    starts: u32,
    /// When a crashed agent is back, and when one that runs must be polled.
    due: Instant,
    requests: Vec<Flight>,
    streams: Vec<Stream>,
}

impl Seat {
    pub fn new(remotes: &[usize]) -> Self {
        Self { remotes: remotes.to_vec(), ..Self::default() }
    }

    fn take_up(&mut self, now: Instant, remote: usize) {
        self.starts += 1;
        let config = config(remote, self.starts);
        match &mut self.agent {
            Some(agent) => assert!(agent.join(now, config), "all Nodes can share a view of home"),
            None => self.agent = Some(Agent::new(config)),
        }
    }

    fn cut_off(&mut self, is_lost: impl Fn(usize) -> bool) {
        self.streams.retain(|stream| !is_lost(stream.remote));
        self.requests.iter_mut().filter(|flight| is_lost(flight.remote)).for_each(|flight| flight.id = None);
    }
}

struct Flight {
    /// Whose it is, by the number of its cluster. Home's own is 0.
    remote: usize,
    /// Nothing once its sender has died, or has been told that the outcome is unknown.
    id: Option<Id>,
    call: Call,
    reason: Option<Reason>,
    due: Instant,
    outcome: Option<Outcome>,
}

struct Stream {
    remote: usize,
    watch: Watch,
    queue: VecDeque<WatchEvent>,
    due: Instant,
}

fn cluster_of(remote: usize, side: Side) -> usize {
    if side == Side::Home { 0 } else { remote }
}

fn config(remote: usize, instance: u32) -> Config {
    let (instance, confined) = (instance.to_string(), (remote == 1).then(|| "baseline".into()));
    Config { policies: true, instance, confined, ..Config::new(PLACES[remote], "home1") }
}

impl World {
    pub(super) fn pass(&mut self, millis: u64) {
        let end = self.now.0 + millis;
        while self.now.0 < end && self.fault.is_none() {
            self.now.0 += STEP;
            for seat in 0..self.seats.len() {
                self.tend(seat);
                self.carry(seat);
            }
            self.run_kubernetes();
        }
    }

    /// Usually the next step.
    fn delay(&mut self) -> Instant {
        let longest = if self.is_rough && self.random.u8(..20) == 0 { 4000 } else { STEP };
        Instant(self.now.0 + self.random.u64(1..=longest))
    }

    fn tend(&mut self, index: usize) {
        let (now, seat) = (self.now, &mut self.seats[index]);
        match &seat.agent {
            None if seat.due <= now => {
                seat.remotes.clone().into_iter().for_each(|remote| seat.take_up(now, remote));
                self.poll(index);
            }
            Some(_) if seat.due <= now => self.poll(index),
            // While a delete's news is on its way, the same delete with less grace would count as something to do.
            Some(agent)
                if now.0.is_multiple_of(2000) && seat.streams.iter().all(|it| it.queue.is_empty()) =>
            {
                self.fault = self.fault.take().or(agent
                    .nodes()
                    .find_map(|node| node.oversleeper(now))
                    .map(|what| format!("if it were woken, {what}")));
            }
            _ => {}
        }
    }

    /// Ends the agent, or has one that serves several Nodes start this one afresh, as for a new credential.
    fn crash(&mut self, index: usize, remote: usize) {
        let away = if self.random.u8(..8) == 0 { 45_000 } else { 1500 };
        let seat = &mut self.seats[index];
        if seat.remotes.len() > 1 && self.random.u8(..3) > 0 {
            seat.cut_off(|whose| whose == remote);
            seat.take_up(self.now, remote);
            self.tally.rejoined += 1;
            self.note(format!("the shared agent takes {} up again", PLACES[remote]));
            return self.poll(index);
        }
        seat.cut_off(|_| true);
        (seat.agent, seat.due) = (None, Instant(self.now.0 + self.random.u64(..away)));
        self.note(format!("agent {} crashes", PLACES[remote]));
    }

    fn tell(&mut self, index: usize, input: Input) {
        if let Some(agent) = &mut self.seats[index].agent {
            agent.handle(self.now, input);
            self.poll(index);
        }
    }

    fn poll(&mut self, index: usize) {
        let Some(agent) = &mut self.seats[index].agent else { return };
        let outputs = agent.poll(self.now);
        self.seats[index].due = agent.deadline();
        assert!(self.seats[index].due > self.now, "an agent would spin: its next deadline has passed");
        let mut remote = 0;
        for output in outputs {
            let due = self.delay();
            match output {
                Output::For(node) => {
                    remote = PLACES.iter().position(|place| **place == *node).unwrap_or_default()
                }
                Output::Send { id, request, .. } => {
                    let reason = if let Verb::Delete(deletion) | Verb::Evict(deletion) = &request.verb {
                        Some(deletion.reason())
                    } else {
                        None
                    };
                    self.seats[index].requests.push(Flight {
                        remote,
                        id: Some(id),
                        call: request.into(),
                        reason,
                        due,
                        outcome: None,
                    });
                }
                Output::Watch(watch) => {
                    let server = &self.clusters[cluster_of(remote, watch.side)];
                    let queue = match watch.start {
                        Start::From(version) => {
                            let commits = server.since(version).into_iter().flatten();
                            commits
                                .filter_map(|it| it.seen_by(watch.kind, &watch.namespace, &watch.query))
                                .collect()
                        }
                        _ => server.opening(&watch).collect(),
                    };

                    let streams = &mut self.seats[index].streams;
                    streams.retain(|stream| stream.remote != remote || stream.watch.feed() != watch.feed());
                    streams.push(Stream { remote, watch, queue, due });
                }
                _ => {}
            }
        }
    }

    fn carry(&mut self, index: usize) {
        let now = self.now;
        while let Some(next) = self.seats[index].requests.iter().position(|flight| flight.due <= now) {
            let mut flight = self.seats[index].requests.remove(next);
            let is_lost = self.is_rough && self.random.u8(..40) == 0;
            let lost = || Err(Failure::Unknown("no answer".into()));
            let outcome = match flight.outcome.take() {
                Some(outcome) => {
                    if is_lost {
                        lost()
                    } else {
                        outcome
                    }
                }
                // It lands long after its sender has given up.
                None if is_lost => {
                    let late = now + Duration::from_millis(self.random.u64(..8000));
                    self.seats[index].requests.push(Flight {
                        id: None,
                        due: late,
                        call: flight.call,
                        ..flight
                    });
                    lost()
                }
                None => {
                    self.serve(index, flight);
                    continue;
                }
            };
            let date = Some(self.time());
            flight
                .id
                .into_iter()
                .for_each(|id| self.tell(index, Input::Reply { id, outcome: outcome.clone(), date }));
        }
        for stream in 0..self.seats[index].streams.len() {
            if self.seats[index].streams.get(stream).is_some_and(|it| it.due <= now && !it.queue.is_empty()) {
                let due = self.delay();
                let stream = &mut self.seats[index].streams[stream];
                let (id, events) = (stream.watch.id, std::mem::take(&mut stream.queue));
                stream.due = due;
                events.into_iter().for_each(|event| self.tell(index, Input::Watch { id, event }));
            }
        }
    }

    fn serve(&mut self, index: usize, mut flight: Flight) {
        let remote = flight.remote;
        (self.plant)(&mut flight.call);
        let verdict = match flight.reason {
            Some(Reason::Drifted) => self.judge_eviction(&flight.call),
            _ => self.judge_preemption(flight.remote, &flight.call, flight.reason),
        };
        self.fault = self.fault.take().or(verdict.err());
        let (Call { side, kind, key, op }, time) = (&flight.call, self.time());
        let (cluster, is_write) = (cluster_of(remote, *side), flight.call.is_write() && *kind == Kind::Pod);
        let outcome = match kind {
            Kind::ResourceClaim if self.unserved == Some(cluster) => {
                Err(Cause::Unserved.refuses("HTTP status 404"))
            }
            _ => self.clusters[cluster].serve(*kind, key, op, time),
        };
        if is_write {
            self.note(format!("agent {} {}", PLACES[remote], describe(&flight.call, &outcome)));
            self.last_write = if cluster == 0 { self.now } else { self.last_write };
        }
        if let Some(pod) = outcome.as_ref().ok().filter(|_| flight.id.is_none()) {
            match op {
                Op::Delete(_) => {
                    self.late.extend(pod["metadata"]["labels"][marks::RESERVES].as_str().map(Into::into))
                }
                Op::Patch(_, patch)
                    if cluster == 0
                        && ["nodeName", "schedulingGates"].iter().any(|it| !patch["spec"][it].is_null()) =>
                {
                    self.late.extend([uid(pod).into()])
                }
                _ => {}
            }
        }
        flight
            .reason
            .filter(|_| outcome.is_ok())
            .inspect(|reason| self.tally.reach.note(Case::Proof(*reason)));
        (flight.outcome, flight.due) = (Some(outcome), self.delay());
        self.seats[index].requests.push(flight);
        self.publish(cluster);
        if is_write && self.is_rough && self.seats[index].agent.is_some() && self.random.u8(..15) == 0 {
            self.crash(index, remote);
        }
    }

    pub(super) fn publish(&mut self, cluster: usize) {
        for commit in std::mem::take(&mut self.clusters[cluster].fresh) {
            for seat in &mut self.seats {
                for Stream { watch, queue, .. } in
                    seat.streams.iter_mut().filter(|it| cluster_of(it.remote, it.watch.side) == cluster)
                {
                    queue.extend(commit.seen_by(watch.kind, &watch.namespace, &watch.query));
                }
            }
            self.stirred |= commit.kind == Kind::ResourceClaim;
            if commit.kind == Kind::Pod {
                self.stirred = true;
                self.fault = self.fault.take().or_else(|| checks::is_safe(self).err());
            }
        }
    }
}
