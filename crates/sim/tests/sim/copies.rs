//! Copies that must not be made, and copies that follow a namespace's places.

use holdfast_core::api::{Kind, Side};
use holdfast_core::json::Json;
use holdfast_core::marks;
use holdfast_sim::Stage;
use holdfast_sim::acts::{Act, SECRET, Shape, at_home};

use crate::scripted::pass;

const MOUNTING: Shape = Shape { secret: Some(false), ..Shape::PLAIN };

#[test]
fn an_owners_no_takes_the_copy_away_and_no_twin_whenever_the_agent_crashes() {
    for lived in [0, 50, 2000] {
        let mut stage = Stage::new(|_| {});
        Act::CreatePod("a", MOUNTING).perform(&mut stage);
        stage.boot(0, 0);
        pass(&mut stage, 2000);
        let count = |stage: &Stage| [Kind::Secret, Kind::Pod].map(|kind| stage.remote.all(kind).count());
        assert_eq!(count(&stage), [1, 1]);

        stage.edit(Side::Home, Kind::Secret, &at_home(SECRET), |secret| {
            secret.slot("metadata").slot("annotations").set(marks::REFLECT, "false");
        });
        pass(&mut stage, lived);
        Act::CreatePod("b", MOUNTING).perform(&mut stage);
        stage.boot(0, 0);
        pass(&mut stage, 10_000);
        assert_eq!(count(&stage), [0, 1]);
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
    stage.boot(0, 0);
    pass(&mut stage, 2000);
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
