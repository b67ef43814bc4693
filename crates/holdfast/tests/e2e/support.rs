//! Two real clusters, and the agent between them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use holdfast_core::api::{Json, clip};
use holdfast_lab::{Cluster, ClusterSpec, IMAGE, Lab, Process, eventually};
use serde_json::{Value, json};

use crate::kit::{LastWord, ONLY, ailments, is_single, layout};

pub const NODE: &str = "virtual";
pub const NODE_PATH: &str = "/api/v1/nodes/virtual";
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
            let log = std::fs::read_to_string(path).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- end of {} ---\n{}",
                path.display(),
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}

/// The binary under test. `HOLDFAST_BIN` names another, such as a release build, by its absolute path.
pub fn holdfast() -> Command {
    Command::new(std::env::var_os("HOLDFAST_BIN").unwrap_or(HOLDFAST.into()))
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
        let mut command = holdfast();
        command.args(["run", "--node-name", NODE, "--listen", &format!("127.0.0.1:{port}")]);
        command.arg("--kubeconfig").arg(home).arg("--remote-kubeconfig").arg(remote).args(flags);
        self.spawn_agent(&mut command)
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
        self.home.api().create("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await?;
        let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
        eventually(PATIENCE, &account, || self.home.api().require(&account)).await.map(drop)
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

    pub async fn twins_of(&self, pod: &Value) -> Result<Vec<Value>> {
        self.remote
            .api()
            .list(&format!("/api/v1/pods?labelSelector=holdfast.dev%2Fpod-uid%3D{}", uid(pod)))
            .await
    }

    pub async fn twin_of(&self, pod: &Value) -> Result<Value> {
        let mut twins = self.twins_of(pod).await?;
        ensure!(twins.len() <= 1, "the pod has {} twins", twins.len());
        twins.pop().context("the pod has no twin")
    }
}

pub fn pods(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods")
}

pub fn pod_path(namespace: &str, name: &str) -> String {
    format!("{}/{name}", pods(namespace))
}

/// The path of a pod that was read from either cluster.
pub fn path_of(pod: &Value) -> String {
    pod_path(pod["metadata"]["namespace"].text(), pod["metadata"]["name"].text())
}

pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].text()
}

/// A pod that the scheduler will put on the virtual node.
pub fn pod(name: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {
            "nodeSelector": {"holdfast.dev/node": NODE},
            "tolerations": [{"key": "holdfast.dev/node", "operator": "Exists"}],
            "containers": [{"name": "main", "image": IMAGE}],
        },
    })
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"].item("type", kind)
}

pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

pub fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

/// Waits until the object at `path` passes `test`, and returns it.
pub async fn until(cluster: &Cluster, path: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually(PATIENCE, path, || async {
        let object = cluster.api().require(path).await?;
        ensure!(
            test(&object),
            "it has annotations {} and status {}",
            clip(&object["metadata"]["annotations"].to_string(), 2000),
            object["status"]
        );
        Ok(object)
    })
    .await
}

pub async fn until_gone(cluster: &Cluster, path: &str) -> Result<()> {
    eventually(PATIENCE, &format!("{path} to go"), || async {
        let object = cluster.api().get(path).await?;
        object.map_or(Ok(()), |object| bail!("it is still there, with status {}", object["status"]))
    })
    .await
}
