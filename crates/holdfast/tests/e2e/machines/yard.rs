//! A home cluster with an agent for machines, and a look inside those.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::Json;
use holdfast_fence::cgroups::Cgroups;
use holdfast_lab::{
    Cluster, ClusterSpec, IMAGE, Lab, Process, can_run, eventually, real_nodes_possible, write_image,
};
use serde_json::{Value, json};

use crate::kit::*;

pub const NODE_GRACE: Duration = Duration::from_secs(15);
pub const EVICTION_DELAY: Duration = Duration::from_secs(3);

/// A local machine's folder.
#[derive(Clone, Debug, PartialEq)]
pub struct Folder(pub PathBuf);

/// The machines that are not gone.
pub fn all_in(state: &Path) -> Vec<Folder> {
    let all = std::fs::read_dir(state.join("machines")).into_iter().flatten().flatten();
    all.map(|entry| Folder(entry.path())).filter(|machine| machine.0.join("disk").exists()).collect()
}

impl Folder {
    pub fn cgroups(&self) -> Cgroups {
        Cgroups {
            paths: std::fs::read_to_string(self.0.join("cgroups")).unwrap().lines().map(Into::into).collect(),
        }
    }

    /// Those whose command line starts like this.
    pub fn processes(&self, command: &str) -> Vec<i32> {
        let line = |pid: &i32| {
            std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default().replace('\0', " ")
        };
        self.cgroups().processes().into_iter().filter(|pid| line(pid).starts_with(command)).collect()
    }

    pub fn signal(&self, command: &str, signal: &str) -> Result<()> {
        let pid = self.processes(command).pop().with_context(|| format!("no {command} runs"))?;
        ensure!(Command::new("kill").args([signal, &pid.to_string()]).status()?.success());
        Ok(())
    }

    /// Kills one of its programs, and waits for the next.
    pub async fn restart(&self, command: &str) -> Result<()> {
        let old = self.processes(command);
        self.signal(command, "-KILL")?;
        until_true(command, async || Ok(self.processes(command).iter().any(|pid| !old.contains(pid)))).await
    }

    /// The mount points below the guest's root.
    pub fn volumes(&self) -> Result<Vec<String>> {
        let guest = self.processes("holdfast guest").pop().context("no guest runs")?;
        let table = std::fs::read_to_string(format!("/proc/{guest}/mountinfo"))?;
        Ok(table
            .lines()
            .filter_map(|mount| mount.split(' ').nth(4)?.strip_prefix("/run/holdfast/pod/volumes/"))
            .map(Into::into)
            .collect())
    }
}

pub struct Yard {
    pub home: Cluster,
    pub state: PathBuf,
    pub image: PathBuf,
    pub kubelet: PathBuf,
    log: Mutex<PathBuf>,
    pub lab: Lab,
}

impl Drop for Yard {
    fn drop(&mut self) {
        let files = ["console.log", "disk/holdfast.log", "disk/kubelet.log"];
        let logs = all_in(&self.state).into_iter().flat_map(|machine| files.map(|file| machine.0.join(file)));
        for log in logs.chain([self.log.lock().unwrap().clone()]) {
            print_log_tail(&log, 12);
        }
    }
}

impl Yard {
    /// Nothing where machines cannot run.
    pub async fn start(adjust: impl FnOnce(ClusterSpec) -> ClusterSpec) -> Result<Option<Self>> {
        if !can_run(real_nodes_possible()) {
            return Ok(None);
        }
        let lab = Lab::new()?;
        let spec = ClusterSpec::new("home").sim_nodes(1).networked().impatient(NODE_GRACE, EVICTION_DELAY);
        let home = lab.cluster(adjust(spec)).await?;
        let (state, image, kubelet) =
            (lab.dir().join("state"), lab.dir().join("image.tar"), home.tools().path("kubelet").await?);
        write_image(&image, &[IMAGE], &[])?;
        Ok(Some(Self { home, state, image, kubelet, log: Mutex::default(), lab }))
    }

    /// `holdfast run`, on the real node if there is one, where Services work. It has nothing of an earlier agent's.
    pub fn run(&self) -> Result<Command> {
        let program = holdfast().get_program().to_owned();
        let (mut command, ip) = match self.home.real_nodes().first() {
            Some(node) => (node.command(program)?, node.ip()),
            None => (self.home.command(program)?, self.home.ip()),
        };
        let empty = tempfile::tempdir_in(self.lab.dir())?.keep();
        command.args(["run", "--node-name", NODE, "--listen", &format!("{ip}:10260")]);
        command.current_dir(&empty).env("HOME", &empty).env("TMPDIR", &empty);
        Ok(command)
    }

    pub fn spawn(&self, command: &mut Command) -> Result<Process> {
        let agent = self.lab.spawn("agent", command)?;
        *self.log.lock().unwrap() = agent.log_path().into();
        Ok(agent)
    }

    pub fn agent(&self, flags: &[&str]) -> Result<Process> {
        let mut command = self.run()?;
        command.args(["--machines", "local"]).arg("--state-dir").arg(&self.state);
        self.spawn(
            command.arg("--preload-image").arg(&self.image).arg("--kubelet").arg(&self.kubelet).args(flags),
        )
    }

    pub async fn holdfast(&self, line: &str) -> Result<Said> {
        let mut command = holdfast();
        command.args(line.split(' ')).env("KUBECONFIG", self.home.kubeconfig());
        Said::by(command).await
    }

    pub async fn create(&self, resource: &str, object: &Value) -> Result<Value> {
        let path = path_in("default", resource);
        eventually(PATIENCE, &path, || self.home.api().create(&path, object)).await
    }

    pub async fn until(&self, tail: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        until(&self.home, &path_in("default", tail), test).await
    }

    pub async fn start_pod(&self, pod: &Value) -> Result<Value> {
        self.create("pods", pod).await?;
        self.until(&format!("pods/{}", name(pod)), is_ready).await
    }

    pub async fn delete(&self, tail: &str) -> Result<()> {
        self.home.api().delete(&path_in("default", tail)).await?;
        until_gone(&self.home, &path_in("default", tail)).await
    }

    pub async fn sh(&self, pod: &str, script: &str) -> Result<String> {
        self.home.kubectl(&["exec", pod, "-c", "main", "--", "sh", "-c", script]).await
    }

    pub async fn until_prints(&self, pod: &str, script: &str, wanted: &str) -> Result<()> {
        until_prints(script, wanted, async || self.sh(pod, script).await).await
    }

    pub fn machine_of(&self, pod: &Value) -> Folder {
        Folder(self.state.join("machines").join(machine_id(pod)))
    }

    pub async fn until_fleet(&self, machines: usize, warm: usize) -> Result<Value> {
        let fleet = |node: &Value| {
            serde_json::from_str(annotation(node, "holdfast.dev/fleet").text()).unwrap_or(json!({}))
        };
        let node = until(&self.home, NODE_PATH, |node| {
            fleet(node)["machines"] == machines && fleet(node)["warm"] == warm
        });
        Ok(fleet(&node.await?))
    }
}

pub fn machine_id(pod: &Value) -> String {
    let record: Value =
        serde_json::from_str(annotation(pod, "holdfast.dev/record").text()).unwrap_or_default();
    record["uid"].text().into()
}

/// A pod whose container ends as soon as it is told to.
pub fn brisk(pod: Value) -> Value {
    let command =
        json!(["sh", "-c", "trap 'exit 0' TERM; echo started; httpd -p 80 -h /etc; sleep 9999 & wait"]);
    merged(json!({"spec": {"containers": [{"command": command}]}}), pod)
}
