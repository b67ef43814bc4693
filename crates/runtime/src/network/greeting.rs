//! The port on which an end takes links, from callers that it does not know yet.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_net::{LinkError, tcp};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::server::{self, Lobby};

/// Of callers that have yet to show a key.
const MOST_STRANGERS: usize = 256;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// `greet` makes a link of a connection, and has `patience` for that.
pub async fn take_links<F>(listener: TcpListener, patience: Duration, greet: impl Fn(TcpStream) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (lobby, mut greetings, mut complained) =
        (Lobby::new(MOST_STRANGERS), JoinSet::new(), None::<Instant>);
    loop {
        tokio::select! {
            (socket, caller) = accept(&listener) => {
                tcp::tune(&socket);
                let (greeting, seat) = (greet(socket), lobby.enter(caller.ip()));
                greetings.spawn(async move { (caller, seat.hold(timeout(patience, greeting)).await) });
            }
            Some(greeted) = greetings.join_next() => {
                if let Ok((caller, Some(Ok(Err(error))))) = greeted
                    // That is a load balancer's probe.
                    && !matches!(error.downcast_ref(), Some(LinkError::Closed | LinkError::Io(_)))
                    && complained.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL)
                {
                    tracing::warn!("no link with {}: {error:#}", caller.ip());
                    complained = Some(Instant::now());
                }
            }
        }
    }
}

pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    server::accept(listener, Duration::from_millis(100)).await
}
