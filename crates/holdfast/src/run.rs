//! `holdfast run`: the agent.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{Key, Request, Side, cluster_id, parse_duration};
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::config::{AllowList, Layout, OnPartition, PartitionPolicy, Readiness, flags};
use holdfast_core::naming::tenants;
use holdfast_core::ops::preflight::{Findings, Mistake, judge};
use holdfast_core::ops::rbac::{PolicyRule, SIGNING_RULES, needed};
use holdfast_core::ops::tenant;
use holdfast_core::ops::tenant::Tenant;
use holdfast_core::supply::reflection::Listing;
use holdfast_core::{Agent, Config};
use holdfast_runtime::kubelet::{Issuer, Kubelet};
use holdfast_runtime::preflight::{discover, examine, undefined, warn_of_version};
use holdfast_runtime::renewal::keep_renewing;
use holdfast_runtime::tenant::steward::Steward;
use holdfast_runtime::webhook::Webhook;
use holdfast_runtime::{Asker, Connection, Credentials, Remote, drive, listen, questions};
use tokio::net::{UdpSocket, lookup_host};

use crate::clusters::Clusters;
use crate::machines::Fleet;
use crate::options::{Monitoring, Networking, Serving, Twins};

const KUBELET_PORT: u16 = 10250;
const WEBHOOK_PORT: u16 = 9443;
/// How long the heartbeat of an existing Node waits for the remote's preflight.
const REMOTE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The virtual node's name
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    node_name: String,
    /// How remote namespaces are named: `suffixed` for a shared remote, `same`, or `single:NAMESPACE` for only that one
    #[arg(long, default_value = "suffixed")]
    layout: Layout,
    /// The home namespaces whose pods are taken, as in `shop,team-*` [default: all but kube-system]
    #[arg(long, value_name = "LIST")]
    namespaces: Option<AllowList>,
    /// Let pods use the remote's host namespaces, paths and ports; with --machines, let them be privileged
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
    /// More labels for the Node
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = flags::label)]
    node_labels: Vec<(String, String)>,
    /// Follow the OffloadPolicies of namespaces
    #[arg(long)]
    policies: bool,
    /// Honour Liqo's labels and annotations and, with --policies, its NamespaceOffloadings
    #[arg(long)]
    liqo: bool,
    /// Serve the webhooks of this MutatingWebhookConfiguration, and keep its caBundle
    #[arg(long, value_name = "NAME", requires = "policies", value_parser = flags::name)]
    webhook: Option<String>,
    /// Where to serve them [default: NODE_IP:9443]
    #[arg(long, value_name = "IP:PORT", requires = "webhook")]
    webhook_listen: Option<SocketAddr>,
    /// The remote's identity is one from `holdfast peer`, whose namespaces have this Pod Security level
    #[arg(long, value_name = "LEVEL", value_parser = ["restricted", "baseline", "privileged"])]
    confined: Option<String>,
    /// The Secret at home whose `token` is that identity's, to renew it there
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = flags::key)]
    renew_into: Option<Key>,
    /// Refuse pods beyond the baseline Pod Security level, and leave egress to the remote's own NetworkPolicies
    #[arg(long, conflicts_with = "allow_host_access")]
    isolated: bool,
    /// For the tenant chart: the addresses that the tenant's own NetworkPolicies cannot open
    #[arg(long, hide = true, requires = "tenant", value_delimiter = ',')]
    private_ranges: Vec<holdfast_core::network::IpNet>,
    /// For the tenant chart: home is the control plane in this pod, whose certificates have this life
    #[arg(long, hide = true, requires = "node_ip", value_parser = parse_duration)]
    tenant: Option<Duration>,
    #[command(flatten)]
    monitoring: Monitoring,
    #[command(flatten)]
    clusters: Clusters,
    #[command(flatten)]
    twins: Twins,
    #[command(flatten)]
    networking: Networking,
    #[command(flatten)]
    serving: Serving,
    #[command(flatten)]
    fleet: Fleet,
}

pub async fn run(args: Args) -> Result<()> {
    let mut stop = pin!(crate::stop_signal()?);
    let (asker, questions) = questions();
    let (connections, remote, config) = tokio::select! {
        prepared = prepare(args, asker) => prepared?,
        () = &mut stop => return Ok(()),
    };
    tracing::info!("serving node {} from {}", config.node, config.address);
    let machines = if let Remote::Machines(machines) = remote { Some(machines) } else { None };
    if drive(Agent::new(config), &connections, machines, questions, stop).await.is_unpeered() {
        tracing::info!("stopped, since `holdfast unpeer` has removed the node");
    } else {
        tracing::info!("stopped; every pod is left running");
    }
    Ok(())
}

/// The connections are home's and then, if the remote is a cluster, that one's.
async fn prepare(args: Args, agent: Asker<Agent>) -> Result<(Vec<Arc<Connection>>, Remote, Config)> {
    let (network, (issuer, guard)) = (args.networking.network()?, args.serving.open()?);
    ensure!(
        args.layout.within().is_empty() || args.confined.is_none(),
        "the layout single needs only a Role; drop --confined"
    );
    let fleet = args.fleet.open().await?;
    let connections = match args.tenant {
        _ if fleet.is_some() => vec![args.clusters.home.open().await?],
        Some(_) => vec![args.clusters.home.open().await?, Connection::open(Credentials::own_pod()).await?],
        None => args.clusters.open().await?.into(),
    };
    let (home, cluster) = (connections[0].clone(), connections.get(1));
    cluster.inspect(|cluster| cluster.keep_to(&args.layout));
    let webhook = args.webhook.or(args.tenant.map(|_| tenants::WEBHOOK.into()));
    let trusted = Arc::new(AtomicBool::new(webhook.is_none()));
    let monitored = args.monitoring.start(&connections, Some(trusted.clone()))?;
    let mut config = Config {
        instance: format!("{:08x}", fastrand::u32(..)),
        layout: args.layout,
        namespaces: args.namespaces.unwrap_or_default(),
        host_access: args.allow_host_access,
        policy: PartitionPolicy { on_partition: args.on_partition, readiness: args.partition_readiness },
        partition_grace: args.partition_grace,
        quarantine: args.orphan_quarantine,
        network,
        listed: discover(&home, &args.reflect).await?,
        share: args.twins.share,
        declared: args.twins.capacity.clone().unwrap_or_default(),
        remote: args.twins.on_remote(),
        node_labels: args.node_labels.into_iter().collect(),
        confined: args.confined,
        policies: args.policies,
        liqo: args.liqo,
        isolated: args.isolated,
        private_ranges: args.private_ranges,
        ..Config::new(&args.node_name, "")
    };
    if args.tenant.is_some() {
        tenant::configure(&mut config);
        let arch = holdfast_fence::host::go_arch();
        config.node_labels.entry("kubernetes.io/arch".into()).or_insert(arch.into());
    }
    fleet.as_ref().inspect(|fleet| config.use_machines(fleet.settings.clone()));
    let signing = if matches!(issuer, Issuer::Signer(_)) { SIGNING_RULES } else { &[] };
    let found = preflight(&home, cluster.map(|cluster| &**cluster), &config, signing).await?;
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
    (config.node_ip, config.port) = (node_ip, bound.port());
    config.address = if bound.ip() == node_ip { bound.to_string() } else { format!("{node_ip}/{bound}") };

    if config.is_single() || config.machines.is_some() {
        let version = home.document("/version").await.unwrap_or_default();
        config.version = version["gitVersion"].as_str().map(Into::into);
    }
    let mut webhook_ip = node_ip;
    if let Some((life, host)) = args.tenant.zip(cluster) {
        let (tenant, domain) =
            (Tenant { name: args.node_name, namespace: host.within().into() }, config.network.domain.clone());
        let steward =
            Steward { tenant, clusters: vec![host.clone(), home.clone()], life, domain, pod_ip: node_ip };
        steward.settle(&mut config, WEBHOOK_PORT).await;
        tokio::spawn(steward.keep_up(WEBHOOK_PORT));
        webhook_ip = Ipv4Addr::LOCALHOST.into();
    }
    if let Some(name) = webhook {
        let host = cluster.filter(|_| config.tenant).map(|host| (config.clone(), host.clone()));
        let listener =
            listen(args.webhook_listen.unwrap_or((webhook_ip, WEBHOOK_PORT).into()), "--webhook-listen")?;
        let webhook = Webhook { name, home: home.clone(), agent: agent.clone(), host, trusted };
        tokio::spawn(webhook.serve(listener));
    }
    if let Some((secret, cluster)) = args.renew_into.zip(cluster) {
        tokio::spawn(keep_renewing(secret, [home.clone(), cluster.clone()]));
    }
    tokio::spawn(warn_of_version(home.clone()));
    monitored.get_or_init(|| agent.clone());
    Kubelet { config: config.clone(), home, remote: remote.clone(), guard, agent }.start(listener, issuer)?;
    Ok((connections, remote, config))
}

/// Returns what home says. A Node that exists needs its heartbeat even while the remote is away, and
/// the core checks the remote's identity for itself.
async fn preflight(
    home: &Connection,
    cluster: Option<&Connection>,
    config: &Config,
    also_at_home: &[PolicyRule],
) -> Result<Findings> {
    let (name, home_rights) = (&*config.node, [&needed(config, Side::Home), also_at_home].concat());
    let remote_rights = needed(config, Side::Remote);
    let remote = async { Some(examine(cluster?, name, &remote_rights).await) };
    let mut remote = pin!(futures::future::maybe_done(remote));
    let mut examining = pin!(examine(home, name, &home_rights));
    let found = tokio::select! {
        findings = &mut examining => findings?,
        () = &mut remote => examining.await?,
    };
    judge(name, &found, None)?;
    if let Some((what, remedy)) = undefined(home, config).await {
        ensure!(!found.node.is_null(), "{what}; {remedy}");
        tracing::warn!("{what}; {remedy}");
    }
    let patience = if found.node.is_null() { Duration::MAX } else { REMOTE_PATIENCE };
    let _ = tokio::time::timeout(patience, &mut remote).await;
    let there = match remote.take_output().flatten() {
        // Its pods would go unserved over a credential that is being replaced.
        Some(Err(error)) if config.confined.is_some() && !found.node.is_null() => {
            tracing::warn!("{error:#}");
            None
        }
        other => other.transpose()?,
    };
    judge(name, &found, there.as_ref())?;
    if let Some(there) = there.filter(|_| config.is_single()) {
        let namesake = home.ask(&Request::identify(Side::Remote, config.layout.within())).await;
        let is_home = namesake.is_ok_and(|namesake| cluster_id(&namesake) == Some(&there.id));
        ensure!(!is_home, Mistake::SameCluster);
    }
    Ok(found)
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
