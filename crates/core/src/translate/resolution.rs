//! How a twin resolves the names that it would have used at home.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::api::Json;
use crate::config::Config;

const MOST_NAMESERVERS: usize = 3;

fn uses_cluster_dns(spec: &Value) -> bool {
    match spec["dnsPolicy"].text() {
        "" | "ClusterFirst" => spec["hostNetwork"] != true,
        policy => policy == "ClusterFirstWithHostNet",
    }
}

pub fn use_dns(config: &Config, server: Option<IpAddr>, namespace: &str, spec: &mut Value) {
    let Some(server) = server.filter(|_| uses_cluster_dns(spec)) else { return };
    let (domain, own) = (&config.network.domain, spec.remove("dnsConfig"));
    let first = |ours: Vec<String>, field: &str| {
        let theirs =
            own[field].items().iter().map(|item| item.text().to_owned()).filter(|item| !ours.contains(item));
        ours.iter().cloned().chain(theirs).collect::<Vec<String>>()
    };
    let mut servers = first(vec![server.to_string()], "nameservers");
    servers.truncate(MOST_NAMESERVERS);
    let searches =
        first(vec![format!("{namespace}.svc.{domain}"), format!("svc.{domain}"), domain.clone()], "searches");
    let mut dns = json!({"nameservers": servers, "searches": searches});
    dns.append(
        "options",
        own["options"].item("name", "ndots").is_null().then(|| json!({"name": "ndots", "value": "5"})),
    );
    dns.append("options", own["options"].items().iter().cloned());
    spec.set("dnsConfig", dns);
    spec.set("dnsPolicy", "None");
}
