//! Projections of the objects that are reflected, on both sides.

use std::sync::Arc;

use serde_json::Value;

use super::{Meta, Owner};
use crate::api::Kind;
use crate::json::{Json, Packed, fingerprint};
use crate::translate::metadata;
use crate::{Config, liqo, marks};

/// All of an object that is not the cluster's own account of it.
fn content(object: &Value) -> Value {
    let own = |field: &str| ["apiVersion", "kind", "metadata", "status"].contains(&field);
    object
        .entries()
        .filter(|(field, _)| !own(field))
        .map(|(field, value)| (field.clone(), value.clone()))
        .collect()
}

/// The object at home.
#[derive(Clone, Debug, Hash)]
pub struct Original {
    pub meta: Meta,
    pub opted_out: bool,
    pub exposed: bool,
    /// An annotation of ours that is neither true nor false.
    pub unclear: Option<&'static str>,
    pub passed_on: Packed,
    pub content: Packed,
    /// Only a budget's is needed.
    pub status: Option<Packed>,
}

impl Original {
    /// For a copy of our own making, which lasts as long as this namespace.
    pub fn standing_in(namespace: &Meta, passed_on: &Value, content: &Value) -> Self {
        Self {
            meta: namespace.clone(),
            opted_out: false,
            exposed: false,
            unclear: None,
            passed_on: Packed::new(passed_on),
            content: Packed::new(content),
            status: None,
        }
    }

    pub fn read(config: &Config, kind: Kind, object: &Value) -> Self {
        let annotations = &object["metadata"]["annotations"];
        Self {
            meta: Meta::read(object),
            opted_out: annotations[marks::REFLECT].text().eq_ignore_ascii_case("false")
                || liqo::skips(config, object),
            exposed: annotations[marks::EXPOSE].text().eq_ignore_ascii_case("true"),
            unclear: [marks::REFLECT, marks::EXPOSE].into_iter().find(|key| {
                annotations[key].as_str().is_some_and(|value| {
                    !["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word))
                })
            }),
            passed_on: Packed::new(&metadata::passed_on_to_copy(&object["metadata"])),
            content: Packed::new(&content(object)),
            status: (kind == Kind::Budget).then(|| Packed::new(&object["status"])),
        }
    }
}

/// Its copy on the remote.
#[derive(Clone, Debug, Hash)]
pub struct Reflected {
    pub meta: Meta,
    pub owner: Owner,
    pub synced: Arc<str>,
    /// A digest of the labels and annotations that came from home.
    pub passed_on: u64,
    pub content: Packed,
    /// A Service's address in the cluster.
    pub cluster_ip: Option<Arc<str>>,
    /// The address of its load balancer, or else its node ports.
    pub public: Option<Arc<str>>,
}

impl Reflected {
    pub fn read(object: &Value) -> Option<Self> {
        let balancer = &object["status"]["loadBalancer"]["ingress"][0];
        let ports: Vec<String> =
            object["spec"]["ports"].items().iter().map(|port| port["nodePort"].to_string()).collect();
        let node_ports =
            (object["spec"]["type"] == "NodePort").then(|| format!("node port {}", ports.join(", ")).into());
        Some(Self {
            meta: Meta::read(object),
            owner: Owner::read(object)?,
            synced: object["metadata"]["annotations"][marks::SYNCED].text().into(),
            passed_on: fingerprint(&metadata::from_home(&object["metadata"])),
            content: Packed::new(&content(object)),
            cluster_ip: object["spec"]["clusterIP"]
                .as_str()
                .filter(|ip| !matches!(*ip, "" | "None"))
                .map(Into::into),
            public: balancer["hostname"].as_str().or(balancer["ip"].as_str()).map(Into::into).or(node_ports),
        })
    }
}
