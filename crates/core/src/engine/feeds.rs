//! One cluster's watches. A confined agent has thousands, so no news looks at them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::hurries::Hurries;
use super::pace::Pace;
use crate::api::{Id, Instant, Key, Kind, Query, Start};

/// From this many awaited lists on, the feeds are behind, until a quarter of them are left.
const BACKLOG: usize = 64;
/// A list that has failed more often may never succeed, and is no part of the backlog.
const HOPEFUL_FAILURES: u32 = 5;
const LONGEST_HEAD_START: Duration = Duration::from_secs(2);

/// A list, and the watches that follow it.
#[derive(Clone, Hash)]
pub struct Feed {
    pub kind: Kind,
    pub namespace: Arc<str>,
    pub node: Option<Arc<str>>,
    /// The part of a cache that it feeds: its namespace, or the pool Node whose pods it follows.
    pub part: Arc<str>,
    pub query: Arc<Query>,
    /// How it starts when it has no version to go on from.
    pub afresh: Start,
    pub running: Option<(Id, Instant)>,
    /// How far it has come, once its list is complete.
    pub version: Option<u64>,
    /// Replies to requests older than this may describe a world that the list has replaced.
    pub listed: Id,
    pub failures: u32,
    pub not_before: Instant,
    /// Whether it broke, and no probe has shown since that the same cluster answers.
    pub suspect: bool,
    /// Whether it rests on a role that was bound in its namespace, perhaps only a moment ago.
    pub is_granted: bool,
    /// Whether it is watched only while something in its namespace needs that.
    pub on_demand: bool,
    /// Since when it has had no watch, for want of demand.
    pub rests: Option<Instant>,
    /// Whether it is owed one more watch, to see what has come of a request.
    pub lingers: bool,
}

impl Feed {
    pub fn new(kind: Kind, namespace: Arc<str>, query: Query, afresh: Start) -> Self {
        let (running, version, failures, not_before, suspect) = Default::default();
        let (is_granted, on_demand, rests, lingers) = Default::default();
        Self {
            kind,
            part: namespace.clone(),
            namespace,
            node: None,
            query: query.into(),
            afresh,
            running,
            version,
            listed: Id(0),
            failures,
            not_before,
            suspect,
            is_granted,
            on_demand,
            rests,
            lingers,
        }
    }

    pub fn name(&self) -> Name {
        (self.part.clone(), self.kind, self.node.clone())
    }

    /// Drops its watch and its version. One that feeds no cache has nothing to list, and rests on.
    pub fn start_afresh(&mut self) {
        (self.running, self.version) = (None, None);
        self.rests.take_if(|_| self.afresh != Start::Now);
    }

    pub fn is_of_place(&self) -> bool {
        self.is_granted && self.node.is_none()
    }

    fn is_listing(&self) -> bool {
        self.running.is_some() && self.version.is_none()
    }

    /// Nothing if it is not to be started.
    fn rank(&self, hurries: &Hurries) -> Option<Rank> {
        // No pod's start depends on these, and some make the server read every pod.
        let can_wait = matches!(
            self.kind,
            Kind::Neighbour | Kind::Unbound | Kind::Host | Kind::Job | Kind::SnapshotContent | Kind::Move
        );
        let rank = match self.version {
            Some(_) => Rank::Listed,
            None if can_wait => Rank::Later,
            None if !self.on_demand => Rank::Awaited(None),
            None => match (hurries.number_of(&self.part), self.kind) {
                // Until this one is answered, we do not know whether we are let in.
                (Some(_), Kind::Pod) => Rank::Awaited(None),
                (Some(number), _) => Rank::Awaited(Some(number)),
                (None, Kind::Pod) => Rank::Twins,
                (None, _) => Rank::Later,
            },
        };
        (self.rests.is_none() && !self.suspect).then_some(rank)
    }
}

/// The order in which feeds are started.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Rank {
    Listed,
    /// A pod cannot start without this list. Those on demand go by the order in which their namespaces were hurried.
    Awaited(Option<usize>),
    Twins,
    Later,
}

pub type Name = (Arc<str>, Kind, Option<Arc<str>>);

#[derive(Clone, Default, Hash)]
pub struct Feeds {
    /// Boxed, since a map's nodes are half empty.
    all: BTreeMap<Name, Box<Feed>>,
    by_watch: BTreeMap<Id, Name>,
    /// Those that may be due a start, and those whose lists may be under way. Entries are checked when they are used.
    waiting: BTreeSet<(Rank, Name)>,
    listing: BTreeSet<Name>,
    pub pace: Pace,
    is_behind: bool,
    hurries: Hurries,
    /// A standby lists only the pods of a namespace, since it must list the rest anew when it takes over.
    is_standby: bool,
    /// No feed is to be started before this.
    next_start: Option<Instant>,
    /// Since when lists that pods wait for have been under way.
    held_up_since: Option<Instant>,
    /// When the lists that can wait have their turn.
    later: Instant,
}

impl Feeds {
    pub fn add(&mut self, feed: Feed) {
        let name = feed.name();
        self.all.insert(name.clone(), feed.into());
        self.enqueue(&name);
    }

    pub fn get(&self, name: &Name) -> Option<&Feed> {
        self.all.get(name).map(Box::as_ref)
    }

    pub fn remove(&mut self, like: &Feed) -> Option<Feed> {
        self.stir();
        self.all.remove(&like.name()).map(|feed| *feed)
    }

    pub fn retain(&mut self, keep: impl Fn(&Feed) -> bool) {
        self.stir();
        self.all.retain(|_, feed| keep(feed));
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Feed> {
        self.all.values().map(Box::as_ref)
    }

    pub fn change(&mut self, name: &Name, change: impl FnOnce(&mut Feed)) {
        if let Some(feed) = self.all.get_mut(name) {
            change(feed);
        }
        self.enqueue(name);
    }

    /// Has a feed started when it is due, unless it runs or rests.
    pub fn enqueue(&mut self, name: &Name) {
        let rank = self.all.get(name).filter(|it| it.running.is_none()).and_then(|it| it.rank(&self.hurries));
        self.waiting.extend(rank.map(|rank| (rank, name.clone())));
        self.stir();
    }

    pub fn change_all(&mut self, chosen: impl Fn(&Feed) -> bool, mut change: impl FnMut(&mut Feed)) {
        let names: Vec<Name> = self.all().filter(|feed| chosen(feed)).map(Feed::name).collect();
        names.iter().for_each(|name| self.change(name, &mut change));
    }

    /// Those that one remote namespace has of its own.
    pub fn of_place(&self, namespace: &Arc<str>) -> Vec<&Feed> {
        let from = (namespace.clone(), Kind::Pod, None);
        let is_here = |(name, _): &(&Name, _)| name.0 == *namespace;
        let (before, after) = (self.all.range(..&from).rev().take_while(is_here), self.all.range(&from..));
        before
            .chain(after.take_while(is_here))
            .map(|(_, feed)| &**feed)
            .filter(|feed| feed.is_of_place())
            .collect()
    }

    /// Looks again at whether each of those is due, and how soon.
    pub fn reconsider(&mut self, namespace: &Arc<str>) {
        let names: Vec<Name> = self.of_place(namespace).into_iter().map(Feed::name).collect();
        names.iter().for_each(|name| self.enqueue(name));
    }

    pub fn hurry(&mut self, pod: &Key, namespace: Option<Arc<str>>) {
        self.hurries.set(pod, namespace).iter().for_each(|changed| self.reconsider(changed));
    }

    pub fn set_standby(&mut self, is_standby: bool) {
        if std::mem::replace(&mut self.is_standby, is_standby) && !is_standby {
            self.change_all(|feed| feed.on_demand, |_| ());
        }
    }

    /// The feed that has listed this kind in this namespace, for all or for this Node.
    pub fn covering(&self, kind: Kind, namespace: &Arc<str>, node: Option<&Arc<str>>) -> Option<&Feed> {
        let names = [namespace.clone(), Arc::default()]
            .into_iter()
            .flat_map(|of| [(of.clone(), kind, node.cloned()), (of, kind, None)]);
        let mut feeds = names.filter_map(|name| self.get(&name));
        feeds.find(|feed| feed.version.is_some())
    }

    /// The feed whose present watch this is. Use [`Feeds::change`] if more than its progress is to change.
    pub fn watching(&mut self, id: Id) -> Option<&mut Feed> {
        self.all
            .get_mut(self.by_watch.get(&id)?)
            .filter(|feed| feed.running.is_some_and(|(watch, _)| watch == id))
            .map(Box::as_mut)
    }

    /// Has the next [`Feeds::start_due`] look for feeds to start.
    pub fn stir(&mut self) {
        self.next_start = Some(Instant::default());
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_start
    }

    /// The feed of an entry of `waiting`, if that still holds. A namespace's pods are listed before its other kinds,
    /// so that one refusal is enough to learn that we are not let in yet.
    fn waiter(&self, (rank, name): &(Rank, Name)) -> Option<&Feed> {
        let feed =
            self.get(name).filter(|it| it.running.is_none() && it.rank(&self.hurries) == Some(*rank))?;
        let is_let_in =
            || self.get(&(name.0.clone(), Kind::Pod, None)).is_some_and(|it| it.version.is_some());
        let is_first = !feed.is_of_place() || feed.kind == Kind::Pod || feed.version.is_some();
        (is_first || (is_let_in() && !(feed.on_demand && self.is_standby))).then_some(feed)
    }

    /// Whether a list is due or under way that pods wait for. One that has failed holds up no other.
    fn is_held_up(&self) -> bool {
        let holds_up = |feed: &Feed| {
            feed.failures == 0 && matches!(feed.rank(&self.hurries), Some(Rank::Awaited(_) | Rank::Twins))
        };
        let waiting = self.waiting.iter().take_while(|(rank, _)| *rank < Rank::Later);
        let listing = self.listing.iter().filter_map(|name| self.get(name));
        listing.chain(waiting.filter_map(|entry| self.waiter(entry))).any(holds_up)
    }

    /// Whether so many lists are awaited that no more namespaces should be taken on.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    fn review_backlog(&mut self) {
        let early = self.waiting.iter().take_while(|(rank, _)| *rank < Rank::Twins);
        let awaited = early.filter(|(rank, _)| *rank > Rank::Listed).filter_map(|entry| self.waiter(entry));
        let limit = if self.is_behind { BACKLOG / 4 } else { BACKLOG };
        self.is_behind = awaited.filter(|feed| feed.failures <= HOPEFUL_FAILURES).nth(limit).is_some();
    }

    /// `start` opens a feed's next watch.
    pub fn start_due(&mut self, now: Instant, mut start: impl FnMut(&Feed) -> Id) {
        if self.next_start.take_if(|next| *next <= now).is_none() {
            return;
        }
        self.listing.retain(|name| self.all.get(name).is_some_and(|feed| feed.is_listing()));
        let is_held_up = self.is_held_up();
        if is_held_up {
            self.held_up_since.get_or_insert(now);
        } else if let Some(since) = self.held_up_since.take() {
            // The pods that have waited go first, and the longer they did, the more there are.
            self.later = now + (now - since).min(LONGEST_HEAD_START);
        }
        let (most, mut lists, mut done) = (self.pace.at_once(), self.listing.len(), Vec::new());
        let mut retries =
            self.listing.iter().filter_map(|name| self.get(name)).filter(|it| it.failures > 0).count();
        for entry @ (rank, _) in &self.waiting {
            // The end of any list stirs the rest.
            if (*rank > Rank::Listed && lists >= most) || (*rank == Rank::Later && is_held_up) {
                break;
            }
            let Some(feed) = self.waiter(entry) else {
                done.push((entry.clone(), None));
                continue;
            };
            let is_early = *rank == Rank::Later && self.later > now;
            let due = if is_early { self.later } else { feed.not_before };
            if due > now {
                self.next_start = self.next_start.into_iter().chain([due]).min();
                if is_early {
                    break;
                }
            // Lists that keep hanging must leave room for the rest.
            } else if *rank == Rank::Listed || feed.failures == 0 || retries < most / 2 {
                retries += usize::from(*rank > Rank::Listed && feed.failures > 0);
                lists += usize::from(*rank > Rank::Listed);
                done.push((entry.clone(), Some(start(feed))));
            }
        }
        for (entry, id) in done {
            self.waiting.remove(&entry);
            let (Some(id), Some(feed)) = (id, self.all.get_mut(&entry.1)) else { continue };
            feed.running = Some((id, now));
            if feed.version.is_none() {
                feed.listed = id;
                self.listing.insert(entry.1.clone());
            }
            self.by_watch.insert(id, entry.1);
        }
        self.review_backlog();
        if self.by_watch.len() > 2 * self.all.len() {
            let running = self.all.iter().filter_map(|(name, feed)| Some((feed.running?.0, name.clone())));
            self.by_watch = running.collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::pace::LISTS_AT_ONCE;

    #[test]
    fn a_list_that_can_wait_gives_pods_as_long_as_theirs_took() {
        let mut feeds = Feeds::default();
        for kind in [Kind::Pod, Kind::Neighbour] {
            feeds.add(Feed::new(kind, Arc::default(), Query::default(), Start::List));
        }
        feeds.start_due(Instant(0), |feed| Id(u64::from(feed.kind == Kind::Pod)));
        feeds.watching(Id(1)).unwrap().version = Some(1);
        feeds.stir();
        feeds.start_due(Instant(300), |_| panic!("it is too early"));
        assert_eq!(feeds.deadline(), Some(Instant(600)));
        feeds.start_due(Instant(600), |_| Id(2));
        assert_eq!(feeds.watching(Id(2)).unwrap().kind, Kind::Neighbour);
    }

    #[test]
    fn the_namespace_whose_pod_came_first_is_listed_first() {
        let (mut feeds, mut started) = (Feeds::default(), Vec::new());
        let order = ["c", "a", "b"].map(Arc::<str>::from);
        for namespace in &order {
            feeds.hurry(&Key::new(namespace.clone(), "pod"), Some(namespace.clone()));
            feeds.add(Feed {
                on_demand: true,
                ..Feed::new(Kind::Secret, namespace.clone(), Query::default(), Start::Once)
            });
        }

        feeds.start_due(Instant(1), |feed| {
            started.push(feed.namespace.clone());
            Id(started.len() as u64)
        });
        assert_eq!(started, order);
    }

    #[test]
    fn lists_that_have_failed_leave_room_for_others() {
        let (mut feeds, mut started) = (Feeds::default(), Vec::new());
        let feed = |namespace: String| Feed::new(Kind::Pod, namespace.into(), Query::default(), Start::List);
        (0..100).for_each(|number| feeds.add(Feed { failures: 1, ..feed(number.to_string()) }));
        feeds.add(feed("last".into()));
        feeds.start_due(Instant(1), |feed| {
            started.push(feed.namespace.clone());
            Id(started.len() as u64)
        });
        assert!(started.contains(&"last".into()));
    }

    #[test]
    fn a_list_that_has_failed_is_tried_again_while_others_are_under_way() {
        let (mut feeds, mut started) = (Feeds::default(), 0);
        let feed = |namespace: String| Feed::new(Kind::Pod, namespace.into(), Query::default(), Start::List);
        (1..LISTS_AT_ONCE).for_each(|number| feeds.add(feed(number.to_string())));
        feeds.add(Feed { failures: 1, ..feed("last".into()) });
        feeds.start_due(Instant(1), |_| {
            started += 1;
            Id(started)
        });
        assert_eq!(started, LISTS_AT_ONCE as u64);
    }

    #[test]
    fn feeds_are_behind_while_many_lists_wait_that_may_yet_succeed() {
        for (failures, is_behind) in [(0, true), (HOPEFUL_FAILURES + 1, false)] {
            let mut feeds = Feeds::default();
            for number in 0..=LISTS_AT_ONCE + BACKLOG {
                let feed = Feed::new(Kind::Pod, number.to_string().into(), Query::default(), Start::List);
                feeds.add(Feed { failures, ..feed });
            }
            feeds.start_due(Instant(1), |_| Id(1));
            assert_eq!(feeds.is_behind(), is_behind);
            feeds.retain(|feed| feed.running.is_some());
            feeds.start_due(Instant(2), |_| Id(1));
            assert!(!feeds.is_behind());
        }
    }

    #[test]
    fn lists_are_started_as_others_end() {
        let (mut feeds, mut last, now) = (Feeds::default(), 0, Instant(1));
        for number in 0..LISTS_AT_ONCE + 5 {
            feeds.add(Feed::new(Kind::Pod, number.to_string().into(), Query::default(), Start::List));
        }
        for (ending, started) in
            [(1..1, LISTS_AT_ONCE), (1..3, LISTS_AT_ONCE + 2), (3..20, LISTS_AT_ONCE + 5)]
        {
            ending.for_each(|id| feeds.watching(Id(id)).unwrap().version = Some(1));
            feeds.stir();
            feeds.start_due(now, |_| {
                last += 1;
                Id(last)
            });
            assert_eq!((last as usize, feeds.deadline()), (started, None));
        }
    }
}
