//! The home controllers whose pods are on the node.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use super::scene::{Pod, Scene};
use crate::api::{Json, Key, Kind, Meta, Side, annotation, controller, marks};
use crate::ops::plan::Go;

const KINDS: [Kind; 4] = [Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet, Kind::Job];

/// An object's controller, if that is there and of a kind that can be handed over.
pub fn owner_of<'a>(scene: &Scene<'a>, object: &Value) -> Go<Option<(Kind, &'a Value)>> {
    let Some(owner) = controller(object) else { return Ok(None) };
    let is_it = |kind: &Kind| owner["kind"] == kind.name() && owner["apiVersion"] == kind.api_version();
    let Some(kind) = KINDS.into_iter().find(is_it) else { return Ok(None) };
    let found = scene.seen.get(Side::Home, kind, &Meta::read(object).key.sibling(owner["name"].text()))?;
    Ok((found["metadata"]["uid"] == owner["uid"]).then_some((kind, found)))
}

pub struct Workload<'s, 'a> {
    pub kind: Kind,
    pub object: &'a Value,
    pub meta: Meta,
    /// A Deployment's ReplicaSets that have unfinished pods here.
    pub sets: Vec<&'a Value>,
    pub pods: Vec<&'s Pod<'a>>,
    /// Its key on the remote, beside its twins.
    pub successor: Key,
}

impl fmt::Display for Workload<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.meta.key)
    }
}

/// Those that have an unfinished pod with a record. The others have nothing to hand over.
pub fn find<'s, 'a>(scene: &'s Scene<'a>) -> Go<Vec<Workload<'s, 'a>>> {
    let mut all: BTreeMap<(Kind, Key), Workload> = BTreeMap::new();
    for pod in &scene.pods {
        let Some((kind, owner)) = owner_of(scene, pod.object)? else { continue };
        let above = if kind == Kind::ReplicaSet { owner_of(scene, owner)? } else { None };
        let (top, object) = above.filter(|(kind, _)| *kind == Kind::Deployment).unwrap_or((kind, owner));
        let meta = Meta::read(object);
        let (sets, pods, successor) = Default::default();
        let first = Workload { kind: top, object, meta, sets, pods, successor };
        let workload = all.entry((top, first.meta.key.clone())).or_insert(first);
        workload.pods.push(pod);
        if let Some(record) =
            pod.record().filter(|_| !pod.phase.is_final() && (pod.handed_over || !pod.meta.terminating))
        {
            workload.successor =
                Key::new(record.namespace.clone(), scene.config.remote_name(&workload.meta.key));
            if top != kind && !workload.sets.contains(&owner) {
                workload.sets.push(owner);
            }
        }
    }
    all.retain(|_, workload| !workload.successor.name.is_empty() && !workload.meta.terminating);
    Ok(all.into_values().collect())
}

impl Workload<'_, '_> {
    pub fn is_scaled_down(&self, scene: &Scene) -> bool {
        annotation(self.object, marks::HANDED_OVER) == scene.mark(&self.meta)
    }

    pub fn live(&self) -> impl Iterator<Item = &Pod<'_>> {
        self.pods.iter().copied().filter(|pod| !pod.phase.is_final())
    }

    /// How many of its unfinished pods are on other nodes.
    pub fn elsewhere(&self, scene: &Scene) -> Go<u64> {
        let others = scene.selected_by(self.object)?.filter(|pod| {
            let node = pod["spec"]["nodeName"].text();
            !node.is_empty() && !scene.is_own(node) && controller(pod).is_some()
        });
        Ok(others.count() as u64)
    }

    /// How many replicas the remote is to have: those that run there, and those that run nowhere.
    pub fn remote_replicas(&self, scene: &Scene) -> Go<u64> {
        let wanted =
            self.object["spec"]["replicas"].as_u64().unwrap_or(1).saturating_sub(self.elsewhere(scene)?);
        Ok(wanted.max(self.live().count() as u64))
    }
}
