//! Loopback ports that stay ours while nothing listens on them.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use anyhow::{Result, bail};
use tokio::net::TcpSocket;

/// A claim on a TCP port. The number is below the ephemeral range, so no outgoing connection takes it,
/// and the UDP port of the same number is held as a lock against other labs.
pub(crate) struct Reservation {
    pub port: u16,
    _lock: UdpSocket,
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub(crate) fn reserve() -> Result<Reservation> {
    for _ in 0..1000 {
        let port = fastrand::u16(20000..30000);
        let Ok(lock) = UdpSocket::bind(loopback(port)) else { continue };
        // Never listens, so a copy that a concurrent fork briefly holds is in nobody's way.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        if probe.bind(loopback(port)).is_ok() {
            return Ok(Reservation { port, _lock: lock });
        }
    }
    bail!("found no free loopback port between 20000 and 30000")
}
