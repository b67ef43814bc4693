//! A home and two remotes with real kubelets, peered by the chart. Their GPUs are extended resources.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Cluster, ClusterSpec, Route, SimNodeSpec, eventually, real_nodes_possible};
use serde_json::{Value, json};

use super::{GPU, pools, sharing, with_gpus};
use crate::kit::*;

const HOME: &str = "home-node-1";

#[tokio::test(flavor = "multi_thread")]
async fn pods_fill_home_and_then_each_remote_where_they_really_fit() -> Result<()> {
    if !holdfast_lab::can_run(real_nodes_possible()) {
        return Ok(());
    }
    let desk =
        Desk::with(ClusterSpec::new("home").real_nodes(1), ClusterSpec::new("edge").real_nodes(2).dns())
            .await?;
    let Pair { home, remote: edge, lab, .. } = &desk.pair;
    let cloud = &lab.cluster(ClusterSpec::new("cloud").real_nodes(1).dns()).await?;
    cloud.real_nodes()[0].import_image(&lab.dir().join("holdfast.tar")).await?;
    for (cluster, node, gpus, model) in [
        (home, HOME, 2, "t4"),
        (edge, "edge-node-1", 1, "t4"),
        (edge, "edge-node-2", 1, "a100"),
        (cloud, "cloud-node-1", 4, "t4"),
    ] {
        let (path, amount) = (format!("/api/v1/nodes/{node}"), json!({GPU: gpus.to_string()}));
        cluster.api().patch(&path, &json!({"metadata": {"labels": {"model": model}}})).await?;
        cluster
            .api()
            .patch(&format!("{path}/status"), &json!({"status": {"capacity": amount, "allocatable": amount}}))
            .await?;
    }
    let witness = sharing::peer_both(&desk, cloud).await?;
    let shop = Space::new(&desk.pair, "shop").await?;
    desk.refuses("offload shop --order home,moon", "no holdfast node named moon").await?;
    desk.run("offload shop --order home,edge,cloud").await?;

    fills_and_empties(&desk, &shop).await?;
    goes_where_it_fits(&desk, &shop, edge).await?;
    skips_what_would_refuse(&desk, &shop).await?;
    keeps_a_job_together(&shop).await?;
    let started = std::time::Instant::now();
    let on_gpus = async {
        heeds_priority(&shop).await?;
        drifts_back(&desk, &shop).await
    };
    tokio::try_join!(on_gpus, claims_devices(&desk, cloud))?;
    println!("priority, drift and devices took {:.0?}", started.elapsed());
    stays_off_home(&desk, &shop).await?;
    for remote in [edge, cloud] {
        until_all_ready(remote, &format!("{ALL_PODS}?labelSelector=holdfast.dev%2Freserves"), 0).await?;
    }
    pools::become_nodes(&desk, &shop, cloud).await?;
    sharing::one_leaves(&desk, cloud, &witness).await
}

/// Waits until the namespace has exactly this many Ready pods at home, on edge and on cloud, and so many with no node.
async fn until_spread(shop: &Space<'_>, expected: [usize; 4]) -> Result<Vec<Value>> {
    let what = format!("the pods to be spread as {expected:?}");
    let spread = eventually(PATIENCE, &what, || async {
        let (pods, mut found) = (shop.list("pods").await?, BTreeMap::<String, usize>::new());
        for pod in &pods {
            let is_settled = node_of(pod).is_empty() || (is_ready(pod) && !is_terminating(pod));
            *found.entry(if is_settled { node_of(pod) } else { "between" }.into()).or_default() += 1;
        }
        let counts = [HOME, "edge", "cloud", ""].map(|node| found.get(node).copied().unwrap_or(0));
        ensure!(counts == expected && !found.contains_key("between"), "they are {found:?}");
        Ok(pods)
    });
    shop.pair.explained(spread.await).await
}

pub fn answer<'a>(pod: &'a Value, place: &str) -> &'a str {
    condition(pod, &format!("{}{place}", marks::ANSWER))["message"].text()
}

pub fn bare(name: &str, gpus: usize, extra: Value) -> Value {
    merged(merged(object(name, plain(name, 1)["spec"]["template"]["spec"].take()), with_gpus(gpus)), extra)
}

async fn clear(shop: &Space<'_>) -> Result<()> {
    shop.kubectl(&["delete", "deployments,jobs,pods", "--all", "--wait=false"]).await?;
    until_spread(shop, [0; 4]).await.map(drop)
}

async fn fills_and_empties(desk: &Desk, shop: &Space<'_>) -> Result<()> {
    shop.create("deployments", &templated(plain("web", 0), with_gpus(1))).await?;
    let scale = async |replicas: usize, spread| {
        shop.patch("deployments/web", json!({"spec": {"replicas": replicas}})).await?;
        until_spread(shop, spread).await
    };
    scale(3, [2, 1, 0, 0]).await?;
    let pods = scale(9, [2, 2, 4, 1]).await?;
    let [far, waiting] =
        ["cloud", ""].map(|node| name(pods.iter().find(|pod| node_of(pod) == node).unwrap()));
    let waits =
        shop.until(&format!("pods/{waiting}"), |pod| answer(pod, "cloud").contains("Insufficient")).await?;
    // Home's autoscaler goes by this.
    assert_eq!(condition(&waits, "PodScheduled")["reason"], "Unschedulable");
    for (pod, losers) in [(far, &["home", "edge"][..]), (waiting, &["home", "edge", "cloud"])] {
        let told = desk.json(&format!("explain -n shop {pod}")).await?;
        let lacks = |place: &&Value| place["message"].text().contains(&format!("Insufficient {GPU}"));
        let places: Vec<&str> =
            told["places"].items().iter().filter(lacks).map(|it| it["place"].text()).collect();
        assert_eq!(places, losers, "{told}");
    }
    assert_eq!(desk.json("status").await?["waiting"][0]["pod"], format!("shop/{waiting}"));
    scale(5, [2, 2, 1, 0]).await?;
    scale(3, [2, 1, 0, 0]).await?;
    scale(2, [2, 0, 0, 0]).await.map(drop)
}

/// Home is full, and each of edge's nodes has one GPU.
async fn goes_where_it_fits(desk: &Desk, shop: &Space<'_>, edge: &Cluster) -> Result<()> {
    let wide = desk.pair.run("shop", &bare("wide", 2, json!({}))).await?;
    assert_eq!(node_of(&wide), "cloud");
    let (picky, twin) =
        shop.run(&bare("picky", 1, json!({"spec": {"nodeSelector": {"model": "a100"}}}))).await?;
    assert_eq!((node_of(&picky), node_of(&twin)), ("edge", "edge-node-2"));
    assert_eq!(twin["spec"]["affinity"].to_string().matches("a100").count(), 1, "a remade twin needs it too");
    let pulled = edge.api().list(&beside(&twin, "events?fieldSelector=reason%3DCreated")).await?;
    assert!(
        !pulled.is_empty()
            && pulled.iter().all(|event| !event["involvedObject"]["name"].text().contains("placeholder"))
    );
    Ok(())
}

async fn skips_what_would_refuse(desk: &Desk, shop: &Space<'_>) -> Result<()> {
    let host_path = json!({"spec": {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}});
    let admin =
        json!({"spec": {"containers": [{"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}]}});
    let local =
        json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}});
    shop.create("persistentvolumeclaims", &claim("data", "local")).await?;
    desk.run("offload shop --limit edge:example.com/gpu=1").await?;
    let cases =
        [("path", host_path, "host-access"), ("admin", admin, "PodSecurity"), ("local", local, "claim data")];
    for (pod, extra, _) in &cases {
        shop.create("pods", &bare(pod, 1, extra.clone())).await?;
    }
    for (pod, _, words) in cases {
        let pod = shop.until(&format!("pods/{pod}"), |pod| answer(pod, "cloud").contains(words)).await?;
        assert_eq!(node_of(&pod), "");
    }
    let capped = desk.pair.run("shop", &bare("capped", 1, json!({}))).await?;
    assert!(node_of(&capped) == "cloud" && answer(&capped, "edge").contains("policy's limit"), "{capped}");
    desk.run("offload shop --clear limit").await?;
    assert_eq!(
        shop.get("offloadpolicies/default").await?["spec"],
        json!({"order": ["home", "edge", "cloud"], "pods": "Both"})
    );
    clear(shop).await
}

/// Three pods would fit at home and on edge together. Two fit at home.
async fn keeps_a_job_together(shop: &Space<'_>) -> Result<()> {
    for (name, size, spread) in [("three", 3, [0, 0, 3, 0]), ("two", 2, [2, 0, 3, 0])] {
        let indexed =
            json!({"spec": {"parallelism": size, "completions": size, "completionMode": "Indexed"}});
        // One that is stopped has failed, and is replaced.
        let work =
            merged(with_gpus(1), json!({"spec": {"containers": [{"command": ["sh", "-c", "sleep 3600"]}]}}));
        shop.create("jobs", &merged(templated(job(name), work), indexed)).await?;
        until_spread(shop, spread).await?;
    }
    // Edge has room, and comes first.
    let first = shop.list("pods?fieldSelector=spec.nodeName%3Dcloud").await?.remove(0);
    shop.delete(&format!("pods/{}", name(&first))).await?;
    until_gone(&shop.pair.home, &path_of(&first)).await?;
    until_spread(shop, [2, 0, 3, 0]).await?;
    clear(shop).await
}

async fn stays_off_home(desk: &Desk, shop: &Space<'_>) -> Result<()> {
    desk.run("offload shop --order cloud,edge").await?;
    shop.create("pods", &bare("far", 1, json!({}))).await?;
    shop.create("pods", &bare("near", 1, json!({"metadata": {"labels": {marks::OFFLOAD: "false"}}}))).await?;
    let mut daemon = plain("daemon", 1);
    daemon["spec"].remove("replicas");
    shop.create("daemonsets", &daemon).await?;
    until_spread(shop, [2, 0, 1, 0]).await?;
    desk.run("offload shop --order edge,home").await?;
    shop.create("deployments", &templated(plain("web", 3), with_gpus(1))).await?;
    until_spread(shop, [3, 2, 1, 0]).await.map(drop)
}

/// Only one GPU anywhere is an a100.
async fn heeds_priority(shop: &Space<'_>) -> Result<()> {
    for (name, value, policy) in [("patient", 10, "Never"), ("urgent", 20, "PreemptLowerPriority")] {
        let class = json!({"metadata": {"name": name}, "value": value, "preemptionPolicy": policy});
        shop.pair.home.api().create("/apis/scheduling.k8s.io/v1/priorityclasses", &class).await?;
    }
    let picky = |name: &str, class: Option<&str>| {
        bare(name, 1, json!({"spec": {"nodeSelector": {"model": "a100"}, "priorityClassName": class}}))
    };
    shop.run(&picky("first", None)).await?;
    for (pod, class) in [("early", None), ("patient", Some("patient"))] {
        shop.create("pods", &picky(pod, class)).await?;
        shop.until(&format!("pods/{pod}"), |pod| answer(pod, "edge").contains("Insufficient")).await?;
    }
    shop.patch("pods/patient", json!({"metadata": {"finalizers": ["example.com/look"]}})).await?;
    shop.delete("pods/first").await?;
    let patient = shop.until("pods/patient", is_ready).await?;

    shop.run(&picky("urgent", Some("urgent"))).await?;
    shop.told(&patient, "Preempted", "higher priority").await?;
    let victim = shop.get("pods/patient").await?;
    assert_eq!(condition(&victim, "DisruptionTarget")["reason"], "PreemptionByScheduler");
    assert_eq!(node_of(&shop.get("pods/early").await?), "");
    shop.patch("pods/patient", json!({"metadata": {"finalizers": null}})).await?;
    clear(shop).await
}

async fn drifts_back(desk: &Desk, shop: &Space<'_>) -> Result<()> {
    desk.pair.run("shop", &bare("filler", 1, json!({}))).await?;
    shop.create("deployments", &templated(plain("web", 2), with_gpus(1))).await?;
    let pods = until_spread(shop, [2, 1, 0, 0]).await?;
    let away = pods.iter().find(|pod| node_of(pod) == "edge").unwrap();

    let home = &desk.pair.home;
    let agent = home.api_for(&home.service_account(SYSTEM, "holdfast-edge").await?, Route::Direct)?;
    let by_name = agent.create(&format!("{}/eviction?dryRun=All", path_of(away)), &eviction(away)).await;
    assert!(fails_with(by_name, "may evict only"));

    desk.run("offload shop --drift-back 0").await?;
    shop.delete("pods/filler").await?;
    until_spread(shop, [2, 0, 0, 0]).await?;
    shop.told(away, "DriftingBack", "home has room").await?;
    desk.run("offload shop --clear drift-back").await?;
    assert_eq!(shop.get("offloadpolicies/default").await?["spec"]["driftBack"], Value::Null);
    clear(shop).await
}

/// Three pods want the one device. It is on a simulated node, since a kubelet would ask for its driver.
async fn claims_devices(desk: &Desk, cloud: &Cluster) -> Result<()> {
    const API: &str = "/apis/resource.k8s.io/v1";
    cloud.add_sim_node(SimNodeSpec::new("cards")).await?;
    cloud.api().create(&format!("{API}/deviceclasses"), &object("card", json!({}))).await?;
    let pool = json!({"name": "cards", "generation": 1, "resourceSliceCount": 1});
    let slice =
        json!({"driver": "example.com", "nodeName": "cards", "pool": pool, "devices": [{"name": "only"}]});
    cloud.api().create(&format!("{API}/resourceslices"), &object("cards", slice)).await?;
    let space = Space::new(&desk.pair, "cards").await?;
    desk.run("offload cards --nodes cloud").await?;
    let request = json!({"name": "card", "exactly": {"deviceClassName": "card"}});
    let template = object("card", json!({"spec": {"devices": {"requests": [request]}}}));
    space.create("resourceclaimtemplates", &template).await?;
    let wants = json!({"spec": {
        "containers": [{"resources": {"claims": [{"name": "card"}]}}],
        "resourceClaims": [{"name": "card", "resourceClaimTemplateName": "card"}],
    }});
    for pod in ["a", "b", "c"] {
        space.create("pods", &bare(pod, 0, wants.clone())).await?;
    }
    for left in [2, 1] {
        let pods = until_spread(&space, [0, 0, 1, left]).await?;
        let [runs, waits] =
            ["cloud", ""].map(|node| name(pods.iter().find(|pod| node_of(pod) == node).unwrap()));
        space.until(&format!("pods/{waits}"), |pod| answer(pod, "cloud").contains("cannot allocate")).await?;
        until_any(cloud, &format!("{API}/resourceclaims"), |claim| {
            claim["status"]["reservedFor"].items().iter().map(|user| &user["name"]).eq([runs])
        })
        .await?;
        space.delete(&format!("pods/{runs}")).await?;
    }
    clear(&space).await?;
    until(cloud, &format!("{API}/resourceclaims"), |list| list["items"].items().is_empty()).await?;
    cordon(cloud, "cards", true).await
}
