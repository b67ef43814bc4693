//! One seeded run: a time of acts and faults, then a heal, then a bounded wait for convergence.

mod failover;
mod healing;
mod steps;
mod wire;

use std::time::Duration;

use fastrand::Rng;
use holdfast_core::api::{Failure, Instant, Json, Kind, marks, version_of};

use crate::acts::Act;
use crate::chores;
use crate::cloud::SETTLE;
use crate::names::{KEEPER, NAMESPACE, OPERATOR, SEATS};
use crate::promises::{Promise, Violation};
use crate::reach::{Case, Reach};
use crate::server::Objects;
use crate::stage::{Message, Stage, Tamper};
use crate::weather::{Cut, Step, Weather};

/// From the heal. It covers a watch that died unnoticed, the longest back-off and a quarantine.
pub const BOUND: Duration = Duration::from_secs(240);
pub(crate) const BRAKES: [&str; 3] = ["TooManyOrphans", "HomeRestored", "AwaitingOperator"];
const NEVER: Instant = Instant(u64::MAX);
const TICK: Duration = Duration::from_secs(2);
/// No run needs nearly so many steps, unless a core is caught in a loop.
const MOST_STEPS: u32 = 300_000;

#[derive(Clone, Copy)]
pub struct Run {
    pub seed: u64,
    pub faults: bool,
    /// Whether the remote is a fleet of machines.
    pub machines: bool,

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
    /// From the heal until convergence.
    pub settled_in: Duration,
    pub reach: Reach,
    pub trace: Vec<String>,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            faults: true,
            machines: false,

            crash_after_write: None,
            tamper: Tamper::NONE,
            trace: false,
        }
    }

    pub fn go(self) -> Report {
        let mut driver = Driver::new(self);
        let settled_in = driver.play();
        let Driver { stage, writes, .. } = driver;
        let twins_started = stage.truth.starts();
        Report {
            violation: stage.truth.violation,
            writes,
            twins_started,
            settled_in,
            reach: stage.reach,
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
    was_restored: bool,
    hearing: [failover::Hearing; SEATS],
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
            stage.cloud.lag = SETTLE * random.u32(..3) / 8;
        }
        (stage.tamper, stage.trace) = (run.tamper, run.trace.then(Vec::new));
        stage.skew[1] = random.i64(-100_000..100_000);
        let seats =
            [(0, true), (1, weather.standby), (KEEPER, weather.keeper)].into_iter().filter(|(_, used)| *used);
        let mut script: Vec<_> = seats.map(|(seat, _)| (Instant(0), Step::Boot(seat))).collect();
        script.push((Instant(0), Step::Act(NAMESPACE, weather.new_pod(&mut random))));
        // A machine takes longer to start than a twin.
        let mut at = Instant(random.u64(..if run.machines { 6000 } else { 300 }));
        for _ in 0..random.u8(3..16) {
            at = Instant(at.0 + random.u64(..weather.pace));
            script.push((at, weather.step(&mut random)));
        }
        if !run.machines && !stage.config.is_single() && run.seed.is_multiple_of(3) {
            let steps = weather.pools(&mut random, at).into_iter();
            script.extend(steps.map(|(at, act)| (at, Step::Act(NAMESPACE, act))));
        }
        if weather.crowded {
            // All go while no agent looks.
            let (goes, away) =
                (Instant(random.u64(1500..at.0 + 3000)), Duration::from_millis(random.u64(100..4000)));
            script.push((Instant(0), Step::Act(NAMESPACE, Act::CreateCrowd(weather.shape(&mut random)))));
            script.extend((0..=usize::from(weather.standby)).map(|seat| (goes, Step::Crash(seat, away))));
            script.push((Instant(goes.0 + 1), Step::Act(NAMESPACE, Act::ForceDeleteAll)));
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
            was_restored: false,
            hearing: Default::default(),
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
        self.heal()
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
            for (index, stream) in self.stage.streams.iter().enumerate() {
                consider(stream.due.unwrap_or(NEVER), Next::Flow(index));
            }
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
        crate::pools::collect_pods(&mut self.stage);
        brake(&self.stage).inspect(|why| self.stage.reach.note(Case::Brake(why)));
        self.stage.check_sleepers();
        // Only a confined agent decides anything when a watch ends.
        if self.stage.config.confined.is_some() && self.random.u8(..8) == 0 {
            self.stage.expire_watches();
        }
    }
}

/// Why the Node shows orphans as held, if it does.
fn brake(stage: &Stage) -> Option<&'static str> {
    let held = stage.node()?["status"]["conditions"].item("type", marks::ORPHANS_HELD);
    BRAKES.into_iter().find(|why| held["status"] == "True" && held["reason"] == *why)
}
