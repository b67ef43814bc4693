//! Services and their endpoints.
//!
//! A copy keeps its selector, so the remote finds the twins by itself and home's doubt never removes
//! one. Only the endpoints that run elsewhere are sent over.

use serde_json::{Value, json};

use crate::api::{Json, Key, Kind};
use crate::config::{Config, Network};
use crate::engine::Flow;
use crate::model::{OnCluster, Original, ReflectionId, cluster_ip};
use crate::naming::pools;
use crate::naming::{SERVICE_NAME, dns};
use crate::spec::{metadata, selector};

/// What home has allocated. External addresses would also capture the remote's own traffic to them.
const ALLOCATED: [&str; 7] = [
    "clusterIP",
    "clusterIPs",
    "externalIPs",
    "healthCheckNodePort",
    "ipFamilies",
    "ipFamilyPolicy",
    "loadBalancerIP",
];
const ONLY_PUBLIC: [&str; 4] = [
    "allocateLoadBalancerNodePorts",
    "externalTrafficPolicy",
    "loadBalancerClass",
    "loadBalancerSourceRanges",
];

/// The annotations that only steer traffic within a cluster. Any other may be some controller's order to publish.
const ROUTING: [&str; 2] =
    ["service.kubernetes.io/topology-aware-hints", "service.kubernetes.io/topology-mode"];
/// The labels by which meshes export a Service to other clusters.
const EXPORTING: [&str; 2] = ["istio.io/global", "mirror.linkerd.io/"];

/// What is passed on to a copy that is not public.
pub fn private(passed_on: &Value) -> Value {
    metadata::select(passed_on, |map, key| match map {
        "annotations" => ROUTING.contains(&key),
        _ => !EXPORTING.iter().any(|prefix| key.starts_with(prefix)),
    })
}

/// An `externalName` in home's cluster domain leads to wherever that namespace's Services are now.
pub fn redirect(world: &OnCluster, service: &mut Value) -> Flow {
    let name = service["spec"]["externalName"].text();
    if world.config.from_host.services.iter().any(|lent| world.config.host_name(lent) == name) {
        return Ok(());
    }
    let moved = match dns::namespace_in(world.config, name) {
        Some(namespace) => world.moved_to(&namespace)?,
        None => None,
    };
    if let Some(name) = dns::on_remote(world.config, name, moved.map(|place| &**place)) {
        service.slot("spec").set("externalName", name);
    }
    Ok(())
}

/// The remote's admission may have given a load balancer a class, which can never change.
pub fn keep_balancer_class(held: &Value, wanted: &mut Value) {
    if wanted["spec"]["type"] == "LoadBalancer" && wanted["spec"]["loadBalancerClass"].is_null() {
        wanted.slot("spec").set("loadBalancerClass", held["spec"]["loadBalancerClass"].clone());
    }
}

pub fn is_headless(service: &Value) -> bool {
    service["spec"]["clusterIP"] == "None"
}

pub fn translate(config: &Config, original: &Original, service: &mut Value) -> Option<&'static str> {
    let headless = is_headless(service);
    let spec = service.slot("spec");
    let dual = spec["ipFamilies"].items().len() > 1;
    let has_own_address = !spec["externalIPs"].is_null() || !spec["loadBalancerIP"].is_null();
    ALLOCATED.iter().for_each(|field| drop(spec.remove(field)));
    spec.set("clusterIP", headless.then_some("None"));
    spec.set("ipFamilyPolicy", dual.then_some("PreferDualStack"));
    if !(original.is_public(config) && original.keeps_node_ports) {
        spec.items_mut("ports").iter_mut().for_each(|port| drop(port.remove("nodePort")));
    }
    // At home, all twins are on one node.
    if config.network.relayed.is_some() && spec["internalTrafficPolicy"] == "Local" {
        spec.set("internalTrafficPolicy", "Cluster");
    }
    let selects = spec["selector"].entries().next().is_some();
    if selects {
        let mut selector = json!({"matchLabels": spec["selector"]});
        selector::only_twins(config, &original.meta.key.namespace, &mut selector);
        spec.set("selector", selector.remove("matchLabels"));
    }
    let public = matches!(spec["type"].text(), "NodePort" | "LoadBalancer");
    let unaddressed =
        has_own_address.then_some("its copy on the remote does without its externalIPs and loadBalancerIP");
    if public && original.is_public(config) {
        return unaddressed;
    }
    ONLY_PUBLIC.iter().for_each(|field| drop(spec.remove(field)));
    if public {
        spec.set("type", "ClusterIP");
        return (!original.exposed).then_some(
            "its copy on the remote is not public; the annotation holdfast.dev/expose asks for that",
        );
    }
    if spec["type"] == "ExternalName" {
        // Home keeps this from an earlier type, and the remote would drop it.
        spec.remove("internalTrafficPolicy");
        return None;
    }
    unaddressed.or((!selects && !config.tenant && config.network.relayed.is_none())
        .then_some("twins reach only those of its endpoints that lie within the agent's --home-pod-cidr"))
}

/// What the copy of a slice's Service is called.
pub fn copy_name(config: &Config, slice: &ReflectionId, passed_on: &Value) -> std::sync::Arc<str> {
    let home = slice.home.sibling(passed_on["labels"][SERVICE_NAME].text());
    ReflectionId { kind: Kind::Service, home, place: slice.place.clone() }.remote(config).name
}

/// The address that a tenant's Service shows, which its copy must have too.
pub fn pinned_address(config: &Config, original: &Original) -> Option<String> {
    let content = config.tenant.then(|| original.content.unpack())?;
    cluster_ip(&content).map(Into::into)
}

/// Whether a copy with this content gets an address.
pub fn has_address(service: &Value) -> bool {
    !is_headless(service) && service["spec"]["type"] != "ExternalName"
}

/// Keeps the endpoints that the remote cannot find by itself, and can reach.
pub fn endpoints(world: &OnCluster, id: &ReflectionId, original: &Original, slice: &mut Value) -> Flow {
    let service = Key::new(id.place.clone(), copy_name(world.config, id, &original.passed_on.unpack()));
    // Any other Service of that name is the remote's own, and must not be given our endpoints.
    let has_service = world.cluster.reflected(Kind::Service)?.get(&service).known()?.is_some();
    let Network { routes, relayed, home_api, .. } = &world.config.network;
    let is_direct = relayed.is_none() || home_api.is_some();
    let crosses = |endpoint: &&Value| {
        let reachable = endpoint["addresses"].items().iter().all(|address| routes.reach_endpoint(address));
        has_service
            && ((id.is_bridge() && is_direct)
                || (reachable && !pools::is_on(&world.config.node, endpoint["nodeName"].text())))
    };
    let cut = |endpoint: &Value| -> Value {
        let fields = ["addresses", "conditions", "hostname"];
        endpoint.only(|field| fields.contains(&field) && !endpoint[field].is_null())
    };
    let kept: Value = slice["endpoints"].items().iter().filter(crosses).map(cut).collect();
    slice.set("endpoints", kept);
    Ok(())
}
