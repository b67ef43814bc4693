//! How a twin resolves the names that it would have used at home.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use super::identity;
use crate::api::Kind;
use crate::engine::Flow;
use crate::json::{Json, Packed};
use crate::object::{HomePod, Key, Reflected, Twin};
use crate::reflection::{BRIDGE, bridge_of, home_endpoints};
use crate::world::{ReflectionId, World};
use crate::{Config, names};

/// Keeps a twin small in a namespace of very many Services.
const MOST_ALIASES: usize = 100;
const MOST_NAMESERVERS: usize = 3;

/// Whether the remote's DNS, under names of its own, is all that twins have.
pub fn is_partial(config: &Config) -> bool {
    names::differ(config) && !config.network.has_resolver()
}

fn uses_cluster_dns(spec: &Value) -> bool {
    match spec["dnsPolicy"].text() {
        "" | "ClusterFirst" => spec["hostNetwork"] != true,
        policy => policy == "ClusterFirstWithHostNet",
    }
}

pub fn use_dns(config: &Config, server: Option<IpAddr>, namespace: &str, spec: &mut Value) {
    let Some(server) = server.filter(|_| uses_cluster_dns(spec)) else { return };
    let (domain, own) = (&config.network.domain, spec.remove("dnsConfig"));
    let first = |ours: Vec<String>, field: &str| {
        let theirs =
            own[field].items().iter().map(|item| item.text().to_owned()).filter(|item| !ours.contains(item));
        ours.iter().cloned().chain(theirs).collect::<Vec<String>>()
    };
    let mut servers = first(vec![server.to_string()], "nameservers");
    servers.truncate(MOST_NAMESERVERS);
    let searches =
        first(vec![format!("{namespace}.svc.{domain}"), format!("svc.{domain}"), domain.clone()], "searches");
    let mut dns = json!({"nameservers": servers, "searches": searches});
    dns.append(
        "options",
        own["options"].item("name", "ndots").is_null().then(|| json!({"name": "ndots", "value": "5"})),
    );
    dns.append("options", own["options"].items().iter().cloned());
    spec.set("dnsConfig", dns);
    spec.set("dnsPolicy", "None");
}

/// `bare` adds the name alone, which the remote's search path would not find.
fn alias(config: &Config, copy: &Reflected, home: &Key, bare: bool) -> Option<Value> {
    let short = format!("{}.{}", home.name, home.namespace);
    let mut names = vec![format!("{short}.svc.{}", config.network.domain), format!("{short}.svc"), short];
    names.extend(bare.then(|| home.name.to_string()));
    Some(json!({"ip": copy.cluster_ip.as_ref()?, "hostnames": names}))
}

/// Whether [`aliases`] could have made this one.
pub fn is_alias(alias: &Value) -> bool {
    matches!(alias["hostnames"].items().len(), 3 | 4)
        && alias["hostnames"][1] == format!("{}.svc", alias["hostnames"][2].text())
}

fn service_copy<'a>(world: &'a World, home: Key, place: &Arc<str>) -> Flow<Option<&'a Arc<Reflected>>> {
    let id = ReflectionId { kind: Kind::Service, home, place: place.clone() };
    world.mirror(Kind::Service)?.copies.get(&id.remote(&world.config)).known()
}

/// The host aliases of a twin in `place`: home's API server, then the Services that it may be expected to call.
pub fn aliases(world: &World, pod: &HomePod, place: &Arc<str>) -> Flow<Vec<Value>> {
    let (config, services, own) =
        (&world.config, &world.mirror(Kind::Service)?.copies, &pod.meta.key.namespace);
    let bridge =
        service_copy(world, bridge_of(config, own), place)?.filter(|_| !identity::wants_remote_api(pod));
    let api = bridge.and_then(|bridge| alias(config, bridge, &home_endpoints(), false));
    let homes = [(own, place)].into_iter().chain(world.offered.iter().filter(|(other, _)| *other != own));
    let copies = homes.filter(|_| is_partial(config)).flat_map(|(home, place)| {
        services
            .in_namespace(place)
            .filter(move |copy| copy.owner.home.namespace == *home && *copy.owner.home.name != *BRIDGE)
    });
    let others = copies.filter_map(|copy| {
        alias(config, copy, &copy.owner.home, config.is_single() && copy.owner.home.namespace == *own)
    });
    Ok(api.into_iter().chain(others.take(MOST_ALIASES)).collect())
}

/// The addresses and short names in a twin's aliases, if it has any.
pub fn aliased(spec: &Value) -> Option<Packed> {
    let ours = spec["hostAliases"].items().iter().filter(|alias| is_alias(alias));
    let pairs: Value = ours.map(|alias| (alias["hostnames"][2].text(), alias["ip"].clone())).collect();
    pairs.entries().next().map(|_| Packed::new(&pairs))
}

/// The address to which twins' aliases still lead for a Service that has no copy. Its next copy takes it again.
pub fn aliased_address(world: &World, id: &ReflectionId) -> Option<String> {
    let is_api = *id.home.name == *BRIDGE;
    let home = if is_api { home_endpoints() } else { id.home.clone() };
    let short = format!("{}.{}", home.name, home.namespace);
    let is_shared = !is_api && world.offered.contains_key(&home.namespace);
    let further = world.twins.values().take_while(|_| is_shared);
    let address = |twin: &Arc<Twin>| twin.aliased.as_ref()?.unpack()[&short].as_str().map(Into::into);
    world.twins.in_namespace(&id.place).chain(further).filter(|twin| twin.is_viable()).find_map(address)
}

/// A name that leads this twin to an address which its Service no longer has. Aliases cannot be changed.
pub fn stale_alias(world: &World, twin: &Twin) -> Option<String> {
    let (aliased, services) = (twin.aliased.as_ref()?.unpack(), &world.mirror(Kind::Service).ok()?.copies);
    services.loaded().and(world.policies_loaded()).ok()?;
    let is_current = |short: &str, address: &Value| {
        let (name, namespace) = short.split_once('.').unwrap_or_default();
        let has_it = |home: &Key, place: &Arc<str>| {
            service_copy(world, home.clone(), place)
                .ok()
                .flatten()
                .is_some_and(|copy| copy.cluster_ip.as_deref() == address.as_str())
        };
        let home = Key::new(namespace, name);
        (home == home_endpoints()
            && has_it(&bridge_of(&world.config, &twin.owner.home.namespace), &twin.meta.key.namespace))
            || world.places_for(&home.namespace).any(|place| has_it(&home, &place))
    };
    aliased.entries().find(|(short, address)| !is_current(short, address)).map(|(short, _)| short.clone())
}
