//! `holdfast gateway`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use holdfast_core::api::Side;
use holdfast_core::config::flags;
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::network::Ipv4Net;
use holdfast_core::ops::peering::keys::gateway_secret;
use holdfast_runtime::listen;
use holdfast_runtime::network::gateway;
use holdfast_runtime::network::gateway::{CaptureSettings, Settings};

use crate::clusters::connect;

#[derive(clap::Args)]
pub struct Args {
    /// Home's kubeconfig [default: $KUBECONFIG, the pod's own identity, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Home's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The virtual node's name
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    node_name: String,
    /// The namespace in which the agent keeps the gateways' Secret
    #[arg(long, short, value_parser = flags::namespace)]
    namespace: String,
    /// The real node that this gateway runs on
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    host: String,
    /// That node's address, from which its own processes call
    #[arg(long, value_name = "IP")]
    host_ip: Option<IpAddr>,
    /// That node's network namespace
    #[arg(long, value_name = "FILE", default_value = "/proc/1/ns/net")]
    host_netns: PathBuf,
    /// The agent's --pod-range
    #[arg(long, value_name = "CIDR", required_unless_present = "machines")]
    pod_range: Option<Ipv4Net>,
    /// The node's pods run on machines. The gateway then needs the real node's network, and no privilege
    #[arg(long, conflicts_with_all = ["pod_range", "direct", "bare_addresses"])]
    machines: bool,
    /// Link to the remote's capturing gateways too, and let twins dial any pod that policies allow
    #[arg(long)]
    bare_addresses: bool,
    /// A load balancer or node port in front of the relays, which is preferred to the remote's API server
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_direct)]
    direct: Option<String>,
    /// Serve /metrics, /healthz, /readyz and /network here, over plain HTTP
    #[arg(long, value_name = "IP:PORT")]
    metrics_listen: Option<SocketAddr>,
}

fn parse_direct(text: &str) -> Result<String, String> {
    let fits =
        text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    fits.then(|| text.into())
        .ok_or_else(|| format!("{text:?} is not an address; write it like relay.example.com:7443"))
}

pub async fn run(args: Args) -> Result<()> {
    let stop = crate::stop_signal()?;
    let home = connect(Side::Home, args.kubeconfig.as_deref(), args.context.as_deref()).await?;
    let monitor = args.metrics_listen.map(|address| listen(address, "--metrics-listen")).transpose()?;
    let Some(range) = args.pod_range else {
        let secret = gateway_secret(&args.namespace, &args.node_name);
        return gateway::machines::run((&args.node_name, args.host), &secret, home, monitor, stop).await;
    };
    let capture = CaptureSettings {
        node: args.node_name,
        range: range.trunc(),
        host_namespace: args.host_netns,
        host_address: if let Some(IpAddr::V4(address)) = args.host_ip { Some(address) } else { None },
    };
    let settings = Settings {
        capture,
        host: args.host,
        namespace: args.namespace,
        direct: args.direct.map(Into::into),
        bare_addresses: args.bare_addresses,
    };
    gateway::run(settings, home, monitor, stop).await
}
