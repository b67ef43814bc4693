//! Requests to a cloud's API, which the public authorities vouch for.

use aws_smithy_http_client::Connector;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_runtime_api::client::http::HttpConnector;
pub use aws_smithy_types::body::SdkBody as Body;
use holdfast_core::api::Failure;
use http_body_util::{BodyExt, Limited};

use crate::rest::unknown;

const LARGEST_REPLY: usize = 32 << 20;
/// Of a listing.
pub const MOST_PAGES: usize = 1000;

pub fn tls() -> Provider {
    Provider::Rustls(CryptoMode::Ring)
}

pub struct Web(Connector);

impl Web {
    pub fn new() -> Self {
        Self(Connector::builder().tls_provider(tls()).build())
    }

    /// It is sent once, and any status is a success here.
    pub async fn send(&self, request: http::Request<Body>) -> Result<(u16, Body), Failure> {
        let response = self.0.call(request.try_into().map_err(unknown)?).await.map_err(unknown)?;
        Ok((response.status().as_u16(), response.into_body()))
    }
}

pub async fn text(body: Body) -> Result<String, Failure> {
    let body = Limited::new(body, LARGEST_REPLY).collect().await.map_err(unknown)?;
    Ok(String::from_utf8_lossy(&body.to_bytes()).into())
}
