//! A relay's shell. It takes the gateways' links, and needs no privilege.

mod catalogue;
mod doors;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use holdfast_core::network::report::Path;
use holdfast_core::network::{Opening, Post, Protocol, Relay};
use holdfast_net::{Link, LinkError, Stream, tcp};
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::end::{Dialled, End, Progress, serve, unknown};
use super::keys::{self, Keys, Latest};
use super::links::Linked;
use super::{identity, metrics};
use crate::dns::{self, Zone};
use crate::server::{self, Body, Lobby, Peer, Port};
use crate::{Connection, drive};

/// Of callers that have yet to show a key.
const MOST_STRANGERS: usize = 256;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Each has buffers of its own. A gateway makes up to two.
const MOST_LINKS: usize = 4096;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Ports {
    pub links: TcpListener,
    pub dns: (Arc<UdpSocket>, TcpListener),
    /// The remote's cluster DNS.
    pub upstream: SocketAddr,
    pub monitor: Option<TcpListener>,
}

struct Shell {
    pod: Arc<str>,
    ip: IpAddr,
    remote: Arc<Connection>,
    end: End<Relay>,
    keys: Latest<Keys>,
}

/// Runs until `stop` has resolved and its connections have ended.
pub async fn run(
    post: Post,
    remote: Arc<Connection>,
    ports: Ports,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (pod, ip, keys) = (post.pod.clone(), post.ip, keys::of_relay(remote.clone(), &post.namespace));
    let (end, core, questions) =
        End::new(Relay::new(post), |core| Progress { ready: core.is_ready(), edition: core.edition() });
    let zone = Zone { relay: end.asker.clone(), upstream: ports.upstream };
    let (shell, mut tasks) = (Arc::new(Shell { pod, ip, remote: remote.clone(), end, keys }), JoinSet::new());
    // The core runs to the very end. It withdraws the EndpointSlices by itself, once it sees its pod terminating.
    tasks.spawn(async move { drop(drive(core, &[remote], questions, std::future::pending()).await) });
    tasks.spawn(async move { dns::serve(zone, ports.dns.0, &ports.dns.1).await });
    tasks.spawn(shell.clone().listen(ports.links));
    tasks.spawn(shell.clone().tell_of_links());
    tasks.spawn(catalogue::follow(shell.clone()));
    tasks.spawn(doors::keep(shell.clone()));
    if let Some(listener) = ports.monitor {
        tasks.spawn(server::serve(shell.clone(), listener, None));
    }
    let outcome = tokio::select! {
        outcome = super::supervise(&mut tasks) => outcome,
        () = shell.end.drained(stop) => Ok(()),
    };
    drop(tasks);
    shell.end.links.close().await;
    outcome
}

impl Port for Shell {
    async fn respond(&self, request: Request<Incoming>, _: Arc<Peer>) -> Response<Body> {
        metrics::respond(&self.end, &self.remote, request.uri().path(), metrics::fault(&self.end))
    }
}

impl Shell {
    async fn listen(self: Arc<Self>, listener: TcpListener) {
        let (lobby, mut greetings, mut complained) =
            (Lobby::new(MOST_STRANGERS), JoinSet::new(), None::<Instant>);
        loop {
            tokio::select! {
                (socket, caller) = accept(&listener) => {
                    let (shell, seat) = (self.clone(), lobby.enter(caller.ip()));
                    greetings.spawn(async move { Some((caller, seat.hold(timeout(HANDSHAKE, shell.greet(socket))).await?)) });
                }
                Some(greeted) = greetings.join_next() => {
                    if let Ok(Some((caller, Ok(Err(error))))) = greeted
                        && complained.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL)
                    {
                        tracing::warn!("no link with {}: {error:#}", caller.ip());
                        complained = Some(Instant::now());
                    }
                }
            }
        }
    }

    async fn greet(self: Arc<Self>, socket: TcpStream) -> Result<()> {
        tcp::tune(&socket);
        let identity = identity(&*super::present(&self.keys).await);
        let (link, arrivals) = match Link::accept(socket, &identity, &self.pod, self.end.budget.clone()).await
        {
            // A load balancer's probe.
            Err(LinkError::Closed | LinkError::Io(_)) => return Ok(()),
            accepted => accepted?,
        };
        let (path, host) = Path::and_host(link.name()).context("it does not name its host")?;
        anyhow::ensure!(
            self.end.links.now().all.len() < MOST_LINKS,
            "this relay has {MOST_LINKS} links already"
        );
        self.end.links.add(Linked { peer: host.into(), path, link: link.clone() });
        tokio::spawn(serve(arrivals, move |stream, opening| self.clone().arrived(stream, opening)));
        Ok(())
    }

    async fn tell_of_links(self: Arc<Self>) {
        let mut table = self.end.links.watch();
        while table.changed().await.is_ok() {
            let hosts = table.borrow_and_update().peers();
            self.end.ask(|core, _| core.linked(hosts)).await;
        }
    }

    async fn arrived(self: Arc<Self>, stream: Stream, opening: Opening) {
        let Opening::Twin(asked) = opening else { return stream.refuse(unknown()) };
        let (protocol, ip, asked) = (asked.protocol, self.ip, Arc::new(asked));
        let name =
            format!("{protocol} to port {} of the twin of pod {} in {}", asked.port, asked.pod, asked.place);
        let dial = |to| {
            let dialling = async move {
                if protocol == Protocol::Tcp {
                    return TcpStream::connect(to).await.map(Dialled::Tcp);
                }
                let socket = UdpSocket::bind((ip, 0)).await?;
                socket.connect(to).await.map(|()| Dialled::Udp(socket))
            };
            (to, dialling)
        };
        self.end.land(stream, (protocol, name), move |core: &mut Relay, _| core.inbound(&asked), dial).await;
    }
}

/// It fails only for want of files or memory, which passes.
async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}
