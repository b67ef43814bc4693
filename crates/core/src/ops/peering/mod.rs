//! What `holdfast peer` sets up besides the chart, the agent's credential for the remote above all.

pub mod direct;
pub mod docks;
pub mod forwarder;
pub mod gateways;
pub mod keys;
pub mod range;
mod rotation;
pub mod shared;

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
pub use rotation::{acknowledge, receipt};
use serde_json::{Value, json};

use crate::api::{Json, Key, Kind, Request, Side, Verb, marks};
use crate::config::Config;
use crate::model::stored_text;
use crate::naming::installed::{ANCHOR, remote_namespace};
use crate::ops::plan::merge;

/// An outage longer than this needs a new `holdfast peer`. A cluster may grant less.
const TOKEN_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn stored_cluster(secret: &Value) -> Option<Value> {
    let kubeconfig: Value = serde_json::from_str(&stored_text(secret, "kubeconfig")?).ok()?;
    kubeconfig.pointer("/clusters/0/cluster").cloned()
}

pub fn token_request(account: &Key, anchor: Option<&str>) -> Request {
    let mut spec = json!({"expirationSeconds": TOKEN_LIFE.as_secs()});
    let bound = anchor.map(|name| json!({"apiVersion": "v1", "kind": "Secret", "name": name}));
    spec.set("boundObjectRef", bound);
    let verb =
        Verb::Token(json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}));
    Request { side: Side::Remote, kind: Kind::ServiceAccount, key: account.clone(), verb }
}

/// Puts a renewed token in the agent's Secret, unless that has changed meanwhile.
pub fn store_token(secret: &Value, answer: &Value) -> Request {
    let patch = json!({"data": {"token": STANDARD.encode(answer["status"]["token"].text())}});
    merge(Side::Home, Kind::Secret, secret, patch)
}

/// Makes a new anchor. Its name is secret, so that a thief cannot move a stolen token over to it.
pub fn anchor(config: &Config, random: u128) -> Request {
    let key = Key::new(remote_namespace(config), format!("{ANCHOR}{random:032x}"));
    let secret = json!({"metadata": {"labels": {marks::PEERING: config.suffix()}}});
    Request::create(Side::Remote, Kind::Secret, &key, secret)
}

/// The agent's Secret at home. The kubeconfig names the token's file, so a renewal changes only that.
pub fn credential(node: &str, cluster: &Value, token: &str) -> Value {
    let kubeconfig =
        named_kubeconfig(("remote", cluster), ("agent", json!({"tokenFile": "token"}))).to_string();
    json!({
        "metadata": {"labels": {marks::PEERING: node}},
        "data": {"kubeconfig": STANDARD.encode(kubeconfig), "token": STANDARD.encode(token)},
    })
}

/// The agent's way to the remote, with the token in it.
pub fn kubeconfig(cluster: &Value, token: &str) -> Value {
    named_kubeconfig(("remote", cluster), ("agent", json!({"token": token})))
}

/// With one cluster and one user. The context has the cluster's name.
pub fn named_kubeconfig((name, cluster): (&str, &Value), (user_name, user): (&str, Value)) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": user_name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": user_name}}],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Timestamp;
    use crate::api::is_dns_label;
    use crate::model::Token;
    use crate::naming::installed::home_name;
    use base64::engine::general_purpose::URL_SAFE_NO_PAD;

    #[test]
    fn any_node_has_a_release_name_of_its_own() {
        let nodes = ["edge", "a.b", "a-b", &"n".repeat(63), &"n".repeat(62)];
        let names: std::collections::BTreeSet<String> = nodes.map(home_name).into();
        assert_eq!(names.len(), nodes.len());
        assert!(names.iter().all(|name| is_dns_label(name) && name.len() <= 53));
    }

    #[test]
    fn an_anchors_name_is_never_printed() {
        assert!(!anchor(&Config::new("edge", "home"), 0xabcdef).to_string().contains("abcdef"));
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
