//! Carries out the steps of a run's script.

use std::time::Duration;

use holdfast_core::api::{Failure, Input, Side};
use holdfast_core::model::Mode;
use holdfast_core::ops::unpeer::Unpeering;

use super::failover::Hearing;
use super::{Driver, NEVER, TICK};
use crate::names::{NODE, OPERATOR, who};
use crate::reach::Case;
use crate::stage::Stream;
use crate::weather::Step;

impl Driver {
    pub(super) fn kill(&mut self, seat: usize) {
        self.stage.kill(seat);
        self.hearing[seat] = Hearing::Never(self.stage.now);
        self.transit.iter_mut().filter(|t| t.message.seat == seat).for_each(|t| t.message.awaited = false);
    }

    pub(super) fn perform(&mut self, step: Step) {
        let now = self.stage.now;
        if !matches!(step, Step::Act(..) | Step::Boot(_)) {
            self.stage.note(|| format!("-- {step:?}"));
        }
        let is_felt = match step {
            Step::Act(..) => false,
            Step::Crash(seat, _) | Step::Stop(seat, _) | Step::Freeze(seat, ..) => {
                self.stage.seats[seat].is_some()
            }
            Step::Restore(side) => self.snapshots[side as usize].is_some(),
            _ => true,
        };
        if is_felt {
            self.stage.reach.note(Case::Fault(step.into()));
        }
        match step {
            Step::Act(namespace, act) => act.perform_in(&mut self.stage, namespace),
            Step::Unpeer(mode, force, alone) => {
                self.stage.reach.note(Case::Unpeering(mode.name()));
                self.stage.truth.unpeering.order =
                    Some(Unpeering { node: NODE.into(), mode, force, has_remote: !self.run.machines });
                self.stage.stand_in =
                    alone && !self.run.machines && matches!(mode, Mode::Drain | Mode::Handover);
                if self.stage.stand_in {
                    self.kill(0);
                    self.perform(Step::Boot(1));
                }
                self.perform(Step::Boot(OPERATOR));
            }
            Step::Boot(0) if self.stage.stand_in => {}
            Step::Boot(seat) => {
                self.kill(seat);
                self.stage.boot(seat, seat);
            }
            Step::Crash(seat, time) => {
                self.kill(seat);
                self.stage.note(|| format!("{} is dead", who(seat)));
                self.script.push((now + time, Step::Boot(seat)));
            }
            Step::Stop(seat, time) => {
                self.stage.tell(seat, Input::Stop);
                self.stage.poll(seat);
                self.script.push((now + Duration::from_millis(100), Step::Crash(seat, time)));
            }
            Step::Freeze(seat, time, clock_too) => {
                self.stage.freeze(seat);
                self.script.retain(|(_, step)| !matches!(step, Step::Thaw(other, _) if *other == seat));
                self.script
                    .push((now + time, Step::Thaw(seat, if clock_too { time } else { Duration::ZERO })));
            }
            Step::Thaw(seat, unnoticed) => self.stage.thaw(seat, unnoticed),
            Step::DoubleLeader => {
                self.kill(1);
                self.stage.boot(1, 0);
                self.stalls[0][Side::Home as usize] = now + TICK;
            }
            Step::Cut(only, side, cut, time) => {
                for seat in (0..3).filter(|seat| only.is_none_or(|only| only == *seat)) {
                    self.cuts[seat][side as usize] = (now + time, cut);
                }
                let concerned =
                    |it: &&mut Stream| it.watch.side == side && only.is_none_or(|only| only == it.seat);
                for stream in self.stage.streams.iter_mut().filter(concerned).filter(|it| !it.dead) {
                    stream.due = Some(now);
                }
            }
            Step::Stall(seat, side, time) => self.stalls[seat][side as usize] = now + time,
            Step::RestartServer(side) => {
                self.stage.server(side).compact();
                for stream in self.stage.streams.iter_mut().filter(|it| it.watch.side == side && !it.dead) {
                    stream.sever(Failure::Expired);
                }
                for transit in self.transit.iter_mut().filter(|it| it.message.call.side == side) {
                    transit.serve_at = NEVER;
                }
                self.transit.retain(|transit| transit.serve_at != NEVER || transit.reply_at != NEVER);
            }
            Step::Snapshot(side) => {
                let server = self.stage.server(side);
                self.snapshots[side as usize] = Some((server.objects.clone(), server.version));
            }
            Step::Restore(side) => {
                let Some((objects, version)) = self.snapshots[side as usize].clone() else { return };
                self.stage.truth.restored(now, &self.stage.config, side, &objects);
                self.stage.server(side).restore(objects, version);
                let stage = &mut self.stage;
                stage.truth.secrets.review(&stage.config, &stage.home, &stage.remote);
                (stage.stirred, self.was_restored) = (true, true);
                self.perform(Step::RestartServer(side));
            }
            Step::ClockJump(side, by) => self.stage.skew[side as usize] += by,
        }
    }
}
