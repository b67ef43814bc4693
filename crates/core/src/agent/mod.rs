//! The agent: routes what happens to the decisions that it concerns.

mod account;
mod ingest;
mod invariants;
mod machines;
mod wakes;
mod watches;

use std::time::Duration;

use crate::api::{Outcome, Side};
use crate::engine::{Engine, Flow, Halt, Turn, Urgency};
use crate::io::{Core, Id, Input, Level, Output};
use crate::lease::Lease;
use crate::link::News;
use crate::machines::{care, delivery, pool};
use crate::orphans::{self, Orphans};
use crate::time::{Instant, Timestamp};
use crate::world::{Subject, Supply, World};
use crate::{
    Config, binding, copies, kubelet, lifecycle, namespaces, node, reflection, steering, storage, tokens,
};

const TIDY_INTERVAL: Duration = Duration::from_secs(60);

/// The core behind one virtual Node.
#[derive(Clone, Hash)]
pub struct Agent {
    world: World,
    engine: Engine<Subject>,
    lease: Lease,
    /// What the Node last showed of the orphans: their number, and whether they are held.
    brake: (usize, bool),
    next_tidy: Instant,
    /// When the Node is to show a change in the remote's room.
    recount: Option<Instant>,
    /// Whether twins of another home under this node's name have been reported.
    saw_strangers: bool,
    /// Whether a list has ended since the last poll.
    listed: bool,
    /// Whether the Node was last seen disconnected, so that it is not made again once it has gone.
    disconnected: bool,
    /// Whether the machines, and their types, were known when we last looked.
    knows_fleet: (bool, bool),
}

impl Agent {
    pub fn new(config: Config) -> Self {
        let (home, remote) = watches::of(&config);
        Self {
            lease: Lease::new(&config),
            world: World::new(config, home, remote),
            engine: Engine::new(),
            brake: (0, false),
            next_tidy: Instant::default(),
            recount: None,
            saw_strangers: false,
            listed: false,
            disconnected: false,
            knows_fleet: (false, false),
        }
    }

    pub fn leads(&self, now: Instant) -> bool {
        self.world.home.link.is_up() && self.lease.leads(now)
    }

    /// Whether `holdfast unpeer` has removed the Node.
    pub fn is_unpeered(&self) -> bool {
        self.disconnected && self.world.node.loaded().is_ok() && self.world.last_known_node().is_none()
    }

    /// What the kubelet port needs to know. A standby can tell it too.
    pub fn directory(&self) -> kubelet::Directory<'_> {
        kubelet::Directory::of(&self.world)
    }

    /// Panics on a fault of ours. It takes time in proportion to all that is cached, so only the simulator calls it.
    pub fn assert_invariants(&self) {
        invariants::assert_indexed(&self.world);
    }

    fn reply(&mut self, now: Instant, id: Id, outcome: &Outcome, date: Option<Timestamp>) {
        let wire = &mut self.engine.wire;
        if let Some((sent, news)) = self.world.home.probe_reply(now, id, outcome, wire) {
            // Only the API server's own date counts, not that of a proxy's error page.
            if date.filter(|_| outcome.is_ok()).is_some_and(|date| self.world.clock.observe(date, sent, now))
            {
                self.wake_all();
            }
            self.link_changed(now, Side::Home, news);
        } else if let Some((_, news)) = self.world.remote.probe_reply(now, id, outcome, wire) {
            self.link_changed(now, Side::Remote, news);
        } else if let Some(rewound) = self.lease.reply(now, id, outcome, wire) {
            if rewound {
                self.world.home.react(News::Rewound, wire);
                self.link_changed(now, Side::Home, Some(News::Rewound));
            }
        } else if !wire.event_answered(id)
            && !self.world.fleet.reply(&self.world.config, now, id, outcome, wire)
            && let Some(answered) = self.engine.reply(now, id, outcome)
        {
            self.learn(now, id, &answered, outcome);
        }
    }

    fn link_changed(&mut self, now: Instant, side: Side, news: Option<News>) {
        let Some(news) = news else { return };
        if side == Side::Home {
            self.world.orphans.rewound |= news == News::Rewound;
            self.lease.abandon();
        } else if news != News::Blip {
            self.world.fleet.doubt();
        }
        self.collect_notices(now);
        self.engine.abandon(Some(side));
        if news != News::Blip {
            self.wake_all();
        }
    }

    fn take_turn(&mut self, subject: &Subject, turn: &mut Turn) -> Flow {
        match subject {
            _ if self.world.config.stand_in && !matches!(subject, Subject::Node | Subject::Pod(_)) => Ok(()),
            Subject::Steering(namespace) => steering::label(&self.world, turn, namespace),
            Subject::Node => node::decide(&self.world, turn),
            Subject::Pod(key) => {
                self.assign_address(turn.now, key);
                let flow = lifecycle::decide(&self.world, turn, key);
                if matches!(flow, Err(Halt::Wait)) {
                    self.hasten_dependencies(key);
                }
                flow
            }
            Subject::Orphan(key) => {
                if orphans::decide(&self.world, turn, key)? {
                    self.world.orphans.rewound = true;
                    return turn.retry_soon();
                }
                Ok(())
            }
            Subject::Machine(id) => care::decide(&self.world, turn, id),
            Subject::Pool(_) => pool::decide(&self.world, turn),
            Subject::Delivery(key) => self.supplied(subject, delivery::decide(&self.world, turn, key), turn),
            Subject::Unbound(key) => binding::decide(&self.world, turn, key),
            // The rest is what a remote cluster holds besides twins.
            _ if self.world.config.machines.is_some() => Ok(()),
            Subject::Place(name) => self.supplied(subject, namespaces::decide(&self.world, turn, name), turn),
            Subject::Copy(id) => self.supplied(subject, copies::decide(&self.world, turn, id), turn),
            Subject::Reflection(id) => {
                self.supplied(subject, reflection::decide(&self.world, turn, id), turn)
            }
            Subject::Listed(kind) => reflection::dropped::decide(&self.world, turn, *kind),
            Subject::Volume(name) => self.supplied(subject, storage::decide(&self.world, turn, name), turn),
            Subject::Claim(key) => storage::tend(&self.world, turn, key),
        }
    }

    /// Notes how a dependency stands, and wakes the pods that wait for it.
    fn supplied(&mut self, dependency: &Subject, flow: Flow<Supply>, turn: &Turn) -> Flow {
        let supply = match &flow {
            Ok(supply) => Some(supply.clone()).filter(|supply| *supply != Supply::Unused),
            Err(_) => turn.trouble().map(Supply::Blocked),
        };
        let Some(supply) = supply else {
            self.world.supply.remove(dependency);
            return flow.map(drop);
        };
        if self.world.supply.insert(dependency.clone(), supply.clone()) != Some(supply) {
            self.wake_users(dependency);
        }
        flow.map(drop)
    }

    fn review_brake(&mut self) {
        let world = &mut self.world;
        if world.pods.loaded().and(world.twins.loaded()).is_err() {
            return;
        }
        world.orphans.rewound &= world.orphans.count() > 0;
        let brake = (world.orphans.count(), world.orphans.brake(world).is_some());
        let before = std::mem::replace(&mut self.brake, brake);
        if before != brake {
            self.engine.wake(Subject::Node, Urgency::Normal);
        }
        if before.1 && !brake.1 {
            self.engine.wake_waiting();
        }
    }
}

impl Core for Agent {
    fn handle(&mut self, now: Instant, input: Input) {
        match input {
            Input::Reply { id, outcome, date } => self.reply(now, id, &outcome, date),
            Input::Watch { id, event } => self.watched(now, id, event),
            Input::Stop => self.lease.stop(),
        }
        self.collect_notices(now);
        self.review_fleet(now);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        let news = self.world.home.poll(now, &mut self.engine.wire);
        self.link_changed(now, Side::Home, news);
        let news = self.world.remote.poll(now, &mut self.engine.wire);
        self.link_changed(now, Side::Remote, news);
        self.collect_notices(now);
        let time = self.world.clock.at(now);
        if self.world.home.link.is_up() {
            let node = self.world.last_known_node().map(|node| &node.meta);
            self.lease.poll(now, time, node, &mut self.engine.wire);
            self.engine.wire.send_events(&self.world.config.node, time);
        }
        if self.engine.set_running(self.leads(now)) {
            self.world.supply.clear();
            Orphans::note_silence(&mut self.world, self.lease.silence(), now);
            // The last leader may have launched a machine since our last listing.
            self.world.fleet.doubt();
            self.wake_all();
        }
        self.poll_fleet(now);
        self.review_fleet(now);
        if std::mem::take(&mut self.listed) {
            self.engine.wake(Subject::Node, Urgency::Normal);
            self.engine.wake_waiting();
        }
        if now >= self.next_tidy {
            self.next_tidy = now + TIDY_INTERVAL;
            Orphans::forget_old(&mut self.world, now);
            self.world.addresses.forget_rested(now);
            if self.world.config.machines.is_some() && self.world.pods.loaded().is_ok() {
                self.world.fleet.forget_old(now, &pool::named(&self.world));
            }
        }
        if self.recount.take_if(|at| *at <= now).is_some() {
            self.engine.wake(Subject::Node, Urgency::Normal);
        }
        self.review_brake();
        self.review_path(now);
        while let Some((subject, mut turn)) = self.engine.next(now) {
            let flow = self.take_turn(&subject, &mut turn);
            if let Err(Halt::Send(request, _)) = &flow
                && self.engine.has_slot(&subject, &turn, request)
            {
                self.world.fleet.note_sent(now, request);
                if let Subject::Pod(key) = &subject
                    && let Some((tokens, _)) = tokens::foreseen(&self.world, key)
                {
                    self.engine.wake(Subject::Copy(tokens), Urgency::Next);
                }
            }
            self.engine.finish(subject, turn, flow);
        }
        // The operator is following the unpeering's own progress.
        for output in self.engine.wire.outputs.iter_mut().filter(|_| self.world.config.stand_in) {
            if let Output::Log(level @ Level::Info, _) = output {
                *level = Level::Debug;
            }
        }
        std::mem::take(&mut self.engine.wire.outputs)
    }

    fn deadline(&self) -> Instant {
        let lease = self.lease.deadline().filter(|_| self.world.home.link.is_up());
        let links = self.world.home.deadline().min(self.world.remote.deadline());
        [lease, self.recount, self.engine.deadline(), self.world.fleet.deadline(), self.world.path.deadline()]
            .into_iter()
            .flatten()
            .fold(links, Instant::min)
    }

    fn stopped(&self) -> bool {
        self.lease.stopped() || self.is_unpeered()
    }
}
