//! `holdfast tenant list`.

use std::collections::BTreeMap;

use anyhow::Result;
use holdfast_core::api::{Json, Kind, Meta, Query, label, marks};
use holdfast_core::ops::tenant;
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

const FIELDS: [&str; 6] = ["namespace", "name", "status", "pods", "version", "created"];

pub async fn run(args: Args) -> Result<()> {
    let (host, mut items) = (args.host.open().await?, Vec::new());
    let namespace = if args.all_namespaces { "" } else { host.within() };
    let mut found = BTreeMap::new();
    // The ConfigMap outlives `helm uninstall`, as the pods do.
    for kind in [Kind::ConfigMap, Kind::StatefulSet] {
        let objects = list(&host, kind, namespace, Query::default().with_label(marks::TENANT)).await?;
        found.extend(objects.into_iter().map(|object| (Meta::read(&object).key, object)));
    }
    for set in found.values() {
        let (metadata, name) = (&set["metadata"], label(set, marks::TENANT));
        let pods =
            list(&host, Kind::Pod, metadata["namespace"].text(), tenant::made_by(name).metadata()).await?;
        let status = match () {
            () if set["spec"].is_null() => "Uninstalled",
            () if set["spec"]["replicas"] == 0 => "Paused",
            () if set["status"]["readyReplicas"] == 1 => "Ready",
            () => "NotReady",
        };
        let image =
            set["spec"]["template"]["spec"]["initContainers"].item("name", "kube-apiserver")["image"].text();
        let version = image.split('@').next().and_then(|image| image.rsplit(':').next());
        let values =
            json!([metadata["namespace"], name, status, pods.len(), version, metadata["creationTimestamp"]]);
        items.push(FIELDS.into_iter().zip(values.items().iter().cloned()).collect::<Value>());
    }
    let row = |item: &Value| {
        FIELDS.map(|field| item[field].as_str().map_or(item[field].to_string(), Into::into)).to_vec()
    };
    args.output.print(&json!({"items": items}), || match items[..] {
        [] => output::progress("No tenants found."),
        _ => output::table(
            &["NAMESPACE", "NAME", "STATUS", "PODS", "VERSION", "CREATED"]
                [..5 + usize::from(args.output.is_wide())],
            items.iter().map(row),
        ),
    })
}
