//! Joins a TCP socket to a stream, so that each end sees what it would have seen directly.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use crate::Stream;
use crate::link::SMALL;
use crate::wire::LARGEST_DATA;

/// How long the bytes ahead of a reset may take to be passed on.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// More would let the kernel hold megabytes for each stalled reader, and queue them ahead of a link's small writes.
const UNSENT: u32 = 128 << 10;
const PROBE: Duration = Duration::from_secs(15);

thread_local! {
    /// No connection has a buffer of its own.
    pub(crate) static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 << 10]);
}

/// For every socket of the network, those under links included.
pub fn tune(socket: &TcpStream) {
    let socket = SockRef::from(socket);
    // These fail only on a socket that is dead already, which its first use shows.
    let _ = socket.set_tcp_nodelay(true);
    let _ = socket
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE * 4).with_interval(PROBE).with_retries(4));
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_notsent_lowat(UNSENT);
}

/// A new connection, which has had [`tune`].
pub async fn connect(to: impl ToSocketAddrs) -> io::Result<TcpStream> {
    TcpStream::connect(to).await.inspect(tune)
}

pub fn reset(socket: TcpStream) {
    let _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
}

enum Fault {
    Socket,
    Stream,
}

/// Until both directions have ended, or either side resets. The stream's answer need not have come.
pub async fn carry(socket: TcpStream, stream: &Stream) {
    tune(&socket);
    // Whatever ends this early, the death of the process included, must not look like the end of the data.
    let _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
    if both_ways(&socket, stream).await.is_ok() {
        let _ = SockRef::from(&socket).set_linger(None);
    }
}

async fn both_ways(socket: &TcpStream, stream: &Stream) -> Result<(), Fault> {
    // A write that fails takes the socket's error, after which a read shows a plain end.
    let has_failed = AtomicBool::new(false);
    let (mut up, mut down) = (pin!(upward(socket, stream, &has_failed)), pin!(downward(socket, stream)));
    let (mut failed, mut broken) = (pin!(socket.ready(Interest::ERROR)), pin!(stream.broken()));
    let (mut is_up, mut is_down, mut fault) = (true, true, None);
    while fault.is_none() && (is_up || is_down) {
        tokio::select! {
            biased;
            result = &mut down, if is_down => (is_down, fault) = (false, result.err()),
            result = &mut up, if is_up => (is_up, fault) = (false, result.err()),
            _ = &mut failed => fault = Some(Fault::Socket),
            _ = &mut broken => fault = Some(Fault::Stream),
        }
    }
    has_failed.store(true, Relaxed);
    match fault {
        Some(Fault::Socket) if is_up => drop(timeout(LAST_WORDS, up).await),
        Some(Fault::Stream) if is_down => drop(timeout(LAST_WORDS, down).await),
        _ => {}
    }
    fault.map_or(Ok(()), Err)
}

async fn upward(socket: &TcpStream, stream: &Stream, has_failed: &AtomicBool) -> Result<(), Fault> {
    let mut wanted = SMALL;
    loop {
        socket.readable().await.map_err(|_| Fault::Socket)?;
        let room = stream.room(wanted).await.map_err(|_| Fault::Stream)?;
        let (size, mut read) = (room.size, Err(ErrorKind::WouldBlock.into()));
        SCRATCH.with_borrow_mut(|scratch| {
            room.fill(|size| {
                read = socket.try_read(&mut scratch[..size]);
                read.as_ref().ok().map(|count| &scratch[..*count])
            })
        });
        match read {
            Ok(0) if has_failed.load(Relaxed) => return Err(Fault::Socket),
            Ok(0) => break,
            Ok(count) if count == size => wanted = LARGEST_DATA,
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(Fault::Socket),
            _ => wanted = SMALL,
        }
    }
    stream.end();
    Ok(())
}

async fn downward(socket: &TcpStream, stream: &Stream) -> Result<(), Fault> {
    while let Some(piece) = stream.receive().await.map_err(|_| Fault::Stream)? {
        write(socket, &piece).await.map_err(|_| Fault::Socket)?;
        consume_budget().await;
    }
    SockRef::from(socket).shutdown(Shutdown::Write).map_err(|_| Fault::Socket)
}

async fn write(socket: &TcpStream, mut data: &[u8]) -> io::Result<()> {
    while !data.is_empty() {
        match socket.try_write(data) {
            Ok(count) => data = &data[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => socket.writable().await?,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
