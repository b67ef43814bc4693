//! Choosing the Node's provider ID.

use serde_json::Value;

use crate::api::{Json, Kind, Meta, Query, Request, Side, marks};
use crate::engine::{Flow, Turn};
use crate::naming::{in_clouds, provider_id};

/// A cluster can have a few nodes from outside its cloud.
const SAMPLES: usize = 3;

/// The ID that suits home's real nodes.
pub(super) fn choose(turn: &mut Turn, name: &str) -> Flow<String> {
    let list = turn.fetch(Request::list(Side::Home, Kind::Node, "", Query::default().metadata()))?;
    let is_real = |node: &&Value| node["metadata"]["labels"][marks::NODE].is_null();
    let real: Vec<&Value> = list["items"].items().iter().filter(is_real).collect();
    for node in real.iter().step_by(real.len().div_ceil(SAMPLES).max(1)) {
        let node =
            turn.read(Request::get(Side::Home, Kind::Node, &Meta::read(node).key))?.unwrap_or_default();
        let id = node["spec"]["providerID"].text();
        if let Some((_, own)) = in_clouds(name).into_iter().find(|(scheme, _)| id.starts_with(scheme)) {
            return Ok(own);
        }
    }
    Ok(provider_id(name))
}
