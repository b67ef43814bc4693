//! The core's requests as HTTP, and HTTP replies as outcomes.

use std::error::Error;
use std::time::{Duration, UNIX_EPOCH};

use holdfast_core::api::{Failure, Json, Kind, Patch, Query, Request, Timestamp, Verb};
use http::header::{ACCEPT, CONTENT_TYPE, DATE, RETRY_AFTER};
use http::request::Builder;
use http::{Method, Response};
use http_body_util::{BodyExt, Limited};
use kube::Client;
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use serde_json::Value;
use tower::BoxError;

use crate::decode::Object;

const LARGEST_REPLY: usize = 512 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
pub const JSON: &str = "application/json";

/// Names the innermost cause.
pub fn unknown(error: impl Into<BoxError>) -> Failure {
    let error: &(dyn Error + 'static) = &*error.into();
    let cause = std::iter::successors(Some(error), |error| Error::source(*error)).last().unwrap_or(error);
    Failure::Unknown(cause.to_string().into())
}

/// serde's own message may quote the reply, and a reply may hold a Secret.
pub fn unreadable(_: impl Error) -> Failure {
    Failure::Unknown("the reply is not what an API server sends".into())
}

pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Err(Failure::Unknown(format!("no answer within {}s", limit.as_secs()).into()));
    tokio::time::timeout(limit, call).await.unwrap_or_else(late)
}

pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

fn collection(kind: Kind, namespace: &str) -> String {
    let root = if kind.names().0.is_empty() { "api" } else { "apis" };
    let scope =
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escape(namespace)) };
    format!("/{root}/{}{scope}/{}", kind.api_version(), kind.resource())
}

/// A list or a watch. `shape` is what a metadata-only reply is called.
pub fn select(kind: Kind, namespace: &str, query: &Query, options: &str, shape: &str) -> Builder {
    let mut url = format!("{}?{options}", collection(kind, namespace));
    let labels = query
        .labels
        .iter()
        .map(|(key, value)| value.as_ref().map_or((*key).into(), |value| format!("{key}={value}")));
    let labels: Vec<String> =
        labels.chain(query.unlike.iter().map(|(key, value)| format!("{key}!={value}"))).collect();
    if !labels.is_empty() {
        url += &format!("&labelSelector={}", escape(&labels.join(",")));
    }
    if let Some((field, value)) = &query.field {
        let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        url += &format!("&fieldSelector={}", escape(&format!("{field}={value}")));
    }
    let accept = if query.metadata_only {
        format!("{JSON};as={shape};g=meta.k8s.io;v=v1,{JSON}")
    } else {
        JSON.into()
    };
    http::Request::get(url).header(ACCEPT, accept)
}

/// Any reply is a success here.
pub async fn send(client: &Client, request: http::Request<Body>) -> Result<Response<Body>, Failure> {
    client.send(request).await.map_err(|error| match error {
        kube::Error::Auth(error) => {
            tracing::warn!("cannot renew a cluster's credential: {}", crate::client::plugin_failure(&error));
            Failure::Unauthorized
        }
        error => unknown(error),
    })
}

/// [`open`] for a request that has no body, and is about no one object.
pub async fn get(client: &Client, head: Builder) -> Result<Response<Body>, Failure> {
    open(client, head, Vec::new(), "").await
}

/// Sends a request, and turns anything but success into a failure about the object `name`.
async fn open(client: &Client, head: Builder, body: Vec<u8>, name: &str) -> Result<Response<Body>, Failure> {
    let request = head.body(Body::from(body)).map_err(|error| Failure::refused(error.to_string()))?;
    let response = send(client, request).await?;
    if response.status().is_success() {
        return Ok(response);
    }
    let code = response.status().as_u16();
    let wait = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    let mut status: Value = serde_json::from_slice(&read(response).await?.0).unwrap_or_default();
    if wait.is_some() {
        status.slot("details").set("retryAfterSeconds", wait);
    }
    Err(Failure::from_status(code, &status, name))
}

pub fn date(response: &Response<Body>) -> Option<Timestamp> {
    let date = httpdate::parse_http_date(response.headers().get(DATE)?.to_str().ok()?).ok()?;
    Some(Timestamp(0) + date.duration_since(UNIX_EPOCH).ok()?)
}

pub async fn read(response: Response<Body>) -> Result<(Vec<u8>, Option<Timestamp>), Failure> {
    let date = date(&response);
    // Each frame is let go at once, so that the connection can use its buffer again.
    let (mut body, mut bytes) = (Limited::new(response.into_body(), LARGEST_REPLY), Vec::new());
    while let Some(frame) = body.frame().await {
        frame.map_err(unknown)?.data_ref().inspect(|data| bytes.extend_from_slice(data));
    }
    Ok((bytes, date))
}

pub fn object(json: &[u8]) -> Result<Value, Failure> {
    serde_json::from_str(text(json)?).map(|Object(object)| object).map_err(unreadable)
}

/// Checking the whole at once is quicker than leaving each string to the parser.
pub fn text(json: &[u8]) -> Result<&str, Failure> {
    str::from_utf8(json).map_err(unreadable)
}

/// It takes the body out of `request`, whose tree would otherwise be held until the reply.
pub async fn exchange(client: &Client, request: &mut Request) -> Result<(Value, Option<Timestamp>), Failure> {
    let all = collection(request.kind, &request.key.namespace);
    let one = format!("{all}/{}", escape(&request.key.name));
    let mut head = http::Request::builder();
    let (method, url, content, body) = match &mut request.verb {
        Verb::Get | Verb::List(_) => (Method::GET, one, JSON, None),
        Verb::Log => (Method::GET, one + "/log?tailLines=10", JSON, None),
        Verb::Rehearse(body, user) => {
            head = user.iter().fold(head, |head, user| head.header("Impersonate-User", user));
            (Method::POST, all + "?dryRun=All", JSON, Some(body.take()))
        }
        Verb::Create(body) => (Method::POST, all, JSON, Some(body.take())),
        Verb::Patch(how, body) => {
            let mut url = how.subresource().map_or(one.clone(), |part| format!("{one}/{part}"));
            let content = if let Patch::Report(manager) = how {
                url += &format!("?fieldManager=holdfast-{manager:010x}");
                "application/apply-patch+yaml"
            } else if how.is_strategic() {
                "application/strategic-merge-patch+json"
            } else {
                "application/merge-patch+json"
            };
            (Method::PATCH, url, content, Some(body.take()))
        }
        Verb::Bind(body) => (Method::POST, one + "/binding", JSON, Some(body.take())),
        Verb::Token(body) => (Method::POST, one + "/token", JSON, Some(body.take())),
        Verb::Evict(deletion) => (Method::POST, one + "/eviction", JSON, Some(deletion.options().clone())),
        Verb::Delete(deletion) => (Method::DELETE, one, JSON, Some(deletion.options().clone())),
    };
    let head = head.method(method).uri(url).header(ACCEPT, JSON).header(CONTENT_TYPE, content);
    let body =
        body.map(|body| serde_json::to_vec(&body)).transpose().map_err(unreadable)?.unwrap_or_default();
    let (bytes, date) = read(open(client, head, body, &request.key.name).await?).await?;
    let is_text = request.verb == Verb::Log;
    Ok((if is_text { String::from_utf8_lossy(&bytes).into() } else { object(&bytes)? }, date))
}

/// Reads a path that is not an object's, such as a discovery document.
pub async fn document(client: &Client, path: &str, accept: &str) -> Result<Value, Failure> {
    let (bytes, _) = read(get(client, http::Request::get(path).header(ACCEPT, accept)).await?).await?;
    serde_json::from_slice(&bytes).map_err(unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_a_url() {
        let query = Query::named(&"a,b=c&watch=1".into());
        let head = select(Kind::Pod, "../x", &query, "limit=1", "");
        let expected = "/api/v1/namespaces/..%2Fx/pods?limit=1&fieldSelector=metadata.name%3Da%5C%2Cb%5C%3Dc%26watch%5C%3D1";
        assert_eq!(head.uri_ref().unwrap(), expected);
    }
}
