//! The pod's life cycle on a backend that the core has never heard of.

mod backend;

use backend::{Sandboxes, kind};
use holdfast_core::api::{Json, Key, Kind, Measure, Side, Timestamp};
use holdfast_core::config::Layout;
use holdfast_core::{Agent, Config};
use holdfast_sim::calm::Calm;
use holdfast_sim::server::{Call, Op, Server};
use serde_json::{Value, json};

/// Starts a sandbox that is not paused.
fn worker(remote: &mut Server, call: &Call, _: Timestamp) {
    let sandbox =
        remote.get(kind(), &call.key).filter(|it| it["spec"]["paused"] == false && it["status"].is_null());
    if let Some(mut sandbox) = sandbox.map(|it| Value::clone(it)) {
        sandbox.set("status", json!({"phase": "Running"}));
        remote.commit(kind(), &call.key, sandbox, false);
    }
}

fn running(restart_policy: &str) -> (Calm, Key) {
    let boot = |instance| {
        Agent::with(Sandboxes, Config { instance, layout: Layout::Same, ..Config::new("v", "h1") })
    };
    let (mut calm, key) = (Calm::new(boot, worker).unwrap(), Key::new("shop", "web"));
    for side in [Side::Home, Side::Remote] {
        calm.create(side, Kind::Namespace, &Key::global("shop"), json!({})).unwrap();
    }
    let spec = json!({"nodeName": "v", "restartPolicy": restart_policy, "containers": [{"name": "main", "image": "web"}]});
    calm.create(Side::Home, Kind::Pod, &key, json!({"spec": spec})).unwrap();
    calm.settle();
    assert_eq!(status(&calm, &key)["phase"], "Running");
    (calm, key)
}

fn status(calm: &Calm, pod: &Key) -> Value {
    calm.home.get(Kind::Pod, pod).map(|pod| pod["status"].clone()).unwrap_or_default()
}

fn sandbox(calm: &Calm, key: &Key) -> Option<Value> {
    calm.remote.get(kind(), key).map(|sandbox| sandbox["metadata"]["uid"].clone())
}

fn delete(calm: &mut Calm, side: Side, kind: Kind, key: &Key, grace: u64) {
    calm.call(side, kind, key, &Op::Delete(json!({"gracePeriodSeconds": grace}))).unwrap();
    calm.settle();
}

#[test]
fn a_restart_changes_nothing() {
    let (mut calm, key) = running("Never");
    let before = (sandbox(&calm, &key), calm.spent.writes);
    calm.restart();
    calm.pass(600);
    assert_eq!((sandbox(&calm, &key), calm.spent.writes), before);
    let node = calm.home.get(Kind::Node, &Key::global("v")).unwrap();
    assert_eq!(node["metadata"]["labels"]["kubernetes.io/arch"], "wasm32");
}

#[test]
fn a_lost_twin_is_made_again_unless_its_pod_runs_once() {
    for (restart_policy, phase, is_remade) in [("Always", "Running", true), ("Never", "Failed", false)] {
        let (mut calm, key) = running(restart_policy);
        delete(&mut calm, Side::Remote, kind(), &key, 0);
        assert_eq!((status(&calm, &key)["phase"].text(), sandbox(&calm, &key).is_some()), (phase, is_remade));
    }
}

#[test]
fn a_deleted_pod_leaves_nothing_even_if_it_is_forced() {
    for grace in [30, 0] {
        let (mut calm, key) = running("Always");
        delete(&mut calm, Side::Home, Kind::Pod, &key, grace);
        assert_eq!((status(&calm, &key), sandbox(&calm, &key)), (Value::Null, None));
    }
}

#[test]
fn a_start_is_timed_from_the_pods_coming_until_its_status() {
    let (mut calm, _) = running("Always");
    let (late, spec) = (Key::new("shop", "late"), json!({"nodeName": "v", "containers": [{"name": "main"}]}));
    calm.spent.measures.clear();
    // Another's sandbox is in its way for a while.
    calm.create(Side::Remote, kind(), &late, json!({})).unwrap();
    calm.create(Side::Home, Kind::Pod, &late, json!({"spec": spec})).unwrap();
    calm.pass(20);
    delete(&mut calm, Side::Remote, kind(), &late, 0);
    let took =
        |wanted| calm.spent.measures.iter().find(|(it, _)| *it == wanted).map(|(_, took)| took.as_secs());
    assert!(matches!((took(Measure::PodStart), took(Measure::StatusLag)), (Some(20..=25), Some(0))));
}
