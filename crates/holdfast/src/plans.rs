//! Running the core's plans against real clusters.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use holdfast_core::api::Lane;
use holdfast_core::ops::executor::Executor;
use holdfast_core::ops::plan::{Go, Plan, Seen, Step};
use holdfast_runtime::{Connection, drive, questions};

/// Gives `look` the reads that it asks for, and writes nothing. Nothing if what it looks at is gone.
pub async fn survey<T>(connections: &[Arc<Connection>], look: impl Fn(&Seen) -> Go<T>) -> Result<Option<T>> {
    let mut seen = Seen::default();
    loop {
        let request = match look(&seen) {
            Ok(found) => return Ok(Some(found)),
            Err(Step::Read(request)) => *request,
            Err(Step::Refuse(why)) => bail!(why),
            Err(Step::Wait(what)) => bail!(Unanswered(what)),
            Err(Step::Gone | Step::Write(..)) => return Ok(None),
        };
        let connection = connections.iter().find(|one| one.side == request.side);
        let connection = connection.context("this command has no way to that side")?;
        let (outcome, date) = connection.send(request.clone(), Lane::Work, Duration::from_secs(30)).await;
        seen.add(&request, outcome, date);
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no answer from {0}; try again")]
pub struct Unanswered(String);

pub async fn execute<P: Plan>(
    connections: &[Arc<Connection>],
    executor: Executor<P>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let ended = drive(executor, connections, questions().1, stop).await;
    ended.outcome().cloned().unwrap_or(Err("stopped before the end".into())).map_err(Error::msg)
}
