//! Several checks on one pair of clusters, where one failure hides no other.

use std::sync::Mutex;

use anyhow::{Result, ensure};
use futures::future::{LocalBoxFuture, join_all};

/// Faults that do not end a test, so that one run shows them all.
#[derive(Default)]
pub struct Faults(Mutex<Vec<String>>);

impl Faults {
    pub fn unless(&self, holds: bool, fault: impl Into<String>) {
        self.0.lock().unwrap().extend((!holds).then(|| fault.into()));
    }

    pub fn note<T>(&self, about: &str, outcome: Result<T>) {
        self.0.lock().unwrap().extend(outcome.err().map(|error| format!("{about}: {error:#}")));
    }

    /// `ending` is that of the steps themselves.
    pub fn verdict(&self, ending: Result<()>) -> Result<()> {
        self.note("it could not go on", ending);
        let faults = self.0.lock().unwrap();
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(())
    }
}

/// Runs them side by side to their ends.
pub async fn all<const N: usize>(checks: [LocalBoxFuture<'_, Result<()>>; N]) -> Result<()> {
    let faults = Faults::default();
    for (number, outcome) in (1..).zip(join_all(checks).await) {
        faults.note(&format!("check {number}"), outcome);
    }
    faults.verdict(Ok(()))
}
