//! What the ends that gateways dial have in common: they take links, and hear of home on them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_core::network::report::Path;
use holdfast_core::network::{FarEnd, News, Opening};
use holdfast_net::{Health, Identity, Link, LinkError, Stream, tcp};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::end::{End, serve};
use super::header::Header;
use super::keys::Latest;
use super::links::Linked;
use crate::server::Lobby;

/// Of callers that have yet to show a key.
const MOST_STRANGERS: usize = 256;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Each has buffers of its own. A gateway makes up to two.
const MOST_LINKS: usize = 4096;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(200);
const LARGEST_LINE: usize = 32 << 20;

pub trait Shell: Send + Sync + 'static {
    type Core: FarEnd + 'static;

    fn end(&self) -> &End<Self::Core>;

    /// A gateway has opened this stream.
    fn arrived(self: Arc<Self>, stream: Stream, _: Opening) -> impl Future<Output = ()> + Send {
        async move { stream.refuse(super::end::unknown()) }
    }
}

/// Who an end is on its links.
#[derive(Clone)]
pub struct Credentials {
    pub name: Arc<str>,
    pub identity: Latest<Identity>,
}

pub fn start(tasks: &mut JoinSet<()>, shell: &Arc<impl Shell>, listener: TcpListener, own: Credentials) {
    tasks.spawn(listen(shell.clone(), listener, own));
    tasks.spawn(tell_of_links(shell.clone()));
    tasks.spawn(follow_catalogue(shell.clone()));
}

async fn listen(shell: Arc<impl Shell>, listener: TcpListener, own: Credentials) {
    let (lobby, mut greetings, mut complained) =
        (Lobby::new(MOST_STRANGERS), JoinSet::new(), None::<Instant>);
    loop {
        tokio::select! {
            (socket, caller) = accept(&listener) => {
                let (greeting, seat) = (greet(shell.clone(), socket, own.clone()), lobby.enter(caller.ip()));
                greetings.spawn(async move { Some((caller, seat.hold(timeout(HANDSHAKE, greeting)).await?)) });
            }
            Some(greeted) = greetings.join_next() => {
                if let Ok(Some((caller, Ok(Err(error))))) = greeted
                    && complained.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL)
                {
                    tracing::warn!("no link with {}: {error:#}", caller.ip());
                    complained = Some(Instant::now());
                }
            }
        }
    }
}

async fn greet(shell: Arc<impl Shell>, socket: TcpStream, own: Credentials) -> Result<()> {
    tcp::tune(&socket);
    let (end, identity) = (shell.end(), super::present(&own.identity).await);
    let (link, arrivals) = match Link::accept(socket, &identity, &own.name, end.budget.clone()).await {
        // A load balancer's probe.
        Err(LinkError::Closed | LinkError::Io(_)) => return Ok(()),
        accepted => accepted?,
    };
    let (path, host) = Path::and_host(link.name()).context("it does not name its host")?;
    ensure!(end.links.now().all.len() < MOST_LINKS, "this end has {MOST_LINKS} links already");
    end.links.add(Linked { peer: host.into(), path, link: link.clone() });
    let hearer = shell.clone();
    tokio::spawn(async move { read(hearer.end(), &link, Opening::Residents).await });
    tokio::spawn(serve(arrivals, move |stream, opening| shell.clone().arrived(stream, opening)));
    Ok(())
}

async fn tell_of_links(shell: Arc<impl Shell>) {
    let mut table = shell.end().links.watch();
    while table.changed().await.is_ok() {
        let hosts = table.borrow_and_update().peers();
        shell.end().ask(|core, _| core.linked(hosts)).await;
    }
}

/// From one gateway at a time.
async fn follow_catalogue(shell: Arc<impl Shell>) {
    let (end, mut complaint) = (shell.end(), String::new());
    loop {
        // Not the best link but any, since the gateway behind the best may be the one that cannot see home.
        let any = end.links.until(|table| {
            let usable = table.all.iter().filter(|one| one.is_usable());
            usable.min_by_key(|one| (one.link.health(), fastrand::u32(..))).cloned()
        });
        let source = any.await;
        let outdone = end.links.until(|table| {
            let has_live = || table.all.iter().any(|one| one.link.health() == Health::Live);
            (!source.is_usable() || (source.link.health() != Health::Live && has_live())).then_some(())
        });
        tokio::select! {
            heard = read(end, &source.link, Opening::Catalogue) => {
                if let Some(why) = heard.err().map(|why| why.to_string()).filter(|why| *why != complaint) {
                    tracing::warn!("cannot read the catalogue of the gateway on {}: {why:?}", source.peer);
                    complaint = why;
                }
            }
            () = outdone => {}
        }
        end.ask(|core, _| core.catalogue_ended()).await;
        sleep(RETRY).await;
    }
}

async fn read<C: FarEnd + 'static>(end: &End<C>, link: &Link, wanted: Opening) -> Result<()> {
    let (stream, mut partial) = (link.open(&Header::Opening(wanted).bytes())?, Vec::new());
    while let Ok(Some(piece)) = stream.receive().await {
        let mut news = Vec::<News>::new();
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            partial.extend_from_slice(part);
            ensure!(partial.len() <= LARGEST_LINE, "a Service is larger than 32 MiB");
            if part.ends_with(b"\n") {
                news.push(serde_json::from_slice(&std::mem::take(&mut partial))?);
            }
        }
        end.ask(|core, _| news.into_iter().for_each(|news| core.hear(news))).await;
    }
    Ok(())
}

/// It fails only for want of files or memory, which passes.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}
