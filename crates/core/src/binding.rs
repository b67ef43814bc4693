//! Binds the pods that home's scheduler turns away only because it sees one node where there are many.
//!
//! Anti-affinity and spread would allow one replica on the virtual Node. The twins carry the same rules,
//! and the remote's scheduler enforces them among its real nodes.

use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Kind, Query, Request, Side, Verb};
use crate::capacity::Resources;
use crate::engine::{Flow, Halt, Note, Turn};
use crate::json::{Json, Packed};
use crate::object::{Key, Meta};
use crate::translate::tolerations::admits;
use crate::world::World;
use crate::{Config, steering};

const TURNED_AWAY: &str = "Unschedulable";
/// The scheduler reports a node's first failing filter, and these run after those for taints, room and volumes.
const LAST_FILTERS: [&str; 2] = ["affinity rules", "pod topology spread constraints"];

const LOOK_AGAIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Hash)]
pub struct Unbound {
    pub meta: Meta,
    /// The virtual nodes that it names. With none, any will do.
    nodes: Option<Vec<Value>>,
    requests: Resources,
    tolerations: Packed,
}

impl Unbound {
    /// Every pod of home passes through this, and the scheduler turns few away.
    pub(crate) fn query() -> Query {
        Query { cue: Some(TURNED_AWAY), ..Query::on_node(&"".into()) }
    }
    /// Nothing for a pod that could go to a real node, since the verdict might then be about that.
    pub fn read(config: &Config, pod: &Value) -> Option<Self> {
        let (spec, scheduled) = (&pod["spec"], pod["status"]["conditions"].item("type", "PodScheduled"));
        let nodes = steering::pinned_to(spec)?;
        let pinned = nodes.as_ref().is_none_or(|nodes| nodes.iter().any(|node| *node == *config.node));
        let turned_away = scheduled["reason"] == TURNED_AWAY
            && LAST_FILTERS.iter().any(|words| scheduled["message"].text().contains(words));
        let meta = Meta::read(pod);
        (pinned && turned_away && spec["nodeName"].is_null() && !meta.terminating).then(|| Self {
            meta,
            nodes,
            requests: Resources::requested_by(spec),
            tolerations: Packed::new(&spec["tolerations"]),
        })
    }
}

pub fn decide(world: &World, turn: &mut Turn, key: &Key) -> Flow {
    let Some(pod) = world.unbound.get(key).known()? else { return Ok(()) };
    let node = world.node.get(&world.node_key()).known()?.ok_or(Halt::Wait)?;
    world.siblings.loaded()?;
    let mut others = world
        .siblings
        .values()
        .map(|other| &other.meta.key.name)
        .filter(|other| **other != world.config.node);
    if others.any(|other| pod.nodes.as_ref().is_none_or(|nodes| nodes.iter().any(|node| *node == **other))) {
        turn.wake_at(turn.now + LOOK_AGAIN);
        return Ok(());
    }
    // The verdict may be older than a cordon, a taint, or the binding of other pods.
    world.pods.loaded()?;
    let mut room = Resources::read(&node.whole["status"]["allocatable"]);
    world
        .pods
        .values()
        .filter(|bound| !bound.phase.is_final())
        .for_each(|bound| room.subtract(&bound.requests()));
    if !admits(&node.whole["spec"], pod.tolerations.unpack().items()) || !pod.requests.fits_in(&room) {
        turn.wake_at(turn.now + LOOK_AGAIN);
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
