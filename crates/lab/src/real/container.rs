//! A way into a running container that costs far less than `kubectl exec`, and needs no API server.

use std::fs;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_fence::host::system_program;
use holdfast_fence::tools::output;

use crate::netns::Netns;
use crate::site::Site;

/// A container on a real node.
#[derive(Clone)]
pub struct Container {
    site: Arc<Site>,
    process: PathBuf,
    netns: Netns,
    _held: Arc<File>,
}

impl Container {
    pub(super) fn open(site: Arc<Site>, process: PathBuf) -> Result<Self> {
        let (netns, _held) = Netns::open(&process.join("ns/net"))?;
        Ok(Self { site, process, netns, _held })
    }

    /// Its first process's folder in /proc.
    pub fn process(&self) -> &Path {
        &self.process
    }

    /// That process's ID on this host. The number in [`Container::process`] is the node's own.
    pub fn pid(&self) -> Result<u32> {
        // The namespace of its processes, and its ID in there.
        let identity = |process: &Path| {
            let status = std::fs::read_to_string(process.join("status")).ok()?;
            let innermost =
                status.lines().find(|line| line.starts_with("NSpid:"))?.rsplit('\t').next()?.to_owned();
            Some((std::fs::read_link(process.join("ns/pid")).ok()?, innermost))
        };
        let own = Some(identity(&self.process).context("the container has ended")?);
        let all = std::fs::read_dir("/proc")?.flatten().filter(|entry| identity(&entry.path()) == own);
        all.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .next()
            .context("the container has ended")
    }

    /// Runs a brief action in the pod's network namespace. Sockets and threads that it makes stay there.
    pub fn enter<T: Send>(&self, action: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.netns.enter(|| Ok(action()))?
    }

    /// Runs a shell script for up to two minutes, as root, with the container's network, files and environment.
    /// Returns its output; an error holds its stderr.
    pub async fn sh(&self, script: &str) -> Result<String> {
        let environment = String::from_utf8(fs::read(self.process.join("environ"))?)?;
        let mut command = Command::new(system_program("nsenter")?);
        command.env_clear().envs(environment.split('\0').filter_map(|entry| entry.split_once('=')));
        let root = self.process.join("root");
        command.arg(format!("--net={}", self.netns.path()?));
        command.args(["--root", "--wd"].map(|flag| format!("{flag}={}", root.display())));
        command.args(["/bin/sh", "-c", script]).stdin(std::process::Stdio::null());
        self.site.enlist(&mut command)?;
        output(command, Duration::from_secs(120)).await
    }
}
