//! One set of expectations, met by both the model API server and a real one.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use holdfast_core::api::{Failure, Json, Key, Kind, Patch, Side, Timestamp, WatchEvent, marks, version_of};
use holdfast_lab::{Cluster, ClusterSpec, Component, Lab, eventually};
use holdfast_sim::Stage;
use holdfast_sim::server::Op;
use http::Method;
use serde_json::{Value, json};

type Answer = Result<Value, Failure>;

/// A server with pods in the namespace `default`, and no kubelet.
trait Pods {
    async fn call(&self, name: &str, op: Op) -> Answer;
    /// The first `count` events after `version` for pods labelled `watched`.
    async fn watch(&self, version: u64, count: usize) -> Result<Vec<&'static str>, Failure>;
    async fn forget_history(&self);
}

impl Pods for RefCell<Stage> {
    async fn call(&self, name: &str, op: Op) -> Answer {
        self.borrow_mut()
            .call(Side::Home, Kind::Pod, &Key::new("default", name), &op)
            .map(|object| Value::clone(&object))
    }

    async fn watch(&self, version: u64, count: usize) -> Result<Vec<&'static str>, Failure> {
        let (stage, query) = (self.borrow(), holdfast_core::api::Query::default().with_label("watched"));
        let events = stage.home.since(version)?.filter_map(|commit| commit.seen_by(Kind::Pod, "", &query));
        Ok(events
            .map(|event| if matches!(event, WatchEvent::Removed(_)) { "removed" } else { "changed" })
            .take(count)
            .collect())
    }

    async fn forget_history(&self) {
        self.borrow_mut().home.compact();
    }
}

const PODS: &str = "/api/v1/namespaces/default/pods";

impl Pods for Cluster {
    async fn call(&self, name: &str, op: Op) -> Answer {
        let (method, path, body) = match op {
            Op::Create(mut pod) => {
                pod.slot("metadata").set("name", name);
                (Method::POST, PODS.to_owned(), Some(pod))
            }
            Op::Patch(Patch::Status, patch) => (Method::PATCH, format!("{PODS}/{name}/status"), Some(patch)),
            Op::Patch(_, patch) => (Method::PATCH, format!("{PODS}/{name}"), Some(patch)),
            Op::Delete(options) => (Method::DELETE, format!("{PODS}/{name}"), Some(options)),
            _ => (Method::GET, format!("{PODS}/{name}"), None),
        };
        let reply = self.api().raw(method, &path, body.as_ref()).await.expect("the server answers");
        if reply.code < 300 {
            Ok(reply.body)
        } else {
            Err(Failure::from_status(reply.code, &reply.body, name))
        }
    }

    async fn watch(&self, version: u64, count: usize) -> Result<Vec<&'static str>, Failure> {
        let path = format!("{PODS}?labelSelector=watched&resourceVersion={version}");
        let mut events = self.api().watch(&path).await.expect("the watch opens").take(count);
        let mut seen = Vec::new();
        while let Some(event) =
            tokio::time::timeout(Duration::from_secs(30), events.next()).await.expect("an event comes")
        {
            let event = event.expect("the stream is sound");
            let code = event.object["code"].as_u64().and_then(|code| code.try_into().ok());
            seen.push(match event.kind.as_str() {
                "ERROR" => return Err(Failure::from_status(code.expect("a status"), &event.object, "")),
                "DELETED" => "removed",
                _ => "changed",
            });
        }
        Ok(seen)
    }

    async fn forget_history(&self) {
        self.restart(Component::ApiServer).await.expect("the server restarts");
        let cached = format!("{PODS}?resourceVersion=0");
        eventually(Duration::from_secs(60), "the watch cache", || self.api().require(&cached))
            .await
            .expect("it loads");
    }
}

async fn create(server: &impl Pods, name: &str, mut spec: Value) -> Answer {
    spec.append("containers", [json!({"name": "c", "image": "i"})]);
    server.call(name, Op::Create(json!({"metadata": {"labels": {"watched": "yes"}}, "spec": spec}))).await
}

fn merge(patch: Value) -> Op {
    Op::Patch(Patch::Merge, patch)
}

fn delete(grace: u64) -> Op {
    Op::Delete(json!({"gracePeriodSeconds": grace}))
}

async fn preconditions(server: &impl Pods) -> Result<()> {
    let old = create(server, "p", json!({})).await?;
    ensure!(create(server, "p", json!({})).await == Err(Failure::AlreadyExists));
    let label = |pod: &Value, value: &str| {
        let (uid, version) = (&pod["metadata"]["uid"], &pod["metadata"]["resourceVersion"]);
        merge(json!({"metadata": {"uid": uid, "resourceVersion": version, "labels": {"k": value}}}))
    };
    let edited = server.call("p", label(&old, "1")).await?;
    ensure!(version_of(&edited) > version_of(&old));
    ensure!(server.call("p", label(&old, "2")).await == Err(Failure::Conflict), "a stale version is refused");
    ensure!(
        server.call("p", label(&edited, "1")).await? == edited,
        "a write that changes nothing keeps the version"
    );
    let stale = json!({"preconditions": {"resourceVersion": old["metadata"]["resourceVersion"]}});
    ensure!(server.call("p", Op::Delete(stale)).await == Err(Failure::Conflict));

    server.call("p", delete(0)).await?;
    ensure!(server.call("p", Op::Get).await == Err(Failure::NotFound));
    ensure!(server.call("p", label(&edited, "3")).await == Err(Failure::NotFound), "a patch does not create");
    let new = create(server, "p", json!({})).await?;
    ensure!(new["metadata"]["uid"] != old["metadata"]["uid"]);
    let other = json!({"preconditions": {"uid": old["metadata"]["uid"]}});
    ensure!(
        server.call("p", Op::Delete(other)).await == Err(Failure::Conflict),
        "another pod of that name is safe"
    );
    ensure!(server.call("p", label(&edited, "3")).await == Err(Failure::Conflict));
    Ok(())
}

/// The record and the status are written at one stroke.
async fn status_writes(server: &impl Pods) -> Result<()> {
    create(server, "s", json!({"nodeName": "n"})).await?;
    let patch = |value: &str| json!({"metadata": {"annotations": {"a": value}}, "spec": {"activeDeadlineSeconds": 5}, "status": {"reason": value}});
    let pod = server.call("s", Op::Patch(Patch::Status, patch("one"))).await?;
    ensure!(pod["metadata"]["annotations"]["a"] == "one" && pod["status"]["reason"] == "one");
    ensure!(pod["spec"]["activeDeadlineSeconds"].is_null());
    let pod = server.call("s", merge(patch("two"))).await?;
    ensure!(pod["spec"]["activeDeadlineSeconds"] == 5 && pod["status"]["reason"] == "one");
    Ok(())
}

async fn container_ends(server: &impl Pods) -> Result<()> {
    let task = json!({"name": "task", "image": "i", "restartPolicy": "Never"});
    create(server, "e", json!({"nodeName": "n", "restartPolicy": "Always", "containers": [task]})).await?;
    let (ended, waiting) = (json!({"terminated": {"exitCode": 0}}), json!({"waiting": {}}));
    let show = |task: &Value, other: &Value| {
        let statuses = json!([{"name": "task", "state": task}, {"name": "c", "state": other}]);
        server.call("e", Op::Patch(Patch::Status, json!({"status": {"containerStatuses": statuses}})))
    };
    show(&ended, &ended).await?;
    ensure!(matches!(show(&waiting, &ended).await, Err(Failure::Refused(_))), "its own policy counts");
    show(&ended, &waiting).await?;
    Ok(())
}

async fn graceful_deletion(server: &impl Pods) -> Result<()> {
    let ends = |pod: &Value| {
        Timestamp::parse(&pod["metadata"]["deletionTimestamp"]).context("it is not terminating")
    };
    create(server, "g", json!({"nodeName": "n", "terminationGracePeriodSeconds": 500})).await?;
    let first = server.call("g", Op::Delete(json!({}))).await?;
    ensure!(first["metadata"]["deletionGracePeriodSeconds"] == 500);
    ensure!(ends(&server.call("g", delete(900)).await?)? == ends(&first)?, "the grace cannot grow");
    ensure!(
        ends(&first)? - ends(&server.call("g", delete(200)).await?)? == Duration::from_secs(300),
        "it counts from the first delete"
    );
    server.call("g", delete(0)).await?;
    ensure!(server.call("g", Op::Get).await == Err(Failure::NotFound));

    create(server, "unbound", json!({})).await?;
    create(server, "ended", json!({"nodeName": "n"})).await?;
    server.call("ended", Op::Patch(Patch::Status, json!({"status": {"phase": "Succeeded"}}))).await?;
    for name in ["unbound", "ended"] {
        ensure!(server.call(name, delete(30)).await?["metadata"]["deletionGracePeriodSeconds"] == 0);
        ensure!(server.call(name, Op::Get).await == Err(Failure::NotFound), "the {name} pod goes at once");
    }

    create(server, "held", json!({"nodeName": "n"})).await?;
    server.call("held", merge(json!({"metadata": {"finalizers": ["example.com/hold"]}}))).await?;
    server.call("held", delete(0)).await?;
    ends(&server.call("held", Op::Get).await?)?;
    server.call("held", merge(json!({"metadata": {"finalizers": null}}))).await?;
    ensure!(server.call("held", Op::Get).await == Err(Failure::NotFound));
    Ok(())
}

async fn gates(server: &impl Pods) -> Result<()> {
    let gate = json!([{"name": marks::GATE}]);
    let bound = create(server, "x", json!({"schedulingGates": gate, "nodeName": "n"})).await;
    ensure!(matches!(bound, Err(Failure::Refused(_))));
    create(server, "x", json!({"schedulingGates": gate})).await?;
    let ungated = server.call("x", merge(json!({"spec": {"schedulingGates": []}}))).await?;
    ensure!(ungated["spec"]["schedulingGates"].is_null());
    let again = server.call("x", merge(json!({"spec": {"schedulingGates": gate}}))).await;
    ensure!(matches!(again, Err(Failure::Refused(_))), "a gate cannot be put back");
    Ok(())
}

async fn watches(server: &impl Pods) -> Result<()> {
    let version = version_of(&create(server, "w", json!({"nodeName": "n"})).await?);
    for label in [json!("still"), Value::Null, json!("again")] {
        server.call("w", merge(json!({"metadata": {"labels": {"watched": label}}}))).await?;
    }
    server.call("w", delete(30)).await?;
    ensure!(
        server.watch(version, 4).await? == ["changed", "removed", "changed", "changed"],
        "losing the label looks like removal"
    );
    server.forget_history().await;
    ensure!(server.watch(version, 1).await == Err(Failure::Expired));
    Ok(())
}

async fn contract(server: &impl Pods) -> Result<()> {
    preconditions(server).await.context("preconditions")?;
    status_writes(server).await.context("status writes")?;
    container_ends(server).await.context("container ends")?;
    graceful_deletion(server).await.context("graceful deletion")?;
    gates(server).await.context("gates")?;
    watches(server).await.context("watches")
}

#[tokio::test]
async fn the_model_keeps_the_contract() -> Result<()> {
    let mut stage = Stage::new(|_| {});
    stage.create(Side::Home, Kind::Namespace, &Key::global("default"), json!({}));
    contract(&RefCell::new(stage)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_real_api_server_keeps_the_contract() -> Result<()> {
    let lab = Lab::new()?;
    let cluster = lab.cluster(ClusterSpec::new("contract").feature_gate("ContainerRestartRules")).await?;
    // The contract is the API server's alone.
    cluster.stop(Component::Scheduler);
    cluster.stop(Component::Controllers);
    contract(&cluster).await
}
