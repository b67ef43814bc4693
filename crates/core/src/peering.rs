//! The names that a peering installs, and the agent's credential for the remote. The chart spells
//! the same names, and a test holds the two together.

pub mod direct;
pub mod docks;
pub mod forwarder;
pub mod gateways;
pub mod keys;
pub mod range;
mod rotation;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
pub use rotation::{Succession, acknowledge, receipt};
use serde_json::{Value, json};

use crate::api::{Kind, Patch, Request, Side, Verb};
use crate::json::{Json, clip, short_hash};
use crate::object::{Key, Meta, Offloading, Owner, Whereabouts};
use crate::proof::Proof;
use crate::selector::selects;
use crate::time::Timestamp;
use crate::{Config, marks};

pub const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
pub const COMPONENT: &str = "app.kubernetes.io/component";
pub const HOME_NAMESPACE: &str = "holdfast-system";
/// How the name of a Secret begins that the agent's tokens are bound to.
pub const ANCHOR: &str = "anchor-";
/// The grace period, in seconds, in which a gateway or a relay can leave its Service and cannot drain.
pub(crate) const UNDRAINED: u64 = 5;
/// An outage longer than this needs a new `holdfast peer`. A cluster may grant less.
const TOKEN_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
const LONGEST_USE: Duration = Duration::from_secs(24 * 3600);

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
    crate::flags::is_name(name).then_some((name, namespace))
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

/// Marks a namespace of the remote's own as the place of a home namespace, on its owner's word.
pub fn lend(config: &Config, home: &str, namespace: &Value) -> Request {
    let mut metadata = Owner::marks(config, &Key::new(home, ""));
    metadata.slot("annotations").set(marks::LENT, "true");
    if namespace["metadata"]["labels"][POD_SECURITY].is_null() {
        metadata.slot("labels").set(POD_SECURITY, config.confined.clone());
    }
    Request::patch(
        Side::Remote,
        Kind::Namespace,
        &Meta::read(namespace),
        Patch::Merge,
        json!({"metadata": metadata}),
    )
}

/// What a service account token says of itself. Nothing here is verified, or needs to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub account: Key,
    /// The Secret on the remote whose deletion revokes it.
    pub anchor: Option<String>,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl Token {
    pub fn read(token: &str) -> Option<Self> {
        let payload = URL_SAFE_NO_PAD.decode(token.trim().split('.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&payload).ok()?;
        let (own, time) = (&claims["kubernetes.io"], |claim: &str| {
            Some(Timestamp(claims[claim].as_i64()?.checked_mul(1000)?))
        });
        Some(Self {
            account: Key::new(own["namespace"].as_str()?, own["serviceaccount"]["name"].as_str()?),
            anchor: own["secret"]["name"].as_str().map(Into::into),
            issued: time("iat")?,
            expires: time("exp")?,
        })
    }

    /// The one in the agent's Secret at home.
    pub fn stored(secret: &Value) -> Option<Self> {
        Self::read(&stored_text(secret, "token")?)
    }

    /// Tells anchors apart without giving their names away.
    pub fn anchor_digest(&self) -> Option<String> {
        self.anchor.as_deref().map(short_hash)
    }

    /// Early, so that most of its life is left when an outage begins. `now` is the remote's.
    pub fn is_due(&self, now: Timestamp) -> bool {
        now - self.issued >= ((self.expires - self.issued) / 10).min(LONGEST_USE)
    }
}

pub fn stored_text(secret: &Value, key: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()
}

pub fn stored_cluster(secret: &Value) -> Option<Value> {
    let kubeconfig: Value = serde_json::from_str(&stored_text(secret, "kubeconfig")?).ok()?;
    kubeconfig.pointer("/clusters/0/cluster").cloned()
}

pub fn token_request(account: &Key, anchor: Option<&str>) -> Request {
    let mut spec = json!({"expirationSeconds": TOKEN_LIFE.as_secs()});
    spec.set(
        "boundObjectRef",
        anchor.map(|name| json!({"apiVersion": "v1", "kind": "Secret", "name": name})),
    );
    let verb =
        Verb::Token(json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}));
    Request { side: Side::Remote, kind: Kind::ServiceAccount, key: account.clone(), verb }
}

/// Puts a renewed token in the agent's Secret, unless that has changed meanwhile.
pub fn store_token(secret: &Value, answer: &Value) -> Request {
    let patch = json!({"data": {"token": STANDARD.encode(answer["status"]["token"].text())}});
    Request::patch(Side::Home, Kind::Secret, &Meta::read(secret), Patch::Merge, patch)
}

/// Makes a new anchor. Its name is secret, so that a thief cannot move a stolen token over to it.
pub fn anchor(config: &Config, random: u128) -> Request {
    let key = Key::new(remote_name(config), format!("{ANCHOR}{random:032x}"));
    Request::create(
        Side::Remote,
        Kind::Secret,
        &key,
        json!({"metadata": {"labels": {marks::PEERING: config.suffix()}}}),
    )
}

/// The agent's Secret at home. The kubeconfig names the token's file, so a renewal changes only that.
pub fn credential(node: &str, cluster: &Value, token: &str) -> Value {
    let kubeconfig = kubeconfig(cluster, json!({"tokenFile": "token"})).to_string();
    json!({
        "metadata": {"labels": {marks::PEERING: node}},
        "data": {"kubeconfig": STANDARD.encode(kubeconfig), "token": STANDARD.encode(token)},
    })
}

pub fn kubeconfig(cluster: &Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "remote",
        "clusters": [{"name": "remote", "cluster": cluster}],
        "users": [{"name": "agent", "user": user}],
        "contexts": [{"name": "remote", "context": {"cluster": "remote", "user": "agent"}}],
    })
}

/// Removes the policy of the namespace that the operator has named. No pod depends on it.
pub fn withdraw(named: &str, policy: &Value) -> Option<Request> {
    Proof::unoffloaded(named, policy).map(|proof| proof.delete(None))
}

/// Whether a policy steers new pods to this virtual Node.
pub fn admits(policy: &Offloading, node: &Value) -> bool {
    let terms = policy.terms.unpack();
    let meets = |term| selects(term, &node["metadata"]["labels"]);
    policy.pods != Whereabouts::Local && (terms.items().is_empty() || terms.items().iter().any(meets))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::placement::is_dns_label;

    #[test]
    fn any_node_has_a_release_name_of_its_own() {
        let nodes = ["edge", "a.b", "a-b", &"n".repeat(63), &"n".repeat(62)];
        let names: std::collections::BTreeSet<String> = nodes.map(home_name).into();
        assert_eq!(names.len(), nodes.len());
        assert!(names.iter().all(|name| is_dns_label(name) && name.len() <= 53));
    }

    #[test]
    fn a_token_is_renewed_after_a_tenth_of_its_life_and_any_other_text_is_none() {
        let claims = json!({"iat": 1000, "exp": 2000, "kubernetes.io": {"namespace": "n", "serviceaccount": {"name": "a"}}});
        let text = format!("head.{}.signature", URL_SAFE_NO_PAD.encode(claims.to_string()));
        let token = Token::read(&text).unwrap();
        assert_eq!([1_099_000, 1_100_000].map(|now| token.is_due(Timestamp(now))), [false, true]);
        let cut = text.find(".sig").unwrap();
        assert!((0..cut).all(|end| Token::read(&text[..end]).is_none()));
    }
}
