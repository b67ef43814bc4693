//! `status`, `explain`, `doctor` and the metrics.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_core::ops::checkup::health;
use holdfast_lab::Cluster;
use serde_json::{Value, json};

use crate::kit::*;

pub async fn at_a_healthy_node(desk: &Desk, shop: &Space<'_>, pod: &Value, twin: &Value) -> Result<()> {
    let table = desk.run("status -o wide").await?;
    assert!(table.starts_with("NODE") && table.contains("4 ready") && !table.contains('\x1b'), "{table}");
    let status = desk.json("status").await?["items"][0].take();
    assert_eq!(
        json!([status["link"], status["pods"]["ready"], status["twins"], status["orphans"], status["brake"]]),
        json!(["up", 4, 4, 0, false])
    );
    assert!(
        ["leader", "tokenExpiry", "credentialExpiry"].iter().all(|field| status[field].is_string()),
        "{status}"
    );
    let elsewhere: Value = serde_saphyr::from_str(&desk.run("status -n default -o yaml").await?)?;
    assert_eq!(elsewhere["items"][0]["pods"]["ready"], 0);

    let told = desk.json(&format!("explain {} -A", name(pod))).await?;
    assert_eq!((told["twinUid"].text(), told["next"].text()), (uid(twin), "nothing"));
    shop.create("pods", &mounting_pod("needy")).await?;
    shop.until("pods/needy", |pod| !pod["status"]["reason"].is_null()).await?;
    let told = desk.run("explain pod/needy -n shop").await?;
    assert!(told.contains("ConfigMap settings: missing at home") && told.contains("twin: absent"), "{told}");
    shop.delete("pods/needy").await?;
    assert!(desk.run("-n shop explain deploy/web").await?.contains("shop/web-"));
    shop.ready_pods(4).await?;
    desk.refuses("explain needy", "namespace default has no pod").await?;

    let checks = desk.json("doctor").await?;
    let results: Value =
        checks["items"].items().iter().map(|it| (it["check"].text(), it["result"].clone())).collect();
    let names = [
        "node",
        "scheduling",
        "pods",
        "agent",
        "kubelet port",
        "home rights",
        "remote rights",
        "keeper",
        "relay",
        "versions",
        "clocks",
        "address ranges",
        "pod network",
        "gateway to relay",
        "relay to gateway",
        "pod to gateway",
        "gateway to pod",
        "relay to twin",
        "bare addresses",
    ];
    assert_eq!(results, names.into_iter().map(|name| (name, "ok")).collect::<Value>(), "{checks}");

    let mut pages = String::new();
    for part in desk.pair.home.api().list(&pods(SYSTEM)).await? {
        let path = format!("{}:9464/proxy/metrics", path_of(&part));
        pages += desk.pair.home.api().require(&path).await?.text();
    }
    for line in [
        "holdfast_leader 1",
        "holdfast_leader 0",
        "holdfast_link_up{side=\"remote\"} 1",
        "holdfast_pods{state=\"ready\"} 4",
    ] {
        assert!(pages.lines().any(|sample| sample == line), "{line} in {pages}");
    }
    for histogram in ["pod_start_duration", "status_lag", "request_duration"] {
        assert!(
            pages.contains(&format!("\nholdfast_{histogram}_seconds_bucket{{")),
            "{histogram} in {pages}"
        );
    }
    let runbook = std::fs::read_to_string(format!("{CHART}/../../docs/alerts.md"))?;
    for alert in std::fs::read_to_string(format!("{CHART}/alerts.yaml"))?
        .lines()
        .filter_map(|it| it.split_once("- alert: "))
    {
        assert!(
            runbook.contains(&format!("\n## {}\n", alert.1)),
            "nothing says what to do about {}",
            alert.1
        );
    }
    for file in ["alerts.yaml", "dashboard.json"] {
        let text = std::fs::read_to_string(format!("{CHART}/{file}"))?;
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        for metric in words.filter(|word| word.starts_with("holdfast_")) {
            let is_served = pages.lines().any(|sample| sample.split([' ', '{']).next() == Some(metric));
            assert!(is_served, "{file} uses {metric}");
        }
    }
    Ok(())
}

/// Both commands must end with 3, and say these words.
pub async fn finds(desk: &Desk, faults: &Faults, words: &str) -> Result<()> {
    for command in ["status", "doctor"] {
        let said = desk.attempt(command).await?;
        faults.unless(
            said.code == 3 && said.out.contains(words),
            format!("{command} ends with {}, and must say {words:?}", said.code),
        );
    }
    Ok(())
}

pub async fn at_a_node_that_takes_no_pod(desk: &Desk, faults: &Faults) -> Result<()> {
    let (home, space) = (&desk.pair.home, Space::new(&desk.pair, "looked-at").await?);
    let taint = "example.com/not-vetted";
    cordon(home, NODE, true).await?;
    finds(desk, faults, "cordoned").await?;
    cordon(home, NODE, false).await?;
    home.kubectl(&["taint", "node", NODE, &format!("{taint}:NoSchedule")]).await?;
    finds(desk, faults, taint).await?;
    faults.note("offload", desk.refuses("offload namespace looked-at --timeout 0", taint).await);
    home.kubectl(&["taint", "node", NODE, &format!("{taint}-")]).await?;
    desk.run("unoffload namespace looked-at").await?;
    let unmatched =
        desk.attempt("offload namespace looked-at --node-selector region=mars --timeout 0").await?;
    faults.note("offload", unmatched.refuses("no virtual node matches"));
    desk.run("unoffload namespace looked-at").await?;

    space.create("pods", &mounting_pod("needy")).await?;
    space.until("pods/needy", |pod| !pod["status"]["reason"].is_null()).await?;
    finds(desk, faults, "looked-at/needy").await?;
    space.delete("pods/needy").await?;
    space.ready_pods(0).await?;
    desk.run("status").await.map(drop)
}

/// The earlier pods serve on meanwhile, so the Node shows nothing.
pub async fn at_failing_parts(desk: &Desk, faults: &Faults) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    let keeper =
        remote.api().list("/apis/apps/v1/deployments?fieldSelector=metadata.name%3Dkeeper").await?.remove(0);
    let agent = home.api().require(&path_in(SYSTEM, &format!("deployments/{RELEASE}"))).await?;
    let broken = [
        (remote, &keeper, json!({"image": "lab.test/missing:1", "imagePullPolicy": "Never"})),
        (home, &agent, json!({"args": ["run", "--misspelt"]})),
    ];
    let set = async |cluster: &Cluster, deployment: &Value, spec: &Value| {
        let path = path_in(namespace_of(deployment), &format!("deployments/{}", name(deployment)));
        cluster.api().patch(&path, &json!({"spec": {"template": {"spec": spec}}})).await
    };
    for (cluster, deployment, change) in &broken {
        let spec = merged(deployment["spec"]["template"]["spec"].clone(), json!({"containers": [change]}));
        set(cluster, deployment, &spec).await?;
    }
    for (cluster, deployment, _) in &broken {
        let has_failed = |pod: &Value| !container(pod)["state"]["waiting"]["message"].is_null();
        until_any(cluster, &pods(namespace_of(deployment)), has_failed).await?;
    }
    finds(desk, faults, "lab.test/missing:1").await?;
    finds(desk, faults, "the agent, ").await?;
    for (cluster, deployment, _) in &broken {
        set(cluster, deployment, &deployment["spec"]["template"]["spec"]).await?;
    }
    cordon(home, NODE, true).await?;
    for (cluster, deployment, _) in &broken {
        let count = deployment["spec"]["replicas"].as_u64().unwrap() as usize;
        until_all_ready(cluster, &parts(namespace_of(deployment), health::component(deployment)), count)
            .await?;
    }
    let peered = desk.attempt("peer virtual --remote-kubeconfig $REMOTE --timeout 2s").await?;
    faults.note("peer", peered.refuses("cordoned"));
    cordon(home, NODE, false).await
}

pub async fn with_no_agent(desk: &Desk) -> Result<()> {
    let status = desk.attempt("status").await?;
    assert!(
        status.code == 3 && status.out.contains("Unpeering:keep") && status.out.contains("holdfast peer"),
        "{status:?}"
    );
    let told = desk.json("explain db-0 -n shop").await?;
    assert!(told["next"] == "not known" && told["twin"].text().ends_with("/db-0"), "{told}");
    Ok(())
}
