//! etcd's JSON gateway.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::client;

pub const PATIENCE: Duration = Duration::from_secs(8);

pub async fn call(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    path: &str,
    body: &Value,
) -> Result<Value> {
    let request = http::Request::post(format!("/v3/{path}"))
        .header("host", "127.0.0.1")
        .body(body.to_string().into())?;
    let response = client::send_on(stream, request).await?;
    let is_success = response.status().is_success();
    let answer: Value = serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?;
    ensure!(is_success, "etcd says: {}", answer["message"].text());
    Ok(answer)
}
