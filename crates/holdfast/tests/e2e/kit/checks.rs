//! Several checks on one pair of clusters.

use anyhow::{Result, ensure};
use futures::future::{LocalBoxFuture, join_all};

/// Runs them side by side to their ends, so that one failure hides no other.
pub async fn all<const N: usize>(checks: [LocalBoxFuture<'_, Result<()>>; N]) -> Result<()> {
    let results = join_all(checks).await.into_iter().enumerate();
    let failures: Vec<String> = results
        .filter_map(|(index, result)| Some(format!("check {}: {:#}", index + 1, result.err()?)))
        .collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
