//! Many long requests over few connections, for the watches that a confined agent has in every namespace.
//!
//! Everything else keeps to HTTP/1.1, which costs both ends less CPU, and where a dead connection takes one request with it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::Connection;
use kube::client::Body;
use tokio::sync::OnceCell;
use tower::{BoxError, ServiceExt};

use crate::lock;
use crate::pool::{Connector, pool};

/// Half of what an API server allows on one connection. A request past its limit would wait for a watch to end.
const STREAMS: usize = 50;
const PING: Duration = Duration::from_secs(15);
/// Bounds what a server can send ahead of a watch that waits for the core.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 20;

/// One connection or, without HTTP/2, one for each request.
type Line = Arc<Client<Connector, Body>>;

pub struct Multiplexer {
    connector: Connector,
    speaks_http2: OnceCell<bool>,
    has_cut: AtomicBool,
    /// Each request under way holds a reference to its line.
    lines: Mutex<Vec<Line>>,
}

impl Multiplexer {
    pub fn new(connector: Connector) -> Arc<Self> {
        Arc::new(Self {
            connector,
            speaks_http2: OnceCell::new(),
            has_cut: AtomicBool::new(false),
            lines: Mutex::default(),
        })
    }

    /// Whether a request may stay quiet for long. Pings then tell that from a dead connection.
    pub fn bears_silence(&self) -> bool {
        self.speaks_http2.get() == Some(&true) && !self.has_cut.load(Ordering::Relaxed)
    }

    /// How many requests are under way.
    pub fn streams(&self) -> usize {
        lock(&self.lines).iter().map(|line| Arc::strong_count(line) - 1).sum()
    }

    /// A load balancer can answer the pings itself, and still cut a stream that is quiet.
    pub fn note_cut(&self) {
        self.has_cut.store(true, Ordering::Relaxed);
    }

    pub async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<impl hyper::body::Body<Data = bytes::Bytes, Error = hyper::Error>>, BoxError> {
        // A client that has to find out for itself opens a connection for every request that comes meanwhile.
        let server = request.uri().clone();
        let http2 = *self.speaks_http2.get_or_try_init(|| self.negotiate(server)).await?;
        let line = self.line(http2);
        let response: Response<Incoming> = line.request(request).await?;
        Ok(response.map(|body| {
            body.map_frame(move |frame| {
                let _held = &line;
                frame
            })
        }))
    }

    async fn negotiate(&self, server: Uri) -> Result<bool, BoxError> {
        Ok(self.connector.clone().oneshot(server).await?.connected().is_negotiated_h2())
    }

    fn line(&self, http2: bool) -> Line {
        let mut lines = lock(&self.lines);
        if let Some(line) = lines.iter().find(|line| Arc::strong_count(line) <= STREAMS) {
            return line.clone();
        }
        let line = Arc::new(
            pool()
                .http2_only(http2)
                .http2_keep_alive_interval(PING)
                .http2_keep_alive_timeout(PING)
                .http2_initial_stream_window_size(STREAM_WINDOW)
                .http2_initial_connection_window_size(CONNECTION_WINDOW)
                .build(self.connector.clone()),
        );
        lines.push(line.clone());
        line
    }
}
