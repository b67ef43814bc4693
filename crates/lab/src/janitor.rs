//! Clean-up that survives `kill -9` of the owner.
//!
//! Every child joins one process group at fork, so none exists unregistered even for an instant. A
//! process outside that group waits on a pipe from the owner, then kills the group and removes the rest.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

pub(crate) struct Janitor {
    anchor: Child,
    sweeper: Child,
}

fn script(role: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", include_str!("../scripts/janitor.sh"), "holdfast-janitor", role]);
    // A group of its own also keeps the terminal's Ctrl-C away.
    command.process_group(0).current_dir("/").stdin(Stdio::piped()).stderr(Stdio::null());
    command
}

impl Janitor {
    pub fn start(dir: &Path) -> Result<Self> {
        let mut anchor = script("anchor").stdout(Stdio::null()).spawn().context("starting sh")?;
        let lifeline = anchor.stdin.take().context("the anchor has no stdin")?;
        let sweeper = script("sweep").arg(anchor.id().to_string()).arg(dir).stdout(lifeline).spawn()?;
        Ok(Self { anchor, sweeper })
    }

    /// The process group that every child must join.
    pub fn group(&self) -> i32 {
        self.anchor.id() as i32
    }

    /// Registers a cgroup for removal. Call it before creating the cgroup.
    pub fn adopt_cgroup(&mut self, path: &Path) -> Result<()> {
        self.say(&path.to_string_lossy())
    }

    /// Removes everything, and returns once it is gone.
    pub fn sweep(mut self) -> Result<()> {
        self.say("")?;
        self.anchor.wait()?;
        ensure!(self.sweeper.wait()?.success(), "a cgroup or the directory could not be removed");
        Ok(())
    }

    fn say(&mut self, line: &str) -> Result<()> {
        let pipe = self.sweeper.stdin.as_mut().context("the janitor has no stdin")?;
        // One write, so that dying here cannot leave the janitor with half a path.
        pipe.write_all(format!("{line}\n").as_bytes()).context("the janitor is gone")
    }
}
