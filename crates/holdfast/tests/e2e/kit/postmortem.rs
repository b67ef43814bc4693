//! What a failed test says. A long log is read from its end, so the cause comes last.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Once;

use holdfast_core::api::{Json, clip};
use holdfast_lab::Cluster;
use serde_json::Value;

use super::{condition, is_ready, is_terminating, name, phase};

thread_local! {
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Repeats its thread's panic when dropped, after the logs that the unwinding has printed.
pub struct LastWord(());

impl Default for LastWord {
    fn default() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                PANIC.set(Some(panic.to_string()));
                usual(panic);
            }));
        });
        Self(())
    }
}

impl Drop for LastWord {
    fn drop(&mut self) {
        PANIC.take().inspect(|panic| eprintln!("{panic}"));
    }
}

/// The harness shows it only for a failed test.
pub fn print_log_tail(path: &Path, count: usize) {
    let log = std::fs::read_to_string(path).unwrap_or_default();
    let lines: Vec<_> = log.lines().map(|line| clip(line, 1000)).collect();
    eprintln!("--- end of {} ---\n{}", path.display(), lines[lines.len().saturating_sub(count)..].join("\n"));
}

/// A line for each of the first few pods that do not serve: where it is, and what it waits for.
pub fn unready(pods: &[Value]) -> String {
    let why =
        |part: &Value| Some(format!("; {} {}", part["reason"].as_str()?, clip(part["message"].text(), 300)));
    let line = |pod: &Value| {
        let status = &pod["status"];
        let waits =
            ["initContainerStatuses", "containerStatuses"].iter().flat_map(|list| status[list].items());
        let waits = waits.map(|container| &container["state"]["waiting"]);
        let parts = [status, condition(pod, "PodScheduled")].into_iter().chain(waits);
        let state = if is_terminating(pod) { "Terminating" } else { phase(pod) };
        let (node, reasons) = (&pod["spec"]["nodeName"], parts.filter_map(why).collect::<String>());
        format!("\n{} on {node} is {state}{reasons}", name(pod))
    };
    pods.iter().filter(|pod| !is_ready(pod) || is_terminating(pod)).take(4).map(line).collect()
}

/// A cluster's nodes, its pods that do not serve, and its latest warnings.
pub async fn ailments(cluster: &Cluster) -> String {
    let list = async |path| cluster.api().list(path).await.unwrap_or_default();
    let mut text = format!("{} has", cluster.name());
    for node in list("/api/v1/nodes").await {
        let (taints, room) = (node["spec"]["taints"].items(), &node["status"]["allocatable"]["pods"]);
        let taints: Vec<_> = taints.iter().map(|taint| taint["key"].text()).collect();
        text += &format!(" node {} (Ready {}, {room} pods, taints {taints:?})", name(&node), is_ready(&node));
    }
    text += &unready(&list("/api/v1/pods").await);
    let mut warnings = list("/api/v1/events?fieldSelector=type%3DWarning,reason!%3DMissingClusterDNS").await;
    warnings.sort_by_key(|event| event["metadata"]["resourceVersion"].text().parse::<u64>().ok());
    for event in warnings.iter().rev().take(3) {
        let (about, reason) = (event["involvedObject"]["name"].text(), event["reason"].text());
        text += &format!("\nwarning about {about}: {reason} {}", clip(event["message"].text(), 300));
    }
    text
}
