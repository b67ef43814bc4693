//! Which remote namespaces a home namespace may use, by the layout, its policy and what is there already.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::home::renaming;
use super::virtual_node::Pods;
use super::{HomePod, World};
use crate::api::Key;
use crate::config::Layout;
use crate::engine::Group;

impl World<'_> {
    /// The remote namespace that a namespace's policy names.
    fn chosen(&self, namespace: &Arc<str>) -> Option<&Arc<str>> {
        self.last_known_policy(namespace)?.place.as_ref().filter(|_| !self.config.is_single())
    }

    /// The remote namespace in which a home namespace's new twins go.
    pub fn place(&self, namespace: &Arc<str>) -> Arc<str> {
        self.chosen(namespace).cloned().unwrap_or_else(|| self.config.place(namespace))
    }

    /// Whether something new may be put in `place` for this home namespace. A record alone does not
    /// decide that, since whoever can edit a pod can edit its record.
    pub fn may_place(&self, namespace: &Arc<str>, place: &str) -> bool {
        *self.config.place(namespace) == *place || self.places_for(namespace).iter().any(|it| **it == *place)
    }

    /// Whether a name that this namespace's policy has chosen is, or would be, another namespace's place.
    fn is_taken(&self, namespace: &Arc<str>, place: &Arc<str>) -> bool {
        let key = Key::global(place.clone());
        match self.remote.places.last_known(&key).and_then(|place| place.owner.as_ref()) {
            Some(owner) if owner.is(self.config) => owner.home.namespace != *namespace,
            _ if self.config.layout == Layout::Same && self.home.namespaces.last_known(&key).is_some() => {
                true
            }
            _ => place.ends_with(&self.config.suffix()),
        }
    }

    /// What was placed stays where it is when the layout or a policy changes.
    pub fn places_for(&self, namespace: &Arc<str>) -> BTreeSet<Arc<str>> {
        let config = self.config;
        // A volume cannot be pointed elsewhere, and unlike a record it is not the user's to edit.
        let promised = self.node.promised(namespace).map(|volume| &volume.place.namespace);
        let named = self.chosen(namespace).into_iter().chain(promised);
        let free = named.filter(|place| !config.is_single() && !self.is_taken(namespace, place));
        let earlier = (config.layout == Layout::Same).then(|| Layout::Suffixed.place(config, namespace));
        free.chain(self.remote.owned(config, namespace))
            .cloned()
            .chain(earlier)
            .chain([config.place(namespace)])
            .collect()
    }

    /// Whether an unfinished pod of this namespace is recorded in `place`.
    pub fn has_pods_in(&self, namespace: &Arc<str>, place: &str) -> bool {
        self.node.pods.keys_in(Group::of(&Pods::RecordedIn(place))).any(|pod| pod.namespace == *namespace)
    }

    /// Where a pod's claims have their data, which its twin must follow.
    pub fn place_of_data(&self, pod: &HomePod) -> Option<Arc<str>> {
        self.home.claims_of(pod).find_map(|claim| {
            let place = &self.node.volumes.last_known(&claim.volume_name())?.place.namespace;
            self.may_place(&pod.meta.key.namespace, place).then(|| place.clone())
        })
    }

    /// Whether the remote's DNS, under names of its own, is all that twins have.
    pub fn has_partial_names(&self) -> bool {
        let (network, home) = (&self.config.network, self.home);
        let is_renamed = || {
            let mut policies =
                home.policies.keys_in(renaming()).chain(home.liqo_policies.keys_in(renaming()));
            policies.any(|policy| self.place(&policy.namespace) != policy.namespace)
        };
        !network.has_resolver()
            && (self.config.layout != Layout::Same || network.domain != network.remote_domain || is_renamed())
    }
}
