//! The lab's network, which has no link to the host's.
//!
//! One namespace is the switch. It holds a bridge for each cluster, with an uplink to a shared bridge,
//! so that cutting a cluster off leaves it whole inside. Every control plane and node is a host in
//! 10.77.0.0/16 with a route to every node's pods.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::sync::Mutex;

use crate::netns::{self, Netns};
use crate::process::output;
use crate::site::Site;
use crate::tools::system_program;

/// The pod addresses above these nodes' ranges belong to simulated nodes.
const MAX_NODES: usize = 63;

pub(crate) struct Network {
    site: Arc<Site>,
    switch: Netns,
    hosts: Mutex<Vec<Host>>,
}

#[derive(Clone)]
pub(crate) struct Host {
    pub netns: Netns,
    pub ip: Ipv4Addr,
    /// The range of its pods. A control plane's is unused.
    pub pods: String,
    port: String,
    bridge: String,
}

impl Network {
    pub async fn create(site: Arc<Site>) -> Result<Self> {
        let switch = site.netns()?;
        ip(&switch, "link add wan up type bridge").await?;
        Ok(Self { site, switch, hosts: Mutex::default() })
    }

    /// Adds a cluster's bridge and returns the host for its control plane.
    pub async fn add_cluster(&self, cluster: u8) -> Result<Host> {
        for command in [
            format!("link add lan{cluster} up type bridge"),
            format!("link add up{cluster} type veth peer name down{cluster}"),
            format!("link set down{cluster} master lan{cluster} up"),
            format!("link set up{cluster} master wan up"),
        ] {
            ip(&self.switch, &command).await?;
        }
        self.add_host(cluster, 0).await
    }

    /// Adds host number `index` of a cluster. Nodes count from 1.
    pub async fn add_host(&self, cluster: u8, index: usize) -> Result<Host> {
        ensure!(index <= MAX_NODES, "a cluster holds at most {MAX_NODES} real nodes");
        let host = Host {
            netns: self.site.netns()?,
            ip: Ipv4Addr::new(10, 77, cluster, 1 + index as u8),
            pods: format!("10.{}.{index}.0/24", 100 + cluster),
            port: format!("port{cluster}-{index}"),
            bridge: format!("lan{cluster}"),
        };
        let cable =
            format!("link add {} up type veth peer name eth0 netns {}", host.port, host.netns.path()?);
        ip(&self.switch, &cable).await?;
        self.plug(&host, true).await?;
        let address = format!("address add {}/16 dev eth0", host.ip);
        // The default route leads nowhere, but Service addresses need one before they are translated.
        for command in ["link set lo up", &address, "link set eth0 up", "route add default dev eth0"] {
            ip(&host.netns, command).await?;
        }
        host.netns.enter(|| std::fs::write("/proc/sys/net/ipv4/ip_forward", "1"))?;

        let mut hosts = self.hosts.lock().await;
        for other in hosts.iter() {
            for (from, to) in [(&host, other), (other, &host)] {
                ip(&from.netns, &format!("route add {} via {}", to.pods, to.ip)).await?;
            }
        }
        hosts.push(host.clone());
        Ok(host)
    }

    pub async fn set_uplink(&self, cluster: u8, connected: bool) -> Result<()> {
        self.attach(&format!("up{cluster}"), connected.then_some("wan")).await
    }

    pub async fn plug(&self, host: &Host, connected: bool) -> Result<()> {
        self.attach(&host.port, connected.then_some(&host.bridge)).await
    }

    /// Leaving the bridge loses packets silently, where taking the link down would tell the sender.
    async fn attach(&self, port: &str, bridge: Option<&str>) -> Result<()> {
        let place = bridge.map_or("nomaster".into(), |bridge| format!("master {bridge}"));
        ip(&self.switch, &format!("link set {port} {place}")).await
    }
}

async fn ip(netns: &Netns, arguments: &str) -> Result<()> {
    let mut command = netns::command(Some(netns), system_program("ip")?)?;
    command.args(arguments.split(' '));
    output(command, Duration::from_secs(60)).await.map(drop)
}
