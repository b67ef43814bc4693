//! `holdfast tenant revoke`.

use anyhow::{Context, Result, ensure};
use holdfast_agent::tenant::pki::Pki;
use holdfast_core::api::{Kind, Patch, Request, Side};
use holdfast_core::marks;
use holdfast_core::object::Meta;
use holdfast_core::time::Timestamp;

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
    let (set, host) = (tenant.control_plane().await?, &*tenant.host);
    tenant.require_upgraded(&set)?;
    tenant.require_no_restore().await?;
    output::line(&format!(
        "This voids every kubeconfig and client certificate of tenant {}, and restarts its control plane. Its pods go on running.",
        tenant.name
    ));
    output::confirm(args.yes)?;

    // Stopping ends the watches and shells that are open, and leaves nobody else to write the Secret.
    tenant.scale(0).await?;
    let revoke = async {
        tenant.until_stopped().await?;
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
    if set["spec"]["replicas"] == 0 {
        output::line(&format!("Tenant {} stays paused.", tenant.name));
        return Ok(());
    }
    tenant.start().await
}
