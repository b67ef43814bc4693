//! What every port has in common: bounded connections, deadlines and plain replies.

mod lobby;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use holdfast_core::kubelet::HttpError;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
pub(crate) use lobby::Lobby;
use lobby::Seat;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

/// Of callers who have been admitted, and again of those who have not.
const MOST_CONNECTIONS: usize = 400;
/// For a handshake, and for each request's head. An idle connection is closed after it too.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);
/// Bounds a request's head, and what is held for a slow reader.
const BUFFER: usize = 256 << 10;
const OPEN_FILES: u64 = 8192;

pub(crate) type Body = UnsyncBoxBody<Bytes, std::io::Error>;

pub(crate) fn body(
    any: impl hyper::body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
) -> Body {
    any.map_err(std::io::Error::other).boxed_unsync()
}

/// `flag` is the one to name in a remedy.
pub fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    // Under the usual soft limit of 1024, full ports would leave no file for our own calls.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard.min(OPEN_FILES).max(soft), hard));
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // A quiet stream has no deadline, so only this ends one whose caller has vanished.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    };
    bind().map_err(|error| anyhow!("cannot listen on {address}: {error}; pass another {flag}"))
}

/// What outlives each request of one connection.
pub(crate) struct Peer {
    pub address: IpAddr,
    certificates: OnceLock<Vec<CertificateDer<'static>>>,
    seat: Seat,
    slots: Arc<Semaphore>,
    slot: OnceLock<OwnedSemaphorePermit>,
}

impl Peer {
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        self.certificates.get().map_or(&[], Vec::as_slice)
    }

    /// Call this once its credentials have passed. From then on, no stranger can take its connection away.
    pub fn admit(&self) -> Result<(), HttpError> {
        if self.slot.get().is_none() {
            let full = |_| HttpError(429, format!("{MOST_CONNECTIONS} connections are open; close some"));
            let _ = self.slot.set(self.slots.clone().try_acquire_owned().map_err(full)?);
            self.seat.leave();
        }
        Ok(())
    }
}

pub(crate) trait Port: Send + Sync + 'static {
    fn respond(
        &self,
        request: Request<Incoming>,
        peer: Arc<Peer>,
    ) -> impl Future<Output = Response<Body>> + Send;
}

pub(crate) fn reply(code: StatusCode, content: &'static str, body: impl Into<Vec<u8>>) -> Response<Body> {
    let mut response = Response::new(self::body(Full::from(body.into())));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(content));
    response
}

pub(crate) fn json(body: &impl serde::Serialize) -> Response<Body> {
    reply(StatusCode::OK, "application/json", serde_json::to_vec(body).unwrap_or_default())
}

/// For any path of a monitor's port but `/metrics`. `fault` says why the process is not ready.
pub(crate) fn probe(path: &str, fault: Option<&str>) -> Response<Body> {
    match (path, fault) {
        ("/healthz", _) | ("/readyz", None) => reply(StatusCode::OK, "text/plain", "ok"),
        ("/readyz", Some(why)) => reply(StatusCode::SERVICE_UNAVAILABLE, "text/plain", why),
        _ => reply(StatusCode::NOT_FOUND, "text/plain", "try /healthz, /readyz or /metrics"),
    }
}

/// It fails only for want of files or memory, which passes, so it tries again after each `pause`.
pub(crate) async fn accept(listener: &TcpListener, pause: Duration) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(_) => tokio::time::sleep(pause).await,
        }
    }
}

pub(crate) async fn serve(port: Arc<impl Port>, listener: TcpListener, tls: Option<TlsAcceptor>) {
    let (lobby, slots) = (Lobby::new(MOST_CONNECTIONS), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
    loop {
        let (socket, caller) = accept(&listener, Duration::from_secs(1)).await;
        let (address, (certificates, slot)) = (caller.ip(), Default::default());
        let peer = Peer { address, certificates, seat: lobby.enter(address), slots: slots.clone(), slot };
        let (port, tls, peer) = (port.clone(), tls.clone(), Arc::new(peer));
        tokio::spawn(async move { peer.seat.hold(greet(port, socket, tls, &peer)).await });
        // Whoever has just come gets a turn before a flood can push it out.
        tokio::task::yield_now().await;
    }
}

async fn greet(port: Arc<impl Port>, socket: TcpStream, tls: Option<TlsAcceptor>, peer: &Arc<Peer>) {
    let _ = socket.set_nodelay(true);
    let Some(tls) = tls else { return converse(port, socket, peer.clone()).await };
    let Ok(Ok(socket)) = timeout(PATIENCE, tls.accept(socket)).await else { return };
    let _ = peer.certificates.set(socket.get_ref().1.peer_certificates().unwrap_or_default().to_vec());
    converse(port, socket, peer.clone()).await;
}

async fn converse(
    port: Arc<impl Port>,
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Arc<Peer>,
) {
    let service = service_fn(move |request| {
        let (port, peer) = (port.clone(), peer.clone());
        peer.seat.stir();
        async move { Ok::<_, Infallible>(port.respond(request, peer).await) }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(BUFFER);
    let _ = server.serve_connection(TokioIo::new(socket), service).with_upgrades().await;
}
