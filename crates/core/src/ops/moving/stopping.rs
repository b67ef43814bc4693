//! Stopping the workload, within its disruption budgets.

use serde_json::Value;

use super::fence;
use super::scene::Scene;
use crate::api::{Json, Kind, Phase, Side, Timestamp, controller, holds, is_terminating, name_of, selects};
use crate::model::moves::{Move, Stage};
use crate::ops::plan::{Go, wait, write};
use crate::proof::Proof;

fn is_serving(pod: &Value) -> bool {
    holds(pod, "Ready") && !is_terminating(pod)
}

/// The pods that no move may evict: nothing would make them again.
fn lasting(scene: &Scene) -> Go<Vec<String>> {
    let stopping = Move { stage: Stage::Stopping, ..scene.record.clone() };
    let spared = scene
        .users()?
        .into_iter()
        .filter(|pod| !is_terminating(pod) && Proof::moving(&stopping, pod).is_none());
    Ok(spared
        .map(|pod| format!("pod {} to finish, since nothing would start it again", name_of(pod)))
        .collect())
}

/// Goes on once all of the workload's pods can stop together. Half a stop would last until the budget changed.
pub fn begin(scene: &Scene) -> Go {
    wait(lasting(scene)?)?;
    let (users, pods) = (scene.users()?, scene.order.list(scene.seen, Kind::Pod)?);
    let serving = || users.iter().filter(|pod| is_serving(pod));
    for budget in scene.order.list(scene.seen, Kind::PodDisruptionBudget)? {
        let selector = &budget["spec"]["selector"];
        let needed = serving()
            .filter(|pod| !selector.is_null() && selects(selector, &pod["metadata"]["labels"]))
            .count();
        let is_short = budget["status"]["disruptionsAllowed"].as_u64().unwrap_or(0) < needed as u64;
        wait(is_short.then(|| {
            format!(
                "PodDisruptionBudget {} to allow {needed} pod(s) to stop; change it if it never will",
                name_of(budget)
            )
        }))?;
    }
    for owner in
        serving().filter_map(|pod| controller(pod)).filter(|owner| owner["kind"] == Kind::StatefulSet.name())
    {
        let wanted =
            scene.get(Kind::StatefulSet, owner["name"].text())?["spec"]["replicas"].as_u64().unwrap_or(0);
        let ready = pods
            .iter()
            .filter(|pod| is_serving(pod) && controller(pod).is_some_and(|it| it["uid"] == owner["uid"]))
            .count();
        wait(
            ((ready as u64) < wanted)
                .then(|| format!("all members of StatefulSet {} to be Ready", owner["name"].text())),
        )?;
    }
    scene.note("stopping the workload", |record| {
        (record.stage, record.round) = (Stage::Stopping, record.round.saturating_add(1));
        record.stopped_at = scene.seen.time(Side::Home).0;
    })
}

/// Goes on once no pod of the workload's is left. Finished ones would keep its claims from being deleted.
pub fn evict(scene: &Scene) -> Go {
    let users = scene.users()?;
    let owners = users
        .iter()
        .filter_map(|pod| controller(pod))
        .map(|it| (it["kind"].text().to_owned(), it["name"].text().to_owned()));
    if let Some(new) = owners.into_iter().find(|owner| !scene.record.owners.contains(owner)) {
        scene.note("", |record| record.owners.push(new))?;
    }
    wait(lasting(scene)?)?;
    let removal = |pod: &&Value| {
        let proof = Proof::moving(scene.record, pod)?;
        Some(if Phase::read(&pod["status"]).is_final() { proof.delete(None) } else { proof.evict() })
    };
    write("", users.iter().filter_map(removal))?;
    wait(users.iter().map(|pod| format!("pod {} to stop", name_of(pod))))
}

/// Lets the workload go on where it was, if it has been down for longer than the operator allows.
pub fn mind_downtime(scene: &Scene, failure: &mut Option<String>) -> Go {
    let down_for = scene.seen.time(Side::Home) - Timestamp(scene.record.stopped_at);
    let Some(limit) =
        scene.order.max_downtime.or(scene.record.max_downtime).filter(|limit| down_for > *limit)
    else {
        return Ok(());
    };
    *failure = Some(format!(
        "the switch was not ready within --max-downtime of {}s, so the workload goes on where it was",
        limit.as_secs()
    ));
    scene.turn_to(Stage::Copying, "")
}

pub fn stop(scene: &Scene, failure: &mut Option<String>) -> Go {
    scene.keep_to_claims(failure)?;
    mind_downtime(scene, failure)?;
    fence::raise(scene)?;
    evict(scene)?;
    scene.note("copying the rest, and verifying every byte", |record| record.stage = Stage::Finishing)
}
