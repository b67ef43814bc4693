//! The end at home. It takes links and opens streams on them, and never dials anything.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use holdfast_net::{Link, Refusal, tcp};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{API_SERVER, End, PATIENCE, RELAYS, is_spare};
use crate::network::greeting::{accept, take_links};
use crate::server::Lobby;

/// On each of the two ports that anybody at home can reach. Both fit into the budget of streams, and of open files.
pub(super) const MOST_CALLERS: usize = if cfg!(test) { 8 } else { 3000 };
/// Each has buffers of its own.
const MOST_LINKS: usize = 64;
const LONG_ABSENCE: Duration = Duration::from_secs(10);

pub struct Ports {
    pub links: TcpListener,
    pub api_server: TcpListener,
    pub relays: TcpListener,
    pub monitor: Option<TcpListener>,
}

/// Runs until `stop` has resolved and its connections have ended.
pub async fn run(end: Arc<End>, ports: Ports, stop: impl Future<Output = ()>) -> Result<()> {
    let (mut tasks, greeter) = (JoinSet::new(), end.clone());
    tasks.spawn(take_links(ports.links, PATIENCE, move |socket| greet(greeter.clone(), socket)));
    tasks.spawn(pass_on(end.clone(), ports.api_server, API_SERVER));
    tasks.spawn(pass_on(end.clone(), ports.relays, RELAYS));
    tasks.spawn(tell_of_absence(end.clone()));
    end.run(tasks, ports.monitor, stop).await
}

async fn greet(end: Arc<End>, socket: TcpStream) -> Result<()> {
    // The Service leads to it for as long as its pod exists, and the dialler is to try another.
    if end.links.now().draining {
        return Ok(());
    }
    let (link, mut arrivals) = Link::accept(socket, &end.identity(0)?, &end.name, end.budget.clone()).await?;
    let hello = link.name().clone();
    if is_spare(&hello, &end.name) {
        return Ok(());
    }
    anyhow::ensure!(end.links.now().all.len() < MOST_LINKS, "this dock has {MOST_LINKS} links already");
    end.add(hello.split(' ').next().unwrap_or_default(), link);
    tokio::spawn(async move {
        while let Some((stream, _)) = arrivals.recv().await {
            stream.refuse(Refusal::Denied("nothing is reached through a dock".into()));
        }
    });
    Ok(())
}

async fn pass_on(end: Arc<End>, listener: TcpListener, header: &'static [u8]) {
    // A dock cannot see whether a caller has shown a credential, so all stay in the lobby.
    let lobby = Lobby::new(MOST_CALLERS);
    loop {
        let ((socket, caller), end) = (accept(&listener).await, end.clone());
        let seat = lobby.enter(caller.ip());
        let carry = async move {
            match end.links.pick(|_| true).await.map(|one| one.link.open(header)) {
                Some(Ok(stream)) => tcp::carry(socket, &stream).await,
                _ => tcp::reset(socket),
            }
        };
        tokio::spawn(async move { seat.hold(carry).await });
    }
}

/// `holdfast peer` shows this to home's owner, who may have no other sign.
async fn tell_of_absence(end: Arc<End>) {
    let linked = || end.links.until(|table| (!table.peers().is_empty()).then_some(()));
    loop {
        if timeout(LONG_ABSENCE, linked()).await.is_err() {
            tracing::warn!("no dialler has a link with this dock; see the diallers' log on the remote");
            linked().await;
        }
        end.links.until(|table| table.peers().is_empty().then_some(())).await;
    }
}
