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
use objects::{Origin, Role, Service, Slice, Twin, Writer};
pub use slices::Remnant;
pub use stand_ins::StandIn;
use view::View;
pub use zone::{Answer, Data, Question};

use super::Protocol;
use super::atlas::{FarEnd, Heard};
use super::catalogue::News;
use super::path::{Carrier, ClusterIp};
use crate::api::{Kind, Query, Side};
use crate::cache::{Change, Report, Via};
use crate::engine::{self, Cluster, Engine, Urgency};
use crate::io::{Core, Input, Level, Output, Start};
use crate::json::short_hash;
use crate::marks;
use crate::object::{Key, Owner, RemoteNamespace};
use crate::time::Instant;
use crate::world::{paired, reindex};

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
        crate::config::suffix(&self.home_id, &self.node)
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
    remote: Cluster,
    engine: Engine<Standing>,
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
        let mut remote = Cluster::new(Side::Remote, None);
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
        let (doors, filed, now, next_tidy) = Default::default();
        let (view, engine) = (View::new(post), Engine::new());
        Self {
            view,
            remote,
            engine,
            doors,
            writes: true,
            filed,
            now,
            started: None,
            linked_at: None,
            next_tidy,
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

    fn wake_all(&mut self) {
        let view = &self.view;
        let services = view.services.values().map(|service| &service.meta.key);
        let all = services.chain(view.sliced.iter().map(|(service, _)| service)).chain(view.asked.keys());
        all.for_each(|key| self.engine.wake(Standing(key.clone()), Urgency::Normal));
    }

    fn wake_origin(&mut self, service: &Key) {
        let asked = self.view.asked.iter().filter(|(_, (origin, _))| origin.service == *service);
        let all = paired(&self.view.by_origin, service).chain(asked.map(|(key, _)| key));
        all.for_each(|key| self.engine.wake(Standing(key.clone()), Urgency::Normal));
    }

    fn file(&mut self, kind: Kind, report: Report) {
        let view = &mut self.view;
        self.filed += 1;
        match kind {
            Kind::Pod => {
                for change in view.twins.take(report, |pod| Twin::read(&view.post, pod)) {
                    let may_run =
                        |twin: &Twin| twin.address.is_some() || (twin.host.is_some() && !twin.host_network);
                    reindex(&mut view.by_address, &change, |it| {
                        may_run(it).then(|| (it.address, it.meta.key.clone()))
                    });
                    reindex(&mut view.by_pod, &change, |twin| {
                        Some((twin.pod.clone(), twin.meta.key.clone()))
                    });
                }
                let is_relay =
                    |pod: &serde_json::Value| pod["metadata"]["labels"][marks::RESOLVER] == *view.post.node;
                let changes = view.relays.take(report, |pod| is_relay(pod).then(|| Carrier::read(pod)));
                if changes.iter().any(|change| change.alters(|relay| relay.serves)) {
                    self.wake_all();
                }
            }
            Kind::Service => {
                view.cluster_ips.take(report, |service| Some(ClusterIp::read(service)));
                for change in view.services.take(report, |service| Service::read(&view.post, service)) {
                    reindex(&mut self.view.by_origin, &change, |it| {
                        Some((it.origin.service.clone(), it.meta.key.clone()))
                    });
                    // Another relay may have made it, a moment ago.
                    let made = change
                        .new
                        .iter()
                        .filter(|it| self.ready && change.old.is_none() && it.role == Role::StandIn);
                    self.view
                        .asked
                        .extend(made.map(|it| (it.meta.key.clone(), (it.origin.clone(), self.now))));
                    for service in change.both() {
                        self.engine.changed(Standing(service.meta.key.clone()), Urgency::Normal);
                        self.wake_origin(&service.origin.service);
                    }
                }
            }
            Kind::EndpointSlice => {
                let changes = view.slices.take(report, |slice| Slice::read(&view.post, slice));
                changes.iter().for_each(|change| self.slice_changed(change));
            }
            _ => {
                let changes = view.places.take(report, |place| Some(RemoteNamespace::read(place)));
                for change in changes.iter().filter(|change| change.alters(|place| &place.meta.uid)) {
                    let name = change.both().map(|place| &place.meta.key.name).next();
                    let name = name.filter(|name| **name != view.post.namespace);
                    name.inspect(|name| self.remote.follow(name, change.new.is_some()));
                }
                if matches!(report, Report::Doubt(_) | Report::Synced(..)) {
                    self.remote.enumerated(view.places.loaded().is_ok());
                }
            }
        }
        if matches!(report, Report::Synced(..)) {
            self.engine.wake_waiting();
        }
    }

    fn slice_changed(&mut self, change: &Change<Slice>) {
        reindex(&mut self.view.sliced, change, |slice| Some((slice.service.clone(), slice.meta.key.clone())));
        for slice in change.both() {
            self.engine.changed(Standing(slice.service.clone()), Urgency::Normal);
            match &slice.writer {
                Writer::Relay { pod, doors, .. } if *pod == self.view.post.pod => {
                    doors.iter().for_each(|(port, door)| self.doors.adopt(*port, door, self.now));
                }
                Writer::Relay { .. } => {}
                Writer::Controller(_) => {
                    let copy = self.view.services.last_known(&slice.service).cloned();
                    copy.inspect(|copy| self.wake_origin(&copy.origin.service));
                }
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
        while !self.remote.notices.is_empty() {
            for notice in std::mem::take(&mut self.remote.notices) {
                self.file(notice.kind, notice.report());
            }
        }
    }

    fn tidy(&mut self, now: Instant) {
        let view = &mut self.view;
        view.asked.retain(|_, (_, since)| now - *since < zone::NOVELTY);
        view.home.tidy(now);
        let published = view.slices.values().flat_map(|slice| match &slice.writer {
            Writer::Relay { pod, doors, .. } if *pod == view.post.pod => &doors[..],
            _ => &[],
        });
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
                } else if let Some(answered) = self.engine.reply(now, id, &outcome) {
                    let (kind, namespace) = (answered.kind, &answered.namespace);
                    if answered.cache_suspect {
                        self.remote.relist(kind, namespace);
                    }
                    if let Some(object) = outcome.ok().filter(|_| self.remote.accepts(&answered, id)) {
                        self.file(kind, Report::Present(Via::Reply, &object));
                    }
                }
            }
            Input::Watch { id, event } => {
                if let Some((kind, namespace)) = self.remote.watch_event(now, id, &event, wire)
                    && let Some(report) = Report::of(&event, &namespace)
                {
                    self.file(kind, report);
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
            let trouble = turn.trouble().map(|why| (crate::json::fingerprint(&why), why));
            let told = std::mem::replace(turn.memo(), trouble.as_ref().map(|(digest, _)| *digest));
            if let Some((_, why)) = trouble.filter(|(digest, _)| told != Some(*digest)) {
                self.engine.wire.log(Level::Warning, format!("Service {key} does not lead home: {why}"));
            }
            self.engine.finish(subject, turn, flow);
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
