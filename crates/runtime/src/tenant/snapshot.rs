//! etcd's snapshots, in etcd's own format: its database, and then the SHA-256 of that.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use holdfast_core::api::{Json, Timestamp};
use holdfast_core::naming::tenants::{ETCD_PORT, RECEIVED, RESTORED};
use holdfast_core::ops::tenant::revision_after;
use http_body_util::BodyExt;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::bolt::Database;
use crate::client;

const SILENCE: Duration = Duration::from_secs(60);
const DIGEST: u64 = 32;

/// Asks etcd's JSON gateway, at the other end of `stream`.
pub async fn download(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    file: &mut File,
) -> Result<()> {
    let request =
        http::Request::post("/v3/maintenance/snapshot").header("host", "127.0.0.1").body("{}".into())?;
    let response = timeout(SILENCE, client::send_on(stream, request)).await??;
    ensure!(response.status().is_success(), "etcd answers {}", response.status());
    let (mut body, mut pending) = (response.into_body(), Vec::new());
    while let Some(frame) = timeout(SILENCE, body.frame()).await? {
        for piece in
            frame?.data_ref().into_iter().flat_map(|data| data.split_inclusive(|byte| *byte == b'\n'))
        {
            pending.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let chunk: Value = serde_json::from_slice(&std::mem::take(&mut pending))
                    .ok()
                    .context("etcd's answer is not JSON")?;
                ensure!(chunk["error"].is_null(), "etcd says: {}", chunk["error"]["message"]);
                file.write_all(&STANDARD.decode(chunk["result"]["blob"].text())?)?;
            }
        }
    }
    verify(file).map(drop)
}

/// Returns its length, and leaves it at its start.
pub fn verify(file: &mut File) -> Result<u64> {
    let (length, mut hasher, mut stated) = (file.metadata()?.len(), Sha256::new(), Vec::new());
    file.rewind()?;
    std::io::copy(&mut Read::take(&mut *file, length.saturating_sub(DIGEST)), &mut hasher)?;
    Read::take(&mut *file, DIGEST).read_to_end(&mut stated)?;
    ensure!(
        length > DIGEST && hasher.finalize()[..] == stated,
        "it is not a whole etcd snapshot: its checksum is wrong"
    );
    file.rewind()?;
    Ok(length)
}

/// Whether it holds a Node of this name. etcd stores keys as they are, each followed by the tag of the next field.
pub fn has_node(file: &mut File, name: &str) -> Result<bool> {
    let (key, mut window) = (format!("/registry/minions/{name}\x10").into_bytes(), Vec::new());
    let mut found = false;
    while !found && Read::take(&mut *file, 1 << 20).read_to_end(&mut window)? > 0 {
        found = window.windows(key.len()).any(|part| part == key);
        window.drain(..window.len().saturating_sub(key.len()));
    }
    file.rewind()?;
    Ok(found)
}

pub async fn upload(mut stream: impl AsyncRead + AsyncWrite + Unpin, file: &mut File) -> Result<()> {
    timeout(SILENCE, stream.write_u64(verify(file)?)).await??;
    let mut chunk = vec![0; 64 << 10];
    while let length @ 1.. = file.read(&mut chunk)? {
        timeout(SILENCE, stream.write_all(&chunk[..length])).await??;
    }
    timeout(SILENCE, stream.read_u8()).await?.map(drop).context("the pod did not take the snapshot")
}

/// Makes etcd go on from this snapshot at a revision that no watcher has seen, and refuse to watch from any earlier
/// one. Watchers then list again. `used` is the revision of the data that it replaces.
pub fn move_on(file: &mut File, used: u64, now: Timestamp) -> Result<()> {
    verify(file)?;
    let database = Database::open(file)?;
    let revision = revision_after(database.revision()?.max(used), now);
    database.compact_to(revision)?;
    let mut hasher = Sha256::new();
    std::io::copy(file, &mut hasher)?;
    Ok(file.write_all(&hasher.finalize())?)
}

/// The other end of [`upload`].
pub async fn take(mut stream: impl AsyncRead + AsyncWrite + Unpin, file: &mut File) -> Result<()> {
    let (mut left, mut chunk) = (timeout(SILENCE, stream.read_u64()).await??, vec![0; 64 << 10]);
    while left > 0 {
        let length = timeout(SILENCE, (&mut stream).take(left).read(&mut chunk)).await??;
        ensure!(length > 0, "the snapshot was cut short");
        file.write_all(&chunk[..length])?;
        left -= length as u64;
    }
    stream.write_u8(0).await?;
    // The pod's network goes on, but the sender must have its answer before this ends.
    let _ = timeout(SILENCE / 10, stream.read_u8()).await;
    Ok(())
}

/// Only a port-forward can reach it.
async fn caller() -> Result<tokio::net::TcpStream> {
    Ok(tokio::net::TcpListener::bind(("127.0.0.1", ETCD_PORT)).await?.accept().await?.0)
}

/// Sends one snapshot of a claim's.
pub async fn offer(dir: &Path, name: &str) -> Result<()> {
    let path = dir.join(name.trim_start_matches('/'));
    let Some(mut file) = File::open(&path).ok().filter(|_| path.is_file()) else {
        let folder = if path.is_dir() { &path } else { path.parent().unwrap_or(dir) };
        let names = std::fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into());
        anyhow::bail!("the claim has no file {name:?}; {}", choice(names.collect()));
    };
    upload(caller().await?, &mut file).await
}

/// Names the latest snapshots of a folder.
pub fn choice(mut names: Vec<String>) -> String {
    names.retain(|name| name.ends_with(".db"));
    names.sort_by_key(|name| std::cmp::Reverse(name.rsplit('.').nth(1).map(String::from)));
    names.truncate(10);
    if names.is_empty() {
        "there is no snapshot there".into()
    } else {
        format!("the latest there are {}", names.join(", "))
    }
}

pub async fn receive(dir: &Path, now: Timestamp) -> Result<()> {
    let _ = std::fs::remove_dir_all(dir.join(RESTORED));
    take(caller().await?, &mut File::create(dir.join(RECEIVED))?).await?;
    // The live data may be lost or damaged, which is why one restores.
    let live = File::open(dir.join("etcd/member/snap/db")).ok();
    let used = live.and_then(|live| Database::open(&live).and_then(|live| live.revision()).ok());
    let mut file = File::options().read(true).write(true).open(dir.join(RECEIVED))?;
    move_on(&mut file, used.unwrap_or(0), now)
        .map_err(|error| anyhow!("cannot bump the snapshot's revision: {error:#}"))
}

/// The live data stays as `previous` until the next restore.
pub(super) fn set_aside(dir: &Path) -> Result<()> {
    let (live, previous) = (dir.join("etcd"), dir.join("previous"));
    if live.exists() {
        let _ = std::fs::remove_dir_all(&previous);
        std::fs::rename(&live, previous)?;
    }
    Ok(())
}

/// Puts the restored data in place.
pub fn swap(dir: &Path) -> Result<()> {
    ensure!(dir.join(RESTORED).is_dir(), "nothing was restored");
    set_aside(dir)?;
    std::fs::rename(dir.join(RESTORED), dir.join("etcd"))?;
    std::fs::remove_file(dir.join(RECEIVED))?;
    Ok(File::open(dir)?.sync_all()?)
}
