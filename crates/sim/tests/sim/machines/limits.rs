//! The cap on the cost, and the provider's notices.

use holdfast_core::api::{Json, Kind};
use holdfast_core::config::Settings;
use holdfast_core::model::Class;
use holdfast_core::model::fleet::State;
use holdfast_sim::Stage;
use holdfast_sim::acts::{Act, Shape};
use holdfast_sim::cloud::settings;
use holdfast_sim::machines::mishaps::Mishap;
use holdfast_sim::names::at_home;
use serde_json::Value;

use super::scripted::{JOB, pass, stage, stage_with, states, status};

fn disruption(stage: &Stage) -> Value {
    status(stage)["conditions"].item("type", "DisruptionTarget")["reason"].clone()
}

/// The small type costs 1, and the large one 2.
#[test]
fn machines_never_cost_more_than_the_cap_and_a_pod_comes_before_the_pool() {
    let mut stage = stage_with(Settings { budget: Some(2), ..settings(9, 3) });
    let run = |stage: &mut Stage| {
        for _ in 0..60 {
            pass(stage, 1);
            let billed = stage.cloud.instances.values().filter(|it| it.is_billed());
            assert!(billed.map(|it| if it.machine.kind == "small" { 1 } else { 2 }).sum::<u32>() <= 2);
        }
    };
    run(&mut stage);
    ["b", "c"].into_iter().for_each(|name| Act::CreatePod(name, JOB).perform(&mut stage));
    run(&mut stage);
    let waits = |pod: &&Value| pod["status"]["message"].text().contains("--max-hourly-cost");
    assert_eq!(stage.home.values(Kind::Pod).filter(waits).count(), 1);
    Act::DeletePod("a").perform(&mut stage);
    run(&mut stage);
    assert!(stage.home.values(Kind::Pod).all(|pod| pod["status"]["phase"] == "Running"));
}

#[test]
fn a_job_is_warned_of_a_retirement_at_once_and_stopped_only_just_before_it() {
    let mut stage = stage();
    pass(&mut stage, 10);
    Act::Machine("a", Mishap::Notice(700)).perform(&mut stage);
    pass(&mut stage, 60);
    assert_eq!(
        (disruption(&stage), &status(&stage)["phase"]),
        ("ScheduledRetirement".into(), &"Running".into())
    );
    pass(&mut stage, 60);
    assert_eq!(
        (disruption(&stage), &status(&stage)["phase"]),
        ("ScheduledRetirement".into(), &"Failed".into())
    );
    assert_eq!(states(&stage), [(State::Gone, 1)]);
}

#[test]
fn a_pod_that_restarts_goes_on_elsewhere_before_its_spot_machine_is_taken() {
    let mut stage = stage();
    stage.delete(holdfast_core::api::Side::Home, Kind::Pod, &at_home("a"), Some(0));
    Act::CreatePod("a", Shape { class: Class::Movable, ..JOB }).perform(&mut stage);
    pass(&mut stage, 15);
    Act::Machine("a", Mishap::Notice(120)).perform(&mut stage);
    pass(&mut stage, 45);
    assert_eq!(
        (states(&stage), disruption(&stage)),
        (vec![(State::Gone, 1), (State::Running, 1)], Value::Null)
    );
}
