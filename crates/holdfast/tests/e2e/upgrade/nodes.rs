//! A home with two virtual nodes: one for the host, and one for local machines.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use holdfast_core::api::marks;
use holdfast_lab::{Cluster, ClusterSpec, IMAGE, Process, eventually, throughout, write_image};
use serde_json::{Value, json};

use super::workloads::{Facts, KINDS, RUNNING, bare, is_settled, workloads};
use crate::kit::*;
use crate::machines::all_in;
use crate::tenant::host::Host;

const FLEET: &str = "fleet";

fn on(node: &str) -> Value {
    json!({"nodeSelector": {marks::NODE: node}, "tolerations": [{"key": marks::NODE, "operator": "Exists"}]})
}

struct Nodes<'a> {
    host: &'a Host,
    home: Cluster,
    port: u16,
}

/// The harness shows their logs only for a failed test.
struct Agents([Process; 2]);

impl Drop for Agents {
    fn drop(&mut self) {
        self.0.iter().for_each(|agent| print_log_tail(agent.log_path(), 15));
    }
}

impl Nodes<'_> {
    async fn agents(&self, program: &Path) -> Result<Agents> {
        let (lab, home) = (&self.host.lab, &self.home);
        let mut peered = Command::new(program);
        let kubeconfigs = [home.kubeconfig(), self.host.cluster.kubeconfig()];
        peered.args(run_command(NODE, self.port, kubeconfigs).get_args());
        let mut fleet = home.command(program)?;
        fleet.args(["run", "--node-name", FLEET, "--listen", &format!("{}:10260", home.ip())]);
        fleet.args(["--machines", "local", "--state-dir"]).arg(lab.dir().join("state"));
        fleet.arg("--preload-image").arg(lab.dir().join("image.tar"));
        fleet.arg("--kubelet").arg(home.tools().path("kubelet").await?);
        // Whatever the new agent takes for an orphan goes while the test looks.
        let spawn = |mut command: Command| lab.spawn("agent", command.args(["--orphan-quarantine", "1s"]));
        Ok(Agents([spawn(peered)?, spawn(fleet)?]))
    }

    async fn apply(&self, object: &Value) -> Result<()> {
        let file = self.host.lab.dir().join("home.json");
        std::fs::write(&file, object.to_string())?;
        let words = ["apply", "-f", &file.to_string_lossy()];
        eventually(PATIENCE, "home to take it", || self.home.kubectl(&words)).await.map(drop)
    }

    async fn facts(&self) -> Result<Facts> {
        let made = format!("{KINDS} -A -l {}={NODE}", marks::NODE);
        Ok(Facts::of(&[
            kubectl_get(&self.home, &format!("{KINDS},persistentvolumes")).await?,
            kubectl_get(&self.host.cluster, &made).await?,
        ]))
    }

    /// Only the machine's agent is where the API server can reach it.
    async fn sh(&self, pod: &str, script: &str) -> Result<String> {
        if pod == "machine" {
            return self.home.kubectl(&["exec", pod, "--", "sh", "-c", script]).await;
        }
        let its = format!("pods -A -l {}={NODE},app={pod}", marks::NODE);
        sh_in(&self.host.cluster, &kubectl_get(&self.host.cluster, &its).await?["items"][0], script).await
    }
}

pub async fn upgrade(host: &Host, released: &Path) -> Result<()> {
    let home = host.lab.cluster(ClusterSpec::new("home").sim_nodes(1).networked()).await?;
    let nodes = Nodes { host, home, port: host.lab.free_port()? };
    let (home, state, all) = (&nodes.home, host.lab.dir().join("state"), pods("default"));
    write_image(&host.lab.dir().join("image.tar"), &[IMAGE], &[])?;
    let old = nodes.agents(released).await?;
    add_virtual_class(home).await?;
    nodes.apply(&workloads(&on(NODE), "holdfast")).await?;
    nodes.apply(&bare("machine", &on(FLEET), json!({"restartPolicy": "Never"}))).await?;
    until(home, &all, |pods| is_settled(pods, RUNNING + 1)).await?;
    nodes.sh("db", "echo kept >/data/file").await?;
    eventually(PATIENCE, "the machine's shell", || nodes.sh("machine", "echo kept >/tmp/file")).await?;
    let (before, machines) = (nodes.facts().await?, all_in(&state));
    assert_eq!((before.records(), machines.len()), (RUNNING + 2, 1));

    for agent in &old.0 {
        ensure!(agent.terminate(PATIENCE).await?.success(), "{}", agent.log_tail(10));
    }
    let _new = nodes.agents(holdfast().get_program().as_ref()).await?;
    // The new agents are at work: they make a twin, follow an edit and reach the old guest.
    nodes.apply(&bare("later", &on(NODE), json!({}))).await?;
    home.api().patch(&path_in("default", "secrets/creds"), &holding("secrets", "creds", "second")).await?;
    until(home, &all, |pods| is_settled(pods, RUNNING + 2)).await?;
    let copies = format!("/api/v1/secrets?labelSelector=holdfast.dev%2Fnode%3D{NODE}");
    until_any(&host.cluster, &copies, |copy| name(copy) == "creds" && held(copy, "key") == "second").await?;
    let kept = eventually(PATIENCE, "the machine's shell", || nodes.sh("machine", "cat /tmp/file")).await?;
    assert_eq!(kept, "kept\n");
    throughout(A_WHILE, "all is as it was", || async { before.hold_in(&nodes.facts().await?) }).await?;
    assert_eq!((all_in(&state), nodes.sh("db", "cat /data/file").await?), (machines, "kept\n".into()));
    for node in [NODE, FLEET] {
        let node = home.api().require(&format!("/api/v1/nodes/{node}")).await?;
        assert!(is_ready(&node) && condition(&node, marks::ORPHANS_HELD)["status"] == "False", "{node}");
    }

    // What the release made can be taken down too.
    home.kubectl(&["delete", "pod", "machine", "batch", "--wait=false"]).await?;
    until(home, &all, |pods| is_settled(pods, RUNNING)).await?;
    until_true("the machine to go", async || Ok(all_in(&state).is_empty())).await
}
