//! Claims. A home claim of a virtual class gets a volume at home, which records a claim on the remote.
//!
//! A twin is made only for the recorded claim, so data is never silently replaced by an empty disk.

mod progress;
mod requests;
pub mod snapshots;
mod sources;
pub mod volumes;

use std::sync::Arc;
use std::time::Duration;

pub use progress::obstacle;
use serde_json::{Value, json};

use volumes::{class_of, refusal};

use super::store;
use crate::api::{Json, Key, Kind, Meta, Query, Request, Side, Start, is_terminating, marks, short_hash};
use crate::config::Config;
use crate::engine::{Flow, Halt, Note, Turn, Watcher};
use crate::model::{Claim, Dependency, HomePod, OnCluster, Owner, StorageClass, Supply, Volume, World};
use crate::naming::pools;
use crate::naming::{how_to_move, misplaced, with_suffix};
use crate::proof::Proof;
use crate::spec::claim_of;
use crate::translate::Claims;

/// No watch of ours covers an adopted claim.
const LOOK_AGAIN: Duration = Duration::from_secs(30);
const ACCESS_MODES: &str = "remoteAccessModes";
/// The fields of a claim that name something at home which the remote cannot use.
const HOME_FIELDS: [&str; 2] = ["selector", "volumeAttributesClassName"];

/// Adds the watches at home that claims need.
pub fn watch(config: &Config, home: Watcher) -> Watcher {
    home.watching(Kind::Claim, "", Query::default(), Start::List)
        .watching_for(&config.node, Kind::Volume, "", Query::default().label(marks::NODE, &config.node))
        .watching(Kind::StorageClass, "", Query::default(), Start::List)
}

/// The claim that a volume is for, unless that has gone.
fn holder_of<'a>(world: &World<'a>, volume: &Volume) -> Option<&'a Arc<Claim>> {
    world.home.claims.last_known(&volume.holder.0).filter(|claim| claim.meta.uid == volume.holder.1)
}

/// Whether a claim stays Pending, and its pod off the node, until the remote has been asked for this volume.
pub fn is_awaited(world: &World, volume: &Volume) -> bool {
    volume.is_withheld()
        && world.link().id.as_ref() == Some(&volume.remote)
        && holder_of(world, volume).is_some_and(|claim| !claim.meta.terminating)
        && world.node.standing().is_some_and(|node| node.unpeering.is_none())
}

/// Whether the remote claim is needed now, and its namespace is ready for it.
fn is_due(world: &OnCluster, volume: &Volume) -> bool {
    let holder = &volume.holder.0;
    (world.node.mounting(holder).next().is_some() || is_awaited(world, volume))
        && world.is_open(&holder.namespace, &volume.place.namespace)
}

/// Gives a home claim its volume, and then keeps it and its remote claim in step.
pub fn tend(world: &OnCluster, turn: &mut Turn, key: &Key) -> Flow {
    let Some(claim) = world.home.claims.get(key).known()?.filter(|claim| !claim.meta.terminating) else {
        return Ok(());
    };
    match world.node.volumes.get(&claim.volume_name()).known()? {
        Some(volume) if volume.holder.1 == claim.meta.uid && !volume.handed_over => {
            progress::decide(world, turn, claim, volume)
        }
        None if claim.volume.is_none() || (claim.is_cloned && world.config.tenant) => {
            provision(world, turn, claim)
        }
        _ => Ok(()),
    }
}

/// Makes the volume, once a pod on this node needs it.
fn provision(world: &OnCluster, turn: &mut Turn, claim: &Claim) -> Flow {
    let config = world.config;
    let Some((class, refused)) = volumes::wanted(world, turn, claim)? else { return Ok(()) };
    let place = match refused {
        Some(why) => Err(why),
        None => choose_place(world, turn, claim)?,
    };
    let source =
        place.as_ref().ok().map(|place| sources::of(world, turn, claim, &place.namespace)).transpose()?;
    let place = place.and_then(|place| Ok((place, source.unwrap_or(Ok(None))?)));
    if let Some(why) = place.clone().err().or(turn.trouble()) {
        progress::show(world, turn, claim, Some((progress::Lack::ProvisioningFailed, &why)))?;
    }
    let (place, source) = place.map_err(|_| Halt::Wait)?;
    let mut csi = json!({"driver": marks::PROVISIONER, "volumeHandle": place.to_string()});
    if let Some(modes) = &claim.remote_modes {
        csi.slot("volumeAttributes").set(ACCESS_MODES, &**modes);
    }
    if let Some(source) = source {
        csi.slot("volumeAttributes").set(sources::ATTRIBUTE, source);
    }
    let remote_class = claim.remote_class.as_deref().or(class.remote_class.as_deref());
    if let Some(remote_class) = remote_class.or(config.remote.storage_class.as_deref()) {
        csi.slot("volumeAttributes").set(StorageClass::PARAMETER, remote_class);
    }
    let mut volume = volumes::body(world, claim, &class, csi, Volume::WITHHELD)?;
    volume.slot("metadata").slot("annotations").set(marks::ADOPTS, claim.adopts.as_deref());
    let message = format!("its data goes in the remote's claim {place}");
    let note = Note::normal(Kind::Claim, &claim.meta, "Provisioning", message);
    turn.write(Request::create(Side::Home, Kind::Volume, &claim.volume_name(), volume), Some(note))
}

/// The remote claim that is to hold a new claim's data, or what is in the way.
fn choose_place(world: &OnCluster, turn: &mut Turn, claim: &Claim) -> Flow<Result<Key, String>> {
    let key = &claim.meta.key;
    world.policies_loaded().and(world.remote.places.loaded())?;
    let namespace = world.place(&key.namespace);
    let named = |name: &Arc<str>| Key::new(namespace.clone(), name.clone());
    let holder = |place: &Key| world.node.volumes_at(place).next();
    if let Some(other) = claim.adopts.as_ref().and_then(|name| holder(&named(name))) {
        return Ok(Err(format!("volume {} has the remote's claim {} already", other.meta.key, other.place)));
    }
    if !world.may_place(&key.namespace, &namespace) {
        return Ok(Err(misplaced(&namespace)));
    }
    if let Some(name) = &claim.adopts {
        return Ok(Ok(named(name)));
    }
    // A StatefulSet finds its claims by name, so it can be handed over only if they keep theirs.
    let key = &claim.replaces.clone().map_or(key.clone(), |name| key.sibling(name));
    let has_ordinal = key.name.rsplit_once('-').is_some_and(|(_, ordinal)| ordinal.parse::<u32>().is_ok());
    let plain = named(&world.config.remote_name(key));
    if has_ordinal && plain.name == key.name && holder(&plain).is_none() {
        world.remote_id()?;
        let visible = world.cluster.claims.covers(&namespace);
        if !visible || turn.read(Request::get(Side::Remote, Kind::Claim, &plain))?.is_none() {
            return Ok(Ok(plain));
        }
    }
    // A claim that is made again under the same name must not find the data of the one before.
    Ok(Ok(named(&with_suffix(&plain.name, &short_hash(&claim.meta.uid), 253).into())))
}

/// Uses a claim that was there before. It is never written to, and its owner must have lent it.
fn adopt(world: &OnCluster, turn: &mut Turn, volume: &Volume) -> Flow<Supply> {
    let (place, holder) = (&volume.place, &volume.holder.0);
    if !is_due(world, volume) {
        return Ok(Supply::Unused);
    }
    turn.wake_at(turn.now + LOOK_AGAIN);
    let found = turn.read(Request::get(Side::Remote, Kind::Claim, place))?;
    let Some(claim) = found.filter(|claim| !is_terminating(claim)) else {
        return Ok(Supply::Blocked(format!("the remote has no claim {place} to adopt")));
    };
    let in_our_namespace =
        world.remote.owned(world.config, &holder.namespace).any(|owned| *owned == place.namespace);
    if !in_our_namespace && claim["metadata"]["labels"][marks::NODE] != *world.config.node {
        let label = format!("{}={}", marks::NODE, world.config.node);
        return Ok(Supply::Blocked(format!(
            "the remote's claim {place} is not ours; its owner can lend it with the label {label}"
        )));
    }
    if Owner::read(&claim).is_some_and(|owner| owner.hashed && !owner.is(world.config)) {
        return Ok(Supply::Blocked(format!("the remote's claim {place} is another home's")));
    }
    let uid = Meta::read(&claim).uid;
    match &volume.claim_uid {
        None => record(turn, volume, &uid),
        Some(recorded) if *recorded == uid => Ok(Supply::Ready),
        Some(_) => Ok(lost(volume)),
    }
}

fn record(turn: &mut Turn, volume: &Volume, claim_uid: &str) -> Flow<Supply> {
    turn.write(Request::annotate(Side::Home, Kind::Volume, &volume.meta, marks::CLAIM_UID, claim_uid), None)
}

fn lost(volume: &Volume) -> Supply {
    let Volume { place, meta, .. } = volume;
    Supply::Blocked(format!(
        "the remote's claim {place}, which held the data, is gone; to go on without it, run `kubectl annotate pv {} {}-`",
        meta.key,
        marks::CLAIM_UID
    ))
}

/// Makes, records and in the end removes the remote claim of one volume.
pub fn decide(world: &OnCluster, turn: &mut Turn, name: &Arc<str>) -> Flow<Supply> {
    let remote = world.remote_id()?;
    world.cluster.claims.loaded_in("")?;
    let Some(volume) = world.node.volumes.get(&Key::global(name.clone())).known()? else {
        let is_adopted = |key: &Key| world.node.volumes_at(key).any(|volume| volume.adopted);
        let claims = world.cluster.claims_for(name);
        for found in claims.filter(|claim| !claim.meta.terminating && !is_adopted(&claim.meta.key)) {
            let message = format!(
                "the remote's claim {} has no volume at home; it is kept until you delete it",
                found.meta.key
            );
            turn.warn(Kind::Node, &world.about_node(), "ClaimFound", message);
        }
        return Ok(Supply::Unused);
    };
    let place = &volume.place;
    if volume.remote != *remote {
        return Ok(Supply::Blocked(format!("the data of volume {name} is on cluster {}", volume.remote)));
    }
    if volume.handed_over {
        return Ok(Supply::Blocked(format!("the data of volume {name} was handed over to the remote")));
    }
    world.cluster.claims.loaded_in(&place.namespace)?;
    // Looked up first, so that a spent volume hears when its remote claim has gone.
    let claim = world.cluster.claims.last_known(place).filter(|claim| claim.volume == *name);
    if volume.spent {
        turn.based_on(&volume.meta);
        let Some(proof) = Proof::claim_deleted(world, turn, volume)? else { return Err(Halt::Wait) };
        let note =
            Note::normal(Kind::Volume, &volume.meta, "VolumeDeleted", format!("{place}: {}", proof.reason));
        return turn.write(proof.delete(None), Some(note));
    }
    if volume.adopted {
        return adopt(world, turn, volume);
    }
    match (claim, &volume.claim_uid) {
        (Some(claim), _) if claim.meta.terminating => {
            Ok(Supply::Blocked(format!("the remote's claim {place} is being deleted")))
        }
        (Some(claim), Some(uid)) if claim.meta.uid == *uid => Ok(Supply::Ready),
        (Some(claim), None) => record(turn, volume, &claim.meta.uid),
        (_, Some(_)) => Ok(lost(volume)),
        // A create for an earlier claim of this name has landed since the name was found free.
        (None, None) if world.cluster.claims.last_known(place).is_some() => Ok(Supply::Blocked(format!(
            "the remote's claim {place} was made for an earlier claim of that name; delete it"
        ))),
        (None, None) => create(world, turn, volume),
    }
}

fn create(world: &OnCluster, turn: &mut Turn, volume: &Volume) -> Flow<Supply> {
    world.home.claims.loaded()?;
    let Some(claim) = holder_of(world, volume).filter(|_| is_due(world, volume)) else {
        return Ok(Supply::Unused);
    };
    let body = requests::remote_claim(world.config, claim, volume);
    let request = Request::create(Side::Remote, Kind::Claim, &volume.place, body);
    store::create(world, turn, request, None).map(Supply::Blocked)
}

/// Why a pod that has no node yet could never have its claims on this one.
pub fn out_of_reach(world: &OnCluster, pod: &HomePod) -> Flow<Option<String>> {
    let own = &world.config.node;
    for name in &pod.claims {
        let why = match world.home.claims.get(&pod.meta.key.sibling(name.clone())).known()? {
            None => "does not exist",
            Some(claim) if world.node.volumes.get(&claim.volume_name()).known()?.is_some() => continue,
            Some(claim)
                if claim.volume.is_some()
                    || claim.selected.as_ref().is_some_and(|node| !pools::is_on(own, node)) =>
            {
                &format!("has its data elsewhere; {} brings it here", how_to_move(&claim.meta.key, own))
            }
            Some(claim) => match class_of(world, claim)? {
                Some(class)
                    if !class.is_virtual
                        && (refusal(claim).is_some() || !sources::may_be_here(world, claim)) =>
                {
                    "names something at home"
                }
                Some(class) if class.is_for(own) => continue,
                _ => "has a storage class that is not this node's",
            },
        };
        return Ok(Some(format!("claim {name} {why}")));
    }
    Ok(None)
}

/// The remote claims of a pod whose twin goes to `place`, or what is in the way.
pub fn claims_of(world: &OnCluster, pod: &HomePod, place: &Arc<str>) -> Flow<Result<Claims, String>> {
    let mut claims = Claims::new();
    let spec = if pod.claims.is_empty() { Value::Null } else { pod.spec.unpack() };
    for mount in spec["volumes"].items() {
        let Some(name) = claim_of(&pod.meta.key.name, mount) else { continue };
        let blocked = |why: &str| Ok(Err(format!("claim {name:?} {why}")));
        let Some(claim) = world.home.claims.get(&pod.meta.key.sibling(name.clone())).known()? else {
            return blocked("does not exist at home");
        };
        if !mount["ephemeral"].is_null() && claim.controller.as_ref() != Some(&pod.meta.uid) {
            return blocked("was not made for this pod");
        }
        let bound = claim.volume.clone().map(|name| world.node.volumes.get(&Key::global(name)).known());
        let volume = match bound.transpose()?.flatten().filter(|volume| volume.holder.1 == claim.meta.uid) {
            Some(volume) => volume,
            None if claim.volume.is_none() && class_of(world, claim)?.is_some() => {
                let why = progress::obstacle_of(claim).or_else(|| refusal(claim));
                return why.map_or_else(|| blocked("has no volume yet"), |why| Ok(Err(why)));
            }
            None if claim.volume.is_some() => {
                let command = how_to_move(&claim.meta.key, &world.config.node);
                return blocked(&format!("has its data elsewhere; {command} brings it here"));
            }
            None => {
                return blocked(&format!(
                    "has no volume on this node; use a storage class whose provisioner is {}",
                    marks::PROVISIONER
                ));
            }
        };
        if volume.place.namespace != *place {
            return blocked(&format!(
                "has its data in {}, outside this pod's remote namespace",
                volume.place
            ));
        }
        match world.supply(&Dependency::Volume(volume.meta.key.name.clone())) {
            Some(Supply::Ready) => claims.insert(name, volume.place.name.clone()),
            Some(Supply::Blocked(why)) => return Ok(Err(why.clone())),
            _ => return Err(Halt::Wait),
        };
    }
    Ok(Ok(claims))
}
