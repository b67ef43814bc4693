//! The keeper: makes lost `Always` twins again when no agent does.
//!
//! It stores each twin as a PodTemplate, so that it survives its own restart. A revival starts in
//! two steps, created behind a gate and ungated only if the template is then still unreleased, so
//! that an agent who released the template and then found no twin has the last word.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Kind, Patch, Query, Request, Side};
use crate::cache::{Cache, Change, Report, Via};
use crate::engine::{self, Cluster, Engine, Flow, Halt, Turn, Urgency};
use crate::io::{Core, Input, Level, Output, Start};
use crate::json::{Json, merge_diff};
use crate::lifecycle::is_stuck;
use crate::link::News;
use crate::object::{Key, Meta, RemoteNamespace, Template, Twin};
use crate::placement::free_twin_name;
use crate::proof::Proof;
use crate::time::Instant;
use crate::translate::readiness::{self, Gate};
use crate::world::paired;
use crate::{marks, translate};

/// An agent that can reach both clusters remakes a twin well within this time.
const AGENTS_CHANCE: Duration = Duration::from_secs(10);

/// The remote sets these on a pod, and refuses or misreads them on a new one.
const SET_BY_REMOTE: [&str; 6] =
    ["nodeName", "ephemeralContainers", "priority", "preemptionPolicy", "overhead", "schedulingGates"];
const NETWORK_STATE: [&str; 3] =
    ["cni.projectcalico.org/", "k8s.ovn.org/", "k8s.v1.cni.cncf.io/network-status"];

/// A home pod, by the key of its template.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Ward(Key);

impl engine::Subject for Ward {
    fn share(&self) -> Option<&Arc<str>> {
        Some(&self.0.namespace)
    }
}

#[derive(Clone, Hash)]
pub struct Keeper {
    remote: Cluster,
    engine: Engine<Ward>,
    twins: Cache<Twin>,
    templates: Cache<Template>,
    /// For a confined keeper, the namespaces that it may look into.
    places: Cache<RemoteNamespace>,
    /// A template's key, and a twin of that pod.
    by_ward: BTreeSet<(Key, Key)>,
    stopping: bool,
}

impl Keeper {
    /// Looks after the twins of one virtual node, or of all. With a home's ID, it is confined to the
    /// namespaces of that home's node. Unless `within` is empty, it looks only into that one.
    pub fn new(node: Option<&str>, home_id: Option<&str>, within: &str) -> Self {
        let owner = [(marks::NODE, node), (marks::HOME, home_id)];
        let owned = owner.iter().fold(Query::default(), |query, (key, value)| {
            value.map_or(query.clone(), |value| query.label(key, &value.into()))
        });
        let (confined, twins) =
            (home_id.is_some() && within.is_empty(), owned.clone().with_label(marks::POD_UID));
        let mut remote = Cluster::new(Side::Remote, None)
            .within(within)
            .watching_ours(confined, Kind::Pod, twins.clone(), Start::List)
            .watching_ours(confined, Kind::PodTemplate, twins, Start::List);
        if confined {
            remote = remote.watching(Kind::Namespace, "", owned.metadata(), Start::List);
        }
        let (twins, templates, (places, by_ward)) =
            (Cache::new(confined), Cache::new(confined), Default::default());
        Self { remote, engine: Engine::new(), twins, templates, places, by_ward, stopping: false }
    }

    /// Whether it has seen all the twins that it is to keep.
    pub fn is_ready(&self) -> bool {
        self.twins.loaded().and(self.templates.loaded()).is_ok()
    }

    fn decide(&self, turn: &mut Turn, key: &Key) -> Flow {
        self.twins.loaded_in(&key.namespace)?;
        let twins: Vec<&Twin> = paired(&self.by_ward, key)
            .filter_map(|key| self.twins.last_known(key))
            .map(|twin| &**twin)
            .collect();
        let kept = |twin: &Twin| twin.keepable && !twin.released;
        let viable = twins.iter().find(|twin| twin.is_viable());
        let template = self.templates.get(key).known()?;
        turn.based_on(&(template.map(|template| &template.meta), viable.map(|twin| &twin.meta.uid)));
        let annotate = |template: &Template, mark| {
            Request::annotate(Side::Remote, Kind::PodTemplate, &template.meta, mark, "true")
        };
        // The twin as it is now, if it is still one to keep.
        let read = |turn: &mut Turn, twin: &Twin| {
            let object = turn.read(Request::get(Side::Remote, Kind::Pod, &twin.meta.key))?;
            let same = |now: Twin| {
                now.meta.uid == twin.meta.uid && now.pod_uid == twin.pod_uid && now.is_viable() && kept(&now)
            };
            object.filter(|object| Twin::read(object).is_some_and(same)).ok_or(Halt::Wait)
        };

        let Some(template) = template else {
            let Some(twin) = viable.filter(|twin| kept(twin) && twin.gates.is_none()) else { return Ok(()) };
            let body = template_of(&*read(turn, twin)?);
            return turn.write(Request::create(Side::Remote, Kind::PodTemplate, key, body), None);
        };
        if let Some(proof) =
            twins.iter().all(|twin| kept(twin)).then(|| Proof::spent(turn, template)).flatten()
        {
            return turn.write(proof.delete(None), None);
        }
        match viable {
            _ if template.released => Ok(()),
            _ if !twins.iter().all(|twin| kept(twin)) => {
                turn.write(annotate(template, marks::RELEASED), None)
            }
            // An agent has given the name to another pod, so this one is no longer at home.
            None if self
                .twins
                .in_namespace(&key.namespace)
                .any(|twin| twin.owner == template.owner && *twin.pod_uid != *key.name) =>
            {
                turn.write(annotate(template, marks::RELEASED), None)
            }
            None if template.armed => revive(turn, template, &twins),
            None => Ok(()),
            Some(twin) if !template.armed => {
                read(turn, twin).and_then(|_| turn.write(annotate(template, marks::ARMED), None))
            }
            Some(twin @ Twin { gates: Some(gates), .. }) => {
                let now = turn.read(Request::get(Side::Remote, Kind::PodTemplate, key))?;
                now.as_deref()
                    .and_then(Template::read)
                    .filter(|now| now.armed && !now.released)
                    .ok_or(Halt::Wait)?;
                let ungate = translate::ungate(&gates.unpack());
                turn.write(Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Merge, ungate), None)
            }
            // Home cannot be asked, so it serves as the lost twin did.
            Some(twin @ Twin { readiness: Some(Gate { open: None, was_open: true }), .. }) => {
                readiness::follow(twin, true, twin.pod_created).map_or(Ok(()), |open| turn.write(open, None))
            }
            Some(twin) if is_outdated(template, twin) => {
                let pod = merge_diff(&template.pod.unpack(), &template_of(&*read(turn, twin)?)["template"])
                    .ok_or(Halt::Wait)?;
                turn.write(
                    Request::patch(
                        Side::Remote,
                        Kind::PodTemplate,
                        &template.meta,
                        Patch::Merge,
                        json!({"template": pod}),
                    ),
                    None,
                )
            }
            Some(_) => Ok(()),
        }
    }

    fn file(&mut self, kind: Kind, report: Report) {
        match kind {
            Kind::Pod => {
                let changes = self.twins.take(report, |pod| Twin::read(pod));
                changes.iter().for_each(|change| self.twin_changed(change));
            }
            Kind::PodTemplate => {
                for change in self.templates.take(report, |template| Template::read(template)) {
                    change
                        .both()
                        .for_each(|one| self.engine.changed(Ward(one.meta.key.clone()), Urgency::Normal));
                }
            }
            _ => {
                let changes = self.places.take(report, |place| Some(RemoteNamespace::read(place)));
                for change in changes.iter().filter(|change| change.alters(|place| &place.meta.uid)) {
                    change
                        .both()
                        .take(1)
                        .for_each(|place| self.remote.follow(&place.meta.key.name, change.new.is_some()));
                }
                if matches!(report, Report::Doubt(_) | Report::Synced(..)) {
                    self.remote.enumerated(self.places.loaded().is_ok());
                }
            }
        }
        if let Report::Synced(namespace, _) = report {
            let wards = self.by_ward.iter().map(|(ward, _)| ward);
            let wards = wards.chain(self.templates.values().map(|template| &template.meta.key));
            let listed = wards.filter(|ward| namespace.is_empty() || ward.namespace == *namespace);
            listed.for_each(|ward| self.engine.wake(Ward(ward.clone()), Urgency::Normal));
        }
    }

    fn twin_changed(&mut self, change: &Change<Twin>) {
        for (twin, exists) in [(&change.old, false), (&change.new, true)] {
            let Some(twin) = twin else { continue };
            let entry = (twin.meta.key.sibling(twin.pod_uid.clone()), twin.meta.key.clone());
            self.engine.changed(Ward(entry.0.clone()), Urgency::Normal);
            if exists {
                self.by_ward.insert(entry)
            } else {
                self.by_ward.remove(&entry)
            };
        }
    }

    fn link_changed(&mut self, news: Option<News>) {
        if news.is_some() {
            self.engine.abandon(None);
        }
        self.engine.set_running(self.remote.link.is_up() && !self.stopping);
        while !self.remote.notices.is_empty() {
            std::mem::take(&mut self.remote.notices)
                .iter()
                .for_each(|notice| self.file(notice.kind, notice.report()));
        }
    }
}

fn is_outdated(template: &Template, twin: &Twin) -> bool {
    let was_open = || Gate::read(&template.pod.unpack()).is_some_and(|gate| gate.was_open);
    twin.synced != template.synced
        || twin.readiness.and_then(|gate| gate.open).is_some_and(|open| open != was_open())
}

fn template_of(twin: &Value) -> Value {
    let (metadata, mut spec) = (&twin["metadata"], twin["spec"].clone());
    SET_BY_REMOTE.iter().for_each(|field| drop(spec.remove(field)));
    translate::scheduling::drop_merged_keys(&mut spec);
    let pick = |map: &str, keep: &dyn Fn(&str) -> bool| -> Value {
        metadata[map]
            .entries()
            .filter(|(key, _)| keep(key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    let lasting =
        |key: &str| key != marks::VERDICT && !NETWORK_STATE.iter().any(|prefix| key.starts_with(prefix));
    let owner = |key: &str| [marks::FORMAT, marks::HOME_NAMESPACE, marks::HOME_NAME].contains(&key);
    let mut annotations = pick("annotations", &lasting);
    let open = Gate::read(twin).is_some_and(|gate| gate.open.unwrap_or(gate.was_open));
    annotations.set(marks::WAS_READY, open.then_some("true"));
    json!({
        "metadata": {"labels": pick("labels", &marks::is_ours), "annotations": pick("annotations", &owner)},
        "template": {
            "metadata": {
                "labels": metadata["labels"],
                "annotations": annotations,
                "ownerReferences": metadata["ownerReferences"],
            },
            "spec": spec,
        },
    })
}

/// `leftovers` are the pod's twins, all ended or terminating.
fn revive(turn: &mut Turn, template: &Template, leftovers: &[&Twin]) -> Flow {
    let stopping = leftovers.iter().filter(|twin| !twin.phase.is_final() && !is_stuck(turn, twin)).count();
    if stopping > 0 || !turn.held_for(&template.meta.uid, AGENTS_CHANCE) {
        return Err(Halt::Wait);
    }
    let (key, pod_name) = (&template.meta.key, &template.owner.home.name);
    let list = turn.fetch(Request::list(
        Side::Remote,
        Kind::Pod,
        &key.namespace,
        Query::default().label(marks::POD_UID, &key.name),
    ))?;
    let twins: Vec<Twin> = list["items"].items().iter().filter_map(Twin::read).collect();
    if twins.iter().any(|twin| twin.is_viable() || twin.released || twin.expired) {
        return turn.retry_soon();
    }
    let usual_taken = turn.collided(Kind::Pod);
    let usual = template.owner.remote_name(pod_name);
    let name = free_twin_name(&usual, |name| {
        (usual_taken && *name == *usual) || twins.iter().any(|twin| *twin.meta.key.name == *name)
    });
    let mut pod = template.pod.unpack();
    translate::gate(pod.slot("spec"));
    if name != *pod_name {
        translate::keep_hostname(pod.slot("spec"), pod_name);
    }
    turn.write(Request::create(Side::Remote, Kind::Pod, &key.sibling(name), pod), None)
}

impl Core for Keeper {
    fn handle(&mut self, now: Instant, input: Input) {
        let mut news = None;
        match input {
            Input::Reply { id, outcome, .. } => {
                if let Some((_, heard)) = self.remote.probe_reply(now, id, &outcome, &mut self.engine.wire) {
                    news = heard;
                } else if let Some(answered) = self.engine.reply(now, id, &outcome) {
                    if answered.cache_suspect {
                        self.remote.relist(answered.kind, &answered.namespace);
                    }
                    if let Some(object) = outcome.ok().filter(|_| self.remote.accepts(&answered, id)) {
                        if answered.created && answered.kind == Kind::Pod {
                            self.engine
                                .wire
                                .log(Level::Info, format!("made twin {} again", Meta::read(&object).key));
                        }
                        self.file(answered.kind, Report::Present(Via::Reply, &object));
                    }
                }
            }
            Input::Watch { id, event } => {
                if let Some((kind, namespace)) =
                    self.remote.watch_event(now, id, &event, &mut self.engine.wire)
                    && let Some(report) = Report::of(&event, &namespace)
                {
                    self.file(kind, report);
                }
            }
            Input::Stop => self.stopping = true,
        }
        self.link_changed(news);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        let news = self.remote.poll(now, &mut self.engine.wire);
        self.link_changed(news);
        while let Some((ward, mut turn)) = self.engine.next(now) {
            let flow = self.decide(&mut turn, &ward.0);
            self.engine.finish(ward, turn, flow);
        }
        std::mem::take(&mut self.engine.wire.outputs)
    }

    fn deadline(&self) -> Instant {
        self.engine.deadline().into_iter().fold(self.remote.deadline(), Instant::min)
    }

    fn stopped(&self) -> bool {
        self.stopping
    }
}
