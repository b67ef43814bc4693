//! Makes counters of rates. The remote's metrics API gives only rates, and so does a sum of pods that come and go.
//!
//! A counter begins at zero with a start time of its own, and then grows by the rate for the time that has passed.
//! So whoever takes the difference of two readings gets that rate, and an agent's restart looks like a container's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Pair;
use super::stats::{CPU_TIME, reference};
use crate::api::{Json, Meta, Timestamp, label, marks, parse_duration, quantity};

/// For a whole scrape, which metrics-server gives ten seconds.
pub const DEADLINE: Duration = Duration::from_secs(7);

const CPU_RATE: &str = "usageNanoCores";
const MEMORY: [&str; 3] = ["usageBytes", "workingSetBytes", "rssBytes"];

#[derive(Clone, Copy)]
struct Counter {
    start: Timestamp,
    time: Timestamp,
    nanoseconds: u64,
}

impl Counter {
    /// metrics-server drops what has used nothing.
    fn since(start: Timestamp) -> Self {
        Self { start, time: start, nanoseconds: 1000 }
    }

    fn advance(&mut self, to: Timestamp, nanocores: u64) -> Value {
        let used = u128::from(nanocores) * (to - self.time).as_millis() / 1000;
        self.nanoseconds = self.nanoseconds.saturating_add(used.try_into().unwrap_or(u64::MAX));
        self.time = self.time.max(to);
        json!({"time": self.time.micro_json(), CPU_RATE: nanocores, CPU_TIME: self.nanoseconds})
    }
}

#[derive(Default)]
pub struct Meter {
    /// By twin and container. A pod's own has no name.
    twins: BTreeMap<Arc<str>, BTreeMap<String, Counter>>,
    nodes: BTreeMap<String, Counter>,
    has_counted: bool,
}

/// `per_thousandth` is 1,000,000 for billionths.
fn amount(quantity: &Value, per_thousandth: u128) -> u64 {
    let text = quantity.text();
    let exact = text.strip_suffix('n').and_then(|it| it.parse().ok()).filter(|_| per_thousandth == 1_000_000);
    exact.or_else(|| quantity::parse(text)?.checked_mul(per_thousandth)?.try_into().ok()).unwrap_or(0)
}

fn sum<'a>(all: impl IntoIterator<Item = &'a Value>, resource: &str, field: &str) -> Option<u64> {
    all.into_iter().filter_map(|one| one[resource][field].as_u64()).reduce(u64::saturating_add)
}

impl Meter {
    /// Whether it has given counters of its own for containers. A kubelet's would then be a jump.
    pub fn has_counted(&self) -> bool {
        self.has_counted
    }

    /// Forgets the twins that are not among `pairs`.
    pub fn keep_only(&mut self, pairs: &[Pair]) {
        let twins: BTreeSet<&Arc<str>> = pairs.iter().map(|pair| &pair.twin.uid).collect();
        self.twins.retain(|twin, _| twins.contains(twin));
        // Any name can be asked for.
        if self.nodes.len() > 100 {
            self.nodes.clear();
        }
    }

    /// The entries of a summary, from a PodMetricsList of the remote's.
    pub fn count(&mut self, list: &Value, pairs: &[Pair]) -> Vec<Value> {
        self.has_counted = true;
        let pairs: BTreeMap<_, _> = pairs.iter().map(|pair| (&pair.twin.key, pair)).collect();
        let of_one = |item: &Value| {
            let pair =
                pairs.get(&Meta::read(item).key).filter(|it| *label(item, marks::POD_UID) == *it.home.uid)?;
            let time = Timestamp::parse(&item["timestamp"])?;
            // A start time has whole seconds.
            let window = parse_duration(item["window"].text()).unwrap_or_default().as_secs().clamp(1, 3600);
            let start = Timestamp(time.0.saturating_sub_unsigned(window * 1000));
            let counters = self.twins.entry(pair.twin.uid.clone()).or_default();
            let mut entry = |name: &str, nanocores, bytes: u64| {
                let counter = counters.entry(name.into()).or_insert(Counter::since(start));
                let (cpu, memory) = (
                    counter.advance(time, nanocores),
                    json!({"time": time.json(), "workingSetBytes": bytes}),
                );
                json!({"name": name, "startTime": counter.start.json(), "cpu": cpu, "memory": memory})
            };
            let own = item["containers"]
                .items()
                .iter()
                .filter(|it| pair.containers.iter().any(|name| it["name"] == *name));
            let containers: Vec<Value> = own
                .map(|it| {
                    entry(
                        it["name"].text(),
                        amount(&it["usage"]["cpu"], 1_000_000),
                        amount(&it["usage"]["memory"], 1) / 1000,
                    )
                })
                .collect();
            let mut pod =
                entry("", sum(&containers, "cpu", CPU_RATE)?, sum(&containers, "memory", "workingSetBytes")?);
            pod.remove("name");
            pod.set("podRef", reference(pair));
            pod.set("containers", containers);
            Some(pod)
        };
        list["items"].items().iter().filter_map(of_one).collect()
    }

    /// A Node uses what its pods use. Unless every source was heard, that is not known.
    pub fn summary(&mut self, node: &str, now: Timestamp, pods: Vec<Value>, is_whole: bool) -> Value {
        let mut totals = json!({"nodeName": node});
        if is_whole {
            let counter = self.nodes.entry(node.into()).or_insert(Counter::since(now));
            totals.set("cpu", counter.advance(now, sum(&pods, "cpu", CPU_RATE).unwrap_or(0)));
            // An empty Node would be dropped too.
            totals.set("memory", json!({"time": now.micro_json(), "workingSetBytes": 1}));
            for (field, total) in
                MEMORY.into_iter().filter_map(|field| Some((field, sum(&pods, "memory", field)?)))
            {
                totals.slot("memory").set(field, total);
            }
        }
        let mut summary = json!({"node": totals});
        summary.set("pods", pods);
        summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(twin: &str) -> Pair {
        let meta = |uid| Meta::read(&json!({"metadata": {"name": "web", "uid": uid}}));
        Pair {
            home: meta("pod"),
            twin: meta(twin),
            pool: None,
            node: None,
            guest: None,
            containers: vec!["main".into()],
        }
    }

    fn list(pod: &str, second: i64, cpu: &str) -> Value {
        let container = |name| json!({"name": name, "usage": {"cpu": cpu, "memory": "2Ki"}});
        json!({"items": [{
            "metadata": {"name": "web", "labels": {marks::POD_UID: pod}}, "timestamp": Timestamp(second * 1000).json(),
            "window": "10.5s", "containers": [container("main"), container("injected")],
        }]})
    }

    #[test]
    fn a_containers_counter_follows_the_rate_and_starts_again_with_its_twin() {
        let mut meter = Meter::default();
        let mut read = |twin, list: Value| {
            let pods = meter.count(&list, &[pair(twin)]);
            let [main] = pods.first()?["containers"].items() else { panic!("{pods:?}") };
            assert_eq!(main["memory"]["workingSetBytes"], 2048);
            Some((
                Timestamp::parse(&main["startTime"])?.0 / 1000,
                main["cpu"][CPU_TIME].as_u64()? / 1_000_000,
            ))
        };
        assert_eq!(read("a", list("pod", 100, "500m")), Some((90, 5000)));
        assert_eq!(read("a", list("pod", 100, "500m")), Some((90, 5000)));
        assert_eq!(read("a", list("pod", 115, "200000n")), Some((90, 5003)));
        assert_eq!(read("a", list("pod", 110, "9")), Some((90, 5003)));
        assert_eq!(read("a", list("namesake", 120, "9")), None);
        assert_eq!(read("b", list("pod", 130, "1")), Some((120, 10_000)));
    }

    #[test]
    fn a_pod_that_comes_or_goes_does_not_make_the_nodes_counter_jump_and_a_partial_sum_is_not_shown() {
        let mut meter = Meter::default();
        let mut read = |second: i64, cores: &[u64], is_whole| {
            let pod = |cores: &u64| json!({"cpu": {CPU_RATE: cores * 1_000_000_000, CPU_TIME: 1u64 << 50}});
            let summary =
                meter.summary("n", Timestamp(second * 1000), cores.iter().map(pod).collect(), is_whole);
            summary["node"]["cpu"][CPU_TIME].as_u64().map(|it| it / 1_000_000_000)
        };
        assert_eq!(
            [read(0, &[1], true), read(10, &[1, 2], true), read(20, &[1], false)],
            [Some(0), Some(30), None]
        );
        assert_eq!([read(30, &[1], true), read(40, &[], true)], [Some(50); 2]);
    }
}
