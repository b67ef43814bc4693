//! Kubernetes' own scheduling groups, which the lab's clusters are too old to serve.

use holdfast_core::api::{Cause, Json, Key, Kind, Side, condition_of, marks};
use holdfast_sim::Stage;
use holdfast_sim::names::{NAMESPACE, NODE, at_home};
use serde_json::{Value, json};

use crate::planted::calls;
use crate::scripted::{on_remote, pass, run_agent};

const SERVED: Kind = Kind::PodGroup(&"v1alpha2");

fn stage() -> Stage {
    let mut stage = Stage::new(|config| config.policies = true);
    stage.tamper = calls(|_, call| {
        let is_unserved = matches!(call.kind, Kind::PodGroup(_)) && call.kind != SERVED;
        is_unserved.then(|| Err(Cause::Unserved.refuses("HTTP status 404")))
    });
    stage.create(Side::Home, Kind::Namespace, &Key::global(NAMESPACE), json!({}));
    stage.create(Side::Home, Kind::OffloadPolicy, &at_home("default"), json!({"spec": {"order": [NODE]}}));
    run_agent(&mut stage, 2000);
    stage
}

/// Gives the message of the pod after a while, and how many placeholders the remote has.
fn submit(stage: &mut Stage, name: &str) -> (String, usize) {
    let spec = json!({
        "containers": [{"name": "c", "image": "i"}],
        "schedulingGates": [{"name": marks::PLACING}],
        "schedulingGroup": {"podGroupName": "group"},
    });
    stage.create(Side::Home, Kind::Pod, &at_home(name), json!({"spec": spec}));
    stage.edit(Side::Home, Kind::Pod, &at_home(name), |pod| {
        pod.slot("status").set("conditions", json!([{"type": "PodScheduled", "status": "False"}]));
    });
    pass(stage, 12_000);
    let pod = stage.home.get(Kind::Pod, &at_home(name)).unwrap();
    let said = condition_of(pod, &format!("{}{NODE}", marks::ANSWER))["message"].text();
    (said.into(), on_remote(stage, [Kind::Pod])[0])
}

fn define(stage: &mut Stage, policy: Value) {
    stage.create(Side::Home, SERVED, &at_home("group"), json!({"spec": {"schedulingPolicy": policy}}));
}

#[test]
fn no_room_is_taken_until_the_group_and_enough_of_its_pods_are_there() {
    let stage = &mut stage();
    assert_eq!(submit(stage, "a"), ("its PodGroup group cannot be read: it does not exist".into(), 0));
    define(stage, json!({"gang": {"minCount": 3}}));
    let (said, placeholders) = submit(stage, "b");
    assert!(said.starts_with("2 of the 3 pods") && placeholders == 0, "{said}");
    assert_eq!(submit(stage, "c").1, 3);
}

#[test]
fn the_pods_of_a_basic_group_go_one_by_one() {
    let stage = &mut stage();
    define(stage, json!({"basic": {}}));
    assert_eq!(submit(stage, "a").1, 1);
}
