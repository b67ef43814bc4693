//! The two clusters, their images, and the operator's commands.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holdfast_core::api::Json;
use holdfast_fence::host::system_program;
use holdfast_lab::{Cluster, ClusterSpec, Container, postgres_home, write_image, write_postgres_image};
use serde_json::{Value, json};

use crate::kit::*;

/// Busybox, with etcd, Redis and some clients.
pub const APPS: &str = "lab.test/apps:1";
/// Only home's first node has it.
pub const POSTGRES: &str = "lab.test/postgres:1";
pub const FIRST: &str = "home-node-1";
pub const SECOND: &str = "home-node-2";

pub struct Rig {
    pub terminal: Terminal,
    pub pair: Pair,
}

/// It is the server too, under that name. Debian's package of the server adds only a link, and starts a daemon.
pub fn redis() -> Result<PathBuf> {
    system_program("redis-check-rdb")
}

impl Rig {
    pub async fn start() -> Result<Self> {
        pin_layout("suffixed");
        let home = ClusterSpec::new("home").unreachable().real_nodes(2).network_policies().quick_restarts();
        let remote = ClusterSpec::new("remote").apart().real_nodes(1).network_policies();
        let pair = Pair::with(home, remote).await?;
        let [apps, postgres] = ["apps.tar", "postgres.tar"].map(|file| pair.lab.dir().join(file));
        let mut programs = vec![
            ("etcd", pair.home.tools().path("etcd").await?),
            ("psql", postgres_home()?.join("bin/psql")),
            ("redis-server", redis()?),
        ];
        for name in ["redis-cli", "curl", "getent"] {
            programs.push((name, system_program(name)?));
        }
        let programs: Vec<_> = programs.iter().map(|(name, path)| (*name, &**path)).collect();
        write_image(&apps, &[APPS], &programs)?;
        write_postgres_image(&postgres, POSTGRES)?;
        let own = pack_image(&pair.lab).await?;
        let nodes = pair.home.real_nodes().iter().chain(pair.remote.real_nodes());
        let imports = nodes.flat_map(|node| [node.import_image(&own), node.import_image(&apps)]);
        try_join_all(imports.chain([pair.home.real_nodes()[0].import_image(&postgres)])).await?;
        let files = [("$REMOTE", pair.remote.kubeconfig())];
        Ok(Self { terminal: Terminal::new(&pair.lab, pair.home.kubeconfig(), &files).await?, pair })
    }

    pub async fn peer(&self) -> Result<()> {
        self.peer_with(&format!("--image {OWN_IMAGE} --set podSecurity=restricted")).await
    }

    pub async fn peer_with(&self, flags: &str) -> Result<()> {
        self.terminal.run(&format!("peer {NODE} --remote-kubeconfig $REMOTE {flags}")).await.map(drop)
    }

    /// A new namespace whose pods may run `remote`, or on `both` sides.
    pub async fn offloaded(&self, name: &str, pods: &str) -> Result<Space<'_>> {
        let space = Space::new(&self.pair, name).await?;
        self.terminal.run(&format!("offload namespace {name} --pods {pods}")).await?;
        Ok(space)
    }

    /// Whether every pod on the remote, holdfast's own included and a stranger's apart, is under the `restricted` level.
    pub async fn is_restricted(&self) -> Result<()> {
        let api = self.pair.remote.api();
        for pod in api.list("/api/v1/pods?fieldSelector=metadata.namespace!%3Ddefault").await? {
            let namespace = api.require(&namespace_path(namespace_of(&pod))).await?;
            let level = &namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"];
            ensure!(level == "restricted", "{} enforces {level}", name(&namespace));
        }
        Ok(())
    }

    /// Where a pod of home really runs.
    pub async fn container(&self, pod: &Value) -> Result<Container> {
        if node_of(pod) == NODE {
            self.pair.remote.container(&self.pair.twin_of(pod).await?).await
        } else {
            self.pair.home.container(pod).await
        }
    }

    pub async fn print_logs(&self) {
        for cluster in [&self.pair.home, &self.pair.remote] {
            println!("{}", cluster.kubectl(&["get", "pods", "-A", "-o", "wide"]).await.unwrap_or_default());
            let own = cluster.api().list("/api/v1/pods?labelSelector=holdfast.dev%2Fpeering").await;
            for pod in own.unwrap_or_default() {
                let log = cluster.kubectl(&["logs", "--tail=15", "-n", namespace_of(&pod), name(&pod)]).await;
                let log = log.unwrap_or_else(|error| error.to_string());
                println!("--- end of {}'s log ---\n{log}", name(&pod));
            }
        }
    }
}

/// The path of the agents, the gateways or the relays.
pub fn all_parts(component: &str) -> String {
    format!("/api/v1/pods?labelSelector=app.kubernetes.io%2Fcomponent%3D{component}")
}

/// Kills a pod's container with SIGKILL, and waits until another runs in its place.
pub async fn kill(cluster: &Cluster, pod: &Value) -> Result<()> {
    let id = container(pod)["containerID"].text();
    for node in cluster.real_nodes().iter().filter(|node| node_of(pod) == node.name()) {
        node.kill_container(id).await?;
    }
    let replaced =
        |now: &Value| container(now)["containerID"] != id && container(now)["state"]["running"].is_object();
    until(cluster, &path_of(pod), replaced).await.map(drop)
}

/// The spec of a pod that the `restricted` level admits.
pub fn running(script: &str) -> Value {
    let main = json!({
        "name": "main", "image": APPS, "command": ["sh", "-c", script],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    json!({
        "containers": [main], "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
    })
}

/// The same spec, for this node.
pub fn on(node: &str, spec: Value) -> Value {
    merged(spec, json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
}

pub fn listening(port: u16, spec: Value) -> Value {
    // A kubelet that is short of CPU must not take it for dead.
    let probe = json!({"tcpSocket": {"port": port}, "periodSeconds": 1, "timeoutSeconds": 20});
    merged(spec, json!({"containers": [{"readinessProbe": probe}]}))
}

pub fn app_pod(name: &str, spec: Value) -> Value {
    labelled(object(name, spec), name)
}

pub fn app_service(name: &str, port: u16) -> Value {
    merged(service(name), json!({"spec": {"ports": [{"port": port}]}}))
}

pub fn workload(name: &str, replicas: usize, spec: Value) -> Value {
    let mut workload = replicated(name, replicas);
    workload["spec"]["template"]["spec"] = spec;
    workload
}
