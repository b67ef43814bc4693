//! What the nodes of each of the remote's pools have in common, and the room that they have left.

use std::sync::Arc;

use serde_json::Value;

use super::capacity::{PATIENCE, deduct, features, is_known, left_on, oldest_kubelet};
use crate::api::{Json, Key, Resources};
use crate::engine::{Group, patiently};
use crate::model::report::PoolUse;
use crate::model::{Membership, OnCluster, RemoteNode, Shape};
use crate::node::Offering;
use crate::node::pool::PoolOffering;

/// The nodes of a pool.
struct Pool<'a> {
    members: Vec<(&'a RemoteNode, &'a Membership)>,
    shape: Option<Shape>,
}

impl<'a> Pool<'a> {
    fn of(world: &OnCluster<'a>, name: &Arc<str>) -> Self {
        let nodes = world.cluster.nodes.group(Group::of(name));
        let members: Vec<_> = nodes.filter_map(|node| Some((&**node, node.membership.as_ref()?))).collect();
        // A node that is still starting may lack labels, taints and devices.
        let shapes = members.iter().filter(|(_, member)| member.is_open).map(|(node, member)| Shape {
            labels: member.labels.unpack(),
            taints: member.taints.unpack().items().to_vec(),
            size: node.offer.allocatable.json(),
        });
        Self { shape: shapes.reduce(common), members }
    }

    /// The nodes that take any pod which tolerates the pool's taints.
    fn open(&self) -> Vec<&'a RemoteNode> {
        let taints = self.shape.as_ref().map_or(0, |shape| shape.taints.len());
        let is_open = |member: &Membership| member.is_open && member.taints.unpack().items().len() == taints;
        self.members.iter().filter(|(_, member)| is_open(member)).map(|(node, _)| *node).collect()
    }
}

fn common(one: Shape, other: Shape) -> Shape {
    let mut size = Resources::read(&one.size);
    size.raise_to(&Resources::read(&other.size));
    Shape {
        labels: one.labels.only(|key| one.labels[key] == other.labels[key]),
        taints: one.taints.into_iter().filter(|taint| other.taints.contains(taint)).collect(),
        size: size.json(),
    }
}

pub fn offering(world: &OnCluster, name: &Arc<str>) -> Option<PoolOffering> {
    patiently(PATIENCE, || {
        is_known(world).then_some(())?;
        let pool = Pool::of(world, name);
        let nodes = pool.open();
        let (mut capacity, mut free) = left_on(world, &nodes);
        // An autoscaler adds a node only for a twin that waits, so an empty pool offers the room of one.
        if pool.shape.is_none() && !world.config.from_host.nodes {
            let known = world.node.pools.last_known(&Key::global(name.clone()));
            free.raise_to(&Resources::read(known.map_or(&Value::Null, |node| &node.shape.size)));
            capacity.raise_to(&free);
        }
        let others = world.node.pods.values().filter(|pod| pod.pool.as_ref() != Some(name));
        deduct(world, &nodes, others, &mut free);
        let offering = Offering {
            room: Some((capacity, free)),
            kubelet: oldest_kubelet(&nodes),
            features: features(&nodes),
            ..Offering::default()
        };
        let named = pool.members.first().map(|(_, member)| member.pool.clone());
        Some(PoolOffering { pool: named.zip(pool.shape), offering })
    })
}

pub fn usage(world: &OnCluster) -> Vec<PoolUse> {
    let each = world.node.pools.values().filter(|_| is_known(world)).map(|node| {
        let nodes = Pool::of(world, node.name()).open();
        let (_, mut room) = left_on(world, &nodes);
        let used = deduct(world, &nodes, world.node.pods.values(), &mut room);
        PoolUse {
            pool: node.pool.to_string(),
            node: node.name().to_string(),
            nodes: nodes.len(),
            used: used.json(),
            room: room.json(),
        }
    });
    each.collect()
}
