//! The Node's provider ID, which two programs of home's cloud read.
//!
//! The cluster autoscaler gives up its whole loop over an ID that it cannot parse. The cloud controller
//! deletes a silent Node whose ID is empty, or names an instance that does not exist. So on AWS and GCE
//! the ID is one that the first can parse and the second cannot.

use serde_json::Value;

use crate::api::{Json, name_of, short_hash};

/// The ID for a home whose cloud has no needs of its own.
pub(crate) fn provider_id(name: &str) -> String {
    format!("holdfast://{name}")
}

pub(crate) fn in_clouds(name: &str) -> [(&'static str, String); 2] {
    let instance = format!("holdfast-{}", short_hash(name));
    [("aws:", format!("aws:///holdfast/{instance}")), ("gce:", format!("gce:////{instance}"))]
}

/// Whether this is the Node of a peering, and not that of a pool. A label could be put on a real one, but a provider ID never changes.
pub fn is_virtual(node: &Value) -> bool {
    let (id, name) = (node["spec"]["providerID"].text(), name_of(node));
    super::pools::parent(node).is_none()
        && (id == provider_id(name) || in_clouds(name).iter().any(|(_, own)| own == id))
}
