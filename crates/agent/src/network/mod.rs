//! The two ends of the pod network.

pub mod dial_home;
mod echo;
mod end;
#[cfg(target_os = "linux")]
pub mod gateway;
pub mod keys;
mod ledger;
mod links;
mod metrics;
pub mod relay;
pub mod upkeep;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use holdfast_net::Identity;
use tokio::task::JoinSet;

/// Where a relay takes links.
pub const LINK_PORT: u16 = 7443;

fn identity(keys: &keys::Keys) -> Identity {
    Identity {
        key: keys.key.clone_key(),
        certificate: keys.certificate.clone(),
        trusted: keys.trusted.clone(),
    }
}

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
