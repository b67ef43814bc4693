//! The virtual Node.

pub mod heartbeats;
pub mod lease;
pub mod pool;
mod provider;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{
    Json, Kind, Meta, Patch, Request, Resources, Side, Timestamp, condition_of, marks, merge_diff,
    set_condition,
};
use crate::engine::{Flow, Halt, LinkState, Note, Turn};
use crate::model::{Brake, Node, World, awaits_daemon, path, undo_if_called_off};
use crate::naming::{METRICS_PATH, how_to_peer, is_virtual, metrics_path};

/// The Lease is the heartbeat. An unchanged status is posted this often, as a kubelet does it.
const STATUS_INTERVAL: Duration = Duration::from_secs(300);
const DAEMON_PAUSE: Duration = Duration::from_secs(2);

const FEATURES: &str = "declaredFeatures";
/// It is about the kubelet's port, which is ours.
const NOT_INHERITED: &str = "ExtendWebSocketsToKubelet";

/// Keep load balancers and cloud controllers off it, and its outages out of its zone's health.
const LABELS: [(&str, &str); 5] = [
    ("kubernetes.io/os", "linux"),
    ("kubernetes.azure.com/managed", "false"),
    ("node.kubernetes.io/exclude-disruption", "true"),
    ("node.kubernetes.io/exclude-from-external-load-balancers", "true"),
    ("type", "virtual-kubelet"),
];

const ANNOTATIONS: [(&str, &str); 2] = [
    ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true"),
    ("karpenter.sh/do-not-disrupt", "true"),
];

/// What the Node shows of its remote. Whatever is missing here stays as it was.
#[derive(Default)]
pub struct Offering {
    /// The capacity, and how much of it is allocatable.
    pub room: Option<(Resources, Resources)>,
    /// The one architecture that twins can have.
    pub architecture: Option<String>,
    /// The version and the architecture of the oldest kubelet there.
    pub kubelet: Option<(Arc<str>, Arc<str>)>,
    /// What any of its kubelets declares. The remote's scheduler then finds the one that a twin needs.
    pub features: Option<BTreeSet<Arc<str>>>,
    /// An empty value removes one.
    pub annotations: Vec<(&'static str, Option<String>)>,
    /// A reason and a message.
    pub warning: Option<(&'static str, &'static str)>,
}

pub fn decide(world: &World, offering: &Offering, turn: &mut Turn) -> Flow {
    let (key, now) = (world.node_key(), world.time(turn));
    let Some(node) = world.node.get()? else {
        // Kubernetes collects the pods of a missing Node within a minute, so it is made again at once.
        let link = world.link();
        link.expected.as_ref().or(link.id.as_ref()).filter(|_| !world.config.stand_in).ok_or(Halt::Wait)?;
        let mut node =
            with_marks(world, offering, json!({"spec": {"providerID": provider::choose(turn, &key.name)?}}));
        node.set("status", own_status(world, offering, turn, &Value::Null, now));
        return turn.write(Request::create(Side::Home, Kind::Node, &key, stamped(node, now)), None);
    };
    let mut warn = |reason, message: &str| turn.warn(Kind::Node, &node.meta, reason, message);
    if !is_virtual(&node.whole) {
        warn("LeftAlone", "this is not a holdfast node; give the agent another --node-name");
        return Ok(());
    }
    if let Some((reason, message)) = offering.warning {
        warn(reason, message);
    }
    if let Some(other) = rival(world) {
        let message = format!(
            "its pod range overlaps that of node {other}; run {} with another --pod-range",
            how_to_peer(&world.config.node)
        );
        warn("RangeOverlaps", &message);
    }
    let wanted = own_status(world, offering, turn, &node.whole, now);
    post(turn, (Kind::Node, &node.meta, &node.whole), &wanted, now, news(node, &wanted))?;
    let current = json!({"metadata": node.whole["metadata"], "spec": node.whole["spec"]});
    let mut wanted = with_marks(world, offering, current.clone());
    // No daemon ever runs here. Not at once, or an operator that puts it back would be fought in a tight loop.
    if current["spec"]["taints"].items().iter().any(awaits_daemon) && turn.held_for(&"daemon", DAEMON_PAUSE) {
        wanted.slot("spec").retain("taints", |taint| !awaits_daemon(taint));
    }
    if let Some(patch) = merge_diff(&current, &wanted).filter(|_| !world.config.stand_in) {
        turn.attempt(Request::patch(Side::Home, Kind::Node, &node.meta, Patch::Merge, patch), None)?;
    }
    Ok(())
}

/// Writes a Node's status if it has changed, or has not been written for a long time.
fn post(
    turn: &mut Turn,
    (kind, meta, node): (Kind, &Meta, &Value),
    wanted: &Value,
    now: Timestamp,
    note: Option<Note>,
) -> Flow {
    let shown = &node["status"];
    let posted =
        Timestamp::parse(&shown["conditions"].item("type", "Ready")["lastHeartbeatTime"]).unwrap_or_default();
    // An older home drops this field, so until home shows it, it goes only along with another write.
    let is_shown =
        wanted == shown || (shown[FEATURES].is_null() && wanted.only(|it| it != FEATURES) == *shown);
    if is_shown && !turn.reached(turn.now + (posted + STATUS_INTERVAL - now)) {
        return Ok(());
    }
    let patch =
        merge_diff(&json!({"status": shown}), &stamped(json!({"status": wanted}), now)).unwrap_or_default();
    turn.attempt(Request::patch(Side::Home, kind, meta, Patch::Status, patch), note)
}

/// Has a Node outlive its deletion, since Kubernetes would collect its pods.
fn hold(metadata: &mut Value) {
    let is_held = metadata["finalizers"].items().iter().any(|finalizer| finalizer == marks::FINALIZER);
    if metadata["deletionTimestamp"].is_null() && !is_held {
        metadata.append("finalizers", [marks::FINALIZER.into()]);
    }
}

fn with_marks(world: &World, offering: &Offering, mut node: Value) -> Value {
    let (name, link) = (&*world.config.node, world.link());
    let mut taints = node["spec"]["taints"].items().to_vec();
    let mut taint = |key: &str, wanted: bool| match taints
        .iter()
        .position(|t| t["key"] == key && t["effect"] == "NoSchedule")
    {
        None if wanted => taints.push(json!({"key": key, "effect": "NoSchedule"})),
        Some(position) if !wanted => drop(taints.remove(position)),
        _ => {}
    };
    taint(marks::NODE, !world.config.tenant || world.config.from_host.nodes);
    if link.state != LinkState::Unknown {
        taint(marks::UNREACHABLE, !link.is_up());
    }
    node.slot("spec").set("taints", taints);

    undo_if_called_off(&mut node);

    let metadata = node.slot("metadata");
    let labels = metadata.slot("labels");
    world.config.node_labels.iter().for_each(|(key, value)| labels.set(key, value.as_str()));
    labels.set(marks::NODE, name);
    // An operator's own value for any of these stands.
    // Many DaemonSets keep off that type, and a tenant has no other node.
    for (key, value) in LABELS
        .into_iter()
        .filter(|(key, _)| !world.config.tenant || *key != "type")
        .chain([("kubernetes.io/hostname", name)])
        .chain(world.config.platform.node_label())
        .chain(world.home.liqo.node_labels(name))
        .chain(offering.architecture.as_deref().map(|a| ("kubernetes.io/arch", a)))
    {
        if labels[key].is_null() {
            labels.set(key, value);
        }
    }
    let annotations = metadata.slot("annotations");
    ANNOTATIONS.into_iter().for_each(|(key, value)| annotations.set(key, value));
    annotations.set(METRICS_PATH, metrics_path(name));
    annotations.set(marks::REMOTE_NAMESPACE, world.config.layout.only().map(|only| &**only));
    offering.annotations.iter().for_each(|(key, value)| annotations.set(key, value.clone()));
    annotations.set(marks::POD_RANGE, world.config.network.relayed.as_ref().map(|it| it.range.to_string()));
    annotations.set(marks::SHARE, world.config.share.map(|percent| format!("{percent}%")));
    if let Some(id) = link.expected.as_ref().or(link.id.as_ref().filter(|_| link.is_up())) {
        annotations.set(marks::REMOTE_ID, &**id);
    }
    hold(metadata);
    node
}

/// What pool Nodes show as well. What is not known yet stays as it was.
fn status(world: &World, offering: &Offering, turn: &Turn, node: &Value, now: Timestamp) -> Value {
    let (config, mut status) = (world.config, node["status"].clone());
    if config.stand_in {
        let why = ("StandIn", "`holdfast unpeer` stands in for the agent");
        set_condition(&mut status, "Ready", true, why, now);
        return status;
    }
    status.set("addresses", json!([{"type": config.platform.address_type(), "address": config.node_ip}]));
    status.slot("daemonEndpoints").set("kubeletEndpoint", json!({"Port": config.port}));
    if let Some((capacity, allocatable)) = &offering.room {
        for (field, amounts) in [("capacity", capacity), ("allocatable", allocatable)] {
            if Resources::read(&status[field]) != *amounts {
                status.set(field, amounts.json());
            }
        }
        if let Some((version, architecture)) = &offering.kubelet {
            status.slot("nodeInfo").set("kubeletVersion", &**version);
            status.slot("nodeInfo").set("architecture", &**architecture);
        } else if let Some(version) =
            config.version.as_ref().filter(|_| config.is_single() || config.machines.is_some())
        {
            status.slot("nodeInfo").set("kubeletVersion", &**version);
        }
    }
    if let Some(features) = &offering.features {
        status.remove(FEATURES);
        status.append(FEATURES, features.iter().filter(|it| ***it != *NOT_INHERITED).map(|it| (**it).into()));
    }
    status.slot("nodeInfo").set("operatingSystem", "linux");
    status.slot("nodeInfo").set("containerRuntimeVersion", concat!("holdfast://", env!("CARGO_PKG_VERSION")));

    // A network plug-in that has cleared it gives its own reason, and would do so again.
    let is_networked = status["conditions"].item("type", "NetworkUnavailable")["status"] == "False";
    let mut set =
        |kind, holds, reason, message: &str| set_condition(&mut status, kind, holds, (reason, message), now);
    set("Ready", true, "AgentReady", "the holdfast agent is running");
    for kind in ["MemoryPressure", "DiskPressure", "PIDPressure"]
        .into_iter()
        .chain((!is_networked).then_some("NetworkUnavailable"))
    {
        set(kind, false, "VirtualNode", "");
    }
    match world.partition(turn.now) {
        Some((_, why)) => {
            set(marks::REMOTE_REACHABLE, false, "RemoteUnreachable", &format!("the link is down: {why}"))
        }
        None if world.link().is_up() => set(marks::REMOTE_REACHABLE, true, "RemoteAnswers", "the link is up"),
        None => {}
    }
    match world.node.path.is_up() {
        Some(true) => set(marks::PATH_UP, true, "GatewayLinked", "a gateway has a link to a relay"),
        Some(false) => set(marks::PATH_UP, false, path::DOWN.0, path::DOWN.1),
        None => {}
    }
    status.retain("conditions", |it| it["type"] != marks::PATH_UP || config.network.relayed.is_some());
    status
}

fn own_status(world: &World, offering: &Offering, turn: &Turn, node: &Value, now: Timestamp) -> Value {
    let mut status = status(world, offering, turn, node, now);
    if world.config.stand_in {
        return status;
    }
    let mut set =
        |kind, holds, reason, message: &str| set_condition(&mut status, kind, holds, (reason, message), now);
    let counted = world.counted().is_ok();
    let held = format!(
        "{} twins have no home pod; settle them with `holdfast orphans --delete` or `--adopt`",
        world.remote.orphans.all.keys().len()
    );
    match world.remote.orphans.brake() {
        Some(reason) if counted && !node.is_null() => set(marks::ORPHANS_HELD, true, reason.into(), &held),
        None if counted => set(marks::ORPHANS_HELD, false, "NoBrake", ""),
        // Stored at once, in case this process ends before it has seen the twins.
        _ if world.remote.orphans.is_rewound() => {
            let why = "home's resource versions went backwards";
            set(marks::ORPHANS_HELD, true, Brake::HomeRestored.into(), why);
        }
        _ => {}
    }
    if node["metadata"]["deletionTimestamp"].is_null() {
        set(marks::DELETION_HELD, false, "NotDeleted", "");
    } else {
        let remedy = format!(
            "the Node was deleted and keeps serving; remove its finalizer {} to have it made afresh",
            marks::FINALIZER
        );
        set(marks::DELETION_HELD, true, "NodeDeleted", &remedy);
    }
    status
}

fn stamped(mut node: Value, now: Timestamp) -> Value {
    for condition in node.slot("status").items_mut("conditions") {
        if condition["type"] == "Ready" || condition["lastHeartbeatTime"].is_null() {
            condition.set("lastHeartbeatTime", now.json());
        }
    }
    node
}

/// The Event for a condition of ours that is about to change.
fn news(node: &Node, wanted: &Value) -> Option<Note> {
    let kinds = [
        (marks::REMOTE_REACHABLE, "False", "RemoteUnreachable", "RemoteReachable"),
        (marks::PATH_UP, "False", "PathDown", "PathUp"),
        (marks::ORPHANS_HELD, "True", "OrphansHeld", "OrphansSettled"),
        (marks::DELETION_HELD, "True", "DeletionHeld", "NodeRemade"),
    ];
    kinds.into_iter().find_map(|(kind, bad, alarm, relief)| {
        let (before, after) = (condition_of(&node.whole, kind), wanted["conditions"].item("type", kind));
        match (before["status"] == bad, after["status"] == bad) {
            (false, true) => Some(Note::warning(Kind::Node, &node.meta, alarm, after["message"].text())),
            (true, false) => {
                let message = format!("{kind} is {}", after["status"].text());
                Some(Note::normal(Kind::Node, &node.meta, relief, message))
            }
            _ => None,
        }
    })
}

/// Another virtual Node that gives out some of the same addresses.
fn rival<'a>(world: &World<'a>) -> Option<&'a str> {
    let own = world.config.network.relayed.as_ref()?.range;
    let overlaps = |range: ipnet::Ipv4Net| range.contains(&own) || own.contains(&range);
    let mut others = world.home.siblings.values().filter(|node| node.meta.key.name != world.config.node);
    Some(&others.find(|node| node.range.is_some_and(overlaps))?.meta.key.name)
}
