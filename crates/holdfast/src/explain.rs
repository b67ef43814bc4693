//! `holdfast explain`.

mod connection;

use anyhow::{Context, Result, bail};
use holdfast_core::api::{Json, Key, Kind, Query, condition_of, holds, is_terminating, name_of, selects};
use holdfast_core::config::flags;
use holdfast_core::model::HomePod;
use holdfast_core::model::report::Explanation;
use holdfast_core::naming::{is_virtual, pools};
use holdfast_core::network::inquiry::Target;
use holdfast_runtime::Connection;
use serde_json::Value;

use crate::clusters::{Home, get, list};
use crate::output;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// The home pod, or one of a workload's, as in deployment/web
    #[arg(value_name = "POD", value_parser = subject)]
    pod: (Kind, String),
    /// Its namespace [default: the context's]
    #[arg(long, short, value_parser = flags::namespace)]
    namespace: Option<String>,
    /// Look for it in all namespaces
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Say instead what the NetworkPolicies make of a connection from it to this pod
    #[arg(long, value_name = "[NAMESPACE/]POD:PORT[/udp]")]
    to: Option<Target>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    home: Home,
}

fn subject(text: &str) -> Result<(Kind, String), String> {
    let (kind, name) = text.split_once('/').unwrap_or(("pod", text));
    let kind = match kind.to_lowercase().split('.').next().unwrap_or_default() {
        "po" | "pod" | "pods" => Kind::Pod,
        "deploy" | "deployment" | "deployments" => Kind::Deployment,
        "sts" | "statefulset" | "statefulsets" => Kind::StatefulSet,
        "rs" | "replicaset" | "replicasets" => Kind::ReplicaSet,
        "ds" | "daemonset" | "daemonsets" => Kind::DaemonSet,
        "job" | "jobs" => Kind::Job,
        _ => return Err("write a pod's name, or deployment/NAME or the like; -n gives the namespace".into()),
    };
    Ok((kind, flags::name(name)?))
}

/// The one that most needs explaining.
async fn pod_of(home: &Connection, workload: &Value) -> Result<Value> {
    let mut pods = list(home, Kind::Pod, workload["metadata"]["namespace"].text(), Query::default()).await?;
    pods.retain(|pod| selects(&workload["spec"]["selector"], &pod["metadata"]["labels"]));
    let count = pods.len();
    let pod = pods.into_iter().min_by_key(|pod| (is_terminating(pod), holds(pod, "Ready")));
    let pod = pod.with_context(|| format!("{} has no pod; its Events may say why", name_of(workload)))?;
    if count > 1 {
        output::progress(&format!("Of its {count} pods, this is {}.", name_of(&pod)));
    }
    Ok(pod)
}

pub async fn run(args: Args) -> Result<()> {
    let (home, (kind, name)) = (args.home.open().await?, &args.pod);
    let namespace =
        if args.all_namespaces { String::new() } else { args.namespace.unwrap_or(home.namespace()) };
    let (found, what) = (
        list(&home, *kind, &namespace, Query::named(&name.as_str().into())).await?,
        kind.name().to_lowercase(),
    );
    let pod = match &found[..] {
        [pod] if *kind == Kind::Pod => pod.clone(),
        [workload] => pod_of(&home, workload).await?,
        [] if args.all_namespaces => {
            bail!("no namespace has a {what} named {name}; `holdfast orphans` lists twins that have none")
        }
        [] => bail!("namespace {namespace} has no {what} named {name}; choose another with -n, or pass -A"),
        several => {
            let namespaces: Vec<&str> = several.iter().map(|it| it["metadata"]["namespace"].text()).collect();
            bail!(
                "several namespaces have a {what} named {name}; pass -n with one of: {}",
                namespaces.join(", ")
            )
        }
    };
    if let Some(target) = &args.to {
        let found = connection::explain(&home, &pod, target).await?;
        return args.output.print(&found, || connection::print(&found));
    }
    let told = explain(&home, &pod).await?;
    args.output.print(&told, || print(&told, args.output.is_wide()))
}

async fn explain(home: &Connection, object: &Value) -> Result<Explanation> {
    let (pod, node) = (HomePod::read(object), object["spec"]["nodeName"].text());
    let mut told = Explanation::of(&pod, node);
    let host = if node.is_empty() {
        Default::default()
    } else {
        get(home, Kind::Node, &Key::global(node)).await.unwrap_or_default()
    };
    let parent = pools::parent(&host);
    let (next, why) = if node.is_empty() {
        let verdict = condition_of(object, "PodScheduled")["message"].as_str();
        match told.places.is_empty() {
            true => ("wait for home's scheduler", verdict.unwrap_or("it has no node yet").into()),
            false => ("wait for room", "no place has taken it yet".into()),
        }
    } else if !host.is_null() && !is_virtual(&host) && parent.is_none() {
        ("nothing", "it is on a real node, so holdfast has no part in it".into())
    } else {
        match home.ask_agent(parent.unwrap_or(node), &format!("explain/{}", pod.meta.key)).await {
            Ok(answer) => return Ok(serde_json::from_value(answer)?),
            Err(failure) => (
                "not known",
                format!("the agent did not answer, so this is only what the pod records: {failure}"),
            ),
        }
    };
    told.next = next.into();
    told.why.push(why);
    Ok(told)
}

fn print(told: &Explanation, wide: bool) {
    let lost = (told.twins_lost > 0).then(|| format!("{} earlier twins", told.twins_lost));
    output::fields(&[
        ("Pod:", &told.pod),
        ("Node:", &told.node),
        ("State:", &format!("{} ({})", told.state, told.class)),
        ("Twin:", told.twin.as_deref().unwrap_or("none is recorded")),
        ("Twin UID:", told.twin_uid.as_deref().filter(|_| wide).unwrap_or_default()),
        ("Remote:", told.remote.as_deref().filter(|_| wide).unwrap_or_default()),
        ("Lost:", &lost.unwrap_or_default()),
        ("Next:", &told.next),
    ]);
    output::section("Why:", &told.why);
    let places = told.places.iter().map(|it| format!("{}: {}: {}", it.place, it.reason, it.message));
    output::section("Places:", &places.collect::<Vec<_>>());
    let known = told.known.iter().map(|(subject, state)| format!("{subject}: {state}"));
    output::section("Known:", &known.collect::<Vec<_>>());
}
