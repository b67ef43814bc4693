//! Requests to the kernel. It answers within the call that asks, so nothing here waits for a reply.

use std::io::{self, ErrorKind, Read};

use netlink_packet_core::{
    NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use nix::errno::Errno;
use socket2::{Domain, Socket, Type};

/// The kernel sends no larger datagram.
const DATAGRAM_BYTES: usize = 32 << 10;

pub(super) struct Netlink(pub Socket);

impl Netlink {
    /// Opens a socket to the network namespace of this thread.
    pub fn open(protocol: i32) -> io::Result<Self> {
        Socket::new(Domain::from(nix::libc::AF_NETLINK), Type::RAW.nonblocking(), Some(protocol.into()))
            .map(Self)
    }

    /// Sends messages, each with its flags, and gives the replies or the first error.
    pub fn ask<M>(&mut self, requests: impl IntoIterator<Item = (M, u16)>) -> io::Result<Vec<M>>
    where
        M: NetlinkSerializable + NetlinkDeserializable,
    {
        let mut buffer = Vec::new();
        for (request, flags) in requests {
            let mut message =
                NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(request));
            message.header.flags = NLM_F_REQUEST | flags;
            message.finalize();
            let start = buffer.len();
            buffer.resize(start + message.buffer_len().next_multiple_of(4), 0);
            message.serialize(&mut buffer[start..]);
        }
        self.0.send(&buffer)?;

        // Reads on past an error, so that nothing is left to be taken for the next reply.
        buffer.resize(DATAGRAM_BYTES, 0);
        let mut replies = Vec::new();
        loop {
            match self.0.read(&mut buffer) {
                Ok(length) => replies.extend(messages(&buffer[..length])),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return replies.into_iter().collect(),
                Err(error) => return Err(error),
            }
        }
    }
}

/// The messages and errors in one datagram.
pub(super) fn messages<M: NetlinkDeserializable>(mut datagram: &[u8]) -> Vec<io::Result<M>> {
    let mut messages = Vec::new();
    while !datagram.is_empty() {
        let message = match NetlinkMessage::<M>::deserialize(datagram) {
            Ok(message) => message,
            Err(error) => {
                messages.push(Err(io::Error::new(ErrorKind::InvalidData, error.to_string())));
                break;
            }
        };
        datagram = datagram.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
        match message.payload {
            NetlinkPayload::InnerMessage(inner) => messages.push(Ok(inner)),
            NetlinkPayload::Error(error) if error.code.is_some() => messages.push(Err(error.to_io())),
            _ => {}
        }
    }
    messages
}

/// Takes one error for an answer.
pub(super) fn unless<T>(errno: Errno, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.raw_os_error() == Some(errno as i32) => Ok(None),
        result => result.map(Some),
    }
}
