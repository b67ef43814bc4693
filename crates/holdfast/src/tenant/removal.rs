//! `holdfast tenant pause` and `delete`. The control plane stops first, so nothing is made again behind them.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_agent::tenant::forward::{census, dial, fetch};
use holdfast_agent::tenant::pki::Pki;
use holdfast_core::adoption::Census;
use holdfast_core::api::{Kind, Query};
use holdfast_core::object::{Meta, Owner, Twin};
use holdfast_core::tenant::{Order, Ordered};
use holdfast_core::time::Timestamp;
use holdfast_core::{marks, tenant};
use serde_json::Value;

use super::{Named, Tenant};
use crate::clusters::{ask, get, list, name_of};
use crate::output;

const AT_ONCE: usize = 8;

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

#[derive(clap::Args)]
pub struct Delete {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    named: Named,
}

fn at_home(objects: &[Value]) -> impl Iterator<Item = String> {
    objects.iter().filter_map(Owner::read).map(|owner| owner.home.to_string())
}

impl Tenant {
    /// The twins or copies of one kind.
    async fn made(&self, kind: Kind) -> Result<Vec<Value>> {
        let secret = get(&self.host, Kind::Secret, &self.key("")).await?;
        let mut all =
            list(&self.host, kind, self.host.within(), tenant::made_by(&self.name).metadata()).await?;
        all.retain(|object| tenant::owns(&self.name, &secret, object));
        Ok(all)
    }

    /// The pods and claims that bear its name, if its Secret no longer says which of them are its own.
    async fn doubtful(&self) -> Result<Vec<String>> {
        let (secret, mut names) = (get(&self.host, Kind::Secret, &self.key("")).await?, Vec::new());
        for kind in [Kind::Pod, Kind::Claim].into_iter().filter(|_| tenant::homes(&secret).is_empty()) {
            let all =
                list(&self.host, kind, self.host.within(), tenant::made_by(&self.name).metadata()).await?;
            names.extend(all.iter().map(|object| format!("{} {}", kind.name(), name_of(object))));
        }
        Ok(names)
    }

    pub(super) async fn installed(&self, kind: Kind) -> Result<Vec<Value>> {
        list(&self.host, kind, self.host.within(), tenant::installed(&self.name).metadata()).await
    }

    /// The pods in its API. An agent that does not answer may not have told that API how a pod has ended.
    async fn census(&self) -> Result<Census> {
        let (host, pod) = (&*self.host, self.key("-0"));
        let ask = async {
            fetch(dial(host, &pod, tenant::METRICS_PORT).await?, "/readyz").await?;
            let (secret, (now, _)) = (get(host, Kind::Secret, &self.key("")).await?, host.clocks().await?);
            census(host, &pod, &Pki::open(&secret, now - Timestamp(0))?).await
        };
        let answer = tokio::time::timeout(Duration::from_secs(30), ask).await;
        answer.unwrap_or_else(|_| Err(anyhow!("it timed out"))).map_err(|error| {
            anyhow!(
                "its agent and API server do not both answer ({error:#}), so any of its pods may be an orphan, which would be \
                 gone for good; run `holdfast tenant resume {}` first, or pass --keep-pods",
                self.name
            )
        })
    }

    /// Its twins, and the evidence that each of them would come back. There is none to give if it has no twin.
    async fn replaceable(&self) -> Result<(Vec<Value>, Option<Census>)> {
        let twins = self.made(Kind::Pod).await?;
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

    /// Deletes what `find` finds and the order covers, until nothing of that is left.
    pub(super) async fn clear(
        &self,
        order: &Order,
        kind: Kind,
        find: impl AsyncFn() -> Result<Vec<Value>>,
    ) -> Result<()> {
        self.wait(async || {
            let (found, secret) = (find().await?, get(&self.host, Kind::Secret, &self.key("")).await?);
            let ordered = Ordered { name: &self.name, namespace: self.host.within(), secret: &secret, order };
            let covered: Vec<_> =
                found.iter().filter_map(|object| Some((object, ordered.removal(kind, object)?))).collect();
            stream::iter(covered.iter().filter(|(object, _)| !Meta::read(object).terminating))
                .map(async |(_, request)| ask(&self.host, request).await.map(drop))
                .buffer_unordered(AT_ONCE)
                .try_collect::<()>()
                .await?;
            Ok(covered.first().map(|(object, _)| format!("{} {} to go", kind.name(), name_of(object))))
        })
        .await
    }
}

pub async fn pause(args: Pause) -> Result<()> {
    let tenant = args.named.open().await?;
    tenant.control_plane().await?;
    output::line(&format!(
        "This stops the control plane of tenant {}. Its data, claims, Services and DNS stay.",
        tenant.name
    ));
    if args.keep_pods {
        let count = tenant.made(Kind::Pod).await?.len();
        output::line(&format!("Its {count} pods go on running, and their tokens are not refreshed."));
    } else {
        let (once, others): (Vec<_>, Vec<_>) =
            tenant.replaceable().await?.0.into_iter().partition(tenant::runs_once);
        output::section(
            "It removes these pods with their logs, and they start again on `resume`:",
            &at_home(&others).collect::<Vec<_>>(),
        );
        output::section(
            "These run only once, so they stay, and run to their end:",
            &at_home(&once).collect::<Vec<_>>(),
        );
    }
    output::confirm(args.yes)?;
    // The question may have been open for long.
    let census = if args.keep_pods { None } else { tenant.replaceable().await?.1 };
    tenant.scale(0).await?;
    tenant.until_stopped().await?;
    if let Some(census) = census {
        tenant.clear(&Order::Pause(census), Kind::Pod, async || tenant.made(Kind::Pod).await).await?;
    }
    if !args.keep_pods {
        let mut left = tenant.made(Kind::Pod).await?;
        left.retain(|twin| !tenant::runs_once(twin));
        output::section(
            "These pods came or went while it stopped, so they are left as they are:",
            &at_home(&left).collect::<Vec<_>>(),
        );
    }
    output::line(&format!("Tenant {} is paused.", tenant.name));
    Ok(())
}

pub async fn delete(args: Delete) -> Result<()> {
    let tenant = args.named.open().await?;
    let (mut parts, host) = (Vec::new(), &*tenant.host);
    for kind in tenant::INSTALLED {
        parts.extend(
            tenant.installed(kind).await?.iter().map(|object| format!("{} {}", kind.name(), name_of(object))),
        );
    }
    ensure!(!parts.is_empty(), tenant.missing());
    output::line(&format!(
        "This deletes tenant {} for good, with its etcd and all that is in it.",
        tenant.name
    ));
    output::section("Its pods:", &at_home(&tenant.made(Kind::Pod).await?).collect::<Vec<_>>());
    output::section(
        "Its claims, with their data:",
        &at_home(&tenant.made(Kind::Claim).await?).collect::<Vec<_>>(),
    );
    output::section("On the host, its copies of Services, Secrets and the like, and:", &parts);
    let left = format!(
        "Its Secret does not say whether these are its own, so they stay. They and its copies have the label {}={}:",
        marks::NODE,
        tenant.name
    );
    output::section(&left, &tenant.doubtful().await?);
    output::confirm(args.yes)?;

    let release = tenant.release_name().await?;
    let (revisions, order) = (Query::revisions_of(&release), Order::Delete { release });
    tenant
        .clear(&order, Kind::Secret, async || {
            list(host, Kind::Secret, host.within(), revisions.clone()).await
        })
        .await?;
    for kind in tenant::INSTALLED {
        tenant.clear(&order, kind, async || tenant.installed(kind).await).await?;
        for made in tenant::made_kinds().filter(|_| kind == Kind::Pod) {
            tenant.clear(&order, made, async || tenant.made(made).await).await?;
        }
    }
    output::line(&format!("Tenant {} is deleted.", tenant.name));
    Ok(())
}
