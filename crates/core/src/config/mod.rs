//! What the operator chose for one agent.

pub mod flags;
mod machines;
mod namespaces;
mod network;
mod partition;
mod platform;
mod routes;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
pub use machines::*;
pub use namespaces::*;
pub use network::*;
pub use partition::*;
pub use platform::*;
pub use routes::*;
use serde_json::Value;

use crate::api::{Key, Kind, Resources};

/// Those of Karpenter, EKS, eksctl, GKE, AKS, DigitalOcean and kOps.
pub const USUAL_POOL_LABELS: [&str; 7] = [
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
];

#[derive(Clone, Debug, Hash)]
pub struct Config {
    pub node: Arc<str>,
    /// The UID of home's `kube-system`.
    pub home_id: Arc<str>,
    pub node_ip: IpAddr,
    pub port: u16,
    /// Where this process listens. Holding that port proves that an earlier holder is dead.
    pub address: String,
    /// Tells this process from every other.
    pub instance: String,
    pub layout: Layout,
    pub namespaces: AllowList,
    /// Whether twins may use the remote's host namespaces and host paths.
    pub host_access: bool,
    pub policy: PartitionPolicy,
    /// How long pods stay Ready once the link is down.
    pub partition_grace: Duration,
    pub quarantine: Duration,
    pub remote: OnRemote,
    pub network: Network,
    /// The kinds that are reflected besides the usual ones.
    pub listed: Vec<Kind>,
    /// The percentage of the remote that this node may offer.
    pub share: Option<u8>,
    /// What the node offers even if the remote has less.
    pub declared: Resources,
    pub node_labels: BTreeMap<String, String>,
    /// The labels that name the pool of a remote node. The first that a node has counts.
    pub pool_labels: Vec<String>,
    /// If our identity on the remote reaches only into our own namespaces, the Pod Security level that they must have.
    pub confined: Option<String>,
    /// If we may read home's Secrets only where we have bound the role for that, the service account to bind it to.
    pub secret_reader: Option<Key>,
    pub platform: Platform,
    /// Whether OffloadPolicies count.
    pub policies: bool,
    /// Whether Liqo's policies, labels and annotations count.
    pub liqo: bool,
    /// Whether home has the VolumeSnapshot API.
    pub snapshots: bool,

    /// Whether this is `holdfast unpeer`, serving while no agent does. It lacks the agent's flags, so it
    /// only follows the twins that exist, and tears down.
    pub stand_in: bool,
    /// Whether home is a virtual cluster, with this as its only node and the remote as its host.
    pub tenant: bool,
    pub from_host: FromHost,
    /// Whether twins are held to the baseline Pod Security level, and to the host's policy for egress.
    pub isolated: bool,
    /// The addresses that an isolated tenant's own policies cannot open.
    pub private_ranges: Vec<IpNet>,
    /// Home's. The Node gives it as its kubelet's where it can never see a remote node.
    pub version: Option<Arc<str>>,
    /// Set by [`Config::use_machines`], if the remote is a fleet and not a cluster.
    pub machines: Option<Arc<Settings>>,
}

/// What a tenant sees of its host.
#[derive(Clone, Debug, Default, Hash)]
pub struct FromHost {
    /// Whether each of the host's nodes has a Node in it, as a pool of one.
    pub nodes: bool,
    pub services: Vec<Key>,
    pub storage_classes: Vec<String>,
    pub ingress_classes: Vec<String>,
}

/// What every twin gets on the remote.
#[derive(Clone, Debug, Default, Hash)]
pub struct OnRemote {
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Value>,
    pub priority_class: Option<String>,
    pub runtime_class: Option<String>,
    pub storage_class: Option<String>,
    /// By home service account, the remote one that its twins run as.
    pub accounts: BTreeMap<Key, String>,
}

impl Config {
    /// The defaults, which the command line documents.
    pub fn new(node: &str, home_id: &str) -> Self {
        Self {
            node: node.into(),
            home_id: home_id.into(),
            node_ip: [127, 0, 0, 1].into(),
            port: 10250,
            address: String::new(),
            instance: String::new(),
            layout: Layout::Suffixed,
            namespaces: AllowList::default(),
            host_access: false,
            policy: PartitionPolicy::default(),
            partition_grace: Duration::from_secs(30),
            quarantine: Duration::from_secs(300),
            remote: OnRemote::default(),
            network: Network::default(),
            listed: Vec::new(),
            share: None,
            declared: Resources::default(),
            node_labels: BTreeMap::new(),
            pool_labels: USUAL_POOL_LABELS.map(Into::into).into(),
            confined: None,
            secret_reader: None,
            platform: Platform::default(),
            policies: false,
            liqo: false,
            snapshots: false,

            stand_in: false,
            tenant: false,
            from_host: FromHost::default(),
            isolated: false,
            private_ranges: Vec::new(),
            version: None,
            machines: None,
        }
    }

    /// `bound` is the kubelet port.
    pub fn serve_from(&mut self, node_ip: IpAddr, bound: SocketAddr) {
        (self.node_ip, self.port) = (node_ip, bound.port());
        self.address = if bound.ip() == node_ip { bound.to_string() } else { format!("{node_ip}/{bound}") };
    }

    pub fn sees_nodes(&self) -> bool {
        !self.is_single() || self.from_host.nodes
    }

    /// The host's own name for one of its Services.
    pub fn host_name(&self, service: &Key) -> String {
        format!("{}.{}.svc.{}", service.name, service.namespace, self.network.remote_domain)
    }

    /// Whether the chart has installed the remote's half.
    pub fn is_installed(&self) -> bool {
        self.confined.is_some() || self.secret_reader.is_some()
    }

    /// Whether the operator lists this kind in `--reflect`, in any version.
    pub fn lists(&self, kind: Kind) -> bool {
        self.listed
            .iter()
            .any(|listed| (listed.names().0, listed.resource()) == (kind.names().0, kind.resource()))
    }

    /// A pod on a machine keeps its names, and has an address on a network that is taken to be home's.
    pub fn use_machines(&mut self, settings: Settings) {
        (self.machines, self.layout) = (Some(Arc::new(settings)), Layout::Same);
        self.network.routes = Routes::to_all();
        self.network.remote_domain.clone_from(&self.network.domain);
    }
}
