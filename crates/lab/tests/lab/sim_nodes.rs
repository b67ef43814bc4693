use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::StreamExt;
use holdfast_lab::{ClusterSpec, EXIT_CODE, Lab, RUN_FOR, STOP_AFTER, throughout};
use serde_json::{Value, json};

use crate::{PODS, is_ready, named, pod, pod_where};

fn main_container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

#[tokio::test]
async fn pods_live_and_die_as_under_a_kubelet() -> Result<()> {
    let lab = Lab::new()?;
    let spec =
        ClusterSpec::new("a").sim_nodes(1).impatient(Duration::from_secs(18), Duration::from_secs(300));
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
    assert!(!runs[0].overlaps(&runs[1]));
    Ok(())
}
