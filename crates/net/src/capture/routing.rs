//! One namespace's devices, routes and routing rules.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;

use ipnet::Ipv4Net;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::nsid::{NsidAttribute, NsidMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use nix::errno::Errno;
use nix::libc;

use super::netlink::{Netlink, unless};

/// The largest there is, so that the pods' own devices set the limit.
const MTU: u32 = 65535;
/// Without ARP a device sends to its own address, so both ends have this one.
const HARDWARE_ADDRESS: [u8; 6] = [0x02, b'h', b'o', b'l', b'd', 0x01];
/// Ahead of the rules by source of Cilium (111) and Amazon's CNI (1536).
const RULE_PRIORITY: u32 = 30;

pub(super) struct Device {
    pub index: u32,
    pub name: String,
    up: bool,
    /// This namespace's number for the one that has the other end.
    peer_namespace: Option<i32>,
}

pub(super) struct Route {
    pub to: Ipv4Net,
    pub device: Option<u32>,
}

pub(super) struct Routing(Netlink);

impl Routing {
    /// Opens the routing of this thread's network namespace.
    pub fn open() -> io::Result<Self> {
        Netlink::open(libc::NETLINK_ROUTE).map(Self)
    }

    fn ask(&mut self, message: Message, flags: u16) -> io::Result<Vec<Message>> {
        self.0.ask([(message, flags)])
    }

    fn create(&mut self, message: Message) -> io::Result<()> {
        unless(Errno::EEXIST, self.ask(message, NLM_F_CREATE | NLM_F_EXCL)).map(drop)
    }

    pub fn device(&mut self, name: &str) -> io::Result<Option<Device>> {
        self.find(link(0, vec![LinkAttribute::IfName(name.into())]))
    }

    pub fn device_at(&mut self, index: u32) -> io::Result<Option<Device>> {
        self.find(link(index, vec![]))
    }

    fn find(&mut self, wanted: LinkMessage) -> io::Result<Option<Device>> {
        let replies = unless(Errno::ENODEV, self.ask(Message::GetLink(wanted), 0))?;
        let Some(Message::NewLink(found)) = replies.unwrap_or_default().pop() else { return Ok(None) };
        let up = found.header.flags.contains(LinkFlags::Up);
        let mut device = Device { index: found.header.index, name: String::new(), up, peer_namespace: None };
        for attribute in found.attributes {
            match attribute {
                LinkAttribute::IfName(name) => device.name = name,
                LinkAttribute::LinkNetNsId(id) => device.peer_namespace = Some(id),
                _ => {}
            }
        }
        Ok(Some(device))
    }

    /// Whether the device's other end is in `namespace`.
    pub fn leads_to(&mut self, device: &Device, namespace: &File) -> io::Result<bool> {
        let mut wanted = NsidMessage::default();
        wanted.attributes.push(NsidAttribute::Fd(namespace.as_raw_fd() as u32));
        let Some(Message::NewNsId(found)) = self.ask(Message::GetNsId(wanted), 0)?.pop() else {
            return Ok(false);
        };
        Ok(device
            .peer_namespace
            .is_some_and(|id| id >= 0 && found.attributes.contains(&NsidAttribute::Id(id))))
    }

    /// Both ends have the same name.
    pub fn add_veth(&mut self, name: &str, peer_namespace: &File) -> io::Result<()> {
        let end = |last| {
            let address = LinkAttribute::Address(HARDWARE_ADDRESS.into());
            let mut end =
                link(0, vec![LinkAttribute::IfName(name.into()), LinkAttribute::Mtu(MTU), address, last]);
            (end.header.flags, end.header.change_mask) = (LinkFlags::Noarp, LinkFlags::Noarp);
            end
        };
        let peer = InfoVeth::Peer(end(LinkAttribute::NetNsFd(peer_namespace.as_raw_fd())));
        let info = vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(InfoData::Veth(peer))];
        self.create(Message::NewLink(end(LinkAttribute::LinkInfo(info))))
    }

    pub fn raise(&mut self, device: &Device) -> io::Result<()> {
        if device.up {
            return Ok(());
        }
        let mut change = link(device.index, vec![]);
        (change.header.flags, change.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        self.ask(Message::SetLink(change), 0).map(drop)
    }

    pub fn remove(&mut self, device: &Device) -> io::Result<()> {
        unless(Errno::ENODEV, self.ask(Message::DelLink(link(device.index, vec![])), 0)).map(drop)
    }

    /// The routes of every table.
    pub fn routes(&mut self) -> io::Result<Vec<Route>> {
        let mut all = RouteMessage::default();
        all.header.address_family = AddressFamily::Inet;
        Ok(self.ask(Message::GetRoute(all), NLM_F_DUMP)?.into_iter().filter_map(read_route).collect())
    }

    /// The device that a packet for `address` would leave by. The kernel says that there is none with many errors.
    pub fn way_to(&mut self, address: Ipv4Addr) -> Option<u32> {
        let mut wanted = RouteMessage::default();
        (wanted.header.address_family, wanted.header.destination_prefix_length) = (AddressFamily::Inet, 32);
        wanted.attributes.push(RouteAttribute::Destination(RouteAddress::Inet(address)));
        read_route(self.ask(Message::GetRoute(wanted), 0).ok()?.pop()?)?.device
    }

    /// Nobody need have the address `via`: it keeps the neighbour table to one entry.
    pub fn add_route(
        &mut self,
        to: Ipv4Net,
        device: &Device,
        via: Ipv4Addr,
        source: Option<Ipv4Addr>,
    ) -> io::Result<()> {
        let mut route = route(to, device);
        route.header.flags = RouteFlags::Onlink;
        route.attributes.push(RouteAttribute::Gateway(RouteAddress::Inet(via)));
        route.attributes.extend(source.map(|source| RouteAttribute::PrefSource(RouteAddress::Inet(source))));
        self.create(Message::NewRoute(route))
    }

    /// Makes every address of the range this namespace's own.
    pub fn add_local_route(&mut self, to: Ipv4Net, loopback: &Device) -> io::Result<()> {
        let mut route = route(to, loopback);
        (route.header.kind, route.header.scope) = (RouteType::Local, RouteScope::Host);
        route.header.table = libc::RT_TABLE_LOCAL;
        self.create(Message::NewRoute(route))
    }

    /// Whether some senders have a routing table of their own, and so would miss a route in the main one.
    pub fn routes_by_source(&mut self) -> io::Result<bool> {
        let mut all = RuleMessage::default();
        all.header.family = AddressFamily::Inet;
        let rules =
            unless(Errno::EOPNOTSUPP, self.ask(Message::GetRule(all), NLM_F_DUMP))?.unwrap_or_default();
        Ok(rules.iter().any(|rule| matches!(rule, Message::NewRule(rule) if rule.header.src_len > 0)))
    }

    /// `to RANGE lookup main`
    pub fn add_rule(&mut self, to: Ipv4Net) -> io::Result<()> {
        self.create(Message::NewRule(rule(to)))
    }

    pub fn remove_rule(&mut self, to: Ipv4Net) -> io::Result<()> {
        unless(Errno::ENOENT, self.ask(Message::DelRule(rule(to)), 0)).map(drop)
    }
}

fn link(index: u32, attributes: Vec<LinkAttribute>) -> LinkMessage {
    let mut link = LinkMessage::default();
    (link.header.index, link.attributes) = (index, attributes);
    link
}

fn route(to: Ipv4Net, device: &Device) -> RouteMessage {
    let mut route = RouteMessage::default();
    route.header.address_family = AddressFamily::Inet;
    route.header.destination_prefix_length = to.prefix_len();
    route.header.table = RouteHeader::RT_TABLE_MAIN;
    route.header.protocol = RouteProtocol::Static;
    route.header.kind = RouteType::Unicast;
    route.attributes = vec![
        RouteAttribute::Destination(RouteAddress::Inet(to.network())),
        RouteAttribute::Oif(device.index),
    ];
    route
}

fn read_route(message: Message) -> Option<Route> {
    let Message::NewRoute(route) = message else { return None };
    let (mut address, mut device) = (Ipv4Addr::UNSPECIFIED, None);
    for attribute in route.attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(destination)) => address = destination,
            RouteAttribute::Oif(index) => device = Some(index),
            _ => {}
        }
    }
    Some(Route { to: Ipv4Net::new(address, route.header.destination_prefix_length).ok()?, device })
}

fn rule(to: Ipv4Net) -> RuleMessage {
    let mut rule = RuleMessage::default();
    rule.header.family = AddressFamily::Inet;
    rule.header.dst_len = to.prefix_len();
    rule.header.table = RouteHeader::RT_TABLE_MAIN;
    rule.header.action = RuleAction::ToTable;
    rule.attributes =
        vec![RuleAttribute::Destination(IpAddr::V4(to.network())), RuleAttribute::Priority(RULE_PRIORITY)];
    rule
}
