//! Where a pod is, and where there is room for it, as the checks see that.

use holdfast_core::api::{Kind, marks};
use serde_json::Value;

use super::devices::{free_devices, wants_device};
use super::kubernetes::{free, gpus, is_placeholder, real_nodes, shuns_home};
use super::{MODEL, PLACES, World};
use crate::objects::{is_final, uid};
use crate::server::Server;

/// The cluster that a home pod is bound for.
pub fn place_of(pod: &Value) -> Option<usize> {
    let node = pod["spec"]["nodeName"].as_str()?.split('.').next()?;
    Some(PLACES.iter().position(|place| *place == node).unwrap_or(0))
}

/// How many pods like this one a place could still take.
pub fn room(world: &World, index: usize, pod: &Value) -> u64 {
    if (index == 0 && shuns_home(pod)) || (world.unserved == Some(index) && wants_device(pod)) {
        return 0;
    }
    let (cluster, model): (&Server, _) = (&world.clusters[index], &pod["spec"]["nodeSelector"][MODEL]);
    let nodes =
        real_nodes(cluster).filter(|node| model.is_null() || node["metadata"]["labels"][MODEL] == *model);
    let devices = |node| if wants_device(pod) { free_devices(cluster, node) } else { u64::MAX };
    let of_node = |node| (free(cluster, node, |other| !is_placeholder(other)) / gpus(pod)).min(devices(node));
    let room: u64 = nodes.map(of_node).sum();
    // A placeholder that waits counts against a limit, as a pod that waits does against a quota.
    let is_other = |other: &&Value| {
        other["metadata"]["labels"][marks::RESERVES] != uid(pod)
            && other["metadata"]["labels"][marks::NODE].is_string()
    };
    let waiting = world.clusters[0]
        .values(Kind::Pod)
        .filter(|other| place_of(other).is_none() && uid(other) != uid(pod));
    let used: u64 = cluster
        .values(Kind::Pod)
        .filter(is_other)
        .filter(|it| !is_final(it) && !is_placeholder(it))
        .chain(waiting)
        .map(gpus)
        .sum();
    world.limit.filter(|_| index == 1).map_or(room, |most| room.min(most.saturating_sub(used) / gpus(pod)))
}
