//! Mistakes of set-up, caught before anything is changed.

use serde_json::{Value, json};

use crate::api::{Kind, Query, Request, Side};
use crate::json::Json;
use crate::object::Key;
use crate::{lease, marks, node};

/// Verbs that are needed on a resource, in one namespace or, with none given, in all.
pub struct Right {
    pub kind: Kind,
    pub subresource: &'static str,
    pub namespace: &'static str,
    pub verbs: &'static [&'static str],
}

const fn right(kind: Kind, verbs: &'static [&'static str]) -> Right {
    Right { kind, subresource: "", namespace: "", verbs }
}

const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

pub const HOME_RIGHTS: &[Right] = &[
    right(Kind::Node, &["get", "list", "watch", "create", "patch"]),
    Right { subresource: "status", ..right(Kind::Node, &["patch"]) },
    Right { namespace: lease::NAMESPACE, ..right(Kind::Lease, &["get", "list", "watch", "create", "patch"]) },
    right(Kind::Pod, &["list", "watch", "patch", "delete"]),
    Right { subresource: "status", ..right(Kind::Pod, &["patch"]) },
    right(Kind::Namespace, &["get", "list", "watch"]),
    right(Kind::Secret, &["get", "list", "watch"]),
    right(Kind::ConfigMap, &["get", "list", "watch"]),
    Right { subresource: "token", ..right(Kind::ServiceAccount, &["create"]) },
    right(Kind::Event, &["create"]),
];

pub const REMOTE_RIGHTS: &[Right] = &[
    right(Kind::Node, &["list", "watch"]),
    right(Kind::Namespace, &["list", "watch", "create", "patch", "delete"]),
    right(Kind::Pod, MANAGE),
    right(Kind::Secret, MANAGE),
    right(Kind::ConfigMap, MANAGE),
    right(Kind::Claim, &["list"]),
    right(Kind::PodTemplate, &["get", "patch"]),
];

pub const KEEPER_RIGHTS: &[Right] = &[
    right(Kind::Namespace, &["list"]),
    right(Kind::Pod, &["get", "list", "watch", "create", "patch"]),
    right(Kind::PodTemplate, MANAGE),
];

impl Right {
    pub fn resource(&self) -> String {
        let separator = if self.subresource.is_empty() { "" } else { "/" };
        format!("{}{separator}{}", self.kind.resource(), self.subresource)
    }

    /// Asks whether our own identity has one of the verbs. A review stores nothing.
    pub fn review(&self, side: Side, verb: &str) -> Request {
        let (group, resource, _) = self.kind.names();
        let attributes = json!({
            "group": group, "resource": resource, "subresource": self.subresource, "namespace": self.namespace, "verb": verb,
        });
        Request::create(
            side,
            Kind::AccessReview,
            &Key::default(),
            json!({"spec": {"resourceAttributes": attributes}}),
        )
    }
}

/// What one cluster says about itself and about the node's name.
pub struct Findings {
    pub id: String,
    /// Its Node of that name, or null.
    pub node: Value,
}

/// Lists the Node of this name, which takes no more rights than the agent has on either side.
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
    let named_remote = |node: &Value| node["metadata"]["annotations"][marks::REMOTE_ID].text().to_owned();
    if !home.node.is_null() && !node::is_virtual(&home.node) {
        return Err(Mistake::RealNode(name.into()));
    }
    let Some(remote) = remote else { return Ok(()) };
    let expected = named_remote(&home.node);
    match () {
        () if home.id == remote.id => Err(Mistake::SameCluster),
        // Two clusters may well offload to each other under one node name, once both Nodes exist.
        () if home.node.is_null() && named_remote(&remote.node) == home.id => {
            Err(Mistake::Swapped(name.into()))
        }
        () if !expected.is_empty() && expected != remote.id => {
            Err(Mistake::OtherRemote { node: name.into(), expected, found: remote.id.clone() })
        }
        () => Ok(()),
    }
}
