//! The handle to a running cluster.

use std::ffi::OsStr;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use holdfast_fence::tools::{Tools, output};
use serde_json::{Value, json};

use crate::api::{Api, text};
use crate::audit::Audit;
use crate::control_plane::{Component, ControlPlane};
use crate::kubeconfig::{Route, User};
use crate::lan::{Host, Lan, Network};
use crate::netns::Endpoint;
use crate::ports::loopback;
use crate::process::Process;
use crate::proxy::{HttpProxy, Proxy};
use crate::real::{Container, Enforcer, RealNode, real_nodes_possible};
use crate::sim::{Ledger, SimNode, SimNodeSpec, Simulator};
use crate::site::Site;
use crate::spec::ClusterSpec;
use crate::{metrics, netns, storage, tunnel};

/// A running cluster. Clones are handles to the same one, and it lasts as long as its lab.
#[derive(Clone)]
pub struct Cluster {
    plane: Arc<ControlPlane>,
    network: Option<Arc<Network>>,
    api: Api,
    kubeconfig: PathBuf,
    simulator: Arc<Simulator>,
    real_nodes: Arc<[RealNode]>,
    enforcer: Option<Arc<Enforcer>>,
}

/// A copy of one cluster's etcd. It can be restored any number of times.
#[derive(Debug)]
pub struct Snapshot(PathBuf);

impl Cluster {
    pub(crate) async fn create(
        site: Arc<Site>,
        network: Option<Arc<Network>>,
        number: u8,
        spec: ClusterSpec,
    ) -> Result<Self> {
        if spec.real_nodes > 0 {
            real_nodes_possible()?;
        }
        let tools = Tools::new(spec.version.as_deref()).await?;
        let lan = Lan { number, apart: spec.apart, unreachable: spec.unreachable };
        let host = match &network {
            Some(network) => Some(network.add_cluster(lan).await?),
            None => None,
        };
        let plane = Arc::new(ControlPlane::prepare(site, spec, lan.ranges(), tools, host)?);
        let kubeconfig = plane.dir.join("admin.kubeconfig");
        plane.write_kubeconfig(&kubeconfig, &User::admin(), plane.outside)?;
        plane.write_kubeconfig(&plane.dir.join("inside.kubeconfig"), &User::admin(), plane.inside.addr)?;
        let simulator = Simulator::new(plane.site.clone(), plane.api.clone(), number, lan.ranges());

        tunnel::configure(&plane)?;
        plane.start(Component::Etcd).await?;
        plane.start(Component::ApiServer).await?;
        let sim_nodes = (1..=plane.spec.sim_nodes)
            .map(|index| simulator.add(SimNodeSpec::new(&format!("{}-sim-{index}", plane.spec.name))));
        let real_nodes = network.iter().flat_map(|network| {
            (1..=plane.spec.real_nodes)
                .map(|index| RealNode::create(plane.clone(), network.clone(), lan, index))
        });
        let (sim_nodes, real_nodes) = (try_join_all(sim_nodes), try_join_all(real_nodes));
        let (_, _, _, _, real_nodes) = tokio::try_join!(
            async { if plane.spec.dns { plane.start_dns().await } else { Ok(()) } },
            plane.start(Component::Controllers),
            plane.start(Component::Scheduler),
            sim_nodes,
            real_nodes,
        )?;
        let real_nodes: Arc<[RealNode]> = real_nodes.into();
        if plane.spec.storage {
            storage::start(&plane, real_nodes.clone()).await?;
        }
        if plane.spec.tunnel {
            tunnel::start(&plane, &real_nodes)?;
        }
        if plane.spec.metrics_server {
            metrics::start(&plane).await?;
        }
        let api = User::admin().api(&plane.ca, plane.outside)?;
        let enforcer =
            plane.spec.network_policies.then(|| Enforcer::start(&plane, &real_nodes)).transpose()?;
        Ok(Self { plane, network, api, kubeconfig, simulator, real_nodes, enforcer })
    }

    /// The cluster's name, which is also the context's in its kubeconfigs.
    pub fn name(&self) -> &str {
        &self.plane.spec.name
    }

    /// The programs of this cluster's version.
    pub fn tools(&self) -> &Tools {
        &self.plane.tools
    }

    /// Where the host reaches the API server. Restarts do not change it.
    pub fn addr(&self) -> SocketAddr {
        self.plane.outside
    }

    /// The certificate authority's certificate, as a PEM file.
    pub fn ca_file(&self) -> PathBuf {
        self.plane.dir.join("ca.crt")
    }

    /// A client for the user `admin`.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// A client on the host for any user, with connections of its own.
    pub fn api_for(&self, user: &User, route: impl Into<Route>) -> Result<Api> {
        match route.into() {
            Route::Inside => anyhow::bail!("an Api runs on the host, so it cannot take Route::Inside"),
            route => user.api(&self.plane.ca, self.server(route)?),
        }
    }

    /// The kubeconfig for the user `admin` on the host.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Writes a new kubeconfig.
    pub fn kubeconfig_for(&self, user: &User, route: impl Into<Route>) -> Result<PathBuf> {
        let path = self.plane.dir.join(format!("user-{}.kubeconfig", self.plane.site.serial()));
        self.plane.write_kubeconfig(&path, user, self.server(route.into())?)?;
        Ok(path)
    }

    fn server(&self, route: Route) -> Result<SocketAddr> {
        Ok(match route {
            Route::Direct => self.plane.outside,
            Route::Inside => self.on_network().map(|_| self.plane.inside.addr)?,
            Route::Via(proxy) => proxy,
        })
    }

    /// A ServiceAccount's identity, good for a day. Creates the account if it is missing.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<User> {
        let (api, accounts) = (&self.plane.api, format!("/api/v1/namespaces/{namespace}/serviceaccounts"));
        if api.get(&format!("{accounts}/{name}")).await?.is_none() {
            api.create(&accounts, &json!({"metadata": {"name": name}})).await?;
        }
        let request = json!({"spec": {"expirationSeconds": 24 * 60 * 60}});
        let reply = api.create(&format!("{accounts}/{name}/token"), &request).await?;
        Ok(User::token(text(&reply["status"]["token"])))
    }

    /// Runs kubectl as `admin` for up to two minutes. Returns its output; an error holds its stderr.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        let mut command = self.kubectl_command().await?;
        command.args(args);
        output(command, Duration::from_secs(120)).await
    }

    /// A kubectl command for `admin`, for callers that need its input, its streams or its exit code.
    pub async fn kubectl_command(&self) -> Result<Command> {
        let mut command = netns::command(None, self.tools().path("kubectl").await?)?;
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.plane.dir.join("kubectl-cache"));
        self.plane.site.enlist(&mut command)?;
        Ok(command)
    }

    /// The audit log.
    pub fn audit(&self) -> &Audit {
        &self.plane.audit
    }

    /// Kills a component with SIGKILL.
    pub fn stop(&self, component: Component) {
        self.plane.stop(component);
    }

    /// Starts a stopped component as it was, and waits until it is ready.
    pub async fn start(&self, component: Component) -> Result<()> {
        self.plane.start(component).await
    }

    /// [`Self::stop`], then [`Self::start`].
    pub async fn restart(&self, component: Component) -> Result<()> {
        self.stop(component);
        self.start(component).await
    }

    /// A running component's process, to freeze it or to read its log.
    pub fn process(&self, component: Component) -> Option<Arc<Process>> {
        self.plane.process(component)
    }

    /// Copies etcd's data. etcd is frozen meanwhile, so clients see only a pause.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let copy = self.plane.dir.join(format!("snapshot-{}", self.plane.site.serial()));
        let etcd = self.process(Component::Etcd);
        if let Some(etcd) = &etcd {
            etcd.freeze().await?;
        }
        let copied = copy_data(&self.plane.etcd_dir(), &copy);
        if let Some(etcd) = &etcd {
            etcd.thaw()?;
        }
        copied.map(|()| Snapshot(copy))
    }

    /// Stops the control plane, rewinds etcd with its resource versions, and starts what was running.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        anyhow::ensure!(snapshot.0.starts_with(&self.plane.dir), "that snapshot is of another cluster");
        let running: Vec<_> =
            Component::ALL.into_iter().filter(|&part| self.process(part).is_some()).collect();
        running.iter().rev().for_each(|&part| self.stop(part));
        fs::remove_dir_all(self.plane.etcd_dir())?;
        copy_data(&snapshot.0, &self.plane.etcd_dir())?;
        for part in running {
            self.start(part).await?;
        }
        Ok(())
    }

    /// A new TCP proxy to the API server, on the host's loopback.
    pub fn proxy(&self) -> Result<Proxy> {
        Proxy::start(self.listener()?, self.plane.inside.clone())
    }

    /// A new HTTP proxy on the host's loopback. It forwards every caller's requests as `user`.
    pub fn http_proxy(&self, user: &User) -> Result<HttpProxy> {
        let tls = self.plane.ca.server(&["127.0.0.1"])?.server_tls()?;
        HttpProxy::start(&self.listener()?, tls, self.api_for(user, Route::Direct)?)
    }

    fn listener(&self) -> Result<Endpoint> {
        Ok(Endpoint { netns: None, addr: loopback(self.plane.site.port()?) })
    }

    /// Adds a simulated node and waits until pods can be scheduled on it.
    pub async fn add_sim_node(&self, spec: SimNodeSpec) -> Result<SimNode> {
        self.simulator.add(spec).await
    }

    /// The simulated nodes, oldest first.
    pub fn sim_nodes(&self) -> Vec<SimNode> {
        self.simulator.nodes()
    }

    /// What the simulated nodes have run.
    pub fn ledger(&self) -> &Ledger {
        &self.simulator.ledger
    }

    /// The range that holds the addresses of all its pods.
    pub fn pod_range(&self) -> String {
        format!("10.{}.0.0/16", 100 + self.plane.number)
    }

    /// The real nodes.
    pub fn real_nodes(&self) -> &[RealNode] {
        &self.real_nodes
    }

    /// A way into the first container of a pod that runs on one of the real nodes.
    pub async fn container(&self, pod: &Value) -> Result<Container> {
        let node = self.real_nodes.iter().find(|node| pod["spec"]["nodeName"] == node.name());
        let node = node.with_context(|| format!("pod {} is on no real node", pod["metadata"]["name"]))?;
        node.container(text(&pod["status"]["containerStatuses"][0]["containerID"])).await
    }

    /// Returns once the real nodes enforce the NetworkPolicies as they are now.
    pub async fn enforce_policies(&self) -> Result<()> {
        self.enforcer.as_ref().context("this cluster does not enforce NetworkPolicies")?.sync().await
    }

    /// The address at which the API server reaches programs started with [`Self::command`]: the control
    /// plane's on the lab's network, or else 127.0.0.1.
    pub fn ip(&self) -> Ipv4Addr {
        self.plane.host.as_ref().map_or(Ipv4Addr::LOCALHOST, |host| host.ip)
    }

    /// A command that runs beside the API server, in its network namespace if it has one, with
    /// `KUBECONFIG` set for `admin`. Start it with [`crate::Lab::spawn`] or [`Self::run`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = netns::command(self.plane.inside.netns.as_ref(), program)?;
        command.env("KUBECONFIG", self.plane.dir.join("inside.kubeconfig"));
        self.plane.site.enlist(&mut command)?;
        Ok(command)
    }

    /// Runs a brief action where [`Self::command`] runs a program. Sockets and threads that it makes stay there.
    pub fn enter<T: Send>(&self, action: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match &self.plane.inside.netns {
            Some(netns) => netns.enter(|| Ok(action()))?,
            None => action(),
        }
    }

    /// Runs a [`Self::command`] for up to two minutes. Returns its output; an error holds its stderr.
    pub async fn run(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Result<String> {
        let mut command = self.command(program)?;
        command.args(args);
        output(command, Duration::from_secs(120)).await
    }

    /// Drops all packets between this cluster and the others. The host and proxies still reach it.
    pub async fn cut(&self) -> Result<()> {
        let (network, host) = self.on_network()?;
        network.set_uplink(host.lan, false).await
    }

    /// Undoes [`Self::cut`].
    pub async fn heal(&self) -> Result<()> {
        let (network, host) = self.on_network()?;
        network.set_uplink(host.lan, true).await
    }

    /// Has every packet between this cluster and the others take `each_way` longer, so that a round trip takes
    /// twice that. Zero takes the delay away. Packets that are under way are lost, and a cut is healed.
    pub async fn delay(&self, each_way: Duration) -> Result<()> {
        let (network, host) = self.on_network()?;
        network.set_delay(host.lan, each_way).await
    }

    fn on_network(&self) -> Result<(&Network, &Host)> {
        let both = self.network.as_deref().zip(self.plane.host.as_ref());
        both.with_context(|| format!("cluster {} is not on the lab's network", self.name()))
    }
}

fn copy_data(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            copy_data(&source, &target)?;
        } else if source.extension().is_none_or(|extension| extension != "tmp") {
            // The .tmp file is 64 MB of space set aside for the next log segment.
            fs::copy(&source, &target)?;
        }
    }
    Ok(())
}
