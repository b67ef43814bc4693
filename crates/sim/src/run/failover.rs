//! The checker of when a pod fails over. Only its sender knows what it had heard, so an eviction is judged as it is sent.

use std::time::Duration;

use holdfast_core::api::{Id, Instant, Kind, Side, marks};
use holdfast_core::config::OnPartition;

use super::Driver;
use crate::names::KEEPER;
use crate::objects::{mark, uid};
use crate::promises::Promise;
use crate::server::{Call, Op};
use crate::stage::Message;

/// How long a remote must be silent to count as unreachable.
const SILENCE: Duration = Duration::from_secs(11);

/// When a process last heard from the remote.
#[derive(Clone, Copy)]
pub(super) enum Hearing {
    /// Not since it started then. It takes its predecessor's word for the time before.
    Never(Instant),
    /// Then, by the answer to this request. The answer to an older one is no news.
    At(Instant, Id),
}

impl Default for Hearing {
    fn default() -> Self {
        Self::Never(Instant(0))
    }
}

impl Driver {
    pub(super) fn judge_eviction(&mut self, Message { seat, call, .. }: &Message) {
        let Call { side: Side::Home, kind: Kind::Pod, key, op: Op::Delete(options) } = call else { return };
        let pod =
            self.stage.home.get(Kind::Pod, key).filter(|pod| options["preconditions"]["uid"] == uid(pod));
        let Some(pod) = pod.filter(|_| *seat < KEEPER && options["gracePeriodSeconds"] != 0) else { return };
        let own = mark(pod, marks::ON_PARTITION).strip_prefix("failover:");
        let own = own.and_then(|it| it.strip_suffix('s')?.parse().ok());
        let after = match (own, self.stage.config.policy.on_partition) {
            (Some(seconds), _) => Duration::from_secs(seconds),
            (None, OnPartition::Failover(after)) => after,
            // The checker of who may be evicted finds this.
            (None, OnPartition::Hold) => return,
        };
        let due = match self.hearing[*seat] {
            Hearing::Never(started) => started + SILENCE,
            Hearing::At(heard, _) => heard + SILENCE + after,
        };
        if self.stage.now < due {
            let what = format!("pod {key} is evicted before its time");
            self.stage.truth.broken(Promise::NoUnwarrantedDelete, what);
        }
    }
}
