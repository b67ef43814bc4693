//! What a drain does with the remote's namespaces.

use std::collections::BTreeSet;

use serde_json::Value;

use super::removal::disown;
use super::scene::Scene;
use super::{Preview, policies};
use crate::api::{Kind, Query};
use crate::model::RemoteNamespace;
use crate::model::inventory::{Inventory, is_ours};
use crate::ops::plan::{Go, write};
use crate::proof::{Proof, Word};

struct Place<'a> {
    object: &'a Value,
    read: RemoteNamespace,
    inventory: Inventory<'a>,
    /// Whether the remote's owner uses it, and so gets it back. One with a claim keeps its marks, for a later peering.
    is_theirs: bool,
}

/// All but the `spared`.
fn find<'a>(scene: &Scene<'a>, spared: &BTreeSet<&str>) -> Go<Vec<Place<'a>>> {
    let mut places = Vec::new();
    for object in scene.ours(Kind::Namespace)? {
        let read = RemoteNamespace::read(object);
        if !read.meta.terminating && !spared.contains(&*read.meta.key.name) {
            let inventory = scene.seen.inventory(&read.meta.key.name, Query::default())?;
            let is_used = read.lent || inventory.remainder(&scene.config).is_some();
            // The agent's own credential may not change a namespace's marks.
            let is_theirs = is_used && !inventory.holds(Kind::Claim) && !scene.confined;
            places.push(Place { object, read, inventory, is_theirs });
        }
    }
    Ok(places)
}

/// The home namespaces that lose their place for good.
fn displaced<'p>(places: &'p [Place]) -> BTreeSet<&'p str> {
    let owners = places.iter().filter(|place| place.is_theirs).filter_map(|place| place.read.owner.as_ref());
    owners.map(|owner| &*owner.home.namespace).collect()
}

pub fn plan(scene: &Scene, spared: &BTreeSet<&str>, plan: &mut Preview) -> Go {
    let mut places = find(scene, spared)?;
    policies::plan(scene, &displaced(&places), plan)?;
    for Place { read, inventory, .. } in &mut places {
        inventory.overlook(|kind, pod| kind == Kind::Pod && is_ours(&scene.config, kind, pod));
        let why = inventory.objection(&scene.config).or(read.lent.then(|| "it was lent".into()));
        plan.leftovers.extend(why.map(|why| format!("on the remote, namespace {}: {why}", read.meta.key)));
    }
    Ok(())
}

pub fn next(scene: &Scene, word: &Word, spared: &BTreeSet<&str>) -> Go {
    let places = find(scene, spared)?;
    policies::withdraw(scene, word, &displaced(&places))?;
    let requests = places.iter().filter_map(|Place { object, inventory, is_theirs, .. }| match is_theirs {
        true => Some(disown(Kind::Namespace, object)),
        false => Proof::vacated(word, object, inventory).map(|proof| proof.delete(None)),
    });
    write("removing namespaces from the remote", requests)
}
