//! What the network leaves on home's nodes.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use holdfast_fence::host::system_path;
use holdfast_lab::eventually;

use super::rig::Rig;
use crate::kit::*;

const LIST: &str = "ip -o link | cut -d: -f2-; ip -4 route show table all; ip rule; nft list tables; iptables-save | grep ^-A || true";

/// Every device, route, rule and table on home's nodes, but for those of the CNI and of Kubernetes.
pub async fn plumbing(rig: &Rig) -> Result<BTreeSet<String>> {
    let theirs = ["cni0", "KUBE-", "kube-proxy", " policies", " filter", " mangle", " nat"];
    let mut found = BTreeSet::new();
    for node in rig.pair.home.real_nodes() {
        let mut command = node.command("sh")?;
        command.args(["-ec", LIST]).env("PATH", system_path());
        let listed = Said::by(command).await?.ok()?;
        let lines = listed.lines().filter(|line| !theirs.iter().any(|word| line.contains(word)));
        found.extend(lines.map(|line| format!("{}: {line}", node.name())));
    }
    Ok(found)
}

pub async fn leaves_nothing(rig: &Rig, bare: &BTreeSet<String>) -> Result<()> {
    ensure!(plumbing(rig).await? != *bare, "the gateways' work does not show");
    rig.terminal.run(&format!("unpeer {NODE} --drain --force --yes --remote-kubeconfig $REMOTE")).await?;
    // The gateways have a few seconds' grace.
    eventually(PATIENCE, "the nodes to be as they were", || async {
        let left = plumbing(rig).await?;
        ensure!(left == *bare, "these differ: {:#?}", Vec::from_iter(left.symmetric_difference(bare)));
        Ok(())
    })
    .await
}
