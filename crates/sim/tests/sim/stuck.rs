//! Pods that could get stuck: behind requests that hang, behind a gate, or as a DaemonSet's.

use std::time::Duration;

use holdfast_core::api::{Failure, Instant, Json, Kind, Side, marks};
use holdfast_core::model::Class;
use holdfast_sim::acts::{Act, Restarts, Shape};
use holdfast_sim::names::{KEEPER, at_home};
use holdfast_sim::objects::has_status;
use holdfast_sim::server::Op;
use holdfast_sim::{Stage, chores};
use serde_json::{Value, json};

use crate::scripted::{PLAIN, offloaded, step, twin};

/// Lets every process and the remote's kubelet work. The creation of a twin labelled `stuck` is never answered.
fn live(stage: &mut Stage, time: Duration) {
    for _ in 0..time.as_millis() / 100 {
        stage.now = Instant(stage.now.0 + 100);
        (0..=KEEPER).for_each(|seat| stage.poll(seat));
        chores::perform_due(stage);
        let hangs = |op: &Op| matches!(op, Op::Create(twin) if twin["metadata"]["labels"]["stuck"] == "");
        while step(stage, |call| !hangs(&call.op)) {}
    }
}

fn twins(stage: &Stage) -> Vec<Value> {
    stage.remote.all(Kind::Pod).map(|(_, twin)| Value::clone(twin)).collect()
}

#[test]
fn creates_that_hang_delay_neither_a_status_nor_a_delete_and_those_behind_them_say_why() {
    let mut stage = offloaded(PLAIN);
    let spec = stage.home.get(Kind::Pod, &at_home("a")).unwrap()["spec"].clone();
    for number in 0..200 {
        let pod = json!({"metadata": {"labels": {"stuck": ""}}, "spec": spec});
        stage.create(Side::Home, Kind::Pod, &at_home(&format!("stuck-{number}")), pod);
    }
    live(&mut stage, Duration::from_millis(500));
    assert!(has_status(stage.home.get(Kind::Pod, &at_home("a")).unwrap(), "Ready", "True"));
    Act::DeletePod("a").perform(&mut stage);
    live(&mut stage, Duration::from_millis(500));
    assert_eq!(stage.home.get(Kind::Pod, &at_home("a")), None);

    live(&mut stage, Duration::from_secs(4));
    let told = stage.home.all(Kind::Pod).filter(|(_, pod)| pod["status"]["message"].text().contains("hang"));
    assert_eq!(told.count(), 200 - 8, "all but those whose own request is still under way");
}

#[test]
fn the_keepers_twin_is_as_ready_as_the_lost_one_was() {
    for open in [true, false] {
        let mut stage = offloaded(Shape { gated: true, ..PLAIN });
        stage.boot(KEEPER, KEEPER);
        for open in [!open, open] {
            Act::OpenGate("a", open).perform(&mut stage);
            live(&mut stage, Duration::from_secs(1));
        }
        stage.kill(0);
        Act::ForceDeleteTwin("a").perform(&mut stage);
        live(&mut stage, Duration::from_secs(12));
        let twin = &twins(&stage)[0];
        assert!(has_status(twin, "ContainersReady", "True"));
        assert_eq!(has_status(twin, "Ready", "True"), open);
    }
}

/// Format 1 has twins that are marked by the pod's own restart policy alone.
#[test]
fn a_twin_that_may_not_run_twice_is_taken_from_the_keeper_whatever_it_was_marked() {
    let mut stage = offloaded(Shape { class: Class::RunOnce, restarts: Restarts::Container, ..PLAIN });
    stage.kill(0);
    stage.annotate(Side::Remote, Kind::Pod, &twin(&stage), marks::CLASS, Class::Movable.name());
    stage.boot(KEEPER, KEEPER);
    live(&mut stage, Duration::from_secs(1));
    assert_eq!(stage.remote.all(Kind::PodTemplate).count(), 1);

    stage.boot(0, 0);
    live(&mut stage, Duration::from_secs(1));
    stage.kill(0);
    Act::ForceDeleteTwin("a").perform(&mut stage);
    live(&mut stage, Duration::from_secs(12));
    assert_eq!(twins(&stage), [] as [Value; 0]);
}

#[test]
fn a_daemons_pod_is_ready_and_can_be_deleted_while_the_remote_is_away() {
    let mut stage = offloaded(PLAIN);
    stage.tamper.call =
        |_, call| (call.side == Side::Remote).then(|| Err(Failure::Unknown("no route".into())));
    live(&mut stage, Duration::from_secs(45));
    let home = |stage: &Stage, name| stage.home.get(Kind::Pod, &at_home(name)).cloned();
    assert!(has_status(&home(&stage, "a").unwrap(), marks::POD_REACHABLE, "False"));

    let owner = json!({"kind": "DaemonSet", "controller": true});
    let pod = json!({"metadata": {"ownerReferences": [owner]}, "spec": home(&stage, "a").unwrap()["spec"]});
    stage.create(Side::Home, Kind::Pod, &at_home("daemon"), pod);
    live(&mut stage, Duration::from_secs(1));
    assert!(has_status(&home(&stage, "daemon").unwrap(), "Ready", "True"));
    Act::DeletePod("daemon").perform(&mut stage);
    live(&mut stage, Duration::from_secs(1));
    assert_eq!((home(&stage, "daemon"), &stage.truth.violation), (None, &None));
}
