//! Usage figures in the forms that a kubelet serves, cut down to our twins and put under home's names.

use std::fmt::Write as _;

use serde_json::{Value, json};

use super::Pair;
use crate::api::{Json, Timestamp};

pub(super) const CPU_TIME: &str = "usageCoreNanoSeconds";

pub(super) fn reference(pair: &Pair) -> Value {
    json!({"namespace": pair.home.key.namespace, "name": pair.home.key.name, "uid": pair.home.uid})
}

/// The entries of one remote node's summary that are about `pairs`.
pub fn own_pods(summary: &Value, pairs: &[Pair]) -> Vec<Value> {
    let own = |stats: &Value| {
        let pair = pairs.iter().find(|pair| stats["podRef"]["uid"] == *pair.twin.uid)?;
        let mut stats = stats.clone();
        stats.set("podRef", reference(pair));
        stats.retain("containers", |container| pair.containers.iter().any(|name| container["name"] == *name));
        stats.items_mut("volume").iter_mut().for_each(|volume| drop(volume.remove("pvcRef")));
        Some(stats)
    };
    summary["pods"].items().iter().filter_map(own).collect()
}

/// A summary in the text format of `/metrics/resource`.
pub fn metrics(summary: &Value) -> String {
    let (mut pods, mut containers) = (Vec::new(), Vec::new());
    for pod in summary["pods"].items() {
        let named = format!("namespace={},pod={}", pod["podRef"]["namespace"], pod["podRef"]["name"]);
        for container in pod["containers"].items() {
            containers.push((format!("{{container={},{named}}}", container["name"]), container));
        }
        pods.push((format!("{{{named}}}"), pod));
    }
    let mut text = String::new();
    for (level, series) in
        [("container", &containers), ("node", &vec![(String::new(), &summary["node"])]), ("pod", &pods)]
    {
        for (metric, kind, resource, field, unit) in [
            ("cpu_usage_seconds_total", "counter", "cpu", CPU_TIME, 1e9),
            ("memory_working_set_bytes", "gauge", "memory", "workingSetBytes", 1.0),
        ] {
            let _ = writeln!(text, "# TYPE {level}_{metric} {kind}");
            for (labels, stats) in series {
                if let Some((amount, time)) =
                    stats[resource][field].as_f64().zip(Timestamp::parse(&stats[resource]["time"]))
                {
                    let _ = writeln!(text, "{level}_{metric}{labels} {} {}", amount / unit, time.0);
                }
            }
        }
    }
    text += "# TYPE container_start_time_seconds gauge\n";
    for (labels, container) in &containers {
        if let Some(start) = Timestamp::parse(&container["startTime"]) {
            let _ = writeln!(text, "container_start_time_seconds{labels} {}", start.0 / 1000);
        }
    }
    text
}
