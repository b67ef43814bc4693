//! The source's end.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::ops::moving::passes::{Contents, PORT};
use nix::unistd::{Gid, getegid, geteuid, getgroups};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::{BUFFER, RSYNC, identity, owns_top, volumes, walk};

/// While it runs, a disk may be tied to its node.
const IDLE: Duration = Duration::from_secs(600);
const GREETING: Duration = Duration::from_secs(20);
const LONGEST_LINE: u64 = 16 << 10;
const MOST_CLIENTS: usize = 16;

/// Returns once nobody has called for a while.
pub async fn serve() -> Result<()> {
    let (tls, mut clients) = (identity()?.acceptor()?, JoinSet::new());
    let listener = match TcpListener::bind(("::", PORT)).await {
        Ok(listener) => listener,
        Err(_) => TcpListener::bind(("0.0.0.0", PORT)).await?,
    };
    loop {
        tokio::select! {
            accepted = listener.accept(), if clients.len() < MOST_CLIENTS => drop(clients.spawn(answer(tls.clone(), accepted?.0))),
            Some(ended) = clients.join_next() => drop(ended?.inspect_err(|error| tracing::warn!("{error:#}"))),
            () = sleep(IDLE), if clients.is_empty() => return Ok(()),
        }
    }
}

async fn answer(tls: TlsAcceptor, socket: TcpStream) -> Result<()> {
    holdfast_net::tcp::tune(&socket);
    let (from, mut to) = tokio::io::split(timeout(GREETING, tls.accept(socket)).await??);
    let (mut from, mut line) = (BufReader::with_capacity(BUFFER, from), String::new());
    timeout(GREETING, (&mut from).take(LONGEST_LINE).read_line(&mut line)).await??;
    let arguments: Vec<String> = serde_json::from_str(&line)?;
    if arguments.is_empty() {
        let all = spawn_blocking(|| volumes().map(|volume| measure(&volume)).collect::<Vec<_>>()).await?;
        to.write_all(&serde_json::to_vec(&all)?).await?;
        return Ok(to.shutdown().await?);
    }
    ensure!(arguments.starts_with(&["--server".into(), "--sender".into()]), "it only sends");
    let mut rsync = Command::new(RSYNC)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (mut input, output) = rsync.stdin.take().zip(rsync.stdout.take()).context("rsync has no pipes")?;
    let mut output = BufReader::with_capacity(BUFFER, output);
    tokio::select! {
        sent = tokio::io::copy_buf(&mut output, &mut to) => sent?,
        heard = tokio::io::copy_buf(&mut from, &mut input) => heard?,
    };
    Ok(to.shutdown().await?)
}

fn measure(volume: &str) -> Contents {
    let (mut contents, mut linked) = (Contents::default(), HashSet::new());
    let (user, mut groups) = (geteuid(), getgroups().unwrap_or_default());
    groups.push(getegid());
    contents.owns_top = owns_top(volume);
    for found in walk(volume) {
        let Ok((entry, file)) =
            found.map_err(|why| contents.foreign = Some(format!("the copy cannot read its source: {why}")))
        else {
            continue;
        };
        if !file.is_dir() && file.nlink() > 1 && !linked.insert(file.ino()) {
            continue;
        }
        contents.bytes += file.blocks() * 512;
        contents.has_holes |= file.is_file() && file.len().saturating_sub(file.blocks() * 512) > 64 << 10;
        let is_own =
            user.is_root() || (file.uid() == user.as_raw() && groups.contains(&Gid::from_raw(file.gid())));
        if !is_own && contents.foreign.is_none() {
            let path = entry.path().strip_prefix(volume).unwrap_or(entry.path());
            contents.foreign = Some(format!(
                "{path:?} belongs to {}:{}, and the copy runs as {user}",
                file.uid(),
                file.gid()
            ));
        }
    }
    contents
}
