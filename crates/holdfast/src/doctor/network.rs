//! Asks a Node's gateways how the pod network stands.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use holdfast_core::api::{Json, Kind, Meta, Query, holds, is_terminating, marks, name_of};
use holdfast_core::naming::installed::COMPONENT;
use holdfast_core::ops::checkup::health::trouble;
use holdfast_core::ops::checkup::network::{Summary, Told};
use holdfast_core::ops::checkup::{Check, network};
use holdfast_runtime::Connection;
use holdfast_runtime::tenant::forward::{dial, fetch};
use serde::de::DeserializeOwned;
use serde_json::Value;

const PORT: u16 = 9464;
/// Those that are not Ready come first.
const MOST_ASKED: usize = 32;
const PATIENCE: Duration = Duration::from_secs(20);

/// None if they may not be listed, which the check of the agent's pods tells already.
async fn gateways(home: &Connection, node: &Value) -> Vec<Value> {
    let ours =
        Query::default().label(marks::PEERING, &name_of(node).into()).label(COMPONENT, &"gateway".into());
    let list = home.list(Kind::Pod, "", ours).await.unwrap_or_default();
    let mut pods: Vec<Value> =
        list["items"].items().iter().filter(|pod| !is_terminating(pod)).cloned().collect();
    pods.sort_by_key(|pod| holds(pod, "Ready"));
    pods
}

async fn get<T: DeserializeOwned>(home: &Connection, pod: &Value, path: &str) -> Result<T> {
    Ok(serde_json::from_slice(&fetch(dial(home, &Meta::read(pod).key, PORT).await?, path).await?)?)
}

async fn ask<T>(pods: &[Value], question: impl AsyncFn(&Value) -> Result<T>) -> Vec<Told<T>> {
    let each = pods.iter().take(MOST_ASKED).map(async |pod| {
        let answer =
            tokio::time::timeout(PATIENCE, question(pod)).await.context("it does not answer").flatten();
        Told {
            host: pod["spec"]["nodeName"].as_str().unwrap_or("no node yet").into(),
            trouble: trouble(pod).filter(|_| answer.is_err()).map(Into::into),
            answer: answer.map_err(|error| format!("{error:#}")),
        }
    });
    join_all(each).await
}

/// Nothing for a Node with no gateways and relays.
pub async fn summary(home: &Connection, node: &Value) -> Option<Summary> {
    network::path(node)?;
    let pods = gateways(home, node).await;
    Some(network::summary(pods.len(), &ask(&pods, async |pod| get(home, pod, "/network").await).await))
}

/// Each gateway sends traffic over each hop.
pub async fn hops(home: &Connection, node: &Value) -> Vec<Check> {
    let both =
        async |pod: &Value| tokio::try_join!(get(home, pod, "/network"), get(home, pod, "/network/test"));
    network::hops(name_of(node), &ask(&gateways(home, node).await, both).await)
}
