//! A proxy that sees requests, and so can pick which ones go wrong.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpStream;

use tokio_rustls::TlsAcceptor;

use super::rule::{Action, Rule, RuleHandle};
use crate::api::Api;
use crate::netns::Endpoint;
use crate::task::{Task, lock, serve};

type Answer = Response<Either<Incoming, Full<Bytes>>>;

/// A proxy that ends TLS with a certificate from the cluster's authority and forwards as one fixed
/// user. Watches and upgraded streams pass through. Dropping it closes its port and connections.
pub struct HttpProxy {
    addr: SocketAddr,
    rules: Arc<Mutex<Vec<RuleHandle>>>,
    _task: Task,
}

impl HttpProxy {
    pub(crate) fn start(listen: &Endpoint, tls: rustls::ServerConfig, upstream: Api) -> Result<Self> {
        let listener = listen.listen()?;
        let rules = Arc::<Mutex<_>>::default();
        let server = Server { tls: Arc::new(tls).into(), upstream, rules: rules.clone() };
        let task = Task::spawn(async move {
            serve(|| listener.accept(), |(client, _)| server.clone().serve(client)).await;
        });
        Ok(Self { addr: listen.addr, rules, _task: task })
    }

    /// Where it listens.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Adds a rule. The oldest rule that matches a request applies.
    pub fn add(&self, rule: Rule) -> RuleHandle {
        let handle = RuleHandle::new(rule);
        lock(&self.rules).push(handle.clone());
        handle
    }

    /// Lifts all rules.
    pub fn clear(&self) {
        lock(&self.rules).clear();
    }
}

#[derive(Clone)]
struct Server {
    tls: TlsAcceptor,
    upstream: Api,
    rules: Arc<Mutex<Vec<RuleHandle>>>,
}

impl Server {
    async fn serve(self, client: TcpStream) -> Result<()> {
        client.set_nodelay(true)?;
        let client = TokioIo::new(self.tls.accept(client).await?);
        // In a task of its own, a request goes on when its caller hangs up, as it would on a slow link.
        let service = service_fn(|request| {
            let work = tokio::spawn(self.clone().handle(request));
            async { work.await? }
        });
        Ok(http1::Builder::new().serve_connection(client, service).with_upgrades().await?)
    }

    async fn handle(self, mut request: Request<Incoming>) -> Result<Answer> {
        let action = lock(&self.rules).iter().find_map(|rule| rule.apply(request.method(), request.uri()));
        let client_upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, Full::new(body.collect().await?.to_bytes()));
        match action {
            Some(Action::Respond(code)) => return status(code),
            Some(Action::ForwardThenRespond(code)) => {
                self.upstream.send(request).await?;
                return status(code);
            }
            Some(Action::Delay(delay)) => tokio::time::sleep(delay).await,
            None => {}
        }
        let mut response = self.upstream.send(request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let server_upgrade = hyper::upgrade::on(&mut response);
            tokio::spawn(async move {
                let (client, server) = tokio::try_join!(client_upgrade, server_upgrade)?;
                tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await?;
                anyhow::Ok(())
            });
        }
        Ok(response.map(Either::Left))
    }
}

/// A failure in the API server's own form.
fn status(code: u16) -> Result<Answer> {
    let reason = match code {
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        500 => "InternalError",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "",
    };
    let body = json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": "injected by the lab's proxy",
    });
    let mut response = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    if code == 429 {
        response = response.header(RETRY_AFTER, "1");
    }
    Ok(response.body(Either::Right(body.to_string().into()))?)
}
