//! Where a home namespace's twins go, what they are called, and which namespaces may have any.

use std::sync::Arc;

use super::hashed;
use crate::api::{Key, annotation, clip, is_dns_label, marks, short_hash};
use crate::config::{Config, Layout};

impl Layout {
    /// The layout of an agent's Node, as far as a command that lacks the agent's flags must know it.
    pub fn of(node: &serde_json::Value) -> Self {
        let only = annotation(node, marks::REMOTE_NAMESPACE);
        if is_dns_label(only) { Self::Single(only.into()) } else { Self::Suffixed }
    }

    /// The one remote namespace, if all of home shares one.
    pub fn only(&self) -> Option<&Arc<str>> {
        if let Self::Single(only) = self { Some(only) } else { None }
    }

    /// The only remote namespace that may be looked into, or else nothing.
    pub fn within(&self) -> &str {
        self.only().map_or("", |only| only)
    }

    /// The remote namespace for a home namespace.
    pub fn place(&self, config: &Config, namespace: &Arc<str>) -> Arc<str> {
        match self {
            Self::Same => namespace.clone(),
            Self::Single(only) => only.clone(),
            Self::Suffixed => with_suffix(namespace, &config.suffix(), 63).into(),
        }
    }
}

pub(crate) fn misplaced(place: &str) -> String {
    format!(
        "this namespace's policy names the remote namespace {place}, which is for another one; choose another"
    )
}

/// `name-suffix` within `limit`. A name that must be cut keeps a hash of the whole.
pub fn with_suffix(name: &str, suffix: &str, limit: usize) -> String {
    let room = limit.saturating_sub(suffix.len() + 1);
    if name.len() <= room {
        return format!("{name}-{suffix}");
    }
    let hash = short_hash(name);
    let stem = clip(name, room.saturating_sub(hash.len() + 1)).trim_end_matches(['-', '.']);
    format!("{stem}-{hash}-{suffix}")
}

/// The home pod's own name, or the first replacement name that is free.
///
/// The agent and the keeper choose alike, so the API server lets only one of them win.
pub fn free_twin_name(pod: &str, taken: impl Fn(&str) -> bool) -> Arc<str> {
    let (mut name, mut attempt) = (pod.to_owned(), 0);
    while taken(&name) {
        attempt += 1;
        name = with_suffix(pod, &format!("twin{attempt}"), 253);
    }
    name.into()
}

pub(crate) fn suffix(home_id: &str, node: &str) -> String {
    short_hash(&format!("{home_id}/{node}"))
}

impl Config {
    /// The remote namespace that the layout gives a home namespace.
    pub fn place(&self, namespace: &Arc<str>) -> Arc<str> {
        self.layout.place(self, namespace)
    }

    pub fn is_single(&self) -> bool {
        matches!(self.layout, Layout::Single(_))
    }

    /// What a home object's twin or copy is called.
    pub fn remote_name(&self, home: &Key) -> Arc<str> {
        if self.is_single() { hashed::name(&self.suffix(), home) } else { home.name.clone() }
    }

    /// The label that keeps a home namespace apart from the others, if they share a place.
    pub fn scope(&self, namespace: &str) -> Option<String> {
        self.is_single().then(|| hashed::name(&self.suffix(), &Key::new(namespace, "")).to_string())
    }

    /// Tells this home's node from every other on a shared remote.
    pub fn suffix(&self) -> String {
        suffix(&self.home_id, &self.node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_stable_valid_and_distinct() {
        let config = Config::new("edge", "home-id");
        let place = |namespace: &str| Layout::Suffixed.place(&config, &namespace.into());
        assert_eq!(&*place("shop"), "shop-fdbefabd70");
        let (one, two) = (place(&"a".repeat(63)), place(&format!("{}b", "a".repeat(62))));
        assert!(is_dns_label(&one) && is_dns_label(&two));
        assert_ne!(one, two);
    }
}
