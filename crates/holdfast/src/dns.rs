//! `holdfast dns`: home's names for twins.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdfast_core::Config;
use holdfast_core::config::flags::parse_node_name;
use holdfast_core::config::{Layout, flags};
use holdfast_runtime::dns;
use holdfast_runtime::dns::Forwarder;
use tokio::net::{TcpListener, UdpSocket};

use crate::options::Domains;

const RESOLV_CONF: &str = "/etc/resolv.conf";

#[derive(clap::Args)]
pub struct Args {
    /// The virtual node's name
    #[arg(long, value_name = "NAME", value_parser = parse_node_name)]
    node_name: String,
    /// The UID of home's kube-system namespace, which is also the label holdfast.dev/home of every twin
    #[arg(long, value_name = "UID", value_parser = flags::home_id, required_unless_present = "home_id_file")]
    home_id: Option<String>,
    /// A file that holds that UID. It is waited for, and followed
    #[arg(long, value_name = "FILE", conflicts_with = "home_id")]
    home_id_file: Option<PathBuf>,
    /// The agent's layout
    #[arg(long, default_value = "suffixed")]
    layout: Layout,
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    domains: Domains,
}

/// The flags of any name server of ours.
#[derive(clap::Args)]
pub struct Ports {
    /// Where to answer questions for names, over UDP and TCP
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:5353")]
    listen: SocketAddr,
    /// The remote's cluster DNS [default: the first nameserver in /etc/resolv.conf]
    #[arg(long, value_name = "IP[:PORT]", value_parser = parse_server)]
    upstream: Option<SocketAddr>,
}

impl Ports {
    pub fn upstream(&self) -> Result<SocketAddr> {
        let upstream = (self.upstream.or_else(first_nameserver))
            .with_context(|| format!("{RESOLV_CONF} names no server; pass --upstream"))?;
        ensure!(upstream != self.listen, "--upstream is this very server; give the remote's cluster DNS");
        Ok(upstream)
    }

    pub async fn open(&self) -> Result<(Arc<UdpSocket>, TcpListener)> {
        let listen = self.listen;
        let (datagrams, streams) = tokio::try_join!(UdpSocket::bind(listen), TcpListener::bind(listen))
            .map_err(|error| anyhow::anyhow!("cannot listen on {listen}: {error}; pass another --listen"))?;
        Ok((Arc::new(datagrams), streams))
    }
}

fn parse_server(text: &str) -> Result<SocketAddr, String> {
    let bare = text.parse::<IpAddr>().map(|ip| (ip, 53).into());
    bare.or(text.parse())
        .map_err(|_| format!("{text:?} is not an address; write it like 10.96.0.10 or 10.96.0.10:53"))
}

fn first_nameserver() -> Option<SocketAddr> {
    let text = std::fs::read_to_string(RESOLV_CONF).ok()?;
    text.lines().find_map(|line| {
        parse_server(line.trim().strip_prefix("nameserver")?.split_whitespace().next()?).ok()
    })
}

pub async fn run(args: Args) -> Result<()> {
    let (stop, upstream) = (crate::stop_signal()?, args.ports.upstream()?);
    let mut config =
        Config { layout: args.layout, ..Config::new(&args.node_name, args.home_id.as_deref().unwrap_or("")) };
    args.domains.apply(&mut config.network);
    tokio::select! {
        served = serve(config, args.home_id_file, args.ports, upstream) => served,
        () = stop => Ok(()),
    }
}

/// Resolves once the file names another home than `known`.
async fn next_home(file: Option<&PathBuf>, known: &str) -> String {
    let Some(file) = file else { return std::future::pending().await };
    loop {
        let found = std::fs::read_to_string(file).ok().and_then(|text| flags::home_id(text.trim()).ok());
        if let Some(found) = found.filter(|found| found != known) {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(if known.is_empty() { 100 } else { 1000 })).await;
    }
}

async fn serve(mut config: Config, file: Option<PathBuf>, ports: Ports, upstream: SocketAddr) -> Result<()> {
    if config.home_id.is_empty() {
        config.home_id = next_home(file.as_ref(), "").await.into();
    }
    let (listen, (datagrams, streams)) = (ports.listen, ports.open().await?);
    loop {
        tracing::info!("answering on {listen} for home {}, by way of {upstream}", config.home_id);
        tokio::select! {
            () = dns::serve(Forwarder { config: config.clone(), upstream }, datagrams.clone(), &streams) => {}
            home = next_home(file.as_ref(), &config.home_id) => config.home_id = home.into(),
        }
    }
}
