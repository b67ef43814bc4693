//! What an agent watches.

use crate::api::{Kind, Query, Side};
use crate::binding::Unbound;
use crate::engine::Cluster;
use crate::io::Start;
use crate::network::Relayed;
use crate::network::path::{Carrier, RESOLVER};
use crate::{Config, lease, marks, reflection};

/// Home, and the remote.
pub fn of(config: &Config) -> (Cluster, Cluster) {
    let (all, confined) = (Query::default, config.confined.is_some());
    let of_node = || all().label(marks::NODE, &config.node);
    let ours = || of_node().label(marks::HOME, &config.home_id);
    let mut home = Cluster::new(Side::Home, Some(config.home_id.clone()))
        .watching(Kind::Lease, lease::NAMESPACE, Query::named(&config.node), Start::List)
        .watching(Kind::Node, "", Query::named(&config.node), Start::List)
        .watching(Kind::Pod, "", Query::on_node(&config.node), Start::List);
    let mut remote = Cluster::new(Side::Remote, None).within(config.layout.within()).watching_ours(
        confined,
        Kind::Pod,
        of_node(),
        Start::List,
    );
    if config.stand_in {
        return (home, remote);
    }
    home = home
        .watching(Kind::Namespace, "", all().metadata(), Start::List)
        .watching(Kind::Secret, "", all().metadata(), Start::Now)
        .watching(Kind::ConfigMap, "", all().metadata(), Start::Now)
        .watching(Kind::Sibling, "", all().with_label(marks::NODE).metadata(), Start::List)
        .watching(Kind::Unbound, "", Unbound::query(), Start::List);
    for (kind, watched) in
        [(Kind::Offloading, config.policies), (Kind::LiqoOffloading, config.liqo && config.policies)]
    {
        if watched {
            home = home.watching(kind, "", all(), Start::List);
        }
    }
    if config.machines.is_some() {
        return (
            home.watching(Kind::NetworkPolicy, "", all(), Start::List),
            Cluster::new(Side::Remote, None),
        );
    }
    home = home
        .watching(Kind::Claim, "", all(), Start::List)
        .watching(Kind::Volume, "", of_node(), Start::List)
        .watching(Kind::StorageClass, "", all(), Start::List);
    if !config.is_single() {
        remote = remote.watching(Kind::Namespace, "", all().metadata(), Start::List).watching(
            Kind::Node,
            "",
            all(),
            Start::List,
        );
    }
    remote = remote
        .watching_ours(confined, Kind::Secret, ours(), Start::List)
        .watching_ours(confined, Kind::ConfigMap, ours(), Start::List)
        .watching_ours(confined, Kind::Claim, ours(), Start::List)
        .watching_ours(confined, Kind::Quota, all(), Start::List)
        .watching_ours(confined, Kind::Event, all(), Start::Now);
    if !confined {
        let others = Query { unlike: Some((marks::HOME, config.home_id.clone())), ..all() };
        remote = remote.watching_ours(false, Kind::Neighbour, others, Start::List);
    }
    if let Some(Relayed { relay_namespace, gateway_namespace, .. }) = &config.network.relayed {
        home = home.watching(Kind::Gateway, gateway_namespace, Carrier::gateways(config), Start::List);
        remote =
            remote.watching(Kind::Resolver, relay_namespace, Query::named(&RESOLVER.into()), Start::List);
    }
    for kind in config.reflected() {
        let api = reflection::home_endpoints();
        home = if kind == Kind::EndpointSlice && !config.network.routes.exist() {
            home.watching(kind, &api.namespace, Query::named(&api.name), Start::List)
        } else {
            home.watching(kind, "", all(), Start::List)
        };
        remote = remote.watching_ours(confined, kind, ours(), Start::List);
    }
    (home, remote)
}
