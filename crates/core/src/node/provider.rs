//! The Node's provider ID, which two programs of home's cloud read.
//!
//! The cluster autoscaler gives up its whole loop over an ID that it cannot parse. The cloud controller
//! deletes a silent Node whose ID is empty, or names an instance that does not exist. So on AWS and GCE
//! the ID is one that the first can parse and the second cannot.

use serde_json::Value;

use crate::api::{Kind, Query, Request, Side};
use crate::engine::{Flow, Turn};
use crate::json::{Json, short_hash};
use crate::marks;
use crate::object::Meta;

/// A cluster can have a few nodes from outside its cloud.
const SAMPLES: usize = 3;

/// The ID for a home whose cloud has no needs of its own.
pub(crate) fn provider_id(name: &str) -> String {
    format!("holdfast://{name}")
}

fn in_clouds(name: &str) -> [(&'static str, String); 2] {
    let instance = format!("holdfast-{}", short_hash(name));
    [("aws:", format!("aws:///holdfast/{instance}")), ("gce:", format!("gce:////{instance}"))]
}

/// Whether holdfast made this Node. A label could be put on a real one, but a provider ID never changes.
pub fn is_virtual(node: &Value) -> bool {
    let (id, name) = (node["spec"]["providerID"].text(), node["metadata"]["name"].text());
    id == provider_id(name) || in_clouds(name).iter().any(|(_, own)| own == id)
}

/// The ID that suits home's real nodes.
pub(super) fn choose(turn: &mut Turn, name: &str) -> Flow<String> {
    let list = turn.fetch(Request::list(Side::Home, Kind::Node, "", Query::default().metadata()))?;
    let real: Vec<&Value> = list["items"]
        .items()
        .iter()
        .filter(|node| node["metadata"]["labels"][marks::NODE].is_null())
        .collect();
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
