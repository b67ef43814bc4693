//! Signed requests to one of AWS's services.

pub mod ecr;
pub mod s3;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_http_client::Builder;
use holdfast_core::api::Failure;
use tokio::sync::Mutex;

use crate::rest::unknown;
use crate::web::{self, Body, Web};

/// Credentials are fetched again this long before they expire.
const EARLY: Duration = Duration::from_secs(300);

/// What is not given comes from where AWS's own tools look for it.
#[derive(Default)]
pub struct Access {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    /// An access key's ID, and its secret.
    pub key: Option<[String; 2]>,
}

pub(crate) struct Service {
    name: &'static str,
    pub region: String,
    /// Only if it is not AWS's own.
    pub endpoint: Option<String>,
    provider: SharedCredentialsProvider,
    credentials: Mutex<Option<Credentials>>,
    web: Web,
}

impl Service {
    pub async fn open(name: &'static str, access: Access) -> Result<Self> {
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(Builder::new().tls_provider(web::tls()).build_https());
        if let Some(region) = access.region {
            loader = loader.region(Region::new(region));
        }
        if let Some([id, secret]) = access.key {
            loader = loader.credentials_provider(Credentials::new(id, secret, None, None, "holdfast"));
        }
        let config = loader.load().await;
        let region = config.region().context("no AWS region is set; set AWS_REGION")?.to_string();
        let endpoint = access.endpoint.or(config.endpoint_url().map(Into::into));
        let provider = config.credentials_provider().context("there is no source of AWS credentials")?;
        Ok(Self { name, region, endpoint, provider, credentials: Mutex::default(), web: Web::new() })
    }

    /// With no slash at its end. At AWS, the host's name begins with `stem`.
    pub fn url(&self, stem: &str) -> String {
        let domain = if self.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let given = self.endpoint.as_ref().map(|url| url.trim_end_matches('/').into());
        given.unwrap_or(format!("https://{stem}.{}.{domain}", self.region))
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

    /// For when the service has rejected them.
    pub async fn forget_credentials(&self) {
        *self.credentials.lock().await = None;
    }

    pub async fn send(&self, head: http::request::Builder, body: Body) -> Result<(u16, Body), Failure> {
        let mut request = head.body(body).map_err(unknown)?;
        self.sign(&mut request, self.credentials().await?).map_err(unknown)?;
        self.web.send(request).await
    }

    fn sign(&self, request: &mut http::Request<Body>, credentials: Credentials) -> Result<()> {
        let (identity, mut settings) = (credentials.into(), SigningSettings::default());
        if self.name == "s3" {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let how = SigningParams::builder().identity(&identity).region(&self.region).name(self.name);
        let how = how.time(SystemTime::now()).settings(settings).build()?.into();
        let headers =
            request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = request.body().bytes().map_or(SignableBody::UnsignedPayload, SignableBody::Bytes);
        let what = SignableRequest::new(request.method().as_str(), request.uri().to_string(), headers, body)?;
        sign(what, &how)?.into_parts().0.apply_to_request_http1x(request);
        Ok(())
    }
}
