//! One writable copy, never none.

use holdfast_sim::moves::{Flaw, run};

#[test]
fn no_acknowledged_write_is_lost_and_every_move_ends() {
    for seed in 0..100 {
        if let Err(story) = run(seed, None) {
            panic!("seed {seed}:\n{story}");
        }
    }
}

/// Two members' moves were under way at once, and a command retained a volume after another had ended the move.
#[test]
fn commands_that_overlap_leave_nothing_stuck() {
    for seed in [46001, 62193, 64849, 68273] {
        run(seed, None).unwrap_or_else(|story| panic!("seed {seed}:\n{story}"));
    }
}

#[test]
fn the_checker_finds_a_planted_fault() {
    for flaw in [Flaw::Porous, Flaw::RetainIgnored, Flaw::VersionsIgnored] {
        let is_found = |seed| run(seed, Some(flaw)).is_err_and(|story| story.contains("OneWritableCopy"));
        assert!((0..2000).any(is_found), "{flaw:?}");
    }
}
