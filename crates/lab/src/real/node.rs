//! A kubelet, containerd and kube-proxy, fenced off from the machine.

use std::ffi::OsStr;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use holdfast_fence::cgroups::Cgroups;
use holdfast_fence::host::{system_path, system_program};
use holdfast_fence::runtime;
use holdfast_fence::tools::output;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::requirements::cgroup_parents;
use super::{Container, IMAGE, image};
use crate::api::condition;
use crate::control_plane::{ControlPlane, START_TIMEOUT};
use crate::kubeconfig::{SYSTEM_GROUP, User};
use crate::lan::{Host, Lan, Network};
use crate::netns;
use crate::process::{Process, tail};
use crate::sim::schedulable;
use crate::wait::eventually;

/// A node that runs real containers from [`IMAGE`].
pub struct RealNode {
    name: String,
    dir: PathBuf,
    plane: Arc<ControlPlane>,
    network: Arc<Network>,
    pub(crate) host: Host,
    cgroups: Cgroups,
    machine: Mutex<Option<Process>>,
}

impl RealNode {
    pub(crate) async fn create(
        plane: Arc<ControlPlane>,
        network: Arc<Network>,
        lan: Lan,
        index: usize,
    ) -> Result<Self> {
        let name = format!("{}-node-{index}", plane.spec.name);
        let lab = plane.site.dir.file_name().context("the lab's directory has no name")?.to_string_lossy();
        let cgroups = Cgroups::named(&cgroup_parents()?, &format!("{lab}-{name}"));
        cgroups.paths.iter().try_for_each(|path| plane.site.adopt_cgroup(path))?;
        let node = Self {
            // Short, because the kubelet puts sockets under it.
            dir: plane.site.dir.join(format!("node-{}-{index}", lan.number)),
            host: network.add_host(lan, index).await?,
            cgroups,
            machine: Mutex::default(),
            name,
            plane,
            network,
        };
        node.write_files()?;
        node.boot().await?;
        Ok(node)
    }

    /// The Node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The Node's address on the lab's network.
    pub fn ip(&self) -> Ipv4Addr {
        self.host.ip
    }

    /// [`IMAGE`] as a Docker archive.
    fn image_archive(&self) -> PathBuf {
        self.dir.join("image.tar")
    }

    /// A command that runs in the node's network namespace, where Service addresses work too.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = netns::command(Some(&self.host.netns), program)?;
        command.env("KUBECONFIG", self.plane.dir.join("inside.kubeconfig"));
        self.plane.site.enlist(&mut command)?;
        Ok(command)
    }

    /// Runs a brief action in the node's network namespace. Sockets and threads that it makes stay there.
    pub fn enter<T: Send>(&self, action: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.host.netns.enter(|| Ok(action()))?
    }

    /// A way into a running container, by the ID in its pod's status.
    pub async fn container(&self, id: &str) -> Result<Container> {
        let (root, id) = (self.root().await?, id.trim_start_matches("containerd://"));
        let task = root.join("run/containerd/io.containerd.runtime.v2.task/k8s.io").join(id);
        let pid = fs::read_to_string(task.join("init.pid")).context("the container is not running")?;
        Container::open(self.plane.site.clone(), root.join("proc").join(pid.trim()))
    }

    /// Gives the node the images in a Docker archive.
    pub async fn import_image(&self, archive: &Path) -> Result<()> {
        self.containerd(&["images", "import", &archive.to_string_lossy()]).await.map(drop)
    }

    /// Sends SIGKILL to a container, by the ID in its pod's status.
    pub async fn kill_container(&self, id: &str) -> Result<()> {
        self.containerd(&["tasks", "kill", "--signal=KILL", id.trim_start_matches("containerd://")])
            .await
            .map(drop)
    }

    /// Runs a script among the node's own mounts.
    pub(crate) async fn sh(&self, script: &str, arguments: &[&str]) -> Result<String> {
        let mut command = self.command(system_program("nsenter")?)?;
        command.arg(format!("--mount={}", self.root().await?.with_file_name("ns/mnt").display()));
        command.args(["sh", "-c", script, "sh"]).args(arguments);
        output(command, START_TIMEOUT).await
    }

    /// The node's file system, as seen from behind its fence.
    async fn root(&self) -> Result<PathBuf> {
        let pid = self.machine.lock().await.as_ref().map(Process::pid).context("the node is off")?;
        Ok(format!("/proc/{pid}/root").into())
    }

    async fn containerd(&self, args: &[&str]) -> Result<String> {
        let mut command = self.command("ctr")?;
        command.arg(format!("--address={}/run/containerd/containerd.sock", self.root().await?.display()));
        command.arg("--namespace=k8s.io").args(args);
        output(command, START_TIMEOUT).await
    }

    /// Cuts the power: every process dies at once, and the address goes silent.
    pub async fn power_off(&self) -> Result<()> {
        let mut machine = self.machine.lock().await;
        self.network.plug(&self.host, false).await?;
        *machine = None;
        eventually(START_TIMEOUT, "the node's cgroups to empty", || async { self.cgroups.remove() }).await
    }

    /// After [`Self::power_off`]. Its disks are as they were.
    pub async fn power_on(&self) -> Result<()> {
        self.network.plug(&self.host, true).await?;
        self.boot().await
    }

    /// Waits until it is Ready and schedulable.
    async fn boot(&self) -> Result<()> {
        let mut command = self.boot_command().await?;
        self.cgroups.create()?;
        let process = self.plane.site.spawn(&self.name, &mut command)?;
        let ready = process.ready(START_TIMEOUT, || async {
            let node = self.plane.api.require(&format!("/api/v1/nodes/{}", self.name)).await?;
            let ready = condition(&node, "Ready");
            ensure!(ready["status"] == "True", "Ready is {ready}");
            Ok(())
        });
        ready.await.map_err(|error| {
            let logs = ["containerd", "kubelet"].map(|part| {
                let log = self.plane.site.logs.join(format!("{}-{part}.log", self.name));
                format!("--- end of {part}'s log ---\n{}", tail(&log, 15))
            });
            anyhow!("{error:#}\n{}", logs.join("\n"))
        })?;
        *self.machine.lock().await = Some(process);
        schedulable(&self.plane.api, &self.name).await
    }

    async fn boot_command(&self) -> Result<Command> {
        let kubelet = self.plane.tools.path("kubelet").await?;
        let kube_proxy = self.plane.tools.path("kube-proxy").await?;
        for path in [&kubelet, &kube_proxy, &self.dir] {
            holdfast_fence::ensure_visible(path).context("move TMPDIR or HOLDFAST_LAB_CACHE")?;
        }
        let fence =
            holdfast_fence::arguments(&self.dir, include_str!("../../scripts/node.sh"), &self.cgroups)?;
        let mut command = netns::command(Some(&self.host.netns), system_program("unshare")?)?;
        command.arg("--kill-child").args(fence).current_dir(&self.dir);
        command
            .env_clear()
            .env("PATH", system_path())
            .env("NODE_NAME", &self.name)
            .env("NODE_IP", self.host.ip.to_string())
            .env("NODE_DIR", &self.dir)
            .env("NODE_LOGS", self.plane.site.logs.join(&self.name))
            .env("NODE_IMAGE", self.image_archive())
            .env("NODE_POD_RANGE", self.host.lan.pod_range())
            .env("NODE_KUBELET", kubelet)
            .env("NODE_KUBE_PROXY", kube_proxy);
        Ok(command)
    }

    fn write_files(&self) -> Result<()> {
        for dir in ["cni", "pod-logs"] {
            fs::create_dir_all(self.dir.join(dir))?;
        }
        image::write_image(&self.image_archive(), &[IMAGE], &[])?;
        for (name, content) in [
            ("resolv.conf", String::new()),
            ("cni/10-pods.conflist", self.cni_config().to_string()),
            ("containerd.toml", runtime::containerd_config(&self.dir, IMAGE, "")?),
            ("kubelet.json", self.kubelet_config().to_string()),
        ] {
            fs::write(self.dir.join(name), content)?;
        }
        let kubelet = User::new(&format!("system:node:{}", self.name), &["system:nodes", SYSTEM_GROUP]);
        let kube_proxy = User::system("system:kube-proxy");
        for (name, user) in [("kubelet.kubeconfig", kubelet), ("kube-proxy.kubeconfig", kube_proxy)] {
            self.plane.write_kubeconfig(&self.dir.join(name), &user, self.plane.inside.addr)?;
        }
        Ok(())
    }

    fn cni_config(&self) -> Value {
        json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{
            "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
            "ipam": {
                "type": "host-local", "dataDir": self.dir.join("ipam"),
                "subnet": self.host.pods, "routes": [{"dst": "0.0.0.0/0"}],
            },
        }]})
    }

    fn kubelet_config(&self) -> Value {
        let quick = self.plane.spec.quick_restarts;
        let own = json!({
            "featureGates": self.plane.spec.feature_gates.iter().map(|name| (*name, true)).collect::<Value>(),
            "crashLoopBackOff": quick.then(|| json!({"maxContainerRestartPeriod": "1s"})),
            "authentication": {"x509": {"clientCAFile": self.plane.dir.join("ca.crt")}},
            "maxPods": 250,
            "clusterDomain": "cluster.local",
            "clusterDNS": self.plane.spec.dns.then(|| [self.plane.inside.addr.ip()]),
            "resolvConf": self.dir.join("resolv.conf"),
            // Renews the Lease every 2 s, which suits a short grace period.
            "nodeLeaseDurationSeconds": 8,
            "nodeStatusUpdateFrequency": "2s",
            "nodeStatusReportFrequency": "10s",
        });
        runtime::kubelet_config(&self.dir, own)
    }
}
