//! Netfilter's netlink messages. No crate without C in it has the expressions that we need (nat, tproxy and log).

use std::io;

use netlink_packet_core::{
    DefaultNla, Emitable, NLA_F_NESTED, NetlinkDeserializable, NetlinkHeader, NetlinkSerializable,
    NlasIterator,
};

pub(super) const IPV4: u8 = nix::libc::NFPROTO_IPV4 as u8;

/// Netfilter's numbers are big-endian.
#[derive(Clone, Default)]
pub(super) struct Attributes(Vec<u8>);

impl Attributes {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        let attribute = DefaultNla::new(kind, value.to_vec());
        let start = self.0.len();
        self.0.resize(start + attribute.buffer_len(), 0);
        attribute.emit(&mut self.0[start..]);
        self
    }

    pub fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn nested(self, kind: u16, value: Self) -> Self {
        self.bytes(kind | NLA_F_NESTED, &value.0)
    }

    pub fn get(&self, kind: u16) -> Option<Vec<u8>> {
        let found = NlasIterator::new(&self.0[..]).map_while(Result::ok).find(|found| found.kind() == kind);
        found.map(|found| found.value().to_vec())
    }

    pub fn get_number(&self, kind: u16) -> Option<u32> {
        Some(u32::from_be_bytes(self.get(kind)?.try_into().ok()?))
    }

    pub fn get_text(&self, kind: u16) -> Option<String> {
        Some(String::from_utf8_lossy(self.get(kind)?.strip_suffix(&[0])?).into_owned())
    }

    pub fn get_nested(&self, kind: u16) -> Option<Self> {
        self.get(kind).map(Self)
    }
}

pub(super) struct Message {
    /// The subsystem in the high byte, and its operation in the low one.
    pub kind: u16,
    pub family: u8,
    pub resource: u16,
    pub attributes: Attributes,
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        4 + self.attributes.0.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        let [high, low] = self.resource.to_be_bytes();
        buffer[..4].copy_from_slice(&[self.family, 0, high, low]);
        buffer[4..self.buffer_len()].copy_from_slice(&self.attributes.0);
    }
}

impl NetlinkDeserializable for Message {
    type Error = io::Error;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> io::Result<Self> {
        let &[family, _, high, low, ref attributes @ ..] = payload else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let resource = u16::from_be_bytes([high, low]);
        Ok(Self { kind: header.message_type, family, resource, attributes: Attributes(attributes.to_vec()) })
    }
}
