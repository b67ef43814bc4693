//! The two packets that a gateway handles itself: a SYN, and a port unreachable.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use socket2::{Domain, Protocol, Socket, Type};

/// Who calls, and what was dialled.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Ends {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
}

#[derive(Clone)]
pub(super) struct Syn {
    pub ends: Ends,
    packet: Vec<u8>,
}

impl Syn {
    /// Takes a whole IPv4 packet with a TCP header in it.
    pub fn parse(mut packet: Vec<u8>) -> Option<Self> {
        let header: [u8; 20] = *packet.first_chunk()?;
        let start = usize::from(header[0] & 0xf) * 4;
        if usize::from(u16::from_be_bytes([header[2], header[3]])) != packet.len() || start < header.len() {
            return None;
        }
        let segment = packet.get_mut(start..).filter(|segment| segment.len() >= 20)?;
        let end = |address: usize, port: usize| {
            let address =
                Ipv4Addr::new(header[address], header[address + 1], header[address + 2], header[address + 3]);
            SocketAddrV4::new(address, u16::from_be_bytes([segment[port], segment[port + 1]]))
        };
        let ends = Ends { from: end(12, 0), to: end(16, 2) };

        // A sender on this node leaves the checksum to a device that the packet never meets.
        segment[16..18].fill(0);
        let sum =
            checksum(&[&header[12..], &[0, 6], &(segment.len() as u16).to_be_bytes(), segment].concat());
        segment[16..18].copy_from_slice(&sum);
        Some(Self { ends, packet })
    }
}

/// Sends whole packets with a mark.
pub(super) struct Sender(Socket);

impl Sender {
    /// Opens one in this thread's network namespace.
    pub fn open(mark: u32) -> io::Result<Self> {
        let socket =
            Socket::new(Domain::IPV4, Type::RAW.nonblocking(), Some(Protocol::from(nix::libc::IPPROTO_RAW)))?;
        socket.set_mark(mark)?;
        Ok(Self(socket))
    }

    pub fn syn(&self, syn: &Syn) {
        self.send(&syn.packet, *syn.ends.to.ip());
    }

    pub fn port_unreachable(&self, Ends { from, to }: Ends) {
        let ports = [from.port().to_be_bytes(), to.port().to_be_bytes(), [0, 8], [0, 0]].concat();
        let mut icmp = [&[3, 3, 0, 0, 0, 0, 0, 0], &ip(*from.ip(), *to.ip(), 17, &ports)[..]].concat();
        let sum = checksum(&icmp);
        icmp[2..4].copy_from_slice(&sum);
        self.send(&ip(*to.ip(), *from.ip(), 1, &icmp), *from.ip());
    }

    /// A failure is a lost packet, which callers must survive anyway.
    fn send(&self, packet: &[u8], to: Ipv4Addr) {
        if let Err(error) = self.0.send_to(packet, &SocketAddrV4::new(to, 0).into()) {
            tracing::debug!(%to, %error, "could not send a packet");
        }
    }
}

fn ip(from: Ipv4Addr, to: Ipv4Addr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = (20 + payload.len() as u16).to_be_bytes();
    let mut packet =
        [&[0x45, 0, high, low, 0, 0, 0, 0, 64, protocol, 0, 0][..], &from.octets(), &to.octets()].concat();
    let sum = checksum(&packet);
    packet[10..12].copy_from_slice(&sum);
    packet.extend(payload);
    packet
}

/// RFC 1071.
fn checksum(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u64::from(u16::from_be_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]));
    let mut sum: u64 = bytes.chunks(2).map(word).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    (!(sum as u16)).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_header_is_a_syn() {
        let (from, to) = (Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2));
        for length in 0..64 {
            for words in 0..16 {
                let mut packet = ip(from, to, 6, &vec![1; length]);
                packet[0] = 0x40 | words;
                let whole = words >= 5 && usize::from(words) * 4 <= length;
                assert!(Syn::parse(packet[..packet.len() - 1].to_vec()).is_none());
                let ends = Syn::parse(packet).map(|syn| (syn.ends.from, syn.ends.to));
                assert_eq!(ends, whole.then(|| (SocketAddrV4::new(from, 257), SocketAddrV4::new(to, 257))));
            }
        }
    }
}
