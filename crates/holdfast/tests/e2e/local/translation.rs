//! What a twin is given, and what comes back, where the remote is no mirror of home.

use std::collections::BTreeSet;

use anyhow::Result;
use holdfast_core::api::{Json, marks};
use holdfast_lab::{ClusterSpec, SimNodeSpec};
use serde_json::{Value, json};

use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_in_translation() -> Result<()> {
    let pair =
        Pair::with(ClusterSpec::new("home").sim_nodes(1), ClusterSpec::new("remote").sim_nodes(1)).await?;
    for name in ["one", "two", "three"] {
        let worker = SimNodeSpec::new(name).label("pool", "guests").taint("guests", "NoSchedule");
        pair.remote.add_sim_node(worker).await?;
    }
    let priority = json!({"metadata": {"name": "guest"}, "value": -5});
    pair.remote.api().create("/apis/scheduling.k8s.io/v1/priorityclasses", &priority).await?;
    let runtime = json!({"metadata": {"name": "sandbox"}, "handler": "runc"});
    pair.remote.api().create("/apis/node.k8s.io/v1/runtimeclasses", &runtime).await?;
    let flags = [
        "--remote-node-selector=pool=guests",
        "--remote-toleration=guests:NoSchedule",
        "--remote-priority-class=guest",
        "--remote-runtime-class=sandbox",
        "--remote-account=accounts/app=cloud",
    ];
    let _agent = serve(&pair, &flags).await?;
    tokio::try_join!(
        fields_arrive(Space::new(&pair, "fields").await?),
        remote_defaults(Space::new(&pair, "defaults").await?),
        two_writers(Space::new(&pair, "writers").await?),
        accounts(Space::new(&pair, "accounts").await?),
        anti_affinity(Space::new(&pair, "apart").await?),
        strangers(Space::new(&pair, "strangers").await?),
    )?;
    Ok(())
}

async fn fields_arrive(space: Space<'_>) -> Result<()> {
    space.furnish().await?;
    let main = json!({"envFrom": [{"secretRef": {"name": "creds"}}], "lifecycle": {"preStop": {"exec": {"command": ["sync"]}}}});
    let spec = json!({"hostname": "a", "subdomain": "b", "containers": [main], "volumes": [{"name": "share", "nfs": {"server": "files", "path": "/"}}]});
    let (pod, twin) = space.run(&annotated(pod_with("web", spec), "sidecar.istio.io/status", "{}")).await?;
    assert_eq!(twin["spec"]["subdomain"], *copy_name(&twin, "b"));
    assert_eq!(
        twin["spec"]["containers"][0]["envFrom"].items().last(),
        Some(&json!({"secretRef": {"name": *copy_name(&twin, "creds")}}))
    );
    for path in ["/hostname", "/volumes/0", "/containers/0/lifecycle"] {
        assert_eq!(twin["spec"].pointer(path), Some(pod["spec"].pointer(path).unwrap()), "{path}");
    }
    assert_eq!(twin["metadata"]["labels"]["sidecar.istio.io/inject"], "false");
    assert_eq!((&twin["spec"]["priority"], twin["spec"]["runtimeClassName"].text()), (&json!(-5), "sandbox"));
    assert!(["one", "two", "three"].contains(&twin["spec"]["nodeName"].text()));
    Ok(())
}

async fn remote_defaults(space: Space<'_>) -> Result<()> {
    let (remote, (_, first)) = (&space.pair.remote, space.run(&pod("first")).await?);
    let limits = json!({"metadata": {"name": "usual"}, "spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "100m"}}]}});
    remote.api().create(&beside(&first, "limitranges"), &limits).await?;
    // Admission reads them from a cache.
    let trial = beside(&first, "pods?dryRun=All");
    let attempt = async || remote.api().create(&trial, &pod("trial")).await;
    until_true("the defaults to apply", async || Ok(attempt().await?["status"]["qosClass"] == "Burstable"))
        .await?;
    let (pod, twin) = space.run(&pod("web")).await?;
    assert_eq!([&pod, &twin].map(|pod| pod["status"]["qosClass"].text()), ["BestEffort", "Burstable"]);
    Ok(())
}

async fn two_writers(space: Space<'_>) -> Result<()> {
    const GATE: &str = "example.com/balanced";
    space.create("pods", &pod_with("web", json!({"readinessGates": [{"conditionType": GATE}]}))).await?;
    let pod =
        space.until("pods/web", |pod| condition(pod, "Ready")["reason"] == "ReadinessGatesNotReady").await?;
    let open =
        json!([{"op": "add", "path": "/status/conditions/-", "value": {"type": GATE, "status": "True"}}]);
    space.patch("pods/web/status", open).await?;
    space.patch("pods/web", json!({"metadata": {"labels": {"tier": "a"}}})).await?;
    space.until("pods/web", is_ready).await?;
    force_delete(&space.pair.remote, &space.pair.twin_of(&pod).await?).await?;
    let pod = space.until("pods/web", is_back).await?;
    assert_eq!(
        (condition(&pod, GATE)["status"].text(), pod["metadata"]["labels"]["tier"].text()),
        ("True", "a")
    );
    Ok(())
}

async fn accounts(space: Space<'_>) -> Result<()> {
    let opted_in = |pod: Value| annotated(pod, marks::API_SERVER, "remote");
    let (_, first) = space.run(&pod("first")).await?;
    space.refused(&opted_in(pod("unmapped")), "NotOffloaded", "--remote-account").await?;
    space.create("serviceaccounts", &json!({"metadata": {"name": "app"}})).await?;
    space.pair.remote.service_account(namespace_of(&first), "cloud").await?;
    let as_app = |name| pod_with(name, json!({"serviceAccountName": "app"}));
    for (pod, gets_remote_token) in [(as_app("mapped"), false), (opted_in(as_app("opted")), true)] {
        let spec = &space.run(&pod).await?.1["spec"];
        assert_eq!((spec["serviceAccountName"].text(), spec["volumes"].items().len()), ("cloud", 1));
        assert_eq!(spec["volumes"].to_string().contains("serviceAccountToken"), gets_remote_token);
        assert_eq!(spec["containers"][0]["env"].is_null(), gets_remote_token);
    }
    Ok(())
}

async fn anti_affinity(space: Space<'_>) -> Result<()> {
    let term =
        json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
    let apart =
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    space.create("deployments", &templated(replicated("web", 3), json!({"spec": apart}))).await?;
    space.ready_pods(3).await?;
    assert_eq!(space.runs().iter().map(|run| &run.node).collect::<BTreeSet<_>>().len(), 3);
    space.patch("deployments/web", json!({"spec": {"replicas": 4}})).await?;
    until_any(&space.pair.home, &space.path("pods"), |pod| message(pod).contains("anti-affinity"))
        .await
        .map(drop)
}

/// The remote's own pods neither repel a twin nor attract it.
async fn strangers(space: Space<'_>) -> Result<()> {
    let (remote, labels) = (&space.pair.remote, json!({"app": "stranger"}));
    until_there(remote, "/api/v1/namespaces/default/serviceaccounts/default").await?;
    for node in ["one", "two", "three"] {
        let stranger = pod_with(node, json!({"nodeSelector": null, "nodeName": node}));
        remote.api().create(&pods("default"), &labelled(stranger, "stranger")).await?;
    }
    let with = |name, kind: &str, namespaces: Value| {
        let term = json!({"labelSelector": {"matchLabels": labels}, "namespaceSelector": namespaces, "topologyKey": "kubernetes.io/hostname"});
        let affinity = json!({kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        pod_with(name, json!({"nodeName": NODE, "affinity": affinity}))
    };
    let but_one = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["a"]}]});
    space.run(&with("all", "podAntiAffinity", json!({}))).await?;
    space.run(&with("most", "podAntiAffinity", but_one)).await?;
    space.create("pods", &with("near", "podAffinity", json!({}))).await?;
    space.until("pods/near", |pod| pod["status"]["reason"] == "RemoteUnschedulable").await.map(drop)
}
