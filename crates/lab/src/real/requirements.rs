//! Whether this machine can run real nodes.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use holdfast_fence::{cgroups, host};

const CGROUP_SETTING: &str = "HOLDFAST_LAB_CGROUP";
/// Besides those of the fence, each with its Debian package.
const PROGRAMS: [(&str, &str); 5] = [
    ("busybox", "busybox"),
    ("nft", "nftables"),
    ("iptables", "iptables"),
    ("conntrack", "conntrack"),
    ("rsync", "rsync"),
];

pub(super) fn cgroup_parents() -> Result<Vec<PathBuf>> {
    cgroups::parents(std::env::var_os(CGROUP_SETTING).map(PathBuf::from).as_deref(), CGROUP_SETTING)
}

/// `Ok` if real nodes can run here. Otherwise the error says why, and which packages to install.
pub fn real_nodes_possible() -> Result<()> {
    host::check(&PROGRAMS)
        .and_then(|()| cgroup_parents())
        .map(drop)
        .map_err(|need| anyhow!("real nodes need {need:#}"))
}
