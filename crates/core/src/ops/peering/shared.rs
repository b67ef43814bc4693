//! The agent that a home's peerings share, and how each tells it what to serve.

use std::sync::Arc;

use serde_json::Value;

use crate::api::{Json, Kind, Query, label, marks, name_of};
use crate::model::stored_text;
use crate::naming::installed::{self, COMPONENT};

/// Its Helm release, its Deployment and its service account. No peering's names can be this.
pub const NAME: &str = crate::naming::installed::SHARED_AGENT;

/// Of every agent's Deployment and pods, and of the ConfigMaps that take their place.
pub fn agents() -> Query {
    Query::default().label(COMPONENT, &"agent".into()).label(marks::SIDE, &"home".into())
}

/// The shared agent's own objects belong to no peering.
pub fn own() -> Query {
    Query::default().label(marks::PEERING, &Arc::default()).label(marks::SIDE, &"home".into())
}

/// What [`settings`] takes.
pub fn sources() -> [(Kind, Query); 2] {
    [(Kind::ConfigMap, agents()), (Kind::Secret, Query::default().with_label(marks::PEERING))]
}

/// One peering, as it is to be served.
#[derive(Clone, PartialEq, Eq)]
pub struct Settings {
    pub node: Arc<str>,
    /// Those of `holdfast run`.
    pub flags: Vec<String>,
    /// The peering's own service account. Its role and its admission policy bound all that is done for it.
    pub user: String,
    /// For the remote. It names the file `token` beside it.
    pub kubeconfig: String,
    pub token: String,
}

/// A peering with no credential is left out, as after `holdfast unpeer --keep`.
pub fn settings(config_maps: &[Value], secrets: &[Value]) -> Vec<Settings> {
    let read = |map: &Value| {
        let node = crate::config::flags::parse_node_name(label(map, marks::PEERING)).ok()?;
        let name = Some(installed::home_name(&node)).filter(|name| name == name_of(map))?;
        let secret = secrets.iter().find(|secret| name_of(secret) == installed::secret_name(&node))?;
        Some(Settings {
            flags: serde_json::from_str(map["data"]["flags"].text()).unwrap_or_default(),
            user: format!("system:serviceaccount:{}:{name}", map["metadata"]["namespace"].text()),
            kubeconfig: stored_text(secret, "kubeconfig")?,
            token: stored_text(secret, "token")?,
            node: node.into(),
        })
    };
    config_maps.iter().filter_map(read).collect()
}
