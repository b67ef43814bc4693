//! A pod while the link is down. It keeps its phase, and its policy says whether it is evicted.

use std::sync::Arc;
use std::time::Duration;

use super::{Life, Status};
use crate::api::{Key, marks};
use crate::config::{OnPartition, Overrides, PartitionPolicy, Readiness};
use crate::engine::{Flow, Halt};
use crate::model::{Class, Twin};
use crate::proof::Proof;

/// A pod that arrives this long after the taint has ignored it, and so would its replacement.
const TAINT_DELAY: Duration = Duration::from_secs(5);

impl<'a> Life<'a> {
    fn namespace_overrides(&self) -> Flow<Option<&'a Overrides>> {
        let namespace =
            self.world.home.namespaces.get(&Key::global(self.pod.meta.key.namespace.clone())).known()?;
        Ok(namespace.map(|namespace| &namespace.overrides))
    }

    /// Warns of a malformed policy now, long before the day when it matters.
    pub(super) fn complain(&mut self) {
        for overrides in self.namespace_overrides().ok().flatten().into_iter().chain([&self.pod.overrides]) {
            if let Some(complaint) = overrides.complaint.as_ref().filter(|_| !self.pod.phase.is_final()) {
                self.turn
                    .tell(self.warning("InvalidPolicy", format!("{complaint}; it counts as the default")));
            }
        }
    }

    pub fn policy(&self) -> Flow<PartitionPolicy> {
        let usual = self.world.config.policy;
        let chosen = self
            .world
            .policy(&self.pod.meta.key.namespace)?
            .map_or(usual, |chosen| chosen.overrides.over(usual));
        // A namespace that the cache lacks has a policy that we do not know.
        Ok(self.pod.overrides.over(self.namespace_overrides()?.ok_or(Halt::Wait)?.over(chosen)))
    }

    pub(super) fn ride_out(&mut self) -> Flow {
        let (world, pod, now) = (self.world, self.pod, self.turn.now);
        let Some((down_for, _)) = world.partition(now).filter(|_| !pod.phase.is_final()) else {
            return Ok(());
        };
        // A twin that answers outweighs a link that does not.
        let is_heard = |twin: &&Arc<Twin>| self.backend.contact(twin).is_some_and(|contact| contact.is_heard);
        if let Some(twin) = world.recorded_twin(pod).filter(is_heard) {
            let mut status = self.status();
            self.mirror(&mut status, twin, pod.record());
            return self.show(&status, None, None);
        }
        let policy = self.policy()?;
        let failover = match policy.on_partition {
            OnPartition::Failover(after) if pod.class == Class::Movable => Some(after),
            _ => None,
        };
        let message = match failover {
            Some(after) => {
                format!("the remote is unreachable; this pod fails over after {}s", after.as_secs())
            }
            None => "the remote is unreachable; this pod is held until the link heals".into(),
        };
        let why = (marks::UNREACHABLE_REASON, message.as_str());

        let mut status = Status::of(pod, world.home.clock.at(now));
        status.link_is_down(why);
        if pod.address.is_some() {
            self.connect(&mut status, || true);
        }
        match policy.readiness {
            Readiness::LastKnown => status.derive_ready(),
            Readiness::Unready
                if self.turn.reached(now + world.config.partition_grace.saturating_sub(down_for)) =>
            {
                status.set("Ready", false, why);
            }
            Readiness::Unready => {}
        }
        self.show(&status, None, None)?;

        let Some(after) = failover.filter(|_| !pod.meta.terminating) else { return Ok(()) };
        self.turn.reached(now + after.saturating_sub(down_for));
        world.node.loaded()?;
        let node = world.node.standing().filter(|node| node.tainted_unreachable);
        let came_in_time = node
            .and_then(|node| node.unreachable_since)
            .is_some_and(|since| pod.created <= since + TAINT_DELAY);
        match Proof::failover(&world, now, pod, policy.on_partition).filter(|_| came_in_time) {
            Some(proof) => {
                let note = self.warning("FailedOver", format!("evicted, because {}", proof.reason));
                self.turn.write(proof.delete(None), Some(note))
            }
            None => Err(Halt::Wait),
        }
    }
}
