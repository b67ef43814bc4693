//! A readiness gate at home, as the remote's Services see it.

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use serde_json::{Value, json};

use crate::kit::*;

const GATE: &str = "example.com/warm";

pub async fn closed_gate(space: Space<'_>) -> Result<()> {
    let remote = &space.pair.remote;
    space.create("services", &service("web")).await?;
    let gated = pod_with("web", json!({"readinessGates": [{"conditionType": GATE}]}));
    space.create("pods", &labelled(gated, "web")).await?;
    let pod = space.until("pods/web", |pod| holds(pod, "ContainersReady")).await?;
    let twin = space.pair.twin_of(&pod).await?;
    for (step, open) in [false, true, false].into_iter().enumerate() {
        if step > 0 {
            let patch = json!({"status": {"conditions": [{"type": GATE, "status": if open { "True" } else { "False" }}]}});
            space.kubectl(&["patch", "pod", "web", "--subresource=status", "-p", &patch.to_string()]).await?;
        }
        let follows = |endpoint: &Value| {
            endpoint["targetRef"]["uid"] == uid(&twin) && endpoint["conditions"]["ready"] == open
        };
        let has_it = |slice: &Value| slice["endpoints"].items().iter().any(follows);
        until_any(remote, &beside(&twin, "endpointslices"), has_it).await?;
        let pod = space.until("pods/web", |pod| is_ready(pod) == open).await?;
        ensure!(holds(&pod, "ContainersReady"), "{}", pod["status"]);
    }
    Ok(())
}
