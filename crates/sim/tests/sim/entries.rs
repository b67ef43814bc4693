//! A confined agent lets the relays into each of its namespaces.

use holdfast_core::api::{Failure, Instant, Json, Key, Kind, Side, marks};
use holdfast_core::config::Relayed;
use holdfast_core::naming::installed::relays_entry;
use holdfast_sim::acts::Act;
use holdfast_sim::names::at_home;
use holdfast_sim::stage::Stream;
use holdfast_sim::{Stage, Tamper, chores};
use serde_json::{Value, json};

use crate::scripted::{PLAIN, pass, run_agent, step, twin};

fn add_network(stage: &mut Stage) {
    let (range, relay_namespace, gateway_namespace) =
        ("198.18.0.0/24".parse().unwrap(), "peer".into(), "system".into());
    stage.config.network.relayed = Some(Relayed { range, relay_namespace, gateway_namespace });
    stage.create(Side::Remote, Kind::Namespace, &Key::global("peer"), json!({}));
    let dns = json!({"spec": {"clusterIP": "10.96.0.53"}});
    stage.create(Side::Remote, Kind::Service, &Key::new("peer", "dns"), dns);
    stage.create(Side::Remote, Kind::RoleBinding, &Key::new("peer", "network"), json!({}));
}

#[test]
fn a_namespace_from_before_the_network_is_opened_and_a_refusal_holds_no_pod_up() {
    let mut stage = Stage::new(|config| config.confined = Some("baseline".into()));
    Act::CreatePod("a", PLAIN).perform(&mut stage);
    run_agent(&mut stage, 10_000);
    let place = twin(&stage).namespace;
    let (key, _) = relays_entry(&stage.config, &place);
    let is_open = |stage: &Stage| stage.remote.get(Kind::RoleBinding, &key).is_some();
    assert!(!is_open(&stage));

    stage.kill(0);
    add_network(&mut stage);
    stage.tamper.call = |_, call| {
        let is_relays = call.kind == Kind::RoleBinding && call.key.name.ends_with("-relay");
        is_relays.then(|| Err(Failure::refused("forbidden")))
    };
    stage.boot(0, 0);
    Act::CreatePod("b", PLAIN).perform(&mut stage);
    pass(&mut stage, 10_000);
    assert!(!is_open(&stage) && stage.remote.all(Kind::Pod).count() == 2);

    stage.tamper = Tamper::NONE;
    pass(&mut stage, 60_000);
    assert!(is_open(&stage));
}

/// The pods that the remote gains within 5 s of a restart, before which `change` has made a new one in the namespace
/// `vacant`. A hundred others are slow meanwhile: ten of their lists end in a second, and no look at a role is answered.
fn gained_after_a_restart(change: impl FnOnce(&mut Stage, &mut Value)) -> usize {
    let mut stage = Stage::new(|config| (config.confined, config.policies) = (Some("baseline".into()), true));
    Act::CreatePod("a", PLAIN).perform(&mut stage);
    let mut pod = json!({"spec": stage.home.get(Kind::Pod, &at_home("a")).unwrap()["spec"]});
    for namespace in (0..100).map(|number| format!("team-{number}")).chain(["vacant".into()]) {
        stage.create(Side::Home, Kind::Namespace, &Key::global(&*namespace), json!({}));
        stage.create(Side::Home, Kind::Pod, &Key::new(namespace, "old"), pod.clone());
    }
    add_network(&mut stage);
    run_agent(&mut stage, 10_000);
    chores::due(&stage).iter().for_each(|chore| chores::perform(&mut stage, chore));
    pass(&mut stage, 1000);
    assert_eq!(stage.remote.all(Kind::Pod).count(), 102);

    stage.kill(0);
    change(&mut stage, &mut pod);
    let key = Key::new("vacant", "new");
    stage.create(Side::Home, Kind::Pod, &key, pod.clone());
    let mut stored = Value::clone(stage.home.get(Kind::Pod, &key).unwrap());
    stored.slot("status").set("conditions", pod["status"]["conditions"].clone());
    stage.home.commit(Kind::Pod, &key, stored, false);
    stage.publish(Side::Home, None);
    stage.boot(0, 0);
    let is_slow = |side, namespace: &str| side == Side::Remote && namespace.starts_with("team-");
    let next = |stage: &Stage, slow: bool| {
        let is_due = |it: &Stream| it.has_work() && is_slow(it.watch.side, &it.watch.namespace) == slow;
        stage.streams.iter().position(is_due)
    };
    for _ in 0..50 {
        stage.now = Instant(stage.now.0 + 100);
        stage.poll(0);
        next(&stage, true).inspect(|index| stage.flow(*index, usize::MAX));
        while !stage.outbox.is_empty() || next(&stage, false).is_some() {
            match next(&stage, false) {
                Some(index) => stage.flow(index, usize::MAX),
                None => drop(step(&mut stage, |call| !is_slow(call.side, &call.key.namespace))),
            }
        }
    }
    stage.remote.all(Kind::Pod).count() - 102
}

#[test]
fn after_a_restart_a_new_pod_waits_for_no_other_namespace() {
    assert_eq!(gained_after_a_restart(|_, _| ()), 1);
}

#[test]
fn after_a_restart_a_pod_that_is_to_be_placed_waits_for_no_other_namespace() {
    let placeholders = gained_after_a_restart(|stage, pod| {
        let policy = json!({"spec": {"order": [stage.config.node]}});
        stage.create(Side::Home, Kind::OffloadPolicy, &Key::new("vacant", "default"), policy);
        pod.slot("spec").remove("nodeName");
        pod.slot("spec").set("schedulingGates", json!([{"name": marks::PLACING}]));
        pod.set("status", json!({"conditions": [{"type": "PodScheduled", "status": "False"}]}));
    });
    assert_eq!(placeholders, 1);
}
