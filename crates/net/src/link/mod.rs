//! One connection between two ends, and the task that serves it.

mod hello;
mod stream;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use rustls::pki_types::ServerName;
pub(crate) use stream::SMALL;
pub use stream::Stream;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_rustls::TlsStream;

use crate::mux::{Event, Mux, TICK};
use crate::wire::{Frame, HEAD, Refusal, VERSION};
use crate::{Budget, Identity, lock};

/// In ticks, which stand still while this process does: a busy CPU here never condemns a link.
const SILENT_AFTER: u32 = 8;
/// TCP outlasts a short outage, so the connections on a link do too.
const DEAD_AFTER: u32 = 60;
const READ_BUFFER: usize = 128 << 10;
/// What may wait to be written, of small writes and of bulk. The first never wait for the second's room.
const ROOM: [usize; 2] = [256 << 10, 256 << 10];

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{0}")]
    Io(io::Error),
    #[error("the two ends do not trust each other's keys; run `holdfast peer NODE --remote-kubeconfig FILE`")]
    Untrusted,
    #[error("the other end is not a holdfast gateway or relay")]
    Stranger,
    #[error(
        "the other end speaks version {0} of the link and this one {VERSION}; run `holdfast peer NODE --remote-kubeconfig FILE` to give \
         both the same release"
    )]
    Version(u16),
    #[error("the other end sent {0}")]
    Violation(&'static str),
    #[error("the other end has been silent for too long")]
    Silent,
    #[error("the other end hung up")]
    Closed,
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        use rustls::AlertDescription::UnknownCA;
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(UnknownCA)) => {
                Self::Untrusted
            }
            _ if error.kind() == io::ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

/// The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Live,
    /// One of its ends would rather have new streams go elsewhere.
    Draining,
    /// Nothing has arrived for four seconds. It may yet come back.
    Silent,
    Ended,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Signs {
    draining: bool,
    silent: bool,
    ended: bool,
}

impl Signs {
    fn health(&self) -> Health {
        match self {
            Self { ended: true, .. } => Health::Ended,
            Self { silent: true, .. } => Health::Silent,
            Self { draining: true, .. } => Health::Draining,
            _ => Health::Live,
        }
    }
}

struct State {
    mux: Mux,
    /// The room that the output takes up.
    taken: [usize; 2],
}

struct Shared {
    name: Arc<str>,
    state: Mutex<State>,
    room: [Semaphore; 2],
    has_output: Notify,
    emptied: Notify,
    signs: watch::Sender<Signs>,
    quiet_ticks: AtomicU32,
    sent: AtomicU64,
    received: AtomicU64,
    ending: OnceLock<String>,
}

/// The streams that the other end opens, each with its header. Dropping this cuts the link.
pub type Arrivals = mpsc::UnboundedReceiver<(Stream, Vec<u8>)>;

#[derive(Clone)]
pub struct Link(Arc<Shared>);

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Link {
    /// Starts a link on a connection that this end made. The caller sets the deadline.
    pub async fn dial(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        identity: &Identity,
        name: &str,
        budget: Arc<Budget>,
    ) -> Result<(Self, Arrivals), LinkError> {
        let server = ServerName::IpAddress(std::net::Ipv4Addr::UNSPECIFIED.into());
        let connector = identity.connector().map_err(io::Error::other)?;
        Self::start(connector.connect(server, buffered(io)).await?.into(), name, budget).await
    }

    /// The same, on one that the other end made.
    pub async fn accept(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        identity: &Identity,
        name: &str,
        budget: Arc<Budget>,
    ) -> Result<(Self, Arrivals), LinkError> {
        let acceptor = identity.acceptor().map_err(io::Error::other)?;
        Self::start(acceptor.accept(buffered(io)).await?.into(), name, budget).await
    }

    async fn start(
        mut io: TlsStream<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
        name: &str,
        budget: Arc<Budget>,
    ) -> Result<(Self, Arrivals), LinkError> {
        let name = hello::exchange(&mut io, name).await?.into();
        let mux = Mux::new(matches!(io, TlsStream::Client(_)), budget, Instant::now());
        let link = Self(Arc::new(Shared {
            name,
            state: Mutex::new(State { mux, taken: [0; 2] }),
            room: ROOM.map(Semaphore::new),
            has_output: Notify::new(),
            emptied: Notify::new(),
            signs: watch::Sender::default(),
            quiet_ticks: 0.into(),
            sent: 0.into(),
            received: 0.into(),
            ending: OnceLock::new(),
        }));
        // The first ping goes ahead of any data, so that it meets no queue.
        link.with(|state| state.mux.ping(Instant::now()));
        // The budget bounds it.
        let (arrived, arrivals) = mpsc::unbounded_channel();
        tokio::spawn(link.clone().serve(io, arrived));
        Ok((link, arrivals))
    }

    /// What the other end calls itself.
    pub fn name(&self) -> &Arc<str> {
        &self.0.name
    }

    pub fn health(&self) -> Health {
        self.0.signs.borrow().health()
    }

    pub async fn until(&self, is_wanted: impl Fn(Health) -> bool) -> Health {
        let mut signs = self.0.signs.subscribe();
        signs.wait_for(|signs| is_wanted(signs.health())).await.map_or(Health::Ended, |signs| signs.health())
    }

    /// Why it ended.
    pub fn ending(&self) -> Option<&str> {
        self.0.ending.get().map(String::as_str)
    }

    pub fn round_trip(&self) -> Option<Duration> {
        self.state().mux.round_trip()
    }

    pub fn streams(&self) -> usize {
        self.state().mux.streams()
    }

    /// The bytes sent and received, frames included.
    pub fn traffic(&self) -> (u64, u64) {
        (self.0.sent.load(Relaxed), self.0.received.load(Relaxed))
    }

    /// The stream takes data at once, ahead of its answer.
    pub fn open(&self, header: &[u8]) -> Result<Stream, Refusal> {
        let opened = self.with(|state| state.mux.open(header));
        let (id, bell) = opened.map_err(|why| Refusal::Unable(why.into()))?;
        Ok(Stream::new(self.clone(), id, bell))
    }

    /// Asks the other end to open its new streams elsewhere. All are still served.
    pub fn drain(&self) {
        self.with(|state| Frame::Drain.write(0, &mut state.mux.output));
        self.note(|signs| signs.draining = true);
    }

    /// Resolves when it has no stream.
    pub async fn idle(&self) {
        loop {
            let emptied = self.0.emptied.notified();
            if self.streams() == 0 {
                return;
            }
            emptied.await;
        }
    }

    /// Ends it once the other end has all that was sent.
    pub async fn close(&self) {
        self.with(|state| Frame::Close.write(0, &mut state.mux.output));
        self.until(|health| health == Health::Ended).await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let was_empty = state.mux.output.is_empty();
        let result = change(&mut state);
        if was_empty && !state.mux.output.is_empty() {
            self.0.has_output.notify_one();
        }
        result
    }

    fn note(&self, change: impl FnOnce(&mut Signs)) {
        self.0.signs.send_if_modified(|signs| {
            let before = *signs;
            change(signs);
            before != *signs
        });
    }

    async fn serve(self, io: impl AsyncRead + AsyncWrite, arrived: mpsc::UnboundedSender<(Stream, Vec<u8>)>) {
        let (input, output) = tokio::io::split(io);
        let ending = tokio::select! {
            Err(error) = self.read(input, &arrived) => error.to_string(),
            Err(error) = self.write(output) => error.to_string(),
            error = self.keep_time() => error.to_string(),
            () = arrived.closed() => "this end hung up".into(),
        };
        self.0.ending.get_or_init(|| ending);
        self.note(|signs| signs.ended = true);
        self.state().mux.end();
        self.0.room.iter().for_each(Semaphore::close);
    }

    /// It never waits for a stream's reader: whatever the other end may send has room.
    async fn read(
        &self,
        mut input: impl AsyncRead + Unpin,
        arrived: &mpsc::UnboundedSender<(Stream, Vec<u8>)>,
    ) -> Result<(), LinkError> {
        let (mut buffer, mut unbroken) = (Vec::with_capacity(READ_BUFFER + HEAD), 0);
        loop {
            let count = input.read_buf(&mut buffer).await?;
            if count == 0 {
                return Err(LinkError::Closed);
            }
            self.0.received.fetch_add(count as u64, Relaxed);
            if self.0.quiet_ticks.swap(0, Relaxed) >= SILENT_AFTER {
                self.note(|signs| signs.silent = false);
            }
            let (mut rest, now) = (&buffer[..], Instant::now());
            while let Some((id, frame)) = Frame::read(&mut rest).map_err(LinkError::Violation)? {
                match self.with(|state| state.mux.hear(now, id, frame)).map_err(LinkError::Violation)? {
                    Some(Event::Opened(id, bell, header)) => {
                        drop(arrived.send((Stream::new(self.clone(), id, bell), header)));
                    }
                    Some(Event::Drain) => self.note(|signs| signs.draining = true),
                    Some(Event::Close) => return Err(LinkError::Closed),
                    None => {}
                }
            }
            buffer.drain(..buffer.len() - rest.len());
            unbroken += count;
            if unbroken >= READ_BUFFER {
                unbroken = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    async fn write(&self, mut output: impl AsyncWrite + Unpin) -> Result<(), LinkError> {
        let mut batch = Vec::new();
        loop {
            self.0.has_output.notified().await;
            let taken = {
                let mut state = self.state();
                std::mem::swap(&mut state.mux.output, &mut batch);
                std::mem::take(&mut state.taken)
            };
            output.write_all(&batch).await?;
            output.flush().await?;
            self.0.sent.fetch_add(batch.len() as u64, Relaxed);
            self.0.room.iter().zip(taken).for_each(|(room, taken)| room.add_permits(taken));
            batch.clear();
            batch.shrink_to(ROOM.iter().sum());
        }
    }

    /// Both ends ping, so an end whose own pings are stuck behind its data still hears the other.
    async fn keep_time(&self) -> LinkError {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut pings = true;
        loop {
            ticks.tick().await;
            pings = !pings;
            self.with(|state| {
                state.mux.tick();
                pings.then(|| state.mux.ping(Instant::now()));
            });
            match self.0.quiet_ticks.fetch_add(1, Relaxed) + 1 {
                DEAD_AFTER.. => return LinkError::Silent,
                SILENT_AFTER.. => self.note(|signs| signs.silent = true),
                _ => {}
            }
        }
    }
}

/// rustls would read 4 kB at a time.
fn buffered<T: AsyncRead>(io: T) -> BufReader<T> {
    BufReader::with_capacity(64 << 10, io)
}
