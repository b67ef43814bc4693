//! A tenant's metrics API, which is its host's under the tenant's own names.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::api::{Json, Key, Meta, Recorded, annotation, is_dns_label, is_name, marks, name_of, quantity};

pub const GROUP: &str = "metrics.k8s.io";
const VERSION: &str = "metrics.k8s.io/v1beta1";

/// An empty name asks for a list, and an empty namespace for all.
#[derive(Debug, PartialEq, Eq)]
pub enum Question {
    Resources,
    Pods(Key),
    Nodes(String),
}

impl Question {
    pub fn parse(path: &str) -> Option<Self> {
        let rest = path.strip_prefix("/apis/")?.strip_prefix(VERSION)?;
        Some(match rest.split_terminator('/').collect::<Vec<_>>()[..] {
            [] | [""] => Self::Resources,
            ["", "pods"] => Self::Pods(Key::default()),
            ["", "nodes"] => Self::Nodes(String::new()),
            ["", "nodes", name] if is_name(name) => Self::Nodes(name.into()),
            ["", "namespaces", namespace, "pods"] if is_dns_label(namespace) => {
                Self::Pods(Key::new(namespace, ""))
            }
            ["", "namespaces", namespace, "pods", name] if is_dns_label(namespace) && is_name(name) => {
                Self::Pods(Key::new(namespace, name))
            }
            _ => return None,
        })
    }
}

pub fn resources() -> Value {
    let resource = |name, kind| json!({"name": name, "singularName": "", "namespaced": name == "pods", "kind": kind, "verbs": ["get", "list"]});
    let resources = [resource("nodes", "NodeMetrics"), resource("pods", "PodMetrics")];
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": VERSION, "resources": resources})
}

/// What these PodMetrics come to.
pub fn sum<'a>(pods: impl IntoIterator<Item = &'a Value>) -> Value {
    let usages: Vec<&Value> =
        pods.into_iter().flat_map(|pod| pod["containers"].items()).map(|it| &it["usage"]).collect();
    let total = |name: &str| {
        usages.iter().filter_map(|usage| quantity::parse(usage[name].text())).fold(0, u128::saturating_add)
    };
    json!({"cpu": format!("{}m", total("cpu")), "memory": format!("{}Mi", total("memory").div_ceil(1000 << 20))})
}

/// Each of the tenant's `pods` whose twin is among those that the host has `measured`.
fn paired<'a>(pods: &'a [Value], measured: &'a [Value]) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    let by_name: BTreeMap<&str, &Value> = measured.iter().map(|twin| (name_of(twin), twin)).collect();
    pods.iter().filter_map(move |pod| {
        let recorded = Recorded::read(annotation(pod, marks::RECORD), &Meta::read(pod).uid);
        Some((pod, *by_name.get(&*recorded.record()?.name)?))
    })
}

fn named(object: &Value, measured: &Value) -> Value {
    let metadata = object["metadata"]
        .only(|field| ["name", "namespace", "labels", "creationTimestamp"].contains(&field));
    json!({"metadata": metadata, "timestamp": measured["timestamp"], "window": measured["window"]})
}

/// Nothing if one was asked for by `name`, and has no figures.
fn answer(kind: &str, name: &str, mut items: impl Iterator<Item = Value>) -> Option<Value> {
    if name.is_empty() {
        return Some(
            json!({"apiVersion": VERSION, "kind": format!("{kind}List"), "metadata": {}, "items": items.collect::<Value>()}),
        );
    }
    let mut item = items.find(|item| name_of(item) == name)?;
    item.set("apiVersion", VERSION);
    item.set("kind", kind);
    Some(item)
}

pub fn of_pods(name: &str, pods: &[Value], measured: &[Value]) -> Option<Value> {
    let each = paired(pods, measured).map(|(pod, twin)| {
        // An autoscaler knows no request of a container that the host has added.
        let is_own = |it: &&Value| {
            ["containers", "initContainers"]
                .iter()
                .any(|list| !pod["spec"][list].item("name", it["name"].text()).is_null())
        };
        let mut item = named(pod, twin);
        item.set("containers", twin["containers"].items().iter().filter(is_own).cloned().collect::<Value>());
        item
    });
    answer("PodMetrics", name, each)
}

/// A Node uses what the tenant's pods on it do.
pub fn of_nodes(name: &str, nodes: &[Value], pods: &[Value], measured: &[Value]) -> Option<Value> {
    let pairs: Vec<_> = paired(pods, measured).collect();
    let each = nodes.iter().map(|node| {
        let twins =
            pairs.iter().filter(|(pod, _)| pod["spec"]["nodeName"] == name_of(node)).map(|(_, twin)| *twin);
        let mut item = named(node, measured.first().unwrap_or(&json!({"window": "0s"})));
        item.set("usage", sum(twins));
        item
    });
    answer("NodeMetrics", name, each)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_anywhere_but_to_pods_and_nodes() {
        let parse = |rest: &str| Question::parse(&format!("/apis/{VERSION}{rest}"));
        assert_eq!(parse("/namespaces/a/pods/b"), Some(Question::Pods(Key::new("a", "b"))));
        let (pieces, mut random) = (
            ["/", "/namespaces", "/pods", "/nodes", "/a", "/..", "%2f", "?", "\u{e9}"],
            fastrand::Rng::with_seed(1),
        );
        for _ in 0..20_000 {
            let rest: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(parse(&rest).is_none() || !rest.contains(['.', '%', '?']), "{rest}");
        }
    }
}
