//! The Service in each place that leads to home's API server.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Json, Key, Kind};
use crate::engine::{Cache, Flow};
use crate::model::{HomeNamespace, OnCluster, Original, ReflectionId};
use crate::naming::{BRIDGE, SERVICE_NAME, home_endpoints, tenants};

/// Whether neither home nor the operator has said where home's API server is.
pub fn leads_nowhere(world: &OnCluster) -> bool {
    let known = world.home.originals(Kind::EndpointSlice).and_then(Cache::loaded).is_ok();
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
        return Some(
            world.home.originals(Kind::EndpointSlice).ok()?.last_known(&home_endpoints())?.content.unpack(),
        );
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
    world.home.originals(Kind::EndpointSlice)?.loaded()?;
    // A tenant's API server is a pod beside its twins, so the host can find it by itself.
    let endpoints = if world.config.tenant {
        (id.kind == Kind::Service).then_some(Value::Null)
    } else {
        endpoints(world)
    };
    let Some((namespace, endpoints)) = namespace(world, id)?.zip(endpoints) else { return Ok(None) };
    let (mut passed_on, mut content) = (json!({}), endpoints);
    if world.config.tenant {
        let port = json!({"name": "https", "port": 443, "targetPort": tenants::API_PORT});
        content = json!({"spec": {"ports": [port], "selector": tenants::control_plane(&world.config.node)}});
    } else if id.kind == Kind::Service {
        content = json!({"spec": {"ports": [{"name": "https", "port": 443}]}});
    } else {
        passed_on.slot("labels").set(SERVICE_NAME, BRIDGE);
    }
    Ok(Some(Arc::new(Original::standing_in(&namespace.meta, &passed_on, &content))))
}
