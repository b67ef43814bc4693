//! Service account tokens are home's.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use holdfast_core::api::{Json, marks};
use holdfast_lab::Process;
use serde_json::{Value, json};

use crate::kit::*;

fn lifetime(token: &str) -> Result<Option<u64>> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).context("not a JWT")?)?;
    let claims: Value = serde_json::from_slice(&claims)?;
    Ok(claims["exp"].as_u64().zip(claims["iat"].as_u64()).map(|(expires, issued)| expires - issued))
}

/// Returns the agent that it starts in place of this one.
pub async fn a_token_is_homes_bound_to_its_pod_and_minted_only_when_due(
    pair: &Pair,
    agent: Process,
) -> Result<Process> {
    let shop = Space::new(pair, "shop").await?;
    shop.create("serviceaccounts", &json!({"metadata": {"name": "app"}})).await?;
    let projection =
        json!({"serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": 600}});
    let spec = json!({"serviceAccountName": "app", "volumes": [{"name": "vault", "projected": {"sources": [projection]}}]});
    let (pod, twin) = shop.run(&pod_with("web", spec)).await?;

    assert_eq!(twin["spec"]["automountServiceAccountToken"], false);
    assert!(
        !twin["spec"]["volumes"].to_string().contains("serviceAccountToken"),
        "the remote would mint one"
    );
    let source = &twin["spec"]["volumes"].item("name", "vault")["projected"]["sources"][0]["secret"];
    let (path, key) =
        (beside(&twin, &format!("secrets/{}", source["name"].text())), source["items"][0]["key"].text());
    let check = async |token: &str| {
        let user = &review(&pair.home, token, &["vault"]).await?["user"];
        assert_eq!(user["username"], "system:serviceaccount:shop:app");
        assert_eq!(user["extra"]["authentication.kubernetes.io/pod-uid"][0], uid(&pod));
        assert_eq!(lifetime(token)?, Some(600));
        anyhow::Ok(())
    };
    let first = held(&pair.remote.api().require(&path).await?, key);
    check(&first).await?;
    assert!(!twin.to_string().contains(&first) && !agent.log().contains(&first));

    until_idle(pair).await?;
    agent.kill();
    let (life, agent) = (Requests::from_now(pair), start_agent(pair, &[])?);
    life.until_watching().await?;
    until_idle(pair).await?;
    let writes = life.workload_writes()?;
    assert!(writes.is_empty(), "{writes:?}");

    // Nine of its ten minutes are made to have passed.
    let minutes = |count: i64| {
        jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 60 * count).map(|at| at.to_string())
    };
    let aged = json!({"metadata": {"annotations": {marks::MINTED_AT: minutes(-9)?, marks::EXPIRES_AT: minutes(1)?}}});
    pair.remote.api().patch(&path, &aged).await?;
    check(&held(&until(&pair.remote, &path, |secret| held(secret, key) != first).await?, key)).await?;
    assert_eq!(container(&pair.twin_of(&pod).await?), container(&twin));
    assert!(life.workload_writes()?.iter().any(|write| write.subresource == "token"));
    Ok(agent)
}
