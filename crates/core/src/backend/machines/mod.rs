//! A remote that is a fleet: a twin is one machine, which the life cycle sees once a pod has claimed it.

mod care;
mod claims;
mod delivery;
mod files;
mod life;
mod manifest;
mod mounts;
mod policies;
mod pool;
mod strictness;
mod twin;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Backend, Desk, Subject};
use crate::api::{Id, Instant, Key, Kind, Outcome, Query, Request, Side, Start, Timestamp, marks};
use crate::config::{Config, Settings};
use crate::engine;
use crate::engine::{Answered, Changes, Filed, Flow, Reach, Turn, Update, Watcher, patiently};
use crate::model::fleet::{Fleet, OnFleet, State, plan};
use crate::model::{HomePod, Remote, Supply, Twin, World, fleet};
use crate::node::Offering;
use crate::supply::storage;
use crate::translate::fields;

/// Each change of the fleet would be a write to the Node.
const PATIENCE: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Own {
    /// What a home pod's guest is to hold.
    Delivery(Key),
    /// The disks that its machine is to have.
    Mounts(Key),
    /// A home claim, and by its name a home volume.
    Claim(Key),
    Volume(Arc<str>),
    /// By its ID.
    Machine(Arc<str>),
    /// The warm pool, under the node's name.
    Pool(Arc<str>),
}

impl engine::Subject for Own {
    fn share(&self) -> Option<&Arc<str>> {
        match self {
            Self::Delivery(key) | Self::Mounts(key) | Self::Claim(key) => Some(&key.namespace),
            Self::Volume(name) | Self::Machine(name) | Self::Pool(name) => Some(name),
        }
    }
}

#[derive(Clone, Hash)]
pub struct Machines {
    settings: Arc<Settings>,
    fleet: Fleet,
    /// Every machine that has a subject, and the key of the twin that it is.
    filed: BTreeMap<Arc<str>, Option<Key>>,
    /// The operator's word on the Node, as the twins have it.
    verdict: Value,
    is_trusted: bool,
    next_tidy: Instant,
}

impl Machines {
    pub fn new(settings: Arc<Settings>) -> Self {
        let (fleet, filed, verdict, is_trusted, next_tidy) = Default::default();
        Self { settings, fleet, filed, verdict, is_trusted, next_tidy }
    }

    fn on<'a>(&'a self, world: &World<'a>) -> OnFleet<'a> {
        OnFleet { world: *world, fleet: &self.fleet, settings: &self.settings }
    }

    /// Keeps the twins in step with the fleet. Call this after anything that the fleet has been told.
    fn review(&mut self, desk: &mut Desk<Own>) {
        self.fleet.take_news(desk.changes).iter().for_each(|id| self.refile(desk, id));
        if std::mem::replace(&mut self.is_trusted, self.fleet.is_listed()) != self.is_trusted {
            desk.remote.twins.trust(self.is_trusted, desk.changes);
            desk.refile_all(&Arc::default());
        }
    }

    fn refile(&mut self, desk: &mut Desk<Own>, id: &Arc<str>) {
        let entry = self.fleet.get(id);
        let mut twin = entry.and_then(|entry| twin::of(&desk.world(), entry)).map(Arc::new);
        let gone = twin.take_if(|_| entry.is_some_and(|entry| entry.machine.state == State::Gone));
        let is_recorded =
            |twin: &Arc<Twin>| desk.world().pod_of(twin).is_some_and(|pod| pod.twin_uid() == Some(id));
        gone.filter(is_recorded).into_iter().for_each(|twin| desk.see_off(twin));
        let key = twin.as_ref().map(|twin| twin.meta.key.clone());
        let before = match entry {
            Some(_) => self.filed.insert(id.clone(), key.clone()),
            None => self.filed.remove(id),
        };
        if before.is_some() != entry.is_some() {
            desk.engine.hold(Subject::Backend(Own::Machine(id.clone())), entry.is_some());
        }
        let left = before.flatten().filter(|before| key.as_ref() != Some(before));
        for (key, twin) in left.map(|key| (key, None)).into_iter().chain(key.map(|key| (key, twin))) {
            desk.remote.twins.put(key.clone(), twin, desk.changes);
            desk.refile(&key);
        }
    }
}

impl Backend for Machines {
    type Subject = Own;

    fn remote(&self, _: &Config) -> Remote {
        Remote::new(Watcher::new(Side::Remote, None), Reach::Everywhere, Reach::Nothing)
    }

    fn watch_home(&self, config: &Config, home: Watcher) -> Watcher {
        let home = if self.settings.takes_claims { storage::watch(config, home) } else { home };
        home.watching(Kind::NetworkPolicy, "", Query::default(), Start::List)
    }

    fn judge(&self, config: &Config, pod: &mut HomePod, spec: &Value) {
        let refused =
            manifest::refusal(config, &self.settings, spec).or_else(|| fields::refusal(config, pod, spec));
        pod.refused = refused.map(Into::into);
    }

    fn file(&mut self, _: &mut Desk<Own>, _: Kind, _: Update) {}

    fn hear_of(&mut self, desk: &mut Desk<Own>, kind: Kind, filed: &Filed) {
        let subject = match kind {
            Kind::Claim => Some(Own::Claim(filed.key.clone())),
            Kind::Volume => Some(Own::Volume(filed.key.name.clone())),
            _ => None,
        };
        subject
            .zip(filed.came)
            .into_iter()
            .for_each(|(subject, came)| desk.engine.hold(Subject::Backend(subject), came));
        if let Some(pod) = desk.node.pods.last_known(&filed.key).filter(|_| kind == Kind::Pod) {
            plan::named_by(pod).for_each(|id| self.fleet.seek(id));
        }
        let verdict =
            desk.node.last_known().map(|node| &node.whole["metadata"]["annotations"][marks::VERDICT]);
        if let Some(verdict) = verdict.filter(|verdict| **verdict != self.verdict) {
            self.verdict = verdict.clone();
            self.filed.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.refile(desk, id));
        }
    }

    fn offering(&self, world: &World) -> Offering {
        let world = &self.on(world);
        let architecture = self.fleet.catalogue().ok().and_then(|all| all.architecture()).map(Into::into);
        let room = fleet::capacity(world).ok().map(|all| (all.clone(), all));
        let annotations = patiently(PATIENCE, || fleet::annotations(world));
        Offering { room, architecture, annotations, ..Offering::default() }
    }

    fn needs(&self, world: &World, subject: &Subject<Own>) -> Vec<Own> {
        match subject {
            Subject::Node => vec![Own::Pool(world.config.node.clone())],
            Subject::Pod(key) => world.node.pods.last_known(key).map_or(Vec::new(), |pod| {
                let mounts = pod.claims.first().map(|_| Own::Mounts(key.clone()));
                mounts.into_iter().chain([Own::Delivery(key.clone())]).collect()
            }),
            _ => Vec::new(),
        }
    }

    fn decide(&mut self, world: &World, turn: &mut Turn, subject: &Own, changes: &mut Changes) -> Flow {
        let world = &self.on(world);
        match subject {
            Own::Machine(id) => care::decide(world, turn, id),
            Own::Pool(_) => pool::decide(world, turn),
            Own::Claim(key) => claims::provision(world, turn, key),
            Own::Volume(name) => claims::reclaim(world, turn, name),
            Own::Mounts(key) => {
                let flow = mounts::decide(world, turn, key);
                // An obstacle stands while it is looked into again. Otherwise the pod's status would flap, and wake this.
                let earlier = self
                    .fleet
                    .mounts
                    .get(key)
                    .filter(|it| flow.is_err() && matches!(it, Supply::Blocked(_)))
                    .cloned();
                let found = Supply::after(&flow, turn).or_else(|| turn.supply(earlier));
                self.fleet.mounts.set(key, found, changes);
                flow.map(drop)
            }
            Own::Delivery(key) => {
                let flow = delivery::decide(world, turn, key);
                self.fleet.deliveries.set(key, Supply::after(&flow, turn), changes);
                flow.map(drop)
            }
        }
    }

    fn explain(&self, _: &World, pod: &HomePod) -> Vec<(String, String)> {
        let machine = pod.twin_uid().and_then(|id| self.fleet.get(id));
        let guest = machine.map(|entry| {
            let state = if entry.is_blind() { "gives no status" } else { "answers" };
            ("guest".into(), format!("{state}, on machine {} of type {}", entry.id(), entry.machine.kind))
        });
        let delivery =
            || ("files and variables".into(), Supply::describe(self.fleet.deliveries.get(&pod.meta.key)));
        let disks =
            self.fleet.mounts.get(&pod.meta.key).map(|disks| ("disks".into(), Supply::describe(Some(disks))));
        guest.into_iter().chain(pod.is_placed().then(delivery)).chain(disks).collect()
    }

    fn token_expiry(&self, _: &World) -> Option<Timestamp> {
        let held =
            self.fleet.entries().filter_map(|entry| entry.guest()).flat_map(|(_, said)| said.held.values());
        held.filter_map(|stamp| Some(Timestamp(stamp.tokens?.1))).min()
    }

    fn poll(&mut self, desk: &mut Desk<Own>) {
        if desk.now >= self.next_tidy && desk.node.pods.loaded().is_ok() {
            self.next_tidy = desk.now + TIDY_INTERVAL;
            self.fleet.forget_old(desk.now, &plan::named(&self.on(&desk.world())));
        }
        let link_is_up = desk.world().remote_id().is_ok();
        self.fleet.poll(desk.config, desk.now, link_is_up, &mut desk.engine.wire);
        self.review(desk);
    }

    fn deadline(&self) -> Option<Instant> {
        self.fleet.deadline()
    }

    fn sent(&mut self, now: Instant, request: &Request) {
        self.fleet.note_sent(now, request);
    }

    fn replied(&mut self, desk: &mut Desk<Own>, id: Id, answered: Option<&Answered>, outcome: &Outcome) {
        match answered {
            Some(answered) => self.fleet.learn(desk.config, desk.now, answered, outcome),
            None => self.fleet.reply(desk.config, desk.now, id, outcome, &mut desk.engine.wire, desk.changes),
        }
        self.review(desk);
    }

    fn doubt(&mut self, desk: &mut Desk<Own>) {
        self.fleet.doubt();
        self.review(desk);
    }
}
