//! Follows home's Services, from one gateway at a time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::network::{News, Opening};
use holdfast_net::{Health, Link};
use tokio::time::sleep;

use super::Shell;
use crate::network::end::Header;

const RETRY: Duration = Duration::from_millis(200);
const LARGEST_LINE: usize = 32 << 20;

pub async fn follow(shell: Arc<Shell>) {
    let (links, mut complaint) = (&shell.end.links, String::new());
    loop {
        // Not the best link but any, since the gateway behind the best may be the one that cannot see home.
        let any = links.until(|table| {
            let usable = table.all.iter().filter(|one| one.is_usable());
            usable.min_by_key(|one| (one.link.health(), fastrand::u32(..))).cloned()
        });
        let source = any.await;
        let outdone = links.until(|table| {
            let has_live = || table.all.iter().any(|one| one.link.health() == Health::Live);
            (!source.is_usable() || (source.link.health() != Health::Live && has_live())).then_some(())
        });
        tokio::select! {
            heard = listen(&shell, &source.link) => {
                if let Some(why) = heard.err().map(|why| why.to_string()).filter(|why| *why != complaint) {
                    tracing::warn!("cannot read the catalogue of the gateway on {}: {why:?}", source.peer);
                    complaint = why;
                }
            }
            () = outdone => {}
        }
        shell.end.ask(|core, _| core.catalogue_ended()).await;
        sleep(RETRY).await;
    }
}

async fn listen(shell: &Shell, link: &Link) -> Result<()> {
    let (stream, mut partial) = (link.open(&Header::Opening(Opening::Catalogue).bytes())?, Vec::new());
    while let Ok(Some(piece)) = stream.receive().await {
        let mut news = Vec::<News>::new();
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            partial.extend_from_slice(part);
            ensure!(partial.len() <= LARGEST_LINE, "a Service is larger than 32 MiB");
            if part.ends_with(b"\n") {
                news.push(serde_json::from_slice(&std::mem::take(&mut partial))?);
            }
        }
        shell.end.ask(|core, _| news.into_iter().for_each(|news| core.hear(news))).await;
    }
    Ok(())
}
