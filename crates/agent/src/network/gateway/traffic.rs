//! The connections that cross at a gateway.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use holdfast_core::network::{Cursor, Dial, Gateway, Opening, Protocol, ToTwin};
use holdfast_net::capture::{self, Arrival, Attempt, Flow};
use holdfast_net::udp::Datagrams;
use holdfast_net::{Refusal, Stream, tcp};

use super::Shell;
use crate::network::end::{Dialled, Header, Judge, answer, unknown};

pub async fn take(shell: &Arc<Shell>) -> Result<()> {
    // Until it can serve them, they are better left to the gateway that it replaces.
    let _ = shell.end.progress.clone().wait_for(|progress| progress.ready).await;
    shell.end.links.until(|table| table.best(|_| true)).await;
    let mut arrivals = shell.capture.listen().await?;
    shell.listening.get_or_init(|| tracing::info!("taking connections to {}", shell.settings.capture.range));
    let own = super::self_test::own_address(shell.settings.capture.range);
    loop {
        match arrivals.next().await.context("cannot take connections any more")? {
            Arrival::Tcp(attempt) if attempt.to() == own => {
                tokio::spawn(async { drop(attempt.accept().await) })
            }
            Arrival::Tcp(attempt) => tokio::spawn(shell.clone().connect(attempt)),
            Arrival::Udp(flow) => tokio::spawn(shell.clone().flow(flow)),
        };
    }
}

fn outbound(protocol: Protocol, from: SocketAddr, to: SocketAddr) -> impl Judge<Gateway, ToTwin> {
    move |core: &mut Gateway, now| core.outbound(now, protocol, from.ip(), to)
}

struct Captured(capture::Datagrams);

impl Datagrams for Captured {
    async fn receive(&self) -> io::Result<Bytes> {
        self.0.recv().await
    }

    async fn deliver(&self, datagram: &[u8]) -> io::Result<()> {
        self.0.send(datagram).await
    }
}

impl Shell {
    /// Tries one relay after another, while they are unable.
    async fn offer<T, F>(&self, asked: ToTwin, on: impl Fn(Stream) -> F) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, Refusal>>,
    {
        let (header, links) = (Header::Opening(Opening::Twin(asked)).bytes(), &self.end.links);
        let mut next = links.pick(|_| true).await;
        let (mut tried, mut refusal) = (Vec::new(), Refusal::Unable("there is no link to a relay".into()));
        while let Some(linked) = next {
            match async { on(linked.link.open(&header)?).await }.await {
                Err(unable @ Refusal::Unable(_)) => refusal = unable,
                outcome => return outcome,
            }
            tried.push(linked);
            // A relay that has answered would say the same on its other link.
            next = links.now().best(|one| !tried.iter().any(|it| it.peer == one.peer && it.is_usable()));
        }
        Err(refusal)
    }

    /// The caller's handshake ends only once the twin has accepted, so nothing has been sent when a relay fails.
    async fn connect(self: Arc<Self>, attempt: Attempt) {
        let (_open, from, to) = (self.end.ledger.open(Protocol::Tcp), attempt.from(), attempt.to());
        let answered = |stream: Stream| async { answer(&stream).await.map(|()| stream) };
        let open = async {
            self.offer(self.end.decide(from.ip(), outbound(Protocol::Tcp, from, to)).await?, answered).await
        };
        match Box::pin(open).await {
            Ok(stream) => {
                if let Ok(socket) = Box::pin(attempt.accept()).await {
                    tcp::carry(socket, &stream).await;
                }
            }
            Err(refusal) => {
                self.end.ledger.refused(format!("TCP from {} to {to}", from.ip()), &refusal);
                if !matches!(refusal, Refusal::Denied(_)) {
                    attempt.refuse();
                }
            }
        }
    }

    async fn flow(self: Arc<Self>, flow: Flow) {
        let (_open, from, to) = (self.end.ledger.open(Protocol::Udp), flow.from(), flow.to());
        let (judge, name) = (outbound(Protocol::Udp, from, to), format!("UDP from {} to {to}", from.ip()));
        let asked = match self.end.decide(from.ip(), judge.clone()).await {
            Ok(asked) => asked,
            Err(refusal) => {
                self.end.ledger.refused(name, &refusal);
                matches!(refusal, Refusal::Refused(_)).then(|| flow.refuse());
                return;
            }
        };
        let Ok(caller) = flow.accept().await.map(Captured) else { return };
        let carried = self.offer(asked.clone(), |stream| self.end.carry_flow(&caller, stream));
        tokio::select! {
            outcome = carried => {
                if let Err(refusal) = outcome {
                    self.end.ledger.refused(name, &refusal);
                    matches!(refusal, Refusal::Refused(_)).then(|| caller.0.refuse());
                }
            }
            () = self.end.outdated(asked, judge) => {}
        }
    }

    pub(super) async fn arrived(self: Arc<Self>, stream: Stream, opening: Opening) {
        let asked = match opening {
            Opening::Home(asked) => Arc::new(asked),
            Opening::Catalogue => return Box::pin(self.tell(stream)).await,
            Opening::Twin(_) => return stream.refuse(unknown()),
        };
        let (protocol, capture) = (asked.protocol, &self.capture);
        let name =
            format!("{protocol} from pod {} to Service {} at {}", asked.caller, asked.service, asked.to);
        let dial = |Dial { from, to }| {
            let dialling = async move {
                match protocol {
                    Protocol::Tcp => capture.dial_tcp(from, to).await.map(Dialled::Tcp),
                    Protocol::Udp => capture.dial_udp(from, to).await.map(Dialled::Udp),
                }
            };
            (to, dialling)
        };
        self.end
            .land(stream, (protocol, name), move |core: &mut Gateway, now| core.inbound(now, &asked), dial)
            .await;
    }

    /// Sends the catalogue and then its changes, for as long as the core vouches for them.
    async fn tell(&self, stream: Stream) {
        let (mut progress, mut cursor) = (self.end.progress.clone(), Cursor::default());
        stream.accept();
        loop {
            progress.mark_unchanged();
            let read = self.end.ask(move |core, _| Some((core.news(&mut cursor)?, cursor))).await;
            let Some((news, moved)) = read.flatten() else { return };
            cursor = moved;
            for news in news {
                let mut line = serde_json::to_vec(&news).unwrap_or_default();
                line.push(b'\n');
                let Ok(()) = stream.send(&line).await else { return };
            }
            tokio::select! {
                Ok(()) = progress.changed() => {}
                _ = stream.broken() => return,
            }
        }
    }
}
