//! AKS's workload identity webhook and its admissions enforcer.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_lab::Cluster;
use serde_json::json;

use super::openshift::idle;
use crate::kit::*;

const ASKS: &str = "azure.workload.identity/use";

/// The real one knows its own work by a token's path, which a twin's volume does not show.
pub async fn inject(cluster: &Cluster) -> Result<()> {
    let token =
        "{'serviceAccountToken': {'audience': 'api://AzureADTokenExchange', 'path': 'azure-identity-token'}}";
    let volume =
        format!("{{'name': dyn('azure-of-{}'), 'projected': dyn({{'sources': [{token}]}})}}", cluster.name());
    let patch = format!("[JSONPatch{{op: 'add', path: '/spec/volumes/-', value: {volume}}}]");
    let condition = format!("object.metadata.?labels[?'{ASKS}'].orValue('') == 'true'");
    add_mutation(cluster, "azure", ("pods", "CREATE"), &condition, &patch).await
}

pub async fn injects_once(space: &Space<'_>) -> Result<()> {
    let asking = merged(merged(pod("azure"), idle()), json!({"metadata": {"labels": {ASKS: "true"}}}));
    let (_, twin) = space.run(&asking).await?;
    let volumes = twin["spec"]["volumes"].items().iter().map(|volume| volume["name"].text());
    assert_eq!(Vec::from_iter(volumes.filter(|name| name.starts_with("azure"))), ["azure-of-home"]);
    Ok(())
}

/// The enforcer adds to the namespace selector of every webhook that has not opted out.
pub async fn does_not_hold_up_an_upgrade(desk: &Desk) -> Result<()> {
    let api = desk.pair.home.api();
    let hooks = format!("{ADMISSION}/mutatingwebhookconfigurations");
    assert!(
        api.list(&hooks).await?.iter().all(|hook| annotation(hook, "admissions.enforcer/disabled") == "true")
    );
    let upgrade = format!("upgrade {RELEASE} $CHART -n {SYSTEM} --reuse-values --server-side=true");
    desk.helm(&upgrade).await?;

    // A release from before the annotation has been edited already.
    let own = json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]});
    let edit =
        json!([{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": own}]);
    api.patch(&format!("{hooks}/{RELEASE}?fieldManager=admissionsenforcer"), &edit).await?;
    assert!(fails_with(desk.helm(&upgrade).await, "conflict"));
    desk.peer("").await.map(drop)
}
