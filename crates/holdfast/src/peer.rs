//! `holdfast peer`: goes through the core's agenda, with Helm and the two clusters.

mod fleet;
mod registry;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use holdfast_core::Config;
use holdfast_core::api::{Failure, Json, Key, Kind, Side, parse_duration};
use holdfast_core::config::Layout;
use holdfast_core::config::flags::{self, parse_node_name};
use holdfast_core::naming::installed;
use holdfast_core::network::Ipv4Net;
use holdfast_core::ops::checkup::Grade;
use holdfast_core::ops::peer::{Credential, Order, Peering, Release, Stage};
use holdfast_core::ops::peering::docks::LinkKey;
use holdfast_runtime::network::upkeep::new_pair;
use holdfast_runtime::plans::execute;
use holdfast_runtime::{Connection, Credentials};
use serde_json::Value;

use crate::clusters::{Clusters, get, identify};
use crate::helm::Chart;
use crate::output::{Private, UNWELL, progress};
use crate::{doctor, helm, output};

/// For a cluster that does not answer, and a write that does not take. Each wait has a limit of its own.
const LEAST_PATIENCE: Duration = Duration::from_secs(120);
/// A new Node's taints, and the news about its pods, have settled within this time.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Half {
    Home,
    Remote,
}

#[derive(clap::Args)]
pub struct Args {
    /// The virtual node's name
    #[arg(value_parser = parse_node_name)]
    node: String,
    /// The agent's namespace at home [default: where it is, or holdfast-system]
    #[arg(long, short, value_parser = flags::namespace)]
    namespace: Option<String>,
    /// `suffixed`, `same`, or `single:NAMESPACE` if you have only that namespace of the remote [default: as before, or suffixed]
    #[arg(long)]
    layout: Option<Layout>,
    /// Where home's pods reach the remote's API server [default: as in its kubeconfig]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = flags::server)]
    remote_server: Option<(String, u16)>,
    /// For a remote that home cannot reach: have it dial a Service of this type at home, or this address. Both may be given
    #[arg(long, value_name = "LoadBalancer|NodePort|HOST:PORT", value_parser = parse_dial_home, conflicts_with_all = ["remote_server", "credential_only"])]
    dial_home: Vec<(&'static str, String)>,
    /// The addresses that home shows for this node's pods [default: as before, or a free /18 of 198.18.0.0/15]
    #[arg(long, value_name = "CIDR", value_parser = flags::pod_range)]
    pod_range: Option<Ipv4Net>,
    /// The labels that name the remote's node pools, each of which gets a Node [default: as before, or the clouds' and Karpenter's]
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = flags::label_key)]
    pool_label: Vec<String>,
    /// Replace the agent's credential and the pod network's keys, and revoke all earlier ones once the agent uses it
    #[arg(long, conflicts_with = "dry_run")]
    rotate: bool,
    /// For a leak: revoke them at once. The link is down until the agent has the new one
    #[arg(long, requires = "rotate")]
    revoke_now: bool,
    /// Print the manifests, which hold no credential, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Issue the credential and leave the chart to GitOps
    #[arg(long, conflicts_with = "dry_run")]
    credential_only: bool,
    /// How long to wait for the Node, and for the agent to use a new credential; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    /// Do only one cluster's half; the remote's comes first
    #[arg(long, value_name = "SIDE", help_heading = "With two owners")]
    half: Option<Half>,
    /// The UID of home's kube-system namespace; `--half home` tells it
    #[arg(long, value_name = "UID", value_parser = flags::home_id, required_if_eq("half", "remote"), help_heading = "With two owners")]
    home_id: Option<String>,
    /// The file that the remote's half writes and home's half reads
    #[arg(long, value_name = "FILE", requires = "half", help_heading = "With two owners")]
    credential: Option<PathBuf>,
    /// Settings for home's kind of cluster; none of these has been tested on one
    #[arg(long, value_name = "KIND", value_parser = ["eks", "gke", "aks", "k3s", "openshift"])]
    preset: Option<String>,
    /// Docker's config.json, if --image is in a private registry. Only the login to that registry is stored, on both clusters
    #[arg(long, value_name = "FILE", requires = "image", conflicts_with_all = ["dry_run", "credential_only"])]
    registry_login: Option<PathBuf>,
    /// Follow Liqo's manifests, labels and annotations
    #[arg(long)]
    liqo: bool,
    #[command(flatten)]
    fleet: fleet::Args,
    #[command(flatten)]
    values: helm::Values,
    #[command(flatten)]
    clusters: Clusters,
}

impl Args {
    /// Whether it names no remote, and asks only for other values for a peering that is there.
    async fn is_update_of_home(&self, home: &Connection) -> Result<bool> {
        let needs_remote =
            self.rotate || self.credential_only || self.remote_server.is_some() || !self.dial_home.is_empty();
        let has_remote = self.clusters.has_remote() || self.fleet.machines.is_some();
        if needs_remote || has_remote || self.dry_run || !self.values.are_only_settings() {
            return Ok(false);
        }
        Ok(!get(home, Kind::Node, &Key::global(&*self.node)).await?.is_null())
    }
}

/// The value of the chart that `--dial-home` stands for.
fn parse_dial_home(text: &str) -> Result<(&'static str, String), String> {
    if matches!(text, "LoadBalancer" | "NodePort") {
        return Ok(("dialHome.type", text.into()));
    }
    let address =
        crate::dock::parse_address(text).map_err(|why| format!("{why}, or pass LoadBalancer or NodePort"));
    Ok(("dialHome.address", address?))
}

pub async fn run(mut args: Args) -> Result<()> {
    let mut chart = Chart::unpack("holdfast", &args.values)?;
    chart.preset.clone_from(&args.preset);
    if let Some((file, image)) = args.registry_login.as_ref().zip(args.values.image.as_ref()) {
        chart.given.set("registryLogin", registry::login(file, image)?);
    }
    if !args.fleet.prepare(&args.node, &mut chart)? {
        return Ok(());
    }
    chart.switches.extend(args.liqo.then(|| "liqo=true".into()));
    chart
        .switches
        .extend(args.pool_label.first().map(|_| format!("poolLabels={{{}}}", args.pool_label.join(","))));
    let needs_home = args.half != Some(Half::Remote) && !(args.dry_run && args.home_id.is_some());
    let home = if needs_home { Some(args.clusters.home.open().await?) } else { None };
    let lacks_remote = match &home {
        Some(home) if args.half.is_none() => args.is_update_of_home(home).await?,
        _ => false,
    };
    args.half = args.half.or(lacks_remote.then_some(Half::Home));
    let remote = match args.half {
        _ if args.dry_run || args.fleet.machines.is_some() => None,
        Some(Half::Home) => None,
        Some(Half::Remote) if !args.clusters.has_remote() => {
            Some(args.clusters.home.open_as(Side::Remote).await?)
        }
        _ => Some(args.clusters.remote().await?),
    };
    let order = order(&args, home.as_deref(), remote.as_deref(), lacks_remote).await?;
    let mut peering = Peering::new(order, needs_home);
    let connections: Vec<Arc<Connection>> = home.into_iter().chain(remote).collect();
    let cluster =
        |side| connections.iter().find(|it| it.side == side).context("this run has no way to that side");
    if let Some(home) = connections.first().filter(|_| !args.dry_run)
        && get(home, Kind::Node, &Key::global(&*args.node)).await.is_ok_and(|node| node.is_null())
        && let Some(policy) = args.fleet.policy(&args.node)
    {
        progress(
            "The agent's identity in the cloud needs these permissions, which --print-policy prints alone:",
        );
        output::raw(&policy);
    }
    let mut printed = String::new();
    while let Some(stage) = peering.next_stage() {
        match stage {
            Stage::Plan(plan) => {
                let patience = (args.timeout.max(LEAST_PATIENCE), "run this again");
                execute(&connections, patience, |seen| plan(&mut peering, seen)).await?;
            }
            Stage::Recall(side) => chart.recall(&peering.release(side), cluster(side)?).await?,
            Stage::Render(side) => {
                let manifests = chart.render(&peering.release(side)).await?;
                peering.rendered(side, &helm::objects(&manifests)?).map_err(Error::msg)?;
                let namespace = serde_saphyr::to_string(&peering.namespace_manifest(side))?;
                let is_owned = side == Side::Home || !peering.order.config.is_single();
                printed += &format!(
                    "---\n# For the {side} cluster, from here on.\n{}{manifests}",
                    if is_owned { &namespace } else { "" }
                );
            }
            Stage::Compare => compare(&peering, &chart, cluster(Side::Home)?).await?,
            Stage::Install(side) => {
                let release = peering.release(side);
                let what = if side == Side::Home {
                    "the peering at home"
                } else {
                    "the agent's identity and the keeper on the remote"
                };
                progress(&format!(
                    "installing {what}, as Helm release {} in namespace {}",
                    release.name, release.namespace
                ));
                chart.install(&release, cluster(side)?).await?;
            }
            Stage::InstallShared => {
                let release = peering.shared_release();
                progress(&format!(
                    "installing the agent that all peerings share, as Helm release {} in namespace {}",
                    release.name, release.namespace
                ));
                // Its own earlier values take the place of those of home's half, for this one run of Helm.
                chart.recall(&release, cluster(Side::Home)?).await?;
                chart.install(&release, cluster(Side::Home)?).await?;
                chart.forget(&release)?;
                chart.recall(&peering.release(Side::Home), cluster(Side::Home)?).await?;
            }
            Stage::Gather(release) => {
                progress(&format!("moving Helm release {} to the shared agent", release.name));
                let untouched = helm::Values::default();
                let chart = Chart::unpack("holdfast", &untouched)?;
                chart.recall(&release, cluster(Side::Home)?).await?;
                chart.install(&release, cluster(Side::Home)?).await?;
            }
            Stage::Save => {
                let (file, credential) = args
                    .credential
                    .as_ref()
                    .zip(peering.order.credential.as_ref())
                    .context("there is no credential")?;
                Private::yaml(file, &credential.kubeconfig())?;
            }
            Stage::Verify => verify(cluster(Side::Home)?, &args.node, args.timeout.min(SETTLING)).await?,
            Stage::Say(note) => progress(&note),
        }
    }
    let node = &args.node;
    match &args.credential {
        _ if args.dry_run => output::raw(&printed),
        Some(file) if !needs_home => output::line(&format!(
            "Give {} to home's owner, for `holdfast peer {node} --half home --credential FILE`. It is a secret.",
            file.display()
        )),
        _ if needs_home && peering.waits() => {
            output::line(&format!("Node {node} is Ready. To use it: holdfast offload NAMESPACE"));
        }
        _ => output::line(&format!("Done; at home, `holdfast status {node}` shows the node.")),
    }
    Ok(())
}

async fn compare(peering: &Peering, chart: &Chart<'_>, home: &Connection) -> Result<()> {
    // The remote's own values are out of reach, so home's stand for them.
    let source = Release { side: Side::Remote, ..peering.release(Side::Home) };
    let render = async |chart: &Chart<'_>, release| {
        chart.recall(&source, home).await?;
        helm::objects(&chart.render(&release).await?)
    };
    let untouched = helm::Values::default();
    let before =
        render(&Chart::unpack("holdfast", &untouched)?, peering.earlier_release(Side::Remote)).await?;
    let after = render(chart, peering.release(Side::Remote)).await?;
    Peering::spares_remote(&before, &after).map_err(Error::msg)
}

/// A cluster that cannot be reached ends the run here, with the cause.
async fn order(
    args: &Args,
    home: Option<&Connection>,
    remote: Option<&Connection>,
    lacks_remote: bool,
) -> Result<Order> {
    let home_id =
        if let Some(home) = home { identify(home).await? } else { args.home_id.clone().unwrap_or_default() };
    ensure!(
        args.home_id.as_ref().is_none_or(|given| *given == home_id),
        "home's ID is {home_id}; correct --home-id or --kubeconfig"
    );
    let layout = match (&args.layout, home) {
        (None, Some(home)) => Layout::of(&*get(home, Kind::Node, &Key::global(&*args.node)).await?),
        (given, _) => given.clone().unwrap_or(Layout::Suffixed),
    };
    if let Some(remote) = remote {
        remote.keep_to(&layout);
        if let (Err(refusal @ Failure::Refused(_)), None) =
            (remote.ask(&remote.identify()).await, layout.only())
        {
            let why = holdfast_runtime::preflight::explain(remote, &refusal);
            bail!("{why}. If you have only one namespace there, pass --layout single:NAMESPACE");
        }
        identify(remote).await?;
    }
    let named = (args.layout.is_some() || layout.only().is_some()).then(|| ("layout", layout.to_string()));
    let (config, mut random) = (Config { layout, ..Config::new(&args.node, &home_id) }, [0; 16]);
    getrandom::fill(&mut random).ok().context("this machine has no source of randomness")?;
    let given = args.credential.as_ref().filter(|_| args.half == Some(Half::Home) && !args.dry_run);
    let range = args.pod_range.map(|range| ("network.podRange", range.to_string()));
    Ok(Order {
        credential: if let Some(file) = given { Some(load(file, &config).await?) } else { None },
        config,
        namespace: args.namespace.clone(),
        sides: [
            args.half != Some(Half::Remote),
            args.half != Some(Half::Home) && args.fleet.machines.is_none(),
        ],
        lacks_remote,
        fleet: args.fleet.machines,
        dry_run: args.dry_run,
        credential_only: args.credential_only,
        rotate: args.rotate,
        revoke_now: args.revoke_now,
        timeout: args.timeout,
        values: range.into_iter().chain(named).chain(args.dial_home.clone()).collect(),
        way: remote.map(|remote| (remote.cluster_entry(), remote.server().0)).unwrap_or_default(),
        server: args.remote_server.clone(),
        has_file: args.credential.is_some(),
        definitions: [
            helm::manifest("holdfast/crds/offloadpolicies.yaml")?,
            helm::manifest("holdfast/liqo.yaml")?,
        ],
        spare: (u128::from_le_bytes(random), new_pair()?),
    })
}

async fn load(file: &Path, config: &Config) -> Result<Credential> {
    let connection = Connection::open(Credentials::issued(file)).await?;
    let credential = connection.token().and_then(|token| Credential::new(connection.cluster_entry(), token));
    let mut credential = credential
        .with_context(|| format!("{} is not from `holdfast peer --half remote`", file.display()))?;
    let Config { node, home_id, .. } = config;
    ensure!(
        credential.claims.account == installed::agent_account(config),
        "{} is for another home or node; have the remote's owner run `holdfast peer {node} --half remote --home-id {home_id} --image IMAGE --credential FILE`",
        file.display()
    );
    // The parser's own error could quote the file.
    let whole: Value = serde_saphyr::from_str(&std::fs::read_to_string(file)?).unwrap_or_default();
    credential.link_key = LinkKey::carried(&whole);
    Ok(credential)
}

/// Ends as `holdfast doctor` would, if that still has a fault to tell of after `limit`.
async fn verify(home: &Connection, node: &str, limit: Duration) -> Result<()> {
    let started = Instant::now();
    loop {
        let checks = doctor::of_node(home, &*get(home, Kind::Node, &Key::global(node)).await?).await?;
        let graded = |grade| checks.iter().filter(move |it| it.result == grade);
        let faults: Vec<&str> = graded(Grade::Fail).map(|it| &*it.detail).collect();
        if faults.is_empty() {
            progress(&format!(
                "Checked the peering as `holdfast doctor` does: {} of {} checks are ok.",
                graded(Grade::Ok).count(),
                checks.len()
            ));
            graded(Grade::Warn).for_each(|it| progress(&format!("Warning: {}; {}.", it.detail, it.remedy)));
            return Ok(());
        }
        if started.elapsed() >= limit {
            progress(&format!(
                "The peering is installed, but {}. `holdfast doctor` tells the remedy.",
                faults.join("; ")
            ));
            return Err(UNWELL.into());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
