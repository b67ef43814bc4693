//! What placing a pod asks of a backend.

use std::sync::Arc;

use serde_json::Value;

use crate::api::{Key, Resources};
use crate::engine::{Flow, Turn};
use crate::model::{HomePod, World};

/// A remote that has nodes of its own, and can keep room on them.
pub trait Reserver {
    /// Why the pod could never run there.
    fn unsuitable(&self, world: &World, pod: &HomePod) -> Flow<Option<String>>;

    /// What the pods of a home namespace may request there together.
    fn quota(&self, world: &World, namespace: &Arc<str>) -> Resources;

    /// The room is kept for as long as the pod's bid has a stake in it, and then for its twin.
    fn reserve(&self, world: &World, turn: &mut Turn, ask: Ask) -> Flow<Room>;

    /// For a pod that has found no room: the seal of a remainder with which it can preempt, once that has room.
    fn make_room(&self, world: &World, turn: &mut Turn, ask: Ask) -> Flow<Option<Arc<str>>>;

    fn has_room_for(&self, pod: &HomePod) -> bool;

    /// The Node of the pool in which the pod has its room.
    fn pool_for(&self, pod: &HomePod) -> Option<&Arc<str>>;

    /// Whether any of these pods has a placeholder, with or without room.
    fn has_placeholder(&self, is_one: &dyn Fn(&Key) -> bool) -> bool;

    /// Whether room is kept for any other pod.
    fn is_contested(&self, is_own: &dyn Fn(&Key) -> bool) -> bool;
}

pub struct Ask<'a> {
    pub pod: &'a HomePod,
    /// What it asks of the labels of the remote's nodes.
    pub terms: &'a [Value],
    /// Whether the remote must see every pod that waits, as an autoscaler or a gang needs.
    pub is_eager: bool,
}

pub enum Room {
    Held,
    Asked,
    Lacking(String),
    Refused(String),
}
