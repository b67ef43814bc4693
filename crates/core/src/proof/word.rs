//! The operator's word, which every delete of an unpeering rests on.

use serde_json::{Value, json};

use crate::api::{Json, Meta, marks};
use crate::config::Config;
use crate::model::{Mode, Node, OffloadPolicy};
use crate::naming::pools;

pub struct Word {
    config: Config,
    mode: Mode,
    node: Meta,
    labels: Value,
}

impl Word {
    /// Nothing until the Node of this identity is cordoned and bears the mode.
    pub(crate) fn borne_by(node: &Node, config: &Config, mode: Mode) -> Option<Self> {
        let is_borne = node.standing.unpeering == Some(mode) && node.whole["spec"]["unschedulable"] == true;
        let mut labels = node.whole["metadata"]["labels"].clone();
        labels.set(marks::NODE, &*config.node);
        (is_borne && node.meta.key.name == config.node).then(|| Self {
            config: config.clone(),
            mode,
            node: node.meta.clone(),
            labels,
        })
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Whether it is about the Node of this name.
    pub(crate) fn covers(&self, node: &str) -> bool {
        pools::is_on(&self.config.node, node)
    }

    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    pub(crate) fn node(&self) -> &Meta {
        &self.node
    }

    pub(crate) fn is_steered_to_by(&self, policy: &OffloadPolicy) -> bool {
        policy.admits(&json!({"metadata": {"labels": self.labels}}))
    }
}
