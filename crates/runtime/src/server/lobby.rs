//! Bounded room for callers who have shown no credentials. Nobody is turned away from a full one, since the
//! newcomer may be the API server: someone who is in it already has to go.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::lock;

pub(crate) struct Lobby {
    size: usize,
    /// The one that has been quiet for longest comes first.
    seated: Mutex<Vec<Arc<Occupant>>>,
}

struct Occupant {
    source: IpAddr,
    eviction: Notify,
}

pub(crate) struct Seat {
    lobby: Arc<Lobby>,
    occupant: Arc<Occupant>,
}

/// One host may have a whole /64.
fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Lobby {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self { size, seated: Mutex::default() })
    }

    /// Room is made at the cost of the address that has most, so a crowd displaces only itself.
    pub fn enter(self: &Arc<Self>, address: IpAddr) -> Seat {
        let occupant = Arc::new(Occupant { source: source(address), eviction: Notify::new() });
        let mut seated = lock(&self.seated);
        seated.push(occupant.clone());
        if seated.len() > self.size {
            let mut counts = BTreeMap::<IpAddr, usize>::new();
            seated.iter().for_each(|one| *counts.entry(one.source).or_default() += 1);
            let most = counts.values().max();
            if let Some(quietest) = seated.iter().position(|one| counts.get(&one.source) == most) {
                seated.remove(quietest).eviction.notify_one();
            }
        }
        Seat { lobby: self.clone(), occupant }
    }
}

impl Seat {
    /// Nothing if the seat is taken away first.
    pub async fn hold<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.occupant.eviction.notified() => None,
        }
    }

    /// Notes that its occupant is not idle.
    pub fn stir(&self) {
        let mut seated = lock(&self.lobby.seated);
        if let Some(own) = seated.iter().position(|one| Arc::ptr_eq(one, &self.occupant)) {
            seated[own..].rotate_left(1);
        }
    }

    /// Frees the seat, and lets the work that it held go on.
    pub fn leave(&self) {
        lock(&self.lobby.seated).retain(|one| !Arc::ptr_eq(one, &self.occupant));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn is_evicted(seat: &Seat) -> bool {
        seat.hold(std::future::pending::<()>()).now_or_never().is_some()
    }

    #[test]
    fn a_crowd_displaces_only_itself_and_its_quietest_first() {
        let lobby = Lobby::new(4);
        let enter = |address: &str| lobby.enter(address.parse().unwrap());
        let (server, proven) = (enter("10.0.0.1"), enter("fd00::1"));
        proven.leave();
        let crowd = ["fd00::2", "fd00::3", "fd00::4"].map(enter);
        crowd[0].stir();
        let _more = enter("fd00::5");
        assert_eq!(crowd.each_ref().map(is_evicted), [false, true, false]);
        let _flood: Vec<Seat> = (0..100).map(|_| enter("fd00::6")).collect();
        assert_eq!(([&server, &proven].map(is_evicted), lock(&lobby.seated).len()), ([false; 2], 4));
    }
}
