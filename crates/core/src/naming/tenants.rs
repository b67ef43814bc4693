//! The names and numbers that a tenant's chart, its steward and its agent share.

use serde_json::{Value, json};

use super::installed::COMPONENT;
use crate::api::{Json, Key, annotation, marks, short_hash};
use crate::config::Config;

pub const API_PORT: u16 = 6443;

pub const ETCD_PORT: u16 = 2379;

pub const METRICS_PORT: u16 = 9464;

pub const WEBHOOK: &str = "holdfast-addresses";

/// On the tenant's Secret: the IDs that its cluster has had. It gets a new one when its etcd is lost.
pub const HOMES: &str = "holdfast.dev/homes";

/// On its Secret: the newest Kubernetes that it has run.
pub const VERSION: &str = "holdfast.dev/version";
/// On its Secret once etcd has had a second member, and on each member's pod: tells one etcd cluster from another.
pub const LINEAGE: &str = "holdfast.dev/etcd-lineage";
/// On its Secret: a restore has begun, and the first member has not yet said whether that has replaced its data.
pub const RESTORING: &str = "holdfast.dev/restoring";
/// On its Secret: the operator's word that its etcd was another tenant's.
pub const CLONING: &str = "holdfast.dev/cloning";
/// On a member's pod, for etcd's `--initial-cluster` and `--initial-cluster-state`.
pub const MEMBERS: &str = "holdfast.dev/etcd-members";
pub const STATE: &str = "holdfast.dev/etcd-state";
/// Label of the pods of a control plane that has [`REPLICAS`].
pub const REPLICATED: &str = "holdfast.dev/replicated";
pub const REPLICAS: u8 = 3;
/// On the StatefulSet: it was stopped for being idle, and not by the operator.
pub const ASLEEP: &str = "holdfast.dev/asleep";
/// On its ConfigMap.
pub const LAST_SNAPSHOT: &str = "holdfast.dev/last-snapshot";

pub const CONTROL_PLANE: &str = "control-plane";
/// The component that takes the API's connections for a tenant that can sleep.
pub const DOOR: &str = "door";
/// That of the pod which reads a snapshot from a claim.
pub const FETCHER: &str = "fetch";
/// The component of the pod that rebuilds etcd's data.
pub const RESTORER: &str = "restore";

/// A restore moves a tenant's versions on by more than this, and a tenant never makes as many writes. So a twin's
/// marks tell whether it is from before a restore.
pub const LEAP: u64 = 1_000_000_000;

/// The release, the StatefulSet, its Service and the Secret.
pub fn stem(name: &str) -> String {
    format!("tenant-{name}")
}

/// The ClusterRole, and its binding, with which it sees the host's nodes.
pub fn node_reader(namespace: &str, name: &str) -> Key {
    Key::global(format!("holdfast-tenant:{namespace}:{name}"))
}

/// The labels of the control plane's pod. No twin can have them.
pub fn control_plane(name: &str) -> Value {
    json!({marks::TENANT: name, COMPONENT: CONTROL_PLANE})
}

/// What the reservation for a review stands for at home, and where it is.
pub(crate) fn reserved(config: &Config, review: &Value) -> (Key, Key) {
    let home = Key::new("default", format!("reserved-{}", short_hash(review["request"]["uid"].text())));
    let place = Key::new(config.layout.within(), config.remote_name(&home));
    (home, place)
}

pub fn homes(secret: &Value) -> Vec<&str> {
    annotation(secret, HOMES).split_whitespace().collect()
}

/// Where the chart mounts the control plane's certificates, and its claim.
pub const FILES: &str = "/run/tenant";
pub const DATA: &str = "/data";
/// Where the restoring pod keeps things, under the claim's root. `etcd` is the live data.
pub const RECEIVED: &str = "snapshot.db";
pub const RESTORED: &str = "restored";
