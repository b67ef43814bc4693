//! Secrets and ConfigMaps on the remote.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_core::api::marks::REFLECT;
use serde_json::{Value, json};

use crate::kit::*;

pub async fn only_what_pods_refer_to_is_copied_and_it_follows_home(pair: &Pair) -> Result<()> {
    all([
        Box::pin(every_kind_of_reference(Space::new(pair, "kinds").await?)),
        Box::pin(updated_and_removed_with_the_last_user(Space::new(pair, "shared").await?)),
        Box::pin(optional(Space::new(pair, "optional").await?)),
        Box::pin(required(Space::new(pair, "required").await?)),
        Box::pin(withheld(Space::new(pair, "withheld").await?)),
        Box::pin(withdrawn(Space::new(pair, "withdrawn").await?)),
        Box::pin(stripped(Space::new(pair, "stripped").await?)),
    ])
    .await
}

/// With no token, a pod's copies are just those that it names.
fn tokenless(pod: Value) -> Value {
    merged(pod, json!({"spec": {"automountServiceAccountToken": false}}))
}

async fn until_holds(space: &Space<'_>, twin: &Value, tail: &str, value: &str) -> Result<Value> {
    until(&space.pair.remote, &beside(twin, tail), |copy| held(copy, "key") == value).await
}

async fn every_kind_of_reference(space: Space<'_>) -> Result<()> {
    let secrets = ["s-volume", "s-projected", "s-env", "s-env-from", "s-init", "s-pull"];
    let maps = ["c-volume", "c-projected", "c-env", "c-env-from"];
    let sources = [("secrets", &secrets[..]), ("configmaps", &maps[..])];
    for (resource, names) in sources {
        for name in names.iter().chain(&["unrelated"]) {
            space.hold(resource, name, name).await?;
        }
    }
    let spec = json!({
        "imagePullSecrets": [{"name": "s-pull"}],
        "volumes": [
            {"name": "a", "secret": {"secretName": "s-volume"}},
            {"name": "b", "configMap": {"name": "c-volume"}},
            {"name": "c", "projected": {"sources": [
                {"secret": {"name": "s-projected"}},
                {"configMap": {"name": "c-projected"}},
            ]}},
        ],
        "initContainers": [{"name": "init", "image": "init", "envFrom": [{"secretRef": {"name": "s-init"}}]}],
        "containers": [{
            "env": [
                {"name": "A", "valueFrom": {"secretKeyRef": {"name": "s-env", "key": "key"}}},
                {"name": "B", "valueFrom": {"configMapKeyRef": {"name": "c-env", "key": "key"}}},
            ],
            "envFrom": [{"secretRef": {"name": "s-env-from"}}, {"configMapRef": {"name": "c-env-from"}}],
        }],
    });
    let (_, twin) = space.run(&tokenless(pod_with("web", spec))).await?;
    until_copies(space.pair, &twin, &[&secrets[..], &maps[..], &["holdfast-api-variables"]].concat()).await?;
    for (resource, names) in sources {
        for name in names {
            until_holds(&space, &twin, &format!("{resource}/{name}"), name).await?;
        }
    }
    Ok(())
}

async fn updated_and_removed_with_the_last_user(space: Space<'_>) -> Result<()> {
    space.furnish().await?;
    let (_, twin) = space.run(&tokenless(mounting_pod("both"))).await?;
    let secret_only = json!({"containers": [{"envFrom": [{"secretRef": {"name": "creds"}}]}]});
    space.run(&tokenless(pod_with("one", secret_only))).await?;
    space.patch("secrets/creds", holding("secrets", "creds", "rotated")).await?;
    space.patch("configmaps/settings", holding("configmaps", "settings", "quiet")).await?;
    let copy = until_holds(&space, &twin, "secrets/creds", "rotated").await?;
    until_holds(&space, &twin, "configmaps/settings", "quiet").await?;

    space.delete("pods/both").await?;
    until_copies(space.pair, &twin, &["creds", "holdfast-api-variables"]).await?;
    assert_eq!(space.pair.remote.api().require(&beside(&twin, "secrets/creds")).await?, copy);
    space.delete("pods/one").await?;
    until_copies(space.pair, &twin, &[]).await
}

async fn optional(space: Space<'_>) -> Result<()> {
    let spec = json!({"volumes": [{"name": "extra", "configMap": {"name": "extra", "optional": true}}]});
    let (_, twin) = space.run(&tokenless(pod_with("web", spec))).await?;
    until_copies(space.pair, &twin, &[]).await?;
    space.hold("configmaps", "extra", "created").await?;
    until_holds(&space, &twin, "configmaps/extra", "created").await?;
    space.patch("configmaps/extra", holding("configmaps", "extra", "edited")).await?;
    until_holds(&space, &twin, "configmaps/extra", "edited").await?;
    space.delete("configmaps/extra").await?;
    until_copies(space.pair, &twin, &[]).await
}

async fn required(space: Space<'_>) -> Result<()> {
    space.refused(&mounting_pod("web"), "AwaitingDependency", "does not exist at home").await?;
    space.furnish().await?;
    space.until("pods/web", is_ready).await.map(drop)
}

/// The owner's no wins, however the pod refers to the object and however the no is spelt.
async fn withheld(space: Space<'_>) -> Result<()> {
    let (_, twin) = space.run(&tokenless(pod("first"))).await?;
    let private = |resource, name, no| annotated(holding(resource, name, "private"), REFLECT, no);
    let secret = space.create("secrets", &private("secrets", "creds", "false")).await?;
    space.create("configmaps", &private("configmaps", "settings", "no")).await?;
    let volume = |source: &str, reference: Value| json!({"volumes": [{"name": "a", source: reference}]});
    let pods = [
        ("required", volume("secret", json!({"secretName": "creds"}))),
        ("optional", volume("configMap", json!({"name": "settings", "optional": true}))),
        ("pull", json!({"imagePullSecrets": [{"name": "creds"}]})),
    ];
    let pods = pods.map(|(name, spec)| tokenless(pod_with(name, spec)));
    let refusals = pods.iter().map(|pod| space.refused(pod, "AwaitingDependency", "may not leave home"));
    futures::future::try_join_all(refusals).await?;
    space.told(&secret, "NotReflected", REFLECT).await?;
    until_copies(space.pair, &twin, &[]).await?;

    space.patch("secrets/creds", json!({"metadata": {"annotations": null}})).await?;
    space.until("pods/required", is_ready).await.map(drop)
}

async fn withdrawn(space: Space<'_>) -> Result<()> {
    space.furnish().await?;
    let (pod, twin) = space.run(&tokenless(mounting_pod("web"))).await?;
    space.annotate("secrets/creds", REFLECT, "false").await?;
    until_copies(space.pair, &twin, &["settings"]).await?;
    space.told(&pod, "CopyWithdrawn", "creds").await?;
    untouched(&space.pair.remote, &[twin], A_WHILE).await?;
    assert!(is_ready(&space.pair.home.api().require(&path_of(&pod)).await?));
    Ok(())
}

/// Nothing on a copy may invite one of the remote's controllers to prune it or fill it.
async fn stripped(space: Space<'_>) -> Result<()> {
    let owner = space.hold("configmaps", "settings", "verbose").await?;
    let metadata = json!({
        "name": "creds",
        "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "settings", "uid": uid(&owner)}],
        "labels": {"team": "a", "app.kubernetes.io/instance": "shop", "kustomize.toolkit.fluxcd.io/name": "shop"},
        "annotations": {
            "argocd.argoproj.io/tracking-id": "shop",
            "meta.helm.sh/release-name": "shop",
            "kubed.appscode.com/sync": "",
            "kubernetes.io/service-account.name": "default",
        },
    });
    let token = json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"});
    space.create("secrets", &token).await?;
    let source = space.until("secrets/creds", |secret| secret["data"]["token"].is_string()).await?;
    let (_, twin) = space.run(&mounting_pod("web")).await?;

    let copy = space.pair.remote.api().require(&beside(&twin, "secrets/creds")).await?;
    assert_eq!((copy["type"].text(), &copy["data"]), ("Opaque", &source["data"]));
    assert_eq!(copy["metadata"]["ownerReferences"], Value::Null);
    let keys = ["labels", "annotations"].into_iter().flat_map(|map| copy["metadata"][map].entries());
    let foreign: Vec<_> =
        keys.map(|(key, _)| key).filter(|key| !holdfast_core::api::marks::is_ours(key)).collect();
    assert_eq!(foreign, ["team"]);
    Ok(())
}
