//! The remote's objects, as a relay keeps them.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Post;
use super::doors::Door;
use crate::api::{Json, Key, Meta, Packed, Phase, marks};
use crate::engine::cached;
use crate::model::Owner;
use crate::naming::{BRIDGE, MANAGER, SERVICE_NAME, SIGNPOST, home_endpoints};
use crate::network::catalogue::Member;
pub use crate::network::catalogue::Origin;
use crate::network::passage::{Caller, Port};
use crate::network::policy::address;

#[derive(Clone, Hash)]
pub struct Twin {
    pub meta: Meta,
    pub home: Key,
    pub pod: Arc<str>,
    pub address: Option<IpAddr>,
    /// Its address then tells nothing about a caller.
    pub host_network: bool,
    pub host: Option<Arc<str>>,
    /// Whether it was made before it could be given our name server.
    pub uses_remote_dns: bool,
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
            host: spec["nodeName"].as_str().map(Into::into),
            uses_remote_dns: spec["dnsPolicy"].text().starts_with("ClusterFirst"),
            uses_remote_api: spec["automountServiceAccountToken"] == true,
        })
    }

    pub fn caller(&self) -> Caller {
        Caller { pod: self.home.clone(), uid: self.pod.clone(), place: self.meta.key.namespace.clone() }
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
        let home = Owner::read(object).filter(|owner| post.owns(owner)).map(|owner| owner.home);
        let (origin, role) = match home {
            Some(home) if *home.name == *SIGNPOST => return None,
            Some(home) if *home.name == *BRIDGE => {
                (Origin { service: home_endpoints(), member: None }, Role::Bridge)
            }
            Some(service) => (Origin { service, member: None }, Role::Copy),
            None => {
                let origin = serde_json::from_str(metadata["annotations"][marks::STAND_IN].as_str()?).ok()?;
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
        let (doors, endpoints) = (&object["metadata"]["annotations"][marks::DOORS], &object["endpoints"]);
        let writer = match labels[marks::RELAY].as_str() {
            Some(pod) if labels[marks::PEERING] == post.suffix() => Writer::Relay {
                pod: pod.into(),
                content: Packed::new(&content(&object["ports"], endpoints, doors)),
                doors: serde_json::from_str(doors.text()).unwrap_or_default(),
                leads_somewhere: endpoints.items().iter().any(|it| it["conditions"]["serving"] == true),
            },
            _ if labels[MANAGER] == "endpointslice-controller.k8s.io" => {
                Writer::Controller(Member::all(object).collect())
            }
            _ => return None,
        };
        Some(Self { service: meta.key.sibling(labels[SERVICE_NAME].as_str()?), meta, writer })
    }

    /// Those that it publishes, if it is this relay's.
    pub fn doors_of(&self, post: &Post) -> &[(u16, Door)] {
        match &self.writer {
            Writer::Relay { pod, doors, .. } if *pod == post.pod => doors,
            _ => &[],
        }
    }
}

cached!(Twin, Service, Slice);

/// The part of a slice that a relay decides on, as a patch.
pub fn content(ports: &Value, endpoints: &Value, doors: &Value) -> Value {
    json!({"ports": ports.items(), "endpoints": endpoints.items(), "metadata": {"annotations": {marks::DOORS: doors}}})
}
