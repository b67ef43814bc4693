//! What the virtual Node offers: what the remote can still give to this node's twins.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::api::Resources;
use crate::engine::patiently;
use crate::model::{Cluster, HomePod, OnCluster, Quota, RemoteNode};
use crate::node::Offering;
use crate::supply::reflection;

/// A busy remote changes its room all the time, and each change would be a write to the Node.
pub const PATIENCE: Duration = Duration::from_secs(5);
const NO_HOME_API: (&str, &str) = (
    "NoHomeAPI",
    "home advertises no address of its API server, so twins cannot reach it; pass --home-api-server",
);

pub fn offering(world: &OnCluster) -> Offering {
    let warning = reflection::leads_nowhere(world).then_some(NO_HOME_API);
    patiently(PATIENCE, || {
        let open: Vec<&RemoteNode> =
            world.cluster.nodes.values().map(|node| &**node).filter(|node| node.open().is_some()).collect();
        let first = open.first().map(|node| &node.offer.architecture).filter(|first| !first.is_empty());
        Offering {
            room: is_known(world).then(|| offered(world, &open)),
            architecture: first
                .filter(|first| open.iter().all(|node| node.offer.architecture == **first))
                .map(|it| it.to_string()),
            kubelet: oldest_kubelet(&open),
            features: features(&open),
            annotations: Vec::new(),
            warning,
        }
    })
}

pub fn oldest_kubelet(nodes: &[&RemoteNode]) -> Option<(Arc<str>, Arc<str>)> {
    let oldest = nodes.iter().map(|node| &node.offer).min_by_key(|offer| &offer.version)?;
    Some((oldest.version.clone(), oldest.architecture.clone()))
}

/// With no node they stay as they were, so that a pod which needs one can wake an empty pool.
pub fn features(nodes: &[&RemoteNode]) -> Option<BTreeSet<Arc<str>>> {
    nodes.first().map(|_| nodes.iter().flat_map(|node| &node.offer.features).cloned().collect())
}

/// Whether all is loaded that room depends on.
pub fn is_known(world: &OnCluster) -> bool {
    let Cluster { nodes, neighbours, quotas, .. } = world.cluster;
    let remote = || nodes.loaded().and(neighbours.pods.loaded()).and(quotas.loaded());
    remote().and(world.remote.places.loaded()).and(world.counted()).and(world.home.siblings.loaded()).is_ok()
}

/// What these nodes have, and how much of it the remote's other pods and our share leave to us.
pub fn left_on(world: &OnCluster, nodes: &[&RemoteNode]) -> (Resources, Resources) {
    let (mut capacity, mut free) = (Resources::zero(), Resources::zero());
    for RemoteNode { meta, offer, .. } in nodes {
        capacity.add(&offer.allocatable);
        free.add(&world.cluster.neighbours.free(&meta.key.name, &offer.allocatable));
    }
    free.scale(share(world));
    (capacity, free)
}

/// Takes from the `free` room of these nodes what these pods use there, and what the quota denies.
/// Gives that use.
pub fn deduct<'a>(
    world: &OnCluster,
    nodes: &[&RemoteNode],
    pods: impl Iterator<Item = &'a Arc<HomePod>>,
    free: &mut Resources,
) -> Resources {
    let pods = pods.filter(|pod| !pod.phase.is_final());
    let (pods, mut quota, mut used): (Vec<_>, _, _) = (pods.collect(), quota(world), Resources::zero());
    let names: BTreeSet<&Arc<str>> = nodes.iter().map(|node| &node.meta.key.name).collect();
    let twins = world.remote.twins.values().take_while(|_| !pods.is_empty());
    let twins = twins.filter(|twin| twin.node.as_ref().is_some_and(|node| names.contains(node)));
    let there: BTreeSet<&Arc<str>> = twins.map(|twin| &twin.pod_uid).collect();
    for pod in pods {
        if there.contains(&pod.meta.uid) {
            used.add(&pod.requests());
        }
        if !quota.is_unlimited() && pod.record().is_some() {
            quota.subtract(&pod.requests());
        }
    }
    free.subtract(&used);
    free.limit_to(&quota);
    used
}

/// The capacity, and how much of it is allocatable. Home's scheduler subtracts the Node's own pods itself.
fn offered(world: &OnCluster, nodes: &[&RemoteNode]) -> (Resources, Resources) {
    let (mut capacity, mut free) = left_on(world, nodes);
    if world.config.is_single() {
        // With no node to be seen, only a quota bounds it.
        let quota = quota(world);
        free = Resources::read(
            &serde_json::json!({"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "100Ti", "pods": "5000"}),
        );
        free.raise_to(&quota);
        free.limit_to(&quota);
        free.scale(share(world));
    }
    deduct(world, nodes, world.node.on_any_pool(), &mut free);
    // A pod that is refused, or too large for any node, takes nothing there, so it must not keep others out.
    for pod in world.node.waiting() {
        let wanted = pod.requests();
        let too_large =
            !nodes.is_empty() && !nodes.iter().any(|node| wanted.fits_in(&node.offer.allocatable));
        if too_large || (pod.record().is_none() && world.refusal(pod).is_some()) {
            free.add(&wanted);
        }
    }
    free.raise_to(&world.config.declared);
    capacity.raise_to(&free);
    (capacity, free)
}

/// Nodes of this home on one remote split equally what none of them was given.
fn share(world: &OnCluster) -> (u128, u128) {
    if let Some(percent) = world.config.share {
        return (percent.into(), 100);
    }
    let others = world.home.siblings.values().filter(|node| {
        node.meta.key.name != world.config.node
            && node.remote_id.is_some()
            && node.remote_id == world.link().id
    });
    let (given, equals) = others.fold((0, 1), |(given, equals), node| match node.share {
        Some(percent) => (given + u128::from(percent), equals),
        None => (given, equals + 1),
    });
    (100u128.saturating_sub(given), 100 * equals)
}

/// What the quotas of all our remote namespaces leave to us, of the resources that they all limit.
fn quota(world: &OnCluster) -> Resources {
    if world.cluster.quotas.values().len() == 0 {
        return Resources::default();
    }
    let owned = world.remote.all_owned(world.config);
    // The keys are in order, and there may be far more of them than of namespaces.
    let mut used: Vec<_> = world.remote.twins.keys().map(|key| &key.namespace).collect();
    used.dedup();
    let places: BTreeSet<&Arc<str>> = owned.chain(used).chain(world.config.layout.only()).collect();
    let left = places.into_iter().map(|place| quota_in(world, place));
    left.reduce(|all, next| all.widen(&next)).unwrap_or_default()
}

/// What the quotas of one remote namespace leave to us.
pub fn quota_in(world: &OnCluster, place: &Arc<str>) -> Resources {
    let mut left = Resources::default();
    world.cluster.quotas.in_namespace(place).for_each(|quota: &Arc<Quota>| left.tighten(&quota.allowed));
    world.cluster.neighbours.pods.in_namespace(place).for_each(|pod| left.subtract(&pod.requests()));
    left
}
