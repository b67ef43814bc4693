//! `kubectl top` and an autoscaler, with a stand-in for metrics-server on each side.

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::ClusterSpec;
use serde_json::{Value, json};

use crate::kit::*;

pub fn eager(home: ClusterSpec) -> ClusterSpec {
    ["sync-period=2s", "cpu-initialization-period=1s", "initial-readiness-delay=1s"]
        .iter()
        .fold(home, |home, flag| home.controller_flag(format!("--horizontal-pod-autoscaler-{flag}")))
}

/// Waits until home's metrics API knows a pod.
pub async fn until_measured(space: &Space<'_>, pod: &Value) -> Result<Value> {
    let path = format!("/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods/{}", space.name, name(pod));
    until_there(&space.pair.home, &path).await
}

pub async fn drives_an_autoscaler(space: Space<'_>) -> Result<()> {
    let Pair { home, remote, .. } = space.pair;
    let script = "trap exit TERM; while :; do [ -e /dev/shm/load ] || sleep 3; done";
    let resources = json!({"requests": {"cpu": "40m"}, "limits": {"cpu": "100m"}});
    let main = json!({"containers": [{"command": ["sh", "-c", script], "resources": resources}]});
    space.create("deployments", &templated(replicated("web", 1), json!({"spec": main}))).await?;
    space.kubectl(&["autoscale", "deployment/web", "--max=2", "--cpu=80%"]).await?;
    let first = space.ready_pods(1).await?.remove(0);
    let scaler = format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers/web", space.name);
    let at_rest = until(home, &scaler, |scaler| holds(scaler, "ScalingActive")).await?;
    assert_eq!(at_rest["status"]["desiredReplicas"], 1, "{}", at_rest["status"]);

    space.sh(name(&first), "touch /dev/shm/load").await?;
    assert!(space.ready_pods(2).await?.iter().all(|pod| node_of(pod) == NODE));
    let top = space.kubectl(&["top", "pod", name(&first), "--no-headers"]).await?;
    let millicores: u64 = top.split_whitespace().nth(1).unwrap_or("").trim_end_matches('m').parse()?;
    assert!((32..=130).contains(&millicores), "{top}");
    ensure!(!home.kubectl(&["top", "node", NODE]).await?.contains("unknown"));
    space.sh(name(&first), "rm /dev/shm/load").await?;

    let roles = remote
        .api()
        .list("/apis/rbac.authorization.k8s.io/v1/clusterroles?labelSelector=holdfast.dev%2Fpeering")
        .await?;
    let resources =
        roles.iter().flat_map(|role| role["rules"].items()).flat_map(|rule| rule["resources"].items());
    assert!(!roles.is_empty() && resources.map(Json::text).all(|resource| resource != "nodes/proxy"));
    Ok(())
}
