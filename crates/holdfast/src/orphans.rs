//! `holdfast orphans`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use holdfast_core::api::{Json, Key, Kind, Query, Request, Side, marks, name_of};
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::model::fleet::{Summary, condemn};
use holdfast_core::model::{Twin, Verdict, fleet};
use holdfast_core::ops::adoption::{adopt, condemn_orphan, retract};
use holdfast_core::ops::plan::{Go, Seen};
use holdfast_core::ops::preflight::Mistake;
use holdfast_core::proof::Census;
use holdfast_runtime::Connection;
use holdfast_runtime::plans::execute;
use serde_json::{Value, json};

use crate::clusters::{Clusters, ask, follow_layout, identify, virtual_nodes};
use crate::output;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Only the orphans of these home pods [default: all]
    #[arg(value_name = "POD")]
    pods: Vec<String>,
    /// Only the orphans of this home namespace [default: all]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The orphans of all namespaces, as without --namespace
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only the orphans of this virtual node [default: all]
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    node_name: Option<String>,
    /// Have the agent delete them now, whatever the quarantine and the brake
    #[arg(long, conflicts_with = "adopt")]
    delete: bool,
    /// Give each a home pod again, with no restart
    #[arg(long)]
    adopt: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    clusters: Clusters,
}

const PATIENCE: Duration = Duration::from_secs(30);

pub async fn run(args: Args) -> Result<()> {
    if !args.clusters.has_remote() && of_machines(&args).await? {
        return Ok(());
    }
    let connections = args.clusters.open().await?;
    let orphans = find(&args, &connections[0], &connections[1]).await?;
    let verdict = match (args.delete, args.adopt) {
        (true, _) if !orphans.is_empty() => Verdict::Delete,
        (_, true) if !orphans.is_empty() => Verdict::Adopt,
        _ => return print(&orphans.iter().map(row).collect::<Vec<_>>(), &args.output),
    };
    let mut failed = 0;
    for orphan in &orphans {
        let key = &orphan.meta.key;
        match settle(orphan, verdict, &connections).await {
            Ok(()) => output::line(&format!("{key}: marked for the agent to {}", verdict.name())),
            Err(error) => {
                failed += 1;
                output::progress(&format!("{key}: {error:#}"));
            }
        }
    }
    let all = orphans.len();
    ensure!(
        failed == 0,
        "{failed} of {all} orphans are not settled; remove the causes above and run this again"
    );
    Ok(())
}

impl Args {
    async fn nodes(&self, home: &Connection) -> Vec<Value> {
        let mut nodes = virtual_nodes(home).await.unwrap_or_default();
        nodes.retain(|node| self.node_name.as_ref().is_none_or(|name| name == name_of(node)));
        nodes
    }

    fn chooses(&self, pod: &Key) -> bool {
        self.namespace.as_deref().is_none_or(|namespace| *pod.namespace == *namespace)
            && (self.pods.is_empty() || self.pods.iter().any(|name| *pod.name == **name))
    }

    fn ensure_found(&self, has: impl Fn(&str) -> bool) -> Result<()> {
        match self.pods.iter().find(|pod| !has(pod)) {
            Some(pod) => bail!("no orphan belongs to a pod named {pod:?}; `holdfast orphans` lists them"),
            None => Ok(()),
        }
    }
}

/// Only an agent can ask its driver, so this goes by what it has put on its Node. Says whether there is such a Node.
async fn of_machines(args: &Args) -> Result<bool> {
    let Ok(home) = args.clusters.home.open().await else { return Ok(false) };
    let nodes = args.nodes(&home).await;
    let fleets: Vec<_> = nodes.iter().filter_map(|node| Some((node, Summary::of(node)?))).collect();
    if fleets.is_empty() {
        return Ok(false);
    }
    ensure!(
        !args.adopt,
        "a machine serves one pod in its life, so it cannot be adopted; leave it running, or pass --delete"
    );
    let mut rows: Vec<Row> = Vec::new();
    for (node, fleet) in &fleets {
        for fleet::Orphan { machine, pod, phase } in &fleet.orphans {
            let (namespace, name) = pod.as_deref().and_then(|pod| pod.split_once('/')).unwrap_or(("-", "-"));
            let verdict = if fleet::condemns(node, machine) { "delete" } else { "-" };
            let state = phase.as_deref().unwrap_or("Unknown");
            let row = [namespace, name, name_of(node), machine, state, verdict, machine];
            rows.extend(args.chooses(&Key::new(namespace, name)).then(|| row.map(String::from)));
        }
    }
    args.ensure_found(|pod| rows.iter().any(|row| row[1] == pod))?;
    if !args.delete || rows.is_empty() {
        return print(&rows, &args.output).map(|()| true);
    }
    for (node, _) in fleets {
        let ids: Vec<&str> = rows.iter().filter(|row| row[2] == name_of(node)).map(|row| &*row[3]).collect();
        if !ids.is_empty() {
            ask(&home, &condemn(node, &ids)).await?;
        }
        ids.iter().for_each(|id| output::line(&format!("{id}: marked for the agent to delete")));
    }
    Ok(true)
}

async fn find(args: &Args, home: &Connection, remote: &Connection) -> Result<Vec<Twin>> {
    let nodes = args.nodes(home).await;
    follow_layout(remote, &nodes).await;
    let (home_id, remote_id) = (identify(home).await?, identify(remote).await?);
    ensure!(home_id != remote_id, Mistake::SameCluster);
    // A former remote can hold orphans too, so this is no error.
    let is_elsewhere = |node: &Value| {
        node["metadata"]["annotations"][marks::REMOTE_ID].as_str().is_some_and(|id| id != remote_id)
    };
    if !nodes.is_empty() && nodes.iter().all(is_elsewhere) {
        output::progress(&format!(
            "Cluster {remote_id} is not the remote of any such node; check --remote-kubeconfig."
        ));
    }
    let query = Query::default().label(marks::HOME, &home_id.into());
    let query =
        args.node_name.as_deref().map_or(query.clone(), |node| query.label(marks::NODE, &node.into()));
    // Twins first: a pod that is created meanwhile then cannot make its twin look orphaned.
    let twins = ask(remote, &Request::list(Side::Remote, Kind::Pod, remote.within(), query)).await?;
    let pods = ask(home, &Request::list(Side::Home, Kind::Pod, "", Query::default().metadata())).await?;
    let census = Census::read(&pods).context("home's answer is not a list of its pods")?;
    let twins = twins["items"].items().iter().filter_map(Twin::read);
    let orphans: Vec<Twin> =
        twins.filter(|twin| args.chooses(&twin.owner.home) && census.is_orphan(twin)).collect();
    args.ensure_found(|pod| orphans.iter().any(|orphan| *orphan.owner.home.name == *pod))?;
    Ok(orphans)
}

async fn settle(orphan: &Twin, verdict: Verdict, connections: &[Arc<Connection>]) -> Result<()> {
    let run = async |plan: fn(&Twin, &Seen) -> Go| {
        execute(connections, (PATIENCE, "run this again"), |seen| plan(orphan, seen)).await
    };
    if verdict == Verdict::Delete {
        return run(condemn_orphan).await;
    }
    let Err(error) = run(adopt).await else { return Ok(()) };
    match run(retract).await {
        Ok(()) => Err(error),
        Err(also) => bail!("{error:#}; it may still bear the mark {}: {also:#}", marks::VERDICT),
    }
}

const FIELDS: [&str; 7] = ["namespace", "pod", "node", "twin", "state", "verdict", "twinUid"];
type Row = [String; FIELDS.len()];

fn row(twin: &Twin) -> Row {
    let state = if twin.meta.terminating { "Terminating".into() } else { format!("{:?}", twin.phase) };
    let (home, verdict) = (&twin.owner.home, twin.verdict.map_or("-", Verdict::name));
    let key = twin.meta.key.to_string();
    [&*home.namespace, &home.name, &twin.owner.node, &key, &state, verdict, &twin.meta.uid].map(String::from)
}

fn print(rows: &[Row], format: &Output) -> Result<()> {
    let item =
        |row: &Row| FIELDS.into_iter().zip(row.clone()).filter(|(_, cell)| cell != "-").collect::<Value>();
    format.print(&json!({"items": rows.iter().map(item).collect::<Value>()}), || {
        let header = ["NAMESPACE", "POD", "NODE", "TWIN", "STATE", "VERDICT", "TWIN UID"];
        match rows {
            [] => output::progress("No orphans found."),
            _ => output::table(&header[..6 + usize::from(format.is_wide())], rows.iter().map(Vec::from)),
        }
    })
}
