//! A machine is not given up on what a stale cache lacks.

use holdfast_core::api::{Json, Kind, Side, WatchEvent, marks};
use holdfast_core::model::fleet::State;
use holdfast_sim::Stage;
use holdfast_sim::acts::Act;
use holdfast_sim::cloud::settings;
use holdfast_sim::machines::mishaps::Mishap;
use holdfast_sim::names::at_home;
use holdfast_sim::objects::uid;
use serde_json::{Value, json};

use super::scripted::{JOB, pass, stage_with, states};

/// One warm machine, which the record of a pod that no agent's cache has names in these words.
fn named_unseen(words: &Value) -> Stage {
    let mut stage = stage_with(settings(1, 1));
    stage.delete(Side::Home, Kind::Pod, &at_home("a"), Some(0));
    pass(&mut stage, 30);
    assert_eq!(states(&stage), [(State::Running, 0)]);
    stage.tamper.event = |watch, event| {
        let is_news = matches!(event, WatchEvent::Changed(_) | WatchEvent::Listed(_));
        (watch.kind != Kind::Pod || !is_news).then_some(event)
    };
    Act::CreatePod("a", JOB).perform(&mut stage);
    stage.edit(Side::Home, Kind::Pod, &at_home("a"), |pod| {
        let mut record =
            json!({"format": 1, "pod": uid(pod), "remote": "cloud", "namespace": "n", "name": "m1"});
        words.entries().for_each(|(field, value)| record.set(field, value.clone()));
        pod.slot("metadata").slot("annotations").set(marks::RECORD, record.to_string());
    });
    stage
}

fn assert_kept_until_the_pod_goes(mut stage: Stage, state: State) {
    pass(&mut stage, 40);
    assert_eq!(states(&stage)[0], (state, 0));
    stage.delete(Side::Home, Kind::Pod, &at_home("a"), Some(0));
    pass(&mut stage, 40);
    assert_eq!(states(&stage)[0], (State::Gone, 0));
}

#[test]
fn a_machine_without_power_stays_while_home_itself_has_it_on_record() {
    for words in [json!({"uid": "m1"}), json!({"format": 2, "twin": "m1"})] {
        let mut stage = named_unseen(&words);
        Act::Machine("a", Mishap::PowerOff).perform(&mut stage);
        assert_kept_until_the_pod_goes(stage, State::Stopped);
    }
}

#[test]
fn a_warm_machine_is_no_surplus_while_a_pod_is_claiming_it() {
    let mut stage = named_unseen(&json!({"attempts": 1, "attempt": {"claim": "m1"}}));
    stage.config.use_machines(settings(1, 0));
    stage.boot(0, 0);
    assert_kept_until_the_pod_goes(stage, State::Running);
}
