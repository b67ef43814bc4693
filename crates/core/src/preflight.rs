//! Mistakes of set-up, caught before anything is changed.

use serde_json::{Value, json};

use crate::api::{Kind, Query, Request, Side};
use crate::json::Json;
use crate::object::Key;
use crate::reflection::USUAL;
use crate::{Config, lease, marks, node};

/// Verbs that are needed on a resource, in one namespace or, with none given, in all.
#[derive(Clone, Copy)]
pub struct Right {
    pub kind: Kind,
    pub subresource: &'static str,
    pub namespace: &'static str,
    pub verbs: &'static [&'static str],
}

const fn right(kind: Kind, verbs: &'static [&'static str]) -> Right {
    Right { kind, subresource: "", namespace: "", verbs }
}

const fn part(kind: Kind, subresource: &'static str, verbs: &'static [&'static str]) -> Right {
    Right { subresource, ..right(kind, verbs) }
}

const FOLLOW: &[&str] = &["list", "watch"];
const READ: &[&str] = &["get", "list", "watch"];
/// WebSocket clients open a stream with GET, and SPDY clients with POST.
const CONNECT: &[&str] = &["get", "create"];
const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

pub const HOME_RIGHTS: &[Right] = &[
    right(Kind::Node, &["get", "list", "watch", "create", "patch"]),
    part(Kind::Node, "status", &["patch"]),
    Right { namespace: lease::NAMESPACE, ..right(Kind::Lease, &["get", "list", "watch", "create", "patch"]) },
    right(Kind::Pod, &["list", "watch", "patch", "delete"]),
    part(Kind::Pod, "status", &["patch"]),
    part(Kind::Pod, "binding", &["create"]),
    right(Kind::Namespace, READ),
    right(Kind::Secret, READ),
    right(Kind::ConfigMap, READ),
    part(Kind::ServiceAccount, "token", &["create"]),
    right(Kind::Event, &["create"]),
    right(Kind::Claim, READ),
    part(Kind::Claim, "status", &["patch"]),
    right(Kind::Volume, MANAGE),
    right(Kind::StorageClass, FOLLOW),
    right(Kind::Service, READ),
    right(Kind::EndpointSlice, READ),
    right(Kind::NetworkPolicy, READ),
    right(Kind::Budget, READ),
    right(Kind::Ingress, READ),
    right(Kind::TokenReview, &["create"]),
    right(Kind::SubjectReview, &["create"]),
];

pub const REMOTE_RIGHTS: &[Right] = &[
    right(Kind::Node, FOLLOW),
    right(Kind::Namespace, &["list", "watch", "create", "patch", "delete"]),
    right(Kind::Pod, MANAGE),
    part(Kind::Pod, "status", &["patch"]),
    part(Kind::Pod, "resize", &["patch"]),
    part(Kind::Pod, "ephemeralcontainers", &["patch"]),
    part(Kind::Pod, "log", &["get"]),
    part(Kind::Pod, "exec", CONNECT),
    part(Kind::Pod, "attach", CONNECT),
    part(Kind::Pod, "portforward", CONNECT),
    right(Kind::Secret, MANAGE),
    right(Kind::ConfigMap, MANAGE),
    right(Kind::Claim, MANAGE),
    right(Kind::PodTemplate, &["get", "patch"]),
    right(Kind::Quota, FOLLOW),
    right(Kind::Event, FOLLOW),
    right(Kind::Service, MANAGE),
    right(Kind::EndpointSlice, MANAGE),
    right(Kind::NetworkPolicy, MANAGE),
    right(Kind::Budget, MANAGE),
    right(Kind::Ingress, MANAGE),
];

/// What a confined agent needs outside its own namespaces. An admission policy bounds the writes.
pub const CONFINED_RIGHTS: &[Right] = &[
    right(Kind::Node, FOLLOW),
    right(Kind::Namespace, &["list", "watch", "create", "patch", "delete"]),
    right(Kind::RoleBinding, &["create"]),
];

/// In the namespace of the remote's half of the chart, to tell how the keeper is.
pub const CHECKUP_RIGHTS: &[Right] = &[right(Kind::Deployment, &["list"]), right(Kind::Pod, &["list"])];

/// A gateway's, at home.
pub const GATEWAY_RIGHTS: &[Right] = &[
    right(Kind::Pod, FOLLOW),
    right(Kind::Namespace, READ),
    right(Kind::Node, FOLLOW),
    right(Kind::Service, FOLLOW),
    right(Kind::EndpointSlice, FOLLOW),
    right(Kind::NetworkPolicy, FOLLOW),
];
/// A gateway's on the remote, in the relays' namespace.
pub const LINK_RIGHTS: &[Right] = &[right(Kind::Pod, FOLLOW), part(Kind::Pod, "portforward", CONNECT)];
/// A relay's: across the remote, in each namespace of twins, and in its own. An admission policy bounds the writes.
pub const RELAY_RIGHTS: &[Right] = &[right(Kind::Namespace, FOLLOW)];
pub const DOOR_RIGHTS: &[Right] =
    &[right(Kind::Pod, FOLLOW), right(Kind::Service, FOLLOW), right(Kind::EndpointSlice, MANAGE)];
pub const STAND_IN_RIGHTS: &[Right] =
    &[right(Kind::Pod, READ), right(Kind::Service, MANAGE), right(Kind::EndpointSlice, MANAGE)];

/// What the layout `single` needs besides [`needed_in_place`]. A Role can give it.
pub const SINGLE_RIGHTS: &[Right] = &[right(Kind::Namespace, &["get"]), right(Kind::EndpointSlice, FOLLOW)];

/// At home, for `--policies`.
pub const POLICY_RIGHTS: &[Right] = &[right(Kind::Offloading, FOLLOW), right(Kind::Namespace, &["patch"])];
pub const LIQO_RIGHTS: &[Right] = &[right(Kind::LiqoOffloading, FOLLOW)];
pub const CONFINED_KEEPER_RIGHTS: &[Right] = &[right(Kind::Namespace, FOLLOW)];
/// The rarer of the rights that installing the chart takes, on either side.
pub const PEERING_RIGHTS: &[Right] = &[
    right(Kind::Namespace, &["create"]),
    right(Kind::ClusterRole, &["create", "escalate"]),
    right(Kind::ClusterRoleBinding, &["create"]),
    right(Kind::AdmissionPolicy, &["create"]),
];
/// Whoever has this is an admin.
pub const ADMIN_RIGHT: Right = right(Kind::ClusterRole, &["escalate"]);

/// At home, until the machines' root key exists.
pub const ROOT_KEY_RIGHT: Right = Right { namespace: "kube-system", ..right(Kind::Secret, &["create"]) };

/// Optional, since it opens the whole API of the remote's kubelets.
pub const STATS_RIGHTS: &[Right] = &[part(Kind::Node, "proxy", &["get"])];

/// Optional. Without it, no abandoned namespace is known to be empty, and so none is removed.
pub const INVENTORY_RIGHTS: &[Right] = &[right(Kind::All, &["list"])];

/// At home, for `--tls-signer`.
pub const SIGNING_RIGHTS: &[Right] = &[right(Kind::SigningRequest, &["get", "create"])];

/// What reflecting a listed kind takes on one side.
pub fn to_reflect(kind: Kind, side: Side) -> Right {
    right(kind, if side == Side::Home { READ } else { MANAGE })
}

pub const KEEPER_RIGHTS: &[Right] = &[
    right(Kind::Namespace, &["list"]),
    right(Kind::Pod, &["get", "list", "watch", "create", "patch"]),
    part(Kind::Pod, "status", &["patch"]),
    right(Kind::PodTemplate, MANAGE),
];

/// All that an agent with these settings needs on one side, across the cluster.
pub fn needed(config: &Config, side: Side) -> Vec<Right> {
    let mut rights = match side {
        Side::Remote if config.is_single() => {
            let is_rare = |right: &Right| {
                right.kind == Kind::PodTemplate
                    || rare_rights().iter().any(|rare| rare.resource() == right.resource())
            };
            // The namespace's own admin may not touch templates, so this identity must do for a drain.
            let usual =
                needed_in_place(config).into_iter().chain([right(Kind::PodTemplate, &["list", "delete"])]);
            let usual = usual.filter(|right| !(config.tenant && is_rare(right)));
            return usual.chain(SINGLE_RIGHTS.iter().copied()).collect();
        }
        Side::Remote if config.confined.is_some() => return CONFINED_RIGHTS.to_vec(),
        Side::Remote => REMOTE_RIGHTS.to_vec(),
        Side::Home if config.machines.is_some() => {
            let is_for_clusters = |kind| {
                matches!(kind, Kind::Claim | Kind::Volume | Kind::StorageClass) || USUAL.contains(&kind)
            };
            let usual = HOME_RIGHTS.iter().filter(|right| !is_for_clusters(right.kind)).copied();
            usual
                .chain([right(Kind::Service, &["get", "list"]), right(Kind::NetworkPolicy, FOLLOW)])
                .collect()
        }
        Side::Home => HOME_RIGHTS.to_vec(),
    };
    let optional = [(config.policies, POLICY_RIGHTS), (config.policies && config.liqo, LIQO_RIGHTS)];
    rights.extend(optional.iter().filter(|(on, _)| *on && side == Side::Home).flat_map(|(_, more)| *more));
    rights.extend(config.listed.iter().map(|kind| to_reflect(*kind, side)));
    rights
}

/// What a tenant's agent uses if it has it. Kubernetes' own `admin` role lacks these.
pub fn rare_rights() -> [Right; 4] {
    [
        right(Kind::EndpointSlice, &["get", "create", "patch", "delete"]),
        part(Kind::Pod, "status", &["patch"]),
        part(Kind::Pod, "resize", &["patch"]),
        part(Kind::Pod, "ephemeralcontainers", &["patch"]),
    ]
}

/// What a confined agent needs in each of its namespaces.
pub fn needed_in_place(config: &Config) -> Vec<Right> {
    let usual = REMOTE_RIGHTS.iter().filter(|right| !matches!(right.kind, Kind::Node | Kind::Namespace));
    usual.copied().chain(config.listed.iter().map(|kind| to_reflect(*kind, Side::Remote))).collect()
}

/// The custom kinds that home must define for these settings, each with its remedy.
pub fn definitions(config: &Config) -> impl Iterator<Item = (Kind, &'static str)> {
    let kinds = [
        (config.policies, Kind::Offloading, "apply charts/holdfast/crds, or drop --policies"),
        (
            config.policies && config.liqo,
            Kind::LiqoOffloading,
            "apply charts/holdfast/liqo.yaml, or turn the Liqo switch off",
        ),
    ];
    kinds.into_iter().filter(|(on, ..)| *on).map(|(_, kind, remedy)| (kind, remedy))
}

impl Right {
    pub fn resource(&self) -> String {
        let separator = if self.subresource.is_empty() { "" } else { "/" };
        format!("{}{separator}{}", self.kind.resource(), self.subresource)
    }

    /// Asks whether our own identity has one of the verbs. A review stores nothing.
    pub fn review(&self, side: Side, verb: &str, within: Option<&str>) -> Request {
        let (group, resource, _) = self.kind.names();
        let attributes = json!({
            "group": group, "resource": resource, "subresource": self.subresource, "namespace": within.unwrap_or(self.namespace), "verb": verb,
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

/// What home's version says will go wrong. k3s and RKE2 tunnel to kubelets through an agent of their own.
pub fn caution(home_version: &str) -> Option<&'static str> {
    ["+k3s", "+rke2"].iter().any(|build| home_version.contains(build)).then_some(
        "home is k3s or RKE2, whose API server may not reach a virtual node; \
         if `kubectl logs` and `exec` fail with 502, set `egress-selector-mode: disabled` on its servers",
    )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_k3s_home_is_told_which_setting_it_needs() {
        assert!(caution("v1.34.1+k3s1").is_some_and(|caution| caution.contains("egress-selector-mode")));
        assert_eq!(caution("v1.34.1-eks-1a2b3c"), None);
    }
}
