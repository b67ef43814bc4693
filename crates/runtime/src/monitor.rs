//! The port for probes and metrics. It tells only counts, so it is open to all.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use holdfast_core::api::{Instant, Side};
use holdfast_core::model::Token;
use holdfast_core::model::report::Report;
use holdfast_core::{Agent, Keeper};
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::server::{Body, Peer, Port, probe};
use crate::{Asker, Connection, metrics, server};

/// A core answers nothing until its preflight is over.
const PATIENCE: Duration = Duration::from_millis(800);

pub trait Monitored: 'static {
    /// Whether it is ready, and what it has to report.
    fn state(&self, now: Instant) -> (bool, Option<Report>);
}

impl Monitored for Agent {
    fn state(&self, now: Instant) -> (bool, Option<Report>) {
        (self.is_ready(), self.nodes().next().map(|node| node.summary(now)))
    }
}

impl Monitored for Keeper {
    fn state(&self, _: Instant) -> (bool, Option<Report>) {
        (self.is_ready(), None)
    }
}

pub(crate) fn with_credential(report: Report, remote: &Connection) -> Report {
    let token = remote.token().as_deref().and_then(Token::read);
    let credential_expiry = token.as_ref().map(|token| token.expires.0 / 1000);
    Report { credential_expiry, ..report }
}

pub struct Monitor<C> {
    pub connections: Vec<Arc<Connection>>,
    /// Set once the core runs.
    pub core: Arc<OnceLock<Asker<C>>>,
    /// What readiness waits for besides the core.
    pub gate: Option<Arc<AtomicBool>>,
}

impl<C: Monitored> Monitor<C> {
    pub fn start(self, listener: TcpListener) {
        tokio::spawn(server::serve(Arc::new(self), listener, None));
    }

    async fn state(&self) -> Option<(bool, Option<Report>)> {
        timeout(PATIENCE, self.core.get()?.ask(|core, now| core.state(now))).await.ok()?
    }
}

impl<C: Monitored> Port for Monitor<C> {
    async fn respond(&self, request: Request<Incoming>, _: Arc<Peer>) -> Response<Body> {
        let is_open = self.gate.as_ref().is_none_or(|gate| gate.load(Ordering::Relaxed));
        match request.uri().path() {
            "/readyz" => {
                let is_ready = self.state().await.is_some_and(|(is_ready, _)| is_ready && is_open);
                probe("/readyz", (!is_ready).then_some("still loading"))
            }
            "/metrics" => {
                let mut report = self.state().await.and_then(|(_, report)| report);
                if let Some(remote) = self.connections.iter().find(|one| one.side == Side::Remote) {
                    report = report.map(|report| with_credential(report, remote));
                }
                let mut page = metrics::registry();
                report.inspect(|report| metrics::of_agent(&mut page, report));
                metrics::respond(&page)
            }
            // The core shares this thread, so an answer to `/healthz` shows that it is not stuck. No outage fails this.
            path => probe(path, None),
        }
    }
}
