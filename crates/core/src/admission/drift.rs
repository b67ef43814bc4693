//! Evicts the replicas of a namespace from this Node, one at a time, when home has room for their replacements.
//!
//! Home's scheduler knows more than [`home::fits`] does. A replica that it has turned away although there seemed to be
//! room is marked as it is bound, and its workload stays until home has been seen to be full.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::home;
use super::order::{self, Steering};
use super::placing::PATIENCE;
use crate::api::{Kind, Request, Side, marks};
use crate::engine::{Flow, Halt, Note, Turn, patiently};
use crate::model::{HOME, HomePod, Rebids, World};
use crate::proof::Proof;

/// Between two evictions from one node. By then the replacement counts at home.
const PAUSE: Duration = Duration::from_secs(10);
/// For each place that is further from home, and so goes first.
const HEAD_START: Duration = Duration::from_secs(3);

pub fn drift_back(world: &World, turn: &mut Turn, namespace: &Arc<str>, rebids: &mut Rebids) -> Flow {
    let after = world.last_known_policy(namespace).and_then(|policy| policy.drift_back);
    rebids.drifting = Some((namespace.clone(), false));
    let Some(after) = after else { return Ok(()) };
    let Steering::Ours(_, order) = order::of(world, namespace)? else { return Ok(()) };
    let further = order.iter().rev().position(|place| *place == world.config.node);
    let Some(further) = further.filter(|_| order.first().is_some_and(|first| **first == *HOME)) else {
        return Ok(());
    };
    rebids.drifting = Some((namespace.clone(), true));
    world.remote_id().and(world.node.pods.loaded())?;
    let after = after.saturating_add(HEAD_START * u32::try_from(further).unwrap_or(0));
    let mut due = patiently(PATIENCE, || due(world, turn, namespace, after))?;
    if due.is_empty() {
        return Ok(());
    }
    turn.keep_setbacks();
    if let Some(trouble) = turn.trouble() {
        let message = format!("the replicas of namespace {namespace} cannot drift back: {trouble}");
        turn.warn(Kind::Node, &world.about_node(), "DriftRefused", message);
    }
    if world.node.bids.drifted.get().0.is_some_and(|last| !turn.reached(last + PAUSE)) {
        return Ok(());
    }
    // One whose eviction is refused must not hold up the others.
    let first = usize::try_from(turn.now.0 / 1000 / PAUSE.as_secs()).unwrap_or(0) % due.len();
    due.rotate_left(first);
    for pod in due {
        if let Some(proof) = Proof::drifted(turn, pod)? {
            let note = Note::normal(
                Kind::Pod,
                &pod.meta,
                "DriftingBack",
                format!("evicted, because {}", proof.reason),
            );
            let flow = turn.write(proof.evict(), Some(note));
            rebids.drifted = matches!(flow, Err(Halt::Send(..))).then_some(turn.now);
            return flow;
        }
    }
    // Controllers are not watched.
    turn.wake_at(turn.now + PAUSE);
    Ok(())
}

/// One replica of each workload for which home has had room for so long.
fn due<'a>(
    world: &World<'a>,
    turn: &mut Turn,
    namespace: &Arc<str>,
    after: Duration,
) -> Flow<Vec<&'a HomePod>> {
    let (mut workloads, mut is_leaving) = (BTreeMap::<&str, Vec<&HomePod>>::new(), false);
    for pod in world.node.pods.in_namespace(namespace).filter(|pod| pod.is_placed() && pod.is_replica()) {
        let name = &*pod.meta.key.name;
        workloads.entry(name.rsplit_once('-').map_or(name, |(workload, _)| workload)).or_default().push(pod);
        is_leaving |= pod.meta.terminating;
    }
    let mut due = Vec::new();
    for (workload, pods) in workloads {
        let marks: Vec<(&HomePod, Value)> = pods.iter().map(|pod| (*pod, pod.own("annotations"))).collect();
        if let Some((pod, _)) = marks.iter().find(|(_, marks)| !marks[marks::STAYS].is_null()) {
            if !home::fits(world.home, &[pod])? {
                turn.attempt(
                    Request::annotate(Side::Home, Kind::Pod, &pod.meta, marks::STAYS, Value::Null),
                    None,
                )?;
            }
            continue;
        }
        // The replacement of any other pod would come here again, whatever room home has.
        let may_go = |marks: &Value| {
            !marks[marks::TURNED_AWAY].is_null()
                && marks["cluster-autoscaler.kubernetes.io/safe-to-evict"] != "false"
        };
        let Some((pod, _)) = marks.iter().rfind(|(_, marks)| may_go(marks)) else { continue };
        let is_due = home::fits(world.home, &[pod])?
            && turn.held_for(&workload, after)
            && !is_leaving
            && pods.iter().all(|pod| pod.ready)
            && world.home.budgets_over(pod).iter().all(|(_, allowed)| *allowed > 0);
        due.extend(is_due.then_some(*pod));
    }
    Ok(due)
}
