//! One agent between the model API servers, with no faults and no checkers.

use std::collections::VecDeque;
use std::time::Duration;

use holdfast_core::Agent;
use holdfast_core::api::{Core, Failure, Input, Instant, Key, Kind, Measure, Output, Side, Timestamp, Watch};
use holdfast_core::ops::executor::Executor;
use holdfast_core::ops::plan::Plan;
use serde_json::{Value, json};

use crate::server::{Call, Op, Server};

/// How many inputs the core gets between two polls, as in the shell.
const BATCH: usize = 8;

#[derive(Default)]
pub struct Spent {
    pub cpu: Duration,
    /// No heartbeat can be sent during a step.
    pub longest: Duration,
    /// Heartbeats and Events aside.
    pub writes: usize,
    pub measures: Vec<(Measure, Duration)>,
}

pub struct Calm {
    pub home: Server,
    pub remote: Server,
    agent: Agent,
    /// Makes an agent of this instance name.
    boot: fn(String) -> Agent,
    /// What the remote does by itself after an agent's write.
    worker: fn(&mut Server, &Call, Timestamp),
    pub stopwatch: fn() -> Duration,
    boots: u32,
    now: Instant,
    watches: Vec<Watch>,
    inbox: VecDeque<Input>,
    pub spent: Spent,
}

impl Calm {
    pub fn new(
        boot: fn(String) -> Agent,
        worker: fn(&mut Server, &Call, Timestamp),
    ) -> Result<Self, Failure> {
        let (now, watches, inbox, spent) = Default::default();
        let (home, remote) = (Server::new("h"), Server::new("r"));
        let (agent, stopwatch) = (boot("0".into()), Duration::default);
        let mut calm =
            Self { home, remote, agent, boot, worker, stopwatch, boots: 0, now, watches, inbox, spent };
        for name in ["kube-system", "kube-node-lease"] {
            calm.create(Side::Home, Kind::Namespace, &Key::global(name), json!({}))?;
        }
        calm.create(Side::Remote, Kind::Namespace, &Key::global("kube-system"), json!({}))?;
        Ok(calm)
    }

    pub fn restart(&mut self) {
        self.boots += 1;
        (self.agent, self.watches) = ((self.boot)(self.boots.to_string()), Vec::new());
    }

    pub fn create(&mut self, side: Side, kind: Kind, key: &Key, object: Value) -> Result<(), Failure> {
        self.call(side, kind, key, &Op::Create(object))
    }

    pub fn call(&mut self, side: Side, kind: Kind, key: &Key, op: &Op) -> Result<(), Failure> {
        let time = self.time();
        self.server(side).serve(kind, key, op, time)?;
        self.publish(side);
        Ok(())
    }

    /// Lets simulated time pass. Every request is answered at once.
    pub fn pass(&mut self, seconds: u32) {
        let end = self.now + Duration::from_secs(seconds.into());
        while self.now < end {
            self.step();
            if self.inbox.is_empty() {
                self.now = self.agent.deadline().min(end);
            }
        }
    }

    /// Runs a command beside the agent. It dies with its write of the number `fatal`, and never hears how that ended.
    /// Gives nothing in that case. `meanwhile` is for whatever else goes on.
    pub fn execute(
        &mut self,
        plan: impl Plan<Outcome = ()>,
        fatal: usize,
        meanwhile: impl Fn(&mut Self),
    ) -> Option<Result<(), String>> {
        let (mut executor, mut writes) = (Executor::new(plan).within(Duration::from_secs(60), ""), 0);
        while !executor.stopped() {
            for output in executor.poll(self.now) {
                let Output::Send { id, request, .. } = output else { continue };
                let (call, time) = (Call::from(request), self.time());
                let outcome = self.server(call.side).serve(call.kind, &call.key, &call.op, time);
                self.publish(call.side);
                writes += usize::from(call.is_write());
                (writes < fatal).then_some(())?;
                executor.handle(self.now, Input::Reply { id, outcome, date: Some(time) });
            }
            if executor.deadline() > self.now {
                meanwhile(self);
                self.pass(1);
            }
        }
        executor.outcome().cloned()
    }

    /// Lets time pass until the core has nothing left to decide.
    pub fn settle(&mut self) {
        self.pass(10);
        while self.agent.nodes().any(|node| node.summary(self.now).backlog > 0) {
            self.pass(1);
        }
    }

    fn step(&mut self) {
        // The inputs outlive the stopwatch: making and freeing them is the shell's work.
        let inputs: Vec<Input> = self.inbox.drain(..BATCH.min(self.inbox.len())).collect();
        let started = (self.stopwatch)();
        inputs.iter().for_each(|input| self.agent.handle(self.now, input.clone()));
        let outputs = self.agent.poll(self.now);
        let took = (self.stopwatch)() - started;
        self.spent.cpu += took;
        self.spent.longest = self.spent.longest.max(took);
        for output in outputs {
            match output {
                Output::Send { id, request, .. } => {
                    let (call, time) = (Call::from(request), self.time());
                    self.spent.writes += usize::from(call.is_write() && call.kind != Kind::Node);
                    let outcome = self.server(call.side).serve(call.kind, &call.key, &call.op, time);
                    self.inbox.push_back(Input::Reply { id, outcome, date: Some(time) });
                    if call.side == Side::Remote && call.is_write() {
                        (self.worker)(&mut self.remote, &call, time);
                    }
                    self.publish(call.side);
                }
                Output::Watch(watch) => self.open(watch),
                Output::Measure(measure, took) => self.spent.measures.push((measure, took)),
                _ => {}
            }
        }
    }

    fn open(&mut self, watch: Watch) {
        let server = if watch.side == Side::Home { &self.home } else { &self.remote };
        let events = server.opening(&watch);
        self.inbox.extend(events.map(|event| Input::Watch { id: watch.id, event }));
        self.watches.push(watch);
    }

    fn publish(&mut self, side: Side) {
        for commit in std::mem::take(&mut self.server(side).fresh) {
            for watch in self.watches.iter().filter(|watch| watch.side == side) {
                let event = commit.seen_by(watch.kind, &watch.namespace, &watch.query);
                self.inbox.extend(event.map(|event| Input::Watch { id: watch.id, event }));
            }
        }
        self.server(side).compact();
    }

    fn server(&mut self, side: Side) -> &mut Server {
        if side == Side::Home { &mut self.home } else { &mut self.remote }
    }

    fn time(&self) -> Timestamp {
        Timestamp(1_800_000_000_000) + (self.now - Instant::default())
    }
}
