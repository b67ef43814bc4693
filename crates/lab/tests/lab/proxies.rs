use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use holdfast_lab::{Action, Cluster, Lab, Method, Mode, Rule, User, eventually};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::{CONFIG_MAPS, PATIENCE, PODS, named};

const BRIEF: Duration = Duration::from_millis(500);

#[tokio::test]
async fn proxies_inject_faults() -> Result<()> {
    let lab = Lab::new()?;
    let cluster = lab.cluster("a").await?;
    tcp_modes(&cluster).await?;
    http_rules(&cluster).await
}

async fn tcp_modes(cluster: &Cluster) -> Result<()> {
    let proxy = cluster.proxy()?;
    let api = cluster.api_for(&User::admin(), &proxy)?;
    let secrets = "/api/v1/namespaces/default/secrets";

    proxy.set(Mode::Delay(Duration::from_millis(150)))?;
    api.list(PODS).await?;
    let start = Instant::now();
    // Some 60 chunks there and back, which would take 9 s if their delays added up.
    api.create(CONFIG_MAPS, &json!({"metadata": {"name": "big"}, "data": {"a": "a".repeat(1_000_000)}}))
        .await?;
    assert!((300..6000).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());

    proxy.set(Mode::OneWay)?;
    assert!(api.with_timeout(BRIEF).create(CONFIG_MAPS, &named("unanswered")).await.is_err());
    let path = format!("{CONFIG_MAPS}/unanswered");
    eventually(PATIENCE, "the request to arrive", || cluster.api().require(&path)).await?;

    proxy.set(Mode::Pass)?;
    let mut watch = api.watch(secrets).await?;
    proxy.set(Mode::BlackHole)?;
    assert!(api.with_timeout(BRIEF).list(PODS).await.is_err());
    proxy.set(Mode::Pass)?;
    let fresh = cluster.api_for(&User::admin(), &proxy)?;
    fresh.create(secrets, &named("unseen")).await?;
    let heard = timeout(BRIEF, watch.next()).await;
    assert!(heard.is_err(), "a black-holed watch must stay open and silent: {heard:?}");

    proxy.set(Mode::Drop)?;
    assert!(timeout(PATIENCE, watch.next()).await?.unwrap().is_err());
    // Another test's fork can hold the closed listener for an instant.
    eventually(PATIENCE, "a refusal", || async {
        let error = TcpStream::connect(proxy.addr()).await.err().map(|error| error.kind());
        anyhow::ensure!(error == Some(ErrorKind::ConnectionRefused), "{error:?}");
        Ok(())
    })
    .await?;
    proxy.set(Mode::Pass)?;
    assert_eq!(cluster.api_for(&User::admin(), &proxy)?.list(secrets).await?.len(), 1);
    Ok(())
}

async fn http_rules(cluster: &Cluster) -> Result<()> {
    let proxy = cluster.http_proxy(&User::admin())?;
    let api = cluster.api_for(&User::token("ignored"), &proxy)?;
    let path = format!("{CONFIG_MAPS}/x");

    let busy = proxy.add(Rule::new(Action::Respond(429)).method(Method::POST).times(1));
    proxy.add(Rule::new(Action::ForwardThenRespond(503)).method(Method::POST).path("/configmaps"));
    assert_eq!(api.raw(Method::POST, CONFIG_MAPS, Some(&named("x"))).await?.code, 429);
    assert!(api.get(&path).await?.is_none());
    assert_eq!(api.raw(Method::POST, CONFIG_MAPS, Some(&named("x"))).await?.code, 503);
    assert!(api.get(&path).await?.is_some());
    assert_eq!(busy.hits(), 1);

    proxy.clear();
    proxy.add(Rule::new(Action::Delay(PATIENCE)).lists("configmaps"));
    assert!(api.with_timeout(BRIEF).list(CONFIG_MAPS).await.is_err());
    let mut watch = api.watch(&format!("{CONFIG_MAPS}?fieldSelector=metadata.name%3Dy")).await?;
    api.create(CONFIG_MAPS, &named("y")).await?;
    assert_eq!(timeout(PATIENCE, watch.next()).await?.unwrap()?.kind, "ADDED");
    proxy.clear();
    assert!(!api.list(CONFIG_MAPS).await?.is_empty());
    Ok(())
}
