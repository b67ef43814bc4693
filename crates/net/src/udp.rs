//! Joins a UDP flow to a stream. While the stream is full, datagrams wait in a short queue and then are dropped.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until};

use crate::tcp::SCRATCH;
use crate::{Stream, lock};

/// What may wait at a port, for one flow and for all. Each datagram counts a little more than its length.
const QUEUE: usize = 256 << 10;
const QUEUES: usize = 16 << 20;
const OVERHEAD: usize = 128;

/// One end of a flow.
pub trait Datagrams: Sync {
    fn receive(&self) -> impl Future<Output = io::Result<Bytes>> + Send;
    fn deliver(&self, datagram: &[u8]) -> impl Future<Output = io::Result<()>> + Send;
}

async fn receive_from(socket: &UdpSocket) -> io::Result<(Bytes, SocketAddr)> {
    let read = |scratch: &mut Vec<u8>| {
        socket.try_recv_from(scratch).map(|(count, from)| (Bytes::copy_from_slice(&scratch[..count]), from))
    };
    loop {
        consume_budget().await;
        if socket.ready(Interest::READABLE | Interest::ERROR).await?.is_error() {
            let pending = || socket.take_error()?.ok_or(ErrorKind::WouldBlock.into());
            socket.try_io(Interest::ERROR, pending).map_or(Ok(()), Err)?;
        }
        match SCRATCH.with_borrow_mut(read) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
}

/// It must be connected.
impl Datagrams for UdpSocket {
    async fn receive(&self) -> io::Result<Bytes> {
        Ok(receive_from(self).await?.0)
    }

    async fn deliver(&self, datagram: &[u8]) -> io::Result<()> {
        self.send(datagram).await.map(drop)
    }
}

struct Activity {
    last: Mutex<Instant>,
    eviction: Notify,
}

/// The flows of a process. When there are too many, the one that has been quiet for longest ends.
pub struct Flows {
    most: usize,
    idle: Duration,
    all: Mutex<Vec<Arc<Activity>>>,
    queues: Arc<Semaphore>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// It was quiet for too long, or had to make room.
    Idle,
    /// Nothing listens at this end.
    Unreachable,
    /// The other end has ended its stream, which says the same of that end.
    Closed,
    /// The other end refused or reset it, or the link is lost.
    Broken,
}

struct Entry<'a>(&'a Flows, Arc<Activity>);

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        lock(&self.0.all).retain(|other| !Arc::ptr_eq(other, &self.1));
    }
}

impl Flows {
    pub fn new(most: usize, idle: Duration) -> Self {
        Self { most, idle, all: Mutex::default(), queues: Arc::new(Semaphore::new(QUEUES)) }
    }

    fn enter(&self) -> Entry<'_> {
        let mut all = lock(&self.all);
        if all.len() >= self.most
            && let Some(quietest) = (0..all.len()).min_by_key(|index| *lock(&all[*index].last))
        {
            all.swap_remove(quietest).eviction.notify_one();
        }
        let activity = Arc::new(Activity { last: Mutex::new(Instant::now()), eviction: Notify::new() });
        all.push(activity.clone());
        Entry(self, activity)
    }

    /// The stream's answer need not have come.
    pub async fn carry(&self, end: &impl Datagrams, stream: &Stream) -> Ending {
        let entry = self.enter();
        let (last, stir) = (|| *lock(&entry.1.last), || *lock(&entry.1.last) = Instant::now());
        let upward = async {
            while let Ok(datagram) = end.receive().await {
                stir();
                let Ok(length) = u16::try_from(datagram.len()) else { continue };
                if stream.send(&[&length.to_be_bytes(), &datagram[..]].concat()).await.is_err() {
                    return Ending::Broken;
                }
            }
            Ending::Unreachable
        };
        let downward = async {
            let mut partial = Vec::new();
            while let Ok(piece) = stream.receive().await {
                let Some(piece) = piece else { return Ending::Closed };
                stir();
                partial.extend(piece);
                let mut rest = &partial[..];
                while let Some((length, after)) = rest.split_first_chunk()
                    && let Some((datagram, after)) =
                        after.split_at_checked(u16::from_be_bytes(*length).into())
                {
                    rest = after;
                    // Any other error costs one datagram, as it would directly.
                    if end.deliver(datagram).await.is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
                    {
                        return Ending::Unreachable;
                    }
                }
                partial = rest.to_vec();
            }
            Ending::Broken
        };
        let idle = async {
            while last().elapsed() < self.idle {
                sleep_until(last() + self.idle).await;
            }
        };
        tokio::select! {
            biased;
            ending = downward => ending,
            ending = upward => ending,
            () = idle => Ending::Idle,
            () = entry.1.eviction.notified() => Ending::Idle,
        }
    }
}

type Queued = (Bytes, [OwnedSemaphorePermit; 2]);

/// A socket that many callers share, sorted into flows.
pub struct Port {
    socket: Arc<UdpSocket>,
    callers: HashMap<SocketAddr, (mpsc::UnboundedSender<Queued>, Arc<Semaphore>)>,
    /// The size at which flows that have ended are next swept out.
    sweep_at: usize,
    queues: Arc<Semaphore>,
}

/// One caller of a [`Port`]. Once it is dropped, the caller's next datagram starts another.
pub struct Caller {
    pub address: SocketAddr,
    socket: Arc<UdpSocket>,
    queue: tokio::sync::Mutex<mpsc::UnboundedReceiver<Queued>>,
}

impl Port {
    pub fn new(socket: UdpSocket, flows: &Flows) -> Self {
        Self { socket: socket.into(), callers: HashMap::new(), sweep_at: 0, queues: flows.queues.clone() }
    }

    /// The flows get their datagrams only while this is awaited.
    pub async fn accept(&mut self) -> io::Result<Caller> {
        loop {
            let (datagram, address) = receive_from(&self.socket).await?;
            let is_new = self.callers.get(&address).is_none_or(|(queue, _)| queue.is_closed());
            let caller = is_new.then(|| self.admit(address));
            let cost = (datagram.len() + OVERHEAD) as u32;
            if let Some((queue, room)) = self.callers.get(&address)
                && let Ok(own) = room.clone().try_acquire_many_owned(cost)
                && let Ok(shared) = self.queues.clone().try_acquire_many_owned(cost)
            {
                let _ = queue.send((datagram, [own, shared]));
            }
            if let Some(caller) = caller {
                return Ok(caller);
            }
        }
    }

    fn admit(&mut self, address: SocketAddr) -> Caller {
        if self.callers.len() >= self.sweep_at {
            self.callers.retain(|_, (queue, _)| !queue.is_closed());
            self.sweep_at = self.callers.len() * 2;
        }
        let (sender, queue) = mpsc::unbounded_channel();
        self.callers.insert(address, (sender, Arc::new(Semaphore::new(QUEUE))));
        Caller { address, socket: self.socket.clone(), queue: queue.into() }
    }
}

impl Datagrams for Caller {
    async fn receive(&self) -> io::Result<Bytes> {
        Ok(self.queue.lock().await.recv().await.ok_or(ErrorKind::NotConnected)?.0)
    }

    async fn deliver(&self, datagram: &[u8]) -> io::Result<()> {
        self.socket.send_to(datagram, self.address).await.map(drop)
    }
}
