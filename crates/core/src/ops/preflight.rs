//! Mistakes of set-up, caught before anything is changed.

use serde_json::Value;

use crate::api::{Kind, Query, Request, Side, annotation, marks};
use crate::config::Config;
use crate::naming::is_virtual;

/// What one cluster says about itself and about the node's name.
pub struct Findings {
    pub id: String,
    /// Its Node of that name, or null.
    pub node: Value,
}

/// Lists the Node of this name, which takes no more permissions than the agent has on either side.
pub fn find_node(side: Side, name: &str) -> Request {
    Request::list(side, Kind::Node, "", Query::named(&name.into()))
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mistake {
    #[error("the node name {0:?} belongs to a node that holdfast did not make; choose another --node-name")]
    RealNode(String),
    #[error("--kubeconfig and --remote-kubeconfig lead to the same cluster; check both, and their contexts")]
    SameCluster,
    #[error(
        "home and remote are swapped: the virtual node {0:?} is in the cluster given as the remote; \
         exchange --kubeconfig and --remote-kubeconfig"
    )]
    Swapped(String),
    #[error(
        "node {node:?} runs its pods on cluster {expected}, but --remote-kubeconfig leads to cluster {found}; \
         correct it or, if that cluster is gone for good, run `kubectl annotate node {node} {}-`",
        marks::REMOTE_ID
    )]
    OtherRemote { node: String, expected: String, found: String },
}

/// `remote` is nothing while it is unreachable.
pub fn judge(name: &str, home: &Findings, remote: Option<&Findings>) -> Result<(), Mistake> {
    if !home.node.is_null() && !is_virtual(&home.node) {
        return Err(Mistake::RealNode(name.into()));
    }
    let Some(remote) = remote else { return Ok(()) };
    let expected = annotation(&home.node, marks::REMOTE_ID).to_owned();
    match () {
        () if home.id == remote.id => Err(Mistake::SameCluster),
        // Two clusters may well offload to each other under one node name, once both Nodes exist.
        () if home.node.is_null() && annotation(&remote.node, marks::REMOTE_ID) == home.id => {
            Err(Mistake::Swapped(name.into()))
        }
        () if !expected.is_empty() && expected != remote.id => {
            Err(Mistake::OtherRemote { node: name.into(), expected, found: remote.id.clone() })
        }
        () => Ok(()),
    }
}

/// The custom kinds that home must define for these settings, each with its remedy.
pub fn definitions(config: &Config) -> impl Iterator<Item = (Kind, &'static str)> {
    let kinds = [
        (config.policies, Kind::OffloadPolicy, "apply charts/holdfast/crds, or drop --policies"),
        (
            config.policies && config.liqo,
            Kind::NamespaceOffloading,
            "apply charts/holdfast/liqo.yaml, or turn the Liqo switch off",
        ),
    ];
    kinds.into_iter().filter(|(on, ..)| *on).map(|(_, kind, remedy)| (kind, remedy))
}
