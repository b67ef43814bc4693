//! Where metrics-server scrapes a Node. Several can share one port, so each has a path of its own.

pub const METRICS_PATH: &str = "metrics.k8s.io/resource-metrics-path";

pub fn metrics_path(node: &str) -> String {
    format!("/metrics/resource/{node}")
}
