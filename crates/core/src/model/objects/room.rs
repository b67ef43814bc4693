//! Projections of what decides how much room a cluster has.

use std::sync::Arc;

use serde_json::Value;

use super::Membership;
use crate::api::{Json, Meta, Packed, Phase, Resources, holds, marks};
use crate::config::{Config, flags};
use crate::engine::cached;
use crate::spec::tolerations;

#[derive(Clone, Debug, Hash)]
pub struct RemoteNode {
    pub meta: Meta,
    pub offer: Offer,
    /// Whether it takes a twin that has no toleration of its own.
    is_open: bool,
    pub membership: Option<Membership>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Offer {
    pub allocatable: Resources,
    pub architecture: Arc<str>,
    pub version: Arc<str>,
    pub features: Vec<Arc<str>>,
}

impl RemoteNode {
    pub fn read(config: &Config, object: &Value) -> Self {
        let (status, remote) = (&object["status"], &config.remote);
        let is_chosen =
            remote.node_selector.iter().all(|(key, value)| object["metadata"]["labels"][key] == *value);
        let is_ready = holds(object, "Ready");
        Self {
            meta: Meta::read(object),
            offer: Offer {
                allocatable: Resources::read(&status["allocatable"]),
                architecture: status["nodeInfo"]["architecture"].text().into(),
                version: status["nodeInfo"]["kubeletVersion"].text().into(),
                features: status["declaredFeatures"].items().iter().map(|it| it.text().into()).collect(),
            },
            is_open: is_chosen && is_ready && tolerations::admits(&object["spec"], &remote.tolerations),
            membership: Membership::read(config, object, is_ready).filter(|_| is_chosen),
        }
    }

    /// Nothing if it takes no ordinary twin.
    pub fn open(&self) -> Option<&Offer> {
        self.is_open.then_some(&self.offer)
    }
}

/// A real node of home's.
#[derive(Clone, Debug, Hash)]
pub struct Host {
    pub meta: Meta,
    pub labels: Packed,
    pub spec: Packed,
    pub allocatable: Resources,
}

impl Host {
    /// Nothing for one that takes no pod.
    pub fn read(object: &Value) -> Option<Self> {
        let labels = &object["metadata"]["labels"];
        (holds(object, "Ready") && labels[marks::NODE].is_null()).then(|| Self {
            meta: Meta::read(object),
            labels: Packed::new(labels),
            spec: Packed::new(&object["spec"].only(|field| matches!(field, "taints" | "unschedulable"))),
            allocatable: Resources::read(&object["status"]["allocatable"]),
        })
    }
}

/// A pod that takes up room on a node.
#[derive(Clone, Debug, Hash)]
pub struct Neighbour {
    pub meta: Meta,
    pub node: Arc<str>,
    pub requests: Packed,
}

impl Neighbour {
    pub fn read(pod: &Value) -> Option<Self> {
        let node = pod["spec"]["nodeName"].as_str().filter(|_| !Phase::read(&pod["status"]).is_final())?;
        let requests = Packed::new(&Resources::requested_by(&pod["spec"]).json());
        Some(Self { meta: Meta::read(pod), node: node.into(), requests })
    }

    pub fn requests(&self) -> Resources {
        Resources::read(&self.requests.unpack())
    }
}

#[derive(Clone, Debug, Hash)]
pub struct Quota {
    pub meta: Meta,
    pub allowed: Resources,
}

impl Quota {
    /// Nothing for one that covers only some pods.
    pub fn read(object: &Value) -> Option<Self> {
        let spec = &object["spec"];
        (spec["scopes"].items().is_empty() && spec["scopeSelector"].is_null())
            .then(|| Self { meta: Meta::read(object), allowed: Resources::allowed_by(&spec["hard"]) })
    }
}

/// A virtual Node of this home.
#[derive(Clone, Debug, Hash)]
pub struct Sibling {
    pub meta: Meta,
    pub remote_id: Option<Arc<str>>,
    pub share: Option<u8>,
    pub range: Option<ipnet::Ipv4Net>,
    pub labels: Packed,
}

impl Sibling {
    pub fn read(object: &Value) -> Self {
        let annotations = &object["metadata"]["annotations"];
        Self {
            meta: Meta::read(object),
            remote_id: annotations[marks::REMOTE_ID].as_str().map(Into::into),
            share: flags::share(annotations[marks::SHARE].text()).ok(),
            range: annotations[marks::POD_RANGE].text().parse().ok(),
            labels: Packed::new(&object["metadata"]["labels"]),
        }
    }
}

cached!(RemoteNode, Host, Neighbour, Quota, Sibling);
