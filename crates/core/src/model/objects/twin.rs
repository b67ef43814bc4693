//! The remote pod that runs for a home pod.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Owner;
use crate::api::{Grace, Json, Key, Kind, Meta, Packed, Phase, Timestamp, condition_of, marks};
use crate::engine::{Turn, cached};
use crate::model::Class;
use crate::spec::{aliased, corrects_hosts, uses};

/// How long past its grace period a terminating twin counts as stuck.
pub const OVERDUE: Duration = Duration::from_secs(15);

/// The operator's word about an orphan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Delete,
    Adopt,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Twin {
    pub meta: Meta,
    pub owner: Owner,
    pub pod_uid: Arc<str>,
    pub pod_created: Timestamp,
    pub pod_version: u64,
    /// Whether the keeper may make it again.
    pub keepable: bool,
    pub grace: Option<Grace>,
    pub phase: Phase,
    /// Whether it ended because its own deadline expired.
    pub expired: bool,
    /// Whether it was told to stop before its work was done.
    pub cut_short: bool,
    /// All its scheduling gates, if one of ours is among them.
    pub gates: Option<Packed>,
    pub readiness: Option<Gate>,
    /// Whether it has the init container that spells its full name as at home.
    pub corrects_hosts: bool,
    pub released: bool,
    /// Whether it is labelled as following its tenant's own rules for egress.
    pub own_egress: bool,
    pub verdict: Option<Verdict>,
    pub deadline: Option<u64>,
    pub seconds_used: u64,
    pub synced: Arc<str>,
    pub sized: Arc<str>,
    /// Whether its kubelet is yet to see its latest spec.
    pub unobserved: bool,
    /// The remote node that it is on.
    pub node: Option<Arc<str>>,
    /// Until then, the one that keeps room for it.
    pub nominated: Option<Arc<str>>,
    /// The names of its ephemeral containers.
    pub ephemerals: Vec<Arc<str>>,
    /// By Service, the address in its host aliases.
    pub aliased: Option<Packed>,
    /// The copies that it refers to, by their names on the remote.
    pub uses: Box<[(Kind, Arc<str>)]>,
    pub status: Packed,
}

pub fn is_our_gate(gate: &Value) -> bool {
    gate["name"] == marks::GATE || gate["name"] == marks::RESERVED
}

impl Twin {
    /// Nothing for a pod without a twin's marks.
    pub fn read(pod: &Value) -> Option<Self> {
        let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
        let annotations = &metadata["annotations"];
        let (owner, grace, phase) = (Owner::read(pod)?, Grace::read(metadata), Phase::read(status));
        let (gates, deadline) = (&spec["schedulingGates"], spec["activeDeadlineSeconds"].as_u64());
        Some(Self {
            meta: Meta::read(pod),
            pod_uid: metadata["labels"][marks::POD_UID].as_str()?.into(),
            pod_created: Timestamp::parse(&annotations[marks::HOME_CREATED])?,
            pod_version: annotations[marks::HOME_VERSION].text().parse().unwrap_or(0),
            // The keeper cannot tell how much of a deadline is left.
            keepable: annotations[marks::CLASS] == Class::Movable.name() && deadline.is_none(),
            grace,
            phase,
            expired: phase == Phase::Failed && status["reason"] == "DeadlineExceeded",
            // A pod that had already ended is deleted with no grace.
            cut_short: grace.is_some_and(|grace| grace.seconds > 0),
            gates: gates.items().iter().any(is_our_gate).then(|| Packed::new(gates)),
            readiness: Gate::read(pod),
            corrects_hosts: corrects_hosts(spec),
            released: !annotations[marks::RELEASED].is_null(),
            own_egress: !metadata["labels"][marks::OWN_EGRESS].is_null(),
            verdict: annotations[marks::VERDICT].text().parse().ok(),
            deadline,
            seconds_used: annotations[marks::SECONDS_USED].text().parse().unwrap_or(0),
            synced: annotations[marks::SYNCED].text().into(),
            sized: annotations[marks::SIZED].text().into(),
            unobserved: status["observedGeneration"]
                .as_u64()
                .is_some_and(|it| Some(it) < metadata["generation"].as_u64()),
            node: spec["nodeName"].as_str().map(Into::into),
            nominated: status["nominatedNodeName"]
                .as_str()
                .filter(|_| spec["nodeName"].is_null())
                .map(Into::into),
            ephemerals: spec["ephemeralContainers"].items().iter().map(|c| c["name"].text().into()).collect(),
            aliased: aliased(spec),
            uses: uses(spec),
            status: Packed::new(status),
            owner,
        })
    }

    /// Whether another pod of its pod's name came later. A restore can bring back an earlier one, which
    /// time alone would let pass if home's clock was set back, and version alone once it is written to.
    pub fn is_older_than(&self, holder: &Meta, created: Timestamp) -> bool {
        holder.uid != self.pod_uid && created > self.pod_created && holder.version > self.pod_version
    }

    pub fn is_stuck(&self, turn: &mut Turn) -> bool {
        let grace = Duration::from_secs(self.grace.map_or(0, |grace| grace.seconds));
        self.meta.terminating && turn.held_for(&("stuck", &self.meta.uid), grace.saturating_add(OVERDUE))
    }

    /// Where the keeper has its template, if it has one.
    pub fn template(&self) -> Key {
        self.meta.key.sibling(self.pod_uid.clone())
    }

    /// Whether it runs, or still may.
    pub fn is_viable(&self) -> bool {
        !self.meta.terminating && !self.phase.is_final()
    }
}

/// What the keeper makes a twin again from: a PodTemplate named after the home pod's UID.
#[derive(Clone, Debug, Hash)]
pub struct Template {
    pub meta: Meta,
    pub owner: Owner,
    pub armed: bool,
    pub released: bool,
    pub synced: Arc<str>,
    pub pod: Packed,
}

impl Template {
    pub fn read(object: &Value) -> Option<Self> {
        let annotations = &object["metadata"]["annotations"];
        Some(Self {
            meta: Meta::read(object),
            owner: Owner::read(object)?,
            armed: !annotations[marks::ARMED].is_null(),
            released: !annotations[marks::RELEASED].is_null(),
            synced: object["template"]["metadata"]["annotations"][marks::SYNCED].text().into(),
            pod: Packed::new(&object["template"]),
        })
    }
}

/// The one readiness gate of a twin whose pod has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gate {
    /// Nothing until its condition is first written.
    pub open: Option<bool>,
    /// Whether it was open on the twin that the keeper made this one from.
    pub was_open: bool,
}

impl Gate {
    pub fn read(pod: &Value) -> Option<Self> {
        pod["spec"]["readinessGates"].item("conditionType", marks::HOME_READY).as_object()?;
        let condition = condition_of(pod, marks::HOME_READY);
        Some(Self {
            open: condition["status"].as_str().map(|status| status == "True"),
            was_open: pod["metadata"]["annotations"][marks::WAS_READY] == "true",
        })
    }
}

cached!(Twin, Template);
