//! The production plan of `holdfast move` against a model home, for the promise *one writable copy, never none*.
//!
//! Commands are killed, overlap and abort, and their requests land late. A virtual node is only a place whose pods stall
//! while it is cut off: that its agent tells the truth about pods is what the other worlds show.

mod kubernetes;

use std::cmp::Reverse;
use std::time::Duration;

use fastrand::Rng;
use holdfast_core::api::{
    Core, Failure, Id, Input, Instant, Json, Kind, Output, Request, Timestamp, Verb, holds, marks, name_of,
};
use holdfast_core::model::moves::Move;
use holdfast_core::ops::executor::Executor;
use holdfast_core::ops::moving::{Moving, Order, Subject};
use holdfast_core::ops::plan::{Plan, Seen};

use self::kubernetes::{Home, NAMESPACE, PLACES};
use crate::reach::{Case, Reach};

const TICK: u64 = 250;
const STORM: Instant = Instant(60_000);
const LATEST: u64 = 30_000;
/// For each command once the faults are over.
const BOUND: Duration = Duration::from_secs(180);

/// A fault to plant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A fence refuses the plan's probe, and nothing else.
    Porous,
    RetainIgnored,
    VersionsIgnored,
}

struct Flight {
    lands: Instant,
    /// Nobody, if the sender has given up.
    sender: Option<(u64, Id)>,
    request: Request,
}

struct World {
    random: Rng,
    now: Instant,
    home: Home,
    flights: Vec<Flight>,
    reach: Reach,
    story: Vec<String>,
}

fn order(to: Option<&str>) -> Order {
    let subject = Subject::One(Kind::StatefulSet, "db".into());
    // A move keeps the limit of its first command, unless a later one names another.
    let max_downtime = Some(BOUND);
    Order { namespace: NAMESPACE.into(), subject, to: to.map(Into::into), max_downtime, ..Order::default() }
}

impl World {
    fn tell(&mut self, line: impl std::fmt::Display) {
        self.story.push(format!("{:8.2}s  {line}", self.now.0 as f64 / 1000.0));
    }

    /// Lets one command work until it waits for something. `trouble` is of a hundred writes.
    fn drive(&mut self, number: u64, command: &mut impl Core, trouble: u8) {
        for _ in 0..200 {
            for output in command.poll(self.now) {
                let Output::Send { id, request, .. } = output else { continue };
                let is_troubled = !request.verb.is_read() && self.random.u8(..100) < trouble;
                let delay = if is_troubled {
                    self.random.u64(..LATEST)
                } else {
                    TICK * u64::from(self.random.u8(..12) == 0)
                };
                let is_given_up = is_troubled && self.random.bool();
                if is_given_up {
                    command.handle(
                        self.now,
                        Input::Reply { id, outcome: Err(Failure::Unknown("lost".into())), date: None },
                    );
                }
                self.flights.push(Flight {
                    lands: Instant(self.now.0 + delay),
                    sender: (!is_given_up).then_some((number, id)),
                    request,
                });
            }
            let is_due = |flight: &Flight| {
                flight.lands <= self.now && flight.sender.is_some_and(|(sender, _)| sender == number)
            };
            let Some(index) = self.flights.iter().position(is_due) else { return };
            let Flight { sender, request, .. } = self.flights.remove(index);
            let (outcome, date) = (self.land(request, false), Some(Timestamp(self.now.0 as i64)));
            sender.into_iter().for_each(|(_, id)| {
                command.handle(self.now, Input::Reply { id, outcome: outcome.clone(), date })
            });
        }
    }

    fn land(&mut self, request: Request, is_late: bool) -> holdfast_core::api::Outcome {
        let outcome = self.home.serve(&request, is_late);
        if outcome.is_ok() && !request.verb.is_read() {
            let stage = outcome
                .as_deref()
                .ok()
                .and_then(Move::read)
                .map(|it| format!(": {:?} {}", it.stage, it.round));
            self.tell(format!("{request}{}", stage.unwrap_or_default()));
            if let Verb::Delete(deletion) | Verb::Evict(deletion) = &request.verb {
                self.reach.note(Case::Proof(deletion.reason()));
            }
        }
        outcome
    }

    fn tick(&mut self, is_stormy: bool) -> Result<(), String> {
        self.now.0 += TICK;
        let now = self.now;
        for flight in
            self.flights.extract_if(.., |it| it.sender.is_none() && it.lands <= now).collect::<Vec<_>>()
        {
            let _ = self.land(flight.request, true);
        }
        self.home.tick(&mut self.random, is_stormy);
        self.home.broken.take().map_or(Ok(()), Err)
    }

    fn kill(&mut self, number: u64) {
        self.flights.iter_mut().for_each(|flight| _ = flight.sender.take_if(|(sender, _)| *sender == number));
    }

    fn storm(&mut self) -> Result<(), String> {
        let (trouble, restless) = ([0, 5, 25][self.random.usize(..3)], [8, 30, 120][self.random.usize(..3)]);
        let mut seats: Vec<Option<(u64, Executor<Moving>)>> = vec![None; self.random.usize(1..=2)];
        while self.now < STORM {
            for (index, seat) in seats.iter_mut().enumerate() {
                if seat.as_ref().is_none_or(|(_, command)| command.stopped())
                    || self.random.u32(..restless) == 0
                {
                    seat.take().inspect(|(number, _)| self.kill(*number));
                    let going = self
                        .home
                        .records()
                        .next()
                        .map(|record| record.to)
                        .filter(|_| self.random.u8(..5) > 0);
                    let to = going.or(PLACES.get(self.random.usize(..6)).map(|it| (*it).into()));
                    self.tell(format!("command {index} starts, to {to:?}"));
                    let max_downtime = (self.random.u8(..6) == 0).then_some(Duration::from_secs(3));
                    let plan = Moving::new(Order { max_downtime, ..order(to.as_deref()) });
                    *seat = Some((self.now.0 + index as u64, Executor::new(plan)));
                }
                seat.iter_mut().for_each(|(number, command)| self.drive(*number, command, trouble));
            }
            self.tick(true)?;
        }
        seats.into_iter().flatten().for_each(|(number, _)| self.kill(number));
        Ok(())
    }

    fn finish<P: Plan>(&mut self, plan: P) -> Result<Result<P::Outcome, String>, String> {
        let (mut command, started) = (Executor::new(plan), self.now);
        while !command.stopped() {
            if self.now - started > BOUND {
                return Err("Convergence: a command does not end".into());
            }
            self.drive(started.0, &mut command, 0);
            self.tick(false)?;
        }
        Ok(command.end())
    }

    /// The place that a refused command would tell the operator to name.
    fn going(&self) -> Option<String> {
        self.home.records().min_by_key(|record| Reverse(record.stage)).map(|record| record.to)
    }

    fn calm(&mut self) -> Result<(), String> {
        self.tell("the faults are over");
        // What a killed command has sent lands among the work of the next.
        let place = PLACES[self.random.usize(..3)];
        for is_last in [false, false, true] {
            let going = self.going();
            let _ = self
                .finish(Moving::new(order(going.as_deref().filter(|_| self.now.0.is_multiple_of(1000)))))?;
            let going = self.going();
            let _ = self.finish(Moving::new(order(going.as_deref())))?;
            let ended = self.finish(Moving::new(order(Some(place))))?;
            ended.or_else(|why| if is_last { Err(format!("Convergence: {why}")) } else { Ok(()) })?;
            while !self.flights.is_empty() {
                self.tick(false)?;
            }
        }
        (0..40).try_for_each(|_| self.tick(false))?;
        self.finish(|seen: &Seen| order(None).release(seen))??;
        (0..40).try_for_each(|_| self.tick(false))?;
        self.is_settled(place).map_err(|what| format!("Convergence: {what}"))
    }

    fn is_settled(&self, place: &str) -> Result<(), String> {
        let server = &self.home.server;
        let left = server.objects.values().find(|it| !it["metadata"]["labels"][marks::MOVE].is_null());
        let astray =
            server.values(Kind::Pod).find(|pod| !holds(pod, "Ready") || pod["spec"]["nodeName"] != place);
        let odd = server.values(Kind::Volume).find(|volume| {
            volume["status"]["phase"] != "Bound"
                || volume["spec"]["persistentVolumeReclaimPolicy"].text() != "Delete"
        });
        let lacking =
            (server.values(Kind::Pod).count() != self.home.members).then(|| "a member is missing".into());
        left.map(|it| &**it)
            .or(astray)
            .or(odd)
            .map(|it| format!("{} is left as {it}", name_of(it)))
            .or(lacking)
            .map_or(Ok(()), Err)
    }
}

/// An error is the seed's story, which ends with the promise that was broken.
pub fn run(seed: u64, flaw: Option<Flaw>) -> Result<Reach, String> {
    let mut random = Rng::with_seed(seed);
    let home = Home::new(&mut random, flaw);
    let mut world = World {
        random,
        now: Instant(0),
        home,
        flights: Vec::new(),
        reach: Reach::default(),
        story: Vec::new(),
    };
    let ended =
        (0..40).try_for_each(|_| world.tick(false)).and_then(|()| world.storm()).and_then(|()| world.calm());
    ended.map_err(|why| world.story.join("\n") + "\n" + &why).map(|()| world.reach)
}
