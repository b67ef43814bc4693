//! The clusters trade places: nothing at home can dial the remote, which dials home.

use anyhow::Result;
use holdfast_fence::host::system_program;
use holdfast_lab::Cluster;
use serde_json::json;

use super::probe::Probe;
use super::rig::*;
use crate::kit::*;

/// Gives each of the cluster's machines this one rule for what other clusters send it.
async fn firewall(cluster: &Cluster, rule: &str) -> Result<()> {
    let nft = system_program("nft")?;
    let nodes = cluster.real_nodes().iter().map(|node| node.command(&nft));
    for command in nodes.chain([cluster.command(&nft)]) {
        let mut command = command?;
        command.arg(format!("flush chain ip lab inbound; add rule ip lab inbound iifname eth0 {rule}"));
        Said::by(command).await?.ok()?;
    }
    Ok(())
}

/// It ends the connections that home has made, too.
pub async fn turn_round(rig: &Rig) -> Result<()> {
    let Pair { home, remote, .. } = &rig.pair;
    let [ours, theirs] =
        [home, remote].map(|cluster| format!("10.77.{}.0/24", cluster.real_nodes()[0].ip().octets()[2]));
    firewall(remote, &format!("ip saddr {ours} ct direction original drop")).await?;
    firewall(home, &format!("ip saddr {theirs} ip daddr != {ours} ct state new drop")).await
}

pub async fn serves_as_well(rig: &Rig) -> Result<()> {
    let Pair { home, remote, .. } = &rig.pair;
    turn_round(rig).await?;
    rig.peer_with("--dial-home NodePort").await?;
    rig.is_restricted().await?;

    let space = rig.offloaded("docked", "both").await?;
    let talks = json!({"spec": {"containers": [{"command": ["sh", "-c", "echo ashore; exec sleep 9999"]}]}});
    let (near, far) = tokio::try_join!(
        Probe::start(rig, &space, "near", FIRST, json!({})),
        Probe::start(rig, &space, "far", NODE, talks)
    )?;
    let twin = rig.pair.twin_of(&far.pod).await?;
    let works = async || {
        tokio::try_join!(near.way_to(&far), far.way_to(&near))?;
        let tells = async || Ok(space.kubectl(&["logs", "far"]).await?.contains("ashore"));
        until_true("the twin's log", tells).await
    };
    works().await?;

    // Both, since either may carry everything.
    let docks = until_all_ready(home, &all_parts("dock"), 2).await?;
    tokio::try_join!(kill(home, &docks[0]), kill(home, &docks[1]))?;
    works().await?;
    tokio::try_join!(
        untouched(home, std::slice::from_ref(&far.pod), A_WHILE),
        untouched(remote, std::slice::from_ref(&twin), A_WHILE)
    )?;

    until_all_ready(home, &all_parts("dock"), 2).await?;
    // Only the agent can tell of the diallers, and it may still be linking again.
    until_true("doctor to name the docks and the diallers", async || {
        let checks = rig.terminal.attempt("doctor").await?.out;
        let names =
            |part| checks.lines().any(|line| line.split_whitespace().take(3).any(|word| word == part));
        Ok(names("dock") && names("dialler"))
    })
    .await
}
