//! What is watched on each side for a remote that is a cluster.

use std::sync::Arc;

use super::Own;
use crate::api::{Key, Kind, Query, Side, Start, marks};
use crate::backend::Desk;
use crate::config::Config;
use crate::engine::Watcher;
use crate::model::{Carrier, Cluster, Copy, Intake, Reflected, Reflection, ReflectionId};
use crate::naming::{DNS_SERVICE, home_endpoints};
use crate::spec::Source;
use crate::supply::storage;

pub fn at_home(config: &Config, home: Watcher) -> Watcher {
    let records = Query::default().label(marks::MOVE, &"record".into());
    let mut home = storage::watch(config, home).watching(Kind::Move, "", records, Start::List);
    if config.snapshots {
        home = home.watching_for(&config.node, Kind::SnapshotContent, "", Query::default());
    }
    if let Some(relayed) = &config.network.relayed {
        home = home.watching_for(
            &config.node,
            Kind::Gateway,
            &relayed.gateway_namespace,
            Carrier::gateways(config),
        );
    }
    Reflection::all(config).fold(home, |home, kind| match home_endpoints() {
        api if kind == Kind::EndpointSlice && !config.network.routes.exist() => {
            home.watching(kind, &api.namespace, Query::named(&api.name), Start::List)
        }
        _ => home.watching(kind, "", Query::default(), Start::List),
    })
}

pub fn on_remote(config: &Config) -> Watcher {
    let (all, confined) = (Query::default, config.confined.is_some());
    let of_node = || all().label(marks::NODE, &config.node);
    let remote = Watcher::new(Side::Remote, None).within(config.layout.within());
    let mut remote = remote.watching_on_demand(confined, Kind::Pod, of_node(), Start::List);
    if config.stand_in {
        return remote;
    }
    if !config.is_single() {
        remote = remote.watching(Kind::Namespace, "", all().metadata(), Start::List);
    }
    if config.sees_nodes() {
        remote = remote.watching(Kind::Node, "", all(), Start::List);
    }
    for kind in [Kind::Secret, Kind::ConfigMap, Kind::Claim].into_iter().chain(Reflection::all(config)) {
        remote = remote.watching_on_demand(
            confined,
            kind,
            of_node().label(marks::HOME, &config.home_id),
            Start::List,
        );
    }
    if !confined {
        let others = Query { unlike: Some((marks::HOME, config.home_id.clone())), ..all() };
        remote = remote.watching_ours(false, Kind::Neighbour, others, Start::List);
    }
    if let Some(relayed) = &config.network.relayed {
        let service = Query::named(&DNS_SERVICE.into());
        remote = remote.watching(Kind::Resolver, &relayed.relay_namespace, service, Start::List);
    }
    remote = remote.watching_on_demand(confined, Kind::Quota, all(), Start::List);
    remote.watching_on_demand(confined, Kind::Event, all(), Start::Now)
}

/// Every pod brings its tokens and its namespace's certificates, so watching those would mean watching everywhere.
/// A kubelet's Event tells when one is missing.
pub fn is_followed(copy: &Copy) -> bool {
    copy.source != Source::Tokens && !copy.source.is_published(&copy.owner.home.name)
}

/// Likewise for the bridge, which is watched while a pod starts.
pub fn is_followed_reflection(kind: Kind, copy: &Reflected) -> bool {
    !ReflectionId::of(kind, copy).is_bridge()
}

/// Renews the watches on demand that have ended and are still needed.
pub fn renew(cluster: &Cluster, desk: &mut Desk<Own>) {
    desk.remote.watcher.set_standby(!desk.engine.is_running());
    let intake = if desk.remote.watcher.is_behind() { Intake::Paused } else { Intake::Open };
    desk.remote.intake.set(intake, desk.changes);
    for (kind, place) in desk.remote.watcher.take_ended() {
        if is_needed(cluster, desk, kind, &place) {
            desk.remote.watcher.need(desk.now, kind, &place);
        }
    }
}

fn is_needed(cluster: &Cluster, desk: &Desk<Own>, kind: Kind, place: &Arc<str>) -> bool {
    match kind {
        Kind::Pod => {
            desk.remote.twins.in_namespace(place).next().is_some()
                || cluster.placeholders.in_namespace(place).next().is_some()
                || desk.node.has_records_in(place)
        }
        Kind::Secret | Kind::ConfigMap => {
            cluster.copies(kind).in_namespace(place).any(|copy| is_followed(copy))
        }
        Kind::Claim => cluster.claims.in_namespace(place).next().is_some(),
        Kind::Quota => cluster.quotas.in_namespace(place).next().is_some(),
        _ => (cluster.reflected(kind))
            .is_ok_and(|copies| copies.in_namespace(place).any(|copy| is_followed_reflection(kind, copy))),
    }
}

/// A home pod's twin is watched for before it is made, and the namespace of one that waits is listed first.
pub fn expect_twin(desk: &mut Desk<Own>, key: &Key) {
    if !desk.remote.watcher.has_watches_on_demand() {
        return;
    }
    let bound = desk.node.pods.last_known(key).filter(|pod| !pod.phase.is_final());
    let is_unplaced = desk.home.unbound.last_known(key).is_some_and(|pod| pod.is_ours());
    let place =
        bound.and_then(|pod| pod.place()).cloned().unwrap_or_else(|| desk.world().place(&key.namespace));
    let awaits_twin = bound.is_some_and(|pod| pod.awaits_twin());
    if bound.is_some() {
        desk.remote.watcher.need(desk.now, Kind::Pod, &place);
    }
    if awaits_twin {
        // A twin keeps the bridge's address for life, so that must not be one that has been freed unseen.
        desk.remote.watcher.suspect(desk.now, Kind::Service, &place);
    }
    desk.remote.watcher.hurry(key, (awaits_twin || is_unplaced).then_some(place));
}
