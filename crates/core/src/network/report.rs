//! What a gateway says of itself, at `/network` and `/network/test` on its metrics port.

use serde::{Deserialize, Serialize};

/// What carries a link. The better comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Path {
    Direct,
    ApiServer,
}

impl Path {
    pub const ALL: [Self; 2] = [Self::Direct, Self::ApiServer];

    pub fn name(self) -> &'static str {
        if self == Self::Direct { "direct" } else { "api-server" }
    }

    /// A gateway's name in its hello, since a relay cannot tell what a connection has come through.
    pub fn with_host(self, host: &str) -> String {
        format!("{}/{host}", self.name())
    }

    pub fn and_host(hello: &str) -> Option<(Self, &str)> {
        let (path, host) = hello.split_once('/')?;
        Some((Self::ALL.into_iter().find(|one| one.name() == path)?, host))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub host: String,
    /// Why it is not Ready.
    pub fault: Option<String>,
    /// What may stop traffic on this node, and is not ours to change.
    pub warnings: Vec<String>,
    /// How many capturing gateways on the remote it has a link to. Nothing if it takes no calls from them.
    pub capturers: Option<usize>,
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

/// What `/network/test` found, by sending real traffic. Each failure says why that hop did not carry it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SelfTest {
    pub links: Vec<Tested>,
    /// From a pod of this node to the range, and back from the range to that pod.
    pub capture_failure: Option<String>,
    pub dial_failure: Option<String>,
    /// From a relay to one of the twins.
    pub tried_twin: bool,
    pub twin_failure: Option<String>,
}

/// Of one link.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tested {
    pub relay: String,
    pub path: Path,
    /// Why bytes did not come back on a stream that the gateway opened, and on one that the relay did.
    pub outward_failure: Option<String>,
    pub homeward_failure: Option<String>,
}
