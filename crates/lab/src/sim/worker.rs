//! The task that looks after one pod.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::workload::Workload;
use super::{SimNode, Simulator, references, status, uid};
use crate::api::{DeleteOptions, text};

const RETRY: Duration = Duration::from_millis(500);

pub(super) async fn run(simulator: Arc<Simulator>, node: SimNode, mut pod: watch::Receiver<Arc<Value>>) {
    let mut workload = Workload::new(simulator.ledger.clone(), &pod.borrow());
    let mut alive = node.alive.subscribe();
    loop {
        node.until_alive().await;
        let Ok(permit) = simulator.calls.acquire().await else { return };
        if !*alive.borrow_and_update() {
            continue;
        }
        if pod.has_changed().is_err() {
            // The object has gone without us, and a kubelet kills what it no longer knows.
            return workload.release();
        }
        let seen = pod.borrow_and_update().clone();
        let wake = match sync(&simulator, &node, &mut workload, &seen).await {
            Ok(wake) => wake,
            Err(_) => Some(Instant::now() + RETRY),
        };
        drop(permit);
        tokio::select! {
            _ = pod.changed() => {}
            _ = alive.changed() => {}
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
        }
    }
}

/// Brings the workload and its status up to date. Returns when to look again if nothing changes.
async fn sync(
    simulator: &Simulator,
    node: &SimNode,
    workload: &mut Workload,
    pod: &Value,
) -> Result<Option<Instant>> {
    let metadata = &pod["metadata"];
    let deleting = !metadata["deletionTimestamp"].is_null();
    if workload.is_waiting() && !deleting && references::all_exist(simulator, pod).await? {
        if !*node.alive.borrow() {
            return Ok(None);
        }
        workload.start(pod, if pod["spec"]["hostNetwork"] == true { node.ip() } else { simulator.pod_ip() });
    }
    let mut wake = workload.advance(pod);
    if workload.is_waiting() {
        wake = Some(Instant::now() + RETRY);
    }

    let path =
        format!("/api/v1/namespaces/{}/pods/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    let status = status::render(pod, workload, node.ip());
    if status != pod["status"] {
        // The pod's UID and version travel with it, so a stale view changes nothing.
        let mut update = pod.clone();
        update["status"] = status;
        simulator.api.put(&format!("{path}/status"), &update).await?;
    } else if deleting && workload.is_over() {
        // Even with no grace left: an API server can die between setting that and removing the pod.
        let options = DeleteOptions { uid: Some(uid(pod).into()), ..DeleteOptions::grace(0) };
        simulator.api.delete_with(&path, &options).await?;
    }
    Ok(wake)
}
