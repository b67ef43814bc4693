//! What a plan is made of.
//!
//! A plan's next step follows from the objects alone, so a run that is killed anywhere is finished by another. A
//! *pass* reads until it knows that step, and the next one starts with nothing seen. Every read is consistent, and
//! they happen in the order in which they are written. Every write is conditional, and those of one step do not
//! depend on each other.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use serde_json::Value;

use crate::api::{
    Failure, Json, Key, Kind, Meta, Outcome, Patch, Query, Request, Side, Timestamp, cluster_id, fingerprint,
};
use crate::model::inventory::Inventory;
use crate::model::{HomePod, Twin, inventory};

pub trait Plan {
    /// Returns once there is nothing left to do.
    fn next(&self, seen: &Seen) -> Go;
}

impl<F: Fn(&Seen) -> Go> Plan for F {
    fn next(&self, seen: &Seen) -> Go {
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
    /// What the plan is about is not there, or no longer.
    Gone,
}

pub type Go<T = ()> = Result<T, Step>;

/// Ends the pass with these writes, if there are any.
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
    /// Home's time, as of its last answer.
    pub(super) now: Timestamp,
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
        self.now = date.filter(|_| request.side == Side::Home).unwrap_or(self.now);
        self.answers.insert(fingerprint(request), outcome);
    }

    fn answer(&self, request: Request, optional: bool) -> Go<&Value> {
        match self.answers.get(&fingerprint(&request)) {
            None => Err(Step::Read(request.into())),
            Some(Ok(answer)) => Ok(answer),
            Some(Err(Failure::NotFound)) => Ok(&Value::Null),
            Some(Err(failure)) if optional && failure.is_unserved() => Ok(&Value::Null),
            Some(Err(Failure::Unauthorized)) => Err(Step::Refuse(format!(
                "the {} cluster rejects the kubeconfig's credentials; renew them",
                request.side
            ))),
            Some(Err(failure @ Failure::Refused(_))) => {
                Err(Step::Refuse(format!("cannot {request}: {failure}; use a kubeconfig that may")))
            }
            Some(Err(failure)) => Err(Step::Wait(format!("the {} cluster: {failure}", request.side))),
        }
    }

    /// Null if it is absent.
    pub fn get(&self, side: Side, kind: Kind, key: &Key) -> Go<&Value> {
        self.answer(Request::get(side, kind, key), false)
    }

    pub fn list(&self, side: Side, kind: Kind, query: Query) -> Go<&[Value]> {
        self.list_in(side, kind, "", query)
    }

    /// A custom kind that the cluster lacks has no objects.
    pub fn list_in(&self, side: Side, kind: Kind, namespace: &str, query: Query) -> Go<&[Value]> {
        let custom = kind.names().0.contains('.') && !kind.names().0.ends_with(".k8s.io");
        Ok(self.answer(Request::list(side, kind, namespace, query), custom)?["items"].items())
    }

    pub fn inventory(&self, namespace: &str, query: Query) -> Go<Inventory<'_>> {
        self.answer(inventory::request(namespace, query), false).map(Inventory::read)
    }

    /// Whether the server refuses this read.
    pub fn is_forbidden(&self, request: Request) -> Go<bool> {
        match self.answers.get(&fingerprint(&request)) {
            Some(Err(Failure::Refused(_))) => Ok(true),
            _ => self.answer(request, false).map(|_| false),
        }
    }

    pub fn id(&self, side: Side, within: &str) -> Go<&str> {
        cluster_id(self.answer(Request::identify(side, within), false)?)
            .ok_or(Step::Wait(format!("the {side} cluster to be set up")))
    }
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].text()
}

/// Ends the pass, and the run, unless this holds.
pub fn require(holds: bool, why: impl FnOnce() -> String) -> Go {
    if holds { Ok(()) } else { Err(Step::Refuse(why())) }
}
