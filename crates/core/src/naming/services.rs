//! The Services that holdfast makes on the remote, and their ports.

use std::ops::RangeInclusive;

use crate::api::Key;

pub const BRIDGE: &str = "holdfast-home-api";

/// The Service, and the slice, in which an API server publishes its own addresses.
pub fn home_endpoints() -> Key {
    Key::new("default", "kubernetes")
}

pub const SIGNPOST: &str = "holdfast-place";

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
pub const MANAGER: &str = "endpointslice.kubernetes.io/managed-by";

/// The Service in the relays' namespace that twins ask for names.
pub const DNS_SERVICE: &str = "dns";

/// Where a relay or a forwarder answers, behind port 53 of its Service.
pub const DNS_PORT: u16 = 5353;

/// The ports of a relay that lead home. They end where the kernel's own choices begin.
pub const DOORS: RangeInclusive<u16> = 10_000..=32_767;
