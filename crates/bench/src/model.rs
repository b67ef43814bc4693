//! The core between the simulator's model API servers, with no faults and no checkers, and a stopwatch on it.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use holdfast_core::api::{Kind, Side};
use holdfast_core::io::{Start, Watch, WatchEvent};
use holdfast_core::json::Json;
use holdfast_core::object::Key;
use holdfast_core::time::{Instant, Timestamp};
use holdfast_core::{Agent, Config, Core, Input, Output};
use holdfast_sim::server::{Call, Op, Server};
use serde_json::{Value, json};

use crate::rig::NODE;
use crate::usage::own_thread_cpu;

/// How many inputs the core gets between two polls, as in the shell.
const BATCH: usize = 8;

#[derive(Default)]
pub struct Spent {
    pub cpu: Duration,
    /// No heartbeat can be sent during a step.
    pub longest: Duration,
    /// Heartbeats and Events aside.
    pub writes: usize,
}

pub struct Model {
    pub home: Server,
    remote: Server,
    agent: Agent,
    boots: u32,
    now: Instant,
    watches: Vec<Watch>,
    inbox: VecDeque<Input>,
    pub spent: Spent,
}

fn agent(boots: u32) -> Agent {
    let mut config = Config { instance: boots.to_string(), ..Config::new(NODE, "h1") };
    config.network.home_api = Some(("10.77.1.1".into(), 6443));
    Agent::new(config)
}

impl Model {
    pub fn new() -> Result<Self> {
        let (now, watches, inbox, spent) = Default::default();
        let (home, remote) = (Server::new("h"), Server::new("r"));
        let mut model = Self { home, remote, agent: agent(0), boots: 0, now, watches, inbox, spent };
        for name in ["kube-system", "kube-node-lease"] {
            model.create(Side::Home, Kind::Namespace, &Key::global(name), json!({}))?;
        }
        model.create(Side::Remote, Kind::Namespace, &Key::global("kube-system"), json!({}))?;
        Ok(model)
    }

    pub fn restart(&mut self) {
        self.boots += 1;
        (self.agent, self.watches) = (agent(self.boots), Vec::new());
    }

    pub fn create(&mut self, side: Side, kind: Kind, key: &Key, object: Value) -> Result<()> {
        let time = self.time();
        self.server(side).serve(kind, key, &Op::Create(object), time)?;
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

    /// Lets time pass until the core has nothing left to decide.
    pub fn settle(&mut self) {
        self.pass(10);
        while self.agent.summary(self.now).backlog > 0 {
            self.pass(1);
        }
    }

    fn step(&mut self) {
        // The inputs outlive the stopwatch: making and freeing them is the shell's work.
        let inputs: Vec<Input> = self.inbox.drain(..BATCH.min(self.inbox.len())).collect();
        let started = own_thread_cpu();
        inputs.iter().for_each(|input| self.agent.handle(self.now, input.clone()));
        let outputs = self.agent.poll(self.now);
        let took = own_thread_cpu() - started;
        self.spent.cpu += took;
        self.spent.longest = self.spent.longest.max(took);
        for output in outputs {
            match output {
                Output::Send { id, request, .. } => {
                    let (call, time) = (Call::from(request), self.time());
                    self.spent.writes += usize::from(call.is_write() && call.kind != Kind::Node);
                    let outcome = self.server(call.side).serve(call.kind, &call.key, &call.op, time);
                    self.inbox.push_back(Input::Reply { id, outcome, date: Some(time) });
                    if call.kind == Kind::Pod && matches!(call.op, Op::Create(_)) {
                        self.start_twin(&call.key);
                    }
                    self.publish(call.side);
                }
                Output::Watch(watch) => self.open(watch),
                _ => {}
            }
        }
    }

    fn open(&mut self, watch: Watch) {
        let server = if watch.side == Side::Home { &self.home } else { &self.remote };
        let listed =
            server.select(watch.kind, &watch.namespace, &watch.query).filter(|_| watch.start == Start::List);
        let events = listed.cloned().map(WatchEvent::Listed).chain([WatchEvent::Synced(server.version)]);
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

    /// With a status of the size that a kubelet writes.
    fn start_twin(&mut self, key: &Key) {
        let Some(mut twin) = self.remote.get(Kind::Pod, key).map(|twin| Value::clone(twin)) else { return };
        let (time, digest) = (self.time().json(), format!("{:064x}", self.remote.version));
        let conditions = [
            "PodReadyToStartContainers",
            "Initialized",
            "Ready",
            "ContainersReady",
            "PodScheduled",
        ]
        .map(
            |kind| json!({"type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": time}),
        );
        let container = json!({
            "name": "main", "image": holdfast_lab::IMAGE, "imageID": format!("sha256:{digest}"),
            "containerID": format!("containerd://{digest}"), "ready": true, "started": true, "restartCount": 0,
            "state": {"running": {"startedAt": time}}, "lastState": {},
        });
        let status = json!({
            "phase": "Running", "conditions": conditions, "containerStatuses": [container], "startTime": time,
            "hostIP": "10.77.2.2", "hostIPs": [{"ip": "10.77.2.2"}], "podIP": "10.102.1.2",
            "podIPs": [{"ip": "10.102.1.2"}], "qosClass": "BestEffort",
        });
        twin.slot("spec").set("nodeName", "worker");
        twin.set("status", status);
        self.remote.commit(Kind::Pod, key, twin, false);
    }

    fn server(&mut self, side: Side) -> &mut Server {
        if side == Side::Home { &mut self.home } else { &mut self.remote }
    }

    fn time(&self) -> Timestamp {
        Timestamp(1_800_000_000_000) + (self.now - Instant::default())
    }
}
