//! The Node that stands for one of the remote's node pools.
//!
//! It is the peering's own Node with the pool's labels, taints and room. Its pods are that peering's like any other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{ANNOTATIONS, DAEMON_PAUSE, Offering, hold, post, provider, stamped, status};
use crate::api::{
    Json, Key, Kind, Meta, Patch, Phase, Query, Request, Side, annotation, controller, marks, merge_diff,
    short_hash,
};
use crate::engine::{Flow, Halt, Note, Turn, patiently};
use crate::model::{
    ARCHITECTURE, HOSTNAME, Node, OUT_OF_SERVICE, PoolNode, Shape, World, applied_to, awaits_daemon,
    is_lasting, taint_id,
};
use crate::naming::{METRICS_PATH, how_to_peer, is_virtual, metrics_path, pools};

/// Each costs a watch in the agent and in every gateway, and the remote is not trusted to be modest.
const MOST: usize = 32;
/// As for the Node's room, which is worked out in the same turn.
const PATIENCE: Duration = Duration::from_secs(5);
/// A scheduler has seen a taint by then.
const TAINT_SEEN: Duration = Duration::from_secs(5);

pub struct PoolOffering {
    /// Its name and shape, unless it has no node that takes pods.
    pub pool: Option<(Arc<str>, Shape)>,
    pub offering: Offering,
}

/// The pool Nodes that are to be made: for pods that have lost theirs, and for pools that have `appeared`.
pub fn missing(
    world: &World,
    turn: &mut Turn,
    appeared: impl FnOnce() -> BTreeSet<Arc<str>>,
) -> Vec<Arc<str>> {
    patiently(PATIENCE, || {
        let nodes = &world.node.pools;
        if nodes.loaded().is_err() {
            return Vec::new();
        }
        let is_missing = |name: &Arc<str>| nodes.last_known(&Key::global(name.clone())).is_none();
        let mut wanted: Vec<Arc<str>> = appeared().into_iter().filter(is_missing).collect();
        let room = MOST.saturating_sub(nodes.values().len());
        if wanted.len() > room {
            let message = format!(
                "only {MOST} of the remote's pools get a Node; delete those of pools that are gone, or choose a coarser --pool-label"
            );
            turn.warn(Kind::Node, &world.about_node(), "TooManyPools", message);
            wanted.truncate(room);
        }
        let live = world.node.on_any_pool().filter(|pod| !pod.phase.is_final());
        let inhabited: BTreeSet<&Arc<str>> = live.filter_map(|pod| pod.pool.as_ref()).collect();
        wanted.extend(inhabited.into_iter().filter(|name| is_missing(name)).cloned());
        wanted
    })
}

pub fn decide(world: &World, offer: Option<PoolOffering>, turn: &mut Turn, name: &Arc<str>) -> Flow {
    let parent = world.node.get()?.filter(|parent| is_virtual(&parent.whole)).ok_or(Halt::Wait)?;
    let (seen, offering) = offer.map_or_else(Default::default, |it| (it.pool, it.offering));
    let Some(node) = world.node.pools.get(&Key::global(name.clone())).known()? else {
        return make(world, parent, seen, &offering, turn, name);
    };
    let (now, kind) = (world.time(turn), Kind::PoolNode);
    let current = json!({"metadata": node.whole["metadata"], "spec": node.whole["spec"]});
    let shape = seen.as_ref().map_or(&node.shape, |(_, shape)| shape);
    let is_closed =
        node.meta.terminating || (!world.config.stand_in && shape.is_retired(world.config, &node.pool));
    let mut wanted = with_marks(world, parent, (&node.pool, shape), is_closed, name, current.clone());
    wanted.slot("spec").retain("taints", |taint| !awaits_daemon(taint));
    // What another has undone is put right slowly, or the two would fight in a tight loop.
    let is_news = wanted["metadata"]["annotations"] != current["metadata"]["annotations"];
    if let Some(patch) = merge_diff(&current, &wanted)
        .filter(|_| is_news || turn.held_for(&("undone", node.meta.version), DAEMON_PAUSE))
    {
        turn.attempt(Request::patch(Side::Home, kind, &node.meta, Patch::Merge, patch), None)?;
    }
    let wanted = status(world, &offering, turn, &node.whole, now);
    post(turn, (kind, &node.meta, &node.whole), &wanted, now, None)?;
    if node.meta.terminating { let_go(world, turn, node) } else { Ok(()) }
}

fn make(
    world: &World,
    parent: &Node,
    seen: Option<(Arc<str>, Shape)>,
    offering: &Offering,
    turn: &mut Turn,
    name: &Arc<str>,
) -> Flow {
    let (key, now) = (Key::global(name.clone()), world.time(turn));
    let is_inhabited =
        world.node.on_pool(name).any(|pod| !pod.phase.is_final() && !pod.is_needless(world.config));
    // Kubernetes collects the pods of a missing Node within a minute, so for them it is made with what is known.
    let bare = pools::tail(&world.config.node, name).filter(|_| is_inhabited);
    let seen = seen.filter(|_| is_inhabited || !world.node.is_unpeering());
    let Some((pool, shape)) = seen.or(bare.map(|pool| (pool.into(), Shape::default()))) else {
        return Ok(());
    };
    // A Node that has lost its labels is no longer watched.
    if let Some(found) = turn.read(Request::get(Side::Home, Kind::PoolNode, &key))? {
        if annotation(&found, marks::APPLIED).is_empty() {
            let message = format!("pool {pool} gets no Node, since {name} is another one");
            turn.warn(Kind::Node, &world.about_node(), "LeftAlone", message);
            return Ok(());
        }
        let patch = json!({"metadata": {"labels": {marks::NODE: world.config.node, marks::POOL: pool}}});
        let meta = Meta::read(&found);
        return turn.write(Request::patch(Side::Home, Kind::PoolNode, &meta, Patch::Merge, patch), None);
    }
    let spec = json!({"spec": {"providerID": provider::choose(turn, name)?}});
    let mut node = with_marks(world, parent, (&pool, &shape), false, name, spec);
    node.set("status", status(world, offering, turn, &Value::Null, now));
    if let Some(trouble) = turn.trouble() {
        let message = format!("pool {pool} has no Node: {trouble}; run {}", how_to_peer(&world.config.node));
        turn.warn(Kind::Node, &world.about_node(), "PoolNotShown", message);
    }
    let note = Note::normal(
        Kind::Node,
        &world.about_node(),
        "PoolFound",
        format!("Node {name} stands for pool {pool}"),
    );
    turn.write(Request::create(Side::Home, Kind::PoolNode, &key, stamped(node, now)), Some(note))
}

/// Lets a deleted Node go once no pod needs it. If its pool still has nodes, it is then made afresh.
fn let_go(world: &World, turn: &mut Turn, node: &PoolNode) -> Flow {
    let finalizers = node.whole["metadata"]["finalizers"].items();
    let is_closed = !node.whole["spec"]["taints"].item("key", marks::CORDONED).is_null();
    if !finalizers.iter().any(|it| it == marks::FINALIZER)
        || !is_closed
        || !turn.held_for(&"closed", TAINT_SEEN)
    {
        return Ok(());
    }
    if world.node.on_pool(node.name()).any(|pod| !pod.phase.is_final() && !pod.is_needless(world.config)) {
        let message = "the Node was deleted, and goes once its pods have; drain it to move them";
        turn.warn(Kind::Node, &node.meta, "DeletionHeld", message);
        return Ok(());
    }
    let pods = turn.fetch(Request::list(Side::Home, Kind::Pod, "", Query::on_node(node.name())))?;
    let is_idle = |pod: &Value| {
        Phase::read(&pod["status"]).is_final() || controller(pod).is_some_and(|it| it["kind"] == "DaemonSet")
    };
    if !pods["items"].items().iter().all(is_idle) {
        return turn.retry_soon();
    }
    let others: Vec<&Value> = finalizers.iter().filter(|it| *it != marks::FINALIZER).collect();
    let patch = json!({"metadata": {"finalizers": others}});
    turn.write(Request::patch(Side::Home, Kind::PoolNode, &node.meta, Patch::Merge, patch), None)
}

/// The taint by which a pool Node follows the cordon of the peering's own.
pub fn cordon() -> Value {
    json!({"key": marks::CORDONED, "effect": "NoSchedule"})
}

/// What an operator has put on the Node stays.
fn with_marks(
    world: &World,
    parent: &Node,
    (pool, shape): (&str, &Shape),
    is_closed: bool,
    name: &str,
    mut node: Value,
) -> Value {
    let applied = applied_to(&node);
    let (mut labels, mut taints) = (labels(parent, pool, shape, name), taints(parent, shape, is_closed));
    // It stands for one of a host's nodes, and its tenant's pods need no toleration.
    if world.config.from_host.nodes {
        labels.set(HOSTNAME, pool);
        taints.retain(|taint| ![marks::NODE, marks::POOL].contains(&taint["key"].text()));
    }

    let ids: Vec<Value> = taints.iter().map(taint_id).collect();
    let keys: Vec<&String> = labels.entries().map(|(key, _)| key).collect();

    let spec = node.slot("spec");
    let is_ours = |taint: &Value| {
        *taint == cordon()
            || ids.contains(&taint_id(taint))
            || applied["taints"].items().contains(&taint_id(taint))
    };
    spec.retain("taints", |taint| !is_ours(taint) || taints.contains(taint));
    let lacking: Vec<Value> =
        taints.iter().filter(|it| !spec["taints"].items().contains(it)).cloned().collect();
    spec.append("taints", lacking);

    let metadata = node.slot("metadata");
    applied["labels"].items().iter().for_each(|key| drop(metadata.slot("labels").remove(key.text())));
    labels.entries().for_each(|(key, value)| metadata.slot("labels").set(key, value.clone()));
    let annotations = metadata.slot("annotations");
    ANNOTATIONS.into_iter().for_each(|(key, value)| annotations.set(key, value));
    annotations.set(METRICS_PATH, metrics_path(name));
    annotations.set(marks::POOL_SHAPE, json!(shape).to_string());
    annotations.set(marks::APPLIED, json!({"labels": keys, "taints": ids}).to_string());
    hold(metadata);
    node
}

fn labels(parent: &Node, pool: &str, shape: &Shape, name: &str) -> Value {
    let mut labels = shape.labels.clone();
    // Home's node controller keeps the beta labels in step by itself.
    let inherited = parent.whole["metadata"]["labels"].only(|key| {
        !key.starts_with("beta.kubernetes.io/") && (key != ARCHITECTURE || shape.labels.is_null())
    });
    inherited.entries().for_each(|(key, value)| labels.set(key, value.clone()));
    labels.set(HOSTNAME, if name.len() <= 63 { name.into() } else { short_hash(name) });
    labels.set(marks::POOL, pool);
    labels
}

fn taints(parent: &Node, shape: &Shape, is_closed: bool) -> Vec<Value> {
    let spec = &parent.whole["spec"];
    let inherited = spec["taints"].items().iter();
    let released = inherited.clone().filter(|taint| taint["key"] == OUT_OF_SERVICE).cloned();
    // Kubernetes must not evict for us, least of all on the remote's word.
    let harmless = inherited.filter(|taint| is_lasting(taint)).chain(&shape.taints).map(|taint| {
        let mut taint = taint.only(|field| field != "timeAdded");
        if taint["effect"] == "NoExecute" {
            taint.set("effect", "NoSchedule");
        }
        taint
    });
    let cordon = (is_closed || spec["unschedulable"] == true).then(cordon);
    let second_choice = json!({"key": marks::POOL, "effect": "PreferNoSchedule"});
    let mut seen = BTreeSet::new();
    let all = released.chain(harmless).chain(cordon).chain([second_choice]);
    all.filter(|taint| seen.insert((taint["key"].text().to_owned(), taint["effect"].text().to_owned())))
        .collect()
}
