//! Child processes.

use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::task::lock;
use crate::wait::eventually;

/// A running program. It is killed when this handle or its lab is dropped.
pub struct Process {
    name: String,
    child: Arc<Mutex<Child>>,
    log: PathBuf,
}

impl Process {
    pub(crate) fn new(name: &str, child: Arc<Mutex<Child>>, log: PathBuf) -> Self {
        Self { name: name.into(), child, log }
    }

    /// The process ID.
    pub fn pid(&self) -> u32 {
        lock(&self.child).id()
    }

    /// The file that receives standard output and standard error.
    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// All output so far.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    /// The last `lines` lines of output.
    pub fn log_tail(&self, lines: usize) -> String {
        tail(&self.log, lines)
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().ok().flatten()
    }

    /// Sends SIGKILL and waits until it is gone. Does nothing if it has already ended.
    pub fn kill(&self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&self, timeout: Duration) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait(timeout).await
    }

    /// Sends SIGINT, as Ctrl-C does, and waits for the exit.
    pub async fn interrupt(&self, timeout: Duration) -> Result<ExitStatus> {
        self.signal(Signal::SIGINT)?;
        self.wait(timeout).await
    }

    /// Waits for the exit.
    pub async fn wait(&self, timeout: Duration) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.name);
        let exit = eventually(timeout, &what, || async { self.exit_status().context("still running") });
        exit.await.map_err(|error| self.with_log(error))
    }

    /// Sends SIGSTOP and waits until every thread has stopped.
    pub async fn freeze(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)?;
        eventually(Duration::from_secs(30), "every thread to stop", || async {
            for thread in std::fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten() {
                let status = std::fs::read_to_string(thread?.path().join("status"))?;
                ensure!(status.contains("State:\tT"), "{} still runs", self.name);
            }
            Ok(())
        })
        .await
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    /// The highest resident set size so far (`VmHWM`), in bytes. The process must still run.
    pub fn peak_rss(&self) -> Result<u64> {
        ensure!(self.exit_status().is_none(), "{} has exited", self.name);
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let value = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
        Ok(value.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }

    /// Like [`eventually`], but gives up at once if the process exits, and shows the end of its log.
    pub async fn ready<T, F>(&self, timeout: Duration, check: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let exited = async {
            loop {
                match self.exit_status() {
                    Some(status) => return anyhow!("{} ended before it was ready ({status})", self.name),
                    None => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        };
        let what = format!("{} to be ready", self.name);
        tokio::select! {
            result = eventually(timeout, &what, check) => result,
            error = exited => Err(error),
        }
        .map_err(|error| self.with_log(error))
    }

    fn with_log(&self, error: anyhow::Error) -> anyhow::Error {
        anyhow!("{error:#}\n--- end of {}'s log ---\n{}", self.name, self.log_tail(20))
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        // Holding the lock keeps the child unreaped, so the ID cannot belong to a stranger.
        let mut child = lock(&self.child);
        if let Some(status) = child.try_wait()? {
            return Err(self.with_log(anyhow!("{} has already ended ({status})", self.name)));
        }
        Ok(kill(Pid::from_raw(child.id() as i32), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

pub(crate) fn tail(path: &Path, count: usize) -> String {
    let log = read_log(path);
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
