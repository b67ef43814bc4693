//! `holdfast tenant snapshot` and `restore`.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use holdfast_core::naming::tenants::ETCD_PORT;
use holdfast_core::proof::Order;
use holdfast_runtime::tenant::forward::dial;
use holdfast_runtime::tenant::snapshot;

use super::Named;
use crate::output;
use crate::output::Private;

#[derive(clap::Args)]
pub struct Snapshot {
    #[command(flatten)]
    named: Named,
    /// The file to write. It holds the tenant's Secrets
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    named: Named,
    /// A file from `holdfast tenant snapshot`
    file: PathBuf,
}

pub async fn snapshot(args: Snapshot) -> Result<()> {
    if let Some(mut old) = Private::predecessor(&args.file)? {
        let is_spare = old.metadata()?.len() == 0 || snapshot::verify(&mut old).is_ok();
        ensure!(is_spare, "{} exists and is not a snapshot; choose another file", args.file.display());
    }
    let (tenant, mut file) = (args.named.open().await?, Private::new(&args.file)?);
    tenant.execute(|seen| tenant.require_running(seen)).await?;
    let etcd = dial(&tenant.host, &tenant.key("-0"), ETCD_PORT).await?;
    snapshot::download(etcd, file.draft.as_file_mut()).await.context("no snapshot was saved")?;
    file.save()?;
    output::line(&format!(
        "Saved {}. It holds the tenant's Secrets, and not the data of its claims.",
        args.file.display()
    ));
    Ok(())
}

pub async fn restore(args: Restore) -> Result<()> {
    let open = || {
        File::open(&args.file)
            .map_err(Into::into)
            .and_then(|mut file| snapshot::verify(&mut file).map(|_| file))
    };
    let mut file = open().with_context(|| format!("cannot restore {}", args.file.display()))?;
    ensure!(
        snapshot::has_node(&mut file, &args.named.name)?,
        "{} is not a snapshot of a tenant named {}; restore it to a tenant with the name that it had",
        args.file.display(),
        args.named.name
    );
    let tenant = args.named.open().await?;
    let host = &*tenant.host;
    tenant.execute(|seen| tenant.require_upgraded(seen)).await?;
    output::line(&format!(
        "This replaces the etcd of tenant {} with {}, and restarts its control plane.",
        tenant.name,
        args.file.display()
    ));
    output::line(
        "Running pods stay. Those that the snapshot lacks are held as orphans until you settle them.",
    );
    output::confirm(args.yes)?;

    let clear = async || tenant.execute(|seen| tenant.carry_out(seen, &Order::Restore)).await;
    clear().await?;
    tenant.scale_to(0).await?;
    let replace = async {
        let (now, _) = host.clocks().await?;
        tenant.execute(|seen| tenant.prepare_restore(seen, now)).await?;
        snapshot::upload(dial(host, &tenant.key("-restore"), ETCD_PORT).await?, file).await?;
        tenant.execute(|seen| tenant.finish_restore(seen)).await
    };
    let replaced = replace.await;
    replaced.and(clear().await).with_context(|| {
        format!(
            "the restore failed, and the tenant is paused; run this again, or `holdfast tenant resume {}`",
            tenant.name
        )
    })?;
    tenant.resume().await
}
