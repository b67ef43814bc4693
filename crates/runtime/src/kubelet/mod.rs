//! The kubelet port.

mod certificate;
mod guard;
mod port;
pub(crate) mod relay;
mod tls;

use std::sync::{Arc, Mutex};

use anyhow::Result;
pub use certificate::Issuer;
pub(crate) use certificate::self_signed;
use futures::{StreamExt, stream};
pub use guard::Guard;
use holdfast_core::agent::Account;
use holdfast_core::api::{Failure, Instant, Kind, Query};
use holdfast_core::kubelet::{Directory, HttpError, Pair, Route, stats};
use holdfast_core::{Agent, Config};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
pub use port::KubeletPort;
use serde_json::{Value, json};

use crate::server::{Body, PATIENCE, Peer, reply};
use crate::{Asker, Connection, Remote, checkup, lock, monitor, rest, server};

const NODES_AT_ONCE: usize = 8;
pub struct Kubelet {
    pub config: Config,
    pub home: Arc<Connection>,
    pub remote: Remote,
    pub guard: Guard,
    pub agent: Asker<Agent>,
    pub meter: Mutex<stats::Meter>,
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
            Route::Summary => Ok(server::json(&self.summary("").await?)),
            Route::Metrics => {
                let metrics = stats::metrics(&self.summary("?only_cpu_and_memory=true").await?);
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

    /// A remote node that does not answer costs only its own pods' figures, and their sum.
    async fn summary(&self, query: &'static str) -> Result<Value, HttpError> {
        let mut pairs = self.look_up(|directory| directory.running()).await?;
        pairs.retain(|pair| pair.node.is_some());
        pairs.sort_by(|one, other| one.node.cmp(&other.node));
        let groups: Vec<Vec<Pair>> =
            pairs.chunk_by(|one, other| one.node == other.node).map(<[Pair]>::to_vec).collect();
        let answers = stream::iter(groups).map(|pairs| async move {
            let summary = rest::within(stats::PATIENCE, self.summary_beside(&pairs[0], query)).await?;
            Ok::<_, Failure>(stats::own_pods(&summary, &pairs))
        });
        let answers: Vec<_> = answers.buffer_unordered(NODES_AT_ONCE).collect().await;
        match answers.first() {
            Some(Err(failure)) if answers.iter().all(Result::is_err) && self.config.machines.is_none() => {
                Err(HttpError(
                    503,
                    format!("no usage figures, which take `get nodes/proxy` on the remote: {failure}"),
                ))
            }
            _ => {
                let is_whole = answers.iter().all(Result::is_ok);
                let pods = answers.into_iter().flatten().flatten().collect();
                Ok(lock(&self.meter).summary(&self.config.node, &pairs, pods, is_whole))
            }
        }
    }

    /// That of the kubelet which runs this twin.
    async fn summary_beside(&self, pair: &Pair, query: &str) -> Result<Value, Failure> {
        match &self.remote {
            Remote::Cluster(remote) => {
                let node = rest::escape(pair.node.as_deref().unwrap_or("")).to_string();
                remote.document(&format!("/api/v1/nodes/{node}/proxy/stats/summary{query}")).await
            }
            Remote::Machines(machines) => {
                let guest = machines.guest(pair.guest.as_ref().ok_or(Failure::NotFound)?)?;
                guest.document(&format!("/kubelet/stats/summary{query}")).await
            }
        }
    }
}
