//! The flags about twins, the network and the ports.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use anyhow::{Error, Result};
use holdfast_core::api::{Key, Resources};
use holdfast_core::config::{Network, OnRemote, Relayed, Routes, USUAL_DOMAIN, flags};
use holdfast_core::network::{IpNet, Ipv4Net};
use holdfast_runtime::kubelet::{Guard, Issuer};
use holdfast_runtime::monitor::{Monitor, Monitored};
use holdfast_runtime::{Asker, Connection, listen};
use serde_json::Value;
use tokio::net::TcpListener;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "On the remote")]
pub struct Twins {
    /// Labels that the remote's nodes must have
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = flags::label)]
    remote_node_selector: Vec<(String, String)>,
    /// Taints of the remote's nodes that every twin tolerates
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", value_delimiter = ',', value_parser = flags::toleration)]
    remote_toleration: Vec<Value>,
    /// The priority class of every twin
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    remote_priority_class: Option<String>,
    /// The runtime class of a twin whose pod names none
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    remote_runtime_class: Option<String>,
    /// The class of remote claims, unless the virtual class names one [default: the remote's default]
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    remote_storage_class: Option<String>,
    /// Run the twins of a home service account as this account of their remote namespace
    #[arg(long, value_name = "NAMESPACE/ACCOUNT=REMOTE", value_delimiter = ',', value_parser = flags::account)]
    remote_account: Vec<(Key, String)>,
    /// The part of the remote's free room that this node offers [default: an equal part]
    #[arg(long, value_name = "PERCENT", value_parser = flags::share)]
    pub share: Option<u8>,
    /// Offer at least this, as in `cpu=64,nvidia.com/gpu=8`, so that a pool scaled to zero wakes up
    #[arg(long, value_name = "RESOURCES")]
    pub capacity: Option<Resources>,
}

impl Twins {
    pub fn on_remote(self) -> OnRemote {
        OnRemote {
            node_selector: self.remote_node_selector.into_iter().collect(),
            tolerations: self.remote_toleration,
            priority_class: self.remote_priority_class,
            runtime_class: self.remote_runtime_class,
            storage_class: self.remote_storage_class,
            accounts: self.remote_account.into_iter().collect(),
        }
    }
}

#[derive(clap::Args)]
pub struct Domains {
    /// Home's cluster domain
    #[arg(long, value_name = "DOMAIN", default_value = USUAL_DOMAIN, value_parser = flags::name)]
    cluster_domain: String,
    /// The remote's cluster domain
    #[arg(long, value_name = "DOMAIN", default_value = USUAL_DOMAIN, value_parser = flags::name)]
    remote_cluster_domain: String,
}

impl Domains {
    pub fn apply(self, network: &mut Network) {
        (network.domain, network.remote_domain) = (self.cluster_domain, self.remote_cluster_domain);
    }
}

pub fn range(text: &str) -> Result<IpNet, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not an address range; write it like 10.42.0.0/16"))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub struct Networking {
    /// Home's pod ranges. With --remote-pod-cidr, it declares that pods can reach each other
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range, requires = "remote_pod_cidr")]
    home_pod_cidr: Vec<IpNet>,
    /// The remote's pod ranges
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range, requires = "home_pod_cidr")]
    remote_pod_cidr: Vec<IpNet>,
    /// The addresses that home shows for this node's pods, whose traffic gateways and relays then carry
    #[arg(long, value_name = "CIDR", value_parser = flags::pod_range, conflicts_with = "home_pod_cidr")]
    #[arg(requires_all = ["relay_namespace", "gateway_namespace"])]
    pod_range: Option<Ipv4Net>,
    /// Where the relays run, on the remote
    #[arg(long, value_name = "NAME", value_parser = flags::name, requires = "pod_range")]
    relay_namespace: Option<String>,
    /// Where the gateways run, at home
    #[arg(long, value_name = "NAME", value_parser = flags::name, requires = "pod_range")]
    gateway_namespace: Option<String>,
    /// The address of a `holdfast dns` on the remote, which twins then use [default for machines: home's kube-dns]
    #[arg(long, value_name = "IP", visible_alias = "cluster-dns")]
    remote_dns: Option<IpAddr>,
    /// Where twins reach home's API server [default: the addresses that it advertises]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = flags::server)]
    home_api_server: Option<(String, u16)>,
    /// Let the annotation holdfast.dev/expose make a Service or an Ingress public on the remote
    #[arg(long)]
    allow_exposure: bool,
    /// Make every LoadBalancer Service and Ingress public on the remote, and show its address at home
    #[arg(long)]
    expose_all: bool,
    #[command(flatten)]
    domains: Domains,
}

impl Networking {
    pub fn network(self) -> Result<Network> {
        let routes = Routes::new(self.home_pod_cidr, self.remote_pod_cidr).map_err(Error::msg)?;
        let (dns, home_api, exposure) =
            (self.remote_dns, self.home_api_server, self.allow_exposure || self.expose_all);
        let mut network =
            Network { routes, dns, home_api, exposure, exposes_all: self.expose_all, ..Network::default() };
        if let (Some(range), Some(relays), Some(gateways)) =
            (self.pod_range, self.relay_namespace, self.gateway_namespace)
        {
            network.relayed =
                Some(Relayed { range, relay_namespace: relays.into(), gateway_namespace: gateways.into() });
        }
        self.domains.apply(&mut network);
        Ok(network)
    }
}

#[derive(clap::Args)]
pub struct Monitoring {
    /// Serve /metrics, /healthz and /readyz here, over plain HTTP
    #[arg(long, value_name = "IP:PORT")]
    metrics_listen: Option<SocketAddr>,
}

impl Monitoring {
    pub fn open(&self) -> Result<Option<TcpListener>> {
        self.metrics_listen.map(|address| listen(address, "--metrics-listen")).transpose()
    }

    /// Serves at once, since a preflight may wait for long. The core is to be put in the cell when it starts.
    pub fn start<C: Monitored>(
        &self,
        connections: &[Arc<Connection>],
        gate: Option<Arc<AtomicBool>>,
    ) -> Result<Arc<OnceLock<Asker<C>>>> {
        let core = Arc::new(OnceLock::new());
        if let Some(listener) = self.open()? {
            Monitor { connections: connections.into(), core: core.clone(), gate }.start(listener);
        }
        Ok(core)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Kubelet port")]
pub struct Serving {
    /// Ask this signer of home for the serving certificate, as in kubernetes.io/kubelet-serving [default: self-signed]
    #[arg(long, value_name = "NAME", conflicts_with = "tls_cert_file", value_parser = flags::signer)]
    tls_signer: Option<String>,
    /// The serving certificate, which is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// The authority of callers' certificates [default: the one that home publishes]
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
}

impl Serving {
    pub fn open(self) -> Result<(Issuer, Guard)> {
        let issuer = match (self.tls_cert_file.zip(self.tls_private_key_file), self.tls_signer) {
            (Some((certificate, key)), _) => Issuer::Files { certificate, key },
            (None, signer) => signer.map_or(Issuer::Itself, Issuer::Signer),
        };
        issuer.check()?;
        Ok((issuer, Guard::new(self.client_ca_file)?))
    }
}
