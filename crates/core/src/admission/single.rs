//! Finds a place for one pod.

use super::here::Verdict;
use super::order::{self, Steering};
use super::placing::{Candidate, LINGER, PATIENCE, Placing, bid, ungate};
use super::{binding, data, gang, steering};
use crate::api::Key;
use crate::engine::{Flow, Halt, Turn, patiently};
use crate::model::{HOME, OffloadPolicy, Rebids, Scheduling, Stake, Unbound};

pub fn place_pod(here: Candidate, turn: &mut Turn, key: &Key, rebids: &mut Rebids) -> Flow {
    let world = &here.world;
    let Some(pod) = world.home.unbound.get(key).known()?.map(|pod| &**pod) else {
        let bid = world.node.bids.pods.get(key).filter(|bid| bid.stake == Stake::Firm);
        if bid.is_none() || world.node.pods.last_known(key).is_some() || turn.held_for(&"gone", LINGER) {
            rebids.pods.push((key.clone(), None));
        }
        return Ok(());
    };
    // It only speaks, so it holds nothing up.
    if let Err(send @ Halt::Send(..)) = patiently(PATIENCE, || data::explain(world, turn, pod)) {
        return Err(send);
    }
    if !pod.is_ours() {
        bid(rebids, &[pod], Stake::None);
        steering::exempt(world, turn, pod)?;
        return binding::decide(world, turn, pod);
    }
    match patiently(PATIENCE, || order::of(world, &key.namespace))? {
        Steering::Ours(..) if gang::size(world, turn, pod)?.is_some() => Ok(()),
        Steering::Ours(policy, order) => {
            let mut placing = Placing { here, turn, rebids, policy, order: &order };
            match &pod.pinned {
                Some(place) if *place == world.config.node => placing.try_here(pod)?,
                Some(place) if **place != *HOME => {
                    bid(placing.rebids, &[pod], Stake::None);
                }
                _ => {
                    placing.walk(&[pod], |placing| placing.try_home(pod), |placing| placing.try_here(pod))?
                }
            }
            placing.preempt(pod)
        }
        Steering::Nobodys if pod.scheduling == Scheduling::TurnedAway && data::anchors(world, &pod.pod) => {
            let (policy, order) = (&OffloadPolicy::default(), std::slice::from_ref(&world.config.node));
            Placing { here, turn, rebids, policy, order }.try_here(pod)
        }
        steering => {
            bid(rebids, &[pod], Stake::None);
            let is_stranded = matches!(steering, Steering::Nobodys) && pod.scheduling == Scheduling::Held;
            if is_stranded { ungate(turn, pod, None) } else { Ok(()) }
        }
    }
}

impl Placing<'_, '_> {
    fn try_home(&mut self, pod: &Unbound) -> Flow {
        match pod.scheduling {
            Scheduling::Held => ungate(self.turn, pod, None),
            Scheduling::TurnedAway if self.turn.held_for(&HOME, self.wait_for_room(HOME)) => Ok(()),
            _ => Err(Halt::Wait),
        }
    }

    /// Returns if there is no room for it here.
    pub(super) fn try_here(&mut self, pod: &Unbound) -> Flow {
        let verdict = self.obstacle(&[pod])?.map_or_else(|| self.reserve(&[pod], false), Ok)?;
        let (stake, answer, why) = match verdict {
            Verdict::Fits => return self.take(pod),
            Verdict::Cannot(answer, why) => (answer.unasked(), answer, why),
            Verdict::Failed(answer, why) => (Stake::Hopeful, answer, why),
        };
        self.forget_rounds(&[pod], false);
        bid(self.rebids, &[pod], stake);
        self.say(&[pod], &self.here.world.config.node, answer, &why)
    }
}
