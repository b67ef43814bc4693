//! Incoming UDP. A flow's first datagrams come to one listener. Once accepted, it has a connected socket at the address
//! that was dialled, which the kernel prefers to any gateway's listener.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::io::{self, IoSliceMut, Read};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, setsockopt, sockopt};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::namespace::Namespace;
use super::packet::{Ends, Sender};
use super::places::{Place, Places};
use super::{BACKLOG_BYTES, rules};
use crate::lock;
use crate::tcp::SCRATCH;

/// What may wait of the datagrams that came to the listener: in all, and for one flow.
const EARLY_BYTES: usize = 16 << 20;
const EARLY_BYTES_OF_A_FLOW: usize = 256 << 10;
/// What a datagram counts for beyond its length, so that empty ones are bounded too.
const OVERHEAD_BYTES: usize = 128;

/// The flows that are known.
pub(super) struct Flows {
    private: Namespace,
    refusing: Sender,
    known: Mutex<HashMap<Ends, Arc<Early>>>,
    places: Places,
    room: Arc<Semaphore>,
}

/// What came to the listener for one flow.
#[derive(Default)]
struct Early {
    datagrams: Mutex<VecDeque<(Bytes, OwnedSemaphorePermit)>>,
    more: Notify,
}

impl Flows {
    pub async fn open(private: Namespace) -> io::Result<Arc<Self>> {
        let refusing = private.run(|| Sender::open(rules::SETTLED)).await?;
        let room = Arc::new(Semaphore::new(EARLY_BYTES));
        Ok(Arc::new(Self { private, refusing, known: Mutex::default(), places: Places::default(), room }))
    }

    /// Keeps the datagram if there is room, and gives its flow if that is new.
    fn hold(self: &Arc<Self>, ends: Ends, datagram: Bytes) -> Option<Flow> {
        let room = self.room.clone().try_acquire_many_owned((datagram.len() + OVERHEAD_BYTES) as u32).ok()?;
        let (early, place) = match lock(&self.known).entry(ends) {
            Entry::Occupied(known) => (known.get().clone(), None),
            Entry::Vacant(vacant) => {
                let place = self.places.take(*ends.from.ip())?;
                (vacant.insert(Arc::default()).clone(), Some(place))
            }
        };
        let mut datagrams = lock(&early.datagrams);
        if datagrams.iter().map(|(_, room)| room.num_permits()).sum::<usize>() < EARLY_BYTES_OF_A_FLOW {
            datagrams.push_back((datagram, room));
            early.more.notify_one();
        }
        drop(datagrams);
        place.map(|place| Flow { known: Known { ends, early, flows: self.clone() }, _place: place })
    }
}

pub(super) struct Listener {
    socket: UdpSocket,
    flows: Arc<Flows>,
}

impl Listener {
    /// Binds a port in this thread's network namespace.
    pub fn bind() -> io::Result<std::net::UdpSocket> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        socket.set_ip_transparent_v4(true)?;
        setsockopt(&socket, sockopt::Ipv4OrigDstAddr, &true)?;
        setsockopt(&socket, sockopt::RcvBufForce, &BACKLOG_BYTES)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        Ok(socket.into())
    }

    pub fn new(socket: std::net::UdpSocket, flows: Arc<Flows>) -> io::Result<Self> {
        Ok(Self { socket: UdpSocket::from_std(socket)?, flows })
    }

    pub async fn next(&self) -> io::Result<Flow> {
        loop {
            let read = || SCRATCH.with_borrow_mut(|buffer| self.read(buffer));
            let datagram = self.socket.async_io(Interest::READABLE, read).await?;
            if let Some(flow) = datagram.and_then(|(ends, datagram)| self.flows.hold(ends, datagram)) {
                return Ok(flow);
            }
        }
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<Option<(Ends, Bytes)>> {
        let mut control = nix::cmsg_space!(nix::libc::sockaddr_in);
        let mut parts = [IoSliceMut::new(buffer)];
        let message = recvmsg::<SockaddrIn>(
            self.socket.as_raw_fd(),
            &mut parts,
            Some(&mut control),
            MsgFlags::empty(),
        )?;
        let to = message.cmsgs()?.find_map(|control| match control {
            ControlMessageOwned::Ipv4OrigDstAddr(to) => Some(SocketAddrV4::from(SockaddrIn::from(to))),
            _ => None,
        });
        let (ends, length) =
            (message.address.zip(to).map(|(from, to)| Ends { from: from.into(), to }), message.bytes);
        Ok(ends.map(|ends| (ends, Bytes::copy_from_slice(&buffer[..length]))))
    }
}

/// A flow's entry among the known ones.
struct Known {
    ends: Ends,
    early: Arc<Early>,
    flows: Arc<Flows>,
}

impl Drop for Known {
    fn drop(&mut self) {
        lock(&self.flows.known).remove(&self.ends);
    }
}

/// The first datagrams of a flow. Dropping it is silence, and the next datagram is then a new flow.
pub struct Flow {
    known: Known,
    _place: Place,
}

impl Flow {
    pub fn from(&self) -> SocketAddr {
        self.known.ends.from.into()
    }

    pub fn to(&self) -> SocketAddr {
        self.known.ends.to.into()
    }

    pub async fn accept(self) -> io::Result<Datagrams> {
        let socket = self.known.flows.private.socket(Type::DGRAM).await?;
        socket.set_ip_transparent_v4(true)?;
        socket.set_reuse_address(true)?;
        socket.bind(&self.to().into())?;
        socket.connect(&self.from().into())?;
        Ok(Datagrams { socket: UdpSocket::from_std(socket.into())?, known: self.known })
    }

    /// Tells the caller that the port is unreachable.
    pub fn refuse(self) {
        let (ends, flows) = (self.known.ends, self.known.flows.clone());
        // First, so that the caller's next datagram is a new flow.
        drop(self);
        flows.refusing.port_unreachable(ends);
    }
}

/// An accepted flow. It lasts until it is dropped, so its holder sets the idle time-out and the cap.
pub struct Datagrams {
    socket: UdpSocket,
    known: Known,
}

impl Datagrams {
    /// Tells the caller that the port is unreachable.
    pub fn refuse(&self) {
        self.known.flows.refusing.port_unreachable(self.known.ends);
    }
}

impl crate::udp::Datagrams for Datagrams {
    /// The caller's next datagram, from its first on. It is cancel safe, and holds no buffer while it waits.
    async fn receive(&self) -> io::Result<Bytes> {
        let read = |buffer: &mut Vec<u8>| {
            let length = (&*SockRef::from(&self.socket)).read(buffer)?;
            Ok(Bytes::copy_from_slice(&buffer[..length]))
        };
        loop {
            if let Some((datagram, _)) = lock(&self.known.early.datagrams).pop_front() {
                return Ok(datagram);
            }
            let interest = Interest::READABLE | Interest::ERROR;
            tokio::select! {
                biased;
                () = self.known.early.more.notified() => {}
                datagram = self.socket.async_io(interest, || SCRATCH.with_borrow_mut(read)) => return datagram,
            }
        }
    }

    async fn deliver(&self, datagram: &[u8]) -> io::Result<()> {
        self.socket.send(datagram).await.map(drop)
    }
}
