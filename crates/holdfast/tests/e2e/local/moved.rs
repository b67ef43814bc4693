//! What must follow when a policy gives a namespace another remote namespace.

use anyhow::Result;
use holdfast_core::api::Json;
use holdfast_core::ops::rbac::POLICY_RULES;
use serde_json::{Value, json};

use super::field::{Field, running};
use crate::kit::*;

const PLACE: &str = "shop-eu";

/// Gives all that does not follow.
pub async fn check(field: &Field) -> Result<Vec<String>> {
    define_policies(&field.home).await?;
    grant(&field.home, POLICY_RULES).await?;
    let (_dns, dns) = field.dns().await?;
    let _agent = field.serve(&[&dns, "--policies", &format!("--listen={}:10260", field.home.ip())]).await?;

    let (shop, other) = (Space::new(field, "shop").await?, Space::new(field, "other").await?);
    let from = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}}]);
    let fence =
        json!({"metadata": {"name": "fence"}, "spec": {"podSelector": {}, "ingress": [{"from": from}]}});
    let alias = json!({"type": "ExternalName", "externalName": "web.shop.svc.cluster.local"});
    other.create("networkpolicies", &fence).await?;
    other.create("services", &object("alias", alias)).await?;
    let (_, caller) = other.run(&running("caller", "sleep 9999")).await?;

    shop.create("offloadpolicies", &offload_policy(json!({"pods": "Both", "remoteNamespace": PLACE})))
        .await?;
    shop.create("services", &service("web")).await?;
    // The agent labels the namespace once it knows the policy.
    let is_steered = |namespace: &Value| namespace["metadata"]["labels"].to_string().contains("offloading");
    until(&field.home, &namespace_path("shop"), is_steered).await?;
    let server = running("server", "echo web >/tmp/index.html; exec httpd -f -h /tmp");
    let (_, twin) = shop.run(&labelled(server, "web")).await?;
    assert_eq!(namespace_of(&twin), PLACE);

    // This time nothing else about the namespace changes.
    shop.patch("offloadpolicies/default", json!({"spec": {"remoteNamespace": "shop-us"}})).await?;
    let admits_both = |copy: &Value| {
        let places =
            &copy["spec"]["ingress"][0]["from"][0]["namespaceSelector"]["matchExpressions"][0]["values"];
        [PLACE, "shop-us"].iter().all(|place| places.items().contains(&json!(place)))
    };
    let fetch = |host: &str| format!("timeout 2 wget -qO- http://{host}");
    let [bare, full, aliased] = ["web", "web.shop.svc.cluster.local.", "alias"].map(fetch);
    let fence = beside(&caller, "networkpolicies/fence");
    let results = tokio::join!(
        until(&field.remote, &fence, admits_both),
        shop.prints("server", &bare, "web"),
        other.prints("caller", &full, "web"),
        other.prints("caller", &aliased, "web"),
    );
    let errors = [results.0.err(), results.1.err(), results.2.err(), results.3.err()];
    Ok(errors.into_iter().flatten().map(|error| format!("{error:#}")).collect())
}
