//! The room that has been granted to writes which no watch has shown yet, as a ConfigMap stores it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Instant, Json, Key, Kind, Meta, Patch, Request, Resources, Side};

/// An API server gives a create or an update 34 seconds at most, admission included.
const LANDING: Duration = Duration::from_secs(60);
const FIELD: &str = "grants";

/// A name, which holds one object at a time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub kind: Kind,
    pub key: Key,
}

impl Slot {
    pub fn new(kind: &str, key: Key) -> Option<Self> {
        [Kind::Pod, Kind::Claim].into_iter().find(|it| it.name() == kind).map(|kind| Self { kind, key })
    }
}

pub(super) struct Grant {
    pub slot: Slot,
    pub uid: Arc<str>,
    /// The version that the write replaces, or zero for a create.
    pub base: u64,
    pub charge: Resources,
}

impl Grant {
    /// Whether the write is part of this state of an object, or else can no longer land.
    pub fn is_behind(&self, object: &Meta) -> bool {
        self.uid == object.uid && self.base < object.version
    }
}

pub(super) struct Ledger {
    pub meta: Meta,
    /// By the UID of its review, each grant and the time after which its write cannot land.
    pub grants: BTreeMap<Arc<str>, (Grant, Instant)>,
}

impl Ledger {
    /// More might not fit in a ConfigMap.
    pub const MOST: usize = 1000;

    pub fn read(now: Instant, object: &Value) -> Self {
        let stored: Value = serde_json::from_str(object["data"][FIELD].text()).unwrap_or_default();
        let mut ledger = Self { meta: Meta::read(object), grants: BTreeMap::new() };
        for (review, entry) in stored.entries() {
            let key = Key::new(entry["namespace"].text(), entry["name"].text());
            let Some(slot) = Slot::new(entry["kind"].text(), key) else { continue };
            let (uid, base) = (entry["uid"].text().into(), entry["base"].as_u64().unwrap_or(0));
            ledger.add(
                now,
                review.as_str().into(),
                Grant { slot, uid, base, charge: Resources::read(&entry["charge"]) },
            );
        }
        ledger
    }

    pub fn add(&mut self, now: Instant, review: Arc<str>, grant: Grant) {
        self.grants.insert(review, (grant, now + LANDING));
    }

    /// It fails if any other limiter has granted anything since this one read the ledger.
    pub fn write(&self) -> Request {
        let entry = |Grant { slot: Slot { kind, key }, uid, base, charge }: &Grant| json!({"kind": kind.name(), "namespace": key.namespace, "name": key.name, "uid": uid, "base": base, "charge": charge.json()});
        let stored: Value =
            self.grants.iter().map(|(review, (grant, _))| (&**review, entry(grant))).collect();
        let patch = json!({"data": {FIELD: stored.to_string()}});
        Request::patch(Side::Remote, Kind::ConfigMap, &self.meta, Patch::Merge, patch)
    }
}
