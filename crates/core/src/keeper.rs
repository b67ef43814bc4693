//! The keeper: makes lost `Always` twins again when no agent does.
//!
//! It stores each twin as a PodTemplate, so that it survives its own restart. A revival starts in
//! two steps, created behind a gate and ungated only if the template is then still unreleased, so
//! that an agent who released the template and then found no twin has the last word.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{
    Action, Core, Input, Instant, Json, Key, Kind, Level, Output, Patch, Query, Request, Side, Start, marks,
    merge_diff,
};
use crate::engine::{Cache, Changes, Engine, Flow, Group, Halt, Reach, Transition, Turn, Update, Watcher};
use crate::model::{Gate, RemoteNamespace, Template, Twin};
use crate::naming::free_twin_name;
use crate::proof::Proof;
use crate::translate::readiness;
use crate::{engine, translate};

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
    remote: Watcher,
    engine: Engine<Ward>,
    twins: Cache<Twin>,
    templates: Cache<Template>,
    /// For a confined keeper, the namespaces that it may look into.
    places: Cache<RemoteNamespace>,
    changes: Changes,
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
        let mut remote = Watcher::new(Side::Remote, None)
            .within(within)
            .watching_ours(confined, Kind::Pod, twins.clone(), Start::List)
            .watching_ours(confined, Kind::PodTemplate, twins, Start::List);
        if confined {
            remote = remote.watching(Kind::Namespace, "", owned.metadata(), Start::List);
        }
        let (reach, (places, changes)) = (Reach::confined_if(confined), Default::default());
        let (twins, templates) =
            (Cache::<Twin>::grouped(reach, |twin| vec![Group::of(&twin.template())]), Cache::new(reach));
        Self { remote, engine: Engine::default(), twins, templates, places, changes, stopping: false }
    }

    /// Whether it has seen all the twins that it is to keep.
    pub fn is_ready(&self) -> bool {
        self.twins.loaded().and(self.templates.loaded()).is_ok()
    }

    fn file(&mut self, kind: Kind, update: Update) {
        let changes = &mut self.changes;
        match kind {
            Kind::Pod => {
                let changed = self.twins.take(update, changes, |pod| Twin::read(pod));
                self.engine.follow(&changed, |twin| Some(Ward(twin.template())));
            }
            Kind::PodTemplate => {
                let changed = self.templates.take(update, changes, |template| Template::read(template));
                self.engine.follow(&changed, |template| Some(Ward(template.meta.key.clone())));
            }
            _ => {
                let changed = self.places.take(update, changes, |place| Some(RemoteNamespace::read(place)));
                self.remote.follow_all(&self.places, update, &changed, |_| true);
            }
        }
    }

    fn settle(&mut self, now: Instant, transition: Option<Transition>) {
        if transition.is_some() {
            self.engine.abandon(None);
        }
        self.engine.set_running(self.remote.link.is_up() && !self.stopping);
        while let Some(notice) = self.remote.notices.pop_front() {
            self.file(notice.kind, notice.update());
        }
        self.engine.take(now, &mut self.changes);
    }

    fn decide(&self, turn: &mut Turn, key: &Key) -> Flow {
        self.twins.loaded_in(&key.namespace)?;
        let twins: Vec<&Twin> = self.twins.group(Group::of(key)).map(|twin| &**twin).collect();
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
        let keeps_all = twins.iter().all(|twin| kept(twin));
        if keeps_all && let Some(proof) = Proof::spent(turn, template) {
            return turn.write(proof.delete(None), None);
        }
        let is_namesake = |twin: &Arc<Twin>| twin.owner == template.owner && *twin.pod_uid != *key.name;
        match viable {
            _ if template.released => Ok(()),
            _ if !keeps_all => turn.write(annotate(template, marks::RELEASED), None),
            // An agent has given the name to another pod, so this one is no longer at home.
            None if self.twins.in_namespace(&key.namespace).any(is_namesake) => {
                turn.write(annotate(template, marks::RELEASED), None)
            }
            None if template.armed => revive(turn, template, &twins),
            None => Ok(()),
            Some(twin) if !template.armed => {
                read(turn, twin).and_then(|_| turn.write(annotate(template, marks::ARMED), None))
            }
            Some(twin @ Twin { gates: Some(gates), .. })
                if gates.unpack().item("name", marks::RESERVED).is_null() =>
            {
                let now = turn.read(Request::get(Side::Remote, Kind::PodTemplate, key))?;
                let now = now.as_deref().and_then(Template::read);
                now.filter(|now| now.armed && !now.released).ok_or(Halt::Wait)?;
                let ungate = translate::ungate(&gates.unpack());
                turn.write(Request::patch(Side::Remote, Kind::Pod, &twin.meta, Patch::Merge, ungate), None)
            }
            // Home cannot be asked, so it serves as the lost twin did.
            Some(twin @ Twin { readiness: Some(Gate { open: None, was_open: true }), .. }) => {
                readiness::follow(twin, true, twin.pod_created).map_or(Ok(()), |open| turn.write(open, None))
            }
            Some(twin) if is_outdated(template, twin) => {
                let wanted = template_of(&*read(turn, twin)?);
                let pod = merge_diff(&template.pod.unpack(), &wanted["template"]).ok_or(Halt::Wait)?;
                let (of, patch) = (&template.meta, json!({"template": pod}));
                turn.write(Request::patch(Side::Remote, Kind::PodTemplate, of, Patch::Merge, patch), None)
            }
            Some(_) => Ok(()),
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
    let lasting =
        |key: &str| key != marks::VERDICT && !NETWORK_STATE.iter().any(|prefix| key.starts_with(prefix));
    let owner = |key: &str| [marks::FORMAT, marks::HOME_NAMESPACE, marks::HOME_NAME].contains(&key);
    let mut annotations = metadata["annotations"].only(lasting);
    let open = Gate::read(twin).is_some_and(|gate| gate.open.unwrap_or(gate.was_open));
    annotations.set(marks::WAS_READY, open.then_some("true"));
    json!({
        "metadata": {"labels": metadata["labels"].only(marks::is_ours), "annotations": metadata["annotations"].only(owner)},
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
    let stopping = leftovers.iter().filter(|twin| !twin.phase.is_final() && !twin.is_stuck(turn)).count();
    if stopping > 0 || !turn.held_for(&template.meta.uid, AGENTS_CHANCE) {
        return Err(Halt::Wait);
    }
    let (key, pod_name) = (&template.meta.key, &template.owner.home.name);
    let of_pod = Query::default().label(marks::POD_UID, &key.name);
    let list = turn.fetch(Request::list(Side::Remote, Kind::Pod, &key.namespace, of_pod))?;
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
        let mut transition = None;
        match input {
            Input::Reply { id, outcome, .. } => {
                if let Some((_, heard)) = self.remote.probe_reply(now, id, &outcome, &mut self.engine.wire) {
                    transition = heard;
                } else if let Some(answered) = self.engine.reply(now, id, &outcome)
                    && let Some(update) = self.remote.learn(id, &answered, &outcome)
                {
                    if answered.action == Action::Create && answered.kind == Kind::Pod {
                        let twin = Key::new(answered.namespace, answered.name);
                        self.engine.wire.log(Level::Info, format!("made twin {twin} again"));
                    }
                    self.file(answered.kind, update);
                }
            }
            Input::Watch { id, event } => {
                if let Some((kind, namespace)) =
                    self.remote.watch_event(now, id, &event, &mut self.engine.wire)
                    && let Some(update) = Update::of(&event, &namespace)
                {
                    self.file(kind, update);
                }
            }
            Input::Stop => self.stopping = true,
        }
        self.settle(now, transition);
    }

    fn poll(&mut self, now: Instant) -> Vec<Output> {
        let transition = self.remote.poll(now, &mut self.engine.wire);
        self.settle(now, transition);
        while let Some((ward, mut turn)) = self.engine.next(now) {
            let flow = self.decide(&mut turn, &ward.0);
            self.engine.finish(ward, turn, flow, Vec::new());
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
