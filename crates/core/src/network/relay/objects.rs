//! The remote's objects, as a relay keeps them.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Post;
use super::doors::Door;
use crate::json::{Json, Packed};
use crate::marks;
use crate::network::catalogue::Member;
use crate::network::passage::Port;
use crate::network::policy::address;
use crate::object::{Key, Meta, Owner, Phase, cached};
use crate::reflection::{BRIDGE, SERVICE_NAME, home_endpoints, signpost};

/// What a Service on the remote stands for: one at home, or one member of a headless one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub service: Key,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Arc<str>>,
}

#[derive(Clone, Hash)]
pub struct Twin {
    pub meta: Meta,
    pub home: Key,
    pub pod: Arc<str>,
    pub address: Option<IpAddr>,
    /// Its address then tells nothing about a caller.
    pub host_network: bool,
    pub scheduled: bool,
    /// Whether its in-cluster clients are to reach the remote's API server.
    pub uses_remote_api: bool,
}

impl Twin {
    /// Nothing for one that has finished, whose address may be another's by now.
    pub fn read(post: &Post, object: &Value) -> Option<Self> {
        let (spec, status) = (&object["spec"], &object["status"]);
        let owner =
            Owner::read(object).filter(|owner| post.owns(owner) && !Phase::read(status).is_final())?;
        Some(Self {
            meta: Meta::read(object),
            home: owner.home,
            pod: object["metadata"]["labels"][marks::POD_UID].as_str()?.into(),
            address: address(status, "podIP"),
            host_network: spec["hostNetwork"] == true,
            scheduled: !spec["nodeName"].is_null(),
            uses_remote_api: spec["automountServiceAccountToken"] == true,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Copy,
    /// It leads to home's API server.
    Bridge,
    StandIn,
}

#[derive(Clone, Hash)]
pub struct Service {
    pub meta: Meta,
    pub origin: Origin,
    pub role: Role,
    pub address: Option<IpAddr>,
    pub ports: Vec<Port>,
    pub external_name: Option<Arc<str>>,
    pub affinity: Option<u64>,
    pub public: bool,
}

impl Service {
    pub fn read(post: &Post, object: &Value) -> Option<Self> {
        let (meta, metadata, spec) = (Meta::read(object), &object["metadata"], &object["spec"]);
        let (origin, role) =
            match Owner::read(object).filter(|owner| post.owns(owner)).map(|owner| owner.home) {
                Some(home) if *home.name == *signpost::SIGNPOST => return None,
                Some(home) if *home.name == *BRIDGE => {
                    (Origin { service: home_endpoints(), member: None }, Role::Bridge)
                }
                Some(service) => (Origin { service, member: None }, Role::Copy),
                None => {
                    let origin =
                        serde_json::from_str(metadata["annotations"][marks::STAND_IN].as_str()?).ok()?;
                    (post.stand_in(&origin) == meta.key).then_some((origin, Role::StandIn))?
                }
            };
        Some(Self {
            meta,
            origin,
            role,
            address: spec["clusterIP"].text().parse().ok(),
            ports: Port::all(&spec["ports"], "port").collect(),
            external_name: (spec["type"] == "ExternalName").then(|| spec["externalName"].text().into()),
            public: !metadata["annotations"][marks::PUBLIC].is_null(),
            affinity: spec["sessionAffinityConfig"]["clientIP"]["timeoutSeconds"].as_u64(),
        })
    }
}

#[derive(Clone, Hash)]
pub struct Slice {
    pub meta: Meta,
    pub service: Key,
    pub writer: Writer,
}

#[derive(Clone, Hash)]
pub enum Writer {
    /// The remote's own controller, which lists the twins.
    Controller(Vec<Member>),
    Relay {
        pod: Arc<str>,
        content: Packed,
        doors: Vec<(u16, Door)>,
        leads_somewhere: bool,
    },
}

impl Slice {
    pub fn read(post: &Post, object: &Value) -> Option<Self> {
        let (meta, labels) = (Meta::read(object), &object["metadata"]["labels"]);
        let doors = &object["metadata"]["annotations"][marks::DOORS];
        let writer = match labels[marks::RELAY].as_str() {
            Some(pod) if labels[marks::PEERING] == post.suffix() => Writer::Relay {
                pod: pod.into(),
                content: Packed::new(&super::slices::content(&object["ports"], &object["endpoints"], doors)),
                doors: serde_json::from_str(doors.text()).unwrap_or_default(),
                leads_somewhere: object["endpoints"]
                    .items()
                    .iter()
                    .any(|it| it["conditions"]["serving"] == true),
            },
            _ if labels[super::slices::MANAGER] == "endpointslice-controller.k8s.io" => {
                Writer::Controller(Member::all(object).collect())
            }
            _ => return None,
        };
        Some(Self { service: meta.key.sibling(labels[SERVICE_NAME].as_str()?), meta, writer })
    }
}

cached!(Twin, Service, Slice);
