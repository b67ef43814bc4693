//! What is watched on each side for a remote that is a cluster.

use crate::api::{Kind, Query, Side, Start, marks};
use crate::config::Config;
use crate::engine::Watcher;
use crate::model::{Carrier, Reflection};
use crate::naming::{DNS_SERVICE, home_endpoints};
use crate::supply::storage;

pub fn at_home(config: &Config, home: Watcher) -> Watcher {
    let mut home = storage::watch(config, home);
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
    let mut remote = remote.watching_ours(confined, Kind::Pod, of_node(), Start::List);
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
        remote =
            remote.watching_ours(confined, kind, of_node().label(marks::HOME, &config.home_id), Start::List);
    }
    if !confined {
        let others = Query { unlike: Some((marks::HOME, config.home_id.clone())), ..all() };
        remote = remote.watching_ours(false, Kind::Neighbour, others, Start::List);
    }
    if let Some(relayed) = &config.network.relayed {
        let service = Query::named(&DNS_SERVICE.into());
        remote = remote.watching(Kind::Resolver, &relayed.relay_namespace, service, Start::List);
    }
    remote = remote.watching_ours(confined, Kind::Quota, all(), Start::List);
    remote.watching_ours(confined, Kind::Event, all(), Start::Now)
}
