//! A simulated node's registration and heartbeat.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use holdfast_fence::host::go_arch;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Ledger, now};
use crate::api::{Api, condition};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// The recipe for a simulated node.
#[derive(Clone, Debug)]
pub struct SimNodeSpec {
    pub(super) name: String,
    capacity: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    taints: Vec<Value>,
}

impl SimNodeSpec {
    /// A node with 1,000 CPUs, 4 TiB of memory and room for 5,000 pods.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), capacity: BTreeMap::new(), labels: BTreeMap::new(), taints: vec![] }
            .capacity("cpu", "1000")
            .capacity("memory", "4Ti")
            .capacity("ephemeral-storage", "16Ti")
            .capacity("pods", "5000")
            .label("kubernetes.io/hostname", name)
            .label("kubernetes.io/os", "linux")
            .label("kubernetes.io/arch", go_arch())
    }

    /// Sets how much of a resource the node offers.
    pub fn capacity(mut self, resource: &str, quantity: &str) -> Self {
        self.capacity.insert(resource.into(), quantity.into());
        self
    }

    /// Sets a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Adds a taint.
    pub fn taint(mut self, key: &str, effect: &str) -> Self {
        self.taints.push(json!({"key": key, "effect": effect}));
        self
    }
}

/// A simulated node. Clones are handles to the same one.
#[derive(Clone)]
pub struct SimNode {
    spec: Arc<SimNodeSpec>,
    ip: Ipv4Addr,
    ledger: Ledger,
    pub(super) alive: watch::Sender<bool>,
}

impl SimNode {
    pub(super) fn new(spec: SimNodeSpec, ip: Ipv4Addr, ledger: Ledger) -> Self {
        Self { spec: Arc::new(spec), ip, ledger, alive: watch::Sender::new(true) }
    }

    /// The Node's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The Node's address, which is on loopback. Nothing listens there.
    pub fn ip(&self) -> Ipv4Addr {
        self.ip
    }

    /// Stops heartbeats and pod work, as a dead kubelet would. Its pods still count as running.
    pub fn kill(&self) {
        self.alive.send_replace(false);
    }

    /// Like [`Self::kill`], but its pods stop too. Once revived, it restarts them as their policy allows.
    pub fn power_off(&self) {
        self.kill();
        self.ledger.stop_node(self.name());
    }

    /// Resumes after [`Self::kill`] or [`Self::power_off`].
    pub fn revive(&self) {
        self.alive.send_replace(true);
    }

    pub(super) async fn until_alive(&self) {
        // `self` holds a sender, so the channel cannot close.
        let _ = self.alive.subscribe().wait_for(|alive| *alive).await;
    }

    pub(super) async fn keep_beating(self, api: Api) {
        let api = api.with_timeout(Duration::from_secs(5));
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            self.until_alive().await;
            // The API server may be down; the next beat is the retry.
            let _ = self.beat(&api).await;
        }
    }

    /// Makes sure that the Node exists, is Ready and has a fresh Lease.
    pub(super) async fn beat(&self, api: &Api) -> Result<()> {
        let (name, path) = (self.name(), format!("/api/v1/nodes/{}", self.name()));
        let node = match api.get(&path).await? {
            Some(node) => node,
            None => {
                let metadata = json!({"name": name, "labels": self.spec.labels});
                let spec = json!({"taints": self.spec.taints});
                let node = json!({"metadata": metadata, "spec": spec, "status": self.status()});
                api.create("/api/v1/nodes", &node).await?
            }
        };
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]});
        let renewed = format!("{:.6}", jiff::Timestamp::now());
        let lease = json!({
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": renewed},
        });
        if api.patch(&format!("{LEASES}/{name}"), &lease).await.is_err() {
            api.create(LEASES, &lease).await?;
        }
        if condition(&node, "Ready")["status"] != "True" {
            api.patch(&format!("{path}/status"), &json!({"status": self.status()})).await?;
        }
        Ok(())
    }

    fn status(&self) -> Value {
        let conditions = [
            ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
            ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
            ("PIDPressure", "False", "KubeletHasSufficientPID"),
            ("Ready", "True", "KubeletReady"),
        ]
        .map(|(kind, status, reason)| {
            json!({
                "type": kind, "status": status, "reason": reason,
                "lastHeartbeatTime": now(), "lastTransitionTime": now(),
            })
        });
        json!({
            "capacity": self.spec.capacity,
            "allocatable": self.spec.capacity,
            "conditions": conditions,
            "addresses": [{"type": "InternalIP", "address": self.ip}, {"type": "Hostname", "address": self.name()}],
            // Not 10250, where a real kubelet on this machine would answer.
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 1}},
            "nodeInfo": {"operatingSystem": "linux", "architecture": go_arch(), "containerRuntimeVersion": "lab://1"},
        })
    }
}
