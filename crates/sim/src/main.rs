//! The soak: many seeds, or the story of one.

use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{panic, thread};

use clap::Parser;
use holdfast_sim::{Run, Tamper, network};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the production core against model clusters, and checks the seven promises.
#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 1_000_000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replay this one seed, and print its whole story
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Make the remote a fleet of machines
    #[arg(long)]
    machines: bool,
    /// Check the pod network's promises instead
    #[arg(long, conflicts_with_all = ["machines", "seed"])]
    network: bool,
    /// [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// Stop after this many failing seeds
    #[arg(long, default_value_t = 1)]
    failures: usize,
}

#[derive(Default)]
struct Totals {
    seeds: u64,
    writes: u64,
    twins: usize,
    slowest: Duration,
    failed: Vec<u64>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    if args.network {
        let mut seeds = (0..args.seeds).map(|n| args.from.wrapping_add(n));
        let story = seeds.find_map(|seed| network::run(seed, Tamper::NONE).err());
        println!("{}", story.as_deref().unwrap_or("every connection ended where it should"));
        return ExitCode::from(u8::from(story.is_some()));
    }
    let run = |seed| Run { machines: args.machines, ..Run::new(seed) };
    if let Some(seed) = args.seed {
        println!("{}", run(seed).story(usize::MAX));
        return ExitCode::from(u8::from(run(seed).go().violation.is_some()));
    }
    let (started, next, totals) = (Instant::now(), AtomicU64::new(0), Mutex::new(Totals::default()));
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|n| *n < args.seeds)
            .map(|n| args.from.wrapping_add(n))
        {
            let report = panic::catch_unwind(|| run(seed).go());
            let mut totals = totals.lock().expect("no thread panics with the lock");
            totals.seeds += 1;
            if totals.seeds % 50_000 == 0 {
                eprintln!("{} seeds in {:.0?}", totals.seeds, started.elapsed());
            }
            match report {
                Ok(report) if report.violation.is_none() => {
                    totals.writes += u64::from(report.writes);
                    totals.twins += report.twins_started;
                    totals.slowest = totals.slowest.max(report.settled_in);
                }
                failed => {
                    eprintln!(
                        "seed {seed}: {}",
                        failed
                            .ok()
                            .and_then(|report| report.violation)
                            .map_or("panic".into(), |v| v.to_string())
                    );
                    totals.failed.push(seed);
                }
            }
            if totals.failed.len() >= args.failures.max(1) {
                return;
            }
        }
    };
    let threads = args.threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, Into::into));
    thread::scope(|scope| (0..threads.max(1)).for_each(|_| drop(scope.spawn(work))));

    let Totals { seeds, writes, twins, slowest, failed } =
        totals.into_inner().expect("no thread panics with the lock");
    if let Some(seed) = failed.first() {
        println!("{}\nreplay it with --seed {seed}", run(*seed).story(30));
    }
    let (failures, elapsed) = (failed.len(), started.elapsed());
    println!(
        "{seeds} seeds, {failures} failed, in {elapsed:.0?}: {writes} writes, {twins} twins started, slowest convergence {slowest:.0?}"
    );
    ExitCode::from(u8::from(failures > 0))
}
