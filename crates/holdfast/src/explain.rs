//! `holdfast explain`.

mod connection;

use anyhow::{Result, bail};
use holdfast_core::api::{Json, Key, Kind, Query, condition_of};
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
    /// The home pod
    #[arg(value_parser = |text: &str| flags::name(text.strip_prefix("pod/").unwrap_or(text)))]
    pod: String,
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

pub async fn run(args: Args) -> Result<()> {
    let (home, name) = (args.home.open().await?, &args.pod);
    let namespace =
        if args.all_namespaces { String::new() } else { args.namespace.unwrap_or(home.namespace()) };
    let told = match &list(&home, Kind::Pod, &namespace, Query::named(&name.as_str().into())).await?[..] {
        [pod] if let Some(target) = &args.to => {
            let found = connection::explain(&home, pod, target).await?;
            return args.output.print(&found, || connection::print(&found));
        }
        [pod] => explain(&home, pod).await?,
        [] if args.all_namespaces => {
            bail!("no namespace has a pod named {name}; `holdfast orphans` lists twins that have none")
        }
        [] => bail!("namespace {namespace} has no pod named {name}; choose another with -n, or pass -A"),
        several => {
            let namespaces: Vec<&str> =
                several.iter().map(|pod| pod["metadata"]["namespace"].text()).collect();
            let namespaces = namespaces.join(", ");
            bail!("several namespaces have a pod named {name}; pass -n with one of: {namespaces}")
        }
    };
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
