//! Passes a log or an upgraded connection through to the remote's API server or a machine, as opaque bytes.

use std::sync::Arc;
use std::time::Duration;

use holdfast_core::api::{Failure, Json, Kind, Meta, clip};
use holdfast_core::kubelet::{HttpError, Pair, Stream};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_buf, split};

use super::unavailable;
use crate::server::{Body, Peer};
use crate::{Remote, rest, server};

/// The request goes out under the agent's credential, so no other header may: one could impersonate.
const HEADERS: [&str; 10] = [
    "connection",
    "content-type",
    "sec-websocket-accept",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-protocol",
    "sec-websocket-version",
    "upgrade",
    "x-accepted-stream-protocol-versions",
    "x-stream-protocol-version",
];
const OPENING: Duration = Duration::from_secs(30);
const CHUNK: usize = 32 << 10;
const LARGEST_REFUSAL: usize = 64 << 10;

fn passed_on(headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| HEADERS.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub async fn relay(
    remote: &Remote,
    request: Request<Incoming>,
    stream: &Stream,
    Pair { twin, guest, .. }: &Pair,
    peer: Arc<Peer>,
) -> Result<Response<Body>, HttpError> {
    let gone = || HttpError(400, format!("the twin of pod {} is gone", stream.pod));
    let remote = match remote {
        Remote::Cluster(remote) => remote,
        Remote::Machines(machines) => {
            let (guest, path) =
                (guest.as_ref().ok_or_else(gone)?, format!("/kubelet{}", stream.static_url()));
            let send =
                async |onward: Request<()>| machines.guest(guest)?.send(onward.map(|()| "".into())).await;
            return pass(request, &path, "the machine", send, peer).await;
        }
    };
    // These calls go by name alone, and the cache may not yet know that another pod has taken it.
    match remote.get(Kind::Pod, &twin.key).await {
        Ok(pod) if Meta::read(&pod).uid == twin.uid => {}
        Ok(_) | Err(Failure::NotFound) => return Err(gone()),
        Err(failure) => return Err(unavailable(remote, &failure)),
    }
    let send = async |onward: Request<()>| {
        rest::send(&remote.work(), onward.map(|()| kube::client::Body::empty())).await
    };
    pass(request, &stream.url(&twin.key), "the remote", send, peer).await
}

/// Sends a request on to `url`, and its answer back. `next` names whom `send` reaches.
pub async fn pass<
    B: hyper::body::Body<Data = bytes::Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
>(
    mut request: Request<Incoming>,
    url: &str,
    next: &str,
    send: impl AsyncFnOnce(Request<()>) -> Result<Response<B>, Failure>,
    peer: Arc<Peer>,
) -> Result<Response<Body>, HttpError> {
    let onward = Request::builder().method(request.method()).uri(url).body(());
    let mut onward = onward.map_err(|error| HttpError(400, error.to_string()))?;
    *onward.headers_mut() = passed_on(request.headers());
    // A followed log has no head until its first line, however long that takes.
    let limit = if request.headers().contains_key(http::header::UPGRADE) { OPENING } else { Duration::MAX };
    let answer = rest::within(limit, send(onward)).await;
    let mut answer =
        answer.map_err(|failure| HttpError(503, format!("cannot ask {next}: {failure}")))?.map(server::body);

    let (status, headers) = (answer.status(), passed_on(answer.headers()));
    let mut response = Response::new(if status == StatusCode::SWITCHING_PROTOCOLS {
        tokio::spawn(splice(hyper::upgrade::on(&mut request), hyper::upgrade::on(&mut answer), peer));
        Body::default()
    } else if status.is_success() {
        answer.into_body()
    } else {
        return Err(refusal(next, status, answer.into_body()).await);
    });
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

async fn refusal(next: &str, status: StatusCode, body: Body) -> HttpError {
    let body = tokio::time::timeout(OPENING, Limited::new(body, LARGEST_REFUSAL).collect()).await;
    let body = body.ok().and_then(Result::ok).map(|body| body.to_bytes()).unwrap_or_default();
    let (parsed, text) =
        (serde_json::from_slice::<Value>(&body).unwrap_or_default(), String::from_utf8_lossy(&body));
    let message = if parsed["message"].is_null() { &text } else { parsed["message"].text() };
    // The caller's own credentials were fine.
    let code = if matches!(status.as_u16(), 400 | 404 | 429 | 500..) { status.as_u16() } else { 500 };
    HttpError(code, format!("on {next}: {}", clip(message, 2000)))
}

/// Neither protocol half-closes, so the end of either direction is the end of both.
async fn splice(caller: OnUpgrade, remote: OnUpgrade, _slot: Arc<Peer>) {
    let Ok((caller, remote)) = tokio::try_join!(caller, remote) else { return };
    let ((from_caller, to_caller), (from_remote, to_remote)) =
        (split(TokioIo::new(caller)), split(TokioIo::new(remote)));
    let down = pour(from_remote, to_caller);
    tokio::pin!(down);
    tokio::select! {
        () = &mut down => {}
        // A write to the remote fails as soon as the command has ended, while its last output is on the way.
        () = pour(from_caller, to_remote) => drop(tokio::time::timeout(OPENING, down).await),
    }
}

async fn pour(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let _ = copy_buf(&mut BufReader::with_capacity(CHUNK, from), &mut to).await;
    let _ = to.shutdown().await;
}
