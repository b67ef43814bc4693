//! What keeps a stopped workload stopped: an admission policy that lets nobody else mount its claims, or make them anew.
//!
//! No controller is edited, so nothing has to be put back, and no GitOps tool has anything to undo.

use serde_json::json;

use super::Order;
use super::scene::Scene;
use crate::api::{Failure, Key, Kind, Meta, NAME_LABEL, Query, Request, Side, annotation, marks};
use crate::ops::plan::{Go, Seen, Step, wait, write};
use crate::proof::Proof;

const PARTS: [Kind; 2] = [Kind::AdmissionBinding, Kind::AdmissionPolicy];

fn key(scene: &Scene) -> Key {
    Key::global(scene.record.part(scene.record.round).name)
}

pub fn stands(scene: &Scene) -> Go<bool> {
    PARTS.into_iter().try_fold(true, |stands, kind| {
        Ok(stands && !scene.seen.get(Side::Home, kind, &key(scene))?.is_null())
    })
}

/// Admission learns of a policy through a watch, so only a refusal shows that it holds. This gives any refusal of a claim like the move's.
fn refusal(scene: &Scene, name: &str) -> Go<String> {
    let like = json!({"spec": scene.record.claims[0].manifest["spec"]});
    let probe = Request::create(Side::Home, Kind::Claim, &scene.record.meta.key.sibling(name), like);
    match scene.seen.outcome(&probe.rehearsed(None))? {
        Err(Failure::Refused(why)) => Ok(why.to_string()),
        Ok(_) | Err(Failure::AlreadyExists) => Ok(String::new()),
        Err(failure) => Err(Step::Wait(format!("the home cluster: {failure}"))),
    }
}

fn is_ours(scene: &Scene, refusal: &str) -> bool {
    refusal.contains(&format!("Policy '{}", scene.record.part("").name))
}

/// Goes on once this round's fence holds.
pub fn raise(scene: &Scene) -> Go {
    let (record, key) = (scene.record, key(scene));
    let claims = json!(
        record.claims.iter().map(|claim| &claim.name).chain([&key.name.to_string()]).collect::<Vec<_>>()
    );
    let (mark, id, namespace) = (marks::MOVE, record.id(), &record.meta.key.namespace);
    let expression = format!(
        "request.kind.kind == 'Pod' ? object.metadata.?labels[?'{mark}'].orValue('') == '{id}' || \
         !object.spec.?volumes.orValue([]).exists(volume, volume.?persistentVolumeClaim.?claimName.orValue('') in {claims}) : \
         object.metadata.?annotations[?'{mark}'].orValue('').startsWith('{id}') || !(object.metadata.name in {claims})"
    );
    let (first, to) = (&record.claims[0].name, &record.to);
    let message = format!(
        "claim {first} is being moved; if no command is at work, run `holdfast move pvc/{first} -n {namespace} --to {to}`"
    );
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods", "persistentvolumeclaims"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {NAME_LABEL: namespace}}},
        "validations": [{"expression": expression, "message": message, "reason": "Forbidden"}],
    });
    let mut missing = Vec::new();
    for (kind, spec) in
        PARTS.into_iter().zip([json!({"policyName": key.name, "validationActions": ["Deny"]}), policy])
    {
        let body = json!({"metadata": {"labels": {mark: namespace}}, "spec": spec});
        missing.extend(
            scene
                .seen
                .get(Side::Home, kind, &key)?
                .is_null()
                .then(|| Request::create(Side::Home, kind, &key, body)),
        );
    }
    write("", missing)?;
    let said = refusal(scene, &key.name)?;
    wait((!is_ours(scene, &said)).then(|| format!("home to enforce admission policy {} {said}", key.name)))
}

/// Removes every fence of the namespace's that no move needs.
pub fn lift(order: &Order, seen: &Seen) -> Go {
    let all =
        |kind| seen.list(Side::Home, kind, Query::default().label(marks::MOVE, &order.namespace).metadata());
    let (found, records) = ([all(PARTS[0])?, all(PARTS[1])?], order.records(seen)?);
    let parts =
        PARTS.into_iter().zip(found).flat_map(|(kind, parts)| parts.iter().map(move |part| (kind, part)));
    let proofs = parts.filter_map(|(kind, part)| Proof::lifted(&records, &order.namespace, kind, part));
    write("letting the workload start", proofs.map(|proof| proof.delete(None)))
}

/// A controller whose pods were refused tries again ever more rarely, but at once when it is changed.
pub fn wake_controllers(scene: &Scene) -> Go {
    let mut touches = Vec::new();
    for (kind, name) in &scene.record.owners {
        let Some(kind) = [Kind::ReplicaSet, Kind::StatefulSet].into_iter().find(|it| it.name() == kind)
        else {
            continue;
        };
        let owner = scene.get(kind, name)?;
        let is_due = !owner.is_null() && annotation(owner, marks::MOVE) != scene.stamp();
        touches
            .extend(is_due.then(|| {
                Request::annotate(Side::Home, kind, &Meta::read(owner), marks::MOVE, scene.stamp())
            }));
    }
    let is_refusing = !touches.is_empty() && is_ours(scene, &refusal(scene, &scene.record.claims[0].name)?);
    wait(is_refusing.then(|| "home to let the workload's pods in again".into()))?;
    write("", touches)
}
