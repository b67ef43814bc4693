//! The remote's admin upgrades its nodes, and nobody notices.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_lab::{ClusterSpec, can_run, real_nodes_possible};
use serde_json::{Value, json};

use super::field::{Field, running};
use crate::kit::*;

const AT_HOME: &str = "home-node-1";

fn at_home(pod: Value) -> Value {
    merged(pod, json!({"spec": {"nodeSelector": null, "nodeName": AT_HOME}}))
}

/// Like any server that wants to lose no request, it serves on for a moment once it is told to stop.
fn server(name: &str) -> Value {
    let probe = json!({"tcpSocket": {"port": 80}, "periodSeconds": 1, "timeoutSeconds": 5});
    let spec = json!({"terminationGracePeriodSeconds": 6, "containers": [{"readinessProbe": probe}]});
    let pod = merged(running(name, "echo ok >/tmp/index.html; exec httpd -f -h /tmp"), json!({"spec": spec}));
    labelled(pod, name)
}

/// Calls a Service for ever, from its first answer on, and notes each result in a file.
fn client(name: &str, service: &str) -> Value {
    let call = format!("timeout 5 wget -qO- http://{service}.shop.svc.cluster.local");
    let script = format!(
        "until {call}; do sleep 0.2; done; while :; do {call} || echo failed; sleep 0.2; done >>/tally/{name}"
    );
    labelled(running(name, &script), name)
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_fails_in_either_direction_while_the_remotes_nodes_are_drained() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let spec = |name, nodes| ClusterSpec::new(name).real_nodes(nodes).dns();
    let field = Field::start(spec("home", 1), spec("remote", 2)).await?;
    let [home_pods, remote_pods] = field.routes();
    let _agent = field.serve(&[&home_pods, &remote_pods, "--allow-host-access"]).await?;
    let shop = Space::new(&field, "shop").await?;
    let tally = field.lab.dir().join("tally");
    let mount = json!({"spec": {
        "volumes": [{"name": "tally", "hostPath": {"path": tally, "type": "DirectoryOrCreate"}}],
        "containers": [{"volumeMounts": [{"name": "tally", "mountPath": "/tally"}]}],
    }});
    shop.create("services", &service("far")).await?;
    shop.create("services", &service("near")).await?;
    shop.create("poddisruptionbudgets", &budget("far", json!({"maxUnavailable": 1}))).await?;
    shop.create("deployments", &templated(replicated("far", 2), json!({"spec": server("far")["spec"]})))
        .await?;
    for pod in [
        at_home(server("near")),
        merged(at_home(client("outbound", "far")), mount.clone()),
        merged(client("inbound", "near"), mount),
    ] {
        shop.create("pods", &pod).await?;
    }
    let before = shop.ready_pods(5).await?;
    let calls = |name: &str| std::fs::read_to_string(tally.join(name)).unwrap_or_default();
    let more_calls = async || {
        let seen = ["outbound", "inbound"].map(|name| (name, calls(name).len()));
        let have_grown = || seen.iter().all(|(name, length)| calls(name).len() > length + 15);
        until_true("calls in both directions", async || Ok(have_grown())).await
    };
    more_calls().await?;

    for node in field.remote.real_nodes() {
        field.remote.kubectl(&["drain", node.name()]).await?;
        let there = format!("{ALL_PODS}?fieldSelector=spec.nodeName%3D{}", node.name());
        let left = field.remote.api().list(&there).await?;
        assert!(left.is_empty(), "{left:?}");
        shop.ready_pods(5).await?;
        more_calls().await?;
        cordon(&field.remote, node.name(), false).await?;
    }
    for (old, now) in before.iter().zip(shop.ready_pods(5).await?) {
        assert_eq!(uid(old), uid(&now));
        assert_eq!(container(&now)["restartCount"] != 0, now["spec"]["nodeName"].text() != AT_HOME, "{now}");
    }
    for name in ["outbound", "inbound"] {
        let calls = calls(name);
        println!("{name}: {} calls", calls.lines().count());
        assert!(calls.lines().all(|result| result == "ok"), "{name}: {calls:?}");
    }
    Ok(())
}
