//! The reasons to delete what peering and offloading made.

use std::sync::Arc;

use super::{Proof, same_cluster};
use crate::api::{Kind, Query, Request, Side};
use crate::engine::{Flow, Turn};
use crate::json::Json;
use crate::object::{Key, Meta, RemoteNamespace};
use crate::unpeer::Word;
use crate::world::World;

impl Proof {
    pub fn unoffloaded(policy: &Meta) -> Self {
        Self::new(Side::Home, Kind::Offloading, policy, "the operator has run `holdfast unoffload`")
    }

    /// The operator has told `holdfast unpeer` to remove it, and the Node bears that word.
    pub fn unpeered(_: &Word, side: Side, kind: Kind, of: &Meta) -> Self {
        Self::new(side, kind, of, "the operator is unpeering its node")
    }

    /// The Secret that the agent's earlier tokens are bound to.
    pub fn rotated(anchor: &Meta) -> Self {
        Self::new(Side::Remote, Kind::Secret, anchor, "the operator is rotating the agent's credential")
    }

    /// Its home namespace is gone, and it holds no pod and no claim, whoever made them.
    pub fn abandoned(
        world: &World,
        turn: &mut Turn,
        place: &RemoteNamespace,
        home: &Arc<str>,
    ) -> Flow<Option<Self>> {
        if turn.read(Request::get(Side::Home, Kind::Namespace, &Key::global(home.clone())))?.is_some() {
            return Ok(None);
        }
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        for kind in [Kind::Pod, Kind::Claim] {
            let list = turn.fetch(Request::list(
                Side::Remote,
                kind,
                &place.meta.key.name,
                Query::default().metadata(),
            ))?;
            if !list["items"].items().is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(Self::new(
            Side::Remote,
            Kind::Namespace,
            &place.meta,
            "it is empty, and its home namespace is gone",
        )))
    }
}
