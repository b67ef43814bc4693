//! The clusters, the processes and what is on the wire between them. It has no schedule of its own.

mod disks;
pub mod driver;

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use holdfast_core::api::{
    Core, Failure, HomeClock, Id, Input, Instant, Json, Key, Kind, Level, Outcome, Output, Reason, Request,
    Side, Start, Timestamp, Verb, Watch, WatchEvent,
};
use holdfast_core::config::Layout;
use holdfast_core::network::{Beyond, Capturer, Gateway, Post, Relay};
use holdfast_core::ops::executor::Executor;
use holdfast_core::ops::unpeer::Unpeering;
use holdfast_core::{Agent, Config, Keeper};
use serde_json::{Value, json};

use crate::cloud::Cloud;
use crate::names::{CAPTURER, GATEWAYS, HOSTS, KEEPER, NODE, OPERATOR, RELAYS, SEATS, relay_pod, who};
use crate::objects::set_mark;
use crate::promises::{Promise, Truth};
use crate::reach::{Case, Reach};
use crate::server::{Call, Commit, Op, Server};

const EPOCH: i64 = 1_800_000_000_000;

/// A fault planted between the core and the clusters, to show that a checker finds it.
#[derive(Clone, Copy)]
pub struct Tamper {
    /// May alter a request, or answer it in the server's place.
    pub call: fn(&Stage, &mut Call) -> Option<Outcome>,
    /// May alter a watch event, or swallow it.
    pub event: fn(&Watch, WatchEvent) -> Option<WatchEvent>,
}

impl Tamper {
    pub const NONE: Self = Self { call: |_, _| None, event: |_, event| Some(event) };
}

impl Hash for Tamper {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Hash)]
enum Brain {
    Agent(Box<Agent>),
    Keeper(Box<Keeper>),
    Operator(Box<Executor<Unpeering>>),
    Gateway(Box<Gateway>),
    Relay(Box<Relay>),
    Capturer(Box<Capturer>),
}

#[derive(Clone, Hash)]
pub struct Process {
    brain: Brain,
    /// What has arrived while it is frozen.
    frozen: Option<Vec<Input>>,
    /// How far its monotonic clock has fallen behind.
    lag: u64,
    pub deadline: Instant,
}

impl Process {
    fn core(&mut self) -> &mut dyn Core {
        match &mut self.brain {
            Brain::Agent(agent) => &mut **agent,
            Brain::Keeper(keeper) => &mut **keeper,
            Brain::Operator(operator) => &mut **operator,
            Brain::Gateway(gateway) => &mut **gateway,
            Brain::Capturer(capturer) => &mut **capturer,
            Brain::Relay(relay) => &mut **relay,
        }
    }

    /// How an unpeering has ended.
    pub fn outcome(&self) -> Option<&Result<(), String>> {
        if let Brain::Operator(operator) = &self.brain { operator.outcome() } else { None }
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.is_some()
    }
}

#[derive(Clone, Hash)]
pub struct Message {
    pub seat: usize,
    pub id: Id,
    pub call: Call,
    reason: Option<Reason>,
    pub timeout: Duration,
    /// Nothing until the server has handled it.
    pub outcome: Option<Outcome>,
    /// Whether its sender is alive and still waits for the reply.
    pub awaited: bool,
}

#[derive(Clone, Hash)]
pub struct Stream {
    pub seat: usize,
    pub watch: Watch,
    /// The version after which it sees changes, once the server has accepted it.
    from: Option<u64>,
    pub queue: VecDeque<WatchEvent>,
    /// Its connection has died unnoticed.
    pub dead: bool,
    /// For the driver: when it next makes progress.
    pub due: Option<Instant>,
}

impl Stream {
    pub fn has_work(&self) -> bool {
        self.from.is_none() || !self.queue.is_empty()
    }

    /// Ends it, and loses what it had not yet delivered.
    pub fn sever(&mut self, why: Failure) {
        (self.from, self.queue) = (Some(u64::MAX), [WatchEvent::Broken(why)].into());
    }
}

#[derive(Clone, Hash)]
pub struct Stage {
    pub now: Instant,
    pub config: Config,
    pub home: Server,
    pub remote: Server,
    pub cloud: Cloud,
    /// How far home's and the remote's clocks are off.
    pub skew: [i64; 2],
    pub seats: [Option<Process>; SEATS],
    /// Whether seat 1 is the stand-in of `holdfast unpeer`.
    pub stand_in: bool,
    /// Whether the remote has a capturing gateway.
    pub captures: bool,
    /// Requests that have been sent, for the driver to take.
    pub outbox: Vec<Message>,
    pub streams: Vec<Stream>,
    pub truth: Truth,
    pub reach: Reach,
    /// Whether a pod has changed since the driver last looked for chores.
    pub stirred: bool,
    pub tamper: Tamper,
    pub trace: Option<Vec<String>>,
    boots: u32,
}

impl Stage {
    pub fn new(configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::new(NODE, "h1");
        configure(&mut config);
        let (home, remote) = (Server::new("h"), Server::new("r"));
        let (now, skew, seats, outbox, streams, truth) = Default::default();
        let mut stage = Self {
            now,
            config,
            home,
            remote,
            cloud: Cloud::default(),
            skew,
            seats,
            outbox,
            streams,
            truth,
            reach: Reach::default(),
            stirred: false,
            stand_in: false,
            captures: false,
            tamper: Tamper::NONE,
            trace: None,
            boots: 0,
        };
        for side in [Side::Home, Side::Remote] {
            stage.create(side, Kind::Namespace, &Key::global("kube-system"), json!({}));
        }
        stage.create(Side::Home, Kind::Namespace, &Key::global("kube-node-lease"), json!({}));
        if let Layout::Single(only) = stage.config.layout.clone() {
            stage.create(Side::Remote, Kind::Namespace, &Key::global(only), json!({}));
            stage.create(Side::Home, Kind::Namespace, &Key::global("default"), json!({}));
        }
        stage
    }

    pub fn node(&self) -> Option<&Arc<Value>> {
        self.home.get(Kind::Node, &Key::global(NODE))
    }

    pub fn server(&mut self, side: Side) -> &mut Server {
        if side == Side::Home { &mut self.home } else { &mut self.remote }
    }

    pub fn time(&self, side: Side) -> Timestamp {
        Timestamp((EPOCH + self.skew[side as usize]).saturating_add_unsigned(self.now.0))
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>8.3}s  {}", Duration::from_millis(self.now.0).as_secs_f64(), line()));
        }
    }

    // Processes.

    /// Starts a process. One on a running agent's `address` makes two leaders.
    pub fn boot(&mut self, seat: usize, address: usize) {
        self.kill(seat);
        self.boots += 1;
        let config =
            Config { address: address.to_string(), instance: self.boots.to_string(), ..self.config.clone() };
        let brain = match seat {
            KEEPER => Brain::Keeper(Box::new(Keeper::new(
                Some(NODE),
                config.confined.as_ref().map(|_| &*config.home_id),
                config.layout.within(),
            ))),
            OPERATOR => match self.truth.unpeering.order.clone() {
                Some(order) => Brain::Operator(Box::new(Executor::new(order))),
                None => return,
            },
            _ if let Some((index, relayed)) =
                GATEWAYS.iter().position(|it| *it == seat).zip(config.network.relayed.as_ref()) =>
            {
                let beyond = Beyond::Cluster { range: relayed.range, bare: self.captures };
                Brain::Gateway(Box::new(Gateway::new(NODE, HOSTS[index], beyond)))
            }
            _ if let Some(index) = RELAYS.iter().chain(&[CAPTURER]).position(|it| *it == seat) => {
                let ((pod, ip), within) = (relay_pod(index), config.layout.within().into());
                let (namespace, Config { node, home_id, network, .. }) = (self.relay_namespace(), config);
                let post =
                    Post { node, home_id, namespace, pod: pod.into(), ip, within, domain: network.domain };
                match seat {
                    CAPTURER => Brain::Capturer(Box::new(Capturer::new(post, "worker"))),
                    _ => Brain::Relay(Box::new(Relay::new(post))),
                }
            }
            1 if self.stand_in => {
                let Config { address, instance, home_id, layout, .. } = config;
                let layout = if layout.within().is_empty() { Layout::Suffixed } else { layout };
                let bare = Config::new(NODE, &home_id);
                Brain::Agent(Box::new(Agent::new(Config {
                    address,
                    instance,
                    stand_in: true,
                    layout,
                    ..bare
                })))
            }
            _ => Brain::Agent(Box::new(Agent::new(config))),
        };
        self.seats[seat] = Some(Process { brain, frozen: None, lag: 0, deadline: self.now });
        self.note(|| format!("{} starts", who(seat)));
        self.poll(seat);
    }

    pub fn gateway(&self, index: usize) -> Option<&Gateway> {
        let Brain::Gateway(gateway) = &self.seats[GATEWAYS[index]].as_ref()?.brain else { return None };
        Some(gateway)
    }

    pub fn relay(&mut self, index: usize) -> Option<&mut Relay> {
        let Brain::Relay(relay) = &mut self.seats[RELAYS[index]].as_mut()?.brain else { return None };
        Some(relay)
    }

    pub fn capturer(&mut self) -> Option<&mut Capturer> {
        let Brain::Capturer(capturer) = &mut self.seats[CAPTURER].as_mut()?.brain else { return None };
        Some(capturer)
    }

    pub fn relay_namespace(&self) -> Arc<str> {
        self.config.network.relayed.as_ref().map(|it| it.relay_namespace.clone()).unwrap_or_default()
    }

    /// The driver must also clear `awaited` on the messages that it holds.
    pub fn kill(&mut self, seat: usize) {
        self.seats[seat] = None;
        self.streams.retain(|stream| stream.seat != seat);
        self.outbox
            .iter_mut()
            .filter(|message| message.seat == seat)
            .for_each(|message| message.awaited = false);
    }

    pub fn freeze(&mut self, seat: usize) {
        if let Some(process) = &mut self.seats[seat] {
            process.frozen.get_or_insert_default();
            process.deadline = Instant(u64::MAX);
        }
    }

    /// It acts on what it knew before it hears what it missed. `unnoticed` time is lost to its clock.
    pub fn thaw(&mut self, seat: usize, unnoticed: Duration) {
        let Some(process) = &mut self.seats[seat] else { return };
        let Some(missed) = process.frozen.take() else { return };
        process.lag = (Instant(process.lag) + unnoticed).0;
        self.poll(seat);
        for input in missed {
            self.tell(seat, input);
            self.poll(seat);
        }
    }

    pub fn tell(&mut self, seat: usize, input: Input) {
        let Some(process) = &mut self.seats[seat] else { return };
        let now = Instant(self.now.0.saturating_sub(process.lag));
        match &mut process.frozen {
            Some(missed) => missed.push(input),
            None => process.core().handle(now, input),
        }
    }

    pub fn poll(&mut self, seat: usize) {
        let Some(process) = self.seats[seat].as_mut().filter(|process| !process.is_frozen()) else { return };
        let now = Instant(self.now.0.saturating_sub(process.lag));
        let outputs = process.core().poll(now);
        let deadline = process.core().deadline();
        assert!(deadline > now, "{} would spin: its next deadline has passed", who(seat));
        process.deadline = Instant(deadline.0 + process.lag);
        for output in outputs {
            match output {
                Output::Send { id, request, timeout, .. } => {
                    let reason = match &request.verb {
                        Verb::Delete(deletion) | Verb::Evict(deletion) => Some(deletion.reason()),
                        _ => None,
                    };
                    self.outbox.push(Message {
                        seat,
                        id,
                        reason,
                        call: request.into(),
                        timeout,
                        outcome: None,
                        awaited: true,
                    });
                }
                Output::Watch(watch) => {
                    self.streams.retain(|stream| stream.seat != seat || stream.watch.feed() != watch.feed());
                    let queue = VecDeque::new();
                    self.streams.push(Stream { seat, watch, from: None, queue, dead: false, due: None });
                }
                Output::Log(Level::Debug, _)
                | Output::Reconnect(_)
                | Output::Measure(..)
                | Output::For(_) => {}
                Output::Log(_, line) => self.note(|| format!("{} logs: {line}", who(seat))),
            }
        }
    }

    // The wire.

    pub fn serve(&mut self, message: &mut Message) {
        let planted = (self.tamper.call)(self, &mut message.call);
        let Call { side, kind, key, op } = &message.call;
        let planted = planted.or_else(|| self.refusal(message.seat, *side, *kind, &key.namespace).map(Err));
        let planted = planted.or_else(|| driver::serve(self, message.seat, &message.call));
        let time = self.time(*side);
        let outcome = planted.unwrap_or_else(|| self.server(*side).serve(*kind, key, op, time));
        if message.call.is_write() {
            // What is refused for a stated reason is tried again, with back-off, for as long as that lasts.
            let retry = matches!(
                (op, &outcome),
                (Op::Create(_), Err(Failure::AlreadyExists)) | (Op::Token(_), Err(_))
            );
            let heartbeat =
                matches!(op, Op::Patch(_, patch) if kind.stored() == Kind::Node && patch["spec"].is_null());
            if !retry && !heartbeat {
                self.truth.last_write = self.now;
            }
            self.note(|| format!("{} {}", who(message.seat), describe(&message.call, &outcome)));
        }
        message.reason.filter(|_| outcome.is_ok()).inspect(|reason| self.reach.note(Case::Proof(*reason)));
        message.outcome = Some(outcome);
        self.publish(*side, Some(message.seat));
    }

    /// A confined identity may look into a namespace only while its role is bound there.
    fn refusal(&self, seat: usize, side: Side, kind: Kind, namespace: &Arc<str>) -> Option<Failure> {
        let is_agent = seat != OPERATOR && !(seat == 1 && self.stand_in);
        let bound =
            |server: &Server| server.all(Kind::RoleBinding).any(|(key, _)| key.namespace == *namespace);
        if (side, kind) == (Side::Home, Kind::Secret) && is_agent && self.config.secret_reader.is_some() {
            return (!bound(&self.home) && **namespace != *"system").then(|| Failure::refused("forbidden"));
        }
        let only = self.config.layout.within();
        if side == Side::Remote && !only.is_empty() {
            return (**namespace != *only && kind != Kind::Namespace).then(|| Failure::refused("forbidden"));
        }
        let confined = side == Side::Remote && self.config.confined.is_some() && is_agent;
        (confined
            && !matches!(kind, Kind::Namespace | Kind::Node | Kind::RoleBinding)
            && !bound(&self.remote))
        .then(|| Failure::refused("forbidden"))
    }

    pub fn reply(&mut self, message: &mut Message, outcome: Outcome) {
        if std::mem::take(&mut message.awaited) {
            let date = Some(self.time(message.call.side));
            self.tell(message.seat, Input::Reply { id: message.id, outcome, date });
            self.poll(message.seat);
        }
    }

    /// Serves a request, and replies at once.
    pub fn answer(&mut self, mut message: Message) {
        self.serve(&mut message);
        let outcome = message.outcome.take().expect("it was served");
        self.reply(&mut message, outcome);
    }

    /// Ends every watch of one side.
    pub fn sever(&mut self, side: Side, why: Failure) {
        self.streams.iter_mut().filter(|it| it.watch.side == side).for_each(|it| it.sever(why.clone()));
    }

    /// Ends the remote's watches in good order, as a server does when their time is up.
    pub fn expire_watches(&mut self) {
        let is_open = |it: &&mut Stream| !it.dead && it.from.is_some_and(|from| from <= self.remote.version);
        for stream in self.streams.iter_mut().filter(|it| it.watch.side == Side::Remote).filter(is_open) {
            stream.queue.extend([WatchEvent::Bookmark(self.remote.version), WatchEvent::Ended]);
            stream.from = Some(u64::MAX);
        }
    }

    /// Opens a stream if it is new, and delivers at most `most` of its events.
    pub fn flow(&mut self, index: usize, most: usize) {
        let (seat, watch) = (self.streams[index].seat, self.streams[index].watch.clone());
        let refusal = self.refusal(seat, watch.side, watch.kind, &watch.namespace);
        let stream = &mut self.streams[index];
        refusal.filter(|_| stream.from.is_none()).into_iter().for_each(|refusal| stream.sever(refusal));
        let server = if watch.side == Side::Home { &self.home } else { &self.remote };
        match (stream.from, watch.start) {
            (Some(_), _) => {}
            (None, Start::From(version)) => match server.since(version) {
                Ok(commits) => {
                    let seen = |commit: &Commit| commit.seen_by(watch.kind, &watch.namespace, &watch.query);
                    stream.queue.extend(commits.filter_map(seen));
                    stream.from = Some(version);
                }
                Err(expired) => stream.sever(expired),
            },
            (None, _) => {
                stream.queue.extend(server.opening(&watch));
                stream.from = Some(if watch.start == Start::Once { u64::MAX } else { server.version });
            }
        }
        let events: Vec<WatchEvent> = stream.queue.drain(..most.min(stream.queue.len())).collect();
        if matches!(events.last(), Some(WatchEvent::Broken(_) | WatchEvent::Ended)) {
            self.streams.remove(index);
        }
        for event in
            events.into_iter().filter_map(|event| (self.tamper.event)(&watch, event)).collect::<Vec<_>>()
        {
            if let (WatchEvent::Removed(pod), Side::Home, Kind::Pod) = (&event, watch.side, watch.kind) {
                self.truth.witnessed(pod);
            }
            self.tell(seat, Input::Watch { id: watch.id, event });
        }
        self.poll(seat);
    }

    /// Passes a server's changes to the checkers and the watches. `seat` made them, if a core did.
    pub fn publish(&mut self, side: Side, seat: Option<usize>) {
        let commits = std::mem::take(&mut self.server(side).fresh);
        for commit in &commits {
            self.truth.observe(self.now, &self.config, side, seat, commit);
            self.stirred |= matches!(commit.kind, Kind::Pod | Kind::Node | Kind::Claim | Kind::Volume);
            let open =
                |stream: &&mut Stream| !stream.dead && stream.from.is_some_and(|from| from < commit.version);
            for stream in self.streams.iter_mut().filter(|stream| stream.watch.side == side).filter(open) {
                let Watch { kind, namespace, query, .. } = &stream.watch;
                stream.queue.extend(commit.seen_by(*kind, namespace, query));
            }
        }
        if commits.iter().any(|commit| matches!(commit.kind, Kind::Pod | Kind::Secret)) {
            self.truth.secrets.review(&self.config, &self.home, &self.remote);
        }
    }

    /// No agent may sleep through a change that concerns it.
    pub fn check_sleepers(&mut self) {
        for process in self.seats.iter().flatten().filter(|it| !it.is_frozen() && it.deadline > self.now) {
            // After a short freeze of its clock, what an agent does by the calendar may be that much late.
            if let Brain::Agent(agent) = &process.brain
                && !(1..=HomeClock::JUMP).contains(&process.lag)
                && let Some(what) = agent
                    .nodes()
                    .find_map(|node| node.oversleeper(Instant(self.now.0.saturating_sub(process.lag))))
            {
                self.truth.broken(Promise::Convergence, format!("if it were woken, {what}"));
            }
        }
    }

    // Everyone else's writes.

    pub fn call(&mut self, side: Side, kind: Kind, key: &Key, op: &Op) -> Outcome {
        let time = self.time(side);
        let outcome = self.server(side).serve(kind, key, op, time);
        self.publish(side, None);
        outcome
    }

    /// Carries out a command's request.
    pub fn request(&mut self, request: Request) -> Outcome {
        let Call { side, kind, key, op } = request.into();
        self.call(side, kind, &key, &op)
    }

    pub fn create(&mut self, side: Side, kind: Kind, key: &Key, object: Value) {
        let _ = self.call(side, kind, key, &Op::Create(object));
    }

    pub fn delete(&mut self, side: Side, kind: Kind, key: &Key, grace: Option<u64>) {
        let _ = self.call(side, kind, key, &Op::Delete(json!({"gracePeriodSeconds": grace})));
    }

    pub fn annotate(&mut self, side: Side, kind: Kind, key: &Key, mark: &str, value: impl Into<Value>) {
        self.edit(side, kind, key, |object| set_mark(object, mark, value));
    }

    pub fn edit(&mut self, side: Side, kind: Kind, key: &Key, change: impl FnOnce(&mut Value)) {
        let Some(old) = self.server(side).get(kind, key).map(Arc::clone) else { return };
        let mut new = Value::clone(&old);
        change(&mut new);
        if new != *old {
            self.server(side).commit(kind, key, new, false);
            self.publish(side, None);
        }
    }
}

pub(crate) fn describe(call: &Call, outcome: &Outcome) -> String {
    let (verb, detail) = match &call.op {
        Op::Patch(_, order) | Op::Delete(order) if call.kind == Kind::Guest => {
            ("orders", format!(" to {}", order["order"].text()))
        }
        Op::Create(_) => ("creates", String::new()),
        Op::Delete(options) => ("deletes", format!(" grace {}", options["gracePeriodSeconds"])),
        Op::Patch(_, patch) if call.kind.stored() != Kind::Node => {
            let annotations =
                patch["metadata"]["annotations"].entries().map(|(key, value)| match key.rsplit('/').next() {
                    Some("record") => format!(
                        " record {}",
                        serde_json::from_str::<Value>(value.text()).unwrap_or_default()["uid"]
                    ),
                    name => format!(" {}", name.unwrap_or("")),
                });
            let fields = patch["spec"].entries().map(|(field, _)| format!(" {field}"));
            let status = ["phase", "reason"]
                .into_iter()
                .filter_map(|field| Some(format!(" {}", patch["status"][field].as_str()?)));
            let conditions =
                patch["status"]["conditions"].items().iter().filter(|it| it["status"] == "False");
            let conditions = conditions.map(|it| format!(" not {}", it["type"].text()));
            ("patches", annotations.chain(fields).chain(status).chain(conditions).collect())
        }
        Op::Token(_) => ("mints for", String::new()),
        _ => ("patches", String::new()),
    };
    let result = outcome.as_ref().map_or_else(ToString::to_string, |object| {
        format!("ok {}{}", object["metadata"]["uid"].text(), object["id"].text())
    });
    format!("{verb} {} {} {}{detail}: {result}", call.side, call.kind.name(), call.key)
}
