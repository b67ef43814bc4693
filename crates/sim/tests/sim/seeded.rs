//! A fixed set of seeds, and a crash after every write.

use holdfast_core::api::Reason;
use holdfast_core::model::Mode;
use holdfast_sim::Run;
use holdfast_sim::reach::Case;
use holdfast_sim::soak::{Soak, World};

pub fn assert_sound(run: Run) -> holdfast_sim::Report {
    let report = run.go();
    assert!(report.violation.is_none(), "{}", run.story(30));
    report
}

/// A seed's story changes with the core, so this takes as many as the rarest case needs.
#[test]
fn the_promises_hold_and_every_proof_and_fault_is_reached() {
    let mut soak = Soak::default();
    while soak.seeds < 3000 || (!soak.unreached().is_empty() && soak.seeds < 30_000) {
        let seeds = soak.seeds..soak.seeds + 1000;
        soak = soak.run(seeds, World::of, 1, 1);
        if let Some((seed, _)) = soak.failed.first() {
            panic!("{}", World::of(*seed).story(*seed, 30));
        }
    }
    assert_eq!(soak.unreached(), [], "{soak}");
    let unpeerings = Mode::ALL.map(|mode| soak.reach.count(Case::Unpeering(mode.name())));
    assert!(
        soak.twins > 3000 && soak.on_machines > 750 && unpeerings.iter().all(|count| *count > 50),
        "the worlds are too idle to show anything: {soak}"
    );
}

#[test]
fn a_few_seeds_are_found_wanting() {
    let unreached = Soak::default().run(0..10, World::of, 1, 1).unreached();
    assert!(unreached.contains(&Case::Proof(Reason::GraceOver)), "{unreached:?}");
}

#[test]
fn a_crash_after_any_write_breaks_no_promise() {
    let mut crashes = 0;
    for seed in 0..80 {
        let calm = Run { faults: false, ..Run::new(seed) };
        for write in 1..=assert_sound(calm).writes {
            assert_sound(Run { crash_after_write: Some(write), ..calm });
            crashes += 1;
        }
    }
    assert!(crashes > 800, "only {crashes} writes were made");
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| Run { trace: true, ..Run::new(seed) }.go();
    for seed in 0..50 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed).trace, run(seed + 1).trace);
    }
}
