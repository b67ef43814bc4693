//! The bridge that joins local machines to their host. It exists only while there is a machine.

use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use holdfast_core::api::short_hash;
use holdfast_core::model::fleet::Machine;
use holdfast_core::network::IpNet;
use holdfast_fence::host::system_program;
use ipnet::Ipv4Net;

use crate::system::output_of;

pub struct Network {
    bridge: String,
    range: Ipv4Net,
    nat: bool,
}

fn run(program: &str, words: &str) -> Result<String> {
    output_of(Command::new(system_program(program)?).args(words.split(' ')))
}

/// Spreads choices over `0..count`, starting at a place that follows from `name`.
fn around(name: &str, count: u32) -> impl Iterator<Item = u32> {
    let first = u32::from_str_radix(&short_hash(name)[..6], 16).unwrap_or(0);
    (first..first + count).map(move |number| number % count)
}

/// A part of the range that RFC 2544 keeps off every real network, and that this host has no route into.
pub fn free_range(site: &str) -> Result<IpNet> {
    let routes = run("ip", "-4 route show root 198.18.0.0/15")?;
    let used: Vec<Ipv4Net> =
        routes.lines().filter_map(|route| route.split(' ').next()?.parse().ok()).collect();
    let mut parts = around(site, 128).flat_map(|part| Ipv4Net::new((0xc612_0000 + (part << 10)).into(), 22));
    let free = parts.find(|part| !used.iter().any(|used| used.contains(part) || part.contains(used)));
    free.map(IpNet::V4).context("this host has routes into all of 198.18.0.0/15; pass --machine-range")
}

/// It follows from the address, so no neighbour's cache is wrong when an address is used again.
fn mac(address: Ipv4Addr) -> String {
    address.octets().iter().fold("02:68".into(), |mac: String, byte| format!("{mac}:{byte:02x}"))
}

impl Network {
    pub fn new(site: &str, range: &str, nat: bool) -> Result<Self> {
        let Some(range) =
            range.parse::<Ipv4Net>().ok().filter(|range| (16..=29).contains(&range.prefix_len()))
        else {
            bail!("{range} will not do for machines; pass an IPv4 --machine-range from /16 to /29");
        };
        if nat {
            system_program("nft").context("--machine-nat needs the package nftables")?;
            let forwards = std::fs::read_to_string("/proc/sys/net/ipv4/ip_forward")?.trim() == "1";
            ensure!(forwards, "--machine-nat needs a host that forwards; run `sysctl net.ipv4.ip_forward=1`");
        }
        Ok(Self { bridge: format!("hf{}", short_hash(site)), range, nat })
    }

    fn address(&self, number: u32) -> Ipv4Addr {
        (self.range.network().to_bits() + number).into()
    }

    /// A guest's and its pod's.
    pub fn addresses(&self, id: &str, is_free: impl Fn([Ipv4Addr; 2]) -> bool) -> Option<[Ipv4Addr; 2]> {
        let slots = around(id, (1 << (31 - self.range.prefix_len())) - 2);
        slots.map(|slot| [2, 3].map(|offset| self.address(2 * slot + offset))).find(|pair| is_free(*pair))
    }

    pub fn open(&self) -> Result<()> {
        let (Self { bridge, range, .. }, gateway) = (self, self.address(1));
        if run("ip", &format!("link show {bridge}")).is_err() {
            run("ip", &format!("link add {bridge} address {} type bridge", mac(gateway)))?;
        }
        run("ip", &format!("address replace {gateway}/{} dev {bridge}", range.prefix_len()))?;
        run("ip", &format!("link set {bridge} up"))?;
        if self.nat {
            let chain = format!("chain ip {bridge} nat");
            let rule = format!("add rule ip {bridge} nat ip saddr {range} ip daddr != {range} masquerade");
            run(
                "nft",
                &format!(
                    "add table ip {bridge}; add {chain} {{ type nat hook postrouting priority 100; }}; flush {chain}; {rule}"
                ),
            )?;
        }
        Ok(())
    }

    /// Either may be gone already.
    pub fn close(&self) {
        let _ = run("nft", &format!("delete table ip {}", self.bridge));
        let _ = run("ip", &format!("link delete {}", self.bridge));
    }

    /// For `scripts/local.sh`.
    pub fn variables(&self, machine: &Machine) -> [(&str, String); 6] {
        let address = machine.addresses.map_or(Ipv4Addr::UNSPECIFIED, |[own, _]| own);
        [
            ("NAME", machine.id.to_string()),
            ("BRIDGE", self.bridge.clone()),
            ("PORT", machine.id.to_string()),
            ("MAC", mac(address)),
            ("ADDRESS", format!("{address}/{}", self.range.prefix_len())),
            ("GATEWAY", self.address(1).to_string()),
        ]
    }
}
