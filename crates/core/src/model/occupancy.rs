//! What the pods of a cluster request on each of its nodes.

use std::sync::Arc;

use super::Neighbour;
use crate::api::{Resources, Side};
use crate::engine::{Cache, Changes, Reach, Table, Update};

#[derive(Clone, Hash)]
pub struct Occupancy {
    pub pods: Cache<Neighbour>,
    by_node: Table<Arc<str>, Resources>,
}

impl Occupancy {
    pub fn new(side: Side, reach: Reach) -> Self {
        Self { pods: Cache::new(reach).of(side), by_node: Table::default().named(&side) }
    }

    /// What is left of a node's `allocatable`.
    pub fn free(&self, node: &Arc<str>, allocatable: &Resources) -> Resources {
        let mut free = allocatable.clone();
        self.by_node.get(node).inspect(|occupied| free.subtract(occupied));
        free
    }

    pub fn file(&mut self, update: Update, changes: &mut Changes) {
        let changed = self.pods.take(update, changes, |pod| Neighbour::read(pod));
        for change in changed.iter().filter(|change| change.alters(|pod| (&pod.node, &pod.requests))) {
            change.old.iter().for_each(|pod| self.count(pod, Resources::subtract, changes));
            change.new.iter().for_each(|pod| self.count(pod, Resources::add, changes));
        }
    }

    fn count(&mut self, pod: &Neighbour, apply: fn(&mut Resources, &Resources), changes: &mut Changes) {
        let mut occupied = self.by_node.get(&pod.node).cloned().unwrap_or_default();
        apply(&mut occupied, &pod.requests());
        self.by_node.put(pod.node.clone(), Some(occupied).filter(|occupied| !occupied.is_nothing()), changes);
    }
}
