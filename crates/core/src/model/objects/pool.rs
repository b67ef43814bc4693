//! A remote's node pools, and the Nodes that stand for them at home.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Json, Meta, Packed, annotation, label, marks};
use crate::config::Config;
use crate::engine::cached;
use crate::naming::pools;
use crate::spec::{beyond, tolerations};

pub const ARCHITECTURE: &str = "kubernetes.io/arch";
pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// These speak of one node's life, or would give a pool Node a role or a keeper at home.
const PRIVATE_LABELS: [&str; 8] = [
    HOSTNAME,
    "beta.kubernetes.io/",
    "node-role.kubernetes.io/",
    "node-restriction.kubernetes.io/",
    "karpenter.sh/initialized",
    "karpenter.sh/registered",
    "kubernetes.azure.com/cluster",
    "k8s.io/cloud-provider-aws",
];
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
        let is_public =
            |key: &str| !marks::is_ours(key) && !PRIVATE_LABELS.iter().any(|it| key.starts_with(it));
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

    /// The node selector terms that lead to the pool's nodes.
    pub fn terms(&self, config: &Config) -> Vec<Value> {
        let is_known = config.pool_labels.iter().any(|key| self.shape.labels[key] == *self.pool);
        let keys = config.pool_labels.iter().filter(|key| !is_known || self.shape.labels[key] == *self.pool);
        keys.map(|key| json!({"matchExpressions": [{"key": key, "operator": "In", "values": [self.pool]}]}))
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
