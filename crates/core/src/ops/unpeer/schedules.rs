//! CronJobs in a handover. One whose Jobs run on this node is suspended at home, and only then made on the
//! remote, so that no time fires on both sides.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::scene::Scene;
use super::successors::is_successor;
use super::workloads::{Workload, owner_of};
use super::{Preview, policies, scalers, successors};
use crate::api::{Json, Key, Kind, Meta, Request, Side, annotation, controller, is_terminating, marks};
use crate::model::is_withheld;
use crate::ops::plan::{Go, merge, write};
use crate::spec;
use crate::spec::{CONTAINER_LISTS, Source, metadata, pinned_to, security};

/// By home namespace, the remote one.
pub type Places = BTreeMap<Arc<str>, Arc<str>>;

/// Those that go to the remote, and the others of the same namespaces.
fn find<'s, 'a>(scene: &'s Scene<'a>, places: &Places) -> Go<(Vec<Workload<'s, 'a>>, Vec<Workload<'s, 'a>>)> {
    let (mut going, mut staying) = (Vec::new(), Vec::new());
    for (home, place) in places {
        let all = scene.at_home(Kind::CronJob, home)?;
        for object in all.iter().filter(|object| !is_terminating(object)) {
            let (meta, mut pods) = (Meta::read(object), Vec::new());
            for pod in
                scene.pods.iter().filter(|pod| pod.meta.key.namespace == *home && pod.record().is_some())
            {
                let above = owner_of(scene, pod.object)?.and_then(|(_, job)| controller(job));
                pods.extend(above.is_some_and(|owner| owner["uid"] == *meta.uid).then_some(pod));
            }
            let successor = Key::new(place.clone(), meta.key.name.clone());
            let schedule = Workload { kind: Kind::CronJob, object, meta, sets: Vec::new(), pods, successor };
            let goes = schedule.is_scaled_down(scene)
                || !schedule.pods.is_empty()
                || runs_only_here(scene, &schedule)?;
            if goes { &mut going } else { &mut staying }.push(schedule);
        }
    }
    Ok((going, staying))
}

fn template<'a>(schedule: &Workload<'_, 'a>) -> &'a Value {
    &schedule.object["spec"]["jobTemplate"]["spec"]["template"]
}

fn runs_only_here(scene: &Scene, schedule: &Workload) -> Go<bool> {
    let spec = &template(schedule)["spec"];
    if let Some(node) = spec["nodeName"].as_str() {
        return Ok(scene.is_own(node));
    }
    if let Some(Some(named)) = pinned_to(spec) {
        return Ok(named.iter().all(|node| *node == *scene.config.node));
    }
    let policy = policies::of(scene, &schedule.meta.key.namespace)?;
    Ok(policy.is_some_and(|(policy, others)| policy["spec"]["pods"] == "Remote" && others.is_empty()))
}

/// Why it cannot be made on the remote.
fn hindrance(scene: &Scene, schedule: &Workload) -> Go<Option<&'static str>> {
    if scene.config.is_single() {
        return Ok(Some("its pods would not find their Services under the hashed names"));
    }
    // No twin vouches for this template, and it is made with the operator's permissions.
    let spec = &template(schedule)["spec"];
    if security::beyond_baseline(spec).is_some() || uses_host(spec) {
        return Ok(Some("its template goes beyond the baseline Pod Security level"));
    }
    for need in spec::needs(&schedule.meta.key.name, spec) {
        let key = schedule.meta.key.sibling(need.name.clone());
        let is_required = need.source != Source::Tokens && !need.optional;
        if is_required && is_withheld(scene.seen.get(Side::Home, need.source.kind(), &key)?) {
            return Ok(Some("it needs a Secret or a ConfigMap that may not leave home"));
        }
    }
    let existing = scene.seen.get(Side::Remote, Kind::CronJob, &schedule.successor)?;
    Ok((!existing.is_null() && !is_successor(scene, existing))
        .then_some("the remote has its own of that name"))
}

fn uses_host(spec: &Value) -> bool {
    let containers = CONTAINER_LISTS.iter().flat_map(|list| spec[list].items());
    ["hostNetwork", "hostPID", "hostIPC"].iter().any(|field| spec[field] == true)
        || spec["volumes"].items().iter().any(|volume| !volume["hostPath"].is_null())
        || containers.flat_map(|one| one["ports"].items()).any(|port| port["hostPort"].as_u64() > Some(0))
}

pub fn obstacles(scene: &Scene, places: &Places) -> Go<Vec<String>> {
    // From the first mark on, home no longer learns that a Job has ended.
    let can_wait = !scene.order.force && !scene.pods.iter().any(|pod| pod.handed_over);
    let mut obstacles = Vec::new();
    for schedule in find(scene, places)?.0.iter().filter(|schedule| !schedule.is_scaled_down(scene)) {
        let scaler = scalers::of(scene, schedule)?;
        obstacles.extend(scaler.map(|what| format!("{schedule} would be resumed at home by {what}.")));
        let spec = &schedule.object["spec"];
        let is_exclusive =
            matches!(spec["concurrencyPolicy"].text(), "Forbid" | "Replace") && spec["suspend"] != true;
        if can_wait && is_exclusive && schedule.live().next().is_some() {
            obstacles.push(format!(
                "{schedule} allows one Job at a time, and the remote's would not know of the one that runs. Let that finish, or suspend the CronJob."
            ));
        }
    }
    Ok(obstacles)
}

pub fn plan(scene: &Scene, places: &Places, plan: &mut Preview) -> Go {
    let (going, staying) = find(scene, places)?;
    for schedule in &going {
        match hindrance(scene, schedule)? {
            None => plan
                .steps
                .push(format!("Suspend {schedule} at home, and make it again as {}.", schedule.successor)),
            Some(why) => {
                plan.steps.push(format!("Suspend {schedule} at home."));
                plan.cautions.push(format!(
                    "{schedule} fires nowhere until you resume it or make it on the remote: {why}."
                ));
            }
        }
    }
    let firing = staying.iter().filter(|schedule| schedule.object["spec"]["suspend"] != true);
    plan.cautions.extend(
        firing.map(|schedule| format!("{schedule} has no pod on this node, and goes on firing at home.")),
    );
    Ok(())
}

pub fn suspend(scene: &Scene, places: &Places) -> Go {
    let (going, _) = find(scene, places)?;
    let requests = going.iter().filter(|schedule| !schedule.is_scaled_down(scene)).map(|schedule| {
        let patch = scene.handed_over(schedule.object, "suspend", true.into());
        merge(Side::Home, Kind::CronJob, schedule.object, patch)
    });
    write("suspending CronJobs at home", requests)
}

pub fn make(scene: &Scene, places: &Places) -> Go {
    let (mut references, mut creates) = (Vec::new(), Vec::new());
    for schedule in find(scene, places)?.0.iter().filter(|schedule| schedule.is_scaled_down(scene)) {
        if hindrance(scene, schedule)?.is_some()
            || !scene.seen.get(Side::Remote, Kind::CronJob, &schedule.successor)?.is_null()
        {
            continue;
        }
        let (original, mut spec) = (template(schedule), schedule.object["spec"].clone());
        let pods = successors::template(scene, schedule, original)?;
        references.extend(successors::missing_references(scene, schedule, &original["spec"], &pods)?);
        let before: Value =
            serde_json::from_str(annotation(schedule.object, marks::BEFORE_HANDOVER)).unwrap_or_default();
        spec.set("suspend", before["suspend"].clone());
        let job = spec.slot("jobTemplate").slot("spec");
        job.set("template", pods);
        job.remove("managedBy");
        let mut metadata = metadata::passed_on_to_copy(&schedule.object["metadata"]);
        metadata.slot("labels").set(marks::HANDED_OVER, scene.config.suffix());
        let successor = json!({"metadata": metadata, "spec": spec});
        creates.push(Request::create(Side::Remote, Kind::CronJob, &schedule.successor, successor));
    }
    successors::copy_references(references)?;
    write("making the CronJobs on the remote", creates)
}
