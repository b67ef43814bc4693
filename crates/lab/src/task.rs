//! Background tasks and shared state.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::task::JoinSet;

/// A task that ends with its owner.
pub(crate) struct Task(tokio::task::JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Locks despite poisoning, because clean-up has to work during a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Answers each client in a task of its own, until the caller's task ends.
pub(crate) async fn serve<Client, Accepted, Work>(
    accept: impl Fn() -> Accepted,
    answer: impl Fn(Client) -> Work,
) where
    Accepted: Future<Output = io::Result<Client>>,
    Work: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let mut clients = JoinSet::new();
    loop {
        match accept().await.ok().map(|client| clients.spawn(answer(client))) {
            Some(_) => while clients.try_join_next().is_some() {},
            None => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
