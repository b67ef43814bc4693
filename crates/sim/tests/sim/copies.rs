//! Copies that must not be made, and copies that follow a namespace's places.

use holdfast_core::api::{Json, Kind, Side};
use holdfast_sim::Stage;
use holdfast_sim::acts::{Act, Shape};
use holdfast_sim::names::{SECRET, at_home, custom};
use holdfast_sim::server::Guarded;
use serde_json::json;

use crate::scripted::{offloaded, on_remote, pass, run_agent, twin};

const MOUNTING: Shape = Shape { secret: Some(false), ..Shape::PLAIN };

#[test]
fn no_machine_is_launched_for_a_pod_whose_secret_may_not_leave_home() {
    let mut stage = Stage::new(|config| config.use_machines(holdfast_sim::cloud::settings(5, 0)));
    Act::CreatePod("a", MOUNTING).perform(&mut stage);
    Act::WithholdSecret(true).perform(&mut stage);
    run_agent(&mut stage, 20_000);
    let pod = stage.home.get(Kind::Pod, &at_home("a")).unwrap();
    assert!(pod["status"]["message"].text().contains("may not leave home"), "{pod}");
    assert!(stage.cloud.instances.is_empty());
}

#[test]
fn a_debug_container_that_asks_for_such_a_secret_does_not_keep_a_lost_twin_away() {
    let mut stage = Stage::new(|_| {});
    Act::CreatePod("a", Shape::PLAIN).perform(&mut stage);
    Act::WithholdSecret(true).perform(&mut stage);
    run_agent(&mut stage, 2000);
    stage.edit(Side::Home, Kind::Pod, &at_home("a"), |pod| {
        let debugger = json!({"name": "debugger", "envFrom": [{"secretRef": {"name": SECRET}}]});
        pod.slot("spec").append("ephemeralContainers", [debugger]);
    });
    pass(&mut stage, 2000);
    stage.delete(Side::Remote, Kind::Pod, &twin(&stage), Some(0));
    pass(&mut stage, 10_000);
    assert_eq!(on_remote(&stage, [Kind::Secret, Kind::Pod]), [0, 1]);
}

#[test]
fn the_copies_of_a_dropped_kind_go_and_a_listed_kinds_stay() {
    let [dropped, kept] = ["widgets", "gadgets"].map(|name| custom(name, name).into_kind());
    let mut stage = Stage::new(|config| config.listed = vec![dropped, kept]);
    Act::CreatePod("a", Shape::PLAIN).perform(&mut stage);
    for (kind, name) in [(dropped, "one"), (dropped, "two"), (kept, "one")] {
        stage.create(Side::Home, kind, &at_home(name), json!({"spec": {}}));
    }
    for (listed, expected) in [(vec![dropped, kept], [2, 1]), (vec![kept], [0, 1])] {
        stage.config.listed = listed;
        run_agent(&mut stage, 5000);
        assert_eq!(on_remote(&stage, [dropped, kept]), expected);
    }
}

#[test]
fn an_owners_no_takes_the_copy_away_and_no_twin_whenever_the_agent_crashes() {
    for lived in [0, 50, 2000] {
        let mut stage = offloaded(MOUNTING);
        assert_eq!(on_remote(&stage, [Kind::Secret, Kind::Pod]), [1, 1]);

        Act::WithholdSecret(true).perform(&mut stage);
        pass(&mut stage, lived);
        Act::CreatePod("b", MOUNTING).perform(&mut stage);
        run_agent(&mut stage, 10_000);
        assert_eq!(on_remote(&stage, [Kind::Secret, Kind::Pod]), [0, 1]);
        let refused = stage.home.get(Kind::Pod, &at_home("b")).unwrap();
        assert!(refused["status"]["message"].text().contains("may not leave home"), "{refused}");
    }
}

#[test]
fn the_signpost_follows_the_twins_when_a_policy_moves_them_and_back() {
    let mut stage =
        Stage::new(|config| (config.policies, config.network.dns) = (true, Some([10, 0, 0, 1].into())));
    let usual = stage.config.place(&at_home("").namespace);
    Act::CreatePod("first", MOUNTING).perform(&mut stage);
    run_agent(&mut stage, 2000);
    for (pod, chosen) in [("a", Some("x")), ("b", Some("y")), ("c", None)] {
        let place = chosen.unwrap_or(&usual);
        Act::ChoosePlace(chosen).perform(&mut stage);
        pass(&mut stage, 2000);
        Act::CreatePod(pod, MOUNTING).perform(&mut stage);
        pass(&mut stage, 5000);
        let (key, signpost) = stage.remote.all(Kind::Service).next().unwrap();
        assert_eq!(
            (&key.namespace, signpost["spec"]["externalName"].text().split('.').nth(1)),
            (&usual, Some(place))
        );
    }
}

#[test]
fn a_copy_outlasts_its_source_for_a_twin_whose_record_is_erased() {
    let mut stage = offloaded(MOUNTING);
    Act::CreatePod("b", Shape { secret: Some(true), ..Shape::PLAIN }).perform(&mut stage);
    pass(&mut stage, 3000);
    for act in [Act::Guard(Some(Guarded::Record)), Act::EraseRecord("a"), Act::DeleteSecret] {
        act.perform(&mut stage);
    }
    pass(&mut stage, 10_000);
    assert_eq!(on_remote(&stage, [Kind::Secret, Kind::Pod]), [1, 2]);
}

#[test]
fn a_volume_goes_once_a_finalizer_has_let_its_remote_claim_go() {
    let settle = |stage: &mut Stage| {
        for _ in 0..5 {
            holdfast_sim::chores::perform_due(stage);
            pass(stage, 2000);
        }
    };
    let mut stage = offloaded(Shape { claim: true, ..Shape::PLAIN });
    settle(&mut stage);
    let (key, claim) = stage.remote.copied(Kind::Claim).remove(0);
    stage.edit(Side::Remote, Kind::Claim, &key, |claim| {
        claim.slot("metadata").set("finalizers", json!(["a.io/b"]))
    });
    for act in [Act::DeletePod("a"), Act::DeleteUnusedClaim] {
        act.perform(&mut stage);
        settle(&mut stage);
    }
    assert!(holdfast_sim::objects::is_terminating(stage.remote.get(Kind::Claim, &key).unwrap()));
    assert_eq!(stage.home.all(Kind::Volume).count(), 1);
    stage.remote.commit(Kind::Claim, &key, serde_json::Value::clone(&claim), true);
    stage.publish(Side::Remote, None);
    settle(&mut stage);
    assert_eq!(stage.home.all(Kind::Volume).count(), 0);
}
