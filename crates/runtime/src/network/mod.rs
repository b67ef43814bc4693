//! The ends of the pod network.

#[cfg(target_os = "linux")]
mod captured;
#[cfg(target_os = "linux")]
pub mod capturer;
pub mod dial_home;
mod echo;
mod end;
mod far_end;
#[cfg(target_os = "linux")]
pub mod gateway;
mod greeting;
mod header;
mod keys;
mod ledger;
mod links;
mod metrics;
#[cfg(target_os = "linux")]
pub(crate) mod outpost;
pub mod relay;
#[cfg(target_os = "linux")]
mod tap;
pub mod upkeep;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::server;

/// Where a relay takes links.
pub const LINK_PORT: u16 = 7443;

/// Waits for the first value.
async fn present<T>(latest: &keys::Latest<T>) -> Arc<T> {
    let found = latest.clone().wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
    let Some(found) = found else { return std::future::pending().await };
    found
}

/// None of the tasks is meant to end, and a process that went on without one would look healthy.
async fn supervise(tasks: &mut JoinSet<()>) -> Result<()> {
    Err(anyhow!("a task has ended, which is a bug in holdfast: {:?}", tasks.join_next().await))
}

/// Serves the monitor's port beside `tasks`, until `stop` has resolved and the end's connections have ended.
async fn run_until_drained<C: 'static>(
    end: &Arc<end::End<C>>,
    mut tasks: JoinSet<()>,
    monitor: Option<TcpListener>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    if let Some(listener) = monitor {
        tasks.spawn(server::serve(end.clone(), listener, None));
    }
    let outcome = tokio::select! {
        outcome = supervise(&mut tasks) => outcome,
        () = end.drained(stop) => Ok(()),
    };
    tasks.shutdown().await;
    end.links.close().await;
    outcome
}
