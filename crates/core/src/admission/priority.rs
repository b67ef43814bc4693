//! Lets the pods of a higher priority have the room that comes free.
//!
//! To the remote, all placeholders have one priority. So a pod that gets room while a higher one waits gives it up, and
//! begins a [`Round`]. If it gets room again after that, the higher ones had no use for it.

use std::time::Duration;

use super::placing::{Placing, SECOND_LOOK, bid};
use crate::api::{Instant, Key};
use crate::engine::{Flow, Halt};
use crate::model::{Round, Stake, Unbound};

/// How long the room lies free. A pod that waits under a limit looks again within this time.
const LOOK: Duration = Duration::from_secs(3);
const LONGEST: Duration = Duration::from_secs(15);

impl<'a> Placing<'a, '_> {
    /// The one under way. The pod that is to end it may have gone elsewhere.
    fn round(&mut self) -> Option<&'a Round> {
        self.here
            .world
            .node
            .bids
            .round
            .get()
            .as_ref()
            .filter(|round| !self.turn.reached(round.began + LONGEST))
    }

    /// The highest priority that waits here, and that these pods have yet to let go first.
    fn rival(&self, first: &Unbound) -> Option<i32> {
        // Such a pod can go nowhere else.
        if first.pinned.is_some() {
            return None;
        }
        let bids = &self.here.world.node.bids;
        let yielded = bids.yielded.get(&first.pod.meta.key);
        let above = bids.above(first.pod.priority).into_iter().map(|bid| bid.priority);
        above.filter(|priority| yielded.is_none_or(|yielded| priority < yielded)).max()
    }

    fn stand_aside(&mut self, pods: &[&Unbound], first: &Key, below: i32) -> Flow {
        // If this round has cut a lower one short, that one is owed again.
        self.rebids.yielded = Some((first.clone(), Some(below)));
        bid(self.rebids, pods, Stake::Paused);
        Err(Halt::Wait)
    }

    /// Goes on unless a round keeps these pods from asking for room.
    pub(super) fn await_round(&mut self, pods: &[&Unbound]) -> Flow {
        let (bids, reserver) = (&self.here.world.node.bids, self.here.reserver);
        let Some((first, round)) = pods.first().zip(self.round()) else { return Ok(()) };
        if first.pod.priority >= round.below {
            return Ok(());
        }
        let (key, stake) = (&first.pod.meta.key, |pod: &Key| bids.pods.get(pod).map(|bid| bid.stake));
        let has_room = pods.iter().all(|it| reserver.is_none_or(|reserver| reserver.has_room_for(&it.pod)));
        if has_room && stake(key) == Some(Stake::Firm) && self.rival(first).is_none() {
            return Ok(());
        }
        let is_over = round.by == *key
            && !reserver.is_some_and(|it| it.has_placeholder(&|pod| stake(pod) == Some(Stake::Paused)))
            // A gang holds some room while it tries, even if that is not enough.
            && bids.above(round.below.saturating_sub(1)).iter().all(|bid| bid.stake != Stake::Firm)
            && self.turn.held_for(&round.began, LOOK);
        if is_over {
            self.rebids.round = Some(None);
        }
        self.stand_aside(pods, key, round.below)
    }

    /// Goes on if these pods may keep the room that they have got.
    pub(super) fn give_way(&mut self, pods: &[&Unbound]) -> Flow {
        let Some((first, below)) = pods.first().and_then(|first| Some((first, self.rival(first)?))) else {
            return Ok(());
        };
        let key = &first.pod.meta.key;
        self.rebids.round = Some(Some(Round { below, began: self.turn.now, by: key.clone() }));
        self.stand_aside(pods, key, below)
    }

    /// For pods that lack room, on the remote or under a limit. Who has gone first still counts while the
    /// room that came free is being handed down.
    pub(super) fn forget_rounds(&mut self, pods: &[&Unbound], is_gang: bool) {
        let bids = &self.here.world.node.bids;
        let Some(first) = pods.first().map(|it| &it.pod.meta.key).filter(|it| bids.yielded.get(it).is_some())
        else {
            return;
        };
        let is_own = |key: &Key| pods.iter().any(|it| it.pod.meta.key == *key);
        let is_calm =
            self.round().is_none() && !self.here.reserver.is_some_and(|it| it.is_contested(&is_own));
        // Room that has just been given up looks like none, until the remote's scheduler has had another look.
        // A gang has waited for that already.
        if is_calm && (is_gang || self.turn.held_for(&"calm", SECOND_LOOK)) {
            self.rebids.yielded = Some((first.clone(), None));
        }
    }

    /// Whether a round that began after `since` is for this pod's sake.
    pub(super) fn is_invited(&self, pod: &Unbound, since: Instant) -> bool {
        let round = self.here.world.node.bids.round.get().as_ref();
        round.is_some_and(|round| round.began > since && pod.pod.priority >= round.below)
    }
}
