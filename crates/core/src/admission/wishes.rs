//! What a pod's node selector and affinity mean for a virtual Node and its pool Nodes.

use std::sync::Arc;

use serde_json::Value;

use crate::api::Json;
use crate::engine::{Flow, Halt};
use crate::model::{PoolNode, World};
use crate::spec::beyond;

pub struct Wishes<'a> {
    /// What it asks of the labels of the remote's nodes.
    pub terms: Vec<Value>,
    /// The pool Nodes that have all which it asks for, if the peering's own Node has not, and that admit it.
    pools: Vec<&'a PoolNode>,
    /// Whether there are such Nodes, and none admits it.
    pub is_shut_out: bool,
    /// Whether the labels of the peering's own Node rule it out.
    needs_pool: bool,
}

impl<'a> Wishes<'a> {
    /// Nothing if no Node suits it. `passes_on` is false for a remote that has no nodes to ask.
    pub fn of(world: World<'a>, spec: &Value, passes_on: bool) -> Flow<Option<Self>> {
        let (config, parent) = (world.config, &world.node.get()?.ok_or(Halt::Wait)?.whole);
        let terms = beyond(spec, &config.node, parent["metadata"]["labels"].clone(), passes_on);
        if terms.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Some(Self {
                terms: Vec::new(),
                pools: Vec::new(),
                is_shut_out: false,
                needs_pool: false,
            }));
        }
        world.node.pools.loaded()?;
        let suited: Vec<_> =
            world.node.pools.values().map(|node| &**node).filter(|node| node.suits(spec)).collect();
        let pools: Vec<_> =
            suited.iter().copied().filter(|node| node.admits(spec["tolerations"].items())).collect();
        let (needs_pool, is_shut_out) = (terms.is_none(), pools.is_empty() && !suited.is_empty());
        let terms = terms.unwrap_or_else(|| {
            pools.iter().flat_map(|node| node.required_by(config, spec, parent)).collect()
        });
        Ok((!needs_pool || !suited.is_empty()).then_some(Self { terms, pools, is_shut_out, needs_pool }))
    }

    /// The pool Node to bind it to, given that of the pool in which it has `found` room.
    pub fn pool_node(&self, found: Option<&Arc<str>>) -> Option<&'a Arc<str>> {
        let mut open = self.pools.iter().map(|node| node.name());
        open.clone().find(|name| Some(*name) == found).or_else(|| open.next().filter(|_| self.needs_pool))
    }
}
