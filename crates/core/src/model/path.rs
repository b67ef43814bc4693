//! What the agent knows of the gateways and relays.

use std::time::Duration;

use super::Carrier;
use crate::api::Instant;
use crate::engine::{Cache, Changes, Var};

/// A gateway that is replaced, or that dials again, leaves no mark on the pods.
const SETTLING: Duration = Duration::from_secs(2);

pub const DOWN: (&str, &str) =
    ("PathDown", "no gateway at home has a link to a relay, so no traffic crosses; run `holdfast doctor`");

/// Whether traffic crosses. A gateway is Ready only while it has a link.
#[derive(Clone, Default, Hash)]
pub struct Path {
    pub gateways: Cache<Carrier>,

    up: Var<Option<bool>>,
    idle_since: Option<Instant>,
}

impl Path {
    /// Nothing until it is known.
    pub fn is_up(&self) -> Option<bool> {
        *self.up.get()
    }

    /// While the gateways are not known, it stays as it was.
    pub fn review(&mut self, now: Instant, changes: &mut Changes) {
        if self.gateways.loaded().is_err() {
            self.idle_since = None;
        } else if self.gateways.values().any(|gateway| gateway.serves) {
            self.up.set(Some(true), changes);
            self.idle_since = None;
        } else if now - *self.idle_since.get_or_insert(now) >= SETTLING {
            self.up.set(Some(false), changes);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.idle_since.filter(|_| self.is_up() != Some(false)).map(|since| since + SETTLING)
    }
}
