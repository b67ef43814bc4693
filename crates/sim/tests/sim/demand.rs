//! A confined agent watches a kind in a namespace only while something there needs that.

use std::cell::RefCell;

use holdfast_core::api::{Key, Kind, Side};
use holdfast_core::engine::SWEEP;
use holdfast_sim::acts::{Act, Shape};
use holdfast_sim::names::at_home;
use holdfast_sim::server::Op;
use holdfast_sim::{Stage, chores};
use serde_json::json;

use crate::scripted::{PLAIN, pass, run_agent, step};

const WITH_TOKEN: Shape = Shape { token: true, ..PLAIN };

fn confined() -> Stage {
    let mut stage = Stage::new(|config| config.confined = Some("baseline".into()));
    Act::CreatePod("a", WITH_TOKEN).perform(&mut stage);
    run_agent(&mut stage, 5000);
    stage
}

/// The kinds that are watched in remote namespaces, once each watch has been renewed a few times.
fn watched(stage: &mut Stage) -> Vec<Kind> {
    for _ in 0..3 {
        stage.expire_watches();
        pass(stage, 3000);
    }
    let watches = stage.streams.iter().map(|stream| &stream.watch);
    let mut kinds: Vec<Kind> =
        watches.filter(|it| it.side == Side::Remote && !it.namespace.is_empty()).map(|it| it.kind).collect();
    kinds.sort();
    kinds
}

fn remove(stage: &mut Stage, side: Side, kind: Kind, key: &Key) {
    let object = stage.server(side).get(kind, key).unwrap().as_ref().clone();
    stage.server(side).commit(kind, key, object, true);
    stage.publish(side, None);
}

fn tokens(stage: &Stage) -> Option<Key> {
    stage.remote.all(Kind::Secret).next().map(|(key, _)| key.clone())
}

#[test]
fn pods_take_two_watches_a_service_one_more_and_an_idle_namespace_none() {
    let mut stage = confined();
    assert!(tokens(&stage).is_some());
    assert_eq!(watched(&mut stage), [Kind::Pod, Kind::Event]);

    pass(&mut stage, 60_000);
    stage.create(Side::Home, Kind::Service, &at_home("web"), json!({"spec": {"ports": [{"port": 80}]}}));
    pass(&mut stage, 1000);
    let mut kinds = [Kind::Pod, Kind::Event, Kind::Service];
    kinds.sort();
    assert_eq!(watched(&mut stage), kinds);

    remove(&mut stage, Side::Home, Kind::Service, &at_home("web"));
    remove(&mut stage, Side::Home, Kind::Pod, &at_home("a"));
    for _ in 0..20 {
        pass(&mut stage, 1000);
        chores::due(&stage).iter().take(1).for_each(|chore| chores::perform(&mut stage, chore));
    }
    assert_eq!(stage.remote.all(Kind::Pod).count(), 0);
    assert_eq!(watched(&mut stage), []);
}

#[test]
fn a_copy_that_goes_unseen_comes_back_on_a_kubelets_complaint_or_with_the_sweep() {
    let mut stage = confined();
    watched(&mut stage);
    let key = tokens(&stage).unwrap();
    remove(&mut stage, Side::Remote, Kind::Secret, &key);
    pass(&mut stage, 40_000);
    assert_eq!(tokens(&stage), None);
    let event =
        json!({"metadata": {"namespace": key.namespace, "name": "complaint"}, "reason": "FailedMount"});
    stage.remote.commit(Kind::Event, &key.sibling("complaint"), event, false);
    stage.publish(Side::Remote, None);
    pass(&mut stage, 1000);
    assert_eq!(tokens(&stage).as_ref(), Some(&key));

    watched(&mut stage);
    remove(&mut stage, Side::Remote, Kind::Secret, &key);
    pass(&mut stage, SWEEP.as_millis() as u64);
    assert_eq!(tokens(&stage), Some(key));
}

#[test]
fn a_new_pod_has_the_bridge_looked_for_first() {
    let mut stage = Stage::new(|config| {
        config.confined = Some("baseline".into());
        config.network.home_api = Some(("10.0.0.1".into(), 443));
    });
    Act::CreatePod("a", WITH_TOKEN).perform(&mut stage);
    run_agent(&mut stage, 5000);
    assert!(!watched(&mut stage).contains(&Kind::Service));
    let bridge = stage.remote.all(Kind::Service).next().unwrap().0.clone();
    remove(&mut stage, Side::Remote, Kind::Service, &bridge);
    pass(&mut stage, 40_000);
    Act::CreatePod("b", WITH_TOKEN).perform(&mut stage);
    pass(&mut stage, 2000);
    assert!(stage.remote.get(Kind::Service, &bridge).is_some() && stage.remote.all(Kind::Pod).count() == 2);
}

#[test]
fn a_new_namespace_gets_its_role_at_once_and_with_no_look_for_it() {
    let mut stage = Stage::new(|config| config.confined = Some("baseline".into()));
    run_agent(&mut stage, 5000);
    Act::CreatePod("a", PLAIN).perform(&mut stage);
    let calls = RefCell::new(Vec::new());
    // Until it has made the binding, the agent hears nothing from the remote but its replies.
    while stage.remote.all(Kind::RoleBinding).count() == 0 {
        stage.streams.retain(|stream| stream.watch.side == Side::Home);
        assert!(step(&mut stage, |call| {
            calls
                .borrow_mut()
                .extend((call.side == Side::Remote).then_some((call.kind, matches!(call.op, Op::Create(_)))));
            true
        }));
    }
    assert_eq!(calls.take(), [(Kind::Namespace, true), (Kind::RoleBinding, true)]);
}
