//! The record of a move: a ConfigMap beside the claims, which outlasts the moment in which they do not exist.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Json, Key, Meta, label, marks, name_of, short_hash};
use crate::spec::claim_of;

pub const PREFIX: &str = "holdfast-move-";
const FIELD: &str = "move.json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stage {
    /// The workload runs on the sources.
    #[default]
    Copying,
    /// No new pod may mount the claims, and the old ones are evicted.
    Stopping,
    /// Nothing writes, and the rest is copied and verified.
    Finishing,
    /// The claims' names go to the targets, or back to the sources.
    Switching,
    Returning,
    /// The workload may start on the targets, or on the sources. There is no way back from these two.
    Starting,
    Returned,
}

impl Stage {
    /// Whether the workload's pods are kept from running.
    pub fn stops_workload(self) -> bool {
        matches!(self, Self::Stopping | Self::Finishing | Self::Switching | Self::Returning)
    }
}

/// One claim of a move. Those that a pod mounts together move together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Moved {
    pub name: String,
    pub uid: String,
    /// The two volumes, by name. The second is known once it is filled.
    pub source: String,
    pub target: Option<String>,
    /// The storage class of the target.
    pub class: String,
    /// What the claim is made again from.
    pub manifest: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    #[serde(skip)]
    pub meta: Meta,
    pub format: u64,
    pub to: String,
    pub stage: Stage,
    /// It grows whenever what came before must count for nothing, even if it lands late.
    pub round: u32,
    pub claims: Vec<Moved>,
    /// The operator's limits, which hold unless a later run gives others.
    pub bandwidth: Option<u64>,
    pub max_downtime: Option<Duration>,
    /// What the copy pods take from the workload's.
    pub like: Value,
    /// The kinds and names of the controllers whose pods were stopped.
    pub owners: Vec<(String, String)>,
    /// When they were, in milliseconds by home's clock.
    pub stopped_at: i64,
}

impl Move {
    /// Nothing for a record that is damaged, or of a newer format.
    pub fn read(object: &Value) -> Option<Self> {
        let record: Self = serde_json::from_str(object["data"][FIELD].text()).ok()?;
        (record.format == marks::CURRENT_FORMAT && !record.claims.is_empty())
            .then(|| Self { meta: Meta::read(object), ..record })
    }

    pub fn body(&self) -> Value {
        json!({"metadata": {"labels": {marks::MOVE: "record"}}, "data": {FIELD: json!(self).to_string()}})
    }

    pub fn id(&self) -> String {
        short_hash(&self.meta.uid)
    }

    /// The name of something that it makes.
    pub fn part(&self, name: impl std::fmt::Display) -> Key {
        self.meta.key.sibling(format!("{PREFIX}{}-{name}", self.id()))
    }

    pub fn has_made(&self, object: &Value) -> bool {
        label(object, marks::MOVE) == self.id() && name_of(object).starts_with(PREFIX)
    }

    /// Whether this is a pod of the workload's.
    pub fn is_used_by(&self, pod: &Value) -> bool {
        !self.has_made(pod) && self.claims.iter().any(|claim| mounts(pod, &claim.name))
    }

    pub fn is_switching(&self) -> bool {
        matches!(self.stage, Stage::Switching | Stage::Returning)
    }

    /// The volume that has a claim's data, and the other.
    pub fn volumes<'a>(&self, claim: &'a Moved) -> (&'a str, Option<&'a str>) {
        match (&claim.target, self.stage) {
            (Some(target), Stage::Switching | Stage::Starting) => (target, Some(&claim.source)),
            (target, _) => (&claim.source, target.as_deref()),
        }
    }
}

crate::engine::cached!(Move);

pub fn mounts(pod: &Value, claim: &str) -> bool {
    pod["spec"]["volumes"]
        .items()
        .iter()
        .any(|volume| claim_of(name_of(pod), volume).as_deref() == Some(claim))
}
