//! A small JSON client. It never retries, so a test sees exactly what the server said.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

/// A client for one API server. Paths are URL paths with any query, such as
/// `/api/v1/namespaces/default/pods?labelSelector=app%3Dweb`. Clones share their connections.
#[derive(Clone)]
pub struct Api {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    server: SocketAddr,
    authorization: Option<HeaderValue>,
    timeout: Duration,
}

/// An answer of any status.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The HTTP status code.
    pub code: u16,
    /// The body, as a JSON string if it is not JSON itself.
    pub body: Value,
}

/// A refusal by the server. Reach it with `error.downcast_ref::<ApiError>()`.
#[derive(Clone, Debug)]
pub struct ApiError {
    /// The HTTP status code.
    pub code: u16,
    /// The request and the server's explanation.
    pub message: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (HTTP {})", self.message, self.code)
    }
}

impl std::error::Error for ApiError {}

/// One event of a watch.
#[derive(Clone, Debug)]
pub struct Event {
    /// `ADDED`, `MODIFIED`, `DELETED`, `BOOKMARK` or `ERROR`.
    pub kind: String,
    /// The object, or a Status for `ERROR`.
    pub object: Value,
}

/// How to delete.
#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    /// The grace period, in place of the object's own.
    pub grace_seconds: Option<u32>,
    /// Delete only the object that has this UID.
    pub uid: Option<String>,
}

impl DeleteOptions {
    /// A grace period of this many seconds; 0 is a force-delete.
    pub fn grace(seconds: u32) -> Self {
        Self { grace_seconds: Some(seconds), ..Self::default() }
    }
}

impl Reply {
    fn parse(code: u16, body: &[u8]) -> Self {
        let body = serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into());
        Self { code, body }
    }

    fn refusal(&self, method: &Method, path: &str) -> anyhow::Error {
        let said = self.body.get("message").unwrap_or(&self.body);
        let said = said.as_str().map_or_else(|| said.to_string(), str::to_owned);
        ApiError { code: self.code, message: format!("{method} {path}: {said}") }.into()
    }
}

fn found(result: Result<Value>) -> Result<Option<Value>> {
    match result {
        Err(error) if error.downcast_ref::<ApiError>().is_some_and(|error| error.code == 404) => Ok(None),
        other => other.map(Some),
    }
}

impl Api {
    pub(crate) fn new(server: SocketAddr, tls: rustls::ClientConfig, token: Option<&str>) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1();
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(https.wrap_connector(tcp)),
            server,
            authorization: token.map(|token| format!("Bearer {token}").try_into()).transpose()?,
            timeout: Duration::from_secs(30),
        })
    }

    /// The same client with another deadline for each call. The default is 30 s.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Reads an object; `None` if there is none.
    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        found(self.call(Method::GET, path, None).await)
    }

    /// Reads an object that has to exist.
    pub async fn require(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    /// The items of a collection.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        match self.require(path).await?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            Some(Value::Null) => Ok(vec![]),
            _ => Err(anyhow!("{path} is not a collection")),
        }
    }

    /// Creates an object in a collection.
    pub async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.call(Method::POST, path, Some(object)).await
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.call(Method::PATCH, path, Some(patch)).await
    }

    /// Replaces an object.
    pub async fn put(&self, path: &str, object: &Value) -> Result<Value> {
        self.call(Method::PUT, path, Some(object)).await
    }

    /// Deletes an object or a collection; `None` if there was none.
    pub async fn delete(&self, path: &str) -> Result<Option<Value>> {
        self.delete_with(path, &DeleteOptions::default()).await
    }

    /// [`Self::delete`] with options.
    pub async fn delete_with(&self, path: &str, options: &DeleteOptions) -> Result<Option<Value>> {
        let body = json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "gracePeriodSeconds": options.grace_seconds,
            "preconditions": {"uid": options.uid},
        });
        found(self.call(Method::DELETE, path, Some(&body)).await)
    }

    /// Any call, with any status as the answer. A PATCH is a JSON patch if the body is an array, and
    /// a merge patch otherwise.
    pub async fn raw(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let kind = match (&method, body) {
            (&Method::PATCH, Some(Value::Array(_))) => "application/json-patch+json",
            (&Method::PATCH, _) => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let request = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, kind);
        self.in_time(&method, path, async { read(self.send(request.body(body.into())?).await?).await }).await
    }

    /// Watches a collection until the server or the link ends the watch. Without a `resourceVersion`
    /// in the query, existing objects come first, as `ADDED`. The deadline covers only the opening.
    pub async fn watch(&self, path: &str) -> Result<BoxStream<'static, Result<Event>>> {
        let separator = if path.contains('?') { '&' } else { '?' };
        // With no version, the server waits for its cache to catch up, which old etcds cannot confirm.
        let version = if path.contains("resourceVersion=") { "" } else { "&resourceVersion=0" };
        let path = format!("{path}{separator}watch=true{version}");
        let open = async {
            let response = self.send(Request::get(&path).body(Full::default())?).await?;
            if response.status().is_success() {
                Ok(response.into_body())
            } else {
                Err(read(response).await?.refusal(&Method::GET, &path))
            }
        };
        let body = self.in_time(&Method::GET, &path, open).await?;
        Ok(futures::stream::try_unfold((body, Vec::new()), next_event).fuse().boxed())
    }

    /// Sends a request to this server as this user, whatever address and token it came with.
    pub(crate) async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>> {
        let path = request.uri().path_and_query().context("a request needs a path")?;
        *request.uri_mut() = format!("https://{}{path}", self.server).parse()?;
        let headers = request.headers_mut();
        headers.remove(HOST);
        headers.remove(AUTHORIZATION);
        headers.extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        Ok(self.client.request(request).await?)
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let reply = self.raw(method.clone(), path, body).await?;
        if (200..300).contains(&reply.code) { Ok(reply.body) } else { Err(reply.refusal(&method, path)) }
    }

    async fn in_time<T>(
        &self,
        method: &Method,
        path: &str,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = tokio::time::timeout(self.timeout, call).await;
        let result = result.unwrap_or_else(|_| Err(anyhow!("no answer within {:?}", self.timeout)));
        result.with_context(|| format!("{method} {path}"))
    }
}

async fn read(response: Response<Incoming>) -> Result<Reply> {
    let code = response.status().as_u16();
    Ok(Reply::parse(code, &response.into_body().collect().await?.to_bytes()))
}

type Lines = (Incoming, Vec<u8>);

async fn next_event((mut body, mut buffer): Lines) -> Result<Option<(Event, Lines)>> {
    loop {
        if let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
            let mut line: Value = serde_json::from_slice(&buffer[..end])?;
            buffer.drain(..=end);
            let kind = line["type"].as_str().context("a watch event has no type")?.to_owned();
            return Ok(Some((Event { kind, object: line["object"].take() }, (body, buffer))));
        }
        let Some(frame) = body.frame().await else { return Ok(None) };
        if let Some(data) = frame?.data_ref() {
            buffer.extend_from_slice(data);
        }
    }
}

/// A JSON string, or "" for anything else.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON array, or nothing for anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The condition of this type on a Pod or a Node, or null.
pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|entry| entry["type"] == kind).unwrap_or(&Value::Null)
}
