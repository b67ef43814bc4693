//! The ports of a relay that lead home.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use holdfast_core::network::{Opening, Protocol, Relay};
use holdfast_net::udp::{Caller, Port};
use holdfast_net::{Refusal, Stream, tcp};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::Shell;
use crate::network::end::answer;
use crate::network::greeting::accept;
use crate::network::header::Header;

const RETRY: Duration = Duration::from_secs(1);
const BACKLOG: u32 = 4096;

pub async fn keep(shell: Arc<Shell>) {
    let (mut progress, mut tasks) = (shell.end.progress.clone(), JoinSet::new());
    let mut open = BTreeMap::<(u16, Protocol), AbortHandle>::new();
    while progress.changed().await.is_ok() {
        let Some(doors) = shell.end.ask(|core, _| core.doors().collect::<BTreeSet<_>>()).await else {
            return;
        };
        open.extract_if(.., |door, _| !doors.contains(door)).for_each(|(_, task)| task.abort());
        for door in doors {
            open.entry(door).or_insert_with(|| tasks.spawn(shell.clone().hold_open(door)));
        }
        while tasks.try_join_next().is_some() {}
    }
}

impl Shell {
    async fn hold_open(self: Arc<Self>, (door, protocol): (u16, Protocol)) {
        let mut has_complained = false;
        loop {
            let served = match protocol {
                Protocol::Tcp => self.serve_tcp(door).await,
                Protocol::Udp => self.serve_udp(door).await,
            };
            if let Err(error) = served
                && !std::mem::replace(&mut has_complained, true)
            {
                tracing::warn!("cannot listen on {protocol} port {door}, and will keep trying: {error}");
            }
            sleep(RETRY).await;
        }
    }

    async fn serve_tcp(self: &Arc<Self>, door: u16) -> io::Result<()> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(SocketAddr::new(self.ip, door))?;
        let listener = socket.listen(BACKLOG)?;
        loop {
            let (socket, caller) = accept(&listener).await;
            tokio::spawn(self.clone().connect(door, caller.ip(), socket));
        }
    }

    async fn serve_udp(self: &Arc<Self>, door: u16) -> io::Result<()> {
        let mut port = Port::new(UdpSocket::bind((self.ip, door)).await?, &self.end.flows);
        loop {
            tokio::spawn(self.clone().flow(door, port.accept().await?));
        }
    }

    async fn open(&self, door: u16, from: IpAddr) -> Result<Stream, Refusal> {
        let salt = fastrand::u64(..);
        let (host, asked) =
            self.end.decide(from, move |core: &mut Relay, _| core.outbound(door, from, salt)).await?;
        let linked = self.end.links.pick(|one| one.peer == host).await;
        let linked = linked.ok_or_else(|| Refusal::Unable(format!("the gateway on {host} has no link")))?;
        linked.link.open(&Header::Opening(Opening::Home(asked)).bytes())
    }

    /// The kernel has accepted already, so its bytes go ahead of the answer, and a refusal is a reset.
    async fn connect(self: Arc<Self>, door: u16, from: IpAddr, socket: TcpStream) {
        let _open = self.end.ledger.open(Protocol::Tcp);
        let refusal = match Box::pin(self.open(door, from)).await {
            Ok(stream) => tokio::select! {
                biased;
                () = tcp::carry(socket, &stream) => match stream.answer().now_or_never() {
                    Some(Ok(Err(refusal))) => refusal,
                    _ => return,
                },
                Err(refusal) = answer(&stream) => refusal,
            },
            Err(refusal) => {
                tcp::reset(socket);
                refusal
            }
        };
        self.end.ledger.refused(format!("TCP from {from} at port {door}"), &refusal);
    }

    async fn flow(self: Arc<Self>, door: u16, caller: Caller) {
        let (_open, from) = (self.end.ledger.open(Protocol::Udp), caller.address.ip());
        if let Err(refusal) = async { self.end.carry_flow(&caller, self.open(door, from).await?).await }.await
        {
            self.end.ledger.refused(format!("UDP from {from} at port {door}"), &refusal);
        }
    }
}
