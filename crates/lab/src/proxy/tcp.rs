//! A TCP proxy that plays a bad link.

use std::future::{pending, poll_fn};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::netns::Endpoint;
use crate::task::{Task, lock};

/// What a [`Proxy`] does to old and new connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Carries everything.
    Pass,
    /// Delays each direction by this much, without limiting throughput to a chunk at a time.
    Delay(Duration),
    /// Resets connections and refuses new ones.
    Drop,
    /// Accepts and carries nothing. A connection that lived through it stays open and dead.
    BlackHole,
    /// Carries requests and loses replies, so new TLS handshakes hang. A connection that has lost a
    /// reply never carries another.
    OneWay,
}

/// The counts let a connection notice a fault that was over before it looked.
#[derive(Clone, Copy)]
struct Link {
    mode: Mode,
    drops: u64,
    black_holes: u64,
}

/// A proxy on loopback. Dropping it resets its connections.
pub struct Proxy {
    listen: Endpoint,
    upstream: Endpoint,
    link: watch::Sender<Link>,
    door: Mutex<Option<Door>>,
}

/// The listener. Dropping it closes the port at once, rather than when its task is next polled.
struct Door {
    listener: Arc<Mutex<Option<TcpListener>>>,
    _task: Task,
}

impl Drop for Door {
    fn drop(&mut self) {
        lock(&self.listener).take();
    }
}

impl Proxy {
    pub(crate) fn start(listen: Endpoint, upstream: Endpoint) -> Result<Self> {
        let link = watch::Sender::new(Link { mode: Mode::Pass, drops: 0, black_holes: 0 });
        let proxy = Self { listen, upstream, link, door: Mutex::default() };
        proxy.set(Mode::Pass)?;
        Ok(proxy)
    }

    /// Where it listens.
    pub fn addr(&self) -> SocketAddr {
        self.listen.addr
    }

    /// Switches mode. Fails only if the port cannot be opened again after [`Mode::Drop`].
    pub fn set(&self, mode: Mode) -> Result<()> {
        let mut door = lock(&self.door);
        if mode == Mode::Drop {
            *door = None;
        }
        self.link.send_modify(|link| {
            link.mode = mode;
            link.drops += u64::from(mode == Mode::Drop);
            link.black_holes += u64::from(mode == Mode::BlackHole);
        });
        if mode != Mode::Drop && door.is_none() {
            let listener = Arc::new(Mutex::new(Some(self.listen.listen()?)));
            let task = Task::spawn(accept(listener.clone(), self.upstream.clone(), self.link.subscribe()));
            *door = Some(Door { listener, _task: task });
        }
        Ok(())
    }
}

async fn accept(listener: Arc<Mutex<Option<TcpListener>>>, upstream: Endpoint, link: watch::Receiver<Link>) {
    loop {
        let next = poll_fn(|cx| match &*lock(&listener) {
            Some(listener) => listener.poll_accept(cx).map_ok(|(client, _)| (client, *link.borrow())),
            None => Poll::Pending,
        });
        match next.await {
            Ok((client, born)) => {
                tokio::spawn(Connection { link: link.clone(), born }.serve(client, upstream.clone()));
            }
            // Out of file descriptors, most likely.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

struct Connection {
    link: watch::Receiver<Link>,
    born: Link,
}

impl Connection {
    fn kills(&self, link: &Link) -> bool {
        self.born.mode == Mode::BlackHole || link.black_holes != self.born.black_holes
    }

    /// Returns once `test` holds or the proxy is gone.
    async fn until(&self, test: impl FnMut(&Link) -> bool) {
        let _ = self.link.clone().wait_for(test).await;
    }

    async fn serve(self, mut client: TcpStream, upstream: Endpoint) {
        let clean = tokio::select! {
            biased;
            () = self.until(|link| link.drops != self.born.drops) => false,
            result = self.live(&mut client, &upstream) => result.is_ok(),
        };
        if !clean {
            // Closing now sends a reset.
            let _ = client.set_zero_linger();
        }
    }

    async fn live(&self, client: &mut TcpStream, upstream: &Endpoint) -> Result<()> {
        client.set_nodelay(true)?;
        if self.born.mode != Mode::BlackHole {
            let mut server = upstream.connect().await?;
            let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
            let replies = async {
                self.carry(from_server, to_client, true).await?;
                pending().await
            };
            tokio::select! {
                biased;
                () = self.until(|link| self.kills(link)) => {}
                result = self.carry(from_client, to_server, false) => return result,
                result = replies => return result,
            }
            // The server must not hear of it either, so its end stays open too.
            tokio::io::copy(client, &mut tokio::io::sink()).await?;
            return Ok(());
        }
        tokio::io::copy(client, &mut tokio::io::sink()).await?;
        Ok(())
    }

    /// Carries one direction. Reading runs ahead of writing, so that delays overlap.
    async fn carry(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, replies: bool) -> Result<()> {
        let (queue, mut queued) = mpsc::channel::<(Instant, Vec<u8>)>(1024);
        let read = async move {
            let mut buffer = vec![0; 32 * 1024];
            let mut mute = false;
            loop {
                // An error ends the stream like a close, so that what came before it still arrives.
                let count = from.read(&mut buffer).await.unwrap_or(0);
                let mode = self.link.borrow().mode;
                mute |= replies && mode == Mode::OneWay;
                let delay = if let Mode::Delay(delay) = mode { delay } else { Duration::ZERO };
                if !mute {
                    queue.send((Instant::now() + delay, buffer[..count].to_vec())).await?;
                }
                if count == 0 {
                    return anyhow::Ok(());
                }
            }
        };
        let write = async {
            while let Some((due, chunk)) = queued.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                if chunk.is_empty() { to.shutdown().await? } else { to.write_all(&chunk).await? }
            }
            Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }
}
