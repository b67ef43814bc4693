//! The OffloadPolicy of a namespace whose place becomes the remote's own. Left as it is, it would steer every
//! new pod to the next node of this name, which may not use that place.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Preview;
use super::scene::Scene;
use crate::admission::steering;
use crate::api::{Kind, Side, name_of};
use crate::model::OffloadPolicy;
use crate::ops::plan::{Go, merge, write};
use crate::proof::{Proof, Word};

/// A namespace's policy that steers to this node, and the other virtual nodes that it steers to.
pub fn of<'a>(scene: &Scene<'a>, namespace: &str) -> Go<Option<(&'a Value, Vec<&'a Value>)>> {
    let all = scene.at_home(Kind::OffloadPolicy, namespace)?;
    let found = all.first().and_then(|object| Some((object, OffloadPolicy::read(object)?)));
    let Some((object, policy)) = found.filter(|(_, policy)| policy.admits(&scene.node.whole)) else {
        return Ok(None);
    };
    let labels = scene.labels_of(namespace)?;
    let is_steered_to =
        |node: &&Value| !labels[steering::label_key(name_of(node))].is_null() && policy.admits(node);
    Ok(Some((object, scene.other_nodes()?.filter(is_steered_to).collect())))
}

fn names<'a>(nodes: &[&'a Value]) -> Vec<&'a str> {
    nodes.iter().map(|node| name_of(node)).collect()
}

pub fn plan(scene: &Scene, namespaces: &BTreeSet<&str>, plan: &mut Preview) -> Go {
    for namespace in namespaces {
        plan.steps.extend(of(scene, namespace)?.map(|(_, others)| match names(&others).join(", ") {
            none if none.is_empty() => {
                format!("Remove the OffloadPolicy of namespace {namespace}. Its new pods run at home.")
            }
            others => format!("Narrow the OffloadPolicy of namespace {namespace} to the nodes {others}."),
        }));
        if !scene.at_home(Kind::NamespaceOffloading, namespace)?.is_empty() {
            plan.cautions.push(format!(
                "Namespace {namespace} has a NamespaceOffloading, which may be Liqo's to follow. Remove it before you peer under this name again."
            ));
        }
    }
    Ok(())
}

pub fn withdraw(scene: &Scene, word: &Word, namespaces: &BTreeSet<&str>) -> Go {
    let mut requests = Vec::new();
    for namespace in namespaces {
        let Some((policy, others)) = of(scene, namespace)? else { continue };
        let narrowed = json!({"spec": {"nodes": names(&others)}});
        requests.extend(match Proof::stranded(word, policy, &others) {
            Some(proof) => policy["metadata"]["deletionTimestamp"].is_null().then(|| proof.delete(None)),
            None => Some(merge(Side::Home, Kind::OffloadPolicy, policy, narrowed)),
        });
    }
    write("taking the node out of policies", requests)
}
