//! A host with a real node, and a developer who holds one of its namespaces.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Cluster, ClusterSpec, Lab, Process, Route, User, eventually, write_kubernetes_image};
use serde_json::{Value, json};

use crate::kit::*;

pub const TEAM: &str = "team";
/// Longer than the tenants here take to give a node up and evict its pods.
pub const EVICTION: std::time::Duration = std::time::Duration::from_secs(20);

pub fn socat() -> Result<PathBuf> {
    let socat = PathBuf::from("/usr/bin/socat");
    ensure!(socat.exists(), "socat is not installed");
    Ok(socat)
}

pub struct Host {
    pub cluster: Cluster,
    /// Its default kubeconfig is the developer's. `$ADMIN` is the host's admin.
    pub terminal: Terminal,
    pub lab: Lab,
    _last_word: LastWord,
}

impl Host {
    pub async fn start() -> Result<Self> {
        Self::with(|spec| spec).await
    }

    pub async fn with(adjust: impl FnOnce(ClusterSpec) -> ClusterSpec) -> Result<Self> {
        let lab = Lab::new()?;
        let cluster =
            lab.cluster(adjust(ClusterSpec::new("host").real_nodes(1).dns().quick_restarts())).await?;
        let (tools, own) = (cluster.tools(), pack_image(&lab).await?);
        let (version, socat) = (format!("v{}", tools.version()), socat()?);
        let kubernetes = lab.dir().join("kubernetes.tar");
        write_kubernetes_image(&kubernetes, tools, &[("socat", &socat)]).await?;
        for node in cluster.real_nodes() {
            tokio::try_join!(node.import_image(&kubernetes), node.import_image(&own))?;
        }

        let labels = json!({"pod-security.kubernetes.io/enforce": "baseline"});
        let team = json!({"metadata": {"name": TEAM, "labels": labels}});
        cluster.api().create("/api/v1/namespaces", &team).await?;
        kubectl_line(&cluster, "create rolebinding dev -n team --clusterrole=admin --user=dev").await?;
        for number in 0..12 {
            let disk = lab.dir().join(format!("disk-{number}"));
            std::fs::create_dir(&disk)?;
            std::fs::set_permissions(&disk, PermissionsExt::from_mode(0o777))?;
            let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "4Gi"}, "hostPath": {"path": disk}});
            cluster.api().create(VOLUMES, &object(&format!("disk-{number}"), spec)).await?;
        }
        let values = json!({
            "image": OWN_IMAGE, "kubernetes": {"registry": "lab.test", "version": version, "etcdVersion": version},
            "certificateLife": "15m", "dns": {"replicas": 1}, "isolation": {"limitRange": {"defaultRequest": {"cpu": "10m"}}},
            "apiServer": {"extraArgs": ["--default-not-ready-toleration-seconds=2", "--default-unreachable-toleration-seconds=2"]},
            "controllerManager": {"extraArgs": ["--node-monitor-grace-period=10s", "--node-monitor-period=1s"]},
        });
        std::fs::write(lab.dir().join("values.yaml"), values.to_string())?;
        let own = cluster.kubeconfig_for(&User::new("dev", &[]), Route::Direct)?;
        let terminal = Terminal::new(&lab, &own, &[("$ADMIN", cluster.kubeconfig()), ("$DEV", &own)]).await?;
        Ok(Self { cluster, terminal, lab, _last_word: LastWord::default() })
    }

    /// Adds values for the next `create`, as `NAME.yaml`.
    pub fn write_values(&self, name: &str, values: Value) -> Result<()> {
        Ok(std::fs::write(self.lab.dir().join(format!("{name}.yaml")), values.to_string())?)
    }

    pub async fn tenant(&self, line: &str) -> Result<String> {
        self.terminal.run(&format!("tenant {line} -n {TEAM}")).await
    }

    /// The `tenant` command must fail, and say these words.
    pub async fn refuses(&self, line: &str, words: &str) -> Result<()> {
        self.terminal.refuses(&format!("tenant {line} -n {TEAM}"), words).await
    }

    pub async fn connect(&self, name: &'static str) -> Result<Tenant<'_>> {
        self.connect_with(name, holdfast()).await
    }

    pub async fn connect_with(&self, name: &'static str, program: Command) -> Result<Tenant<'_>> {
        let mut command = self.terminal.typed(program, &format!("tenant connect {name} -n {TEAM}"));
        let forward = self.lab.spawn("connect", &mut command)?;
        let kubeconfig = self.lab.dir().join(format!("tenant-{name}.kubeconfig"));
        forward.ready(PATIENCE, || async { Ok(std::fs::metadata(&kubeconfig)?) }).await?;
        Ok(Tenant { host: self, name, kubeconfig, _forward: forward })
    }

    /// All that the namespace holds under a label, as `Kind name`.
    pub async fn holds(&self, selector: &str) -> Result<Vec<String>> {
        let kinds = "pods,services,secrets,configmaps,pvc,serviceaccounts,roles,rolebindings,statefulsets,deployments,networkpolicies,quota,limits";
        let found = kubectl_get(&self.cluster, &format!("{kinds} -n {TEAM} -l {selector}")).await?;
        let shown = |object: &Value| format!("{} {}", object["kind"].text(), name(object));
        Ok(found["items"].items().iter().map(shown).collect())
    }
}

pub struct Tenant<'a> {
    pub host: &'a Host,
    pub name: &'static str,
    pub kubeconfig: PathBuf,
    _forward: Process,
}

impl Tenant<'_> {
    pub async fn attempt(&self, line: &str, more: &[&str]) -> Result<Said> {
        let mut command =
            self.host.terminal.typed(Command::new(self.host.cluster.tools().path("kubectl").await?), line);
        command.args(more).env("KUBECONFIG", &self.kubeconfig);
        Said::by(command).await
    }

    pub async fn kubectl(&self, line: &str) -> Result<String> {
        self.attempt(line, &[]).await?.ok()
    }

    pub async fn get(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get {line} -o json")).await?)?)
    }

    pub async fn apply(&self, object: &Value) -> Result<String> {
        let file = self.host.lab.dir().join(format!("{}-{}.json", self.name, name(object)));
        std::fs::write(&file, object.to_string())?;
        self.kubectl(&format!("apply -f {}", file.display())).await
    }

    /// Runs a script in `front`'s Deployment, or in `back`'s StatefulSet.
    pub async fn sh(&self, namespace: &str, script: &str) -> Result<Said> {
        let pod = if namespace == "front" { "deployment/web" } else { "db-0" };
        self.attempt(&format!("exec -n {namespace} {pod} -- sh -c"), &[script]).await
    }

    /// Repeats such a script until it succeeds, and returns what it printed.
    pub async fn until_sh(&self, namespace: &str, script: &str) -> Result<String> {
        eventually(PATIENCE, script, || async { self.sh(namespace, script).await?.ok() }).await
    }

    /// The address in its kubeconfig.
    pub async fn server(&self) -> Result<String> {
        self.kubectl("config view -o jsonpath={.clusters[0].cluster.server}").await
    }

    pub async fn until(&self, line: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(PATIENCE, line, || async {
            let found = self.get(line).await?;
            ensure!(test(&found), "{}", holdfast_core::api::clip(&found.to_string(), 6000));
            Ok(found)
        })
        .await
    }

    pub async fn until_ready(&self, count: usize) -> Result<Vec<Value>> {
        let all_ready =
            |pods: &Value| pods["items"].items().len() == count && pods["items"].items().iter().all(is_ready);
        Ok(self.until("pods -A", all_ready).await?["items"].items().to_vec())
    }

    pub fn made(&self) -> String {
        format!("{}={}", marks::NODE, self.name)
    }

    pub async fn twins(&self) -> Result<Vec<Value>> {
        let own = format!("{}?labelSelector=holdfast.dev%2Fnode%3D{}", pods(TEAM), self.name);
        self.host.cluster.api().list(&own).await
    }

    /// The one whose name starts like this.
    pub async fn twin(&self, start: &str) -> Result<Value> {
        self.twins().await?.into_iter().find(|twin| name(twin).starts_with(start)).context("it has no twin")
    }

    /// By twin, its containers' IDs, and whether it is going.
    pub async fn containers(&self) -> Result<BTreeMap<String, Value>> {
        let facts = |twin: &Value| {
            let ids = twin["status"]["containerStatuses"].items().iter().map(|one| &one["containerID"]);
            json!([Vec::from_iter(ids), is_terminating(twin)])
        };
        Ok(self.twins().await?.iter().map(|twin| (name(twin).into(), facts(twin))).collect())
    }

    pub async fn control_plane(&self) -> Result<Value> {
        self.host.cluster.api().require(&pod_path(TEAM, &format!("tenant-{}-0", self.name))).await
    }
}

impl Drop for Host {
    /// The harness shows this only for a failed test.
    fn drop(&mut self) {
        let logs = self.lab.dir();
        let script = "for log in node-*/pod-logs/team_tenant-*/*/*.log; do echo \"--- $log\"; tail -n 8 $log | cut -c 31-400; done";
        let said = Command::new("sh").args(["-c", script]).current_dir(logs).output();
        said.inspect(|said| eprintln!("{}", String::from_utf8_lossy(&said.stdout))).ok();
    }
}
