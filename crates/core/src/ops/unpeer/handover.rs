//! `--handover`: the twins become the remote's own pods, under controllers of its own.
//!
//! Home's pods and claims are marked first, which makes every agent leave them alone. Then the twins
//! lose their marks and get their new owners. Only then is home scaled down.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::parts::delete;
use super::removal::unmark;
use super::scene::{Pod, Scene};
use super::schedules::Places;
use super::successors::widen;
use super::workloads::{Workload, owner_of};
use super::{
    Preview, budgets, connect, count, network, policies, removal, scalers, schedules, successors, workloads,
};
use crate::api::{Json, Kind, Meta, Patch, Phase, Request, Side, annotation, controller, marks, name_of};
use crate::model::{Owner, Twin};
use crate::naming::BRIDGE;
use crate::ops::plan::{Go, Step, merge, wait, write};
use crate::pod::Status;
use crate::proof::Word;
use crate::spec::{reads_field, token_projections};

/// Makes a ReplicaSet that shrinks choose these pods over those that run at home.
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Where each home namespace has been running its pods.
fn places(scene: &Scene) -> Go<Places> {
    let made = scene.ours(Kind::Namespace)?;
    let made = made.filter_map(|place| Some((Owner::read(place)?.home.namespace, name_of(place).into())));
    Ok(made.chain(scene.recorded_places()).collect())
}

fn homes(places: &Places) -> BTreeSet<&str> {
    places.keys().map(|home| &**home).collect()
}

fn obstacles(scene: &Scene, all: &[Workload]) -> Go<Vec<String>> {
    let mut obstacles = schedules::obstacles(scene, &places(scene)?)?;
    for workload in all.iter().filter(|workload| !workload.is_scaled_down(scene)) {
        let scaler = scalers::of(scene, workload)?;
        obstacles.extend(scaler.map(|what| format!("{workload} would be scaled up again by {what}.")));
        obstacles.extend(successors::obstacle(scene, workload)?.map(|why| format!("{workload} {why}.")));
    }
    let open = scene.live_pods().filter(|pod| !pod.handed_over && !pod.meta.terminating && !pod.is_daemon());
    for pod in open.filter(|_| !scene.order.force) {
        let key = &pod.meta.key;
        match controller(pod.object).map(|owner| owner["kind"].text()) {
            Some(kind) if owner_of(scene, pod.object)?.is_none() => obstacles.push(format!(
                "Pod {key} belongs to a {kind}, which cannot be handed over and would make it again at home. \
                 Pause that, and pass --force to leave the twin running with no owner."
            )),
            None if scene.twins_of(pod).next().is_none() => {
                obstacles.push(format!(
                    "Pod {key} has no twin and no owner, so it would be lost. Delete it, or pass --force."
                ));
            }
            _ => {}
        }
    }
    Ok(obstacles)
}

pub fn plan(scene: &Scene, plan: &mut Preview) -> Go {
    let all = workloads::find(scene)?;
    plan.obstacles = obstacles(scene, &all)?;
    plan.steps.push("Cordon the node, and stop steering pods to it.".into());
    let daemons = scene.live_pods().filter(|pod| pod.is_daemon());
    plan.steps.extend(daemons.map(|pod| format!("Evict the DaemonSet's pod {}.", pod.meta.key)));
    plan.steps.push("Give the twins, their copies, their claims and their namespaces to the remote. No container restarts.".into());
    for workload in &all {
        let (place, here, elsewhere) =
            (&workload.successor, workload.live().count(), workload.elsewhere(scene)?);
        let at_home =
            if workload.kind == Kind::Job { "suspend it".into() } else { format!("scale it to {elsewhere}") };
        plan.steps.push(format!(
            "Make {workload} again as {place}, with {}, and {at_home} at home.",
            count(here, "running pod")
        ));
        if elsewhere > 0 {
            plan.cautions.push(format!("{workload} is split: {here} on the remote and {elsewhere} elsewhere. Each side keeps its own, and their Services part."));
        }
    }
    let places = places(scene)?;
    schedules::plan(scene, &places, plan)?;
    budgets::plan(scene, plan)?;
    policies::plan(scene, &homes(&places), plan)?;
    let bare = scene.live_pods().filter(|pod| pod.controller.is_none());
    plan.steps.extend(bare.map(|pod| {
        format!("Leave the twin of pod {} running with no owner, and remove the pod at home.", pod.meta.key)
    }));
    plan.steps
        .push("Remove the keeper, any gateways and relays, the agent, its identity and the Node.".into());

    let mut usual = 0;
    for pod in scene.live_pods().filter(|pod| !pod.is_daemon()) {
        let spec = &pod.object["spec"];
        let (account, tokens) =
            (spec["serviceAccountName"].as_str().unwrap_or("default"), token_projections(spec));
        if tokens.iter().any(|token| account != "default" || !token["audience"].text().is_empty()) {
            plan.cautions.push(format!(
                "Pod {} has tokens of home's account {account}. They stop working, and the account's permissions are not copied.",
                pod.meta.key
            ));
        } else {
            usual += usize::from(!tokens.is_empty());
        }
    }
    if usual > 0 {
        plan.cautions.push(format!(
            "The default token of {} stops working, and so does their way to home's API server.",
            count(usual, "pod")
        ));
    }
    if all.iter().any(|workload| workload.successor.namespace != workload.meta.key.namespace) {
        plan.cautions.push("The remote's namespaces have other names, so pods that are made from now on cannot use home's full Service names.".into());
    }
    let orphans = scene.twins.iter().filter(|twin| twin.is_viable() && scene.is_orphan(twin));
    plan.cautions
        .extend(orphans.map(|twin| format!("The orphan {} becomes the remote's own too.", twin.meta.key)));
    removal::plan_uninstall(scene, plan)?;
    plan.leftovers.extend(scene.unsearched()?);
    for volume in scene.volumes()? {
        plan.leftovers.push(format!(
            "at home, claim {} and volume {}, whose deletion no longer touches the data",
            volume.holder.0, volume.meta.key
        ));
    }
    Ok(())
}

pub fn next(scene: &Scene, word: &Word) -> Go {
    removal::stop_steering(scene)?;
    let all = workloads::find(scene)?;
    if let Some(obstacle) = obstacles(scene, &all)?.into_iter().next() {
        return Err(Step::Refuse(obstacle));
    }
    mark_home(scene, word)?;
    let places = places(scene)?;
    schedules::suspend(scene, &places)?;
    connect(scene, false)?;
    policies::withdraw(scene, word, &homes(&places))?;
    budgets::part_at_home(scene)?;
    // A relay knows the twins and their Services by the marks that they are about to lose.
    network::remove_relays(scene, word)?;
    give_copies(scene, word)?;
    give_twins(scene, word)?;
    schedules::make(scene, &places)?;
    let pending: Vec<&Workload> = all.iter().filter(|workload| !workload.is_scaled_down(scene)).collect();
    successors::make(scene, &pending)?;
    scale_down(scene, &pending)?;
    let holding = all.iter().filter(|workload| !has_let_go(workload));
    wait(holding.map(|workload| format!("home to scale {workload} down")))?;
    removal::remove_pods(word, scene.pods.iter().filter(|pod| pod.handed_over))?;
    let places = scene.ours(Kind::Namespace)?.map(|place| removal::disown(Kind::Namespace, place));
    write("giving the namespaces to the remote", places)?;
    removal::uninstall(scene, word, Side::Remote)?;
    removal::remove_node(scene, word)
}

fn mark_home(scene: &Scene, word: &Word) -> Go {
    let open: Vec<&Pod> = scene.pods.iter().filter(|pod| !pod.handed_over && !pod.is_idle_daemon()).collect();
    // What is under way is left to an agent, so that each pod has one twin that may run, or none.
    // After a restore of home, a twin may have been given away already.
    let given: Vec<Meta> = scene.given()?.iter().map(Meta::read).collect();
    let is_in_motion = |pod: &&&Pod| {
        let twins: Vec<_> = scene.twins_of(pod).collect();
        let lost = twins.is_empty() && pod.twin_uid().is_some();
        let is_given = twins.is_empty() && given.iter().any(|twin| Some(&twin.uid) == pod.twin_uid());
        let unsettled = twins.iter().any(|twin| twin.gates.is_some() || !twin.is_viable()) || twins.len() > 1;
        !pod.phase.is_final()
            && !is_given
            && (pod.meta.terminating || pod.is_daemon() || lost || (unsettled && pod.record().is_some()))
    };
    let moving: Vec<&&Pod> = open.iter().filter(is_in_motion).collect();
    if !moving.is_empty() {
        connect(scene, true)?;
    }
    let daemons = moving.iter().filter(|pod| pod.is_daemon() && !pod.meta.terminating);
    write("evicting the pods of DaemonSets", daemons.filter_map(|pod| removal::evict(word, pod)))?;
    wait(moving.iter().map(|pod| format!("pod {} to settle", pod.meta.key)))?;

    let mark = |kind, object: &Value| {
        let uid = &object["metadata"]["uid"];
        let mut annotations = json!({marks::HANDED_OVER: uid});
        annotations.set(DELETION_COST, (kind == Kind::Pod).then(|| i32::MIN.to_string()));
        (!uid.is_null() && uid != annotation(object, marks::HANDED_OVER))
            .then(|| merge(Side::Home, kind, object, json!({"metadata": {"annotations": annotations}})))
    };
    let mut requests: Vec<Request> = open.iter().filter_map(|pod| mark(Kind::Pod, pod.object)).collect();
    for volume in scene.volumes()? {
        requests.extend(mark(Kind::Volume, volume.object));
        let claim = scene.seen.get(Side::Home, Kind::Claim, &volume.holder.0)?;
        requests.extend(mark(Kind::Claim, claim).filter(|_| claim["metadata"]["uid"] == *volume.holder.1));
    }
    write("marking home's pods and claims as handed over", requests)
}

/// Copies go first, since their selectors name the marks that the twins are about to lose.
fn give_copies(scene: &Scene, word: &Word) -> Go {
    write("removing placeholders", delete(word, Side::Remote, Kind::Pod, scene.placeholders()?))?;
    let mut places: Vec<&str> = scene.ours(Kind::Namespace)?.map(name_of).collect();
    places.extend(scene.twins.iter().map(|twin| &*twin.meta.key.namespace));
    let mut requests = delete(word, Side::Remote, Kind::EndpointSlice, scene.ours(Kind::EndpointSlice)?);
    for kind in [
        Kind::Secret,
        Kind::ConfigMap,
        Kind::Claim,
        Kind::Service,
        Kind::NetworkPolicy,
        Kind::PodDisruptionBudget,
        Kind::Ingress,
    ] {
        for copy in scene.ours(kind)? {
            let mut patch = unmark(copy, |_, _| false);
            if kind == Kind::Service && annotation(copy, marks::HOME_NAME) == BRIDGE {
                requests.extend(delete(word, Side::Remote, kind, [copy]));
                continue;
            }
            if matches!(kind, Kind::Service | Kind::NetworkPolicy | Kind::PodDisruptionBudget) {
                let mut spec = copy["spec"].clone();
                network::shut_relays_out(scene, &mut spec);
                widen(&mut spec, &places);
                if kind == Kind::PodDisruptionBudget {
                    budgets::restore(scene, copy, &mut spec)?;
                }
                patch.set("spec", crate::api::merge_diff(&copy["spec"], &spec));
            }
            if let Some(twin) = sole_user(scene, kind, copy)? {
                let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": twin.meta.key.name, "uid": twin.meta.uid});
                patch.slot("metadata").set("ownerReferences", vec![owner]);
            }
            requests.push(merge(Side::Remote, kind, copy, patch));
        }
    }
    let listed = scene.listed_copies()?.into_iter();
    requests.extend(listed.map(|(kind, copy)| removal::disown(kind, copy)));
    write("giving copies and claims to the remote", requests)
}

/// The twin that a copy is to end with: tokens and ephemeral volumes are of use only to the pod that mounts them.
fn sole_user<'s>(scene: &'s Scene, kind: Kind, copy: &Value) -> Go<Option<&'s Twin>> {
    let pod = match Owner::read(copy).filter(|_| kind == Kind::Claim) {
        Some(owner) => {
            let claim = scene.seen.get(Side::Home, kind, &owner.home)?;
            let is_its = claim["spec"]["volumeName"] == annotation(copy, marks::HOME_VOLUME);
            controller(claim)
                .filter(|owner| is_its && owner["kind"] == "Pod")
                .map(|owner| owner["uid"].text())
        }
        None => annotation(copy, marks::MINTED_FOR).split('/').next(),
    };
    let mut twins = scene.twins.iter().map(|twin| &**twin);
    Ok(twins.find(|twin| Some(&*twin.pod_uid) == pod && twin.gates.is_none()))
}

fn give_twins(scene: &Scene, word: &Word) -> Go {
    let twins: Vec<&Twin> = scene.twins.iter().map(|twin| &**twin).collect();
    removal::release(scene, &twins)?;
    let requests = scene.twins.iter().flat_map(|twin| {
        // One that is still behind its gate came late, and has never run.
        if twin.gates.is_some() && !twin.meta.terminating {
            return delete(word, Side::Remote, Kind::Pod, [twin.object]);
        }
        // The downward API reads some marks whenever a container starts.
        let mut patch = unmark(twin.object, |map, key| {
            reads_field(&twin.object["spec"], &format!("metadata.{map}['{key}']"))
        });
        let owners = twin.object["metadata"]["ownerReferences"].items();
        let others = owners.iter().filter(|owner| owner["kind"] != "Namespace");
        *patch.slot("metadata").slot("ownerReferences") = others.cloned().collect();
        patch.slot("metadata").slot("labels").set(marks::HANDED_OVER, scene.config.suffix());
        vec![merge(Side::Remote, Kind::Pod, twin.object, patch)]
    });
    write("giving the twins to the remote", requests)?;
    let templates = delete(word, Side::Remote, Kind::PodTemplate, scene.templates()?);
    write("removing the keeper's templates", templates)
}

fn scale_down(scene: &Scene, pending: &[&Workload]) -> Go {
    let (mut unready, mut requests) = (Vec::new(), Vec::new());
    for workload in pending {
        let elsewhere = workload.elsewhere(scene)?;
        // A ReplicaSet removes pending pods first, and then unready ones, whatever their cost.
        unready.extend(workload.live().filter(|_| elsewhere > 0).filter_map(|pod| {
            let mut status = Status::of(pod, scene.seen.time(Side::Home));
            status.set("Ready", false, ("HandedOver", "its twin is the remote's own"));
            let phase = json!({"status": {"phase": "Pending"}});
            let pending = Request::patch(Side::Home, Kind::Pod, &pod.meta, Patch::Status, phase);
            status.request(None).or((pod.phase == Phase::Running).then_some(pending))
        }));
        let patch = match workload.kind {
            Kind::Job => scene.handed_over(workload.object, "suspend", true.into()),
            _ => scene.handed_over(workload.object, "replicas", elsewhere.into()),
        };
        requests.push(merge(Side::Home, workload.kind, workload.object, patch));
    }
    write("scaling home down", unready)?;
    write("scaling home down", requests)
}

/// Whether home's controller knows that it is not to replace these pods.
fn has_let_go(workload: &Workload) -> bool {
    let observed = |object: &Value| {
        object["status"]["observedGeneration"].as_u64() >= object["metadata"]["generation"].as_u64()
    };
    let replicas = |object: &Value| object["spec"]["replicas"].as_u64();
    let Workload { kind, object, sets, .. } = workload;
    match kind {
        Kind::Job => object["status"]["conditions"].items().iter().any(|one| one["status"] == "True"),
        _ => observed(object) && sets.iter().all(|set| observed(set) && replicas(set) <= replicas(object)),
    }
}
