//! `holdfast doctor`.

pub mod findings;
pub mod network;

use anyhow::{Result, ensure};
use findings::{Findings, of_half_made, peerings};
use holdfast_core::api::{Json, name_of};
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::ops::checkup;
use holdfast_core::ops::checkup::{Check, Grade};
use holdfast_core::ops::preflight::Mistake;
use holdfast_core::ops::rbac::PEERING_RULES;
use holdfast_runtime::Connection;
use holdfast_runtime::checkup::facts;
use holdfast_runtime::preflight::explain;
use serde::Serialize;
use serde_json::{Value, json};

use crate::clusters::{Clusters, follow_layout, identify};
use crate::output;
use crate::output::{Output, UNWELL};

#[derive(clap::Args)]
pub struct Args {
    /// Only these virtual nodes [default: all]
    #[arg(value_name = "NODE", value_parser = parse_node_name)]
    nodes: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    clusters: Clusters,
}

#[derive(Serialize)]
struct Finding {
    /// Nothing for the two clusters that the flags name.
    node: Option<String>,
    #[serde(flatten)]
    check: Check,
}

pub async fn run(args: Args) -> Result<()> {
    let (home, remote) = (args.clusters.home.open().await?, args.clusters.remote_if_given().await?);
    let (nodes, half_made) = peerings(&home, remote.as_deref(), &args.nodes).await?;
    ensure!(
        remote.is_some() || !nodes.is_empty() || !half_made.is_empty(),
        "home has no virtual node; pass --remote-kubeconfig to check two clusters before peering them"
    );
    let mut findings = Vec::new();
    let mut note = |node: Option<&str>, checks: Vec<Check>| {
        findings.extend(checks.into_iter().map(|check| Finding { node: node.map(Into::into), check }));
    };
    if let Some(remote) = remote {
        follow_layout(&remote, &nodes).await;
        note(None, of_clusters(&home, &remote).await?);
    }
    for node in &nodes {
        note(Some(name_of(node)), of_node(&home, node).await?);
    }
    for name in &half_made {
        note(Some(name), of_half_made(&home, name).await?);
    }
    args.output.print(&json!({"items": findings}), || print(&findings))?;
    let is_well = findings.iter().all(|finding| finding.check.result != Grade::Fail);
    if is_well { Ok(()) } else { Err(UNWELL.into()) }
}

/// With the operator's own credentials.
async fn of_clusters(home: &Connection, remote: &Connection) -> Result<Vec<Check>> {
    ensure!(identify(home).await? != identify(remote).await?, Mistake::SameCluster);
    let gather = async |connection| {
        facts(connection, PEERING_RULES).await.map_err(|failure| explain(connection, &failure))
    };
    let (at_home, there) = tokio::try_join!(gather(home), gather(remote))?;
    let permissions = [checkup::to_peer(home.side, &at_home), checkup::to_peer(remote.side, &there)];
    Ok(permissions.into_iter().chain(checkup::compare(&at_home, &there, false)).collect())
}

pub async fn of_node(home: &Connection, node: &Value) -> Result<Vec<Check>> {
    let mut found = Findings::gather(home, node, "").await?;
    let (told, hops) = tokio::join!(found.ask_agent(home, node), network::hops(home, node));
    Ok([found.checks, told, hops].concat())
}

fn print(findings: &[Finding]) {
    let row = |Finding { node, check }: &Finding| {
        vec![
            node.clone().unwrap_or("-".into()),
            check.check.clone(),
            json!(check.result).text().into(),
            check.detail.clone(),
        ]
    };
    output::table(&["NODE", "CHECK", "RESULT", "DETAIL"], findings.iter().map(row));
    let remedy = |Finding { node, check }: &Finding| {
        let node = node.as_ref().map_or(String::new(), |node| format!("{node}, "));
        format!("{node}{}: {}", check.check, check.remedy)
    };
    let remedies = findings.iter().filter(|one| !one.check.remedy.is_empty()).map(remedy);
    output::section("Remedies:", &remedies.collect::<Vec<_>>());
}
