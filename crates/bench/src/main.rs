//! The benchmark. Its baseline, the *floor*, is creating the same pods straight on the remote.

mod figures;
mod load;
mod numbers;
mod page;
mod plot;
mod rig;
mod scenarios;
mod targets;
mod usage;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use serde_json::Value;

use crate::figures::Figures;
use crate::scenarios::Scenario;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Measures what offloading costs, on real control planes with simulated workers.
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything, which takes about an hour and a half]
    scenarios: Vec<Scenario>,
    /// How often to repeat each [default: 3, but once for `growth`, `moves`, `churn` and `core`]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    runs: Option<u16>,
    /// The percentage of the usual pods, namespaces and time, for a quick look
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
    scale: u16,
    /// The holdfast binary [default: a release build of this checkout]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Put the tables into docs/performance.md, and the plots beside it
    #[arg(long, conflicts_with = "scale")]
    write: bool,
    /// Be the server in the twin of `network`
    #[arg(long, hide = true, exclusive = true)]
    serve: bool,
}

/// What every scenario is told.
pub struct Setup {
    pub binary: PathBuf,
    scale: u16,
}

impl Setup {
    pub fn scaled(&self, usual: usize) -> usize {
        (usual * usize::from(self.scale)).div_ceil(100)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if args.serve {
        return scenarios::network::server::serve().await;
    }
    let binary = match args.binary {
        Some(file) => file.canonicalize().with_context(|| format!("cannot find {}", file.display()))?,
        None => build()?,
    };
    let setup = Setup { binary, scale: args.scale };
    let chosen = if args.scenarios.is_empty() { Scenario::value_variants() } else { &args.scenarios };
    for scenario in chosen {
        if let Err(why) = scenario.possible() {
            eprintln!("{scenario}: skipped, since {why:#}");
            continue;
        }
        let (runs, mut figures) = (args.runs.unwrap_or(scenario.runs()), Figures::default());
        for run in 1..=runs {
            eprintln!("{scenario}: run {run} of {runs}");
            let outcome = scenario.run(&setup, &mut figures).await;
            outcome.with_context(|| format!("in {scenario}, after these figures:\n{}", figures.table()))?;
        }
        println!("\n{scenario}, at {}% of its usual size\n\n{}", args.scale, figures.table());
        if args.write {
            page::write(&Path::new(REPOSITORY).join("docs"), &scenario.to_string(), &figures)?;
        }
    }
    Ok(())
}

/// Builds the binary as a release does, and says where it is.
fn build() -> Result<PathBuf> {
    let built = Command::new(env!("CARGO"))
        .args(
            "build --profile dist --package holdfast-kubelet --message-format json-render-diagnostics"
                .split(' '),
        )
        .current_dir(REPOSITORY)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo; pass --binary")?;
    ensure!(built.status.success(), "the build failed");
    serde_json::Deserializer::from_slice(&built.stdout)
        .into_iter::<Value>()
        .find_map(|message| Some(message.ok()?["executable"].as_str()?.into()))
        .context("cargo named no binary")
}
