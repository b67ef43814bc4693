//! Whom a change of a claim, a class or a volume concerns.

use super::{index, sides};
use crate::agent::Agent;
use crate::cache::Change;
use crate::engine::Urgency::{Background, Normal};
use crate::object::{Claim, RemoteClaim, StorageClass, Volume};
use crate::world::Subject;

impl Agent {
    pub(in crate::agent) fn claim_changed(&mut self, change: &Change<Claim>) {
        let Some(key) = change.both().next().map(|claim| &claim.meta.key) else { return };
        self.engine.changed(Subject::Claim(key.clone()), Normal);
        self.wake_mounting(key);
        // The claim may be heard of after its volume.
        for name in change.both().map(|claim| crate::storage::volume_name(claim)) {
            if let Some(volume) = self.world.volumes.last_known(&name).filter(|volume| volume.is_withheld()) {
                self.engine.wake(Subject::Place(volume.place.namespace.clone()), Normal);
                self.engine.wake(Subject::Volume(name.name), Normal);
            }
        }
    }

    pub(in crate::agent) fn class_changed(&mut self, change: &Change<StorageClass>) {
        let claims = self
            .world
            .claims
            .values()
            .filter(|claim| change.both().any(|class| class.meta.key.name == claim.class));
        for key in claims.map(|claim| claim.meta.key.clone()).collect::<Vec<_>>() {
            self.engine.wake(Subject::Claim(key.clone()), Normal);
            self.wake_mounting(&key);
        }
    }

    pub(in crate::agent) fn volume_changed(&mut self, change: &Change<Volume>) {
        for (volume, exists) in sides(change) {
            let namespace = &volume.holder.0.namespace;
            let before: Vec<_> = self.world.places_for(namespace).collect();
            let is_open = volume.claim_uid.is_none() || volume.is_withheld();
            let is_promised = exists && is_open && !volume.spent && !volume.handed_over;
            index(
                &mut self.world.promised,
                (volume.holder.0.namespace.clone(), volume.place.clone()),
                is_promised,
            );
            if !self.world.places_for(namespace).eq(before) {
                self.review_places(namespace);
            }
            self.unsettle(Subject::Volume(volume.meta.key.name.clone()), Normal);
            self.engine.changed(Subject::Claim(volume.holder.0.clone()), Normal);
            self.engine.wake(Subject::Place(volume.place.namespace.clone()), Normal);
            self.wake_mounting(&volume.holder.0);
        }
    }

    pub(in crate::agent) fn remote_claim_changed(&mut self, change: &Change<RemoteClaim>) {
        for claim in change.both() {
            self.unsettle(Subject::Volume(claim.volume.clone()), Normal);
            self.engine.changed(Subject::Claim(claim.owner.home.clone()), Normal);
            self.engine.wake(Subject::Place(claim.meta.key.namespace.clone()), Background);
        }
    }
}
