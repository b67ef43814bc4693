//! The core alone at Kubernetes' limit. Only the time spent inside it, and the memory that it holds, count.

use std::time::Duration;

use anyhow::{Result, ensure};
use cap::Cap;
use holdfast_core::api::{Json, Key, Kind, Side, Timestamp};
use holdfast_core::{Agent, Config};
use holdfast_sim::calm::Calm;
use holdfast_sim::server::{Call, Server};
use mimalloc::MiMalloc;
use serde_json::{Value, json};

use crate::Setup;
use crate::figures::Figures;
use crate::numbers::grouped;
use crate::usage::millis;

/// The agent's own.
#[global_allocator]
static HEAP: Cap<MiMalloc> = Cap::new(MiMalloc, usize::MAX);

const PODS: usize = 150_000;
const PODS_PER_NAMESPACE: usize = 15;
/// How many pods arrive in each simulated second.
const RATE: usize = 500;
const REST_SECONDS: u32 = 60;

pub fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    for pods in [setup.scaled(PODS / 10), setup.scaled(PODS)] {
        let row = |measure: &str| format!("{} pods: {measure}", grouped(pods));
        give_back_freed_memory();
        let mut model = Calm::new(agent, start_twin)?;
        model.stopwatch = crate::usage::own_thread_cpu;
        model.pass(2);
        for number in 0..pods {
            let namespace = format!("team-{}", number / PODS_PER_NAMESPACE);
            if number % PODS_PER_NAMESPACE == 0 {
                furnish(&mut model, &namespace)?;
            }
            let key = Key::new(namespace, format!("pod-{number}"));
            model.create(Side::Home, Kind::Pod, &key, pod(number))?;
            if number % RATE == 0 {
                model.pass(1);
            }
        }
        model.settle();
        let running =
            model.home.all(Kind::Pod).filter(|(_, pod)| pod["status"]["phase"] == "Running").count();
        ensure!(running == pods, "only {running} of {pods} pods run");
        let starting = std::mem::take(&mut model.spent);
        figures.add(row("CPU to start one"), millis(starting.cpu) / pods as f64, "ms");
        figures.add(row("longest step meanwhile"), millis(starting.longest), "ms");

        model.pass(REST_SECONDS);
        let resting = std::mem::take(&mut model.spent).cpu;
        let share = resting.div_duration_f64(Duration::from_secs(REST_SECONDS.into()));
        figures.add(row("CPU at rest"), 100.0 * share, "% of a core");

        let held = HEAP.allocated();
        model.restart();
        figures.add(row("heap"), held.saturating_sub(HEAP.allocated()) as f64 / 1e6, "MB");
        give_back_freed_memory();
        model.settle();
        figures.add(row("CPU for a restart"), model.spent.cpu.as_secs_f64(), "s");
        figures.add(row("longest step meanwhile, in the restart"), millis(model.spent.longest), "ms");
        figures.add(row("longest step of all"), millis(model.spent.longest.max(starting.longest)), "ms");
        figures.count(row("writes in the restart"), model.spent.writes);
    }
    Ok(())
}

/// A real agent is a new process. Here the allocator would return an earlier one's pages during a step of the next.
fn give_back_freed_memory() {
    mimalloc::collect(true);
}

fn furnish(model: &mut Calm, namespace: &str) -> Result<()> {
    model.create(Side::Home, Kind::Namespace, &Key::global(namespace), json!({}))?;
    model.create(Side::Home, Kind::ServiceAccount, &Key::new(namespace, "default"), json!({}))?;
    let authority = json!({"data": {"ca.crt": "x".repeat(600)}});
    Ok(model.create(Side::Home, Kind::ConfigMap, &Key::new(namespace, "kube-root-ca.crt"), authority)?)
}

/// The other scenarios' pod, as a real API server stores it.
fn pod(number: usize) -> Value {
    let volume = format!("kube-api-access-{number:05x}");
    let mut spec = json!({
        "nodeName": crate::rig::NODE,
        "nodeSelector": {"holdfast.dev/node": crate::rig::NODE},
        "containers": [{
            "name": "main", "image": holdfast_lab::IMAGE, "imagePullPolicy": "IfNotPresent", "resources": {},
            "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
            "volumeMounts": [{"name": volume, "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
        }],
        "volumes": [{"name": volume, "projected": {"defaultMode": 420, "sources": [
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}]}},
        ]}}],
        "tolerations": [{"key": "holdfast.dev/node", "operator": "Exists"}],
        "dnsPolicy": "ClusterFirst", "enableServiceLinks": true, "preemptionPolicy": "PreemptLowerPriority",
        "priority": 0, "restartPolicy": "Always", "schedulerName": "default-scheduler", "securityContext": {},
        "serviceAccount": "default", "serviceAccountName": "default", "terminationGracePeriodSeconds": 30,
    });
    let toleration = |taint| json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    spec.append("tolerations", ["not-ready", "unreachable"].map(toleration));
    json!({"metadata": {"labels": {"app": "bench"}}, "spec": spec})
}

fn agent(instance: String) -> Agent {
    let mut config = Config { instance, ..Config::new(crate::rig::NODE, "h1") };
    config.network.home_api = Some(("10.77.1.1".into(), 6443));
    Agent::new(config)
}

/// With a status of the size that a kubelet writes.
fn start_twin(remote: &mut Server, call: &Call, now: Timestamp) {
    let Some(twin) = remote.get(Kind::Pod, &call.key).filter(|_| call.creates(Kind::Pod)) else { return };
    let mut twin = Value::clone(twin);
    let (time, digest) = (now.json(), format!("{:064x}", remote.version));
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(
            |kind| json!({"type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": time}),
        );
    let container = json!({
        "name": "main", "image": holdfast_lab::IMAGE, "imageID": format!("sha256:{digest}"),
        "containerID": format!("containerd://{digest}"), "ready": true, "started": true, "restartCount": 0,
        "state": {"running": {"startedAt": time}}, "lastState": {},
    });
    let status = json!({
        "phase": "Running", "conditions": conditions, "containerStatuses": [container], "startTime": time,
        "hostIP": "10.77.2.2", "hostIPs": [{"ip": "10.77.2.2"}], "podIP": "10.102.1.2",
        "podIPs": [{"ip": "10.102.1.2"}], "qosClass": "BestEffort",
    });
    twin.slot("spec").set("nodeName", "worker");
    twin.set("status", status);
    remote.commit(Kind::Pod, &call.key, twin, false);
}
