//! Which addresses home shows for a virtual Node's pods. Every node at home routes them to its gateway, so nothing
//! else there may have one.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::Value;

use crate::api::{Json, annotation, marks, short_hash};
use crate::naming::pools;

/// 198.18.0.0/15 is set aside for benchmarks, and is routed nowhere.
const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 0).to_bits();
const PARTS: u32 = 8;
const PREFIX: u8 = 18;

/// In the order in which they are tried. The first is the chart's default.
pub fn candidates(node: &str) -> impl Iterator<Item = Ipv4Net> {
    let start = short_hash(node).chars().next().and_then(|digit| digit.to_digit(16)).unwrap_or(0);
    let first = |part: u32| Ipv4Addr::from_bits(FIRST + ((part % PARTS) << (32 - PREFIX)));
    (start..start + PARTS).map(move |part| Ipv4Net::new_assert(first(part), PREFIX))
}

/// The one that a Node's agent gives out now.
pub fn of(node: &Value) -> Option<Ipv4Net> {
    annotation(node, marks::POD_RANGE).parse().ok()
}

/// The addresses that are in use at home, each with its user. Those of the node itself are left out.
#[derive(Default)]
pub struct Taken(Vec<(Ipv4Net, String)>);

impl Taken {
    pub fn read(own: &str, nodes: &[Value], pods: &[Value], services: &[Value], ranges: &[Value]) -> Self {
        let mut taken = Self::default();
        let column =
            |list: &'_ Value, field| list.items().iter().map(|item| item[field].clone()).collect::<Value>();
        for node in nodes.iter().filter(|node| node["metadata"]["name"] != own) {
            let range = Value::from_iter([node["metadata"]["annotations"][marks::POD_RANGE].clone()]);
            let lists = [&range, &node["spec"]["podCIDRs"], &column(&node["status"]["addresses"], "address")];
            taken.add("node", node, &lists);
        }
        for pod in pods.iter().filter(|pod| !pools::is_on(own, pod["spec"]["nodeName"].text())) {
            taken.add("pod", pod, &[&column(&pod["status"]["podIPs"], "ip")]);
        }
        for service in services {
            let (spec, balancers) =
                (&service["spec"], column(&service["status"]["loadBalancer"]["ingress"], "ip"));
            taken.add("Service", service, &[&spec["clusterIPs"], &spec["externalIPs"], &balancers]);
        }
        ranges.iter().for_each(|range| taken.add("ServiceCIDR", range, &[&range["spec"]["cidrs"]]));
        taken
    }

    fn add(&mut self, kind: &str, object: &Value, lists: &[&Value]) {
        let parse =
            |text: &str| text.parse().ok().or_else(|| text.parse::<Ipv4Addr>().ok().map(Ipv4Net::from));
        let all = lists.iter().flat_map(|list| list.items()).filter_map(|item| parse(item.text()));
        self.0.extend(all.map(|range| (range, format!("{kind} {}", crate::api::Meta::read(object).key))));
    }

    /// What is in the way of this range, in words.
    pub fn clash(&self, range: Ipv4Net) -> Option<String> {
        let (used, user) = self.0.iter().find(|(used, _)| used.contains(&range) || range.contains(used))?;
        Some(format!("{used} of {user}"))
    }

    pub fn free(&self, node: &str) -> Option<Ipv4Net> {
        candidates(node).find(|range| self.clash(*range).is_none())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_range_that_nothing_else_uses_is_chosen() {
        let all: Vec<Ipv4Net> = candidates("edge").collect();
        assert_eq!(Ipv4Net::aggregate(&all), ["198.18.0.0/15".parse().unwrap()]);
        let within = |part: usize| all[part].hosts().next().unwrap().to_string();
        let virtual_node = |name, part: usize| json!({"metadata": {"name": name, "annotations": {marks::POD_RANGE: all[part].to_string()}}});
        let real = json!({"spec": {"podCIDRs": [within(1) + "/24"]}, "status": {"addresses": [{"address": within(2)}]}});
        let pod =
            |node, part| json!({"spec": {"nodeName": node}, "status": {"podIPs": [{"ip": within(part)}]}});
        let taken = Taken::read(
            "edge",
            &[virtual_node("other", 0), real, virtual_node("edge", 6)],
            &[pod("real", 3), pod("edge", 6)],
            &[json!({"spec": {"clusterIPs": [within(4), "None", "fd00::1"]}})],
            &[json!({"spec": {"cidrs": [all[5].to_string()]}})],
        );
        assert_eq!(taken.free("edge"), Some(all[6]));
        assert_eq!(taken.clash(all[0]), Some(format!("{} of node other", all[0])));
        let wide = Taken::read("edge", &[json!({"spec": {"podCIDRs": ["198.0.0.0/8"]}})], &[], &[], &[]);
        assert_eq!(wide.free("edge"), None);
    }
}
