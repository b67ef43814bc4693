//! Kubernetes' own tests, on a real node and with every pod offloaded. `scripts/conformance.sh` runs this.

mod report;
mod suite;

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_lab::{Cluster, ClusterSpec, Lab, real_nodes_possible};
use serde_json::json;

use crate::kit::*;
use suite::Suite;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes half an hour, and upstream's tests; run scripts/conformance.sh"]
async fn what_passes_on_a_real_node_passes_offloaded() -> Result<()> {
    real_nodes_possible()?;
    let [real, offloaded] = [Suite::new("real")?, Suite::new("offloaded")?];
    tokio::try_join!(Box::pin(on_a_real_node(&real)), Box::pin(on_the_virtual_node(&offloaded)))?;
    report::compare(&report::read(&real.reports)?, &report::read(&offloaded.reports)?)
}

async fn on_a_real_node(suite: &Suite) -> Result<()> {
    if !suite.is_chosen() {
        return Ok(());
    }
    let lab = Lab::new()?;
    let cluster = lab.cluster(ClusterSpec::new("real").apart().tunnel().real_nodes(1)).await?;
    cluster.real_nodes()[0].import_image(&suite.images()).await?;
    suite.run(&lab, &cluster).await
}

async fn on_the_virtual_node(suite: &Suite) -> Result<()> {
    if !suite.is_chosen() {
        return Ok(());
    }
    let cluster = |name| ClusterSpec::new(name).apart().real_nodes(1);
    let desk = Desk::with(cluster("home").mutating_policies().tunnel(), cluster("remote")).await?;
    let Pair { home, remote, lab, .. } = &desk.pair;
    remote.real_nodes()[0].import_image(&suite.images()).await?;
    // The tests run privileged pods, and dial bare addresses.
    desk.peer(&format!("--image {OWN_IMAGE} --set podSecurity=privileged,network.capture.enabled=true"))
        .await?;
    leave_only_the_virtual_node(home).await?;

    let strays = Mutex::new(std::collections::BTreeSet::new());
    let at_home = format!("{ALL_PODS}?fieldSelector=spec.nodeName%3D{}", home.real_nodes()[0].name());
    let look_for_strays = async {
        while let Ok(pods) = home.api().list(&at_home).await {
            let tested = pods.iter().filter(|pod| namespace_of(pod) != "holdfast-system");
            strays.lock().unwrap().extend(tested.map(path_of));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        anyhow::bail!("home has stopped answering")
    };
    tokio::select! { ran = suite.run(lab, home) => ran, lost = look_for_strays => lost }?;
    let strays = strays.into_inner()?;
    ensure!(strays.is_empty(), "these pods were not offloaded: {strays:?}");
    Ok(())
}

/// The tests choose only nodes with no taint, so home's admission takes ours off, and the real node gets one.
async fn leave_only_the_virtual_node(home: &Cluster) -> Result<()> {
    let untaint = "[JSONPatch{op: 'add', path: '/spec/taints', value: object.spec.?taints.orValue([]).filter(taint, taint.key != 'holdfast.dev/node')}]";
    add_mutation(home, "untaint", ("nodes", "UPDATE"), "true", untaint).await?;
    // A DaemonSet's pod runs on the remote only if it names the taint.
    let tolerate = "[JSONPatch{op: 'add', path: '/spec/tolerations/-', value: {'key': 'holdfast.dev/node', 'operator': 'Exists'}}]";
    let of_daemon_set =
        "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')";
    add_mutation(home, "tolerate", ("pods", "CREATE"), of_daemon_set, tolerate).await?;
    let closed = json!({"spec": {"taints": [{"key": "closed", "effect": "NoSchedule"}]}});
    home.api().patch(&format!("/api/v1/nodes/{}", home.real_nodes()[0].name()), &closed).await?;
    until_true("the taint to come off", async || {
        Ok(home.api().patch(NODE_PATH, &json!({})).await?["spec"]["taints"].is_null())
    })
    .await
}
