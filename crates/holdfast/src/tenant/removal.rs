//! `holdfast tenant pause` and `delete`.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use holdfast_core::api::{Kind, Timestamp, marks};
use holdfast_core::model::{Owner, Twin};
use holdfast_core::naming::tenants;
use holdfast_core::ops::plan::Seen;
use holdfast_core::proof::{Census, Order, runs_once};
use holdfast_runtime::tenant::forward::{census, dial_any, fetch};
use holdfast_runtime::tenant::pki::Pki;
use serde_json::Value;

use super::{Confirmed, Hosted, Named};
use crate::clusters::get;
use crate::output;

#[derive(clap::Args)]
pub struct Pause {
    /// Stop only the control plane, and leave the pods running
    #[arg(long)]
    keep_pods: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    named: Named,
}

fn at_home(objects: &[Value]) -> Vec<String> {
    objects.iter().filter_map(Owner::read).map(|owner| owner.home.to_string()).collect()
}

impl Hosted {
    /// The pods in its API. An agent that does not answer may not have told that API how a pod has ended.
    async fn census(&self) -> Result<Census> {
        let host = &self.host;
        let ask = async {
            fetch(dial_any(host, self, &[tenants::CONTROL_PLANE], tenants::METRICS_PORT).await?, "/readyz")
                .await?;
            let (secret, (now, _)) = (get(host, Kind::Secret, &self.key("")).await?, host.clocks().await?);
            census(host, self, &Pki::open(&secret, now - Timestamp(0))?).await
        };
        let answer = tokio::time::timeout(Duration::from_secs(30), ask).await;
        answer.unwrap_or_else(|_| Err(anyhow!("it timed out"))).map_err(|error| {
            anyhow!(
                "its agent and API server do not both answer ({error:#}), so any of its pods may be an orphan, which would be \
                 gone for good; run `holdfast tenant resume {} -n {}` first, or pass --keep-pods", self.name, self.namespace
            )
        })
    }

    /// Its twins, and the evidence that each of them would come back. There is none to give if it has no twin.
    pub(super) async fn replaceable(&self) -> Result<(Vec<Value>, Option<Census>)> {
        let twins = self.execute(|seen| self.made(seen, Kind::Pod)).await?;
        if twins.is_empty() {
            return Ok((twins, None));
        }
        let census = self.census().await?;
        let staying = twins.iter().filter_map(Twin::read).filter(|twin| !twin.meta.terminating);
        let orphans = staying.filter(|twin| census.is_orphan(twin)).count();
        ensure!(
            orphans == 0,
            "{orphans} of its pods are orphans, which would be gone for good; settle them with `holdfast orphans` or a restore, or pass --keep-pods"
        );
        Ok((twins, Some(census)))
    }
}

pub async fn pause(args: Pause) -> Result<()> {
    let tenant = args.named.open().await?;
    tenant.execute(|seen| tenant.control_plane(seen).map(drop)).await?;
    output::line(&format!(
        "This stops the control plane of tenant {}. Its data, claims, Services and DNS stay.",
        tenant.name
    ));
    if args.keep_pods {
        let count = tenant.execute(|seen| tenant.made(seen, Kind::Pod)).await?.len();
        output::line(&format!("Its {count} pods go on running, and their tokens are not refreshed."));
    } else {
        let (once, others): (Vec<_>, Vec<_>) = tenant.replaceable().await?.0.into_iter().partition(runs_once);
        output::section(
            "It removes these pods with their logs, and they start again on `resume`:",
            &at_home(&others),
        );
        output::section("These run only once, so they stay, and run to their end:", &at_home(&once));
    }
    output::confirm(args.yes)?;
    // The question may have been open for long.
    let census = if args.keep_pods { None } else { tenant.replaceable().await?.1 };
    tenant.stop().await?;
    match census.map(Order::Pause) {
        Some(order) => tenant.execute(|seen| tenant.carry_out(seen, &order)).await?,
        None => tenant.execute(|seen| tenant.await_stop(seen)).await?,
    }
    if !args.keep_pods {
        let mut left = tenant.execute(|seen| tenant.made(seen, Kind::Pod)).await?;
        left.retain(|twin| !runs_once(twin));
        output::section(
            "These pods came or went while it stopped, so they are left as they are:",
            &at_home(&left),
        );
    }
    output::line(&format!("Tenant {} is paused.", tenant.name));
    Ok(())
}

pub async fn delete(args: Confirmed) -> Result<()> {
    let tenant = args.named.open().await?;
    let look = |seen: &Seen| {
        let made = |kind| tenant.made(seen, kind).map(|objects| at_home(&objects));
        Ok((
            tenant.deletion(seen)?,
            tenant.parts(seen)?,
            made(Kind::Pod)?,
            made(Kind::Claim)?,
            tenant.doubtful(seen)?,
        ))
    };
    let (order, parts, pods, claims, doubtful) = tenant.execute(look).await?;
    ensure!(!parts.is_empty(), tenant.missing());
    output::line(&format!(
        "This deletes tenant {} for good, with its etcd and all that is in it.",
        tenant.name
    ));
    output::section("Its pods:", &pods);
    output::section("Its claims, with their data:", &claims);
    output::section("On the host, its copies of Services, Secrets and the like, and:", &parts);
    let left = format!(
        "Its Secret does not say whether these are its own, so they stay. They and its copies have the label {}={}:",
        marks::NODE,
        tenant.name
    );
    output::section(&left, &doubtful);
    output::confirm(args.yes)?;

    tenant.execute(|seen| tenant.carry_out(seen, &order)).await?;
    output::line(&format!("Tenant {} is deleted.", tenant.name));
    Ok(())
}
