//! The reasons to delete a remote claim or snapshot, or the volume that records it.

use serde::Deserialize;
use serde_json::Value;

use super::{Proof, closed_to_us, same_cluster};
use crate::api::{Kind, Meta, Reason, Request, Side};
use crate::engine::{Flow, TIMEOUT, Turn};
use crate::model::fleet::{Disk, OnFleet};
use crate::model::{Owner, RemoteClaim, SnapshotContent, Volume, World};

impl Proof {
    /// Home has deleted the snapshot. `found` is what the remote has in its place, if that is ours.
    pub fn snapshot_deleted(
        world: &World,
        turn: &mut Turn,
        content: &SnapshotContent,
        found: &Value,
    ) -> Flow<Option<Self>> {
        let current = turn.read(Request::get(Side::Home, Kind::SnapshotContent, &content.meta.key))?;
        let current =
            current.as_deref().and_then(SnapshotContent::read).filter(|it| it.meta.uid == content.meta.uid);
        same_cluster(world, turn, Side::Home, &world.config.home_id)?;
        let is_own = Owner::read(found).is_some_and(|owner| owner.is(world.config));
        Ok((is_own && current.is_some_and(|it| it.is_spent))
            .then(|| Self::new(Side::Remote, Kind::Snapshot, &Meta::read(found), Reason::SnapshotDeleted)))
    }

    /// Home has released the volume, and its claim is gone. The remote claim goes first, and then the
    /// volume that records it. Nothing while the remote claim is still going.
    pub fn claim_deleted(world: &World, turn: &mut Turn, volume: &Volume) -> Flow<Option<Self>> {
        confirm_spent(world, turn, volume)?;
        let found = match closed_to_us(world, turn, &volume.place.namespace)? {
            Some(_) => None,
            None => turn.read(Request::get(Side::Remote, Kind::Claim, &volume.place))?,
        };
        same_cluster(world, turn, Side::Remote, &volume.remote)?;
        let own = |claim: &RemoteClaim| claim.owner.is(world.config) && claim.volume == volume.meta.key.name;
        Ok(match found.as_deref().and_then(RemoteClaim::read).filter(own) {
            Some(claim) if claim.meta.terminating => None,
            Some(claim) => Some(Self::new(Side::Remote, Kind::Claim, &claim.meta, Reason::ClaimDeleted)),
            None if volume.meta.terminating => None,
            None => Some(Self::new(Side::Home, Kind::Volume, &volume.meta, Reason::DataGone)),
        })
    }

    /// Likewise where a disk holds the data. Nothing while that is attached, or may yet show.
    pub fn disk_deleted(world: &OnFleet, turn: &mut Turn, volume: &Volume) -> Flow<Option<Request>> {
        confirm_spent(world, turn, volume)?;
        let key = Disk::key(volume);
        let found =
            key.as_ref().map(|key| turn.read(Request::get(Side::Remote, Kind::Disk, key))).transpose()?;
        same_cluster(world, turn, Side::Remote, &volume.remote)?;
        let own = found
            .flatten()
            .and_then(|disk| Disk::deserialize(&*disk).ok())
            .filter(|disk| disk.is_for(world.config, volume));
        // A create that was sent for it may still be under way.
        let is_settled =
            |turn: &mut Turn| key.is_none() || turn.held_for(&"no disk", world.settings.settle + TIMEOUT);
        Ok(match own.zip(key.clone()) {
            Some((disk, _)) if disk.is_busy || disk.machine.is_some() => None,
            Some((disk, key)) => {
                let of = Meta { key, uid: disk.id, ..Meta::default() };
                Some(Self::new(Side::Remote, Kind::Disk, &of, Reason::ClaimDeleted).delete(None))
            }
            None if volume.meta.terminating || !is_settled(turn) => None,
            None => Some(Self::new(Side::Home, Kind::Volume, &volume.meta, Reason::DataGone).delete(None)),
        })
    }
}

/// Goes on once home has said consistently that the volume is released, and its claim gone.
fn confirm_spent(world: &World, turn: &mut Turn, volume: &Volume) -> Flow {
    let (holder, uid) = &volume.holder;
    let current = turn.read(Request::get(Side::Home, Kind::Volume, &volume.meta.key))?;
    let claim = turn.read(Request::get(Side::Home, Kind::Claim, holder))?;
    let unchanged =
        current.as_deref().and_then(Volume::read).is_some_and(|now| now.spent && now.meta == volume.meta);
    if !unchanged || claim.is_some_and(|claim| Meta::read(&claim).uid == *uid) {
        return turn.retry_soon();
    }
    same_cluster(world, turn, Side::Home, &world.config.home_id)
}
