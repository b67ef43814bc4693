//! `holdfast tenant list`.

use std::collections::BTreeSet;

use anyhow::Result;
use holdfast_core::api::{Json, Kind, Query, label, marks};
use holdfast_core::ops::tenant::{Overview, Tenant};
use holdfast_runtime::plans::{BRIEFLY, execute};
use serde_json::{Value, json};

use super::Host;
use crate::clusters::list;
use crate::output;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Those of all namespaces
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    host: Host,
}

const COLUMNS: [&str; 10] = [
    "NAMESPACE",
    "NAME",
    "STATUS",
    "PODS",
    "VERSION",
    "READY",
    "USED",
    "LAST SNAPSHOT",
    "REQUESTED",
    "CREATED",
];

fn amounts(of: &Value) -> String {
    if of.is_null() { "-".into() } else { format!("cpu={},memory={}", of["cpu"].text(), of["memory"].text()) }
}

fn row(tenant: &Overview) -> Vec<String> {
    vec![
        tenant.namespace.clone(),
        tenant.name.clone(),
        tenant.status.into(),
        tenant.pods.to_string(),
        tenant.version.clone(),
        format!("{}/{}", tenant.ready_replicas, tenant.replicas),
        amounts(&tenant.used),
        tenant.last_snapshot.clone().unwrap_or("never".into()),
        amounts(&tenant.requested),
        tenant.created.clone(),
    ]
}

pub async fn run(args: Args) -> Result<()> {
    let (host, mut found, mut items) = (args.host.open().await?, BTreeSet::new(), Vec::new());
    let namespace = if args.all_namespaces { "" } else { host.within() };
    // The ConfigMap outlives `helm uninstall`, as the pods do.
    for kind in [Kind::ConfigMap, Kind::StatefulSet] {
        let objects =
            list(&host, kind, namespace, Query::default().with_label(marks::TENANT).metadata()).await?;
        found.extend(
            objects
                .iter()
                .map(|it| [it["metadata"]["namespace"].text(), label(it, marks::TENANT)].map(String::from)),
        );
    }
    for [namespace, name] in found {
        let tenant = Tenant { name, namespace };
        items.push(execute(std::slice::from_ref(&host), BRIEFLY, |seen| tenant.overview(seen)).await?);
    }
    args.output.print(&json!({"items": items}), || match items[..] {
        [] => output::progress("No tenants found."),
        _ => output::table(&COLUMNS[..if args.output.is_wide() { 10 } else { 8 }], items.iter().map(row)),
    })
}
