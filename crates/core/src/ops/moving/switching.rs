//! Gives the claims' names to the volumes that have the data. A claim's volume cannot change, so the claim is made anew.

use serde_json::{Value, json};

use super::scene::Scene;
use super::{fence, pods, stopping, survey};
use crate::api::{
    Failure, Json, Kind, Meta, Request, Side, annotation, is_terminating, label, marks, name_of,
};
use crate::model::moves::{Moved, Stage};
use crate::ops::plan::{Go, merge, require, wait, write};
use crate::proof::Proof;

const POLICY: &str = "persistentVolumeReclaimPolicy";

/// Why a claim could not be deleted, or made again. Only a quota may refuse it now, since it still counts the old one.
pub fn objection(scene: &Scene) -> Go<Option<String>> {
    for moved in &scene.record.claims {
        let claim = scene.get(Kind::Claim, &moved.name)?;
        let again = remake(scene, moved, survey::manifest(claim), &moved.source).rehearsed(None);
        let refusal = match scene.seen.outcome(&again)? {
            Err(Failure::Refused(why)) if !why.message.contains("exceeded quota") => {
                Some(format!("home would not let claim {} be made again: {why}", moved.name))
            }
            _ => None,
        };
        if let Some(why) = survey::held_by(claim).or(refusal) {
            return Ok(Some(why));
        }
    }
    Ok(None)
}

fn remake(scene: &Scene, moved: &Moved, mut manifest: Value, volume: &str) -> Request {
    manifest.slot("metadata").slot("annotations").set(marks::MOVE, scene.stamp());
    manifest.slot("spec").set("volumeName", volume);
    Request::create(Side::Home, Kind::Claim, &scene.record.meta.key.sibling(&*moved.name), manifest)
}

/// Both volumes of every claim outlast whatever happens to the claims.
fn retain(scene: &Scene) -> Go {
    let mut patches = Vec::new();
    for Moved { source, target, .. } in &scene.record.claims {
        for name in [source].into_iter().chain(target) {
            let volume = scene.volume(name)?;
            let own = Some(annotation(volume, marks::RECLAIM_POLICY)).filter(|it| !it.is_empty());
            let marks = json!({marks::RECLAIM_POLICY: own.unwrap_or(volume["spec"][POLICY].text())});
            let is_due = !volume.is_null() && (own.is_none() || volume["spec"][POLICY] != "Retain");
            let patch = json!({"metadata": {"annotations": marks}, "spec": {POLICY: "Retain"}});
            patches.extend(is_due.then(|| merge(Side::Home, Kind::Volume, volume, patch)));
        }
    }
    if !patches.is_empty() {
        // Another command may have ended the move, and given the volumes their own policies, since the record was read.
        scene.confirm()?;
    }
    write("", patches)
}

pub fn switch(scene: &Scene) -> Go {
    let (record, is_forward) = (scene.record, scene.record.stage == Stage::Switching);
    retain(scene)?;
    if scene.is_exposed(false)? {
        let other = if is_forward { Stage::Returning } else { Stage::Switching };
        return scene.turn_to(other, "a pod has got to the other volume, so keeping that one");
    }
    for claim in &record.claims {
        let (kept, _) = record.volumes(claim);
        let is_lost = scene.volume(kept).map(|volume| volume.is_null() || is_terminating(volume))?;
        if is_lost && is_forward {
            return scene
                .turn_to(Stage::Returning, "the copy's volume has been deleted, so returning to the source");
        }
        require(!is_lost, || {
            format!("someone has deleted volume {kept}, which had the data of claim {}", claim.name)
        })?;
    }
    fence::raise(scene)?;
    clear(scene)?;
    bind(scene)?;
    scene.note("", |record| record.stage = if is_forward { Stage::Starting } else { Stage::Returned })
}

/// Goes on once no claim is in the way.
fn clear(scene: &Scene) -> Go {
    let (record, mut in_the_way) = (scene.record, Vec::new());
    for (index, moved) in record.claims.iter().enumerate() {
        let (claim, (kept, other)) = (scene.get(Kind::Claim, &moved.name)?, record.volumes(moved));
        let bound = claim["spec"]["volumeName"].as_str();
        require(bound.is_none_or(|bound| bound == kept || Some(bound) == other), || {
            format!(
                "someone has made claim {} anew; delete it, and run this again to give it its data in volume {kept}",
                moved.name
            )
        })?;
        in_the_way.extend(Some(claim).filter(|claim| is_terminating(claim) || bound != Some(kept)));
        in_the_way.push(scene.get(Kind::Claim, &pods::target(record, index).name)?);
    }
    in_the_way.retain(|claim| !claim.is_null());
    scene.remove(Kind::Pod, scene.copy_pods()?)?;
    let mut deletes = Vec::new();
    for claim in &in_the_way {
        let volume = scene.volume(claim["spec"]["volumeName"].text())?;
        deletes.extend(Proof::switched(record, claim, volume).map(|proof| proof.delete(None)));
    }
    write("", deletes)?;
    if in_the_way.iter().any(|claim| !record.has_made(claim)) {
        stopping::evict(scene)?;
    }
    // On the way back, a target that cannot be reached holds nothing up.
    in_the_way.retain(|claim| record.stage == Stage::Switching || !record.has_made(claim));
    wait(in_the_way.iter().map(|claim| format!("claim {} to be released", name_of(claim))))
}

/// Goes on once each claim is bound to its data, and has been touched in this round, so that no earlier delete can land.
fn bind(scene: &Scene) -> Go {
    let (record, mut writes, mut awaited) = (scene.record, Vec::new(), Vec::new());
    for moved in &record.claims {
        let (kept, _) = record.volumes(moved);
        let (claim, volume) = (scene.get(Kind::Claim, &moved.name)?, scene.volume(kept)?);
        let holder = &volume["spec"]["claimRef"];
        let is_reserved = holder["name"] == *moved.name
            && (holder["uid"].is_null() || holder["uid"] == claim["metadata"]["uid"]);
        if !is_reserved {
            let holder = json!({"name": moved.name, "uid": null, "resourceVersion": null});
            writes.push(merge(Side::Home, Kind::Volume, volume, json!({"spec": {"claimRef": holder}})));
        // Kubernetes looks at a claim again only after 15 seconds, so it must have seen the volume first.
        } else if claim.is_null() && volume["status"]["phase"] == "Available" {
            writes.push(remake(scene, moved, moved.manifest.clone(), kept));
        } else if claim["status"]["phase"] != "Bound" {
            awaited.push(format!("claim {} to be bound", moved.name));
        } else if annotation(claim, marks::MOVE) != scene.stamp() {
            writes.push(Request::annotate(
                Side::Home,
                Kind::Claim,
                &Meta::read(claim),
                marks::MOVE,
                scene.stamp(),
            ));
        }
    }
    write("", writes)?;
    wait(awaited)
}

/// The fence is down by now. A source stays until the operator lets it go, and an unused copy goes by its own policy.
pub fn end(scene: &Scene) -> Go {
    let (record, mut patches) = (scene.record, Vec::new());
    fence::wake_controllers(scene)?;
    for claim in record.claims.iter().filter(|claim| claim.target.is_some()) {
        let (kept, other) = record.volumes(claim);
        let (kept, other) = (scene.volume(kept)?, scene.volume(other.unwrap_or(""))?);
        let is_marked = |volume: &&Value| !annotation(volume, marks::RECLAIM_POLICY).is_empty();
        let restored = |policy: &str| json!({"metadata": {"annotations": {marks::RECLAIM_POLICY: null}}, "spec": {POLICY: policy}});
        let mut patch = |volume, patch| patches.push(merge(Side::Home, Kind::Volume, volume, patch));
        if record.stage == Stage::Starting
            && !other.is_null()
            && other["metadata"]["labels"][marks::MOVED_FROM].is_null()
        {
            patch(other, json!({"metadata": {"labels": {marks::MOVED_FROM: record.meta.key.namespace}}}));
        }
        if record.stage == Stage::Returned && is_marked(&other) && label(other, marks::MOVED_FROM).is_empty()
        {
            let mut discarded = restored(annotation(other, marks::RECLAIM_POLICY));
            // With no UID it would wait for a claim of that name.
            let holder = other["spec"]["claimRef"]["uid"].as_str().unwrap_or(&record.meta.uid);
            discarded["spec"]["claimRef"] = json!({"uid": holder});
            patch(other, discarded);
        }
        if is_marked(&kept) {
            let was_retained = annotation(scene.volume(&claim.source)?, marks::RECLAIM_POLICY) == "Retain";
            patch(
                kept,
                restored(if was_retained { "Retain" } else { annotation(kept, marks::RECLAIM_POLICY) }),
            );
        }
    }
    write("", patches)?;
    scene.remove(Kind::Pod, scene.copy_pods()?)?;
    let targets =
        (0..record.claims.len()).map(|index| scene.get(Kind::Claim, &pods::target(record, index).name));
    scene.remove(Kind::Claim, targets.collect::<Go<Vec<_>>>()?)?;
    let own = scene.get(Kind::ConfigMap, &record.meta.key.name)?;
    scene.remove(Kind::ConfigMap, [own])
}
