//! One port for all the Nodes of a process, since firewalls let an API server reach only the usual one.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use holdfast_core::kubelet::{HttpError, Route};
use holdfast_core::naming::pools;
use http::{Request, Response};
use hyper::body::Incoming;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{Issuer, Kubelet, refuse, tls};
use crate::server::{Body, Peer, Port};
use crate::{lock, server};

type Served = (Arc<Kubelet>, Arc<dyn ResolvesServerCert>);

#[derive(Default)]
pub struct KubeletPort(Mutex<BTreeMap<Arc<str>, Served>>);

impl KubeletPort {
    /// Starts serving in the background.
    pub fn open(listener: TcpListener) -> Result<Arc<Self>> {
        let port = Arc::new(Self::default());
        tokio::spawn(server::serve(port.clone(), listener, Some(tls::acceptor(port.clone())?)));
        Ok(port)
    }

    /// `tasks` keep its certificate.
    pub fn add(&self, kubelet: Kubelet, issuer: Issuer, tasks: &mut JoinSet<()>) -> Result<()> {
        let certificate = issuer.start(&kubelet.home, &kubelet.config.node, kubelet.config.node_ip, tasks)?;
        lock(&self.0).insert(kubelet.config.node.clone(), (Arc::new(kubelet), certificate));
        Ok(())
    }

    pub fn remove(&self, node: &str) {
        lock(&self.0).remove(node);
    }

    /// The Node that a request is about. That Node's guard then judges the caller.
    async fn choose(&self, request: &Request<Incoming>) -> Result<Arc<Kubelet>, HttpError> {
        let all: Vec<Arc<Kubelet>> = lock(&self.0).values().map(|(kubelet, _)| kubelet.clone()).collect();
        let first =
            all.first().cloned().ok_or(HttpError::new(503, "the agent is still starting; try again"))?;
        let query = request.uri().query().unwrap_or("");
        let named = query.split('&').find_map(|pair| pair.strip_prefix("node="));
        match Route::parse(request.method().as_str(), request.uri().path(), query) {
            _ if all.len() == 1 && named.is_none() => Ok(first),
            Ok(Route::Stream(stream)) => {
                for kubelet in all {
                    let pod = stream.pod.clone();
                    if kubelet.ask(move |node, _| node.directory().has(&pod)).await == Ok(true) {
                        return Ok(kubelet);
                    }
                }
                Ok(first)
            }
            Ok(Route::Health) | Err(_) => Ok(first),
            Ok(Route::Metrics(Some(node))) => {
                let owners = all.into_iter().filter(|kubelet| pools::is_on(&kubelet.config.node, &node));
                owners.max_by_key(|kubelet| kubelet.config.node.len()).ok_or(HttpError::new(404, "that node is not served here"))
            }
            Ok(_) => all.into_iter().find(|kubelet| Some(&*kubelet.config.node) == named).ok_or(HttpError::new(
                404,
                "this does not name a node that is served here; for usage figures, use metrics-server 0.7 or later, or give the node an agent of its own",
            )),
        }
    }
}

impl Port for KubeletPort {
    async fn respond(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Response<Body> {
        let upgrade = request.headers().contains_key(http::header::UPGRADE);
        let is_log = request.uri().path().starts_with("/containerLogs/");
        let answer = match self.choose(&request).await {
            Ok(kubelet) => kubelet.answer(request, peer).await,
            Err(refusal) => Err(refusal),
        };
        // The API server passes the text of a 500 on to `kubectl logs`, and drops that of a 503.
        let shown = |code| if is_log && code == 503 { 500 } else { code };
        answer.unwrap_or_else(|HttpError(code, why)| refuse(HttpError(shown(code), why), upgrade))
    }
}

/// A caller checks only the address, which all the Nodes share.
impl ResolvesServerCert for KubeletPort {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        lock(&self.0).values().next()?.1.resolve(hello)
    }
}

impl fmt::Debug for KubeletPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KubeletPort")
    }
}
