//! The calling end. It blocks, so that no runtime adds to the times, and runs in the calling pod's network namespace.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::server::{ECHO_PORT, REQUEST_BYTES, SOURCE_PORT};
use crate::load::PATIENCE;
use crate::numbers::median;
use crate::usage::millis;

fn connect(to: IpAddr, port: u16) -> Result<TcpStream> {
    let to = SocketAddr::new(to, port);
    let stream = TcpStream::connect_timeout(&to, PATIENCE).with_context(|| format!("connecting to {to}"))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

pub fn ask(stream: &mut TcpStream) -> Result<()> {
    let mut request = [1; REQUEST_BYTES];
    stream.write_all(&request)?;
    stream.read_exact(&mut request).context("reading an answer")
}

/// A new connection, once its first request is answered.
pub fn call(to: IpAddr) -> Result<TcpStream> {
    let mut stream = connect(to, ECHO_PORT)?;
    ask(&mut stream).map(|()| stream)
}

pub fn crowd(to: IpAddr, count: usize) -> Result<Vec<TcpStream>> {
    (0..count).map(|open| call(to).with_context(|| format!("with {open} connections open"))).collect()
}

/// Megabytes a second over `time`, after half as long again for the windows to open.
pub fn download(to: IpAddr, time: Duration) -> Result<f64> {
    let (mut stream, mut buffer) = (connect(to, SOURCE_PORT)?, vec![0; 128 << 10]);
    let mut rate = |time| {
        let (started, mut bytes) = (Instant::now(), 0);
        while started.elapsed() < time {
            stream.read_exact(&mut buffer).context("reading the stream")?;
            bytes += buffer.len();
        }
        Ok(bytes as f64 / 1e6 / started.elapsed().as_secs_f64())
    };
    rate(time / 2).and_then(|_| rate(time))
}

/// The median milliseconds of a request on an open connection.
pub fn request(to: IpAddr, count: usize) -> Result<f64> {
    let mut stream = call(to)?;
    timed(count, || ask(&mut stream))
}

/// The median milliseconds from `connect` to the first answer.
pub fn first_request(to: IpAddr, count: usize) -> Result<f64> {
    timed(count, || call(to).map(drop))
}

fn timed(count: usize, mut action: impl FnMut() -> Result<()>) -> Result<f64> {
    let once = |_| {
        let started = Instant::now();
        action().map(|()| millis(started.elapsed()))
    };
    Ok(median(&(0..count).map(once).collect::<Result<Vec<_>>>()?))
}
