//! Carries a connection or a flow that an end has captured.

use std::net::SocketAddr;
use std::sync::Arc;

use holdfast_core::network::{Opening, Protocol, ToHome, ToTwin};
use holdfast_net::capture::{Arrival, Attempt, Flow};
use holdfast_net::{Refusal, Stream, tcp};

use super::end::{End, Judge, answer};
use super::header::Header;

/// What a core lets pass.
pub trait Passage: Clone + PartialEq + Send + Sync + 'static {
    /// The header of its stream, and the peer that it must go to. With none, any will do.
    fn opening(self) -> (Opening, Option<Arc<str>>);
}

impl Passage for ToTwin {
    fn opening(self) -> (Opening, Option<Arc<str>>) {
        (Opening::Twin(self), None)
    }
}

impl Passage for (Arc<str>, ToHome) {
    fn opening(self) -> (Opening, Option<Arc<str>>) {
        (Opening::Home(self.1), Some(self.0))
    }
}

/// The protocol, the caller, and what it has dialled.
pub fn ends(arrival: &Arrival) -> (Protocol, SocketAddr, SocketAddr) {
    match arrival {
        Arrival::Tcp(attempt) => (Protocol::Tcp, attempt.from(), attempt.to()),
        Arrival::Udp(flow) => (Protocol::Udp, flow.from(), flow.to()),
    }
}

impl<C: 'static> End<C> {
    pub async fn take<T: Passage>(&self, arrival: Arrival, judge: impl Judge<C, T>) {
        let (protocol, from, to) = ends(&arrival);
        let _open = self.ledger.open(protocol);
        let carried = match arrival {
            Arrival::Tcp(attempt) => self.connect(attempt, judge).await,
            Arrival::Udp(flow) => Box::pin(self.flow(flow, judge)).await,
        };
        if let Err(refusal) = carried {
            self.ledger.refused(format!("{protocol} from {} to {to}", from.ip()), &refusal);
        }
    }

    /// Tries one peer after another, while they are unable.
    async fn offer<T, F>(&self, passage: impl Passage, on: impl Fn(Stream) -> F) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, Refusal>>,
    {
        let (opening, peer) = passage.opening();
        let (header, fits) =
            (Header::Opening(opening).bytes(), |one| peer.as_ref().is_none_or(|it| *it == one));
        let mut next = self.links.pick(|one| fits(one.peer.clone())).await;
        let missing = peer.as_ref().map_or("a relay".into(), |host| format!("the gateway on {host}"));
        let (mut tried, mut refusal) =
            (Vec::new(), Refusal::Unable(format!("there is no link to {missing}")));
        while let Some(linked) = next {
            match async { on(linked.link.open(&header)?).await }.await {
                Err(unable @ Refusal::Unable(_)) => refusal = unable,
                outcome => return outcome,
            }
            tried.push(linked);
            // A peer that has answered would say the same on its other link.
            next = self.links.now().best(|one| {
                fits(one.peer.clone()) && !tried.iter().any(|it| it.peer == one.peer && it.is_usable())
            });
        }
        Err(refusal)
    }

    /// The caller's handshake ends only once the target has accepted, so nothing has been sent when a peer fails.
    async fn connect<T: Passage>(&self, attempt: Attempt, judge: impl Judge<C, T>) -> Result<(), Refusal> {
        let (from, answered) =
            (attempt.from().ip(), |stream: Stream| async { answer(&stream).await.map(|()| stream) });
        match Box::pin(async { self.offer(self.decide(from, judge).await?, answered).await }).await {
            Ok(stream) => {
                if let Ok(socket) = Box::pin(attempt.accept()).await {
                    tcp::carry(socket, &stream).await;
                }
                Ok(())
            }
            Err(denied @ Refusal::Denied(_)) => Err(denied),
            Err(refusal) => {
                attempt.refuse();
                Err(refusal)
            }
        }
    }

    async fn flow<T: Passage>(&self, flow: Flow, judge: impl Judge<C, T>) -> Result<(), Refusal> {
        let passage = match self.decide(flow.from().ip(), judge.clone()).await {
            Ok(passage) => passage,
            Err(refusal) => {
                matches!(refusal, Refusal::Refused(_)).then(|| flow.refuse());
                return Err(refusal);
            }
        };
        let Ok(caller) = flow.accept().await else { return Ok(()) };
        let carried = tokio::select! {
            carried = self.offer(passage.clone(), |stream| self.carry_flow(&caller, stream)) => carried,
            () = self.outdated(passage, judge) => Ok(()),
        };
        matches!(carried, Err(Refusal::Refused(_))).then(|| caller.refuse());
        carried
    }
}
