//! The pod network, from a fixed set of seeds.

use holdfast_core::api::{Kind, Side};
use holdfast_core::io::WatchEvent;
use holdfast_sim::Tamper;
use holdfast_sim::network::{Tally, run};

#[test]
fn every_connection_ends_where_it_should() {
    let tallies: Vec<Tally> =
        (0..150).map(|seed| run(seed, Tamper::NONE).unwrap_or_else(|it| panic!("{it}"))).collect();
    let counts: [fn(&Tally) -> usize; 7] = [
        |it| it.to_twins,
        |it| it.to_home,
        |it| it.denied,
        |it| it.strangers,
        |it| it.forgeries,
        |it| it.stale_addresses,
        |it| it.bare,
    ];
    let sums = counts.map(|count| tallies.iter().map(count).sum::<usize>());
    assert!(sums.iter().all(|sum| *sum >= 20), "the worlds are too idle to show anything: {sums:?}");
}

fn assert_found(event: fn(&holdfast_core::io::Watch, WatchEvent) -> Option<WatchEvent>, fault: &str) {
    let mut stories = (0..150).filter_map(|seed| run(seed, Tamper { event, ..Tamper::NONE }).err());
    assert!(stories.any(|story| story.lines().last().is_some_and(|last| last.contains(fault))));
}

#[test]
fn the_checks_find_a_policy_that_is_ignored() {
    assert_found(
        |watch, event| {
            (watch.kind != Kind::NetworkPolicy || matches!(event, WatchEvent::Synced(_))).then_some(event)
        },
        "against",
    );
}

#[test]
fn the_checks_find_a_relay_that_remembers_a_twins_address() {
    assert_found(
        |watch, event| {
            let is_relays =
                (watch.side, watch.kind) == (Side::Remote, Kind::Pod) && watch.query.labels.is_empty();
            let is_end = matches!(&event, WatchEvent::Changed(pod) | WatchEvent::Removed(pod) if pod["status"]["phase"] == "Succeeded");
            (!(is_relays && is_end)).then_some(event)
        },
        "stranger",
    );
}
