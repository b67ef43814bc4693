//! The names that a peering installs. The chart spells the same names, and a test holds the two together.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Json, Key, Side, clip, is_name, marks, short_hash};
use crate::config::Config;

pub const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

pub const COMPONENT: &str = "app.kubernetes.io/component";

pub const HOME_NAMESPACE: &str = "holdfast-system";

/// The release, the Deployment and the service account of the agent that peerings share.
pub const SHARED_AGENT: &str = "holdfast";

pub use crate::api::marks::ANCHOR;

/// The Helm release at home, and the stem of its objects' names. Helm allows 53 characters.
pub fn home_name(node: &str) -> String {
    if node.len() <= 33 && !node.contains('.') {
        return format!("holdfast-{node}");
    }
    format!("holdfast-{}-{}", clip(node, 33).replace('.', "-"), short_hash(node))
}

/// The Secret at home that holds the agent's credential.
pub fn secret_name(node: &str) -> String {
    format!("{}-remote", home_name(node))
}

/// The release on the remote, and the stem of its roles' names.
pub fn remote_name(config: &Config) -> String {
    format!("holdfast-{}-peer", config.suffix())
}

/// Where the remote's half is installed.
pub fn remote_namespace(config: &Config) -> String {
    config.layout.only().map_or_else(|| remote_name(config), |only| only.to_string())
}

/// The value of [`marks::PEERING`] on what the chart installs on that side.
pub fn label(config: &Config, side: Side) -> Arc<str> {
    if side == Side::Home { config.node.clone() } else { config.suffix().into() }
}

/// The name and the namespace of the Helm release that installed an object.
pub(crate) fn release_of(object: &Value) -> Option<(&str, &str)> {
    let [name, namespace] = ["name", "namespace"]
        .map(|part| object["metadata"]["annotations"][format!("meta.helm.sh/release-{part}")].text());
    is_name(name).then_some((name, namespace))
}

pub fn agent_account(config: &Config) -> Key {
    Key::new(remote_namespace(config), "agent")
}

/// The RoleBinding that lets the agent and the keeper into one place.
pub fn entry(config: &Config, place: &Arc<str>) -> (Key, Value) {
    binding(config, place, "", "twins", &["agent", "keeper"])
}

/// The one that lets the relays see the twins there, and lead their Services home.
pub fn relays_entry(config: &Config, place: &Arc<str>) -> (Key, Value) {
    binding(config, place, "-relay", "doors", &["relay"])
}

/// The RoleBinding that lets the agent read the Secrets of a home namespace, if it needs one. A shared agent watches under its own name.
pub fn grant(config: &Config, namespace: &Arc<str>) -> Option<(Key, Value)> {
    let account = config.secret_reader.as_ref()?;
    let subject =
        |name: &str| json!({"kind": "ServiceAccount", "namespace": account.namespace, "name": name});
    let role = format!("{}.secrets", account.name);
    let binding = json!({
        "metadata": {"labels": {marks::PEERING: config.node, marks::NODE: config.node}},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [subject(&account.name), subject(SHARED_AGENT)],
    });
    Some((Key::new(namespace.clone(), role), binding))
}

fn binding(config: &Config, place: &Arc<str>, ending: &str, role: &str, accounts: &[&str]) -> (Key, Value) {
    let name = remote_name(config);
    let subject = |account| json!({"kind": "ServiceAccount", "namespace": name, "name": account});
    let subjects: Value = accounts.iter().map(subject).collect();
    let binding = json!({
        "metadata": {"labels": {marks::PEERING: config.suffix(), marks::HOME: config.home_id, marks::NODE: config.node}},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": format!("{name}-{role}")},
        "subjects": subjects,
    });
    (Key::new(place.clone(), name + ending), binding)
}
