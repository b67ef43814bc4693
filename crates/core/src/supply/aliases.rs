//! The host aliases by which a twin finds home's Services without a name server of ours.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Json, Key, Kind};
use crate::config::Config;
use crate::engine::Flow;
use crate::model::{HomePod, OnCluster, Reflected, ReflectionId, Twin};
use crate::naming::{BRIDGE, home_endpoints};
use crate::translate::identity;

/// Keeps a twin small in a namespace of very many Services.
const MOST_ALIASES: usize = 100;

/// `bare` adds the name alone, which the remote's search path would not find.
fn alias(config: &Config, copy: &Reflected, home: &Key, bare: bool) -> Option<Value> {
    let short = format!("{}.{}", home.name, home.namespace);
    let mut names = vec![format!("{short}.svc.{}", config.network.domain), format!("{short}.svc"), short];
    names.extend(bare.then(|| home.name.to_string()));
    Some(json!({"ip": copy.cluster_ip.as_ref()?, "hostnames": names}))
}

/// The host aliases of a twin in `place`: home's API server, then the Services that it may be expected to call.
pub fn aliases(world: &OnCluster, pod: &HomePod, place: &Arc<str>) -> Flow<Vec<Value>> {
    let (config, services, own) =
        (world.config, world.cluster.reflected(Kind::Service)?, &pod.meta.key.namespace);
    let bridge = world.copy_of(&ReflectionId::bridge(config, Kind::Service, own, place))?;
    let bridge = bridge.filter(|_| !identity::wants_remote_api(pod));
    let api = bridge.and_then(|bridge| alias(config, bridge, &home_endpoints(), false));
    let homes = [(own, place)].into_iter().chain(world.cluster.offered().filter(|(other, _)| *other != own));
    let copies = homes.take_while(|_| world.has_partial_names()).flat_map(|(home, place)| {
        services
            .in_namespace(place)
            .filter(move |copy| copy.owner.home.namespace == *home && *copy.owner.home.name != *BRIDGE)
    });
    let others = copies.filter_map(|copy| {
        alias(config, copy, &copy.owner.home, config.is_single() && copy.owner.home.namespace == *own)
    });
    Ok(api.into_iter().chain(others.take(MOST_ALIASES)).collect())
}

/// The address to which twins' aliases still lead for a Service that has no copy. Its next copy takes it again.
pub fn aliased_address(world: &OnCluster, id: &ReflectionId) -> Option<String> {
    let is_api = *id.home.name == *BRIDGE;
    let home = if is_api { home_endpoints() } else { id.home.clone() };
    let short = format!("{}.{}", home.name, home.namespace);
    let is_shared = !is_api && world.mapping(&home.namespace).is_some_and(|it| it.offered.is_some());
    let further = is_shared.then(|| world.remote.twins.values()).into_iter().flatten();
    let address = |twin: &Arc<Twin>| twin.aliased.as_ref()?.unpack()[&short].as_str().map(Into::into);
    let twins = world.remote.twins.in_namespace(&id.place).chain(further);
    twins.filter(|twin| twin.is_viable()).find_map(address)
}

/// A name that leads this twin to an address which its Service no longer has. Aliases cannot be changed.
pub fn stale_alias(world: &OnCluster, twin: &Twin) -> Option<String> {
    let (aliased, services) = (twin.aliased.as_ref()?.unpack(), world.cluster.reflected(Kind::Service).ok()?);
    services.loaded().and(world.policies_loaded()).ok()?;
    let (kind, own) = (Kind::Service, &twin.owner.home.namespace);
    let bridge = ReflectionId::bridge(world.config, kind, own, &twin.meta.key.namespace);
    let is_current = |short: &str, address: &Value| {
        let (name, namespace) = short.split_once('.').unwrap_or_default();
        let home = Key::new(namespace, name);
        let has_it = |id: &ReflectionId| {
            world
                .copy_of(id)
                .ok()
                .flatten()
                .is_some_and(|copy| copy.cluster_ip.as_deref() == address.as_str())
        };
        let has_it_in = |place| has_it(&ReflectionId { kind, home: home.clone(), place });
        (home == home_endpoints() && has_it(&bridge))
            || world.places_for(&home.namespace).into_iter().any(has_it_in)
    };
    aliased.entries().find(|(short, address)| !is_current(short, address)).map(|(short, _)| short.clone())
}
