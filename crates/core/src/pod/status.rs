//! A home pod's status. It is always merged into what home shows, so other writers' parts survive.

use serde_json::{Value, json};

use super::Routing;
use crate::api::{
    Json, Kind, Patch, Phase, Record, Request, Side, Timestamp, marks, merge_diff, set_condition, set_reason,
};
use crate::config::Config;
use crate::model::{HomePod, Twin};
use crate::spec::{EPHEMERAL, LISTS, containers, has_run};

/// Every supported version stores these. A field that home dropped would be written for ever.
const CONTAINER_FIELDS: [&str; 7] = ["name", "state", "ready", "started", "image", "imageID", "containerID"];

const SIZE_FIELDS: [&str; 2] = ["resources", "allocatedResources"];

/// The conditions that a kubelet owns.
const OWN_CONDITIONS: [&str; 5] =
    ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready", "PodScheduled"];
const RESIZE_CONDITIONS: [&str; 2] = ["PodResizePending", "PodResizeInProgress"];
const OBSERVED: &str = "observedGeneration";

const UNROUTABLE: (&str, &str) = (
    "NoRoute",
    "its address is on the remote and outside the agent's --remote-pod-cidr, so home shows none and its Services at home skip it",
);
pub const PARTIAL_NAMES: (&str, &str) = (
    "RemoteDNS",
    "Service names that the remote spells differently resolve only if they had a cluster IP when it started; see the agent's --remote-dns",
);

const GATES_NOT_READY: &str = "ReadinessGatesNotReady";
const STALE: (&str, &str) =
    ("StatusRefused", "home refuses the pod's latest status, so the rest of this one is old; see the Events");

pub const TWIN_LOST: &str = "TwinLost";

fn reason(object: &Value) -> (&str, &str) {
    (object["reason"].text(), object["message"].text())
}

/// The status that a home pod should have, built up from the one that it has.
#[derive(Clone)]
pub struct Status<'a> {
    pod: &'a HomePod,
    pub outline: Value,
    shown: Value,
    value: Value,
    /// Fields that an older home drops. Until home shows one, it goes only along with another change.
    newer: Value,
    now: Timestamp,
}

impl<'a> Status<'a> {
    pub fn of(pod: &'a HomePod, now: Timestamp) -> Self {
        let shown = pod.status.unpack();
        let (outline, newer) = (pod.outline.unpack(), Value::Null);
        let mut status = Self { pod, outline, value: shown.clone(), shown, newer, now };
        status.caveat(marks::STATUS_CURRENT, None);
        status
    }

    fn condition(&self, kind: &str) -> &Value {
        self.value["conditions"].item("type", kind)
    }

    pub fn set(&mut self, kind: &str, holds: bool, why: (&str, &str)) {
        set_condition(&mut self.value, kind, holds, why, self.now);
    }

    /// Sets a condition of ours to False for a reason, and with none removes it.
    pub fn caveat(&mut self, kind: &str, why: Option<(&str, &str)>) {
        match why {
            Some(why) => self.set(kind, false, why),
            None => self.value.retain("conditions", |condition| condition["type"] != kind),
        }
    }

    /// Sets `DisruptionTarget` for a loss that is to come. With none, takes back one that has any of these `reasons`.
    pub fn warn_of_disruption(&mut self, why: Option<(&str, &str)>, reasons: &[&str]) {
        match why {
            Some(why) => self.set("DisruptionTarget", true, why),
            None => self.value.retain("conditions", |it| {
                it["type"] != "DisruptionTarget" || !reasons.contains(&it["reason"].text())
            }),
        }
    }

    /// `kubectl get pods` shows a pod's reason in place of Running, and no condition.
    pub fn link_is_down(&mut self, why: (&str, &str)) {
        self.set(marks::POD_REACHABLE, false, why);
        if self.value["phase"] == "Running" && ["", why.0].contains(&self.value["reason"].text()) {
            self.explain(why);
        }
    }

    pub fn link_is_up(mut self) -> Self {
        self.caveat(marks::POD_REACHABLE, None);
        if self.value["reason"] == marks::UNREACHABLE_REASON {
            self.explain(("", ""));
        }
        self
    }

    /// Takes back what this node said of the pod before it had room.
    pub fn has_come_to(mut self, node: &str) -> Self {
        self.value.retain("conditions", |it| it["type"].text().strip_prefix(marks::ANSWER) != Some(node));
        self
    }

    /// Says why there is no twin.
    pub fn explain(&mut self, why: (&str, &str)) {
        set_reason(&mut self.value, why);
    }

    pub fn is_explained(&self) -> bool {
        !self.value["reason"].is_null()
    }

    /// Whether a kubelet has reported on the pod.
    pub fn is_taken_up(&self) -> bool {
        !self.value["startTime"].is_null()
    }

    /// Takes over what the twin reports, but never a final phase: that is [`Status::conclude`]'s.
    pub fn mirror(&mut self, twin: &Twin, record: Option<&Record>, config: &Config) {
        let remote = twin.status.unpack();
        if twin.phase == Phase::Running {
            self.value.set("phase", "Running");
        }
        if self.value["startTime"].is_null() && !remote["startTime"].is_null() {
            self.value.set("startTime", self.now.json());
        }
        for (specs, list) in LISTS {
            let merged: Vec<Value> = (self.outline[specs].items().iter().map(|spec| spec["name"].text()))
                .map(|name| {
                    let before = record.and_then(|record| record.restarts.get(name)).copied().unwrap_or(0);
                    let (shown, remote) =
                        (self.value[list].item("name", name), remote[list].item("name", name));
                    container(shown, remote, before, self.pod.generation > 0)
                })
                .filter(|status| !status.is_null())
                .collect();
            self.value.set(list, Some(merged).filter(|merged| !merged.is_empty()));
        }

        if !self.outline["resources"].is_null() {
            SIZE_FIELDS.into_iter().for_each(|field| self.newer.set(field, remote[field].clone()));
        }

        let condition = |kind| remote["conditions"].item("type", kind);
        for kind in ["PodReadyToStartContainers", "Initialized"] {
            if !condition(kind).is_null() {
                self.set(kind, condition(kind)["status"] == "True", reason(condition(kind)));
            }
        }
        for kind in RESIZE_CONDITIONS {
            match condition(kind) {
                Value::Null => self.caveat(kind, None),
                resize => self.set(kind, resize["status"] == "True", reason(resize)),
            }
        }
        // The twin's Ready also carries what its node controller thinks.
        let ready = condition("Ready");
        let only_gated = twin.readiness.is_some()
            && ready["reason"] == GATES_NOT_READY
            && condition("ContainersReady")["status"] == "True";
        let runs = (ready["status"] == "True" || only_gated) && twin.is_viable();
        self.set("ContainersReady", runs, if only_gated { ("", "") } else { reason(ready) });
        if runs && only_gated && self.closed_gate().is_none() {
            self.set("Ready", false, (GATES_NOT_READY, "a readiness gate of its twin is not True yet"));
        } else {
            self.derive_ready();
        }
        if !config.stand_in {
            self.locate(&remote, config);
        }
        let scheduled = condition("PodScheduled");
        let unplaced = scheduled["status"] == "False" && scheduled["reason"] != "SchedulingGated";
        // Home has no place for the status of a container that only the twin has.
        let added = remote["initContainerStatuses"].items().iter().find_map(|status| {
            let (name, waiting) = (&status["name"], &status["state"]["waiting"]);
            let (why, message) = (waiting["reason"].text(), waiting["message"].as_str()?);
            let is_added = self.outline["initContainers"].item("name", name.text()).is_null();
            is_added.then(|| format!("the twin's own init container {name} waits: {why}: {message}"))
        });
        self.explain(match &added {
            _ if unplaced => ("RemoteUnschedulable", scheduled["message"].text()),
            Some(why) => ("AwaitingDependency", why),
            None => reason(&remote),
        });
    }

    /// Says that the status reflects the pod's spec as it is now.
    pub fn observe(&mut self) {
        self.newer
            .set(OBSERVED, Some(self.pod.generation).filter(|it| *it > 0 && !self.pod.meta.terminating));
    }

    /// Whether [`Status::observe`] could change anything.
    pub fn is_behind(&self) -> bool {
        self.pod.generation > self.shown[OBSERVED].as_u64().unwrap_or(0)
    }

    /// Shows the pod's addresses, and how they differ from a local pod's.
    fn locate(&mut self, remote: &Value, config: &Config) {
        let node_ip = config.node_ip;
        self.value.set("hostIP", node_ip.to_string());
        self.value.set("hostIPs", json!([{"ip": node_ip}]));
        if config.network.relayed.is_some() {
            return;
        }
        // Any other address could be that of a pod at home.
        let routable =
            remote["podIPs"].items().iter().filter(|ip| config.network.routes.reach_twin(&ip["ip"]));
        self.value.remove("podIPs");
        self.value.append("podIPs", routable.cloned());
        self.value.set("podIP", self.value["podIPs"][0]["ip"].clone());
        self.caveat(
            marks::ROUTABLE,
            (!remote["podIP"].is_null() && self.value["podIP"].is_null()).then_some(UNROUTABLE),
        );
    }

    /// Shows how the pod stands where gateways and relays carry its traffic.
    pub fn connect(&mut self, Routing { address, fault, counts }: Routing) {
        self.value.set("podIP", json!(address));
        self.value.set("podIPs", address.map(|ip| json!([{"ip": ip}])));
        self.caveat(marks::ROUTABLE, fault);
        if let Some(why) = fault.filter(|_| counts && self.condition("ContainersReady")["status"] == "True") {
            // The mirror has just made it Ready, which was no transition.
            let shown = self.shown["conditions"].item("type", "Ready");
            let conditions = self.value.items_mut("conditions").iter_mut();
            conditions
                .filter(|it| it["type"] == "Ready" && !shown.is_null())
                .for_each(|it| it.clone_from(shown));
            self.set("Ready", false, why);
        }
    }

    /// Whether it gives the pod an address that home does not show yet.
    pub fn has_new_address(&self) -> bool {
        !self.value["podIP"].is_null() && self.value["podIP"] != self.shown["podIP"]
    }

    /// The first of home's readiness gates that is not open.
    pub fn closed_gate(&self) -> Option<&str> {
        let mut gates =
            self.outline["readinessGates"].items().iter().map(|gate| gate["conditionType"].text());
        gates.find(|gate| self.condition(gate)["status"] != "True")
    }

    /// Ready follows from the containers and the readiness gates, whoever has cleared it.
    pub fn derive_ready(&mut self) {
        let containers = self.condition("ContainersReady").clone();
        match self.closed_gate().map(|gate| format!("readiness gate {gate:?} is not True")) {
            _ if containers["status"] != "True" => self.set("Ready", false, reason(&containers)),
            Some(message) => self.set("Ready", false, (GATES_NOT_READY, &message)),
            None => self.set("Ready", true, ("", "")),
        }
    }

    /// Shows an ephemeral container that never reached the twin.
    pub fn set_ephemeral(&mut self, spec: &Value, state: Value) {
        let list = "ephemeralContainerStatuses";
        let status = json!({
            "name": spec["name"], "image": spec["image"].text(), "imageID": "", "ready": false, "restartCount": 0,
            "state": state, "lastState": {},
        });
        match self.value.items_mut(list).iter_mut().find(|shown| shown["name"] == spec["name"]) {
            Some(shown) => *shown = status,
            None => self.value.append(list, [status]),
        }
    }

    /// Whether it tells of a twin that is at work.
    pub fn shows_work(&self) -> bool {
        self.condition("ContainersReady")["status"] == "True"
            || containers(&self.value).any(|container| !container["state"]["running"].is_null())
    }

    /// Shows that the twin is gone and another will come, and counts that in `record`.
    pub fn lose(&mut self, record: &mut Record, message: &str) {
        (record.uid, record.losses) = (None, record.losses.saturating_add(1));
        for (specs, list) in LISTS {
            for status in self.value.items_mut(list) {
                if specs == EPHEMERAL {
                    if has_run(&status["state"]) {
                        stop(status, self.now);
                    }
                    continue;
                }
                // The status may have told of this loss before the record could.
                let waits =
                    matches!(status["state"]["waiting"]["reason"].text(), "CrashLoopBackOff" | TWIN_LOST);
                if has_run(&status["state"]) || (waits && has_run(&status["lastState"])) {
                    let restarts = status["restartCount"].as_u64().unwrap_or(0).saturating_add(1);
                    record.restarts.insert(status["name"].text().into(), restarts);
                }
                let had_run = has_run(&status["state"]);
                stop(status, self.now);
                let last = std::mem::replace(
                    status.slot("state"),
                    json!({"waiting": {"reason": TWIN_LOST, "message": message}}),
                );
                if had_run {
                    status.set("lastState", last);
                }
            }
        }
        self.value.remove("podIP");
        self.value.remove("podIPs");
        self.unready((TWIN_LOST, message));
    }

    /// Gives the pod its final phase.
    pub fn conclude(&mut self, phase: Phase) {
        let (phase, reason) =
            if phase == Phase::Succeeded { ("Succeeded", "PodCompleted") } else { ("Failed", "PodFailed") };
        self.value.set("phase", phase);
        let now = self.now;
        for (specs, list) in LISTS {
            // A kubelet leaves an init container ready once it has done its work.
            let is_done = |c: &Value| specs == "initContainers" && c["state"]["terminated"]["exitCode"] == 0;
            let all = self.value.items_mut(list).iter_mut();
            all.filter(|c| has_run(&c["state"]) && !is_done(c)).for_each(|c| stop(c, now));
        }
        self.unready((reason, ""));
    }

    /// Fails the pod for a reason that is not the workload's, which a Job's failure policy can tell.
    pub fn disrupt(&mut self, why: (&str, &str)) {
        self.conclude(Phase::Failed);
        self.explain(why);
        // kubectl shows a container's reason in place of the pod's.
        for container in self.value.items_mut("containerStatuses") {
            let states =
                container.slot("state").as_object_mut().into_iter().flat_map(|state| state.values_mut());
            states.for_each(|state| state.set("reason", why.0));
        }
        self.set("DisruptionTarget", true, why);
    }

    fn unready(&mut self, why: (&str, &str)) {
        self.set("ContainersReady", false, why);
        self.set("Ready", false, why);
    }

    /// The least that must be told of a status that home refuses: that the one shown is old, any end,
    /// and that the pod takes no traffic unless it still serves at the address that is shown.
    pub fn gist(&self) -> Self {
        let mut gist = Self { value: self.shown.clone(), newer: Value::Null, ..self.clone() };
        gist.caveat(marks::STATUS_CURRENT, Some(STALE));
        if self.condition("Ready")["status"] != "True" || self.value["podIP"] != self.shown["podIP"] {
            gist.unready(STALE);
        }
        if Phase::read(&self.value).is_final() {
            gist.value.set("phase", self.value["phase"].clone());
            let disruption = self.condition("DisruptionTarget");
            if disruption["status"] == "True" {
                gist.set("DisruptionTarget", true, reason(disruption));
            }
        }
        gist
    }

    fn whole(&self) -> Value {
        let mut whole = self.value.clone();
        self.newer.entries().for_each(|(field, value)| whole.set(field, value.clone()));
        for condition in whole.items_mut("conditions").iter_mut().filter(|_| !self.newer[OBSERVED].is_null())
        {
            if OWN_CONDITIONS.iter().chain(&RESIZE_CONDITIONS).any(|own| condition["type"] == *own) {
                condition.set(OBSERVED, self.newer[OBSERVED].clone());
            }
        }
        whole
    }

    /// The write that shows this status and stores `record` at one stroke, if either is new.
    pub fn request(&self, record: Option<&Record>) -> Option<Request> {
        let mut patch = Value::Null;
        let is_outdated =
            |(field, new): (&String, &Value)| self.shown.get(field).is_some_and(|old| old != new);
        if self.value != self.shown || self.newer.entries().any(is_outdated) {
            patch.set("status", merge_diff(&self.shown, &self.whole()));
        }
        if let Some(record) = record.filter(|record| self.pod.record() != Some(record)) {
            patch.slot("metadata").slot("annotations").set(marks::RECORD, record.annotation());
        }
        (!patch.is_null())
            .then(|| Request::patch(Side::Home, Kind::Pod, &self.pod.meta, Patch::Status, patch))
    }
}

/// One container's status. `before` is its restart count from earlier twins.
fn container(shown: &Value, remote: &Value, before: u64, resizable: bool) -> Value {
    if remote.is_null() {
        return shown.clone();
    }
    let mut merged = Value::Null;
    CONTAINER_FIELDS
        .iter()
        .chain(SIZE_FIELDS.iter().filter(|_| resizable))
        .for_each(|field| merged.set(field, remote[field].clone()));
    let count = |status: &Value| status["restartCount"].as_u64().unwrap_or(0);
    merged.set("restartCount", count(shown).max(before.saturating_add(count(remote))).min(i32::MAX as u64));
    let last = if has_run(&remote["lastState"]) || shown.is_null() { remote } else { shown };
    merged.set("lastState", last["lastState"].clone());
    merged
}

/// Ends a container whose end nobody saw, in the words that a kubelet uses.
fn stop(status: &mut Value, now: Timestamp) {
    if status["state"]["terminated"].is_null() {
        let terminated = json!({
            "exitCode": 137,
            "reason": "ContainerStatusUnknown",
            "startedAt": status["state"]["running"]["startedAt"],
            "finishedAt": now.json(),
        });
        status.set("state", json!({"terminated": terminated}));
    }
    status.set("ready", false);
    status.set("started", false);
}
