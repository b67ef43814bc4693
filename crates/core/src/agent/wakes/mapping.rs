//! Whom it concerns that a home namespace has other places on the remote than before.

use std::sync::Arc;

use crate::agent::Agent;
use crate::api::Kind;
use crate::engine::Urgency::Normal;
use crate::object::Reflected;
use crate::reflection::signpost;
use crate::world::{ReflectionId, Subject};

impl Agent {
    /// After a change in anything that decides where this namespace may have twins.
    pub(super) fn review_places(&mut self, namespace: &Arc<str>) {
        self.wake_policies();
        self.review_serving_place(namespace);
    }

    /// Any policy may select any namespace, and its copy names that one's places.
    pub(super) fn wake_policies(&mut self) {
        self.wake_copies(Kind::NetworkPolicy, |_| true);
    }

    pub(super) fn review_serving_place(&mut self, namespace: &Arc<str>) {
        let world = &mut self.world;
        let usual = world.config.layout.place(&world.config, namespace);
        let place =
            world.serving_place(namespace).filter(|place| *place != usual && !world.config.is_single());
        if world.moved.get(namespace) == place.as_ref() {
            return;
        }
        match place {
            Some(place) => world.moved.insert(namespace.clone(), place),
            None => world.moved.remove(namespace),
        };
        let signpost = signpost::of(&world.config, namespace);
        self.engine.wake(Subject::Place(signpost.place.clone()), Normal);
        self.engine.wake(Subject::Reflection(signpost), Normal);
        // Among these is every `ExternalName`.
        self.wake_copies(Kind::Service, |copy| copy.cluster_ip.is_none());
    }

    fn wake_copies(&mut self, kind: Kind, concerned: impl Fn(&Reflected) -> bool) {
        let copies = self.world.mirrors.get(&kind).into_iter().flat_map(|mirror| mirror.copies.values());
        for copy in copies.filter(|copy| concerned(copy)) {
            self.engine.wake(Subject::Reflection(ReflectionId::of(kind, copy)), Normal);
        }
    }
}
