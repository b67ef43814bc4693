use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use holdfast_lab::{ClusterSpec, EXIT_CODE, Lab, RUN_FOR, STOP_AFTER, eventually, throughout};
use serde_json::json;

use crate::{PATIENCE, PODS, is_ready, main_container, named, pod, pod_where};

#[tokio::test]
async fn pods_live_and_die_as_under_a_kubelet() -> Result<()> {
    let lab = Lab::new()?;
    let spec = ClusterSpec::new("a").sim_nodes(1).impatient(Duration::from_secs(6), Duration::from_secs(300));
    let cluster = lab.cluster(spec).await?;
    let api = cluster.api();

    let mut web = pod("web");
    web["metadata"]["annotations"] = json!({STOP_AFTER: "300"});
    web["spec"]["volumes"] = json!([{"name": "key", "secret": {"secretName": "key"}}]);
    web["spec"]["initContainers"] = json!([{"name": "init", "image": "init"}]);
    web["spec"]["readinessGates"] = json!([{"conditionType": "lab.test/open"}]);
    let mut job = pod("job");
    job["metadata"]["annotations"] = json!({RUN_FOR: "100", EXIT_CODE: "3"});
    job["spec"]["restartPolicy"] = json!("Never");
    let mut late = pod("late");
    late["spec"]["activeDeadlineSeconds"] = json!(1);
    for pod in [web, job, late] {
        api.create(PODS, &pod).await?;
    }
    let job = pod_where(api, "job", |pod| pod["status"]["phase"] == "Failed").await?;
    assert_eq!(main_container(&job)["state"]["terminated"]["exitCode"], 3);
    pod_where(api, "late", |pod| pod["status"]["reason"] == "DeadlineExceeded").await?;

    let path = format!("{PODS}/web");
    pod_where(api, "web", |pod| main_container(pod)["state"]["waiting"]["reason"] == "ContainerCreating")
        .await?;
    api.create("/api/v1/namespaces/default/secrets", &named("key")).await?;
    assert!(!is_ready(&pod_where(api, "web", |pod| pod["status"]["phase"] == "Running").await?));
    let open = json!([{"op": "add", "path": "/status/conditions/-", "value": {"type": "lab.test/open", "status": "True"}}]);
    api.patch(&format!("{path}/status"), &open).await?;
    pod_where(api, "web", is_ready).await?;
    api.patch(&path, &json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "new"}])).await?;
    let settled = pod_where(api, "web", |pod| main_container(pod)["restartCount"] == 1).await?;
    throughout(Duration::from_secs(1), "no further writes", || async {
        ensure!(api.require(&path).await? == settled);
        Ok(())
    })
    .await?;

    let node = &cluster.sim_nodes()[0];
    node.kill();
    pod_where(api, "web", |pod| !is_ready(pod)).await?;
    node.revive();
    pod_where(api, "web", is_ready).await?;
    assert_eq!(cluster.ledger().matching(|run| run.name == "web").len(), 1);
    node.power_off();
    node.revive();
    pod_where(api, "web", |pod| main_container(pod)["restartCount"] == 2).await?;

    let mut events =
        api.watch(&format!("{PODS}?fieldSelector=metadata.name%3Dweb&timeoutSeconds=60")).await?;
    let asked = Instant::now();
    api.delete(&path).await?;
    let last = loop {
        let event = events.next().await.expect("the watch ended before the pod")?;
        if event.kind == "DELETED" {
            break event.object;
        }
    };
    assert_eq!(last["status"]["phase"], "Succeeded");
    let runs = cluster.ledger().matching(|run| run.name == "web");
    assert_eq!(runs.len(), 2);
    assert!(runs[1].stopped.unwrap() >= asked + Duration::from_millis(300));
    assert!(cluster.ledger().overlaps(|run| Some(run.name.clone())).is_empty());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement: run it alone, with --nocapture"]
async fn fifteen_hundred_pods() -> Result<()> {
    let lab = Lab::new()?;
    let start = Instant::now();
    let cluster = lab.cluster(ClusterSpec::new("a").sim_nodes(2)).await?;
    println!("cluster up in {:.1?}", start.elapsed());
    let (api, start) = (cluster.api(), Instant::now());
    let create = |n| async move { api.create(PODS, &pod(&format!("pod-{n}"))).await.map(drop) };
    futures::stream::iter(0..1500).map(create).buffer_unordered(16).try_collect::<()>().await?;
    println!("created after {:.1?}", start.elapsed());
    eventually(3 * PATIENCE, "all pods to run", || async {
        let rest = api.list(&format!("{PODS}?limit=1&fieldSelector=status.phase%21%3DRunning")).await?;
        ensure!(rest.is_empty(), "{} run", cluster.ledger().running().len());
        Ok(())
    })
    .await?;
    println!("running after {:.1?}", start.elapsed());
    assert_eq!(cluster.ledger().runs().len(), 1500);
    Ok(())
}
