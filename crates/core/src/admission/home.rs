//! Whether pods fit together on home's real nodes. The scheduler cannot be asked, since it starts whatever fits.

use std::cmp::Reverse;

use crate::api::{Json, Resources};
use crate::engine::Flow;
use crate::model::{Home, HomePod};
use crate::spec::{beyond, tolerations};

/// Goes by requests, taints, node selectors and node affinity. Nothing shows whether home has a pod's devices.
pub fn fits(home: &Home, pods: &[&HomePod]) -> Flow<bool> {
    if pods.iter().any(|pod| pod.has_devices) {
        return Ok(false);
    }
    home.hosts.loaded().and(home.occupancy.pods.loaded())?;
    let free =
        home.hosts.values().map(|host| (host, home.occupancy.free(&host.meta.key.name, &host.allocatable)));
    let mut hosts: Vec<_> = free.collect();
    let mut pods: Vec<(Resources, _)> = pods.iter().map(|it| (it.requests(), it.spec.unpack())).collect();
    pods.sort_by_key(|(requests, _)| Reverse(["cpu", "memory"].map(|name| requests.amount(name))));
    Ok(pods.iter().all(|(requests, spec)| {
        let found = hosts.iter_mut().find(|(host, free)| {
            requests.fits_in(free)
                && tolerations::admits(&host.spec.unpack(), spec["tolerations"].items())
                && beyond(spec, &host.meta.key.name, host.labels.unpack(), false).is_some()
        });
        found.map(|(_, free)| free.subtract(requests)).is_some()
    }))
}
