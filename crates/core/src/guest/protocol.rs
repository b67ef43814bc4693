//! What an agent and a guest say to each other. A guest outlives upgrades of its agent, so fields are only ever added.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::events::Event;
use super::volumes::{Files, Mount};
use crate::api::marks;

pub const PORT: u16 = 10270;
/// How long a guest holds back a report that has no news.
pub const LONGEST_POLL: Duration = Duration::from_secs(10);
/// What the kubelet calls the one pod: its manifest's name, then its node's.
pub const STATIC_POD: &str = "pod-machine";
/// No volume can have these names. The kubelet looks for pull secrets in the second.
pub const MANIFEST: &str = ".manifest";
pub const REGISTRIES: &str = ".docker";

/// A machine's tags, or the part of them that names its pod.
pub type Marks = BTreeMap<String, String>;

pub fn pod_of(marks: &Marks) -> Option<&str> {
    marks.get(marks::POD_UID).map(String::as_str)
}

/// The agent's own note on one part of a delivery, which the guest hands back while it is sure to hold that part.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub digest: String,
    /// When its tokens were minted and when the first expires, in milliseconds since 1970.
    pub tokens: Option<(i64, i64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wiring {
    /// The pod's address, and the machine's own, which is in the same /16.
    pub address: std::net::Ipv4Addr,
    pub gateway: std::net::Ipv4Addr,
    /// Home's cluster domain.
    pub domain: String,
}

/// By volume.
pub type Mounts = BTreeMap<String, Mount>;

/// Each is safe to repeat, and to get late.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "camelCase")]
pub enum Order {
    Connect(Wiring),
    /// A guest accepts one pod in its life.
    Claim {
        marks: Marks,
    },
    /// Home has recorded this machine for the pod.
    Allow {
        pod: String,
    },
    /// What is left out stays as it is.
    Deliver {
        pod: String,
        /// The report's `delivered`, so that a late delivery cannot undo a newer one.
        after: u64,
        manifest: Option<(Stamp, Value)>,
        volumes: BTreeMap<String, (Stamp, Files)>,
    },
    /// By the names of the pod's volumes. The machine has them all.
    Mount {
        pod: String,
        disks: Mounts,
    },
    /// With no pod, only if it is unclaimed. Nothing starts after it.
    Stop {
        pod: Option<String>,
        grace: Option<u64>,
        /// The reason for it rests on the pod not having been allowed to start.
        gated: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// Rises with every change, across restarts too.
    pub sequence: u64,
    pub connected: bool,
    /// Whether the kubelet answers.
    pub ready: bool,
    pub claim: Option<Marks>,
    pub allowed: bool,
    /// Whether the kubelet has been given the pod.
    pub started: bool,
    /// The grace period, once it has been told to stop.
    pub stop: Option<u64>,
    /// Whether the pod was stopped before its work was done.
    pub cut_short: bool,
    /// It has been told to stop, the runtime runs nothing, and no volume is left.
    pub gone: bool,
    /// The pod's status. For a started pod, nothing means not known.
    pub status: Option<Value>,
    pub delivered: u64,
    pub held: BTreeMap<String, Stamp>,
    /// The disks that it has been told of. Nothing from a guest that can mount none.
    pub disks: Option<Vec<String>>,
    pub events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("the order does not fit the guest's state")]
    Stale,
    #[error("the order is malformed")]
    Malformed,
}
