//! The way to a remote that cannot be dialled. Its [`dialler`]s keep a link to each [`dock`] at home, and a dock
//! passes connections from its own two ports over those links. What they carry has TLS of its own, end to end.

pub mod dialler;
pub mod dock;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use holdfast_core::naming::how_to_peer;
use holdfast_core::network::report;
use holdfast_net::{Budget, Health, Identity, Link};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::links::{CROSSING, Linked, Links, Table};
use crate::server;
use crate::server::{Body, Peer, Port, probe, reply};

/// The headers of the only two streams that a dialler takes.
const API_SERVER: &[u8] = b"api-server";
const RELAYS: &[u8] = b"relays";
const MOST_STREAMS: usize = 8192;
/// What the windows of fast streams may grow by, together.
const WINDOWS: usize = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(6);

/// What a dock and a dialler have in common.
pub struct End {
    name: String,
    keys: PathBuf,
    links: Arc<Links>,
    budget: Arc<Budget>,
}

impl End {
    /// `name` tells it from the others of its kind. `keys` is a folder, which is read for each new link.
    pub fn new(name: String, keys: PathBuf) -> Arc<Self> {
        Arc::new(Self { name, keys, links: Arc::default(), budget: Budget::new(MOST_STREAMS, WINDOWS) })
    }

    /// Both ends hold the same key. A dialler has several during a rotation, and tries each in its `turn`.
    fn identity(&self, turn: usize) -> Result<Identity> {
        let read = || {
            let mut files: Vec<_> = fs::read_dir(&self.keys)?.flatten().map(|file| file.path()).collect();
            files.retain(|file| file.extension().is_some_and(|ending| ending == "pem"));
            files.sort();
            ensure!(!files.is_empty(), "it has none");
            read_key(&files[turn % files.len()])
        };
        read().with_context(|| {
            format!("cannot read a key in {}; run {}", self.keys.display(), how_to_peer("NODE"))
        })
    }

    fn add(&self, peer: &str, link: Link) {
        self.links.add(Linked { link, peer: peer.into(), path: report::Path::Direct });
    }

    /// Runs until `stop` has resolved and the last connection has ended.
    async fn run(
        self: Arc<Self>,
        mut tasks: JoinSet<()>,
        monitor: Option<TcpListener>,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        if let Some(listener) = monitor {
            tasks.spawn(server::serve(self.clone(), listener, None));
        }
        let drained = async {
            stop.await;
            self.links.drain();
            sleep(CROSSING).await;
            let all = self.links.now().all.clone();
            join_all(all.iter().map(|one| one.link.idle())).await;
        };
        let outcome = tokio::select! {
            outcome = super::supervise(&mut tasks) => outcome,
            () = drained => Ok(()),
        };
        self.links.close().await;
        outcome
    }
}

fn read_key(file: &Path) -> Result<Identity> {
    let pem = fs::read(file)?;
    // The parser's own error could quote the key.
    let parts = PrivateKeyDer::from_pem_slice(&pem).ok().zip(CertificateDer::from_pem_slice(&pem).ok());
    let (key, certificate) = parts.context("it is malformed")?;
    Ok(Identity::new(key, certificate.clone(), &[certificate]))
}

fn live(table: &Table) -> Vec<Arc<str>> {
    table.all.iter().filter(|one| one.link.health() == Health::Live).map(|one| one.peer.clone()).collect()
}

/// A dialler's hello is its name, and then those of the docks that it has a link with. So both ends know a link that
/// is one too many, and drop it before it carries anything.
fn is_spare(hello: &str, dock: &str) -> bool {
    hello.split(' ').skip(1).any(|linked| linked == dock)
}

impl Port for End {
    async fn respond(&self, request: Request<Incoming>, _: Arc<Peer>) -> Response<Body> {
        let table = self.links.now();
        let usable = table.all.iter().filter(|one| one.is_usable()).count();
        match request.uri().path() {
            "/metrics" => {
                let name = "holdfast_dock_links";
                let help = "The links between docks and diallers that carry traffic.";
                let page = format!("# HELP {name} {help}\n# TYPE {name} gauge\n{name} {usable}\n");
                reply(StatusCode::OK, "text/plain; version=0.0.4", page)
            }
            path => probe(path, (usable == 0 || table.draining).then_some("it has no link, or is draining")),
        }
    }
}
