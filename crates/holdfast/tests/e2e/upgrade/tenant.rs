//! A tenant that the release made. Its control plane's pod and its DNS get a new image, so those do restart.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use holdfast_lab::{eventually, throughout};
use serde_json::json;

use super::workloads::{Facts, KINDS, RUNNING, bare, is_settled, workloads};
use crate::kit::*;
use crate::tenant::host::{Host, TEAM, Tenant};
use crate::tenant::protection;

const RELEASED_IMAGE: &str = "lab.test/holdfast:released";

async fn facts(tenant: &Tenant<'_>) -> Result<Facts> {
    let made = kubectl_get(&tenant.host.cluster, &format!("{KINDS} -n {TEAM} -l {}", tenant.made())).await?;
    // The API server's own Service is replaced if it has the wrong address.
    let own =
        tenant.get(&format!("{KINDS},persistentvolumes --field-selector=metadata.name!=kubernetes")).await?;
    Ok(Facts::of(&[own, made]))
}

pub async fn upgrade(host: &Host, released: &Path) -> Result<()> {
    let archive = pack_program(released, RELEASED_IMAGE, host.lab.dir().join("released.tar")).await?;
    host.cluster.real_nodes()[0].import_image(&archive).await?;
    let old = |line: &str| host.terminal.typed(Command::new(released), &format!("tenant {line} -n {TEAM}"));
    Said::by(old(&format!("create a -f values.yaml --image {RELEASED_IMAGE}"))).await?.ok()?;
    let tenant = host.connect_with("a", Command::new(released)).await?;
    let wanted = workloads(&json!({}), "host");
    eventually(PATIENCE, "the tenant to take its workloads", || tenant.apply(&wanted)).await?;
    tenant.until("pods", |pods| is_settled(pods, RUNNING)).await?;
    tenant.attempt("exec db-0 -- sh -c", &["echo kept >/data/file"]).await?.ok()?;
    // The API server makes it again at a wrong address, as when the release has lost its race for it.
    tenant.kubectl("delete service kubernetes").await?;
    tenant.until("service kubernetes", |_| true).await?;
    let before = facts(&tenant).await?;
    assert_eq!(before.records(), RUNNING + 1);
    Said::by(old("snapshot a released.db")).await?.ok()?;
    host.refuses("revoke a --yes", "upgrade it first").await?;

    host.tenant(&format!("create a --image {OWN_IMAGE}")).await?;
    tenant.apply(&bare("later", &json!({}), json!({}))).await?;
    tenant.until("pods", |pods| is_settled(pods, RUNNING + 1)).await?;
    before.hold_in(&facts(&tenant).await?)?;
    let front = host.cluster.api().require(&path_in(TEAM, "services/tenant-a")).await?;
    tenant.until("service kubernetes", |own| own["spec"]["clusterIP"] == front["spec"]["clusterIP"]).await?;

    let tenant = protection::revokes(tenant).await?;
    let version = protection::version(&tenant).await?;
    host.tenant("restore a released.db --yes").await?;
    protection::watchers_list_again(&tenant, version).await?;
    tenant.until("node a", |node| holds(node, "OrphansHeld")).await?;
    tenant.until("pods", |pods| is_settled(pods, RUNNING)).await?;
    throughout(A_WHILE, "all is as it was", || async { before.hold_in(&facts(&tenant).await?) }).await?;
    let kept = eventually(PATIENCE, "a shell", || tenant.kubectl("exec db-0 -- cat /data/file")).await?;
    assert_eq!(kept, "kept\n");
    Ok(())
}
