//! The `holdfast` command.

mod clusters;
mod demo;
mod dns;
mod dock;
mod doctor;
mod explain;
#[cfg(target_os = "linux")]
mod gateway;
mod habits;
mod helm;
mod keeper;
mod limiter;
mod machines;
mod moving;
mod node;
mod offload;
mod options;
mod orphans;
mod output;
mod peer;
#[cfg(all(test, target_os = "linux"))]
mod reference;

mod relay;
mod run;
mod serve;
mod status;
mod tenant;
mod unpeer;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use holdfast_runtime::system::read_small;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The agent's work is mostly small, short-lived JSON trees, for which the system's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    /// How to write the log
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", display_order = 1001)]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Start two local clusters, offload a Deployment, kill the agent and cut its link
    Demo(demo::Args),
    /// Join a remote to home as a virtual node, or bring that up to date
    Peer(peer::Args),
    /// Choose where the new pods of a namespace run. What is not given stays as it was
    Offload(offload::Args),
    /// Remove that choice. No running pod is touched
    Unoffload(offload::Withdrawal),
    /// Move the data of a claim, a workload or a namespace between home and a virtual node, with its pods
    Move(moving::Args),
    /// Separate a virtual node from its remote
    Unpeer(unpeer::Args),
    /// Show each virtual node's link, leader, capacity and pods
    Status(status::Args),
    /// Show what the agent knows of a pod, what it will do next and why
    Explain(explain::Args),
    /// Check permissions, versions, clocks, the kubelet port and each hop of the pod network
    Doctor(doctor::Args),
    /// Virtual clusters, whose pods live in one namespace of a host
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// Register a virtual node at home, and run its pods on the remote
    Run(Box<run::Args>),
    /// At home: be the agent of all the peerings that share one
    Serve(serve::Args),
    /// List twins whose home pod is not there, and delete or adopt them
    Orphans(orphans::Args),
    /// On the remote: make lost twins again while home is away
    Keeper(keeper::Args),
    /// On the remote: hold all of a home's namespaces to the owner's cap
    Limiter(limiter::Args),
    /// On each of home's nodes: carry the traffic of offloaded pods
    #[cfg(target_os = "linux")]
    Gateway(gateway::Args),
    /// On the remote: carry the traffic of twins, and answer for home's names
    Relay(relay::Args),
    /// On each of the remote's nodes, if its owner allows: let twins dial home's own addresses
    #[cfg(target_os = "linux")]
    Capture(relay::Capture),
    /// At home: take the links of a remote that cannot be dialled
    Dock(dock::Dock),
    /// On such a remote: dial the docks, and lead them to the API server and the relays
    Dialler(dock::Dialler),
    /// On the remote: resolve home's Service names for twins
    Dns(dns::Args),
    /// On a machine: keep its one pod. The machine's bootstrap starts this
    Guest {
        /// Where the bootstrap has put the machine's key
        #[arg(long, value_name = "DIR", default_value = "/var/lib/holdfast")]
        dir: std::path::PathBuf,
    },
    /// On a machine: give its kubelet a login to ECR
    #[command(hide = true)]
    EcrLogin,
    /// In the pods of a move
    #[command(subcommand, hide = true)]
    Copy(moving::Copy),
    /// Print this program's version. `status -o wide` shows the agents'
    Version,
    /// Print the script that completes this command in a shell
    Completion { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, ValueEnum)]
enum LogLevel {
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn parse() -> Cli {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = std::path::Path::new(&program).file_name().is_some_and(|name| name == "kubectl-holdfast");
    let command = Cli::command().bin_name(if is_plugin { "kubectl holdfast" } else { "holdfast" });
    let words = habits::reorder(&command, std::env::args_os());
    Cli::from_arg_matches(&command.get_matches_from(words)).unwrap_or_else(|error| error.exit())
}

fn main() -> ExitCode {
    let cli = parse();
    let level = match cli.log_level {
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Only our own lines: the client library logs whole replies, Secrets included.
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let lines = match cli.command {
        _ if cli.log_format == LogFormat::Json => lines.json().flatten_event(true).boxed(),
        Command::Tenant(tenant::Command::Inside(_)) => lines.boxed(),
        // Here the log is a plan's progress, for the person who waits.
        Command::Peer(_)
        | Command::Offload(_)
        | Command::Unoffload(_)
        | Command::Unpeer(_)
        | Command::Move(_)
        | Command::Tenant(_) => lines.without_time().with_level(false).boxed(),
        _ => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("holdfast", level)).init();
    let Err(error) = execute(cli.command) else { return ExitCode::SUCCESS };
    if let Some(output::Exit(code)) = error.downcast_ref() {
        return (*code).into();
    }
    match cli.log_format {
        LogFormat::Json => tracing::error!("{error:#}"),
        LogFormat::Text => format!("error: {error:#}").lines().for_each(output::progress),
    }
    ExitCode::FAILURE
}

fn execute(command: Command) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(args).await,
            Command::Run(args) => run::run(*args).await,
            Command::Serve(args) => serve::run(args).await,
            Command::Orphans(args) => orphans::run(args).await,
            Command::Peer(args) => peer::run(args).await,
            Command::Offload(args) => offload::offload(args).await,
            Command::Unoffload(args) => offload::unoffload(args).await,
            Command::Unpeer(args) => unpeer::run(args).await,
            Command::Move(args) => moving::run(args).await,
            Command::Copy(command) => moving::copy(command).await,
            Command::Status(args) => status::run(args).await,
            Command::Explain(args) => explain::run(args).await,
            Command::Doctor(args) => doctor::run(args).await,
            Command::Version => {
                output::raw(&Cli::command().render_version());
                Ok(())
            }
            Command::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "holdfast", &mut script);
                output::raw(&String::from_utf8_lossy(&script));
                Ok(())
            }
            Command::Tenant(command) => tenant::run(command).await,
            #[cfg(target_os = "linux")]
            Command::Gateway(args) => gateway::run(args).await,
            Command::Relay(args) => relay::run(args).await,
            #[cfg(target_os = "linux")]
            Command::Capture(args) => relay::capture(args).await,
            Command::Dock(args) => dock::dock(args).await,
            Command::Dialler(args) => dock::dialler(args).await,
            Command::Dns(args) => dns::run(args).await,
            Command::Guest { dir } => holdfast_runtime::guest::run(dir).await,
            Command::EcrLogin => {
                let request = serde_json::from_slice(&read_small(std::io::stdin())?)?;
                output::raw(&holdfast_runtime::aws::ecr::login(&request).await?.to_string());
                Ok(())
            }
            Command::Keeper(args) => keeper::run(args).await,
            Command::Limiter(args) => limiter::run(args).await,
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
