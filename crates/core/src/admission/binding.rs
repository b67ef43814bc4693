//! Binds the pods that home's scheduler turns away only because it sees one node where there are many.
//!
//! Anti-affinity and spread would allow one replica on the virtual Node. The twins carry the same rules,
//! and the remote's scheduler enforces them among its real nodes.

use std::time::Duration;

use serde_json::json;

use crate::api::{Json, Key, Kind, Request, Resources, Side, Verb};
use crate::engine::{Flow, Note, Turn, patiently};
use crate::model::World;
use crate::spec::tolerations::admits;

const PATIENCE: Duration = Duration::from_secs(10);

pub fn decide(world: &World, turn: &mut Turn, key: &Key) -> Flow {
    let own = &world.config.node;
    let Some(pod) = world.home.unbound.get(key).known()?.filter(|pod| pod.may_go_to(own)) else {
        return Ok(());
    };
    world.node.loaded().and(world.home.siblings.loaded()).and(world.node.pods.loaded())?;
    // The verdict may be older than a cordon, a taint, or the binding of other pods.
    let fits = patiently(PATIENCE, || {
        let mut others = world.home.siblings.values().map(|other| &other.meta.key.name);
        let is_alone = !others.any(|other| other != own && pod.may_go_to(other));
        let Some(node) = world.node.last_known().filter(|_| is_alone) else { return false };
        let mut room = Resources::read(&node.whole["status"]["allocatable"]);
        let bound = world.node.pods.values().filter(|bound| !bound.phase.is_final());
        bound.for_each(|bound| room.subtract(&bound.requests()));
        admits(&node.whole["spec"], pod.tolerations.unpack().items()) && pod.requests.fits_in(&room)
    });
    if !fits {
        return Ok(());
    }
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": key.name, "uid": pod.meta.uid, "resourceVersion": pod.meta.version.to_string()},
        "target": {"kind": "Node", "name": world.config.node},
    });
    let message =
        format!("bound to {}; its affinity and spread apply among the remote's nodes", world.config.node);
    turn.write(
        Request { side: Side::Home, kind: Kind::Unbound, key: key.clone(), verb: Verb::Bind(binding) },
        Some(Note::normal(Kind::Pod, &pod.meta, "Scheduled", message)),
    )
}
