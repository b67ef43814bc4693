//! Orphans after a restore that moves versions on, and while the operator adopts them.

use holdfast_core::api::{Failure, Json, Kind, Side, marks};
use holdfast_core::config::Layout;
use holdfast_core::model::{Twin, Verdict};
use holdfast_core::ops::adoption::give_verdict;
use holdfast_core::ops::tenant;
use holdfast_sim::Stage;
use holdfast_sim::acts::Act;
use holdfast_sim::names::{NAMESPACE, at_home};
use serde_json::{Value, json};

use crate::scripted::{PLAIN, pass, run_agent};

fn twins(stage: &Stage) -> Vec<Twin> {
    stage.remote.all(Kind::Pod).filter_map(|(_, twin)| Twin::read(twin)).collect()
}

fn brake(stage: &Stage) -> &str {
    stage.node().unwrap()["status"]["conditions"].item("type", marks::ORPHANS_HELD)["reason"].text()
}

/// Home has been restored, with no agent to see it, to before pod `b`. Its twin is the only one.
fn restored(is_tenant: bool) -> Stage {
    let mut stage = Stage::new(|config| {
        if is_tenant {
            config.layout = Layout::Single(NAMESPACE.into());
            tenant::configure(config, Default::default());
        }
    });
    run_agent(&mut stage, 2000);
    let (objects, version) = (stage.home.objects.clone(), stage.home.version);
    // A tenant's restore shows even in a pod that is as old as the snapshot.
    pass(&mut stage, if is_tenant { 0 } else { 60_000 });
    Act::CreatePod("b", PLAIN).perform(&mut stage);
    pass(&mut stage, 2000);
    stage.kill(0);
    let version = if is_tenant { tenant::revision_after(version, stage.time(Side::Home)) } else { version };
    stage.truth.restored(stage.now, &stage.config, Side::Home, &objects);
    stage.home.restore(objects, version);
    stage
}

/// However long an agent runs, the twins stay as they are, under the brake.
#[track_caller]
fn assert_held(stage: &mut Stage) {
    let before = twins(stage);
    assert_eq!(before.len(), 1);
    pass(stage, 400_000);
    assert!(twins(stage).iter().map(|twin| &twin.meta).eq(before.iter().map(|twin| &twin.meta)));
    assert_eq!(brake(stage), "HomeRestored");
}

#[test]
fn a_pod_made_after_a_tenants_restore_does_not_pass_for_a_successor() {
    let mut stage = restored(true);
    Act::CreatePod("b", PLAIN).perform(&mut stage);
    stage.boot(0, 0);
    assert_held(&mut stage);
}

#[test]
fn a_finished_orphan_is_held_after_a_tenants_restore() {
    let mut stage = restored(true);
    let key = twins(&stage).pop().unwrap().meta.key;
    stage.edit(Side::Remote, Kind::Pod, &key, |twin| twin.set("status", json!({"phase": "Succeeded"})));
    stage.boot(0, 0);
    assert_held(&mut stage);
}

/// The create's outcome was unknown, so the command took its mark back. Then the create landed.
#[test]
fn an_adoption_that_is_given_up_costs_neither_the_brake_nor_the_twin() {
    let mut stage = restored(false);
    run_agent(&mut stage, 100_000);
    let orphan = twins(&stage).pop().unwrap();
    stage.request(give_verdict(&orphan, Verdict::Adopt)).unwrap();
    pass(&mut stage, 5000);
    assert_eq!(brake(&stage), "HomeRestored");

    stage.annotate(Side::Remote, Kind::Pod, &orphan.meta.key, marks::VERDICT, Value::Null);
    Act::CreatePod("b", PLAIN).perform(&mut stage);
    stage.annotate(Side::Home, Kind::Pod, &at_home("b"), marks::ADOPTS, &*orphan.meta.uid);
    pass(&mut stage, 400_000);
    assert!(
        twins(&stage).pop().is_some_and(|twin| twin.meta.uid == orphan.meta.uid && !twin.meta.terminating)
    );
}

#[test]
fn a_bumped_restore_that_no_agent_saw_shows_in_the_lease() {
    for is_name_taken in [false, true] {
        let mut stage = restored(false);
        stage.home.restore(stage.home.objects.clone(), 1_000_000_000);
        pass(&mut stage, 2000);
        if is_name_taken {
            Act::CreatePod("b", PLAIN).perform(&mut stage);
        }
        stage.boot(0, 0);
        assert_held(&mut stage);
    }
}

/// etcd's own advice for a restore. Objects keep their versions, so the Lease's has gone back all the same.
#[test]
fn an_agent_that_lives_through_a_bumped_restore_holds_even_a_namesakes_twin() {
    let mut stage = Stage::new(|_| {});
    run_agent(&mut stage, 2000);
    let (objects, version) = (stage.home.objects.clone(), stage.home.version);
    Act::CreatePod("b", PLAIN).perform(&mut stage);
    pass(&mut stage, 10_000);

    stage.truth.restored(stage.now, &stage.config, Side::Home, &objects);
    stage.home.restore(objects, version + 1_000_000_000);
    stage.sever(Side::Home, Failure::Unknown("connection reset".into()));
    Act::CreatePod("b", PLAIN).perform(&mut stage);
    assert_held(&mut stage);
}

#[test]
fn a_twin_is_labelled_while_a_policy_of_its_tenant_limits_its_egress() {
    let mut stage = Stage::new(|config| {
        (config.layout, config.isolated) = (Layout::Single(NAMESPACE.into()), true);
        tenant::configure(config, Default::default());
    });
    let labelled = |stage: &Stage| twins(stage).iter().map(|twin| twin.own_egress).collect::<Vec<_>>();
    Act::CreatePod("a", PLAIN).perform(&mut stage);
    run_agent(&mut stage, 2000);
    assert_eq!(labelled(&stage), [false]);

    let policy = json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"]}});
    stage.create(Side::Home, Kind::NetworkPolicy, &at_home("closed"), policy);
    Act::CreatePod("b", PLAIN).perform(&mut stage);
    pass(&mut stage, 2000);
    assert_eq!(labelled(&stage), [true, true]);

    stage.kill(0);
    stage.delete(Side::Home, Kind::NetworkPolicy, &at_home("closed"), None);
    run_agent(&mut stage, 2000);
    assert_eq!(labelled(&stage), [false, false]);
}

#[test]
fn a_pod_that_came_while_no_agent_led_is_no_sign_of_a_restore() {
    let mut stage = Stage::new(|_| {});
    run_agent(&mut stage, 2000);
    stage.kill(0);
    pass(&mut stage, 30_000);
    Act::CreatePod("b", PLAIN).perform(&mut stage);
    pass(&mut stage, 30_000);
    run_agent(&mut stage, 5000);
    assert_eq!(twins(&stage).len(), 1);

    // It goes while the watch is broken.
    stage.sever(Side::Home, Failure::Expired);
    stage.home.objects.remove(&(Kind::Pod, at_home("b")));
    stage.home.compact();
    pass(&mut stage, 20_000);
    assert_eq!((twins(&stage).len(), brake(&stage)), (1, "NoBrake"));
}
