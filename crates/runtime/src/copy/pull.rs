//! The target's end. The last line that it has printed is what `holdfast move` shows.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use holdfast_core::ops::moving::passes::{self, Contents, PORT, Pass, Verdict};
use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tokio_rustls::client::TlsStream;

use super::{BUFFER, RSYNC, identity, owns_top, volumes, walk};

const PAUSE: Duration = Duration::from_millis(500);
const DIALLING: Duration = Duration::from_secs(5);
const NEWS: Duration = Duration::from_secs(2);
const MOST_TRIES: u32 = 15;
const MOST_SAID: u64 = 1 << 20;

async fn dial(host: &str, arguments: &[String]) -> Result<TlsStream<TcpStream>> {
    let tls = identity()?.connector()?;
    let open = async {
        anyhow::Ok(tls.connect("source".try_into()?, holdfast_net::tcp::connect((host, PORT)).await?).await?)
    };
    let mut stream = timeout(DIALLING, open).await.context("no answer")??;
    stream.write_all((serde_json::to_string(arguments)? + "\n").as_bytes()).await?;
    Ok(stream)
}

/// rsync's remote shell. Its input and output are sockets.
pub async fn pipe(host: &str, command: &[String]) -> Result<()> {
    let socket = |end: std::os::fd::BorrowedFd| {
        let socket = std::os::unix::net::UnixStream::from(end.try_clone_to_owned()?);
        socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket))
    };
    let (input, mut output) = (socket(std::io::stdin().as_fd())?, socket(std::io::stdout().as_fd())?);
    let (from, mut to) = tokio::io::split(dial(host, command.get(1..).unwrap_or_default()).await?);
    let (mut input, mut from) =
        (BufReader::with_capacity(BUFFER, input), BufReader::with_capacity(BUFFER, from));
    // rsync waits for this process before it closes its end.
    tokio::select! {
        heard = tokio::io::copy_buf(&mut from, &mut output) => heard?,
        sent = tokio::io::copy_buf(&mut input, &mut to) => sent?,
    };
    Ok(())
}

async fn ask_contents(host: &str) -> Vec<Contents> {
    let ask = async || {
        let mut answer = Vec::new();
        dial(host, &[]).await?.take(MOST_SAID).read_to_end(&mut answer).await?;
        anyhow::Ok(serde_json::from_slice(&answer)?)
    };
    loop {
        match ask().await {
            Ok(all) => return all,
            Err(why) => {
                println!("it cannot reach the source yet ({why}); if that lasts, see `holdfast doctor`")
            }
        }
        sleep(PAUSE).await;
    }
}

/// Returns once the targets are on their disks and, if it `is_last`, known to equal the sources.
pub async fn pull(host: &str, is_last: bool, bandwidth: Option<u64>) -> Result<()> {
    let (mut rounds, count) = (Vec::new(), volumes().count());
    while passes::is_worth_another(&rounds) && (rounds.is_empty() || !is_last) {
        let (started, all) = (Instant::now(), ask_contents(host).await);
        anyhow::ensure!(all.len() == count, "the source has {} volumes, not {count}", all.len());
        for (volume, contents) in volumes().zip(&all) {
            let disk = statvfs(&*volume)?;
            let room = prepare(&volume)? + disk.blocks_available() as u64 * disk.fragment_size() as u64;
            contents.objection(room, owns_top(&volume)).map_or(Ok(()), |why| Err(anyhow::Error::msg(why)))?;
            let size = passes::size(contents.bytes);
            let doing = if is_last {
                format!("verifying {size}")
            } else {
                format!("round {} over {size}", rounds.len() + 1)
            };
            let run = |pass| {
                insist(pass, host, &volume, pass.arguments(contents, geteuid().is_root(), bandwidth), &doing)
            };
            run(if is_last { Pass::Exact } else { Pass::Live }).await?;
            flush(&volume)
                .with_context(|| format!("the new volume has failed to store the data of {volume}"))?;
            if is_last {
                run(Pass::Check).await?;
            }
        }
        rounds.push(started.elapsed());
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn flush(volume: &str) -> Result<()> {
    Ok(nix::unistd::syncfs(fs::File::open(volume)?)?)
}

#[cfg(not(target_os = "linux"))]
fn flush(_: &str) -> Result<()> {
    bail!("a copy runs only on Linux")
}

/// Makes it safe to change the files in place, and returns what they take. rsync links again what is still linked in the source.
fn prepare(volume: &str) -> Result<u64> {
    let (mut bytes, mut linked) = (0, HashSet::new());
    for (entry, file) in walk(volume).flatten() {
        if file.is_file() && file.nlink() > 1 && !linked.insert(file.ino()) {
            let folder = entry.path().parent().unwrap_or(entry.path());
            let _ = fs::set_permissions(folder, Permissions::from_mode(fs::metadata(folder)?.mode() | 0o200));
            fs::remove_file(entry.path())?;
            continue;
        }
        bytes += file.blocks() * 512;
        if file.is_file() && file.mode() & 0o200 == 0 {
            fs::set_permissions(entry.path(), Permissions::from_mode(file.mode() | 0o200))?;
        }
    }
    Ok(bytes)
}

async fn insist(pass: Pass, host: &str, volume: &str, arguments: Vec<String>, doing: &str) -> Result<()> {
    let mut tries = 0;
    println!("{doing}");
    loop {
        let mut rsync = Command::new(RSYNC);
        rsync.args(&arguments).arg(format!("--rsh={} copy pipe", std::env::current_exe()?.display()));
        rsync
            .args([format!("{host}:{volume}/"), format!("{volume}/")])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut rsync = rsync
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {RSYNC}; use holdfast's own image"))?;
        let (output, errors) = rsync.stdout.take().zip(rsync.stderr.take()).context("rsync has no pipes")?;
        let (output, errors) = tokio::try_join!(listen(output, doing), listen(errors, doing))?;
        match pass.judge(rsync.wait().await?.code(), &output, &errors, volume) {
            Verdict::Done => return Ok(()),
            Verdict::Again { why, is_link } if tries < MOST_TRIES => {
                println!("trying again after: {why}");
                // A cut is waited out for good. If the source answers at once, something else may have ended rsync.
                tries += if is_link { u32::from(dial(host, &[]).await.is_ok()) } else { 5 };
            }
            Verdict::Again { why, .. } | Verdict::Failed(why) => bail!(why),
        }
        sleep(PAUSE).await;
        if pass != Pass::Check {
            prepare(volume)?;
        }
    }
}

/// Prints the progress, and returns the start of all else.
async fn listen(stream: impl tokio::io::AsyncRead + Unpin, doing: &str) -> Result<String> {
    let (mut stream, mut said, mut told) = (BufReader::new(stream), String::new(), Instant::now());
    loop {
        let mut piece = Vec::new();
        if (&mut stream).take(MOST_SAID).read_until(b'\r', &mut piece).await? == 0 {
            return Ok(said);
        }
        let piece = String::from_utf8_lossy(&piece);
        match passes::progress(&piece) {
            Some(words) if told.elapsed() > NEWS => {
                println!("{doing}: {words}");
                told = Instant::now();
            }
            None if (said.len() as u64) < MOST_SAID => said += &piece,
            _ => {}
        }
    }
}
