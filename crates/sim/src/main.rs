//! The soak: many seeds, or the story of one.

use std::process::ExitCode;
use std::thread;

use clap::Parser;
use holdfast_sim::soak::{Soak, World};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the production core against model clusters, and checks the promises.
#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replay this one seed, and print its story
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Give every seed this kind of world, which leaves cases unreached [default: each seed's own]
    #[arg(long)]
    world: Option<World>,
    /// [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// Stop after this many failing seeds
    #[arg(long, default_value_t = 1)]
    failures: usize,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let world = |seed| args.world.unwrap_or(World::of(seed));
    if let Some(seed) = args.seed {
        println!("{}", world(seed).story(seed, usize::MAX));
        let soak = Soak::default().run(seed..seed.saturating_add(1), world, 1, 1);
        return ExitCode::from(u8::from(!soak.failed.is_empty()));
    }
    let threads = args.threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, Into::into));
    let seeds = args.from..args.from.saturating_add(args.seeds);
    let soak = Soak::default().run(seeds, world, threads, args.failures.max(1));
    println!("{soak}");
    if let Some((seed, _)) = soak.failed.first() {
        println!("{}\nreplay it with --seed {seed}", world(*seed).story(*seed, 30));
        return ExitCode::FAILURE;
    }
    let unreached = if args.world.is_none() { soak.unreached() } else { Vec::new() };
    unreached.iter().for_each(|case| println!("no seed has reached the {case}"));
    ExitCode::from(u8::from(!unreached.is_empty()))
}
