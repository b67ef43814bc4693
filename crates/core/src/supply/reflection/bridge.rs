//! The Service in each place that leads to home's API server.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Json, Key, Kind};
use crate::engine::Flow;
use crate::model::{HomeNamespace, OnCluster, Original, ReflectionId};
use crate::naming::{BRIDGE, SERVICE_NAME, home_endpoints, tenants};

/// Whether neither home nor the operator has said where home's API server is.
pub fn leads_nowhere(world: &OnCluster) -> bool {
    let known = world.home.known_originals(Kind::EndpointSlice).is_ok();
    known && !world.config.tenant && world.config.network.home_api.is_none() && endpoints(world).is_none()
}

pub fn is_needed(world: &OnCluster, kind: Kind) -> bool {
    if world.config.tenant {
        return kind == Kind::Service;
    }
    matches!(kind, Kind::Service | Kind::EndpointSlice) && endpoints(world).is_some()
}

/// Nothing if the operator gave a host name, which twins resolve for themselves.
fn endpoints(world: &OnCluster) -> Option<Value> {
    let Some((host, port)) = &world.config.network.home_api else {
        return Some(world.home.original(Kind::EndpointSlice, &home_endpoints())?.content.unpack());
    };
    Some(json!({
        "addressType": if host.parse::<IpAddr>().ok()?.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": [{"addresses": [host], "conditions": {"ready": true}}],
        "ports": [{"name": "https", "port": port, "protocol": "TCP"}],
    }))
}

pub fn namespace<'a>(world: &'a OnCluster, id: &ReflectionId) -> Flow<Option<&'a Arc<HomeNamespace>>> {
    world.home.namespaces.get(&Key::global(id.home.namespace.clone())).known()
}

/// No such object is at home, so its namespace stands in for it.
pub fn original(world: &OnCluster, id: &ReflectionId) -> Flow<Option<Arc<Original>>> {
    world.home.known_originals(Kind::EndpointSlice)?;
    let (tenant, mut passed_on) = (world.config.tenant, json!({}));
    let content = match id.kind {
        // A tenant's API server is a pod beside its twins, so the host can find it by itself.
        Kind::Service if tenant => {
            let port = json!({"name": "https", "port": 443, "targetPort": tenants::API_PORT});
            Some(json!({"spec": {"ports": [port], "selector": tenants::control_plane(&world.config.node)}}))
        }
        _ if tenant => None,
        Kind::Service => {
            endpoints(world).map(|_| json!({"spec": {"ports": [{"name": "https", "port": 443}]}}))
        }
        _ => {
            passed_on.slot("labels").set(SERVICE_NAME, BRIDGE);
            endpoints(world)
        }
    };
    let both = namespace(world, id)?.zip(content);
    Ok(both.map(|(namespace, content)| Original::standing_in(&namespace.meta, &passed_on, &content).into()))
}
