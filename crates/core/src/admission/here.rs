//! Whether pods can go to this Node, and binding them once room is kept for them.

use std::time::Duration;

use serde_json::{Value, json};

use super::order::Answer;
use super::placing::{PATIENCE, Placing, SECOND_LOOK, bid, bind, ungate};
use super::reserver::{Ask, Room};
use super::wishes::Wishes;
use super::{home, limits};
use crate::api::{Json, Key, clip, marks};
use crate::engine::{Flow, Halt, patiently};
use crate::model::{DELETION_COST, HOME, HomePod, Scheduling, Stake, Unbound};
use crate::spec::tolerations;

/// While a twin takes over from its placeholder, their room counts twice, and this passes before a lack of room is
/// believed.
const CONTESTED: Duration = Duration::from_secs(3);
/// A remote whose scheduler says nothing holds up the next place for this long.
const UNANSWERED: Duration = Duration::from_secs(20);

pub enum Verdict {
    Fits,
    /// Nothing was asked of the remote.
    Cannot(Answer, String),
    /// The remote was asked.
    Failed(Answer, String),
}

impl Answer {
    /// That of a pod which has this answer although the remote was not asked.
    pub(super) fn unasked(self) -> Stake {
        if self == Self::NoRoom { Stake::Queued } else { Stake::None }
    }
}

impl<'a> Placing<'a, '_> {
    /// What the pod asks of the remote's nodes, unless the labels of this Node and of its pool Nodes rule it out.
    fn terms(&self, spec: &Value) -> Flow<Option<Vec<Value>>> {
        Ok(self.wishes(spec)?.map(|wishes| wishes.terms))
    }

    fn wishes(&self, spec: &Value) -> Flow<Option<Wishes<'a>>> {
        patiently(PATIENCE, || Wishes::of(self.here.world, spec, self.here.reserver.is_some()))
    }

    fn unsuitable(&self, pod: &HomePod) -> Flow<Option<String>> {
        let (world, spec) = (&self.here.world, pod.spec.unpack());
        let node = patiently(PATIENCE, || world.node.get())?.ok_or(Halt::Wait)?;
        let tolerated = [spec["tolerations"].items(), &[tolerations::of_virtual_nodes()]].concat();
        if !tolerations::admits(&node.whole["spec"], &tolerated) || world.node.is_unpeering() {
            return Ok(Some("the node is cordoned, or has a taint that the pod does not tolerate".into()));
        }
        let Some(wishes) = self.wishes(&spec)? else {
            return Ok(Some("the node does not match the pod's node selector or affinity".into()));
        };
        if wishes.is_shut_out {
            return Ok(Some("the Node of each pool that it asks for is cordoned, or has a taint that the pod does not tolerate".into()));
        }
        match (self.here.refusal)(pod, &spec) {
            Some(why) => Ok(Some(why.to_string())),
            None => self.here.reserver.map_or(Ok(None), |reserver| reserver.unsuitable(world, pod)),
        }
    }

    /// Why these pods cannot come here together, as far as that is known without asking the remote.
    pub fn obstacle(&self, pods: &[&Unbound]) -> Flow<Option<Verdict>> {
        let world = &self.here.world;
        if world.partition(self.turn.now).is_some() {
            return Ok(Some(Verdict::Cannot(Answer::Unsuitable, "the remote is unreachable".into())));
        }
        world.remote_id().and(world.node.pods.loaded()).and(world.home.unbound.loaded())?;
        for Unbound { pod, .. } in pods {
            if let Some(why) = self.unsuitable(pod)? {
                return Ok(Some(Verdict::Cannot(Answer::Unsuitable, why)));
            }
        }
        let lack = patiently(PATIENCE, || limits::lack(&self.here, self.policy, pods));
        Ok(lack.map(|why| Verdict::Cannot(Answer::NoRoom, why)))
    }

    fn is_eager(&self) -> bool {
        let config = self.here.world.config;
        !self.wait_for_room(&config.node).is_zero() || !config.declared.is_unlimited()
    }

    fn room_for(&mut self, pod: &Unbound, is_eager: bool) -> Flow<Room> {
        let Some(reserver) = self.here.reserver else { return Ok(Room::Held) };
        let terms = &self.terms(&pod.pod.spec.unpack())?.unwrap_or_default();
        reserver.reserve(&self.here.world, self.turn, Ask { pod: &pod.pod, terms, is_eager })
    }

    /// Asks for room for all, and waits until the answer can be believed. An autoscaler gets its time first.
    pub fn reserve(&mut self, pods: &[&Unbound], is_gang: bool) -> Flow<Verdict> {
        self.await_round(pods)?;
        let verdict = self.ask(pods, is_gang)?;
        if matches!(verdict, Verdict::Fits) {
            self.give_way(pods)?;
        }
        Ok(verdict)
    }

    /// Binds a pod that every place has turned away, if pods of a lower priority have room that would do for it.
    pub fn preempt(&mut self, pod: &Unbound) -> Flow {
        let (world, key) = (&self.here.world, &pod.pod.meta.key);
        let latest = self.rebids.pods.iter().rfind(|(of, _)| of == key).and_then(|(_, bid)| bid.as_ref());
        let has_asked = latest.is_some_and(|bid| bid.stake == Stake::Hopeful);
        let Some(reserver) = self.here.reserver.filter(|_| has_asked) else { return Ok(()) };
        let terms = &self.terms(&pod.pod.spec.unpack())?.unwrap_or_default();
        let ask = Ask { pod: &pod.pod, terms, is_eager: true };
        let Some(remainder) = reserver.make_room(world, self.turn, ask)? else { return Ok(()) };
        // The places before this one have time to do the same.
        let before = self.order.iter().take_while(|place| **place != world.config.node);
        let before = u32::try_from(before.filter(|place| ***place != *HOME).count()).unwrap_or(u32::MAX);
        if !self.turn.held_for(&remainder, PATIENCE * before.saturating_add(1).min(8)) {
            return Ok(());
        }
        bid(self.rebids, &[pod], Stake::Firm);
        self.take_with(pod, Some(&remainder))
    }

    /// Amends the bids that were just made for these pods.
    fn note_waiting(&mut self, pods: &[&Unbound], waits: bool) {
        let latest = self.rebids.pods.iter_mut().rev().take(pods.len());
        latest.filter_map(|(_, bid)| bid.as_mut()).for_each(|bid| bid.waits = waits);
    }

    fn ask(&mut self, pods: &[&Unbound], is_gang: bool) -> Flow<Verdict> {
        let own = &*self.here.world.config.node;
        let has_said_no = pods.first().and_then(|first| Answer::of(first, own)).is_some_and(Answer::is_no);
        // Its placeholder stays, so a pod that waits has nothing more to gain from time.
        let only_hopes = has_said_no && !is_gang;
        bid(self.rebids, pods, if only_hopes { Stake::Hopeful } else { Stake::Firm });
        self.note_waiting(pods, has_said_no);
        let (patience, mut lacking, mut is_held) = (self.wait_for_room(own), None, true);
        for pod in pods {
            match self.room_for(pod, is_gang || self.is_eager()) {
                Ok(Room::Held) => continue,
                Ok(Room::Refused(why)) => return Ok(Verdict::Failed(Answer::Unsuitable, why)),
                Ok(Room::Lacking(why)) => lacking = lacking.or(Some(why)),
                Ok(Room::Asked) | Err(Halt::Wait) => {}
                Err(send) => return Err(send),
            }
            is_held = false;
            if lacking.is_some() && patience.is_zero() {
                break;
            }
        }
        if is_held {
            bid(self.rebids, pods, Stake::Firm);
            return Ok(Verdict::Fits);
        }
        self.note_waiting(pods, has_said_no || lacking.is_some());
        let Some(why) = lacking else {
            let is_silent = self.turn.held_for(&"unanswered", UNANSWERED);
            let why = "the remote has not said whether it has room";
            return is_silent.then(|| Verdict::Failed(Answer::NoRoom, why.into())).ok_or(Halt::Wait);
        };
        if only_hopes {
            return Ok(Verdict::Failed(Answer::NoRoom, why));
        }
        let is_own = |key: &Key| pods.iter().any(|it| it.pod.meta.key == *key);
        let is_contested = self.here.reserver.is_some_and(|reserver| reserver.is_contested(&is_own));
        let is_quiet = !is_contested && self.turn.held_for(&"quiet", SECOND_LOOK);
        let is_believed = self.turn.held_for(&"contested", CONTESTED) || is_quiet;
        if self.turn.held_for(&"lacking", patience) && is_believed {
            return Ok(Verdict::Failed(Answer::NoRoom, why));
        }
        if !patience.is_zero() && !has_said_no {
            self.say(
                pods,
                own,
                Answer::MakingRoom,
                &format!("it has {}s to make room: {why}", patience.as_secs()),
            )?;
        }
        Err(Halt::Wait)
    }

    /// Takes the next step that brings a pod here: first its gate goes, and then it is bound.
    pub fn take(&mut self, pod: &Unbound) -> Flow {
        self.take_with(pod, None)
    }

    fn take_with(&mut self, pod: &Unbound, remainder: Option<&str>) -> Flow {
        let own = &self.here.world.config.node;
        if pod.scheduling == Scheduling::Held {
            return ungate(self.turn, pod, Some(own));
        }
        let wishes = self.wishes(&pod.pod.spec.unpack())?;
        let found = self.here.reserver.and_then(|reserver| reserver.pool_for(&pod.pod));
        let node = wishes.as_ref().and_then(|wishes| wishes.pool_node(found)).unwrap_or(own);
        let terms = wishes.map(|wishes| wishes.terms).filter(|terms| !terms.is_empty());
        let mut annotations = Value::Null;
        annotations.set(marks::REMOTE_AFFINITY, terms.map(|terms| json!(terms).to_string()));
        // A ReplicaSet removes the cheapest first.
        let distance = self.order.iter().position(|place| place == own).filter(|_| !pod.has_deletion_cost);
        annotations.set(
            DELETION_COST,
            distance.filter(|distance| *distance > 0).map(|distance| format!("-{distance}")),
        );
        let has_tried_home = pod.pinned.is_none()
            && self.order.iter().take_while(|place| *place != own).any(|place| **place == *HOME);
        annotations.set(marks::TURNED_AWAY, has_tried_home.then(|| clip(&pod.verdict(), 500).to_owned()));
        let is_unexplained = has_tried_home
            && self.policy.drift_back.is_some()
            && pod.pod.is_replica()
            && patiently(PATIENCE, || home::fits(self.here.world.home, &[&pod.pod])).unwrap_or(true);
        annotations.set(marks::STAYS, is_unexplained.then_some("true"));
        annotations.set(marks::REMAINDER, remainder);
        let why = match remainder {
            Some(_) => "where pods of a lower priority will make room for it",
            None => "the first place in its order that has room",
        };
        bind(self.turn, pod, node, annotations, format!("bound to {node}, {why}"))
    }
}
