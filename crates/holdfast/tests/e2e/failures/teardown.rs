//! Status and deletion need none of a pod's dependencies.

use anyhow::{Result, ensure};
use holdfast_lab::{Process, throughout};
use serde_json::{Value, json};

use crate::kit::*;

pub async fn ghost_pod(pair: &Pair) -> Result<()> {
    let shop = Space::new(pair, "ghost").await?;
    shop.create("serviceaccounts", &json!({"metadata": {"name": "app"}})).await?;
    let (pod, twin) = shop.run(&pod_with("web", json!({"serviceAccountName": "app"}))).await?;

    shop.delete("serviceaccounts/app").await?;
    pair.remote.api().delete(&path_of(&twin)).await?;
    let claims_to_run = |pod: &Value| is_ready(pod) || !container(pod)["state"]["running"].is_null();
    shop.until("pods/web", |pod| !claims_to_run(pod)).await?;
    throughout(A_WHILE, "home does not claim that the container runs", || async {
        let pod = pair.home.api().require(&path_of(&pod)).await?;
        ensure!(!claims_to_run(&pod), "{}", pod["status"]);
        Ok(())
    })
    .await?;

    pair.home.api().delete(&namespace_path(&shop.name)).await?;
    until_gone(&pair.home, &namespace_path(&shop.name)).await?;
    assert!(pair.twins_of(&pod).await?.is_empty());
    until_copies(pair, &twin, &[]).await
}

/// Returns the agent that it starts in place of this one.
pub async fn stuck_volume(pair: &Pair, agent: Process) -> Result<Process> {
    let shop = Space::new(pair, "stuck").await?;
    shop.furnish().await?;
    let (pod, twin) = shop.run(&mounting_pod("web")).await?;
    until_copies(pair, &twin, &["creds", "settings", "web-holdfast-tokens", "holdfast-home-root-ca.crt"])
        .await?;

    agent.kill();
    for object in ["secrets/creds", "configmaps/settings", "pods/web"] {
        shop.delete(object).await?;
    }
    shop.until("pods/web", is_terminating).await?;

    let agent = start_agent(pair, &[])?;
    until_gone(&pair.home, &path_of(&pod)).await?;
    assert!(pair.twins_of(&pod).await?.is_empty());
    until_copies(pair, &twin, &[]).await?;
    Ok(agent)
}
