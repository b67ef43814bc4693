//! The view of one virtual Node, and of the objects at home that are bound to it.

use std::sync::Arc;

use super::path::Path;
use super::{Addresses, Bids, CopyId, Grants, HomePod, Node, PoolNode, SnapshotContent, Standing, Volume};
use crate::api::{Key, Phase};
use crate::engine::{Cache, Changes, Filed, Flow, Group, Reach, Update, Var};

#[derive(Clone, Hash)]
pub struct VirtualNode {
    object: Cache<Node>,
    standing: Var<Option<Standing>>,
    pub pools: Cache<PoolNode>,
    /// Its own, and those of its pool Nodes.
    pub pods: Cache<HomePod>,
    pub volumes: Cache<Volume>,
    /// Those of all virtual Nodes.
    pub snapshots: Cache<SnapshotContent>,
    pub addresses: Addresses,
    pub path: Path,
    pub bids: Bids,
    pub grants: Grants,
}

/// The groups of unfinished pods.
#[derive(Hash)]
pub(super) enum Pods<'a> {
    RecordedIn(&'a str),
    Using(&'a CopyId),
    Mounting(&'a Key),
    ReadingSecretsIn(&'a str),
    BelowZero,
    On(&'a str),
    OnAnyPool,
    /// Those of the Node itself that have yet to start.
    Waiting,
}

#[derive(Hash)]
pub(super) enum Volumes<'a> {
    /// By the remote claim.
    At(&'a Key),
    /// By the home namespace.
    Promised(&'a str),
}

impl Default for VirtualNode {
    fn default() -> Self {
        let of_pod = |pod: &Arc<HomePod>| {
            let claims = pod.claims.iter().filter(|_| !pod.phase.is_final());
            let waits = pod.phase == Phase::Pending && !pod.started && pod.pool.is_none();
            (pod.place().into_iter().map(|place| Group::of(&Pods::RecordedIn(place))))
                .chain(pod.copies().map(|(id, _)| Group::of(&Pods::Using(&id))))
                .chain(claims.map(|name| Group::of(&Pods::Mounting(&pod.meta.key.sibling(name.clone())))))
                .chain(
                    pod.reads_secrets().then(|| Group::of(&Pods::ReadingSecretsIn(&pod.meta.key.namespace))),
                )
                .chain((pod.priority < 0).then(|| Group::of(&Pods::BelowZero)))
                .chain(
                    pod.pool
                        .iter()
                        .flat_map(|pool| [Pods::On(pool), Pods::OnAnyPool])
                        .map(|it| Group::of(&it)),
                )
                .chain(waits.then(|| Group::of(&Pods::Waiting)))
                .collect()
        };
        let of_volume = |volume: &Arc<Volume>| {
            let promised = volume.is_promised().then(|| Volumes::Promised(&volume.holder.0.namespace));
            promised.iter().chain([&Volumes::At(&volume.place)]).map(Group::of).collect()
        };
        let (object, standing, pools, snapshots, addresses, path, bids, grants) = Default::default();
        let (pods, volumes) =
            (Cache::grouped(Reach::ByNode, of_pod), Cache::grouped(Reach::Everywhere, of_volume));
        Self { object, standing, pools, pods, volumes, snapshots, addresses, path, bids, grants }
    }
}

impl VirtualNode {
    pub fn file_node(&mut self, update: Update, changes: &mut Changes) -> Vec<Filed> {
        let filed = self.object.file(update, changes, |node| Some(Node::read(node)));
        self.standing.set(self.last_known().map(|node| node.standing.clone()), changes);
        filed
    }

    /// Ends the turn unless it is known whether there is a Node, and how it stands.
    pub fn loaded(&self) -> Flow {
        self.object.loaded()
    }

    pub fn last_known(&self) -> Option<&Arc<Node>> {
        self.object.values().next()
    }

    pub fn get(&self) -> Flow<Option<&Arc<Node>>> {
        self.loaded().map(|()| self.last_known())
    }

    /// As last known.
    pub fn standing(&self) -> Option<&Standing> {
        self.standing.get().as_ref()
    }

    pub fn is_unpeering(&self) -> bool {
        self.standing().is_some_and(|node| node.unpeering.is_some())
    }

    /// The unfinished pods that mount this claim.
    pub fn mounting(&self, claim: &Key) -> impl Iterator<Item = &Arc<HomePod>> + use<'_> {
        self.pods.group(Group::of(&Pods::Mounting(claim)))
    }

    /// Whether an unfinished pod is recorded in this remote namespace.
    pub fn has_records_in(&self, place: &str) -> bool {
        self.pods.keys_in(Group::of(&Pods::RecordedIn(place))).next().is_some()
    }

    pub fn has_secret_readers(&self, namespace: &str) -> bool {
        self.pods.keys_in(Group::of(&Pods::ReadingSecretsIn(namespace))).next().is_some()
    }

    /// The pods of one pool Node.
    pub fn on_pool(&self, name: &str) -> impl Iterator<Item = &Arc<HomePod>> + use<'_> {
        self.pods.group(Group::of(&Pods::On(name)))
    }

    pub fn on_any_pool(&self) -> impl Iterator<Item = &Arc<HomePod>> {
        self.pods.group(Group::of(&Pods::OnAnyPool))
    }

    /// Its own pods that have yet to start.
    pub fn waiting(&self) -> impl Iterator<Item = &Arc<HomePod>> {
        self.pods.group(Group::of(&Pods::Waiting))
    }

    /// The pods of a lower priority. For the usual one, that reads next to nothing.
    pub fn below(&self, priority: i32) -> Vec<&Arc<HomePod>> {
        let is_lower = |pod: &&Arc<HomePod>| pod.priority < priority;
        match priority {
            1.. => self.pods.values().filter(is_lower).collect(),
            _ => self.pods.group(Group::of(&Pods::BelowZero)).filter(is_lower).collect(),
        }
    }

    /// The volumes that record this remote claim.
    pub fn volumes_at(&self, claim: &Key) -> impl Iterator<Item = &Arc<Volume>> + use<'_> {
        self.volumes.group(Group::of(&Volumes::At(claim)))
    }

    /// The volumes of a home namespace whose remote claims are yet to be made or bound.
    pub fn promised(&self, namespace: &str) -> impl Iterator<Item = &Arc<Volume>> + use<'_> {
        self.volumes.group(Group::of(&Volumes::Promised(namespace)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::engine::{Lookup, Via};

    fn pod(uid: &str, version: u64, node: &str) -> Arc<Value> {
        let metadata =
            json!({"namespace": "shop", "name": "db-0", "uid": uid, "resourceVersion": version.to_string()});
        json!({"metadata": metadata, "spec": {"nodeName": node}}).into()
    }

    #[test]
    fn pods_are_unknown_until_every_pool_is_listed_and_no_list_undoes_anothers_news() {
        let (mut pods, all, pool) = (VirtualNode::default().pods, Arc::default(), Arc::from("v.pool-a"));
        let (old, new, changes) = (pod("old", 5, "v"), pod("new", 9, &pool), &mut Changes::default());
        let file = |pods: &mut Cache<HomePod>, updates: &[Update]| {
            for update in updates {
                pods.take(*update, &mut Changes::default(), |pod| Some(HomePod::read(pod)));
            }
            match pods.get(&Key::new("shop", "db-0")) {
                Lookup::Present(pod) => pod.meta.uid.to_string(),
                Lookup::Absent => "absent".into(),
                Lookup::Unknown => "unknown".into(),
            }
        };
        assert_eq!(file(&mut pods, &[Update::Synced(&all, 1)]), "unknown");
        pods.follow_pools(Update::Present(Via::List, &Arc::default()), Some(&pool), changes);
        pods.follow_pools(Update::Synced(&all, 1), None, changes);
        assert_eq!(file(&mut pods, &[Update::Present(Via::List, &new)]), "unknown");
        assert_eq!(file(&mut pods, &[Update::Synced(&pool, 9)]), "new");
        let behind = [Update::Doubt(&all), Update::Present(Via::List, &old), Update::Synced(&all, 5)];
        assert_eq!(file(&mut pods, &behind), "new");
        // After a restore, every watch is in doubt.
        assert_eq!(
            file(&mut pods, &[&[Update::Doubt(&pool)], &behind[..], &[Update::Synced(&pool, 5)]].concat()),
            "old"
        );
    }
}
