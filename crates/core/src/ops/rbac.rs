//! The RBAC rules that each part of holdfast needs. The charts' and the published roles are generated from these.

use serde_json::json;

use crate::api::{Key, Kind, Request, Side};
use crate::config::Config;
use crate::model::Reflection;
use crate::node::lease;

/// Verbs that are needed on a resource, in one namespace or, with none given, in all.
#[derive(Clone, Copy)]
pub struct PolicyRule {
    pub kind: Kind,
    pub subresource: &'static str,
    pub namespace: &'static str,
    pub verbs: &'static [&'static str],
}

const fn rule(kind: Kind, verbs: &'static [&'static str]) -> PolicyRule {
    PolicyRule { kind, subresource: "", namespace: "", verbs }
}

const fn part(kind: Kind, subresource: &'static str, verbs: &'static [&'static str]) -> PolicyRule {
    PolicyRule { subresource, ..rule(kind, verbs) }
}

const FOLLOW: &[&str] = &["list", "watch"];
const READ: &[&str] = &["get", "list", "watch"];
/// WebSocket clients open a stream with GET, and SPDY clients with POST.
const CONNECT: &[&str] = &["get", "create"];
const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

pub const HOME_RULES: &[PolicyRule] = &[
    rule(Kind::Node, &["get", "list", "watch", "create", "patch"]),
    part(Kind::Node, "status", &["patch"]),
    PolicyRule {
        namespace: lease::NAMESPACE,
        ..rule(Kind::Lease, &["get", "list", "watch", "create", "patch"])
    },
    rule(Kind::Pod, &["list", "watch", "patch", "delete"]),
    part(Kind::Pod, "status", &["patch"]),
    part(Kind::Pod, "binding", &["create"]),
    rule(Kind::Namespace, READ),
    rule(Kind::Secret, READ),
    rule(Kind::ConfigMap, READ),
    part(Kind::ServiceAccount, "token", &["create"]),
    rule(Kind::Event, &["create"]),
    rule(Kind::Claim, READ),
    part(Kind::Claim, "status", &["patch"]),
    rule(Kind::Volume, MANAGE),
    rule(Kind::StorageClass, FOLLOW),
    rule(Kind::Service, READ),
    rule(Kind::EndpointSlice, READ),
    rule(Kind::NetworkPolicy, READ),
    rule(Kind::PodDisruptionBudget, READ),
    rule(Kind::Ingress, READ),
    rule(Kind::TokenReview, &["create"]),
    rule(Kind::SubjectReview, &["create"]),
];

pub const REMOTE_RULES: &[PolicyRule] = &[
    rule(Kind::Node, FOLLOW),
    rule(Kind::Namespace, &["list", "watch", "create", "patch", "delete"]),
    rule(Kind::Pod, MANAGE),
    part(Kind::Pod, "status", &["patch"]),
    part(Kind::Pod, "resize", &["patch"]),
    part(Kind::Pod, "ephemeralcontainers", &["patch"]),
    part(Kind::Pod, "log", &["get"]),
    part(Kind::Pod, "exec", CONNECT),
    part(Kind::Pod, "attach", CONNECT),
    part(Kind::Pod, "portforward", CONNECT),
    rule(Kind::Secret, MANAGE),
    rule(Kind::ConfigMap, MANAGE),
    rule(Kind::Claim, MANAGE),
    rule(Kind::PodTemplate, &["get", "patch"]),
    rule(Kind::Quota, FOLLOW),
    rule(Kind::Event, FOLLOW),
    rule(Kind::Service, MANAGE),
    rule(Kind::EndpointSlice, MANAGE),
    rule(Kind::NetworkPolicy, MANAGE),
    rule(Kind::PodDisruptionBudget, MANAGE),
    rule(Kind::Ingress, MANAGE),
];

/// What a confined agent needs outside its own namespaces. An admission policy bounds the writes.
pub const CONFINED_RULES: &[PolicyRule] = &[
    rule(Kind::Node, FOLLOW),
    rule(Kind::Namespace, &["list", "watch", "create", "patch", "delete"]),
    rule(Kind::RoleBinding, &["create"]),
];

/// In the namespace of the remote's half of the chart, to tell how the keeper is.
pub const CHECKUP_RULES: &[PolicyRule] = &[rule(Kind::Deployment, &["list"]), rule(Kind::Pod, &["list"])];

/// A gateway's, at home.
pub const GATEWAY_RULES: &[PolicyRule] = &[
    rule(Kind::Pod, FOLLOW),
    rule(Kind::Namespace, READ),
    rule(Kind::Node, FOLLOW),
    rule(Kind::Service, FOLLOW),
    rule(Kind::EndpointSlice, FOLLOW),
    rule(Kind::NetworkPolicy, FOLLOW),
];
/// A gateway's on the remote, in the relays' namespace.
pub const LINK_RULES: &[PolicyRule] = &[rule(Kind::Pod, FOLLOW), part(Kind::Pod, "portforward", CONNECT)];
/// A relay's: across the remote, in each namespace of twins, and in its own. An admission policy bounds the writes.
pub const RELAY_RULES: &[PolicyRule] = &[rule(Kind::Namespace, FOLLOW)];
pub const DOOR_RULES: &[PolicyRule] =
    &[rule(Kind::Pod, FOLLOW), rule(Kind::Service, FOLLOW), rule(Kind::EndpointSlice, MANAGE)];
pub const STAND_IN_RULES: &[PolicyRule] =
    &[rule(Kind::Pod, READ), rule(Kind::Service, MANAGE), rule(Kind::EndpointSlice, MANAGE)];

/// What the layout `single` needs besides [`needed_in_place`]. A Role can give it.
pub const SINGLE_RULES: &[PolicyRule] = &[rule(Kind::Namespace, &["get"]), rule(Kind::EndpointSlice, FOLLOW)];

/// At home, for `--secret-reader`, in place of reading every Secret. An admission policy bounds the writes.
pub const GRANT_RULES: &[PolicyRule] = &[rule(Kind::RoleBinding, &["list", "watch", "create"])];
/// Beside the twins, for `kubectl top` and autoscalers. An agent starts without it.
pub const USAGE_RULES: &[PolicyRule] = &[rule(Kind::PodMetrics, &["list"])];

/// At home, for `--policies`.
pub const POLICY_RULES: &[PolicyRule] =
    &[rule(Kind::OffloadPolicy, FOLLOW), rule(Kind::Job, FOLLOW), rule(Kind::Namespace, &["patch"])];
/// At home, for a policy's `driftBack`. An agent starts without them.
pub const DRIFT_RULES: &[PolicyRule] = &[
    part(Kind::Pod, "eviction", &["create"]),
    rule(Kind::ReplicaSet, &["get"]),
    rule(Kind::StatefulSet, &["get"]),
];
/// For pods with a `schedulingGroup`. Likewise.
pub const POD_GROUP_RULES: &[PolicyRule] = &[rule(Kind::PodGroup(&"v1"), &["get"])];
/// At home and beside the twins, for pods with `resourceClaims`. Likewise.
pub const HOME_DEVICE_RULES: &[PolicyRule] = &[rule(Kind::ResourceClaim, &["get"])];
pub const DEVICE_RULES: &[PolicyRule] = &[rule(Kind::ResourceClaim, &["get", "create", "patch"])];
/// At home for `--snapshots`, and beside the twins. An agent starts without the last.
pub const HOME_SNAPSHOT_RULES: &[PolicyRule] = &[
    rule(Kind::SnapshotContent, &["get", "list", "watch", "patch"]),
    part(Kind::SnapshotContent, "status", &["patch"]),
    rule(Kind::Snapshot, &["get"]),
    rule(Kind::SnapshotClass, &["get"]),
];
pub const SNAPSHOT_RULES: &[PolicyRule] = &[rule(Kind::Snapshot, &["get", "create", "delete"])];
pub const LIQO_RULES: &[PolicyRule] = &[rule(Kind::NamespaceOffloading, FOLLOW)];
pub const CONFINED_KEEPER_RULES: &[PolicyRule] = &[rule(Kind::Namespace, FOLLOW)];
pub const LIMITER_RULES: &[PolicyRule] =
    &[rule(Kind::Namespace, FOLLOW), rule(Kind::Pod, READ), rule(Kind::Claim, READ)];
/// The rarer of the rules that installing the chart takes, on either side.
pub const PEERING_RULES: &[PolicyRule] = &[
    rule(Kind::Namespace, &["create"]),
    rule(Kind::ClusterRole, &["create", "escalate"]),
    rule(Kind::ClusterRoleBinding, &["create"]),
    rule(Kind::AdmissionPolicy, &["create"]),
];
/// Whoever has this is an admin.
pub const ADMIN_RULE: PolicyRule = rule(Kind::ClusterRole, &["escalate"]);

/// At home, for claims on machines. An agent starts without them, and refuses such pods.
pub const DISK_RULES: &[PolicyRule] =
    &[rule(Kind::Claim, READ), rule(Kind::Volume, MANAGE), rule(Kind::StorageClass, FOLLOW)];

/// At home, until the machines' root key exists.
pub const ROOT_KEY_RULE: PolicyRule =
    PolicyRule { namespace: "kube-system", ..rule(Kind::Secret, &["create"]) };

/// Optional, since it opens the whole API of the remote's kubelets.
pub const STATS_RULES: &[PolicyRule] = &[part(Kind::Node, "proxy", &["get"])];

/// Optional. Without it, no abandoned namespace is known to be empty, and so none is removed.
pub const INVENTORY_RULES: &[PolicyRule] = &[rule(Kind::All, &["list"])];

/// At home, for `--tls-signer`.
pub const SIGNING_RULES: &[PolicyRule] = &[rule(Kind::SigningRequest, &["get", "create"])];

/// What reflecting a listed kind takes on one side.
pub fn to_reflect(kind: Kind, side: Side) -> PolicyRule {
    rule(kind, if side == Side::Home { READ } else { MANAGE })
}

pub const KEEPER_RULES: &[PolicyRule] = &[
    rule(Kind::Namespace, &["list"]),
    rule(Kind::Pod, &["get", "list", "watch", "create", "patch"]),
    part(Kind::Pod, "status", &["patch"]),
    rule(Kind::PodTemplate, MANAGE),
];

/// All that an agent with these settings needs on one side, across the cluster.
pub fn needed(config: &Config, side: Side) -> Vec<PolicyRule> {
    let mut rules = match side {
        Side::Remote if config.is_single() => {
            let is_rare = |rule: &PolicyRule| {
                rule.kind == Kind::PodTemplate
                    || rare_rules().iter().any(|rare| rare.resource() == rule.resource())
            };
            let usual = needed_in_place(config).into_iter().filter(|rule| !is_rare(rule));
            return usual.chain(SINGLE_RULES.iter().copied()).collect();
        }
        Side::Remote if config.confined.is_some() => return CONFINED_RULES.to_vec(),
        Side::Remote => REMOTE_RULES.to_vec(),
        Side::Home if config.machines.is_some() => {
            let is_for_clusters = |kind| {
                matches!(kind, Kind::Claim | Kind::Volume | Kind::StorageClass)
                    || Reflection::usual().any(|usual| usual == kind)
            };
            let usual = HOME_RULES.iter().filter(|rule| !is_for_clusters(rule.kind)).copied();
            usual.chain([rule(Kind::Service, &["get", "list"]), rule(Kind::NetworkPolicy, FOLLOW)]).collect()
        }
        Side::Home if config.secret_reader.is_some() => {
            HOME_RULES.iter().filter(|rule| rule.kind != Kind::Secret).chain(GRANT_RULES).copied().collect()
        }
        Side::Home => HOME_RULES.to_vec(),
    };
    let optional = [
        (config.policies, POLICY_RULES),
        (config.policies && config.liqo, LIQO_RULES),
        (config.snapshots, HOME_SNAPSHOT_RULES),
    ];
    rules.extend(optional.iter().filter(|(on, _)| *on && side == Side::Home).flat_map(|(_, more)| *more));
    rules.extend(config.listed.iter().map(|kind| to_reflect(*kind, side)));
    rules
}

/// What the agent of the layout `single` uses if it has it. Kubernetes' own `admin` role lacks these.
pub fn rare_rules() -> [PolicyRule; 4] {
    [
        rule(Kind::EndpointSlice, &["get", "create", "patch", "delete"]),
        part(Kind::Pod, "status", &["patch"]),
        part(Kind::Pod, "resize", &["patch"]),
        part(Kind::Pod, "ephemeralcontainers", &["patch"]),
    ]
}

/// Those, and the rest of what that role lacks and the remote's half of the chart would use there.
pub fn beyond_admin() -> Vec<PolicyRule> {
    [&rare_rules()[..], &[rule(Kind::PodTemplate, MANAGE)], USAGE_RULES, SNAPSHOT_RULES].concat()
}

/// What a confined agent needs in each of its namespaces.
pub fn needed_in_place(config: &Config) -> Vec<PolicyRule> {
    let usual = REMOTE_RULES.iter().filter(|rule| !matches!(rule.kind, Kind::Node | Kind::Namespace));
    usual.copied().chain(config.listed.iter().map(|kind| to_reflect(*kind, Side::Remote))).collect()
}

impl PolicyRule {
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
        let review = json!({"spec": {"resourceAttributes": attributes}});
        Request::create(side, Kind::AccessReview, &Key::default(), review)
    }
}
