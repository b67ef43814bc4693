//! Many seeds of every kind of world, and what they have reached together.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;
use std::{fmt, panic, thread};

use holdfast_core::api::Reason;
use holdfast_core::model::Mode;
use strum::{VariantArray, VariantNames};

use crate::acts::Act;
use crate::machines::mishaps::Mishap;
use crate::reach::{Case, Reach};
use crate::run::BRAKES;
use crate::weather::{Loss, Step};
use crate::{Report, Run, Tamper, moves, network, places};

/// These belong to commands, snapshots and Helm's records, which no seed has. They have tests of their own.
const UNSIMULATED: [Reason; 15] = [
    Reason::SnapshotDeleted,
    Reason::Unoffloaded,
    Reason::Uninstalled,
    Reason::Rotated,
    Reason::Revoked,
    Reason::LinksRevoked,
    Reason::ForwarderReplaced,
    Reason::Reservation,
    Reason::Misaddressed,
    Reason::TenantPaused,
    Reason::TenantRestored,
    Reason::TenantOpened,
    Reason::TenantDeleted,
    Reason::TenantGrown,
    Reason::TenantCloned,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum World {
    Cluster,
    Machines,
    Network,
    /// A home with several remotes, and pods and gangs that look for room.
    Places,
    /// A StatefulSet whose data is moved about.
    Moves,
}

impl World {
    /// A network costs most, and has the fewest cases.
    pub fn of(seed: u64) -> Self {
        match seed % 32 {
            0 => Self::Network,
            1..=8 => Self::Machines,
            16 => Self::Places,
            17 => Self::Moves,
            _ => Self::Cluster,
        }
    }

    /// The last `lines` of a seed's story, and its verdict.
    pub fn story(self, seed: u64, lines: usize) -> String {
        match self {
            Self::Network | Self::Places | Self::Moves => {
                let story = self.apart(seed).err().unwrap_or("every promise held".into());
                story.lines().skip(story.lines().count().saturating_sub(lines)).collect::<Vec<_>>().join("\n")
            }
            _ => self.run(seed).story(lines),
        }
    }

    fn run(self, seed: u64) -> Run {
        Run { machines: self == Self::Machines, ..Run::new(seed) }
    }

    /// For the worlds that have drivers of their own.
    fn apart(self, seed: u64) -> Result<Reach, String> {
        match self {
            Self::Moves => moves::run(seed, None),
            Self::Places => places::run(seed, places::HONEST).map(|tally| tally.reach),
            _ => network::run(seed, Tamper::NONE).map(|tally| tally.reach),
        }
    }

    fn play(self, seed: u64) -> Result<Soak, String> {
        if matches!(self, Self::Network | Self::Places | Self::Moves) {
            let last = |story: String| story.lines().last().unwrap_or_default().to_owned();
            let reach = self.apart(seed).map_err(last)?;
            return Ok(Soak { reach, ..Soak::default() });
        }
        let report = self.run(seed).go();
        report.violation.as_ref().map_or(Ok(()), |violation| Err(violation.to_string()))?;
        let (writes, twins) = (report.writes.into(), report.twins_started);
        let on_machines = if self == Self::Machines { twins } else { 0 };
        let Report { settled_in: slowest, reach, .. } = report;
        Ok(Soak { writes, twins, on_machines, slowest, reach, ..Soak::default() })
    }
}

#[derive(Default)]
pub struct Soak {
    pub seeds: u64,
    writes: u64,
    pub twins: usize,
    pub on_machines: usize,
    slowest: Duration,
    pub reach: Reach,
    /// A seed, and what went wrong.
    pub failed: Vec<(u64, String)>,
}

impl Soak {
    /// Adds these seeds to it, until `failures` have failed.
    pub fn run(
        self,
        seeds: Range<u64>,
        world: impl Fn(u64) -> World + Sync,
        threads: usize,
        failures: usize,
    ) -> Self {
        let shared = Mutex::new((seeds, self));
        let lock = || shared.lock().expect("no thread panics with the lock");
        let next = || Some(lock()).filter(|it| it.1.failed.len() < failures)?.0.next();
        let work = || {
            while let Some(seed) = next() {
                let world = world(seed);
                let played = panic::catch_unwind(|| world.play(seed)).unwrap_or(Err("it panics".into()));
                lock().1.add(seed, played);
            }
        };
        thread::scope(|scope| (0..threads.max(1)).for_each(|_| drop(scope.spawn(work))));
        std::mem::take(&mut lock().1)
    }

    fn add(&mut self, seed: u64, played: Result<Self, String>) {
        self.seeds += 1;
        match played {
            Ok(one) => {
                (self.writes, self.twins) = (self.writes + one.writes, self.twins + one.twins);
                self.on_machines += one.on_machines;
                self.slowest = self.slowest.max(one.slowest);
                self.reach.add(&one.reach);
            }
            Err(why) => self.failed.push((seed, why)),
        }
    }

    pub fn unreached(&self) -> Vec<Case> {
        cases().filter(|case| self.reach.count(*case) == 0).collect()
    }
}

/// A new reason, act or fault is expected from the day that it is written.
fn cases() -> impl Iterator<Item = Case> {
    let proofs = Reason::VARIANTS.iter().filter(|reason| !UNSIMULATED.contains(reason));
    let faults = Step::VARIANTS.iter().filter(|name| **name != "Act").chain(<Loss as VariantNames>::VARIANTS);
    let brakes = BRAKES.into_iter().map(Case::Brake);
    (proofs.copied().map(Case::Proof).chain(brakes))
        .chain(Mode::ALL.map(|mode| Case::Unpeering(mode.name())))
        .chain(Act::VARIANTS.iter().copied().map(Case::Act))
        .chain(faults.copied().map(Case::Fault))
        .chain(Mishap::VARIANTS.iter().copied().map(Case::Mishap))
}

impl fmt::Display for Soak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        cases().try_for_each(|case| writeln!(f, "{:>10}  {case}", self.reach.count(case)))?;
        writeln!(f, "proofs that are not simulated: {UNSIMULATED:?}")?;
        self.failed.iter().try_for_each(|(seed, why)| writeln!(f, "seed {seed}: {why}"))?;
        let Self { seeds, writes, twins, on_machines, slowest, .. } = self;
        let failed = self.failed.len();
        write!(
            f,
            "{seeds} seeds, {failed} failed: {writes} writes, {twins} twins started ({on_machines} on machines), slowest convergence {slowest:.0?}"
        )
    }
}
