//! Staying in touch with one cluster: its probes and its watches.

mod demand;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub use demand::SWEEP;

use super::feeds::{Feed, Feeds};
use super::{
    Answered, Cache, Cached, Change, Link, LinkState, PROBE_INTERVAL, TIMEOUT, Transition, Update, Via, Wire,
};
use crate::api::{
    Failure, Id, Instant, Kind, Lane, Level, Outcome, Output, Query, Request, Side, Start, Watch, WatchEvent,
    cluster_id, version_of,
};

/// After a short break the watches go on at once. A list this much later finds what a restore in
/// that break would have hidden, and a flaky link cannot make it a storm of lists.
const RECHECK: Duration = Duration::from_secs(30);

#[derive(Clone, Hash)]
struct Probe {
    sent: Instant,
    /// The link's version at that time.
    floor: u64,
    /// How many later probes have been answered promptly. A busy server may reorder one, so it takes two.
    overtaken: u8,
}

#[derive(Clone, Copy, Hash)]
enum Standing {
    Doubted,
    Barred,
    Closed,
    /// The namespaces to watch are all known.
    Enumerated,
}

/// A change in how far a cache can be trusted.
#[derive(Clone, Hash)]
pub struct Notice {
    pub kind: Kind,
    pub node: Option<Arc<str>>,
    part: Arc<str>,
    standing: Standing,
}

impl Notice {
    fn of(feed: &Feed, standing: Standing) -> Self {
        Self { kind: feed.kind, node: feed.node.clone(), part: feed.part.clone(), standing }
    }
    pub fn update(&self) -> Update<'_> {
        match self.standing {
            Standing::Doubted => Update::Doubt(&self.part),
            Standing::Barred => Update::Barred(&self.part),
            Standing::Closed => Update::Closed(&self.part),
            Standing::Enumerated => Update::Synced(&self.part, 0),
        }
    }
}

#[derive(Clone, Hash)]
pub struct Watcher {
    side: Side,
    /// The only namespace that we may look into, or else nothing.
    within: Arc<str>,
    pub link: Link,
    probes: BTreeMap<Id, Probe>,
    feeds: Feeds,
    recheck: Option<Instant>,
    /// What is watched in each of our namespaces, where we may not watch all at once.
    patterns: Vec<Feed>,
    demand: demand::Demand,
    /// For the owner to pass to its caches.
    pub notices: VecDeque<Notice>,
}

impl Watcher {
    pub fn new(side: Side, expected: Option<Arc<str>>) -> Self {
        Self {
            side,
            within: Arc::default(),
            link: Link::new(expected),
            probes: BTreeMap::new(),
            feeds: Feeds::default(),
            recheck: None,
            patterns: Vec::new(),
            demand: demand::Demand::default(),
            notices: VecDeque::new(),
        }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { within: namespace.into(), ..self }
    }

    pub fn watching(mut self, kind: Kind, namespace: &str, query: Query, afresh: Start) -> Self {
        self.feeds.add(Feed::new(kind, namespace.into(), query, afresh));
        self
    }

    /// Watches objects that concern only one virtual Node.
    pub fn watching_for(mut self, node: &Arc<str>, kind: Kind, namespace: &str, query: Query) -> Self {
        self.feeds
            .add(Feed { node: Some(node.clone()), ..Feed::new(kind, namespace.into(), query, Start::List) });
        self
    }

    /// What it watches for all Nodes.
    pub fn common(&self) -> Vec<(Kind, &Arc<str>, &Query)> {
        self.feeds
            .all()
            .filter(|feed| feed.node.is_none())
            .map(|feed| (feed.kind, &feed.namespace, &*feed.query))
            .collect()
    }

    /// Gives a Node the watches that `other` has for it, in place of any that it had.
    pub fn watch_for(&mut self, node: &Arc<str>, other: Option<&Self>) {
        self.feeds.retain(|feed| feed.node.as_ref() != Some(node));
        self.notices.retain(|notice| notice.node.as_ref() != Some(node));
        let feeds = other.into_iter().flat_map(|other| other.feeds.all());
        feeds.filter(|feed| feed.node.is_some()).for_each(|feed| self.feeds.add(feed.clone()));
    }

    /// Watches the pods of a pool Node too. That goes on if the Node is deleted, since its pods may outlast it.
    pub fn watch_pool(&mut self, node: Option<&str>, pool: &Arc<str>) {
        let feed = Feed::new(Kind::Pod, Arc::default(), Query::on_node(pool), Start::List);
        let feed = Feed { node: node.map(Into::into), part: pool.clone(), ..feed };
        if self.feeds.get(&feed.name()).is_none() {
            self.feeds.add(feed);
        }
    }

    /// Starts or stops following, for one Node, the changes of the Secrets in a namespace that has let it in.
    pub fn watch_secrets(&mut self, node: &Arc<str>, namespace: &Arc<str>, is_granted: bool) {
        let feed = Feed::new(Kind::Secret, namespace.clone(), Query::default().metadata(), Start::Now);
        let feed = Feed { node: Some(node.clone()), is_granted: true, ..feed };
        self.notices.push_back(Notice::of(&feed, Standing::Closed));
        if is_granted { self.feeds.add(feed) } else { drop(self.feeds.remove(&feed)) }
    }

    /// The Node that a current watch is for.
    pub fn node_of(&mut self, id: Id) -> Option<Arc<str>> {
        self.feeds.watching(id)?.node.clone()
    }

    /// Watches a kind wherever we may look or, if `confined`, in each that [`Watcher::follow`] is given.
    pub fn watching_ours(mut self, confined: bool, kind: Kind, query: Query, afresh: Start) -> Self {
        let feed = Feed::new(kind, self.within.clone(), query, afresh);
        if confined {
            self.patterns.push(feed)
        } else {
            self.feeds.add(feed)
        }
        self
    }

    /// Starts or stops a watch of every object of a kind. Call [`Watcher::start_due`] next.
    pub fn want(&mut self, kind: Kind, is_wanted: bool) {
        let feed = Feed::new(kind, Arc::default(), Query::default(), Start::List);
        if is_wanted { self.feeds.add(feed) } else { drop(self.feeds.remove(&feed)) }
    }

    /// Starts or stops the watches in one namespace.
    pub fn follow(&mut self, namespace: &Arc<str>, ours: bool) {
        let here = |pattern: &Feed| Feed {
            namespace: namespace.clone(),
            part: namespace.clone(),
            is_granted: true,
            ..pattern.clone()
        };
        let feeds = || self.patterns.iter().filter(|_| !namespace.is_empty()).map(here);
        let old = feeds().filter_map(|feed| self.feeds.remove(&feed));
        self.notices.extend(old.map(|feed| Notice::of(&feed, Standing::Closed)));
        for feed in feeds().filter(|_| ours) {
            self.notices.push_back(Notice::of(&feed, Standing::Doubted));
            self.feeds.add(feed);
        }
    }

    /// Keeps up with a cache of namespaces, which has just taken `update` and made these changes of it.
    pub fn follow_all<T: Cached>(
        &mut self,
        all: &Cache<T>,
        update: Update,
        changes: &[Change<T>],
        is_ours: impl Fn(&T) -> bool,
    ) {
        for change in changes {
            let [old, new] =
                [&change.old, &change.new].map(|it| it.as_deref().filter(|it| is_ours(it)).map(T::meta));
            if let Some(namespace) = old.or(new).filter(|_| old.map(|it| &it.uid) != new.map(|it| &it.uid)) {
                self.follow(&namespace.key.name, new.is_some());
            }
        }
        if matches!(update, Update::Doubt(_) | Update::Synced(..)) {
            self.enumerated(all.loaded().is_ok());
        }
    }

    /// Says whether every namespace of ours has been given to [`Watcher::follow`].
    pub fn enumerated(&mut self, all: bool) {
        let standing = if all { Standing::Enumerated } else { Standing::Doubted };
        self.notices.extend(self.patterns.iter().map(|pattern| Notice::of(pattern, standing)));
    }

    pub fn poll(&mut self, now: Instant, wire: &mut Wire) -> Option<Transition> {
        if self.link.probe_due(now) {
            let id = wire.send(Request::identify(self.side, &self.within), Lane::Pulse, TIMEOUT);
            self.probes.insert(id, Probe { sent: now, floor: self.link.version, overtaken: 0 });
        }
        let transition = self.link.tick(now).inspect(|transition| self.react(*transition, wire));
        if self.recheck.take_if(|at| *at <= now).is_some() {
            self.restart(|feed| feed.version.is_some());
        }
        self.sweep_if_due(now);
        self.start_due(now, wire);
        transition
    }

    pub fn start_due(&mut self, now: Instant, wire: &mut Wire) {
        if self.link.is_up() {
            self.feeds.start_due(now, |feed| {
                let (id, side, kind) = (wire.next_id(), self.side, feed.kind);
                let (namespace, query) = (feed.namespace.clone(), feed.query.clone());
                let start = feed.version.map_or(feed.afresh, Start::From);
                wire.outputs.push(Output::Watch(Watch {
                    id,
                    side,
                    kind,
                    namespace,
                    node: feed.node.clone(),
                    query,
                    start,
                }));
                id
            });
        }
    }

    pub fn has_listed(&self) -> bool {
        self.feeds.all().all(|feed| {
            let may_never =
                feed.kind == Kind::SnapshotContent || feed.kind == Kind::Secret && feed.is_granted;
            feed.version.is_some() || feed.rests.is_some() || may_never
        })
    }

    pub fn deadline(&self) -> Instant {
        let feeds = self.feeds.deadline().filter(|_| self.link.is_up());
        feeds.into_iter().fold(self.link.deadline(), Instant::min)
    }

    /// The outer option says whether `id` was a probe of this cluster.
    pub fn probe_reply(
        &mut self,
        now: Instant,
        id: Id,
        outcome: &Outcome,
        wire: &mut Wire,
    ) -> Option<(Instant, Option<Transition>)> {
        let Probe { sent, floor, .. } = self.probes.remove(&id)?;
        let prompt = outcome.is_ok() && now - sent < PROBE_INTERVAL;
        let mut lost = false;
        for (_, earlier) in self.probes.range_mut(..id).filter(|_| prompt) {
            earlier.overtaken = earlier.overtaken.saturating_add(1);
            lost |= earlier.overtaken >= 2;
        }
        let transition =
            self.link.reply(now, floor, lost, outcome).inspect(|transition| self.react(*transition, wire));
        if transition.is_some() && self.link.is_up() {
            self.probes.retain(|earlier, _| *earlier > id);
        }
        // A cluster that is being set up answers before it has an ID.
        if outcome.as_deref().is_ok_and(|answer| cluster_id(answer).is_some()) {
            self.feeds
                .change_all(|feed| feed.suspect && sent >= feed.not_before, |feed| feed.suspect = false);
        }
        if transition == Some(Transition::Blip) {
            self.recheck.get_or_insert(now + RECHECK);
        }
        Some((sent, transition))
    }

    pub fn react(&mut self, transition: Transition, wire: &mut Wire) {
        let side = self.side;
        let first_contact = self.feeds.all().all(|feed| feed.listed == Id(0));
        let (level, message) = match (transition, &self.link.state) {
            (_, LinkState::Down { why, .. }) => {
                (Level::Warning, format!("the link to the {side} cluster is down: {why}"))
            }
            (Transition::Rewound, _) => {
                (Level::Warning, format!("the {side} cluster's resource versions went backwards"))
            }
            (Transition::Blip, _) => {
                (Level::Info, format!("the link to the {side} cluster was briefly broken"))
            }
            _ => (Level::Info, format!("the link to the {side} cluster is up")),
        };
        wire.log(level, message);
        if transition != Transition::Down && !first_contact {
            wire.outputs.push(Output::Reconnect(side));
        }
        self.feeds.change_all(
            |_| true,
            |feed| {
                (feed.running, feed.failures, feed.not_before, feed.suspect) =
                    (None, 0, Instant::default(), false);
            },
        );
        self.restart(|feed| transition != Transition::Blip || feed.version.is_none());
    }

    fn restart(&mut self, chosen: impl Fn(&Feed) -> bool) {
        self.feeds.change_all(chosen, |feed| {
            feed.start_afresh();
            self.notices.push_back(Notice::of(feed, Standing::Doubted));
        });
    }

    /// What the reply to request `id` tells a cache, if anything.
    pub fn learn<'a>(&mut self, id: Id, answered: &Answered, outcome: &'a Outcome) -> Option<Update<'a>> {
        self.learn_for(None, id, answered, outcome).map(|(_, update)| update)
    }

    /// Likewise for a request of one Node's. Also says whether the cache is that Node's own.
    pub fn learn_for<'a>(
        &mut self,
        node: Option<&Arc<str>>,
        id: Id,
        answered: &Answered,
        outcome: &'a Outcome,
    ) -> Option<(bool, Update<'a>)> {
        let feed = self.feeds.covering(answered.kind, &answered.namespace, node)?;
        // One that follows a single name takes no other, which its watch would never update or remove.
        let covers = !matches!(&feed.query.field, Some(("metadata.name", name)) if *name != answered.name);
        let (listed, is_own) = (feed.listed, feed.node.is_some());
        if answered.cache_suspect {
            let whole = (feed.kind, feed.namespace.clone(), feed.node.clone());
            self.restart(|feed| (feed.kind, &feed.namespace, &feed.node) == (whole.0, &whole.1, &whole.2));
        }
        let object = outcome.as_ref().ok().filter(|_| answered.is_object() && covers && listed < id)?;
        Some((is_own, Update::Present(Via::Reply, object)))
    }

    /// Follows a watch's progress. Returns its kind and part if `id` is a current watch of this cluster.
    pub fn watch_event(
        &mut self,
        now: Instant,
        id: Id,
        event: &WatchEvent,
        wire: &mut Wire,
    ) -> Option<(Kind, Arc<str>)> {
        let feed = self.feeds.watching(id)?;
        let (_, started) = feed.running?;
        let (mut is_barred, was_listing) = (false, feed.version.is_none());
        match event {
            WatchEvent::Listed(_) => {}
            WatchEvent::Synced(version) | WatchEvent::Bookmark(version) => feed.version = Some(*version),
            WatchEvent::Changed(object) | WatchEvent::Removed(object) => {
                feed.version = Some(version_of(object))
            }
            WatchEvent::Ended if feed.afresh == Start::Once && feed.listed == id => feed.running = None,
            WatchEvent::Ended => (feed.running, feed.not_before) = (None, started + Duration::from_secs(1)),
            // Whatever broke may have been a restore, so only a new list will do, and only of the same cluster.
            WatchEvent::Broken(failure) => {
                let has_served = !was_listing && now - started > TIMEOUT;
                feed.failures = if has_served { 1 } else { feed.failures.saturating_add(1) };
                let pause = Duration::from_millis(100 << feed.failures.min(6));
                let pause = if let Failure::Throttled(asked) = failure { pause.max(*asked) } else { pause };
                // A new namespace refuses us until its role is bound, which says nothing of the cluster.
                is_barred = (feed.is_granted || !(self.patterns.is_empty() || feed.namespace.is_empty()))
                    && matches!(failure, Failure::Refused(_));
                (feed.running, feed.version, feed.not_before, feed.suspect) =
                    (None, None, now + pause, !is_barred);
                self.notices.push_back(Notice::of(
                    feed,
                    if is_barred { Standing::Barred } else { Standing::Doubted },
                ));
                let level = if feed.failures >= 4 && feed.failures.is_power_of_two() {
                    Level::Warning
                } else {
                    Level::Debug
                };
                wire.log(level, format!("cannot watch {} {}: {failure}", self.side, feed.kind.resource()));
            }
        }
        let watched = (feed.kind, feed.part.clone());
        if matches!(event, WatchEvent::Synced(_) | WatchEvent::Ended | WatchEvent::Broken(_)) {
            let name = feed.name();
            if was_listing {
                let failure = if let WatchEvent::Broken(failure) = event { Some(failure) } else { None };
                self.feeds.pace.answered(started, now, failure);
            }
            self.feeds.enqueue(&name);
            self.follow_demand(now, &name, event, is_barred);
        }
        Some(watched)
    }
}
