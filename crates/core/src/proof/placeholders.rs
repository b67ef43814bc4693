//! Placeholders. None has ever run anything, so the worst that a wrong delete costs is its room.

use super::Proof;
use crate::api::{Kind, Reason, Side};
use crate::model::{HomePod, Placeholder};

impl Proof {
    fn placeholder(placeholder: &Placeholder, reason: Reason) -> Self {
        Self { versioned: false, ..Self::new(Side::Remote, Kind::Pod, &placeholder.meta, reason) }
    }

    pub fn room_unwanted(placeholder: &Placeholder) -> Option<Self> {
        (!placeholder.meta.terminating).then(|| Self::placeholder(placeholder, Reason::RoomUnwanted))
    }

    /// `pod` is bound to this node.
    pub fn room_taken(placeholder: &Placeholder, pod: &HomePod) -> Option<Self> {
        let proof = Self::placeholder(placeholder, Reason::RoomTaken);
        (placeholder.pod_uid == pod.meta.uid && !placeholder.meta.terminating).then_some(proof)
    }
}
