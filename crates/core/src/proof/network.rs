//! Why a relay removes something. All of it can be made again, and none of it holds data.

use std::time::Duration;

use super::{Proof, Reason};
use crate::api::{Kind, Request, Side};
use crate::engine::{Flow, Turn};
use crate::network::path::Carrier;
use crate::network::{Post, Remnant, StandIn};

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

    pub fn own_slice(post: &Post, slice: &Remnant) -> Option<Self> {
        (slice.relay == post.key(&post.pod)).then(|| Self::slice(slice, Reason::SliceWithdrawn))
    }

    pub fn obsolete(turn: &mut Turn, stand_in: &StandIn) -> Option<Self> {
        let reason = Reason::StandInObsolete;
        (stand_in.is_obsolete && turn.held_for(&("obsolete", &stand_in.meta.uid), STAND_IN_AFTERLIFE))
            .then(|| Self::new(Side::Remote, Kind::Service, stand_in.meta, reason))
    }
}
