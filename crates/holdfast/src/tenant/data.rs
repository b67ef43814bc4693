//! `holdfast tenant snapshot` and `restore`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_core::naming::tenants::{CONTROL_PLANE, ETCD_PORT};
use holdfast_core::ops::plan::{Go, Seen};
use holdfast_core::proof::Order;
use holdfast_runtime::tenant::forward::{Forwarded, dial, dial_any};
use holdfast_runtime::tenant::snapshot;
use tokio::time::sleep;

use super::store::Place;
use super::{Hosted, Named};
use crate::output;

#[derive(clap::Args)]
pub struct Snapshot {
    /// In a folder: delete all but this many of the tenant's latest
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
    /// For the chart's CronJob: do nothing while the tenant is paused or asleep
    #[arg(long, hide = true)]
    if_running: bool,
    #[command(flatten)]
    named: Named,
    /// A file or s3://BUCKET/KEY, or with a slash at its end a folder. The snapshot holds the tenant's Secrets
    #[arg(value_name = "FILE")]
    place: Place,
}

#[derive(clap::Args)]
pub struct Restore {
    /// The snapshot is of another tenant, or from another host. This one gets pods, addresses and empty claims of its own
    #[arg(long)]
    clone: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    named: Named,
    /// A snapshot: a file, s3://BUCKET/KEY or claim://CLAIM/FILE
    #[arg(value_name = "FILE")]
    place: Place,
}

/// How long a container that runs may take to open its port.
const OPENING: Duration = Duration::from_secs(60);

impl Hosted {
    /// Has `talk` speak with the pod that `prepare` starts. That pod runs a moment before it listens, so a failed
    /// call is made again, unless `prepare` then finds that the pod has failed and why.
    pub(super) async fn call<T>(
        &self,
        ending: &str,
        prepare: impl Fn(&Seen) -> Go,
        mut talk: impl AsyncFnMut(Forwarded) -> Result<T>,
    ) -> Result<T> {
        self.execute(&prepare).await?;
        let began = Instant::now();
        loop {
            match async { talk(dial(&self.host, &self.key(ending), ETCD_PORT).await?).await }.await {
                Err(error) if began.elapsed() < OPENING => tracing::debug!("{:?}", format!("{error:#}")),
                outcome => return outcome,
            }
            sleep(Duration::from_secs(1)).await;
            self.execute(&prepare).await?;
        }
    }

    pub(super) async fn save(&self, place: &Place) -> Result<()> {
        let (series, (now, _)) = (self.execute(|seen| self.series(seen)).await?, self.host.clocks().await?);
        let place = if place.is_folder() { place.join(&series.name_at(now)) } else { place.clone() };
        let fill = async |file: &mut _| {
            snapshot::download(dial_any(&self.host, self, &[CONTROL_PLANE], ETCD_PORT).await?, file).await
        };
        place.save(fill).await.context("no snapshot was saved")?;
        output::line(&format!(
            "Saved {place}. It holds the tenant's Secrets, and not the data of its claims."
        ));
        self.execute(|seen| self.note_snapshot(seen, now)).await
    }
}

pub async fn snapshot(args: Snapshot) -> Result<()> {
    ensure!(
        args.keep.is_none() || args.place.is_folder(),
        "--keep is for a folder; end {} with a slash",
        args.place
    );
    let tenant = args.named.open().await?;
    if args.if_running
        && tenant.execute(|seen| Ok(tenant.control_plane(seen)?["spec"]["replicas"] == 0)).await?
    {
        output::line("The tenant is paused or asleep, so no snapshot is taken.");
        return Ok(());
    }
    tenant.rouse().await?;
    tenant.save(&args.place).await?;
    let Some(keep) = args.keep else { return Ok(()) };
    let series = tenant.execute(|seen| tenant.series(seen)).await?;
    for old in series.expired(args.place.names().await?, keep.into()).iter().map(|name| args.place.join(name))
    {
        old.remove().await.with_context(|| format!("cannot delete {old}"))?;
        output::line(&format!("Deleted {old}."));
    }
    Ok(())
}

pub async fn restore(args: Restore) -> Result<()> {
    let (tenant, place) = (args.named.open().await?, &args.place);
    let host = &*tenant.host;
    tenant.execute(|seen| tenant.require_upgraded(seen)).await?;
    let mut file = place.open(&tenant).await.with_context(|| format!("cannot restore {place}"))?;
    ensure!(
        args.clone || snapshot::has_node(&mut file, &tenant.name)?,
        "{place} is not a snapshot of a tenant named {}; pass --clone to make this one a copy of that",
        tenant.name
    );
    output::line(&format!(
        "This replaces the etcd of tenant {} with {place}, and restarts its control plane.",
        tenant.name
    ));
    if args.clone {
        output::line(
            "The original is not touched. Its workloads start here too, with empty claims, but for pods that nothing owns.",
        );
    }
    output::line(
        "Running pods stay. Those that the snapshot lacks are held as orphans until you settle them.",
    );
    output::confirm(args.yes)?;

    let clear = async || tenant.execute(|seen| tenant.carry_out(seen, &Order::Restore)).await;
    clear().await?;
    tenant.stop().await?;
    let replace = async {
        let (now, _) = host.clocks().await?;
        let upload = async |stream| snapshot::upload(stream, &mut file).await;
        tenant.call("-restore", |seen| tenant.prepare_restore(seen, now, args.clone), upload).await?;
        tenant.execute(|seen| tenant.finish_restore(seen)).await
    };
    let replaced = replace.await;
    replaced.and(clear().await).with_context(|| {
        format!(
            "the restore failed, and the tenant is paused; run this again, or `holdfast tenant resume {} -n {}`", tenant.name, tenant.namespace
        )
    })?;
    tenant.resume().await?;
    tenant.execute(|seen| tenant.await_clone(seen)).await
}
