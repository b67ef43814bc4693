//! What a gateway says of itself, at `/network` and `/network/test` on its metrics port.

use serde::{Deserialize, Serialize};

use super::links::Path;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub host: String,
    /// Why it is not Ready.
    pub fault: Option<String>,
    /// What may stop traffic on this node, and is not ours to change.
    pub warnings: Vec<String>,
    /// Why the relays cannot be listed.
    pub listing_failure: Option<String>,
    /// Those that are up, and those that should be.
    pub links: Vec<LinkReport>,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub tcp_connections: usize,
    pub udp_flows: usize,
    /// The newest first. They name pods and policies, so only a caller on loopback, as by `port-forward`, gets them.
    pub refusals: Vec<Refused>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkReport {
    /// Its pod, or the address of `--direct` while that cannot be dialled.
    pub relay: String,
    pub path: Path,
    /// One of `live`, `draining`, `silent` and `down`.
    pub state: String,
    pub round_trip_seconds: Option<f64>,
    /// Why the last dial failed.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refused {
    pub seconds_ago: u64,
    /// `refused` as by a closed port, `denied` by a policy, or `failed` on the way.
    pub kind: String,
    pub connection: String,
    pub reason: String,
}

/// Of one link. `/network/test` gives a list of these.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tested {
    pub relay: String,
    pub path: Path,
    /// Why bytes did not come back on a stream that the gateway opened, and on one that the relay did.
    pub outward_failure: Option<String>,
    pub homeward_failure: Option<String>,
}
