//! Machines that have no route into home, as instances have none to its Services.

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_fence::host::system_program;
use serde_json::json;

use super::yard::*;
use crate::kit::*;

/// The Service by which a cluster's pods usually know its DNS.
pub async fn name_the_dns(yard: &Yard) -> Result<()> {
    let (api, ports) = (yard.home.api(), json!([{"name": "dns", "protocol": "UDP", "port": 53}]));
    let service = json!({"metadata": {"name": "kube-dns"}, "spec": {"ports": ports}});
    api.create(&path_in("kube-system", "services"), &service).await?;
    let metadata = json!({"name": "kube-dns", "labels": {"kubernetes.io/service-name": "kube-dns"}});
    let endpoints = json!([{"addresses": [yard.home.ip()]}]);
    let slice = json!({"metadata": metadata, "addressType": "IPv4", "ports": ports, "endpoints": endpoints});
    api.create("/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices", &slice).await.map(drop)
}

/// `earlier` runs on a machine, and `db` at home. Each has a Service of its name, and serves its `/etc`.
pub async fn gateways_bring_a_pod_home(yard: &Yard, earlier: &str) -> Result<()> {
    let (home, node) = (&yard.home, &yard.home.real_nodes()[0]);
    let mut firewall = node.command(system_program("nft")?)?;
    firewall.arg(
        r#"table ip test { chain shut { type filter hook prerouting priority 0; iifname "hf*" ct state new drop; }; }"#,
    );
    Said::by(firewall).await?.ok()?;
    let fetch = |url: &str| format!("timeout 3 wget -qO- http://{url}/hostname");
    ensure!(yard.sh(earlier, &fetch("db")).await.is_err(), "the machines still have a route home");

    node.import_image(&pack_image(&yard.lab).await?).await?;
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/holdfast");
    let terminal = Terminal::new(&yard.lab, home.kubeconfig(), &[("$CHART", chart.as_ref())]).await?;
    let line =
        format!("install gateways $CHART -n kube-system --set side=machines,node={NODE},image={OWN_IMAGE}");
    Said::by(terminal.typed(std::process::Command::new("helm"), &line)).await?.ok()?;

    // Its very first call is not repeated.
    let first = json!({"name": "first", "image": holdfast_lab::IMAGE, "command": ["sh", "-c", "wget -qO- http://db/hostname"]});
    let pod = yard.start_pod(&brisk(pod_with("joined", json!({"initContainers": [first]})))).await?;
    let first = &pod["status"]["initContainerStatuses"][0];
    ensure!(first["restartCount"] == 0, "its first call failed: {first}");
    let db = yard.until("pods/db", is_ready).await?;
    for (url, wanted) in [("db", "db"), (db["status"]["podIP"].text(), "db"), (earlier, earlier)] {
        yard.until_prints("joined", &fetch(url), wanted).await?;
    }
    let api = "echo | timeout 3 nc $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT && echo open";
    ensure!(yard.sh("joined", api).await?.ends_with("open\n"), "home's API server is out of reach");

    yard.machine_of(&pod).restart("holdfast guest").await?;
    yard.until_prints("joined", &fetch("db"), "db").await?;

    // The node's own address is the caller, which no network plugin would stop.
    let spec = json!({"podSelector": {"matchLabels": {"app": "db"}}, "policyTypes": ["Ingress"]});
    let policies = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";
    home.api().create(policies, &object("guard", spec)).await?;
    until_true("the policy to hold", async || Ok(yard.sh("joined", &fetch("db")).await.is_err())).await?;
    home.api().delete(&format!("{policies}/guard")).await?;
    yard.until_prints("joined", &fetch("db"), "db").await?;
    yard.delete("pods/joined").await
}
