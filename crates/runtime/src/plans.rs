//! Running the core's plans against real clusters.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use holdfast_core::ops::executor::Executor;
use holdfast_core::ops::plan::{Go, Seen};

use crate::{Connection, drive, questions};

/// For a plan that waits for nothing but its answers.
pub const BRIEFLY: (Duration, &str) = (Duration::from_secs(20), "check the kubeconfig, and run this again");

/// Carries a plan out. It gives up after `limit` without progress, and then tells the remedy.
pub async fn execute<T>(
    connections: &[Arc<Connection>],
    (limit, remedy): (Duration, &str),
    plan: impl FnMut(&Seen) -> Go<T>,
) -> Result<T> {
    let executor = Executor::new(plan).within(limit, remedy);
    let ended = drive(executor, connections, None, questions().1, std::future::pending()).await.end();
    ended.map_err(|why| anyhow!(why))
}
