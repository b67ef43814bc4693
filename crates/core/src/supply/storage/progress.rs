//! How far the remote is with a claim, and showing that at home.
//!
//! A new volume is too small for its claim, so Kubernetes leaves the claim Pending until the remote has bound its
//! own. But a remote claim may wait for its first consumer, and home schedules no pod with a Pending claim. Then the
//! two are bound early, and a condition of the claim tells the rest.

use std::time::Duration;

use serde_json::{Value, json};

use super::requests;
use crate::api::{
    Json, Key, Kind, Meta, Patch, Query, Request, Side, clip, marks, merge_diff, quantity, set_condition,
};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::model::{Claim, Dependency, HomePod, OnCluster, RemoteClaim, Supply, Volume, is_about_resize};
use crate::spec::claim_of;

/// A shorter wait is not worth a write.
const SETTLING: Duration = Duration::from_secs(2);
/// A remote that says nothing of a claim for this long may be waiting for a pod all the same.
const SILENCE: Duration = Duration::from_secs(30);

/// Why a claim has no storage. Its name is the reason of the condition, and of Events.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Lack {
    Provisioning,
    ProvisioningFailed,
    ClaimLost,
}

/// For a claim that has a volume.
pub fn decide(world: &OnCluster, turn: &mut Turn, claim: &Claim, volume: &Volume) -> Flow {
    world.remote_id()?;
    let place = &volume.place;
    let opening = world.supply(&Dependency::Place(place.namespace.clone())).filter(|_| volume.is_withheld());
    let remote = match (world.supply(&Dependency::Volume(volume.meta.key.name.clone())), opening) {
        (Some(Supply::Blocked(why)), _) | (None, Some(Supply::Blocked(why))) => {
            let reason = if volume.claim_uid.is_some() { Lack::ClaimLost } else { Lack::ProvisioningFailed };
            return show(world, turn, claim, Some((reason, why)));
        }
        (Some(Supply::Ready), _) if volume.adopted => {
            turn.read(Request::get(Side::Remote, Kind::Claim, place))?.as_deref().map(RemoteClaim::of)
        }
        (Some(Supply::Ready), _) => world.cluster.claims.get(place).known()?.map(|remote| (**remote).clone()),
        _ => None,
    };
    let Some(remote) = remote.filter(|remote| volume.claim_uid.as_ref() == Some(&remote.meta.uid)) else {
        return Err(Halt::Wait);
    };
    requests::follow(turn, claim, volume, &remote)?;
    let asked = claim.spec.unpack()["resources"]["requests"]["storage"].text().to_owned();
    if let Some(capacity) = remote.capacity.as_deref() {
        // An adopted claim may be smaller than home's asks for.
        let is_too_small = claim.volume.is_none() && quantity::parse(capacity) < quantity::parse(&asked);
        resize(turn, volume, if is_too_small { &asked } else { capacity })?;
        show_size(turn, claim, &remote, capacity)?;
        return show(world, turn, claim, None);
    }
    if remote.lost {
        let why = format!("the remote's claim {place} has lost its volume");
        return show(world, turn, claim, Some((Lack::ClaimLost, &why)));
    }
    let events = events_of(turn, &remote)?;
    let needs_pod = events.iter().any(|event| event["reason"].text().starts_with("WaitFor"));
    if volume.is_withheld() && (needs_pod || (events.is_empty() && turn.held_for(&"silence", SILENCE))) {
        resize(turn, volume, &asked)?;
    }
    let is_warning = |event: &Value| event["type"] == "Warning";
    let latest = events.iter().max_by_key(|event| (is_warning(event), event["lastTimestamp"].text()));
    let said = latest.map_or("the remote gives no reason", |event| clip(event["message"].text(), 500));
    let (why, has_failed) =
        (format!("the remote's claim {place} is Pending: {said}"), latest.is_some_and(is_warning));
    look_again(turn);
    if turn.held_for(&"pending", SETTLING) || has_failed {
        let reason = if has_failed { Lack::ProvisioningFailed } else { Lack::Provisioning };
        show(world, turn, claim, Some((reason, &why)))?;
    }
    Ok(())
}

/// Only its Events say why a claim is Pending.
fn events_of(turn: &mut Turn, remote: &RemoteClaim) -> Flow<Vec<Value>> {
    let query = Query::by_field("involvedObject.uid", &remote.meta.uid);
    let list = turn.fetch(Request::list(Side::Remote, Kind::Event, &remote.meta.key.namespace, query))?;
    Ok(list["items"].items().to_vec())
}

/// Events and pods that wait for the scheduler are in no cache, so they are read again, ever more rarely.
fn look_again(turn: &mut Turn) {
    let waited = [2, 10, 60].map(|seconds| turn.held_for(&"waiting", Duration::from_secs(seconds)));
    let millis = [500, 2000, 10_000, 30_000][waited.iter().filter(|is_over| **is_over).count()];
    turn.wake_at(turn.now + Duration::from_millis(millis));
}

fn resize(turn: &mut Turn, volume: &Volume, capacity: &str) -> Flow {
    if quantity::parse(volume.spec.unpack()["capacity"]["storage"].text()) == quantity::parse(capacity) {
        return Ok(());
    }
    let patch = json!({"spec": {"capacity": {"storage": capacity}}});
    turn.attempt(Request::patch(Side::Home, Kind::Volume, &volume.meta, Patch::Merge, patch), None)
}

/// Kubernetes copies a volume's capacity to its claim only as it binds them. The conditions say how an expansion goes.
fn show_size(turn: &mut Turn, claim: &Claim, remote: &RemoteClaim, capacity: &str) -> Flow {
    let shown = claim.status.unpack();
    let Some(size) = quantity::parse(shown["capacity"]["storage"].text()) else { return Ok(()) };
    let (mut status, resizing) = (shown.clone(), remote.resizing.unpack());
    if Some(size) != quantity::parse(capacity) {
        status.slot("capacity").set("storage", capacity);
    }
    if !shown["conditions"].items().iter().filter(|it| is_about_resize(it)).eq(resizing.items()) {
        status.retain("conditions", |it| !is_about_resize(it));
        status.append("conditions", resizing.items().iter().cloned());
    }
    let Some(status) = merge_diff(&shown, &status) else { return Ok(()) };
    turn.attempt(
        Request::patch(Side::Home, Kind::Claim, &claim.meta, Patch::Status, json!({"status": status})),
        None,
    )
}

/// Says on a claim and its pods why it has no storage or, with no reason, stops saying so.
pub fn show(world: &OnCluster, turn: &mut Turn, claim: &Claim, why: Option<(Lack, &str)>) -> Flow {
    let shown = claim.status.unpack();
    let mut status = shown.clone();
    match why.map(|(reason, message)| (reason.into(), message)) {
        Some(why) => set_condition(&mut status, marks::REMOTE_BOUND, false, why, world.time(turn)),
        None => status.retain("conditions", |condition| condition["type"] != marks::REMOTE_BOUND),
    }
    if let Some((reason, message)) = why.filter(|(reason, _)| *reason != Lack::Provisioning) {
        turn.warn(Kind::Claim, &claim.meta, reason.into(), message);
    }
    if let Some(patch) = merge_diff(&shown, &status) {
        let patch = json!({"status": patch});
        turn.attempt(Request::patch(Side::Home, Kind::Claim, &claim.meta, Patch::Status, patch), None)?;
    }
    why.map_or(Ok(()), |why| tell_pods(world, turn, claim, why))
}

fn for_pod(claim: &Key, why: &str) -> String {
    format!("claim {:?} has no storage: {why}", claim.name)
}

/// A pod on this node takes its status from [`obstacle`]. Any other waits in the scheduler, which says nothing.
fn tell_pods(world: &OnCluster, turn: &mut Turn, claim: &Claim, (reason, why): (Lack, &str)) -> Flow {
    let (key, message) = (&claim.meta.key, for_pod(&claim.meta.key, why));
    let warning = reason != Lack::Provisioning;
    let note = |pod: &Meta| Note { warning, ..Note::normal(Kind::Pod, pod, reason.into(), &*message) };
    world.node.mounting(key).for_each(|pod| turn.tell(note(&pod.meta)));
    if claim.volume.is_some() {
        return Ok(());
    }
    look_again(turn);
    let unbound =
        turn.fetch(Request::list(Side::Home, Kind::Pod, &key.namespace, Query::on_node(&"".into())))?;
    for pod in unbound["items"].items() {
        let (meta, mut volumes) = (Meta::read(pod), pod["spec"]["volumes"].items().iter());
        if !volumes.any(|volume| claim_of(&meta.key.name, volume).as_ref() == Some(&key.name)) {
            continue;
        }
        turn.tell(note(&meta));
        // With several such claims, the first to speak keeps the word.
        let said = pod["status"]["message"].text();
        if said != message && !is_said_by_another(world, key, said) {
            let patch = json!({"status": {"reason": "AwaitingDependency", "message": message}});
            turn.attempt(Request::patch(Side::Home, Kind::Unbound, &meta, Patch::Status, patch), None)?;
        }
    }
    Ok(())
}

fn is_said_by_another(world: &OnCluster, own: &Key, said: &str) -> bool {
    let mut others = world.home.claims.in_namespace(&own.namespace).filter(|other| other.meta.key != *own);
    others.any(|other| obstacle_of(other).as_deref() == Some(said))
}

/// What a claim's condition says, for its pods.
pub fn obstacle_of(claim: &Claim) -> Option<String> {
    let status = claim.status.unpack();
    let why = status["conditions"].item("type", marks::REMOTE_BOUND)["message"].as_str()?;
    Some(for_pod(&claim.meta.key, why))
}

/// Why a twin that is there cannot start, if a claim is the cause.
pub fn obstacle(world: &OnCluster, pod: &HomePod) -> Option<String> {
    world.home.claims_of(pod).find_map(|claim| obstacle_of(claim))
}
