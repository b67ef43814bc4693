//! `holdfast unpeer`: shows the core's plan, asks, and drives the core that carries it out.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use holdfast_core::api::{Json, Key, Kind, Query, marks, parse_duration};
use holdfast_core::config::Layout;
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::model::{HOME, Mode, Token, Volume, stored_text};
use holdfast_core::naming::how_to_peer;
use holdfast_core::naming::installed::{self, agent_account};
use holdfast_core::ops::executor::Executor;
use holdfast_core::ops::moving::{Order, Subject, touching};
use holdfast_core::ops::peering;
use holdfast_core::ops::unpeer::{Unpeering, is_past_remote, may_have_copies};
use holdfast_core::{Agent, Config};
use holdfast_runtime::plans::{BRIEFLY, execute};
use holdfast_runtime::{Connection, Credentials, drive, questions};
use tempfile::NamedTempFile;

use crate::clusters::{Clusters, ask, get, identify, list};
use crate::doctor::findings::peerings;
use crate::{moving, output};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Choice {
    /// Move the pods home within their disruption budgets, then remove all but data and what others have made
    #[arg(long)]
    drain: bool,
    /// Disconnect, and leave the twins running and the Node in place for a later `peer`
    #[arg(long)]
    keep: bool,
    /// Give the running pods and their workloads to the remote
    #[arg(long)]
    handover: bool,
    /// The remote is gone for good: clean home, and list what may be left there
    #[arg(long)]
    abandon: bool,
}

#[derive(clap::Args)]
pub struct Args {
    /// The virtual node
    #[arg(value_parser = parse_node_name)]
    node: String,
    #[command(flatten)]
    mode: Choice,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Only print the plan
    #[arg(long)]
    dry_run: bool,
    /// Accept the loss of pods that the mode would otherwise spare; the plan names them
    #[arg(long)]
    force: bool,
    /// Drain with no way to the remote, although copies then stay there, Secrets among them
    #[arg(long, requires = "drain")]
    leave_copies: bool,
    /// Before the drain, move every claim that has its data on this node home
    #[arg(long, requires = "drain")]
    bring_data: bool,
    /// Stop after this long; another run goes on from there [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    clusters: Clusters,
}

pub async fn run(args: Args) -> Result<()> {
    let Choice { drain, keep, handover, abandon } = args.mode;
    let chosen = Mode::ALL.into_iter().zip([drain, keep, handover, abandon]).find(|(_, chosen)| *chosen);
    let (mode, _) = chosen.ok_or(anyhow!("choose a mode"))?;
    let (home, node) = (args.clusters.home.open().await?, &args.node);
    let (found, mut yes) = (get(&home, Kind::Node, &Key::global(node.as_str())).await?, args.yes);
    let given = if abandon { None } else { args.clusters.remote_if_given().await? };
    let needs_way = drain && given.is_none() && !args.leave_copies && may_have_copies(&found);
    let borrowed = if needs_way { agents_way(&home, node, &Layout::of(&found)).await? } else { None };
    let remote = given.or(borrowed.as_ref().map(|(remote, _)| remote.clone()));
    let order =
        Unpeering { node: node.as_str().into(), mode, force: args.force, has_remote: remote.is_some() };
    if found.is_null() && !keep && is_half_made(&home, remote.as_deref(), &order.node).await? {
        ensure!(!handover || remote.is_some(), "a handover writes to the remote; pass --remote-kubeconfig");
        output::line(&format!(
            "The peering of {node} was installed, and its Node never came up. This removes what was installed."
        ));
        if args.dry_run {
            return Ok(());
        }
        output::confirm(std::mem::replace(&mut yes, true))?;
        let remote_id = if let Some(remote) = &remote { Some(identify(remote).await?) } else { None };
        ask(&home, &order.placeholder(remote_id.as_deref())).await?;
    }
    if !found.is_null() {
        end_moves(&home, &args).await?;
    }
    if drain && !found.is_null() {
        offer_to_bring_data(&home, &args).await?;
    }
    let layout = Layout::of(&found);
    let mut identity = Config { layout, ..Config::new(node, &identify(&home).await?) };
    let token = remote.as_ref().and_then(|remote| Token::read(&remote.token()?));
    // A stand-in makes no namespace, so the level is of no account.
    identity.confined = token
        .filter(|token| token.account == agent_account(&identity) && !identity.is_single())
        .map(|_| "restricted".into());

    let connections: Vec<_> = [home.clone()].into_iter().chain(remote.clone()).collect();
    let patience = (Duration::from_secs(10), "try again or, if the remote is gone for good, pass --abandon");
    let Some(mut plan) = execute(&connections, patience, |seen| order.preview(seen)).await? else {
        let was_there = !ask(&home, &order.find_trace()).await?["items"].items().is_empty();
        ensure!(was_there, "home has no node named {node}; `holdfast status` lists them");
        output::line(&format!("Node {node} is unpeered already."));
        return Ok(());
    };
    // The last steps of a drain remove the agent's credential.
    if needs_way && remote.is_none() && !is_past_remote(&found) {
        plan.obstacles
            .push("Copies would stay on the remote. Pass --remote-kubeconfig, or --leave-copies.".into());
    }
    output::line(&format!("To unpeer node {node} with --{}:", mode.name()));
    plan.steps.iter().zip(1..).for_each(|(step, number)| output::line(&format!("  {number}. {step}")));
    output::section("Take note:", &plan.cautions);
    output::section("This stays:", &plan.leftovers);
    output::section("In the way:", &plan.obstacles);
    output::line("");
    ensure!(
        plan.obstacles.is_empty(),
        "this run has changed nothing; remove what is in the way, and run it again"
    );
    if args.dry_run {
        return Ok(());
    }
    output::confirm(yes)?;

    // A run that is killed just after the Node has gone leaves no other sign that the name was right.
    let _ = home.ask(&order.trace(home.clocks().await?.0)).await;

    carry_out(order, identity, &connections, args.timeout)
        .await
        .map_err(|why| anyhow!("{why}\nRun this again to go on from here."))?;
    output::line(&if keep && holdfast_core::model::fleet::Summary::of(&found).is_some() {
        format!(
            "Node {node} is disconnected; `kubectl annotate node {node} {}-` lets its agent pick its pods up again.",
            marks::UNPEERING
        )
    } else if keep {
        format!("Node {node} is disconnected; {} picks its pods up again.", how_to_peer(node))
    } else {
        format!("Node {node} is unpeered.")
    });
    output::section("Left for you, unless Kubernetes has removed it:", &plan.leftovers);
    Ok(())
}

/// Without the node, a workload that a move has stopped could never start again.
async fn end_moves(home: &Arc<Connection>, args: &Args) -> Result<()> {
    for record in execute(std::slice::from_ref(home), BRIEFLY, |seen| touching(seen, &args.node)).await? {
        let (namespace, claim, to) = (record.meta.key.namespace, &record.claims[0].name, record.to);
        ensure!(
            args.bring_data && to == HOME,
            "claim {claim} is being moved to {to}; first run `holdfast move pvc/{claim} -n {namespace}` with --to {to}, or with --abort"
        );
        let order = Order {
            namespace,
            subject: Subject::One(Kind::Claim, claim.clone()),
            to: Some(to),
            ..Order::default()
        };
        bring(home, order, args.dry_run, args.yes).await?;
    }
    Ok(())
}

async fn bring(home: &Arc<Connection>, order: Order, dry_run: bool, yes: bool) -> Result<()> {
    if moving::show_plan(home, &order).await? && !dry_run {
        output::confirm(yes)?;
        moving::carry_out(home, order, true).await?;
        output::line("The data is at home. Its source stays on the remote.");
    }
    Ok(())
}

/// A drain would leave the data behind, and with it the pods that need it.
async fn offer_to_bring_data(home: &Arc<Connection>, args: &Args) -> Result<()> {
    let volumes =
        list(home, Kind::Volume, "", Query::default().label(marks::NODE, &args.node.as_str().into())).await?;
    let bound = volumes.iter().filter(|it| it["status"]["phase"] == "Bound").filter_map(Volume::read);
    let claims: BTreeSet<Key> = bound.filter(|it| !it.handed_over).map(|it| it.holder.0).collect();
    let mut orders = Vec::new();
    for claim in claims {
        let subject = Subject::One(Kind::Claim, claim.name.to_string());
        let order = Order { namespace: claim.namespace, subject, to: Some(HOME.into()), ..Order::default() };
        if !execute(std::slice::from_ref(home), BRIEFLY, |seen| Ok(order.claims(seen)?.is_empty())).await? {
            orders.push(order);
        }
    }
    let names =
        Vec::from_iter(orders.iter().map(|it| format!("{} in {}", it.subject.spelt(""), it.namespace)));
    output::section("These have their data on this node, and --bring-data moves them home first:", &names);
    let is_asked = !orders.is_empty()
        && !args.bring_data
        && !args.yes
        && !args.dry_run
        && std::io::stdin().is_terminal();
    let is_wanted = args.bring_data || (is_asked && output::ask("Bring the data home now?")?);
    if !is_wanted {
        return Ok(());
    }
    for order in orders {
        bring(home, order, args.dry_run, args.yes || is_asked).await?;
    }
    Ok(())
}

async fn is_half_made(home: &Connection, remote: Option<&Connection>, node: &Arc<str>) -> Result<bool> {
    let installed = Query::default().label(marks::PEERING, node).metadata();
    Ok(!list(home, Kind::ClusterRole, "", installed).await?.is_empty()
        || peerings(home, remote, &[]).await?.1.contains(&**node))
}

/// With two owners, the agent's credential is the only one that home's has.
async fn agents_way(
    home: &Connection,
    node: &str,
    layout: &Layout,
) -> Result<Option<(Arc<Connection>, NamedTempFile)>> {
    // Anyone could put a Secret of that name in a namespace of their own. Only an admin can write this.
    let binding = get(home, Kind::ClusterRoleBinding, &Key::global(installed::home_name(node))).await?;
    let namespace = binding["subjects"][0]["namespace"].as_str().unwrap_or(installed::HOME_NAMESPACE);
    let secret = get(home, Kind::Secret, &Key::new(namespace, installed::secret_name(node))).await?;
    let Some((cluster, token)) = peering::stored_cluster(&secret).zip(stored_text(&secret, "token")) else {
        return Ok(None);
    };
    let file = NamedTempFile::new().context("cannot make a temporary file; check TMPDIR")?;
    serde_json::to_writer(&file, &peering::kubeconfig(&cluster, &token))?;
    let remote = Connection::open(Credentials::issued(file.path())).await?;
    remote.keep_to(layout);
    if let Err(failure) = remote.ask(&remote.identify()).await {
        output::progress(&format!("The agent's credential does not reach the remote from here: {failure}"));
        return Ok(None);
    }
    Ok(Some((remote, file)))
}

async fn carry_out(
    order: Unpeering,
    identity: Config,
    connections: &[Arc<Connection>],
    limit: Option<Duration>,
) -> Result<()> {
    let (signal, (finished, is_finished)) = (crate::stop_signal()?, tokio::sync::oneshot::channel::<()>());
    let stop = async { drop(tokio::time::timeout(limit.unwrap_or(Duration::MAX), signal).await) };
    let stand_in = (order.has_remote && matches!(order.mode, Mode::Drain | Mode::Handover)).then(|| {
        let instance = format!("{:08x}", fastrand::u32(..));
        Agent::new(Config { address: format!("unpeer-{instance}"), instance, stand_in: true, ..identity })
    });
    let unpeered = async { drop(is_finished.await) };
    let serving = async { Some(drive(stand_in?, connections, None, questions().1, unpeered).await) };
    let unpeering = async {
        let _finished = finished;
        drive(Executor::new(order), connections, None, questions().1, stop).await.end().map_err(Error::msg)
    };
    tokio::join!(unpeering, serving).0
}
