//! Incoming TCP. A rule copies each SYN to us and drops it. Sent again with our mark, it meets our listener; sent again
//! with another, it meets no listener, and the kernel resets it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::oneshot;

use super::netfilter::{Attributes, Message};
use super::netlink::{Netlink, messages, unless};
use super::packet::{Ends, Sender, Syn};
use super::places::{Place, Places};
use super::{BACKLOG_BYTES, rules};
use crate::{lock, tcp};

/// Lets the kernel send its SYN-ACK four times. Nothing tells us of a caller that has given up.
const HANDSHAKE: Duration = Duration::from_secs(8);
/// Room for a SYN with the data of TCP Fast Open. A larger one is dropped, and its sender tries again without data.
const SYN_BYTES: u32 = 1500;

/// The SYNs that are held.
pub(super) struct Porch {
    /// The listener's port, which no other gateway has, and so also our mark and log group.
    pub port: u16,
    admitting: Sender,
    refusing: Sender,
    held: Mutex<HashMap<Ends, Held>>,
    places: Places,
}

struct Held {
    syn: Syn,
    accepted: Option<oneshot::Sender<TcpStream>>,
    _place: Place,
}

impl Porch {
    /// Opens one, with its listener, in this thread's network namespace.
    pub fn open() -> io::Result<(Arc<Self>, std::net::TcpListener)> {
        let listener = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
        listener.set_ip_transparent_v4(true)?;
        listener.set_tcp_nodelay(true)?;
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        listener.listen(i32::MAX)?;
        let listener = std::net::TcpListener::from(listener);
        let port = listener.local_addr()?.port();
        let (admitting, refusing) = (Sender::open(port.into())?, Sender::open(rules::SETTLED)?);
        Ok((
            Arc::new(Self { port, admitting, refusing, held: Mutex::default(), places: Places::default() }),
            listener,
        ))
    }

    /// Hands each connection to the attempt that awaits it.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, from)) => self.hand_over(stream, from),
                Err(error) => {
                    tracing::warn!(%error, "could not accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn hand_over(&self, stream: TcpStream, from: SocketAddr) {
        let waiting = match (from, stream.local_addr()) {
            (SocketAddr::V4(from), Ok(SocketAddr::V4(to))) => {
                lock(&self.held).get_mut(&Ends { from, to }).and_then(|held| held.accepted.take())
            }
            _ => None,
        };
        let unwanted = match waiting {
            Some(waiting) => waiting.send(stream).err(),
            None => Some(stream),
        };
        if let Some(stream) = unwanted {
            // A reset, since a clean end would pass for an empty answer.
            tcp::reset(stream);
        }
    }

    /// Gives an attempt, unless the SYN is a retransmission or there is no room for it.
    fn hold(self: &Arc<Self>, syn: Syn) -> Option<Attempt> {
        let ends = syn.ends;
        match lock(&self.held).entry(ends) {
            Entry::Occupied(mut held) => {
                if held.get().accepted.is_some() {
                    self.admitting.syn(&syn);
                }
                held.get_mut().syn = syn;
                None
            }
            Entry::Vacant(vacant) => {
                vacant.insert(Held { syn, accepted: None, _place: self.places.take(*ends.from.ip())? });
                Some(Attempt { ends, porch: self.clone() })
            }
        }
    }
}

/// The copies of SYNs that the rule sends. The numbers are those of `linux/netfilter/nfnetlink_log.h`.
pub(super) struct Syns {
    /// A netlink socket, which is read as any socket of datagrams is.
    log: UdpSocket,
    porch: Arc<Porch>,
}

impl Syns {
    /// Subscribes to a log group in this thread's network namespace.
    pub fn subscribe(group: u16) -> io::Result<Socket> {
        let mut log = Netlink::open(libc::NETLINK_NETFILTER)?;
        setsockopt(&log.0, sockopt::RcvBufForce, &BACKLOG_BYTES)?;
        let mode = [&SYN_BYTES.to_be_bytes()[..], &[libc::NFULNL_COPY_PACKET as u8, 0]].concat();
        let attributes = Attributes::new()
            .bytes(libc::NFULA_CFG_CMD as u16, &[libc::NFULNL_CFG_CMD_BIND as u8])
            .bytes(libc::NFULA_CFG_MODE as u16, &mode)
            // One packet to a datagram, and at once.
            .number(libc::NFULA_CFG_QTHRESH as u16, 1);
        let kind = (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG) as u16;
        log.ask([(Message { kind, family: 0, resource: group, attributes }, 0)])?;
        Ok(log.0)
    }

    pub fn new(log: Socket, porch: Arc<Porch>) -> io::Result<Self> {
        Ok(Self { log: UdpSocket::from_std(log.into())?, porch })
    }

    pub async fn next(&self) -> io::Result<Attempt> {
        let mut buffer = [0; 4096];
        loop {
            // Callers send again what overflowed.
            let Some(length) = unless(Errno::ENOBUFS, self.log.recv(&mut buffer).await)? else { continue };
            let mut copies = messages::<Message>(&buffer[..length]).into_iter().flatten();
            let packet = copies.find_map(|copy| copy.attributes.get(libc::NFULA_PAYLOAD as u16));
            if let Some(attempt) = packet.and_then(Syn::parse).and_then(|syn| self.porch.hold(syn)) {
                return Ok(attempt);
            }
        }
    }
}

/// A caller that is still in `connect`. Dropping it is silence, and the caller's next SYN is then a new attempt.
pub struct Attempt {
    ends: Ends,
    porch: Arc<Porch>,
}

impl Attempt {
    pub fn from(&self) -> SocketAddr {
        self.ends.from.into()
    }

    pub fn to(&self) -> SocketAddr {
        self.ends.to.into()
    }

    /// Completes the handshake, or times out if the caller has given up. The stream has `TCP_NODELAY`.
    pub async fn accept(self) -> io::Result<TcpStream> {
        let (accepted, stream) = oneshot::channel();
        let syn = lock(&self.porch.held).get_mut(&self.ends).map(|held| {
            held.accepted = Some(accepted);
            held.syn.clone()
        });
        syn.inspect(|syn| self.porch.admitting.syn(syn));
        let stream = tokio::time::timeout(HANDSHAKE, stream).await.ok().and_then(Result::ok);
        stream
            .ok_or_else(|| io::Error::new(io::ErrorKind::TimedOut, "the caller did not finish its handshake"))
    }

    /// The caller's `connect` fails with `ECONNREFUSED`.
    pub fn refuse(self) {
        let syn = lock(&self.porch.held).get(&self.ends).map(|held| held.syn.clone());
        let porch = self.porch.clone();
        // First, so that a prompt call from the same port is not taken for a retransmission.
        drop(self);
        syn.inspect(|syn| porch.refusing.syn(syn));
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        lock(&self.porch.held).remove(&self.ends);
    }
}
