//! Compute Engine's REST API, within one project. When to try again is the core's decision.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gcp_auth::{CustomServiceAccount, TokenProvider};
use holdfast_core::api::{Cause, Failure, Json, clip};
use http::Method;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::rest::{escape, unknown};
use crate::web::{self, Body, MOST_PAGES, Web};

const SCOPE: &str = "https://www.googleapis.com/auth/compute";
const PAUSE: Duration = Duration::from_millis(500);

pub struct Api {
    root: String,
    pub project: String,
    tokens: Arc<dyn TokenProvider>,
    web: Web,
}

/// Of a name that must be the same in every repeat.
pub fn digest(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

/// The query by which the API knows a repeat.
pub fn once(token: &str) -> String {
    let hex = digest(token);
    format!("requestId={}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}

/// The name at the end of a resource's URL.
pub fn named(url: &Value) -> &str {
    url.text().rsplit('/').next().unwrap_or_default()
}

impl Api {
    /// With no `key`, the credentials come from where Google's own libraries look for them.
    pub async fn open(project: String, endpoint: Option<&str>, key: Option<&Path>) -> Result<Self> {
        crate::crypto::install();
        let tokens: Arc<dyn TokenProvider> = match key {
            // The parser's own error could quote the key.
            Some(file) => Arc::new(CustomServiceAccount::from_file(file).ok().with_context(|| {
                format!(
                    "cannot read a service account's JSON key from {}; correct --gce-credentials",
                    file.display()
                )
            })?),
            None => gcp_auth::provider()
                .await
                .ok()
                .context("there are no credentials for Google Cloud; pass --gce-credentials")?,
        };
        let root = endpoint.unwrap_or("https://compute.googleapis.com").trim_end_matches('/');
        Ok(Self { root: format!("{root}/compute/v1"), project, tokens, web: Web::new() })
    }

    /// The path of a zone.
    pub fn zone(&self, zone: &str) -> String {
        format!("projects/{}/zones/{}", escape(&self.project), escape(zone))
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Failure> {
        let token = self.tokens.token(&[SCOPE]).await;
        let token =
            token.map_err(|error| Failure::Unknown(format!("no token from Google: {error}").into()))?;
        let head = http::Request::builder().method(method).uri(format!("{}/{path}", self.root));
        let head = head
            .header("authorization", format!("Bearer {}", token.as_str()))
            .header("content-type", "application/json");
        let body = body.map_or(Body::empty(), |body| body.to_string().into());
        let (status, reply) = self.web.send(head.body(body).map_err(unknown)?).await?;
        judge(status, serde_json::from_str(&web::text(reply).await?).unwrap_or_default())
    }

    pub async fn get(&self, path: &str) -> Result<Value, Failure> {
        self.call(Method::GET, path, None).await
    }

    /// The items of every page. A page may be empty and still not be the last.
    pub async fn pages(&self, path: &str, filter: &str) -> Result<Vec<Value>, Failure> {
        let (mut items, mut next) = (Vec::new(), String::new());
        for _ in 0..MOST_PAGES {
            let page =
                self.get(&format!("{path}?filter={}&pageToken={}", escape(filter), escape(&next))).await?;
            items.extend_from_slice(page["items"].items());
            next = page["nextPageToken"].text().into();
            if next.is_empty() {
                return Ok(items);
            }
        }
        Err(Failure::Unknown("the listing has no last page".into()))
    }

    /// Makes a change in a zone, and waits for its end. A lack of capacity shows only then.
    pub async fn change(
        &self,
        zone: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(), Failure> {
        let zone = self.zone(zone);
        let mut operation = self.call(method, &format!("{zone}/{path}"), body).await?;
        while operation["status"] != "DONE" {
            tokio::time::sleep(PAUSE).await;
            // Whatever keeps us from looking, the change goes on.
            match self.get(&format!("{zone}/operations/{}", escape(operation["name"].text()))).await {
                Ok(later) => operation = later,
                Err(Failure::Throttled(_)) => {}
                Err(failure) => return Err(Failure::Unknown(failure.to_string().into())),
            }
        }
        let error = &operation["error"]["errors"][0];
        if error.is_null() {
            Ok(())
        } else {
            Err(failure(&operation["httpErrorStatusCode"], error["code"].text(), error))
        }
    }
}

fn judge(status: u16, reply: Value) -> Result<Value, Failure> {
    let error = &reply["error"];
    match status {
        // A proxy's page must not pass for an empty listing, nor for a missing instance.
        200 if reply["kind"].text().starts_with("compute#") => Ok(reply),
        _ if error["code"] == status => {
            Err(failure(&error["code"], error["errors"][0]["reason"].text(), error))
        }
        _ => Err(Failure::Unknown(
            format!("the reply, with HTTP status {status}, is not Compute Engine's").into(),
        )),
    }
}

/// A reply and an operation spell the same `reason` in two ways.
fn failure(status: &Value, reason: &str, error: &Value) -> Failure {
    let said = format!("{reason}: {}", clip(error["message"].text(), 300));
    let reason = reason.replace('_', "").to_ascii_lowercase();
    match status.as_u64().unwrap_or(500) {
        _ if reason.contains("ratelimitexceeded") => Failure::Throttled(Duration::from_secs(1)),
        _ if ["zoneresourcepoolexhausted", "quotaexceeded", "ipspaceexhausted"]
            .iter()
            .any(|it| reason.starts_with(it)) =>
        {
            Cause::OutOfRoom.refuses(said)
        }
        401 => Failure::Unauthorized,
        404 => Failure::NotFound,
        409 => Failure::AlreadyExists,
        412 => Failure::Conflict,
        429 => Failure::Throttled(Duration::from_secs(1)),
        400 if reason.starts_with("invalid") => Cause::InvalidLaunch.refuses(said),
        ..500 => Failure::refused(said),
        _ => Failure::Unknown(said.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_compute_engines_own_word_is_an_answer() {
        let error = |code: u16, reason| {
            judge(code, json!({"error": {"code": code, "message": "m", "errors": [{"reason": reason}]}}))
                .unwrap_err()
        };
        assert_eq!(error(404, "notFound"), Failure::NotFound);
        assert!(matches!(error(403, "rateLimitExceeded"), Failure::Throttled(_)));
        assert_eq!(error(403, "quotaExceeded"), Cause::OutOfRoom.refuses("quotaExceeded: m"));
        assert_eq!(error(403, "forbidden"), Failure::refused("forbidden: m"));
        for status in [200, 404, 502] {
            assert!(matches!(judge(status, json!({})), Err(Failure::Unknown(_))));
        }
    }
}
