//! The two passes. The first runs beside the workload, and its pod shows that the workload's would fit in the new place.

use serde_json::{Value, json};

use super::scene::Scene;
use super::{fence, pods, stopping, survey, switching};
use crate::api::{
    Json, Key, Kind, Phase, Request, Side, Verb, annotation, clip, is_terminating, marks, name_of,
};
use crate::model::moves::Stage;
use crate::ops::plan::{Go, Step, require, wait, write};

pub fn first(scene: &Scene, failure: &mut Option<String>) -> Go {
    scene.keep_to_claims(failure)?;
    fence::wake_controllers(scene)?;
    if let Some(why) = failure {
        scene.remove(Kind::Pod, scene.copy_pods()?)?;
        return Err(Step::Refuse(why.clone()));
    }
    let key = scene.record.part(format!("first-{}", scene.record.round));
    if let Err(why) = pass(scene, &key, false)? {
        *failure = Some(why);
        return scene.remove(Kind::Pod, scene.copy_pods()?);
    }
    for (_, volume) in targets(scene)? {
        let place = survey::place_of(volume);
        require(place == scene.record.to, || {
            format!(
                "volume {} was made on {place}, not on {}; undo this with --abort, and choose another --storage-class",
                name_of(volume),
                scene.record.to
            )
        })?;
    }
    switching::objection(scene)?.map_or(Ok(()), |why| Err(Step::Refuse(why)))?;
    stopping::begin(scene)
}

pub fn last(scene: &Scene, failure: &mut Option<String>) -> Go {
    scene.keep_to_claims(failure)?;
    stopping::mind_downtime(scene, failure)?;
    if !fence::stands(scene)? || !scene.users()?.is_empty() {
        return scene
            .turn_to(Stage::Stopping, "a pod may have written meanwhile, so stopping the workload again");
    }
    let key = scene.record.part(format!("last-{}", scene.record.round));
    let passed = pass(scene, &key, true)?;
    if let Some(why) = passed.err().or(switching::objection(scene)?) {
        *failure = Some(format!("{why}. The workload goes on where it was"));
        return scene.turn_to(Stage::Copying, "");
    }
    let mut claims = scene.record.claims.clone();
    for (claim, (filled, _)) in claims.iter_mut().zip(targets(scene)?) {
        claim.target = Some(filled["spec"]["volumeName"].text().into());
        claim.manifest = survey::manifest(scene.get(Kind::Claim, &claim.name)?);
    }
    scene.note("switching the claims to the copy", |record| {
        (record.stage, record.claims) = (Stage::Switching, claims)
    })
}

/// The claims that are being filled, with their volumes.
fn targets<'a>(scene: &Scene<'a>) -> Go<Vec<(&'a Value, &'a Value)>> {
    let target = |index| {
        let claim = scene.get(Kind::Claim, &pods::target(scene.record, index).name)?;
        let volume = scene.volume(claim["spec"]["volumeName"].text())?;
        wait(
            (volume.is_null() || is_terminating(claim))
                .then(|| format!("claim {} to be bound", name_of(claim))),
        )?;
        Ok((claim, volume))
    };
    (0..scene.record.claims.len()).map(target).collect()
}

/// Goes on once this pod has succeeded and no other can write to the targets, or once it has failed for a reason that would recur.
fn pass(scene: &Scene, key: &Key, is_last: bool) -> Go<Result<(), String>> {
    let server = Some(pods::server(scene.record)).filter(|_| is_last || !pods::is_exclusive(scene.record));
    let is_other = |pod: &&Value| !server.iter().chain([key]).any(|own| name_of(pod) == &*own.name);
    let others: Vec<&Value> = scene.copy_pods()?.into_iter().filter(is_other).collect();
    scene.remove(Kind::Pod, others.iter().copied())?;
    let running = others.iter().filter(|pod| !Phase::read(&pod["status"]).is_final());
    wait(running.map(|pod| format!("pod {} to stop", name_of(pod))))?;

    let (pod, filled) = (scene.copy_pod(key)?, supply(scene)?);
    if let Some(pod) = pod {
        let (phase, is_spent) =
            (Phase::read(&pod["status"]), is_terminating(pod) || annotation(pod, marks::REPLACES) != filled);
        match pods::lasting_failure(pod) {
            Some(why) if !is_spent => return Ok(Err(why)),
            _ if is_spent || phase == Phase::Failed => {
                scene.remove(Kind::Pod, [pod])?;
                return Err(Step::Wait(format!("pod {} to stop", key.name)));
            }
            _ if phase == Phase::Succeeded => return Ok(Ok(())),
            _ => {}
        }
    }
    if let Some(why) = server.as_ref().map(|_| serve(scene)).transpose()?.flatten() {
        return Ok(Err(why));
    }
    let Some(pod) = pod else {
        let mut body = pods::client(scene.order, scene.record, is_last, server.is_some());
        body.slot("metadata").slot("annotations").set(marks::REPLACES, filled);
        let doing = if is_last { "" } else { "copying while the workload runs" };
        return Err(Step::Write(doing.into(), vec![scene.make(Kind::Pod, key, body)]));
    };
    let source = server.map(|key| scene.copy_pod(&key)).transpose()?.flatten();
    for waiting in
        [Some(pod), source].into_iter().flatten().filter(|pod| Phase::read(&pod["status"]) == Phase::Pending)
    {
        wait([format!("pod {} to start{}", name_of(waiting), pods::trouble(waiting))])?;
    }
    let log = scene.seen.outcome(&Request {
        side: Side::Home,
        kind: Kind::Pod,
        key: key.clone(),
        verb: Verb::Log,
    })?;
    let said = log.as_ref().ok().and_then(|log| log.text().lines().next_back()).unwrap_or("no word yet");
    Err(Step::Wait(format!("the copy: {}", clip(said, 500))))
}

/// Makes what the copy pods need. Returns the UIDs of the claims that they fill, since a pass counts only for those.
fn supply(scene: &Scene) -> Go<String> {
    let (mut missing, mut filled) = (Vec::new(), Vec::new());
    for (kind, key, body) in pods::surroundings(scene.order, scene.record) {
        let found = scene.get(kind, &key.name)?;
        filled.extend((kind == Kind::Claim).then(|| found["metadata"]["uid"].text()));
        missing.extend(found.is_null().then(|| scene.make(kind, &key, body)));
    }
    write("", missing).map(|()| filled.join(","))
}

/// Keeps a pod that serves the sources on the node where the workload has them, or says why none can.
fn serve(scene: &Scene) -> Go<Option<String>> {
    let (key, mut users) = (pods::server(scene.record), scene.users()?);
    users.retain(|pod| !pod["spec"]["nodeName"].is_null() && !Phase::read(&pod["status"]).is_final());
    let Some(pod) = scene.copy_pod(&key)? else {
        let place = survey::place_of(scene.volume(&scene.record.claims[0].source)?);
        let mut body = pods::source(scene.order, scene.record, place, users.first().copied());
        body.slot("metadata")
            .slot("annotations")
            .set(marks::BESIDE, users.first().map(|pod| json!(pod["metadata"]["uid"])));
        return write("", [scene.make(Kind::Pod, &key, body)]).map(|()| None);
    };
    let (beside, phase) = (annotation(pod, marks::BESIDE), Phase::read(&pod["status"]));
    let is_astray = match &users[..] {
        [] => !beside.is_empty() && phase == Phase::Pending,
        _ => users.iter().all(|user| user["metadata"]["uid"] != beside),
    };
    let failure = pods::lasting_failure(pod).filter(|_| !is_terminating(pod));
    scene.remove(Kind::Pod, ((is_astray || phase.is_final()) && failure.is_none()).then_some(pod))?;
    Ok(failure)
}
