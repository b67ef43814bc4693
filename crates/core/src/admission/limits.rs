//! Counts a namespace's pods against what they may request on this Node.

use std::sync::Arc;

use super::placing::{Candidate, PATIENCE};
use crate::api::{Key, Resources};
use crate::engine::patiently;
use crate::model::{Bid, HomePod, OffloadPolicy, Unbound, World};

/// What is left of `most` beside the pods that are bound, and any but `own` that have bid or are pinned here.
fn left<'a>(
    world: &World,
    mut most: Resources,
    bound: impl Iterator<Item = &'a Arc<HomePod>>,
    bids: impl Iterator<Item = &'a Bid>,
    pinned: impl Iterator<Item = &'a HomePod>,
    own: &[&Unbound],
) -> Resources {
    bound.filter(|pod| !pod.phase.is_final()).for_each(|pod| most.subtract(&pod.requests()));
    let is_counted =
        |key: &Key| world.node.pods.last_known(key).is_some() || own.iter().any(|it| it.pod.meta.key == *key);
    bids.filter(|bid| !is_counted(&bid.pod)).for_each(|bid| most.subtract(&bid.requests));
    // After a restart, such a pod must not lose its share to one that has its turn first and could go elsewhere.
    let is_free = own.iter().all(|it| it.pinned.is_none());
    let is_unheard = |key: &Key| is_free && !is_counted(key) && world.node.bids.pods.get(key).is_none();
    pinned.filter(|pod| is_unheard(&pod.meta.key)).for_each(|pod| most.subtract(&pod.requests()));
    most
}

/// Which limit these pods of one namespace would exceed together.
pub(super) fn lack(here: &Candidate, policy: &OffloadPolicy, pods: &[&Unbound]) -> Option<String> {
    let (world, namespace) = (&here.world, &pods.first()?.pod.meta.key.namespace);
    let (node, wanted): (_, Resources) = (world.node, pods.iter().map(|it| it.pod.requests()).sum());
    let pinned = || world.home.pinned_to(&world.config.node);
    let limits = [
        ("the policy's limit for this node", policy.limits.get(&*world.config.node).cloned()),
        ("the remote's quota", here.reserver.map(|reserver| reserver.quota(world, namespace))),
    ];
    for (whose, most) in limits {
        let Some(most) = most.filter(|most| !most.is_unlimited()) else { continue };
        let (bound, bids) = (node.pods.in_namespace(namespace), node.bids.placed_in(namespace));
        let left =
            left(world, most, bound, bids, pinned().filter(|it| it.meta.key.namespace == *namespace), pods);
        if let Some(resource) = wanted.exceeds(&left) {
            return Some(format!("{whose} leaves too little {resource}"));
        }
    }
    // The Node's figures leave out the remote's tainted nodes, and those that an autoscaler could add.
    if here.reserver.is_some() && world.config.share.is_none() {
        return None;
    }
    let allocatable = Resources::read(&node.last_known()?.whole["status"]["allocatable"]);
    let own = node.pods.values().filter(|pod| pod.pool.is_none());
    let left = left(world, allocatable, own, node.bids.firm(), pinned(), pods);
    wanted.lacks(&left).map(|resource| format!("the node has too little {resource}"))
}

/// Why a pod that is bound here must wait for its first twin.
///
/// Its record is written at the version that this was decided on. So of two pods that are recorded at once, the one
/// with the higher version has counted the other.
pub fn refusal(world: &World, pod: &HomePod) -> Option<String> {
    let namespace = &pod.meta.key.namespace;
    let mut left = world.last_known_policy(namespace)?.limits.get(&*world.config.node)?.clone();
    let others = patiently(PATIENCE, || world.node.pods.in_namespace(namespace))
        .filter(|other| !other.phase.is_final());
    let (taken, waiting): (Vec<_>, Vec<_>) =
        others.partition(|other| other.record().is_some() || other.started);
    taken.iter().for_each(|other| left.subtract(&other.requests()));
    let ahead =
        waiting.iter().filter(|other| other.meta.version < pod.meta.version).map(|other| other.requests());
    let ahead: Resources = ahead.filter(|requests| requests.exceeds(&left).is_none()).sum();
    left.subtract(&ahead);
    let resource = pod.requests().exceeds(&left)?;
    Some(format!("the limit for this node in the namespace's OffloadPolicy leaves too little {resource}"))
}
