//! What gateways and relays say of themselves, and what `status` and `doctor` make of it.

use anyhow::{Context, Result, ensure};
use holdfast_core::api::Json;
use holdfast_core::network::report::{Path, Report};
use holdfast_lab::{Container, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::probe::*;
use super::rig::*;
use crate::kit::*;

async fn fetch(from: &Container, ip: &str, path: &str) -> Result<String> {
    let to = std::net::SocketAddr::new(ip.parse()?, 9464);
    let (mut stream, mut reply) = (from.enter(tcp)?.connect(to).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    Ok(reply.split_once("\r\n\r\n").context("the reply has no body")?.1.into())
}

fn sample(page: &str, series: &str) -> Result<f64> {
    let value = page.lines().find_map(|line| line.strip_prefix("holdfast_network_")?.strip_prefix(series));
    Ok(value.with_context(|| format!("there is no {series} in {page}"))?.trim().parse()?)
}

pub async fn show_links_traffic_and_refusals(rig: &Rig, four: &Four) -> Result<()> {
    let (Pair { home, remote, .. }, caller, twin) = (&rig.pair, &four.home[0], &four.twins[0]);
    let gateways = until_all_ready(home, &all_parts("gateway"), 2).await?;
    let gateway = gateways.iter().find(|pod| node_of(pod) == FIRST).context("no gateway")?;
    let inside = home.container(gateway).await?;
    let ask = async |path| fetch(&inside, "127.0.0.1", path).await;
    let mut call = caller.call(caller.way_to(twin).await?, 80).await?;
    call.echo(100_000).await?;

    let report = eventually(PATIENCE, "two links and a refusal", || async {
        ensure!(caller.call(twin.ip, CLOSED).await.is_err());
        let report: Report = serde_json::from_str(&ask("/network").await?)?;
        let live =
            report.links.iter().filter(|link| link.state == "live" && link.round_trip_seconds.is_some());
        ensure!(live.filter(|link| link.path == Path::ApiServer).count() == 2, "{report:?}");
        let connection = format!("TCP from {} to {}:{CLOSED}", caller.ip, twin.ip);
        let mut refusals = report.refusals.iter();
        ensure!(refusals.any(|one| one.connection == connection && one.reason.contains("nothing listens")));
        Ok(report)
    })
    .await?;
    ensure!(
        report.fault.is_none() && report.tcp_connections > 0 && report.received_bytes > 100_000,
        "{report:?}"
    );
    let public = fetch(&caller.inside, gateway["status"]["podIP"].text(), "/network").await?;
    ensure!(serde_json::from_str::<Report>(&public)?.refusals.is_empty(), "any pod can read {public}");

    until_true("doctor to vouch for every hop", async || {
        let doctor = rig.terminal.json("doctor").await?;
        let hops =
            ["pod to gateway", "gateway to relay", "relay to twin", "relay to gateway", "gateway to pod"];
        Ok(hops.iter().all(|hop| doctor["items"].item("check", hop)["result"] == "ok"))
    })
    .await?;
    // Other checks start pods meanwhile, and a busy gateway may not answer in time.
    let shows_path = async || Ok(rig.terminal.run("status").await?.contains("path api-server, round trip"));
    until_true("status to show the path", shows_path).await?;

    ensure!(sample(&ask("/metrics").await?, r#"refusals_total{kind="refused"}"#)? > 0.0);
    // Either relay may have carried the call.
    let mut sent = 0.0;
    for relay in until_all_ready(remote, &all_parts("relay"), 2).await? {
        let page = fetch(&remote.container(&relay).await?, "127.0.0.1", "/metrics").await?;
        sent += sample(&page, r#"bytes_total{direction="sent"}"#)?;
    }
    ensure!(sent > 100_000.0, "the relays have sent {sent} bytes");
    Ok(())
}
