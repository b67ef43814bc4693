//! Watches on demand. A confined identity needs one for each kind in each namespace, and most would never say anything.
//!
//! So each is listed, and then rests unless its owner needs it. While it rests, replies keep its cache true to our own
//! writes, and a sweep finds what others have done. That cache's `Absent` is, as ever, no proof of anything.

use std::sync::Arc;
use std::time::Duration;

use super::{Notice, Standing, Watcher};
use crate::api::{Id, Instant, Key, Kind, Outcome, Query, Start, WatchEvent};
use crate::engine::Answered;
use crate::engine::feeds::{Feed, Name};

/// How often all that rests is listed again.
pub const SWEEP: Duration = Duration::from_secs(600);
/// With more namespaces than this, sweeps are rarer in proportion, so that their load does not grow.
const NAMESPACES_IN_A_SWEEP: u32 = 200;
/// A server remembers its changes for longer than this, so a watch can go on without a list.
const SHORT_REST: Duration = Duration::from_secs(30);

#[derive(Clone, Default, Hash)]
pub struct Demand {
    last_sweep: Option<Instant>,
    /// Those that have come to rest since the owner last looked.
    ended: Vec<(Kind, Arc<str>)>,
}

impl Watcher {
    /// Like [`Watcher::watching_ours`], but on demand if `confined`. Pods must be among those kinds. One that begins
    /// with no list, as Events do, runs while any other in its namespace does.
    pub fn watching_on_demand(mut self, confined: bool, kind: Kind, query: Query, afresh: Start) -> Self {
        self = self.watching_ours(confined, kind, query, afresh);
        if let Some(pattern) = self.patterns.last_mut().filter(|_| confined) {
            pattern.on_demand = true;
            match afresh {
                Start::Now => pattern.rests = Some(Instant::default()),
                _ => pattern.afresh = Start::Once,
            }
        }
        self
    }

    pub fn has_watches_on_demand(&self) -> bool {
        self.patterns.iter().any(|pattern| pattern.on_demand)
    }

    /// The kinds and namespaces whose watches have ended. Call [`Watcher::need`] for those that are to go on.
    pub fn take_ended(&mut self) -> Vec<(Kind, Arc<str>)> {
        std::mem::take(&mut self.demand.ended)
    }

    /// Has a kind watched in a namespace, until that watch next ends.
    pub fn need(&mut self, now: Instant, kind: Kind, namespace: &Arc<str>) {
        [kind, Kind::Event].into_iter().for_each(|kind| self.wake(now, &(namespace.clone(), kind, None)));
    }

    /// Likewise for a change that the present list or watch may miss.
    pub fn suspect(&mut self, now: Instant, kind: Kind, namespace: &Arc<str>) {
        let name = (namespace.clone(), kind, None);
        if self.feeds.get(&name).is_some_and(|feed| feed.on_demand && !feed.lingers) {
            self.wake(now, &name);
            self.feeds.change(&name, |feed| feed.lingers = true);
        }
    }

    /// Says which namespace a home pod waits for, if any. That one is listed before the others.
    pub fn hurry(&mut self, pod: &Key, namespace: Option<Arc<str>>) {
        self.feeds.hurry(pod, namespace);
    }

    /// Any reply that its cache cannot take calls for a watch.
    pub fn replied(&mut self, now: Instant, id: Id, answered: &Answered, outcome: &Outcome) {
        let feed = self.feeds.covering(answered.kind, &answered.namespace, None);
        if !(outcome.is_ok() && answered.is_object() && feed.is_some_and(|feed| feed.listed < id)) {
            self.suspect(now, answered.kind, &answered.namespace);
        }
    }

    pub fn is_behind(&self) -> bool {
        self.feeds.is_behind()
    }

    pub fn set_standby(&mut self, is_standby: bool) {
        self.feeds.set_standby(is_standby);
    }

    /// Lists all that rests.
    pub fn sweep(&mut self) {
        self.restart(|feed| feed.rests.is_some() && feed.afresh == Start::Once);
    }

    pub(super) fn sweep_if_due(&mut self, now: Instant) {
        if !self.has_watches_on_demand() {
            return;
        }
        let namespaces = u32::try_from(self.feeds.all().len() / self.patterns.len()).unwrap_or(u32::MAX);
        let interval = SWEEP * namespaces.max(NAMESPACES_IN_A_SWEEP) / NAMESPACES_IN_A_SWEEP;
        if *self.demand.last_sweep.get_or_insert(now) + interval <= now {
            self.demand.last_sweep = Some(now);
            self.sweep();
        }
    }

    fn wake(&mut self, now: Instant, name: &Name) {
        let Some(since) = self.feeds.get(name).and_then(|feed| feed.rests) else { return };
        self.feeds.change(name, |feed| {
            feed.rests = None;
            if now - since > SHORT_REST {
                feed.start_afresh();
                feed.lingers = feed.afresh == Start::Once;
                self.notices.push_back(Notice::of(feed, Standing::Doubted));
            }
        });
    }

    /// After a list or a watch has ended.
    pub(super) fn follow_demand(&mut self, now: Instant, name: &Name, event: &WatchEvent, is_barred: bool) {
        let feed = self.feeds.get(name).filter(|feed| feed.is_of_place());
        let Some(&Feed { kind, afresh, lingers, on_demand, .. }) = feed else { return };
        let others = || self.feeds.of_place(&name.0).into_iter().filter(|feed| feed.kind != kind);
        match event {
            WatchEvent::Ended if !on_demand => {}
            WatchEvent::Ended if afresh == Start::Now => {
                let rests = others().all(|feed| feed.rests.is_some()).then_some(now);
                self.feeds.change(name, |feed| feed.rests = rests);
            }
            WatchEvent::Ended if lingers => {
                self.feeds.change(name, |feed| feed.lingers = false);
                self.wake(now, &(name.0.clone(), Kind::Event, None));
            }
            WatchEvent::Ended => {
                self.feeds.change(name, |feed| feed.rests = Some(now));
                self.demand.ended.push((kind, name.0.clone()));
            }
            WatchEvent::Synced(_) if kind == Kind::Pod => self.feeds.reconsider(&name.0),
            // Their lists wait for this one.
            WatchEvent::Broken(_) if kind == Kind::Pod && is_barred => {
                let unlisted = others().filter(|feed| feed.version.is_none() && feed.running.is_none());
                let notices: Vec<Notice> = unlisted.map(|feed| Notice::of(feed, Standing::Barred)).collect();
                self.notices.extend(notices);
            }
            _ => {}
        }
    }
}
