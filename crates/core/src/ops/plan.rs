//! What a plan is made of.
//!
//! A plan's next step follows from the objects alone, so a run that is killed anywhere is finished by another. A
//! *pass* reads until it knows that step, and the next one starts with nothing seen. Every read is consistent, and
//! they happen in the order in which they are written. Every write is conditional, and those of one step do not
//! depend on each other.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;

use crate::api::{
    Failure, Json, Key, Kind, Meta, Outcome, Patch, Query, Request, Side, Timestamp, cluster_id, fingerprint,
};
use crate::model::inventory::Inventory;
use crate::model::{HomePod, Twin, inventory};
use crate::naming::pools;

pub trait Plan {
    type Outcome;

    /// Returns once there is nothing left to do.
    fn next(&mut self, seen: &Seen) -> Go<Self::Outcome>;
}

impl<T, F: FnMut(&Seen) -> Go<T>> Plan for F {
    type Outcome = T;

    fn next(&mut self, seen: &Seen) -> Go<T> {
        self(seen)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Put the answer in [`Seen`], and ask again.
    Read(Box<Request>),
    /// What this does, and the writes that do it.
    Write(String, Vec<Request>),
    /// For an agent, a controller or a workload.
    Wait(String),
    /// Only the operator can go on from here.
    Refuse(String),
}

pub type Go<T = ()> = Result<T, Step>;

/// Ends the pass with these writes, if there are any. The operator is told what it is `doing`, unless that is empty.
pub fn write(doing: &str, requests: impl IntoIterator<Item = Request>) -> Go {
    let requests: Vec<Request> = requests.into_iter().collect();
    if requests.is_empty() { Ok(()) } else { Err(Step::Write(doing.into(), requests)) }
}

/// Ends the pass if anything is awaited.
pub fn wait(reasons: impl IntoIterator<Item = String>) -> Go {
    crate::model::inventory::some_of(reasons.into_iter(), 1)
        .map_or(Ok(()), |reasons| Err(Step::Wait(reasons)))
}

pub fn merge(side: Side, kind: Kind, object: &Value, patch: Value) -> Request {
    Request::patch(side, kind, &Meta::read(object), Patch::Merge, patch)
}

/// The answers of one pass.
#[derive(Clone, Default)]
pub struct Seen {
    answers: BTreeMap<u64, Outcome>,
    /// Each side's time, as of its last answer.
    times: [Timestamp; 2],
    /// How long the run has gone on without progress.
    pub(super) waited: Duration,
    /// The objects that the run has changed.
    pub(super) written: BTreeSet<(Side, Kind, Key)>,
    /// A pass runs again after every read, and must not project every pod each time.
    pub(super) pods: OnceLock<Vec<HomePod>>,
    pub(super) twins: OnceLock<Vec<Option<Twin>>>,
}

impl Hash for Seen {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.answers.hash(state);
    }
}

impl Seen {
    pub fn add(&mut self, request: &Request, outcome: Outcome, date: Option<Timestamp>) {
        self.times[request.side as usize] = date.unwrap_or(self.time(request.side));
        self.answers.insert(fingerprint(request), outcome);
    }

    pub(super) fn begin_pass(&mut self) {
        *self = Self { written: std::mem::take(&mut self.written), ..Self::default() };
    }

    pub fn time(&self, side: Side) -> Timestamp {
        self.times[side as usize]
    }

    /// For a plan that judges a failure by itself.
    pub fn outcome(&self, request: &Request) -> Go<&Outcome> {
        self.answers.get(&fingerprint(request)).ok_or_else(|| Step::Read(request.clone().into()))
    }

    /// Null if the object is absent, or is of a custom kind that the cluster lacks.
    pub fn read(&self, request: Request) -> Go<&Value> {
        let group = request.kind.names().0;
        let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
        match self.outcome(&request)? {
            Ok(answer) => Ok(answer),
            Err(Failure::NotFound) => Ok(&Value::Null),
            Err(failure) if is_custom && failure.is_unserved() => Ok(&Value::Null),
            Err(Failure::Unauthorized) => Err(Step::Refuse(format!(
                "the {} cluster rejects the kubeconfig's credentials; renew them",
                request.side
            ))),
            Err(failure @ Failure::Refused(_)) => {
                Err(Step::Refuse(format!("cannot {request}: {failure}; use a kubeconfig that may")))
            }
            Err(failure) => Err(Step::Wait(format!("the {} cluster: {failure}", request.side))),
        }
    }

    pub fn get(&self, side: Side, kind: Kind, key: &Key) -> Go<&Value> {
        self.read(Request::get(side, kind, key))
    }

    pub fn list(&self, side: Side, kind: Kind, query: Query) -> Go<&[Value]> {
        self.list_in(side, kind, "", query)
    }

    pub fn list_in(&self, side: Side, kind: Kind, namespace: &str, query: Query) -> Go<&[Value]> {
        Ok(self.read(Request::list(side, kind, namespace, query))?["items"].items())
    }

    /// The Nodes that stand for a virtual Node's pools.
    pub fn pool_nodes(&self, node: &Arc<str>) -> Go<Vec<&Value>> {
        let all = self.list(Side::Home, Kind::PoolNode, Query::pools_of(node))?;
        Ok(all.iter().filter(|it| pools::own(node, it).is_some()).collect())
    }

    /// The pods of a virtual Node, and of its pool Nodes.
    pub fn pods_on(&self, node: &Arc<str>) -> Go<Vec<&Value>> {
        let mut pods: Vec<&Value> = self.list(Side::Home, Kind::Pod, Query::on_node(node))?.iter().collect();
        for pool in self.pool_nodes(node)? {
            pods.extend(self.list(
                Side::Home,
                Kind::Pod,
                Query::on_node(&crate::api::name_of(pool).into()),
            )?);
        }
        Ok(pods)
    }

    pub fn inventory(&self, namespace: &str, query: Query) -> Go<Inventory<'_>> {
        self.read(inventory::request(namespace, query)).map(Inventory::read)
    }

    /// Whether the server refuses this read.
    pub fn is_forbidden(&self, request: Request) -> Go<bool> {
        match self.outcome(&request)? {
            Err(Failure::Refused(_)) => Ok(true),
            _ => self.read(request).map(|_| false),
        }
    }

    /// Like [`write`], for an object that the server may not store as it is sent.
    pub fn write_once(&self, request: Option<Request>) -> Go {
        write("", request.filter(|it| !self.written.contains(&(it.side, it.kind, it.key.clone()))))
    }

    /// Like [`wait`], with a limit of its own.
    pub fn wait_within(&self, limit: Duration, remedy: &str, awaited: Option<String>) -> Go {
        let Some(what) = awaited else { return Ok(()) };
        require(self.waited < limit, || {
            format!("gave up after {}s of waiting for {what}; {remedy}", limit.as_secs())
        })?;
        Err(Step::Wait(what))
    }

    pub fn id(&self, side: Side, within: &str) -> Go<&str> {
        cluster_id(self.read(Request::identify(side, within))?)
            .ok_or(Step::Wait(format!("the {side} cluster to be set up")))
    }
}

/// Ends the pass, and the run, unless this holds.
pub fn require(holds: bool, why: impl FnOnce() -> String) -> Go {
    if holds { Ok(()) } else { Err(Step::Refuse(why())) }
}
