//! Waiting for something to happen, or to show that it does not.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use holdfast_core::api::{Json, clip};
use holdfast_lab::{Api, Cluster, Method, Process, eventually, throughout};
use serde_json::Value;

use super::*;

pub async fn until_true(what: &str, test: impl AsyncFn() -> Result<bool>) -> Result<()> {
    eventually(PATIENCE, what, || async { test().await?.then_some(()).context("not yet") }).await
}

/// Waits until the object at `path` passes `test`, and returns it.
pub async fn until(cluster: &Cluster, path: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually(PATIENCE, path, || async {
        let object = cluster.api().require(path).await?;
        ensure!(
            test(&object),
            "it has annotations {} and status {}",
            clip(&object["metadata"]["annotations"].to_string(), 2000),
            object["status"]
        );
        Ok(object)
    })
    .await
}

pub async fn until_gone(cluster: &Cluster, path: &str) -> Result<()> {
    eventually(PATIENCE, &format!("{path} to go"), || async {
        let object = cluster.api().get(path).await?;
        object.map_or(Ok(()), |object| bail!("it is still there, with status {}", object["status"]))
    })
    .await
}

pub async fn until_all_ready(cluster: &Cluster, path: &str, count: usize) -> Result<Vec<Value>> {
    eventually(PATIENCE, &format!("{count} Ready pods in {path}"), || async {
        let pods = cluster.api().list(path).await?;
        let ready = pods.iter().filter(|pod| is_ready(pod) && !is_terminating(pod)).count();
        ensure!(
            pods.len() == count && ready == count,
            "{ready} of {} are Ready{}",
            pods.len(),
            unready(&pods)
        );
        Ok(pods)
    })
    .await
}

/// Shows that for `duration` these pods are neither deleted nor replaced, and keep their phase.
pub async fn untouched(cluster: &Cluster, pods: &[Value], duration: Duration) -> Result<()> {
    throughout(duration, "the pods stay as they are", || async {
        for pod in pods {
            let now = cluster.api().require(&path_of(pod)).await?;
            ensure!(uid(&now) == uid(pod) && phase(&now) == phase(pod) && !is_terminating(&now), "{now}");
        }
        Ok(())
    })
    .await
}

pub async fn until_there(cluster: &Cluster, path: &str) -> Result<Value> {
    until(cluster, path, |_| true).await
}

/// Waits until an item of the collection at `path` passes `test`, and returns it.
pub async fn until_any(cluster: &Cluster, path: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually(PATIENCE, path, || async {
        let items = cluster.api().list(path).await?;
        items.iter().find(|item| test(item)).cloned().with_context(|| format!("none of {} fits", items.len()))
    })
    .await
}

/// Waits until a virtual Node is Ready, and has no taint but its own.
pub async fn until_open(home: &Cluster, node: &str) -> Result<Value> {
    let is_open = |node: &Value| is_ready(node) && node["spec"]["taints"].items().len() == 1;
    until(home, &format!("/api/v1/nodes/{node}"), is_open).await
}

/// Admission learns through watches, so a new rule holds only after a moment.
pub async fn until_refuses(cluster: &Cluster, namespace: &str, pod: &Value, words: &str) -> Result<()> {
    let trial = path_in(namespace, "pods?dryRun=All");
    until_true(words, async || Ok(fails_with(cluster.api().create(&trial, pod).await, words))).await
}

pub fn fails_with<T>(outcome: Result<T>, words: &str) -> bool {
    outcome.is_err_and(|error| format!("{error:#}").contains(words))
}

/// Waits until the server no longer knows the client's credential.
pub async fn until_void(api: &Api) -> Result<()> {
    until_true("a credential to be void", async || {
        Ok(api.raw(Method::GET, NODE_PATH, None).await?.code == 401)
    })
    .await
}

pub async fn until_logged(process: &Process, text: &str) -> Result<()> {
    let check =
        || async { process.log().contains(text).then_some(()).with_context(|| format!("no {text:?}")) };
    process.ready(PATIENCE, check).await
}

/// Waits until a script, which `sh` runs, prints this.
pub async fn until_prints(what: &str, expected: &str, sh: impl AsyncFn() -> Result<String>) -> Result<()> {
    eventually(PATIENCE, what, || async {
        let printed = sh().await;
        if !printed.as_ref().is_ok_and(|printed| printed.trim() == expected) {
            // Each try starts a kubectl.
            tokio::time::sleep(Duration::from_millis(500)).await;
            bail!("it printed {printed:?}, not {expected:?}");
        }
        Ok(())
    })
    .await
}
