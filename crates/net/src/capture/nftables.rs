//! Tables of one chain that last as long as their value. The numbers are those of `linux/netfilter/nf_tables.h`.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};
use nix::errno::Errno;
use nix::libc;

use super::netfilter::{Attributes, IPV4, Message};
use super::netlink::{Netlink, unless};

const TABLE_NAME: u16 = 1;
const TABLE_FLAGS: u16 = 2;
/// Only the socket that made such a table can change it, and it goes with that socket. Linux 5.12 has it.
const TABLE_OWNER: u32 = 2;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK: u16 = 4;
const CHAIN_POLICY: u16 = 5;
const CHAIN_TYPE: u16 = 7;
const HOOK_NUMBER: u16 = 1;
const HOOK_PRIORITY: u16 = 2;
const RULE_CHAIN: u16 = 2;
const RULE_EXPRESSIONS: u16 = 4;
const CHAIN: &str = "holdfast";
const SET_NAME: u16 = 2;
const SET_ELEMENTS: u16 = 3;
/// The name of a table's one map, and the type by which `nft` prints its keys and values as addresses.
const MAP: &str = "addresses";
const ADDRESS_TYPE: u32 = 7;
/// An attribute holds 64 kB.
const MOST_ELEMENTS: usize = 1000;

/// Each test loads the first register and compares it.
#[derive(Clone, Default)]
pub(super) struct Rule(Attributes);

impl Rule {
    pub fn new() -> Self {
        Self::default()
    }

    fn then(self, name: &str, data: Attributes) -> Self {
        Self(self.0.nested(1, Attributes::new().text(1, name).nested(2, data)))
    }

    fn meta(self, key: i32) -> Self {
        self.then("meta", Attributes::new().number(1, 1).number(2, key as u32))
    }

    fn payload(self, base: i32, offset: u32, length: u32) -> Self {
        self.then(
            "payload",
            Attributes::new().number(1, 1).number(2, base as u32).number(3, offset).number(4, length),
        )
    }

    fn masked(self, mask: &[u8]) -> Self {
        let registers = Attributes::new().number(1, 1).number(2, 1).number(3, mask.len() as u32);
        self.then("bitwise", registers.nested(4, value(mask)).nested(5, value(&vec![0; mask.len()])))
    }

    fn equals(self, bytes: &[u8]) -> Self {
        self.then(
            "cmp",
            Attributes::new().number(1, 1).number(2, libc::NFT_CMP_EQ as u32).nested(3, value(bytes)),
        )
    }

    fn load(self, register: u32, data: Attributes) -> Self {
        self.then("immediate", Attributes::new().number(1, register).nested(2, data))
    }

    pub fn entering_by(self, device: &str) -> Self {
        self.meta(libc::NFT_META_IIFNAME).equals(format!("{device:\0<16}").as_bytes())
    }

    pub fn leaving_by(self, device: &str) -> Self {
        self.meta(libc::NFT_META_OIFNAME).equals(format!("{device:\0<16}").as_bytes())
    }

    pub fn marked(self, mark: u32) -> Self {
        self.meta(libc::NFT_META_MARK).equals(&mark.to_ne_bytes())
    }

    pub fn without_mark_bit(self, bit: u32) -> Self {
        self.meta(libc::NFT_META_MARK).masked(&bit.to_ne_bytes()).equals(&[0; 4])
    }

    pub fn to(self, range: Ipv4Net) -> Self {
        let destination = self.payload(libc::NFT_PAYLOAD_NETWORK_HEADER, 16, 4);
        destination.masked(&range.netmask().octets()).equals(&range.network().octets())
    }

    pub fn from(self, address: Ipv4Addr) -> Self {
        self.payload(libc::NFT_PAYLOAD_NETWORK_HEADER, 12, 4).equals(&address.octets())
    }

    pub fn port(self, port: u16) -> Self {
        self.payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2).equals(&port.to_be_bytes())
    }

    pub fn protocol(self, protocol: i32) -> Self {
        self.meta(libc::NFT_META_L4PROTO).equals(&[protocol as u8])
    }

    /// SYN, and none of FIN, RST and ACK.
    pub fn bare_syn(self) -> Self {
        self.protocol(libc::IPPROTO_TCP)
            .payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1)
            .masked(&[0x17])
            .equals(&[2])
    }

    /// `snat to ip saddr`, after which no later chain translates the connection.
    pub fn keep_source(self) -> Self {
        self.payload(libc::NFT_PAYLOAD_NETWORK_HEADER, 12, 4).nat(libc::NFT_NAT_SNAT)
    }

    pub fn send_to(self, address: Ipv4Addr) -> Self {
        self.load(1, value(&address.octets())).nat(libc::NFT_NAT_DNAT)
    }

    /// `dnat to ip daddr map`, by the table's map.
    pub fn send_by_map(self) -> Self {
        let lookup = Attributes::new().text(1, MAP).number(2, 1).number(3, 1);
        self.payload(libc::NFT_PAYLOAD_NETWORK_HEADER, 16, 4).then("lookup", lookup).nat(libc::NFT_NAT_DNAT)
    }

    fn nat(self, kind: i32) -> Self {
        self.then("nat", Attributes::new().number(1, kind as u32).number(2, IPV4.into()).number(3, 1))
    }

    /// Hands the packet to its own connected socket if it has one, or else to the listener on loopback.
    pub fn tproxy(self, port: u16) -> Self {
        let to = SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
        let registers = self.load(1, value(&to.ip().octets())).load(2, value(&to.port().to_be_bytes()));
        registers.then("tproxy", Attributes::new().number(1, IPV4.into()).number(2, 1).number(3, 2))
    }

    pub fn set_mark(self, mark: u32) -> Self {
        let meta = Attributes::new().number(2, libc::NFT_META_MARK as u32).number(3, 1);
        self.load(1, value(&mark.to_ne_bytes())).then("meta", meta)
    }

    pub fn log(self, group: u16) -> Self {
        self.then("log", Attributes::new().bytes(1, &group.to_be_bytes()))
    }

    pub fn drop(self) -> Self {
        self.load(0, Attributes::new().nested(2, Attributes::new().number(1, libc::NF_DROP as u32)))
    }
}

fn value(bytes: &[u8]) -> Attributes {
    Attributes::new().bytes(1, bytes)
}

pub(super) struct Chain {
    pub table: String,
    pub kind: &'static str,
    pub hook: i32,
    pub priority: i32,
    pub rules: Vec<Rule>,
    /// Whether its table has a map of addresses, which starts empty.
    pub has_map: bool,
}

/// A base chain that is there, whoever made it.
pub(super) struct Hooked {
    pub table: String,
    pub name: String,
    pub hook: i32,
    pub priority: i32,
    pub drops: bool,
}

pub(super) struct Nftables(Netlink);

impl Nftables {
    /// Opens the tables of this thread's network namespace.
    pub fn open() -> io::Result<Self> {
        Netlink::open(libc::NETLINK_NETFILTER).map(Self)
    }

    /// The base chains that see IPv4.
    pub fn chains(&mut self) -> io::Result<Vec<Hooked>> {
        let all = Message { family: 0, ..message(libc::NFT_MSG_GETCHAIN, Attributes::new()) };
        let hooked = |Message { family, attributes, .. }| {
            let hook = attributes.get_nested(CHAIN_HOOK)?;
            [IPV4, libc::NFPROTO_INET as u8].contains(&family).then_some(Hooked {
                table: attributes.get_text(TABLE_NAME)?,
                name: attributes.get_text(CHAIN_NAME)?,
                hook: hook.get_number(HOOK_NUMBER)? as i32,
                priority: hook.get_number(HOOK_PRIORITY)? as i32,
                drops: attributes.get_number(CHAIN_POLICY) == Some(libc::NF_DROP as u32),
            })
        };
        Ok(self.0.ask([(all, NLM_F_DUMP)])?.into_iter().filter_map(hooked).collect())
    }

    pub fn remove(&mut self, table: &str) -> io::Result<()> {
        unless(Errno::ENOENT, self.commit(vec![(message(libc::NFT_MSG_DELTABLE, of(table)), 0)])).map(drop)
    }

    fn add(&mut self, chain: &Chain, flags: u32) -> io::Result<()> {
        let hook = Attributes::new()
            .number(HOOK_NUMBER, chain.hook as u32)
            .number(HOOK_PRIORITY, chain.priority as u32);
        let base =
            of(&chain.table).text(CHAIN_NAME, CHAIN).nested(CHAIN_HOOK, hook).text(CHAIN_TYPE, chain.kind);
        let mut changes = vec![
            (
                message(libc::NFT_MSG_NEWTABLE, of(&chain.table).number(TABLE_FLAGS, flags)),
                NLM_F_CREATE | NLM_F_EXCL,
            ),
            (message(libc::NFT_MSG_NEWCHAIN, base), NLM_F_CREATE),
        ];
        if chain.has_map {
            let map = of(&chain.table).text(SET_NAME, MAP).number(3, libc::NFT_SET_MAP as u32).number(10, 1);
            let map = map.number(4, ADDRESS_TYPE).number(5, 4).number(6, ADDRESS_TYPE).number(7, 4);
            changes.push((message(libc::NFT_MSG_NEWSET, map), NLM_F_CREATE));
        }
        for Rule(expressions) in &chain.rules {
            let rule = of(&chain.table).text(RULE_CHAIN, CHAIN).nested(RULE_EXPRESSIONS, expressions.clone());
            changes.push((message(libc::NFT_MSG_NEWRULE, rule), NLM_F_CREATE | NLM_F_APPEND));
        }
        self.commit(changes)
    }

    fn commit(&mut self, changes: Vec<(Message, u16)>) -> io::Result<()> {
        let edge = |kind| {
            let resource = libc::NFNL_SUBSYS_NFTABLES as u16;
            [(Message { kind: kind as u16, family: 0, resource, attributes: Attributes::new() }, 0)]
        };
        let batch =
            edge(libc::NFNL_MSG_BATCH_BEGIN).into_iter().chain(changes).chain(edge(libc::NFNL_MSG_BATCH_END));
        self.0.ask(batch).map(drop)
    }
}

fn message(operation: i32, attributes: Attributes) -> Message {
    Message {
        kind: (libc::NFNL_SUBSYS_NFTABLES << 8 | operation) as u16,
        family: IPV4,
        resource: 0,
        attributes,
    }
}

/// Tables, chains and rules all name their table in the same attribute.
fn of(table: &str) -> Attributes {
    Attributes::new().text(TABLE_NAME, table)
}

pub(super) struct Table {
    pub nftables: Nftables,
    chain: Chain,
}

impl Table {
    pub fn add(nftables: Nftables, chain: Chain) -> io::Result<Self> {
        let mut table = Self { nftables, chain };
        table.replace()?;
        Ok(table)
    }

    pub fn name(&self) -> &str {
        &self.chain.table
    }

    /// Puts back what was removed, as it can be where the kernel knows no owners.
    pub fn repair(&mut self) -> io::Result<()> {
        let rules =
            self.nftables.0.ask([(message(libc::NFT_MSG_GETRULE, of(&self.chain.table)), NLM_F_DUMP)])?;
        if rules.len() == self.chain.rules.len() { Ok(()) } else { self.replace() }
    }

    /// Each change is a key, its old value and its new one. A key that has both is never without one.
    pub fn change_map(
        &mut self,
        changes: &[(Ipv4Addr, Option<Ipv4Addr>, Option<Ipv4Addr>)],
    ) -> io::Result<()> {
        for chunk in changes.chunks(MOST_ELEMENTS) {
            let key = |key: &Ipv4Addr| Attributes::new().nested(1, value(&key.octets()));
            let removed = chunk.iter().filter_map(|(at, old, _)| old.map(|_| key(at)));
            let added =
                chunk.iter().filter_map(|(at, _, new)| Some(key(at).nested(2, value(&(*new)?.octets()))));
            let lists = [
                (libc::NFT_MSG_DELSETELEM, removed.collect::<Vec<_>>()),
                (libc::NFT_MSG_NEWSETELEM, added.collect()),
            ];
            let messages = lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(operation, list)| {
                let list = list.into_iter().fold(Attributes::new(), |list, element| list.nested(1, element));
                (message(operation, of(&self.chain.table).text(SET_NAME, MAP).nested(SET_ELEMENTS, list)), 0)
            });
            self.nftables.commit(messages.collect())?;
        }
        Ok(())
    }

    fn replace(&mut self) -> io::Result<()> {
        self.nftables.remove(&self.chain.table)?;
        self.nftables.add(&self.chain, TABLE_OWNER).or_else(|_| self.nftables.add(&self.chain, 0))
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if let Err(error) = self.nftables.remove(&self.chain.table) {
            tracing::warn!(table = self.chain.table, %error, "could not remove an nftables table");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::namespace::Namespace;
    use crate::capture::rules::keep_sources;

    #[tokio::test]
    async fn a_table_without_an_owner_is_put_back_and_removed() {
        let Ok(namespace) = Namespace::enter(None).await else {
            return assert!(
                !std::env::var("CI").is_ok_and(|ci| ci == "true"),
                "this must run in CI, as root"
            );
        };
        let (mut ours, mut theirs) =
            namespace.run(|| Ok((Nftables::open()?, Nftables::open()?))).await.unwrap();
        let chain = keep_sources("old-kernel".into(), "veth");
        ours.add(&chain, 0).unwrap();
        let mut table = Table { nftables: ours, chain };
        theirs.remove("old-kernel").unwrap();
        assert!(theirs.chains().unwrap().is_empty());
        table.repair().unwrap();
        assert_eq!(theirs.chains().unwrap().len(), 1);
        drop(table);
        assert!(theirs.chains().unwrap().is_empty());
    }
}
