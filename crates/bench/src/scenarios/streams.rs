//! `exec` and `port-forward` by way of home and the agent, beside the same straight to the twin.

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{Cluster, ClusterSpec, eventually};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, copy_buf, sink};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::figures::Figures;
use crate::load::{PATIENCE, pods};
use crate::numbers::median;
use crate::rig::Rig;
use crate::usage::millis;
use crate::{Setup, usage};

const MEGABYTES: usize = 300;
const POD: &str = "source";
const KEYSTROKES: usize = 50;

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let (home, remote) = (ClusterSpec::new("home").networked(), ClusterSpec::new("remote").real_nodes(1));
    let (rig, bytes) = (Rig::with(setup, home, remote).await?, setup.scaled(MEGABYTES) as u64 * 1_000_000);
    let (agent, load) = (rig.serve().await?, rig.offloaded());
    let namespace = load.namespaces("streams", 1).await?.remove(0);
    let mut pod = load.pod(POD);
    let script = format!("truncate -s {bytes} /tmp/index.html; exec httpd -f -h /tmp");
    pod["spec"]["containers"][0].set("command", json!(["sh", "-c", script]));
    load.api.create(&pods(&namespace), &pod).await?;
    load.until_running(POD).await?;
    let twin = rig.remote.api().list("/api/v1/pods").await?.pop().context("the pod has no twin")?;

    let direct =
        Path { rig: &rig, cluster: &rig.remote, namespace: twin["metadata"]["namespace"].text(), bytes };
    let relayed = Path { cluster: &rig.home, namespace: &namespace, ..direct };
    let peak = usage::peak_megabytes(agent.pid())?;
    for (name, path) in [("direct", direct), ("through holdfast", relayed)] {
        figures.add(format!("`exec`, {name}"), path.exec().await?, "MB/s");
        figures.add(format!("`port-forward`, {name}"), path.forward().await?, "MB/s");
        figures.add(format!("A keystroke's echo, {name}"), path.echo().await?, "ms");
    }
    figures.add("Growth of the agent's peak memory", usage::peak_megabytes(agent.pid())? - peak, "MB");
    Ok(())
}

/// One way to the container.
#[derive(Clone, Copy)]
struct Path<'a> {
    rig: &'a Rig,
    cluster: &'a Cluster,
    namespace: &'a str,
    bytes: u64,
}

impl Path<'_> {
    async fn kubectl(&self, args: &[&str]) -> Result<tokio::process::Child> {
        let mut command = tokio::process::Command::from(self.cluster.kubectl_command().await?);
        command.args(["-n", self.namespace]).args(args).stdin(Stdio::piped()).stdout(Stdio::piped());
        Ok(command.kill_on_drop(true).spawn()?)
    }

    async fn exec(&self) -> Result<f64> {
        let mut kubectl = self.kubectl(&["exec", POD, "--", "cat", "/tmp/index.html"]).await?;
        self.rate(kubectl.stdout.take().context("kubectl has no output")?).await
    }

    async fn forward(&self) -> Result<f64> {
        let port = self.rig.lab.free_port()?;
        let _kubectl =
            self.kubectl(&["port-forward", "--address=127.0.0.1", POD, &format!("{port}:80")]).await?;
        let connect = || async { Ok(TcpStream::connect(("127.0.0.1", port)).await?) };
        let mut stream = eventually(PATIENCE, "the forwarded port", connect).await?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        self.rate(stream).await
    }

    /// Megabytes a second, from the first byte on.
    async fn rate(&self, source: impl AsyncRead + Unpin) -> Result<f64> {
        let mut source = BufReader::with_capacity(1 << 20, source.take(self.bytes));
        timeout(PATIENCE, source.read_u8()).await??;
        let started = Instant::now();
        let read = timeout(PATIENCE, copy_buf(&mut source, &mut sink())).await?? + 1;
        ensure!(read == self.bytes, "the stream ended after {read} bytes");
        Ok(read as f64 / 1e6 / started.elapsed().as_secs_f64())
    }

    /// The median, in milliseconds.
    async fn echo(&self) -> Result<f64> {
        let (mut kubectl, mut times) = (self.kubectl(&["exec", "-i", POD, "--", "cat"]).await?, Vec::new());
        let (mut input, mut output) =
            kubectl.stdin.take().zip(kubectl.stdout.take()).context("kubectl has no pipes")?;
        for _ in 0..KEYSTROKES {
            let started = Instant::now();
            input.write_u8(b'x').await?;
            timeout(PATIENCE, output.read_u8()).await??;
            times.push(millis(started.elapsed()));
        }
        Ok(median(&times))
    }
}
