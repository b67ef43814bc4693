//! Where a tenant's pods may connect. The lab's network enforces no policy, so this reads the host's as a plugin would.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_core::network::IpNet;
use holdfast_lab::eventually;
use serde_json::{Value, json};

use super::host::{TEAM, Tenant};
use super::inside::bare;
use crate::kit::*;

fn selects(selector: &Value, pod: &Value) -> bool {
    let labels = &pod["metadata"]["labels"];
    let holds = |rule: &Value| match (rule["operator"].text(), &labels[rule["key"].text()]) {
        ("In", value) => rule["values"].items().contains(value),
        ("DoesNotExist", value) => value.is_null(),
        (other, _) => panic!("no policy here has {other}"),
    };
    selector["matchLabels"].entries().all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].items().iter().all(holds)
}

fn may_reach(policies: &[Value], from: &Value, to: &Value, port: u16) -> bool {
    let address: IpAddr = to["status"]["podIP"].text().parse().unwrap();
    let covers = |range: &Value| range.text().parse::<IpNet>().unwrap().contains(&address);
    let matches = |peer: &Value| match peer.get("ipBlock") {
        Some(block) => covers(&block["cidr"]) && !block["except"].items().iter().any(covers),
        None if peer["namespaceSelector"].is_null() => {
            namespace_of(to) == TEAM && selects(&peer["podSelector"], to)
        }
        None => !namespace_of(to).is_empty(),
    };
    let admits = |rule: &Value| {
        let (peers, ports) = (rule["to"].items(), rule["ports"].items());
        (peers.is_empty() || peers.iter().any(matches))
            && (ports.is_empty() || ports.iter().any(|one| one["port"] == port))
    };
    let governs = |spec: &&Value| {
        spec["policyTypes"].items().contains(&"Egress".into()) && selects(&spec["podSelector"], from)
    };
    let specs: Vec<_> = policies.iter().map(|policy| &policy["spec"]).filter(governs).collect();
    specs.is_empty() || specs.iter().flat_map(|spec| spec["egress"].items()).any(admits)
}

/// Waits until the twin whose name starts with `from` may reach exactly these.
async fn reaches(tenant: &Tenant<'_>, other: &Tenant<'_>, from: &str, expected: &[&str]) -> Result<()> {
    let at = |namespace: &str, address: &str| json!({"metadata": {"namespace": namespace}, "status": {"podIP": address}});
    let targets = [
        ("own pod", tenant.twin("db-0").await?, 8080),
        ("own API", tenant.control_plane().await?, 6443),
        ("public", at("", "203.0.113.7"), 443),
        ("other pod", other.twin("db-0").await?, 8080),
        ("other API", other.control_plane().await?, 6443),
        ("host's pod", at("kube-system", "10.101.1.200"), 53),
    ];
    eventually(PATIENCE, &format!("{from} to reach {expected:?}"), || async {
        let policies = tenant.host.cluster.api().list(&path_in(TEAM, "networkpolicies")).await?;
        let from = tenant.twin(from).await?;
        let open = targets.iter().filter(|(_, to, port)| may_reach(&policies, &from, to, *port));
        let open: Vec<&str> = open.map(|(what, ..)| *what).collect();
        ensure!(open == expected, "it reaches {open:?}");
        Ok(())
    })
    .await
}

/// `tenant` was made with no flag.
pub async fn is_bounded(tenant: &Tenant<'_>, other: &Tenant<'_>) -> Result<()> {
    const ALL: &[&str] = &["own pod", "own API", "public"];
    let policy = async |egress: Value| {
        let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": egress});
        let metadata = json!({"name": "own", "namespace": "front"});
        tenant.apply(&json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})).await
    };
    reaches(tenant, other, "web", ALL).await?;

    policy(json!([])).await?;
    reaches(tenant, other, "web", &[]).await?;
    reaches(tenant, other, "db-0", ALL).await?;
    tenant.apply(&bare("newcomer", json!({}))).await?;
    reaches(tenant, other, "newcomer", &[]).await?;
    tenant.kubectl("delete pod -n front newcomer").await?;

    let blocks = json!([{"ipBlock": {"cidr": "0.0.0.0/0"}}, {"ipBlock": {"cidr": "10.0.0.0/8"}}]);
    for (egress, expected) in [
        (json!([{"to": blocks}]), &["public"][..]),
        (json!([{}]), ALL),
        (json!([{"to": [{"namespaceSelector": {}}]}]), &["own pod"]),
    ] {
        policy(egress).await?;
        reaches(tenant, other, "web", expected).await?;
    }
    tenant.kubectl("delete networkpolicy -n front own").await?;
    reaches(tenant, other, "web", ALL).await
}
