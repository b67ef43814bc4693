//! How a gateway takes a range of addresses on a node. It decides nothing.
//!
//! ```text
//! pod ─▶ host's route ─▶ veth ─▶ private namespace ─┬─ a SYN is copied to us and dropped, and sent again once accepted
//!                                                   └─ a datagram of no known flow goes to our listener
//! ```
//!
//! Every gateway of a range on a node shares the one private namespace, which has no name and so ends with the last of
//! them, taking the veth and the route along. Each has nftables tables of its own, which end with its process.

mod host;
mod namespace;
mod netfilter;
mod netlink;
mod nftables;
mod packet;
mod places;
mod routing;
mod rules;
mod tcp;
mod translation;
mod udp;
mod upkeep;

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::Ipv4Net;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Socket, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::task::JoinSet;

use host::Host;
use namespace::Namespace;
use nftables::{Nftables, Table};
pub use tcp::Attempt;
use tcp::{Porch, Syns};
pub use translation::{Callers, Translator};
pub use udp::{Datagrams, Flow};
use udp::{Flows, Listener};
use upkeep::Upkeep;

/// What the kernel keeps of new callers' packets until we read them.
const BACKLOG_BYTES: usize = 4 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The virtual node, from which the device and the tables are named.
    pub node: String,
    pub range: Ipv4Net,
    /// The host's network namespace, such as `/proc/1/ns/net`.
    pub host_namespace: PathBuf,
    /// What the node's own processes call from (`status.hostIP`). Without it the kernel picks one of the node's addresses.
    pub host_address: Option<Ipv4Addr>,
}

/// A range, taken. Share it in an `Arc`.
pub struct Capture {
    range: Ipv4Net,
    host: Namespace,
    private: Namespace,
    upkeep: Upkeep,
    warnings: Vec<String>,
    porch: Arc<Porch>,
    flows: Arc<Flows>,
    _admitting: Table,
    _accepting: JoinSet<()>,
}

/// Something that a caller began.
pub enum Arrival {
    Tcp(Attempt),
    Udp(Flow),
}

impl Capture {
    /// Takes the range, or joins the gateway that has it. Dials work from here on, but nothing arrives before `listen`.
    pub async fn open(mut settings: Settings) -> io::Result<Self> {
        settings.range = settings.range.trunc();
        let (range, path) = (settings.range, settings.host_namespace.display());
        let entering =
            format!("entering the node's network namespace {path}, which needs privilege and hostPID");
        let file = File::open(&settings.host_namespace).context(&entering)?;
        let host = Namespace::enter(Some(file)).await.context(&entering)?;
        let (taken, private) = Host::take(settings, &host).await?;
        let warnings = taken.dropping.iter().map(|chain| {
            format!(
                "the chain {chain} on this node drops forwarded packets by default; \
                 unless it accepts all of the pods' traffic, make it accept what comes from or goes to {range}"
            )
        });
        let warnings: Vec<_> = warnings.collect();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let upkeep = Upkeep::start(taken)?;

        let (porch, listener) =
            private.run(Porch::open).await.context("listening in the private namespace")?;
        let admit = rules::admit(porch.port);
        let admitting = private.run(|| Table::add(Nftables::open()?, admit)).await;
        let _admitting = admitting.context("adding a rule, for which the node's kernel needs nft_tproxy")?;
        let flows = Flows::open(private.clone()).await?;
        let mut _accepting = JoinSet::new();
        _accepting.spawn(porch.clone().serve(TcpListener::from_std(listener)?));
        Ok(Self { range, host, private, upkeep, warnings, porch, flows, _admitting, _accepting })
    }

    /// Takes every new connection and flow from now on, ahead of any older gateway. Call it once ready to serve them, and
    /// again only after dropping what it gave.
    pub async fn listen(&self) -> io::Result<Arrivals> {
        let (range, group) = (self.range, self.porch.port);
        let open = move || {
            let (log, socket, mut nftables) = (Syns::subscribe(group)?, Listener::bind()?, Nftables::open()?);
            let take = rules::take(&mut nftables, range, group, socket.local_addr()?.port())?;
            Ok((Table::add(nftables, take)?, log, socket))
        };
        let opened = self.private.run(open).await;
        let (_taking, log, socket) = opened
            .context("taking new connections, for which the node's kernel needs nft_log and nfnetlink_log")?;
        let (tcp, udp) = (Syns::new(log, self.porch.clone())?, Listener::new(socket, self.flows.clone())?);
        Ok(Arrivals { _taking, tcp, udp })
    }

    /// Connects from an address of the range, or with `None` plainly from the host. The stream has `TCP_NODELAY`.
    pub async fn dial_tcp(&self, from: Option<IpAddr>, to: SocketAddr) -> io::Result<TcpStream> {
        let socket = self.socket(Type::STREAM, from).await?;
        socket.set_tcp_nodelay(true)?;
        TcpSocket::from_std_stream(socket.into()).connect(to).await
    }

    /// As `dial_tcp`. The socket is connected.
    pub async fn dial_udp(&self, from: Option<IpAddr>, to: SocketAddr) -> io::Result<UdpSocket> {
        let socket = self.socket(Type::DGRAM, from).await?;
        socket.connect(&to.into())?;
        // Only now that it has a port of its own: a flow that comes in to the same port shares it.
        socket.set_reuse_address(from.is_some())?;
        UdpSocket::from_std(socket.into())
    }

    async fn socket(&self, kind: Type, from: Option<IpAddr>) -> io::Result<Socket> {
        let from = match from {
            None => return self.host.socket(kind).await,
            Some(IpAddr::V4(from)) if self.range.contains(&from) => from,
            Some(from) => {
                let why = format!("{from} is not in the range {}", self.range);
                return Err(io::Error::new(io::ErrorKind::AddrNotAvailable, why));
            }
        };
        let socket = self.private.socket(kind).await?;
        socket.set_ip_transparent_v4(true)?;
        // Lets connections to different places share a port.
        setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
        socket.bind(&SocketAddr::from((from, 0)).into())?;
        Ok(socket)
    }

    /// Why the range does not lead here, if it does not and cannot be made to. For readiness; cheap.
    pub fn fault(&self) -> Option<String> {
        self.upkeep.fault()
    }

    /// What was found on the node at the start that may stop traffic, and is not ours to change. It has been logged.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Removes this gateway's rules, and the device and route unless another gateway shares them. Call it after draining.
    pub async fn close(&self) {
        self.upkeep.stop().await;
    }
}

/// Dropping it leaves new callers to another gateway, or refuses them if there is none. What has arrived goes on.
pub struct Arrivals {
    // First, so that the rules go before what they lead to.
    _taking: Table,
    tcp: Syns,
    udp: Listener,
}

impl Arrivals {
    /// Cancel safe. An error is final.
    pub async fn next(&mut self) -> io::Result<Arrival> {
        tokio::select! {
            attempt = self.tcp.next() => attempt.map(Arrival::Tcp),
            flow = self.udp.next() => flow.map(Arrival::Udp),
        }
    }
}

trait Context<T> {
    fn context(self, doing: impl Display) -> io::Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, doing: impl Display) -> Self {
        self.map_err(|error| io::Error::new(error.kind(), format!("{doing}: {error}")))
    }
}
