//! What the Node says of its machines, for those who cannot ask the driver.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::catalogue::GPU;
use super::{OnFleet, State};
use crate::api::{Json, Kind, Meta, Request, Resources, Side, annotation, marks};
use crate::config::Driver;
use crate::engine::Flow;

/// Keeps the Node small. The rest show once these are settled.
const MOST_ORPHANS: usize = 200;
const MOST_NAMESPACES: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub driver: Driver,
    /// All that are not gone, the warm ones among them.
    pub machines: usize,
    pub warm: usize,
    /// At the price file's rates, for those whose type it has.
    pub hourly_cost: f64,
    pub unpriced: usize,
    /// The parts of that cost which are for the pods of the dearest namespaces.
    #[serde(default)]
    pub by_namespace: BTreeMap<String, f64>,
    pub orphans: Vec<Orphan>,
    /// Whether these figures were taken after the agent had heard of an unpeering.
    pub draining: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orphan {
    pub machine: String,
    /// Nothing for a warm machine that does not answer.
    pub pod: Option<String>,
    pub phase: Option<String>,
}

impl Summary {
    /// Nothing for a Node whose remote is a cluster.
    pub fn of(node: &Value) -> Option<Self> {
        serde_json::from_str(annotation(node, marks::FLEET)).ok()
    }

    fn take(world: &OnFleet) -> Self {
        let present =
            || world.fleet.entries().filter(|entry| entry.machine.state != State::Gone && !entry.estranged);
        let running =
            || present().filter(|entry| entry.is_powered() && world.settings.driver != Driver::Local);
        let mut spent = BTreeMap::<String, u64>::new();
        for entry in running() {
            let namespace = entry.marks().and_then(|marks| marks.get(marks::HOME_NAMESPACE));
            if let Some((namespace, price)) = namespace.zip(world.settings.prices.get(&entry.machine.kind)) {
                *spent.entry(namespace.clone()).or_default() += price;
            }
        }
        let mut spent = Vec::from_iter(spent);
        spent.sort_by_key(|(_, price)| std::cmp::Reverse(*price));
        let prices: Vec<Option<&u64>> =
            running().map(|entry| world.settings.prices.get(&entry.machine.kind)).collect();
        let twins = world.remote.orphans.all.keys().filter_map(|key| world.remote.twins.last_known(key));
        let twins = twins.filter(|twin| !twin.meta.terminating);
        let twins = twins.map(|twin| Orphan {
            machine: twin.meta.uid.to_string(),
            pod: Some(twin.owner.home.to_string()),
            phase: twin.status.unpack()["phase"].as_str().map(|_| format!("{:?}", twin.phase)),
        });
        let silent = present().filter(|entry| entry.is_warm() && entry.silent);
        let silent = silent.map(|entry| Orphan { machine: entry.id().to_string(), pod: None, phase: None });
        Self {
            driver: world.settings.driver,
            machines: present().count(),
            warm: present().filter(|entry| entry.is_warm()).count(),
            hourly_cost: prices.iter().flatten().fold(0.0, |sum, price| sum + **price as f64) / 1e6,
            unpriced: prices.iter().filter(|price| price.is_none()).count(),
            by_namespace: spent
                .into_iter()
                .take(MOST_NAMESPACES)
                .map(|(name, price)| (name, price as f64 / 1e6))
                .collect(),
            orphans: twins.chain(silent).take(MOST_ORPHANS).collect(),
            draining: world.node.is_unpeering(),
        }
    }
}

fn condemned(annotations: &Value) -> impl Iterator<Item = &str> {
    annotations[marks::VERDICT].text().split(',').filter(|id| !id.is_empty())
}

/// The operator's word that these orphans are to be deleted.
pub fn condemn(node: &Value, machines: &[&str]) -> Request {
    let earlier = condemned(&node["metadata"]["annotations"]);
    let all: Vec<&str> =
        earlier.filter(|id| !machines.contains(id)).chain(machines.iter().copied()).collect();
    Request::annotate(Side::Home, Kind::Node, &Meta::read(node), marks::VERDICT, all.join(","))
}

pub fn condemns(node: &Value, id: &str) -> bool {
    condemned(&node["metadata"]["annotations"]).any(|named| named == id)
}

/// What the Node offers. Local machines share their host.
pub fn capacity(world: &OnFleet) -> Flow<Resources> {
    let mut largest = Resources::default();
    let times = if world.settings.driver == Driver::Local { 1 } else { world.settings.cap as u64 };
    for kind in world.fleet.catalogue()?.usual(world.settings) {
        let amount = |each: u64| each.saturating_mul(times).to_string();
        let mut amounts = json!({"cpu": amount(kind.cpus), "memory": amount(kind.room()) + "Mi"});
        amounts.set(GPU, (kind.gpus > 0).then(|| amount(kind.gpus)));
        largest.raise_to(&Resources::read(&amounts));
    }
    largest.raise_to(&Resources::read(
        &json!({"pods": world.settings.cap.to_string(), "ephemeral-storage": "100Ti"}),
    ));
    largest.raise_to(&world.config.declared);
    Ok(largest)
}

/// The Node's annotations that are to change. What is not known stays as it was.
pub fn annotations(world: &OnFleet) -> Vec<(&'static str, Option<String>)> {
    let shown = world.node.last_known().map_or(&Value::Null, |node| &node.whole["metadata"]["annotations"]);
    let is_known = world.counted().is_ok();
    let summary = (is_known || shown[marks::FLEET].is_null()).then(|| {
        let mut summary = Summary::take(world);
        summary.draining &= is_known;
        summary.orphans.retain(|_| is_known);
        (marks::FLEET, Some(json!(summary).to_string()))
    });
    let is_left = |id: &str| world.fleet.get(id).is_some_and(|entry| entry.is_billed());
    summary
        .into_iter()
        .chain((is_known && !condemned(shown).any(is_left)).then_some((marks::VERDICT, None)))
        .collect()
}
