//! Home's controllers, admission and kubelets, as far as volumes go. A volume's data is the number of writes that it holds.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use holdfast_core::api::{
    Failure, Json, Key, Kind, Meta, Outcome, Request, Timestamp, Verb, annotation, holds, is_terminating,
    label, marks, name_of,
};
use holdfast_core::model::moves::{Move, PREFIX};
use serde_json::{Value, json};

use super::Flaw;
use crate::Promise;
use crate::server::{Call, Op, Server};

pub const NAMESPACE: &str = "ns";
pub const PLACES: [&str; 3] = ["home", "edge", "cloud"];
const TORN: u64 = u64::MAX;

pub struct Home {
    pub server: Server,
    pub members: usize,
    templates: &'static [&'static str],
    flaw: Option<Flaw>,
    /// The policies that admission has heard of, with their expressions.
    fences: BTreeMap<String, String>,
    data: BTreeMap<String, u64>,
    /// By claim.
    acknowledged: BTreeMap<String, u64>,
    /// By pod, the volumes that it has mounted. They stay the same whatever becomes of its claims.
    mounted: BTreeMap<String, Vec<String>>,
    /// By copy pod, what it has read.
    read: BTreeMap<String, Vec<u64>>,
    cut: BTreeSet<&'static str>,
    /// Whether an API server that is behind lets the odd pod through a fence.
    leaks: bool,
    pub broken: Option<String>,
}

fn key(name: &str) -> Key {
    Key::new(NAMESPACE, name)
}

fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].text()
}

fn claims_of(pod: &Value) -> Vec<&str> {
    pod["spec"]["volumes"]
        .items()
        .iter()
        .filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str())
        .collect()
}

fn place_of(volume: &Value) -> &str {
    volume["spec"]["storageClassName"].text()
}

impl Home {
    pub fn new(random: &mut Rng, flaw: Option<Flaw>) -> Self {
        let (members, templates) = (random.usize(1..=2), &["data", "wal"][..random.usize(1..=2)]);
        let (fences, data, acknowledged, mounted, read, cut, broken) = Default::default();
        let (server, leaks) = (Server::new("h"), random.u8(..3) == 0);
        let mut home = Self {
            server,
            members,
            templates,
            flaw,
            fences,
            data,
            acknowledged,
            mounted,
            read,
            cut,
            leaks,
            broken,
        };
        home.create(Kind::Namespace, &Key::global(NAMESPACE), json!({}));
        let default = json!({"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
        home.create(Kind::StorageClass, &Key::global(PLACES[0]), json!({"metadata": default}));
        for node in &PLACES[1..] {
            let here = json!([{"matchLabelExpressions": [{"key": marks::NODE, "values": [node]}]}]);
            home.create(
                Kind::StorageClass,
                &Key::global(*node),
                json!({"provisioner": marks::PROVISIONER, "allowedTopologies": here}),
            );
            home.create(
                Kind::Node,
                &Key::global(*node),
                json!({"metadata": {"labels": {marks::NODE: node}}, "spec": {"providerID": format!("holdfast://{node}")}}),
            );
        }
        let templates: Value = templates.iter().map(|name| json!({"metadata": {"name": name}})).collect();
        home.create(
            Kind::StatefulSet,
            &key("db"),
            json!({"spec": {"replicas": members, "volumeClaimTemplates": templates}}),
        );
        home
    }

    pub fn records(&self) -> impl Iterator<Item = Move> {
        self.server.values(Kind::ConfigMap).filter_map(Move::read)
    }

    fn fail(&mut self, promise: Promise, what: String) {
        self.broken.get_or_insert(format!("{promise:?}: {what}"));
    }

    fn admit(&self, kind: Kind, name: &str, object: &Value) -> Result<(), Failure> {
        let (claims, mark) = match kind {
            Kind::Pod => (claims_of(object), label(object, marks::MOVE)),
            Kind::Claim => (vec![name], annotation(object, marks::MOVE)),
            _ => return Ok(()),
        };
        let denies = |(fence, expression): &(&String, &String)| {
            let is_own = !mark.is_empty() && fence.starts_with(&format!("{PREFIX}{}", &mark[..10]));
            !is_own && claims.iter().any(|claim| expression.contains(&format!("{claim:?}")))
        };
        self.fences
            .iter()
            .find(denies)
            .map_or(Ok(()), |(fence, _)| Err(Failure::refused(format!("Policy '{fence}' denies it"))))
    }

    fn create(&mut self, kind: Kind, key: &Key, object: Value) {
        let _ = self.apply(Call {
            side: holdfast_core::api::Side::Home,
            kind,
            key: key.clone(),
            op: Op::Create(object),
        });
    }

    fn apply(&mut self, Call { kind, key, mut op, .. }: Call) -> Outcome {
        if let (Kind::Claim, Op::Create(claim)) = (kind, &mut op) {
            claim.slot("metadata").set("finalizers", json!(["kubernetes.io/pvc-protection"]));
        }
        let outcome = self.server.serve(kind, &key, &op, Timestamp(0));
        self.server.fresh.clear();
        outcome
    }

    /// `is_late` says that its sender has given up on it.
    pub fn serve(&mut self, request: &Request, is_late: bool) -> Outcome {
        let mut call = Call::from(request.clone());
        match (&request.verb, &mut call.op) {
            (Verb::Rehearse(body, _), _) => {
                return self.admit(call.kind, &call.key.name, body).map(|()| Default::default());
            }
            (_, Op::Create(body)) => self.admit(call.kind, &call.key.name, body)?,
            (_, Op::Delete(options)) if self.flaw == Some(Flaw::VersionsIgnored) => {
                drop(options.remove("preconditions"))
            }
            (_, Op::Patch(_, patch)) if self.flaw == Some(Flaw::VersionsIgnored) => {
                drop(patch.slot("metadata").remove("resourceVersion"))
            }
            _ => {}
        }
        let was_ready = self.server.get(call.kind, &call.key).is_some_and(|it| holds(it, "Ready"));
        // An eviction cannot be recalled, so it may outlast its move.
        let is_stopping =
            |pod: &Value| self.records().any(|it| it.stage.stops_workload() && it.is_used_by(pod));
        let is_excused =
            is_late && self.server.get(call.kind, &call.key).is_some_and(|pod| !is_stopping(pod));
        let outcome = self.apply(call);
        let serving = self
            .server
            .values(Kind::Pod)
            .filter(|pod| name_of(pod).starts_with("db-") && holds(pod, "Ready") && !is_terminating(pod));
        if matches!(request.verb, Verb::Evict(_))
            && outcome.is_ok()
            && was_ready
            && !is_excused
            && serving.count() + 1 < self.members
        {
            self.fail(
                Promise::NoUnwarrantedDelete,
                format!("{} was evicted while another member was down", request.key),
            );
        }
        outcome
    }

    fn edit(&mut self, kind: Kind, object: &Value, patch: Value) {
        let mut edited = object.clone();
        json_patch::merge(&mut edited, &patch);
        if edited != *object {
            self.server.commit(kind, &Meta::read(object).key, edited, false);
        }
    }

    fn remove(&mut self, kind: Kind, object: &Value) {
        self.server.commit(kind, &Meta::read(object).key, object.clone(), true);
    }

    /// Each part does its work only now and then, so they run in every order.
    pub fn tick(&mut self, random: &mut Rng, is_stormy: bool) {
        for node in &PLACES[1..] {
            match (is_stormy, random.u8(..80)) {
                (true, 0) => drop(self.cut.insert(node)),
                (false, _) | (_, 1..=5) => drop(self.cut.remove(node)),
                _ => {}
            }
        }
        if random.bool() {
            let is_bound = |policy: &&Value| {
                self.server.get(Kind::AdmissionBinding, &Key::global(name_of(policy))).is_some()
            };
            let read = |policy: &Value| {
                (name_of(policy).into(), policy["spec"]["validations"][0]["expression"].text().into())
            };
            self.fences = self.server.values(Kind::AdmissionPolicy).filter(is_bound).map(read).collect();
        }
        if random.bool() {
            self.keep_members(self.leaks && is_stormy && random.u8(..8) == 0);
        }
        for kind in [Kind::Volume, Kind::Claim, Kind::Pod, Kind::Secret, Kind::Service, Kind::NetworkPolicy] {
            for (key, _) in self.server.copied(kind).into_iter().filter(|_| random.bool()).collect::<Vec<_>>()
            {
                let Some(object) = self.server.get(kind, &key).cloned() else { continue };
                let owner = &object["metadata"]["ownerReferences"][0];
                match kind {
                    _ if owner["kind"] == "ConfigMap"
                        && !is_terminating(&object)
                        && !self.server.values(Kind::ConfigMap).any(|it| owner["uid"] == uid(it)) =>
                    {
                        drop(self.server.serve(kind, &key, &Op::Delete(Value::Null), Timestamp(0)));
                    }
                    Kind::Volume => self.tend_volume(&object),
                    Kind::Claim => self.tend_claim(&object),
                    Kind::Pod => self.tend_pod(&object, random, is_stormy),
                    _ => {}
                }
            }
        }
        self.server.fresh.clear();
        self.server.compact();
        self.check();
    }

    fn check(&mut self) {
        for (claim, writes) in self.acknowledged.clone() {
            let is_its = |volume: &&Value| {
                annotation(volume, "of") == claim && self.data.get(name_of(volume)) == Some(&writes)
            };
            if !self.server.values(Kind::Volume).any(|volume| is_its(&volume)) {
                self.fail(Promise::OneWritableCopy, format!("no volume has the data of {claim}"));
            }
        }
    }

    fn keep_members(&mut self, leaks: bool) {
        let (owner, is_porous) = (
            self.server.values(Kind::StatefulSet).map(uid).collect::<String>(),
            self.flaw == Some(Flaw::Porous),
        );
        for ordinal in 0..self.members {
            let (name, mut volumes) = (format!("db-{ordinal}"), Vec::new());
            if self.server.get(Kind::Pod, &key(&name)).is_some_and(|pod| !pod["spec"]["nodeName"].is_null()) {
                continue;
            }
            for template in self.templates {
                let (claim, body) =
                    (format!("{template}-{name}"), json!({"spec": {"storageClassName": PLACES[0]}}));
                if is_porous || self.admit(Kind::Claim, &claim, &body).is_ok() {
                    self.create(Kind::Claim, &key(&claim), body);
                }
                volumes.push(json!({"name": template, "persistentVolumeClaim": {"claimName": claim}}));
            }
            let owner = json!({"kind": "StatefulSet", "name": "db", "uid": owner, "controller": true});
            let pod = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"volumes": volumes}});
            if leaks || is_porous || self.admit(Kind::Pod, &name, &pod).is_ok() {
                self.create(Kind::Pod, &key(&name), pod);
            }
        }
    }

    fn tend_volume(&mut self, volume: &Value) {
        let holder = &volume["spec"]["claimRef"];
        let phase = match self.server.get(Kind::Claim, &key(holder["name"].text())) {
            _ if holder["uid"].is_null() => "Available",
            Some(claim) if holder["uid"] == uid(claim) => "Bound",
            _ => "Released",
        };
        let is_deleted = volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
            || self.flaw == Some(Flaw::RetainIgnored);
        match phase == "Released" && volume["status"]["phase"] == phase && is_deleted {
            true => self.remove(Kind::Volume, volume),
            false => self.edit(Kind::Volume, volume, json!({"status": {"phase": phase}})),
        }
    }

    fn tend_claim(&mut self, claim: &Value) {
        let name = name_of(claim);
        if is_terminating(claim) {
            let is_used = self
                .server
                .values(Kind::Pod)
                .any(|pod| claims_of(pod).contains(&name) && !pod["spec"]["nodeName"].is_null());
            return if is_used {
            } else {
                self.remove(Kind::Claim, claim)
            };
        }
        let own =
            claim["spec"]["volumeName"].as_str().map_or_else(|| format!("pvc-{}", uid(claim)), Into::into);
        if claim["spec"]["volumeName"].is_null() {
            let place = claim["spec"]["storageClassName"].text();
            let of = Some(annotation(claim, marks::REPLACES)).filter(|it| !it.is_empty()).unwrap_or(name);
            let driver = (place != PLACES[0]).then_some(marks::PROVISIONER);
            let holder = json!({"namespace": NAMESPACE, "name": name, "uid": uid(claim)});
            let spec = json!({"storageClassName": place, "csi": {"driver": driver}, "claimRef": holder, "persistentVolumeReclaimPolicy": "Delete"});
            let metadata = json!({"labels": {marks::NODE: place}, "annotations": {"of": of}});
            self.create(Kind::Volume, &Key::global(&*own), json!({"metadata": metadata, "spec": spec}));
            self.data.insert(own.clone(), 0);
        }
        let Some(volume) = self.server.get(Kind::Volume, &Key::global(&*own)).cloned() else { return };
        let holder = &volume["spec"]["claimRef"];
        if holder["name"] == name && (holder["uid"].is_null() || holder["uid"] == uid(claim)) {
            self.edit(Kind::Volume, &volume, json!({"spec": {"claimRef": {"uid": uid(claim)}}}));
            self.edit(Kind::Claim, claim, json!({"spec": {"volumeName": own}, "status": {"phase": "Bound"}}));
        }
    }

    fn start(&mut self, pod: &Value) -> Option<()> {
        let bound = |name| {
            let claim = self
                .server
                .get(Kind::Claim, &key(name))
                .filter(|it| it["status"]["phase"] == "Bound" && !is_terminating(it))?;
            self.server.get(Kind::Volume, &Key::global(claim["spec"]["volumeName"].text())).cloned()
        };
        let volumes: Vec<_> = claims_of(pod).into_iter().map(bound).collect::<Option<_>>()?;
        let place = Some(place_of(volumes.first()?))
            .filter(|place| volumes.iter().all(|it| place_of(it) == *place) && !self.cut.contains(place))?;
        self.mounted.insert(uid(pod).into(), volumes.iter().map(|it| name_of(it).into()).collect());
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        self.edit(Kind::Pod, pod, json!({"spec": {"nodeName": place}, "status": status}));
        Some(())
    }

    fn tend_pod(&mut self, pod: &Value, random: &mut Rng, is_stormy: bool) {
        let is_cut = self.cut.contains(pod["spec"]["nodeName"].text());
        let volumes = self.mounted.get(uid(pod)).cloned().unwrap_or_default();
        let end = |code: u8| {
            let container = json!({"state": {"terminated": {"exitCode": code}}});
            json!({"status": {"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [container], "conditions": null}})
        };
        match (pod["status"]["phase"].text(), label(pod, "app.kubernetes.io/component")) {
            _ if is_terminating(pod) && !is_cut && random.bool() => self.remove(Kind::Pod, pod),
            ("Pending", _) if !is_terminating(pod) => drop(self.start(pod)),
            ("Running", "") => {
                for (claim, volume) in claims_of(pod).into_iter().zip(volumes) {
                    let (held, told) = (
                        self.data.entry(volume.clone()).or_default(),
                        self.acknowledged.entry(claim.into()).or_default(),
                    );
                    let is_whole = held == told;
                    (*held, *told) = (held.wrapping_add(1), *told + 1);
                    if !is_whole {
                        self.fail(
                            Promise::OneWritableCopy,
                            format!("{} writes to {volume}, which lacks acknowledged writes", name_of(pod)),
                        );
                    }
                }
            }
            // A kill, or a full disk.
            ("Running", _) if is_stormy && !is_cut && random.u8(..25) == 0 => {
                self.edit(Kind::Pod, pod, end([137, 1][random.usize(..2)]))
            }
            ("Running", "copy") if !is_cut => {
                let serves = |it: &&Value| {
                    label(it, marks::MOVE) == label(pod, marks::MOVE)
                        && name_of(it).ends_with("source")
                        && holds(it, "Ready")
                        && !self.cut.contains(it["spec"]["nodeName"].text())
                };
                let Some(sources) =
                    self.server.values(Kind::Pod).find(serves).and_then(|it| self.mounted.get(uid(it)))
                else {
                    return;
                };
                let now: Vec<u64> = sources.iter().map(|source| self.data[source]).collect();
                let read = self.read.insert(uid(pod).into(), now.clone());
                for (index, target) in volumes.into_iter().enumerate() {
                    // It writes nothing where the two are alike.
                    let begun = if self.data[&target] == now[index] { now[index] } else { TORN };
                    self.data.insert(target, read.as_ref().map_or(begun, |read| read[index]));
                }
                read.inspect(|_| self.edit(Kind::Pod, pod, end(0)));
            }
            _ => {}
        }
    }
}
