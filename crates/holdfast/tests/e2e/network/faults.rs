//! What happens to traffic when the path breaks or changes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use holdfast_core::api::Json;
use holdfast_fence::host::system_program;
use holdfast_lab::Cluster;
use serde_json::Value;

use super::probe::*;
use super::rig::*;
use super::services::{EVERYONE, until_served_by};
use crate::kit::*;

/// Until both relays take calls from twins, and everyone serves both sides.
async fn until_whole(rig: &Rig, four: &Four) -> Result<Vec<Value>> {
    let relays = until_all_ready(&rig.pair.remote, &all_parts("relay"), 2).await?;
    tokio::try_join!(
        until_served_by(&four.home[0], "all", &EVERYONE),
        until_served_by(&four.twins[0], "all", &EVERYONE)
    )?;
    Ok(relays)
}

pub async fn a_relay_dies(rig: &Rig, four: &Four) -> Result<()> {
    let victim = until_whole(rig, four).await?.swap_remove(0);
    let mut calls = four.calls(12).await?;
    kill(&rig.pair.remote, &victim).await?;
    let echoes = join_all(calls.iter_mut().map(|call| call.echo(1))).await;
    let mut spared = 0;
    for (call, echo) in calls.iter().zip(echoes) {
        let Greeting { server, caller } = &call.greeting;
        if let Err(error) = &echo {
            ensure!(error.is::<std::io::Error>(), "a lost connection to {server} hangs: {error:#}");
        }
        if server.starts_with("twin") {
            // A twin sees which relay calls.
            let lost = victim["status"]["podIP"] == caller.to_string();
            ensure!(echo.is_err() == lost, "a connection through {caller} gave {echo:?}");
        } else {
            spared += usize::from(echo.is_ok());
        }
    }
    ensure!(spared > 0, "the other relay lost its connections to home too");
    until_whole(rig, four).await.map(drop)
}

pub async fn the_link_is_cut(rig: &Rig, four: &Four) -> Result<()> {
    let remote = &rig.pair.remote;
    until_whole(rig, four).await?;
    remote.cut().await?;
    let apart = go_on_apart(rig, four).await;
    remote.heal().await?;
    let healed = Instant::now();
    until_whole(rig, four).await?;
    println!("all was back {:.1?} after the link", healed.elapsed());
    apart
}

async fn go_on_apart(rig: &Rig, four: &Four) -> Result<()> {
    let (cut, [twin, other]) = (Instant::now(), &four.twins);
    let slices = "endpointslices?labelSelector=kubernetes.io%2Fservice-name%3Dall";
    let ready = |slices: &Value| {
        let endpoints = slices["items"].items().iter().flat_map(|slice| slice["endpoints"].items());
        endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true).count()
    };
    let space = Four::space(rig);
    let among_twins = async {
        loop {
            for name in [other.name.clone(), other.service_name(), other.member_name()] {
                let server = twin.call(twin.resolve(&name).await?[0], 80).await?.greeting.server;
                ensure!(server == other.name, "{name} leads to {server}");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let sides = async {
        space.until(slices, |slices| ready(slices) == 2).await?;
        println!("the twins left home's endpoints {:.1?} after the cut", cut.elapsed());
        until_served_by(&four.home[0], "all", &EVERYONE[..2]).await?;
        until_served_by(twin, "all", &EVERYONE[2..]).await
    };
    tokio::select! {
        ended = sides => ended,
        failed = among_twins => failed,
    }
}

/// Turning the direct path on replaces the gateways, and the annotation replaces the relays.
pub async fn the_path_changes(rig: &Rig, four: &Four) -> Result<()> {
    let Pair { home, remote, .. } = &rig.pair;
    let (relays, gateways) = (until_whole(rig, four).await?, home.api().list(&all_parts("gateway")).await?);
    let mut calls = four.calls(4).await?;
    let ways = four.crossings().map(async |(from, to)| anyhow::Ok((from, from.way_to(to).await?)));
    let ways = try_join_all(ways).await?;
    let dial = async {
        loop {
            try_join_all(ways.iter().map(|(from, ip)| from.call(*ip, 80))).await?;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let roll = async {
        rig.peer_with("--set network.direct.type=NodePort --set network.relay.podAnnotations.turn=second")
            .await?;
        tokio::try_join!(replaced(home, "gateway", &gateways), replaced(remote, "relay", &relays))?;
        tokio::time::sleep(A_WHILE).await;
        anyhow::Ok(())
    };
    tokio::select! {
        rolled = roll => rolled?,
        cut = chat(&mut calls) => cut?,
        failed = dial => Result::<()>::context(failed, "a new connection failed during the rollout")?,
    }
    drop(calls);
    goes_direct_and_falls_back(rig, four).await
}

async fn replaced(cluster: &Cluster, component: &str, old: &[Value]) -> Result<Value> {
    until(cluster, &all_parts(component), |list| {
        let staying: Vec<_> = list["items"].items().iter().filter(|pod| !is_terminating(pod)).collect();
        let new = |pod: &&Value| is_ready(pod) && old.iter().all(|old| uid(old) != uid(pod));
        staying.len() == old.len() && staying.iter().all(new)
    })
    .await
}

async fn goes_direct_and_falls_back(rig: &Rig, four: &Four) -> Result<()> {
    const BYTES: usize = 2_000_000;
    let (remote, home, twin) = (&rig.pair.remote, &four.home[0], &four.twins[0]);
    let direct = remote.api().list("/api/v1/services?fieldSelector=metadata.name%3Ddirect").await?;
    let port =
        &direct.first().context("there is no Service for the direct path")?["spec"]["ports"][0]["nodePort"];
    let nft = async |line: &str| {
        let mut command = remote.real_nodes()[0].command(system_program("nft")?)?;
        command.arg(line);
        Said::by(command).await?.ok()
    };
    nft(&format!("table ip test {{ chain direct {{ type filter hook prerouting priority raw; tcp dport {port} counter; }}; }}")).await?;
    let metered = async || -> Result<usize> {
        let listed = nft("list table ip test").await?;
        let bytes = listed.split_whitespace().skip_while(|word| *word != "bytes").nth(1);
        Ok(bytes.context("no counter")?.parse()?)
    };
    until_true("traffic to take the node port", async || {
        let before = metered().await?;
        home.call(twin.ip, 80).await?.echo(BYTES).await?;
        Ok(metered().await? - before > BYTES)
    })
    .await?;

    nft(&format!("add rule ip test direct tcp dport {port} drop")).await?;
    let blocked = Instant::now();
    let ways = four.crossings().map(|(from, to)| from.way_to(to));
    try_join_all(ways).await.context("with the node port blocked")?;
    println!("traffic fell back to the API server within {:.1?}", blocked.elapsed());
    Ok(())
}
