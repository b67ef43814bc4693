//! Simulated nodes: they report what a kubelet would, and run nothing.

mod ledger;
mod node;
mod references;
mod status;
mod worker;
mod workload;

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use serde_json::Value;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinSet;

pub use ledger::{Ledger, Run};
pub use node::{SimNode, SimNodeSpec};

use crate::api::{Api, items, text};
use crate::control_plane::START_TIMEOUT;
use crate::site::Site;
use crate::task::lock;
use crate::wait::eventually;

/// Pod annotation: the containers exit after this many milliseconds. The restart policy then applies.
pub const RUN_FOR: &str = "lab.holdfast.dev/run-for";
/// Pod annotation: the code that the containers exit with; 0 by default.
pub const EXIT_CODE: &str = "lab.holdfast.dev/exit-code";
/// Pod annotation: stopping takes this many milliseconds, or the grace period if that is shorter.
pub const STOP_AFTER: &str = "lab.holdfast.dev/stop-after";

const BOUND_PODS: &str = "/api/v1/pods?fieldSelector=spec.nodeName%21%3D";

/// All simulated nodes of one cluster. They share one watch.
pub(crate) struct Simulator {
    pub ledger: Ledger,
    site: Arc<Site>,
    api: Api,
    cluster: u8,
    ranges: u8,
    nodes: Mutex<Vec<SimNode>>,
    node_added: Notify,
    /// Bounds the calls made for pods. Heartbeats do not queue here.
    calls: Semaphore,
    addresses: AtomicU32,
    /// The paths of the root authorities' ConfigMaps that have been seen. Nearly every pod mounts one.
    root_cas: Mutex<HashSet<String>>,
}

/// Each pod's worker, by UID. Dropping a sender tells its worker that the pod is gone.
#[derive(Default)]
struct Workers {
    pods: HashMap<String, watch::Sender<Arc<Value>>>,
    tasks: JoinSet<()>,
}

impl Simulator {
    pub fn new(site: Arc<Site>, api: Api, cluster: u8, ranges: u8) -> Arc<Self> {
        Arc::new(Self {
            ledger: Ledger::default(),
            site,
            api,
            cluster,
            ranges,
            nodes: Mutex::default(),
            node_added: Notify::new(),
            calls: Semaphore::new(16),
            addresses: AtomicU32::new(0),
            root_cas: Mutex::default(),
        })
    }

    pub fn nodes(&self) -> Vec<SimNode> {
        lock(&self.nodes).clone()
    }

    pub async fn add(self: &Arc<Self>, spec: SimNodeSpec) -> Result<SimNode> {
        let (node, first) = {
            let mut nodes = lock(&self.nodes);
            ensure!(nodes.iter().all(|node| node.name() != spec.name), "{} already exists", spec.name);
            // On loopback, so that an API server asked for logs never dials out of the machine.
            let ip = u32::from(Ipv4Addr::new(127, self.cluster, 0, 1)) + nodes.len() as u32;
            let node = SimNode::new(spec, ip.into(), self.ledger.clone());
            nodes.push(node.clone());
            (node, nodes.len() == 1)
        };
        if first {
            self.site.background(self.clone().follow_pods())?;
        } else {
            self.node_added.notify_one();
        }
        node.beat(&self.api).await?;
        self.site.background(node.clone().keep_beating(self.api.clone()))?;
        schedulable(&self.api, node.name()).await?;
        Ok(node)
    }

    /// An address from the part of the cluster's pod range that real nodes do not use.
    fn pod_ip(&self) -> Ipv4Addr {
        let n = self.addresses.fetch_add(1, Ordering::Relaxed) % (192 * 250);
        Ipv4Addr::new(10, 100 + self.ranges, 64 + (n / 250) as u8, 2 + (n % 250) as u8)
    }

    async fn follow_pods(self: Arc<Self>) {
        let mut workers = Workers::default();
        loop {
            // Always list again: after a restore, a watch from the old version would stay silent.
            tokio::select! {
                _ = self.list_and_watch(&mut workers) => tokio::time::sleep(Duration::from_millis(200)).await,
                () = self.node_added.notified() => {}
            }
        }
    }

    async fn list_and_watch(self: &Arc<Self>, workers: &mut Workers) -> Result<()> {
        let list = self.api.require(BOUND_PODS).await?;
        let listed: HashSet<_> = items(&list["items"]).iter().map(uid).collect();
        workers.pods.retain(|uid, _| listed.contains(uid.as_str()));
        items(&list["items"]).iter().for_each(|pod| self.dispatch(workers, pod.clone()));
        let path = format!("{BOUND_PODS}&resourceVersion={}", text(&list["metadata"]["resourceVersion"]));
        drop(list);
        let mut events = self.api.watch(&path).await?;
        while let Some(event) = events.next().await.transpose()? {
            match &*event.kind {
                "ADDED" | "MODIFIED" => self.dispatch(workers, event.object),
                "DELETED" => drop(workers.pods.remove(uid(&event.object))),
                _ => bail!("the watch ended with {}", event.object),
            }
        }
        Ok(())
    }

    fn dispatch(self: &Arc<Self>, workers: &mut Workers, mut pod: Value) {
        let node = lock(&self.nodes).iter().find(|node| pod["spec"]["nodeName"] == node.name()).cloned();
        let Some(node) = node else { return };
        if let Some(metadata) = pod["metadata"].as_object_mut() {
            metadata.remove("managedFields");
        }
        if let Some(worker) = workers.pods.get(uid(&pod)) {
            worker.send_replace(Arc::new(pod));
            return;
        }
        let uid = uid(&pod).to_owned();
        let (sender, receiver) = watch::channel(Arc::new(pod));
        workers.pods.insert(uid, sender);
        workers.tasks.spawn(worker::run(self.clone(), node, receiver));
        while workers.tasks.try_join_next().is_some() {}
    }
}

/// Waits until the controller manager has lifted the taint that every new Node gets.
pub(crate) async fn schedulable(api: &Api, name: &str) -> Result<()> {
    eventually(START_TIMEOUT, &format!("node {name} to be schedulable"), || async {
        let node = api.require(&format!("/api/v1/nodes/{name}")).await?;
        let taints = &node["spec"]["taints"];
        let unready = |key| matches!(key, "node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable");
        ensure!(!items(taints).iter().any(|taint| unready(text(&taint["key"]))), "its taints are {taints}");
        Ok(())
    })
    .await
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// The time in whole seconds, as the API stores it.
fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
