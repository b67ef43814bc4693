//! What an unpeering must have achieved when it ends.

use holdfast_core::api::{Key, Kind, marks};
use holdfast_core::model::Mode;
use serde_json::Value;

use crate::objects::{has_mark, is_ours, pod_of, uid};
use crate::stage::Stage;

/// Checks an unpeering that has just ended well.
pub fn check(stage: &Stage, mode: Mode) -> Result<(), String> {
    let (node, facts) = (stage.node(), &stage.truth.unpeering);
    if mode == Mode::Keep {
        let idle = node.is_some_and(|node| has_mark(node, marks::DISCONNECTED));
        return if idle || !facts.begun { Ok(()) } else { Err("the Node was not kept".into()) };
    }
    let is_late = |object: &Value| facts.late.contains(uid(object));
    if !facts.begun {
        return Ok(());
    }
    if let Some((key, _)) = stage.home.all(Kind::Node).find(|(_, node)| !is_late(node)) {
        return Err(format!("Node {key} is left over"));
    }
    let had_twin = |pod: &Value| has_mark(pod, marks::RECORD) && !is_late(pod);
    if let Some((key, _)) = stage.home.all(Kind::Pod).find(|(_, pod)| had_twin(pod)) {
        return Err(format!("pod {key} is left over"));
    }

    let may_stay = |kind: Kind, key: &Key, object: &Value| match (mode, kind) {
        _ if is_late(object) || facts.late.contains(&*key.name) => true,
        (Mode::Abandon, _) | (Mode::Drain, Kind::Claim) => true,
        (Mode::Drain, Kind::Pod) => !stage.home.all(Kind::Pod).any(|(_, pod)| uid(pod) == pod_of(object)),
        (Mode::Drain, Kind::Namespace) if facts.held_data.contains(&*key.name) => true,
        (Mode::Drain, Kind::Namespace) => stage.truth.had_orphan_in(&key.name),
        (Mode::Drain, _) => stage.truth.had_orphan_in(&key.namespace),
        _ => false,
    };
    let mut left = stage
        .remote
        .objects
        .iter()
        .filter(|((kind, key), object)| is_ours(&stage.config, object) && !may_stay(*kind, key, object));
    left.next().map_or(Ok(()), |((kind, key), _)| Err(format!("{} {key} is left over", kind.name())))
}
