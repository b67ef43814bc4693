//! What the virtual Node offers: what the remote can still give to this node's twins.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::api::{Phase, Resources};
use crate::engine::{Flow, patiently};
use crate::model::{OnCluster, Quota};
use crate::node::Offering;
use crate::supply::reflection;

/// A busy remote changes its room all the time, and each change would be a write to the Node.
const PATIENCE: Duration = Duration::from_secs(5);
const NO_HOME_API: (&str, &str) = (
    "NoHomeAPI",
    "home advertises no address of its API server, so twins cannot reach it; pass --home-api-server",
);

pub fn offering(world: &OnCluster) -> Offering {
    let warning = reflection::leads_nowhere(world).then_some(NO_HOME_API);
    patiently(PATIENCE, || {
        let offers = || world.cluster.nodes.values().filter_map(|node| node.offer.as_ref());
        let first = offers().next().map(|offer| &offer.architecture).filter(|first| !first.is_empty());
        let oldest = offers().min_by_key(|offer| &offer.version);
        Offering {
            room: offered(world).ok(),
            architecture: first
                .filter(|first| offers().all(|it| it.architecture == **first))
                .map(|it| it.to_string()),
            kubelet: oldest.map(|offer| (offer.version.clone(), offer.architecture.clone())),
            annotations: Vec::new(),
            warning,
        }
    })
}

/// The capacity, and how much of it is allocatable. Home's scheduler subtracts our own pods itself.
fn offered(world: &OnCluster) -> Flow<(Resources, Resources)> {
    world.cluster.nodes.loaded()?;
    world.cluster.neighbours.pods.loaded()?;
    world.cluster.quotas.loaded()?;
    world.remote.places.loaded()?;
    world.node.pods.loaded()?;
    world.remote.twins.loaded()?;
    world.home.siblings.loaded()?;
    let (nodes, quota) = (world.cluster.nodes.values(), quota(world));
    let offers: Vec<_> = nodes.filter_map(|node| Some((&node.meta.key.name, node.offer.as_ref()?))).collect();
    let (mut capacity, mut free) = (Resources::zero(), Resources::zero());
    for (name, offer) in &offers {
        capacity.add(&offer.allocatable);
        free.add(&world.cluster.neighbours.free(name, &offer.allocatable));
    }
    if world.config.is_single() {
        // With no node to be seen, only a quota bounds it.
        free = Resources::read(
            &serde_json::json!({"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "100Ti", "pods": "5000"}),
        );
        free.raise_to(&quota);
        free.limit_to(&quota);
    }
    free.scale(share(world));
    free.limit_to(&quota);
    // A pod that is refused, or too large for any node, takes nothing there, so it must not keep others out.
    for pod in world.node.pods.values().filter(|pod| pod.phase == Phase::Pending && !pod.started) {
        let wanted = pod.requests();
        let too_large =
            !offers.is_empty() && !offers.iter().any(|(_, offer)| wanted.fits_in(&offer.allocatable));
        if too_large || (pod.record().is_none() && world.refusal(pod).is_some()) {
            free.add(&wanted);
        }
    }
    free.raise_to(&world.config.declared);
    capacity.raise_to(&free);
    Ok((capacity, free))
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
    let owned = world.remote.all_owned(world.config);
    let used = world.remote.twins.values().map(|twin| &twin.meta.key.namespace);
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
