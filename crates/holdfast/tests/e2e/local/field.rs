//! Two clusters on the lab's network, with real nodes, and an agent beside home's API server.

use std::ops::Deref;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::ops::rbac::{HOME_RULES, STATS_RULES};
use holdfast_lab::{ClusterSpec, Process, Route, eventually};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::kit::*;

pub struct Field(Pair);

impl Deref for Field {
    type Target = Pair;
    fn deref(&self) -> &Pair {
        &self.0
    }
}

/// What a command printed, and how it ended.
#[derive(Debug)]
pub struct Said {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub async fn said(command: std::process::Command, input: &str) -> Result<Said> {
    use std::process::Stdio;
    let mut command = tokio::process::Command::from(command);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    child.stdin.take().unwrap().write_all(input.as_bytes()).await?;
    let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await??;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Said { code: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) })
}

/// A pod whose one container runs this script, and stops at once when asked to.
pub fn running(name: &str, script: &str) -> Value {
    pod_with(
        name,
        json!({"terminationGracePeriodSeconds": 1, "containers": [{"command": ["sh", "-c", script]}]}),
    )
}

impl Field {
    pub async fn start(home: ClusterSpec, remote: ClusterSpec) -> Result<Self> {
        let pair = Pair::with(home.networked(), remote).await?;
        let remote_rights = [&remote_rights(), STATS_RULES].concat();
        tokio::try_join!(grant(&pair.home, HOME_RULES), grant(&pair.remote, &remote_rights))?;
        Ok(Self(pair))
    }

    pub async fn serve(&self, flags: &[&str]) -> Result<Process> {
        self.serve_as(NODE, flags).await
    }

    pub async fn serve_as(&self, node: &str, flags: &[&str]) -> Result<Process> {
        let mut command = self.home.command(holdfast().get_program())?;
        command.args(["run", "--node-name", node, "--node-ip", &self.home.ip().to_string()]).args(flags);
        for (flag, cluster) in [("--kubeconfig", &self.home), ("--remote-kubeconfig", &self.remote)] {
            command.arg(flag).arg(cluster.kubeconfig_for(&agent_user(), Route::Inside)?);
        }
        let agent = self.spawn_agent(&mut command)?;
        let leads = || async {
            ensure!(agent.log().contains("leading"), "it does not lead");
            until(&self.home, &format!("/api/v1/nodes/{node}"), is_ready).await
        };
        agent.ready(PATIENCE, leads).await?;
        Ok(agent)
    }

    /// Runs `holdfast dns` on a remote node, and gives the agent's flag for it.
    pub async fn dns(&self) -> Result<(Process, String)> {
        let (node, home) =
            (&self.remote.real_nodes()[0], self.home.api().require(&namespace_path("kube-system")).await?);
        let mut command = node.command(holdfast().get_program())?;
        command.args([
            "dns",
            "--layout",
            &layout(),
            "--node-name",
            NODE,
            "--home-id",
            uid(&home),
            "--listen",
            &format!("{}:53", node.ip()),
        ]);
        let dns = self.lab.spawn("dns", command.args(["--upstream", &self.remote.ip().to_string()]))?;
        Ok((dns, format!("--remote-dns={}", node.ip())))
    }
}

impl Space<'_> {
    /// Home's kubectl, in this namespace.
    pub async fn kubectl_command(&self, args: &[&str]) -> Result<std::process::Command> {
        let mut command = self.pair.home.kubectl_command().await?;
        command.args(["-n", &self.name]).args(args);
        Ok(command)
    }

    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.pair.home.kubectl(&[&["-n", &self.name], args].concat()).await
    }

    pub async fn sh(&self, pod: &str, script: &str) -> Result<String> {
        Ok(self.kubectl(&["exec", pod, "-c", "main", "--", "sh", "-c", script]).await?.trim().into())
    }

    /// Waits until a script in the pod prints this.
    pub async fn prints(&self, pod: &str, script: &str, expected: &str) -> Result<()> {
        eventually(PATIENCE, &format!("{script:?} in {}/{pod}", self.name), || async {
            let printed = self.sh(pod, script).await;
            if !printed.as_ref().is_ok_and(|printed| printed == expected) {
                // Each try starts a kubectl.
                tokio::time::sleep(Duration::from_millis(500)).await;
                anyhow::bail!("it printed {printed:?}, not {expected:?}");
            }
            Ok(())
        })
        .await
    }
}
