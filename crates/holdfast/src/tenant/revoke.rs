//! `holdfast tenant revoke`.

use anyhow::{Context, Result};
use holdfast_core::api::Timestamp;
use holdfast_core::ops::plan::Seen;
use holdfast_runtime::tenant::pki::Pki;

use super::Confirmed;
use crate::output;

pub async fn run(args: Confirmed) -> Result<()> {
    let tenant = args.named.open().await?;
    let look = |seen: &Seen| {
        tenant.require_upgraded(seen)?;
        tenant.require_no_restore(seen)?;
        Ok(tenant.control_plane(seen)?["spec"]["replicas"] != 0 || tenant.is_asleep(seen)?)
    };
    let was_running = tenant.execute(look).await?;
    output::line(&format!(
        "This voids every kubeconfig and client certificate of tenant {}, and restarts its control plane. Its pods go on running.",
        tenant.name
    ));
    output::confirm(args.yes)?;

    let patch = Pki::revocation(tenant.host.clocks().await?.0 - Timestamp(0))?;
    tenant.stop().await?;
    tenant.execute(|seen| tenant.revoke(seen, &patch)).await.with_context(|| {
        format!("the revocation failed, and the tenant is paused; run this again, then `holdfast tenant resume {} -n {}`", tenant.name, tenant.namespace)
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
