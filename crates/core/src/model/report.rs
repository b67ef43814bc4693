//! What an agent says of itself. `holdfast status` and `explain` print these as JSON, so their fields stay.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use serde_json::Value;

use super::{HOME, HomePod};
use crate::api::{Json, Phase, marks};
use crate::spec::metadata;

pub const POD_STATES: [&str; 8] =
    ["ready", "unready", "starting", "blocked", "terminating", "succeeded", "failed", "handedOver"];

/// One of [`POD_STATES`].
pub fn state_of(pod: &HomePod) -> &'static str {
    match pod.phase {
        _ if pod.handed_over => "handedOver",
        _ if pod.meta.terminating => "terminating",
        Phase::Succeeded => "succeeded",
        Phase::Failed => "failed",
        _ if pod.ready => "ready",
        _ if !["", marks::UNREACHABLE_REASON].contains(&pod.status.unpack()["reason"].text()) => "blocked",
        Phase::Running => "unready",
        Phase::Pending => "starting",
    }
}

pub fn count_states<'a>(pods: impl Iterator<Item = &'a HomePod>) -> BTreeMap<String, usize> {
    let mut counts: BTreeMap<String, usize> = POD_STATES.map(|state| (state.into(), 0)).into();
    pods.for_each(|pod| *counts.entry(state_of(pod).into()).or_default() += 1);
    counts
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub version: String,
    pub leading: bool,
    pub home_up: bool,
    pub remote_up: bool,
    pub pods: BTreeMap<String, usize>,
    /// These two are nothing until the twins are loaded.
    pub twins: Option<usize>,
    pub orphans: Option<usize>,
    pub brake: Option<String>,
    /// How many decisions wait for their turn or for a reply.
    pub backlog: usize,
    /// When the first token of a running pod expires, in seconds since 1970.
    pub token_expiry: Option<i64>,
    /// The same for the agent's own token for the remote.
    pub credential_expiry: Option<i64>,
    pub pools: Vec<PoolUse>,
    /// How many of home's pods have asked this node for room, and have no node yet.
    pub unplaced: usize,
    /// How many moves of home's are copying, and how many have stopped their workload. Nothing until that is known.
    pub moves: Option<[usize; 2]>,
}

/// One of the remote's node pools.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolUse {
    pub pool: String,
    /// The Node that stands for it.
    pub node: String,
    /// How many of its nodes take pods.
    pub nodes: usize,
    /// What this virtual Node's twins request there, and what is left to them.
    pub used: Value,
    pub room: Value,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Explanation {
    pub pod: String,
    pub node: String,
    pub state: String,
    /// `movable`, `stateful` or `run-once`.
    pub class: String,
    /// The ID of the twin's cluster, and its namespace and name there.
    pub remote: Option<String>,
    pub twin: Option<String>,
    pub twin_uid: Option<String>,
    pub twins_lost: u64,
    /// What the agent knows, by subject.
    pub known: BTreeMap<String, String>,
    /// Each place that was tried before the pod had its node, or is being tried.
    pub places: Vec<Place>,
    pub next: String,
    pub why: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    pub place: String,
    pub reason: String,
    pub message: String,
}

impl Place {
    /// What each has said of a pod, home first.
    pub fn all(pod: &HomePod) -> Vec<Self> {
        let (status, annotations) =
            (pod.status.unpack(), metadata::at_home(&pod.passed_on.unpack(), "annotations"));
        let of = |place: &str, reason: &str, message: &Value| Self {
            place: place.into(),
            reason: reason.into(),
            message: message.text().into(),
        };
        let answer = |it: &Value| {
            Some(of(it["type"].text().strip_prefix(marks::ANSWER)?, it["reason"].text(), &it["message"]))
        };
        let mut places: Vec<Self> = status["conditions"].items().iter().filter_map(answer).collect();
        let verdict = status["conditions"].item("type", "PodScheduled");
        let said = if verdict["reason"] == "Unschedulable" && !places.is_empty() {
            &verdict["message"]
        } else {
            &annotations[marks::TURNED_AWAY]
        };
        if said.is_string() && places.iter().all(|it| it.place != HOME) {
            places.push(of(HOME, "Unschedulable", said));
        }
        places.sort_by_key(|it| it.place != HOME);
        places
    }
}

impl Explanation {
    /// As much as the pod itself tells.
    pub fn of(pod: &HomePod, node: &str) -> Self {
        let (record, status) = (pod.record(), pod.status.unpack());
        let reason =
            status["reason"].as_str().map(|reason| format!("{reason}: {}", status["message"].text()));
        Self {
            pod: pod.meta.key.to_string(),
            node: node.into(),
            state: state_of(pod).into(),
            class: pod.class.name().into(),
            remote: record.map(|record| record.remote.to_string()),
            twin: record.map(|record| record.place().to_string()),
            twin_uid: pod.twin_uid().map(ToString::to_string),
            twins_lost: record.map_or(0, |record| record.losses),
            why: reason.into_iter().collect(),
            places: Place::all(pod),
            ..Self::default()
        }
    }
}
