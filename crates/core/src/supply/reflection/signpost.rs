//! The Service that tells `holdfast dns` where a namespace's Services are, when the layout does not.
//!
//! The forwarder has no credentials and asks only the remote's DNS. So the signpost is an `ExternalName`,
//! in the one remote namespace that follows from a home namespace's name and is always ours to make.

use std::sync::Arc;

use serde_json::json;

use super::bridge;
use crate::config::Layout;
use crate::engine::Flow;
use crate::model::{OnCluster, Original, ReflectionId};
use crate::naming::BRIDGE;

/// Whether this namespace needs one, in this place.
pub fn is_needed(world: &OnCluster, namespace: &Arc<str>, place: &Arc<str>) -> bool {
    world.mapping(namespace).is_some_and(|mapping| mapping.signpost.as_ref() == Some(place))
}

/// One that is no longer needed stays as long as its namespace, and names the layout's place.
pub fn original(world: &OnCluster, id: &ReflectionId) -> Flow<Option<Arc<Original>>> {
    let (config, name) = (world.config, &id.home.namespace);
    let place = world.moved_to(name)?.cloned().unwrap_or_else(|| config.place(name));
    let target = format!("{BRIDGE}.{place}.svc.{}", config.network.remote_domain);
    let content = json!({"spec": {"type": "ExternalName", "externalName": target}});
    let namespace =
        bridge::namespace(world, id)?.filter(|_| Layout::Suffixed.place(config, name) == id.place);
    Ok(namespace.map(|namespace| Arc::new(Original::standing_in(&namespace.meta, &json!({}), &content))))
}
