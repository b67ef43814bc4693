//! The Service that tells `holdfast dns` where a namespace's Services are, when the layout does not.
//!
//! The forwarder has no credentials and asks only the remote's DNS. So the signpost is an `ExternalName`,
//! in the one remote namespace that follows from a home namespace's name and is always ours to make.

use std::sync::Arc;

use serde_json::json;

use super::bridge::{self, BRIDGE};
use crate::Config;
use crate::api::Kind;
use crate::engine::Flow;
use crate::object::{Key, Original};
use crate::placement::Layout;
use crate::world::{ReflectionId, World};

pub const SIGNPOST: &str = "holdfast-place";

pub fn of(config: &Config, namespace: &Arc<str>) -> ReflectionId {
    let (home, place) = (Key::new(namespace.clone(), SIGNPOST), Layout::Suffixed.place(config, namespace));
    ReflectionId { kind: Kind::Service, home, place }
}

pub fn has_name(kind: Kind, key: &Key) -> bool {
    kind == Kind::Service && *key.name == *SIGNPOST
}

/// Whether this namespace needs one, in this place.
pub fn is_needed(world: &World, namespace: &Arc<str>, place: &Arc<str>) -> bool {
    world.config.network.has_resolver()
        && world.moved.contains_key(namespace)
        && of(&world.config, namespace).place == *place
}

/// One that is no longer needed stays as long as its namespace, and names the layout's place.
pub fn original(world: &World, id: &ReflectionId) -> Flow<Option<Arc<Original>>> {
    let (config, name) = (&world.config, &id.home.namespace);
    let place = world.moved_to(name)?.cloned().unwrap_or_else(|| config.layout.place(config, name));
    let target = format!("{BRIDGE}.{place}.svc.{}", config.network.remote_domain);
    let content = json!({"spec": {"type": "ExternalName", "externalName": target}});
    let namespace = bridge::namespace(world, id)?.filter(|_| of(config, name) == *id);
    Ok(namespace.map(|namespace| Arc::new(Original::standing_in(&namespace.meta, &json!({}), &content))))
}
