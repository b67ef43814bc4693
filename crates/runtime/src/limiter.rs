//! The limiter's port, and its way into the ValidatingWebhookConfiguration.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use holdfast_core::admission::steering::server_names;
use holdfast_core::api::{Core, Input, Instant, Key, Kind, Output};
use holdfast_core::limiter::{Limiter, review};
use holdfast_core::model::report::Report;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::monitor::Monitored;
use crate::server::{Body, PATIENCE, Peer, Port, reply};
use crate::{Asker, Connection, kubelet, server};

/// An object and its earlier state, of at most 3 MiB each.
const LARGEST_REVIEW: usize = 7 << 20;
const RECHECK: Duration = Duration::from_secs(10);

/// A limiter, and the callers who wait for its answers.
pub struct Served {
    core: Limiter,
    callers: BTreeMap<Arc<str>, oneshot::Sender<Value>>,
}

impl From<Limiter> for Served {
    fn from(core: Limiter) -> Self {
        Self { core, callers: BTreeMap::new() }
    }
}

impl Core for Served {
    fn handle(&mut self, now: Instant, input: Input) {
        self.core.handle(now, input);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        let outputs = self.core.poll(now);
        for (review, answer) in self.core.answers() {
            self.callers.remove(&review).map(|caller| caller.send(answer));
        }
        outputs
    }

    fn deadline(&self) -> Instant {
        self.core.deadline()
    }

    fn stopped(&self) -> bool {
        self.core.stopped()
    }
}

impl Monitored for Served {
    fn state(&self, _: Instant) -> (bool, Option<Report>) {
        (self.core.is_ready(), None)
    }
}

struct Reviews {
    path: String,
    limiter: Asker<Served>,
}

impl Reviews {
    async fn judge(&self, body: Incoming) -> Option<Value> {
        let body = timeout(PATIENCE, Limited::new(body, LARGEST_REVIEW).collect()).await.ok()?.ok()?;
        let (review, (caller, answer)) = (serde_json::from_slice(&body.to_bytes()).ok()?, oneshot::channel());
        self.limiter.ask(|it, now| drop(it.callers.insert(it.core.ask(now, review), caller))).await?;
        answer.await.ok()
    }
}

impl Port for Reviews {
    async fn respond(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Response<Body> {
        if request.uri().path() != self.path {
            return reply(StatusCode::NOT_FOUND, "text/plain", "this port serves only the API server");
        }
        // With every slot taken it stays a stranger, and is answered all the same.
        let _ = peer.admit();
        match self.judge(request.into_body()).await {
            Some(answer) => server::json(&answer),
            None => reply(StatusCode::BAD_REQUEST, "text/plain", "send an AdmissionReview of at most 7 MiB"),
        }
    }
}

pub struct Webhook {
    /// The ValidatingWebhookConfiguration.
    pub name: String,
    pub remote: Arc<Connection>,
    pub limiter: Asker<Served>,
    /// Set once the API server has been given our path and our certificate.
    pub trusted: Arc<AtomicBool>,
}

impl Webhook {
    pub async fn serve(self, listener: TcpListener) {
        let (mut listener, mut identity) = (Some(listener), Default::default());
        loop {
            let outcome = self.enlist(&mut listener, &mut identity).await;
            self.trusted.fetch_or(matches!(outcome, Ok(true)), Ordering::Relaxed);
            match outcome {
                Ok(true) => sleep(RECHECK).await,
                Ok(false) => sleep(RECHECK / 50).await,
                Err(error) => {
                    tracing::warn!("cannot set up ValidatingWebhookConfiguration {}: {error:#}", self.name);
                    sleep(RECHECK / 5).await;
                }
            }
        }
    }

    /// Once it knows the names to serve under, it takes `listener` and sets the path and the certificate.
    async fn enlist(
        &self,
        listener: &mut Option<TcpListener>,
        (path, certificate): &mut (String, String),
    ) -> Result<bool> {
        let configuration = self.remote.get(Kind::ValidatingWebhook, &Key::global(&*self.name)).await?;
        if listener.is_some() {
            let (tls, served) = kubelet::self_signed(server_names(&configuration))?;
            (*path, *certificate) = (review::path(&configuration), served);
            let port = Arc::new(Reviews { path: path.clone(), limiter: self.limiter.clone() });
            listener.take().map(|listener| tokio::spawn(server::serve(port, listener, Some(tls))));
        }
        let Some(request) = review::enlist(&configuration, path, certificate) else { return Ok(true) };
        self.remote.ask(&request).await?;
        Ok(false)
    }
}
