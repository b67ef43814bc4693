//! The HTTP clients for one cluster, rebuilt when their connections or credentials go bad.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use holdfast_core::api::{Failure, Outcome, Request, Side, Verb};
use holdfast_core::io::Lane;
use holdfast_core::time::Timestamp;
use http::HeaderValue;
use http::header::{CONNECTION, USER_AGENT};
use kube::Client;
use serde_json::Value;
use tokio::task::spawn_blocking;

use crate::kubeconfig::Credentials;
use crate::rest;

const ROTATION_CHECK: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Clients {
    credentials: Credentials,
    config: kube::Config,
    stamp: u64,
    work: Client,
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
        let mut closing = config.clone();
        closing.headers.push((CONNECTION, HeaderValue::from_static("close")));
        let client = |config: &kube::Config| {
            Client::try_from(config.clone()).map_err(|error| {
                let why = match error {
                    // A plugin's output may hold a token.
                    kube::Error::Auth(_) if config.auth_info.exec.is_some() => {
                        "its credential plugin failed".into()
                    }
                    error => error.to_string(),
                };
                anyhow!(
                    "cannot use {} for the {} cluster: {why}; correct the user's entry",
                    credentials.origin(),
                    credentials.side
                )
            })
        };
        let (work, pulse, spare) = (client(&config)?, client(&config)?, client(&closing)?);
        Ok(Self { stamp: credentials.stamp(&config), credentials, config, work, pulse, spare })
    }
}

pub struct Connection {
    pub side: Side,
    clients: Mutex<Arc<Clients>>,
    pulse_free: tokio::sync::Mutex<()>,
    rejected: AtomicBool,
}

impl Connection {
    /// Reads the credentials. It does not contact the cluster.
    pub async fn open(credentials: Credentials) -> Result<Arc<Self>> {
        let side = credentials.side;
        let clients = Mutex::new(Arc::new(spawn_blocking(|| Clients::build(credentials)).await??));
        Ok(Arc::new(Self { side, clients, pulse_free: Default::default(), rejected: AtomicBool::new(false) }))
    }

    fn clients(&self) -> Arc<Clients> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn origin(&self) -> String {
        self.clients().credentials.origin()
    }

    /// The API server's host and port.
    pub fn server(&self) -> (String, u16) {
        let url = &self.clients().config.cluster_url;
        (url.host().unwrap_or("").trim_matches(['[', ']']).into(), url.port_u16().unwrap_or(443))
    }

    pub(crate) fn work(&self) -> Client {
        self.clients().work.clone()
    }

    /// Sends one request, once. Also returns the server's date.
    pub async fn send(
        &self,
        request: &Request,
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
        let result = rest::within(timeout, async {
            match &request.verb {
                Verb::List(query) => rest::list_whole(client, request, query).await,
                _ => rest::exchange(client, request).await,
            }
        })
        .await;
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
        self.send(request, Lane::Work, Duration::from_secs(30)).await.0
    }

    pub(crate) async fn document(&self, path: &str) -> Result<Value, Failure> {
        rest::within(Duration::from_secs(15), rest::document(&self.work(), path)).await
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
        *self.clients.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(new);
        Ok(())
    }

    /// Leaves the work connections behind, even if the credentials cannot be read just now.
    pub(crate) async fn reconnect(&self) {
        let old = self.clients();
        let config = old.config.clone();
        if let Ok(Ok(work)) = spawn_blocking(|| Client::try_from(config)).await {
            let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
            if Arc::ptr_eq(&clients, &old) {
                *clients = Arc::new(Clients { work, ..Clients::clone(&old) });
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
