//! Which pods get a machine, and what becomes of one that runs when the answer changes.

use holdfast_core::api::{Json, Kind, Side, WatchEvent};
use holdfast_core::model::Class;
use holdfast_core::model::fleet::State;
use holdfast_sim::acts::{Act, Restarts, Shape};
use holdfast_sim::machines::mishaps::Mishap;
use holdfast_sim::names::at_home;
use holdfast_sim::{Stage, Tamper};
use serde_json::{Value, json};

use super::scripted::{JOB, pass, stage, states, status};

fn add_policy(stage: &mut Stage, name: &str, rules: &Value) {
    let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": rules});
    stage.create(Side::Home, Kind::NetworkPolicy, &at_home(name), json!({"spec": spec}));
}

fn enforcement(stage: &Stage) -> Value {
    status(stage)["conditions"].item("type", "holdfast.dev/NetworkPolicyEnforced")["status"].clone()
}

fn assert_refused(stage: &Stage, words: &str) {
    let status = status(stage);
    assert!(status["reason"] == "NotOffloaded" && status["message"].text().contains(words), "{status}");
}

#[test]
fn a_pod_that_a_policy_isolates_gets_no_machine_until_another_admits_everything() {
    let mut stage = stage();
    add_policy(&mut stage, "deny", &Value::Null);
    pass(&mut stage, 20);
    assert_eq!(states(&stage), []);
    assert_refused(&stage, r#"NetworkPolicy "deny""#);
    add_policy(&mut stage, "allow", &json!([{}]));
    pass(&mut stage, 20);
    assert_eq!((states(&stage), enforcement(&stage)), (vec![(State::Running, 1)], Value::Null));
}

#[test]
fn no_machine_is_launched_while_the_policies_are_not_known() {
    let mut stage = stage();
    stage.tamper.event = |watch, event| (watch.kind != Kind::NetworkPolicy).then_some(event);
    pass(&mut stage, 20);
    assert_eq!(states(&stage), []);
    stage.tamper = Tamper::NONE;
    stage.boot(0, 0);
    pass(&mut stage, 20);
    assert_eq!(states(&stage), [(State::Running, 1)]);
}

#[test]
fn a_policy_that_the_cache_lacks_still_keeps_its_pod_from_starting() {
    let mut stage = stage();
    stage.tamper.event = |watch, event| {
        (watch.kind != Kind::NetworkPolicy || matches!(event, WatchEvent::Synced(_))).then_some(event)
    };
    add_policy(&mut stage, "deny", &Value::Null);
    pass(&mut stage, 30);
    assert_eq!(states(&stage), [(State::Running, 0)]);
}

#[test]
fn a_running_pod_says_that_a_later_policy_is_not_enforced_and_gets_no_second_machine() {
    let mut stage = stage();
    stage.delete(Side::Home, Kind::Pod, &at_home("a"), Some(0));
    Act::CreatePod("a", Shape { class: Class::Movable, ..JOB }).perform(&mut stage);
    pass(&mut stage, 15);
    for _ in 0..2 {
        stage.delete(Side::Home, Kind::NetworkPolicy, &at_home("deny"), None);
        pass(&mut stage, 2);
        assert_eq!(enforcement(&stage), Value::Null);
        add_policy(&mut stage, "deny", &Value::Null);
        pass(&mut stage, 2);
        assert_eq!((states(&stage), enforcement(&stage)), (vec![(State::Running, 1)], "False".into()));
    }
    Act::Machine("a", Mishap::Interrupt).perform(&mut stage);
    pass(&mut stage, 40);
    assert_eq!(states(&stage), [(State::Gone, 1)]);
    assert_refused(&stage, r#"NetworkPolicy "deny""#);
}

fn ask_for_a_role(pod: &mut Value) {
    pod.slot("metadata").slot("annotations").set("pod.elotl.co/instance-profile", "admin");
}

fn ask_for_privilege(pod: &mut Value) {
    pod.slot("spec").items_mut("containers")[0].set("securityContext", json!({"privileged": true}));
}

#[test]
fn a_pod_takes_no_more_than_the_operator_offers() {
    let asks: [(fn(&mut Value), _); 2] =
        [(ask_for_a_role, "--ec2-allow-instance-profiles"), (ask_for_privilege, "--allow-host-access")];
    for (ask, remedy) in asks {
        let mut stage = stage();
        stage.edit(Side::Home, Kind::Pod, &at_home("a"), ask);
        pass(&mut stage, 20);
        assert_eq!(states(&stage), []);
        assert_refused(&stage, remedy);
    }
}

#[test]
fn a_running_pod_outlasts_an_agent_that_would_refuse_it() {
    let mut stage = stage();
    stage.config.host_access = true;
    stage.boot(0, 0);
    stage.edit(Side::Home, Kind::Pod, &at_home("a"), ask_for_privilege);
    pass(&mut stage, 15);
    stage.edit(Side::Home, Kind::Pod, &at_home("a"), ask_for_a_role);
    stage.config.host_access = false;
    stage.boot(0, 0);
    pass(&mut stage, 60);
    assert_eq!((states(&stage), &status(&stage)["phase"]), (vec![(State::Running, 1)], &"Running".into()));
}

#[test]
fn a_containers_own_restart_policy_is_refused() {
    let mut stage = stage();
    Act::ForceDeletePod("a").perform(&mut stage);
    Act::CreatePod("a", Shape { restarts: Restarts::Container, ..JOB }).perform(&mut stage);
    pass(&mut stage, 20);
    assert_refused(&stage, r#"restartPolicy of container "task""#);
}

#[test]
fn so_is_all_else_that_a_kubelet_would_not_take_from_a_file() {
    let container = |field: &str, value| json!({"containers": [{"name": "c", field: value}]});
    for (mut spec, words) in [
        (container("env", json!([{"name": "Logging:Level"}])), "Logging:Level"),
        (container("envFrom", json!([{"configMapRef": {"name": "settings"}}])), "1st"),
        (container("lifecycle", json!({"preStop": {"sleep": {"seconds": 0}}})), "must sleep"),
        (json!({"containers": [{"name": "c"}], "dnsConfig": {"searches": ["_a.b"]}}), "_a.b"),
    ] {
        let mut stage = stage();
        Act::ForceDeletePod("a").perform(&mut stage);
        spec.set("nodeName", holdfast_sim::names::NODE);
        stage.create(Side::Home, Kind::ConfigMap, &at_home("settings"), json!({"data": {"1st": "x"}}));
        stage.create(Side::Home, Kind::Pod, &at_home("a"), json!({"spec": spec}));
        pass(&mut stage, 20);
        assert!(
            status(&stage)["message"].text().contains(words) && states(&stage).is_empty(),
            "{}",
            status(&stage)
        );
    }
}
