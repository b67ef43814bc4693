//! Binds the pods that home's scheduler turns away only because it sees one node where there are many.
//!
//! Anti-affinity and spread would allow one replica on the virtual Node. The twins carry the same rules,
//! and the remote's scheduler enforces them among its real nodes.

use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Kind, Request, Side, Verb};
use crate::capacity::Resources;
use crate::engine::{Flow, Halt, Note, Turn};
use crate::json::{Json, Packed};
use crate::object::{Key, Meta};
use crate::translate::tolerations::admits;
use crate::world::World;
use crate::{Config, marks};

/// The scheduler reports a node's first failing filter, and these run after those for taints, room and volumes.
const LAST_FILTERS: [&str; 2] = ["affinity rules", "pod topology spread constraints"];

const LOOK_AGAIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Hash)]
pub struct Unbound {
    pub meta: Meta,
    requests: Resources,
    tolerations: Packed,
}

impl Unbound {
    /// Nothing for a pod that could go elsewhere, since the verdict might then be about another node.
    pub fn read(config: &Config, pod: &Value) -> Option<Self> {
        let (spec, scheduled) = (&pod["spec"], pod["status"]["conditions"].item("type", "PodScheduled"));
        let terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
            ["nodeSelectorTerms"]
            .items();
        let only_here = json!({"key": marks::NODE, "operator": "In", "values": [config.node]});
        let pinned = spec["nodeSelector"][marks::NODE] == *config.node
            || (!terms.is_empty()
                && terms.iter().all(|term| term["matchExpressions"].items().contains(&only_here)));
        let turned_away = scheduled["reason"] == "Unschedulable"
            && LAST_FILTERS.iter().any(|words| scheduled["message"].text().contains(words));
        let meta = Meta::read(pod);
        (pinned && turned_away && spec["nodeName"].is_null() && !meta.terminating).then(|| Self {
            meta,
            requests: Resources::requested_by(spec),
            tolerations: Packed::new(&spec["tolerations"]),
        })
    }
}

pub fn decide(world: &World, turn: &mut Turn, key: &Key) -> Flow {
    let Some(pod) = world.unbound.get(key).known()? else { return Ok(()) };
    let node = world.node.get(&world.node_key()).known()?.ok_or(Halt::Wait)?;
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
