//! From the last release to this build, with everything running: a peering, a machine and a tenant.

mod nodes;
mod tenant;
mod workloads;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use holdfast_lab::{can_run, real_nodes_possible};

use crate::tenant::host::{Host, socat};

/// The release's binary: the one that `HOLDFAST_RELEASED` names, or else one built from git's history.
fn released() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("HOLDFAST_RELEASED") {
        return std::fs::canonicalize(&path)
            .with_context(|| format!("HOLDFAST_RELEASED names {}", path.display()));
    }
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/released.sh"));
    // Cargo sets these for a test. Some build scripts watch them, and would have all above them compiled again.
    let cargos = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"];
    for (name, _) in std::env::vars_os() {
        if cargos.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            build.env_remove(name);
        }
    }
    let built = build.stdin(Stdio::null()).output()?;
    let complaint = String::from_utf8_lossy(&built.stderr);
    ensure!(built.status.success(), "the release cannot be built: {complaint}");
    Ok(String::from_utf8(built.stdout)?.trim_end().into())
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_restarts_and_no_record_is_lost() -> Result<()> {
    let released = real_nodes_possible().and(socat()).and_then(|_| released());
    let released = match released {
        Ok(released) => released,
        Err(why) => {
            can_run(Err(why));
            return Ok(());
        }
    };
    let host = Host::start().await?;
    tokio::try_join!(nodes::upgrade(&host, &released), tenant::upgrade(&host, &released)).map(drop)
}
