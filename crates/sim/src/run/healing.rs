//! The end of a run: faults stop, the operator does what is asked of them, and all must come to rest.

use std::time::Duration;

use holdfast_core::api::{Key, Kind, Side, marks};
use holdfast_core::engine::SWEEP;
use holdfast_core::model::{Mode, Verdict};
use serde_json::Value;

use super::{BOUND, Driver, NEVER, TICK, brake};
use crate::acts::{Act, perform_all};
use crate::convergence;
use crate::machines::mishaps::Mishap;
use crate::names::{NODE, OPERATOR};
use crate::objects::{is_ours, mark};
use crate::promises::{Promise, Violation};
use crate::weather::Step;

const LONGEST_TIMER: Duration = Duration::from_secs(80);
/// By then, tokens have been renewed, and what is kept only for late requests has gone.
const AFTERLIFE: Duration = Duration::from_secs(700);

impl Driver {
    /// Returns how long convergence took.
    pub(super) fn heal(&mut self) -> Duration {
        self.stage.note(|| "-- all faults end".into());
        self.weather.mishaps = 0;
        let repairs = [Act::RemoveDeadNode, Act::RefusePods(false), Act::OutOfService(false)];
        perform_all(&mut self.stage, &repairs);
        Act::Machine("", Mishap::Heal).perform(&mut self.stage);

        self.bear_refusals();

        if let Some(mode) = self.weather.unpeering {
            let begun = self.stage.now;
            self.finish_unpeering(mode);
            if mode != Mode::Keep {
                return self.stage.now - begun;
            }
        }
        // Some runs wait out every timer, to show that writes have really stopped.
        let is_patient = self.random.u8(..16) == 0;
        let settled_in = self.converge(if is_patient { LONGEST_TIMER } else { TICK });
        // On machines, a new agent withdraws a waiting pod's reason until it has met the same failure.
        // No watch covers the remote's own Secrets, so a new agent may find a second true reason in one.
        let is_squatted = self.stage.remote.all(Kind::Secret).any(|(_, it)| !is_ours(&self.stage.config, it));
        if is_patient && !self.run.machines && !is_squatted {
            self.restart_at_rest();
        }
        if self.random.u8(..if self.weather.keeper { 32 } else { 128 }) == 0 {
            self.run_until(self.stage.now + AFTERLIFE);
            self.converge(TICK);
        }
        settled_in
    }

    /// A new agent decides everything afresh, so it finds whatever its predecessor was not woken for.
    fn restart_at_rest(&mut self) {
        self.kill(1);
        self.perform(Step::Boot(0));
        let before = self.stage.truth.last_write;
        self.run_until(self.stage.now + TICK * 8);
        if self.stage.truth.last_write != before {
            let what = "a restart has found work that was left undone";
            self.stage.truth.broken(Promise::Convergence, what.into());
        }
    }

    fn converge(&mut self, quiet: Duration) -> Duration {
        // What no watch covers is found by the next sweep.
        let bound = BOUND + if self.stage.config.confined.is_some() { SWEEP } else { Duration::ZERO };
        let healed = self.stage.now;
        while self.is_sound() {
            self.run_until(self.stage.now + TICK);
            let (now, stage) = (self.stage.now, &mut self.stage);
            // The brake is to hold for longer than the quarantine.
            let braked = brake(stage).is_some() && now - healed > 2 * stage.config.quarantine;
            // An adoption that could not be completed also needs the operator.
            let adopting = stage.remote.values(Kind::Pod).any(|twin| mark(twin, marks::VERDICT) == "adopt");
            if braked || (adopting && now - healed > BOUND / 4) {
                Act::SettleOrphans(Verdict::Delete).perform(stage);
            }
            let busy = now - stage.truth.last_write < quiet
                || self.transit.iter().any(|t| t.serve_at != NEVER && t.message.call.is_write());
            let unsettled = convergence::check(stage).err();
            match unsettled.or_else(|| {
                busy.then(|| Violation { promise: Promise::Convergence, what: "writes do not stop".into() })
            }) {
                None => break,
                Some(violation) if now - healed > bound + quiet => stage.truth.violation = Some(violation),
                Some(_) => {}
            }
        }
        self.stage.truth.last_write - healed
    }

    /// Home's admission may go on refusing for good, so it is lifted only once its own promises have held.
    fn bear_refusals(&mut self) {
        let begun = self.stage.now;
        while let Some(part) =
            self.stage.home.guards.filter(|_| self.weather.unpeering.is_none() && self.is_sound())
        {
            self.run_until(self.stage.now + TICK);
            let quiet = self.stage.now - self.stage.truth.last_write >= TICK;
            match convergence::check_guarded(&self.stage, part) {
                Ok(()) if quiet => break,
                _ if self.stage.now - begun <= BOUND => {}
                Ok(()) => self.stage.truth.broken(Promise::Convergence, "writes do not stop".into()),
                Err(violation) => self.stage.truth.violation = Some(violation),
            }
        }
        Act::Guard(None).perform(&mut self.stage);
    }

    /// Runs `holdfast unpeer` to its end, as an operator would. A kept node is then served again.
    fn finish_unpeering(&mut self, mode: Mode) {
        let healed = self.stage.now;
        // A restore may have undone a run that had ended.
        if self.was_restored {
            self.perform(Step::Boot(OPERATOR));
        }
        while self.is_sound() {
            let (waited, stage) = (self.stage.now - healed, &mut self.stage);
            let outcome = stage.seats[OPERATOR].as_ref().and_then(|operator| operator.outcome().cloned());
            let Some(order) = &mut stage.truth.unpeering.order else { return };
            match outcome {
                Some(Ok(())) => break,
                _ if waited > BOUND => {
                    stage.truth.broken(Promise::Convergence, format!("unpeering does not end: {outcome:?}"))
                }
                _ if outcome.is_some() || (waited > BOUND / 8 && !order.force) => {
                    order.force = true;
                    self.perform(Step::Boot(OPERATOR));
                }
                // As its message tells the operator to.
                _ if waited > BOUND / 4 && stage.config.machines.is_some() && brake(stage).is_some() => {
                    Act::SettleOrphans(Verdict::Delete).perform(stage)
                }
                _ => {}
            }
            self.run_until(self.stage.now + TICK / 20);
        }
        if let Err(what) = crate::convergence::unpeering::check(&self.stage, mode) {
            self.stage.truth.broken(Promise::Convergence, what);
        }
        // What is still on its way must do no harm either.
        self.run_until(self.stage.now + TICK * 7);
        if mode == Mode::Keep {
            self.stage.truth.unpeering.order = None;
            self.stage.stand_in = false;
            self.kill(1);
            self.stage.annotate(Side::Home, Kind::Node, &Key::global(NODE), marks::UNPEERING, Value::Null);
            self.perform(Step::Boot(0));
        }
    }
}
