//! The pod network, from a fixed set of seeds.

use std::sync::Arc;

use holdfast_core::api::{Kind, Side, WatchEvent, marks};
use holdfast_core::config::Relayed;
use holdfast_sim::acts::{Act, perform_all};
use holdfast_sim::names::{SERVICE, at_home};
use holdfast_sim::network::{Tally, run};
use holdfast_sim::objects::has_mark;
use holdfast_sim::{Stage, Tamper};
use serde_json::json;

use crate::scripted::{PLAIN, pass};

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

fn assert_found(event: fn(&holdfast_core::api::Watch, WatchEvent) -> Option<WatchEvent>, fault: &str) {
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

#[test]
fn a_service_is_public_only_while_its_ingress_is() {
    let mut stage = Stage::new(|config| {
        let (range, namespace) = ("198.18.0.0/18".parse().unwrap(), Arc::<str>::from("peer"));
        config.network.exposure = true;
        config.network.relayed =
            Some(Relayed { range, relay_namespace: namespace.clone(), gateway_namespace: namespace });
    });
    perform_all(&mut stage, &[Act::CreatePod("a", PLAIN), Act::EditService(false)]);
    let (metadata, backend) =
        (json!({"annotations": {marks::EXPOSE: "true"}}), json!({"service": {"name": SERVICE}}));
    let ingress = json!({"metadata": metadata, "spec": {"defaultBackend": backend}});
    stage.create(Side::Home, Kind::Ingress, &at_home("web"), ingress);
    stage.boot(0, 0);
    let is_public = |stage: &mut Stage| {
        pass(stage, 2000);
        stage.remote.values(Kind::Service).any(|copy| has_mark(copy, marks::PUBLIC))
    };
    assert!(is_public(&mut stage));
    stage.delete(Side::Home, Kind::Ingress, &at_home("web"), None);
    assert!(!is_public(&mut stage));
}
