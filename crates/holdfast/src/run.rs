//! `holdfast run`: the agent.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_agent::kubelet::{self, Issuer, Kubelet};
use holdfast_agent::preflight::{discover, examine, warn_of_version};
use holdfast_agent::{Asker, Connection, drive, questions};
use holdfast_core::api::{Kind, Side};
use holdfast_core::placement::{AllowList, Layout, parse_node_name};
use holdfast_core::policy::{OnPartition, Policy, Readiness};
use holdfast_core::preflight::{HOME_RIGHTS, REMOTE_RIGHTS, Right, SIGNING_RIGHTS, judge, to_reflect};
use holdfast_core::reflection::Listing;
use holdfast_core::time::parse_duration;
use holdfast_core::{Agent, Config};
use tokio::net::{UdpSocket, lookup_host};

use crate::clusters::Clusters;
use crate::options::{Networking, Serving, Twins};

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
    /// Let pods use the remote's host namespaces, paths and ports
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
    /// More namespaced kinds to reflect, as in `certificates.cert-manager.io`
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    reflect: Vec<Listing>,
    #[command(flatten)]
    clusters: Clusters,
    #[command(flatten)]
    twins: Twins,
    #[command(flatten)]
    networking: Networking,
    #[command(flatten)]
    serving: Serving,
}

pub async fn run(args: Args) -> Result<()> {
    let mut stop = pin!(crate::stop_signal()?);
    let (asker, questions) = questions();
    let (connections, config) = tokio::select! {
        prepared = prepare(args, asker) => prepared?,
        () = &mut stop => return Ok(()),
    };
    tracing::info!("serving node {} from {}", config.node, config.address);
    drive(Agent::new(config), &connections, questions, stop).await;
    tracing::info!("stopped; every pod is left running");
    Ok(())
}

async fn prepare(args: Args, agent: Asker<Agent>) -> Result<([Arc<Connection>; 2], Config)> {
    let (network, (issuer, guard)) = (args.networking.network()?, args.serving.open()?);
    let connections = args.clusters.open().await?;
    let listed = discover(&connections[0], &args.reflect).await?;
    let signing = if matches!(issuer, Issuer::Signer(_)) { SIGNING_RIGHTS } else { &[] };
    let home_id = preflight(&connections, &args.node_name, &listed, signing).await?;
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
    let listener = kubelet::listen(args.listen.unwrap_or((node_ip, KUBELET_PORT).into()))?;
    let listen = listener.local_addr()?;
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
        network,
        listed,
        share: args.twins.share,
        declared: args.twins.capacity.clone().unwrap_or_default(),
        remote: args.twins.on_remote(),
        ..Config::new(&args.node_name, &home_id)
    };
    let [home, remote] = connections.clone();
    tokio::spawn(warn_of_version(home.clone()));
    Kubelet { node: config.node.clone(), home, remote, guard, agent }.start(listener, issuer, node_ip)?;
    Ok((connections, config))
}

/// Returns home's ID. A Node that exists needs its heartbeat even while the remote is away, and
/// the core checks the remote's identity for itself.
async fn preflight(
    [home, remote]: &[Arc<Connection>; 2],
    name: &str,
    listed: &[Kind],
    also_at_home: &[Right],
) -> Result<String> {
    let with_listed = |usual: &[Right], side| {
        [usual, &listed.iter().map(|kind| to_reflect(*kind, side)).collect::<Vec<_>>()].concat()
    };
    let home_rights = with_listed(&[HOME_RIGHTS, also_at_home].concat(), Side::Home);
    let remote_rights = with_listed(REMOTE_RIGHTS, Side::Remote);
    let mut remote = pin!(futures::future::maybe_done(examine(remote, name, &remote_rights)));
    let mut home = pin!(examine(home, name, &home_rights));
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
