//! Orders of events on machines that seeds meet too rarely, or that no promise covers.

use std::time::Duration;

use holdfast_core::api::{Failure, Instant, Json, Kind, Side};
use holdfast_core::config::Settings;
use holdfast_core::model::Class;
use holdfast_core::model::fleet::State;
use holdfast_sim::acts::{Act, Shape, perform_all};
use holdfast_sim::cloud::settings;
use holdfast_sim::machines::mishaps::Mishap;
use holdfast_sim::names::at_home;
use holdfast_sim::server::{Call, Op};
use holdfast_sim::stage::Message;
use holdfast_sim::{Stage, Tamper, chores};
use serde_json::{Value, json};

use crate::planted::calls;

pub(super) const JOB: Shape =
    Shape { class: Class::RunOnce, secret: Some(false), token: true, ..Shape::PLAIN };

pub(super) fn stage() -> Stage {
    stage_with(settings(5, 0))
}

pub(super) fn stage_with(settings: Settings) -> Stage {
    let mut stage = Stage::new(|config| config.use_machines(settings.clone()));
    stage.cloud.lag = Duration::from_secs(3);
    Act::CreatePod("a", JOB).perform(&mut stage);
    stage.boot(0, 0);
    stage
}

pub(super) fn pass(stage: &mut Stage, seconds: u64) {
    pass_losing(stage, seconds, |_| false);
}

/// `loses` says which replies go missing.
pub(super) fn pass_losing(stage: &mut Stage, seconds: u64, mut loses: impl FnMut(&Call) -> bool) {
    for _ in 0..seconds * 4 {
        stage.now = Instant(stage.now.0 + 250);
        stage.poll(0);
        chores::perform_due(stage);
        loop {
            if let Some(mut message) = stage.outbox.pop() {
                stage.serve(&mut message);
                let outcome = message.outcome.take().filter(|_| !loses(&message.call));
                stage.reply(&mut message, outcome.unwrap_or(Err(Failure::Unknown("lost".into()))));
            } else if let Some(index) = stage.streams.iter().position(|stream| stream.has_work()) {
                stage.flow(index, usize::MAX);
            } else {
                break;
            }
        }
    }
    assert_eq!(stage.truth.violation, None);
}

pub(super) fn states(stage: &Stage) -> Vec<(State, u32)> {
    stage.cloud.instances.values().map(|it| (it.machine.state, it.host.starts)).collect()
}

pub(super) fn status(stage: &Stage) -> Value {
    stage.home.all(Kind::Pod).next().map(|(_, pod)| pod["status"].clone()).unwrap_or_default()
}

#[test]
fn a_launch_whose_reply_is_lost_yields_one_machine() {
    for is_deleted in [false, true] {
        let (mut stage, mut lost) = (stage(), 0);
        pass_losing(&mut stage, 2, |call| {
            lost += usize::from(call.creates(Kind::Machine));
            call.creates(Kind::Machine)
        });
        assert!(lost > 1);
        if is_deleted {
            Act::DeletePod("a").perform(&mut stage);
        }
        stage.boot(0, 0);
        pass(&mut stage, 40);
        assert_eq!(states(&stage), [if is_deleted { (State::Gone, 0) } else { (State::Running, 1) }]);
        assert_eq!(status(&stage).is_null(), is_deleted);
    }
}

#[test]
fn a_guest_that_is_silent_for_ten_minutes_is_not_terminated() {
    let mut stage = stage();
    pass(&mut stage, 10);
    let before = status(&stage);
    Act::Machine("a", Mishap::Silence).perform(&mut stage);
    for _ in 0..2 {
        pass(&mut stage, 300);
        assert!(status(&stage).to_string().contains("GuestSilent") && status(&stage)["phase"] == "Running");
        stage.boot(0, 0);
    }
    Act::Machine("a", Mishap::Heal).perform(&mut stage);
    pass(&mut stage, 10);
    assert_eq!(states(&stage), [(State::Running, 1)]);
    assert_eq!(status(&stage)["containerStatuses"], before["containerStatuses"]);
    assert!(!status(&stage).to_string().contains("GuestSilent"));
}

/// The denials are of a machine that is too new to show, and the last is read long after it was given.
#[test]
fn a_freeze_does_not_count_as_time_for_which_a_machine_was_denied() {
    let mut stage = stage();
    pass(&mut stage, 2);
    let is_search =
        |message: &Message| matches!((message.call.kind, &message.call.op), (Kind::Machine, Op::Get));
    stage.now = Instant(stage.now.0 + 700);
    stage.poll(0);
    let at = stage.outbox.iter().position(is_search).unwrap();
    let mut search = stage.outbox.remove(at);
    stage.serve(&mut search);
    assert!(matches!(search.outcome, Some(Err(Failure::NotFound))));
    stage.now = Instant(stage.now.0 + 5000);
    stage.reply(&mut search, Err(Failure::NotFound));
    pass(&mut stage, 30);
    assert_eq!(states(&stage), [(State::Running, 1)]);
}

#[test]
fn a_stateful_pod_with_no_record_waits_for_a_listing_that_would_show_its_machine() {
    let mut stage = Stage::new(|config| config.use_machines(settings(5, 1)));
    Act::CreatePod("a", Shape { class: Class::Stateful, ..Shape::PLAIN }).perform(&mut stage);
    stage.boot(0, 0);
    pass(&mut stage, 20);
    perform_all(&mut stage, &[Act::Machine("a", Mishap::Hide), Act::EraseRecord("a")]);
    stage.boot(0, 0);
    pass(&mut stage, 30);
    assert_eq!(states(&stage).iter().map(|(_, starts)| starts).sum::<u32>(), 1);
    assert_eq!(status(&stage)["phase"], "Running");
}

#[test]
fn a_silent_guests_pod_has_all_of_its_grace_period() {
    let mut stage = stage();
    pass(&mut stage, 10);
    Act::Machine("a", Mishap::Silence).perform(&mut stage);
    pass(&mut stage, 60);
    stage.delete(Side::Home, Kind::Pod, &at_home("a"), Some(300));
    for _ in 0..15 {
        Act::EditPod("a").perform(&mut stage);
        pass(&mut stage, 20);
    }
    assert_eq!(states(&stage), [(State::Running, 1)]);
    pass(&mut stage, 30);
    assert_eq!((states(&stage), status(&stage)), (vec![(State::Gone, 1)], Value::Null));
}

#[test]
fn files_stay_as_they_are_while_the_machines_type_is_not_known() {
    let mut stage = stage();
    let limit =
        json!({"path": "memory", "resourceFieldRef": {"containerName": "c", "resource": "limits.memory"}});
    stage.edit(Side::Home, Kind::Pod, &at_home("a"), |pod| {
        pod.slot("spec").append("volumes", [json!({"name": "limits", "downwardAPI": {"items": [limit]}})]);
    });
    pass(&mut stage, 10);
    let files = |stage: &Stage| json!(stage.cloud.instances["m1"].host.files("limits").unwrap());
    let before = files(&stage);
    stage.boot(0, 0);
    pass_losing(&mut stage, 20, |call| call.kind == Kind::MachineType);
    assert_eq!(files(&stage), before);
}

#[test]
fn a_repeat_that_is_refused_for_want_of_rights_says_nothing_of_the_first_launch() {
    let mut stage = stage();
    stage.cloud.lag = Duration::from_secs(5);
    pass_losing(&mut stage, 2, |call| call.creates(Kind::Machine));
    stage.tamper = calls(|_, call| {
        call.creates(Kind::Machine).then(|| Err(Failure::refused("UnauthorizedOperation: ")))
    });
    Act::DeletePod("a").perform(&mut stage);
    pass(&mut stage, 2);
    assert_eq!((states(&stage), status(&stage).is_null()), (vec![(State::Running, 0)], false));
    pass(&mut stage, 40);
    assert_eq!((states(&stage), status(&stage)), (vec![(State::Gone, 0)], Value::Null));
}

#[test]
fn one_finished_machine_yields_to_each_pod_that_could_use_it() {
    let mut stage = stage_with(Settings { linger: Duration::from_secs(300), ..settings(2, 0) });
    Act::CreatePod("b", JOB).perform(&mut stage);
    pass(&mut stage, 15);
    perform_all(&mut stage, &["a", "b"].map(|pod| Act::Machine(pod, Mishap::Finish(0))));
    perform_all(&mut stage, &[Act::DeleteSecret, Act::CreatePod("blocked", JOB)]);
    pass(&mut stage, 30);
    assert_eq!(states(&stage), [(State::Running, 1); 2]);
    Act::CreatePod("c", Shape { secret: None, ..JOB }).perform(&mut stage);
    pass(&mut stage, 40);
    assert_eq!(states(&stage), [(State::Gone, 1), (State::Running, 1), (State::Running, 1)]);
}

/// Only the guest knows of the claim, and it is never heard again.
#[test]
fn a_pod_outlasts_the_warm_machine_that_it_claimed_even_if_that_loses_power() {
    let mut stage = stage_with(settings(1, 1));
    Act::DeletePod("a").perform(&mut stage);
    pass(&mut stage, 30);
    stage.tamper = calls(|stage, call| {
        let is_claimed = stage.cloud.instances.values().any(|it| it.is_billed() && it.marks().is_some());
        let is_held_up = matches!(
            (call.kind, &call.op),
            (Kind::Machine | Kind::Pod, Op::Patch(..)) | (Kind::Machine, Op::Delete(_))
        );
        (is_claimed && is_held_up).then(|| Err(Failure::Unknown("held up".into())))
    });
    Act::CreatePod("a", JOB).perform(&mut stage);
    pass(&mut stage, 5);
    Act::Machine("a", Mishap::Silence).perform(&mut stage);
    stage.boot(0, 0);
    pass(&mut stage, 90);
    Act::Machine("a", Mishap::PowerOff).perform(&mut stage);
    pass(&mut stage, 20);
    stage.tamper =
        calls(|_, call| call.deletes(Kind::Machine).then(|| Err(Failure::Unknown("held up".into()))));
    Act::DeletePod("a").perform(&mut stage);
    pass(&mut stage, 3);
    assert_eq!((states(&stage).pop(), status(&stage).is_null()), (Some((State::Stopped, 0)), false));
    stage.tamper = Tamper::NONE;
    pass(&mut stage, 90);
    assert!(status(&stage).is_null());
}

#[test]
fn a_guests_word_from_before_the_pod_started_is_no_sign_of_a_lost_run() {
    let (mut stage, mut is_cut) = (stage(), false);
    let mut loses = |call: &Call| {
        is_cut |= matches!(&call.op, Op::Patch(_, order) if order["order"] == "allow");
        is_cut && call.kind == Kind::Guest
    };
    pass_losing(&mut stage, 20, &mut loses);
    assert_eq!(stage.cloud.instances.values().filter(|it| it.machine.state == State::Running).count(), 1);
    // As another leader would, which can hear the guest.
    stage.edit(Side::Home, Kind::Pod, &at_home("a"), |pod| {
        pod.set(
            "status",
            json!({"phase": "Running", "containerStatuses": [{"name": "c", "state": {"running": {}}}]}),
        );
    });
    pass_losing(&mut stage, 40, &mut loses);
    assert_eq!(stage.home.get(Kind::Pod, &at_home("a")).unwrap()["status"]["phase"], "Running");
}
