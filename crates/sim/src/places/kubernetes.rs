//! Each cluster's scheduler and kubelets, as far as room goes.

use holdfast_core::api::{Json, Key, Kind, marks, name_of, selects, set_condition};
use holdfast_core::model::HOME;
use serde_json::{Value, json};

use super::devices::{has_device, lacks_claim, wants_device};
use super::{GPU, PLACES, RUNS_FOR, World};
use crate::objects::{is_final, is_gated, is_terminating, pod_of, uid};
use crate::server::{Op, Server};

/// Home's scheduler refuses such a pod, for a reason that no agent can see.
pub const SHUNS_HOME: &str = "shuns-home";

pub fn shuns_home(pod: &Value) -> bool {
    pod["metadata"]["labels"][SHUNS_HOME] == "true"
}

pub fn gpus(pod: &Value) -> u64 {
    pod["spec"]["containers"][0]["resources"]["requests"][GPU].text().parse().unwrap_or(0)
}

pub fn is_placeholder(pod: &Value) -> bool {
    pod["metadata"]["labels"][marks::RESERVES].is_string()
}

pub fn real_nodes(cluster: &Server) -> impl Iterator<Item = &Value> {
    cluster.values(Kind::Node).filter(|node| node["metadata"]["labels"][marks::NODE].is_null())
}

/// The GPUs of a node that are left beside the pods that `count`, which may be bound or nominated to it.
pub fn free(cluster: &Server, node: &Value, counts: impl Fn(&Value) -> bool) -> u64 {
    let is_there = |pod: &&Value| {
        pod["spec"]["nodeName"].as_str().unwrap_or(pod["status"]["nominatedNodeName"].text()) == name_of(node)
    };
    let taken: u64 = cluster
        .values(Kind::Pod)
        .filter(is_there)
        .filter(|pod| !is_final(pod) && counts(pod))
        .map(gpus)
        .sum();
    node["status"]["allocatable"][GPU].text().parse().unwrap_or(0u64).saturating_sub(taken)
}

fn matches(pod: &Value, node: &Value) -> bool {
    let (spec, labels) = (&pod["spec"], &node["metadata"]["labels"]);
    let terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"].items();
    let is_named =
        |term: &Value| term["matchFields"].items().iter().all(|it| it["values"][0] == name_of(node));
    selects(&json!({"matchLabels": spec["nodeSelector"]}), labels)
        && (terms.is_empty() || terms.iter().any(|term| selects(term, labels) && is_named(term)))
}

impl World {
    pub(super) fn run_kubernetes(&mut self) {
        if !std::mem::take(&mut self.stirred) && !self.now.0.is_multiple_of(1000) {
            return;
        }
        self.run_replica_sets();
        for cluster in 0..self.clusters.len() {
            self.run_claims(cluster);
            let mut pods = self.clusters[cluster].copied(Kind::Pod);
            self.random.shuffle(&mut pods);
            for (key, pod) in pods {
                let node = Key::global(pod["spec"]["nodeName"].text());
                let is_real = real_nodes(&self.clusters[cluster]).any(|real| *name_of(real) == *node.name);
                match is_real {
                    _ if node.name.is_empty() => self.schedule(cluster, &key, &pod),
                    true if is_terminating(&pod) => {
                        self.call(cluster, Kind::Pod, &key, &Op::Delete(json!({"gracePeriodSeconds": 0})))
                    }
                    true if !is_placeholder(&pod) && !is_final(&pod) && &*key.namespace != "kube-system" => {
                        self.run_pod(cluster, &key, &pod)
                    }
                    _ => {}
                }
            }
        }
    }

    fn store(&mut self, cluster: usize, key: &Key, old: &Value, new: Value) {
        if new != *old {
            self.clusters[cluster].commit(Kind::Pod, key, new, false);
            self.publish(cluster);
        }
    }

    fn schedule(&mut self, cluster: usize, key: &Key, old: &Value) {
        let (server, mut pod) = (&self.clusters[cluster], old.clone());
        if !is_gated(old) && lacks_claim(server, old) {
            return;
        }
        let fits = |node: &&Value| {
            !(cluster == 0 && shuns_home(old))
                && matches(old, node)
                && has_device(server, old, node)
                && gpus(old) <= free(server, node, |other| uid(other) != uid(old))
        };
        let nominated = |node: &&Value| old["status"]["nominatedNodeName"] == name_of(node);
        let node = real_nodes(server).filter(fits).max_by_key(nominated).map(name_of);
        let reason = match node {
            _ if is_gated(old) => "SchedulingGated",
            // The chart's admission policy refuses the binding.
            Some(_) if cluster == 0 && !self.order.contains(&HOME) => "SchedulerError",
            Some(_) => "",
            None => "Unschedulable",
        };
        pod.slot("spec").set("nodeName", node.filter(|_| reason.is_empty()));
        if !is_gated(old) {
            pod.slot("status").remove("nominatedNodeName");
        }
        set_condition(pod.slot("status"), "PodScheduled", reason.is_empty(), (reason, reason), self.time());
        if pod != *old {
            self.note(format!(
                "the scheduler of {} says of {}: {reason}{}",
                PLACES[cluster],
                key.name,
                pod["spec"]["nodeName"].text()
            ));
        }
        self.store(cluster, key, old, pod);
        if wants_device(old) {
            self.run_claims(cluster);
        }
    }

    fn run_pod(&mut self, cluster: usize, key: &Key, old: &Value) {
        let (home_uid, mut pod) = (if cluster == 0 { uid(old) } else { pod_of(old) }, old.clone());
        let (first, since) = *self.starts.entry(home_uid.into()).or_insert((cluster, self.now));
        if first != cluster {
            self.fault =
                Some(format!("{} starts in two places: {} and {}", key.name, PLACES[first], PLACES[cluster]));
        }
        if old["status"]["phase"] == "Pending" {
            let rank = self.order.iter().position(|place| *place == PLACES[cluster]).unwrap_or(0);
            self.tally.started[rank.min(2)] += 1;
            let mut bound = self.clusters[0].values(Kind::Pod).filter(|it| uid(it) == home_uid);
            if let Some((_, pool)) =
                bound.next().and_then(|it| it["spec"]["nodeName"].text().split_once(".pool-"))
            {
                let node =
                    self.clusters[cluster].get(Kind::Node, &Key::global(old["spec"]["nodeName"].text()));
                if node.is_none_or(|node| node["metadata"]["labels"][crate::pools::POOL_LABEL] != pool) {
                    self.fault = Some(format!("{} starts outside its pool", key.name));
                }
                self.tally.started_in_pools += 1;
            }
            self.tally.started_with_devices += usize::from(wants_device(old));
            self.tally.gangs_started += usize::from(key.name.starts_with("gang") && key.name.ends_with("-1"));
        }
        let is_done =
            self.now.0 - since.0 > old["metadata"]["labels"][RUNS_FOR].text().parse().unwrap_or(u64::MAX);
        let state = if is_done { json!({"terminated": {"exitCode": 0}}) } else { json!({"running": {}}) };
        self.last_end = if is_done { self.now } else { self.last_end };
        let status = pod.slot("status");
        set_condition(status, "Ready", !is_done, ("", ""), self.time());
        status.set("phase", if is_done { "Succeeded" } else { "Running" });
        status.set("containerStatuses", json!([{"name": "main", "state": state}]));
        self.store(cluster, key, old, pod);
    }
}
