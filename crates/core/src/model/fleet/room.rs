//! What the caps on the number of machines and on their cost leave for one more.

use super::{Fleet, Launch};
use crate::api::Request;
use crate::config::Settings;

pub struct Room<'a> {
    settings: &'a Settings,
    machines: usize,
    spent: u64,
}

impl<'a> Room<'a> {
    /// Beside machines of these types.
    pub fn beside<'b>(settings: &'a Settings, kinds: impl IntoIterator<Item = &'b str>) -> Self {
        let prices = kinds.into_iter().map(|kind| settings.prices.get(kind).copied().unwrap_or(0));
        let (machines, spent) =
            prices.fold((0, 0u64), |(count, sum), price| (count + 1, sum.saturating_add(price)));
        Self { settings, machines, spent }
    }

    /// A type with no price could pass any cap on the cost.
    pub fn fits(&self, kind: &str) -> bool {
        let is_within = |budget| {
            self.settings.prices.get(kind).is_some_and(|price| self.spent.saturating_add(*price) <= budget)
        };
        self.machines < self.settings.cap && self.settings.budget.is_none_or(is_within)
    }

    /// Why a pod waits that does not fit.
    pub fn refusal(&self) -> String {
        match self.settings.budget.filter(|_| self.machines < self.settings.cap) {
            Some(budget) => format!(
                "its machine would take the node's cost over {} an hour; see the agent's --max-hourly-cost",
                budget as f64 / 1e6
            ),
            None => format!(
                "the node has all of its {} machines; see the agent's --max-machines",
                self.settings.cap
            ),
        }
    }
}

impl Fleet {
    /// The types of the machines that count against the caps.
    pub fn billed(&self) -> impl Iterator<Item = &str> {
        self.entries().filter(|entry| entry.is_billed()).map(|entry| &*entry.machine.kind)
    }

    /// Whether this launch can be sent without passing a cap, whatever comes of those under way.
    pub fn has_room(&self, settings: &Settings, launch: &Request) -> bool {
        let under_way = self.sent.values().map(|(_, kind)| &**kind);
        self.sent.contains_key(&launch.key.name)
            || Room::beside(settings, self.billed().chain(under_way)).fits(Launch::kind_in(launch))
    }
}
