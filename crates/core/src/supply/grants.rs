//! The right to read a home namespace's Secrets, which the agent takes only while something there needs one.
//!
//! Home's admission policy says where it may take that right.

use std::sync::Arc;
use std::time::Duration;

use super::reflection;
use crate::api::{Kind, Request, Side};
use crate::engine::{Flow, Halt, Turn};
use crate::model::{OnCluster, Supply};
use crate::naming::{how_to_peer, installed};
use crate::proof::Proof;

/// A new binding takes effect well within this time.
const ENTRY_TIME: Duration = Duration::from_secs(10);

pub fn decide(world: &OnCluster, turn: &mut Turn, namespace: &Arc<str>) -> Flow<Supply> {
    let Some((key, binding)) = installed::grant(world.config, namespace) else { return Ok(Supply::Unused) };
    let held = world.node.grants.bindings.get(&key).known()?;
    if !is_needed(world, namespace)? {
        if let Some(proof) = held.and_then(|held| Proof::ungranted(world.config, turn, held)) {
            turn.attempt(proof.delete(None), None)?;
        }
        return Ok(Supply::Unused);
    }
    if held.is_none() {
        return turn.write(Request::create(Side::Home, Kind::RoleBinding, &key, binding), None);
    }
    match world.node.grants.standing(namespace) {
        Some(true) => Ok(Supply::Ready),
        Some(false) if turn.held_for(&"barred", ENTRY_TIME) => Ok(Supply::Blocked(format!(
            "home does not let the agent read this namespace's Secrets; delete RoleBinding {key}, and run {}",
            how_to_peer(&world.config.node)
        ))),
        _ => Err(Halt::Wait),
    }
}

fn is_needed(world: &OnCluster, namespace: &Arc<str>) -> Flow<bool> {
    world.node.pods.loaded()?;
    if world.node.has_secret_readers(namespace) {
        return Ok(true);
    }
    let mut ingresses = world.home.known_originals(Kind::Ingress)?.in_namespace(namespace);
    Ok(ingresses.any(|ingress| !reflection::certificates(world.config, ingress, namespace).is_empty()))
}
