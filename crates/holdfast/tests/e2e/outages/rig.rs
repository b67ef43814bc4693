//! A pair of impatient clusters, with links that can break.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_core::api::Json;
use holdfast_core::ops::rbac::{HOME_RULES, KEEPER_RULES, SINGLE_RULES};
use holdfast_lab::{Cluster, ClusterSpec, HttpProxy, Process, Proxy, Route, User, eventually};
use serde_json::{Value, json};

use crate::kit::*;

const NODE_GRACE: Duration = Duration::from_secs(12);
const TOLERATION: Duration = Duration::from_secs(4);
/// How long after a node's last heartbeat Kubernetes evicts its pods.
pub const EVICTION_DELAY: Duration = NODE_GRACE.saturating_add(TOLERATION);

/// The keeper's name in the audit log.
pub const KEEPER: &str = "keeper";
/// The home namespace that every rig has.
pub const SHOP: &str = "shop";

/// A way to one cluster that can be made to fail.
pub struct Link<P> {
    proxy: P,
    pub kubeconfig: PathBuf,
}

impl<P> Deref for Link<P> {
    type Target = P;
    fn deref(&self) -> &P {
        &self.proxy
    }
}

/// A link whose connections fail.
pub fn tcp_link(cluster: &Cluster) -> Result<Link<Proxy>> {
    let proxy = cluster.proxy()?;
    Ok(Link { kubeconfig: cluster.kubeconfig_for(&agent_user(), &proxy)?, proxy })
}

/// A link on which chosen requests fail.
pub fn http_link(cluster: &Cluster) -> Result<Link<HttpProxy>> {
    let proxy = cluster.http_proxy(&agent_user())?;
    Ok(Link { kubeconfig: cluster.kubeconfig_for(&agent_user(), &proxy)?, proxy })
}

pub struct Rig {
    pub to_home: Link<Proxy>,
    pub to_remote: Link<Proxy>,
    pair: Pair,
}

impl Deref for Rig {
    type Target = Pair;
    fn deref(&self) -> &Pair {
        &self.pair
    }
}

impl Rig {
    /// Both clusters evict after [`EVICTION_DELAY`]. Home has one node of its own, the remote three.
    pub async fn start() -> Result<Self> {
        let spec = |name, nodes| ClusterSpec::new(name).sim_nodes(nodes).impatient(NODE_GRACE, TOLERATION);
        let pair = Pair::with(spec("home", 1), spec("remote", 3)).await?;
        let there = remote_rights();
        tokio::try_join!(pair.namespace(SHOP), grant(&pair.home, HOME_RULES), grant(&pair.remote, &there))?;
        let (to_home, to_remote) = (tcp_link(&pair.home)?, tcp_link(&pair.remote)?);
        Ok(Self { to_home, to_remote, pair })
    }

    /// An agent on the rig's own links.
    pub fn linked_agent(&self, flags: &[&str]) -> Result<Process> {
        self.agent_with(&self.to_home.kubeconfig, &self.to_remote.kubeconfig, self.port, flags)
    }

    pub fn keeper(&self, kubeconfig: &Path) -> Result<Process> {
        let within = is_single().then(|| format!("--namespace={ONLY}"));
        self.lab.spawn(KEEPER, holdfast().args(["keeper", "--kubeconfig"]).arg(kubeconfig).args(within))
    }

    /// A remote identity with exactly the permissions that the keeper asks for.
    pub async fn keeper_kubeconfig(&self, route: impl Into<Route>) -> Result<PathBuf> {
        let rights = KEEPER_RULES.iter().chain(SINGLE_RULES.iter().filter(|_| is_single()));
        let role = add_role(&self.remote, rights.map(rule).collect()).await?;
        let (user, subject) = (User::new(KEEPER, &[]), json!({"kind": "User", "name": KEEPER}));
        empower(&self.remote, &role, subject, &user).await?;
        self.remote.kubeconfig_for(&user, route)
    }

    /// The port of the agent that holds the Lease.
    pub async fn leader(&self) -> Result<u16> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{NODE}");
        let lease = self.home.api().require(&path).await?;
        let port = lease["spec"]["holderIdentity"].text().split([':', '#']).nth(1);
        Ok(port.context("nobody leads")?.parse()?)
    }
}

/// Binds a cluster role to `subject`, and waits until `user`, who is that subject, has it.
pub async fn empower(cluster: &Cluster, role: &str, subject: Value, user: &User) -> Result<()> {
    bind(cluster, "", role, subject).await?;
    let api = cluster.api_for(user, Route::Direct)?;
    eventually(PATIENCE, "the role to apply", || api.list(ALL_PODS)).await.map(drop)
}
