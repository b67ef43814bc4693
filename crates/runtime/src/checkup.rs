//! Gathers what `holdfast doctor` judges. It reads, and changes nothing.

use std::time::Duration;

use holdfast_core::Config;
use holdfast_core::api::{Failure, Json, Kind, Meta, Query, Side, Timestamp, is_terminating, marks, name_of};
use holdfast_core::naming::{how_to_peer, installed};
use holdfast_core::ops::checkup;
use holdfast_core::ops::checkup::{Check, Facts, health};
use holdfast_core::ops::rbac::{ADMIN_RULE, PolicyRule, needed, needed_in_place};

use crate::preflight::{lacking, undefined};
use crate::{Connection, Remote, rest};

/// Less than a caller waits.
const PATIENCE: Duration = Duration::from_secs(12);
/// All places share one role, so beyond the first only the way in is checked.
const MOST_PLACES: usize = 50;

pub async fn facts(connection: &Connection, rules: &[PolicyRule]) -> Result<Facts, Failure> {
    let (theirs, ours) = connection.clocks().await?;
    let nodes = match connection.within() {
        "" => connection.list(Kind::Node, "", Query::default()).await?,
        _ => Default::default(),
    };
    Ok(Facts {
        version: connection.document("/version").await?["gitVersion"].text().into(),
        offset: Timestamp(theirs.0 - ours.0),
        pod_ranges: checkup::pod_ranges(&nodes),
        lacking: lacking(connection, rules, None).await?,
        admin: lacking(connection, &[ADMIN_RULE], None).await?.is_empty(),
    })
}

async fn agent_facts(config: &Config, connection: &Connection) -> Result<Facts, Failure> {
    let mut facts = facts(connection, &needed(config, connection.side)).await?;
    if connection.side == Side::Remote && config.confined.is_some() {
        let ours =
            Query::default().label(marks::HOME, &config.home_id).label(marks::NODE, &config.node).metadata();
        let places = connection.list(Kind::Namespace, "", ours).await?;
        let mut rules = needed_in_place(config);
        let open = places["items"].items().iter().filter(|place| !is_terminating(place));
        for name in open.map(name_of).take(MOST_PLACES) {
            let lacking = lacking(connection, &rules, Some(name)).await?;
            facts.lacking.extend(lacking.iter().map(|rule| format!("{rule} in namespace {name}")));
            rules.truncate(1);
        }
    }
    Ok(facts)
}

/// A check of each Deployment of one half of the chart. `label` is the peering's on that side.
pub async fn deployments(cluster: &Connection, namespace: &str, label: &str) -> Result<Vec<Check>, Failure> {
    let ours = Query::default()
        .label(marks::PEERING, &label.into())
        .label(marks::SIDE, &cluster.side.to_string().into());
    let mut all = Vec::new();
    for deployment in cluster.list(Kind::Deployment, namespace, ours.clone()).await?["items"].items() {
        let its = ours.clone().label(installed::COMPONENT, &health::component(deployment).into());
        let pods = cluster.list(Kind::Pod, &Meta::read(deployment).key.namespace, its).await?;
        all.push(health::deployment(deployment, pods["items"].items()));
    }
    Ok(all)
}

/// The keeper and the DNS server, which only the chart's agent has permissions to see.
async fn of_remote_half(config: &Config, remote: &Remote) -> Vec<Check> {
    let (Remote::Cluster(remote), true) = (remote, config.is_installed()) else { return Vec::new() };
    let (namespace, label) = (installed::remote_namespace(config), installed::label(config, Side::Remote));
    rest::within(PATIENCE, deployments(remote, &namespace, &label)).await.unwrap_or_else(|failure| {
        let remedy = format!("run {}, so that both halves are of one version", how_to_peer(&config.node));
        vec![Check::fail("keeper", format!("the agent cannot see the keeper: {failure}"), remedy)]
    })
}

/// As the agent's own identities find things, from where it runs.
pub(crate) async fn of_agent(config: &Config, home: &Connection, remote: &Remote) -> Vec<Check> {
    let gather = async |connection| {
        rest::within(PATIENCE, agent_facts(config, connection)).await.map_err(|failure| failure.to_string())
    };
    let there =
        async { if let Remote::Cluster(remote) = remote { Some(gather(remote).await) } else { None } };
    let (at_home, there, undefined, remote_half) =
        tokio::join!(gather(home), there, undefined(home, config), of_remote_half(config, remote));
    let mut checks = vec![checkup::permissions(Side::Home, &config.node, &at_home)];
    checks.extend(there.iter().map(|there| checkup::permissions(Side::Remote, &config.node, there)));
    checks.extend(remote_half.into_iter().filter(|_| matches!(there, Some(Ok(_)))));
    if let (Ok(at_home), Some(Ok(there))) = (at_home, there) {
        checks.extend(checkup::compare(&at_home, &there, config.network.routes.exist()));
    }
    checks.extend(undefined.map(|(detail, remedy)| Check::fail("definitions", detail, remedy)));
    checks
}
