//! Cluster DNS, and home's API server, as a twin sees them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holdfast_lab::eventually;
use serde_json::{Value, json};

use super::probe::*;
use super::rig::*;
use crate::kit::*;

pub async fn mean_what_they_do_at_home(rig: &Rig, four: &Four) -> Result<()> {
    let (Four { home: [home, _], twins: [twin, other] }, space) = (four, Four::space(rig));
    for target in [home, other] {
        let name = &target.name;
        for tail in ["", ".four", ".four.svc", ".four.svc.cluster.local.", ".members", ".members.four.svc"] {
            twin.find(&format!("{name}{tail}"), target).await?;
        }
    }
    home.find(&twin.member_name(), twin).await?;
    eventually(PATIENCE, "the headless Service to name all four", || async {
        let ips = twin.resolve("members").await?;
        let calls = try_join_all(ips.iter().map(|ip| twin.call(*ip, 80))).await?;
        let servers: BTreeSet<_> = calls.iter().map(|call| &call.greeting.server).collect();
        ensure!(ips.len() == 4 && servers.len() == 4, "{ips:?} are {servers:?}");
        Ok(())
    })
    .await?;

    // All of this is made after the twin, and in a namespace that is not offloaded.
    let later = Space::new(&rig.pair, "later").await?;
    ensure!(twin.resolve("late.later").await.is_err(), "a name resolves before its Service is made");
    let late = Probe::start(rig, &later, "late", FIRST, json!({})).await?;
    twin.find("late.later", &late).await?;
    for (space, name, target) in [(&space, "outward", &late), (&later, "inward", other)] {
        let spec = json!({"type": "ExternalName", "externalName": target.service_name()});
        space.create("services", &object(name, spec)).await?;
        twin.find(&format!("{name}.{}", space.name), target).await?;
    }

    for (question, expected) in [
        ("srv _tcp-81._tcp.members.four", "81 home-2.members.four.svc.cluster.local"),
        ("srv _udp-80._udp.all.four", "80 all.four.svc.cluster.local"),
        ("srv _tcp-90._tcp.late.later", "90 late.later.svc.cluster.local"),
        ("srv _none._tcp.all.four", "NXDOMAIN"),
        ("a none.four", "NXDOMAIN"),
        ("a none.members.four", "NXDOMAIN"),
        ("a all.none", "NXDOMAIN"),
    ] {
        eventually(PATIENCE, question, || async {
            let (there, here) = tokio::try_join!(look_up(twin, question), look_up(home, question))?;
            ensure!(here.contains(expected) && there == here, "it gives {there:?}, and at home {here:?}");
            Ok(())
        })
        .await?;
    }
    let address = later.get("services/late").await?["spec"]["clusterIP"].take();
    let said = twin.inside.sh(&format!("nslookup {address}")).await?;
    // The remote may have that address too.
    ensure!(said.contains(".svc.cluster.local"), "home's ClusterIP has no name: {said}");
    Ok(())
}

/// The port and target of each SRV record, or else NXDOMAIN.
async fn look_up(from: &Probe, question: &str) -> Result<BTreeSet<String>> {
    let said = from.inside.sh(&format!("nslookup -type={question}.svc.cluster.local. || true")).await?;
    let answer = |line: &str| match line.split_once("service = ") {
        Some((_, record)) => record.splitn(3, ' ').nth(2).map(String::from),
        None => line.contains("NXDOMAIN").then(|| "NXDOMAIN".into()),
    };
    Ok(said.lines().filter_map(answer).collect())
}

pub async fn lead_to_the_api_server(four: &Four) -> Result<()> {
    for server in [
        "$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT",
        "${KUBERNETES_PORT#tcp://}",
        "$KUBERNETES_PORT_443_TCP_ADDR:$KUBERNETES_PORT_443_TCP_PORT",
        "kubernetes.default.svc",
    ] {
        let script = format!(
            r#"cd /var/run/secrets/kubernetes.io/serviceaccount
            curl -sS -m 10 --cacert ca.crt -H "Authorization: Bearer $(cat token)" -H 'Content-Type: application/json' \
                -d '{{}}' https://{server}/apis/authentication.k8s.io/v1/selfsubjectreviews"#
        );
        let said = eventually(PATIENCE, server, || four.twins[0].inside.sh(&script)).await?;
        let review: Value = serde_json::from_str(&said).context(said)?;
        let user = &review["status"]["userInfo"]["username"];
        ensure!(user == "system:serviceaccount:four:default", "{server} says {review}");
    }
    Ok(())
}
