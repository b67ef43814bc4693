//! Files the cluster's objects, and keeps a subject for each of ours.

use std::sync::Arc;

use serde_json::Value;

use super::subjects::Own;
use super::watches::{is_followed, is_followed_reflection};
use crate::api::{Json, Kind};
use crate::backend::{Desk, Subject};
use crate::engine::{Cached, Change, Update, Via};
use crate::model::{
    Cluster, ClusterIp, Copy, CopyId, Dependency, Quota, Reflected, ReflectionId, RemoteClaim,
    RemoteNamespace, RemoteNode, Twin,
};
use crate::spec::Source;
use crate::supply::events;

pub fn file(cluster: &mut Cluster, desk: &mut Desk<Own>, kind: Kind, update: Update) {
    let (config, supplied) = (desk.config, |dependency| Some(Subject::Backend(Own::Supply(dependency))));
    match kind {
        Kind::Pod => {
            desk.file_twins(update, Twin::read);
            if let Update::Present(Via::Reply, pod) = update {
                desk.remote.watcher.need(desk.now, kind, &pod["metadata"]["namespace"].text().into());
            }
            let changed = cluster.file_placeholder(config, update, desk.changes);
            desk.engine.follow(&changed, |it| Some(Subject::Backend(Own::Placeholder(it.meta.key.clone()))));
            desk.engine.follow(&changed, |it| it.node.clone().map(Own::Takeover).map(Subject::Backend));
        }
        Kind::Secret | Kind::ConfigMap => {
            let (cache, source) = match kind {
                Kind::Secret => (&mut cluster.secrets, Source::Secret),
                _ => (&mut cluster.config_maps, Source::ConfigMap),
            };
            let changed = cache.take(update, desk.changes, |object| {
                let mut copy = Copy::read(source, object).filter(|copy| copy.owner.is(config))?;
                copy.owner.share_with(config);
                Some(copy)
            });
            desk.engine.follow(&changed, |copy| supplied(Dependency::Copy(CopyId::of(copy))));
            watch_for(desk, kind, &changed, is_followed);
        }
        Kind::Namespace => {
            let changed =
                desk.remote.places.take(update, desk.changes, |place| Some(RemoteNamespace::read(place)));
            desk.engine.follow(&changed, |place| {
                supplied(Dependency::Place(place.meta.key.name.clone())).filter(|_| place.is_ours(config))
            });
            desk.remote
                .watcher
                .follow_all(&desk.remote.places, update, &changed, |place| place.is_ours(config));
        }
        Kind::Claim => {
            let read = |claim: &Arc<Value>| RemoteClaim::read(claim).filter(|claim| claim.owner.is(config));
            let changed = cluster.claims.take(update, desk.changes, read);
            desk.engine.follow(&changed, |claim| supplied(Dependency::Volume(claim.volume.clone())));
            watch_for(desk, kind, &changed, |_| true);
        }
        Kind::Node => {
            drop(cluster.nodes.take(update, desk.changes, |node| Some(RemoteNode::read(config, node))))
        }
        Kind::Quota => drop(cluster.quotas.take(update, desk.changes, |quota| Quota::read(quota))),
        Kind::Resolver => drop(cluster.resolvers.take(update, desk.changes, |it| Some(ClusterIp::read(it)))),
        Kind::Neighbour => cluster.neighbours.file(update, desk.changes),
        Kind::Event => {
            if let Update::Present(_, event) = update
                && matches!(event["reason"].text(), "FailedMount" | "Failed")
            {
                let place = event["metadata"]["namespace"].text().into();
                for kind in [Kind::Secret, Kind::ConfigMap] {
                    desk.remote.watcher.suspect(desk.now, kind, &place);
                }
            }
            if let Update::Present(_, event) = update
                && desk.engine.is_running()
                && let Some(note) = events::relayed(&cluster.on(&desk.world()), event)
            {
                desk.engine.wire.relay(note, event["source"]["component"] == "kubelet");
            }
        }
        kind => {
            let Some(copies) = cluster.reflections.get_mut(&kind) else { return };
            let changed = copies.take(update, desk.changes, |it| {
                Reflected::read(kind, it).filter(|copy| copy.owner.is(config))
            });
            desk.engine
                .follow(&changed, |copy| supplied(Dependency::Reflection(ReflectionId::of(kind, copy))));
            watch_for(desk, kind, &changed, |copy| is_followed_reflection(kind, copy));
        }
    }
}

/// A reply may bring the first object that needs a watch.
fn watch_for<T: Cached>(desk: &mut Desk<Own>, kind: Kind, changed: &[Change<T>], needs: impl Fn(&T) -> bool) {
    for new in changed.iter().filter_map(|change| change.new.as_deref()).filter(|new| needs(new)) {
        desk.remote.watcher.need(desk.now, kind, &new.meta().key.namespace);
    }
}
