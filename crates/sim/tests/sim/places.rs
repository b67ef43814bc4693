//! Several remotes, from a fixed set of seeds.

use holdfast_core::api::{Json, Kind, Patch, Reason, Side, marks};
use holdfast_sim::places::{HONEST, Plant, Tally, run};
use holdfast_sim::reach::Case;
use holdfast_sim::server::Op;

#[test]
fn every_pod_finds_a_place_that_has_room_and_no_gang_is_split() {
    let mut tallies: Vec<Tally> = Vec::new();
    // A seed's story changes with the core, so this takes as many as the rarest case needs.
    for seed in 0..1000 {
        if seed >= 200 && tallies.iter().map(|it| it.contests).sum::<usize>() >= 3 {
            break;
        }
        tallies.push(run(seed, HONEST).unwrap_or_else(|it| panic!("{it}")));
    }
    let counts: [fn(&Tally) -> usize; 6] = [
        |it| it.started[0],
        |it| it.started[1],
        |it| it.started[2],
        |it| it.gangs_started,
        |it| it.left_waiting,
        |it| it.started_with_devices,
    ];
    let sum = |count: fn(&Tally) -> usize| tallies.iter().map(count).sum::<usize>();
    let sums = counts.map(sum);
    assert!(sums.iter().all(|sum| *sum >= 50), "the worlds are too idle to show anything: {sums:?}");
    let reached = |reason| tallies.iter().map(|it| it.reach.count(Case::Proof(reason))).sum::<u64>();

    let rarer = [
        reached(Reason::Preempted),
        reached(Reason::Drifted),
        sum(|it| it.contests) as u64,
        sum(|it| it.started_in_pools) as u64,
        sum(|it| it.rejoined) as u64,
    ];
    assert!(rarer.iter().all(|sum| *sum >= 3), "likewise: {rarer:?}");
}

/// A gang that had begun to ask again did not count as waiting, and one that tried in vain cut a round short.
#[test]
fn room_goes_to_the_highest_priority_where_gangs_compete() {
    for seed in [278, 532] {
        run(seed, HONEST).unwrap_or_else(|it| panic!("{it}"));
    }
}

/// A round was cut short, had expired, or was forgotten at a passing lack of room or under a limit.
#[test]
fn a_round_that_goes_wrong_is_made_up_for_and_ends() {
    for seed in [1030, 4019, 5141, 9170] {
        run(seed, HONEST).unwrap_or_else(|it| panic!("{it}"));
    }
}

fn assert_found(plant: Plant, fault: &str) {
    let mut stories = (0..3000).filter_map(|seed| run(seed, plant).err());
    assert!(stories.any(|story| story.lines().last().is_some_and(|last| last.contains(fault))));
}

#[test]
fn the_checks_find_a_gang_that_is_left_to_the_scheduler() {
    assert_found(
        |call| match &mut call.op {
            Op::Patch(_, ungating) if call.side == Side::Home => {
                drop(ungating.get_mut("spec").map(|spec| spec.remove("nodeSelector")))
            }
            _ => {}
        },
        "is split",
    );
}

#[test]
fn the_checks_find_a_placeholder_that_could_run() {
    assert_found(
        |call| {
            if let (Op::Create(pod), Kind::Pod) = (&mut call.op, call.kind) {
                let labels = pod.slot("metadata").slot("labels");
                labels.remove(marks::RESERVES).as_str().inspect(|uid| labels.set(marks::POD_UID, *uid));
            }
        },
        "not bound to",
    );
}

#[test]
fn the_checks_find_a_twin_that_loses_its_placeholders_room() {
    assert_found(
        |call| match &mut call.op {
            Op::Patch(Patch::Status, patch) if call.side == Side::Remote => {
                patch.slot("status").set("nominatedNodeName", "nowhere")
            }
            _ => {}
        },
        "is bound, and does not run",
    );
}

#[test]
fn the_checks_find_replicas_that_flap() {
    assert_found(
        |call| {
            if let Op::Patch(_, binding) = &mut call.op {
                binding.pointer_mut("/metadata/annotations").map(|all| all.remove(marks::STAYS));
            }
        },
        "never stop",
    );
}

#[test]
fn the_checks_find_a_twin_that_loses_its_placeholders_devices() {
    assert_found(
        |call| match &mut call.op {
            Op::Create(pod) if call.key.name.ends_with("-devices") => {
                drop(pod.slot("spec").remove("resourceClaims"))
            }
            _ => {}
        },
        "is bound, and does not run",
    );
}
