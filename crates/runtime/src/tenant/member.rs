//! Carries out a replica's way into its tenant's etcd. It reaches the other members through the host's API server,
//! since no etcd takes clients from outside its pod.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use holdfast_core::naming::tenants::{DATA, ETCD_PORT};
use holdfast_core::ops::plan::{Go, Seen};
use holdfast_core::ops::tenant::Tenant;
use holdfast_core::ops::tenant::membership::{Data, Joining, Start, alone};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::forward::dial;
use super::steward::insist;
use super::{etcd, snapshot};
use crate::Connection;
use crate::plans::execute;
use crate::system::replace;

/// Among etcd's own files, so that a restore takes it away at the same stroke.
const LINEAGE: &str = "etcd/lineage";

pub struct Member {
    pub tenant: Tenant,
    pub host: Arc<Connection>,
    pub pod: String,
}

/// What cannot be read is not taken for missing.
fn survey(dir: &Path) -> Result<Data> {
    let (lineage, log) = (dir.join(LINEAGE), dir.join("etcd/member/wal"));
    Ok(Data {
        lineage: lineage.try_exists()?.then(|| fs::read_to_string(&lineage)).transpose()?,
        has_log: log.try_exists()? && fs::read_dir(&log)?.next().is_some(),
    })
}

impl Member {
    async fn execute<T>(&self, plan: impl FnMut(&Seen) -> Go<T>) -> Result<T> {
        execute(std::slice::from_ref(&self.host), (10 * etcd::PATIENCE, "it is tried again"), plan).await
    }

    /// The first answer of another member. A learner gives none.
    async fn ask_peers(&self, verb: &str, body: &Value) -> Result<Value> {
        let (path, mut outcome) = (format!("cluster/member/{verb}"), None);
        for peer in self.execute(|seen| self.tenant.peers_of(seen, &self.pod)).await? {
            let call = async { etcd::call(dial(&self.host, &peer, ETCD_PORT).await?, &path, body).await };
            match timeout(etcd::PATIENCE, call).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(answer) => return Ok(answer),
                failed => drop(outcome.get_or_insert(failed)),
            }
        }
        outcome.context("no other member runs; if all have lost their data, run `holdfast tenant restore`")?
    }

    /// Ends once its etcd may start.
    pub async fn prepare(&self) {
        insist("become a member of etcd", || self.try_to_prepare(Path::new(DATA))).await;
    }

    async fn try_to_prepare(&self, dir: &Path) -> Result<()> {
        let data = survey(dir)?;
        let start = self.execute(|seen| self.tenant.start_of(seen, &self.pod, &data)).await?;
        let (lineage, members) = match start.clone() {
            Start::Alone(lineage) => {
                (lineage.unwrap_or(format!("{:016x}", fastrand::u64(..))), alone(&self.pod))
            }
            Start::Join(lineage) => loop {
                match self.tenant.join(&self.pod, &self.ask_peers("list", &json!({})).await?) {
                    Joining::Call(verb, body) => drop(self.ask_peers(verb, &body).await?),
                    Joining::Admitted(members) if data.has_log => {
                        break snapshot::set_aside(dir).map(|()| (lineage, members))?;
                    }
                    Joining::Admitted(members) => break (lineage, members),
                }
            },
        };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir.join("etcd"))?;
        replace(&dir.join(LINEAGE), lineage.as_bytes())?;
        self.execute(|seen| self.tenant.declare(seen, &self.pod, (&lineage, &members), &start)).await
    }

    /// Ends once its etcd has a vote. The others refuse that until it has caught up.
    pub async fn promote(&self) {
        insist("give this member of etcd a vote", async || {
            let own = TcpStream::connect(("127.0.0.1", ETCD_PORT)).await?;
            let status = timeout(etcd::PATIENCE, etcd::call(own, "maintenance/status", &json!({}))).await??;
            if status["isLearner"] == true {
                self.ask_peers("promote", &json!({"ID": status["header"]["member_id"]})).await?;
            }
            Ok(())
        })
        .await
    }
}
