//! What a pod's node selector and affinity mean for a virtual Node and its pool Nodes.

use std::sync::Arc;

use serde_json::Value;

use crate::engine::{Flow, Halt};
use crate::model::{PoolNode, World};
use crate::spec::beyond;

pub struct Wishes<'a> {
    /// What it asks of the labels of the remote's nodes.
    pub terms: Vec<Value>,
    /// The pool Nodes that have all which it asks for, if the peering's own Node has not.
    pools: Vec<&'a PoolNode>,
    /// Whether the labels of the peering's own Node rule it out.
    needs_pool: bool,
}

fn is_open(node: &PoolNode) -> bool {
    node.whole["spec"]["unschedulable"] != true && !node.meta.terminating
}

impl<'a> Wishes<'a> {
    /// Nothing if no Node suits it. `passes_on` is false for a remote that has no nodes to ask.
    pub fn of(world: World<'a>, spec: &Value, passes_on: bool) -> Flow<Option<Self>> {
        let (config, parent) = (world.config, &world.node.get()?.ok_or(Halt::Wait)?.whole);
        let terms = beyond(spec, &config.node, parent["metadata"]["labels"].clone(), passes_on);
        if terms.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Some(Self { terms: Vec::new(), pools: Vec::new(), needs_pool: false }));
        }
        world.node.pools.loaded()?;
        let pools: Vec<_> =
            world.node.pools.values().map(|node| &**node).filter(|node| node.suits(spec)).collect();
        let needs_pool = terms.is_none();
        let open = pools.iter().filter(|node| is_open(node));
        let terms =
            terms.unwrap_or_else(|| open.flat_map(|node| node.required_by(config, spec, parent)).collect());
        Ok((!needs_pool || !pools.is_empty()).then_some(Self { terms, pools, needs_pool }))
    }

    pub fn are_cordoned(&self) -> bool {
        !self.pools.is_empty() && !self.pools.iter().any(|node| is_open(node))
    }

    /// The pool Node to bind it to, given that of the pool in which it has `found` room.
    pub fn pool_node(&self, found: Option<&Arc<str>>) -> Option<&'a Arc<str>> {
        let mut open = self.pools.iter().filter(|node| is_open(node)).map(|node| node.name());
        open.clone().find(|name| Some(*name) == found).or_else(|| open.next().filter(|_| self.needs_pool))
    }
}
