//! What must hold inside an agent between any two inputs.

use std::collections::BTreeSet;

use crate::world::{Subject, World};

/// Each index is kept up by changes, and must equal what its cache would give afresh.
pub(super) fn assert_indexed(world: &World) {
    let twins = || world.twins.values();
    let by_home = twins().map(|twin| (twin.owner.home.clone(), twin.meta.key.clone()));
    assert_eq!(world.twins_by_home, BTreeSet::from_iter(by_home));

    let holders = twins().flat_map(|twin| {
        let key = &twin.meta.key;
        twin.uses.iter().map(|(kind, name)| ((*kind, key.sibling(name.clone())), key.clone()))
    });
    assert_eq!(world.holders, BTreeSet::from_iter(holders));

    let users =
        world.pods.values().flat_map(|pod| Subject::dependencies(pod).map(|it| (it, pod.meta.key.clone())));
    assert_eq!(world.users, BTreeSet::from_iter(users));

    let owned = world.places.values().filter_map(|place| {
        let owner = place.owner.as_ref().filter(|owner| owner.is(&world.config))?;
        Some((owner.home.namespace.clone(), place.meta.key.clone()))
    });
    assert_eq!(world.owned, BTreeSet::from_iter(owned));
}
