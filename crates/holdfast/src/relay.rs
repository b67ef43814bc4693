//! `holdfast relay` and `holdfast capture`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use holdfast_core::api::Side;
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::config::{Layout, Network, flags};
use holdfast_core::network::Post;
use holdfast_runtime::network::{LINK_PORT, relay};
use holdfast_runtime::{Connection, listen};
use tokio::net::TcpListener;

use crate::clusters::connect;
use crate::dns::Ports;
use crate::options::{Domains, Monitoring};

#[derive(clap::Args)]
struct End {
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
    /// Its own namespace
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
    #[command(flatten)]
    monitoring: Monitoring,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    end: End,
    #[command(flatten)]
    dns: Ports,
    #[command(flatten)]
    domains: Domains,
}

#[cfg(target_os = "linux")]
#[derive(clap::Args)]
pub struct Capture {
    #[command(flatten)]
    end: End,
    /// The remote's node that it runs on, all of whose processes it must see
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    host: String,
}

impl End {
    /// Gives the ports for links and for metrics too.
    async fn open(self, domain: String) -> Result<(Post, Arc<Connection>, TcpListener, Option<TcpListener>)> {
        let remote = connect(Side::Remote, self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        remote.keep_to(&self.layout);
        let links = listen(self.link_listen, "--link-listen")?;
        let monitor = self.monitoring.open()?;
        let post = Post {
            node: self.node_name.into(),
            home_id: self.home_id.into(),
            namespace: self.namespace.into(),
            pod: self.pod_name.into(),
            ip: self.pod_ip.into(),
            within: self.layout.within().into(),
            domain,
        };
        Ok((post, remote, links, monitor))
    }
}

pub async fn run(args: Args) -> Result<()> {
    let (stop, mut network) = (crate::stop_signal()?, Network::default());
    args.domains.apply(&mut network);
    let (post, remote, links, monitor) = args.end.open(network.domain).await?;
    let ports = relay::Ports { upstream: args.dns.upstream()?, dns: args.dns.open().await?, links, monitor };
    relay::run(post, remote, ports, stop).await
}

#[cfg(target_os = "linux")]
pub async fn capture(args: Capture) -> Result<()> {
    let stop = crate::stop_signal()?;
    let (post, remote, links, monitor) = args.end.open(String::new()).await?;
    holdfast_runtime::network::capturer::run((post, &args.host), remote, links, monitor, stop).await
}
