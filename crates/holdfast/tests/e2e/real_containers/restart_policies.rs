//! Pods of the policy `Always` with a container that has a policy of its own.

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::IMAGE;
use serde_json::{Value, json};

use crate::kit::*;

fn once(script: &str) -> Value {
    json!({"name": "once", "image": IMAGE, "restartPolicy": "Never", "command": ["sh", "-c", script]})
}

pub async fn finished_container(space: Space<'_>) -> Result<()> {
    let result =
        |pod: &Value| pod["status"]["containerStatuses"].item("name", "once")["state"]["terminated"].clone();
    space.create("pods", &pod_with("web", json!({"containers": [{}, once("true")]}))).await?;
    let pod = space.until("pods/web", |pod| phase(pod) == "Running" && !result(pod).is_null()).await?;
    force_delete(&space.pair.remote, &space.pair.twin_of(&pod).await?).await?;
    let lost = space.until("pods/web", |pod| phase(pod) == "Failed").await?;
    ensure!(lost["status"]["reason"] == "TwinLost" && result(&lost)["exitCode"] == 0, "{}", lost["status"]);
    ensure!(space.pair.twins_of(&pod).await?.is_empty(), "it was run again");
    Ok(())
}

pub async fn failed_init_container(space: Space<'_>) -> Result<()> {
    space.create("pods", &pod_with("web", json!({"initContainers": [once("exit 3")]}))).await?;
    let pod = space.until("pods/web", |pod| phase(pod) == "Failed").await?;
    let (init, twin) = (&pod["status"]["initContainerStatuses"][0], space.pair.twin_of(&pod).await?);
    ensure!(init["state"]["terminated"]["exitCode"] == 3 && init["restartCount"] == 0, "{init}");
    ensure!(phase(&twin) == "Failed" && !is_terminating(&twin), "its logs are gone");
    Ok(())
}
