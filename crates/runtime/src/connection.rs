//! The HTTP clients for one cluster, rebuilt when their connections or credentials go bad.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use holdfast_core::api::{Failure, Key, Kind, Lane, Outcome, Query, Request, Side, Timestamp, Verb, Watch};
use holdfast_core::config::Layout;
use http::HeaderValue;
use http::header::{CONNECTION, USER_AGENT};
use kube::Client;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::client::{Identity, Multiplexed};
use crate::kubeconfig::Credentials;
use crate::multiplex::Multiplexer;
use crate::{client, inventory, kubeconfig, list, lock, rest};

const PATIENCE: Duration = Duration::from_secs(30);
const ROTATION_CHECK: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Clients {
    credentials: Credentials,
    config: kube::Config,
    identity: Arc<Identity>,
    stamp: u64,
    /// Read before the clients are built, so they send this one or a later one.
    token: Option<String>,
    work: Client,
    /// For a confined agent's watches, which can be thousands. It is built on first use.
    shared: Arc<OnceCell<Option<Multiplexed>>>,
    /// One kept connection for heartbeats, which nothing else can occupy.
    pulse: Client,
    /// For a heartbeat while that one is busy, and so perhaps dead. It keeps no connection.
    spare: Client,
}

impl Clients {
    /// Blocks, perhaps on a credential plugin.
    fn build(mut credentials: Credentials) -> Result<Self> {
        let mut config = credentials.load()?;
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("holdfast/", env!("CARGO_PKG_VERSION")))));
        let (stamp, token) = (credentials.stamp(&config), kubeconfig::token(&config));
        let mut closing = config.clone();
        closing.headers.push((CONNECTION, HeaderValue::from_static("close")));
        let explain = |error| {
            let why = match error {
                kube::Error::Auth(error) if config.auth_info.exec.is_some() => client::plugin_failure(&error),
                error => error.to_string(),
            };
            let (origin, side) = (credentials.origin(), credentials.side);
            anyhow!("cannot use {origin} for the {side} cluster: {why}; correct the user's entry")
        };
        let identity = Arc::new(Identity::of(&config).map_err(explain)?);
        let client = |config: &kube::Config| client::build(config.clone(), &identity).map_err(explain);
        let (work, pulse, spare) = (client(&config)?, client(&config)?, client(&closing)?);
        let shared = Arc::default();
        Ok(Self { stamp, token, credentials, config, identity, work, shared, pulse, spare })
    }

    /// With new connections for all but the heartbeats. Blocks likewise.
    fn reconnected(&self) -> kube::Result<Self> {
        Ok(Self {
            work: client::build(self.config.clone(), &self.identity)?,
            shared: Arc::default(),
            ..self.clone()
        })
    }
}

pub struct Connection {
    pub side: Side,
    clients: Mutex<Arc<Clients>>,
    pulse_free: tokio::sync::Mutex<()>,
    rejected: AtomicBool,
    within: OnceLock<String>,
}

impl Connection {
    /// Reads the credentials. It does not contact the cluster.
    pub async fn open(credentials: Credentials) -> Result<Arc<Self>> {
        let side = credentials.side;
        let clients = Mutex::new(Arc::new(spawn_blocking(|| Clients::build(credentials)).await??));
        Ok(Arc::new(Self {
            side,
            clients,
            pulse_free: Default::default(),
            rejected: AtomicBool::new(false),
            within: OnceLock::new(),
        }))
    }

    fn clients(&self) -> Arc<Clients> {
        lock(&self.clients).clone()
    }

    pub fn origin(&self) -> String {
        self.clients().credentials.origin()
    }

    /// The API server's host and port.
    pub fn server(&self) -> (String, u16) {
        let url = &self.clients().config.cluster_url;
        (url.host().unwrap_or("").trim_matches(['[', ']']).into(), url.port_u16().unwrap_or(443))
    }

    /// From now on, this connection is taken to reach only the namespace of that layout, if it has one.
    pub fn keep_to(&self, layout: &Layout) {
        self.within.get_or_init(|| layout.within().into());
    }

    pub fn within(&self) -> &str {
        self.within.get().map_or("", String::as_str)
    }

    pub fn identify(&self) -> Request {
        Request::identify(self.side, self.within())
    }

    /// The context's namespace.
    pub fn namespace(&self) -> String {
        self.clients().config.default_namespace.clone()
    }

    /// The files and the context in use, for another program that is to reach the same cluster.
    pub fn credentials(&self) -> Credentials {
        self.clients().credentials.clone()
    }

    /// The cluster's entry for a kubeconfig that stands alone.
    pub fn cluster_entry(&self) -> Value {
        kubeconfig::cluster_entry(&self.clients().config)
    }

    /// The bearer token that requests are sent with.
    pub fn token(&self) -> Option<String> {
        self.clients().token.clone()
    }

    pub(crate) fn work(&self) -> Client {
        self.clients().work.clone()
    }

    /// The client for a watch, and its multiplexer if it has one.
    pub(crate) async fn for_watch(&self, watch: &Watch) -> (Client, Option<Arc<Multiplexer>>) {
        let clients = self.clients();
        let build = async || client::multiplexed(clients.config.clone(), &clients.identity).ok()?;
        let is_one_of_many = (self.side == Side::Remote || watch.kind == Kind::Secret)
            && !watch.namespace.is_empty()
            && self.within().is_empty();
        if is_one_of_many && let Some((client, multiplexer)) = clients.shared.get_or_init(build).await {
            return (client.clone(), Some(multiplexer.clone()));
        }
        (clients.work.clone(), None)
    }

    /// Sends one request, once. Also returns the server's date.
    pub async fn send(
        &self,
        mut request: Request,
        lane: Lane,
        timeout: Duration,
    ) -> (Outcome, Option<Timestamp>) {
        let clients = self.clients();
        let pulse = (lane == Lane::Pulse).then(|| self.pulse_free.try_lock().ok());
        let client = match &pulse {
            None => &clients.work,
            Some(Some(_)) => &clients.pulse,
            Some(None) => &clients.spare,
        };
        let sent = std::time::Instant::now();
        let result = rest::within(timeout, async {
            match &request.verb {
                Verb::List(query) if request.kind == Kind::All => {
                    Ok((Box::pin(inventory::gather(client, &request, query)).await?, None))
                }
                Verb::List(query) => list::whole(client, &request, query).await,
                // It only adds a detail, and its kubelet may be out of reach.
                Verb::Log => rest::within(PATIENCE / 10, rest::exchange(client, &mut request)).await,
                _ => rest::exchange(client, &mut request).await,
            }
        })
        .await;
        crate::metrics::count(&request, result.as_ref().err(), sent.elapsed());
        if matches!(result, Err(Failure::Unauthorized)) {
            self.rejected.store(true, Ordering::Relaxed);
        }
        match result {
            Ok((object, date)) => (Ok(Arc::new(object)), date),
            Err(failure) => (Err(failure), None),
        }
    }

    /// [`Connection::send`] for a command that a person is waiting for.
    pub async fn ask(&self, request: &Request) -> Outcome {
        self.send(request.clone(), Lane::Work, PATIENCE).await.0
    }

    pub async fn get(&self, kind: Kind, key: &Key) -> Outcome {
        self.ask(&Request::get(self.side, kind, key)).await
    }

    pub async fn list(&self, kind: Kind, namespace: &str, query: Query) -> Outcome {
        self.ask(&Request::list(self.side, kind, namespace, query)).await
    }

    /// The server's time, and that of this machine at about the same moment.
    pub async fn clocks(&self) -> Result<(Timestamp, Timestamp), Failure> {
        let (outcome, date) = self.send(self.identify(), Lane::Work, PATIENCE / 3).await;
        let own = Timestamp(0) + std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        outcome.map(|_| (date.unwrap_or(own), own))
    }

    /// Asks the agent of a virtual node, by way of this API server. `path` must be fit for a URL.
    pub async fn ask_agent(&self, node: &str, path: &str) -> Result<Value, Failure> {
        // Several Nodes may have one port.
        let node = rest::escape(node).to_string();
        self.document(&format!("/api/v1/nodes/{node}/proxy/holdfast/{path}?node={node}")).await
    }

    pub async fn document(&self, path: &str) -> Result<Value, Failure> {
        rest::within(Duration::from_secs(15), rest::document(&self.work(), path, rest::JSON)).await
    }

    /// Replaces the clients, and so every connection. On an error the old ones stay.
    pub(crate) async fn rebuild(&self) -> Result<()> {
        let old = self.clients();
        let credentials = old.credentials.clone();
        let new = spawn_blocking(|| Clients::build(credentials)).await??;
        ensure!(
            new.config.cluster_url == old.config.cluster_url,
            "{} now names another server; restart holdfast to use it",
            self.origin()
        );
        *lock(&self.clients) = Arc::new(new);
        Ok(())
    }

    /// Leaves the work connections behind, even if the credentials cannot be read just now.
    pub(crate) async fn reconnect(&self) {
        let old = self.clients();
        let model = old.clone();
        if let Ok(Ok(new)) = spawn_blocking(move || model.reconnected()).await {
            let mut clients = lock(&self.clients);
            if Arc::ptr_eq(&clients, &old) {
                *clients = Arc::new(new);
            }
        }
    }

    /// Takes up credentials that were rotated on disk, or that a plugin must issue again.
    pub(crate) async fn follow_rotation(self: Arc<Self>) {
        let mut complaint = String::new();
        loop {
            tokio::time::sleep(ROTATION_CHECK).await;
            let clients = self.clients();
            let rotated = clients.credentials.stamp(&clients.config) != clients.stamp;
            if !rotated && !self.rejected.swap(false, Ordering::Relaxed) {
                continue;
            }
            match self.rebuild().await.map_err(|error| format!("{error:#}")) {
                Ok(()) if rotated => tracing::info!("using the new credentials in {}", self.origin()),
                Err(error) if error != complaint => {
                    tracing::warn!("keeping the earlier credentials: {error}");
                    complaint = error;
                }
                _ => {}
            }
        }
    }
}
