//! What really happened to Services and claims, and the checkers of their copies.

use std::collections::BTreeSet;

use holdfast_core::api::{Json, Kind, Side, marks};
use serde_json::Value;

use crate::objects::{mark, uid};
use crate::server::{Commit, Objects};

#[derive(Clone, Default, Hash)]
pub struct CopyFacts {
    /// The Services, by UID, that have ever been at home, and ever been missing or opted out.
    services: BTreeSet<String>,
    withdrawn: BTreeSet<String>,
    /// The volumes whose claim a user has deleted.
    pub spent: BTreeSet<String>,
    /// The remote claims, by UID, that a volume has recorded.
    pub recorded: BTreeSet<String>,
    pub restored: bool,
}

impl CopyFacts {
    /// Learns from one change, and says what is wrong with it if a core made it.
    pub fn observe(&mut self, side: Side, by_core: bool, commit: &Commit) -> Result<(), &'static str> {
        let (object, before) = (&*commit.after, commit.before.as_deref().unwrap_or(&Value::Null));
        let deleted = by_core && commit.removed;
        match (side, commit.kind) {
            (Side::Home, Kind::Service) => {
                self.services.insert(uid(object).into());
                if commit.removed || mark(object, marks::REFLECT) == "false" {
                    self.withdrawn.insert(uid(object).into());
                }
            }
            (Side::Home, Kind::Claim) if commit.removed => {
                self.spent.extend([format!("pvc-{}", uid(object))])
            }
            (Side::Home, Kind::Volume) => {
                let (was, is) = (mark(before, marks::CLAIM_UID), mark(object, marks::CLAIM_UID));
                self.recorded.insert(is.into());
                if !was.is_empty() && was != is {
                    return Err("its data was replaced");
                }
                if deleted && !self.spent.contains(&*commit.key.name) {
                    return Err("its claim was not deleted");
                }
            }
            (Side::Remote, Kind::Claim)
                if deleted && !self.spent.contains(mark(object, marks::HOME_VOLUME)) =>
            {
                return Err("its home claim was not deleted");
            }
            (Side::Remote, Kind::Service) if deleted => {
                let synced: Value = serde_json::from_str(mark(object, marks::SYNCED)).unwrap_or_default();
                if !self.withdrawn.contains(synced["source"].text()) {
                    return Err("its original is still to be reflected");
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn restored(&mut self, side: Side, objects: &Objects) {
        self.restored = true;
        let is_back = |service: &str| objects.values().any(|object| uid(object) == service);
        self.withdrawn
            .extend(self.services.iter().filter(|service| side == Side::Home && !is_back(service)).cloned());
    }
}
