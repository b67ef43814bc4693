//! `holdfast relay`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use holdfast_agent::network::{LINK_PORT, relay};
use holdfast_agent::{Connection, Credentials, listen};
use holdfast_core::api::Side;
use holdfast_core::flags;
use holdfast_core::network::{Network, Post};
use holdfast_core::placement::{Layout, parse_node_name};

use crate::dns::Ports;
use crate::options::Domains;

#[derive(clap::Args)]
pub struct Args {
    /// The remote's kubeconfig [default: $KUBECONFIG, the pod's own identity, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The remote's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The virtual node's name
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    node_name: String,
    /// The UID of home's kube-system namespace
    #[arg(long, value_name = "UID", value_parser = flags::home_id)]
    home_id: String,
    /// The agent's layout
    #[arg(long, default_value = "suffixed")]
    layout: Layout,
    /// This relay's own namespace
    #[arg(long, short, value_parser = flags::namespace)]
    namespace: String,
    /// Its own pod
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    pod_name: String,
    /// That pod's address
    #[arg(long, value_name = "IP")]
    pod_ip: Ipv4Addr,
    /// Where to take the gateways' links
    #[arg(long, value_name = "IP:PORT", default_value_t = (Ipv4Addr::UNSPECIFIED, LINK_PORT).into())]
    link_listen: SocketAddr,
    /// Serve /metrics, /healthz and /readyz here, over plain HTTP
    #[arg(long, value_name = "IP:PORT")]
    metrics_listen: Option<SocketAddr>,
    #[command(flatten)]
    dns: Ports,
    #[command(flatten)]
    domains: Domains,
}

pub async fn run(args: Args) -> Result<()> {
    let (stop, mut network) = (crate::stop_signal()?, Network::default());
    let remote =
        Connection::open(Credentials::new(Side::Remote, args.kubeconfig.as_deref(), args.context.as_deref()))
            .await?;
    remote.keep_to(&args.layout);
    args.domains.apply(&mut network);
    let ports = relay::Ports {
        upstream: args.dns.upstream()?,
        dns: args.dns.open().await?,
        links: listen(args.link_listen, "--link-listen")?,
        monitor: args.metrics_listen.map(|address| listen(address, "--metrics-listen")).transpose()?,
    };
    let post = Post {
        node: args.node_name.into(),
        home_id: args.home_id.into(),
        namespace: args.namespace.into(),
        pod: args.pod_name.into(),
        ip: args.pod_ip.into(),
        within: args.layout.within().into(),
        domain: network.domain,
    };
    relay::run(post, remote, ports, stop).await
}
