//! What the ends that gateways dial have in common: they take links, and hear of home on them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::network::report::Path;
use holdfast_core::network::{FarEnd, News, Opening};
use holdfast_net::{Health, Identity, Link, Stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::end::{End, serve};
use super::greeting::take_links;
use super::header::Header;
use super::keys::Latest;
use super::links::Linked;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// Each has buffers of its own. A gateway makes up to two.
const MOST_LINKS: usize = 4096;
const RETRY: Duration = Duration::from_millis(200);
const LARGEST_LINE: usize = 32 << 20;

/// Who an end is on its links.
#[derive(Clone)]
pub struct Credentials {
    pub name: Arc<str>,
    pub identity: Latest<Identity>,
}

/// `arrived` serves each stream that a gateway opens.
pub fn start<F: Future<Output = ()> + Send + 'static>(
    tasks: &mut JoinSet<()>,
    end: &Arc<End<impl FarEnd + 'static>>,
    listener: TcpListener,
    own: Credentials,
    arrived: impl Fn(Stream, Opening) -> F + Clone + Send + 'static,
) {
    let greeter = end.clone();
    let greet = move |socket| greet(greeter.clone(), socket, own.clone(), arrived.clone());
    tasks.spawn(take_links(listener, HANDSHAKE, greet));
    tasks.spawn(tell_of_links(end.clone()));
    tasks.spawn(follow_catalogue(end.clone()));
}

/// For an end that only brings calls home.
#[cfg(target_os = "linux")]
pub async fn refuse(stream: Stream, _: Opening) {
    stream.refuse(super::end::unknown())
}

async fn greet<F: Future<Output = ()> + Send + 'static>(
    end: Arc<End<impl FarEnd + 'static>>,
    socket: TcpStream,
    own: Credentials,
    arrived: impl Fn(Stream, Opening) -> F + Send + 'static,
) -> Result<()> {
    let identity = super::present(&own.identity).await;
    let (link, arrivals) = Link::accept(socket, &identity, &own.name, end.budget.clone()).await?;
    let (path, host) = Path::and_host(link.name()).context("it does not name its host")?;
    ensure!(end.links.now().all.len() < MOST_LINKS, "this end has {MOST_LINKS} links already");
    end.links.add(Linked { peer: host.into(), path, link: link.clone() });
    tokio::spawn(async move { read(&end, &link, Opening::Residents).await });
    tokio::spawn(serve(arrivals, arrived));
    Ok(())
}

async fn tell_of_links(end: Arc<End<impl FarEnd + 'static>>) {
    let mut table = end.links.watch();
    while table.changed().await.is_ok() {
        let hosts = table.borrow_and_update().peers();
        end.ask(|core, _| core.linked(hosts)).await;
    }
}

/// From one gateway at a time.
async fn follow_catalogue(end: Arc<End<impl FarEnd + 'static>>) {
    let mut complaint = String::new();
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
            heard = read(&end, &source.link, Opening::Catalogue) => {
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
