//! The twin's program, which is this one again.

use std::net::Ipv4Addr;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

pub const ECHO_PORT: u16 = 7000;
/// It sends for as long as the caller reads.
pub const SOURCE_PORT: u16 = 7001;
pub const REQUEST_BYTES: usize = 1000;

pub async fn serve() -> Result<()> {
    allow_open_files()?;
    let source = TcpListener::bind((Ipv4Addr::UNSPECIFIED, SOURCE_PORT)).await?;
    let echo = TcpListener::bind((Ipv4Addr::UNSPECIFIED, ECHO_PORT)).await?;
    loop {
        tokio::select! {
            accepted = source.accept() => tokio::spawn(pour(accepted?.0)),
            accepted = echo.accept() => tokio::spawn(answer(accepted?.0)),
        };
    }
}

pub fn allow_open_files() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

async fn pour(mut stream: TcpStream) -> std::io::Result<()> {
    let bytes = vec![1; 128 << 10];
    loop {
        stream.write_all(&bytes).await?;
    }
}

async fn answer(mut stream: TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut request = [0; REQUEST_BYTES];
    loop {
        stream.read_exact(&mut request).await?;
        stream.write_all(&request).await?;
    }
}
