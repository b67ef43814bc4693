//! A new claim's `dataSource`: another claim or a snapshot, which must be on the same remote.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::snapshots;
use crate::api::{Json, Key, Kind, Request, Side, clip, is_name};
use crate::engine::{Flow, Turn};
use crate::model::{Claim, OnCluster};
use crate::naming::how_to_peer;

/// Of a volume: the `KIND/NAME` on the remote from which its claim is filled.
pub const ATTRIBUTE: &str = "remoteSource";
const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// An API server repeats `dataSource` in `dataSourceRef`, but not always the other way round.
fn named(claim: &Claim) -> Option<Result<(Kind, Key), String>> {
    let spec = claim.spec.unpack();
    let source = spec.get("dataSourceRef").or(spec.get("dataSource"))?;
    let key = claim.meta.key.sibling(source["name"].text());
    let is_it = |kind: &Kind| source["kind"] == kind.name() && source["apiGroup"].text() == kind.names().0;
    let is_near = is_name(&key.name) && source["namespace"].as_str().is_none_or(|it| *it == *key.namespace);
    let kind = [Kind::Claim, Kind::Snapshot].into_iter().find(is_it).filter(|_| is_near);
    Some(kind.map(|kind| (kind, key)).ok_or_else(|| {
        let kind = clip(source["kind"].text(), 100);
        format!("its dataSource is a {kind:?}, and a remote can use only a claim or a VolumeSnapshot of the same namespace")
    }))
}

fn place_of_claim(world: &OnCluster, key: &Key) -> Option<Key> {
    let claim = world.home.claims.last_known(key)?;
    let volume = world.node.volumes.last_known(&claim.volume_name())?;
    (volume.holder.1 == claim.meta.uid && volume.claim_uid.is_some()).then(|| volume.place.clone())
}

/// As far as the caches tell.
pub fn may_be_here(world: &OnCluster, claim: &Claim) -> bool {
    match named(claim) {
        None => true,
        Some(Ok((Kind::Claim, key))) => place_of_claim(world, &key).is_some(),
        Some(Ok((_, key))) => {
            world.node.snapshots.values().any(|it| it.holder.0 == key && snapshots::is_ours(world, it))
        }
        Some(Err(_)) => false,
    }
}

/// The value of [`ATTRIBUTE`] for a claim whose data goes to `namespace`, or why its source cannot be used.
pub fn of(
    world: &OnCluster,
    turn: &mut Turn,
    claim: &Claim,
    namespace: &Arc<str>,
) -> Flow<Result<Option<String>, String>> {
    let (kind, key) = match named(claim).transpose() {
        Ok(Some(source)) => source,
        other => return Ok(other.map(|_| None)),
    };
    let place = match kind {
        Kind::Claim => place_of_claim(world, &key),
        _ if !world.config.snapshots => {
            return Ok(Err(format!(
                "the agent takes no snapshots; install their API at home, and run {}",
                how_to_peer(&world.config.node)
            )));
        }
        _ => {
            turn.wake_at(turn.now + LOOK_AGAIN);
            let snapshot = turn.read(Request::get(Side::Home, kind, &key))?.unwrap_or_default();
            let content = Key::global(snapshot["status"]["boundVolumeSnapshotContentName"].text());
            let content = world.node.snapshots.get(&content).known()?.filter(|it| {
                snapshot["metadata"]["uid"] == *it.holder.1
                    && snapshots::is_ours(world, it)
                    && it.status.unpack()["readyToUse"] == true
            });
            content.map(|it| it.place())
        }
    };
    Ok(match place.filter(|place| place.namespace == *namespace) {
        Some(place) => Ok(Some(format!("{}/{}", kind.name(), place.name))),
        None => {
            Err(format!("its dataSource, {} {:?}, is not ready on this node's remote", kind.name(), key.name))
        }
    })
}

/// The `dataSource` of the remote claim of a volume with these attributes.
pub fn on_remote(attributes: &Value) -> Option<Value> {
    let (kind, name) = attributes[ATTRIBUTE].text().split_once('/')?;
    let mut source = json!({"kind": kind, "name": name});
    source.set("apiGroup", (kind == Kind::Snapshot.name()).then_some(Kind::Snapshot.names().0));
    Some(source)
}
