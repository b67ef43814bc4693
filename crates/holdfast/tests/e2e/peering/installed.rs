//! The life of a peering, from two bare clusters to a handover. Both have real nodes.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Route, User, can_run, real_nodes_possible, throughout};
use serde_json::{Value, json};

use super::{confinement, looking, network};
use crate::kit::*;

const SECRET: &str = "/api/v1/namespaces/holdfast-system/secrets/holdfast-virtual-remote";
const PODS: usize = 4;

#[tokio::test(flavor = "multi_thread")]
async fn no_container_restarts_from_install_to_handover() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let desk = Desk::with_real_nodes().await?;
    let shop = Space::new(&desk.pair, "shop").await?;
    desk.run("doctor --remote-kubeconfig $REMOTE").await?;
    desk.refuses("peer virtual --remote-kubeconfig $REMOTE", "--image").await?;
    assert_no_remains(&desk.pair.remote).await?;
    let without = format!("--set network.enabled=false,dns.clusterIP={}", network::dns_address(&desk).await?);
    desk.peer(&format!("--image {OWN_IMAGE} --preset k3s {without}")).await?;
    desk.run("offload namespace shop").await?;
    let pods = furnish(&shop).await?;
    let containers = desk.containers().await?;
    assert_eq!(containers.len(), PODS);
    assert_eq!(desk.pair.home.kubectl(&["logs", "-n", "shop", "deployment/web"]).await?, "up\n");

    let twin = desk.pair.twin_of(&pods[0]).await?;
    // That of the StatefulSet, which no policy governs.
    network::keep_resolving(&desk, &twin).await?;
    tokio::select! {
        arrived = network::arrives(&desk, &shop) => arrived?,
        watched = stay_ready(&shop) => watched?,
    }
    network::has_resolved(&desk, &twin).await?;
    let token = held(&desk.pair.home.api().require(SECRET).await?, "token");
    confinement::on_the_remote(&desk, &token, namespace_of(&twin)).await?;
    confinement::of_the_network(&desk, &token, namespace_of(&twin)).await?;
    confinement::at_home(&desk).await?;
    let faults = Faults::default();
    confinement::of_certificates(&desk, &faults).await?;
    faults.verdict(looking::at_failing_parts(&desk, &faults).await)?;
    looking::at_a_healthy_node(&desk, &shop, &pods[0], &twin).await?;

    tokio::select! {
        changed = change_everything(&desk, &shop, &token) => changed?,
        watched = stay_ready(&shop) => watched?,
    }
    reinstall(&desk, &shop).await?;
    network::has_kept_its_range(&desk).await?;
    keep(&desk, &shop, &twin).await?;
    untouched(&desk.pair.home, &pods, A_WHILE).await?;
    assert_eq!(desk.containers().await?, containers);
    network::hold_a_connection(&desk, &twin).await?;
    hand_over(&desk, &shop, &twin, &containers).await
}

async fn furnish(shop: &Space<'_>) -> Result<Vec<Value>> {
    shop.hold("secrets", "creds", "open sesame").await?;
    let env = json!({"spec": {"containers": [{"envFrom": [{"secretRef": {"name": "creds"}}]}]}});
    shop.create("deployments", &templated(plain("web", 2), env)).await?;
    shop.create("services", &service("web")).await?;
    shop.create("networkpolicies", &network::policy()).await?;
    shop.create("statefulsets", &plain("db", 1)).await?;
    shop.create("jobs", &job("report")).await?;
    let pods = shop.ready_pods(PODS).await?;
    assert!(pods.iter().all(|pod| node_of(pod) == NODE));
    Ok(pods)
}

/// Ends only if a pod or the Node is seen unready for any moment.
async fn stay_ready(shop: &Space<'_>) -> Result<()> {
    let api = shop.pair.home.api();
    let mut events =
        futures::stream::select(api.watch(&shop.path("pods")).await?, api.watch("/api/v1/nodes").await?);
    while let Some(event) = events.next().await {
        let object = event?.object;
        let serves = is_ready(&object) && !is_terminating(&object);
        ensure!(serves, "{} turned unready: {}", name(&object), object["status"]);
    }
    bail!("the watches ended")
}

/// Shows that an agent works: an idle one would restart nothing either.
async fn until_syncing(shop: &Space<'_>, word: &str) -> Result<()> {
    shop.patch("pods/db-0", json!({"metadata": {"labels": {"word": word}}})).await?;
    until_all_ready(&shop.pair.remote, &format!("{ALL_PODS}?labelSelector=word%3D{word}"), 1).await.map(drop)
}

async fn change_everything(desk: &Desk, shop: &Space<'_>, first_token: &str) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    network::rotate(desk).await?;
    let thief = remote.api_for(&User::token(first_token), Route::Direct)?;
    until_void(&thief).await?;
    until_syncing(shop, "rotated").await?;

    // The shortest token that there is comes due after a minute.
    let claims = holdfast_core::model::Token::stored(&home.api().require(SECRET).await?).unwrap();
    let spec = json!({"expirationSeconds": 600, "boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": claims.anchor}});
    let tokens = path_in(&claims.account.namespace, "serviceaccounts/agent/token");
    let short = remote.api().create(&tokens, &json!({"spec": spec})).await?;
    let short = short["status"]["token"].text();
    home.api().patch(SECRET, &json!({"data": {"token": BASE64_STANDARD.encode(short)}})).await?;

    let agents = async || -> Result<Vec<Value>> {
        home.kubectl(&["rollout", "status", "-n", SYSTEM, "deployment", RELEASE]).await?;
        until_all_ready(home, &parts(SYSTEM, "agent"), 2).await
    };
    let mut before = agents().await?;
    for (line, format) in [
        ("upgrade holdfast-virtual $CHART --reuse-values --set logFormat=json", "json"),
        ("rollback holdfast-virtual", "text"),
    ] {
        desk.helm(&format!("{line} -n {SYSTEM}")).await?;
        let after = agents().await?;
        assert!(after.iter().all(|new| before.iter().all(|old| uid(old) != uid(new))));
        let log = home.kubectl(&["logs", "-n", SYSTEM, name(&after[0])]).await?;
        assert_eq!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|line| line["message"].is_string())), format == "json", "{log}");
        until_syncing(shop, format).await?;
        before = after;
    }
    for line in [
        "offload namespace shop --pods local",
        "unoffload namespace shop",
        "offload namespace shop --on-partition hold",
    ] {
        desk.run(line).await?;
    }
    until(home, SECRET, |secret| held(secret, "token") != short).await?;
    let renewed = holdfast_core::model::Token::stored(&home.api().require(SECRET).await?).unwrap();
    assert_eq!(
        (renewed.anchor, renewed.expires - renewed.issued),
        (claims.anchor, claims.expires - claims.issued)
    );
    Ok(())
}

async fn reinstall(desk: &Desk, shop: &Space<'_>) -> Result<()> {
    desk.helm(&format!("uninstall {RELEASE} -n {SYSTEM}")).await?;
    until_all_ready(&desk.pair.home, &pods(SYSTEM), 0).await?;
    let relays =
        async || desk.pair.remote.api().list("/api/v1/pods?labelSelector=holdfast.dev%2Fresolver").await;
    let before = relays().await?;
    desk.peer(&format!("--image {OWN_IMAGE} --rotate --revoke-now")).await?;
    assert!(relays().await?.iter().all(|new| before.iter().all(|old| uid(old) != uid(new))));
    until_syncing(shop, "reinstalled").await
}

async fn keep(desk: &Desk, shop: &Space<'_>, twin: &Value) -> Result<()> {
    let home = &desk.pair.home;
    let mixed = Space::new(&desk.pair, "mixed").await?;
    desk.run("offload namespace mixed --pods both").await?;
    desk.unpeer_with_kills("--keep --remote-kubeconfig $REMOTE", 9).await?;
    until_all_ready(home, &pods(SYSTEM), 0).await?;
    network::has_left_only_a_name_server(desk, twin).await?;
    assert_eq!(home.api().get(SECRET).await?, None);
    assert_eq!(home.api().require(NODE_PATH).await?["spec"]["unschedulable"], true);
    looking::with_no_agent(desk).await?;

    // The webhook is down.
    let pod = json!({"metadata": {"name": "new"}, "spec": plain("new", 1)["spec"]["template"]["spec"]});
    shop.create("pods", &pod).await?;
    let waits =
        |pod: &Value| condition(pod, "PodScheduled")["message"].text().contains("waits for a holdfast agent");
    shop.until("pods/new", waits).await?;
    for namespace in [&*mixed.name, "default"] {
        assert_eq!(node_of(&desk.pair.run(namespace, &pod).await?), "home-node-1");
    }

    desk.peer("").await?;
    assert_eq!(home.api().require(NODE_PATH).await?["spec"]["unschedulable"], Value::Null);
    until_syncing(shop, "kept").await?;
    assert_eq!(node_of(&shop.until("pods/new", is_ready).await?), NODE);
    shop.delete("pods/new").await?;
    shop.ready_pods(PODS).await.map(drop)
}

async fn hand_over(
    desk: &Desk,
    shop: &Space<'_>,
    twin: &Value,
    containers: &BTreeMap<String, Value>,
) -> Result<()> {
    let Pair { home, remote, .. } = &desk.pair;
    let place = namespace_of(twin);
    home.kubectl(&["autoscale", "-n", "shop", "deployment", "web", "--min=2", "--max=3"]).await?;
    desk.refuses("unpeer virtual --handover --yes --remote-kubeconfig $REMOTE", "autoscaler shop/web")
        .await?;
    home.kubectl(&["delete", "-n", "shop", "hpa", "web"]).await?;
    let history = home.api().watch(&shop.path("pods")).await?;
    let said = desk.unpeer_with_kills("--handover --remote-kubeconfig $REMOTE", 99).await?;
    network::has_left_only_a_name_server(desk, twin).await?;
    network::policy_is_handed_over(desk, place).await?;

    let owner = |pod: &Value| pod["metadata"]["ownerReferences"][0]["kind"].clone();
    let owners = ["StatefulSet", "Job", "ReplicaSet", "ReplicaSet"];
    until(remote, &pods(place), |list| list["items"].items().iter().map(owner).eq(owners)).await?;
    throughout(A_WHILE, "the containers stay", || async {
        ensure!(desk.containers().await? == *containers, "{:#?}", desk.containers().await?);
        Ok(())
    })
    .await?;
    remote.kubectl(&["scale", "-n", place, "deployment/web", "statefulset/db", "--replicas=3"]).await?;
    until_all_ready(remote, &pods(place), 7).await?;
    let grown = desk.containers().await?;
    assert!(containers.iter().all(|(pod, container)| grown.get(pod) == Some(container)), "{grown:#?}");
    remote.kubectl(&["exec", "-n", place, "job/report", "--", "touch", "/tmp/done"]).await?;
    until(remote, &path_in(place, "jobs/report"), |job| job["status"]["succeeded"] == 1).await?;

    let events: Vec<_> = history.take_until(tokio::time::sleep(A_WHILE / 4)).collect().await;
    let added = events.iter().flatten().filter(|event| event.kind == "ADDED");
    assert_eq!(added.count(), PODS, "home has started a copy");
    shop.ready_pods(0).await?;
    let web = shop.get("deployments/web").await?;
    assert_eq!(web["spec"]["replicas"], 0);
    assert_eq!(annotation(&web, marks::BEFORE_HANDOVER), r#"{"replicas":2}"#);
    assert_eq!(shop.get("jobs/report").await?["spec"]["suspend"], true);
    let successor = remote.api().require(&pod_path(place, "db-2")).await?;
    assert_eq!(successor["spec"]["dnsPolicy"], "ClusterFirst");
    let left = remains(remote, marks::PEERING).await?;
    let own = left[0].trim_start_matches("Namespace ");
    assert!(
        left[1..] == ["Deployment dns", "Service dns"]
            && said.contains(&format!("kubectl delete namespace {own}")),
        "{left:?}"
    );
    for label in [marks::NODE, "owner=helm"] {
        assert_eq!(remains(remote, label).await?, [""; 0]);
    }
    assert_no_remains(home).await
}
