//! Making a twin, once all that it needs is on the remote.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::Value;

use super::{placeholders, subjects};
use crate::admission::Reserver;
use crate::api::{Json, Key, Kind, Record, Request, Side};
use crate::config::Relayed;
use crate::engine::{Flow, Halt, Note};
use crate::model::{HomePod, OnCluster, Supply, Twin};
use crate::naming::{DNS_SERVICE, free_twin_name, how_to_peer, misplaced};
use crate::pod::{Life, SETTLING};
use crate::spec::{REQUIRED, aversions, beyond};
use crate::supply::{aliases, devices, egress, namespaces, reflection, storage};
use crate::translate;
use crate::translate::{PlaceOf, Surroundings};

pub fn start(
    world: &OnCluster,
    life: &mut Life,
    record: &Record,
    leftovers: &[Arc<Twin>],
    name_taken: bool,
) -> Flow {
    life.make_way(record, leftovers, |_| None)?;
    let key = &life.pod.meta.key;
    let name = free_twin_name(&world.config.remote_name(key), |name| {
        leftovers.iter().any(|twin| *twin.meta.key.name == *name)
    });
    life.places_known()?;
    let allowed = world.may_place(&key.namespace, &record.namespace)
        && world.place_of_data(life.pod).is_none_or(|data| data == record.namespace);
    if !allowed || name != record.name {
        let namespace = if allowed { record.namespace.clone() } else { life.new_place()?.namespace };
        return life.record(Record { namespace, name, ..record.clone() });
    }
    await_dependencies(world, life)?;
    if !world.is_open(&key.namespace, &record.namespace) {
        return life.wait_quietly("NotOffloaded", misplaced(&record.namespace));
    }
    let place_of = |namespace: &Arc<str>| world.place(namespace);
    let around = surroundings(world, life, &record.namespace, &place_of)?;

    if let Some(why) = devices::obstacle(life.turn, life.pod, &record.namespace)? {
        return life.wait_quietly("AwaitingDependency", why);
    }
    placeholders::keep_devices(world, life.turn, life.pod)?;

    let place = record.place();
    if name_taken {
        life.state("NameTaken", format!("the remote has a pod {place} that is not this pod's twin"))?;
    } else if let Some(trouble) = life.turn.trouble() {
        life.state("RemoteRefused", trouble)?;
    } else {
        life.show(&life.status(), None, None)?;
    }
    let mut twin = translate::twin(world.config, life.pod, record, around, world.time(life.turn));
    egress::label(world, life.pod, &mut twin)?;
    namespaces::reassign(world, life.turn, (&key.namespace, &record.namespace), twin.slot("spec"))?;
    let remade = || Note::normal(Kind::Pod, &life.pod.meta, "TwinRemade", format!("made twin {place} again"));
    let note = (record.losses > 0).then(remade);
    let create = Request::create(Side::Remote, Kind::Pod, &place, twin);
    // A quota may have no room for both.
    if life.turn.refusal(&create).is_some() {
        placeholders::give_up(world.cluster, life.turn, life.pod)?;
    }
    life.turn.write(create, note)
}

fn await_dependencies(world: &OnCluster, life: &mut Life) -> Flow {
    let needs = [None].into_iter().chain(life.pod.needs.iter().map(Some));
    let (mut pending, mut obstacle) = (false, None);
    for (dependency, need) in subjects::dependencies(life.pod).zip(needs) {
        match (world.supply(&dependency), need) {
            (Some(Supply::Ready), _) => {}
            (Some(Supply::Blocked(_)), Some(need)) if need.ephemeral => {}
            (Some(Supply::Missing { kept }), Some(need)) if need.optional || (*kept && life.pod.started) => {}
            (Some(Supply::Missing { .. }), Some(need)) => {
                obstacle = obstacle.or(Some(need.source.missing(&need.name)));
            }
            (Some(Supply::Blocked(why)), _) => obstacle = obstacle.or(Some(why.clone())),
            _ => pending = true,
        }
    }
    match obstacle {
        // Which obstacle comes first is settled only when all are known.
        Some(why) if !pending || life.turn.held_for(&"pending", 5 * SETTLING) => {
            life.wait_quietly("AwaitingDependency", why)
        }
        None if !pending => Ok(()),
        _ => Err(Halt::Wait),
    }
}

fn surroundings<'a>(
    world: &OnCluster,
    life: &mut Life,
    place: &Arc<str>,
    place_of: PlaceOf<'a>,
) -> Flow<Surroundings<'a>> {
    let pod = life.pod;
    let obstacle = reflection::obstacle(world, pod, place)?;
    let claims = obstacle.map_or_else(|| storage::claims_of(world, pod, place), |why| Ok(Err(why)))?;
    Ok(Surroundings {
        claims: claims.or_else(|why| life.wait_quietly("AwaitingDependency", why))?,
        place: world.uid_of(place)?.clone(),
        is_reserved: world.cluster.has_room_for(pod),
        node_terms: node_terms(world, pod)?,
        name_server: name_server(world).or_else(|why| life.wait_quietly("AwaitingDependency", why))?,
        aliases: aliases::aliases(world, pod, place)?,
        overrides_hostname: can_override(world),
        has_partial_names: world.has_partial_names(),
        place_of,
    })
}

/// What a twin requires of the remote's nodes, and what it prefers.
fn node_terms(world: &OnCluster, pod: &HomePod) -> Flow<(Vec<Value>, Vec<Value>)> {
    let (config, spec) = (world.config, pod.spec.unpack());
    if pod.pool.is_none() && (config.tenant || spec["affinity"]["nodeAffinity"][REQUIRED].is_null()) {
        return Ok(Default::default());
    }
    let parent = &world.node.get()?.ok_or(Halt::Wait)?.whole;
    let Some(pool) = &pod.pool else {
        let terms = beyond(&spec, &config.node, parent["metadata"]["labels"].clone(), true);
        return Ok((aversions(terms.unwrap_or_default()), Vec::new()));
    };
    let pool = world.node.pools.get(&Key::global(pool.clone())).known()?.ok_or(Halt::Wait)?;
    Ok((pool.required_by(config, &spec, parent), pool.terms(config)))
}

/// Whether every remote node is known to honour `hostnameOverride`, which is on from Kubernetes 1.35.
fn can_override(world: &OnCluster) -> bool {
    let minor = |version: &str| version.split('.').nth(1)?.parse::<u32>().ok();
    let offers = world.cluster.nodes.values().filter_map(|node| node.open());
    offers.map(|offer| minor(&offer.version)).min().flatten() >= Some(35)
}

/// The name server of a new twin, or why it must wait. It keeps that for life.
fn name_server(world: &OnCluster) -> Result<Option<IpAddr>, String> {
    let network = &world.config.network;
    let Some(Relayed { relay_namespace, .. }) = network.relayed.as_ref().filter(|_| network.dns.is_none())
    else {
        return Ok(network.dns);
    };
    let resolvers = &world.cluster.resolvers;
    let address = resolvers.loaded().ok().and_then(|()| resolvers.values().next()?.address);
    address.map(Some).ok_or_else(|| {
        format!(
            "the twins' name server, Service {relay_namespace}/{DNS_SERVICE}, is not to be seen on the remote; \
             run {}, or have the remote's owner upgrade their half", how_to_peer(&world.config.node)
        )
    })
}
