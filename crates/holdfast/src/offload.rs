//! `holdfast offload` and `unoffload`: a namespace's OffloadPolicy.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use holdfast_core::api::{Json, Resources, Verb, parse_duration};
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::config::{OnPartition, flags};
use holdfast_core::model::HOME;
use holdfast_core::ops::offload::{Offloading, faults, withdraw};
use holdfast_runtime::plans::{BRIEFLY, execute};
use serde_json::{Value, json};

use crate::clusters::{Clusters, Home};
use crate::output;

#[derive(clap::Args)]
struct Namespace {
    /// The namespace. The word `namespace` or `ns` may stand before it
    #[arg(value_name = "NAMESPACE", value_parser = flags::namespace, num_args = 1..=2, required = true)]
    words: Vec<String>,
}

impl Namespace {
    fn name(&self) -> Result<&str> {
        match &self.words[..] {
            [name] => Ok(name),
            [kind, name] if kind == "namespace" || kind == "ns" => Ok(name),
            _ => bail!("give one namespace; run the command once for each"),
        }
    }
}

/// The flags that `--clear` takes, and their fields.
const CLEARABLE: [(&str, &str); 9] = [
    ("order", "order"),
    ("wait-for-room", "waitForRoom"),
    ("limit", "limits"),
    ("drift-back", "driftBack"),
    ("nodes", "nodes"),
    ("node-selector", "nodeSelector"),
    ("remote-namespace", "remoteNamespace"),
    ("on-partition", "onPartition"),
    ("partition-readiness", "partitionReadiness"),
];

fn parse_wait(text: &str) -> Result<(String, String), String> {
    let (place, wait) = text
        .trim()
        .split_once('=')
        .ok_or_else(|| format!("{text:?} gives no place a time; write it like cloud=5m"))?;
    parse_duration(wait).and(parse_node_name(place)).map(|place| (place, wait.into()))
}

fn parse_limit(text: &str) -> Result<(String, Value), String> {
    let parts = text.trim().split_once(':').filter(|(node, _)| *node != HOME);
    let (node, most) = parts.ok_or_else(|| {
        format!("{text:?} gives no virtual node a limit; write it like edge:cpu=8,memory=32Gi")
    })?;
    Ok((parse_node_name(node)?, most.parse::<Resources>()?.json()))
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Pods {
    Local,
    Remote,
    Both,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespace: Namespace,
    /// Where new pods may run [default: remote]
    #[arg(long, value_name = "WHERE", ignore_case = true)]
    pods: Option<Pods>,
    /// The places to try, first to last, as in `home,edge,cloud`
    #[arg(long, value_name = "PLACES", value_delimiter = ',', value_parser = |text: &str| parse_node_name(text.trim()), conflicts_with = "pods")]
    order: Vec<String>,
    /// How long a place's autoscaler has to make room before the next place is tried [default: no time]
    #[arg(long, value_name = "PLACE=DURATION", value_delimiter = ',', value_parser = parse_wait)]
    wait_for_room: Vec<(String, String)>,
    /// What the namespace's pods may request on a virtual node together, as in `edge:cpu=8,nvidia.com/gpu=2`
    #[arg(long, value_name = "NODE:RESOURCES", value_parser = parse_limit)]
    limit: Vec<(String, Value)>,
    /// Evict replicas, one at a time, once home has had room for them for this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| parse_duration(text.trim()).map(|_| text.trim().to_owned()))]
    drift_back: Option<String>,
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
    /// Remove what these flags have set before
    #[arg(long, value_name = "FLAGS", value_delimiter = ',', value_parser = CLEARABLE.map(|(flag, _)| flag))]
    clear: Vec<String>,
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
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    home: Home,
}

pub async fn offload(args: Args) -> Result<()> {
    let selector: Value = args.node_selector.iter().cloned().collect();
    let repeated = args.order.iter().enumerate().find(|(index, place)| args.order[..*index].contains(place));
    if let Some((_, place)) = repeated {
        bail!("--order names {place} twice; name each place once");
    }
    let given = json!({
        "driftBack": args.drift_back,
        "order": (!args.order.is_empty()).then_some(&args.order),
        "waitForRoom": (!args.wait_for_room.is_empty()).then(|| args.wait_for_room.iter().cloned().collect::<Value>()),
        "limits": (!args.limit.is_empty()).then(|| args.limit.iter().cloned().collect::<Value>()),
        "pods": args.pods.map(|pods| format!("{pods:?}")),
        "nodes": (!args.nodes.is_empty()).then_some(&args.nodes),
        "nodeSelector": (!args.node_selector.is_empty()).then_some(selector),
        "remoteNamespace": args.remote_namespace,
        "onPartition": args.on_partition,
        "partitionReadiness": args.partition_readiness,
    });
    let cleared = CLEARABLE
        .into_iter()
        .filter(|(flag, _)| args.clear.iter().any(|it| it == flag))
        .map(|(_, field)| field)
        .collect();
    let order = Offloading {
        namespace: args.namespace.name()?.into(),
        given,
        cleared,
        nodes: args.nodes,
        lends: args.lend,
    };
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
        _ => ("at home, or on a remote once home is full", Vec::new()),
    };
    let places: Vec<&str> = spec["order"].items().iter().map(Json::text).collect();
    let place = if places.len() > 1 {
        format!("in the first of {} that has room", places.join(", "))
    } else {
        place.into()
    };
    output::section("The policy is stored, and new pods wait, since no node takes them:", &faults);
    ensure!(faults.is_empty(), output::UNWELL);
    let running = match spec["driftBack"]
        .as_str()
        .filter(|_| spec["pods"] == "Both" && places.first().is_none_or(|first| *first == HOME))
    {
        Some(after) => format!("Replicas drift back once home has had room for {after}."),
        None => "Running ones stay where they are; `kubectl rollout restart` moves them.".into(),
    };
    output::line(&format!("New pods of namespace {} run {place}. {running}", order.namespace));
    Ok(())
}

pub async fn unoffload(args: Withdrawal) -> Result<()> {
    let (home, name) = (args.home.open().await?, args.namespace.name()?);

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
