//! What all ends have in common: a core to ask, links, and the connections on them.

use std::future::pending;
use std::io;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use holdfast_core::api::{Core, Input, Instant, Output};
use holdfast_core::naming::how_to_peer;
use holdfast_core::network::{Opening, PATIENCE, Protocol, Verdict};
use holdfast_net::udp::{Datagrams, Ending, Flows};
use holdfast_net::{Arrivals, Budget, Health, Refusal, Stream, tcp};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::echo;
use super::header::Header;
use super::ledger::Ledger;
use super::links::Links;
use crate::server::Lobby;
use crate::{Asker, Connection, drive, questions};

const MOST_STREAMS: usize = 30_000;
/// What the windows of fast streams may grow by, together.
const WINDOWS: usize = 64 << 20;
const MOST_FLOWS: usize = 4096;
/// As long as the kernel remembers a flow that has had replies.
const FLOW_IDLE: Duration = Duration::from_secs(120);
/// Connections that wait for the core to learn something.
const MOST_WAITING: usize = 1024;
/// On one link, streams that are not connections.
const MOST_ERRANDS: usize = 5;
const PAUSE: Duration = Duration::from_millis(50);
const DIALLING: Duration = Duration::from_secs(10);
const REVIEW: Duration = Duration::from_secs(2);
/// After SIGTERM, callers take a moment to learn that they are to go elsewhere.
const FAREWELL: Duration = Duration::from_secs(5);
/// Stands for the source of whatever comes over a link.
const FAR: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub ready: bool,
    pub edition: u64,
}

/// A core whose progress other tasks can wait for.
struct Observed<C> {
    core: C,
    is_ready: fn(&C) -> bool,
    edition: fn(&C) -> u64,
    progress: watch::Sender<Progress>,
}

impl<C: Core> Core for Observed<C> {
    fn handle(&mut self, now: Instant, input: Input) {
        self.core.handle(now, input);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        let outputs = self.core.poll(now);
        let progress = Progress { ready: (self.is_ready)(&self.core), edition: (self.edition)(&self.core) };
        self.progress.send_if_modified(|last| std::mem::replace(last, progress) != progress);
        outputs
    }

    fn deadline(&self) -> Instant {
        self.core.deadline()
    }

    fn stopped(&self) -> bool {
        self.core.stopped()
    }
}

pub struct End<C> {
    asker: Asker<Observed<C>>,
    pub progress: watch::Receiver<Progress>,
    pub links: Arc<Links>,
    pub budget: Arc<Budget>,
    pub flows: Flows,
    pub ledger: Ledger,
    waiting: Arc<Lobby>,
}

/// The socket to the target of a connection that came over a link.
pub enum Dialled {
    Tcp(TcpStream),
    Udp(UdpSocket),
}

impl Dialled {
    /// With an ordinary socket of this process. That of a flow is bound to `own`.
    pub async fn plainly(protocol: Protocol, own: IpAddr, to: SocketAddr) -> io::Result<Self> {
        if protocol == Protocol::Tcp {
            return TcpStream::connect(to).await.map(Self::Tcp);
        }
        let socket = UdpSocket::bind((own, 0)).await?;
        socket.connect(to).await.map(|()| Self::Udp(socket))
    }
}

impl<C: 'static> End<C> {
    /// Drives `core`, as the first of the tasks that it returns. The core is never told to stop.
    pub fn start(
        core: C,
        is_ready: fn(&C) -> bool,
        edition: fn(&C) -> u64,
        cluster: Option<Arc<Connection>>,
    ) -> (Arc<Self>, JoinSet<()>)
    where
        C: Core + Send,
    {
        // Each connection and each door is a file.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
        let ((asker, questions), (sender, progress)) = (questions(), watch::channel(Progress::default()));
        let end = Self {
            asker,
            progress,
            links: Arc::default(),
            budget: Budget::new(MOST_STREAMS, WINDOWS),
            flows: Flows::new(MOST_FLOWS, FLOW_IDLE),
            ledger: Ledger::default(),
            waiting: Lobby::new(MOST_WAITING),
        };
        let (core, mut tasks) = (Observed { core, is_ready, edition, progress: sender }, JoinSet::new());
        tasks.spawn(async move { drop(drive(core, cluster.as_slice(), None, questions, pending()).await) });
        (Arc::new(end), tasks)
    }

    /// Nothing once the core has stopped.
    pub async fn ask<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut C, Instant) -> T + Send + 'static,
    ) -> Option<T> {
        self.asker.ask(|observed, now| look(&mut observed.core, now)).await
    }

    /// Asks until the core knows. If too many wait, it is at the cost of the `source` that has most.
    pub async fn decide<T: Send + 'static>(
        &self,
        source: IpAddr,
        judge: impl Judge<C, T>,
    ) -> Result<T, Refusal> {
        let (began, mut seat) = (std::time::Instant::now(), None);
        loop {
            match self
                .ask(judge.clone())
                .await
                .ok_or_else(|| Refusal::Unable("this end is stopping".into()))?
            {
                Verdict::Pass(passage) => return Ok(passage),
                Verdict::Refuse(why) => return Err(Refusal::Refused(why)),
                Verdict::Deny(why) => return Err(Refusal::Denied(why)),
                Verdict::Wait(why) => {
                    let seat = seat.get_or_insert_with(|| self.waiting.enter(source));
                    if began.elapsed() >= PATIENCE || seat.hold(sleep(PAUSE)).await.is_none() {
                        return Err(Refusal::Unable(why));
                    }
                }
            }
        }
    }

    /// Resolves once the core would no longer say `passage`. Unlike a connection, a UDP flow would go on to whoever
    /// has its address next.
    pub async fn outdated<T: PartialEq + Send + 'static>(&self, passage: T, judge: impl Judge<C, T>) {
        loop {
            sleep(REVIEW).await;
            if !matches!(self.ask(judge.clone()).await, Some(Verdict::Pass(now)) if now == passage) {
                return;
            }
        }
    }

    /// Serves a connection that the other end has opened.
    pub async fn land<T, F>(
        &self,
        stream: Stream,
        (protocol, name): (Protocol, String),
        judge: impl Judge<C, T>,
        dial: impl FnOnce(T) -> (SocketAddr, F),
    ) where
        T: Copy + PartialEq + Send + 'static,
        F: Future<Output = io::Result<Dialled>>,
    {
        let _open = self.ledger.open(protocol);
        let reach = async {
            let passage = self.decide(FAR, judge.clone()).await?;
            let (to, dialling) = dial(passage);
            match timeout(DIALLING, dialling).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(socket) => Ok((passage, socket)),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    Err(Refusal::Refused(format!("nothing listens on {to}")))
                }
                Err(error) => Err(Refusal::Unable(format!("cannot connect to {to}: {error}"))),
            }
        };
        // Boxed, so that an open connection does not keep the memory that its opening took.
        let reached = Box::pin(async {
            tokio::select! {
                reached = reach => Some(reached),
                _ = stream.link().until(|health| health == Health::Ended) => None,
            }
        });
        match reached.await {
            Some(Ok((_, Dialled::Tcp(socket)))) => {
                stream.accept();
                tcp::carry(socket, &stream).await;
            }
            Some(Ok((passage, Dialled::Udp(socket)))) => {
                stream.accept();
                let flow = async {
                    tokio::select! {
                        ending = self.flows.carry(&socket, &stream) => ending,
                        () = self.outdated(passage, judge) => Ending::Idle,
                    }
                };
                if Box::pin(flow).await == Ending::Unreachable {
                    stream.end();
                }
            }
            Some(Err(refusal)) => {
                self.ledger.refused(name, &refusal);
                stream.refuse(refusal);
            }
            None => {}
        }
    }

    /// Carries a flow on a stream that this end has opened. On a silent link it ends, so that it can start on another.
    pub async fn carry_flow(&self, caller: &impl Datagrams, stream: Stream) -> Result<(), Refusal> {
        let ending = tokio::select! {
            ending = self.flows.carry(caller, &stream) => ending,
            _ = stream.link().until(|health| health >= Health::Silent) => return Err(silent()),
        };
        match stream.answer().now_or_never() {
            Some(Ok(Err(refusal))) => Err(refusal),
            _ if ending == Ending::Closed => Err(Refusal::Refused("nothing listens on that port".into())),
            _ => Ok(()),
        }
    }

    /// Resolves once `stop` has, and then the last TCP connection has ended.
    pub async fn drained(&self, stop: impl Future<Output = ()>) {
        stop.await;
        self.links.drain();
        tracing::info!("draining, with {} TCP connections open", self.ledger.connections(Protocol::Tcp));
        sleep(FAREWELL).await;
        self.ledger.until_no_tcp().await;
    }
}

/// A question about one connection.
pub trait Judge<C, T>: Fn(&mut C, Instant) -> Verdict<T> + Clone + Send + Sync + 'static {}

impl<C, T, F: Fn(&mut C, Instant) -> Verdict<T> + Clone + Send + Sync + 'static> Judge<C, T> for F {}

/// Gives each stream that arrives on a link a task of its own.
pub async fn serve<F>(mut arrivals: Arrivals, handle: impl Fn(Stream, Opening) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let errands = Arc::new(Semaphore::new(MOST_ERRANDS));
    while let Some((stream, header)) = arrivals.recv().await {
        match (serde_json::from_slice(&header), errands.clone().try_acquire_owned()) {
            (Ok(Header::Opening(opening @ (Opening::Twin(_) | Opening::Home(_)))), _) => {
                tokio::spawn(handle(stream, opening));
            }
            (Ok(Header::Opening(opening)), Ok(turn)) => {
                let errand = handle(stream, opening);
                tokio::spawn(async move { (errand.await, drop(turn)) });
            }
            (Ok(Header::Test(test)), Ok(turn)) => {
                tokio::spawn(async move { (echo::answer(stream, test).await, drop(turn)) });
            }
            (Ok(_), Err(_)) => stream.refuse(Refusal::Unable("too many such streams are open".into())),
            (Err(_), _) => stream.refuse(unknown()),
        }
    }
}

/// The answer to a stream that this end has opened. It is not waited for on a link that has fallen silent.
pub async fn answer(stream: &Stream) -> Result<(), Refusal> {
    tokio::select! {
        biased;
        answer = stream.answer() => answer.map_err(|broken| Refusal::Unable(broken.to_string()))?,
        _ = stream.link().until(|health| health >= Health::Silent) => Err(silent()),
    }
}

fn silent() -> Refusal {
    Refusal::Unable("the link is silent or lost".into())
}

pub fn unknown() -> Refusal {
    Refusal::Unable(format!("the other end does not know this kind of stream; run {}", how_to_peer("NODE")))
}
