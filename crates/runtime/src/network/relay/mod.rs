//! A relay's shell. It takes the gateways' links, and needs no privilege.

mod doors;
mod zone;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use holdfast_core::network::{Opening, Post, Relay};
use holdfast_net::Stream;
use tokio::net::{TcpListener, UdpSocket};
use zone::Zone;

use super::end::{Dialled, End, unknown};
use super::far_end::Credentials;
use super::{far_end, keys};
use crate::{Connection, dns};

pub struct Ports {
    pub links: TcpListener,
    pub dns: (Arc<UdpSocket>, TcpListener),
    /// The remote's cluster DNS.
    pub upstream: SocketAddr,
    pub monitor: Option<TcpListener>,
}

struct Shell {
    ip: IpAddr,
    end: Arc<End<Relay>>,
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
    // The core runs to the very end. It withdraws the EndpointSlices by itself, once it sees its pod terminating.
    let (end, mut tasks) = End::start(Relay::new(post), Relay::is_ready, Relay::edition, Some(remote));
    let zone = Zone { relay: end.clone(), upstream: ports.upstream };
    tasks.spawn(async move { dns::serve(zone, ports.dns.0, &ports.dns.1).await });
    let shell = Arc::new(Shell { ip, end: end.clone() });
    tasks.spawn(doors::keep(shell.clone()));
    let arrived = move |stream, opening| shell.clone().arrived(stream, opening);
    far_end::start(&mut tasks, &end, ports.links, own, arrived);
    super::run_until_drained(&end, tasks, ports.monitor, stop).await
}

impl Shell {
    async fn arrived(self: Arc<Self>, stream: Stream, opening: Opening) {
        let Opening::Twin(asked) = opening else { return stream.refuse(unknown()) };
        let (protocol, asked) = (asked.protocol, Arc::new(asked));
        let name =
            format!("{protocol} to port {} of the twin of pod {} in {}", asked.port, asked.pod, asked.place);
        let dial = |to| (to, Dialled::plainly(protocol, self.ip, to));
        self.end.land(stream, (protocol, name), move |core: &mut Relay, _| core.inbound(&asked), dial).await;
    }
}
