//! A claim's disk, through faults at every step.

use std::time::Duration;

use holdfast_core::api::{Json, Kind, Side};
use holdfast_core::config::Settings;
use holdfast_core::model::Class;
use holdfast_core::model::fleet::State;
use holdfast_sim::Stage;
use holdfast_sim::acts::{Act, Shape};
use holdfast_sim::cloud::settings;
use holdfast_sim::machines::mishaps::Mishap;
use holdfast_sim::names::{CLAIM, at_home};

use super::scripted::{pass, pass_losing, states, status};

const MEMBER: Shape = Shape { class: Class::Stateful, claim: true, ..Shape::PLAIN };

fn stage(settings: Settings) -> Stage {
    let settings = Settings { subnets: ["east", "west"].map(Into::into).into(), ..settings };
    let mut stage = Stage::new(|config| config.use_machines(settings.clone()));
    stage.cloud.lag = Duration::from_secs(1);
    Act::CreatePod("a", MEMBER).perform(&mut stage);
    stage.boot(0, 0);
    stage
}

/// The machines that have power, and the disk mounted.
fn writers(stage: &Stage) -> usize {
    stage
        .cloud
        .instances
        .values()
        .filter(|it| it.machine.state == State::Running && !it.host.tree.disks.is_empty())
        .count()
}

#[test]
fn a_disk_follows_its_pod_through_any_fault_and_goes_only_with_its_claim() {
    let mut moves = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut stage = stage(settings(4, random.usize(..2)));
        for _ in 0..40 {
            let mishap = [
                Mishap::PowerOff,
                Mishap::Reboot,
                Mishap::Interrupt,
                Mishap::Notice(60),
                Mishap::Silence,
                Mishap::CrashGuest(Some(random.usize(..4))),
            ];
            match random.usize(..24) {
                index @ 0..6 => Act::Machine("a", mishap[index]).perform(&mut stage),
                6..9 => stage.boot(0, 0),
                9 => Act::DeletePod("a").perform(&mut stage),
                10 => Act::Machine("", Mishap::Heal).perform(&mut stage),
                _ => Act::CreatePod("a", MEMBER).perform(&mut stage),
            }
            pass_losing(&mut stage, 1, |call| call.kind != Kind::Lease && random.u8(..12) == 0);
            assert!(writers(&stage) <= 1, "seed {seed}");
        }
        Act::Machine("", Mishap::Heal).perform(&mut stage);
        for _ in 0..3 {
            Act::CreatePod("a", MEMBER).perform(&mut stage);
            pass(&mut stage, 40);
        }
        let running =
            stage.cloud.instances.values().filter(|it| it.host.runs() && it.host.tree.disks.contains(CLAIM));
        assert_eq!(
            (running.count(), stage.cloud.disks_made.len()),
            (1, 1),
            "seed {seed}: {}",
            status(&stage)
        );
        moves += states(&stage).iter().filter(|(_, starts)| *starts > 0).count() - 1;

        Act::DeletePod("a").perform(&mut stage);
        pass(&mut stage, 30);
        assert_eq!(stage.cloud.disks.len(), 1, "seed {seed}");
        Act::DeleteUnusedClaim.perform(&mut stage);
        stage.boot(0, 0);
        pass(&mut stage, 60);
        assert_eq!((stage.cloud.disks.len(), stage.home.all(Kind::Volume).count()), (0, 0), "seed {seed}");
    }
    assert!(moves > 30, "the disk has moved only {moves} times");
}

#[test]
fn a_second_pod_waits_with_no_machine_until_the_first_has_gone() {
    let mut stage = stage(settings(4, 0));
    pass(&mut stage, 20);
    Act::CreatePod("b", MEMBER).perform(&mut stage);
    pass(&mut stage, 20);
    let waiting = &stage.home.get(Kind::Pod, &at_home("b")).unwrap()["status"];
    assert!(waiting["message"].text().contains("pod a has claim") && states(&stage).len() == 1, "{waiting}");
    Act::DeletePod("a").perform(&mut stage);
    pass(&mut stage, 40);
    assert_eq!(states(&stage), [(State::Gone, 1), (State::Running, 1)]);
}

#[test]
fn a_finished_pod_gives_its_disk_up_to_the_next() {
    let mut stage = stage(Settings { linger: Duration::from_secs(300), ..settings(4, 0) });
    stage.delete(Side::Home, Kind::Pod, &at_home("a"), Some(0));
    for name in ["b", "c"] {
        Act::CreatePod(name, Shape { class: Class::RunOnce, ..MEMBER }).perform(&mut stage);
        pass(&mut stage, 30);
        Act::Machine(name, Mishap::Finish(0)).perform(&mut stage);
        pass(&mut stage, 5);
    }
    assert_eq!(states(&stage), [(State::Gone, 1), (State::Running, 1)]);
}

#[test]
fn a_lost_disk_is_never_replaced_by_an_empty_one() {
    let mut stage = stage(settings(4, 0));
    pass(&mut stage, 20);
    Act::Machine("a", Mishap::Interrupt).perform(&mut stage);
    stage.cloud.disks.clear();
    pass(&mut stage, 60);
    assert!(status(&stage)["message"].text().contains("never replaced"), "{}", status(&stage));
    assert_eq!((states(&stage).pop(), stage.cloud.disks_made.len()), (Some((State::Running, 0)), 1));
}

#[test]
fn an_agent_that_may_not_keep_volumes_says_so() {
    let mut stage = stage(Settings { takes_claims: false, ..settings(4, 0) });
    pass(&mut stage, 10);
    assert!(status(&stage)["message"].text().contains("roles-machines.yaml") && states(&stage).is_empty());
}
