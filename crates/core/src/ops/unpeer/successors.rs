//! The remote's controllers, made so that they adopt the running twins and replace none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::scene::Scene;
use super::workloads::Workload;
use crate::api::{Json, Key, Kind, Meta, NAME_LABEL, Phase, Request, Side, is_terminating, marks, name_of};
use crate::config::{Config, Layout};
use crate::model::liqo::Liqo;
use crate::model::{StorageClass, is_withheld};
use crate::ops::plan::{Go, merge, wait, write};
use crate::spec::selector::rename_keys;
use crate::spec::{Source, metadata};
use crate::supply::store;
use crate::translate::{fields, scheduling};
use crate::{spec, translate};

const REVISION: &str = "controller-revision-hash";
/// The agent's flags and the remote's admission decided these, and only a twin still shows how.
const FROM_TWIN: [&str; 5] =
    ["nodeSelector", "tolerations", "priorityClassName", "runtimeClassName", "imagePullSecrets"];
const BARRIER: &str = "holdfast-handover";

pub fn is_successor(scene: &Scene, object: &Value) -> bool {
    object["metadata"]["labels"][marks::HANDED_OVER] == scene.config.suffix()
}

fn succeeded_unseen(scene: &Scene, workload: &Workload) -> Go<u64> {
    let given = scene.given()?.iter().chain(scene.twins.iter().map(|twin| twin.object)).map(Meta::read);
    let there: BTreeSet<_> = given.map(|meta| meta.uid).collect();
    let seen = workload.pods.iter().filter(|pod| {
        pod.phase == Phase::Succeeded
            && pod.record().and_then(|record| record.uid.as_ref()).is_some_and(|uid| there.contains(uid))
    });
    Ok(workload.object["status"]["succeeded"].as_u64().unwrap_or(0).saturating_sub(seen.count() as u64))
}

/// Why its successor would restart a pod, run work twice or lose data.
pub fn obstacle(scene: &Scene, workload: &Workload) -> Go<Option<String>> {
    let (spec, status) = (&workload.object["spec"], &workload.object["status"]);
    if workload.kind == Kind::StatefulSet && scene.config.is_single() {
        return Ok(Some(
            "has pods with hashed names, which no StatefulSet would adopt; move it home, or use --keep"
                .into(),
        ));
    }
    let pods = spec.pointer("/jobTemplate/spec").unwrap_or(spec);
    if !pods["template"]["spec"]["resourceClaims"].items().is_empty() {
        return Ok(Some(
            "has resourceClaims, whose templates the remote lacks; move it home, or use --keep".into(),
        ));
    }
    for (kind, key, _) in parts(scene, workload) {
        let existing = scene.seen.get(Side::Remote, kind, &key)?;
        if !existing.is_null() && !is_successor(scene, existing) {
            return Ok(Some(format!(
                "cannot be made again, since the remote has its own {} {key}; remove that",
                kind.name()
            )));
        }
    }
    let is_current = |set: &Value| {
        let mut template = set["spec"]["template"].clone();
        template.slot("metadata").slot("labels").remove("pod-template-hash");
        template == spec["template"]
    };
    let rolling = match workload.kind {
        Kind::Deployment => !matches!(workload.sets[..], [set] if is_current(set)),
        Kind::StatefulSet => {
            workload.live().any(|pod| pod.object["metadata"]["labels"][REVISION] != status["updateRevision"])
        }
        _ => false,
    };
    if rolling {
        return Ok(Some("has pods of an earlier revision; finish its rollout, or undo it".into()));
    }
    let mut records = workload.live().filter_map(|pod| pod.record());
    if records.any(|record| record.namespace != workload.successor.namespace) {
        return Ok(Some("has twins in two remote namespaces; restart it to bring them together".into()));
    }
    let elsewhere = workload.elsewhere(scene)?;
    if elsewhere > 0 && matches!(workload.kind, Kind::StatefulSet | Kind::Job) {
        return Ok(Some(format!(
            "is split, with {elsewhere} of its pods on other nodes, and both sides would run the same work; bring it to one side"
        )));
    }
    if workload.kind == Kind::Job
        && spec["completionMode"] == "Indexed"
        && succeeded_unseen(scene, workload)? > 0
    {
        return Ok(Some("has finished indexes that the remote would run again; let it finish".into()));
    }
    for volume in scene.volumes()? {
        let (claim, set) = (&volume.holder.0, &workload.meta.key);
        let templates = spec["volumeClaimTemplates"].items().iter();
        let mut stems = templates.map(|template| format!("{}-{}-", name_of(template), set.name));
        let is_its = stems
            .any(|stem| claim.name.strip_prefix(&stem).is_some_and(|ordinal| ordinal.parse::<u32>().is_ok()));
        if is_its
            && claim.namespace == set.namespace
            && volume.place != workload.successor.sibling(claim.name.clone())
        {
            return Ok(Some(format!(
                "has the data of claim {} in the remote's claim {}, where a StatefulSet would not look; bind that disk to a remote claim of \
                 the first name and adopt it, or use --keep",
                claim.name, volume.place
            )));
        }
    }
    Ok(None)
}

/// The controllers to make, in order, each with its original. A Deployment takes a ReplicaSet with an
/// equal template for its own, so that comes first.
fn parts<'a>(scene: &Scene, workload: &Workload<'_, 'a>) -> impl Iterator<Item = (Kind, Key, &'a Value)> {
    let all =
        workload.sets.iter().map(|set| (Kind::ReplicaSet, *set)).chain([(workload.kind, workload.object)]);
    all.map(|(kind, object)| {
        (kind, workload.successor.sibling(scene.config.remote_name(&Meta::read(object).key)), object)
    })
}

/// Its twins that have been given to the remote.
fn twins<'a>(scene: &Scene<'a>, workload: &Workload) -> Go<Vec<&'a Value>> {
    let places: BTreeSet<Key> = workload.live().filter_map(|pod| Some(pod.record()?.place())).collect();
    Ok(scene.given()?.iter().filter(|twin| places.contains(&Meta::read(twin).key)).collect())
}

/// Goes on once each of these workloads has a successor that needs nothing more.
pub fn make(scene: &Scene, pending: &[&Workload]) -> Go {
    let (mut references, mut creates, mut repairs, mut awaited) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for workload in pending {
        for (kind, key, original) in parts(scene, workload) {
            let existing = scene.seen.get(Side::Remote, kind, &key)?;
            if existing.is_null() {
                let successor = successor(scene, workload, kind, original)?;
                let (spec, template) =
                    (&original["spec"]["template"]["spec"], &successor["spec"]["template"]);
                references.extend(missing_references(scene, workload, spec, template)?);
                creates.push(Request::create(Side::Remote, kind, &key, successor));
                break;
            }
            if kind != Kind::Job && existing["status"]["observedGeneration"].is_null() {
                awaited.push(format!("the remote to take up {} {key}", kind.name()));
                break;
            }
            let strategy = &original["spec"]["updateStrategy"];
            if kind == Kind::StatefulSet && existing["spec"]["updateStrategy"]["type"] == "OnDelete" {
                // The template differs from home's, and so does the revision that the pods must show.
                let (twins, status) = (twins(scene, workload)?, &existing["status"]);
                let label = json!({"metadata": {"labels": {REVISION: status["updateRevision"]}}});
                let stale = twins
                    .iter()
                    .filter(|twin| twin["metadata"]["labels"][REVISION] != status["updateRevision"]);
                repairs.extend(stale.map(|twin| merge(Side::Remote, Kind::Pod, twin, label.clone())));
                let running = twins.iter().filter(|twin| !is_terminating(twin)).count() as u64;
                let updated = status["updatedReplicas"].as_u64().unwrap_or(0);
                if updated < running.max(status["replicas"].as_u64().unwrap_or(0)) {
                    awaited.push(format!("the remote's StatefulSet {key} to adopt its pods"));
                } else if strategy["type"] != "OnDelete" {
                    let patch = json!({"spec": {"updateStrategy": strategy}});
                    repairs.push(merge(Side::Remote, kind, existing, patch));
                }
            }
        }
    }
    copy_references(references)?;
    await_controllers(scene, creates.iter().map(|create| &*create.key.namespace).collect())?;
    write("making the workloads on the remote", creates)?;
    write("having StatefulSets adopt their pods", repairs)?;
    wait(awaited)
}

pub fn copy_references(mut references: Vec<Request>) -> Go {
    references.sort_by(|one, other| (one.kind, &one.key).cmp(&(other.kind, &other.key)));
    references.dedup();
    write("copying what the workloads refer to", references)
}

/// A controller whose cache still showed the twins' old owner would start more pods beside them. The
/// remote's controllers share one cache, so a budget that counts all the twins shows that it has caught up.
fn await_controllers(scene: &Scene, places: BTreeSet<&str>) -> Go {
    let (suffix, mut budgets, mut awaited) = (scene.config.suffix(), Vec::new(), Vec::new());
    for place in places {
        let key = Key::new(place, format!("{BARRIER}-{suffix}"));
        let twins =
            scene.given()?.iter().filter(|twin| twin["metadata"]["namespace"] == place).count() as u64;
        let budget = scene.seen.get(Side::Remote, Kind::PodDisruptionBudget, &key)?;
        if budget.is_null() {
            let spec = json!({"minAvailable": 0, "selector": {"matchLabels": {marks::HANDED_OVER: suffix}}});
            let budget = json!({"metadata": {"labels": {marks::PEERING: suffix}}, "spec": spec});
            budgets.push(Request::create(Side::Remote, Kind::PodDisruptionBudget, &key, budget));
        } else if budget["status"]["expectedPods"].as_u64().unwrap_or(0) < twins {
            awaited.push(format!("the remote's controllers to see the pods in {place}"));
        }
    }
    write("checking that the remote's controllers see the twins", budgets)?;
    wait(awaited)
}

fn successor(scene: &Scene, workload: &Workload, kind: Kind, original: &Value) -> Go<Value> {
    let mut spec = original["spec"].clone();
    rename_keys(spec.slot("selector"));
    spec.set("template", template(scene, workload, &original["spec"]["template"])?);
    if let Some(scope) = scene.config.scope(&workload.meta.key.namespace) {
        spec.slot("selector").slot("matchLabels").set(marks::SCOPE, &*scope);
        spec.slot("template").slot("metadata").slot("labels").set(marks::SCOPE, scope);
    }
    if kind == Kind::Job {
        // The twins bear the home Job's UID, so the selector stays. Those that have finished are counted again.
        spec.set("manualSelector", true);
        spec.remove("managedBy");
        let unseen = succeeded_unseen(scene, workload)?;
        spec.set("completions", spec["completions"].as_u64().map(|all| all.saturating_sub(unseen).max(1)));
    } else {
        spec.set("replicas", workload.remote_replicas(scene)?);
    }
    if kind == Kind::StatefulSet {
        spec.set("updateStrategy", json!({"type": "OnDelete"}));
        for claim in spec.items_mut("volumeClaimTemplates") {
            claim.remove("status");
            use_remote_class(scene, claim)?;
        }
    }
    let mut metadata = metadata::passed_on_to_copy(&original["metadata"]);
    if kind == Kind::ReplicaSet {
        // Its Deployment selects it by the labels of its pods.
        metadata.set("labels", spec["template"]["metadata"]["labels"].clone());
    }
    let notes = metadata["annotations"].only(|key| !key.starts_with("deployment.kubernetes.io/"));
    metadata.set("annotations", notes);
    metadata.slot("labels").set(marks::HANDED_OVER, scene.config.suffix());
    Ok(json!({"metadata": metadata, "spec": spec}))
}

fn use_remote_class(scene: &Scene, claim: &mut Value) -> Go {
    let volumes: Vec<Value> = scene.volumes()?.iter().map(|volume| volume.spec.unpack()).collect();
    let alike = volumes.iter().find(|volume| volume["storageClassName"] == claim["spec"]["storageClassName"]);
    let attributes = alike.or(volumes.first()).map(|volume| &volume["csi"]["volumeAttributes"]);
    claim.slot("spec").set("storageClassName", attributes.map(|all| all[StorageClass::PARAMETER].clone()));
    Ok(())
}

/// Home's template, for pods that are the remote's own.
pub fn template(scene: &Scene, workload: &Workload, original: &Value) -> Go<Value> {
    let (mut spec, home) = (original["spec"].clone(), &workload.meta.key.namespace);
    let chosen: BTreeMap<_, _> = scene.recorded_places().collect();
    let layout = if workload.successor.namespace == *home && !scene.config.is_single() {
        Layout::Same
    } else {
        scene.config.layout.clone()
    };
    translate::single::rename(&scene.config, &workload.meta.key, &mut spec);
    fields::remove_settled_at_home(&mut spec);
    let config = Config { layout, ..scene.config.clone() };
    let place_of =
        |namespace: &Arc<str>| chosen.get(namespace).cloned().unwrap_or_else(|| config.place(namespace));
    scheduling::place(&config, &place_of, home, &mut spec);
    widen(&mut spec, &[]);
    spec.retain("tolerations", |toleration| !marks::is_ours(toleration["key"].text()));
    let twin = twins(scene, workload)?.first().map(|twin| &twin["spec"]);
    if let Some(twin) = twin {
        // Only the twins' resolver knows the hashed names.
        let resolving =
            ["dnsPolicy", "dnsConfig", "hostAliases"].into_iter().filter(|_| scene.config.is_single());
        FROM_TWIN.into_iter().chain(resolving).for_each(|field| spec.set(field, twin[field].clone()));
        if let Some(nodes) = twin["affinity"].get("nodeAffinity") {
            spec.slot("affinity").set("nodeAffinity", nodes.clone());
        }
    }
    // An account of the remote's own under the same name may have permissions that these pods never had.
    let mapped =
        twin.and_then(|twin| twin["serviceAccountName"].as_str()).filter(|account| *account != "default");
    let mut account =
        mapped.or(original["spec"]["serviceAccountName"].as_str().filter(|_| !scene.config.is_single()));
    if let Some(name) = account.filter(|_| mapped.is_none()) {
        let existing =
            scene.seen.get(Side::Remote, Kind::ServiceAccount, &workload.successor.sibling(name))?;
        account = account.filter(|_| existing.is_null() || is_successor(scene, existing));
    }
    spec.set("serviceAccountName", account);
    let volumes = scene.volumes()?;
    for volume in spec.items_mut("volumes") {
        if let Some(mount) = volume.get_mut("persistentVolumeClaim") {
            let claim = Key::new(home.clone(), mount["claimName"].text());
            let bound = &scene.seen.get(Side::Home, Kind::Claim, &claim)?["spec"]["volumeName"];
            for one in volumes.iter().filter(|one| *bound == *one.meta.key.name) {
                mount.set("claimName", &*one.place.name);
            }
        } else if let Some(claim) = volume.pointer_mut("/ephemeral/volumeClaimTemplate") {
            use_remote_class(scene, claim)?;
        }
    }
    let mut passed_on = metadata::passed_on(original);
    let mut kept = json!({});
    ["labels", "annotations"].into_iter().for_each(|map| kept.set(map, passed_on.remove(map)));
    Ok(json!({"metadata": kept, "spec": spec}))
}

/// The creates for what a template refers to and no twin has needed.
pub fn missing_references(
    scene: &Scene,
    workload: &Workload,
    spec: &Value,
    translated: &Value,
) -> Go<Vec<Request>> {
    let labels = json!({marks::HANDED_OVER: scene.config.suffix()});
    let needs =
        spec::needs(&workload.meta.key.name, spec).into_iter().filter(|need| need.source != Source::Tokens);
    let account =
        translated["spec"]["serviceAccountName"].as_str().map(|name| (Kind::ServiceAccount, name.into()));
    let mut creates = Vec::new();
    for (kind, name) in needs.map(|need| (need.source.kind(), need.name)).chain(account) {
        let home = workload.meta.key.sibling(Arc::clone(&name));
        let name = if kind == Kind::ServiceAccount { name } else { scene.config.remote_name(&home) };
        let key = workload.successor.sibling(name);
        if !scene.seen.get(Side::Remote, kind, &key)?.is_null() {
            continue;
        }
        let source = scene.seen.get(Side::Home, kind, &home)?;
        if !source.is_null() && !is_withheld(source) && !Liqo(true).skips(source) {
            let mut copy = store::content(source);
            copy.set("automountServiceAccountToken", source["automountServiceAccountToken"].clone());
            copy.set("metadata", json!({"labels": labels}));
            creates.push(Request::create(Side::Remote, kind, &key, copy));
        }
    }
    Ok(creates)
}

/// Takes our marks out of every selector. One that reached into all namespaces, or all of ours, now names ours.
pub fn widen(value: &mut Value, places: &[&str]) {
    let narrowed = !value["podSelector"]["matchLabels"][marks::HOME].is_null();
    let namespaces = &value["namespaceSelector"];
    if narrowed && (*namespaces == json!({}) || !namespaces["matchLabels"][marks::HOME].is_null()) {
        let places: BTreeSet<_> = places.iter().collect();
        let named = json!({"matchExpressions": [{"key": NAME_LABEL, "operator": "In", "values": places}]});
        value.set("namespaceSelector", named);
    }
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| key != marks::HOME && key != marks::NODE);
            fields.values_mut().for_each(|field| widen(field, places));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| widen(item, places)),
        _ => {}
    }
}
