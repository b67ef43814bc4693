//! One cluster's watches. A confined agent has thousands, so news of an object never looks at them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::api::{Id, Instant, Kind, Query, Start};

/// More at once would overflow the server's queues, and each refusal costs a pause and a probe.
const LISTS_AT_ONCE: usize = 32;
const LONGEST_HEAD_START: Duration = Duration::from_secs(2);

/// A list, and the watches that follow it.
#[derive(Clone, Hash)]
pub struct Feed {
    pub kind: Kind,
    pub namespace: Arc<str>,
    pub node: Option<Arc<str>>,
    /// The part of a cache that it feeds: its namespace, or the pool Node whose pods it follows.
    pub part: Arc<str>,
    pub query: Query,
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
}

impl Feed {
    pub fn new(kind: Kind, namespace: Arc<str>, query: Query, afresh: Start) -> Self {
        let (running, version, failures, not_before, suspect) = Default::default();
        Self {
            kind,
            part: namespace.clone(),
            namespace,
            node: None,
            query,
            afresh,
            running,
            version,
            listed: Id(0),
            failures,
            not_before,
            suspect,
            is_granted: false,
        }
    }

    /// Whether no pod's start depends on it. Its list makes the server read every pod.
    fn can_wait(&self) -> bool {
        matches!(self.kind, Kind::Neighbour | Kind::Unbound | Kind::Host | Kind::Job | Kind::SnapshotContent)
    }

    /// Whether it has a list due or under way that pods wait for. One that has failed holds up no other.
    fn holds_up(&self) -> bool {
        self.version.is_none() && self.failures == 0 && !self.can_wait()
    }

    /// Whether it is to be started once its time has come.
    fn is_next(&self, held_up: bool) -> bool {
        self.running.is_none() && !self.suspect && !(held_up && self.can_wait() && self.version.is_none())
    }
}

type Name = (Arc<str>, Kind, Option<Arc<str>>);

#[derive(Clone, Default, Hash)]
pub struct Feeds {
    all: BTreeMap<Name, Feed>,
    by_watch: BTreeMap<Id, Name>,
    /// No feed is to be started before this.
    next_start: Option<Instant>,
    /// Since when lists that pods wait for have been under way.
    held_up_since: Option<Instant>,
}

impl Feeds {
    pub fn add(&mut self, feed: Feed) {
        self.stir();
        self.all.insert((feed.part.clone(), feed.kind, feed.node.clone()), feed);
    }

    pub fn has(&self, feed: &Feed) -> bool {
        self.all.contains_key(&(feed.part.clone(), feed.kind, feed.node.clone()))
    }

    pub fn remove(&mut self, like: &Feed) -> Option<Feed> {
        self.stir();
        self.all.remove(&(like.part.clone(), like.kind, like.node.clone()))
    }

    pub fn retain(&mut self, keep: impl Fn(&Feed) -> bool) {
        self.stir();
        self.all.retain(|_, feed| keep(feed));
    }

    pub fn all(&self) -> impl Iterator<Item = &Feed> {
        self.all.values()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Feed> {
        self.stir();
        self.all.values_mut()
    }

    /// The feed that has listed this kind in this namespace, for all or for this Node.
    pub fn covering(&self, kind: Kind, namespace: &Arc<str>, node: Option<&Arc<str>>) -> Option<&Feed> {
        let names = [namespace.clone(), Arc::default()]
            .into_iter()
            .flat_map(|of| [(of.clone(), kind, node.cloned()), (of, kind, None)]);
        let mut feeds = names.filter_map(|name| self.all.get(&name));
        feeds.find(|feed| feed.version.is_some())
    }

    /// The feed whose present watch this is. Call [`Feeds::stir`] if more than its version is to change.
    pub fn watching(&mut self, id: Id) -> Option<&mut Feed> {
        self.all
            .get_mut(self.by_watch.get(&id)?)
            .filter(|feed| feed.running.is_some_and(|(watch, _)| watch == id))
    }

    /// Has the next [`Feeds::start_due`] look at every feed.
    pub fn stir(&mut self) {
        self.next_start = Some(Instant::default());
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_start
    }

    /// `start` opens a feed's next watch.
    pub fn start_due(&mut self, now: Instant, mut start: impl FnMut(&Feed) -> Id) {
        if self.next_start.take_if(|next| *next <= now).is_none() {
            return;
        }
        let held_up = self.all().any(Feed::holds_up);
        if held_up {
            self.held_up_since.get_or_insert(now);
        } else if let Some(since) = self.held_up_since.take() {
            // The pods that have waited go first, and the longer they did, the more there are.
            let turn = now + (now - since).min(LONGEST_HEAD_START);
            let waiting = self.all.values_mut().filter(|feed| feed.can_wait() && feed.version.is_none());
            waiting.for_each(|feed| feed.not_before = feed.not_before.max(turn));
        }
        let mut lists = self.all().filter(|feed| feed.running.is_some() && feed.version.is_none()).count();
        for (name, feed) in self.all.iter_mut().filter(|(_, feed)| feed.is_next(held_up)) {
            // Lists that keep hanging must leave room for the rest, which the end of any list stirs.
            let room = if feed.failures == 0 { LISTS_AT_ONCE } else { LISTS_AT_ONCE / 2 };
            if feed.version.is_none() && lists >= room {
                continue;
            }
            if feed.not_before > now {
                self.next_start = self.next_start.into_iter().chain([feed.not_before]).min();
                continue;
            }
            let id = start(feed);
            self.by_watch.insert(id, name.clone());
            feed.running = Some((id, now));
            if feed.version.is_none() {
                (feed.listed, lists) = (id, lists + 1);
            }
        }
        if self.by_watch.len() > 2 * self.all.len() {
            let running = self.all.iter().filter_map(|(name, feed)| Some((feed.running?.0, name.clone())));
            self.by_watch = running.collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
