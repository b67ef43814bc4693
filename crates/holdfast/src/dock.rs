//! `holdfast dock` and `holdfast dialler`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use holdfast_core::config::flags;
use holdfast_core::ops::peering::docks::{API_SERVER_PORT, LINK_PORT, RELAYS_PORT};
use holdfast_runtime::listen;
use holdfast_runtime::network::dial_home::{End, dialler, dock};
use tokio::net::TcpListener;

use crate::options::Monitoring;

#[derive(clap::Args)]
struct Common {
    /// This pod's address, by which the other end tells it from its like
    #[arg(long, value_name = "IP")]
    pod_ip: IpAddr,
    /// The folder in which the Secret from `holdfast peer` is mounted
    #[arg(long, value_name = "DIR")]
    keys: PathBuf,
    #[command(flatten)]
    monitoring: Monitoring,
}

impl Common {
    fn open(self) -> Result<(Arc<End>, Option<TcpListener>)> {
        let monitor = self.monitoring.open()?;
        Ok((End::new(self.pod_ip.to_string(), self.keys), monitor))
    }
}

#[derive(clap::Args)]
pub struct Dock {
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Dialler {
    /// Where the docks take links
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    home: String,
    /// This cluster's API server
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    api_server: String,
    /// Where the relays take links
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    relays: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub fn parse_address(text: &str) -> Result<String, String> {
    let has_port =
        text.rsplit_once(':').is_some_and(|(_, port)| port.parse().is_ok_and(|port: u16| port > 0));
    (has_port && !text.contains('/') && flags::server(text).is_ok())
        .then(|| text.into())
        .ok_or_else(|| format!("{text:?} is not an address; write it like home.example.com:{LINK_PORT}"))
}

pub async fn dock(Dock { common }: Dock) -> Result<()> {
    let (stop, ip) = (crate::stop_signal()?, common.pod_ip);
    let (open, (end, monitor)) = (|port| listen((ip, port).into(), "--pod-ip"), common.open()?);
    let (links, api_server, relays) = (open(LINK_PORT)?, open(API_SERVER_PORT)?, open(RELAYS_PORT)?);
    dock::run(end, dock::Ports { links, api_server, relays, monitor }, stop).await
}

pub async fn dialler(Dialler { home, api_server, relays, common }: Dialler) -> Result<()> {
    let (stop, (end, monitor)) = (crate::stop_signal()?, common.open()?);
    dialler::run(end, dialler::Addresses { home, api_server, relays }, monitor, stop).await
}
