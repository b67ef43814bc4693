//! The home namespaces in which the agent has bound its role for reading Secrets.

use std::sync::Arc;

use crate::api::{Key, Kind, Meta};
use crate::engine::{Cache, Changes, Flow, Halt, Table, Topic, Update, cached};

/// One such RoleBinding.
#[derive(Clone, Hash)]
pub struct Grant {
    pub meta: Meta,
}

cached!(Grant);

#[derive(Clone, Default, Hash)]
pub struct Grants {
    pub bindings: Cache<Grant>,
    /// By namespace, whether we are being told of its Secrets' changes. False if we are barred.
    followed: Table<Arc<str>, bool>,
}

impl Grants {
    /// As [`super::Home::follow`], for a Secret.
    pub fn follow(&self, key: &Key) -> Flow {
        Topic::of(&(Kind::Secret, key)).read();
        Topic::of(&(Kind::Secret, &key.namespace)).read();
        self.standing(&key.namespace).filter(|is_open| *is_open).map(drop).ok_or(Halt::Wait)
    }

    pub fn standing(&self, namespace: &Arc<str>) -> Option<bool> {
        self.followed.get(namespace).copied()
    }

    pub fn file_secret(&mut self, update: Update, changes: &mut Changes) {
        let (namespace, standing) = match update {
            Update::Present(_, secret) | Update::Gone(secret) => {
                return changes.void(Topic::of(&(Kind::Secret, &Meta::read(secret).key)));
            }
            Update::Doubt(namespace) | Update::Closed(namespace) => (namespace, None),
            Update::Barred(namespace) => (namespace, Some(false)),
            Update::Synced(namespace, _) => {
                changes.void(Topic::of(&(Kind::Secret, namespace)));
                (namespace, Some(true))
            }
        };
        self.followed.set(namespace, standing, changes);
    }
}
