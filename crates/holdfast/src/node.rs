//! The flags that describe one virtual Node, and what is checked before it is served.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::Config;
use holdfast_core::api::{Key, Request, Side, cluster_id, parse_duration};
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::config::{
    AllowList, Layout, Network, OnPartition, PartitionPolicy, Platform, Readiness, flags,
};
use holdfast_core::ops::preflight::{Findings, Mistake, judge};
use holdfast_core::ops::rbac::{PolicyRule, SIGNING_RULES, needed};
use holdfast_core::supply::reflection::Listing;
use holdfast_runtime::Connection;
use holdfast_runtime::kubelet::Issuer;
use holdfast_runtime::preflight::{discover, examine, undefined, version};

use crate::options::Twins;

/// How long the heartbeat of an existing Node waits for the remote's preflight.
pub const REMOTE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Node {
    /// The virtual node's name
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    pub node_name: String,
    /// How remote namespaces are named: `suffixed` for a shared remote, `same`, or `single:NAMESPACE` for only that one
    #[arg(long, default_value = "suffixed")]
    pub layout: Layout,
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
    /// More namespaced kinds to reflect, as in `certificates.cert-manager.io`
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    reflect: Vec<Listing>,
    /// More labels for the Node
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = flags::label)]
    node_labels: Vec<(String, String)>,
    /// The labels that name the remote's node pools, each of which gets a Node [default: the clouds' and Karpenter's]
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = flags::label_key)]
    pool_label: Vec<String>,
    /// Follow the OffloadPolicies of namespaces
    #[arg(long)]
    policies: bool,
    /// Honour Liqo's labels and annotations and, with --policies, its NamespaceOffloadings
    #[arg(long)]
    liqo: bool,
    /// Take the VolumeSnapshots of offloaded claims on the remote. Home needs their API and its snapshot controller
    #[arg(long)]
    snapshots: bool,
    /// Serve the webhooks of this MutatingWebhookConfiguration, and keep its caBundle
    #[arg(long, value_name = "NAME", requires = "policies", value_parser = flags::name)]
    pub webhook: Option<String>,
    /// The remote's identity is one from `holdfast peer`, whose namespaces have this Pod Security level
    #[arg(long, value_name = "LEVEL", value_parser = ["restricted", "baseline", "privileged"])]
    pub confined: Option<String>,
    /// The Secret at home whose `token` is that identity's, to renew it there
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = flags::key)]
    pub renew_into: Option<Key>,
    /// Read a home namespace's Secrets only while it needs them, by binding the ClusterRole NAME.secrets to this service account there
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = flags::key)]
    secret_reader: Option<Key>,
    /// Refuse pods beyond the baseline Pod Security level, and leave egress to the remote's own NetworkPolicies
    #[arg(long, conflicts_with = "allow_host_access")]
    isolated: bool,
    /// For the tenant chart: the addresses that the tenant's own NetworkPolicies cannot open
    #[arg(long, hide = true, value_delimiter = ',')]
    private_ranges: Vec<holdfast_core::network::IpNet>,
    #[command(flatten)]
    twins: Twins,
}

impl Node {
    /// It lacks home's ID, and the address that it is served from.
    pub async fn configure(&self, home: &Connection, network: Network) -> Result<Config> {
        ensure!(
            self.layout.within().is_empty() || self.confined.is_none(),
            "the layout single needs only a Role; drop --confined"
        );
        let (usual, version) = (Config::new(&self.node_name, ""), version(home).await?);
        Ok(Config {
            instance: format!("{:08x}", fastrand::u32(..)),
            layout: self.layout.clone(),
            namespaces: self.namespaces.clone().unwrap_or_default(),
            host_access: self.allow_host_access,
            policy: PartitionPolicy { on_partition: self.on_partition, readiness: self.partition_readiness },
            partition_grace: self.partition_grace,
            quarantine: self.orphan_quarantine,
            network,
            listed: discover(home, &self.reflect).await?,
            share: self.twins.share,
            declared: self.twins.capacity.clone().unwrap_or_default(),
            remote: self.twins.clone().on_remote(),
            node_labels: self.node_labels.iter().cloned().collect(),
            confined: self.confined.clone(),
            secret_reader: self.secret_reader.clone(),
            platform: Platform::of(&version),
            version: Some(version.into()),
            policies: self.policies,
            liqo: self.liqo,
            snapshots: self.snapshots,
            isolated: self.isolated,
            private_ranges: self.private_ranges.clone(),
            pool_labels: if self.pool_label.is_empty() { &usual.pool_labels } else { &self.pool_label }
                .clone(),
            ..usual
        })
    }
}

/// Returns what home says. A Node that exists needs its heartbeat even while the remote is away, and
/// the core checks the remote's identity for itself.
pub async fn preflight(
    home: &Connection,
    cluster: Option<&Connection>,
    config: &Config,
    issuer: &Issuer,
) -> Result<Findings> {
    let also_at_home: &[PolicyRule] = if matches!(issuer, Issuer::Signer(_)) { SIGNING_RULES } else { &[] };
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
        Some(Err(error)) if config.is_installed() && !found.node.is_null() => {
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
