//! A confined agent's watches, of which there are more than one connection can carry.

use anyhow::{Result, ensure};
use holdfast_core::api::marks;
use holdfast_lab::{AuditMark, Mode, User, eventually};
use serde_json::json;

use super::rig::{Rig, SHOP};
use crate::kit::*;

const TEAMS: usize = 12;
const COPIES: &str = "/api/v1/services?fieldSelector=metadata.name%3Dweb";

/// Only a watch of its own namespace tells the agent that a copy has gone.
async fn mends_every_namespace(rig: &Rig) -> Result<()> {
    let all = || {
        eventually(PATIENCE, "a copy in every namespace", || async {
            let copies = rig.remote.api().list(COPIES).await?;
            ensure!(copies.len() == TEAMS, "there are {}", copies.len());
            Ok(copies)
        })
    };
    for copy in all().await? {
        rig.remote.api().delete(&path_in(namespace_of(&copy), "services/web")).await?;
    }
    all().await.map(drop)
}

/// The agent asks for these only where HTTP/2's pings would show a dead connection.
fn has_long_watches(rig: &Rig, user: &str) -> Result<bool> {
    let requests = rig.remote.audit().since(AuditMark::default())?;
    Ok(requests.iter().any(|request| request.user == user && request.uri.contains("timeoutSeconds=300")))
}

#[tokio::test(flavor = "multi_thread")]
async fn shared_connections_are_replaced_when_they_die_and_a_server_without_http2_will_do() -> Result<()> {
    pin_layout("suffixed");
    let rig = Rig::start().await?;
    for team in (0..TEAMS).map(|number| format!("team-{number}")) {
        let namespace = annotated(json!({"metadata": {"name": team}}), marks::REFLECT, "true");
        rig.home.api().create("/api/v1/namespaces", &namespace).await?;
        rig.home.api().create(&path_in(&team, "services"), &service("web")).await?;
    }
    let start = |remote| rig.agent_with(rig.home.kubeconfig(), remote, rig.port, &["--confined=baseline"]);
    let old_proxy = rig.remote.http_proxy(&User::new("proxied", &["system:masters"]))?;
    let direct = rig.remote.kubeconfig_for(&User::admin(), &*rig.to_remote)?;
    let proxied = rig.remote.kubeconfig_for(&User::admin(), &old_proxy)?;

    let agent = start(&direct)?;
    mends_every_namespace(&rig).await?;
    assert!(has_long_watches(&rig, "admin")?);
    rig.to_remote.set(Mode::BlackHole)?;
    rig.to_remote.set(Mode::Pass)?;
    mends_every_namespace(&rig).await?;

    agent.kill();
    let _agent = start(&proxied)?;
    rig.run(SHOP, &pod("web")).await?;
    mends_every_namespace(&rig).await?;
    assert!(!has_long_watches(&rig, "proxied")?);
    Ok(())
}
