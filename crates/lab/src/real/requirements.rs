//! Whether this machine can run real nodes.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::cgroups;
use crate::tools::system_program;

/// Programs and the Debian packages that hold them.
const PROGRAMS: [(&str, &str); 10] = [
    ("containerd", "containerd"),
    ("ctr", "containerd"),
    ("runc", "runc"),
    ("busybox", "busybox"),
    ("ip", "iproute2"),
    ("nft", "nftables"),
    ("iptables", "iptables"),
    ("conntrack", "conntrack"),
    ("nsenter", "util-linux"),
    ("unshare", "util-linux"),
];

pub(super) fn cni_plugins() -> Option<&'static str> {
    ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"].into_iter().find(|dir| {
        ["bridge", "host-local", "loopback"].iter().all(|name| Path::new(dir).join(name).exists())
    })
}

/// `Ok` if real nodes can run here. Otherwise the error says why, and which packages to install.
pub fn real_nodes_possible() -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "real nodes need Linux");
    let missing = PROGRAMS.iter().filter(|(program, _)| system_program(program).is_err());
    let mut packages: Vec<_> = missing.map(|(_, package)| *package).collect();
    packages.dedup();
    if cni_plugins().is_none() {
        packages.push("containernetworking-plugins");
    }
    let mut needs = vec![];
    if !nix::unistd::geteuid().is_root() {
        needs.push("root".to_owned());
    }
    if !packages.is_empty() {
        needs.push(format!("more packages (on Debian or Ubuntu: apt-get install {})", packages.join(" ")));
    }
    ensure!(needs.is_empty(), "real nodes need {}", needs.join(" and "));

    // Root in an unprivileged container gets this far.
    let flags = ["--net", "--pid", "--mount", "--cgroup", "--uts", "--ipc", "--fork", "--mount-proc", "true"];
    let probe = Command::new(system_program("unshare")?).args(flags).output()?;
    let said = String::from_utf8_lossy(&probe.stderr);
    ensure!(probe.status.success(), "real nodes need to create namespaces ({})", said.trim());
    cgroups::parents().map(drop)
}
