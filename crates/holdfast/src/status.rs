//! `holdfast status`.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::try_join_all;
use holdfast_core::api::{Json, Kind, Query, Timestamp, condition_of, holds, marks, name_of, quantity};
use holdfast_core::config::flags;
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::model::HomePod;
use holdfast_core::model::fleet::Summary;
use holdfast_core::model::report::{POD_STATES, Place, PoolUse, Report, count_states};
use holdfast_core::ops::checkup::{Check, Grade, network};
use holdfast_runtime::Connection;
use holdfast_runtime::preflight::explain;
use serde::Serialize;
use serde_json::{Value, json};

use crate::clusters::{Home, list};
use crate::doctor::findings::{Findings, of_half_made, peerings};
use crate::output;
use crate::output::{Output, UNWELL, time_left};

const MOST_WAITING: usize = 20;
const GIB: f64 = (1 << 30) as f64;

#[derive(clap::Args)]
pub struct Args {
    /// Only these virtual nodes [default: all]
    #[arg(value_name = "NODE", value_parser = parse_node_name)]
    nodes: Vec<String>,
    /// Count only the pods of this namespace
    #[arg(long, short, value_parser = flags::namespace)]
    namespace: Option<String>,
    /// Count the pods of all namespaces, as without --namespace
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    home: Home,
}

/// Programs read these fields. Null means not known.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    node: String,
    ready: bool,
    unpeering: Option<String>,
    link: &'static str,
    leader: Option<String>,
    remote: Value,
    capacity: Value,
    pools: Vec<PoolUse>,
    pods: BTreeMap<String, usize>,
    twins: Option<usize>,
    orphans: Option<usize>,
    brake: bool,
    token_expiry: Option<Value>,
    credential_expiry: Option<Value>,
    version: Option<String>,
    /// As the Node last showed them, if the remote is a fleet.
    machines: Option<Summary>,
    /// Nothing for a Node with no gateways and relays.
    network: Option<network::Summary>,
    /// What is wrong and its remedy, a line for each fault.
    problem: Option<String>,
    /// Why the agent's own figures are missing.
    caveat: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let home = args.home.open().await?;
    let (now, _) = home.clocks().await.map_err(|failure| explain(&home, &failure))?;
    let (nodes, half_made) = peerings(&home, None, &args.nodes).await?;
    let namespace = args.namespace.as_deref().unwrap_or("");
    let mut all = try_join_all(nodes.iter().map(|node| gather(&home, node, namespace))).await?;
    for node in half_made {
        let problem = problem(of_half_made(&home, &node).await?.iter());
        all.push(Status { node, link: "unknown", problem, ..Status::default() });
    }
    let waiting = waiting(&home, namespace, &args.nodes).await?;
    args.output.print(&json!({"items": all, "waiting": waiting}), || {
        print(&all, now, args.output.is_wide());
        print_waiting(&waiting);
    })?;
    if all.iter().any(|status| status.problem.is_some()) { Err(UNWELL.into()) } else { Ok(()) }
}

/// A pod that has no node, and what each place has said of it.
#[derive(Serialize)]
struct Waiting {
    pod: String,
    places: Vec<Place>,
}

async fn waiting(home: &Connection, namespace: &str, nodes: &[String]) -> Result<Vec<Waiting>> {
    let unbound = list(home, Kind::Pod, namespace, Query::on_node(&"".into())).await?;
    let pods = unbound.iter().map(HomePod::read).filter(|pod| !pod.phase.is_final());
    let all = pods.map(|pod| Waiting { pod: pod.meta.key.to_string(), places: Place::all(&pod) });
    Ok(all
        .filter(|it| it.places.iter().any(|said| nodes.is_empty() || nodes.contains(&said.place)))
        .collect())
}

fn print_waiting(all: &[Waiting]) {
    let line = |Waiting { pod, places }: &Waiting| {
        let said: Vec<String> = places.iter().map(|it| format!("{} {}", it.place, it.reason)).collect();
        format!("{pod}: {}", said.join(", "))
    };
    let more = (all.len() > MOST_WAITING)
        .then(|| format!("and {} more; -o json lists all", all.len() - MOST_WAITING));
    let lines: Vec<String> = all.iter().take(MOST_WAITING).map(line).chain(more).collect();
    output::section("Waiting for a place (`holdfast explain POD` says more):", &lines);
}

fn problem<'a>(checks: impl Iterator<Item = &'a Check>) -> Option<String> {
    let faults = checks.filter(|check| check.result != Grade::Ok);
    let lines: Vec<String> = faults.map(|check| format!("{}; {}", check.detail, check.remedy)).collect();
    Some(lines.join("\n")).filter(|lines| !lines.is_empty())
}

async fn gather(home: &Connection, node: &Value, namespace: &str) -> Result<Status> {
    let name = name_of(node);
    let mut found = Findings::gather(home, node, namespace).await?;
    // With the link down, the agent's checks would only run out of time.
    let is_linked = holds(node, marks::REMOTE_REACHABLE);
    let told = if is_linked { found.ask_agent(home, node).await } else { Vec::new() };
    let leader = found.leader.as_deref();
    let answer = if leader.is_some() { home.ask_agent(name, "report").await.map(Some) } else { Ok(None) };
    let caveat = answer.as_ref().err().map(|failure| format!("the agent did not answer: {failure}"));
    let report: Option<Report> = answer.ok().flatten().and_then(|answer| serde_json::from_value(answer).ok());
    // The agent's warnings are advice, which is for `doctor`.
    let faults = told.iter().filter(|check| check.result == Grade::Fail);
    let annotations = &node["metadata"]["annotations"];
    let (known, moment) =
        (report.clone().unwrap_or_default(), |seconds: i64| Timestamp(seconds.saturating_mul(1000)).json());
    Ok(Status {
        node: name.into(),
        ready: holds(node, "Ready"),
        unpeering: annotations[marks::UNPEERING].as_str().map(Into::into),
        link: match leader.map(|_| condition_of(node, marks::REMOTE_REACHABLE)["status"].text()) {
            Some("True") => "up",
            Some("False") => "down",
            _ => "unknown",
        },
        leader: leader.map(|address| match address.split_once('/').zip(address.rsplit_once(':')) {
            Some(((ip, _), (_, port))) if ip.contains(':') => format!("[{ip}]:{port}"),
            Some(((ip, _), (_, port))) => format!("{ip}:{port}"),
            None => address.into(),
        }),
        remote: annotations[marks::REMOTE_ID].clone(),
        capacity: node["status"]["allocatable"].clone(),
        pods: count_states(found.pods.iter()),
        pools: known.pools,
        twins: known.twins,
        orphans: known.orphans,
        brake: holds(node, marks::ORPHANS_HELD),
        token_expiry: known.token_expiry.map(moment),
        credential_expiry: known.credential_expiry.map(moment),
        version: report.map(|report| report.version),
        machines: Summary::of(node),
        network: crate::doctor::network::summary(home, node).await,
        problem: problem(found.checks.iter().chain(faults)),
        caveat,
    })
}

fn print(all: &[Status], now: Timestamp, wide: bool) {
    if all.is_empty() {
        return output::progress("No virtual nodes found; `holdfast peer` makes one.");
    }
    let header = [
        "NODE",
        "STATUS",
        "LINK",
        "LEADER",
        "CPU",
        "MEMORY",
        "PODS",
        "ORPHANS",
        "BRAKE",
        "TOKENS",
        "CREDENTIAL",
        "TWINS",
        "VERSION",
        "REMOTE",
    ];
    output::table(&header[..if wide { 14 } else { 11 }], all.iter().map(|status| row(status, now)));
    let fleets = all.iter().filter_map(|status| {
        let Summary { machines, warm, hourly_cost, unpriced, by_namespace, .. } = status.machines.as_ref()?;
        let unpriced =
            if *unpriced > 0 { format!(", besides {unpriced} with no price") } else { String::new() };
        let spent: String = by_namespace.iter().map(|(name, cost)| format!("; {name} {cost:.4}")).collect();
        let node = &status.node;
        Some(format!(
            "{node}: {machines}, of which {warm} warm, at {hourly_cost:.4} an hour{unpriced}{spent}"
        ))
    });
    let pools =
        all.iter().flat_map(|status| &status.pools).map(|PoolUse { node, nodes, used, room, .. }| {
            format!("{node}: {nodes} nodes; used {}; room {}", amounts(used), amounts(room))
        });
    output::section("Pools:", &pools.collect::<Vec<_>>());
    output::section("Machines:", &fleets.collect::<Vec<_>>());
    let paths = all
        .iter()
        .filter_map(|status| Some(format!("{}: {}", status.node, describe(status.network.as_ref()?))));
    output::section("Pod network:", &paths.collect::<Vec<_>>());
    let notes = all.iter().flat_map(|status| {
        let notes = status.problem.iter().chain(&status.caveat).flat_map(|note| note.lines());
        notes.map(move |note| format!("{}: {note}", status.node))
    });
    output::section("Notes:", &notes.collect::<Vec<_>>());
}

/// The CPUs, the memory and the extended resources of a list.
fn amounts(list: &Value) -> String {
    let usual = [("cpu", "", 1.0), ("memory", "Gi", GIB)]
        .map(|(name, suffix, unit)| format!("{name} {}{suffix}", amount(list, name, unit).unwrap_or(0.0)));
    let extended = list.entries().filter(|(name, _)| name.contains('/'));
    let extended = extended.map(|(name, count)| format!("{name} {}", count.text()));
    usual.into_iter().chain(extended).collect::<Vec<_>>().join(", ")
}

/// To one decimal place.
fn amount(list: &Value, resource: &str, unit: f64) -> Option<f64> {
    quantity::parse(list[resource].text())
        .map(|thousandths| (thousandths as f64 / unit / 100.0).round() / 10.0)
}

fn describe(network: &network::Summary) -> String {
    let network::Summary { gateways, answered, connections, .. } = network;
    let way = match (network.path, network.round_trip_seconds) {
        _ if *answered == 0 => return format!("none of {gateways} gateways could be asked"),
        (Some(path), Some(seconds)) => format!("path {}, round trip {:.1} ms", path.name(), seconds * 1e3),
        _ => "no path".into(),
    };
    let [sent, received] = [network.sent_bytes, network.received_bytes].map(|bytes| bytes as f64 / 1e6);
    format!(
        "{way}; {connections} connections, {sent:.1} MB sent and {received:.1} MB received by {answered} of {gateways} gateways"
    )
}

fn row(status: &Status, now: Timestamp) -> Vec<String> {
    let or_dash = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
    let left = |moment: &Option<Value>| time_left(moment.as_ref().and_then(Timestamp::parse), now);
    let amount = |resource, unit| amount(&status.capacity, resource, unit);
    let counts = POD_STATES.iter().filter_map(|state| {
        status.pods.get(*state).filter(|count| **count > 0).map(|count| format!("{count} {state}"))
    });
    let readiness = if status.ready { "Ready" } else { "NotReady" };
    vec![
        status.node.clone(),
        status.unpeering.as_ref().map_or(readiness.into(), |mode| format!("Unpeering:{mode}")),
        status.link.into(),
        or_dash(status.leader.clone()),
        or_dash(amount("cpu", 1.0).map(|cores| cores.to_string())),
        or_dash(amount("memory", GIB).map(|size| format!("{size}Gi"))),
        or_dash(Some(counts.collect::<Vec<_>>().join(", "))),
        or_dash(status.orphans.map(|count| count.to_string())),
        if status.brake { "on" } else { "off" }.into(),
        left(&status.token_expiry),
        left(&status.credential_expiry),
        or_dash(status.twins.map(|count| count.to_string())),
        or_dash(status.version.clone()),
        or_dash(status.remote.as_str().map(Into::into)),
    ]
}
