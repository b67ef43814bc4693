//! Home's own addresses, for a pod that dials one with no name of ours in the way.
//!
//! They are scattered among addresses that are not ours to take. So the pod's kernel translates each into
//! [`FOLDED`], which can be captured whole, and the address that was dialled is worked out again from that.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ipnet::Ipv4Net;

use super::atlas::{Atlas, Holder, Way};
use super::catalogue::Origin;
use super::passage::Verdict::{self, Pass, Refuse, Wait};
use super::passage::{Protocol, Target};
use crate::api::Instant;
use crate::model::REST;

/// It is reserved, and is routed only inside the namespace that dials.
pub const FOLDED: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(248, 0, 0, 0), 6);

/// By the address that a pod dials, where its kernel is to send the connection.
pub type Translations = BTreeMap<Ipv4Addr, Ipv4Addr>;

/// No two private addresses fold into one. It needs no memory, so a successor reads what its predecessor wrote.
pub fn fold(address: Ipv4Addr) -> Ipv4Addr {
    let [first, b, c, d] = address.octets();
    let class = match first {
        10 => 0,
        172 => 1,
        100 | 192 | 198 => 2,
        _ => 3,
    };
    Ipv4Addr::new(FOLDED.network().octets()[0] + class, b, c, d)
}

#[derive(Clone, Hash)]
enum Use {
    By(Holder),
    /// It stays captured for a while, or a caller that is behind would reach a stranger who has it here.
    Vacant(Instant),
}

#[derive(Clone, Default, Hash)]
pub struct Addresses(BTreeMap<Ipv4Addr, Use>);

impl Addresses {
    pub fn update(&mut self, now: Instant, atlas: &Atlas) {
        self.0.retain(|_, used| match used {
            Use::By(_) => {
                *used = Use::Vacant(now);
                true
            }
            Use::Vacant(since) => now - *since < REST,
        });
        self.0.extend(atlas.holders().map(|(address, holder)| (address, Use::By(holder))));
    }

    pub fn all(&self) -> impl Iterator<Item = (Ipv4Addr, Option<&Holder>)> {
        self.0.iter().map(|(address, used)| (*address, if let Use::By(it) = used { Some(it) } else { None }))
    }

    /// For a connection of the pod with the UID `caller`, which has been translated to `folded`. `salt` is random.
    pub fn way(
        &self,
        (atlas, now): (&mut Atlas, Instant),
        caller: &Arc<str>,
        protocol: Protocol,
        folded: SocketAddr,
        salt: u64,
    ) -> Verdict<Way> {
        let IpAddr::V4(ip) = folded.ip() else { return Refuse("only IPv4 is carried".into()) };
        let [_, b, c, d] = ip.octets();
        let unfolded = (0..=u8::MAX).map(|first| Ipv4Addr::new(first, b, c, d)).filter(|it| fold(*it) == ip);
        let known: Vec<_> = unfolded.filter_map(|address| self.0.get_key_value(&address)).collect();
        match known[..] {
            [(_, Use::By(Holder::Service(service)))] => {
                let origin = Origin { service: service.clone(), member: None };
                atlas.choose(now, caller, &origin, (protocol, folded.port()), salt)
            }
            [(address, Use::By(Holder::Resident(host, pod)))] => {
                let to = SocketAddr::from((*address, folded.port()));
                Pass((host.clone(), Target { service: None, protocol, to, pod: Some(pod.clone()) }))
            }
            [(address, Use::By(Holder::Offloaded(_)))] => {
                Refuse(format!("the pod that has {address} has no twin that is known to run"))
            }
            [(address, Use::Vacant(_))] => Refuse(format!("what had {address} at home has gone")),
            // A predecessor has translated it, and knows more.
            [] => Wait("no gateway has told of that address".into()),
            [(one, _), (other, _), ..] => Refuse(format!("{one} and {other} cannot be told apart")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::catalogue::{News, Resident};

    #[test]
    fn an_address_leads_to_its_own_pod_or_nowhere() {
        let (mut atlas, mut addresses) = (Atlas::default(), Addresses::default());
        let mut reached = |now, residents: &[&str], dialled: &str| {
            let residents =
                residents.iter().map(|it| Resident { address: it.parse().unwrap(), pod: (*it).into() });
            atlas.hear(now, News::Residents("host".into(), residents.collect()));
            addresses.update(now, &atlas);
            let dialled = dialled.parse().unwrap();
            let is_captured = addresses.all().any(|(address, _)| address == dialled);
            match addresses.way(
                (&mut atlas, now),
                &"caller".into(),
                Protocol::Tcp,
                (fold(dialled), 80).into(),
                0,
            ) {
                Pass((_, target)) => target.pod.unwrap().to_string(),
                _ => if is_captured { "refused" } else { "left alone" }.into(),
            }
        };
        let private = ["10.18.0.1", "172.18.0.1", "198.18.0.1", "10.168.0.1", "192.168.0.1"];
        for address in private {
            assert_eq!(reached(Instant(0), &private, address), address);
        }
        assert_eq!(reached(Instant(1), &["11.0.0.1", "12.0.0.1"], "11.0.0.1"), "refused");
        assert_eq!(reached(Instant(2), &[], private[0]), "refused");
        assert_eq!(reached(Instant(2) + REST, &[], private[0]), "left alone");
    }
}
