//! Two clusters on the lab's network, with real nodes, and an agent beside home's API server.

use std::ops::Deref;

use anyhow::{Result, ensure};
use holdfast_core::ops::rbac::{HOME_RULES, STATS_RULES};
use holdfast_lab::{ClusterSpec, Process, Route};
use serde_json::{Value, json};

use crate::kit::*;

pub struct Field(Pair);

impl Deref for Field {
    type Target = Pair;
    fn deref(&self) -> &Pair {
        &self.0
    }
}

/// A pod whose one container runs this script, and stops at once when asked to.
pub fn running(name: &str, script: &str) -> Value {
    let main = json!({"command": ["sh", "-c", script]});
    pod_with(name, json!({"terminationGracePeriodSeconds": 1, "containers": [main]}))
}

impl Field {
    pub async fn start(home: ClusterSpec, remote: ClusterSpec) -> Result<Self> {
        let pair = Pair::with(home.networked(), remote).await?;
        let remote_rights = [&remote_rights(), STATS_RULES].concat();
        tokio::try_join!(grant(&pair.home, HOME_RULES), grant(&pair.remote, &remote_rights))?;
        Ok(Self(pair))
    }

    pub async fn serve(&self, flags: &[&str]) -> Result<Process> {
        self.serve_as(NODE, flags).await
    }

    pub async fn serve_as(&self, node: &str, flags: &[&str]) -> Result<Process> {
        let mut command = self.home.command(holdfast().get_program())?;
        command.args(["run", "--node-name", node, "--node-ip", &self.home.ip().to_string()]).args(flags);
        for (flag, cluster) in [("--kubeconfig", &self.home), ("--remote-kubeconfig", &self.remote)] {
            command.arg(flag).arg(cluster.kubeconfig_for(&agent_user(), Route::Inside)?);
        }
        let agent = self.spawn_agent(&mut command)?;
        let leads = || async {
            ensure!(agent.log().contains("leading"), "it does not lead");
            until(&self.home, &format!("/api/v1/nodes/{node}"), is_ready).await
        };
        agent.ready(PATIENCE, leads).await?;
        Ok(agent)
    }

    /// Runs `holdfast dns` on a remote node, and gives the agent's flag for it.
    pub async fn dns(&self) -> Result<(Process, String)> {
        let (node, home) = (&self.remote.real_nodes()[0], self.home_id().await?);
        let mut command = node.command(holdfast().get_program())?;
        command.args(["dns", "--layout", &layout(), "--node-name", NODE, "--home-id", &home]);
        command.args(["--listen", &format!("{}:53", node.ip())]);
        let dns = self.lab.spawn("dns", command.args(["--upstream", &self.remote.ip().to_string()]))?;
        Ok((dns, format!("--remote-dns={}", node.ip())))
    }
}
