//! The pods and the Service that carry the pod network's traffic.

use std::net::IpAddr;

use serde_json::Value;

use crate::api::{Json, Meta, Query, holds, marks};
use crate::config::Config;
use crate::engine::cached;
use crate::naming::installed::COMPONENT;

/// A gateway's pod, or a relay's.
#[derive(Clone, Debug, Hash)]
pub struct Carrier {
    pub meta: Meta,
    pub address: Option<IpAddr>,
    /// Whether it takes new connections.
    pub serves: bool,
}

impl Carrier {
    pub fn read(pod: &Value) -> Self {
        let (meta, address) = (Meta::read(pod), pod["status"]["podIP"].text().parse().ok());
        Self { serves: holds(pod, "Ready") && !meta.terminating, address, meta }
    }

    pub fn gateways(config: &Config) -> Query {
        Query::default().label(marks::PEERING, &config.node).label(COMPONENT, &"gateway".into())
    }
}

#[derive(Clone, Debug, Hash)]
pub struct ClusterIp {
    pub meta: Meta,
    pub address: Option<IpAddr>,
}

impl ClusterIp {
    pub fn read(service: &Value) -> Self {
        Self { meta: Meta::read(service), address: service["spec"]["clusterIP"].text().parse().ok() }
    }
}

cached!(Carrier, ClusterIp);

pub fn is_available(deployment: &Value) -> bool {
    deployment["status"]["availableReplicas"].as_u64().is_some_and(|ready| ready > 0)
}
