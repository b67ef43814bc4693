//! The admission webhook. Its answers hold no secret, so it asks no caller who it is.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::admission::steering;
use holdfast_core::api::{Failure, Key, Kind, Outcome, Request};
use holdfast_core::ops::tenant;
use holdfast_core::{Agent, Config};
use http::{Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::server::{Body, Lobby, PATIENCE, Peer, Port, reply};
use crate::{Asker, Connection, kubelet, server};

const LARGEST_REVIEW: usize = 4 << 20;
/// Few connections at a time may hold more than this, or strangers could use up our memory.
const USUAL_REVIEW: usize = 128 << 10;
static LARGE_REVIEWS: LazyLock<Arc<Lobby>> = LazyLock::new(|| Lobby::new(32));
const RECHECK: Duration = Duration::from_secs(10);

pub struct Webhook {
    /// The MutatingWebhookConfiguration.
    pub name: String,
    pub node: Arc<str>,
    pub home: Arc<Connection>,
    pub agent: Asker<Agent>,
    /// For a tenant, whose webhook gives Services their addresses, and whose usage figures are served here too. Only its own pod can reach that.
    pub host: Option<(Config, Arc<Connection>)>,
    /// Set once the API server has been given our certificate.
    pub trusted: Arc<AtomicBool>,
}

impl Port for Webhook {
    async fn respond(&self, request: http::Request<Incoming>, peer: Arc<Peer>) -> Response<Body> {
        if let Some((config, host)) = self.host.as_ref().filter(|_| request.method() == http::Method::GET) {
            let figures = crate::tenant::usage::answer(config, &self.home, host, request.uri()).await;
            return figures
                .map_or_else(|refusal| kubelet::refuse(refusal, true), |figures| server::json(&figures));
        }
        let body = timeout(PATIENCE, receive(request.into_body(), &peer)).await.ok().flatten();
        let Some(review) = body.and_then(|body| serde_json::from_slice(&body).ok()) else {
            return reply(StatusCode::BAD_REQUEST, "text/plain", "send an AdmissionReview of at most 4 MiB");
        };
        if let Some((config, host)) = &self.host {
            return server::json(
                &give_address(config, &review, |request| async move { host.ask(&request).await }).await,
            );
        }
        let node = self.node.clone();
        match self.agent.ask(move |agent, _| Some(agent.node(&node)?.admit(&review))).await.flatten() {
            Some(answer) => server::json(&answer),
            None => reply(StatusCode::SERVICE_UNAVAILABLE, "text/plain", "the agent is stopping"),
        }
    }
}

async fn receive(body: Incoming, peer: &Peer) -> Option<Vec<u8>> {
    let (mut body, mut received) = (Limited::new(body, LARGEST_REVIEW), Vec::new());
    while received.len() <= USUAL_REVIEW {
        let Some(frame) = body.frame().await else { return Some(received) };
        received.extend(frame.ok()?.into_data().unwrap_or_default());
    }
    received.extend(LARGE_REVIEWS.enter(peer.address).hold(body.collect()).await?.ok()?.to_bytes());
    Some(received)
}

async fn give_address<F: Future<Output = Outcome>>(
    config: &Config,
    review: &Value,
    ask: impl Fn(Request) -> F,
) -> Value {
    let Some(request) = tenant::reserve(config, review) else { return tenant::admit(review, Ok(None)) };
    let (mut reservation, mut tries) = (ask(request.clone()).await, 1);
    while let Some(pause) =
        reservation.as_ref().err().and_then(|failure| tenant::pause_before_retry(failure, tries))
    {
        tokio::time::sleep(pause).await;
        (reservation, tries) = (ask(request.clone()).await, tries + 1);
    }
    if let Some(release) =
        reservation.as_ref().ok().and_then(|made| tenant::free_address(config, review, made))
    {
        let _ = ask(release).await;
    }
    tenant::admit(review, reservation.as_deref().map(Some).map_err(ToString::to_string))
}

impl Webhook {
    /// Trouble here never stops the agent: its pods need it more than new ones need steering.
    pub async fn serve(self, listener: TcpListener) {
        Arc::new(self).keep_trusted(Some(listener), String::new()).await;
    }

    /// With no `listener`, others serve it under this `certificate`.
    pub(crate) async fn keep_trusted(
        self: Arc<Self>,
        mut listener: Option<TcpListener>,
        mut certificate: String,
    ) {
        let (webhook, mut complaint) = (self, String::new());
        loop {
            let outcome = webhook.gain_trust(&mut listener, &mut certificate).await;
            webhook.trusted.fetch_or(matches!(outcome, Ok(true)), Ordering::Relaxed);
            match outcome {
                Ok(true) => sleep(RECHECK).await,
                Ok(false) => sleep(RECHECK / 20).await,
                Err(error) => {
                    if std::mem::replace(&mut complaint, format!("{error:#}")) != complaint {
                        tracing::warn!(
                            "cannot set up MutatingWebhookConfiguration {}: {complaint:?}",
                            webhook.name
                        );
                    }
                    sleep(RECHECK / 5).await;
                }
            }
        }
    }

    /// Once it knows the names to serve under, it takes `listener` and sets `certificate`.
    async fn gain_trust(
        self: &Arc<Self>,
        listener: &mut Option<TcpListener>,
        certificate: &mut String,
    ) -> Result<bool> {
        let configuration = self.home.get(Kind::Webhook, &Key::global(&*self.name)).await?;
        if listener.is_some() {
            let names = steering::server_names(&configuration);
            ensure!(!names.is_empty(), "it has no webhook");
            let (tls, served) = kubelet::self_signed(names)?;
            listener.take().map(|listener| tokio::spawn(server::serve(self.clone(), listener, Some(tls))));
            *certificate = served;
        }
        let Some(request) = steering::trust(&configuration, certificate) else {
            return Ok(true);
        };
        match self.home.ask(&request).await {
            Ok(_) | Err(Failure::Conflict) => Ok(false),
            Err(failure) => Err(failure.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_service_is_admitted_although_the_hosts_quota_is_contended() {
        let (review, conflicts) =
            (json!({"request": {"uid": "u", "namespace": "shop", "name": "web"}}), Cell::new(2));
        let host = async |_| match conflicts.replace(conflicts.get() - 1) {
            1.. => Err(Failure::Conflict),
            _ => Ok(Arc::new(json!({"spec": {"clusterIP": "10.0.0.7"}}))),
        };
        let answer = give_address(&Config::new("a", "h"), &review, host).await;
        assert!(answer["response"]["allowed"] == true && answer["response"]["patch"].is_string(), "{answer}");
    }
}
