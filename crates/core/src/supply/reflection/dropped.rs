//! Removes the copies of a kind that the operator has dropped from `--reflect`.
//!
//! Flags do not outlast a process, so the Node records each listed kind until its last copy is gone.

use std::collections::BTreeSet;

use serde_json::json;

use super::listed::Listing;
use crate::api::{Json, Kind, Query, Request, Resource, Side, annotation, marks};
use crate::engine::{Flow, Halt, Note, Turn};
use crate::model::{Node, OnCluster, World};
use crate::proof::Proof;

fn recorded(node: &Node) -> Vec<Kind> {
    let text = annotation(&node.whole, marks::REFLECTED);
    let resources: Vec<Resource> = serde_json::from_str(text).unwrap_or_default();
    // These words go into a URL, and the usual kinds have rules of their own.
    let could_be_listed = |one: &Resource| {
        let name = format!("{}.{}", one.resource, one.group);
        crate::api::is_name(&one.version) && name.trim_end_matches('.').parse::<Listing>().is_ok()
    };
    resources.into_iter().filter(could_be_listed).map(Resource::into_kind).collect()
}

/// The kinds that are listed, or that may still have copies.
pub fn kinds(world: &World) -> impl Iterator<Item = Kind> {
    let recorded = world.node.last_known().into_iter().flat_map(|node| recorded(node));
    world.config.listed.iter().copied().chain(recorded)
}

pub fn decide(world: &OnCluster, turn: &mut Turn, kind: Kind) -> Flow {
    world.remote_id()?;
    let node = world.node.get()?.ok_or(Halt::Wait)?;
    let (config, mut kinds, mut note) = (world.config, recorded(node), None);
    match (config.listed.contains(&kind), kinds.contains(&kind)) {
        (true, false) => kinds.push(kind),
        (false, true) => kinds.retain(|other| *other != kind),
        _ => return Ok(()),
    }
    if !config.lists(kind) {
        let name = kind.resource();
        if let Some(why) = turn.trouble() {
            let message = format!(
                "copies of {name} may be left on the remote: {why}; give the agent its permissions to them back, or delete \
                 them by the label {} and take the kind out of this Node's annotation {}",
                marks::NODE,
                marks::REFLECTED
            );
            turn.warn(Kind::Node, &node.meta, "CopiesLeft", message);
        }
        sweep(world, turn, kind)?;
        let message = format!("{name} are no longer in --reflect, and their copies are gone");
        note = Some(Note::normal(Kind::Node, &node.meta, "CopiesRemoved", message));
    }
    let resources =
        kinds.iter().filter_map(|kind| if let Kind::Listed(one) = kind { Some(*one) } else { None });
    let text = (!kinds.is_empty()).then(|| json!(resources.collect::<Vec<_>>()).to_string());
    turn.write(Request::annotate(Side::Home, Kind::Node, &node.meta, marks::REFLECTED, text), note)
}

/// Goes on once consistent lists show no copy that is not being deleted.
fn sweep(world: &OnCluster, turn: &mut Turn, kind: Kind) -> Flow {
    world.remote.places.loaded()?;
    let config = world.config;
    let reach: BTreeSet<&str> = match config.confined {
        Some(_) => world.remote.all_owned(config).map(|place| &**place).collect(),
        None => [config.layout.within()].into(),
    };
    for namespace in reach {
        let ours = Query::default().label(marks::HOME, &config.home_id).label(marks::NODE, &config.node);
        let copies = turn.fetch(Request::list(Side::Remote, kind, namespace, ours.metadata()))?;
        if let Some(proof) =
            copies["items"].items().iter().find_map(|copy| Proof::unlisted(config, kind, copy))
        {
            return turn.write(proof.delete(None), None);
        }
    }
    Ok(())
}
