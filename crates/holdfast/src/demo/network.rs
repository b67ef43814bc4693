//! The demo's pod network: `holdfast peer` installs it, and a request crosses each way.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holdfast_core::api::Json;
use holdfast_lab::{Cluster, IMAGE, Lab, eventually, write_program_image};
use serde_json::json;

use super::{NODE, PATIENCE};

const OWN_IMAGE: &str = "lab.test/holdfast:demo";
const SYSTEM: &str = "holdfast-system";
pub const PORT: u16 = 8080;

/// A shell's words that serve the pod's name over HTTP, in the background.
pub fn serve() -> String {
    format!("echo \"hello from $HOSTNAME\" >/tmp/index.html; httpd -p {PORT} -h /tmp")
}

/// Peers the clusters and stops the chart's agent, so that the demo can run one that is easy to kill.
/// Returns the flags that tell that one of the network.
pub async fn install(lab: &Lab, home: &Cluster, remote: &Cluster) -> Result<Vec<String>> {
    let (program, archive) = (std::env::current_exe()?, lab.dir().join("holdfast.tar"));
    write_program_image(&archive, OWN_IMAGE, &program)?;
    try_join_all([home, remote].map(|cluster| cluster.real_nodes()[0].import_image(&archive))).await?;
    let helm = home.tools().path("helm").await?;
    let mut peer = Command::new(program);
    peer.args(["peer", NODE, "--image", OWN_IMAGE]);
    peer.args(["--set=agent.replicas=1", "--set=network.relay.replicas=1", "--set=keeper.enabled=false"]);
    peer.arg("--kubeconfig").arg(home.kubeconfig()).arg("--remote-kubeconfig").arg(remote.kubeconfig());
    peer.env("PATH", helm.parent().context("helm is in no folder")?).env("HOME", lab.dir());
    let peer = lab.spawn("peer", &mut peer)?;
    let ended = || async { peer.exit_status().context("it runs") };
    let status = eventually(3 * PATIENCE, "`holdfast peer` to end", ended).await?;
    ensure!(status.success(), "`holdfast peer` failed:\n{}", peer.log_tail(20));

    let path = format!("/apis/apps/v1/namespaces/{SYSTEM}/deployments/holdfast-{NODE}");
    let agent = home.api().patch(&path, &json!({"spec": {"replicas": 0}})).await?;
    let flags =
        agent["spec"]["template"]["spec"]["containers"][0]["args"].items().iter().map(|flag| flag.text());
    let wanted = ["--pod-range=", "--relay-namespace=", "--gateway-namespace=", "--confined="];
    Ok(flags.filter(|flag| wanted.iter().any(|it| flag.starts_with(it))).map(Into::into).collect())
}

/// A pod on home's own node, and a Service for it and for the offloaded ones.
pub async fn furnish(home: &Cluster) -> Result<()> {
    let script = format!("trap exit TERM; {}; while sleep 1; do :; done", serve());
    let container = json!({"name": "shop", "image": IMAGE, "command": ["sh", "-c", script]});
    let pod =
        json!({"metadata": {"name": "shop", "labels": {"app": "shop"}}, "spec": {"containers": [container]}});
    home.api().create("/api/v1/namespaces/default/pods", &pod).await?;
    for name in ["shop", "web"] {
        let spec = json!({"selector": {"app": name}, "ports": [{"port": 80, "targetPort": PORT}]});
        let service = json!({"metadata": {"name": name}, "spec": spec});
        home.api().create("/api/v1/namespaces/default/services", &service).await?;
    }
    Ok(())
}

/// Says what each side hears from the other's Service.
pub async fn cross(home: &Cluster) -> Result<()> {
    for (place, caller, service) in [("at home", "shop", "web"), ("on the remote", "deployment/web", "shop")]
    {
        let url = format!("http://{service}");
        let heard = eventually(PATIENCE, &url, || async {
            home.kubectl(&["exec", caller, "--", "timeout", "5", "wget", "-qO-", &url]).await
        });
        super::say(&format!("{caller}, {place}, asks {url} and hears: {}", heard.await?.trim()));
    }
    Ok(())
}
