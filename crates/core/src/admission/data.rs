//! A pod goes where its data is, and a new claim where its pod goes.

use std::sync::Arc;

use serde_json::{Value, json};

use super::order::in_force;
use crate::api::{Json, Key, Kind, Request, Side, marks};
use crate::engine::{Flow, Turn};
use crate::model::{Claim, HOME, HomePod, Scheduling, StorageClass, Unbound, Whereabouts, World};
use crate::naming::how_to_move;
use crate::spec::claim_of;

fn class_of<'a>(world: &World<'a>, claim: &Claim) -> Option<&'a Arc<StorageClass>> {
    world.home.classes.last_known(&Key::global(claim.class.clone()))
}

/// Whether a pod that no policy steers can run only here, since one of its claims is here or can be nowhere else.
pub fn anchors(world: &World, pod: &HomePod) -> bool {
    let is_here = |claim: &Arc<Claim>| match claim.volume {
        Some(_) => world.node.volumes.last_known(&claim.volume_name()).is_some(),
        None => class_of(world, claim).is_some_and(|class| class.nodes == [world.config.node.clone()]),
    };
    world.home.claims_of(pod).any(is_here)
        && world.config.namespaces.allows(&pod.meta.key.namespace)
        && world.policy(&pod.meta.key.namespace).is_ok_and(|policy| policy.is_none())
}

/// Whether home's scheduler could choose a virtual Node for a new pod without setting home's provisioner to work.
pub fn suits_scheduler(world: &World, namespace: &Arc<str>, spec: &Value) -> bool {
    spec["volumes"].items().iter().filter_map(|volume| claim_of("", volume)).all(|name| {
        let claim = world.home.claims.last_known(&Key::new(namespace.clone(), name));
        claim.is_some_and(|claim| class_of(world, claim).is_some_and(|class| class.is_virtual))
    })
}

/// Tells a pod that its namespace's policy keeps it from its data.
pub fn explain(world: &World, turn: &mut Turn, unbound: &Unbound) -> Flow {
    let (pod, own) = (&unbound.pod, &*world.config.node);
    if pod.claims.is_empty() || unbound.scheduling != Scheduling::TurnedAway || unbound.exempt.is_some() {
        return Ok(());
    }
    let Some(policy) = world.policy(&pod.meta.key.namespace)? else { return Ok(()) };
    let is_allowed = world.node.last_known().is_some_and(|node| policy.admits(&node.whole));
    for claim in world.home.claims_of(pod).filter(|claim| claim.volume.is_some()) {
        let (place, to) = if world.node.volumes.get(&claim.volume_name()).known()?.is_some() {
            let other = policy.order.first().map_or(HOME, |place| place);
            (format!("on node {own}"), Some(other).filter(|_| !is_allowed))
        } else if is_allowed && policy.pods == Whereabouts::Remote {
            let volume = turn.read(Request::get(Side::Home, Kind::Volume, &claim.volume_name()))?;
            (
                "at home".into(),
                volume.filter(|it| it["spec"]["csi"]["driver"] != marks::PROVISIONER).map(|_| own),
            )
        } else {
            continue;
        };
        if let Some(command) = to.map(|to| how_to_move(&claim.meta.key, to)) {
            let name = &claim.meta.key.name;
            let message = format!(
                "claim {name:?} has its data {place}, where this namespace's policy lets no pod run; {command} moves it"
            );
            turn.warn(Kind::Pod, &pod.meta, "DataElsewhere", message);
        }
    }
    Ok(())
}

/// The patch for a new claim. A default class that binds at once would put its data where the namespace's pods never run.
///
/// An annotation gives it our class, since Helm would take a changed field for drift and fail to undo that.
pub fn redirect(world: &World, namespace: &Arc<str>, object: &Value) -> Option<Value> {
    let (claim, own) = (Claim::read(world.home.liqo, object), &world.config.node);
    let policy = in_force(world, namespace).ok()??;
    let is_first = policy.order.first().is_none_or(|first| first == own)
        && policy.admits(&world.node.last_known()?.whole);
    let is_plain = ["volumeName", "selector", "dataSourceRef", "dataSource"]
        .iter()
        .all(|field| object["spec"][field].is_null())
        && claim.replaces.is_none()
        && object["metadata"]["annotations"][Claim::CLASS].is_null();
    let is_hasty = class_of(world, &claim).is_some_and(|class| !class.is_virtual && !class.waits);
    (policy.pods == Whereabouts::Remote && is_first && is_plain && is_hasty).then_some(())?;
    let classes =
        world.home.classes.values().filter(|class| class.is_virtual && class.waits && class.is_for(own));
    let class = classes.min_by_key(|class| class.meta.key.name.len())?;
    let mut annotations = object["metadata"]["annotations"].clone();
    annotations.set(Claim::CLASS, &*class.meta.key.name);
    Some(json!({"op": "add", "path": "/metadata/annotations", "value": annotations}))
}
