//! The names that a peering installs. The chart spells the same names, and a test holds the two together.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Json, Key, Side, clip, is_name, marks, short_hash};
use crate::config::Config;

pub const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

pub const COMPONENT: &str = "app.kubernetes.io/component";

pub const HOME_NAMESPACE: &str = "holdfast-system";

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

/// The release on the remote, its namespace, and the stem of its roles' names.
pub fn remote_name(config: &Config) -> String {
    format!("holdfast-{}-peer", config.suffix())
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
    Key::new(remote_name(config), "agent")
}

/// The RoleBinding that lets the agent and the keeper into one place.
pub fn entry(config: &Config, place: &Arc<str>) -> (Key, Value) {
    binding(config, place, "", "twins", &["agent", "keeper"])
}

/// The one that lets the relays see the twins there, and lead their Services home.
pub fn relays_entry(config: &Config, place: &Arc<str>) -> (Key, Value) {
    binding(config, place, "-relay", "doors", &["relay"])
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
