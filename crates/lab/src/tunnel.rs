//! The way from an API server into its cluster, as k3s and the managed platforms lay it: through a node.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};

use crate::api::{items, text};
use crate::control_plane::ControlPlane;
use crate::netns::{Endpoint, Netns};
use crate::real::RealNode;
use crate::task::serve;

/// The API server reads this when it starts, and dials the socket only later.
pub(crate) fn configure(plane: &ControlPlane) -> Result<()> {
    let connection =
        json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "tunnel.sock"}}});
    let config = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    });
    Ok(fs::write(plane.dir.join("egress.json"), config.to_string())?)
}

pub(crate) fn start(plane: &Arc<ControlPlane>, nodes: &[RealNode]) -> Result<()> {
    let listener = UnixListener::bind(plane.dir.join("tunnel.sock"))?;
    let tunnel = Arc::new(Tunnel {
        plane: plane.clone(),
        far_end: nodes.first().context("a tunnel needs a real node")?.host.netns.clone(),
        nodes: nodes.iter().map(|node| node.name().into()).collect(),
    });
    plane.site.background(async move {
        serve(|| listener.accept(), |(client, _)| tunnel.clone().carry(client)).await;
    })
}

struct Tunnel {
    plane: Arc<ControlPlane>,
    far_end: Netns,
    /// Those that have an end of it.
    nodes: Vec<String>,
}

impl Tunnel {
    async fn carry(self: Arc<Self>, client: UnixStream) -> Result<()> {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(client.read_line(&mut head).await? > 0, "the request ends early");
        }
        let Ok(mut server) = self.dial(head.split(' ').nth(1).unwrap_or("")).await else {
            return Ok(client.write_all(b"HTTP/1.1 502 Bad Gateway\r\n\r\n").await?);
        };
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?)
    }

    async fn dial(&self, target: &str) -> Result<TcpStream> {
        let addr: SocketAddr = target.parse()?;
        let is_its_kubelet = |node: &&Value| {
            let address = json!({"type": "InternalIP", "address": addr.ip()});
            items(&node["status"]["addresses"]).contains(&address)
                && node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"] == addr.port()
        };
        if self.plane.spec.k3s
            && let Some(node) = self.plane.api.list("/api/v1/nodes").await?.iter().find(is_its_kubelet)
        {
            ensure!(self.nodes.iter().any(|it| it == text(&node["metadata"]["name"])), "it has no session");
        }
        Endpoint { netns: Some(self.far_end.clone()), addr }.connect().await
    }
}
