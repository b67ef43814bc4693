//! Writes that a cluster turns down, or never answers.

use anyhow::{Result, anyhow, ensure};
use holdfast_core::api::{Json, marks};
use holdfast_lab::{AuditMark, Cluster, eventually};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_refused_or_hangs_holds_up_no_other() -> Result<()> {
    let pair = Pair::start().await?;
    let _agent = pair.agent(&[])?;
    all([
        Box::pin(status_refused(Space::new(&pair, "status").await?)),
        Box::pin(record_refused(Space::new(&pair, "record").await?)),
        Box::pin(no_room_for_the_record(Space::new(&pair, "crowded").await?)),
        Box::pin(creates_hang(Space::new(&pair, "hanging").await?)),
    ])
    .await
}

/// Has home refuse every change to one part of the pod `web`, and returns the path that lifts this.
async fn guard(space: &Space<'_>, part: &str, probe: Value) -> Result<String> {
    let (api, name) = (space.pair.home.api(), &space.name);
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods", "pods/status"]});
    let constraints = json!({"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    let validation = json!({"expression": format!("object.{part} == oldObject.{part}"), "message": "that part is guarded"});
    let policy = object(name, json!({"matchConstraints": constraints, "validations": [validation]}));
    api.create(&format!("{ADMISSION}/validatingadmissionpolicies"), &policy).await?;
    let bindings = format!("{ADMISSION}/validatingadmissionpolicybindings");
    api.create(&bindings, &object(name, json!({"policyName": name, "validationActions": ["Deny"]}))).await?;
    let attempt = || space.patch("pods/web/status?dryRun=All", probe.clone());
    until_true("the policy to hold", async || Ok(fails_with(attempt().await, "guarded"))).await?;
    Ok(format!("{bindings}/{name}"))
}

fn shows_loss(pod: &Value) -> bool {
    container(pod)["state"]["waiting"]["reason"] == "TwinLost"
}

async fn until_remade(space: &Space<'_>) -> Result<Value> {
    let pod = space.until("pods/web", is_back).await?;
    let twin = space.pair.twin_of(&pod).await?;
    ensure!(container(&pod)["containerID"] == container(&twin)["containerID"], "it shows another twin");
    Ok(pod)
}

async fn status_refused(space: Space<'_>) -> Result<()> {
    let (pod, twin) = space.run(&pod("web")).await?;
    let probe = json!({"status": {"containerStatuses": [{"name": "main", "restartCount": 9}]}});
    let binding = guard(&space, "status.containerStatuses", probe).await?;
    force_delete(&space.pair.remote, &twin).await?;

    let is_outdated = |pod: &Value| condition(pod, marks::STATUS_CURRENT)["status"] == "False";
    space.until("pods/web", |pod| !is_ready(pod) && is_outdated(pod)).await?;
    space.told(&pod, "StatusRefused", "that part is guarded").await?;
    let remade =
        until(&space.pair.remote, &path_of(&twin), |now| uid(now) != uid(&twin) && is_ready(now)).await?;
    space.until("pods/web", |pod| annotation(pod, marks::RECORD).text().contains(uid(&remade))).await?;

    space.pair.home.api().delete(&binding).await?;
    let pod = until_remade(&space).await?;
    ensure!(condition(&pod, marks::STATUS_CURRENT).is_null(), "{}", pod["status"]);
    Ok(())
}

async fn record_refused(space: Space<'_>) -> Result<()> {
    let (pod, twin) = space.run(&pod("web")).await?;
    let probe = json!({"metadata": {"annotations": {"probe": "1"}}});
    let binding = guard(&space, "metadata.annotations", probe).await?;
    force_delete(&space.pair.remote, &twin).await?;

    space.until("pods/web", |pod| !is_ready(pod) && shows_loss(pod)).await?;
    space.told(&pod, "RecordRefused", "that part is guarded").await?;
    space.pair.home.api().delete(&binding).await?;
    until_remade(&space).await.map(drop)
}

/// The first record fits, and the one that names the twin does not.
async fn no_room_for_the_record(space: Space<'_>) -> Result<()> {
    const LIMIT: usize = 256 << 10;
    const APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    let (sample, _) = space.run(&pod("any")).await?;
    let record = sample["metadata"]["annotations"][marks::RECORD].text();
    let filler = "x".repeat(LIMIT - APPLIED.len() - marks::RECORD.len() - record.len() + 1);
    let (pod, twin) = space.run(&annotated(pod("web"), APPLIED, &filler)).await?;
    ensure!(!pod["metadata"]["annotations"][marks::RECORD].text().contains(uid(&twin)), "there was room");
    space.told(&pod, "RecordRefused", "metadata.annotations").await?;
    // The record of the loss does fit, and must not wait out the other's back-off.
    eventually(PATIENCE, "the back-off to be seconds long", || async {
        let requests = space.pair.home.audit().since(AuditMark::default())?;
        let refused = requests.iter().filter(|it| it.namespace == space.name && it.code == 422).count();
        ensure!(refused >= 12, "{refused} writes were refused");
        Ok(())
    })
    .await?;
    force_delete(&space.pair.remote, &twin).await?;
    until_remade(&space).await?;
    space.delete("pods/web").await?;
    until_gone(&space.pair.home, &path_of(&pod)).await
}

fn stuck(name: &str) -> Value {
    let pod = pod_with(name, json!({"nodeName": NODE, "automountServiceAccountToken": false}));
    labelled(pod, "stuck")
}

/// A webhook on the remote that takes connections for pods labelled `app=stuck`, and never answers.
async fn hang(remote: &Cluster) -> Result<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let webhook = json!({
        "name": "hangs.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://{}/", listener.local_addr()?)},
        "objectSelector": {"matchLabels": {"app": "stuck"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    let configuration = json!({"metadata": {"name": "hangs"}, "webhooks": [webhook]});
    remote.api().create(&format!("{ADMISSION}/validatingwebhookconfigurations"), &configuration).await?;
    // Admission learns of it through a watch.
    let (probe, path) = (stuck("probe"), format!("{}?dryRun=All", pods("default")));
    eventually(PATIENCE, "the webhook to be called", || async {
        tokio::select! {
            called = listener.accept() => Ok(called.map(drop)?),
            answer = remote.api().create(&path, &probe) => answer.and(Err(anyhow!("a pod got past it"))),
        }
    })
    .await?;
    Ok(listener)
}

/// So many wait that a pod behind them all would outlast the test's patience.
async fn creates_hang(space: Space<'_>) -> Result<()> {
    const STUCK: usize = 100;
    let _webhook = hang(&space.pair.remote).await?;
    let (healthy, twin) = space.run(&pod("healthy")).await?;
    for number in 0..STUCK {
        space.create("pods", &stuck(&format!("stuck-{number}"))).await?;
    }
    let is_told = |pod: &Value| pod["status"]["reason"] == "RemoteRefused";
    eventually(PATIENCE, "every pod to say why it waits", || async {
        // The first waits for its own request to time out, and costs far less to poll than the list.
        ensure!(is_told(&space.get("pods/stuck-0").await?), "the first does not");
        let told = space.list("pods").await?.into_iter().filter(is_told).count();
        ensure!(told == STUCK, "{told} do");
        Ok(())
    })
    .await?;
    force_delete(&space.pair.remote, &twin).await?;
    space.until("pods/healthy", |pod| shows_loss(pod) || container(pod)["restartCount"] == 1).await?;
    for name in ["healthy", "stuck-99"] {
        space.delete(&format!("pods/{name}")).await?;
        until_gone(&space.pair.home, &pod_path(namespace_of(&healthy), name)).await?;
    }
    Ok(())
}
