//! `kubectl debug` where the remote's pod security level is stricter than home's.

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_core::naming::installed::POD_SECURITY;
use holdfast_lab::IMAGE;
use serde_json::{Value, json};

use crate::kit::*;

pub async fn refused_profile(space: Space<'_>) -> Result<()> {
    let Pair { home, remote, .. } = space.pair;
    let (_, twin) = space.run(&pod("web")).await?;
    let level = json!({"metadata": {"labels": {POD_SECURITY: "baseline"}}});
    remote.api().patch(&namespace_path(namespace_of(&twin)), &level).await?;
    // The API server reads the level from a cache.
    let refuses = || async {
        let flags =
            ["run", "probe", "--privileged", "--dry-run=server", "--image", IMAGE, "-n", namespace_of(&twin)];
        ensure!(remote.kubectl(&flags).await.is_err_and(|error| error.to_string().contains("PodSecurity")));
        Ok(())
    };
    holdfast_lab::eventually(PATIENCE, "the level to hold", refuses).await?;

    let debug = async |profile: &str, attach: &str| {
        let flags = [
            "debug",
            "web",
            "-n",
            &space.name,
            "--image",
            IMAGE,
            "--profile",
            profile,
            "-c",
            profile,
            attach,
        ];
        home.kubectl(&flags).await
    };
    let state =
        |pod: &Value, name| pod["status"]["ephemeralContainerStatuses"].item("name", name)["state"].clone();
    let refused = tokio::time::timeout(PATIENCE, debug("general", "--attach")).await;
    debug("baseline", "--attach=false").await?;
    let pod = space.until("pods/web", |pod| !state(pod, "baseline")["running"].is_null()).await?;
    ensure!(refused.is_ok(), "kubectl debug hangs");
    let end = &state(&pod, "general")["terminated"];
    ensure!(end["reason"] == "RemoteRefused" && end["message"].text().contains("SYS_PTRACE"), "{end}");
    space.told(&pod, "RemoteRefused", "SYS_PTRACE").await
}
