//! What home shows of a claim that the remote is slow with, or fails at.

use holdfast_core::api::{Failure, Instant, Json, Key, Kind, Side, marks};
use holdfast_sim::acts::{Act, Shape};
use holdfast_sim::chores::Chore;
use holdfast_sim::names::{CLAIM, at_home};
use holdfast_sim::{Stage, Tamper, chores};
use serde_json::{Value, json};

fn stage() -> Stage {
    let mut stage = Stage::new(|_| {});
    let shape = Shape { claim: true, ..Shape::PLAIN };
    Act::CreatePod("a", shape).perform(&mut stage);
    stage.boot(0, 0);
    stage
}

/// Unless the remote `provisions`, it starts no twin either.
fn pass(stage: &mut Stage, seconds: u64, provisions: bool) {
    for _ in 0..seconds * 4 {
        stage.now = Instant(stage.now.0 + 250);
        stage.poll(0);
        for chore in chores::due(stage) {
            if provisions || !matches!(chore, Chore::Provision(_) | Chore::Start(_)) {
                chores::perform(stage, &chore);
            }
        }
        while crate::scripted::step(stage, |_| true) {}
    }
    assert_eq!(stage.truth.violation, None);
}

fn only(stage: &mut Stage, side: Side, kind: Kind) -> (Key, Value) {
    stage.server(side).all(kind).map(|(key, object)| (key.clone(), Value::clone(object))).next().unwrap()
}

/// Whether home has bound the claim, the reason of its condition, and what its pod says.
fn shown(stage: &mut Stage) -> (bool, String, String) {
    let [(_, claim), (_, pod)] = [Kind::Claim, Kind::Pod].map(|kind| only(stage, Side::Home, kind));
    let reason = claim["status"]["conditions"].item("type", marks::REMOTE_BOUND)["reason"].text().into();
    (claim["spec"]["volumeName"].is_string(), reason, pod["status"]["message"].text().into())
}

#[test]
fn a_claim_that_the_remote_refuses_stays_unbound_across_a_restart() {
    let mut stage = stage();
    stage.tamper.call = |_, call| call.creates(Kind::Claim).then(|| Err(Failure::refused("exceeded quota")));
    for _ in 0..2 {
        pass(&mut stage, 60, true);
        let (is_bound, reason, message) = shown(&mut stage);
        assert!(!is_bound && reason == "ProvisioningFailed" && message.contains("quota"), "{message}");
        stage.boot(0, 0);
    }
    stage.tamper = Tamper::NONE;
    pass(&mut stage, 20, true);
    assert_eq!(shown(&mut stage), (true, String::new(), String::new()));
}

#[test]
fn a_remote_that_says_nothing_gets_the_pod_and_home_says_what_is_missing() {
    let mut stage = stage();
    pass(&mut stage, 20, false);
    assert!(!shown(&mut stage).0);
    pass(&mut stage, 20, false);
    let (is_bound, reason, message) = shown(&mut stage);
    assert!(is_bound && reason == "Provisioning" && message.contains("is Pending"), "{message}");
    assert_eq!(stage.remote.all(Kind::Pod).count(), 1);
    pass(&mut stage, 5, true);
    assert_eq!(shown(&mut stage), (true, String::new(), String::new()));

    let (key, _) = only(&mut stage, Side::Remote, Kind::Claim);
    stage.delete(Side::Remote, Kind::Claim, &key, None);
    pass(&mut stage, 5, true);
    assert_eq!(shown(&mut stage).1, "ClaimLost");
}

#[test]
fn a_remote_claim_that_lacks_homes_labels_gets_them_in_place() {
    let mut stage = stage();
    pass(&mut stage, 10, true);
    let (key, before) = only(&mut stage, Side::Remote, Kind::Claim);
    stage.kill(0);
    stage.annotate(Side::Remote, Kind::Claim, &key, marks::SYNCED, Value::Null);
    stage.edit(Side::Home, Kind::Claim, &at_home(CLAIM), |claim| {
        claim.slot("metadata").set("labels", json!({"backup": "daily"}));
    });
    stage.boot(0, 0);
    pass(&mut stage, 20, true);
    let (_, after) = only(&mut stage, Side::Remote, Kind::Claim);
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(after["metadata"]["labels"]["backup"], "daily");
}
