//! A pod from its creation to its removal.

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use holdfast_core::api::{Json, marks};
use holdfast_lab::{Cluster, DeleteOptions, Event, RUN_FOR, STOP_AFTER, throughout};
use serde_json::{Value, json};

use crate::kit::*;

pub async fn pods_start_change_lose_their_twins_and_are_deleted(pair: &Pair) -> Result<()> {
    all([
        Box::pin(graceful_deletion(Space::new(pair, "graceful").await?)),
        Box::pin(forced_deletion(Space::new(pair, "forced").await?)),
        Box::pin(name_reused(Space::new(pair, "reused").await?)),
        Box::pin(live_edits(Space::new(pair, "edited").await?)),
        Box::pin(stateful_set_is_gated(Space::new(pair, "stateful").await?)),
        Box::pin(always_twin_lost(Space::new(pair, "always").await?)),
        Box::pin(run_once_twin_lost(Space::new(pair, "once").await?)),
        Box::pin(finished_twin_deleted(Space::new(pair, "finished").await?)),
    ])
    .await
}

/// The pod at the first event since it was read that passes `test`. Polling could miss that moment.
async fn caught(cluster: &Cluster, pod: &Value, test: impl Fn(&Event) -> bool) -> Result<Value> {
    let query = format!("pods?resourceVersion={}", pod["metadata"]["resourceVersion"].text());
    let mut events = cluster.api().watch(&beside(pod, &query)).await?;
    loop {
        let event = tokio::time::timeout(PATIENCE, events.try_next()).await??.context("the watch ended")?;
        if test(&event) && uid(&event.object) == uid(pod) {
            return Ok(event.object);
        }
    }
}

async fn last_words(cluster: &Cluster, pod: &Value) -> Result<Value> {
    caught(cluster, pod, |event| event.kind == "DELETED").await
}

async fn graceful_deletion(space: Space<'_>) -> Result<()> {
    let Pair { home, remote, .. } = space.pair;
    let (pod, twin) = space.run(&annotated(pod("web"), STOP_AFTER, "4000")).await?;
    assert_eq!(container(&pod)["containerID"], container(&twin)["containerID"]);
    assert!(twin["status"]["podIP"].is_string() && pod["status"]["podIP"].is_null(), "no route was declared");
    assert_eq!(condition(&pod, marks::ROUTABLE)["status"], "False");

    // More than the pod's own 30 s, so it can only have come from this request.
    home.api().delete_with(&path_of(&pod), &DeleteOptions::grace(600)).await?;
    let stopping = caught(remote, &twin, |event| is_terminating(&event.object)).await?;
    let grace = stopping["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0);
    assert!((500..=600).contains(&grace), "the twin got {grace} s");
    let last = last_words(home, &pod).await?;
    assert_eq!(remote.api().get(&path_of(&twin)).await?, None, "the pod went before its twin");
    assert_eq!(phase(&last), "Succeeded");
    assert_eq!(container(&last)["state"]["terminated"]["exitCode"], 0);
    Ok(())
}

/// The default quarantine is longer than the test's patience, so this shows that there is none.
async fn forced_deletion(space: Space<'_>) -> Result<()> {
    let (pod, twin) = space.run(&annotated(pod("web"), STOP_AFTER, "600000")).await?;
    force_delete(&space.pair.home, &pod).await?;
    let last = last_words(&space.pair.remote, &twin).await?;
    assert_eq!(container(&last)["state"]["terminated"]["exitCode"], 137, "it went while it still ran");
    until_copies(space.pair, &twin, &[]).await
}

async fn name_reused(space: Space<'_>) -> Result<()> {
    let (first, first_twin) = space.run(&annotated(pod("web"), STOP_AFTER, "600000")).await?;
    force_delete(&space.pair.home, &first).await?;
    let (second, second_twin) = space.run(&pod("web")).await?;
    assert_ne!(uid(&first_twin), uid(&second_twin));
    assert_eq!(container(&second)["containerID"], container(&second_twin)["containerID"]);
    let runs = space.runs();
    assert!(runs.len() == 2 && !runs[0].overlaps(&runs[1]), "{runs:?}");
    Ok(())
}

async fn live_edits(space: Space<'_>) -> Result<()> {
    let remote = &space.pair.remote;
    let labelled = merged(pod("web"), json!({"metadata": {"labels": {"old": "1", "tier": "a"}}}));
    let (_, twin) = space.run(&labelled).await?;
    remote.api().patch(&path_of(&twin), &json!({"metadata": {"labels": {"remotes-own": "1"}}})).await?;

    let metadata = json!({"labels": {"old": null, "tier": "b"}, "annotations": {"note": "hello"}});
    space.patch("pods/web", json!({"metadata": metadata})).await?;
    let edited = until(remote, &path_of(&twin), |twin| twin["metadata"]["labels"]["tier"] == "b").await?;
    let (labels, annotations) = (&edited["metadata"]["labels"], &edited["metadata"]["annotations"]);
    assert_eq!(
        json!([labels["old"], labels["remotes-own"], annotations["note"]]),
        json!([null, "1", "hello"])
    );
    assert_eq!(container(&edited)["containerID"], container(&twin)["containerID"]);

    let image = "lab.test/busybox:2";
    space.patch("pods/web", new_image(image)).await?;
    let pod = space.until("pods/web", |pod| container(pod)["image"] == image && is_ready(pod)).await?;
    assert_eq!(container(&pod)["restartCount"], 1);
    assert_eq!(uid(&space.pair.twin_of(&pod).await?), uid(&twin));
    Ok(())
}

async fn stateful_set_is_gated(space: Space<'_>) -> Result<()> {
    let remote = &space.pair.remote;
    let mut events = remote.api().watch("/api/v1/pods?labelSelector=app%3Ddb").await?;
    let slow = annotated(json!({}), STOP_AFTER, "600000");
    space.create("statefulsets", &templated(replicated("db", 1), slow)).await?;
    let born = tokio::time::timeout(PATIENCE, events.try_next()).await??.context("the watch ended")?.object;
    assert_eq!(born["spec"]["schedulingGates"], json!([{"name": marks::GATE}]));
    let first = space.until("pods/db-0", is_ready).await?;
    assert!(first["metadata"]["annotations"][marks::RECORD].text().contains(uid(&born)));

    force_delete(&space.pair.home, &first).await?;
    space.until("pods/db-0", |pod| uid(pod) != uid(&first) && is_ready(pod)).await?;
    let runs = space.runs();
    assert!(runs.len() == 2 && !runs[0].overlaps(&runs[1]), "{runs:?}");
    Ok(())
}

async fn always_twin_lost(space: Space<'_>) -> Result<()> {
    let (pod, mut twin) = space.run(&pod("web")).await?;
    for (restarts, options) in [(1, DeleteOptions::default()), (2, DeleteOptions::grace(0))] {
        space.pair.remote.api().delete_with(&path_of(&twin), &options).await?;
        let is_remade = |pod: &Value| container(pod)["restartCount"] == restarts && is_ready(pod);
        let now = space.until("pods/web", is_remade).await?;
        let remade = space.pair.twin_of(&pod).await?;
        assert_ne!(uid(&remade), uid(&twin));
        assert_eq!((uid(&now), phase(&now)), (uid(&pod), "Running"));
        assert_eq!(container(&now)["containerID"], container(&remade)["containerID"]);
        twin = remade;
    }
    Ok(())
}

async fn run_once_twin_lost(space: Space<'_>) -> Result<()> {
    for (name, options) in [("evicted", DeleteOptions::default()), ("vanished", DeleteOptions::grace(0))] {
        let (pod, twin) = space.run(&once(name)).await?;
        space.pair.remote.api().delete_with(&path_of(&twin), &options).await?;
        let failed = until(&space.pair.home, &path_of(&pod), |pod| phase(pod) != "Running").await?;
        assert_eq!((phase(&failed), failed["status"]["reason"].text()), ("Failed", "TwinLost"), "{name}");
        assert_eq!(condition(&failed, "DisruptionTarget")["status"], "True");
    }
    no_more_runs(&space, 2).await
}

async fn finished_twin_deleted(space: Space<'_>) -> Result<()> {
    space.create("pods", &annotated(once("task"), RUN_FOR, "200")).await?;
    let pod = space.until("pods/task", |pod| phase(pod) == "Succeeded").await?;
    space.pair.remote.api().delete(&path_of(&space.pair.twin_of(&pod).await?)).await?;
    tokio::try_join!(
        untouched(&space.pair.home, std::slice::from_ref(&pod), A_WHILE),
        no_more_runs(&space, 1)
    )?;
    assert!(space.pair.twins_of(&pod).await?.is_empty());
    Ok(())
}

async fn no_more_runs(space: &Space<'_>, count: usize) -> Result<()> {
    throughout(A_WHILE, "nothing runs again", || async {
        ensure!(space.runs().len() == count, "{:?}", space.runs());
        Ok(())
    })
    .await
}
