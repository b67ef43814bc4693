//! A pod of the remote's own is no twin, whatever it can read or dial there.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use futures::future::join_all;
use holdfast_core::api::Json;
use holdfast_lab::Container;
use serde_json::json;

use super::probe::*;
use super::rig::*;
use crate::kit::*;

pub async fn gets_nothing(rig: &Rig, four: &Four) -> Result<()> {
    let (remote, home, twin) = (&rig.pair.remote, &four.home[0], &four.twins[0]);
    let real = rig.pair.twin_of(&twin.pod).await?;
    // A twin's name and labels do not make it one.
    let pod = json!({"metadata": {"name": name(&real), "labels": twin.pod["metadata"]["labels"]}, "spec": running("exec sleep 9999")});
    remote.api().create(&pods("default"), &pod).await?;
    let stranger =
        remote.container(&until(remote, &pod_path("default", name(&real)), is_ready).await?).await?;

    let mut ways = vec![];
    for name in [home.service_name(), home.member_name()] {
        let ip = twin.find(&name, home).await?;
        ways.extend(PORTS.map(|port| (ip, port)));
    }
    let slices = format!(
        "endpointslices?labelSelector=holdfast.dev%2Frelay,kubernetes.io%2Fservice-name%3D{}",
        home.name
    );
    for slice in remote.api().list(&path_in(namespace_of(&real), &slices)).await? {
        let ip: IpAddr = slice["endpoints"][0]["addresses"][0].text().parse()?;
        for (name, door) in [("tcp-80", Port::Tcp as fn(u16) -> Port), ("udp-80", Port::Udp)] {
            let port = slice["ports"].item("name", name)["port"].as_u64();
            ways.extend(port.map(|port| (ip, door(port as u16))));
        }
    }
    ensure!(ways.len() > 2 * PORTS.len(), "found no door");
    let open = async |from: &Container| {
        let tries = ways.iter().map(|(ip, port)| greet(from, *ip, *port));
        let tried = ways.iter().copied().zip(join_all(tries).await);
        tried.filter_map(|(way, outcome)| outcome.is_ok().then_some(way)).collect::<Vec<_>>()
    };
    let (to_twin, to_stranger) = tokio::join!(open(&twin.inside), open(&stranger));
    ensure!(to_twin == ways, "of {ways:?}, a twin gets through only {to_twin:?}");
    ensure!(to_stranger.is_empty(), "a stranger gets through {to_stranger:?}");
    Ok(())
}
