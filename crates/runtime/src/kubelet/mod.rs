//! The kubelet port.

mod certificate;
mod guard;
mod port;
pub(crate) mod relay;
mod tls;
mod usage;

use std::sync::{Arc, Mutex};

use anyhow::Result;
pub use certificate::Issuer;
pub(crate) use certificate::self_signed;

pub use guard::Guard;
use holdfast_core::agent::Account;
use holdfast_core::api::{Failure, Instant, Kind, Query};
use holdfast_core::kubelet::{Directory, HttpError, Route, meter, stats};
use holdfast_core::{Agent, Config};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
pub use port::KubeletPort;
use serde_json::json;

use crate::server::{Body, PATIENCE, Peer, reply};
use crate::{Asker, Connection, Remote, checkup, monitor, rest, server};

pub struct Kubelet {
    pub config: Config,
    pub home: Arc<Connection>,
    pub remote: Remote,
    pub guard: Guard,
    pub agent: Asker<Agent>,
    pub meter: Mutex<meter::Meter>,
}

/// In the form that kubectl prints, whether the API server reads it or passes it through.
pub(crate) fn refuse(HttpError(code, message): HttpError, upgrade: bool) -> Response<Body> {
    let status = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if !upgrade {
        return reply(status, "text/plain; charset=utf-8", message);
    }
    let body =
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message});
    reply(status, "application/json", body.to_string())
}

fn unavailable(connection: &Connection, failure: &Failure) -> HttpError {
    HttpError(503, format!("cannot ask the {} cluster: {failure}", connection.side))
}

impl Kubelet {
    async fn answer(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Result<Response<Body>, HttpError> {
        let (head, body) = request.into_parts();
        let (method, path) = (head.method.as_str(), head.uri.path());
        let caller = self.guard.admit(&self.home, &self.config.node, &head, peer.certificates()).await?;
        peer.admit()?;
        let route = Route::parse(method, path, head.uri.query().unwrap_or(""))?;
        // The query is left out: a command may hold a secret.
        tracing::debug!("{:?} asks to {method} {path}", caller.name());
        match route {
            Route::Health => Ok(reply(StatusCode::OK, "text/plain", "ok")),
            Route::Pods => self.pods().await,
            Route::Summary => Ok(server::json(&self.summary().await?)),
            Route::Metrics(node) => {
                let metrics = stats::metrics(&self.resources(node.as_deref()).await?);
                Ok(reply(StatusCode::OK, "text/plain; version=0.0.4", metrics))
            }
            Route::Report => {
                let report = self.ask(|agent, now| agent.summary(now)).await?;
                Ok(server::json(&match &self.remote {
                    Remote::Cluster(remote) => monitor::with_credential(report, remote),
                    Remote::Machines(_) => report,
                }))
            }
            Route::Checkup => {
                Ok(server::json(&checkup::of_agent(&self.config, &self.home, &self.remote).await))
            }
            Route::Explain(pod) => match self.ask(move |agent, now| agent.explain(now, &pod)).await? {
                Some(explanation) => Ok(server::json(&explanation)),
                None => Err(HttpError::new(404, "the agent knows of no such pod")),
            },
            Route::Stream(stream) => {
                let asked = stream.clone();
                let pair = self.look_up(move |directory| directory.target(&asked)).await?;
                relay::relay(&self.remote, Request::from_parts(head, body), &stream, &pair, peer).await
            }
        }
    }

    async fn ask<T: Send + 'static>(
        &self,
        look: impl FnOnce(Account, Instant) -> T + Send + 'static,
    ) -> Result<T, HttpError> {
        let node = self.config.node.clone();
        self.agent
            .ask(move |core, now| Some(look(core.node(&node)?, now)))
            .await
            .flatten()
            .ok_or_else(|| HttpError::new(503, "the agent is stopping"))
    }

    async fn look_up<T: Send + 'static>(
        &self,
        look: impl FnOnce(Directory) -> Result<T, HttpError> + Send + 'static,
    ) -> Result<T, HttpError> {
        self.ask(|agent, _| look(agent.directory())).await?
    }

    async fn pods(&self) -> Result<Response<Body>, HttpError> {
        let head = rest::select(Kind::Pod, "", &Query::on_node(&self.config.node), "resourceVersion=0", "");
        let list = rest::within(PATIENCE, rest::get(&self.home.work(), head)).await;
        let body = list.map_err(|failure| unavailable(&self.home, &failure))?.into_body();
        Ok(reply(StatusCode::OK, "application/json", "").map(|_| server::body(body)))
    }
}
