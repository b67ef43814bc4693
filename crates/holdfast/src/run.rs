//! `holdfast run`: the agent.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_agent::preflight::examine;
use holdfast_agent::{Connection, drive};
use holdfast_core::placement::{AllowList, Layout, parse_node_name};
use holdfast_core::policy::{OnPartition, Policy, Readiness};
use holdfast_core::preflight::{HOME_RIGHTS, REMOTE_RIGHTS, judge};
use holdfast_core::time::parse_duration;
use holdfast_core::{Agent, Config};
use tokio::net::{TcpListener, UdpSocket, lookup_host};

use crate::clusters::Clusters;

const KUBELET_PORT: u16 = 10250;
/// How long the heartbeat of an existing Node waits for the remote's preflight.
const REMOTE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The virtual node's name
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    node_name: String,
    /// How remote namespaces are named: `suffixed` for a shared remote, or `same`
    #[arg(long, default_value = "suffixed")]
    layout: Layout,
    /// The home namespaces whose pods are taken, as in `shop,team-*` [default: all but kube-system]
    #[arg(long, value_name = "LIST")]
    namespaces: Option<AllowList>,
    /// Let pods use the remote's host namespaces and host paths
    #[arg(long)]
    allow_host_access: bool,
    /// What happens to pods while the link is down: `hold`, or `failover:DURATION`
    #[arg(long, value_name = "POLICY", default_value = "hold")]
    on_partition: OnPartition,
    /// Their readiness meanwhile: `unready` after the grace period, or `last-known`
    #[arg(long, value_name = "CHOICE", default_value = "unready")]
    partition_readiness: Readiness,
    /// How long pods stay Ready once the link is down
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    partition_grace: Duration,
    /// How long a found orphan, or an abandoned remote namespace, is kept
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    orphan_quarantine: Duration,
    /// The Node's address [default: that of --listen, or this host's on the way to home]
    #[arg(long, value_name = "IP")]
    node_ip: Option<IpAddr>,
    /// The kubelet port, which also tells a leader from its standby [default: NODE_IP:10250]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    clusters: Clusters,
}

pub async fn run(args: Args) -> Result<()> {
    let mut stop = pin!(crate::stop_signal()?);
    let (connections, config) = tokio::select! {
        prepared = prepare(args) => prepared?,
        () = &mut stop => return Ok(()),
    };
    tracing::info!("serving node {} from {}", config.node, config.address);
    drive(Agent::new(config), &connections, stop).await;
    tracing::info!("stopped; every pod is left running");
    Ok(())
}

async fn prepare(args: Args) -> Result<([Arc<Connection>; 2], Config)> {
    let connections = args.clusters.open().await?;
    let home_id = preflight(&connections, &args.node_name).await?;
    let node_ip =
        match args.node_ip.or(args.listen.map(|listen| listen.ip()).filter(|ip| !ip.is_unspecified())) {
            Some(ip) => ip,
            None => own_address(&connections[0])
                .await
                .context("cannot tell this host's address; pass --node-ip")?,
        };
    ensure!(
        !node_ip.is_unspecified(),
        "{node_ip} is not an address that a Node can have; pass another --node-ip"
    );
    let listen = hold_port(args.listen.unwrap_or((node_ip, KUBELET_PORT).into())).await?;
    let config = Config {
        node_ip,
        port: listen.port(),
        address: if listen.ip() == node_ip { listen.to_string() } else { format!("{node_ip}/{listen}") },
        instance: format!("{:08x}", fastrand::u32(..)),
        layout: args.layout,
        namespaces: args.namespaces.unwrap_or_default(),
        host_access: args.allow_host_access,
        policy: Policy { on_partition: args.on_partition, readiness: args.partition_readiness },
        partition_grace: args.partition_grace,
        quarantine: args.orphan_quarantine,
        ..Config::new(&args.node_name, &home_id)
    };
    Ok((connections, config))
}

/// Returns home's ID. A Node that exists needs its heartbeat even while the remote is away, and
/// the core checks the remote's identity for itself.
async fn preflight([home, remote]: &[Arc<Connection>; 2], name: &str) -> Result<String> {
    let mut remote = pin!(futures::future::maybe_done(examine(remote, name, REMOTE_RIGHTS)));
    let mut home = pin!(examine(home, name, HOME_RIGHTS));
    let home = tokio::select! {
        findings = &mut home => findings?,
        () = &mut remote => home.await?,
    };
    judge(name, &home, None)?;
    let patience = if home.node.is_null() { Duration::MAX } else { REMOTE_PATIENCE };
    let _ = tokio::time::timeout(patience, &mut remote).await;
    judge(name, &home, remote.take_output().transpose()?.as_ref())?;
    Ok(home.id)
}

/// Connecting a UDP socket picks the route and sends nothing.
async fn own_address(home: &Connection) -> Result<IpAddr> {
    let server = lookup_host(home.server()).await?.next().context("home's name has no address")?;
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    Ok(socket.local_addr()?.ip())
}

/// Holding the port proves that whoever led from it before is dead. It serves nothing.
async fn hold_port(address: SocketAddr) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .map_err(|error| anyhow::anyhow!("cannot listen on {address}: {error}; pass another --listen"))?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        loop {
            if listener.accept().await.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    });
    Ok(address)
}
