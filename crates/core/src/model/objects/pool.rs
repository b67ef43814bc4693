//! A remote's node pools, and the Nodes that stand for them at home.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::OUT_OF_SERVICE;
use crate::api::{Json, Meta, Packed, annotation, label, marks};
use crate::config::Config;
use crate::engine::cached;
use crate::naming::pools;
use crate::spec::{beyond, tolerations};

pub const ARCHITECTURE: &str = "kubernetes.io/arch";
pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// These speak of one node's life, or would give a pool Node a role or a keeper at home. A zone would count in the
/// topology spread of home's own pods, which could never go there.
const PRIVATE_LABELS: [&str; 12] = [
    HOSTNAME,
    "topology.",
    "failure-domain.",
    "nvidia.com/gpu.deploy.",
    "nvidia.com/gpu-driver-upgrade",
    "beta.kubernetes.io/",
    "node-role.kubernetes.io/",
    "node-restriction.kubernetes.io/",
    "karpenter.sh/initialized",
    "karpenter.sh/registered",
    "kubernetes.azure.com/cluster",
    "k8s.io/cloud-provider-aws",
];
/// A tenant has no nodes of its own that these could be confused with.
const OF_PLACES: [&str; 2] = ["topology.", "node-role.kubernetes.io/"];
/// A node has these while it comes, goes or ails.
const PASSING_TAINTS: [&str; 7] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "cloud.google.com/impending-node-termination",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
];
/// The remote is not trusted with the size of home's objects.
const MOST_LABELS: usize = 128;
const MOST_TAINTS: usize = 16;

/// Whether a taint says something of a node for longer than it takes to start, stop or heal.
pub fn is_lasting(taint: &Value) -> bool {
    let key = taint["key"].text();
    !PASSING_TAINTS.iter().any(|start| key.starts_with(start)) && !awaits_daemon(taint)
}

/// A daemon's operator sets such a taint until the daemon runs on the node.
pub fn awaits_daemon(taint: &Value) -> bool {
    taint["key"].text().ends_with("agent-not-ready") || taint["key"] == "cni.istio.io/not-ready"
}

/// A node of the remote, as a part of its pool.
#[derive(Clone, Debug, Hash)]
pub struct Membership {
    /// The name of the pool's Node at home.
    pub node: Arc<str>,
    pub pool: Arc<str>,
    pub labels: Packed,
    /// The lasting ones that twins do not all tolerate.
    pub taints: Packed,
    /// Whether nothing but those keeps a pod off it.
    pub is_open: bool,
}

impl Membership {
    pub fn read(config: &Config, node: &Value, is_ready: bool) -> Option<Self> {
        let pool = config.pool_labels.iter().map(|key| label(node, key)).find(|pool| !pool.is_empty())?;
        (label(node, "kubernetes.io/os") != "windows").then_some(())?;
        let is_public = |key: &String| {
            config.pool_labels.contains(key)
                || (config.from_host.nodes && OF_PLACES.iter().any(|it| key.starts_with(it)))
                || !(marks::is_ours(key) || PRIVATE_LABELS.iter().any(|it| key.starts_with(it)))
        };
        let labels = node["metadata"]["labels"].entries().filter(|(key, _)| is_public(key));
        let mut labels: Vec<_> = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
        labels.sort_by_key(|(key, _)| !config.pool_labels.contains(key));
        labels.truncate(MOST_LABELS);
        let bars =
            |taint: &Value| !tolerations::admits(&json!({"taints": [taint]}), &config.remote.tolerations);
        let barring = node["spec"]["taints"].items().iter().filter(|taint| bars(taint));
        let (lasting, passing): (Vec<_>, Vec<_>) =
            barring.partition(|taint| is_lasting(taint) && !marks::is_ours(taint["key"].text()));
        let taints = lasting.iter().take(MOST_TAINTS).map(|taint| taint.only(|field| field != "timeAdded"));
        Some(Self {
            node: pools::name(&config.node, pool),
            pool: pool.into(),
            labels: Packed::new(&labels.into_iter().collect()),
            taints: Packed::new(&taints.collect()),
            is_open: is_ready && passing.is_empty() && node["spec"]["unschedulable"] != true,
        })
    }
}

/// What the nodes of a pool have in common. Its Node stores this, for when the pool has none.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub labels: Value,
    pub taints: Vec<Value>,
    /// The most that one node has of each resource.
    pub size: Value,
}

impl Shape {
    /// The keys of the labels that have the pool's name for their value.
    fn keys<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a String> {
        self.labels.entries().filter(move |(_, value)| *value == pool).map(|(key, _)| key)
    }

    /// Whether the pool was found by a label that the operator no longer names.
    pub fn is_retired(&self, config: &Config, pool: &str) -> bool {
        self.keys(pool).next().is_some() && !self.keys(pool).any(|key| config.pool_labels.contains(key))
    }
}

/// What the agent knows a taint of its own by.
pub fn taint_id(taint: &Value) -> Value {
    json!(format!("{}:{}", taint["key"].text(), taint["effect"].text()))
}

/// Which labels and taints of a pool Node the agent has set.
pub fn applied_to(node: &Value) -> Value {
    serde_json::from_str(annotation(node, marks::APPLIED)).unwrap_or_default()
}

/// The Node that stands for a pool.
#[derive(Clone, Debug, Hash)]
pub struct PoolNode {
    pub meta: Meta,
    pub pool: Arc<str>,
    pub shape: Shape,
    pub whole: Arc<Value>,
}

impl PoolNode {
    pub fn read(node: &str, object: &Arc<Value>) -> Option<Self> {
        pools::own(node, object).map(|_| Self {
            meta: Meta::read(object),
            pool: label(object, marks::POOL).into(),
            shape: serde_json::from_str(annotation(object, marks::POOL_SHAPE)).unwrap_or_default(),
            whole: object.clone(),
        })
    }

    pub fn name(&self) -> &Arc<str> {
        &self.meta.key.name
    }

    /// Whether it has all the labels that a pod asks for.
    pub fn suits(&self, spec: &Value) -> bool {
        beyond(spec, self.name(), self.whole["metadata"]["labels"].clone(), false).is_some()
    }

    /// Whether an operator lets a new pod with these tolerations on it. The pool's own taints are the remote's to judge.
    pub fn admits(&self, tolerations: &[Value]) -> bool {
        let (mut spec, applied) = (self.whole["spec"].clone(), applied_to(&self.whole));
        spec.retain("taints", |taint| {
            taint["key"] == marks::CORDONED || !applied["taints"].items().contains(&taint_id(taint))
        });
        !self.meta.terminating && tolerations::admits(&spec, tolerations)
    }

    pub fn is_out_of_service(&self) -> bool {
        !self.whole["spec"]["taints"].item("key", OUT_OF_SERVICE).is_null()
    }

    /// The node selector terms that lead to the pool's nodes.
    pub fn terms(&self, config: &Config) -> Vec<Value> {
        let is_retired = self.shape.is_retired(config, &self.pool);
        let known: Vec<_> = self
            .shape
            .keys(&self.pool)
            .filter(|key| is_retired || config.pool_labels.contains(key))
            .collect();
        let keys = if known.is_empty() { config.pool_labels.iter().collect() } else { known };
        keys.into_iter()
            .map(|key| json!({"matchExpressions": [{"key": key, "operator": "In", "values": [self.pool]}]}))
            .collect()
    }

    /// What a pod on this Node requires of the remote's nodes. Unless it has named the pool, any node with the labels
    /// that it asks for will do, so its twin outlives a pool that is replaced by another.
    pub fn required_by(&self, config: &Config, spec: &Value, parent: &Value) -> Vec<Value> {
        let labels = parent["metadata"]["labels"].only(|key| key != ARCHITECTURE);
        beyond(spec, &config.node, labels, true).unwrap_or_else(|| self.terms(config))
    }
}

cached!(PoolNode);
