//! Home pods whose room a pod of a higher priority is sure to get.

use std::sync::Arc;

use serde_json::Value;

use super::Proof;
use crate::api::{Key, Kind, Meta, Phase, Query, Reason, Request, Resources, Side};
use crate::engine::{Flow, Turn};
use crate::model::{HomePod, Placeholder, Twin, World};

/// A pod that is bound here, the remainder that it was bound with, and its gated twin.
#[derive(Clone, Copy)]
pub struct Preemption<'a> {
    pub remainder: &'a Placeholder,
    pub pod: &'a HomePod,
    pub twin: &'a Twin,
}

/// What the remote's scheduler counts for a pod, if it is still that one and `holds`.
fn counted(turn: &mut Turn, of: &Meta, holds: impl Fn(&Value) -> bool) -> Flow<Option<Resources>> {
    let pod = turn.read(Request::get(Side::Remote, Kind::Pod, &of.key))?;
    let pod = pod.filter(|pod| {
        pod["metadata"]["uid"] == *of.uid && !Phase::read(&pod["status"]).is_final() && holds(pod)
    });
    Ok(pod.map(|pod| Resources::requested_by(&pod["spec"])))
}

impl Preemption<'_> {
    fn is_nominated(&self) -> bool {
        self.remainder.preempts_for(self.pod)
            && !self.pod.started
            && self.twin.pod_uid == self.pod.meta.uid
            && self.twin.is_viable()
            && self.twin.nominated == self.remainder.node
    }

    /// Whether the remainder and the victims have all that the twin needs. They are read after its nomination, so
    /// none of their room can have gone to another pod.
    pub fn would_make_room(&self, world: &World, turn: &mut Turn) -> Flow<bool> {
        let Some(node) = self.remainder.node.as_deref().filter(|_| self.is_nominated()) else {
            return Ok(false);
        };
        let wanted = counted(turn, &self.twin.meta, |twin| twin["status"]["nominatedNodeName"] == node)?;
        let mut holders = vec![&self.remainder.meta];
        for victim in &self.remainder.victims {
            let key = victim.pod();
            world.twins_known(&key.namespace)?;
            let twin = world.remote.twins_named(&key).find(|twin| *twin.meta.uid == victim.twin);
            let may_go =
                |twin: &&Arc<Twin>| world.pod_of(twin).is_some_and(|victim| self.pod.may_preempt(victim));
            holders.extend(twin.filter(may_go).map(|twin| &twin.meta));
        }
        let mut room = Resources::default();
        for holder in &holders {
            counted(turn, holder, |pod| pod["spec"]["nodeName"] == node)?.inspect(|its| room.add(its));
        }
        Ok(holders.len() > self.remainder.victims.len() && wanted.is_some_and(|wanted| wanted.fits_in(&room)))
    }
}

impl Proof {
    /// `its` is the victim's twin. Who is a victim, and of what priority, is home's word.
    pub fn preempted(turn: &mut Turn, by: &Preemption, victim: &HomePod, its: &Twin) -> Flow<Option<Self>> {
        let is_due = by.remainder.is_preempting
            && by.is_nominated()
            && by.pod.may_preempt(victim)
            && !victim.meta.terminating
            && its.pod_uid == victim.meta.uid
            && its.is_viable()
            && its.node == by.remainder.node
            && by.remainder.victims.iter().any(|listed| listed.twin == *its.meta.uid);
        if !is_due {
            return Ok(None);
        }
        let Key { namespace, name } = &by.pod.meta.key;
        let found =
            turn.fetch(Request::list(Side::Home, Kind::Pod, namespace, Query::named(name).metadata()))?;
        let preemptor = Meta::read(&found["items"][0]);
        let is_wanted = preemptor.uid == by.pod.meta.uid && !preemptor.terminating;
        Ok(is_wanted.then(|| Self::disrupted(victim, Reason::Preempted)))
    }
}
