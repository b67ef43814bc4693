//! Why a relay removes something. All of it can be made again, and none of it holds data.

use std::time::Duration;

use super::Proof;
use crate::api::{Key, Kind, Meta, Reason, Request, Side};
use crate::engine::{Flow, Turn};
use crate::model::Carrier;

/// A member that is being replaced keeps its address, and callers forget one long before it is reused.
const STAND_IN_AFTERLIFE: Duration = Duration::from_secs(600);

impl Proof {
    fn slice(slice: &Remnant, reason: Reason) -> Self {
        Self::new(Side::Remote, Kind::EndpointSlice, slice.meta, reason)
    }

    pub fn relay_left(turn: &mut Turn, slice: &Remnant) -> Flow<Option<Self>> {
        let pod = turn.read(Request::get(Side::Remote, Kind::Pod, &slice.relay))?;
        let serves = pod.is_some_and(|pod| Carrier::read(&pod).serves);
        Ok((!serves).then(|| Self::slice(slice, Reason::RelayLeft)))
    }

    pub fn own_slice(relay: &Key, slice: &Remnant) -> Option<Self> {
        (slice.relay == *relay).then(|| Self::slice(slice, Reason::SliceWithdrawn))
    }

    pub fn obsolete(turn: &mut Turn, stand_in: &StandIn) -> Option<Self> {
        let reason = Reason::StandInObsolete;
        (stand_in.is_obsolete && turn.held_for(&("obsolete", &stand_in.meta.uid), STAND_IN_AFTERLIFE))
            .then(|| Self::new(Side::Remote, Kind::Service, stand_in.meta, reason))
    }
}

/// A slice that a relay has written.
pub struct Remnant<'a> {
    pub meta: &'a Meta,
    pub relay: Key,
}

pub struct StandIn<'a> {
    pub meta: &'a Meta,
    /// Whether a catalogue that is being kept current lacks what it stands for.
    pub is_obsolete: bool,
}
