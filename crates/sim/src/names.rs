//! The names of what the simulated worlds hold.

use std::net::IpAddr;

use holdfast_core::api::{Json, Key, Resource, marks};
use serde_json::Value;

pub const NODE: &str = "v";

/// Seats 0 and 1 are agents.
pub const KEEPER: usize = 2;

/// `holdfast unpeer`.
pub const OPERATOR: usize = 3;

pub const GATEWAYS: [usize; 2] = [4, 5];

pub const RELAYS: [usize; 2] = [6, 7];

pub const CAPTURER: usize = 8;

pub const SEATS: usize = 9;

pub fn who(seat: usize) -> &'static str {
    ["agent A", "agent B", "keeper", "unpeer", "gateway 0", "gateway 1", "relay 0", "relay 1", "capturer"]
        [seat]
}

pub const NAMESPACE: &str = "ns";

/// Some worlds use both.
pub const NAMESPACES: [&str; 2] = [NAMESPACE, "other"];

pub const SECRET: &str = "s";

pub const TOKEN: &str = "t";

pub const SERVICE: &str = "svc";

pub const CLAIM: &str = "data-0";

pub const ACCOUNT: &str = "default";

pub fn widget() -> Resource {
    custom("widgets", "Widget")
}

pub fn custom(resource: &str, kind: &str) -> Resource {
    let [group, version, resource, kind] = ["example.com", "v1", resource, kind].map(Into::into);
    Resource { group, version, resource, kind }
}

pub fn at_home(name: &str) -> Key {
    Key::new(NAMESPACE, name)
}

/// The remote namespace that a home pod's record names.
pub fn place_of(pod: &Value) -> String {
    let record: Value =
        serde_json::from_str(pod["metadata"]["annotations"][marks::RECORD].text()).unwrap_or_default();
    record["namespace"].text().into()
}

pub fn claim_in(pod: &Value) -> Option<&str> {
    pod["spec"]["volumes"]
        .items()
        .iter()
        .find_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

pub const HOSTS: [&str; 2] = ["h0", "h1"];

pub fn relay_pod(index: usize) -> (String, IpAddr) {
    (format!("relay-{index}"), IpAddr::from([10, 0, 9, index as u8]))
}
