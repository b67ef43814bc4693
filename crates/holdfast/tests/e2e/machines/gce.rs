//! Machines as the chart installs them, on the stand-in for Compute Engine.

use anyhow::Result;
use holdfast_core::api::Json;
use serde_json::json;

use super::clouds::gce::{Cloud, IMAGE, PORT, PROJECT, ZONES};
use super::clouds::{pack_programs, programs_url};
use super::yard::*;
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn one_command_installs_machines_and_one_removes_them() -> Result<()> {
    let Some(yard) = Yard::start(|spec| spec.real_nodes(1)).await? else { return Ok(()) };
    let (sum, cloud, node) = (pack_programs(&yard)?, Cloud::start(&yard)?, &yard.home.real_nodes()[0]);
    node.import_image(&pack_image(&yard.lab).await?).await?;
    // The agent's pod must reach the machines, as it would in their network.
    let mut route = node.command("ip")?;
    route.args(["route", "add", "10.9.0.0/24", "via", &yard.home.ip().to_string()]);
    Said::by(route).await?.ok()?;
    yard.home.run("ip", &["route", "replace", &yard.home.pod_range(), "via", &node.ip().to_string()]).await?;
    kubectl_line(&yard.home, "taint node home-sim-1 simulated:NoSchedule").await?;
    add_namespace(&yard.home, SYSTEM).await?;
    kubectl_line(
        &yard.home,
        &format!("create secret generic google -n {SYSTEM} --from-file={}", cloud.key.display()),
    )
    .await?;

    let terminal = Terminal::new(&yard.lab, yard.home.kubeconfig(), &[]).await?;
    let peer = format!("peer {NODE} --machines gce --image {OWN_IMAGE} --set machines.secret=google");
    assert!(terminal.run(&format!("{peer} --print-policy")).await?.contains("compute.instances.create"));
    terminal.refuses(&format!("{peer} -- --gce-zone=x"), "--gce-zones").await?;
    let (zones, endpoint, programs) = (ZONES.join(","), &cloud.endpoint, programs_url(PORT));
    let flags = format!(
        "--gce-project={PROJECT} --gce-zones={zones} --gce-images={IMAGE} --gce-endpoint={endpoint} \
         --gce-programs-url={programs} --gce-programs-sha256={sum} --max-hourly-cost=0.05"
    );
    terminal.run(&format!("{peer} -- {flags}")).await?;
    terminal.run("offload default").await?;

    // No zone has the cheapest type, and the next leaves no money for a second machine.
    cloud.state.lock().await.weather.short_of = vec!["e2-small"];
    let web = yard.start_pod(&brisk(pod("web"))).await?;
    assert_eq!(yard.sh("web", "hostname -i").await?.trim(), web["status"]["podIP"]);
    assert!(
        cloud.state.lock().await.instances[&machine_id(&web)]["machineType"].text().ends_with("/e2-medium")
    );
    let large = json!({"containers": [{"resources": {"requests": {"memory": "2500Mi"}}}]});
    yard.create("pods", &pod_with("dear", large)).await?;
    yard.until("pods/dear", |pod| message(pod).contains("--max-hourly-cost")).await?;
    yard.delete("pods/dear").await?;

    terminal.run(&format!("unpeer {NODE} --drain --force --yes")).await?;
    let state = cloud.state.lock().await;
    assert_eq!((state.weather.launched, state.instances.len()), (1, 0));
    assert_no_remains(&yard.home).await
}
