//! Where gateways reach the relays without the remote's API server.

use std::net::Ipv4Addr;

use serde_json::Value;

use crate::api::{Json, holds, is_name};

/// The chart's Service for that.
pub const SERVICE: &str = "direct";

/// `HOST:PORT`, or nothing while the remote has not given it one. `nodes` are the remote's.
pub fn address(service: &Value, nodes: &[Value]) -> Option<String> {
    let port = &service["spec"]["ports"][0];
    if service["spec"]["type"] == "LoadBalancer" {
        let ingress = service["status"]["loadBalancer"]["ingress"].items().iter();
        let mut hosts = ingress.flat_map(|one| [one["hostname"].text(), one["ip"].text()]);
        return Some(format!("{}:{}", hosts.find(|host| is_name(host))?, port["port"].as_u64()?));
    }
    let real = || {
        nodes.iter().filter(|node| {
            holds(node, "Ready") && crate::api::label(node, crate::api::marks::NODE).is_empty()
        })
    };
    let host = ["ExternalIP", "InternalIP"].into_iter().find_map(|kind| {
        let addresses = real().flat_map(|node| node["status"]["addresses"].items());
        addresses
            .filter(|one| one["type"] == kind)
            .find_map(|one| one["address"].text().parse::<Ipv4Addr>().ok())
    })?;
    Some(format!("{host}:{}", port["nodePort"].as_u64()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_is_the_load_balancers_or_that_of_a_node_that_is_up() {
        let service = |kind, ingress| {
            let spec = json!({"type": kind, "ports": [{"port": 7443, "nodePort": 30001}]});
            json!({"spec": spec, "status": {"loadBalancer": {"ingress": [ingress]}}})
        };
        let node = |ready, kind, address| {
            let conditions = json!([{"type": "Ready", "status": ready}]);
            json!({"status": {"conditions": conditions, "addresses": [{"type": kind, "address": address}]}})
        };
        let nodes = [
            node("Unknown", "ExternalIP", "192.0.2.1"),
            node("True", "InternalIP", "10.0.0.2"),
            node("True", "ExternalIP", "192.0.2.3"),
        ];
        for (service, nodes, expected) in [
            (service("LoadBalancer", json!({"hostname": "lb.example"})), &nodes[..], Some("lb.example:7443")),
            (service("LoadBalancer", json!({"ip": "192.0.2.9"})), &nodes, Some("192.0.2.9:7443")),
            (service("LoadBalancer", json!({})), &nodes, None),
            (service("NodePort", json!({})), &nodes, Some("192.0.2.3:30001")),
            (service("NodePort", json!({})), &nodes[..2], Some("10.0.0.2:30001")),
        ] {
            assert_eq!(address(&service, nodes).as_deref(), expected);
        }
    }
}
