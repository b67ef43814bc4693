//! A model API server. The contract tests hold it to the real one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use holdfast_core::api::{
    Failure, Json, Key, Kind, Outcome, Patch, Phase, Query, Request, Side, Start, Timestamp, Verb, Watch,
    WatchEvent, marks,
};
use holdfast_core::model::inventory::Gathering;
use serde_json::{Value, json};

/// A request with nothing private, so that users can make one and tests can tamper with one.
#[derive(Clone, Hash)]
pub struct Call {
    pub side: Side,
    pub kind: Kind,
    pub key: Key,
    pub op: Op,
}

#[derive(Clone, Hash)]
pub enum Op {
    Get,
    List(Query),
    Create(Value),
    Patch(Patch, Value),
    Token(Value),
    Rehearse,
    Delete(Value),
}

impl From<Request> for Call {
    fn from(Request { side, kind, key, verb }: Request) -> Self {
        let op = match verb {
            Verb::Get | Verb::Log => Op::Get,
            Verb::Rehearse(..) => Op::Rehearse,
            Verb::List(query) => Op::List(query),
            Verb::Create(body) => Op::Create(body),
            Verb::Patch(how, body) => Op::Patch(how, body),
            Verb::Token(body) => Op::Token(body),
            Verb::Bind(body) => Op::Patch(
                Patch::Merge,
                json!({"metadata": body["metadata"], "spec": {"nodeName": body["target"]["name"]}}),
            ),
            Verb::Delete(deletion) => Op::Delete(deletion.options().clone()),
            Verb::Evict(eviction) => Op::Delete(eviction.options()["deleteOptions"].clone()),
        };
        Self { side, kind: kind.stored(), key, op }
    }
}

impl Call {
    pub fn creates(&self, kind: Kind) -> bool {
        self.kind == kind && matches!(self.op, Op::Create(_))
    }

    pub fn deletes(&self, kind: Kind) -> bool {
        self.kind == kind && matches!(self.op, Op::Delete(_))
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.op, Op::Get | Op::List(_) | Op::Rehearse)
            && !matches!(self.kind, Kind::Lease | Kind::Event)
    }
}

pub type Objects = BTreeMap<(Kind, Key), Arc<Value>>;

/// One change of one object.
#[derive(Clone, Hash)]
pub struct Commit {
    pub version: u64,
    pub kind: Kind,
    pub key: Key,
    pub before: Option<Arc<Value>>,
    /// For a removal, the object's last state.
    pub after: Arc<Value>,
    pub removed: bool,
}

impl Commit {
    /// What a watch sees of it. An object that stops matching is seen as removed.
    pub fn seen_by(&self, kind: Kind, namespace: &str, query: &Query) -> Option<WatchEvent> {
        if kind.stored() != self.kind || !(namespace.is_empty() || *self.key.namespace == *namespace) {
            return None;
        }
        let was = self.before.as_ref().filter(|before| matches(query, before));
        match (was, matches(query, &self.after)) {
            (_, true) if !self.removed => Some(WatchEvent::Changed(self.after.clone())),
            (Some(_), true) => Some(WatchEvent::Removed(self.after.clone())),
            (Some(before), false) => Some(WatchEvent::Removed(stamped(Value::clone(before), self.version))),
            (None, _) => None,
        }
    }
}

fn matches(query: &Query, object: &Value) -> bool {
    let field = query
        .field
        .as_ref()
        .is_none_or(|(path, wanted)| path.split('.').fold(object, |at, step| &at[step]).text() == &**wanted);
    field
        && query.unlike.as_ref().is_none_or(|(key, value)| object["metadata"]["labels"][key] != **value)
        && query.labels.iter().all(|(key, wanted)| {
            object["metadata"]["labels"][key]
                .as_str()
                .is_some_and(|value| wanted.as_deref().is_none_or(|wanted| wanted == value))
        })
}

fn stamped(mut object: Value, version: u64) -> Arc<Value> {
    object.slot("metadata").set("resourceVersion", version.to_string());
    Arc::new(object)
}

fn refused<T>(why: &str) -> Result<T, Failure> {
    Err(Failure::refused(why))
}

/// A part of a pod that an admission webhook lets nobody change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Guarded {
    ContainerStatuses,
    Record,
}

impl Guarded {
    fn of(self, pod: &Value) -> &Value {
        match self {
            Self::ContainerStatuses => &pod["status"]["containerStatuses"],
            Self::Record => &pod["metadata"]["annotations"][marks::RECORD],
        }
    }
}

/// Whether a container that is never restarted has left its end.
fn revives_container(old: &Value, new: &Value) -> bool {
    old["spec"]["containers"].items().iter().any(|container| {
        let policy = container["restartPolicy"].as_str().or(old["spec"]["restartPolicy"].as_str());
        let [before, after] =
            [old, new].map(|pod| pod["status"]["containerStatuses"].item("name", container["name"].text()));
        policy == Some("Never")
            && !before["state"]["terminated"].is_null()
            && !after.is_null()
            && after["state"]["terminated"].is_null()
    })
}

#[derive(Clone, Default, Hash)]
pub struct Server {
    name: &'static str,
    pub objects: Objects,
    pub version: u64,
    /// The changes after version `compacted`.
    history: VecDeque<Commit>,
    compacted: u64,
    uids: u64,
    /// Changes that the stage has not yet passed to watches and checkers.
    pub fresh: Vec<Commit>,
    /// Whether admission refuses every new pod.
    pub refuses_pods: bool,
    pub guards: Option<Guarded>,
    /// A pod is removed in two writes. This makes the server die after the first, which sets its grace to 0.
    pub tears_deletes: bool,
}

impl Server {
    pub fn new(name: &'static str) -> Self {
        Self { name, version: 100, compacted: 100, ..Self::default() }
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Arc<Value>> {
        self.objects.get(&(kind, key.clone()))
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Arc<Value>)> {
        let from = self.objects.range((kind, Key::default())..);
        from.take_while(move |((found, _), _)| *found == kind).map(|((_, key), object)| (key, object))
    }

    pub fn values(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.all(kind).map(|(_, object)| &**object)
    }

    /// For a caller that goes on to change the server.
    pub fn copied(&self, kind: Kind) -> Vec<(Key, Arc<Value>)> {
        self.all(kind).map(|(key, object)| (key.clone(), object.clone())).collect()
    }

    /// What a watch that resumes nothing hears first.
    pub fn opening<'a>(&'a self, watch: &'a Watch) -> impl Iterator<Item = WatchEvent> {
        let listed = self
            .select(watch.kind, &watch.namespace, &watch.query)
            .filter(|_| matches!(watch.start, Start::List | Start::Once));
        listed
            .cloned()
            .map(WatchEvent::Listed)
            .chain([WatchEvent::Synced(self.version)])
            .chain((watch.start == Start::Once).then_some(WatchEvent::Ended))
    }

    pub fn select<'a>(
        &'a self,
        kind: Kind,
        namespace: &'a str,
        query: &'a Query,
    ) -> impl Iterator<Item = &'a Arc<Value>> {
        let chosen = move |key: &Key, object| {
            (namespace.is_empty() || *key.namespace == *namespace) && matches(query, object)
        };
        self.all(kind.stored()).filter(move |(key, object)| chosen(key, object)).map(|(_, object)| object)
    }

    /// The changes after `version`. A watch from the future is accepted, and sees nothing.
    pub fn since(&self, version: u64) -> Result<impl Iterator<Item = &Commit>, Failure> {
        if version < self.compacted {
            return Err(Failure::Expired);
        }
        Ok(self.history.iter().filter(move |commit| commit.version > version))
    }

    pub fn compact(&mut self) {
        self.history.clear();
        self.compacted = self.version;
    }

    /// Goes back to a snapshot. UIDs are never used twice, but versions are.
    pub fn restore(&mut self, objects: Objects, version: u64) {
        (self.objects, self.version) = (objects, version);
        self.compact();
    }

    pub fn serve(&mut self, kind: Kind, key: &Key, op: &Op, time: Timestamp) -> Outcome {
        let current = |server: &Self| server.get(kind, key).cloned().ok_or(Failure::NotFound);
        match op {
            Op::Get => current(self),
            Op::List(query) if kind == Kind::All => Ok(inventory(self, &key.namespace, query)),
            Op::List(query) => {
                let items: Value =
                    self.select(kind, &key.namespace, query).map(|item| Value::clone(item)).collect();
                Ok(stamped(Value::from_iter([("items", items)]), self.version))
            }
            Op::Create(_) if kind == Kind::Event => Ok(Arc::default()),
            Op::Create(body) => self.create(kind, key, body.clone(), time),
            Op::Patch(how, body) => self.patch(kind, key, &current(self)?, *how, body),
            Op::Delete(options) => self.delete(kind, key, &current(self)?, options, time),
            Op::Rehearse => match self.all(Kind::AdmissionPolicy).next() {
                Some((policy, _)) => {
                    refused(&format!("ValidatingAdmissionPolicy '{}' denied request", policy.name))
                }
                None => Ok(Arc::default()),
            },
            Op::Token(body) if body["spec"]["boundObjectRef"]["kind"] == "Secret" => {
                current(self)?;
                let own = json!({"namespace": key.namespace, "serviceaccount": {"name": key.name}, "secret": body["spec"]["boundObjectRef"]});
                let claims =
                    json!({"iat": time.0 / 1000, "exp": time.0 / 1000 + 86_400, "kubernetes.io": own});
                Ok(Arc::new(
                    json!({"status": {"token": format!(".{}.", URL_SAFE_NO_PAD.encode(claims.to_string()))}}),
                ))
            }
            Op::Token(body) => {
                current(self)?;
                let bound = &body["spec"]["boundObjectRef"];
                match self.get(Kind::Pod, &key.sibling(bound["name"].text())) {
                    None => refused("the pod is not found"),
                    Some(pod) if pod["metadata"]["uid"] != bound["uid"] => Err(Failure::Conflict),
                    Some(_) => {
                        let life =
                            Duration::from_secs(body["spec"]["expirationSeconds"].as_u64().unwrap_or(3600));
                        let status =
                            json!({"token": bound["uid"], "expirationTimestamp": (time + life).json()});
                        Ok(Arc::new(json!({"status": status})))
                    }
                }
            }
        }
    }

    fn create(&mut self, kind: Kind, key: &Key, mut object: Value, time: Timestamp) -> Outcome {
        if !key.namespace.is_empty()
            && self.get(Kind::Namespace, &Key::global(key.namespace.clone())).is_none()
        {
            return refused("the namespace is not found");
        }
        if kind == Kind::Pod {
            if self.refuses_pods {
                return refused("admission denies this pod");
            }
            if !object["spec"]["schedulingGates"].items().is_empty() && !object["spec"]["nodeName"].is_null()
            {
                return refused("a gated pod cannot name its node");
            }
            object.set("status", json!({"phase": "Pending"}));
        }
        if self.get(kind, key).is_some() {
            return Err(Failure::AlreadyExists);
        }
        self.uids += 1;
        object.remove("apiVersion");
        object.remove("kind");
        let metadata = object.slot("metadata");
        metadata.set("name", &*key.name);
        metadata.set("namespace", Some(&*key.namespace).filter(|namespace| !namespace.is_empty()));
        metadata.set("uid", format!("{}{}", self.name, self.uids));
        if kind == Kind::Pod {
            metadata.set("creationTimestamp", time.json());
        }
        Ok(self.commit(kind, key, object, false))
    }

    fn patch(&mut self, kind: Kind, key: &Key, old: &Arc<Value>, how: Patch, patch: &Value) -> Outcome {
        preconditions(old, &patch["metadata"])?;
        let mut new = Value::clone(old);
        json_patch::merge(&mut new, patch);
        let lists = ["initContainers", "containers", "ephemeralContainers"];
        for list in lists.into_iter().filter(|list| how.is_strategic() && !patch["spec"][list].is_null()) {
            new.slot("spec").set(list, old["spec"][list].clone());
            for edit in patch["spec"][list].items() {
                match new.slot("spec").items_mut(list).iter_mut().find(|one| one["name"] == edit["name"]) {
                    Some(one) => edit.entries().for_each(|(field, value)| one.set(field, value.clone())),
                    None => new.slot("spec").append(list, [edit.clone()]),
                }
            }
        }
        if patch["spec"]["ephemeralContainers"].items().iter().any(|one| !one["securityContext"].is_null()) {
            return refused("it violates the pod security level");
        }
        let fixed = if matches!(how, Patch::Status | Patch::Report(_)) { "spec" } else { "status" };
        if !patch[fixed].is_null() {
            new.set(fixed, old[fixed].clone());
        }
        if kind == Kind::Pod && self.guards.is_some_and(|part| part.of(old) != part.of(&new)) {
            return refused("a webhook denies this change");
        }
        if kind == Kind::Pod && revives_container(old, &new) {
            return refused("a container may not leave the terminated state");
        }
        let gates = |pod: &Value| pod["spec"]["schedulingGates"].items().to_vec();
        if kind == Kind::Pod && gates(&new).iter().any(|gate| !gates(old).contains(gate)) {
            return refused("gates can only be removed");
        }
        if kind == Kind::Pod && !gates(&new).is_empty() && new["spec"]["nodeName"] != old["spec"]["nodeName"]
        {
            return refused("a gated pod cannot be bound");
        }
        if kind == Kind::Pod && gates(&new).is_empty() {
            new.slot("spec").remove("schedulingGates");
        }
        let metadata = &new["metadata"];
        let unheld = metadata["deletionGracePeriodSeconds"] == 0 && metadata["finalizers"].items().is_empty();
        Ok(if new == **old { old.clone() } else { self.commit(kind, key, new, unheld) })
    }

    fn delete(
        &mut self,
        kind: Kind,
        key: &Key,
        old: &Arc<Value>,
        options: &Value,
        time: Timestamp,
    ) -> Outcome {
        preconditions(old, &options["preconditions"])?;
        let (spec, metadata) = (&old["spec"], &old["metadata"]);
        let graceful =
            kind == Kind::Pod && !spec["nodeName"].is_null() && !Phase::read(&old["status"]).is_final();
        let asked = options["gracePeriodSeconds"].as_u64();
        let given = metadata["deletionGracePeriodSeconds"].as_u64();
        let grace = match given {
            // A later delete can only shorten the grace, which still counts from the first.
            Some(given) => asked.unwrap_or(given).min(given),
            None if graceful => asked.or(spec["terminationGracePeriodSeconds"].as_u64()).unwrap_or(30),
            None => 0,
        };
        let unheld = grace == 0 && metadata["finalizers"].items().is_empty();
        let removed = unheld && !(kind == Kind::Pod && self.tears_deletes);
        if given == Some(grace) && !removed {
            return Ok(old.clone());
        }
        let ends = Timestamp::parse(&metadata["deletionTimestamp"]);
        let began =
            ends.map_or(time, |ends| Timestamp(ends.0.saturating_sub_unsigned(given.unwrap_or(0) * 1000)));
        let mut new = Value::clone(old);
        new.slot("metadata").set("deletionTimestamp", (began + Duration::from_secs(grace)).json());
        new.slot("metadata").set("deletionGracePeriodSeconds", grace);
        if kind == Kind::Namespace {
            let inside = self.objects.clone().into_iter().filter(|((_, at), _)| at.namespace == key.name);
            for ((kind, key), object) in inside {
                self.commit(kind, &key, Value::clone(&object), true);
            }
        }
        Ok(self.commit(kind, key, new, removed))
    }

    /// Stores an object as it is, as a kubelet's or a controller's write would.
    pub fn commit(&mut self, kind: Kind, key: &Key, object: Value, removed: bool) -> Arc<Value> {
        self.version += 1;
        let (at, after) = ((kind, key.clone()), stamped(object, self.version));
        let before = if removed { self.objects.remove(&at) } else { self.objects.insert(at, after.clone()) };
        let commit =
            Commit { version: self.version, kind, key: key.clone(), before, after: after.clone(), removed };
        self.history.push_back(commit.clone());
        self.fresh.push(commit);
        after
    }
}

fn preconditions(object: &Value, wanted: &Value) -> Result<(), Failure> {
    let differs = |field: &str| !wanted[field].is_null() && wanted[field] != object["metadata"][field];
    if differs("uid") || differs("resourceVersion") { Err(Failure::Conflict) } else { Ok(()) }
}

fn inventory(server: &Server, namespace: &str, query: &Query) -> Arc<Value> {
    let stored = server.objects.keys().filter(|(_, key)| !key.namespace.is_empty()).map(|(kind, _)| *kind);
    let mut gathering = Gathering::default();
    for kind in stored.chain([Kind::Pod]).collect::<BTreeSet<_>>() {
        gathering.add(kind, server.select(kind, namespace, query).map(|item| Value::clone(item)).collect());
    }
    Arc::new(gathering.answer(namespace))
}
