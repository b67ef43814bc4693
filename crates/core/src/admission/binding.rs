//! Binds the pods that home's scheduler turns away only because it sees one node where there are many.
//!
//! Anti-affinity and spread would allow one replica on the virtual Node. The twins carry the same rules,
//! and the remote's scheduler enforces them among its real nodes.

use std::time::Duration;

use serde_json::Value;

use super::placing::bind;
use crate::api::{Json, Resources};
use crate::engine::{Flow, Turn, patiently};
use crate::model::{Scheduling, Unbound, World};
use crate::spec::tolerations::admits;
use crate::spec::{beyond, pinned_to};

const PATIENCE: Duration = Duration::from_secs(10);
/// The scheduler reports a node's first failing filter, and these run after those for taints, room and volumes.
const LAST_FILTERS: [&str; 2] = ["affinity rules", "pod topology spread constraints"];

pub fn decide(world: &World, turn: &mut Turn, unbound: &Unbound) -> Flow {
    let (own, verdict) = (&world.config.node, unbound.verdict());
    if unbound.scheduling != Scheduling::TurnedAway
        || !LAST_FILTERS.iter().any(|words| verdict.contains(words))
    {
        return Ok(());
    }
    // The verdict on a pod that could go to a real node might be about that.
    let spec = unbound.pod.spec.unpack();
    let Some(named) = pinned_to(&spec) else { return Ok(()) };
    let may_go_to = |node: &str| named.as_ref().is_none_or(|nodes| nodes.iter().any(|named| named == node));
    world.node.loaded().and(world.home.siblings.loaded()).and(world.node.pods.loaded())?;
    // The verdict may be older than a cordon, a taint, or the binding of other pods.
    let taker = patiently(PATIENCE, || {
        let mut others = world.home.siblings.values().map(|other| &other.meta.key.name);
        let is_alone = may_go_to(own) && !others.any(|other| other != own && may_go_to(other));
        let parent = world.node.last_known().filter(|_| is_alone)?;
        let pools = world.node.pools.values().map(|node| (Some(node.name()), &node.whole));
        let mut nodes = [(None, &parent.whole)].into_iter().chain(pools);
        let (pool, _) = nodes.find(|(pool, node)| {
            let mut room = Resources::read(&node["status"]["allocatable"]);
            let bound = world
                .node
                .pods
                .values()
                .filter(|bound| !bound.phase.is_final() && bound.pool.as_ref() == *pool);
            bound.for_each(|bound| room.subtract(&bound.requests()));
            beyond(&spec, pool.unwrap_or(own), node["metadata"]["labels"].clone(), false).is_some()
                && admits(&node["spec"], spec["tolerations"].items())
                && unbound.pod.requests().fits_in(&room)
        })?;
        Some(pool.unwrap_or(own))
    });
    let Some(node) = taker else { return Ok(()) };
    let message = format!("bound to {node}; its affinity and spread apply among the remote's nodes");
    bind(turn, unbound, node, Value::Null, message)
}
