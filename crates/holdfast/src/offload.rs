//! `holdfast offload` and `unoffload`: a namespace's OffloadPolicy.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, Verb, parse_duration};
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::config::{OnPartition, flags};
use holdfast_core::ops::offload::{Offloading, faults, withdraw};
use holdfast_runtime::plans::{BRIEFLY, execute};
use serde_json::{Value, json};

use crate::clusters::{Clusters, Home};
use crate::output;

#[derive(clap::Subcommand)]
pub enum Offload {
    /// Set a namespace's policy. What is not given stays as it was
    #[command(visible_alias = "ns")]
    Namespace(Args),
}

#[derive(clap::Subcommand)]
pub enum Unoffload {
    /// Remove a namespace's policy
    #[command(visible_alias = "ns")]
    Namespace(Withdrawal),
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Pods {
    Local,
    Remote,
    Both,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = flags::namespace)]
    namespace: String,
    /// Where new pods may run [default: remote]
    #[arg(long, value_name = "WHERE", ignore_case = true)]
    pods: Option<Pods>,
    /// The virtual nodes that may take them [default: all]
    #[arg(long, value_name = "NODES", value_delimiter = ',', value_parser = parse_node_name)]
    nodes: Vec<String>,
    /// Labels that those nodes must have
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = flags::label)]
    node_selector: Vec<(String, String)>,
    /// The namespace of new twins [default: by the agent's layout]
    #[arg(long, value_name = "NAME", value_parser = flags::namespace)]
    remote_namespace: Option<String>,
    /// As the remote's owner, let the agent use that namespace, and make it if need be
    #[arg(long, requires = "remote_namespace", conflicts_with = "dry_run")]
    lend: bool,
    /// `hold`, or `failover:DURATION` [default: the agent's]
    #[arg(long, value_name = "POLICY", value_parser = |text: &str| text.parse::<OnPartition>().map(|_| text.trim().to_owned()))]
    on_partition: Option<String>,
    /// The pods' readiness while the link is down [default: the agent's]
    #[arg(long, value_name = "CHOICE", value_parser = ["unready", "last-known"])]
    partition_readiness: Option<String>,
    /// Print the policy as YAML, and contact no cluster
    #[arg(long)]
    dry_run: bool,
    /// How long to wait until new pods follow the policy; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    clusters: Clusters,
}

#[derive(clap::Args)]
pub struct Withdrawal {
    #[arg(value_parser = flags::namespace)]
    namespace: String,
    #[command(flatten)]
    home: Home,
}

pub async fn offload(args: Args) -> Result<()> {
    let selector: Value = args.node_selector.iter().cloned().collect();
    let given = json!({
        "pods": args.pods.map(|pods| format!("{pods:?}")),
        "nodes": (!args.nodes.is_empty()).then_some(&args.nodes),
        "nodeSelector": (!args.node_selector.is_empty()).then_some(selector),
        "remoteNamespace": args.remote_namespace,
        "onPartition": args.on_partition,
        "partitionReadiness": args.partition_readiness,
    });
    let order = Offloading { namespace: args.namespace, given, nodes: args.nodes, lends: args.lend };
    if args.dry_run
        && let Verb::Create(policy) = order.create().verb
    {
        output::raw(&serde_saphyr::to_string(&policy)?);
        return Ok(());
    }
    let clusters =
        if args.lend { args.clusters.open().await?.into() } else { vec![args.clusters.home.open().await?] };

    let spec = execute(&clusters, BRIEFLY, |seen| order.store(seen)).await?;
    if !args.timeout.is_zero() {
        let remedy = "the policy is stored. Check that the agent runs with its webhook, and that its `namespaces` allow this one";
        execute(&clusters, (args.timeout, remedy), |seen| order.await_effect(seen, &spec)).await?;
    }
    let (place, faults) = match spec["pods"].text() {
        "Remote" => ("on the remote", execute(&clusters, BRIEFLY, |seen| faults(seen, &spec)).await?),
        "Local" => ("at home", Vec::new()),
        _ => ("at home or on the remote", Vec::new()),
    };
    output::section("The policy is stored, and new pods wait, since no node takes them:", &faults);
    ensure!(faults.is_empty(), output::UNWELL);
    output::line(&format!(
        "New pods of namespace {} run {place}. Running ones stay where they are; `kubectl rollout restart` moves them.",
        order.namespace
    ));
    Ok(())
}

pub async fn unoffload(args: Withdrawal) -> Result<()> {
    let (home, name) = (args.home.open().await?, &*args.namespace);

    if execute(&[home], BRIEFLY, |seen| withdraw(seen, name)).await? {
        output::line(&format!(
            "Namespace {name} has a NamespaceOffloading, which an agent with the Liqo switch follows; delete that too."
        ));
    }
    output::line(&format!(
        "Namespace {name} has no policy now. Its running pods stay where they are; `kubectl rollout restart` moves them."
    ));
    Ok(())
}
