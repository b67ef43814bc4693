//! Brings a pod's disks to its machine.
//!
//! The subnet is recorded before the disk is made, and the disk before it is attached, so data is never replaced by
//! an empty disk. Nothing is ever detached from a machine that has power, so no disk has two writers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::claims::gibibytes;
use crate::api::{Json, Key, Kind, Request, Side, marks};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::guest::protocol::{Order, pod_of};
use crate::guest::volumes::Mount;
use crate::model::fleet::{Attachment, Disk, Entry, OnFleet};
use crate::model::{HomePod, Supply, Volume};
use crate::spec::claim_of;

/// No watch covers a disk.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// EC2 has device names for little more.
pub const MOST: usize = 16;

/// By claim. Every pod attaches them in this order, so no two wait for each other.
pub type Volumes<'a> = BTreeMap<Arc<str>, &'a Arc<Volume>>;

/// The pod's volumes, or why it has none.
pub fn volumes<'a>(world: &OnFleet<'a>, pod: &HomePod) -> Flow<Result<Volumes<'a>, String>> {
    let (mut volumes, home, node) = (Volumes::new(), world.world.home, world.world.node);
    let spec = if pod.claims.is_empty() { Default::default() } else { pod.spec.unpack() };
    for mount in spec["volumes"].items() {
        let Some(name) = claim_of(&pod.meta.key.name, mount) else { continue };
        let blocked = |why: &str| Ok(Err(format!("claim {name:?} {why}")));
        let Some(claim) = home.claims.get(&pod.meta.key.sibling(name.clone())).known()? else {
            return blocked("does not exist");
        };
        if !mount["ephemeral"].is_null() && claim.controller.as_ref() != Some(&pod.meta.uid) {
            return blocked("was not made for this pod");
        }
        let is_its = |volume: &&Arc<Volume>| volume.holder.1 == claim.meta.uid;
        let volume = match (&claim.volume, node.volumes.get(&claim.volume_name()).known()?.filter(is_its)) {
            (None, None) => return blocked("is not bound; see its Events"),
            (_, Some(volume)) if volume.remote == *world.remote_id()? => volume,
            _ => return blocked("has its data elsewhere, and a machine can have only this node's disks"),
        };
        if subnet(&volumes).zip(volume.subnet.as_deref()).is_some_and(|(one, other)| one != other) {
            return blocked("has its disk in another subnet than the pod's other claims");
        }
        volumes.insert(name, volume);
    }
    Ok(Ok(volumes))
}

/// Where a machine must be to have them.
pub fn subnet<'a>(volumes: &Volumes<'a>) -> Option<&'a str> {
    volumes.values().find_map(|volume| volume.subnet.as_deref())
}

/// Why a machine for this pod would only be paid for.
pub fn obstacle(world: &OnFleet, pod: &HomePod) -> Flow<Option<String>> {
    let taken = |claim: &Arc<str>| {
        let users = world.node.mounting(&pod.meta.key.sibling(claim.clone())).filter(|user| user.is_placed());
        let first = users
            .min_by_key(|user| (user.twin_uid().is_none(), !user.started, user.created, &user.meta.uid))?;
        (first.meta.uid != pod.meta.uid && pod.twin_uid().is_none()).then(|| {
            format!(
                "pod {} has claim {claim:?}, and a disk serves one machine at a time",
                first.meta.key.name
            )
        })
    };
    Ok(volumes(world, pod)?.map_or_else(Some, |volumes| volumes.keys().find_map(taken)))
}

pub fn decide(world: &OnFleet, turn: &mut Turn, key: &Key) -> Flow<Supply> {
    let pod = world.node.pods.get(key).known()?.filter(|pod| pod.is_placed() && !pod.meta.terminating);
    let Some(pod) = pod else { return Ok(Supply::Unused) };
    // Whoever can edit a pod can edit its record, so the machine's own marks must agree.
    let entry = pod.twin_uid().and_then(|id| world.fleet.get(id));
    let entry = entry.filter(|entry| entry.marks().and_then(pod_of) == Some(&pod.meta.uid));
    let guest = entry.and_then(Entry::guest).filter(|(_, report)| report.stop.is_none());
    let Some((entry, (guest, report))) = entry.zip(guest) else { return Ok(Supply::Unused) };
    if report.disks.as_ref().is_some_and(|disks| !disks.is_empty()) {
        return Ok(Supply::Ready);
    }
    world.remote_id()?;
    let Ok(volumes) = volumes(world, pod)? else { return Ok(Supply::Unused) };
    turn.based_on(&(entry.id(), volumes.values().map(|volume| &volume.meta).collect::<Vec<_>>()));
    turn.wake_at(turn.now + LOOK_AGAIN);
    let mut devices = BTreeMap::new();
    for ((claim, volume), slot) in volumes.into_iter().zip(0..) {
        match attach(world, turn, pod, volume, (entry, slot))? {
            Ok(device) => devices.insert(claim, device),
            Err(why) => return Ok(Supply::Blocked(format!("the disk of claim {claim:?} {why}"))),
        };
    }
    let spec = pod.spec.unpack();
    let group = spec["securityContext"]["fsGroup"].as_u64().and_then(|group| group.try_into().ok());
    let disks = spec["volumes"].items().iter().filter_map(|volume| {
        let device = devices.get(&claim_of(&key.name, volume)?)?.clone();
        Some((volume["name"].text().into(), Mount { device, group }))
    });
    let order = Order::Mount { pod: pod.meta.uid.to_string(), disks: disks.collect() };
    turn.write(Request::order(&guest, &order), None)
}

/// Gives its device once the machine has it.
fn attach(
    world: &OnFleet,
    turn: &mut Turn,
    pod: &HomePod,
    volume: &Volume,
    (entry, slot): (&Entry, u8),
) -> Flow<Result<String, String>> {
    let record = |mark, value: &str| Request::annotate(Side::Home, Kind::Volume, &volume.meta, mark, value);
    let Some(key) = Disk::key(volume) else {
        return turn.write(record(marks::SUBNET, &entry.machine.subnet), None);
    };
    if *key.namespace != entry.machine.subnet {
        return Ok(Err(format!("is in {}, and its machine is not; delete the pod", key.namespace)));
    }
    let found = turn.read(Request::get(Side::Remote, Kind::Disk, &key))?;
    let disk = match (found.and_then(|disk| Disk::deserialize(&*disk).ok()), &volume.claim_uid) {
        (Some(disk), _) if !disk.is_for(world.config, volume) => {
            return Ok(Err(format!("is not {}, which has its name", disk.id)));
        }
        (Some(disk), None) => return turn.write(record(marks::CLAIM_UID, &disk.id), None),
        (Some(disk), Some(_)) => disk,
        (None, Some(id)) => {
            return Ok(Err(format!(
                "is {id}, which the driver does not show; it is never replaced by an empty one"
            )));
        }
        // A new one may not show yet, so the create is repeated slowly.
        (None, None) if Some(turn.now.0) < *turn.memo() => return Err(Halt::Wait),
        (None, None) => {
            *turn.memo() = Some((turn.now + 3 * LOOK_AGAIN).0);
            let size = gibibytes(volume.spec.unpack()["capacity"]["storage"].text());
            return turn.write(Disk::create(world.config, volume, &key, size), None);
        }
    };
    match &disk.machine {
        Some(other) if other != entry.id() => Ok(Err(format!("is still attached to machine {other}"))),
        _ if disk.is_busy => Err(Halt::Wait),
        Some(_) => Ok(Ok(disk.device)),
        None => {
            let message = format!("disk {} is attached to machine {}", disk.id, entry.id());
            let note = Note::normal(Kind::Pod, &pod.meta, "SuccessfulAttachVolume", message);
            turn.write(Disk::attach(&key, &Attachment { machine: entry.id().clone(), slot }), Some(note))
        }
    }
}
