//! A confined agent lets the relays into each of its namespaces.

use holdfast_core::api::{Failure, Instant, Key, Kind, Side};
use holdfast_core::config::Relayed;
use holdfast_core::naming::installed::relays_entry;
use holdfast_sim::acts::Act;
use holdfast_sim::names::at_home;
use holdfast_sim::stage::Stream;
use holdfast_sim::{Stage, Tamper, chores};
use serde_json::{Value, json};

use crate::scripted::{PLAIN, create_to_place, pass, run_agent, step, twin};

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

/// An agent has started a pod in each of many namespaces, last of all in `vacant`. Also gives the like of those.
fn many_namespaces() -> (Stage, Value) {
    let mut stage = Stage::new(|config| (config.confined, config.policies) = (Some("baseline".into()), true));
    Act::CreatePod("a", PLAIN).perform(&mut stage);
    let pod = json!({"spec": stage.home.get(Kind::Pod, &at_home("a")).unwrap()["spec"]});
    for namespace in (0..100).map(|number| format!("team-{number}")).chain(["vacant".into()]) {
        stage.create(Side::Home, Kind::Namespace, &Key::global(&*namespace), json!({}));
        stage.create(Side::Home, Kind::Pod, &Key::new(namespace, "old"), pod.clone());
    }
    add_network(&mut stage);
    run_agent(&mut stage, 10_000);
    chores::due(&stage).iter().for_each(|chore| chores::perform(&mut stage, chore));
    pass(&mut stage, 1000);
    assert_eq!(stage.remote.all(Kind::Pod).count(), 102);
    (stage, pod)
}

/// The pods that the remote gains within 5 s. All but `vacant` are slow meanwhile: ten of their lists end in a second,
/// and none of their other requests.
fn gained_soon(stage: &mut Stage) -> usize {
    let before = stage.remote.all(Kind::Pod).count();
    let is_slow = |side, namespace: &str| side == Side::Remote && namespace.starts_with("team-");
    let next = |stage: &Stage, slow: bool| {
        let is_due = |it: &Stream| it.has_work() && is_slow(it.watch.side, &it.watch.namespace) == slow;
        stage.streams.iter().position(is_due)
    };
    for _ in 0..50 {
        stage.now = Instant(stage.now.0 + 100);
        stage.poll(0);
        next(stage, true).inspect(|index| stage.flow(*index, usize::MAX));
        while !stage.outbox.is_empty() || next(stage, false).is_some() {
            match next(stage, false) {
                Some(index) => stage.flow(index, usize::MAX),
                None => drop(step(stage, |call| !is_slow(call.side, &call.key.namespace))),
            }
        }
    }
    stage.remote.all(Kind::Pod).count() - before
}

#[test]
fn after_a_restart_a_new_pod_waits_for_no_other_namespace() {
    let (mut stage, pod) = many_namespaces();
    stage.kill(0);
    stage.create(Side::Home, Kind::Pod, &Key::new("vacant", "new"), pod);
    stage.boot(0, 0);
    assert_eq!(gained_soon(&mut stage), 1);
}

#[test]
fn after_a_restart_a_pod_that_is_to_be_placed_waits_for_no_other_namespace() {
    let (mut stage, _) = many_namespaces();
    stage.kill(0);
    create_to_place(&mut stage, &Key::new("vacant", "new"));
    stage.boot(0, 0);
    assert_eq!(gained_soon(&mut stage), 1);
}

#[test]
fn after_a_restart_a_lost_twin_waits_for_no_look_at_another_namespace() {
    let (mut stage, _) = many_namespaces();
    stage.kill(0);
    let (key, lost) = stage
        .remote
        .copied(Kind::Pod)
        .into_iter()
        .find(|(key, _)| key.namespace.starts_with("vacant"))
        .unwrap();
    stage.remote.commit(Kind::Pod, &key, Value::clone(&lost), true);
    stage.publish(Side::Remote, None);
    stage.boot(0, 0);
    for _ in 0..50 {
        stage.now = Instant(stage.now.0 + 100);
        stage.poll(0);
        while step(&mut stage, |call| call.kind != Kind::RoleBinding || call.key.namespace == key.namespace) {
        }
    }
    assert_eq!(stage.remote.all(Kind::Pod).count(), 102);
}

#[test]
fn after_a_break_a_new_pod_waits_for_no_namespace_whose_pods_have_started() {
    let (mut stage, pod) = many_namespaces();
    stage.sever(Side::Remote, Failure::Unknown("connection reset".into()));
    while step(&mut stage, |_| true) {}
    stage.create(Side::Home, Kind::Pod, &Key::new("vacant", "new"), pod);
    assert_eq!(gained_soon(&mut stage), 1);
}
