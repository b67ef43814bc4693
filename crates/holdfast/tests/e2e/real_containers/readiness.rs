//! A readiness gate at home, as the remote's Services see it.

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use serde_json::{Value, json};

use crate::kit::*;

const GATE: &str = "example.com/warm";

pub async fn closed_gate(space: Space<'_>) -> Result<()> {
    let Pair { home, remote, .. } = space.pair;
    space.create("services", &service("web")).await?;
    let gated = pod_with("web", json!({"readinessGates": [{"conditionType": GATE}]}));
    space.create("pods", &merged(gated, json!({"metadata": {"labels": {"app": "web"}}}))).await?;
    let pod = space.until("pods/web", |pod| condition(pod, "ContainersReady")["status"] == "True").await?;
    let twin = space.pair.twin_of(&pod).await?;
    for (step, open) in [false, true, false].into_iter().enumerate() {
        if step > 0 {
            let patch = json!({"status": {"conditions": [{"type": GATE, "status": if open { "True" } else { "False" }}]}});
            home.kubectl(&[
                "patch",
                "pod",
                "web",
                "-n",
                &space.name,
                "--subresource=status",
                "-p",
                &patch.to_string(),
            ])
            .await?;
        }
        let follows = |endpoint: &Value| {
            endpoint["targetRef"]["uid"] == uid(&twin) && endpoint["conditions"]["ready"] == open
        };
        until(remote, &beside(&twin, "endpointslices"), |slices| {
            slices["items"].items().iter().flat_map(|slice| slice["endpoints"].items()).any(follows)
        })
        .await?;
        let pod = space.until("pods/web", |pod| is_ready(pod) == open).await?;
        ensure!(condition(&pod, "ContainersReady")["status"] == "True", "{}", pod["status"]);
    }
    Ok(())
}
