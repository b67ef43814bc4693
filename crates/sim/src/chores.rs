//! What Kubernetes does by itself: the remote's kubelet, and home's node and volume controllers.

use std::time::Duration;

use holdfast_core::api::{Json, Key, Kind, Side, marks};
use serde_json::{Value, json};

use crate::names::NODE;
use crate::objects::{
    gates_are_open, has_mark, has_status, is_final, is_gated, is_ours, is_terminating, uid,
};
use crate::promises::Promise;
use crate::stage::Stage;

/// The remote node whose kubelet does nothing.
pub const DEAD_NODE: &str = "dead";
/// Shorter than Kubernetes' own, so that short outages exceed them.
pub const NODE_GRACE: Duration = Duration::from_secs(10);
pub const EVICTION_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Chore {
    Start(Key),
    /// A readiness gate has changed.
    Reconcile(Key),
    Stop(Key),
    Remove(Key),
    /// A home claim, and its volume.
    Bind(Key, Key),
    Release(Key),
    /// A remote claim.
    Provision(Key),
    Machine(std::sync::Arc<str>),
}

/// What the remote's scheduler and kubelet, and home's volume controller, could do now.
pub fn due(stage: &Stage) -> Vec<Chore> {
    let volumes = stage.home.all(Kind::Volume).filter_map(|(key, volume)| {
        let holder = &volume["spec"]["claimRef"];
        let at = Key::new(holder["namespace"].text(), holder["name"].text());
        match stage.home.get(Kind::Claim, &at).filter(|claim| holder["uid"] == uid(claim)) {
            Some(claim) => (claim["spec"]["volumeName"].is_null()
                && volume["spec"]["capacity"] == claim["spec"]["resources"]["requests"])
                .then(|| Chore::Bind(at, key.clone())),
            None => volume["status"].is_null().then(|| Chore::Release(key.clone())),
        }
    });
    if stage.config.machines.is_some() {
        return stage.cloud.due().cloned().map(Chore::Machine).chain(volumes).collect();
    }
    let alive = stage
        .remote
        .all(Kind::Pod)
        .filter(|(_, pod)| pod["spec"]["nodeName"] != DEAD_NODE && is_ours(&stage.config, pod));
    alive
        .filter_map(|(key, pod)| match (is_terminating(pod), is_final(pod)) {
            (true, true) => Some(Chore::Remove(key.clone())),
            (true, false) => Some(Chore::Stop(key.clone())),
            _ if pod["status"]["phase"] == "Running" => (has_status(pod, "Ready", "True")
                != gates_are_open(pod))
            .then(|| Chore::Reconcile(key.clone())),
            _ => (pod["status"]["phase"] == "Pending" && !is_gated(pod)).then(|| Chore::Start(key.clone())),
        })
        .chain(volumes)
        .chain(
            (stage.remote.all(Kind::Claim).filter(|(_, claim)| claim["status"].is_null()))
                .map(|(key, _)| Chore::Provision(key.clone())),
        )
        .collect()
}

/// Does all that is due now, and not what follows from that.
pub fn perform_due(stage: &mut Stage) {
    due(stage).iter().for_each(|chore| perform(stage, chore));
}

pub fn perform(stage: &mut Stage, chore: &Chore) {
    let line = match chore {
        _ if stage.trace.is_none() => String::new(),
        Chore::Start(key) => format!("the kubelet starts {key}"),
        Chore::Reconcile(key) => format!("the kubelet follows the gates of {key}"),
        Chore::Stop(key) => format!("the kubelet stops {key}"),
        Chore::Remove(key) => format!("the kubelet removes {key}"),
        Chore::Bind(_, key) => format!("home binds {key}"),
        Chore::Release(key) => format!("home releases {key}"),
        Chore::Provision(key) => format!("the remote provisions {key}"),
        Chore::Machine(id) => {
            let instance = &stage.cloud.instances[id];
            format!("{id} moves on from {:?}, {:?}", instance.machine.state, instance.host.container)
        }
    };
    stage.note(|| line);
    match chore {
        Chore::Machine(id) => crate::stage::driver::advance(stage, id),
        Chore::Start(key) | Chore::Reconcile(key) => stage.edit(Side::Remote, Kind::Pod, key, |pod| {
            pod.slot("spec").set("nodeName", "worker");
            let status = status(pod, "Running", &json!({"running": {}}));
            pod.set("status", status);
        }),
        // Many programs exit 0 when told to stop.
        Chore::Stop(key) => end(stage, key, 0, None),
        Chore::Remove(key) => stage.delete(Side::Remote, Kind::Pod, key, Some(0)),
        Chore::Bind(claim, volume) => stage.edit(Side::Home, Kind::Claim, claim, |claim| {
            claim.slot("spec").set("volumeName", &*volume.name)
        }),
        Chore::Provision(key) => stage.edit(Side::Remote, Kind::Claim, key, |claim| {
            claim.set("status", json!({"phase": "Bound", "capacity": claim["spec"]["resources"]["requests"]}))
        }),
        Chore::Release(key) => {
            stage.edit(Side::Home, Kind::Volume, key, |volume| volume.slot("status").set("phase", "Released"))
        }
    }
}

pub fn end(stage: &mut Stage, key: &Key, exit_code: u8, reason: Option<&str>) {
    stage.edit(Side::Remote, Kind::Pod, key, |pod| {
        let phase = if exit_code == 0 { "Succeeded" } else { "Failed" };
        let mut status = status(pod, phase, &json!({"terminated": {"exitCode": exit_code}}));
        status.set("reason", reason);
        pod.set("status", status);
    });
}

fn status(pod: &Value, phase: &str, state: &Value) -> Value {
    let runs = phase == "Running";
    let containers = pod["spec"]["containers"].items().iter().map(|container| {
        // A container that is never restarted does its work at once.
        let state = if container["restartPolicy"] == "Never" {
            &json!({"terminated": {"exitCode": 0}})
        } else {
            state
        };
        json!({"name": container["name"], "containerID": uid(pod), "ready": runs, "state": state})
    });
    let conditions = &pod["status"]["conditions"];
    let mut status =
        json!({"phase": phase, "conditions": conditions, "containerStatuses": containers.collect::<Value>()});
    let gated = runs && !gates_are_open(pod);
    set_condition(&mut status, "Ready", runs && !gated, gated.then_some("ReadinessGatesNotReady"));
    set_condition(&mut status, "ContainersReady", runs, None);
    status
}

pub fn set_condition(status: &mut Value, kind: &str, holds: bool, reason: Option<&str>) {
    let mut condition = json!({"type": kind, "status": if holds { "True" } else { "False" }});
    condition.set("reason", reason);
    status.retain("conditions", |other| other["type"] != kind);
    status.append("conditions", [condition]);
}

/// What home does about a node whose Lease has not been renewed for `silence`.
pub fn node_controller(stage: &mut Stage, silence: Duration) {
    if silence < NODE_GRACE {
        return;
    }
    let clear_ready = |value: &'static str| {
        move |object: &mut Value| {
            let conditions = object.slot("status").items_mut("conditions");
            conditions
                .iter_mut()
                .filter(|c| c["type"] == "Ready" && c["status"] == "True")
                .for_each(|c| c.set("status", value));
        }
    };
    stage.edit(Side::Home, Kind::Node, &Key::global(NODE), clear_ready("Unknown"));
    for (key, pod) in stage.home.copied(Kind::Pod) {
        stage.edit(Side::Home, Kind::Pod, &key, clear_ready("False"));
        let expires =
            !pod["spec"]["tolerations"].item("key", "node.kubernetes.io/unreachable")["tolerationSeconds"]
                .is_null();
        if expires && silence > NODE_GRACE + EVICTION_DELAY && !is_terminating(&pod) {
            if has_mark(&pod, marks::RECORD) {
                let what = format!("Kubernetes evicted {key} because the agent was away");
                stage.truth.broken(Promise::NoUnwarrantedDelete, what);
            }
            stage.note(|| format!("the node controller evicts {key}"));
            stage.delete(Side::Home, Kind::Pod, &key, None);
        }
    }
}
