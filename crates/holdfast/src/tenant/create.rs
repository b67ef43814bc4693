//! `holdfast tenant create`.

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, Kind, Resources, Side};
use holdfast_core::naming::tenants;
use holdfast_core::ops::peer::Release;
use holdfast_core::ops::rbac::{PolicyRule, rare_rules};
use holdfast_core::proof::Order;
use holdfast_runtime::preflight::lacking;
use serde_json::json;

use super::Named;
use crate::clusters::get;
use crate::helm::{Chart, Values, objects};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Add a quota and a limit range for the whole namespace. Its pods are isolated even without this
    #[arg(long)]
    isolate: bool,
    /// That quota's limits, as in cpu=8,memory=16Gi,pods=100. The others keep their defaults
    #[arg(long, value_name = "RESOURCES")]
    quota: Option<Resources>,
    /// What a container that names none requests, as in cpu=100m,memory=128Mi
    #[arg(long, value_name = "RESOURCES")]
    default_request: Option<Resources>,
    /// And its limits
    #[arg(long, value_name = "RESOURCES")]
    default_limit: Option<Resources>,
    /// Have the host serve the tenant's LoadBalancer Services and Ingresses
    #[arg(long)]
    expose: bool,
    /// Print the manifests, which hold no credential, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    values: Values,
}

pub async fn run(args: Args) -> Result<()> {
    let mut chart = Chart::unpack("holdfast-tenant", &args.values)?;
    let amounts = [
        ("quota", &args.quota),
        ("limitRange.defaultRequest", &args.default_request),
        ("limitRange.default", &args.default_limit),
    ];
    let is_bounded = args.isolate || amounts.iter().any(|(_, given)| given.is_some());
    chart.switches.extend(is_bounded.then(|| "isolation.enabled=true".into()));
    chart.switches.extend(args.expose.then(|| "expose=true".into()));
    for (value, given) in amounts {
        for (name, amount) in given.as_ref().map(Resources::json).unwrap_or_default().entries() {
            let prefix = if value == "quota" && name != "pods" { "requests." } else { "" };
            let key = format!("{prefix}{name}").replace('.', r"\.");
            chart.switches.push(format!("isolation.{value}.{key}={}", amount.text()));
        }
    }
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
