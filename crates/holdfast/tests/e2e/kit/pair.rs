//! Two real clusters, and the agent between them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{Cluster, ClusterSpec, Lab, Process};
use serde_json::{Value, json};

use super::*;

pub const NODE: &str = "virtual";
pub const NODE_PATH: &str = "/api/v1/nodes/virtual";
pub const ALL_PODS: &str = "/api/v1/pods";
pub const ALL_TWINS: &str = "/api/v1/pods?labelSelector=holdfast.dev%2Fpod-uid";
pub const HOLDFAST: &str = env!("CARGO_BIN_EXE_holdfast");
/// An upper bound for a loaded machine, not a claim about speed.
pub const PATIENCE: Duration = Duration::from_secs(180);

pub struct Pair {
    pub home: Cluster,
    pub remote: Cluster,
    /// Where the first agent listens.
    pub port: u16,
    /// Dropped before the lab, which removes the files.
    logs: AgentLogs,
    _last_word: LastWord,
    pub lab: Lab,
}

/// Prints the end of the last agents' logs when dropped. The harness shows that only for a failed test.
#[derive(Default)]
struct AgentLogs(Mutex<Vec<PathBuf>>);

impl Drop for AgentLogs {
    fn drop(&mut self) {
        let paths = self.0.get_mut().unwrap();
        for path in &paths[paths.len().saturating_sub(2)..] {
            print_log_tail(path, 30);
        }
    }
}

/// The binary under test. `HOLDFAST_BIN` names another, such as a release build, by its absolute path.
pub fn holdfast() -> Command {
    Command::new(std::env::var_os("HOLDFAST_BIN").unwrap_or(HOLDFAST.into()))
}

pub fn run_command(node: &str, port: u16, [home, remote]: [&Path; 2]) -> Command {
    let mut command = holdfast();
    command.args(["run", "--node-name", node, "--listen", &format!("127.0.0.1:{port}")]);
    command.arg("--kubeconfig").arg(home).arg("--remote-kubeconfig").arg(remote);
    command
}

/// Every run makes the same choices, unless `HOLDFAST_SEED` asks for others.
pub fn seeded() -> Result<fastrand::Rng> {
    let seed = std::env::var("HOLDFAST_SEED").map_or(Ok(1), |seed| seed.parse())?;
    println!("HOLDFAST_SEED={seed}");
    Ok(fastrand::Rng::with_seed(seed))
}

impl Pair {
    /// Home has a healthy node too: with none, Kubernetes evicts nothing and a test proves nothing.
    pub async fn start() -> Result<Self> {
        Self::with(ClusterSpec::new("home").sim_nodes(1), ClusterSpec::new("remote").sim_nodes(2)).await
    }

    pub async fn with(home: ClusterSpec, remote: ClusterSpec) -> Result<Self> {
        let lab = Lab::new()?;
        let (home, remote) = tokio::try_join!(lab.cluster(home), lab.cluster(remote))?;
        if is_single() {
            remote.api().create("/api/v1/namespaces", &json!({"metadata": {"name": ONLY}})).await?;
        }
        let (logs, _last_word) = Default::default();
        Ok(Self { home, remote, port: lab.free_port()?, logs, _last_word, lab })
    }

    pub fn agent(&self, flags: &[&str]) -> Result<Process> {
        self.agent_with(self.home.kubeconfig(), self.remote.kubeconfig(), self.port, flags)
    }

    pub fn agent_with(&self, home: &Path, remote: &Path, port: u16, flags: &[&str]) -> Result<Process> {
        self.spawn_agent(run_command(NODE, port, [home, remote]).args(flags))
    }

    /// The agent of another virtual node.
    pub fn agent_of(&self, node: &str, flags: &[&str]) -> Result<Process> {
        let kubeconfigs = [self.home.kubeconfig(), self.remote.kubeconfig()];
        self.spawn_agent(run_command(node, self.lab.free_port()?, kubeconfigs).args(flags))
    }

    pub fn spawn_agent(&self, command: &mut Command) -> Result<Process> {
        if !command.get_args().any(|word| word == "--layout") {
            command.args(["--layout", &layout()]);
        }
        let agent = self.lab.spawn("agent", command)?;
        self.logs.0.lock().unwrap().push(agent.log_path().into());
        Ok(agent)
    }

    /// The flags that declare the two pod networks routable.
    pub fn routes(&self) -> [String; 2] {
        [
            format!("--home-pod-cidr={}", self.home.pod_range()),
            format!("--remote-pod-cidr={}", self.remote.pod_range()),
        ]
    }

    /// Makes a home namespace that can take pods.
    pub async fn namespace(&self, name: &str) -> Result<()> {
        add_namespace(&self.home, name).await
    }

    pub async fn home_id(&self) -> Result<String> {
        Ok(uid(&self.home.api().require(&namespace_path("kube-system")).await?).into())
    }

    /// Creates a pod at home and waits until it is Ready.
    pub async fn run(&self, namespace: &str, pod: &Value) -> Result<Value> {
        self.home.api().create(&pods(namespace), pod).await?;
        let path = pod_path(namespace, pod["metadata"]["name"].text());
        self.explained(until(&self.home, &path, is_ready).await).await
    }

    /// Adds what ails both clusters if pods did not start, since home may not show why.
    pub async fn explained<T>(&self, start: Result<T>) -> Result<T> {
        let Err(error) = start else { return start };
        bail!("{}\n{}\n{error:#}", ailments(&self.home).await, ailments(&self.remote).await)
    }

    /// Waits until a home pod, as it is by now, passes `test`.
    pub async fn until_pod(&self, pod: &Value, test: impl Fn(&Value) -> bool) -> Result<Value> {
        until(&self.home, &path_of(pod), test).await
    }

    pub async fn twins_of(&self, pod: &Value) -> Result<Vec<Value>> {
        self.remote.api().list(&format!("{ALL_TWINS}%3D{}", uid(pod))).await
    }

    pub async fn twin_of(&self, pod: &Value) -> Result<Value> {
        let mut twins = self.twins_of(pod).await?;
        ensure!(twins.len() <= 1, "the pod has {} twins", twins.len());
        twins.pop().context("the pod has no twin")
    }
}
