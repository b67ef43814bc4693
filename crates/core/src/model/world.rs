//! All that a decision about one virtual Node may read.

use std::sync::Arc;
use std::time::Duration;

use super::virtual_node::Pods;
use super::{CopyId, Home, HomePod, OffloadPolicy, PoolNode, Remote, Twin, VirtualNode, is_orphan, liqo};
use crate::api::{Instant, Json, Key, Kind, Meta, Record, Timestamp, marks};
use crate::config::Config;
use crate::engine::{Flow, Group, Halt, Link, LinkState, Turn};
use crate::spec::{beyond, pinned_to, tolerations};

#[derive(Clone, Copy)]
pub struct World<'a> {
    pub config: &'a Config,
    pub home: &'a Home,
    pub node: &'a VirtualNode,
    pub remote: &'a Remote,
}

impl<'a> World<'a> {
    pub fn node_key(&self) -> Key {
        Key::global(self.config.node.clone())
    }

    /// For a note about the Node. Its Events go by its name, so this reads nothing.
    pub fn about_node(&self) -> Meta {
        Meta { key: self.node_key(), uid: self.config.node.clone(), version: 0, terminating: false }
    }

    /// As [`Home::follow`], wherever the news comes from.
    pub fn follow(&self, kind: Kind, key: &Key) -> Flow {
        match kind {
            Kind::Secret if self.config.secret_reader.is_some() => self.node.grants.follow(key),
            _ => self.home.follow(kind, key),
        }
    }

    /// Home's calendar time.
    pub fn time(&self, turn: &Turn) -> Timestamp {
        self.home.clock.at(turn.now)
    }

    pub fn link(&self) -> &'a Link {
        &self.remote.watcher.link
    }

    /// The remote's ID, once the link is up and the Node names the cluster that answers.
    pub fn remote_id(&self) -> Flow<&'a Arc<str>> {
        let (named, link) = (self.node.standing().and_then(|node| node.remote_id.as_ref()), self.link());
        link.id.as_ref().filter(|id| link.is_up() && named == Some(id)).ok_or(Halt::Wait)
    }

    /// How long the link has been down, and why.
    pub fn partition(&self, now: Instant) -> Option<(Duration, &'a str)> {
        let LinkState::Down { since, why } = &self.link().state else { return None };
        // A process that has never reached the remote carries on the count of the one before it.
        let noted = self.node.standing().and_then(|node| node.unreachable_since);
        let inherited =
            noted.filter(|_| self.link().id.is_none()).map(|noted| self.home.clock.at(now) - noted);
        Some(((now - *since).max(inherited.unwrap_or_default()), why))
    }

    /// Ends the turn until every pod and every twin is known.
    pub fn counted(&self) -> Flow {
        self.node.pods.loaded().and(self.remote.twins.loaded())
    }

    /// Ends the turn unless every twin of this home namespace is known, wherever it was placed.
    pub fn twins_known(&self, namespace: &Arc<str>) -> Flow {
        let twins = &self.remote.twins;
        twins.loaded_in("")?;
        let parts = twins.is_confined().then(|| self.remote.owned(self.config, namespace));
        parts.into_iter().flatten().try_for_each(|place| twins.loaded_in(place))
    }

    pub fn twins_of(&self, pod: &HomePod) -> Flow<Vec<Arc<Twin>>> {
        self.twins_known(&pod.meta.key.namespace)?;
        let named = self.remote.twins_named(&pod.meta.key);
        Ok(named.filter(|twin| twin.pod_uid == pod.meta.uid).cloned().collect())
    }

    /// The twin that a pod's record names.
    pub fn recorded_twin(&self, pod: &HomePod) -> Option<&'a Arc<Twin>> {
        let uid = pod.twin_uid()?;
        self.remote
            .twins_named(&pod.meta.key)
            .find(|twin| twin.meta.uid == *uid && twin.pod_uid == pod.meta.uid)
    }

    pub fn pod_of(&self, twin: &Twin) -> Option<&'a Arc<HomePod>> {
        self.node.pods.last_known(&twin.owner.home).filter(|pod| !is_orphan(twin, Some(&pod.meta)))
    }

    /// The Node on which an operator has said that nothing runs for this pod: the peering's own, or else the pod's.
    pub fn out_of_service(&self, pod: &HomePod) -> Option<Key> {
        if self.node.standing().is_some_and(|node| node.out_of_service) {
            return Some(self.node_key());
        }
        self.pool_node(pod).filter(|node| node.is_out_of_service()).map(|node| node.meta.key.clone())
    }

    fn pool_node(&self, pod: &HomePod) -> Option<&'a Arc<PoolNode>> {
        self.node.pools.last_known(&Key::global(pod.pool.clone()?))
    }

    /// The remote chooses a pool Node's labels, so those alone must not bring it a pod that was meant to keep away.
    fn lure(&self, pod: &HomePod) -> Option<String> {
        let (pool, own) = (self.pool_node(pod)?, &self.node.last_known()?.whole);
        let policy = self.last_known_policy(&pod.meta.key.namespace);
        if policy.is_some_and(|policy| policy.admits(&pool.whole) && !policy.admits(own)) {
            return Some(format!(
                "the namespace's OffloadPolicy does not select node {}; delete the pod",
                self.config.node
            ));
        }
        let spec = pod.spec.unpack();
        let is_meant = !tolerations::open_virtual_nodes(&spec["tolerations"])
            || !spec["tolerations"].item("key", marks::NODE).is_null()
            || pinned_to(&spec).is_some()
            || beyond(&spec, &self.config.node, own["metadata"]["labels"].clone(), false).is_some();
        (!is_meant).then(|| {
            format!(
                "it came here by tolerating every taint; to run it on the remote, give it a toleration with the key {0}, \
                 and to keep it at home, require that {0} does not exist",
                marks::NODE
            )
        })
    }

    /// Why a pod with no twin may not have one. A pod that has run stays allowed.
    pub fn refusal(&self, pod: &HomePod) -> Option<String> {
        let namespace = &pod.meta.key.namespace;
        if !pod.started && !self.config.namespaces.allows(namespace) {
            return Some(format!(
                "namespace {namespace} is not offloaded to this node; see the agent's --namespaces"
            ));
        }
        if !pod.started && self.node.is_unpeering() {
            return Some("this node is being unpeered, and takes no new pod".into());
        }
        pod.refused.as_deref().map(Into::into).or_else(|| (!pod.started).then(|| self.lure(pod))?)
    }

    /// Ends the turn until every namespace's policy is known.
    pub fn policies_loaded(&self) -> Flow {
        self.home.policies.loaded().and(self.home.liqo_policies.loaded())
    }

    /// Ours wins over Liqo's, which counts only in a namespace that has been moved over to this node.
    pub fn last_known_policy(&self, namespace: &Arc<str>) -> Option<&'a Arc<OffloadPolicy>> {
        let own = self.home.policies.last_known(&Key::new(namespace.clone(), OffloadPolicy::NAME));
        own.or_else(|| {
            let liqos = self.home.liqo_policies.last_known(&Key::new(namespace.clone(), liqo::POLICY_NAME));
            liqos.filter(|_| self.config.namespaces.allows(namespace))
        })
    }

    pub fn policy(&self, namespace: &Arc<str>) -> Flow<Option<&'a Arc<OffloadPolicy>>> {
        self.policies_loaded().map(|()| self.last_known_policy(namespace))
    }

    /// The pods that are entitled to this copy.
    pub fn users_of(&self, id: &CopyId) -> impl Iterator<Item = &'a Arc<HomePod>> + use<'a> {
        self.entitled(Group::of(&Pods::Using(id)))
    }

    /// The pods that are entitled to this remote namespace.
    pub fn users_of_place(&self, place: &str) -> impl Iterator<Item = &'a Arc<HomePod>> + use<'a> {
        self.entitled(Group::of(&Pods::RecordedIn(place)))
    }

    fn entitled(&self, pods: Group) -> impl Iterator<Item = &'a Arc<HomePod>> + use<'a> {
        let world = *self;
        self.node.pods.group(pods).filter(move |pod| {
            let is_here =
                |record: &&Record| world.link().id.as_ref() == Some(&record.remote) && !pod.handed_over;
            let Some(record) = pod.record().filter(is_here) else { return false };
            let mut twins = world.remote.twins_named(&pod.meta.key);
            twins.any(|twin| twin.pod_uid == pod.meta.uid && twin.meta.key.namespace == record.namespace)
                || (!pod.meta.terminating
                    && world.may_place(&pod.meta.key.namespace, &record.namespace)
                    && world.refusal(pod).is_none())
        })
    }
}
