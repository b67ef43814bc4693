//! A workload as a kubelet would report it. The result is in the server's own form, so comparing it
//! with the stored status says whether a write is needed.

use std::net::Ipv4Addr;

use holdfast_fence::image::sha256;
use serde_json::{Value, json};

use super::now;
use super::workload::{Container, Exit, State, Workload};
use crate::api::{condition, items, text};

pub(super) fn render(pod: &Value, workload: &Workload, host_ip: Ipv4Addr) -> Value {
    let mut status = pod["status"].clone();
    let (phase, unready) = match &workload.state {
        State::Foreign => return status,
        State::Waiting => ("Pending", Some("ContainersNotReady")),
        State::Running { .. } => ("Running", None),
        State::Ended { exit, deadline_exceeded: false } if exit.code == 0 => {
            ("Succeeded", Some("PodCompleted"))
        }
        State::Ended { .. } => ("Failed", Some("PodFailed")),
    };
    status["phase"] = phase.into();
    if let State::Ended { deadline_exceeded: true, .. } = workload.state {
        status["reason"] = "DeadlineExceeded".into();
        status["message"] = "Pod was active on the node longer than the specified deadline".into();
    }
    status["startTime"] = workload.start_time.as_str().into();
    status["hostIP"] = json!(host_ip);
    status["hostIPs"] = json!([{"ip": host_ip}]);
    if let Some(ip) = workload.ip {
        status["podIP"] = json!(ip);
        status["podIPs"] = json!([{"ip": ip}]);
    }
    for (specs, statuses) in
        [("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")]
    {
        let mut specs: Vec<_> = items(&pod["spec"][specs]).iter().collect();
        let init = statuses == "initContainerStatuses";
        if !init {
            specs.sort_by_key(|spec| text(&spec["name"]));
        }
        if !specs.is_empty() {
            status[statuses] = specs.into_iter().map(|spec| container_status(spec, init, workload)).collect();
        }
    }

    let initialized = workload.ip.is_some() || items(&pod["spec"]["initContainers"]).is_empty();
    let gates = items(&pod["spec"]["readinessGates"]);
    let gated = gates.iter().any(|gate| condition(pod, text(&gate["conditionType"]))["status"] != "True");
    let mut conditions = items(&status["conditions"]).to_vec();
    let mut set = |kind, failure| set_condition(&mut conditions, kind, failure);
    set("PodReadyToStartContainers", unready.map(|_| ""));
    set("Initialized", (!initialized).then_some("ContainersNotInitialized"));
    set("Ready", unready.or(gated.then_some("ReadinessGatesNotReady")));
    set("ContainersReady", unready);
    set("PodScheduled", None);
    status["conditions"] = conditions.into();
    status
}

/// Sets one condition and leaves other writers' alone. `failure` is the reason why it is False.
fn set_condition(conditions: &mut Vec<Value>, kind: &str, failure: Option<&str>) {
    let holds = if failure.is_none() { "True" } else { "False" };
    let mut new = json!({"type": kind, "status": holds, "lastProbeTime": null, "lastTransitionTime": now()});
    if let Some(reason) = failure.filter(|reason| !reason.is_empty()) {
        new["reason"] = reason.into();
    }
    match conditions.iter_mut().find(|old| old["type"] == kind) {
        None => conditions.push(new),
        Some(old) => {
            if old["status"] == holds {
                new["lastTransitionTime"] = old["lastTransitionTime"].take();
            }
            *old = new;
        }
    }
}

fn container_status(spec: &Value, init: bool, workload: &Workload) -> Value {
    let mut status = json!({
        "name": spec["name"], "image": spec["image"], "imageID": "",
        "ready": false, "started": false, "restartCount": 0, "lastState": {},
    });
    let Some(container) = workload.containers.get(text(&spec["name"])) else {
        status["state"] = if workload.is_over() {
            json!({"terminated": {
                "exitCode": 137, "reason": "ContainerStatusUnknown", "startedAt": null, "finishedAt": null,
            }})
        } else {
            json!({"waiting": {"reason": "ContainerCreating"}})
        };
        return status;
    };
    status["containerID"] = container.id.as_str().into();
    status["image"] = container.image.as_str().into();
    status["imageID"] = format!("sha256:{}", sha256(container.image.as_bytes())).into();
    status["restartCount"] = container.restarts.into();
    if let Some((previous, exit)) = &container.previous {
        status["lastState"] = terminated(previous, exit);
    }
    if init && spec["restartPolicy"] != "Always" {
        status["state"] = terminated(container, &Exit { code: 0, at: container.started_at.clone() });
        status["ready"] = true.into();
    } else if let State::Ended { exit, .. } = &workload.state {
        status["state"] = terminated(container, exit);
    } else {
        status["state"] = json!({"running": {"startedAt": container.started_at}});
        status["ready"] = true.into();
        status["started"] = true.into();
    }
    status
}

fn terminated(container: &Container, exit: &Exit) -> Value {
    json!({"terminated": {
        "exitCode": exit.code,
        "reason": if exit.code == 0 { "Completed" } else { "Error" },
        "startedAt": container.started_at,
        "finishedAt": exit.at,
        "containerID": container.id,
    }})
}
