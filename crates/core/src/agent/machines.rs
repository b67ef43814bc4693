//! Keeps the twins in step with the fleet, and wakes whom news of a machine concerns.

use std::sync::Arc;

use super::Agent;
use crate::cache::Change;
use crate::engine::Urgency::Normal;
use crate::json::fingerprint;
use crate::machines::policies::NetworkPolicy;
use crate::machines::{State, pool, twin};
use crate::marks;
use crate::object::{HomePod, Node};
use crate::orphans::Orphans;
use crate::time::Instant;
use crate::world::Subject;

impl Agent {
    /// Call this after anything that the fleet has been told.
    pub(super) fn review_fleet(&mut self, now: Instant) {
        if self.world.config.machines.is_none() {
            return;
        }
        let changed = std::mem::take(&mut self.world.fleet.changed);
        changed.iter().for_each(|id| self.review_machine(now, id));
        let knows = (self.world.fleet.is_listed(), self.world.fleet.catalogue().is_ok());
        if std::mem::replace(&mut self.knows_fleet, knows) != knows {
            self.world.twins.trust(knows.0);
            Orphans::refile_all(&mut self.world, &Arc::default(), now);
            self.listed = true;
        }
        if !changed.is_empty() {
            self.engine.changed(self.world.pool(), Normal);
            self.engine.wake_waiting();
            self.recount.get_or_insert(now + std::time::Duration::from_secs(1));
        }
    }

    fn review_machine(&mut self, now: Instant, id: &Arc<str>) {
        self.engine.changed(Subject::Machine(id.clone()), Normal);
        let world = &mut self.world;
        let Some(entry) = world.fleet.get(id) else { return };
        let (twin, is_gone) = (twin::of(world, entry).map(Arc::new), entry.machine.state == State::Gone);
        let is_recorded =
            |pod: &Arc<HomePod>| pod.record().is_some_and(|record| record.uid.as_ref() == Some(id));
        if let Some(twin) =
            twin.as_ref().filter(|twin| is_gone && world.pod_of(twin).is_some_and(is_recorded))
        {
            world.departed.insert(twin.owner.home.clone(), twin.clone());
        }
        let twin = twin.filter(|_| !is_gone);
        let before = match &twin {
            Some(twin) => world.machine_keys.insert(id.clone(), twin.meta.key.clone()),
            None => world.machine_keys.remove(id),
        };
        let moved = before.filter(|before| twin.as_ref().is_none_or(|twin| twin.meta.key != *before));
        let changes = [moved.map(|key| (key, None)), twin.map(|twin| (twin.meta.key.clone(), Some(twin)))];
        for (key, twin) in changes.into_iter().flatten() {
            let change = self.world.twins.put(key, twin);
            change
                .both()
                .for_each(|twin| self.engine.changed(Subject::Delivery(twin.owner.home.clone()), Normal));
            self.twin_changed(now, &change);
        }
    }

    pub(super) fn pod_changed_on_machines(&mut self, change: &Change<HomePod>) {
        let Some(pod) = change.both().next().filter(|_| self.world.config.machines.is_some()) else { return };
        change.new.iter().flat_map(|pod| pool::named_by(pod)).for_each(|id| self.world.fleet.seek(id));
        let delivery = Subject::Delivery(pod.meta.key.clone());
        if change.alters(|pod| (&pod.meta.uid, pod.is_placed(), &pod.needs)) {
            self.unsettle(delivery, Normal);
        } else {
            self.engine.wake(delivery, Normal);
        }
        if change.alters(|pod| fingerprint(&(&pod.recorded, pod.meta.terminating, pod.phase.is_final()))) {
            self.engine.wake(self.world.pool(), Normal);
        }
    }

    pub(super) fn network_policy_changed(&mut self, change: &Change<NetworkPolicy>) {
        let Some(policy) = change.both().next() else { return };
        for pod in self.world.pods.in_namespace(&policy.meta.key.namespace) {
            self.engine.changed(Subject::Pod(pod.meta.key.clone()), Normal);
            self.engine.wake(Subject::Delivery(pod.meta.key.clone()), Normal);
        }
    }

    pub(super) fn node_changed_on_machines(&mut self, change: &Change<Node>) {
        if self.world.config.machines.is_none() {
            return;
        }
        let fleet = &mut self.world.fleet;
        if change.alters(|node| &node.whole["metadata"]["annotations"][marks::VERDICT]) {
            fleet.changed = fleet.entries().map(|entry| entry.id().clone()).collect();
        }
        self.engine.changed(self.world.pool(), Normal);
    }

    pub(super) fn wake_fleet(&mut self) {
        let world = &self.world;
        let machines = world.fleet.entries().map(|entry| Subject::Machine(entry.id().clone()));
        let deliveries = world.pods.values().map(|pod| Subject::Delivery(pod.meta.key.clone()));
        let all = [world.pool()].into_iter().chain(machines).chain(deliveries);
        all.take_while(|_| world.config.machines.is_some())
            .for_each(|subject| self.engine.wake(subject, Normal));
    }

    pub(super) fn poll_fleet(&mut self, now: Instant) {
        let (link_is_up, world) = (self.world.remote_id().is_ok(), &mut self.world);
        if world.config.machines.is_some() {
            world.fleet.poll(&world.config, now, link_is_up, &mut self.engine.wire);
        }
    }
}
