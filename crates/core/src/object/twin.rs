//! The remote pod that runs for a home pod.

use std::sync::Arc;

use serde_json::Value;

use super::{Class, Grace, Meta, Owner, Phase};
use crate::api::Kind;
use crate::json::{Json, Packed};
use crate::marks;
use crate::time::Timestamp;
use crate::translate::{self, readiness::Gate};

/// The operator's word about an orphan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Delete,
    Adopt,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        if self == Self::Delete { "delete" } else { "adopt" }
    }
}

#[derive(Clone, Debug, Hash)]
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
    /// All its scheduling gates, if ours is among them.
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
    /// The remote node that it is on.
    pub node: Option<Arc<str>>,
    /// The names of its ephemeral containers.
    pub ephemerals: Vec<Arc<str>>,
    /// By Service, the address in its host aliases.
    pub aliased: Option<Packed>,
    /// The copies that it refers to, by their names on the remote.
    pub uses: Vec<(Kind, Arc<str>)>,
    pub status: Packed,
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
            gates: (!gates.item("name", marks::GATE).is_null()).then(|| Packed::new(gates)),
            readiness: Gate::read(pod),
            corrects_hosts: translate::hostname::corrects_hosts(spec),
            released: !annotations[marks::RELEASED].is_null(),
            own_egress: !metadata["labels"][crate::tenant::egress::OWN_EGRESS].is_null(),
            verdict: [Verdict::Delete, Verdict::Adopt]
                .into_iter()
                .find(|v| annotations[marks::VERDICT] == v.name()),
            deadline,
            seconds_used: annotations[marks::SECONDS_USED].text().parse().unwrap_or(0),
            synced: annotations[marks::SYNCED].text().into(),
            sized: annotations[marks::SIZED].text().into(),
            node: spec["nodeName"].as_str().map(Into::into),
            ephemerals: spec["ephemeralContainers"].items().iter().map(|c| c["name"].text().into()).collect(),
            aliased: translate::resolution::aliased(spec),
            uses: translate::uses(spec),
            status: Packed::new(status),
            owner,
        })
    }

    /// Whether another pod of its pod's name came later. A restore can bring back an earlier one, which
    /// time alone would let pass if home's clock was set back, and version alone once it is written to.
    pub fn is_older_than(&self, holder: &Meta, created: Timestamp) -> bool {
        holder.uid != self.pod_uid && created > self.pod_created && holder.version > self.pod_version
    }

    /// Whether it runs, or still may.
    pub fn is_viable(&self) -> bool {
        !self.meta.terminating && !self.phase.is_final()
    }
}
