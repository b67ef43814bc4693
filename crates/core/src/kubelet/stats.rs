//! Usage figures of the remote's kubelets, cut down to our twins and put under home's names.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Pair;
use crate::api::{Json, Timestamp};

/// For one remote node. metrics-server gives a whole scrape ten seconds.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

const CPU_TIME: &str = "usageCoreNanoSeconds";
const SUMMED: [(&str, &[&str]); 2] =
    [("cpu", &["usageNanoCores"]), ("memory", &["usageBytes", "workingSetBytes", "rssBytes"])];

/// The entries of one remote node's summary that are about `pairs`.
pub fn own_pods(summary: &Value, pairs: &[Pair]) -> Vec<Value> {
    let own = |stats: &Value| {
        let pair = pairs.iter().find(|pair| stats["podRef"]["uid"] == *pair.twin.uid)?;
        let (mut stats, home) = (stats.clone(), &pair.home);
        stats.set("podRef", json!({"namespace": home.key.namespace, "name": home.key.name, "uid": home.uid}));
        stats.retain("containers", |container| pair.containers.iter().any(|name| container["name"] == *name));
        stats.items_mut("volume").iter_mut().for_each(|volume| drop(volume.remove("pvcRef")));
        Some(stats)
    };
    summary["pods"].items().iter().filter_map(own).collect()
}

/// The node's CPU time. A counter must not fall when a pod leaves, or a scraper would take that for a reset.
#[derive(Default)]
pub struct Meter {
    total: u64,
    /// By twin, how much of its time has been counted.
    counted: BTreeMap<Arc<str>, u64>,
}

impl Meter {
    /// The node uses what its pods use. Unless the figures of all `pairs` were heard, that is not known.
    pub fn summary(&mut self, node: &str, pairs: &[Pair], pods: Vec<Value>, is_whole: bool) -> Value {
        let times: BTreeMap<&str, u64> = (pods.iter())
            .filter_map(|pod| Some((pod["podRef"]["uid"].text(), pod["cpu"][CPU_TIME].as_u64()?)))
            .collect();
        let earlier = std::mem::take(&mut self.counted);
        for pair in pairs {
            let before = earlier.get(&pair.twin.uid).copied().unwrap_or(0);
            let time = times.get(&*pair.home.uid).map_or(before, |time| before.max(*time));
            self.total = self.total.saturating_add(time - before);
            self.counted.insert(pair.twin.uid.clone(), time);
        }
        let mut totals = json!({"nodeName": node});
        for (resource, fields) in SUMMED.into_iter().filter(|_| is_whole) {
            let Some(latest) = pods.iter().filter_map(|pod| Timestamp::parse(&pod[resource]["time"])).max()
            else {
                continue;
            };
            totals.slot(resource).set("time", latest.json());
            for field in fields {
                let amounts = pods.iter().filter_map(|pod| pod[resource][field].as_u64());
                totals.slot(resource).set(field, amounts.fold(0, u64::saturating_add));
            }
        }
        totals.get_mut("cpu").into_iter().for_each(|cpu| cpu.set(CPU_TIME, self.total));
        let mut summary = json!({"node": totals});
        summary.set("pods", pods);
        summary
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Meta;

    #[test]
    fn the_nodes_counter_never_falls_and_a_partial_sum_is_not_shown() {
        let mut meter = Meter::default();
        let mut read = |running: &[&str], times: &[(&str, u64)]| {
            let pair = |uid: &&str| {
                let home = Meta::read(&json!({"metadata": {"uid": uid}}));
                Pair { twin: home.clone(), home, node: None, guest: None, containers: Vec::new() }
            };
            let pod = |(uid, time): &(&str, u64)| json!({"podRef": {"uid": uid}, "cpu": {"time": "2026-01-01T00:00:00Z", CPU_TIME: time}});
            let (pairs, pods): (Vec<_>, _) =
                (running.iter().map(pair).collect(), times.iter().map(pod).collect());
            meter.summary("n", &pairs, pods, running.len() == times.len())["node"]["cpu"][CPU_TIME].as_u64()
        };
        assert_eq!(read(&["a", "b"], &[("a", 10), ("b", 100)]), Some(110));
        assert_eq!(read(&["a", "b"], &[("a", 11)]), None);
        assert_eq!(read(&["a", "b"], &[("a", 12), ("b", 105)]), Some(117));
        assert_eq!(read(&["a"], &[("a", 13)]), Some(118));
    }
}
