//! What a platform runs on each of its own nodes.

use anyhow::Result;
use holdfast_lab::Cluster;
use serde_json::{Value, json};

use crate::kit::*;

/// `aws-node` tolerates every taint, and keeps off only the compute types that its manifest names.
pub async fn of_eks_keep_off(home: &Cluster) -> Result<()> {
    let rule = json!({"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["fargate", "hybrid", "auto"]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    for (name, affinity, nodes) in [("aws-node", affinity, 1), ("everywhere", Value::Null, 2)] {
        let spec =
            json!({"affinity": affinity, "tolerations": [{"operator": "Exists"}], "schedulerName": "none"});
        let mut set = templated(plain(name, 1), json!({"spec": spec}));
        set["spec"]["replicas"].take();
        home.api().create(&path_in("kube-system", "daemonsets"), &set).await?;
        let path = path_in("kube-system", &format!("daemonsets/{name}"));
        let set = until(home, &path, |set| set["status"]["observedGeneration"] == 1).await?;
        assert_eq!(set["status"]["desiredNumberScheduled"], nodes, "{name}");
        home.api().delete(&path).await?;
    }
    Ok(())
}

/// Home's API server reaches a kubelet at an `InternalIP` only through the platform's agent on that node.
pub async fn of_k3s_are_not_needed(space: &Space<'_>, pod: &Value) -> Result<()> {
    let (api, pod) = (space.pair.home.api(), name(pod));
    assert_eq!(space.kubectl(&["logs", pod]).await?, "up\n");
    assert_eq!(space.sh(pod, "echo through").await?, "through");

    // A Node of the usual kind, whose port is open.
    let addresses = json!([{"type": "InternalIP", "address": space.pair.home.ip()}]);
    let status = json!({"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": 6443}}});
    api.create("/api/v1/nodes", &json!({"metadata": {"name": "usual"}, "status": status})).await?;
    let outcome = api.require("/api/v1/nodes/usual/proxy/healthz").await;
    api.delete("/api/v1/nodes/usual").await?;
    let refusal = format!("{outcome:?}");
    assert!(refusal.contains("502"), "{refusal}");
    Ok(())
}
