//! One seeded run: a time of acts and faults, then a heal, then a bounded wait for convergence.

mod steps;
mod wire;

use std::time::Duration;

use fastrand::Rng;
use holdfast_core::api::{Failure, Kind, Side};
use holdfast_core::json::Json;
use holdfast_core::marks;
use holdfast_core::object::{Key, Verdict, version_of};
use holdfast_core::time::Instant;
use holdfast_core::unpeer::Mode;

use crate::acts::Act;
use crate::machines::SETTLE;
use crate::machines::host::Skip;
use crate::machines::mishaps::Mishap;
use crate::promises::{Promise, Violation};
use crate::server::Objects;
use crate::stage::{KEEPER, Message, NODE, OPERATOR, SEATS, Stage, Tamper};
use crate::weather::{Cut, Step, Weather};
use crate::{chores, convergence, unpeering};

/// From the heal. It covers a watch that died unnoticed, the longest back-off and a quarantine.
pub const BOUND: Duration = Duration::from_secs(240);
const NEVER: Instant = Instant(u64::MAX);
const TICK: Duration = Duration::from_secs(2);
/// No run needs nearly so many steps, unless a core is caught in a loop.
const MOST_STEPS: u32 = 300_000;

#[derive(Clone, Copy)]
pub struct Run {
    pub seed: u64,
    pub faults: bool,
    /// Whether the remote is a fleet of machines, and a fault to plant in their guests.
    pub machines: bool,
    pub skips: Option<Skip>,
    /// Crash the writer as soon as this many writes have been carried out.
    pub crash_after_write: Option<u32>,
    pub tamper: Tamper,
    pub trace: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    pub violation: Option<Violation>,
    pub writes: u32,
    pub twins_started: usize,
    pub unpeered: Option<Mode>,
    /// From the heal until convergence.
    pub settled_in: Duration,
    pub trace: Vec<String>,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            faults: true,
            machines: false,
            skips: None,
            crash_after_write: None,
            tamper: Tamper::NONE,
            trace: false,
        }
    }

    pub fn go(self) -> Report {
        let mut driver = Driver::new(self);
        let settled_in = driver.play();
        let Driver { stage, writes, weather, .. } = driver;
        let twins_started = stage.truth.starts();
        Report {
            violation: stage.truth.violation,
            writes,
            twins_started,
            unpeered: weather.unpeering,
            settled_in,
            trace: stage.trace.unwrap_or_default(),
        }
    }

    /// Replays the run, and gives the end of its story.
    pub fn story(self, lines: usize) -> String {
        let report = Self { trace: true, ..self }.go();
        let tail = &report.trace[report.trace.len().saturating_sub(lines)..];
        let verdict = report.violation.map_or("every promise held".into(), |violation| violation.to_string());
        format!("{}\nseed {}: {verdict}", tail.join("\n"), self.seed)
    }
}

/// A request on its way.
struct Transit {
    message: Message,
    serve_at: Instant,
    reply_at: Instant,
    /// What the sender hears in place of the server's answer.
    failure: Option<Failure>,
    /// Whether a guest has held it back for lack of news.
    held: bool,
}

struct Driver {
    run: Run,
    random: Rng,
    weather: Weather,
    stage: Stage,
    transit: Vec<Transit>,
    script: Vec<(Instant, Step)>,
    /// By seat and side: until when the link is cut, and how; until when its watches stall.
    cuts: [[(Instant, Cut); 2]; SEATS],
    stalls: [[Instant; 2]; SEATS],
    snapshots: [Option<(Objects, u64)>; 2],
    next_chore: Instant,
    next_tick: Instant,
    /// The Lease's version, and since when.
    heartbeat: (u64, Instant),
    writes: u32,
    steps: u32,
}

impl Driver {
    fn new(run: Run) -> Self {
        let mut random = Rng::with_seed(run.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let weather = Weather::new(&mut random, run.faults, run.machines);
        let mut stage = Stage::new(|config| weather.configure(&mut random, config));
        if run.machines {
            (stage.cloud.lag, stage.cloud.skips) = (SETTLE * random.u32(..3) / 8, run.skips);
        }
        (stage.tamper, stage.trace) = (run.tamper, run.trace.then(Vec::new));
        stage.skew[1] = random.i64(-100_000..100_000);
        let seats =
            [(0, true), (1, weather.standby), (KEEPER, weather.keeper)].into_iter().filter(|(_, used)| *used);
        let mut script: Vec<_> = seats.map(|(seat, _)| (Instant(0), Step::Boot(seat))).collect();
        script.push((Instant(0), Step::Act(weather.new_pod(&mut random))));
        // A machine takes longer to start than a twin.
        let mut at = Instant(random.u64(..if run.machines { 6000 } else { 300 }));
        for _ in 0..random.u8(3..16) {
            at = Instant(at.0 + random.u64(..weather.pace));
            script.push((at, weather.step(&mut random)));
        }
        if let Some(mode) = weather.unpeering {
            let begins = Instant(random.u64(500..at.0 + 2000));
            script.retain(|(at, step)| {
                *at > begins || !matches!(step, Step::Crash(OPERATOR, _) | Step::Stop(OPERATOR, _))
            });
            script.push((begins, Step::Unpeer(mode, random.bool(), random.u8(..3) == 0)));
            script.extend(
                (0..random.u8(..4))
                    .map(|_| (Instant(begins.0 + random.u64(..1500)), weather.step(&mut random))),
            );
        }
        let (stalls, snapshots, next_tick, heartbeat) = Default::default();
        let cuts = [[(Instant(0), Cut::BothWays); 2]; SEATS];
        Self {
            run,
            random,
            weather,
            stage,
            transit: Vec::new(),
            script,
            cuts,
            stalls,
            snapshots,
            next_chore: NEVER,
            next_tick,
            heartbeat,
            writes: 0,
            steps: 0,
        }
    }

    fn play(&mut self) -> Duration {
        while let Some(last) = self.script.iter().map(|(at, _)| *at).max().filter(|_| self.is_sound()) {
            self.run_until(last);
        }
        let cuts = self.cuts.as_flattened().iter().map(|(until, _)| *until);
        self.run_until(
            cuts.chain(self.stalls.as_flattened().iter().copied()).fold(self.stage.now, Instant::max),
        );
        self.stage.note(|| "-- all faults end".into());
        self.weather.mishaps = 0;
        [
            Act::RemoveDeadNode,
            Act::RefusePods(false),
            Act::OutOfService(false),
            Act::Machine("", Mishap::Heal),
        ]
        .into_iter()
        .for_each(|act| act.perform(&mut self.stage));

        self.bear_refusals();

        if let Some(mode) = self.weather.unpeering {
            let begun = self.stage.now;
            self.finish_unpeering(mode);
            if mode != Mode::Keep {
                return self.stage.now - begun;
            }
        }
        let healed = self.stage.now;
        // A few runs wait out every timer, to show that writes have really stopped.
        let quiet = Duration::from_secs(if self.random.u8(..32) == 0 { 80 } else { 2 });
        while self.is_sound() {
            self.run_until(self.stage.now + TICK);
            let (now, stage) = (self.stage.now, &mut self.stage);
            let node = stage.home.get(Kind::Node, &Key::global(NODE));
            let braked = node.is_some_and(|node| {
                node["status"]["conditions"].item("type", marks::ORPHANS_HELD)["status"] == "True"
            });
            // An adoption that could not be completed also needs the operator.
            let adopting = stage
                .remote
                .all(Kind::Pod)
                .any(|(_, twin)| twin["metadata"]["annotations"][marks::VERDICT] == "adopt");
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
                Some(violation) if now - healed > BOUND + quiet => stage.truth.violation = Some(violation),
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
                _ => {}
            }
            self.run_until(self.stage.now + TICK / 20);
        }
        if let Err(what) = unpeering::check(&self.stage, mode) {
            self.stage.truth.broken(Promise::Convergence, what);
        }
        // What is still on its way must do no harm either.
        self.run_until(self.stage.now + TICK * 7);
        if mode == Mode::Keep {
            self.stage.truth.unpeering.order = None;
            self.stage.stand_in = false;
            self.kill(1);
            self.stage.edit(Side::Home, Kind::Node, &Key::global(NODE), |node| {
                node.slot("metadata").slot("annotations").remove(marks::UNPEERING);
            });
            self.perform(Step::Boot(0));
        }
    }

    fn is_sound(&self) -> bool {
        self.stage.truth.violation.is_none()
    }

    fn run_until(&mut self, end: Instant) {
        enum Next {
            Serve(usize),
            Reply(usize),
            Flow(usize),
            Poll(usize),
            Script(usize),
            Chore,
            Tick,
        }
        while self.is_sound() {
            self.schedule();
            let mut first = (self.next_tick, Next::Tick);
            let mut consider = |at: Instant, next: Next| {
                if at < first.0 {
                    first = (at, next);
                }
            };
            consider(self.next_chore, Next::Chore);
            self.script.iter().enumerate().for_each(|(index, (at, _))| consider(*at, Next::Script(index)));
            for (index, transit) in self.transit.iter().enumerate() {
                consider(transit.serve_at, Next::Serve(index));
                consider(transit.reply_at, Next::Reply(index));
            }
            self.stage
                .streams
                .iter()
                .enumerate()
                .for_each(|(index, stream)| consider(stream.due.unwrap_or(NEVER), Next::Flow(index)));
            for (seat, process) in self.stage.seats.iter().enumerate() {
                consider(process.as_ref().map_or(NEVER, |process| process.deadline), Next::Poll(seat));
            }
            if first.0 > end {
                self.stage.now = self.stage.now.max(end);
                return;
            }
            self.stage.now = self.stage.now.max(first.0);
            match first.1 {
                Next::Serve(index) => self.serve(index),
                Next::Reply(index) => self.reply(index),
                Next::Flow(index) => self.flow(index),
                Next::Poll(seat) => self.stage.poll(seat),
                Next::Script(index) => {
                    let (_, step) = self.script.remove(index);
                    self.perform(step);
                }
                Next::Chore => {
                    self.next_chore = NEVER;
                    self.random
                        .choice(chores::due(&self.stage))
                        .inspect(|chore| chores::perform(&mut self.stage, chore));
                }
                Next::Tick => self.tick(),
            }
            self.steps += 1;
            if self.steps > MOST_STEPS {
                self.stage.truth.broken(Promise::Convergence, "requests are sent in a tight loop".into());
            }
        }
    }

    fn tick(&mut self) {
        let now = self.stage.now;
        self.next_tick = now + TICK;
        let version = self.stage.home.all(Kind::Lease).next().map_or(0, |(_, lease)| version_of(lease));
        if version != self.heartbeat.0 {
            self.heartbeat = (version, now);
        }
        chores::node_controller(&mut self.stage, now - self.heartbeat.1);
    }
}
