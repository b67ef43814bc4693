//! The reasons for which a move deletes. Its record is the operator's word.

use serde_json::Value;

use super::Proof;
use crate::api::{Json, Kind, Meta, Phase, Reason, Side, is_terminating, label, marks, name_of};
use crate::model::moves::{Move, PREFIX, Stage};
use crate::model::{Class, HomePod};

impl Proof {
    /// A pod of the workload that its controller will make again, or that has finished.
    pub fn moving(record: &Move, pod: &Value) -> Option<Self> {
        let is_due = record.stage == Stage::Stopping || record.is_switching();
        let own = HomePod::read(pod);
        let is_spared = own.controller.is_none() || own.class == Class::RunOnce;
        let may_go = !is_spared || Phase::read(&pod["status"]).is_final();
        (is_due && may_go && record.is_used_by(pod) && !is_terminating(pod))
            .then(|| Self::new(Side::Home, Kind::Pod, &own.meta, Reason::Moving))
    }

    /// A claim whose volume will outlast it.
    pub fn switched(record: &Move, claim: &Value, volume: &Value) -> Option<Self> {
        let is_moved = record.has_made(claim) || record.claims.iter().any(|it| it.name == name_of(claim));
        // A create that has landed late gets an empty volume of its own.
        let is_stray = record.has_made(claim)
            && record
                .claims
                .iter()
                .all(|it| it.target.as_ref().is_some_and(|target| target != name_of(volume)));
        let is_safe = claim["spec"]["volumeName"].text() == name_of(volume)
            && (volume.is_null() || is_stray || volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain");
        (record.is_switching() && is_moved && is_safe && !is_terminating(claim))
            .then(|| Self::new(Side::Home, Kind::Claim, &Meta::read(claim), Reason::Switched))
    }

    /// A copy pod, the record itself, or a claim that holds only a copy.
    pub fn served(record: &Move, kind: Kind, part: &Value) -> Option<Self> {
        let meta = Meta::read(part);
        let is_over = matches!(record.stage, Stage::Starting | Stage::Returned);
        let holds = match kind {
            Kind::Pod => record.has_made(part),
            Kind::Claim => record.has_made(part) && is_over,
            _ => meta == record.meta && is_over,
        };
        (holds && !meta.terminating).then(|| Self {
            versioned: kind != Kind::Pod,
            ..Self::new(Side::Home, kind, &meta, Reason::Served)
        })
    }

    /// A move's admission policy or its binding. `records` were read after it, and are all of its namespace's.
    pub fn lifted(records: &[Move], namespace: &str, kind: Kind, part: &Value) -> Option<Self> {
        let needs_it = |record: &Move| {
            name_of(part).starts_with(&*record.part("").name)
                && (record.is_switching() || matches!(record.stage, Stage::Stopping | Stage::Finishing))
        };
        (label(part, marks::MOVE) == namespace
            && name_of(part).starts_with(PREFIX)
            && !records.iter().any(needs_it))
        .then(|| Self::new(Side::Home, kind, &Meta::read(part), Reason::Served))
    }
}
