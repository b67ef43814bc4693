//! The agent: routes what happens to the decisions that it concerns.

mod ingest;

use std::sync::Arc;
use std::time::Duration;

use crate::api::{Kind, Outcome, Query, Side};
use crate::engine::{Cluster, Engine, Flow, Halt, Turn, Urgency};
use crate::io::{Core, Id, Input, Output, Start};
use crate::lease::{self, Lease};
use crate::link::News;
use crate::orphans::{self, Orphans};
use crate::time::{Instant, Timestamp};
use crate::world::{CopyId, Subject, Supply, World, paired};
use crate::{Config, copies, lifecycle, marks, namespaces, node};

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
    /// Whether twins of another home under this node's name have been reported.
    saw_strangers: bool,
}

impl Agent {
    pub fn new(config: Config) -> Self {
        let all = Query::default;
        let home = Cluster::new(Side::Home, Some(config.home_id.clone()))
            .watching(Kind::Lease, lease::NAMESPACE, Query::named(&config.node), Start::List)
            .watching(Kind::Node, "", Query::named(&config.node), Start::List)
            .watching(Kind::Pod, "", Query::on_node(&config.node), Start::List)
            .watching(Kind::Namespace, "", all().metadata(), Start::List)
            .watching(Kind::Secret, "", all().metadata(), Start::Now)
            .watching(Kind::ConfigMap, "", all().metadata(), Start::Now);
        let of_node = || all().label(marks::NODE, &config.node);
        let remote = Cluster::new(Side::Remote, None)
            .watching(Kind::Pod, "", of_node(), Start::List)
            .watching(Kind::Namespace, "", all().metadata(), Start::List)
            .watching(Kind::Secret, "", of_node().label(marks::HOME, &config.home_id), Start::List)
            .watching(Kind::ConfigMap, "", of_node().label(marks::HOME, &config.home_id), Start::List)
            .watching(Kind::Node, "", all(), Start::List);
        Self {
            lease: Lease::new(&config),
            world: World::new(config, home, remote),
            engine: Engine::new(),
            brake: (0, false),
            next_tidy: Instant::default(),
            saw_strangers: false,
        }
    }

    pub fn leads(&self, now: Instant) -> bool {
        self.world.home.link.is_up() && self.lease.leads(now)
    }

    fn reply(&mut self, now: Instant, id: Id, outcome: &Outcome, date: Option<Timestamp>) {
        let wire = &mut self.engine.wire;
        if let Some((sent, news)) = self.world.home.probe_reply(now, id, outcome, wire) {
            // Only the API server's own date counts, not that of a proxy's error page.
            if date.filter(|_| outcome.is_ok()).is_some_and(|date| self.world.clock.observe(date, sent, now))
            {
                self.wake_all();
            }
            self.link_changed(Side::Home, news);
        } else if let Some((_, news)) = self.world.remote.probe_reply(now, id, outcome, wire) {
            self.link_changed(Side::Remote, news);
        } else if let Some(rewound) = self.lease.reply(now, id, outcome, wire) {
            if rewound {
                self.world.home.react(News::Rewound, wire);
                self.link_changed(Side::Home, Some(News::Rewound));
            }
        } else if !wire.event_answered(id)
            && let Some(answered) = self.engine.reply(now, id, outcome)
        {
            self.learn(now, id, &answered, outcome);
        }
    }

    fn link_changed(&mut self, side: Side, news: Option<News>) {
        let Some(news) = news else { return };
        if side == Side::Home {
            self.world.orphans.rewound |= news == News::Rewound;
            self.lease.abandon();
        }
        self.collect_doubts();
        self.engine.abandon(Some(side));
        if news != News::Blip {
            self.wake_all();
        }
    }

    fn wake_all(&mut self) {
        let (world, engine) = (&self.world, &mut self.engine);
        engine.wake(Subject::Node, Urgency::Normal);
        for pod in world.pods.values() {
            engine.wake(Subject::Pod(pod.meta.key.clone()), Urgency::Normal);
        }
        for twin in world.twins.values().filter(|twin| world.pod_of(twin).is_none()) {
            engine.wake(Subject::Orphan(twin.meta.key.clone()), Urgency::Normal);
        }
        let places = world.places.values().filter(|place| place.owner.is_some());
        let places = places.map(|place| Subject::Place(place.meta.key.name.clone()));
        let copies = world
            .secrets
            .values()
            .chain(world.config_maps.values())
            .map(|copy| Subject::Copy(CopyId::of(copy)));
        for dependency in
            places.chain(copies).chain(world.users.iter().map(|(dependency, _)| dependency.clone()))
        {
            engine.wake(dependency, Urgency::Background);
        }
    }

    fn take_turn(&mut self, subject: &Subject, turn: &mut Turn) -> Flow {
        match subject {
            Subject::Node => node::decide(&self.world, turn),
            Subject::Pod(key) => {
                let flow = lifecycle::decide(&self.world, turn, key);
                if let (Err(Halt::Wait), Some(pod), Ok(())) =
                    (&flow, self.world.pods.last_known(key), self.world.twins.loaded())
                {
                    let unsettled = Subject::dependencies(pod)
                        .filter(|dependency| !self.world.supply.contains_key(dependency));
                    unsettled.for_each(|dependency| self.engine.wake(dependency, Urgency::Next));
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
            Subject::Place(name) => self.supplied(subject, namespaces::decide(&self.world, turn, name), turn),
            Subject::Copy(id) => self.supplied(subject, copies::decide(&self.world, turn, id), turn),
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
            for key in paired(&self.world.users, dependency) {
                let user = Subject::Pod(key.clone());
                if self.engine.is_waiting(&user) {
                    self.engine.wake(user, Urgency::Next);
                }
            }
            if let Subject::Place(name) = dependency {
                self.wake_copies_in(name);
            }
        }
        flow.map(drop)
    }

    fn wake_copies_in(&mut self, place: &Arc<str>) {
        let users = paired(&self.world.users, &Subject::Place(place.clone()))
            .filter_map(|key| self.world.pods.last_known(key));
        for copy in users.flat_map(|pod| Subject::dependencies(pod).skip(1)) {
            if self.engine.is_waiting(&copy) {
                self.engine.wake(copy, Urgency::Normal);
            }
        }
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
        self.collect_doubts();
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        let news = self.world.home.poll(now, &mut self.engine.wire);
        self.link_changed(Side::Home, news);
        let news = self.world.remote.poll(now, &mut self.engine.wire);
        self.link_changed(Side::Remote, news);
        self.collect_doubts();
        let time = self.world.clock.at(now);
        if self.world.home.link.is_up() {
            let node = self.world.last_known_node().map(|node| &node.meta);
            self.lease.poll(now, time, node, &mut self.engine.wire);
            self.engine.wire.send_events(&self.world.config.node, time);
        }
        if self.engine.set_running(self.leads(now)) {
            self.world.supply.clear();
            self.wake_all();
        }
        if now >= self.next_tidy {
            self.next_tidy = now + TIDY_INTERVAL;
            Orphans::forget_old(&mut self.world, now);
        }
        self.review_brake();
        while let Some((subject, mut turn)) = self.engine.next(now) {
            let flow = self.take_turn(&subject, &mut turn);
            self.engine.finish(subject, turn, flow);
        }
        std::mem::take(&mut self.engine.wire.outputs)
    }

    fn deadline(&self) -> Instant {
        let lease = self.lease.deadline().filter(|_| self.world.home.link.is_up());
        let links = self.world.home.deadline().min(self.world.remote.deadline());
        [lease, self.engine.deadline()].into_iter().flatten().fold(links, Instant::min)
    }

    fn stopped(&self) -> bool {
        self.lease.stopped()
    }
}
