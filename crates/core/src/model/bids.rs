//! What a virtual Node is doing for the pods that have no node yet.
//!
//! Decisions take turns, so each sees what those before it have set aside, even while their requests are under way.
//! None of it is stored: after a restart, the first turns find it again.

use std::sync::Arc;

use super::Gang;
use crate::api::{Instant, Key, Resources, Timestamp};
use crate::engine::{Changes, Group, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stake {
    /// It is not this node's turn, or the pod cannot run here.
    None,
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
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GangBid {
    /// The place whose room it is taking. One gang at a time does that, so that no two hold half each.
    pub taking: Option<Arc<str>>,
    /// The lowest goes first: whether it has yet to be given a place, and when its first pod came.
    pub rank: (bool, Timestamp),
    /// Where a consistent read has found its other pods, when, and a digest of the pods that waited then.
    pub found: Option<(Option<Arc<str>>, Instant, u64)>,
    /// When it last found no room here, and how many pods the node had then.
    pub failed: Option<(Instant, usize)>,
    pub needs_homes_room: bool,
}

#[derive(Hash)]
enum Those<'a> {
    Asking(&'a str),
    Firm,
    Taking(&'a str),
    NeedingHomesRoom,
}

#[derive(Clone, Hash)]
pub struct Bids {
    pub pods: Table<Key, Bid>,
    pub gangs: Table<Gang, GangBid>,
}

/// What one turn has changed of them.
#[derive(Default)]
pub struct Rebids {
    pub pods: Vec<(Key, Option<Bid>)>,
    pub gang: Option<(Gang, Option<GangBid>)>,
}

impl Default for Bids {
    fn default() -> Self {
        let of_pod = |bid: &Bid| {
            let asking = (bid.stake > Stake::None).then(|| Those::Asking(&bid.pod.namespace));
            asking.iter().chain(&(bid.stake == Stake::Firm).then_some(Those::Firm)).map(Group::of).collect()
        };
        let of_gang = |bid: &GangBid| {
            let needing = bid.needs_homes_room.then_some(Those::NeedingHomesRoom);
            bid.taking.as_deref().map(Those::Taking).iter().chain(&needing).map(Group::of).collect()
        };
        Self { pods: Table::grouped(of_pod), gangs: Table::grouped(of_gang) }
    }
}

impl Bids {
    pub fn take(&mut self, rebids: Rebids, changes: &mut Changes) {
        // The last word on each counts.
        let pods: std::collections::BTreeMap<Key, Option<Bid>> = rebids.pods.into_iter().collect();
        for (pod, bid) in pods {
            self.pods.set(&pod, bid, changes);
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

    pub fn firm(&self) -> impl Iterator<Item = &Bid> {
        self.pods.group(Group::of(&Those::Firm))
    }

    pub fn taking(&self, place: &str) -> impl Iterator<Item = (&Gang, &GangBid)> + use<'_> {
        self.gangs
            .keys_in(Group::of(&Those::Taking(place)))
            .filter_map(|gang| Some((gang, self.gangs.get(gang)?)))
    }

    pub fn need_homes_room(&self) -> bool {
        self.gangs.keys_in(Group::of(&Those::NeedingHomesRoom)).next().is_some()
    }
}
