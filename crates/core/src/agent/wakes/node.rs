//! Whom a change of the Node, or of the remote's room, concerns.

use std::time::Duration;

use super::sides;
use crate::agent::Agent;
use crate::cache::Change;
use crate::engine::Urgency::Normal;
use crate::io::Level;
use crate::object::{Neighbour, Node, RemoteNode};
use crate::time::Instant;
use crate::unpeer;
use crate::world::Subject;

/// A busy remote changes its room all the time, and each change would be a write to the Node.
const RECOUNT_DELAY: Duration = Duration::from_secs(5);

impl Agent {
    pub(in crate::agent) fn node_changed(&mut self, change: &Change<Node>) {
        self.engine.changed(Subject::Node, Normal);
        self.node_changed_on_machines(change);
        self.wake_listed();
        if let Some(node) = &change.new {
            self.world.remote.link.expected.clone_from(&node.remote_id);
            self.lease.set_idle(node.disconnected);
            let is_news = !std::mem::replace(&mut self.disconnected, node.disconnected) && node.disconnected;
            if is_news && !self.world.config.stand_in {
                let message = format!(
                    "`holdfast unpeer` has disconnected this node; {}",
                    unpeer::how_to_resume(&node.meta.key.name)
                );
                self.engine.wire.log(Level::Warning, message);
            }
        }
        if change.alters(|node| {
            (
                &node.remote_id,
                node.out_of_service,
                node.tainted_unreachable,
                node.unreachable_since,
                node.unpeering,
            )
        }) {
            self.wake_all();
        }
    }

    pub(in crate::agent) fn offer_changed(&mut self, change: &Change<RemoteNode>) {
        if change.alters(|node| &node.offer) {
            self.engine.wake(Subject::Node, Normal);
        }
    }

    pub(in crate::agent) fn room_changed<T>(&mut self, now: Instant, _: &Change<T>) {
        self.recount.get_or_insert(now + RECOUNT_DELAY);
    }

    pub(in crate::agent) fn neighbour_changed(&mut self, now: Instant, change: &Change<Neighbour>) {
        if !change.alters(|pod| (&pod.node, &pod.requests)) {
            return;
        }
        for (pod, exists) in sides(change) {
            let occupied = self.world.occupied.entry(pod.node.clone()).or_default();
            if exists {
                occupied.add(&pod.requests())
            } else {
                occupied.subtract(&pod.requests())
            }
            if occupied.is_nothing() {
                self.world.occupied.remove(&pod.node);
            }
        }
        self.room_changed(now, change);
    }
}
