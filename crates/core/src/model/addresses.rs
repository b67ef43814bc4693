//! The addresses that home shows for offloaded pods. The pods' statuses are the only store.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;

use super::HomePod;
use crate::api::{Instant, short_hash};
use crate::engine::Topic;

/// How long an address stays unused after its pod, unless the range has no other. A gateway that cannot
/// watch home trusts what it last knew for no longer.
pub const REST: Duration = Duration::from_secs(3600);

#[derive(Clone, Default, Hash)]
pub struct Addresses {
    by_pod: BTreeMap<Arc<str>, Ipv4Addr>,
    /// Those that are held and, with the moment at which they were let go, those that rest.
    used: BTreeMap<Ipv4Addr, Option<Instant>>,
}

impl Addresses {
    pub fn of(&self, pod: &HomePod) -> Option<Ipv4Addr> {
        let address = self.by_pod.get(&pod.meta.uid).copied();
        if address.is_none() {
            Self::freed().read();
        }
        address
    }

    /// For the pods that a full range has left without one.
    pub fn freed() -> Topic {
        Topic::of(&"addresses")
    }

    /// Takes note of what a pod showed, and shows. Of two that show one address, the second gets another.
    pub fn observe(&mut self, range: Ipv4Net, old: Option<&HomePod>, new: Option<&HomePod>, now: Instant) {
        let new = new.filter(|pod| !pod.phase.is_final());
        if let Some(old) = old.filter(|old| new.is_none_or(|new| new.meta.uid != old.meta.uid)) {
            self.release(old, now);
        }
        let Some((pod, shown)) = new.and_then(|pod| Some((pod, pod.address?))) else { return };
        if range.contains(&shown) && self.used.get(&shown).is_none_or(Option::is_some) {
            self.release(pod, now);
            self.hold(pod, shown);
        }
    }

    /// Sets one aside for a pod that has none. All pods must be known.
    pub fn assign(&mut self, range: Ipv4Net, pod: &HomePod, now: Instant) {
        self.observe(range, None, Some(pod), now);
        if pod.phase.is_final() || self.of(pod).is_some() {
            return;
        }
        // A new process does not know which addresses rest. Scattered over the range, it hardly meets one.
        let (first, count) = (range.network().to_bits(), u64::from(range.hostmask().to_bits()) + 1);
        let start = u64::from_str_radix(&short_hash(&pod.meta.uid), 16).unwrap_or(0);
        let all = (0..count).map(|step| Ipv4Addr::from_bits(first + ((start + step) % count) as u32));
        // The first two are left to the gateway.
        let mut usable = all.filter(|it| it.to_bits() > first + 1 && *it != range.broadcast());
        let rested =
            usable.find(|it| self.used.get(it).is_none_or(|since| since.is_some_and(|at| now - at >= REST)));
        let longest =
            || Some(*self.used.iter().filter(|(_, since)| since.is_some()).min_by_key(|it| it.1)?.0);
        if let Some(address) = rested.or_else(longest) {
            self.hold(pod, address);
        }
    }

    pub fn forget_rested(&mut self, now: Instant) {
        self.used.retain(|_, since| since.is_none_or(|since| now - since < REST));
    }

    fn hold(&mut self, pod: &HomePod, address: Ipv4Addr) {
        self.by_pod.insert(pod.meta.uid.clone(), address);
        self.used.insert(address, None);
    }

    fn release(&mut self, pod: &HomePod, now: Instant) {
        self.used.extend(self.by_pod.remove(&pod.meta.uid).map(|address| (address, Some(now))));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(uid: usize, shown: Option<Ipv4Addr>) -> HomePod {
        HomePod::read(&json!({"metadata": {"uid": uid.to_string()}, "status": {"podIP": shown}}))
    }

    #[test]
    fn an_address_has_one_holder_and_is_reused_last() {
        let (range, mut addresses) = ("198.18.0.0/29".parse().unwrap(), Addresses::default());
        let give = |addresses: &mut Addresses, uid, now| {
            addresses.assign(range, &pod(uid, None), Instant(now));
            addresses.of(&pod(uid, None))
        };
        let given: Vec<_> = (0..4).map(|uid| give(&mut addresses, uid, 0).unwrap()).collect();
        for (uid, now) in [(2, 1), (0, 2)] {
            addresses.observe(range, Some(&pod(uid, None)), None, Instant(now));
        }
        addresses.observe(range, None, Some(&pod(4, Some(given[1]))), Instant(3));
        assert!(!given.contains(&give(&mut addresses, 4, 3).unwrap()), "it took one that is held, or rests");
        let rest = [5, 6, 7].map(|uid| give(&mut addresses, uid, 4));
        assert_eq!(rest, [Some(given[2]), Some(given[0]), None]);
    }
}
