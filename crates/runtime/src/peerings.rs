//! What the agent of several peerings needs besides: their settings and credentials, and ports that lead to each.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use holdfast_core::api::{Failure, Id, Json, Kind, Query, Side, Start, Watch, version_of};
use holdfast_core::ops::peering::shared::{self, Settings};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::monitor::with_credential;
use crate::server::{Body, Peer, Port, probe, reply};
use crate::webhook::Webhook;
use crate::{Connection, kubelet, lock, metrics, server, watch};

/// So that neither a storm of changes nor a watch that keeps failing becomes a storm of lists.
const PAUSE: Duration = Duration::from_millis(500);
/// In case a watch has died unnoticed.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

/// Tells `take` of all the peerings in `namespace`, at once and whenever they may have changed.
pub async fn follow(
    home: &Connection,
    namespace: &str,
    mut take: impl AsyncFnMut(Vec<Settings>),
) -> Infallible {
    let mut complaint = None;
    loop {
        let list = async |(kind, query)| home.list(kind, namespace, query).await;
        let [maps, secrets] = shared::sources();
        let lists: Result<_, Failure> = tokio::try_join!(list(maps), list(secrets));
        match lists {
            Ok((maps, secrets)) => {
                take(shared::settings(maps["items"].items(), secrets["items"].items())).await;
                let (events, mut changes) = mpsc::channel(1);
                let watches = shared::sources().into_iter().zip([&maps, &secrets]).map(
                    async |((kind, query), list): ((Kind, Query), _)| {
                        let start = Start::From(version_of(list));
                        let (id, side, namespace) = (Id(0), Side::Home, namespace.into());
                        let watch =
                            Watch { id, side, kind, namespace, node: None, query: query.into(), start };
                        watch::run(home, &watch, &events).await;
                    },
                );
                tokio::select! {
                    _ = futures::future::join_all(watches) => {}
                    _ = timeout(LOOK_AGAIN, changes.recv()) => {}
                }
            }
            Err(failure) if complaint.replace(failure.clone()).as_ref() != Some(&failure) => {
                tracing::warn!(
                    "cannot read the peerings in namespace {namespace}: {:?}",
                    failure.to_string()
                );
            }
            Err(_) => {}
        }
        sleep(PAUSE).await;
    }
}

/// A Node's webhook, and its connection to the remote.
type Served = (Arc<Webhook>, Arc<Connection>);

/// The webhooks and the metrics of every Node, each under `/PATH/NODE`, and the probes of the process.
pub struct Ports {
    certificate: String,
    nodes: Mutex<BTreeMap<Arc<str>, Served>>,
    /// It stays set, so that no peering's trouble takes the webhooks from the others.
    pub is_ready: AtomicBool,
}

struct Webhooks(Arc<Ports>);

impl Ports {
    /// `namespace` is that of the Services which lead to `webhooks`.
    pub fn open(namespace: &str, webhooks: TcpListener, metrics: Option<TcpListener>) -> Result<Arc<Self>> {
        let (tls, certificate) = kubelet::self_signed(vec![format!("*.{namespace}.svc")])?;
        let ports = Arc::new(Self { certificate, nodes: Mutex::default(), is_ready: false.into() });
        tokio::spawn(server::serve(Arc::new(Webhooks(ports.clone())), webhooks, Some(tls)));
        metrics.map(|listener| tokio::spawn(server::serve(ports.clone(), listener, None)));
        Ok(ports)
    }

    /// The result keeps the API server's trust in this process, and never ends.
    pub fn add(&self, webhook: Webhook, remote: Arc<Connection>) -> impl Future<Output = ()> + use<> {
        let webhook = Arc::new(webhook);
        lock(&self.nodes).insert(webhook.node.clone(), (webhook.clone(), remote));
        webhook.keep_trusted(None, self.certificate.clone())
    }

    pub fn remove(&self, node: &str) {
        lock(&self.nodes).remove(node);
    }

    fn at(&self, path: &str, route: &str) -> Option<Served> {
        lock(&self.nodes).get(path.strip_prefix(route)?).cloned()
    }
}

impl Port for Webhooks {
    async fn respond(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Response<Body> {
        match self.0.at(request.uri().path(), "/steer/") {
            Some((webhook, _)) => webhook.respond(request, peer).await,
            None => reply(StatusCode::NOT_FOUND, "text/plain", "that node is not served here"),
        }
    }
}

impl Port for Ports {
    async fn respond(&self, request: Request<Incoming>, _: Arc<Peer>) -> Response<Body> {
        let (path, mut page) = (request.uri().path(), metrics::registry());
        if let Some((webhook, remote)) = self.at(path, "/metrics/") {
            let node = webhook.node.clone();
            let report =
                webhook.agent.ask(move |agent, now| Some(agent.node(&node)?.summary(now))).await.flatten();
            report
                .map(|report| with_credential(report, &remote))
                .inspect(|report| metrics::of_agent(&mut page, report));
        } else if path != "/metrics" {
            return probe(path, (!self.is_ready.load(Ordering::Relaxed)).then_some("still loading"));
        }
        metrics::respond(&page)
    }
}
