//! Asks the remote's scheduler whether removing some pods would make room, before any is removed.
//!
//! A remainder has all the scheduling rules of its pod, and asks for what a plan leaves open. If it gets a node, the pod
//! may use that node, and has enough there with its victims' room. The plans are put to the scheduler one by one.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::victims::{self, Plan};
use crate::api::{Json, Key, Kind, Query, Request, Side, fingerprint};
use crate::engine::{Flow, Halt, Turn, patiently};
use crate::model::{Cluster, HomePod, OnCluster, Placeholder, Share};
use crate::naming::pools;
use crate::proof::Proof;
use crate::spec::REQUIRED;
use crate::translate::placeholder;

const PATIENCE: Duration = Duration::from_secs(2);
/// How long room that is about to come free is waited for.
const SETTLING: Duration = Duration::from_secs(10);
/// Other tenants' pods leave unseen, so plans that have failed are tried again after this.
const REST: Duration = Duration::from_secs(30);

/// A placeholder has no volumes, and may be drawn to a node by the very pods that would go. Nothing shows
/// which devices a victim would free. A spread counts only the nodes that a remainder is pinned to, and so always holds.
fn can_be_judged(pod: &HomePod) -> bool {
    let spec = pod.spec.unpack();
    pod.claims.is_empty()
        && !pod.has_devices
        && spec["affinity"]["podAffinity"][REQUIRED].items().is_empty()
        && spec["topologySpreadConstraints"]
            .items()
            .iter()
            .all(|it| it["whenUnsatisfiable"] != "DoNotSchedule")
}

/// Gives the seal of a remainder that has room. The turn's memo is the last plan that has failed.
pub fn seek(
    world: &OnCluster,
    turn: &mut Turn,
    pod: &HomePod,
    body: impl FnOnce(&mut Turn) -> Flow<Value>,
) -> Flow<Option<Arc<str>>> {
    let own = |share| world.cluster.placeholders_of(pod).find(|it| it.share == share);
    let whole = own(Share::Whole).filter(|it| it.is_viable() && it.node.is_none() && can_be_judged(pod));
    let Some((whole, verdict)) = whole.and_then(|it| Some((it, it.turned_away.as_ref()?))) else {
        return Ok(None);
    };
    let (plans, is_unsettled) = patiently(PATIENCE, || victims::plans(world, pod, verdict))?;
    // Each covers those before it, so that a new plan which does less harm is not passed over.
    let digests = plans.iter().scan(0, |digest, plan| {
        *digest = fingerprint(&(*digest, plan));
        Some(*digest)
    });
    let digests: Vec<u64> = digests.collect();
    let name = |digest: u64| format!("{}-{digest:x}", placeholder::name(pod));
    let failed = digests.iter().position(|digest| Some(*digest) == *turn.memo());
    let untried = failed.map_or(0, |failed| failed + 1);
    if let Some(asked) = own(Share::Remainder) {
        let mut planned = digests.iter().zip(&plans).skip(untried);
        let is_as_planned = |plan: &Plan| {
            asked.node.as_deref().and_then(|node| plan.victims.get(node)) == Some(&asked.victims)
        };
        match planned.find(|(digest, _)| *asked.meta.key.name == name(**digest)) {
            Some((_, plan)) if asked.has_room() && is_as_planned(plan) => {
                let is_due = !is_unsettled || turn.held_for(&"unsettled", SETTLING);
                return Ok(is_due.then(|| asked.seal()));
            }
            Some(_) if asked.is_viable() && asked.node.is_none() && asked.turned_away.is_none() => {
                return Ok(None);
            }
            Some((digest, _)) => *turn.memo() = Some(*digest),
            None => {}
        }
        confirm_unbound(world, turn, asked)?;
        return turn.write(Proof::room_unwanted(asked).ok_or(Halt::Wait)?.delete(None), None);
    }
    let next =
        if untried == plans.len() && untried > 0 && turn.held_for(&"rest", REST) { 0 } else { untried };
    let Some((plan, digest)) = plans.get(next).zip(digests.get(next)) else { return Ok(None) };
    turn.memo().take_if(|_| next == 0);
    let mut body = body(turn)?;
    placeholder::reduce(&mut body, &plan.rest, &plan.victims);
    let key = whole.meta.key.sibling(name(*digest));
    let create = Request::create(Side::Remote, Kind::Pod, &key, body);
    // A quota or a LimitRange may refuse one plan, and take the next.
    if turn.refusal_of(&create).is_some() {
        *turn.memo() = Some(*digest);
        return turn.retry_soon();
    }
    turn.write(create, None)
}

/// Whether a pod that is bound here has no other way to its room.
pub fn is_needed(cluster: &Cluster, remainder: &Placeholder, pod: &HomePod) -> bool {
    remainder.preempts_for(pod)
        && (remainder.is_preempting || !cluster.placeholders_of(pod).any(|it| it.is_whole() && it.has_room()))
}

/// Goes on unless this placeholder has room for a pod that is bound here. One that has just been bound is in neither
/// cache for a moment, or still in the wrong one.
pub fn confirm_unbound(world: &OnCluster, turn: &mut Turn, placeholder: &Placeholder) -> Flow {
    if !placeholder.has_room() {
        return Ok(());
    }
    let Key { namespace, name } = placeholder.pod();
    let found = turn.fetch(Request::list(Side::Home, Kind::Pod, namespace, Query::named(name)))?;
    let (pod, own) = (&found["items"][0], &*world.config.node);
    let is_here =
        pod["metadata"]["uid"] == *placeholder.pod_uid && pools::is_on(own, pod["spec"]["nodeName"].text());
    if is_here { turn.retry_soon() } else { Ok(()) }
}
