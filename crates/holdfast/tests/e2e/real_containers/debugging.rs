//! `kubectl debug` where the remote's pod security level is stricter than home's.

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_core::naming::installed::POD_SECURITY;
use holdfast_lab::IMAGE;
use serde_json::{Value, json};

use crate::kit::*;

pub async fn refused_profile(space: Space<'_>) -> Result<()> {
    let remote = &space.pair.remote;
    let (_, twin) = space.run(&pod("web")).await?;
    let level = json!({"metadata": {"labels": {POD_SECURITY: "baseline"}}});
    remote.api().patch(&namespace_path(namespace_of(&twin)), &level).await?;
    let privileged = pod_with("probe", json!({"containers": [{"securityContext": {"privileged": true}}]}));
    until_refuses(remote, namespace_of(&twin), &privileged, "PodSecurity").await?;

    let debug = async |profile: &str, attach: &str| {
        space.kubectl(&["debug", "web", "--image", IMAGE, "--profile", profile, "-c", profile, attach]).await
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
