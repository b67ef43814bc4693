//! One move, as one pass sees it.

use serde_json::{Value, json};

use super::Order;
use crate::api::{Json, Key, Kind, Meta, Patch, Request, Side, is_terminating, marks, name_of};
use crate::model::moves::{Move, Moved, Stage, mounts};
use crate::ops::plan::{Go, Seen, require, wait, write};
use crate::proof::Proof;

pub struct Scene<'a> {
    pub order: &'a Order,
    pub seen: &'a Seen,
    pub record: &'a Move,
}

impl<'a> Scene<'a> {
    pub fn get(&self, kind: Kind, name: &str) -> Go<&'a Value> {
        self.seen.get(Side::Home, kind, &self.record.meta.key.sibling(name))
    }

    /// Null if it is gone. Anyone who can write a ConfigMap can write a record, so it must be this namespace's.
    pub fn volume(&self, name: &str) -> Go<&'a Value> {
        if name.is_empty() {
            return Ok(&Value::Null);
        }
        let volume = self.seen.get(Side::Home, Kind::Volume, &Key::global(name))?;
        let (holder, record) = (&volume["spec"]["claimRef"], self.record);
        let is_named = record.claims.iter().any(|claim| holder["name"] == *claim.name)
            || holder["name"].text().starts_with(&*record.part("").name);
        require(volume.is_null() || (holder["namespace"] == *record.meta.key.namespace && is_named), || {
            format!(
                "volume {name} is no longer this move's; look into that, and then delete ConfigMap {}",
                record.meta.key
            )
        })?;
        Ok(volume)
    }

    /// The workload's pods, finished and terminating ones too.
    pub fn users(&self) -> Go<Vec<&'a Value>> {
        Ok(self.order.list(self.seen, Kind::Pod)?.iter().filter(|pod| self.record.is_used_by(pod)).collect())
    }

    pub fn copy_pods(&self) -> Go<Vec<&'a Value>> {
        Ok(self.order.list(self.seen, Kind::Pod)?.iter().filter(|pod| self.record.has_made(pod)).collect())
    }

    pub fn copy_pod(&self, key: &Key) -> Go<Option<&'a Value>> {
        Ok(self.copy_pods()?.into_iter().find(|pod| name_of(pod) == &*key.name))
    }

    pub fn remove(&self, kind: Kind, parts: impl IntoIterator<Item = &'a Value>) -> Go {
        write(
            "",
            parts.into_iter().filter_map(|part| Some(Proof::served(self.record, kind, part)?.delete(None))),
        )
    }

    /// The write that makes one of its parts, which Kubernetes collects once the record has gone.
    pub fn make(&self, kind: Kind, key: &Key, mut body: Value) -> Request {
        let meta = &self.record.meta;
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": meta.key.name, "uid": meta.uid});
        body.slot("metadata").slot("labels").set(marks::MOVE, self.record.id());
        body.slot("metadata").set("ownerReferences", json!([owner]));
        Request::create(Side::Home, kind, key, body)
    }

    /// Goes on if the record is still as it was, after all that the pass has read so far.
    pub fn confirm(&self) -> Go {
        let meta = &self.record.meta;
        let is_same = Meta::read(self.get(Kind::ConfigMap, &meta.key.name)?).version == meta.version;
        wait((!is_same).then(|| format!("another command, which has changed ConfigMap {}", meta.key)))
    }

    /// Ends the pass with the record changed.
    pub fn note(&self, doing: &str, change: impl FnOnce(&mut Move)) -> Go {
        let mut record = self.record.clone();
        change(&mut record);
        write(doing, [Request::patch(Side::Home, Kind::ConfigMap, &record.meta, Patch::Merge, record.body())])
    }

    /// Likewise, in a new round.
    pub fn turn_to(&self, stage: Stage, doing: &str) -> Go {
        self.note(doing, |record| (record.stage, record.round) = (stage, record.round.saturating_add(1)))
    }

    /// What marks an object as touched in this round.
    pub fn stamp(&self) -> String {
        format!("{}-{}", self.record.id(), self.record.round)
    }

    /// Whether a pod may have written to the volume that does not have this claim's data, or with `kept` to the one that has.
    pub fn is_exposed(&self, kept: bool) -> Go<bool> {
        let (users, mut is_exposed) = (self.users()?, false);
        for claim in &self.record.claims {
            let (own, other) = self.record.volumes(claim);
            let bound = self.get(Kind::Claim, &claim.name)?["spec"]["volumeName"].as_str();
            is_exposed |= bound.is_some()
                && bound == if kept { Some(own) } else { other }
                && users.iter().any(|pod| mounts(pod, &claim.name));
        }
        Ok(is_exposed)
    }

    pub fn abort(&self) -> Go {
        const DOING: &str = "returning to the source";
        match self.record.stage {
            Stage::Copying | Stage::Stopping | Stage::Finishing => self.turn_to(Stage::Returned, DOING),
            Stage::Switching if !self.is_exposed(true)? => self.turn_to(Stage::Returning, DOING),
            Stage::Returning | Stage::Returned => Ok(()),
            Stage::Switching | Stage::Starting => require(false, || {
                format!(
                    "the workload may have written in its new place; finish this move with --to {}, and then move it back",
                    self.record.to
                )
            }),
        }
    }

    /// Gives the move up if someone has taken a claim away.
    pub fn keep_to_claims(&self, failure: &mut Option<String>) -> Go {
        for Moved { name, uid, .. } in &self.record.claims {
            let claim = self.get(Kind::Claim, name)?;
            if claim["metadata"]["uid"] != **uid || is_terminating(claim) {
                *failure = Some(format!("claim {name} was deleted, so its move was given up"));
                return self.turn_to(Stage::Returned, "giving the move up");
            }
        }
        Ok(())
    }
}
