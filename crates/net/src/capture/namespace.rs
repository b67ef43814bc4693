//! A thread that lives in a network namespace. A socket stays where it was made, so only its making runs here.

use std::fs::File;
use std::io;
use std::sync::mpsc;

use nix::sched::{CloneFlags, setns, unshare};
use socket2::{Domain, Socket, Type};
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// The thread ends with the last clone.
#[derive(Clone)]
pub(super) struct Namespace(mpsc::Sender<Job>);

impl Namespace {
    /// Enters the namespace of `file`, or a new one.
    pub async fn enter(file: Option<File>) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::Builder::new()
            .name("namespace".into())
            .spawn(|| queue.into_iter().for_each(|job| job()))?;
        let namespace = Self(jobs);
        let switch = move || match file {
            Some(file) => Ok(setns(file, CloneFlags::CLONE_NEWNET)?),
            None => Ok(unshare(CloneFlags::CLONE_NEWNET)?),
        };
        namespace.run(switch).await?;
        Ok(namespace)
    }

    /// Runs a brief action inside.
    pub async fn run<T: Send + 'static>(
        &self,
        action: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (reply, result) = oneshot::channel();
        // A failure to send drops `reply`, which the next line reports.
        let _ = self.0.send(Box::new(move || drop(reply.send(action()))));
        result.await.map_err(|_| io::Error::other("the thread in the network namespace has ended"))?
    }

    /// An IPv4 socket that does not block.
    pub async fn socket(&self, kind: Type) -> io::Result<Socket> {
        self.run(move || Socket::new(Domain::IPV4, kind.nonblocking(), None)).await
    }
}
