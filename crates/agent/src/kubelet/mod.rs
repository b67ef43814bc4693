//! The kubelet port.

mod certificate;
mod guard;
mod relay;
mod tls;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
pub use certificate::Issuer;
use futures::{StreamExt, stream};
pub use guard::Guard;
use holdfast_core::Agent;
use holdfast_core::api::{Failure, Kind, Query};
use holdfast_core::kubelet::{Directory, Pair, Refusal, Route, stats};
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::client::Body;
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::{Asker, Connection, rest};

const MOST_CONNECTIONS: usize = 400;
/// For a handshake, and for each request's head. An idle connection is closed after it too.
const PATIENCE: Duration = Duration::from_secs(15);
/// Bounds a request's head, and what is held for a slow reader.
const BUFFER: usize = 256 << 10;
const NODES_AT_ONCE: usize = 8;

/// Holding the port also proves that whoever led from it before is dead.
pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // A quiet stream has no deadline, so only this ends one whose caller has vanished.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    };
    bind().map_err(|error| anyhow!("cannot listen on {address}: {error}; pass another --listen"))
}

pub struct Kubelet {
    pub node: Arc<str>,
    pub home: Arc<Connection>,
    pub remote: Arc<Connection>,
    pub guard: Guard,
    pub agent: Asker<Agent>,
}

/// What outlives each request of one connection.
struct Peer {
    certificates: Vec<CertificateDer<'static>>,
    _slot: OwnedSemaphorePermit,
}

fn reply(code: StatusCode, content: &'static str, body: impl Into<Vec<u8>>) -> Response<Body> {
    let mut response = Response::new(Body::from(body.into()));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(content));
    response
}

/// In the form that kubectl prints, whether the API server reads it or passes it through.
fn refuse(Refusal(code, message): Refusal, upgrade: bool) -> Response<Body> {
    let status = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if !upgrade {
        return reply(status, "text/plain; charset=utf-8", message);
    }
    let body =
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message});
    reply(status, "application/json", body.to_string())
}

fn unavailable(connection: &Connection, failure: &Failure) -> Refusal {
    Refusal(503, format!("cannot ask the {} cluster: {failure}", connection.side))
}

impl Kubelet {
    /// Starts serving in the background.
    pub fn start(self, listener: TcpListener, issuer: Issuer, address: std::net::IpAddr) -> Result<()> {
        let acceptor = tls::acceptor(issuer.start(&self.home, &self.node, address)?)?;
        let (kubelet, slots) = (Arc::new(self), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
        tokio::spawn(async move {
            loop {
                let Ok((socket, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                };
                if let Ok(slot) = slots.clone().try_acquire_owned() {
                    tokio::spawn(kubelet.clone().converse(acceptor.clone(), socket, slot));
                }
            }
        });
        Ok(())
    }

    async fn converse(self: Arc<Self>, acceptor: TlsAcceptor, socket: TcpStream, slot: OwnedSemaphorePermit) {
        let _ = socket.set_nodelay(true);
        let Ok(Ok(socket)) = timeout(PATIENCE, acceptor.accept(socket)).await else { return };
        let certificates = socket.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let peer = Arc::new(Peer { certificates, _slot: slot });
        let service = service_fn(move |request: Request<Incoming>| {
            let (kubelet, peer) = (self.clone(), peer.clone());
            async move {
                let upgrade = request.headers().contains_key(http::header::UPGRADE);
                Ok::<_, Infallible>(
                    kubelet.answer(request, peer).await.unwrap_or_else(|refusal| refuse(refusal, upgrade)),
                )
            }
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(BUFFER);
        let _ = server.serve_connection(TokioIo::new(socket), service).with_upgrades().await;
    }

    async fn answer(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Result<Response<Body>, Refusal> {
        let (head, body) = request.into_parts();
        let (method, path) = (head.method.as_str(), head.uri.path());
        let caller = self.guard.admit(&self.home, &self.node, &head, &peer.certificates).await?;
        let route = Route::parse(method, path, head.uri.query().unwrap_or(""))?;
        // The query is left out: a command may hold a secret.
        tracing::debug!("{:?} asks to {method} {path}", caller.name());
        match route {
            Route::Health => Ok(reply(StatusCode::OK, "text/plain", "ok")),
            Route::Pods => self.pods().await,
            Route::Summary => {
                Ok(reply(StatusCode::OK, "application/json", self.summary("").await?.to_string()))
            }
            Route::Metrics => {
                let metrics = stats::metrics(&self.summary("?only_cpu_and_memory=true").await?);
                Ok(reply(StatusCode::OK, "text/plain; version=0.0.4", metrics))
            }
            Route::Stream(stream) => {
                let asked = stream.clone();
                let twin = self.look_up(move |directory| directory.target(&asked)).await?;
                relay::relay(&self.remote, Request::from_parts(head, body), &stream, &twin, peer).await
            }
        }
    }

    async fn look_up<T: Send + 'static>(
        &self,
        look: impl FnOnce(Directory) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.agent
            .ask(|agent| look(agent.directory()))
            .await
            .unwrap_or_else(|| Err(Refusal::new(503, "the agent is stopping")))
    }

    async fn pods(&self) -> Result<Response<Body>, Refusal> {
        let head = rest::select(Kind::Pod, "", &Query::on_node(&self.node), "resourceVersion=0", "");
        let list = rest::within(PATIENCE, rest::open(&self.home.work(), head, Vec::new(), "")).await;
        let body = list.map_err(|failure| unavailable(&self.home, &failure))?.into_body();
        Ok(reply(StatusCode::OK, "application/json", "").map(|_| body))
    }

    /// A remote node that does not answer costs only its own pods' figures.
    async fn summary(&self, query: &'static str) -> Result<Value, Refusal> {
        let mut pairs = self.look_up(|directory| directory.running()).await?;
        pairs.retain(|pair| pair.node.is_some());
        pairs.sort_by(|one, other| one.node.cmp(&other.node));
        let groups: Vec<Vec<Pair>> =
            pairs.chunk_by(|one, other| one.node == other.node).map(<[Pair]>::to_vec).collect();
        let answers = stream::iter(groups).map(|pairs| async move {
            let node = pairs.first().and_then(|pair| pair.node.as_deref()).unwrap_or("");
            let path = format!("/api/v1/nodes/{}/proxy/stats/summary{query}", rest::escape(node));
            let summary = rest::within(stats::PATIENCE, self.remote.document(&path)).await?;
            Ok::<_, Failure>(stats::own_pods(&summary, &pairs))
        });
        let answers: Vec<_> = answers.buffer_unordered(NODES_AT_ONCE).collect().await;
        match answers.first() {
            Some(Err(failure)) if answers.iter().all(Result::is_err) => Err(Refusal(
                503,
                format!("no usage figures, which take `get nodes/proxy` on the remote: {failure}"),
            )),
            _ => Ok(stats::summary(&self.node, answers.into_iter().flatten().flatten().collect())),
        }
    }
}
