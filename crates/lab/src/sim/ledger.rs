//! The ground truth about what ran, whatever any status says.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

use crate::api::text;
use crate::task::lock;

/// One stretch of time in which a pod ran on a node. Container restarts within it do not end it.
#[derive(Clone, Debug)]
pub struct Run {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The pod's UID.
    pub uid: String,
    /// Its labels when it started.
    pub labels: BTreeMap<String, String>,
    /// Its annotations when it started.
    pub annotations: BTreeMap<String, String>,
    /// The node's name.
    pub node: String,
    /// When it started.
    pub started: Instant,
    /// When it stopped; `None` while it runs.
    pub stopped: Option<Instant>,
}

impl Run {
    /// Whether the two ran at the same time.
    pub fn overlaps(&self, other: &Run) -> bool {
        self.stopped.is_none_or(|end| other.started < end)
            && other.stopped.is_none_or(|end| self.started < end)
    }
}

/// Every run on a cluster's simulated nodes.
#[derive(Clone, Debug, Default)]
pub struct Ledger(Arc<Mutex<Vec<Run>>>);

impl Ledger {
    /// All runs, in starting order.
    pub fn runs(&self) -> Vec<Run> {
        self.matching(|_| true)
    }

    /// The runs that have not stopped.
    pub fn running(&self) -> Vec<Run> {
        self.matching(|run| run.stopped.is_none())
    }

    /// The runs that pass `test`, in starting order.
    pub fn matching(&self, test: impl Fn(&Run) -> bool) -> Vec<Run> {
        lock(&self.0).iter().filter(|run| test(run)).cloned().collect()
    }

    /// Records a start and returns the run's index.
    pub(super) fn start(&self, pod: &Value) -> usize {
        let metadata = &pod["metadata"];
        let map = |field| serde_json::from_value(Value::clone(field)).unwrap_or_default();
        let mut runs = lock(&self.0);
        runs.push(Run {
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            uid: text(&metadata["uid"]).into(),
            labels: map(&metadata["labels"]),
            annotations: map(&metadata["annotations"]),
            node: text(&pod["spec"]["nodeName"]).into(),
            started: Instant::now(),
            stopped: None,
        });
        runs.len() - 1
    }

    pub(super) fn stop(&self, index: usize) {
        lock(&self.0)[index].stopped.get_or_insert_with(Instant::now);
    }

    pub(super) fn is_running(&self, index: usize) -> bool {
        lock(&self.0)[index].stopped.is_none()
    }

    pub(super) fn stop_node(&self, node: &str) {
        for run in lock(&self.0).iter_mut().filter(|run| run.node == node) {
            run.stopped.get_or_insert_with(Instant::now);
        }
    }
}
