//! `holdfast tenant create`.

use anyhow::{Context, Error, Result, ensure};
use holdfast_core::api::{Json, Kind, Side};
use holdfast_core::naming::tenants;
use holdfast_core::ops::peer::Release;
use holdfast_core::ops::rbac::{PolicyRule, USAGE_RULES, rare_rules};
use holdfast_core::proof::Order;
use holdfast_runtime::preflight::lacking;
use serde_json::{Value, json};

use super::Named;
use super::choices::Choices;
use super::store::Place;
use crate::clusters::get;
use crate::helm::{Chart, Values, objects};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choices: Choices,
    /// Where the snapshot goes that is taken before an upgrade of Kubernetes or etcd [default: tenant-NAME-before-VERSION-TIME.db]
    #[arg(long, value_name = "FILE", help_heading = None)]
    snapshot: Option<Place>,
    /// Upgrade without one, as when the control plane is down
    #[arg(long, conflicts_with = "snapshot", help_heading = None)]
    no_snapshot: bool,
    /// Print the manifests, which hold no credential, and change nothing
    #[arg(long, help_heading = None)]
    dry_run: bool,
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    values: Values,
}

pub async fn run(args: Args) -> Result<()> {
    let mut chart = Chart::unpack("holdfast-tenant", &args.values)?;
    args.choices.apply(&mut chart);
    let name = &args.named.name;
    let release = |namespace: &str| Release {
        side: Side::Remote,
        name: tenants::stem(name),
        namespace: namespace.into(),
        fixed: vec![("name", name.clone())],
        suggested: json!({}),
    };
    if args.dry_run {
        let namespace = match &args.named.host.namespace {
            Some(namespace) => namespace.clone(),
            None => args.named.host.open().await?.namespace(),
        };
        if args.choices.needs_host() {
            args.choices.look_up(&*args.named.host.open().await?, &mut chart).await?;
        }
        output::raw(&chart.render(&release(&namespace)).await?);
        return Ok(());
    }
    let tenant = args.named.open().await?;
    let host = &*tenant.host;
    let name =
        tenant.execute(|seen| tenant.require_room(seen).and_then(|()| tenant.release_name(seen))).await?;
    let release = Release { name, ..release(host.within()) };
    // Nobody can grant a permission that they do not have.
    let lacked = lacking(host, &rare_rules(), None).await?;
    chart.switches.push(if lacked.is_empty() { "rareRights=true".into() } else { "rareRights=false".into() });
    if !lacked.is_empty() {
        output::progress(&format!(
            "You may not {}, so `kubectl debug`, resizing, readiness gates and hand-made endpoints will not work in this tenant.",
            lacked.join("; ")
        ));
    }
    chart.switches.push(format!("usageRights={}", lacking(host, USAGE_RULES, None).await?.is_empty()));
    args.choices.look_up(host, &mut chart).await?;
    chart.recall(&release, host).await?;
    let manifests = objects(&chart.render(&release).await?)?;
    let has = |kind: Kind| manifests.iter().any(|object| object["kind"] == kind.name());
    // Helm would install the rest of the isolation, and then fail.
    for (kind, value) in [(Kind::Quota, "quota"), (Kind::LimitRange, "limitRange")] {
        if has(kind) && get(host, kind, &tenant.key("")).await?.is_null() {
            let rule = PolicyRule { kind, subresource: "", namespace: "", verbs: &["create"] };
            ensure!(
                lacking(host, &[rule], None).await?.is_empty(),
                "you may not make a {}; have the host's admin run this, or pass --set isolation.{value}=null",
                kind.name()
            );
        }
    }
    if has(Kind::ClusterRole) {
        let rule =
            PolicyRule { kind: Kind::ClusterRoleBinding, subresource: "", namespace: "", verbs: &["create"] };
        ensure!(
            lacking(host, &[rule], Some("")).await?.is_empty(),
            "showing the host's nodes takes a ClusterRole; have the host's admin run this"
        );
    }
    let set =
        manifests.iter().find(|object| object["kind"] == Kind::StatefulSet.name()).unwrap_or(&Value::Null);
    if let Some(version) =
        tenant.execute(|seen| tenant.judge_change(seen, set)).await?.filter(|_| !args.no_snapshot)
    {
        // With the time, so that it never replaces that of an earlier upgrade.
        let time = host.clocks().await?.0.json().text().replace(['-', ':'], "");
        let usual =
            format!("{}-before-{version}-{time}.db", tenant.key("").name).parse().map_err(Error::msg)?;
        tenant.rouse().await?;
        tenant
            .save(&args.snapshot.unwrap_or(usual))
            .await
            .context("the upgrade has not begun; --no-snapshot goes on without one")?;
    }
    output::progress(&format!(
        "Installing Helm release {} in namespace {}.",
        release.name, release.namespace
    ));
    chart.install(&release, host).await?;
    if !has(Kind::NetworkPolicy) {
        // Helm keeps them, since it cannot tell this from an uninstall.
        tenant.execute(|seen| tenant.carry_out(seen, &Order::Open)).await?;
    }
    tenant.resume().await
}
