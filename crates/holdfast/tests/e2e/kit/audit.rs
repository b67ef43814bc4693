//! What the agent asked of the two clusters, by their own account.

use std::time::Duration;

use anyhow::Result;
use holdfast_lab::{Audit, AuditEntry, AuditMark, eventually, throughout};

use super::{AGENT, PATIENCE, Pair, until_true};

/// The requests of the user [`AGENT`] from the moment this was made.
pub struct Requests([(Audit, AuditMark); 2]);

impl Requests {
    pub fn from_now(pair: &Pair) -> Self {
        Self([&pair.home, &pair.remote].map(|cluster| (cluster.audit().clone(), cluster.audit().mark())))
    }

    /// Home's, then the remote's.
    pub fn by_side(&self) -> Result<[Vec<AuditEntry>; 2]> {
        let [home, remote] = self.0.each_ref().map(|(audit, mark)| audit.since(*mark));
        Ok([home?, remote?].map(|entries| entries.into_iter().filter(|entry| entry.user == AGENT).collect()))
    }

    /// Those about pods, Secrets, ConfigMaps and tokens.
    pub fn for_workloads(&self) -> Result<Vec<AuditEntry>> {
        let mut entries = self.by_side()?.concat();
        entries.retain(|entry| {
            matches!(&*entry.resource, "pods" | "secrets" | "configmaps" | "serviceaccounts")
        });
        Ok(entries)
    }

    pub fn workload_writes(&self) -> Result<Vec<AuditEntry>> {
        Ok(self.for_workloads()?.into_iter().filter(AuditEntry::is_write).collect())
    }

    /// Waits until a new agent has listed the pods of both clusters, and so can act.
    pub async fn until_watching(&self) -> Result<()> {
        let watches = |entry: &AuditEntry| entry.verb == "watch" && entry.resource == "pods";
        let on_both = async || anyhow::Ok(self.by_side()?.iter().all(|side| side.iter().any(watches)));
        until_true("the agent to watch pods on both sides", on_both).await
    }
}

/// Waits until the agent has neither read nor written a workload for longer than any of its pauses.
pub async fn until_idle(pair: &Pair) -> Result<()> {
    eventually(PATIENCE, "the agent to come to rest", || async {
        let requests = Requests::from_now(pair);
        throughout(Duration::from_secs(3), "no request", || async {
            requests.for_workloads()?.first().map_or(Ok(()), |entry| anyhow::bail!("{entry:?}"))
        })
        .await
    })
    .await
}
