//! The bound on callers that await an answer. One address can take only a part of it.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use crate::lock;

const IN_ALL: usize = 4096;
const FOR_ONE_ADDRESS: usize = 1024;

#[derive(Clone, Default)]
pub(super) struct Places(Arc<Mutex<Taken>>);

#[derive(Default)]
struct Taken {
    in_all: usize,
    by: HashMap<Ipv4Addr, usize>,
}

pub(super) struct Place(Places, Ipv4Addr);

impl Places {
    pub fn take(&self, caller: Ipv4Addr) -> Option<Place> {
        let mut taken = lock(&self.0);
        if taken.in_all == IN_ALL || taken.by.get(&caller) == Some(&FOR_ONE_ADDRESS) {
            return None;
        }
        taken.in_all += 1;
        *taken.by.entry(caller).or_default() += 1;
        Some(Place(self.clone(), caller))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut taken = lock(&self.0.0);
        taken.in_all -= 1;
        if let Some(count @ 2..) = taken.by.remove(&self.1) {
            taken.by.insert(self.1, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_caller_cannot_take_every_place() {
        let places = Places::default();
        let all_of = |caller: u32| std::iter::from_fn(|| places.take(caller.into())).collect::<Vec<_>>();
        let held: Vec<_> = (0..5).map(all_of).collect();
        assert_eq!(held.iter().map(Vec::len).collect::<Vec<_>>(), [1024, 1024, 1024, 1024, 0]);
        drop(held);
        assert!(lock(&places.0).by.is_empty());
        assert_eq!(all_of(4).len(), 1024);
    }
}
