//! Reads the size of one of Kubernetes' own scheduling groups. Few homes serve them, so they are not watched.

use std::time::Duration;

use crate::api::{Cause, Key, Kind, Request, Side};
use crate::engine::{Flow, Turn};
use crate::model::{Gang, PodGroup, World};

/// Each has the size in the same place.
const VERSIONS: &[&str] = &["v1", "v1beta1", "v1alpha3", "v1alpha2"];
/// A size can be edited, and a missing group made.
const KNOWN_FOR: Duration = Duration::from_secs(30);
const MISSING_FOR: Duration = Duration::from_secs(5);

pub fn read(world: &World, turn: &mut Turn, gang: &Gang) -> Flow<PodGroup> {
    let known = world.node.bids.pod_groups.get(gang).filter(|group| !turn.reached(group.until));
    if let Some(group) = known {
        return Ok(group.clone());
    }
    let size = size(turn, &Key::new(gang.namespace.clone(), gang.name.clone()))?;
    let until = turn.now + if matches!(size, Some(Err(_))) { MISSING_FOR } else { KNOWN_FOR };
    turn.wake_at(until);
    Ok(PodGroup { size, until })
}

fn size(turn: &mut Turn, key: &Key) -> Flow<Option<Result<usize, String>>> {
    let mut why = "it does not exist".to_owned();
    for version in VERSIONS {
        let get = Request::get(Side::Home, Kind::PodGroup(version), key);
        if let Some(refusal) = turn.refusal(&get) {
            why = if refusal.cause == Cause::Unserved { why } else { refusal.to_string() };
        } else if let Some(group) = turn.read(get)? {
            let least = group["spec"]["schedulingPolicy"]["gang"]["minCount"].as_u64();
            return Ok(least.and_then(|least| usize::try_from(least).ok()).map(|least| Ok(least.max(1))));
        }
    }
    Ok(Some(Err(format!("its PodGroup {} cannot be read: {why}", key.name))))
}
