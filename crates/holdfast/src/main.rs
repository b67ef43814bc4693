//! The `holdfast` command.

mod clusters;
mod demo;
mod dns;
mod keeper;
mod options;
mod orphans;
mod run;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// A Kubernetes node that runs its pods somewhere else, and never loses one through its own restart
/// or a broken link.
#[derive(Parser)]
#[command(name = "holdfast", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How much to log; `debug` names every request
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", display_order = 1000)]
    log_level: LogLevel,
}

#[derive(Subcommand)]
enum Command {
    /// Start two local clusters, offload a Deployment, kill the agent and cut its link
    Demo(demo::Args),
    /// Register a virtual node at home, and run its pods on the remote
    Run(Box<run::Args>),
    /// List twins whose home pod is not there, and delete or adopt them
    Orphans(orphans::Args),
    /// On the remote: make lost twins again while home is away
    Keeper(keeper::Args),
    /// On the remote: resolve home's Service names for twins
    Dns(dns::Args),
}

#[derive(Clone, Copy, ValueEnum)]
enum LogLevel {
    Warn,
    Info,
    Debug,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = match cli.log_level {
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Only our own lines: the client library logs whole replies, Secrets included.
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("holdfast", level)).init();
    match execute(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", format!("{error:#}").replace(|c: char| c.is_control() && c != '\n', " "));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(args).await,
            Command::Run(args) => run::run(*args).await,
            Command::Orphans(args) => orphans::run(args).await,
            Command::Dns(args) => dns::run(args).await,
            Command::Keeper(args) => keeper::run(args).await,
        }
    });
    // A credential plugin that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Resolves on SIGTERM or Ctrl-C.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
