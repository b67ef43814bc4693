//! A gateway's shell. It captures the range on its node, and dials the relays.

mod dial;
mod forward;
mod homeward;
pub mod machines;
mod monitor;
mod roster;
mod self_test;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use holdfast_core::network::report::Path;
use holdfast_core::network::{Beyond, Gateway};
pub use holdfast_net::capture::Settings as CaptureSettings;
use holdfast_net::capture::{Arrival, Capture};
use roster::Roster;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::end::End;
use super::keys::{Access, Latest};
use super::links::Links;
use super::{captured, keys};
use crate::{Connection, server};

pub struct Settings {
    pub capture: CaptureSettings,
    /// The real node that it runs on.
    pub host: String,
    /// Its own.
    pub namespace: String,
    /// A host and port that lead to the relays.
    pub direct: Option<Arc<str>>,
    /// Whether the remote's capturing gateways may bring calls to any pod.
    pub bare_addresses: bool,
}

struct Shell {
    settings: Settings,
    end: Arc<End<Gateway>>,
    /// The links to those. They only bring calls home, so they are no path for the Node.
    capturers: Arc<Links>,
    capture: Capture,
    /// Set once new connections come to this gateway.
    listening: OnceLock<()>,
    access: Latest<Access>,
    roster: watch::Sender<Roster>,
    /// Why the last dial of a relay, or of the direct address, failed.
    failures: Mutex<BTreeMap<(Path, Arc<str>), String>>,
    testing: tokio::sync::Mutex<()>,
}

impl Shell {
    async fn access(&self) -> Arc<Access> {
        super::present(&self.access).await
    }

    async fn take(self: &Arc<Self>) -> Result<()> {
        // Until it can serve them, they are better left to the gateway that it replaces.
        let _ = self.end.progress.clone().wait_for(|progress| progress.ready).await;
        self.end.links.until(|table| table.best(|_| true)).await;
        let (mut arrivals, range) = (self.capture.listen().await?, self.settings.capture.range);
        self.listening.get_or_init(|| tracing::info!("taking connections to {range}"));
        loop {
            let arrival = arrivals.next().await.context("cannot take connections any more")?;
            let ((protocol, from, to), shell) = (captured::ends(&arrival), self.clone());
            let judge = move |core: &mut Gateway, now| core.outbound(now, protocol, from.ip(), to);
            match arrival {
                Arrival::Tcp(attempt) if to == self_test::own_address(range) => {
                    tokio::spawn(async { drop(attempt.accept().await) })
                }
                arrival => tokio::spawn(async move { shell.end.take(arrival, judge).await }),
            };
        }
    }
}

/// Runs until `stop` has resolved and its connections have ended.
pub async fn run(
    settings: Settings,
    home: Arc<Connection>,
    monitor: Option<TcpListener>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let CaptureSettings { node, range, .. } = &settings.capture;
    let capture = Capture::open(settings.capture.clone()).await;
    let capture = capture.with_context(|| format!("cannot take the range {range} on this node"))?;
    let core =
        Gateway::new(node, &settings.host, Beyond::Cluster { range: *range, bare: settings.bare_addresses });
    let (end, mut tasks) = End::start(core, Gateway::is_ready, Gateway::edition, Some(home.clone()));
    let shell = Arc::new(Shell {
        capture,
        access: keys::of_gateway(home, &settings.namespace, node),
        settings,
        end,
        capturers: Arc::default(),
        listening: OnceLock::new(),
        roster: watch::Sender::default(),
        failures: Mutex::default(),
        testing: Default::default(),
    });
    tasks.spawn(roster::follow(shell.clone()));
    tasks.spawn(dial::through_api_server(shell.clone()));
    if let Some(address) = shell.settings.direct.clone() {
        tasks.spawn(dial::directly(shell.clone(), address));
    }
    if let Some(listener) = monitor {
        tasks.spawn(server::serve(shell.clone(), listener, None));
    }
    // It goes on taking connections while it drains, until a newer gateway takes them.
    let outcome = tokio::select! {
        outcome = shell.take() => outcome,
        outcome = super::supervise(&mut tasks) => outcome,
        () = shell.end.drained(async { stop.await; shell.capturers.drain() }) => Ok(()),
    };
    tokio::join!(shell.end.links.close(), shell.capturers.close());
    shell.capture.close().await;
    outcome
}
