//! The names and the key of a remote that dials home.
//!
//! Docks and diallers hold the same key, which belongs to the anchor of the agent's credential. The remote keeps one
//! for each anchor that is not revoked, and home only that of its own credential. So a link can be made at every step
//! of a rotation, however long a new credential takes to reach home.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::keys::Pair;
use crate::api::{Json, Key, Kind, Request, Side, marks, name_of, short_hash};
use crate::config::Config;
use crate::model::Token;
use crate::naming::installed::{home_name, remote_namespace};
use crate::ops::plan::merge;

/// A dock's ports. The first is for diallers, and the others for home's own pods.
pub const LINK_PORT: u16 = 7443;
pub const API_SERVER_PORT: u16 = 6443;
pub const RELAYS_PORT: u16 = 7444;
const EXTENSION: &str = "holdfast.dev/dock";

/// The docks' Deployment, their Secret, and the Service that diallers reach. No agent's name begins like this.
pub fn dock(namespace: &str, node: &str) -> Key {
    Key::new(namespace, home_name(node).replacen("holdfast", "dock", 1))
}

/// The diallers' Deployment and their Secret.
pub fn dialler(config: &Config) -> Key {
    Key::new(remote_namespace(config), "dialler")
}

/// The remote's API server, as home's pods reach it.
pub fn server(dock: &Key) -> String {
    format!("https://via-{}.{}.svc:{API_SERVER_PORT}", dock.name, dock.namespace)
}

/// A kubeconfig's entry for the remote, which is verified as the remote's own pods verify it.
pub fn cluster(dock: &Key, authority: &str) -> Value {
    json!({
        "server": server(dock),
        "tls-server-name": "kubernetes.default.svc",
        "certificate-authority-data": STANDARD.encode(authority),
    })
}

/// The address that the diallers' Deployment gives them.
pub fn dialled(deployment: &Value) -> Option<&str> {
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].items();
    args.iter().find_map(|arg| arg.text().strip_prefix("--home=")).filter(|address| !address.is_empty())
}

/// A key and its certificate, as a Secret holds them.
#[derive(Clone, PartialEq, Eq)]
pub struct LinkKey(String);

impl LinkKey {
    pub fn new(pair: &Pair) -> Self {
        Self(STANDARD.encode(format!("{}{}", pair.certificate, pair.key)))
    }

    /// The one that the diallers' Secret holds for this credential.
    pub fn held(secret: &Value, token: &Token) -> Option<Self> {
        Some(Self(secret["data"][file(token.anchor.as_deref()?)].as_str()?.into()))
    }

    /// The one in a credential's file.
    pub fn carried(kubeconfig: &Value) -> Option<Self> {
        Some(Self(kubeconfig["extensions"].item("name", EXTENSION)["extension"]["key"].as_str()?.into()))
    }

    pub fn put_in(&self, kubeconfig: &mut Value) {
        kubeconfig.set("extensions", json!([{"name": EXTENSION, "extension": {"key": self.0}}]));
    }

    /// Gives it to the docks, whose Secret is `held`.
    pub fn for_docks(&self, node: &str, dock: &Key, held: &Value) -> Option<Request> {
        let wanted = json!({"metadata": {"labels": {marks::PEERING: node}}, "data": {"key.pem": self.0}});
        Request::upsert(Side::Home, Kind::Secret, dock, held, wanted)
    }

    /// Gives it to the diallers as that of `token`, and takes away any key whose anchor is not among `anchors`.
    pub fn for_diallers(
        &self,
        config: &Config,
        held: &Value,
        token: &Token,
        anchors: &[&Value],
    ) -> Option<Request> {
        let own = file(token.anchor.as_deref()?);
        let mut wanted =
            json!({"metadata": {"labels": {marks::PEERING: config.suffix()}}, "data": {&own: self.0}});
        let valid: Vec<_> = anchors.iter().map(|anchor| file(name_of(anchor))).collect();
        let mut is_pruned = false;
        for (name, _) in held["data"].entries() {
            if *name != *own && !valid.iter().any(|valid| **valid == *name) {
                *wanted.slot("data").slot(name) = Value::Null;
                is_pruned = true;
            }
        }
        if is_pruned {
            return Some(merge(Side::Remote, Kind::Secret, held, wanted));
        }
        Request::upsert(Side::Remote, Kind::Secret, &dialler(config), held, wanted)
    }
}

fn file(anchor: &str) -> String {
    format!("{}.pem", short_hash(anchor))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Timestamp;
    use crate::api::Verb;

    #[test]
    fn the_diallers_keep_a_key_until_its_anchor_is_revoked() {
        let (config, time) = (Config::new("edge", "home"), Timestamp(0));
        let token =
            Token { account: dialler(&config), anchor: Some("new".into()), issued: time, expires: time };
        let key = LinkKey::new(&Pair { key: "k".into(), certificate: "c".into() });
        let secret = |data| json!({"metadata": {"labels": {marks::PEERING: config.suffix()}}, "data": data});
        let change = |data, anchors: &[&str]| {
            let anchors: Vec<_> = anchors.iter().map(|name| json!({"metadata": {"name": name}})).collect();
            let verb =
                key.for_diallers(&config, &secret(data), &token, &anchors.iter().collect::<Vec<_>>())?.verb;
            if let Verb::Patch(_, patch) = verb {
                Some(patch["data"].clone())
            } else {
                panic!("it is no patch")
            }
        };
        let [old, new] = ["old", "new"].map(file);
        let both = json!({&old: "earlier", &new: key.0});
        assert_eq!(change(json!({&old: "earlier"}), &["old", "new"]), Some(json!({&new: key.0})));
        assert_eq!(change(both.clone(), &["old", "new"]), None);
        assert_eq!(change(both.clone(), &["new"]), Some(json!({&old: null, &new: key.0})));
        assert!(LinkKey::held(&secret(both), &token) == Some(key));
    }
}
