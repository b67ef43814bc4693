//! The core of a relay. It watches the twins' namespaces and its own, and hears of home's Services from a gateway.

mod capturer;
mod doors;
mod objects;
mod slices;
mod stand_ins;
mod verdicts;
mod view;
mod zone;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

pub use capturer::{Captive, Capturer, Captures};
use doors::Doors;
use objects::{Origin, Role, Service, Slice, Twin};
use view::View;
pub use zone::{Answer, Data, Question};

use super::Protocol;
use super::atlas::{FarEnd, Heard};
use super::catalogue::News;
use crate::api::{Core, Input, Instant, Key, Kind, Level, Output, Query, Side, Start, marks, short_hash};
use crate::engine;
use crate::engine::{Change, Changes, Engine, Update, Urgency, Watcher};
use crate::model::{Carrier, ClusterIp, Owner, RemoteNamespace};

/// How long a new relay waits for home's catalogue before it serves without, as it must in a partition.
const INTRODUCTION: Duration = Duration::from_secs(15);
const TIDY_INTERVAL: Duration = Duration::from_secs(30);

/// Which relay this is, and whose.
#[derive(Clone, Debug, Hash)]
pub struct Post {
    pub node: Arc<str>,
    pub home_id: Arc<str>,
    pub namespace: Arc<str>,
    pub pod: Arc<str>,
    pub ip: IpAddr,
    /// The one namespace of the layout `single`, or else nothing.
    pub within: Arc<str>,
    /// Home's cluster domain.
    pub domain: String,
}

impl Post {
    fn owns(&self, owner: &Owner) -> bool {
        owner.node == self.node && owner.home_id == self.home_id
    }

    fn suffix(&self) -> String {
        crate::naming::suffix(&self.home_id, &self.node)
    }

    /// An object in the relay's own namespace.
    pub(crate) fn key(&self, name: &Arc<str>) -> Key {
        Key::new(self.namespace.clone(), name.clone())
    }

    fn stand_in(&self, origin: &Origin) -> Key {
        let whole =
            format!("{}/{}/{}", self.suffix(), origin.service, origin.member.as_deref().unwrap_or(""));
        self.key(&format!("home-{}", short_hash(&whole)).into())
    }
}

/// A Service on the remote that stands for something at home, or is to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Standing(Key);

impl engine::Subject for Standing {
    fn share(&self) -> Option<&Arc<str>> {
        Some(&self.0.namespace)
    }
}

#[derive(Clone, Hash)]
pub struct Relay {
    view: View,
    remote: Watcher,
    engine: Engine<Standing>,
    changes: Changes,
    doors: Doors,
    /// A capturer's only watches.
    writes: bool,
    /// How much news of the remote it has taken in.
    filed: u64,
    now: Instant,
    started: Option<Instant>,
    /// When it last went from no link to one.
    linked_at: Option<Instant>,
    next_tidy: Instant,
    /// It stays so: callers are better served by what it last knew than by nothing.
    ready: bool,
    stopping: bool,
}

impl Relay {
    pub fn new(post: Post) -> Self {
        let mut remote = Watcher::new(Side::Remote, None);
        for kind in [Kind::Pod, Kind::Service, Kind::EndpointSlice] {
            remote = remote.watching_ours(true, kind, Query::default(), Start::List);
        }
        remote = remote.within(&post.within);
        remote.follow(&post.namespace, true);
        if post.within.is_empty() {
            let ours = Query::default().label(marks::NODE, &post.node).label(marks::HOME, &post.home_id);
            remote = remote.watching(Kind::Namespace, "", ours.metadata(), Start::List);
        } else {
            remote.follow(&post.within, true);
            remote.enumerated(true);
        }
        Self {
            view: View::new(post),
            remote,
            engine: Engine::default(),
            changes: Changes::default(),
            doors: Doors::default(),
            writes: true,
            filed: 0,
            now: Instant::default(),
            started: None,
            linked_at: None,
            next_tidy: Instant::default(),
            ready: false,
            stopping: false,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready
    }

    /// The ports to listen on.
    pub fn doors(&self) -> impl Iterator<Item = (u16, Protocol)> {
        self.doors.all()
    }

    /// Rises whenever those change.
    pub fn edition(&self) -> u64 {
        self.doors.edition
    }

    /// No table holds what a gateway says of home, so these two follow its news.
    fn wake_all(&mut self) {
        self.engine.wake_all();
        self.view.asked.keys().for_each(|key| self.engine.wake(Standing(key.clone()), Urgency::Normal));
    }

    fn wake_origin(&mut self, service: &Key) {
        let asked = self.view.asked.iter().filter(|(_, (origin, _))| origin.service == *service);
        let all = self.view.standing_for(service).map(|it| &it.meta.key).chain(asked.map(|(key, _)| key));
        all.for_each(|key| self.engine.wake(Standing(key.clone()), Urgency::Normal));
    }

    fn file(&mut self, kind: Kind, update: Update) {
        let (view, changes) = (&mut self.view, &mut self.changes);
        self.filed += 1;
        match kind {
            Kind::Pod => {
                view.twins.take(update, changes, |pod| Twin::read(&view.post, pod));
                let is_relay =
                    |pod: &serde_json::Value| pod["metadata"]["labels"][marks::RESOLVER] == *view.post.node;
                view.relays.take(update, changes, |pod| is_relay(pod).then(|| Carrier::read(pod)));
            }
            Kind::Service => {
                view.cluster_ips.take(update, changes, |service| Some(ClusterIp::read(service)));
                let changed =
                    view.services.take(update, changes, |service| Service::read(&view.post, service));
                self.engine.follow(&changed, |service| Some(Standing(service.meta.key.clone())));
                // Another relay may have made it, a moment ago.
                let made =
                    changed.iter().filter(|change| self.ready && change.old.is_none()).flat_map(|it| &it.new);
                let made = made.filter(|service| service.role == Role::StandIn);
                view.asked.extend(made.map(|it| (it.meta.key.clone(), (it.origin.clone(), self.now))));
            }
            Kind::EndpointSlice => {
                let changed = view.slices.take(update, changes, |slice| Slice::read(&view.post, slice));
                self.engine.follow(&changed, |slice| Some(Standing(slice.service.clone())));
                for (port, door) in
                    changed.iter().flat_map(Change::both).flat_map(|it| it.doors_of(&view.post))
                {
                    self.doors.adopt(*port, door, self.now);
                }
            }
            _ => {
                let changed = view.places.take(update, changes, |place| Some(RemoteNamespace::read(place)));
                let is_other = |place: &RemoteNamespace| place.meta.key.name != view.post.namespace;
                self.remote.follow_all(&view.places, update, &changed, is_other);
            }
        }
    }

    fn link_changed(&mut self, changed: bool) {
        if changed {
            self.engine.abandon(None);
        }
        // Until it has seen every door that it has published, it must not give a port to another.
        let may_write = self.writes && self.remote.link.is_up() && self.ready && !self.stopping;
        if self.engine.set_running(may_write) || changed {
            self.wake_all();
        }
        while let Some(notice) = self.remote.notices.pop_front() {
            self.file(notice.kind, notice.update());
        }
        self.engine.take(self.now, &mut self.changes);
    }

    fn tidy(&mut self, now: Instant) {
        let view = &mut self.view;
        view.asked.retain(|_, (_, since)| now - *since < zone::NOVELTY);
        view.home.tidy(now);
        let published = view.slices.values().flat_map(|slice| slice.doors_of(&view.post));
        self.doors.close_unused(&published.map(|(port, _)| *port).collect(), now);
    }
}

impl FarEnd for Relay {
    fn hear(&mut self, news: News) {
        match self.view.home.hear(self.now, news) {
            Heard::Nothing => {}
            Heard::Service(service) => self.wake_origin(&service),
            Heard::Everything => self.wake_all(),
        }
    }

    fn catalogue_ended(&mut self) {
        if self.view.home.catalogue_ended() {
            self.wake_all();
        }
    }

    fn linked(&mut self, hosts: BTreeSet<Arc<str>>) {
        let home = &mut self.view.home;
        if home.hosts != hosts {
            self.linked_at = if home.hosts.is_empty() { Some(self.now) } else { self.linked_at };
            home.hosts = hosts;
            self.wake_all();
        }
    }
}

impl Core for Relay {
    fn handle(&mut self, now: Instant, input: Input) {
        let (wire, mut changed) = (&mut self.engine.wire, false);
        self.now = now;
        match input {
            Input::Reply { id, outcome, .. } => {
                if let Some((_, news)) = self.remote.probe_reply(now, id, &outcome, wire) {
                    changed = news.is_some();
                } else if let Some(answered) = self.engine.reply(now, id, &outcome)
                    && let Some(update) = self.remote.learn(id, &answered, &outcome)
                {
                    self.file(answered.kind, update);
                }
            }
            Input::Watch { id, event } => {
                if let Some((kind, namespace)) = self.remote.watch_event(now, id, &event, wire)
                    && let Some(update) = Update::of(&event, &namespace)
                {
                    self.file(kind, update);
                }
            }
            Input::Stop => self.stopping = true,
        }
        self.link_changed(changed);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        self.now = now;
        let view = &self.view;
        let places = || view.places.values().filter(|it| !it.meta.terminating).map(|it| &it.meta.key.name);
        let is_barred = |place: &Arc<str>| {
            view.twins.is_barred(place) || view.services.is_barred(place) || view.slices.is_barred(place)
        };
        let is_waiting = !self.ready && places().any(is_barred);
        // Until the agent has let it in anywhere, it could only deny names that a forwarder beside it knows.
        if is_waiting && places().all(is_barred) {
            self.started = None;
        }
        let started = *self.started.get_or_insert(now);
        self.ready = self.ready
            || (view.twins.loaded().and(view.services.loaded()).and(view.slices.loaded()).is_ok()
                && ((view.home.catalogue.is_some() && !is_waiting) || now - started >= INTRODUCTION));
        let news = self.remote.poll(now, &mut self.engine.wire);
        self.link_changed(news.is_some());
        if now >= self.next_tidy {
            self.next_tidy = now + TIDY_INTERVAL;
            self.tidy(now);
        }
        while let Some((subject, mut turn)) = self.engine.next(now) {
            let key = &subject.0;
            let flow = stand_ins::decide(&self.view, &mut turn, key)
                .and_then(|()| slices::decide(&self.view, &mut self.doors, &mut turn, key));
            let trouble = turn.trouble().map(|why| (crate::api::fingerprint(&why), why));
            let told = std::mem::replace(turn.memo(), trouble.as_ref().map(|(digest, _)| *digest));
            if let Some((_, why)) = trouble.filter(|(digest, _)| told != Some(*digest)) {
                self.engine.wire.log(Level::Warning, format!("Service {key} does not lead home: {why}"));
            }
            self.engine.finish(subject, turn, flow, Vec::new());
        }
        std::mem::take(&mut self.engine.wire.outputs)
    }

    fn deadline(&self) -> Instant {
        self.engine.deadline().into_iter().fold(self.remote.deadline(), Instant::min)
    }

    fn stopped(&self) -> bool {
        self.stopping
    }
}
