//! EC2's query API. Each call is sent once: when to try again is the core's decision.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::{Builder, Connector};
use aws_smithy_runtime_api::client::http::HttpConnector;
use aws_smithy_types::body::SdkBody;
use holdfast_core::api::{Cause, Failure, Json, clip};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::rest::unknown;

const VERSION: &str = "2016-11-15";
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded; charset=utf-8");
const LARGEST_REPLY: usize = 32 << 20;
const DEEPEST_REPLY: usize = 16;
const MOST_PAGES: usize = 1000;
/// Credentials are fetched again this long before they expire.
const EARLY: Duration = Duration::from_secs(300);

pub type Parameters = Vec<(String, String)>;

pub struct Api {
    pub region: String,
    endpoint: String,
    provider: SharedCredentialsProvider,
    credentials: Mutex<Option<Credentials>>,
    http: Connector,
}

impl Api {
    /// What is not given comes from where AWS's own tools look for it.
    pub async fn open(region: Option<String>, endpoint: Option<String>) -> Result<Self> {
        let tls = || Provider::Rustls(CryptoMode::Ring);
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(Builder::new().tls_provider(tls()).build_https());
        if let Some(region) = region {
            loader = loader.region(Region::new(region));
        }
        let config = loader.load().await;
        let region = config
            .region()
            .context("no AWS region is set; pass --ec2-region, or set AWS_REGION")?
            .to_string();
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let endpoint = endpoint
            .or(config.endpoint_url().map(Into::into))
            .unwrap_or(format!("https://ec2.{region}.{domain}/"));
        let provider = config.credentials_provider().context("there is no source of AWS credentials")?;
        let http = Connector::builder().tls_provider(tls()).build();
        Ok(Self { region, endpoint, provider, credentials: Mutex::default(), http })
    }

    async fn credentials(&self) -> Result<Credentials, Failure> {
        let mut held = self.credentials.lock().await;
        if let Some(held) =
            held.as_ref().filter(|held| held.expiry().is_none_or(|end| SystemTime::now() + EARLY < end))
        {
            return Ok(held.clone());
        }
        // A credential process's output may hold a key, so only the outermost message is passed on.
        let none = |error| Failure::refused(format!("no AWS credentials: {error}"));
        Ok(held.insert(self.provider.provide_credentials().await.map_err(none)?).clone())
    }

    pub async fn call(&self, action: &str, parameters: &[(String, String)]) -> Result<Value, Failure> {
        let named = [("Action", action), ("Version", VERSION)];
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(named)
            .extend_pairs(parameters)
            .finish();
        let request = self.signed(body, self.credentials().await?).map_err(unknown)?;
        let response = self.http.call(request.try_into().map_err(unknown)?).await.map_err(unknown)?;
        let status = response.status().as_u16();
        let body = Limited::new(response.into_body(), LARGEST_REPLY).collect().await.map_err(unknown)?;
        let answer = judge(action, status, &String::from_utf8_lossy(&body.to_bytes()));
        if answer == Err(Failure::Unauthorized) {
            *self.credentials.lock().await = None;
        }
        answer
    }

    fn signed(&self, body: String, credentials: Credentials) -> Result<http::Request<SdkBody>> {
        let identity = credentials.into();
        let how = SigningParams::builder().identity(&identity).region(&self.region).name("ec2");
        let how = how.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
        let what = SignableRequest::new(
            "POST",
            &self.endpoint,
            [FORM].into_iter(),
            SignableBody::Bytes(body.as_bytes()),
        )?;
        let signature = sign(what, &how)?.into_parts().0;
        let mut request =
            http::Request::post(&self.endpoint).header(FORM.0, FORM.1).body(SdkBody::from(body))?;
        signature.apply_to_request_http1x(&mut request);
        Ok(request)
    }

    /// The items of `set` from every page. A page may be empty and still not be the last.
    pub async fn pages(
        &self,
        action: &str,
        parameters: Parameters,
        set: &str,
    ) -> Result<Vec<Value>, Failure> {
        let (mut items, mut next) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let page =
                self.call(action, &parameters.iter().cloned().chain(next).collect::<Parameters>()).await?;
            items.extend_from_slice(page[set].items());
            match page["nextToken"].text() {
                "" => return Ok(items),
                token => next = Some(("NextToken".into(), token.into())),
            }
        }
        Err(Failure::Unknown(format!("{action} has no last page").into()))
    }
}

/// Elements named `item` become an array, others an object, and the rest text.
fn as_json(element: roxmltree::Node, depth: usize) -> Value {
    let children: Vec<_> = element.children().filter(|child| child.is_element() && depth > 0).collect();
    match children.first() {
        None => element.text().unwrap_or("").trim().into(),
        Some(first) if first.has_tag_name("item") => {
            children.iter().map(|item| as_json(*item, depth - 1)).collect()
        }
        Some(_) => {
            children.iter().map(|child| (child.tag_name().name(), as_json(*child, depth - 1))).collect()
        }
    }
}

fn judge(action: &str, status: u16, body: &str) -> Result<Value, Failure> {
    let document = roxmltree::Document::parse(body.trim()).ok();
    let root = document.as_ref().map(roxmltree::Document::root_element);
    let answer = root.map(|root| as_json(root, DEEPEST_REPLY)).unwrap_or_default();
    // A proxy's page must not pass for an empty listing.
    if status == 200 && root.is_some_and(|root| root.tag_name().name() == format!("{action}Response")) {
        return Ok(answer);
    }
    let error = answer.pointer("/Errors/Error").unwrap_or(&answer["Error"]);
    let (code, message) = (error["Code"].text(), clip(error["Message"].text(), 300));
    let said: std::sync::Arc<str> = format!("{code}: {message}").into();
    Err(match code {
        "" => Failure::Unknown(format!("the reply, with HTTP status {status}, is not EC2's").into()),
        "InvalidInstanceID.NotFound" | "InvalidInstanceID.Malformed" => Failure::NotFound,
        "RequestLimitExceeded" | "Throttling" | "RequestThrottled" => {
            Failure::Throttled(Duration::from_secs(1))
        }
        "AuthFailure" | "ExpiredToken" | "InvalidClientTokenId" | "RequestExpired" => Failure::Unauthorized,
        // A lack of capacity comes as a server error, though nothing was launched.
        _ if status < 500 || code == "InsufficientInstanceCapacity" => cause(code).refuses(said),
        _ => Failure::Unknown(said),
    })
}

fn cause(code: &str) -> Cause {
    // Permissions and credentials come and go, and an image can be withdrawn under an instance, so those are not here.
    const INVALID: [&str; 4] = ["InvalidParameter", "InvalidGroup", "InvalidSubnet", "InvalidBlockDevice"];
    match code {
        "InsufficientInstanceCapacity"
        | "InsufficientFreeAddressesInSubnet"
        | "InstanceLimitExceeded"
        | "MaxSpotInstanceCountExceeded"
        | "SpotMaxPriceTooLow"
        | "UnfulfillableCapacity"
        | "Unsupported"
        | "VcpuLimitExceeded" => Cause::OutOfRoom,
        "IdempotentParameterMismatch" => Cause::TokenSpent,
        _ if INVALID.iter().any(|fault| code.starts_with(fault)) => Cause::InvalidLaunch,
        _ => Cause::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ec2s_own_word_is_an_answer() {
        let error = |status, code| {
            let body = format!(
                "<Response><Errors><Error><Code>{code}</Code><Message>m</Message></Error></Errors></Response>"
            );
            judge("RunInstances", status, &body).unwrap_err()
        };
        assert_eq!(error(400, "InvalidInstanceID.NotFound"), Failure::NotFound);
        assert!(matches!(error(503, "RequestLimitExceeded"), Failure::Throttled(_)));
        for (status, code, cause) in [
            (500, "InsufficientInstanceCapacity", Cause::OutOfRoom),
            (400, "InvalidSubnetID.NotFound", Cause::InvalidLaunch),
            (400, "IdempotentParameterMismatch", Cause::TokenSpent),
            (403, "UnauthorizedOperation", Cause::Other),
        ] {
            assert_eq!(error(status, code), cause.refuses(format!("{code}: m")));
        }
        assert!(matches!(error(500, "InternalError"), Failure::Unknown(_)));
        for (status, page) in [(200, "<html><p>sign in</p></html>"), (200, ""), (404, "not found")] {
            assert!(matches!(judge("DescribeInstances", status, page), Err(Failure::Unknown(_))));
        }
    }
}
