//! With a capturing gateway on the remote, twins dial the addresses that they read from home's API.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::eventually;
use serde_json::json;

use super::probe::*;
use super::rig::*;
use crate::kit::*;

async fn leads(from: &Probe, ip: IpAddr, to: &Probe) -> Result<IpAddr> {
    eventually(PATIENCE, &format!("{ip} to lead from {} to {}", from.name, to.name), || async {
        let (tcp, udp) =
            tokio::try_join!(greet(&from.inside, ip, Port::Tcp(80)), greet(&from.inside, ip, Port::Udp(81)))?;
        ensure!(tcp.server == to.name && udp.server == to.name, "{tcp:?} and {udp:?} answer");
        Ok(tcp.caller)
    })
    .await
}

async fn cluster_ip(rig: &Rig, of: &Probe) -> Result<IpAddr> {
    let path = path_in(namespace_of(&of.pod), &format!("services/{}", of.name));
    Ok(rig.pair.home.api().require(&path).await?["spec"]["clusterIP"].text().parse()?)
}

pub async fn addresses_lead_home(rig: &Rig, four: &Four) -> Result<()> {
    // No twin has an address of the second node's range, as one might of the first's.
    let (server, [twin, other]) = (&four.home[1], &four.twins);
    ensure!(twin.call(server.ip, 80).await.is_err(), "a bare address works with no capturing gateway");
    let plain = Space::new(&rig.pair, "plain").await?;
    let ((), uncopied) = tokio::try_join!(
        rig.peer_with("--set network.capture.enabled=true"),
        Probe::start(rig, &plain, "uncopied", SECOND, json!({}))
    )?;
    let late = Probe::start(rig, &Four::space(rig), "late", NODE, json!({})).await?;

    for caller in [twin, &late] {
        for target in [server, &uncopied] {
            for ip in [target.ip, cluster_ip(rig, target).await?] {
                let seen = leads(caller, ip, target).await?;
                ensure!(seen == caller.ip, "{} sees {} as {seen}", target.name, caller.name);
            }
        }
        let real = rig.pair.twin_of(&caller.pod).await?;
        for ip in [other.ip, cluster_ip(rig, other).await?] {
            let seen = leads(caller, ip, other).await?;
            ensure!(real["status"]["podIP"] == seen.to_string(), "a call between twins came from {seen}");
        }
    }
    server.listen(Port::Tcp(7777))?;
    twin.call(server.ip, 7777).await?.echo(1_000_000).await?;
    let refused = twin.call(server.ip, CLOSED).await.err().map(|error| format!("{error:#}"));
    ensure!(refused.as_ref().is_some_and(|why| why.contains("refused")), "a closed port gives {refused:?}");
    server.way_to(twin).await?;

    let shut = object("shut", json!({"podSelector": {}, "policyTypes": ["Ingress"]}));
    plain.create("networkpolicies", &shut).await?;
    let hangs = async || Ok(tokio::time::timeout(A_WHILE, twin.call(uncopied.ip, 80)).await.is_err());
    until_true("the policy to hold", hangs).await?;
    eventually(PATIENCE, "doctor to vouch for bare addresses", || async {
        let doctor = rig.terminal.json("doctor").await?;
        let check = doctor["items"].item("check", "bare addresses");
        ensure!(check["result"] == "ok" && check["detail"].text().contains("can dial"), "it says {check}");
        Ok(())
    })
    .await
}
