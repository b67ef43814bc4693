//! Works out which remote namespaces a home namespace has use for. Many decisions go by that, and it changes far less
//! often than the pods that it follows from.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::storage;
use crate::api::Key;
use crate::config::Layout;
use crate::model::{Mapping, World};

pub fn of(world: &World, namespace: &Arc<str>) -> Option<Mapping> {
    let (config, usual) = (world.config, world.place(namespace));
    let at_home = world.home.namespaces.last_known(&Key::global(namespace.clone()));
    let asks = at_home.is_some_and(|it| (it.offered || config.tenant) && !it.meta.terminating);
    let is_allowed = config.namespaces.allows(namespace);
    let offered =
        Some(&usual).filter(|place| asks && is_allowed && world.may_place(namespace, place)).cloned();

    let has_users = |place: &Arc<str>| match config.is_single() {
        true => {
            world.node.pods.in_namespace(namespace).any(|pod| pod.is_placed() && (pod.started || is_allowed))
        }
        false => world.users_of_place(place).any(|pod| pod.meta.key.namespace == *namespace),
    };
    let places = world.places_for(namespace);
    let mut occupied: BTreeSet<&Arc<str>> =
        places.iter().filter(|place| has_users(place)).chain(&offered).collect();
    occupied.extend(places.get(&usual).filter(|_| world.node.bids.asks_for(namespace)));
    let awaited = world.node.promised(namespace).filter(|volume| storage::is_awaited(world, volume));
    occupied.extend(awaited.map(|volume| &volume.place.namespace));

    // Its Services answer where its new twins go or, until there is one, where its twins are.
    let serving = || {
        let usual = places.get(&usual);
        let is_there = |place: &&Arc<str>| {
            offered.is_some() || world.remote.owned(config, namespace).any(|own| own == *place)
        };
        let in_use = usual.into_iter().chain(&places).find(|place| world.has_pods_in(namespace, place));
        in_use.or(usual.filter(is_there))
    };
    let serving = if places.len() > 1 { serving() } else { None };
    let moved = serving.filter(|place| **place != config.place(namespace)).cloned();
    let signpost = moved.as_ref().filter(|_| config.network.has_resolver());
    let signpost = signpost.map(|_| Layout::Suffixed.place(config, namespace));
    let occupied = occupied.into_iter().cloned().collect();
    Some(Mapping { occupied, offered, moved, signpost }).filter(|mapping| *mapping != Mapping::default())
}
