//! `holdfast tenant revoke`.

use anyhow::{Context, Result, ensure};
use holdfast_core::api::{Kind, Meta, Patch, Request, Side, Timestamp, marks};
use holdfast_runtime::tenant::pki::Pki;

use super::Named;
use crate::clusters::{ask, get};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    named: Named,
}

pub async fn run(args: Args) -> Result<()> {
    let tenant = args.named.open().await?;
    let host = &*tenant.host;
    let was_running = tenant
        .survey(|seen| {
            tenant
                .require_upgraded(seen)
                .and(tenant.control_plane(seen))
                .map(|set| set["spec"]["replicas"] != 0)
        })
        .await?;
    tenant.survey(|seen| tenant.require_no_restore(seen)).await?;
    output::line(&format!(
        "This voids every kubeconfig and client certificate of tenant {}, and restarts its control plane. Its pods go on running.",
        tenant.name
    ));
    output::confirm(args.yes)?;

    // Stopping ends the watches and shells that are open, and leaves nobody else to write the Secret.
    tenant.scale_to(0).await?;
    let revoke = async {
        tenant.execute(|seen| tenant.await_stop(seen)).await?;
        let (secret, (now, _)) = (get(host, Kind::Secret, &tenant.key("")).await?, host.clocks().await?);
        ensure!(
            secret["metadata"]["labels"][marks::TENANT] == tenant.name,
            "it has no Secret {}",
            tenant.key("")
        );
        let patch = Pki::revocation(now - Timestamp(0))?;
        ask(host, &Request::patch(Side::Remote, Kind::Secret, &Meta::read(&secret), Patch::Merge, patch))
            .await
    };
    revoke.await.with_context(|| {
        format!("the revocation failed, and the tenant is paused; run this again, then `holdfast tenant resume {}`", tenant.name)
    })?;
    output::line(
        "Revoked. If one had leaked, look for service accounts, tokens and role bindings that were made with it.",
    );
    if !was_running {
        output::line(&format!("Tenant {} stays paused.", tenant.name));
        return Ok(());
    }
    tenant.resume().await
}
