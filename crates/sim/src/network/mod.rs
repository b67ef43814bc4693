//! The pod network from a seed: agents, two gateways and two relays, between clusters that share their
//! ranges and reuse addresses. Connections are tried all along, and judged by what really has each address.

mod bare;
mod checks;
pub(crate) mod kubernetes;
mod rules;
mod traffic;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use holdfast_core::api::{Core, Failure, Instant, Key, Kind, Side, marks};
use holdfast_core::config::{Layout, Relayed};
use holdfast_core::network::{Cursor, FarEnd, Outpost};
use kubernetes::Kubernetes;
use rules::Rule;
use serde_json::{Value, json};
pub use traffic::Tally;

use crate::names::{CAPTURER, GATEWAYS, HOSTS, RELAYS, SEATS, who};
use crate::pools;
use crate::stage::{Stage, Tamper};

pub const RELAY_NAMESPACE: &str = "peer";
const GATEWAY_NAMESPACE: &str = "system";
/// With the team that each belongs to.
const NAMESPACES: [(&str, &str); 2] = [("a", "x"), ("b", "y")];
const APPS: [&str; 2] = ["web", "db"];
const TICK: Duration = Duration::from_millis(250);
/// By when every process that can watch has seen a change.
const LAG: Duration = Duration::from_secs(4);
/// The seats of the ends that gateways dial. The last is a machine's outpost, which has no cluster.
const ENDS: [Option<usize>; 4] = [Some(RELAYS[0]), Some(RELAYS[1]), Some(CAPTURER), None];
const BOUND: Duration = Duration::from_secs(120);

pub struct Run {
    random: Rng,
    stage: Stage,
    kubernetes: Kubernetes,
    rules: BTreeMap<Key, Rule>,
    /// When a pod or a policy last changed.
    changed: Instant,
    /// By seat: until when it is dead, and since and until when it is cut off from its API server.
    dead: [Option<Instant>; SEATS],
    blind: [Option<(Instant, Instant)>; SEATS],
    /// By gateway: the last moment at which it had long been able to watch, and its latest blindness.
    saw_until: [Instant; 2],
    last_blind: [Instant; 2],
    /// By gateway and far end: until when their link is down.
    down: [[Instant; ENDS.len()]; 2],
    /// By far end: the gateway whose catalogue it follows.
    feeds: [Option<(usize, Cursor)>; ENDS.len()],
    outpost: Outpost,
    /// What callers at home have lately learnt: an address, its pod's UID, when, and whether every gateway has seen that pod.
    learnt: BTreeMap<String, (String, Instant, bool)>,
    /// Of a hundred replies, how many are lost.
    mishaps: u8,
    tally: Tally,
}

/// Gives what was tried, or else the end of the story.
pub fn run(seed: u64, tamper: Tamper) -> Result<Tally, String> {
    let mut run = Run::new(seed, tamper);
    let played =
        run.play().and_then(|()| run.stage.truth.violation.take().map_or(Ok(()), |it| Err(it.to_string())));
    let trace = run.stage.trace.unwrap_or_default();
    let tail = trace[trace.len().saturating_sub(40)..].join("\n");
    played
        .map(|()| Tally { reach: run.stage.reach, ..run.tally })
        .map_err(|why| format!("{tail}\nseed {seed}: {why}"))
}

/// Creates an object at home, or deletes the one that is there.
fn toggle(stage: &mut Stage, kind: Kind, key: &Key, object: Value) {
    match stage.home.get(kind, key) {
        Some(_) => stage.delete(Side::Home, kind, key, None),
        None => stage.create(Side::Home, kind, key, object),
    }
}

impl Run {
    fn new(seed: u64, tamper: Tamper) -> Self {
        let mut random = Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mut stage = Stage::new(|config| {
            config.layout =
                [Layout::Suffixed, Layout::Same, Layout::Single("one".into())][random.usize(..3)].clone();
            config.confined = (random.bool() && !config.is_single()).then(|| "restricted".into());
            config.network.exposure = true;
            config.network.relayed = Some(Relayed {
                range: ["198.18.0.0/28", "198.18.0.0/18"][random.usize(..2)]
                    .parse()
                    .expect("they are ranges"),
                relay_namespace: if config.is_single() { "one" } else { RELAY_NAMESPACE }.into(),
                gateway_namespace: GATEWAY_NAMESPACE.into(),
            });
        });
        (stage.tamper, stage.trace, stage.captures) = (tamper, Some(Vec::new()), random.bool());
        for (name, team) in NAMESPACES.into_iter().chain([(GATEWAY_NAMESPACE, ""), ("default", "")]) {
            let labels = json!({"metadata": {"labels": {"team": team, "kubernetes.io/metadata.name": name}}});
            stage.create(Side::Home, Kind::Namespace, &Key::global(name), labels);
        }
        let kubernetes = Kubernetes::new(&mut stage);
        let (rules, changed, blind, saw_until, last_blind, down, feeds, learnt, tally) = Default::default();
        let mut dead = [None; SEATS];
        [0].iter().chain(&GATEWAYS).chain(&RELAYS).for_each(|seat| dead[*seat] = Some(Instant(0)));
        dead[CAPTURER] = stage.captures.then_some(Instant(0));
        Self {
            random,
            stage,
            kubernetes,
            rules,
            changed,
            dead,
            blind,
            saw_until,
            last_blind,
            down,
            feeds,
            outpost: Outpost::default(),
            learnt,
            mishaps: 3,
            tally,
        }
    }

    fn play(&mut self) -> Result<(), String> {
        (0..8).for_each(|_| self.act());
        for _ in 0..self.random.u8(4..16) {
            if self.random.u8(..3) == 0 {
                self.fault()
            } else {
                self.act()
            }
            for _ in 0..[1, 4, 24][self.random.usize(..3)] {
                self.tick();
                self.try_something()?;
            }
        }
        self.stage.note(|| "-- all faults end".into());
        self.mishaps = 0;
        self.settle()?;
        self.stage.note(|| "-- every link is cut".into());
        let cut = self.stage.now;
        self.down = [[cut + BOUND; ENDS.len()]; 2];
        while self.stage.now - cut < 2 * LAG {
            self.tick();
        }
        self.rides_out()?;
        self.down = Default::default();
        self.settle()?;
        // A few outlast the stand-ins of Services that have gone.
        if self.random.u8(..16) == 0 {
            (0..12).for_each(|_| self.act());
            (0..2600).for_each(|_| self.tick());
            self.settle()?;
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<(), String> {
        let begun = self.stage.now;
        loop {
            (0..8).for_each(|_| self.tick());
            let now = self.stage.now;
            let is_calm = self.dead.iter().all(Option::is_none)
                && self.blind.iter().all(Option::is_none)
                && self.down.as_flattened().iter().all(|until| *until < now);
            let is_quiet = now - self.stage.truth.last_write >= LAG / 2;
            let busy = || Err("faults or writes do not stop".into());
            match if is_calm && is_quiet { self.converged() } else { busy() } {
                Err(_) if now - begun < BOUND => {}
                outcome => return outcome,
            }
        }
    }

    /// What users do.
    fn act(&mut self) {
        let (random, stage) = (&mut self.random, &mut self.stage);
        let (namespace, app) = (NAMESPACES[random.usize(..2)].0, APPS[random.usize(..2)]);
        let pod = Key::new(namespace, format!("p{}", random.u8(..3)));
        match random.u8(..13) {
            0..=4 if stage.home.get(Kind::Pod, &pod).is_none() => {
                if pod.name.ends_with('2') {
                    pools::scale(stage, pools::POOLS[random.usize(..2)], true);
                }
                let there = pools::schedule(stage);
                let node = [HOSTS[0], HOSTS[1], &there, &there][random.usize(..4)];
                stage.create(Side::Home, Kind::Pod, &pod, kubernetes::pod(&pod, node, app));
            }
            0..=2 => stage.delete(Side::Home, Kind::Pod, &pod, None),
            3 => stage.edit(Side::Home, Kind::Pod, &pod, |pod| pod["metadata"]["labels"]["app"] = app.into()),
            4 => self.kubernetes.evict_twin(stage, &pod),
            5..=8 => {
                let (key, service) = kubernetes::service(namespace, app, random);
                toggle(stage, Kind::Service, &key, service);
            }
            9 => {
                let spec = json!({"defaultBackend": {"service": {"name": app}}});
                let ingress = json!({"metadata": {"annotations": {marks::EXPOSE: "true"}}, "spec": spec});
                toggle(stage, Kind::Ingress, &Key::new(namespace, app), ingress);
            }
            _ => {
                let key = Key::new(namespace, format!("n{}", random.u8(..2)));
                if self.rules.remove(&key).is_some() {
                    stage.delete(Side::Home, Kind::NetworkPolicy, &key, None);
                } else {
                    let rule = Rule::new(random);
                    stage.create(Side::Home, Kind::NetworkPolicy, &key, rule.policy());
                    self.rules.insert(key, rule);
                }
            }
        }
        self.changed = self.stage.now;
    }

    fn fault(&mut self) {
        let (random, now) = (&mut self.random, self.stage.now);
        let seat = [0, 0, GATEWAYS[0], GATEWAYS[1], RELAYS[0], RELAYS[1], CAPTURER];
        let seat = seat[random.usize(..6 + usize::from(self.stage.captures))];
        let until = now + Duration::from_millis(random.u64(300..12_000));
        match random.u8(..4) {
            0 => {
                self.stage.note(|| format!("-- {} dies", who(seat)));
                self.stage.kill(seat);
                self.dead[seat] = Some(until);
            }
            1 => {
                self.stage.note(|| format!("-- {} is cut off from its API server", who(seat)));
                self.blind[seat] = Some((self.blind[seat].map_or(now, |(since, _)| since), until));
            }
            2 if seat == 0 => {
                self.stage.note(|| "-- a second leader starts".into());
                self.stage.boot(1, 0);
            }
            _ => self.down[random.usize(..2)][random.usize(..ENDS.len())] = until,
        }
    }

    fn is_linked(&self, gateway: usize, end: usize) -> bool {
        let runs = |seat: usize| self.stage.seats[seat].is_some();
        runs(GATEWAYS[gateway])
            && ENDS[end].map_or(self.stage.captures, runs)
            && self.down[gateway][end] <= self.stage.now
    }

    fn tick(&mut self) {
        self.stage.now = self.stage.now + TICK;
        let now = self.stage.now;
        for seat in 0..SEATS {
            self.blind[seat].take_if(|(_, until)| *until <= now);
            if self.dead[seat].take_if(|until| *until <= now).is_some() {
                self.stage.boot(seat, seat);
                ENDS.iter().position(|end| *end == Some(seat)).inspect(|end| self.feeds[*end] = None);
            }
            self.stage.poll(seat);
        }
        for (index, seat) in GATEWAYS.into_iter().enumerate() {
            if self.blind[seat].is_some() {
                self.last_blind[index] = now;
            } else if now - self.last_blind[index] >= 3 * LAG {
                self.saw_until[index] = now;
            }
        }
        let gateways = [0, 1].map(|at| {
            (0..2).any(|relay| self.is_linked(at, relay))
                && self.stage.gateway(at).is_some_and(|it| it.is_ready())
        });
        if self.kubernetes.work(&mut self.stage, &mut self.random, gateways) {
            self.changed = now;
        }
        (0..ENDS.len()).for_each(|end| self.carry_catalogue(end));
        self.deliver();
    }

    /// Serves every request. A watch may be a few ticks late.
    fn deliver(&mut self) {
        let (now, stage) = (self.stage.now, &mut self.stage);
        let unheard = || Failure::Unknown("no route".into());
        loop {
            if let Some(mut message) = stage.outbox.pop() {
                if self.blind[message.seat].is_none() {
                    stage.serve(&mut message);
                }
                let outcome = message.outcome.take().filter(|_| self.random.u8(..100) >= self.mishaps);
                stage.reply(&mut message, outcome.unwrap_or(Err(unheard())));
                continue;
            }
            for stream in &mut stage.streams {
                if self.blind[stream.seat].is_some() {
                    stream.sever(unheard());
                    stream.due = Some(now);
                }
                if stream.has_work() {
                    stream.due.get_or_insert_with(|| now + TICK * [0, 0, 0, 3][self.random.usize(..4)]);
                }
            }
            let Some(index) = stage.streams.iter().position(|it| it.due.is_some_and(|due| due <= now)) else {
                return;
            };
            stage.streams[index].due = None;
            stage.flow(index, usize::MAX);
        }
    }

    /// Does what the shell of a far end does with its links.
    fn carry_catalogue(&mut self, end: usize) {
        let linked: Vec<usize> = (0..2).filter(|gateway| self.is_linked(*gateway, end)).collect();
        let feed = &mut self.feeds[end];
        if feed.is_none() {
            *feed = self.random.choice(&linked).map(|gateway| (*gateway, Cursor::default()));
        }
        let news = feed.as_mut().map(|(gateway, cursor)| {
            self.stage.gateway(*gateway).filter(|_| linked.contains(gateway))?.news(cursor)
        });
        let residents: Vec<_> = linked.iter().filter_map(|at| self.stage.gateway(*at)?.residents()).collect();
        let core: Option<&mut dyn FarEnd> = match ENDS[end] {
            Some(CAPTURER) => self.stage.capturer().map(|core| core as _),
            Some(_) => self.stage.relay(end).map(|core| core as _),
            None => {
                self.outpost.poll(self.stage.now);
                Some(&mut self.outpost)
            }
        };
        let Some(core) = core else { return };
        core.linked(linked.iter().map(|gateway| HOSTS[*gateway].into()).collect());
        residents.into_iter().for_each(|news| core.hear(news));
        match news {
            Some(Some(news)) => news.into_iter().for_each(|news| core.hear(news)),
            Some(None) => {
                core.catalogue_ended();
                *feed = None;
            }
            None => {}
        }
        ENDS[end].inspect(|seat| self.stage.poll(*seat));
    }
}
