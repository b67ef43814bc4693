//! The warm pool, and the cap that it shares with the pods. One launch at a time is recorded on the Node.

use std::time::Duration;

use serde_json::json;

use crate::api::{Cause, Kind, Request, Shape, Side, marks};
use crate::engine::{Flow, Halt, Turn};
use crate::model::Node;
use crate::model::fleet::plan::{Launching, Plan};
use crate::model::fleet::{Launch, OnFleet, catalogue, plan};
use crate::proof::Proof;

/// Slows the cycle of a launch whose machine ends at once.
pub const RELAUNCH_PAUSE: Duration = Duration::from_secs(5);
/// For the machine that has spent a token to show up in a listing.
const SPENT_PAUSE: Duration = Duration::from_secs(60);

/// Sends a recorded launch. It returns if another attempt is called for.
pub fn launch(world: &OnFleet, turn: &mut Turn, request: Request) -> Flow {
    match turn.refusal_of(&request).map(|why| why.cause) {
        Some(Cause::OutOfRoom) => Ok(()),
        Some(Cause::TokenSpent) => turn.held_for(&request.key, SPENT_PAUSE).then_some(()).ok_or(Halt::Wait),
        _ if world.fleet.has_room(world.settings, &request) => turn.write(request, None),
        _ => turn.retry_soon(),
    }
}

pub fn decide(world: &OnFleet, turn: &mut Turn) -> Flow {
    let Plan { node, spare, lacking, faults } = Plan::of(world)?;
    faults.into_iter().for_each(|why| turn.warn(Kind::Node, &node.meta, "NoWarmPool", why));
    for entry in spare {
        if let Some((proof, (guest, report))) = Proof::surplus(world, turn, entry)?.zip(entry.guest()) {
            turn.attempt(proof.stop(&guest, report, None), None)?;
        }
    }
    replenish(world, turn, node, &lacking)
}

fn replenish(world: &OnFleet, turn: &mut Turn, node: &Node, lacking: &[Vec<Shape>]) -> Flow {
    let last = Launching::of(node);
    let token = last.token(node);
    let record = |turn: &mut Turn, next: Launching| {
        let text = json!(next).to_string();
        turn.write(Request::annotate(Side::Home, Kind::Node, &node.meta, marks::LAUNCHING, text), None)
    };
    let part = lacking.iter().find(|part| last.shape.as_ref().is_some_and(|shape| part.contains(shape)));
    let mut tried = None;
    match (last.shape.as_ref().zip(part), world.fleet.launched(&token)) {
        (_, Some(entry)) if !entry.listed && entry.is_powered() => return Err(Halt::Wait),
        (_, Some(entry)) if !entry.is_powered() && entry.marks().is_none() && !lacking.is_empty() => {
            turn.held_for(&token, RELAUNCH_PAUSE).then_some(()).ok_or(Halt::Wait)?;
        }
        (Some((shape, _)), None) => {
            if let Some(why) = turn.trouble() {
                turn.warn(Kind::Node, &node.meta, "NoWarmPool", why);
            }
            launch(world, turn, Launch::request(world.config, token.clone(), shape, Default::default()))?;
            tried = Some(shape);
        }
        _ => {}
    }
    let next = part.or(lacking.first()).and_then(|part| catalogue::after(part, tried));
    match next.filter(|shape| plan::room_to_record(world, &token).fits(&shape.kind)) {
        Some(shape) => {
            record(turn, Launching { number: last.number.wrapping_add(1), shape: Some(shape.clone()) })
        }
        None if last.shape.is_some() => record(turn, Launching { shape: None, ..last }),
        None => Ok(()),
    }
}
