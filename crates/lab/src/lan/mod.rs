//! The lab's network, which has no link to the host's.
//!
//! One namespace is the switch. It holds a bridge for each cluster, with an uplink to a shared bridge,
//! so that cutting a cluster off leaves it whole inside. Every control plane and node is a host in
//! 10.77.0.0/16 with a route to every node's pods, unless their clusters are apart.

mod wire;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_fence::host::system_program;
use holdfast_fence::tools::output;
use tokio::sync::Mutex;

use self::wire::Wire;
use crate::netns;
use crate::netns::Netns;
use crate::site::Site;

/// The pod addresses above these nodes' ranges belong to simulated nodes.
const MAX_NODES: usize = 63;

pub(crate) struct Network {
    site: Arc<Site>,
    switch: Netns,
    hosts: Mutex<Vec<Host>>,
    /// The clusters whose uplink is a delaying wire.
    delayed: Mutex<HashMap<u8, Wire>>,
}

/// One cluster's part of the network.
#[derive(Clone, Copy)]
pub(crate) struct Lan {
    pub number: u8,
    pub apart: bool,
    pub unreachable: bool,
}

impl Lan {
    /// The number that picks its pod and Service ranges.
    pub fn ranges(self) -> u8 {
        if self.apart { 0 } else { self.number }
    }

    pub fn pod_range(self) -> String {
        format!("10.{}.0.0/16", 100 + self.ranges())
    }

    fn routes_to(self, other: Self) -> bool {
        self.number == other.number || !(self.apart || other.apart)
    }

    fn firewall(self) -> String {
        let (pods, own) = (self.pod_range(), format!("10.77.{}.0/24", self.number));
        let strangers = format!("iifname eth0 ip saddr 10.77.0.0/16 ip saddr != {own} ct state new");
        let inbound = if self.unreachable { "drop".into() } else { format!("ip daddr != {own} drop") };
        format!(
            "table ip lab {{
                chain inbound {{ type filter hook prerouting priority mangle; {strangers} {inbound}; }}
                chain outbound {{
                    type nat hook postrouting priority srcnat; ip saddr {pods} ip daddr != {pods} masquerade;
                }}
            }}"
        )
    }
}

#[derive(Clone)]
pub(crate) struct Host {
    pub netns: Netns,
    pub lan: Lan,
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
        Ok(Self { site, switch, hosts: Mutex::default(), delayed: Mutex::default() })
    }

    /// Adds a cluster's bridge and returns the host for its control plane.
    pub async fn add_cluster(&self, lan: Lan) -> Result<Host> {
        let cluster = lan.number;
        for command in [
            format!("link add lan{cluster} up type bridge"),
            format!("link add up{cluster} type veth peer name down{cluster}"),
            format!("link set down{cluster} master lan{cluster} up"),
            format!("link set up{cluster} master wan up"),
        ] {
            ip(&self.switch, &command).await?;
        }
        self.add_host(lan, 0).await
    }

    /// Adds host number `index` of a cluster. Nodes count from 1.
    pub async fn add_host(&self, lan: Lan, index: usize) -> Result<Host> {
        let cluster = lan.number;
        ensure!(index <= MAX_NODES, "a cluster holds at most {MAX_NODES} real nodes");
        let host = Host {
            netns: self.site.netns()?,
            lan,
            ip: Ipv4Addr::new(10, 77, cluster, 1 + index as u8),
            pods: format!("10.{}.{index}.0/24", 100 + lan.ranges()),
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
        if lan.apart {
            // Or else it would answer on the shared wire for addresses that every cluster has.
            host.netns.enter(|| std::fs::write("/proc/sys/net/ipv4/conf/eth0/arp_ignore", "1"))?;
            host.netns.enter(|| std::fs::write("/proc/sys/net/ipv4/conf/eth0/arp_announce", "2"))?;
            nft(&host.netns, &lan.firewall()).await?;
        }

        let mut hosts = self.hosts.lock().await;
        for other in hosts.iter().filter(|other| lan.routes_to(other.lan)) {
            for (from, to) in [(&host, other), (other, &host)] {
                ip(&from.netns, &format!("route add {} via {}", to.pods, to.ip)).await?;
            }
        }
        hosts.push(host.clone());
        Ok(host)
    }

    pub async fn set_uplink(&self, lan: Lan, connected: bool) -> Result<()> {
        let port = if self.delayed.lock().await.contains_key(&lan.number) { "far" } else { "up" };
        self.attach(&format!("{port}{}", lan.number), connected.then_some("wan")).await
    }

    /// Swaps the uplink for a wire with this delay, or back.
    pub async fn set_delay(&self, lan: Lan, each_way: Duration) -> Result<()> {
        let cluster = lan.number;
        let (near, far) = (format!("near{cluster}"), format!("far{cluster}"));
        let mut delayed = self.delayed.lock().await;
        delayed.remove(&cluster);
        self.attach(&format!("up{cluster}"), each_way.is_zero().then_some("wan")).await?;
        if !each_way.is_zero() {
            delayed.insert(cluster, Wire::lay(&self.switch, [&near, &far], each_way)?);
            for (end, bridge) in [(&near, &*format!("lan{cluster}")), (&far, "wan")] {
                ip(&self.switch, &format!("link set {end} txqueuelen 20000 master {bridge} up")).await?;
            }
        }
        // It would go on sending to the old uplink.
        ip(&self.switch, &format!("link set lan{cluster} type bridge fdb_flush")).await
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

pub(crate) async fn nft(netns: &Netns, rules: &str) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, rules)?;
    let mut command = netns::command(Some(netns), system_program("nft")?)?;
    command.arg("--file").arg(file.path());
    output(command, Duration::from_secs(60)).await.map(drop)
}

async fn ip(netns: &Netns, arguments: &str) -> Result<()> {
    let mut command = netns::command(Some(netns), system_program("ip")?)?;
    command.args(arguments.split(' '));
    output(command, Duration::from_secs(60)).await.map(drop)
}
