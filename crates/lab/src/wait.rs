//! Assertions over time, and skipping tests honestly.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// A costly check, or any on a busy machine, is repeated less often, to leave the CPU to what it waits for.
async fn rest(least: Duration, check_began: Instant) {
    sleep((2 * check_began.elapsed()).clamp(least, Duration::from_secs(1))).await;
}

/// Repeats `check` until it returns `Ok`. After `timeout` the error names `what` and the last failure.
pub async fn eventually<T, F>(timeout: Duration, what: &str, mut check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + timeout;
    let mut pause = Duration::from_millis(20);
    let mut last = anyhow!("the check never returned");
    while Instant::now() < deadline {
        let began = Instant::now();
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        rest(pause, began).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
    Err(last.context(format!("gave up after {timeout:?} waiting for: {what}")))
}

/// Repeats `check` for `duration`, and once more at the end. Its first error is returned.
pub async fn throughout<F>(duration: Duration, what: &str, mut check: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let start = Instant::now();
    loop {
        let at = start.elapsed();
        check().await.with_context(|| format!("stopped holding {at:.1?} into {duration:?}: {what}"))?;
        if at >= duration {
            return Ok(());
        }
        rest(Duration::from_millis(250), start + at).await;
    }
}

/// Whether the calling test can run, given a requirement such as [`crate::real_nodes_possible`].
/// If not, says so where the test harness cannot hide it.
///
/// # Panics
/// If the requirement is unmet and `CI=true`: there, a skipped test would pass for a green one.
pub fn can_run(requirement: Result<()>) -> bool {
    let Err(why) = requirement else { return true };
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{test} must run in CI, but {why:#}");
    // Unlike eprintln!, a direct write is not captured.
    let _ = writeln!(std::io::stderr(), "\n*** SKIPPED {test}: {why:#} ***");
    false
}
