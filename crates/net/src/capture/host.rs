//! What a gateway keeps on the host: the veth to the private namespace, the route, and its own table.
//!
//! Gateways find each other by these tables, which are named `holdfast-DEVICE-THREAD` after a thread that lives in the
//! private namespace. Releases meet in an upgrade, so these names must not change.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use nix::errno::Errno;
use sha2::{Digest, Sha256};

use super::namespace::Namespace;
use super::netlink::unless;
use super::nftables::{Nftables, Table};
use super::routing::{Device, Routing};
use super::{Context, Settings, rules};

/// How much of a device's name stands for the virtual node. The rest stands for the range.
const NODE_PART: usize = 10;
/// What the private namespace calls the host. It is never on the wire.
const NEXT_HOP: Ipv4Addr = Ipv4Addr::new(169, 254, 1, 1);

pub(super) struct Host {
    settings: Settings,
    device: String,
    outside: Routing,
    inside: Routing,
    private: File,
    table: Table,
    /// Chains that drop whatever is forwarded and that no rule of theirs accepts.
    pub dropping: Vec<String>,
}

impl Host {
    /// Takes the range, and gives the private namespace too.
    pub async fn take(settings: Settings, host: &Namespace) -> io::Result<(Self, Namespace)> {
        let device = device_name(&settings.node, settings.range);
        let (mut outside, mut nftables) = host.run(|| Ok((Routing::open()?, Nftables::open()?))).await?;
        refuse_overlaps(&mut outside, settings.range, &device)?;
        let chains = nftables.chains().context("reading the node's nftables, which the kernel must have")?;
        let dropping = chains.iter().filter(|chain| chain.drops && chain.hook == nix::libc::NF_INET_FORWARD);
        let dropping = dropping.map(|chain| format!("{} of table {}", chain.name, chain.table)).collect();

        let shared = others(&mut outside, &mut nftables, &device, "")?;
        if let (None, Some(stale)) = (&shared, outside.device(&device)?) {
            // Sockets with unsent data keep a killed gateway's namespace for a while.
            outside.remove(&stale).context(format_args!("removing the stale device {device}"))?;
        }
        let namespace = Namespace::enter(shared).await.context("entering the private network namespace")?;
        let (inside, private, thread) =
            namespace.run(settle).await.context("setting up the private network namespace")?;
        let table = Table::add(nftables, rules::keep_sources(format!("holdfast-{device}-{thread}"), &device))
            .context("adding an nftables table to the node, whose kernel needs nft_nat")?;
        let mut host = Self { settings, device, outside, inside, private, table, dropping };
        host.repair()?;
        Ok((host, namespace))
    }

    /// Makes whatever is missing.
    pub fn repair(&mut self) -> io::Result<()> {
        let (name, range) = (&self.device, self.settings.range);
        self.table.repair().context("putting back the node's nftables table")?;
        if self.outside.device(name)?.is_none() {
            self.outside.add_veth(name, &self.private).context(format_args!("making the veth {name}"))?;
        }
        let outer = raise(&mut self.outside, name)?;
        if !self.outside.leads_to(&outer, &self.private)? {
            return Err(io::Error::other(format!(
                "another gateway has taken the device {name}; gateways need hostPID to find each other"
            )));
        }

        let (loopback, inner) = (raise(&mut self.inside, "lo")?, raise(&mut self.inside, name)?);
        self.inside.add_local_route(range, &loopback).context("taking the range in the private namespace")?;
        self.inside.add_route(Ipv4Net::default(), &inner, NEXT_HOP, None).context("routing to the node")?;

        if self.outside.routes_by_source()? {
            self.outside.add_rule(range).context(format_args!("adding a routing rule for {range}"))?;
        }
        if self.outside.way_to(range.network()) != Some(outer.index) {
            let mut add = |source| self.outside.add_route(range, &outer, range.network(), source);
            // Behind NAT, a node's address can be on none of its devices.
            let added = unless(Errno::EINVAL, add(self.settings.host_address)).transpose();
            added.unwrap_or_else(|| add(None)).context(format_args!("adding the route for {range}"))?;
            refuse_overlaps(&mut self.outside, range, name)?;
            let way = self.outside.way_to(range.network());
            if !device_of(&mut self.outside, way).is_some_and(|way| is_of_same_node(&way, name)) {
                return Err(io::Error::other(format!(
                    "a routing rule of this node sends {range} past the main table; \
                     add one ahead of it, as with `ip rule add to {range} lookup main`"
                )));
            }
        }
        Ok(())
    }

    /// Removes the table, and what is shared if no other gateway is left.
    pub fn leave(mut self) -> io::Result<()> {
        let own = self.table.name().to_owned();
        if others(&mut self.outside, &mut self.table.nftables, &self.device, &own)?.is_none() {
            if let Some(device) = self.outside.device(&self.device)? {
                self.outside.remove(&device)?;
            }
            self.outside.remove_rule(self.settings.range)?;
        }
        Ok(())
    }
}

fn device_name(node: &str, range: Ipv4Net) -> String {
    let hex = |text: &str, bytes| {
        Sha256::digest(text)[..bytes].iter().map(|byte| format!("{byte:02x}")).collect::<String>()
    };
    format!("hf{}{}", hex(node, 4), hex(&range.to_string(), 2))
}

/// Runs in the private namespace, and gives its routing, its file and this thread's ID.
fn settle() -> io::Result<(Routing, File, String)> {
    // The host may fragment what a pod's MTU is too small for, and an echo would vouch for pods that are not there.
    for setting in ["ip_no_pmtu_disc", "icmp_echo_ignore_all"] {
        fs::write(format!("/proc/sys/net/ipv4/{setting}"), "1").context(format_args!("setting {setting}"))?;
    }
    let thread =
        fs::read_link("/proc/thread-self")?.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok((Routing::open()?, File::open("/proc/thread-self/ns/net")?, thread))
}

fn raise(routing: &mut Routing, name: &str) -> io::Result<Device> {
    let device =
        routing.device(name)?.ok_or_else(|| io::Error::other(format!("the device {name} has gone")))?;
    routing.raise(&device).context(format_args!("bringing {name} up"))?;
    Ok(device)
}

/// The private namespace, if a gateway other than the one of the table `own` is in it. Removes the tables of dead ones.
fn others(routing: &mut Routing, nftables: &mut Nftables, name: &str, own: &str) -> io::Result<Option<File>> {
    let device = routing.device(name)?;
    let mut shared = None;
    for chain in nftables.chains()?.iter().filter(|chain| chain.table != own) {
        let thread = chain.table.strip_prefix(&format!("holdfast-{name}-"));
        let Some(thread) = thread.and_then(|thread| thread.parse::<u32>().ok()) else { continue };
        match (&device, File::open(format!("/proc/{thread}/ns/net"))) {
            (Some(device), Ok(namespace)) if routing.leads_to(device, &namespace)? => {
                shared = Some(namespace)
            }
            // A table that still has its owner goes with it.
            _ => drop(unless(Errno::EPERM, nftables.remove(&chain.table))?),
        }
    }
    Ok(shared)
}

fn refuse_overlaps(routing: &mut Routing, range: Ipv4Net, name: &str) -> io::Result<()> {
    for route in routing.routes().context("reading the node's routes")? {
        if route.to.prefix_len() == 0 || !(route.to.contains(&range) || range.contains(&route.to)) {
            continue;
        }
        let device = device_of(routing, route.device);
        if device.as_ref().is_some_and(|device| is_of_same_node(device, name)) {
            continue;
        }
        let through = device.map(|device| format!(" through {device}")).unwrap_or_default();
        let why = format!(
            "this node already routes {}{through}, which overlaps {range}; choose another --pod-range",
            route.to
        );
        return Err(io::Error::new(io::ErrorKind::AddrInUse, why));
    }
    Ok(())
}

fn device_of(routing: &mut Routing, index: Option<u32>) -> Option<String> {
    Some(routing.device_at(index?).ok()??.name)
}

/// Whether a device is this virtual node's own, perhaps from before its range was changed.
fn is_of_same_node(device: &str, own: &str) -> bool {
    device.starts_with(&own[..NODE_PART])
}
