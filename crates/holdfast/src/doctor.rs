//! `holdfast doctor`.

pub mod findings;
pub mod network;

use anyhow::{Result, ensure};
use findings::{Findings, of_half_made, peerings};
use holdfast_core::api::Json;
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::ops::checkup;
use holdfast_core::ops::checkup::{Check, Grade};
use holdfast_core::ops::rbac::PEERING_RULES;
use holdfast_runtime::Connection;
use holdfast_runtime::checkup::facts;
use holdfast_runtime::preflight::explain;
use serde::Serialize;
use serde_json::{Value, json};

use crate::clusters::{Clusters, follow_layout, identify, name_of};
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
    if let Some(remote) = remote {
        follow_layout(&remote, &nodes).await;
        findings.extend(
            of_clusters(&home, &remote).await?.into_iter().map(|check| Finding { node: None, check }),
        );
    }
    for node in &nodes {
        findings.extend(
            of_node(&home, node)
                .await?
                .into_iter()
                .map(|check| Finding { node: Some(name_of(node).into()), check }),
        );
    }
    for name in &half_made {
        let checks = of_half_made(&home, name).await?.into_iter();
        findings.extend(checks.map(|check| Finding { node: Some(name.clone()), check }));
    }
    args.output.print(&json!({"items": findings}), || print(&findings))?;
    if findings.iter().any(|finding| finding.check.result == Grade::Fail) {
        Err(UNWELL.into())
    } else {
        Ok(())
    }
}

/// With the operator's own credentials.
async fn of_clusters(home: &Connection, remote: &Connection) -> Result<Vec<Check>> {
    ensure!(
        identify(home).await? != identify(remote).await?,
        holdfast_core::ops::preflight::Mistake::SameCluster
    );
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
    let remedies =
        findings.iter().filter(|finding| !finding.check.remedy.is_empty()).map(|Finding { node, check }| {
            format!(
                "{}{}: {}",
                node.as_ref().map_or(String::new(), |node| format!("{node}, ")),
                check.check,
                check.remedy
            )
        });
    output::section("Remedies:", &remedies.collect::<Vec<_>>());
}
