//! What a virtual Node is doing for the pods that have no node yet.
//!
//! Decisions take turns, so each sees what those before it have set aside, even while their requests are under way.
//! None of it is stored: after a restart, the first turns find it again.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Gang;
use crate::api::{Instant, Key, Resources, Timestamp};
use crate::engine::{Changes, Group, Table, Var};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stake {
    /// It is not this node's turn, or the pod cannot run here.
    None,
    /// A limit or a quota leaves it no room, so the remote is not asked.
    Queued,
    /// It will ask again, and keeps only its remote namespace meanwhile.
    Paused,
    /// It has found no room, and its placeholder waits for some.
    Hopeful,
    Firm,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bid {
    pub pod: Key,
    pub uid: Arc<str>,
    pub requests: Resources,
    pub stake: Stake,
    pub priority: i32,
    /// Whether it has been found to lack room here.
    pub waits: bool,
}

/// A time in which the pods of a lower priority ask for no room, so that those that wait above them find what there is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Round {
    pub below: i32,
    pub began: Instant,
    /// The pod that has given its room up, and is to say when the round is over.
    pub by: Key,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GangBid {
    /// The place whose room it is taking. One gang at a time does that, so that no two hold half each.
    pub taking: Option<Arc<str>>,
    /// The lowest goes first: whether it has yet to be given a place, its priority, and when its first pod came.
    pub rank: (bool, Reverse<i32>, Timestamp),
    /// Where a consistent read has found its other pods, when, and a digest of the pods that waited then.
    pub found: Option<(Option<Arc<str>>, Instant, u64)>,
    /// When it last found no room here, and how many pods the node had then.
    pub failed: Option<(Instant, usize)>,
    pub needs_homes_room: bool,
}

/// What a read of a PodGroup has shown.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodGroup {
    /// Nothing if its pods go one by one. The error says why it is not known.
    pub size: Option<Result<usize, String>>,
    pub until: Instant,
}

#[derive(Hash)]
enum Those<'a> {
    Asking(&'a str),
    Firm,
    WaitingAboveZero,
    Taking(&'a str),
    NeedingHomesRoom,
}

#[derive(Clone, Hash)]
pub struct Bids {
    pub pods: Table<Key, Bid>,
    pub gangs: Table<Gang, GangBid>,
    pub pod_groups: Table<Gang, PodGroup>,
    pub round: Var<Option<Round>>,
    /// By pod, the priority from which up it has let all go first, since it last lacked room.
    pub yielded: Table<Key, i32>,
    /// The namespaces whose replicas may drift back home, and when the last one was evicted for that.
    drifting: Table<Arc<str>, ()>,
    pub drifted: Var<Drifted>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Drifted(pub Option<Instant>);

/// What one turn has changed of them.
#[derive(Default)]
pub struct Rebids {
    pub pods: Vec<(Key, Option<Bid>)>,
    pub gang: Option<(Gang, Option<GangBid>)>,
    pub pod_group: Option<(Gang, Option<PodGroup>)>,
    pub round: Option<Option<Round>>,
    pub yielded: Option<(Key, Option<i32>)>,
    pub drifting: Option<(Arc<str>, bool)>,
    pub drifted: Option<Instant>,
}

impl Default for Bids {
    fn default() -> Self {
        let of_pod = |bid: &Bid| {
            let asking = (bid.stake > Stake::Queued).then(|| Those::Asking(&bid.pod.namespace));
            let firm = (bid.stake == Stake::Firm).then_some(Those::Firm);
            let raised = (bid.waits && bid.priority > 0).then_some(Those::WaitingAboveZero);
            [asking, firm, raised].iter().flatten().map(Group::of).collect()
        };
        let of_gang = |bid: &GangBid| {
            let needing = bid.needs_homes_room.then_some(Those::NeedingHomesRoom);
            bid.taking.as_deref().map(Those::Taking).iter().chain(&needing).map(Group::of).collect()
        };
        let (round, yielded, drifted) = Default::default();
        let drifting = Table::default().named(&"drifting");
        Self {
            pods: Table::grouped(of_pod),
            gangs: Table::grouped(of_gang),
            pod_groups: Table::default(),
            round,
            yielded,
            drifting,
            drifted,
        }
    }
}

impl Bids {
    pub fn take(&mut self, rebids: Rebids, changes: &mut Changes) {
        // The last word on each counts.
        let pods: std::collections::BTreeMap<Key, Option<Bid>> = rebids.pods.into_iter().collect();
        if let Some((pod, yielded)) = rebids.yielded {
            self.yielded.set(&pod, yielded, changes);
        }
        if let Some(round) = rebids.round {
            self.round.set(round, changes);
        }
        if let Some((namespace, drifts)) = rebids.drifting {
            self.drifting.set(&namespace, drifts.then_some(()), changes);
        }
        if rebids.drifted.is_some() {
            self.drifted.set(Drifted(rebids.drifted), changes);
        }
        for (pod, bid) in pods {
            if bid.as_ref().is_none_or(|bid| bid.stake == Stake::None) {
                self.yielded.set(&pod, None, changes);
            }
            self.pods.set(&pod, bid, changes);
        }
        if let Some((gang, group)) = rebids.pod_group {
            self.pod_groups.set(&gang, group, changes);
        }
        if let Some((gang, bid)) = rebids.gang {
            self.gangs.set(&gang, bid, changes);
        }
    }

    /// Whether a pod of this namespace wants its remote namespace.
    pub fn asks_for(&self, namespace: &str) -> bool {
        self.pods.keys_in(Group::of(&Those::Asking(namespace))).next().is_some()
    }

    /// Those of a namespace that may have a placeholder.
    pub fn placed_in(&self, namespace: &str) -> impl Iterator<Item = &Bid> + use<'_> {
        self.pods.group(Group::of(&Those::Asking(namespace))).filter(|bid| bid.stake > Stake::Paused)
    }

    /// Those of a higher priority that wait for room here.
    pub fn above(&self, priority: i32) -> Vec<&Bid> {
        let is_higher = |bid: &&Bid| bid.waits && bid.priority > priority;
        match priority {
            0.. => self.pods.group(Group::of(&Those::WaitingAboveZero)).filter(is_higher).collect(),
            _ => self.pods.values().filter(is_higher).collect(),
        }
    }

    pub fn firm(&self) -> impl Iterator<Item = &Bid> {
        self.pods.group(Group::of(&Those::Firm))
    }

    pub fn taking(&self, place: &str) -> impl Iterator<Item = (&Gang, &GangBid)> + use<'_> {
        self.gangs
            .keys_in(Group::of(&Those::Taking(place)))
            .filter_map(|gang| Some((gang, self.gangs.get(gang)?)))
    }

    pub fn need_homes_room(&self) -> bool {
        self.drifting.keys().len() > 0
            || self.gangs.keys_in(Group::of(&Those::NeedingHomesRoom)).next().is_some()
    }
}
