//! Two fresh clusters, the agent between them, and its requests as their audit logs have them.

pub mod installed;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{
    AuditEntry, AuditMark, Cluster, ClusterSpec, Component, Lab, Process, Proxy, Route, User, eventually,
};
use serde_json::json;
use tokio::time::sleep;

use self::installed::processes;
use crate::load::{Load, PATIENCE};
use crate::{Setup, usage};

pub const NODE: &str = "virtual";
pub const AGENT: &str = "holdfast";
/// A control plane on loopback advertises no address, and the agent would then be spared a Service and an
/// EndpointSlice in each namespace. This is only written into those; nothing connects to it.
pub const HOME_API: &str = "--home-api-server=10.77.1.1:6443";

pub struct Rig {
    pub home: Cluster,
    pub remote: Cluster,
    /// More for the agent.
    pub flags: &'static [&'static str],
    /// What the agent reaches the remote through, if not directly.
    pub link: Option<Proxy>,
    pub binary: PathBuf,
    port: u16,
    pub lab: Lab,
}

/// A moment in both audit logs.
#[derive(Clone, Copy, Default)]
pub struct Mark([AuditMark; 2]);

impl Rig {
    /// With room for 20,000 pods on simulated workers.
    pub async fn start(setup: &Setup) -> Result<Self> {
        Self::with(setup, ClusterSpec::new("home"), ClusterSpec::new("remote").sim_nodes(4)).await
    }

    pub async fn with(setup: &Setup, home: ClusterSpec, remote: ClusterSpec) -> Result<Self> {
        let lab = Lab::new()?;
        let (home, remote) = tokio::try_join!(lab.cluster(home), lab.cluster(remote))?;
        // Not by way of `system:masters`, which would exempt it from the server's fair queuing.
        let binding = json!({
            "metadata": {"name": AGENT},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": AGENT}],
        });
        for cluster in [&home, &remote] {
            cluster.api().create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding).await?;
            let api = cluster.api_for(&User::new(AGENT, &[]), Route::Direct)?;
            eventually(PATIENCE, "the agent's permissions", || api.require("/api/v1/nodes")).await?;
        }
        Ok(Self {
            home,
            remote,
            flags: &[],
            link: None,
            binary: setup.binary.clone(),
            port: lab.free_port()?,
            lab,
        })
    }

    /// Pods that go straight to the remote. No agent should run, since watching them would slow them down.
    pub fn floor(&self) -> Load {
        Load::new(&self.remote, None)
    }

    pub fn offloaded(&self) -> Load {
        Load::new(&self.home, Some(NODE))
    }

    pub fn start_agent(&self) -> Result<Process> {
        let mut command = self.home.command(&self.binary)?;
        let listen = format!("--listen={}:{}", self.home.ip(), self.port);
        command.args(["run", "--node-name", NODE, HOME_API, &listen]);
        for (flag, cluster) in [("--kubeconfig", &self.home), ("--remote-kubeconfig", &self.remote)] {
            let route = if cluster.ip().is_loopback() { Route::Direct } else { Route::Inside };
            let route =
                self.link.as_ref().filter(|_| flag == "--remote-kubeconfig").map_or(route, Route::from);
            command.arg(flag).arg(cluster.kubeconfig_for(&User::new(AGENT, &[]), route)?);
        }
        self.lab.spawn("agent", command.args(self.flags))
    }

    /// Starts the agent, and waits until pods can be scheduled on its Node.
    pub async fn serve(&self) -> Result<Process> {
        let agent = self.start_agent()?;
        let open = || async {
            let node = self.home.api().require(&format!("/api/v1/nodes/{NODE}")).await?;
            let has_room = !matches!(node["status"]["allocatable"]["pods"].text(), "" | "0");
            ensure!(has_room && node["spec"]["taints"].items().len() == 1, "its Node is {node}");
            Ok(())
        };
        agent.ready(PATIENCE, open).await?;
        Ok(agent)
    }

    /// Kills the agent and starts another. Also returns the seconds until a pod of that name runs.
    pub async fn restart(
        &self,
        agent: Process,
        load: &Load,
        namespace: &str,
        pod: &str,
    ) -> Result<(Process, f64)> {
        agent.kill();
        let (started, agent) = (Instant::now(), self.start_agent()?);
        load.run(namespace, pod).await?;
        Ok((agent, started.elapsed().as_secs_f64()))
    }

    pub fn mark(&self) -> Mark {
        Mark([self.home.audit().mark(), self.remote.audit().mark()])
    }

    /// The agent's requests to both clusters, the refused ones too.
    pub fn requests(&self, Mark([home, remote]): Mark) -> Result<Vec<AuditEntry>> {
        Ok([requests_to(&self.home, home)?, requests_to(&self.remote, remote)?].concat())
    }

    /// Waits until the agent sends only heartbeats, so that work which it has put off is counted too.
    pub async fn settle(&self) -> Result<()> {
        eventually(10 * PATIENCE, "the agent to rest", || async {
            let mark = self.mark();
            sleep(Duration::from_secs(2)).await;
            let work = self.requests(mark)?.into_iter().find(|request| !is_heartbeat(request));
            ensure!(work.is_none(), "it still sends {work:?}");
            Ok(())
        })
        .await
    }

    /// The CPU time so far of each part of the lab.
    pub async fn cpu_of_all(&self) -> Result<Vec<(String, Duration)>> {
        let parts = [
            ("API server and etcd", [Component::ApiServer, Component::Etcd]),
            ("scheduler and controllers", [Component::Scheduler, Component::Controllers]),
        ];
        let mut used = Vec::new();
        for cluster in [&self.home, &self.remote] {
            for (name, components) in parts {
                let of = |part| usage::cpu(cluster.process(part).context("a control plane has died")?.pid());
                let cpu = components.map(of).into_iter().sum::<Result<_>>()?;
                used.push((format!("{} {name}", cluster.name()), cpu));
            }
        }
        let mut own = Duration::ZERO;
        let parts = [
            (&self.home, "agent"),
            (&self.home, "gateway"),
            (&self.remote, "relay"),
            (&self.remote, "keeper"),
        ];
        for (cluster, component) in parts {
            for pid in processes(cluster, component).await? {
                own += usage::cpu(pid)?;
            }
        }
        used.push(("all of holdfast's pods".into(), own));
        used.push(("simulated workers and the benchmark".into(), usage::cpu(std::process::id())?));
        Ok(used)
    }
}

pub fn requests_to(cluster: &Cluster, since: AuditMark) -> Result<Vec<AuditEntry>> {
    Ok(cluster.audit().since(since)?.into_iter().filter(is_agents).collect())
}

/// As it is started by hand, or as the chart names it at home and on the remote.
fn is_agents(request: &AuditEntry) -> bool {
    request.user == AGENT
        || request.user.ends_with(&format!(":holdfast-{NODE}"))
        || request.user.ends_with("-peer:agent")
}

/// The Lease, the Node's status, the probes of the links, and the renewal of a watch.
pub fn is_heartbeat(request: &AuditEntry) -> bool {
    request.verb == "watch"
        || matches!(&*request.resource, "leases" | "nodes")
        || (request.resource == "namespaces" && request.name == "kube-system")
}

/// Whether it is a write, other than a heartbeat, an Event or a question about permissions.
pub fn is_work(request: &AuditEntry) -> bool {
    request.is_write()
        && !is_heartbeat(request)
        && !matches!(&*request.resource, "events" | "selfsubjectaccessreviews")
}

pub fn purpose_of(write: &AuditEntry) -> &'static str {
    match (&*write.verb, &*write.resource, &*write.subresource) {
        _ if write.code >= 400 => "refused",
        (_, "pods", "status") => "statuses",
        ("create", "pods", _) => "twins",
        (_, "pods", _) => "records",
        (_, _, "token") => "tokens",
        (_, "secrets", _) => "token Secrets",
        _ => "for the namespace",
    }
}
