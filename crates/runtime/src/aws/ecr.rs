//! A kubelet's credential provider for ECR, which uses the machine's own role.

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::api::Json;
use serde_json::{Value, json};

use super::{Access, Service};
use crate::web;

const API: &str = "credentialprovider.kubelet.k8s.io/v1";

/// Has the kubelet run `holdfast ecr-login` for ECR's images.
pub fn provider_config() -> Value {
    let hosts =
        ["*.dkr.ecr.*.amazonaws.com", "*.dkr.ecr.*.amazonaws.com.cn", "*.dkr.ecr-fips.*.amazonaws.com"];
    let provider = json!({"name": "holdfast", "args": ["ecr-login"], "apiVersion": API, "matchImages": hosts, "defaultCacheDuration": "6h"});
    json!({"apiVersion": "kubelet.config.k8s.io/v1", "kind": "CredentialProviderConfig", "providers": [provider]})
}

/// Answers a kubelet's CredentialProviderRequest.
pub async fn login(request: &Value) -> Result<Value> {
    let host = request["image"].text().split('/').next().unwrap_or_default();
    let region = match host.split('.').collect::<Vec<_>>()[..] {
        [_, "dkr", "ecr" | "ecr-fips", region, "amazonaws", ..]
            if holdfast_core::api::is_dns_label(region) =>
        {
            region
        }
        _ => anyhow::bail!("{host:?} is not a registry of ECR's"),
    };
    let ecr = Service::open("ecr", Access { region: Some(region.into()), ..Access::default() }).await?;
    let head = http::Request::post(ecr.url("api.ecr") + "/")
        .header("content-type", "application/x-amz-json-1.1")
        .header("x-amz-target", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken");
    let (status, body) =
        ecr.send(head, "{}".into()).await.context("does the machine have an instance profile?")?;
    let answer: Value = serde_json::from_str(&web::text(body).await?).unwrap_or_default();
    ensure!(status == 200, "ECR answers {status}: {}", answer["message"].text());
    let token =
        STANDARD.decode(answer["authorizationData"][0]["authorizationToken"].text()).unwrap_or_default();
    let token = String::from_utf8_lossy(&token);
    let (username, password) = token.split_once(':').context("ECR's answer has no token")?;
    let auth = json!({host: {"username": username, "password": password}});
    Ok(
        json!({"apiVersion": API, "kind": "CredentialProviderResponse", "cacheKeyType": "Registry", "auth": auth}),
    )
}
