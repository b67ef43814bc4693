//! A relay's shell. It takes the gateways' links, and needs no privilege.

mod doors;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use holdfast_core::network::{Opening, Post, Relay};
use holdfast_net::Stream;
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use super::end::{Dialled, End, Progress, unknown};
use super::far_end::Credentials;
use super::{far_end, keys, metrics};
use crate::dns::Zone;
use crate::server::{Body, Peer, Port};
use crate::{Connection, dns, drive, server};

pub struct Ports {
    pub links: TcpListener,
    pub dns: (Arc<UdpSocket>, TcpListener),
    /// The remote's cluster DNS.
    pub upstream: SocketAddr,
    pub monitor: Option<TcpListener>,
}

struct Shell {
    ip: IpAddr,
    end: End<Relay>,
}

/// Runs until `stop` has resolved and its connections have ended.
pub async fn run(
    post: Post,
    remote: Arc<Connection>,
    ports: Ports,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let own =
        Credentials { name: post.pod.clone(), identity: keys::of_relay(remote.clone(), &post.namespace) };
    let ip = post.ip;
    let (end, core, questions) =
        End::new(Relay::new(post), |core| Progress { ready: core.is_ready(), edition: core.edition() });
    let zone = Zone { relay: end.asker.clone(), upstream: ports.upstream };
    let (shell, mut tasks) = (Arc::new(Shell { ip, end }), JoinSet::new());
    // The core runs to the very end. It withdraws the EndpointSlices by itself, once it sees its pod terminating.
    tasks.spawn(async move { drop(drive(core, &[remote], questions, std::future::pending()).await) });
    tasks.spawn(async move { dns::serve(zone, ports.dns.0, &ports.dns.1).await });
    far_end::start(&mut tasks, &shell, ports.links, own);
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
        metrics::respond(&self.end, request.uri().path(), metrics::fault(&self.end))
    }
}

impl far_end::Shell for Shell {
    type Core = Relay;

    fn end(&self) -> &End<Relay> {
        &self.end
    }

    async fn arrived(self: Arc<Self>, stream: Stream, opening: Opening) {
        let Opening::Twin(asked) = opening else { return stream.refuse(unknown()) };
        let (protocol, asked) = (asked.protocol, Arc::new(asked));
        let name =
            format!("{protocol} to port {} of the twin of pod {} in {}", asked.port, asked.pod, asked.place);
        let dial = |to| (to, Dialled::plainly(protocol, self.ip, to));
        self.end.land(stream, (protocol, name), move |core: &mut Relay, _| core.inbound(&asked), dial).await;
    }
}
