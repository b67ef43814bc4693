//! `holdfast move`: gives claims other volumes, in another place, under the same names.
//!
//! It needs only home's API. The target is an ordinary claim and the copy runs in ordinary pods, which an agent offloads
//! like any other. One object, the [record](Move), says which side has the data, and each stage begins with a write to it.

mod copying;
mod fence;
pub mod passes;
mod pods;
mod scene;
mod stopping;
mod survey;
mod switching;
mod workload;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
pub use survey::{Group, Subject};

use self::scene::Scene;
use super::plan::{Go, Plan, Seen, merge, require, wait, write};
use crate::api::{
    Json, Key, Kind, Query, Request, Side, annotation, holds, is_terminating, marks, name_of, short_hash,
};
use crate::model::moves::{Move, PREFIX, Stage, mounts};

/// What the operator has asked for.
#[derive(Clone, Debug, Default, Hash)]
pub struct Order {
    pub namespace: Arc<str>,
    pub subject: Subject,
    /// Only an abort names no place.
    pub to: Option<String>,
    pub class: Option<String>,
    /// Holdfast's own.
    pub image: String,
    /// In bytes a second.
    pub bandwidth: Option<u64>,
    pub run_as: Option<(u32, Option<u32>)>,
    pub max_downtime: Option<Duration>,
    /// A new certificate and its key, by which the two copy pods know each other.
    pub identity: [String; 2],
}

impl Order {
    fn list<'a>(&self, seen: &'a Seen, kind: Kind) -> Go<&'a [Value]> {
        seen.list_in(Side::Home, kind, &self.namespace, Query::default())
    }

    /// The moves that are under way in the namespace.
    fn records(&self, seen: &Seen) -> Go<Vec<Move>> {
        let all = seen.list_in(
            Side::Home,
            Kind::ConfigMap,
            &self.namespace,
            Query::default().label(marks::MOVE, &"record".into()),
        )?;
        let read = |object| {
            let record = Move::read(object);
            require(record.is_some(), || {
                format!(
                    "ConfigMap {} records a move that this holdfast cannot read; use a later one",
                    name_of(object)
                )
            })?;
            Ok(record.unwrap_or_default())
        };
        all.iter().map(read).collect()
    }

    /// Those of them that concern the subject. The furthest is first, since the others may wait for the pods that it has stopped.
    pub fn under_way(&self, seen: &Seen) -> Go<Vec<Move>> {
        let (mut records, selection) = (self.records(seen)?, self.selection(seen)?);
        records.retain(|record| record.claims.iter().any(|claim| selection.covers(&claim.name)));
        records.sort_by_key(|record| Reverse(record.stage));
        Ok(records)
    }

    /// The volumes that moves have left behind.
    pub fn sources<'a>(&self, seen: &'a Seen) -> Go<Vec<&'a Value>> {
        let all =
            seen.list(Side::Home, Kind::Volume, Query::default().label(marks::MOVED_FROM, &self.namespace))?;
        let selection = self.selection(seen)?;
        let is_left = |volume: &&Value| {
            volume["status"]["phase"] == "Released"
                && selection.covers(volume["spec"]["claimRef"]["name"].text())
        };
        Ok(all.iter().filter(is_left).collect())
    }

    /// Gives those their own reclaim policy again, by which Kubernetes then deals with them.
    pub fn release(&self, seen: &Seen) -> Go {
        let restore = |volume| {
            let unmarked =
                json!({"labels": {marks::MOVED_FROM: null}, "annotations": {marks::RECLAIM_POLICY: null}});
            let policy = Some(annotation(volume, marks::RECLAIM_POLICY))
                .filter(|it| !it.is_empty())
                .unwrap_or("Retain");
            merge(
                Side::Home,
                Kind::Volume,
                volume,
                json!({"metadata": unmarked, "spec": {"persistentVolumeReclaimPolicy": policy}}),
            )
        };
        write("releasing the sources", self.sources(seen)?.into_iter().map(restore))
    }
}

/// The moves, in any namespace, that are under way to or from a node.
pub fn touching(seen: &Seen, node: &str) -> Go<Vec<Move>> {
    let volumes = seen.list(Side::Home, Kind::Volume, Query::default().label(marks::NODE, &node.into()))?;
    let is_from_here = |record: &Move| {
        record.claims.iter().any(|claim| volumes.iter().any(|it| name_of(it) == claim.source))
    };
    let all =
        seen.list(Side::Home, Kind::ConfigMap, Query::default().label(marks::MOVE, &"record".into()))?;
    Ok(all.iter().filter_map(Move::read).filter(|record| record.to == node || is_from_here(record)).collect())
}

/// The plan. What it remembers serves only what it says, and how long it stays.
#[derive(Clone, Hash)]
pub struct Moving {
    order: Order,
    /// Why it is to end as soon as the workload may run.
    failure: Option<String>,
    /// The claims whose pods were Ready before they were stopped.
    stopped: BTreeSet<String>,
}

impl Moving {
    pub fn new(order: Order) -> Self {
        Self { order, failure: None, stopped: BTreeSet::new() }
    }

    fn advance(&mut self, scene: &Scene) -> Go {
        let record = scene.record;
        match &self.order.to {
            None => scene.abort()?,
            Some(to) => require(*to == record.to, || {
                format!(
                    "claim {} is being moved to {}; finish that move, or undo it with --abort",
                    record.claims[0].name, record.to
                )
            })?,
        }
        match record.stage {
            Stage::Copying => copying::first(scene, &mut self.failure),
            Stage::Stopping => {
                let ready = scene.users()?.into_iter().filter(|pod| holds(pod, "Ready"));
                let used =
                    ready.flat_map(|pod| record.claims.iter().filter(|claim| mounts(pod, &claim.name)));
                self.stopped.extend(used.map(|claim| claim.name.clone()));
                stopping::stop(scene, &mut self.failure)
            }
            Stage::Finishing => copying::last(scene, &mut self.failure),
            Stage::Switching | Stage::Returning => switching::switch(scene),
            Stage::Starting | Stage::Returned => switching::end(scene),
        }
    }

    fn await_workload(&mut self, seen: &Seen) -> Go {
        let pods = self.order.list(seen, Kind::Pod)?;
        let users = |claim: &str| {
            Vec::from_iter(pods.iter().filter(|pod| mounts(pod, claim) && !is_terminating(pod)))
        };
        self.stopped.retain(|claim| !users(claim).iter().any(|pod| holds(pod, "Ready")));
        wait(self.stopped.first().map(|claim| match users(claim).first() {
            Some(pod) => format!("pod {} to be Ready{}", name_of(pod), pods::trouble(pod)),
            None => format!("a pod to mount claim {claim} again"),
        }))
    }
}

impl Plan for Moving {
    type Outcome = ();

    fn next(&mut self, seen: &Seen) -> Go {
        let order = self.order.clone();
        fence::lift(&order, seen)?;
        if let Some(record) = order.under_way(seen)?.first() {
            self.advance(&Scene { order: &order, seen, record })?;
            return wait([format!("home to catch up with ConfigMap {}", record.meta.key)]);
        }
        require(self.failure.is_none(), || self.failure.clone().unwrap_or_default())?;
        self.await_workload(seen)?;
        let Some(Group { record, obstacles, .. }) = order.survey(seen)?.into_iter().next() else {
            return Ok(());
        };
        require(obstacles.is_empty(), || obstacles.join("; "))?;
        let first = &record.claims[0].name;
        let key = Key::new(order.namespace.clone(), format!("{PREFIX}{}", short_hash(first)));
        write(
            &format!("moving claim {first} to {}", record.to),
            [Request::create(Side::Home, Kind::ConfigMap, &key, record.body())],
        )
    }
}
