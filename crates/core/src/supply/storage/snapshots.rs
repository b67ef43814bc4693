//! Snapshots. The agent does for a VolumeSnapshotContent what a CSI driver's sidecar would, by a VolumeSnapshot on the remote.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{
    Json, Key, Kind, Patch, Request, Side, Timestamp, clip, is_name, is_terminating, marks, merge_diff,
    quantity,
};
use crate::engine::{Flow, Turn};
use crate::model::{OnCluster, Owner, SnapshotContent, World};
use crate::proof::Proof;

const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
const PARAMETER: &str = "remoteSnapshotClass";
/// The remote's snapshots are not watched, since it may have no such kind.
const WHILE_TAKEN: Duration = Duration::from_secs(2);
const ONCE_READY: Duration = Duration::from_secs(600);

pub fn is_ours(world: &World, content: &SnapshotContent) -> bool {
    content
        .taken_by
        .as_ref()
        .is_some_and(|(node, remote)| *node == world.config.node && world.link().id.as_ref() == Some(remote))
}

pub fn tend(world: &OnCluster, turn: &mut Turn, name: &Arc<str>) -> Flow {
    let Some(content) = world.node.snapshots.get(&Key::global(name.clone())).known()? else { return Ok(()) };
    world.remote_id()?;
    // Nothing was taken of it, or that is to stay.
    if content.is_released && (content.taken_by.is_none() || !content.is_spent) {
        return let_go(world, turn, content);
    }
    if content.taken_by.is_none() {
        return take(world, turn, content);
    }
    if !is_ours(world, content) {
        return Ok(());
    }
    let (place, was_taken) = (content.place(), !content.status.unpack()["snapshotHandle"].is_null());
    if let Some(why) = turn.trouble().filter(|_| !was_taken) {
        fail(world, turn, content, &why)?;
    }
    turn.based_on(&content.meta);
    let found = turn.read(Request::get(Side::Remote, Kind::Snapshot, &place))?;
    let found = found.filter(|it| Owner::read(it).is_some_and(|owner| owner.is(world.config)));
    match found.as_deref() {
        None if content.is_spent => let_go(world, turn, content),
        Some(found) if content.is_spent => {
            let proof =
                Proof::snapshot_deleted(world, turn, content, found)?.filter(|_| !is_terminating(found));
            proof.map_or(Ok(()), |proof| turn.write(proof.delete(None), None))?;
            turn.retry_soon()
        }
        Some(found) => {
            let status = &found["status"];
            turn.wake_at(turn.now + if status["readyToUse"] == true { ONCE_READY } else { WHILE_TAKEN });
            show(turn, content, &report(&place, status))
        }
        // Another would be of a later moment.
        None if was_taken => {
            turn.wake_at(turn.now + ONCE_READY);
            fail(world, turn, content, &format!("the remote's snapshot {place} is gone"))
        }
        None => create(world, turn, content),
    }
}

/// Two remotes can have claims of one name, so it goes by the claim that the snapshot names at home.
fn take(world: &OnCluster, turn: &mut Turn, content: &SnapshotContent) -> Flow {
    world.node.volumes.loaded().and(world.home.claims.loaded())?;
    let (holder, _) = &content.holder;
    let Some(volume) =
        world.node.volumes_at(&content.source).find(|it| it.holder.0.namespace == holder.namespace)
    else {
        return Ok(());
    };
    let snapshot = turn.read(Request::get(Side::Home, Kind::Snapshot, holder))?.unwrap_or_default();
    let claim = world
        .home
        .claims
        .last_known(&holder.sibling(snapshot["spec"]["source"]["persistentVolumeClaimName"].text()));
    if claim.is_none_or(|claim| claim.meta.uid != volume.holder.1) {
        return Ok(());
    }
    let marks =
        json!({"labels": {marks::NODE: world.config.node}, "annotations": {marks::REMOTE_ID: volume.remote}});
    turn.write(
        Request::patch(
            Side::Home,
            Kind::SnapshotContent,
            &content.meta,
            Patch::Merge,
            json!({"metadata": marks}),
        ),
        None,
    )
}

fn create(world: &OnCluster, turn: &mut Turn, content: &SnapshotContent) -> Flow {
    let mut spec = json!({"source": {"persistentVolumeClaimName": content.source.name}});
    if is_name(&content.class) {
        let class =
            turn.read(Request::get(Side::Home, Kind::SnapshotClass, &Key::global(content.class.clone())))?;
        spec.set("volumeSnapshotClassName", class.unwrap_or_default()["parameters"][PARAMETER].clone());
    }
    let body = json!({"metadata": Owner::marks(world.config, &content.holder.0), "spec": spec});
    turn.write(Request::create(Side::Remote, Kind::Snapshot, &content.place(), body), None)
}

/// A content counts bytes and nanoseconds where a snapshot has a quantity and a time.
fn report(place: &Key, status: &Value) -> Value {
    let mut report = json!({"snapshotHandle": place.to_string(), "readyToUse": status["readyToUse"] == true});
    report.set(
        "creationTime",
        Timestamp::parse(&status["creationTime"]).map(|it| it.0.saturating_mul(1_000_000)),
    );
    report.set(
        "restoreSize",
        quantity::parse(status["restoreSize"].text()).and_then(|it| i64::try_from(it / 1000).ok()),
    );
    let why = status["error"]["message"].as_str().map(|why| format!("on the remote: {}", clip(why, 1000)));
    report["error"] = why.map(|why| json!({"message": why, "time": status["error"]["time"]})).into();
    report
}

fn fail(world: &World, turn: &mut Turn, content: &SnapshotContent, why: &str) -> Flow {
    let error = json!({"message": why, "time": world.time(turn).json()});
    show(turn, content, &json!({"readyToUse": false, "error": error}))
}

fn show(turn: &mut Turn, content: &SnapshotContent, report: &Value) -> Flow {
    let shown = content.status.unpack();
    let mut status = shown.clone();
    let is_news = |field: &str| field != "error" || report["error"]["message"] != shown["error"]["message"];
    report
        .entries()
        .filter(|(field, _)| is_news(field))
        .for_each(|(field, value)| status.set(field, value.clone()));
    let Some(status) = merge_diff(&shown, &status) else { return Ok(()) };
    turn.attempt(
        Request::patch(
            Side::Home,
            Kind::SnapshotContent,
            &content.meta,
            Patch::Status,
            json!({"status": status}),
        ),
        None,
    )
}

fn let_go(world: &World, turn: &mut Turn, content: &SnapshotContent) -> Flow {
    let all = content.finalizers.unpack();
    let others: Vec<&Value> = all.items().iter().filter(|it| *it != FINALIZER).collect();
    if others.len() == all.items().len() || (content.taken_by.is_some() && !is_ours(world, content)) {
        return Ok(());
    }
    let patch = json!({"metadata": {"finalizers": others}});
    turn.write(Request::patch(Side::Home, Kind::SnapshotContent, &content.meta, Patch::Merge, patch), None)
}
