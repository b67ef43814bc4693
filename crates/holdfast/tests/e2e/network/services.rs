//! Which endpoints a Service leads to.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use futures::FutureExt;
use holdfast_lab::eventually;
use serde_json::json;

use super::probe::*;
use super::rig::Rig;
use crate::kit::*;

pub const EVERYONE: [&str; 4] = ["home-1", "home-2", "twin-1", "twin-2"];

/// Who answers 60 connections, all of which must succeed.
async fn servers(from: &Probe, service: &str) -> Result<BTreeSet<String>> {
    let (ip, mut servers) = (from.resolve(service).await?[0], BTreeSet::new());
    for _ in 0..60 {
        servers.insert(from.call(ip, 80).await?.greeting.server);
    }
    Ok(servers)
}

pub async fn until_served_by(from: &Probe, service: &str, expected: &[&str]) -> Result<()> {
    eventually(PATIENCE, &format!("{service} to lead from {} to {expected:?}", from.name), || async {
        let servers = servers(from, service).await?;
        ensure!(servers.iter().eq(expected), "it leads to {servers:?}");
        Ok(())
    })
    .await
}

pub async fn keep_their_meaning(rig: &Rig, four: &Four) -> Result<()> {
    let (space, home, twin) = (Four::space(rig), &four.home[0], &four.twins[0]);
    let (everyone, at_home) = (json!({"probe": "yes"}), json!({"side": "home"}));
    for (name, selector, field, value) in [
        ("sticky", &everyone, "sessionAffinity", "ClientIP"),
        ("sticky-home", &at_home, "sessionAffinity", "ClientIP"),
        ("local", &everyone, "internalTrafficPolicy", "Local"),
        ("local-home", &at_home, "internalTrafficPolicy", "Local"),
        ("close", &everyone, "trafficDistribution", "PreferClose"),
        ("close-home", &at_home, "trafficDistribution", "PreferClose"),
    ] {
        space.create("services", &probe_service(name, json!({"selector": selector, field: value}))).await?;
    }
    // Made last, so the others have had the time to get all their endpoints.
    space.create("services", &probe_service("last", json!({"selector": everyone}))).await?;
    tokio::try_join!(until_served_by(twin, "last", &EVERYONE), until_served_by(home, "last", &EVERYONE))?;

    let sticks = async |from: &Probe, service: &str| {
        // A kube-proxy forgets its choice while the endpoints are still coming.
        let is_one = async || Ok(servers(from, service).await?.len() == 1);
        until_true(&format!("{service} to lead from {} to one server", from.name), is_one).await
    };
    let stays_away = async {
        let ip = eventually(PATIENCE, "local-home", || twin.resolve("local-home")).await?[0];
        let call = tokio::time::timeout(A_WHILE, twin.call(ip, 80)).await;
        ensure!(!matches!(call, Ok(Ok(_))), "a twin reached home through a Service that keeps to the node");
        Ok(())
    };
    all([
        sticks(twin, "sticky").boxed_local(),
        sticks(twin, "sticky-home").boxed_local(),
        sticks(home, "sticky").boxed_local(),
        until_served_by(twin, "local", &EVERYONE[2..]).boxed_local(),
        until_served_by(home, "local", &EVERYONE[..1]).boxed_local(),
        stays_away.boxed_local(),
        until_served_by(twin, "close", &EVERYONE[2..]).boxed_local(),
        until_served_by(twin, "close-home", &EVERYONE[..2]).boxed_local(),
    ])
    .await
}
