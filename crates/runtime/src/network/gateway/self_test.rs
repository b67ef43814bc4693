//! Real traffic over each hop that a gateway can reach, for `holdfast doctor`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use holdfast_core::network::report::SelfTest;
use holdfast_core::network::{Ipv4Net, Opening};
use holdfast_net::Refusal;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;

use super::Shell;
use crate::network::echo;
use crate::network::end::answer;
use crate::network::header::Header;

const PATIENCE: Duration = Duration::from_secs(5);

/// No pod has this address, and the gateway takes connections to it itself.
pub fn own_address(range: Ipv4Net) -> SocketAddr {
    (Ipv4Addr::from_bits(range.network().to_bits() + 1), 9).into()
}

async fn failure(attempt: impl Future<Output = Result<()>>) -> Option<String> {
    let outcome = timeout(PATIENCE, attempt).await.context("nothing answers").flatten();
    outcome.err().map(|error| format!("{error:#}"))
}

impl Shell {
    /// The gateway's pod is an ordinary one of this node, and so stands for them all.
    pub(super) async fn self_test(&self) -> SelfTest {
        let (own, links) = (own_address(self.settings.capture.range), self.end.links.now().all.clone());
        let capture = async { Ok(TcpStream::connect(own).await.map(drop)?) };
        let dial = async {
            // Connecting a UDP socket picks this pod's address, and sends nothing.
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
            socket.connect(own).await?;
            let listener = TcpListener::bind((socket.local_addr()?.ip(), 0)).await?;
            let dialling = self.capture.dial_tcp(Some(own.ip()), listener.local_addr()?);
            let caller: IpAddr = tokio::try_join!(dialling, listener.accept())?.1.1.ip();
            ensure!(caller == own.ip(), "the node has rewritten the caller's address to {caller}");
            Ok(())
        };
        let sample =
            self.end.ask(|core, _| core.sample()).await.flatten().zip(self.end.links.now().best(|_| true));
        let twin = async {
            let Some((asked, linked)) = &sample else { return Ok(()) };
            match answer(&linked.link.open(&Header::Opening(Opening::Twin(asked.clone())).bytes())?).await {
                // The port is closed, and that word has come from the twin.
                Ok(()) | Err(Refusal::Refused(_)) => Ok(()),
                Err(other) => Err(other.into()),
            }
        };
        let (links, capture_failure, dial_failure, twin_failure) = tokio::join!(
            join_all(links.into_iter().map(echo::test)),
            failure(capture),
            failure(dial),
            failure(twin)
        );
        SelfTest { links, capture_failure, dial_failure, tried_twin: sample.is_some(), twin_failure }
    }
}
