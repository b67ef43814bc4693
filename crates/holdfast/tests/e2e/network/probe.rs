//! Pods that only sleep, while the test itself listens and dials in their network namespaces.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use Port::{Tcp, Udp};
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holdfast_core::api::Json;
use holdfast_lab::{Container, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::time::timeout;

use super::rig::*;
use crate::kit::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Port {
    Tcp(u16),
    Udp(u16),
}

/// Every probe listens on these, and its Services have them.
pub const PORTS: [Port; 5] = [Tcp(80), Tcp(81), Tcp(90), Udp(80), Udp(81)];
/// And they have this one, on which none listens.
pub const CLOSED: u16 = 99;
/// How long a loaded machine may take to answer over a path that works.
pub const PROMPTLY: Duration = Duration::from_secs(20);

impl Port {
    pub fn parts(self) -> (&'static str, u16) {
        match self {
            Tcp(number) => ("TCP", number),
            Udp(number) => ("UDP", number),
        }
    }
}

/// A server's first line.
#[derive(Debug)]
pub struct Greeting {
    pub server: String,
    /// As the server sees it.
    pub caller: IpAddr,
}

impl Greeting {
    fn parse(line: &str) -> Result<Self> {
        let (server, caller) = line.trim().split_once(' ').with_context(|| format!("it said {line:?}"))?;
        Ok(Self { server: server.into(), caller: caller.parse()? })
    }
}

/// A TCP connection to a probe. That echoes each line but `reset`, and says `bye` after the last.
pub struct Call {
    pub greeting: Greeting,
    pub stream: BufReader<TcpStream>,
}

impl Call {
    pub async fn open(socket: TcpSocket, to: SocketAddr) -> Result<Self> {
        let open = async {
            let (mut stream, mut line) = (BufReader::new(socket.connect(to).await?), String::new());
            stream.read_line(&mut line).await?;
            anyhow::Ok(Self { greeting: Greeting::parse(&line)?, stream })
        };
        timeout(PROMPTLY, open).await.map_err(Into::into).flatten().with_context(|| format!("dialling {to}"))
    }

    pub async fn echo(&mut self, length: usize) -> Result<()> {
        let line = "x".repeat(length) + "\n";
        let mut heard = vec![0; line.len()];
        let echo = async {
            self.stream.write_all(line.as_bytes()).await?;
            self.stream.read_exact(&mut heard).await
        };
        timeout(PROMPTLY, echo).await?.with_context(|| format!("talking to {}", self.greeting.server))?;
        ensure!(heard == line.as_bytes(), "the echo differs");
        Ok(())
    }
}

/// Asks a probe who it is.
pub async fn greet(from: &Container, ip: IpAddr, port: Port) -> Result<Greeting> {
    match port {
        Tcp(port) => Ok(Call::open(from.enter(tcp)?, (ip, port).into()).await?.greeting),
        Udp(port) => ask(from.enter(|| udp(0))?, (ip, port).into()).await,
    }
}

pub async fn ask(socket: std::net::UdpSocket, to: SocketAddr) -> Result<Greeting> {
    let (socket, mut reply) = (UdpSocket::from_std(socket)?, [0; 100]);
    socket.connect(to).await?;
    socket.send(b"?").await?;
    let length =
        timeout(PROMPTLY, socket.recv(&mut reply)).await.with_context(|| format!("asking {to} by UDP"))??;
    Greeting::parse(std::str::from_utf8(&reply[..length])?)
}

pub fn tcp() -> Result<TcpSocket> {
    Ok(TcpSocket::new_v4()?)
}

pub fn udp(port: u16) -> Result<std::net::UdpSocket> {
    let socket = std::net::UdpSocket::bind(("0.0.0.0", port))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

#[derive(Clone)]
pub struct Probe {
    pub name: String,
    /// As home shows it.
    pub pod: Value,
    pub ip: IpAddr,
    pub inside: Container,
    /// The last line of each connection that its caller has reset.
    pub resets: Arc<Mutex<Vec<String>>>,
}

impl Probe {
    /// Also makes a Service of the same name. `extra` is merged into the pod.
    pub async fn start(rig: &Rig, space: &Space<'_>, name: &str, node: &str, extra: Value) -> Result<Self> {
        space.create("services", &probe_service(name, json!({"selector": {"app": name}}))).await?;
        let spec = merged(running("exec sleep 9999"), json!({"hostname": name, "subdomain": "members"}));
        let pod = rig.pair.run(&space.name, &merged(app_pod(name, on(node, spec)), extra)).await?;
        let ip = pod["status"]["podIP"].text().parse().with_context(|| format!("{name} has no podIP"))?;
        let probe =
            Self { name: name.into(), inside: rig.container(&pod).await?, ip, pod, resets: Arc::default() };
        PORTS.into_iter().try_for_each(|port| probe.listen(port))?;
        Ok(probe)
    }

    pub fn is_twin(&self) -> bool {
        node_of(&self.pod) == NODE
    }

    pub fn service_name(&self) -> String {
        format!("{}.{}.svc.cluster.local", self.name, namespace_of(&self.pod))
    }

    pub fn member_name(&self) -> String {
        format!("{}.members.{}.svc.cluster.local", self.name, namespace_of(&self.pod))
    }

    pub fn listen(&self, port: Port) -> Result<()> {
        match port {
            Tcp(port) => {
                let socket = self.inside.enter(tcp)?;
                socket.bind(([0; 4], port).into())?;
                tokio::spawn(accept(socket.listen(256)?, self.name.clone(), self.resets.clone()));
            }
            Udp(port) => {
                let (socket, name) =
                    (UdpSocket::from_std(self.inside.enter(|| udp(port))?)?, self.name.clone());
                tokio::spawn(async move {
                    while let Ok((_, caller)) = socket.recv_from(&mut [0; 100]).await {
                        let _ = socket.send_to(format!("{name} {}", caller.ip()).as_bytes(), caller).await;
                    }
                });
            }
        }
        Ok(())
    }

    /// As the C library does it there.
    pub async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>> {
        let found = self.inside.sh(&format!("getent ahostsv4 {name}")).await;
        let found = found.ok().with_context(|| format!("{name} does not resolve in {}", self.name))?;
        let lines = found.lines().filter(|line| line.contains("STREAM"));
        lines.map(|line| Ok(line.split(' ').next().unwrap_or_default().parse()?)).collect()
    }

    pub async fn call(&self, ip: IpAddr, port: u16) -> Result<Call> {
        let call = Call::open(self.inside.enter(tcp)?, (ip, port).into()).await;
        call.with_context(|| format!("from {}", self.name))
    }

    /// Waits until this name leads to that probe, and returns the address.
    pub async fn find(&self, name: &str, target: &Probe) -> Result<IpAddr> {
        eventually(PATIENCE, &format!("{name} to lead from {} to {}", self.name, target.name), || async {
            let ip = self.resolve(name).await?[0];
            let server = self.call(ip, 80).await?.greeting.server;
            ensure!(server == target.name, "{server} answers");
            Ok(ip)
        })
        .await
    }

    /// [`Self::find`], by the other's Service.
    pub async fn way_to(&self, target: &Probe) -> Result<IpAddr> {
        self.find(&target.service_name(), target).await
    }
}

async fn accept(listener: TcpListener, name: String, resets: Arc<Mutex<Vec<String>>>) {
    while let Ok((stream, caller)) = listener.accept().await {
        let (greeting, resets) = (format!("{name} {}\n", caller.ip()), resets.clone());
        tokio::spawn(async move {
            let mut last = String::new();
            let ended = answer(BufReader::new(stream), &greeting, &mut last).await;
            if ended.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset) {
                resets.lock().unwrap().push(last);
            }
        });
    }
}

async fn answer(mut stream: BufReader<TcpStream>, greeting: &str, last: &mut String) -> std::io::Result<()> {
    stream.write_all(greeting.as_bytes()).await?;
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).await?;
        match &*line {
            "" => return stream.write_all(b"bye\n").await,
            "reset\n" => return stream.get_ref().set_zero_linger(),
            _ => stream.write_all(line.as_bytes()).await?,
        }
        *last = line;
    }
}

/// A Service with the probes' ports, named as in `tcp-80`.
pub fn probe_service(name: &str, spec: Value) -> Value {
    let ports = PORTS.into_iter().chain([Tcp(CLOSED)]).map(Port::parts).map(|(protocol, port)| {
        json!({"name": format!("{}-{port}", protocol.to_lowercase()), "protocol": protocol, "port": port})
    });
    object(name, merged(json!({"ports": ports.collect::<Value>()}), spec))
}

/// Selects every probe of a namespace.
pub fn members() -> Value {
    probe_service("members", json!({"clusterIP": "None", "selector": {"probe": "yes"}}))
}

/// The probes that most checks share, in the namespace `four`. The Service `all` selects them all.
pub struct Four {
    /// One on each real node.
    pub home: [Probe; 2],
    pub twins: [Probe; 2],
}

impl Four {
    pub async fn start(rig: &Rig) -> Result<Self> {
        let space = rig.offloaded("four", "both").await?;
        space.create("services", &members()).await?;
        space.create("services", &probe_service("all", json!({"selector": {"probe": "yes"}}))).await?;
        let places = [("home-1", FIRST), ("home-2", SECOND), ("twin-1", NODE), ("twin-2", NODE)];
        let started = try_join_all(places.map(|(name, node)| {
            let labels = json!({"probe": "yes", "side": name[..4]});
            Probe::start(rig, &space, name, node, json!({"metadata": {"labels": labels}}))
        }));
        let all = started.await?;
        Ok(Self { home: [0, 1].map(|at| all[at].clone()), twins: [2, 3].map(|at| all[at].clone()) })
    }

    pub fn space(rig: &Rig) -> Space<'_> {
        Space { pair: &rig.pair, name: "four".into() }
    }

    /// Each caller and server that lie on different sides, once for each direction and real node.
    pub fn crossings(&self) -> [(&Probe, &Probe); 4] {
        let Self { home: [first, second], twins: [one, other] } = self;
        [(first, one), (second, other), (one, second), (other, first)]
    }

    /// `count` connections for each crossing.
    pub async fn calls(&self, count: usize) -> Result<Vec<Call>> {
        let mut calls = vec![];
        for (from, to) in self.crossings() {
            let ip = from.way_to(to).await?;
            calls.extend(try_join_all((0..count).map(|_| from.call(ip, 80))).await?);
        }
        Ok(calls)
    }
}

/// Talks on every connection until one fails.
pub async fn chat<T>(calls: &mut [Call]) -> Result<T> {
    loop {
        let echoes = calls.iter_mut().map(|call| call.echo(100));
        try_join_all(echoes).await.context("an old connection was cut")?;
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}
