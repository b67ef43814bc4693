//! `holdfast offload` and `unoffload`: a namespace's OffloadPolicy.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use holdfast_core::Config;
use holdfast_core::admission::steering;
use holdfast_core::api::{Json, Key, Kind, Meta, Patch, Query, Request, Side, Verb, marks, parse_duration};
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::config::{OnPartition, flags};
use holdfast_core::model::{OffloadPolicy, Owner, Whereabouts, liqo};
use holdfast_core::naming::installed;
use holdfast_core::ops::checkup::{Grade, health};
use holdfast_core::ops::peering;
use holdfast_runtime::Connection;
use holdfast_runtime::preflight::explain;
use serde_json::{Value, json};

use crate::clusters::{Clusters, Home, ask, get, identify, list, name_of, virtual_nodes};
use crate::output;
use crate::waiting::until;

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

impl Args {
    fn spec(&self, mut spec: Value) -> Value {
        let selector: Value = self.node_selector.iter().cloned().collect();
        let given = json!({
            "pods": self.pods.or(spec.is_null().then_some(Pods::Remote)).map(|pods| format!("{pods:?}")),
            "nodes": (!self.nodes.is_empty()).then_some(&self.nodes),
            "nodeSelector": (!self.node_selector.is_empty()).then_some(selector),
            "remoteNamespace": self.remote_namespace,
            "onPartition": self.on_partition,
            "partitionReadiness": self.partition_readiness,
        });
        given
            .entries()
            .filter(|(_, value)| !value.is_null())
            .for_each(|(field, value)| spec.set(field, value.clone()));
        spec
    }
}

async fn defines(home: &Connection, kind: Kind) -> Result<bool> {
    match home.document(&format!("/apis/{}", kind.api_version())).await {
        Ok(_) => Ok(true),
        Err(failure) if failure.is_unserved() => Ok(false),
        Err(failure) => Err(explain(home, &failure)),
    }
}

/// Null if the namespace has none, or home has no such kind.
async fn find(home: &Connection, kind: Kind, key: &Key) -> Result<Value> {
    Ok(if defines(home, kind).await? { Value::clone(&*get(home, kind, key).await?) } else { Value::Null })
}

async fn require_namespace(home: &Connection, name: &str) -> Result<Value> {
    let namespace = get(home, Kind::Namespace, &Key::global(name)).await?;
    ensure!(!namespace.is_null(), "home has no namespace {name}; `kubectl create namespace {name}` makes it");
    Ok(Value::clone(&namespace))
}

fn steering_labels(namespace: &Value) -> impl Iterator<Item = (&String, &Value)> {
    namespace["metadata"]["labels"].entries().filter(|(key, _)| key.starts_with(marks::STEERED))
}

pub async fn offload(args: Args) -> Result<()> {
    let (name, key) = (&args.namespace, Key::new(&*args.namespace, OffloadPolicy::NAME));
    let create = Request::create(
        Side::Home,
        Kind::OffloadPolicy,
        &key,
        json!({"metadata": {"namespace": name}, "spec": args.spec(Value::Null)}),
    );
    if args.dry_run
        && let Verb::Create(policy) = &create.verb
    {
        output::raw(&serde_saphyr::to_string(policy)?);
        return Ok(());
    }
    let home = args.clusters.home.open().await?;
    require_namespace(&home, name).await?;
    let nodes = virtual_nodes(&home, &args.nodes).await?;
    ensure!(!nodes.is_empty(), "home has no virtual node; `holdfast peer` makes one");
    ensure!(
        defines(&home, Kind::OffloadPolicy).await?,
        "home does not define OffloadPolicy; `holdfast peer` installs it"
    );
    let earlier = get(&home, Kind::OffloadPolicy, &key).await?;
    let spec = args.spec(earlier["spec"].clone());
    let takers = takers(&spec, virtual_nodes(&home, &[]).await?)?;
    if args.lend {
        lend(&args, &home, &nodes).await?;
    }
    if earlier.is_null() {
        ask(&home, &create).await?;
    } else if let Some(change) = holdfast_core::api::merge_diff(&earlier["spec"], &spec) {
        ask(
            &home,
            &Request::patch(
                Side::Home,
                Kind::OffloadPolicy,
                &Meta::read(&earlier),
                Patch::Merge,
                json!({"spec": change}),
            ),
        )
        .await?;
    }
    let pods = spec["pods"].text().to_lowercase();
    if !args.timeout.is_zero() {
        let remedy = "the policy is stored. Check that the agent runs with its webhook, and that its `namespaces` allow this one";
        until(args.timeout, remedy, async || awaited(&home, name, &pods, &takers).await).await?;
    }
    if pods == "remote" {
        require_open(&home, &takers).await?;
    }
    let place = match pods.as_str() {
        "remote" => "on the remote",
        "local" => "at home",
        _ => "at home or on the remote",
    };
    output::line(&format!(
        "New pods of namespace {name} run {place}. Running ones stay where they are; `kubectl rollout restart` moves them."
    ));
    Ok(())
}

/// The virtual Nodes that the policy steers to. With none, its pods would never be scheduled there.
fn takers(spec: &Value, mut nodes: Vec<Value>) -> Result<Vec<Value>> {
    let Some(policy) =
        OffloadPolicy::read(&json!({"spec": spec})).filter(|policy| policy.pods != Whereabouts::Local)
    else {
        return Ok(Vec::new());
    };
    nodes.retain(|node| policy.admits(node));
    let asked = ["nodes", "nodeSelector"].into_iter().filter(|field| !spec[field].is_null());
    ensure!(
        !nodes.is_empty(),
        "no virtual node matches {}, so nothing is changed; see `kubectl get nodes -l {} --show-labels`, and the chart's nodeLabels",
        asked.map(|field| format!("{field} {}", spec[field])).collect::<Vec<_>>().join(" and "),
        marks::NODE
    );
    Ok(nodes)
}

/// Goes on if one of the Nodes takes new pods.
async fn require_open(home: &Connection, nodes: &[Value]) -> Result<()> {
    let mut faults = Vec::new();
    for node in nodes {
        let mut check = health::scheduling(node, &[]);
        if check.result != Grade::Ok {
            check = health::scheduling(
                node,
                &list(home, Kind::Pod, "", Query::on_node(&name_of(node).into())).await?,
            );
        }
        if check.result == Grade::Ok {
            return Ok(());
        }
        faults.push(format!("{}: {}; {}", name_of(node), check.detail, check.remedy));
    }
    output::section("The policy is stored, and new pods wait, since no node takes them:", &faults);
    Err(output::UNWELL.into())
}

async fn awaited(home: &Connection, name: &str, pods: &str, nodes: &[Value]) -> Result<Option<String>> {
    let namespace = require_namespace(home, name).await?;
    let has_it = |node: &Value| namespace["metadata"]["labels"][steering::label_key(name_of(node))] == pods;
    if pods != "local" && !nodes.is_empty() && !nodes.iter().any(has_it) {
        return Ok(Some("the agent of one of those nodes to take the policy up".into()));
    }
    let labels: Vec<&Value> = steering_labels(&namespace).map(|(_, value)| value).collect();
    if pods == "local" || !labels.iter().any(|label| *label == pods) {
        return Ok((pods != "local" || !labels.is_empty()).then(|| "an agent to take the policy up".into()));
    }
    let is_steered = match home.rehearse(&steering::probe(name), None).await {
        Ok(pod) => !pod["spec"]["tolerations"].item("key", marks::NODE).is_null(),
        // A quota or another policy may refuse the probe, which says nothing of ours.
        Err(failure) => !failure.to_string().contains("no holdfast agent"),
    };
    Ok((!is_steered).then(|| "the API server to reach the agent's webhook".into()))
}

async fn lend(args: &Args, home: &Connection, nodes: &[Value]) -> Result<()> {
    let (remote, name) =
        (args.clusters.remote().await?, args.remote_namespace.as_deref().unwrap_or_default());
    let remote_id = identify(&remote).await?;
    let there: Vec<&Value> =
        nodes.iter().filter(|node| node["metadata"]["annotations"][marks::REMOTE_ID] == remote_id).collect();
    let [node] = there[..] else {
        bail!(
            "{} virtual nodes lead to that remote; check --remote-kubeconfig, and name one with --nodes",
            there.len()
        )
    };
    let config =
        Config { confined: Some("baseline".into()), ..Config::new(name_of(node), &identify(home).await?) };
    let mut namespace = get(&remote, Kind::Namespace, &Key::global(name)).await?;
    if namespace.is_null() {
        namespace =
            ask(&remote, &Request::create(Side::Remote, Kind::Namespace, &Key::global(name), json!({})))
                .await?;
    }
    match Owner::read(&namespace) {
        Some(owner) if owner.is(&config) && *owner.home.namespace == args.namespace => {}
        Some(owner) => bail!(
            "remote namespace {name} is in use for namespace {} of node {}; choose another",
            owner.home.namespace,
            owner.node
        ),
        None => {
            let lent = ask(&remote, &peering::lend(&config, &args.namespace, &namespace)).await?;
            let level = lent["metadata"]["labels"][installed::POD_SECURITY].text();
            output::progress(&format!(
                "The agent may now read and write all of remote namespace {name}, whose Pod Security level is {level}."
            ));
        }
    }
    Ok(())
}

pub async fn unoffload(args: Withdrawal) -> Result<()> {
    let (home, name) = (args.home.open().await?, &*args.namespace);
    let namespace = require_namespace(&home, name).await?;
    let policy = find(&home, Kind::OffloadPolicy, &Key::new(name, OffloadPolicy::NAME)).await?;
    if let Some(request) = peering::withdraw(name, &policy) {
        ask(&home, &request).await?;
    }
    // An agent would do this too, but with none running the namespace would refuse pods for ever.
    let remedy = "remove its labels that begin with offloading.holdfast.dev/";
    let is_liqos = find(&home, Kind::NamespaceOffloading, &Key::new(name, liqo::POLICY_NAME))
        .await
        .is_ok_and(|policy| !policy.is_null());
    if is_liqos {
        output::line(&format!(
            "Namespace {name} has a NamespaceOffloading, which an agent with the Liqo switch follows; delete that too."
        ));
    } else if steering_labels(&namespace).next().is_some() {
        until(Duration::from_secs(30), remedy, async || {
            let namespace = require_namespace(&home, name).await?;
            let labels: Value =
                steering_labels(&namespace).map(|(key, _)| (key.clone(), Value::Null)).collect();
            let patch = json!({"metadata": {"labels": labels}});
            let outcome = home
                .ask(&Request::patch(
                    Side::Home,
                    Kind::Namespace,
                    &Meta::read(&namespace),
                    Patch::Merge,
                    patch,
                ))
                .await;
            Ok(outcome.err().map(|failure| format!("the namespace's labels to come off: {failure}")))
        })
        .await?;
    }
    output::line(&format!(
        "Namespace {name} has no policy now. Its running pods stay where they are; `kubectl rollout restart` moves them."
    ));
    Ok(())
}
