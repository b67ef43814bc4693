//! A peering as `holdfast peer` installs it, with the chart's defaults.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{Cluster, ClusterSpec, Lab, eventually, path_with_helm};

use serde_json::{Value, json};

use super::{NODE, Rig};
use crate::load::{Load, PATIENCE, pods};
use crate::{REPOSITORY, Setup, usage};

pub const IMAGE: &str = "lab.test/holdfast:1";
/// `peer` waits for its pods itself.
const COMMAND_TIME: Duration = Duration::from_secs(600);

impl Rig {
    /// holdfast's own pods run on one real node in each cluster, and the twins on simulated workers.
    /// `flag` is for the remote's API server.
    pub async fn installed(setup: &Setup, flag: Option<&str>) -> Result<Self> {
        let [home, remote] = ["home", "remote"].map(|name| ClusterSpec::new(name).real_nodes(1));
        let remote = flag.into_iter().fold(remote, ClusterSpec::apiserver_flag);
        let rig = Self::with(setup, home, remote.dns().sim_nodes(4)).await?;
        rig.open_only(true).await?;
        rig.install().await?;
        rig.open_only(false).await?;
        Ok(rig)
    }

    /// Cordons the remote's simulated nodes, or its real one.
    async fn open_only(&self, real: bool) -> Result<()> {
        for node in self.remote.api().list("/api/v1/nodes").await? {
            let name = node["metadata"]["name"].text();
            let is_real = self.remote.real_nodes().iter().any(|node| node.name() == name);
            let patch = json!({"spec": {"unschedulable": is_real != real}});
            self.remote.api().patch(&format!("/api/v1/nodes/{name}"), &patch).await?;
        }
        Ok(())
    }

    pub async fn install(&self) -> Result<()> {
        let archive = pack_image(&self.lab, &self.binary).await?;
        let (near, far) = (&self.home.real_nodes()[0], &self.remote.real_nodes()[0]);
        tokio::try_join!(near.import_image(&archive), far.import_image(&archive))?;
        self.peer(&["--image", IMAGE]).await
    }

    pub async fn holdfast(&self, args: &[&str]) -> Result<()> {
        finish(&self.lab, &mut self.command(args).await?, COMMAND_TIME).await
    }

    pub async fn command(&self, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(&self.binary);
        command.args(args).env_clear().env("PATH", path_with_helm().await?).env("HOME", self.lab.dir());
        command.env("KUBECONFIG", self.home.kubeconfig());
        Ok(command)
    }

    pub async fn peer(&self, flags: &[&str]) -> Result<()> {
        let remote = self.remote.kubeconfig().to_string_lossy();
        self.holdfast(&[&["peer", NODE, "--remote-kubeconfig", &remote], flags].concat()).await
    }

    /// The process of the agent that leads.
    pub async fn leader(&self) -> Result<u32> {
        self.leading().await.map(|(pid, _)| pid)
    }

    /// Also gives its pod.
    async fn leading(&self) -> Result<(u32, Value)> {
        eventually(PATIENCE, "a leader", || async {
            for pod in parts(&self.home, "agent").await? {
                let (namespace, name) = (pod["metadata"]["namespace"].text(), pod["metadata"]["name"].text());
                let page = self
                    .home
                    .api()
                    .require(&format!("{}/{name}:9464/proxy/metrics", pods(namespace)))
                    .await?;
                if page.text().contains("\nholdfast_leader 1") {
                    return Ok((self.home.container(&pod).await?.pid()?, pod));
                }
            }
            anyhow::bail!("no agent leads")
        })
        .await
    }

    /// Kills the leader, which its kubelet starts again. Gives the new one, and the seconds from its start until a new pod runs.
    pub async fn restart_leader(&self, load: &Load, namespace: &str) -> Result<(u32, f64)> {
        let ((_, pod), killed) = (self.leading().await?, usage::uptime()?);
        self.home.real_nodes()[0]
            .kill_container(pod["status"]["containerStatuses"][0]["containerID"].text())
            .await?;
        load.run(namespace, "newcomer").await?;
        let (running, leader) = (usage::uptime()?, self.leader().await?);
        let started = Some(usage::started(leader)?).filter(|started| *started > killed);
        Ok((leader, running - started.context("the standby took over before the leader was back")?))
    }
}

pub async fn finish(lab: &Lab, command: &mut Command, limit: Duration) -> Result<()> {
    let process = lab.spawn("command", command)?;
    ensure!(process.wait(limit).await?.success(), "a command failed:\n{}", process.log_tail(30));
    Ok(())
}

/// An archive that holds the binary as [`IMAGE`].
pub async fn pack_image(lab: &Lab, binary: &Path) -> Result<PathBuf> {
    let archive = lab.dir().join("holdfast.tar");
    let mut pack = Command::new(format!("{REPOSITORY}/scripts/image-archive.sh"));
    finish(lab, pack.arg(binary).arg(IMAGE).arg(&archive), PATIENCE).await.map(|()| archive)
}

/// The pods of one of the chart's components.
pub async fn parts(cluster: &Cluster, component: &str) -> Result<Vec<Value>> {
    let path = format!("/api/v1/pods?labelSelector=app.kubernetes.io%2Fcomponent%3D{component}");
    cluster.api().list(&path).await
}

/// The process of each.
pub async fn processes(cluster: &Cluster, component: &str) -> Result<Vec<u32>> {
    let mut all = Vec::new();
    for pod in parts(cluster, component).await? {
        all.push(cluster.container(&pod).await?.pid()?);
    }
    Ok(all)
}
