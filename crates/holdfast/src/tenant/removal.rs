//! `holdfast tenant pause` and `delete`. The control plane stops first, so nothing is made again behind them.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holdfast_agent::tenant::forward::dial;
use holdfast_core::api::{Kind, Query};
use holdfast_core::object::{Class, Owner};
use holdfast_core::{marks, tenant};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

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
        all.retain(|object| tenant::owns(&secret, object));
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

    async fn installed(&self, kind: Kind) -> Result<Vec<Value>> {
        list(&self.host, kind, self.host.within(), tenant::installed(&self.name).metadata()).await
    }

    /// How many twins have no pod in the tenant's API, if its agent can say.
    async fn orphans(&self) -> Option<usize> {
        let ask = async {
            let (mut port, mut text) =
                (dial(&self.host, &self.key("-0"), tenant::METRICS_PORT).await.ok()?, String::new());
            port.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.ok()?;
            port.take(1 << 20).read_to_string(&mut text).await.ok()?;
            text.lines()
                .find(|line| line.split(['{', ' ']).next() == Some("holdfast_orphans"))?
                .rsplit(' ')
                .next()?
                .parse()
                .ok()
        };
        tokio::time::timeout(Duration::from_secs(10), ask).await.ok()?
    }

    /// Deletes whatever `find` finds, until it finds nothing.
    pub(super) async fn clear(&self, kind: Kind, find: impl AsyncFn() -> Result<Vec<Value>>) -> Result<()> {
        self.wait(async || {
            let found = find().await?;
            let requests = stream::iter(found.iter().filter_map(|object| tenant::remove(kind, object)));
            requests
                .map(async |request| ask(&self.host, &request).await.map(drop))
                .buffer_unordered(AT_ONCE)
                .try_collect::<()>()
                .await?;
            Ok(found.first().map(|object| format!("{} {} to go", kind.name(), name_of(object))))
        })
        .await
    }
}

pub async fn pause(args: Pause) -> Result<()> {
    let tenant = args.named.open().await?;
    tenant.control_plane().await?;
    let mut pods = tenant.made(Kind::Pod).await?;
    output::line(&format!(
        "This stops the control plane of tenant {}. Its data, claims, Services and DNS stay.",
        tenant.name
    ));
    if args.keep_pods {
        output::line(&format!("Its {} pods go on running, and their tokens are not refreshed.", pods.len()));
    } else {
        let secret = get(&tenant.host, Kind::Secret, &tenant.key("")).await?;
        let (former, orphans) = (
            pods.iter().filter(|pod| tenant::is_of_former_home(&secret, pod)).count(),
            tenant.orphans().await,
        );
        let lost = former + orphans.unwrap_or(0);
        ensure!(
            lost == 0,
            "{lost} of its pods are orphans, which would be gone for good; settle them with `holdfast orphans` or a restore, or pass --keep-pods"
        );
        if orphans.is_none() && !pods.is_empty() {
            output::line(
                "Its agent does not answer. If any of its pods is an orphan, that one is gone for good.",
            );
        }
        output::section(
            "It removes these pods with their logs, and they start again on `resume`:",
            &at_home(&pods).collect::<Vec<_>>(),
        );
        pods.retain(|pod| pod["metadata"]["annotations"][marks::CLASS] == Class::RunOnce.name());
        output::section(
            "But these run only once, and fail if they have not finished:",
            &at_home(&pods).collect::<Vec<_>>(),
        );
    }
    output::confirm(args.yes)?;
    tenant.scale(0).await?;
    tenant.until_stopped().await?;
    if !args.keep_pods {
        tenant.clear(Kind::Pod, async || tenant.made(Kind::Pod).await).await?;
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

    let revisions = Query::revisions_of(&tenant.release_name().await?);
    tenant
        .clear(Kind::Secret, async || list(host, Kind::Secret, host.within(), revisions.clone()).await)
        .await?;
    for kind in tenant::INSTALLED {
        tenant.clear(kind, async || tenant.installed(kind).await).await?;
        for made in tenant::made_kinds().filter(|_| kind == Kind::Pod) {
            tenant.clear(made, async || tenant.made(made).await).await?;
        }
    }
    output::line(&format!("Tenant {} is deleted.", tenant.name));
    Ok(())
}
