//! What a machine needs whoever's it is: its wiring, its tags and, in the end, its termination.

use std::time::Duration;

use crate::api::{Kind, Request};
use crate::engine::{Flow, Note, Turn};
use crate::guest::protocol::{Order, Wiring};
use crate::model::OVERDUE;
use crate::model::fleet::{Entry, OnFleet, State};
use crate::proof::Proof;

pub fn decide(world: &OnFleet, turn: &mut Turn, id: &str) -> Flow {
    let Some(entry) = world.fleet.get(id).filter(|entry| entry.is_billed()) else { return Ok(()) };
    world.remote_id()?;
    if let Some(proof) = Proof::machine_spent(world, turn, entry)? {
        return turn.write(proof.terminate(), None);
    }
    let Some((guest, report)) = entry.guest() else {
        let node = world
            .node
            .last_known()
            .filter(|_| entry.is_warm() && entry.silent && turn.held_for(&"boot", BOOT));
        if let Some(node) = node {
            let message =
                format!("warm machine {id} does not answer; `holdfast orphans --delete` terminates it");
            turn.warn(Kind::Node, &node.meta, "GuestSilent", message);
        }
        return Ok(());
    };
    if let Some([gateway, address]) = entry.machine.addresses.filter(|_| !report.connected) {
        let wiring = Wiring { address, gateway, domain: world.config.network.domain.clone() };
        return turn.write(Request::order(&guest, &Order::Connect(wiring)), None);
    }
    // A warm machine's tags follow its claim, and the claim of one that was launched for a pod follows its tags.
    match (&report.claim, entry.is_tagged()) {
        (Some(claim), false) => turn.write(Request::tag(entry.id(), claim), None),
        (None, true) if report.stop.is_none() => {
            turn.write(Request::order(&guest, &Order::Claim { marks: entry.machine.tags.clone() }), None)
        }
        _ => Ok(()),
    }
}

/// Longer than a cloud takes to boot a machine and install its programs.
pub const BOOT: Duration = Duration::from_secs(300);

/// Stops a twin at its guest, after which [`decide`] terminates the machine. With no guest to stop it, the
/// pod has its grace period all the same.
pub fn stop(turn: &mut Turn, entry: &Entry, proof: &Proof, grace: Option<u64>, note: Note) -> Flow {
    if !entry.is_billed() {
        return Ok(());
    }
    let patience = Duration::from_secs(grace.unwrap_or(0)).saturating_add(OVERDUE);
    match entry.guest() {
        Some((_, report))
            if report.stop.is_some_and(|given| grace.is_none_or(|wanted| wanted.max(1) >= given)) =>
        {
            Ok(())
        }
        Some((guest, report)) => turn.attempt(proof.stop(&guest, report, grace), Some(note)),
        None if entry.machine.state == State::Stopped
            || (entry.machine.state == State::Pending && proof.is_lasting())
            || turn.held_for(&("unheard", entry.id()), patience) =>
        {
            turn.attempt(proof.terminate(), Some(note))
        }
        None => Ok(()),
    }
}
