//! Home and the remote two minor versions apart.

use anyhow::{Result, ensure};
use holdfast_lab::{AuditEntry, ClusterSpec, can_run, eventually, real_nodes_possible, throughout};
use serde_json::json;

use super::field::{Field, running};
use crate::kit::*;

const OLDER: &str = "1.32.3";
const NEWER: &str = "1.34.3";

#[tokio::test(flavor = "multi_thread")]
async fn an_older_home_works_with_a_newer_remote() -> Result<()> {
    apart(OLDER, NEWER).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newer_home_works_with_an_older_remote() -> Result<()> {
    apart(NEWER, OLDER).await
}

async fn apart(home: &str, remote: &str) -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let home = ClusterSpec::new("home").version(home).sim_nodes(1);
    let field = Field::start(home, ClusterSpec::new("remote").version(remote).real_nodes(1)).await?;
    let _agent = field.serve(&field.routes().each_ref().map(String::as_str)).await?;
    let shop = Space::new(&field, "shop").await?;
    shop.create("services", &service("web")).await?;
    let main = json!({"readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1, "timeoutSeconds": 5}, "resources": {"requests": {"cpu": "10m"}}});
    let web = merged(running("web", "echo up; exec httpd -f"), json!({"spec": {"containers": [main]}}));
    let (pod, _) = shop.run(&labelled(web, "web")).await?;
    shop.until("endpointslices", |slices| slices["items"][0]["endpoints"][0]["conditions"]["ready"] == true)
        .await?;
    assert_eq!(shop.kubectl(&["logs", "web"]).await?, "up\n");
    assert_eq!(shop.sh("web", "hostname").await?, "web");

    // Longer than the pause before a drifted copy is written again.
    eventually(PATIENCE, "writes to stop", || async {
        let requests = Requests::from_now(&field);
        let counts = |entry: &&AuditEntry| entry.is_write() && entry.resource != "leases";
        throughout(2 * A_WHILE, "no write", || async {
            let entries = requests.by_side()?.concat();
            entries.iter().find(counts).map_or(Ok(()), |write| anyhow::bail!("{write:?}"))
        })
        .await
    })
    .await?;
    ensure!(is_ready(&field.home.api().require(&path_of(&pod)).await?), "it is no longer Ready");
    shop.delete("pods/web").await?;
    until_gone(&field.home, &path_of(&pod)).await
}
