//! The Service in each place that leads to home's API server.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use super::service::SERVICE_NAME;
use crate::api::Kind;
use crate::engine::Flow;
use crate::json::Json;
use crate::object::{HomeNamespace, Key, Original};
use crate::world::{ReflectionId, World};
use crate::{Config, tenant};

pub const BRIDGE: &str = "holdfast-home-api";

/// The Service, and the slice, in which an API server publishes its own addresses.
pub fn home_endpoints() -> Key {
    Key::new("default", "kubernetes")
}

/// What a namespace's bridge stands for. Namespaces that share a place share one.
pub fn of(config: &Config, namespace: &Arc<str>) -> Key {
    Key::new(if config.is_single() { home_endpoints().namespace } else { namespace.clone() }, BRIDGE)
}

pub fn is(id: &ReflectionId) -> bool {
    has_name(id.kind, &id.home)
}

pub fn has_name(kind: Kind, key: &Key) -> bool {
    matches!(kind, Kind::Service | Kind::EndpointSlice) && *key.name == *BRIDGE
}

/// Whether neither home nor the operator has said where home's API server is.
pub fn leads_nowhere(world: &World) -> bool {
    let known = world.mirror(Kind::EndpointSlice).and_then(|slices| slices.originals.loaded()).is_ok();
    known && !world.config.tenant && world.config.network.home_api.is_none() && endpoints(world).is_none()
}

pub fn is_needed(world: &World, kind: Kind) -> bool {
    if world.config.tenant {
        return kind == Kind::Service;
    }
    matches!(kind, Kind::Service | Kind::EndpointSlice) && endpoints(world).is_some()
}

/// Nothing if the operator gave a host name, which twins resolve for themselves.
fn endpoints(world: &World) -> Option<Value> {
    let Some((host, port)) = &world.config.network.home_api else {
        return Some(
            world
                .mirrors
                .get(&Kind::EndpointSlice)?
                .originals
                .last_known(&home_endpoints())?
                .content
                .unpack(),
        );
    };
    Some(json!({
        "addressType": if host.parse::<IpAddr>().ok()?.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": [{"addresses": [host], "conditions": {"ready": true}}],
        "ports": [{"name": "https", "port": port, "protocol": "TCP"}],
    }))
}

pub fn namespace<'a>(world: &'a World, id: &ReflectionId) -> Flow<Option<&'a Arc<HomeNamespace>>> {
    world.namespaces.get(&Key::global(id.home.namespace.clone())).known()
}

/// No such object is at home, so its namespace stands in for it.
pub fn original(world: &World, id: &ReflectionId) -> Flow<Option<Arc<Original>>> {
    world.mirror(Kind::EndpointSlice)?.originals.loaded()?;
    // A tenant's API server is a pod beside its twins, so the host can find it by itself.
    let endpoints = if world.config.tenant {
        (id.kind == Kind::Service).then_some(Value::Null)
    } else {
        endpoints(world)
    };
    let Some((namespace, endpoints)) = namespace(world, id)?.zip(endpoints) else { return Ok(None) };
    let (mut passed_on, mut content) = (json!({}), endpoints);
    if world.config.tenant {
        let port = json!({"name": "https", "port": 443, "targetPort": tenant::API_PORT});
        content = json!({"spec": {"ports": [port], "selector": tenant::control_plane(&world.config.node)}});
    } else if id.kind == Kind::Service {
        content = json!({"spec": {"ports": [{"name": "https", "port": 443}]}});
    } else {
        passed_on.slot("labels").set(SERVICE_NAME, BRIDGE);
    }
    Ok(Some(Arc::new(Original::standing_in(&namespace.meta, &passed_on, &content))))
}
