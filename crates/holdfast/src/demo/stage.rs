//! The demo's clusters, agent and Deployment.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{condition_of, marks, name_of};
use holdfast_lab::{
    Cluster, ClusterSpec, IMAGE, Lab, Mode, Process, Proxy, Route, User, eventually, write_image,
};
use serde_json::{Value, json};

use super::sighting::Sighting;
use super::{NODE, PATIENCE, network};

pub const REPLICAS: usize = 3;
const PODS: &str = "/api/v1/namespaces/default/pods";
const OFFLOADED: &str = "/api/v1/namespaces/default/pods?labelSelector=app%3Dweb";
const TWINS: &str = "/api/v1/pods?labelSelector=app%3Dweb";

/// Dropping it removes every process and file.
pub struct Stage {
    pub home: Cluster,
    /// Nothing if the pods run on machines.
    pub remote: Option<Cluster>,
    /// The agent's only way to a remote that has no network of its own to cut.
    link: Option<Proxy>,
    pub agent: Process,
    agent_started: Instant,
    command: Command,
    lab: Lab,
}

impl Stage {
    pub async fn simulated() -> Result<Self> {
        let lab = Lab::new()?;
        // With no healthy node at all, Kubernetes would evict nothing and the demo would prove nothing.
        let (home, remote) = (ClusterSpec::new("home").sim_nodes(1), ClusterSpec::new("remote").sim_nodes(2));
        let (home, remote) = tokio::try_join!(lab.cluster(home), lab.cluster(remote))?;
        let link = remote.proxy()?;
        let mut command = Command::new(program()?);
        command.args(["run", "--node-name", NODE, "--listen", &format!("127.0.0.1:{}", lab.free_port()?)]);
        command.arg("--kubeconfig").arg(home.kubeconfig());
        command.arg("--remote-kubeconfig").arg(remote.kubeconfig_for(&User::admin(), &link)?);
        Self::start(lab, home, Some(remote), Some(link), command)
    }

    /// Both clusters have the same ranges, and nothing can dial home.
    pub async fn real() -> Result<Self> {
        let lab = Lab::new()?;
        let home = lab.cluster(ClusterSpec::new("home").unreachable().real_nodes(1));
        let (home, remote) =
            tokio::try_join!(home, lab.cluster(ClusterSpec::new("remote").apart().real_nodes(1)))?;
        network::furnish(&home).await?;
        let mut command = home.command(program()?)?;
        command.args(["run", "--node-name", NODE, "--node-ip", &home.ip().to_string()]);
        command.args(network::install(&lab, &home, &remote).await?);
        command.arg("--remote-kubeconfig").arg(remote.kubeconfig_for(&User::admin(), Route::Inside)?);
        Self::start(lab, home, Some(remote), None, command)
    }

    fn start(
        lab: Lab,
        home: Cluster,
        remote: Option<Cluster>,
        link: Option<Proxy>,
        mut command: Command,
    ) -> Result<Self> {
        let agent = lab.spawn("agent", &mut command)?;
        Ok(Self { home, remote, link, agent, agent_started: Instant::now(), command, lab })
    }

    /// While they are not connected, every packet between the clusters vanishes.
    pub async fn connect(&self, connected: bool) -> Result<()> {
        match (&self.link, connected) {
            (Some(link), _) => link.set(if connected { Mode::Pass } else { Mode::BlackHole }),
            (None, true) => self.home.heal().await,
            (None, false) => self.home.cut().await,
        }
    }

    /// The machines' bridge is in the cluster's network namespace, so the host's network stays as it is.
    pub async fn with_machines() -> Result<Self> {
        let lab = Lab::new()?;
        let spec = ClusterSpec::new("home").sim_nodes(1).networked();
        let home = lab.cluster(spec.impatient(Duration::from_secs(15), Duration::from_secs(5))).await?;
        let image = lab.dir().join("busybox.tar");
        write_image(&image, &[IMAGE], &[])?;
        let mut command = home.command(program()?)?;
        command.args(["run", "--node-name", NODE, "--machines", "local", "--warm-pool", "1"]);
        command.args(["--node-ip", &home.ip().to_string()]);
        command.arg("--state-dir").arg(lab.dir().join("state")).arg("--preload-image").arg(image);
        command.arg("--kubelet").arg(home.tools().path("kubelet").await?);
        Self::start(lab, home, None, None, command)
    }

    /// Sends SIGKILL, and starts another.
    pub fn restart_agent(&mut self) -> Result<()> {
        self.agent.kill();
        self.agent = self.lab.spawn("agent", &mut self.command)?;
        self.agent_started = Instant::now();
        Ok(())
    }

    pub fn agent_age(&self) -> Duration {
        self.agent_started.elapsed()
    }

    pub async fn deploy(&self) -> Result<()> {
        self.until_reachable(true).await?;
        let serve = format!(
            "trap exit TERM; {}; while echo \"$HOSTNAME is up: $(date)\"; do sleep 1; done",
            network::serve()
        );
        let labels = json!({"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]});
        let mounts = json!([{"name": "about", "mountPath": "/about"}]);
        let spec = json!({
            "replicas": REPLICAS,
            "selector": {"matchLabels": {"app": "web"}},
            "template": {
                "metadata": {"labels": {"app": "web"}},
                "spec": {
                    "nodeSelector": {marks::NODE: NODE},
                    "tolerations": [{"key": marks::NODE, "operator": "Exists"}],
                    "containers": [{"name": "web", "image": IMAGE, "command": ["sh", "-c", serve], "volumeMounts": mounts}],
                    "volumes": [{"name": "about", "downwardAPI": labels}],
                },
            },
        });
        let deployment = json!({"metadata": {"name": "web"}, "spec": spec});
        self.home.api().create("/apis/apps/v1/namespaces/default/deployments", &deployment).await.map(drop)
    }

    /// Asks each cluster directly, not through the agent or its link. Only the agent can ask a machine.
    pub async fn look(&self) -> Result<Vec<Sighting>> {
        let pods = self.home.api().list(OFFLOADED).await?;
        Ok(match &self.remote {
            Some(remote) => Sighting::all(&pods, &remote.api().list(TWINS).await?),
            None => Sighting::on_machines(&pods),
        })
    }

    pub async fn until_given_up(&self) -> Result<()> {
        eventually(PATIENCE, "the Node to turn Unknown", || async {
            let node = self.home.api().require(&format!("/api/v1/nodes/{NODE}")).await?;
            ensure!(!shows(&node, "Ready", true), "it is Ready");
            Ok(())
        })
        .await
    }

    pub async fn until_pods_run(&self) -> Result<Vec<Sighting>> {
        eventually(PATIENCE, "every pod to be Ready", || async {
            let pods = self.look().await?;
            let ready = pods.iter().filter(|pod| pod.is_ready()).count();
            ensure!(ready == REPLICAS, "{ready} of {REPLICAS} are");
            Ok(pods)
        })
        .await
    }

    /// Returns one of them.
    pub async fn until_pods_held(&self) -> Result<Value> {
        eventually(PATIENCE, "every pod to be held", || async {
            let mut pods = self.home.api().list(OFFLOADED).await?;
            ensure!(pods.iter().all(|pod| shows(pod, marks::POD_REACHABLE, false)), "some are not");
            pods.pop().context("there are no pods")
        })
        .await
    }

    pub async fn until_reachable(&self, reachable: bool) -> Result<()> {
        eventually(PATIENCE, &format!("{} to be {reachable}", marks::REMOTE_REACHABLE), || async {
            let node = self.home.api().require(&format!("/api/v1/nodes/{NODE}")).await?;
            ensure!(shows(&node, marks::REMOTE_REACHABLE, reachable), "it is not");
            Ok(())
        })
        .await
    }

    /// Labels the pods and waits for their twins to follow: an idle agent would change nothing either.
    pub async fn until_agent_works(&self, label: &str) -> Result<()> {
        for pod in self.home.api().list(OFFLOADED).await? {
            let path = format!("{PODS}/{}", name_of(&pod));
            self.home.api().patch(&path, &json!({"metadata": {"labels": {"demo": label}}})).await?;
        }
        eventually(PATIENCE, "a new label to reach the twins", || async {
            let Some(remote) = &self.remote else {
                for pod in self.home.api().list(OFFLOADED).await? {
                    let seen =
                        self.home.kubectl(&["exec", name_of(&pod), "--", "cat", "/about/labels"]).await?;
                    ensure!(seen.contains(label), "a container sees {seen}");
                }
                return Ok(());
            };
            let twins = remote.api().list(&format!("{TWINS},demo%3D{label}")).await?;
            ensure!(twins.len() == REPLICAS, "{} have it", twins.len());
            Ok(())
        })
        .await
    }
}

fn program() -> Result<std::path::PathBuf> {
    std::env::current_exe().context("cannot find this program's file")
}

fn shows(object: &Value, condition: &str, holds: bool) -> bool {
    condition_of(object, condition)["status"] == if holds { "True" } else { "False" }
}
