//! Gathers what the core's preflight judges. It reads, and changes nothing.

use std::collections::BTreeSet;

use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use futures::future::try_join_all;
use holdfast_core::Config;
use holdfast_core::api::{Failure, Json, Kind, Lane, Request, cluster_id};
use holdfast_core::ops::preflight::{Findings, definitions, find_node};
use holdfast_core::ops::rbac::PolicyRule;
use holdfast_core::supply::reflection::Listing;
use serde_json::Value;

use crate::connection::Connection;

/// Asks until the cluster gives an answer. Only one that cannot be reached is waited for.
pub(crate) async fn patiently<T>(
    connection: &Connection,
    ask: impl AsyncFn() -> Result<T, Failure>,
) -> Result<T> {
    let mut failures = 0u32;
    loop {
        let failure = match ask().await {
            Ok(answer) => return Ok(answer),
            Err(failure) => failure,
        };
        let untrusted = failure.to_string().contains("certificate");
        if untrusted || !matches!(failure, Failure::Unknown(_) | Failure::Throttled(_)) {
            return Err(explain(connection, &failure));
        }
        failures = failures.saturating_add(1);
        if failures.is_power_of_two() {
            let (host, port) = connection.server();
            tracing::warn!("waiting for the {} cluster at {host}:{port}: {failure}", connection.side);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        // A connection may have died unnoticed, and the credentials may have been put right.
        let _ = connection.rebuild().await;
    }
}

/// A failure in words for the operator, with its remedy.
pub fn explain(connection: &Connection, failure: &Failure) -> Error {
    let (side, origin, (host, port)) = (connection.side, connection.origin(), connection.server());
    match failure {
        Failure::Unauthorized => anyhow!(
            "the {side} cluster rejected the credentials in {origin}; they have expired or are not its own, so renew them"
        ),
        Failure::NotFound if !connection.within().is_empty() => {
            anyhow!("the {side} cluster has no namespace {}; make it, or name another", connection.within())
        }
        Failure::Refused(why) => anyhow!(
            "the {side} cluster at {host}:{port} refused: {why}; check the server and the user in {origin}"
        ),
        other => anyhow!(
            "cannot talk to the {side} cluster at {host}:{port}: {other}; check the server and its certificate authority in {origin}"
        ),
    }
}

/// Who the cluster is, and what it has under the node's name.
pub async fn examine(connection: &Connection, node: &str, rules: &[PolicyRule]) -> Result<Findings> {
    check_rights(connection, rules).await?;
    let node = connection.within().is_empty().then(|| find_node(connection.side, node));
    let requests: Vec<Request> = [connection.identify()].into_iter().chain(node).collect();
    let answers = patiently(connection, async || {
        try_join_all(requests.iter().map(|request| connection.ask(request))).await
    })
    .await?;
    let Some(id) = answers.first().and_then(|answer| cluster_id(answer)) else {
        bail!(
            "the {} cluster has no kube-system namespace to identify it; start again once it is set up",
            connection.side
        );
    };
    Ok(Findings {
        id: id.into(),
        node: answers.get(1).map(|nodes| nodes["items"][0].clone()).unwrap_or_default(),
    })
}

/// What home calls the kinds that the operator has listed.
pub async fn discover(home: &Connection, listings: &[Listing]) -> Result<Vec<Kind>> {
    let mut kinds = Vec::new();
    for listing in listings.iter().collect::<BTreeSet<_>>() {
        let groups = patiently(home, async || home.document("/apis").await).await?;
        let (version, mut resources) = (listing.version(&groups), Value::Null);
        if let Some(version) = version {
            let path = if listing.group.is_empty() {
                "/api/v1".into()
            } else {
                format!("/apis/{}/{version}", listing.group)
            };
            resources = patiently(home, async || home.document(&path).await).await?;
        }
        let resource = listing.resolve(version.unwrap_or(""), &resources).map_err(Error::msg)?;
        kinds.push(resource.into_kind());
    }
    Ok(kinds)
}

/// That of the API server.
pub async fn version(cluster: &Connection) -> Result<String> {
    Ok(patiently(cluster, async || cluster.document("/version").await).await?["gitVersion"].text().into())
}

/// A custom kind that these settings need and home does not serve, and the remedy.
pub async fn undefined(home: &Connection, config: &Config) -> Option<(String, &'static str)> {
    for (kind, remedy) in definitions(config) {
        if let Err(Failure::Refused(_)) = home.document(&format!("/apis/{}", kind.api_version())).await {
            return Some((format!("home does not define {}, so no new pod is placed", kind.name()), remedy));
        }
    }
    None
}

/// Those of the permissions that our identity does not have, in words.
pub async fn lacking(
    connection: &Connection,
    rules: &[PolicyRule],
    within: Option<&str>,
) -> Result<Vec<String>, Failure> {
    let within = within.or(Some(connection.within()).filter(|only| !only.is_empty()));
    let of_one = async |rule: PolicyRule| {
        let mut verbs = Vec::new();
        for verb in rule.verbs {
            if connection.ask(&rule.review(connection.side, verb, within)).await?["status"]["allowed"] != true
            {
                verbs.push(*verb);
            }
        }
        let group =
            Some(rule.kind.names().0).filter(|group| !group.is_empty()).map(|group| format!(" ({group})"));
        Ok((!verbs.is_empty())
            .then(|| format!("{} {}{}", verbs.join(", "), rule.resource(), group.unwrap_or_default())))
    };
    let reviews: Vec<_> = rules.iter().map(|rule| of_one(*rule)).collect();
    Ok(try_join_all(reviews).await?.into_iter().flatten().collect())
}

pub async fn check_rights(connection: &Connection, rules: &[PolicyRule]) -> Result<()> {
    // One short request first: a black hole would hold the others for their whole time-out.
    let knock =
        async || match connection.send(connection.identify(), Lane::Pulse, Duration::from_secs(10)).await.0 {
            Ok(_) | Err(Failure::Refused(_) | Failure::NotFound) => Ok(()),
            Err(failure) => Err(failure),
        };
    patiently(connection, knock).await?;
    let lacking = patiently(connection, async || lacking(connection, rules, None).await).await?;
    if !lacking.is_empty() {
        let (side, origin) = (connection.side, connection.origin());
        let role = match connection.within() {
            "" => "a ClusterRole".into(),
            only => format!("a Role in namespace {only}"),
        };
        bail!(
            "the user in {origin} lacks permissions on the {side} cluster; grant these with {role}: {}",
            lacking.join("; ")
        );
    }
    Ok(())
}
