//! Evidence about what did and did not happen, from lists, watches, ledgers and audit logs.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use holdfast_core::api::{Json, marks, version_of};
use holdfast_lab::{AuditEntry, AuditMark, Cluster, Event, Run, eventually};
use serde_json::Value;
use tokio::task::JoinHandle;

use super::rig::{KEEPER, Rig};
use crate::kit::*;

/// Fails unless `now` is the very pod that `before` was, with the same container still running.
pub fn undisturbed(before: &Value, now: &Value) -> Result<()> {
    let facts = |pod: &Value| {
        let (id, restarts) = (&container(pod)["containerID"], &container(pod)["restartCount"]);
        let (phase, terminating) = (&pod["status"]["phase"], is_terminating(pod));
        format!("{} {phase} {id} restarts={restarts} terminating={terminating}", uid(pod))
    };
    ensure!(facts(before) == facts(now), "{} was {} and is {}", path_of(before), facts(before), facts(now));
    Ok(())
}

/// Running pods that nothing may disturb, with their twins.
pub struct Steady<'a> {
    rig: &'a Rig,
    pub pods: Vec<Value>,
    pub twins: Vec<Value>,
}

impl<'a> Steady<'a> {
    pub async fn of(rig: &'a Rig, pods: impl IntoIterator<Item = Value>) -> Result<Self> {
        let pods: Vec<Value> = pods.into_iter().collect();
        let twins = futures::future::try_join_all(pods.iter().map(|pod| rig.twin_of(pod))).await?;
        Ok(Self { rig, pods, twins })
    }

    pub async fn check(&self) -> Result<()> {
        for (cluster, pods) in [(&self.rig.home, &self.pods), (&self.rig.remote, &self.twins)] {
            let all = cluster.api().list(ALL_PODS).await?;
            for before in pods {
                let now = all.iter().find(|pod| uid(pod) == uid(before));
                undisturbed(before, now.with_context(|| format!("{} is gone", path_of(before)))?)?;
            }
        }
        self.pods.iter().try_for_each(|pod| self.rig.ran(pod, 1))
    }

    /// Checks once a second, and at the end. A pod that is deleted, replaced or restarted stays so.
    pub async fn hold(&self, duration: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            let at = start.elapsed();
            self.check().await.with_context(|| format!("pods were disturbed {at:.1?} into {duration:?}"))?;
            if at >= duration {
                return Ok(());
            }
            tokio::time::sleep(duration.saturating_sub(start.elapsed()).min(Duration::from_secs(1))).await;
        }
    }

    /// Waits until they are all Ready, or all not, and checks them.
    pub async fn until_ready(&self, ready: bool) -> Result<()> {
        for pod in &self.pods {
            self.rig.until_pod(pod, |pod| is_ready(pod) == ready).await?;
        }
        self.check().await
    }
}

/// Checks every event of a watch, so that no passing state slips between two polls.
pub struct Watchdog {
    breach: Arc<OnceLock<String>>,
    task: JoinHandle<()>,
}

impl Watchdog {
    /// The watch is opened again whenever it ends, starting with the objects as they are then.
    pub async fn start(
        cluster: &Cluster,
        path: &str,
        mut check: impl FnMut(&Event) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (api, path, breach) = (cluster.api().clone(), path.to_owned(), Arc::<OnceLock<_>>::default());
        // A watch with no version could begin with a state that is older than what the test has seen.
        let list = api.require(&path).await?;
        for object in list["items"].items() {
            check(&Event { kind: "ADDED".into(), object: object.clone() })?;
        }
        let (joint, version) = (if path.contains('?') { '&' } else { '?' }, version_of(&list));
        let (mut events, found) =
            (api.watch(&format!("{path}{joint}resourceVersion={version}")).await?, breach.clone());
        let task = tokio::spawn(async move {
            loop {
                while let Some(Ok(event)) = events.next().await {
                    if event.kind != "ERROR"
                        && let Err(error) = check(&event)
                    {
                        found.get_or_init(|| format!("a watch on {path} saw that {error:#}"));
                    }
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
                events = api.watch(&path).await.unwrap_or(events);
            }
        });
        Ok(Self { breach, task })
    }

    /// The virtual Node stays Ready, and so does each of `pods`.
    pub async fn on_readiness(rig: &Rig, pods: &[Value]) -> Result<[Self; 2]> {
        let stays_ready = |uids: Vec<String>| {
            move |Event { object, .. }: &Event| {
                let watched = uids.iter().any(|watched| watched == uid(object));
                ensure!(!watched || is_ready(object), "{} had {}", name(object), condition(object, "Ready"));
                Ok(())
            }
        };
        let node = until(&rig.home, NODE_PATH, is_ready).await?;
        let pods = pods.iter().map(|pod| uid(pod).into()).collect();
        Ok([
            Self::start(&rig.home, "/api/v1/nodes", stays_ready(vec![uid(&node).into()])).await?,
            Self::start(&rig.home, ALL_PODS, stays_ready(pods)).await?,
        ])
    }

    pub fn verdict(&self) -> Result<()> {
        self.breach.get().map_or(Ok(()), |breach| bail!("{breach}"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    !node["spec"]["taints"].item("key", key).is_null()
}

fn is_twin_of(twin: &Value, pod: &Value) -> bool {
    twin["metadata"]["labels"][marks::POD_UID] == uid(pod)
}

/// Whether this is a run of a twin of `pod`.
pub fn serves(run: &Run, pod: &Value) -> bool {
    run.labels.get(marks::POD_UID).is_some_and(|owner| owner == uid(pod))
}

/// What the agents and the keeper asked to change, apart from the heartbeat.
pub fn writes_since(cluster: &Cluster, mark: AuditMark) -> Result<Vec<AuditEntry>> {
    let mut entries = cluster.audit().since(mark)?;
    entries.retain(|entry| {
        let stores_nothing = ["leases", "selfsubjectaccessreviews"].contains(&&*entry.resource);
        entry.is_write() && [AGENT, KEEPER].contains(&&*entry.user) && !stores_nothing
    });
    Ok(entries)
}

impl Rig {
    /// Fails unless twins of `pod` have started exactly this many times.
    pub fn ran(&self, pod: &Value, times: usize) -> Result<()> {
        let runs = self.remote.ledger().matching(|run| serves(run, pod)).len();
        ensure!(runs == times, "{} started {runs} times, not {times}", name(pod));
        Ok(())
    }

    /// Fails if a StatefulSet name has ever run twice at once, on either cluster or across the two.
    pub fn no_name_ran_twice(&self) -> Result<()> {
        let mut by_name = BTreeMap::<String, Vec<Run>>::new();
        for run in [&self.home, &self.remote].into_iter().flat_map(|cluster| cluster.ledger().runs()) {
            let Some(name) = run.labels.get("statefulset.kubernetes.io/pod-name") else { continue };
            let peers = by_name.entry(name.clone()).or_default();
            if let Some(peer) = peers.iter().find(|peer| peer.overlaps(&run)) {
                bail!("{name} ran twice at once:\n{peer:?}\n{run:?}");
            }
            peers.push(run);
        }
        ensure!(!by_name.is_empty(), "no StatefulSet has run");
        Ok(())
    }

    /// Waits until the Node's taint and condition both say so.
    pub async fn until_reachable(&self, reachable: bool) -> Result<Value> {
        let status = if reachable { "True" } else { "False" };
        until(&self.home, NODE_PATH, |node| {
            condition(node, marks::REMOTE_REACHABLE)["status"] == status
                && has_taint(node, marks::UNREACHABLE) != reachable
        })
        .await
    }

    /// Waits for an Event about the object with this name.
    pub async fn until_told(&self, object: &str, reason: &str) -> Result<Value> {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name%3D{object},reason%3D{reason}");
        until_any(&self.home, &path, |_| true).await
    }

    /// Waits until home shows the loss of a twin, and a Ready replacement in its place.
    pub async fn until_remade(&self, before: &Value) -> Result<Value> {
        let restarts = |pod: &Value| container(pod)["restartCount"].as_u64();
        let path = path_of(before);
        let pod = until(&self.home, &path, |pod| is_ready(pod) && restarts(pod) > restarts(before)).await?;
        ensure!(uid(&pod) == uid(before), "{path} is another pod now");
        let running = self.remote.ledger().matching(|run| serves(run, before) && run.stopped.is_none());
        ensure!(running.len() == 1, "{path} has {} running twins", running.len());
        Ok(pod)
    }

    /// Waits until a run-once pod has failed for the loss of its twin.
    pub async fn until_lost(&self, pod: &Value) -> Result<()> {
        let now = self.until_pod(pod, |pod| pod["status"]["phase"] == "Failed").await?;
        ensure!(now["status"]["reason"] == "TwinLost", "it failed with {}", now["status"]);
        ensure!(holds(&now, "DisruptionTarget"), "it failed with {}", now["status"]);
        self.ran(pod, 1)
    }

    /// Waits until each home pod on the virtual node has one twin, and no twin is left over.
    pub async fn until_paired(&self) -> Result<()> {
        eventually(PATIENCE, "one twin for each pod", || async {
            let pods = self.home.api().list("/api/v1/pods?fieldSelector=spec.nodeName%3Dvirtual").await?;
            let twins = self.remote.api().list(ALL_TWINS).await?;
            for pod in &pods {
                ensure!(!is_terminating(pod), "{} is terminating: {}", name(pod), pod["status"]);
                let twin = twins.iter().find(|twin| is_twin_of(twin, pod));
                let twin = twin.with_context(|| format!("{} has no twin: {}", name(pod), pod["status"]))?;
                let shown = |pod| (is_ready(pod), container(pod)["containerID"].clone());
                let (ours, theirs) = (&pod["status"], &twin["status"]);
                ensure!(shown(pod) == shown(twin), "{} shows {ours}, not {theirs}", name(pod));
            }
            for twin in &twins {
                let has_pod = pods.iter().any(|pod| is_twin_of(twin, pod));
                ensure!(has_pod, "a twin has no pod: {twin}");
            }
            let names: Vec<&str> = twins.iter().map(name).collect();
            ensure!(twins.len() == pods.len(), "{} pods have the twins {names:?}", pods.len());
            Ok(())
        })
        .await
    }
}
