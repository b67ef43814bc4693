//! Whether memory follows the size of what is copied.

use anyhow::Result;
use serde_json::json;

use crate::figures::Figures;
use crate::load::pods;
use crate::rig::Rig;
use crate::{Setup, usage};

const COPIES: usize = 100;
/// All that fits in a ConfigMap, near enough.
const SIZE: usize = 1_000_000;

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let mut rig = Rig::start(setup).await?;
    rig.flags = &["--confined=baseline"];
    let (agent, load) = (rig.serve().await?, rig.offloaded());
    let namespace = load.used_namespace("large").await?;
    figures.add("Peak memory with no large copy", usage::peak_megabytes(agent.pid())?, "MB");
    for name in (0..setup.scaled(COPIES)).map(|number| format!("large-{number}")) {
        let map = json!({"metadata": {"name": name}, "data": {"key": "x".repeat(SIZE)}});
        load.api.create(&format!("/api/v1/namespaces/{namespace}/configmaps"), &map).await?;
        let mut pod = load.pod(&name);
        pod["spec"]["volumes"] = json!([{"name": "large", "configMap": {"name": name}}]);
        load.api.create(&pods(&namespace), &pod).await?;
        load.until_running(&name).await?;
    }
    figures.add("Peak memory while they are copied", usage::peak_megabytes(agent.pid())?, "MB");
    let (agent, _) = rig.restart(agent, &load, &namespace, "newcomer").await?;
    rig.settle().await?;
    figures.add("Peak memory in a restart", usage::peak_megabytes(agent.pid())?, "MB");
    Ok(())
}
