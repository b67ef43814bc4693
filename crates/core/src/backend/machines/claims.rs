//! A claim's volume at home, from the claim's first pod until its disk has been deleted.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::api::{Json, Key, Kind, Request, Side, Verb, marks, quantity};
use crate::engine::{Flow, Note, Turn};
use crate::model::fleet::OnFleet;
use crate::model::{Claim, StorageClass};
use crate::proof::Proof;
use crate::supply::storage::volumes;

/// No watch covers a disk.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// The size of the disk for a quantity.
pub fn gibibytes(size: &str) -> u64 {
    u64::try_from(quantity::parse(size).unwrap_or(0).div_ceil(1000 << 30)).unwrap_or(u64::MAX).max(1)
}

fn refusal(claim: &Claim, class: &StorageClass) -> Option<String> {
    let spec = claim.spec.unpack();
    let asked = match () {
        () if spec["accessModes"].items().iter().any(|mode| mode.text().ends_with("Many")) => {
            "access from many nodes"
        }
        () if spec["volumeMode"] == "Block" => "volumeMode: Block",
        () if !spec["dataSource"].is_null() || !spec["dataSourceRef"].is_null() => "a dataSource",
        () if claim.adopts.is_some() => marks::ADOPTS,
        () if class.remote_class.is_some() => StorageClass::PARAMETER,
        () => return None,
    };
    Some(format!("a machine's disk cannot have {asked}"))
}

/// Makes the volume. Its disk is made later, beside the first pod's machine.
pub fn provision(world: &OnFleet, turn: &mut Turn, key: &Key) -> Flow {
    let is_unbound = |claim: &&Arc<Claim>| !claim.meta.terminating && claim.volume.is_none();
    let Some(claim) = world.home.claims.get(key).known()?.filter(is_unbound) else { return Ok(()) };
    let name = claim.volume_name();
    if world.node.volumes.get(&name).known()?.is_some() {
        return Ok(());
    }
    let Some((class, refused)) = volumes::wanted(world, turn, claim)? else { return Ok(()) };
    let refused = refused.or_else(|| refusal(claim, &class));
    if let Some(why) = refused.clone().or(turn.trouble()) {
        turn.warn(Kind::Claim, &claim.meta, "ProvisioningFailed", why);
    }
    if refused.is_some() {
        return Ok(());
    }
    let csi =
        json!({"driver": marks::PROVISIONER, "volumeHandle": key.sibling(name.name.clone()).to_string()});
    let size = gibibytes(claim.spec.unpack()["resources"]["requests"]["storage"].text());
    let volume = volumes::body(world, claim, &class, csi, &format!("{size}Gi"))?;
    turn.write(Request::create(Side::Home, Kind::Volume, &name, volume), None)
}

/// Deletes the disk of a claim that is gone, and then its volume.
pub fn reclaim(world: &OnFleet, turn: &mut Turn, name: &Arc<str>) -> Flow {
    let remote = world.remote_id()?;
    let volume = world.node.volumes.get(&Key::global(name.clone())).known()?;
    let Some(volume) = volume.filter(|volume| volume.spent && volume.remote == *remote) else {
        return Ok(());
    };
    turn.based_on(&volume.meta);
    if let Some(why) = turn.trouble() {
        turn.warn(Kind::Volume, &volume.meta, "VolumeFailedDelete", why);
    }
    turn.wake_at(turn.now + LOOK_AGAIN);
    let Some(request) = Proof::disk_deleted(world, turn, volume)? else { return Ok(()) };
    let Verb::Delete(deletion) = &request.verb else { return Ok(()) };
    let message = format!("deleted {} {name}, because {}", request.kind.name(), deletion.reason());
    turn.write(request, Some(Note::normal(Kind::Volume, &volume.meta, "VolumeDeleted", message)))
}
