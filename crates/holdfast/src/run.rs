//! `holdfast run`: the agent.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{Key, parse_duration};
use holdfast_core::config::{FromHost, flags};
use holdfast_core::naming::tenants;
use holdfast_core::ops::tenant;
use holdfast_core::ops::tenant::Tenant;

use holdfast_core::{Agent, Config};
use holdfast_runtime::kubelet::{Kubelet, KubeletPort};

use holdfast_runtime::renewal::keep_renewing;
use holdfast_runtime::tenant::steward::Steward;
use holdfast_runtime::webhook::Webhook;
use holdfast_runtime::{Asker, Connection, Credentials, Remote, drive, listen, questions};
use tokio::net::{UdpSocket, lookup_host};
use tokio::task::JoinSet;

use crate::clusters::Clusters;
use crate::machines::Fleet;
use crate::node::{Node, REMOTE_PATIENCE, preflight};
use crate::options::{Monitoring, Networking, Serving};

const KUBELET_PORT: u16 = 10250;
const WEBHOOK_PORT: u16 = 9443;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: Node,
    /// The Node's address [default: that of --listen, or this host's on the way to home]
    #[arg(long, value_name = "IP")]
    node_ip: Option<IpAddr>,
    /// The kubelet port, which also tells a leader from its standby [default: NODE_IP:10250]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Where to serve them [default: NODE_IP:9443]
    #[arg(long, value_name = "IP:PORT", requires = "webhook")]
    webhook_listen: Option<SocketAddr>,
    /// For the tenant chart: home is the control plane in this pod, whose certificates have this life
    #[arg(long, hide = true, requires = "node_ip", value_parser = parse_duration)]
    tenant: Option<Duration>,
    #[command(flatten)]
    lent: Lent,
    #[command(flatten)]
    monitoring: Monitoring,
    #[command(flatten)]
    clusters: Clusters,
    #[command(flatten)]
    networking: Networking,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    fleet: Fleet,
}

/// For the tenant chart.
#[derive(clap::Args)]
struct Lent {
    #[arg(long, hide = true, requires = "tenant")]
    host_nodes: bool,
    #[arg(long, hide = true, requires = "tenant", value_parser = flags::key)]
    host_service: Vec<Key>,
    #[arg(long, hide = true, requires = "tenant", value_parser = flags::name)]
    host_storage_class: Vec<String>,
    #[arg(long, hide = true, requires = "tenant", value_parser = flags::name)]
    host_ingress_class: Vec<String>,
}

impl From<Lent> for FromHost {
    fn from(lent: Lent) -> Self {
        Self {
            nodes: lent.host_nodes,
            services: lent.host_service,
            storage_classes: lent.host_storage_class,
            ingress_classes: lent.host_ingress_class,
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let mut stop = pin!(crate::stop_signal()?);
    let ((asker, questions), mut tasks) = (questions(), JoinSet::new());
    let (connections, remote, config) = tokio::select! {
        prepared = prepare(args, asker, &mut tasks) => prepared?,
        () = &mut stop => return Ok(()),
    };
    tracing::info!("serving node {} from {}", config.node, config.address);
    let machines = if let Remote::Machines(machines) = remote { Some(machines) } else { None };
    if drive(Agent::new(config), &connections, machines, questions, stop)
        .await
        .nodes()
        .all(|node| node.is_unpeered())
    {
        tracing::info!("stopped, since `holdfast unpeer` has removed the node");
    } else {
        tracing::info!("stopped; every pod is left running");
    }
    Ok(())
}

/// The connections are home's and then, if the remote is a cluster, that one's.
async fn prepare(
    args: Args,
    agent: Asker<Agent>,
    tasks: &mut JoinSet<()>,
) -> Result<(Vec<Arc<Connection>>, Remote, Config)> {
    let (network, (issuer, guard)) = (args.networking.network()?, args.serving.open()?);
    let fleet = args.fleet.open().await?;
    let connections = match args.tenant {
        _ if fleet.is_some() => vec![args.clusters.home.open().await?],
        Some(_) => vec![args.clusters.home.open().await?, Connection::open(Credentials::own_pod()).await?],
        None => args.clusters.open().await?.into(),
    };
    let (home, cluster) = (connections[0].clone(), connections.get(1));
    cluster.inspect(|cluster| cluster.keep_to(&args.node.layout));
    let webhook = args.node.webhook.clone().or(args.tenant.map(|_| tenants::WEBHOOK.into()));
    let trusted = Arc::new(AtomicBool::new(webhook.is_none()));
    let monitored = args.monitoring.start(&connections, Some(trusted.clone()))?;
    let mut config = args.node.configure(&home, network).await?;
    if args.tenant.is_some() {
        tenant::configure(&mut config, args.lent.into());
        let arch = holdfast_fence::host::go_arch();
        config.node_labels.entry("kubernetes.io/arch".into()).or_insert(arch.into());
    }
    ensure!(
        fleet.is_none() || config.secret_reader.is_none(),
        "--secret-reader is for a remote cluster; drop it"
    );
    if let Some(fleet) = &fleet {
        config.use_machines(fleet.settings(&home).await);
    }

    let steward = args.tenant.zip(cluster).zip(args.node_ip).map(|((life, host), pod_ip)| {
        let tenant = Tenant { name: args.node.node_name.clone(), namespace: host.within().into() };
        Steward {
            tenant,
            clusters: vec![host.clone(), home.clone()],
            life,
            domain: config.network.domain.clone(),
            pod_ip,
        }
    });
    if let Some(steward) = &steward {
        steward.disown().await;
    }
    let found = preflight(&home, cluster.map(|cluster| &**cluster), &config, &issuer).await?;
    config.home_id = found.id.into();
    let remote = match fleet {
        Some(fleet) => Remote::Machines(fleet.join(&home, &config, &found.node, REMOTE_PATIENCE).await?),
        None => Remote::Cluster(connections[1].clone()),
    };
    let node_ip =
        match args.node_ip.or(args.listen.map(|listen| listen.ip()).filter(|ip| !ip.is_unspecified())) {
            Some(ip) => ip,
            None => own_address(&home).await.context("cannot tell this host's address; pass --node-ip")?,
        };
    ensure!(
        !node_ip.is_unspecified(),
        "{node_ip} is not an address that a Node can have; pass another --node-ip"
    );
    // Holding the port also proves that whoever led from it before is dead.
    let listener = listen(args.listen.unwrap_or((node_ip, KUBELET_PORT).into()), "--listen")?;
    let bound = listener.local_addr()?;
    config.serve_from(node_ip, bound);

    let mut webhook_ip = node_ip;
    if let Some(steward) = steward {
        steward.settle(&mut config, WEBHOOK_PORT).await;
        tokio::spawn(steward.keep_up(config.clone(), WEBHOOK_PORT));
        webhook_ip = Ipv4Addr::LOCALHOST.into();
    }
    if let Some(name) = webhook {
        let host = cluster.filter(|_| config.tenant).map(|host| (config.clone(), host.clone()));
        let listener =
            listen(args.webhook_listen.unwrap_or((webhook_ip, WEBHOOK_PORT).into()), "--webhook-listen")?;
        let webhook = Webhook {
            name,
            node: config.node.clone(),
            home: home.clone(),
            agent: agent.clone(),
            host,
            trusted,
        };
        tokio::spawn(webhook.serve(listener));
    }
    if let Some((secret, cluster)) = args.node.renew_into.zip(cluster) {
        tokio::spawn(keep_renewing(secret, [home.clone(), cluster.clone()]));
    }

    monitored.get_or_init(|| agent.clone());
    let kubelet = Kubelet {
        config: config.clone(),
        home,
        remote: remote.clone(),
        guard,
        agent,
        meter: Default::default(),
    };
    KubeletPort::open(listener)?.add(kubelet, issuer, tasks)?;
    Ok((connections, remote, config))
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
