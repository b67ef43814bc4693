//! What a backend may change while it files news.

use std::sync::Arc;

use serde_json::Value;

use crate::api::{Instant, Key, Level};
use crate::config::Config;
use crate::engine;
use crate::engine::{Changes, Engine, Filed, Update, Urgency};
use crate::model::{Gang, Home, Remote, Twin, VirtualNode, World};

/// What an agent decides about. A backend has subjects of its own, which supply the pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject<S> {
    Node,
    /// By the name of its Node.
    Pool(Arc<str>),
    Backend(S),
    Pod(Key),
    /// By the twin's key.
    Orphan(Key),
    Unbound(Key),
    Gang(Gang),
    /// A home namespace, whose label says that its pods are steered.
    Steering(Arc<str>),
}

impl<S: engine::Subject> engine::Subject for Subject<S> {
    fn share(&self) -> Option<&Arc<str>> {
        match self {
            Self::Node | Self::Pool(_) => None,
            Self::Backend(own) => own.share(),
            Self::Pod(key) | Self::Orphan(key) | Self::Unbound(key) => Some(&key.namespace),
            Self::Steering(namespace) | Self::Gang(Gang { namespace, .. }) => Some(namespace),
        }
    }

    fn urgency(&self) -> Urgency {
        match self {
            Self::Backend(own) => own.urgency(),
            Self::Steering(_) => Urgency::Background,
            _ => Urgency::Normal,
        }
    }
}

/// Home is shared, so it is not a backend's to change.
pub struct Desk<'a, S> {
    pub now: Instant,
    pub config: &'a Config,
    pub home: &'a Home,
    pub node: &'a VirtualNode,
    pub remote: &'a mut Remote,
    pub engine: &'a mut Engine<Subject<S>>,
    pub changes: &'a mut Changes,
}

impl<S: engine::Subject> Desk<'_, S> {
    pub fn world(&self) -> World<'_> {
        World { config: self.config, home: self.home, node: self.node, remote: self.remote }
    }

    /// Files what a watch of twins says.
    pub fn file_twins(&mut self, update: Update, read: impl FnOnce(&Value) -> Option<Twin>) {
        let twin = match update {
            Update::Present(_, object) | Update::Gone(object) => read(object).and_then(|twin| self.own(twin)),
            _ => None,
        };
        if let Some(twin) = twin.as_ref().filter(|_| matches!(update, Update::Gone(_))) {
            self.see_off(Arc::new(twin.clone()));
        }
        for filed in self.remote.twins.file(update, self.changes, |_| twin) {
            self.refile(&filed.key);
        }
        if let Update::Synced(namespace, _) | Update::Closed(namespace) = update {
            self.refile_all(namespace);
        }
    }

    fn own(&mut self, mut twin: Twin) -> Option<Twin> {
        if !twin.owner.is(self.config) {
            if twin.owner.node == self.config.node && !std::mem::replace(&mut self.remote.has_strangers, true)
            {
                let (key, home) = (twin.meta.key, twin.owner.home_id);
                let message =
                    format!("{key} is a twin of another home cluster, {home}; such twins are left alone");
                self.engine.wire.log(Level::Warning, message);
            }
            return None;
        }
        twin.owner.share_with(self.config);
        // The kubelet's last delete erases the sign that the twin was stopped early.
        let old = self.remote.twins.last_known(&twin.meta.key);
        twin.cut_short |= old.is_some_and(|old| old.meta.uid == twin.meta.uid && old.cut_short);
        Some(twin)
    }

    /// Keeps the last state of a twin that has gone, for its pod.
    pub fn see_off(&mut self, twin: Arc<Twin>) {
        if self.world().pod_of(&twin).is_some() {
            self.remote.departed.put(twin.owner.home.clone(), Some(twin), self.changes);
        }
    }

    /// Finds out anew which twins are orphans, after `update` has changed these home pods.
    pub(crate) fn refile_pods(&mut self, update: Update, pods: &[Filed]) {
        for Filed { key, came } in pods {
            if *came == Some(false) {
                self.remote.departed.put(key.clone(), None, self.changes);
            }
            let twins: Vec<Key> = self.remote.twins_named(key).map(|twin| twin.meta.key.clone()).collect();
            twins.iter().for_each(|twin| self.refile(twin));
        }
        if let Update::Synced(..) = update {
            self.refile_all(&Arc::default());
        }
    }

    /// Finds out anew whether the twin under this key is an orphan.
    pub fn refile(&mut self, key: &Key) {
        let (Remote { twins, orphans, .. }, pods) = (&mut *self.remote, &self.node.pods);
        let twin = twins.last_known(key);
        let holder = twin.and_then(|twin| pods.last_known(&twin.owner.home)).map(|pod| &**pod);
        orphans.note(key, twin.map(|twin| &**twin), holder.map(|pod| &pod.meta));
        let is_orphan = match twin {
            Some(_) if pods.loaded().and(twins.loaded_in(&key.namespace)).is_err() => return,
            Some(twin) => orphans.refile(self.config, twin, holder, self.now, self.changes),
            None => {
                orphans.unfind(key, self.changes);
                false
            }
        };
        if orphans.all.set(key, is_orphan.then_some(()), self.changes) {
            self.engine.hold(Subject::Orphan(key.clone()), is_orphan);
        }
    }

    /// Counts afresh after a list of one namespace, or of all. What happened unseen starts every quarantine again.
    pub fn refile_all(&mut self, namespace: &Arc<str>) {
        for key in self.remote.orphans.concerned(namespace, self.node.pods.loaded().is_ok()) {
            self.remote.orphans.unfind(&key, self.changes);
            self.refile(&key);
        }
    }
}
