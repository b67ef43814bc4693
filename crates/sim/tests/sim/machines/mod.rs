//! The promises for machines, and for the guest with its volume manager.

mod admission;
mod disks;
mod limits;
mod proofs;
mod scripted;

use holdfast_core::api::{Instant, Kind, marks};
use holdfast_core::guest::protocol::{Order, Stamp, Wiring};
use holdfast_core::guest::volume_path;
use holdfast_core::guest::volumes::{File, Files};
use holdfast_core::model::fleet::State;
use holdfast_sim::cloud::host::{Container, Host, Skip};
use holdfast_sim::server::Op;
use holdfast_sim::{Promise, Run, Tamper};
use serde_json::json;

use crate::planted::{assert_found_in, calls};
use crate::seeded::assert_sound;

fn run(seed: u64) -> Run {
    Run { machines: true, ..Run::new(seed) }
}

#[test]
fn a_crash_after_any_write_breaks_no_promise() {
    for calm in (0..25).map(|seed| Run { faults: false, ..run(seed) }) {
        for write in 1..=assert_sound(calm).writes {
            assert_sound(Run { crash_after_write: Some(write), ..calm });
        }
    }
}

#[test]
fn each_checker_finds_a_planted_fault() {
    let plant = |tamper: Tamper| move |seed| Run { tamper, ..run(seed) };
    let denies_all = calls(|_, call| match (call.kind, &call.op) {
        (Kind::Machine, Op::List(_)) => Some(Ok(json!([]).into())),
        _ => None,
    });
    assert_found_in(Promise::Convergence, "", plant(denies_all));
    let says_gone = calls(|stage, call| {
        let mut all: Vec<_> =
            stage.cloud.instances.values().map(|it| (it.machine.clone(), it.silent)).collect();
        all.iter_mut().filter(|(_, silent)| *silent).for_each(|(machine, _)| machine.state = State::Gone);
        let listing = json!(all.into_iter().map(|(machine, _)| machine).collect::<Vec<_>>());
        matches!((call.kind, &call.op), (Kind::Machine, Op::List(_))).then(|| Ok(listing.into()))
    });
    for promise in [Promise::NoFalseVerdict, Promise::NoEarlyRelease] {
        assert_found_in(promise, "", plant(says_gone));
    }
    let ends_the_first = calls(|_, call| {
        if let (Kind::Machine, Op::Delete(_)) = (call.kind, &call.op) {
            call.key.name = if *call.key.name == *"m1" { "m2" } else { "m1" }.into();
        }
        None
    });
    for promise in [Promise::NoUnwarrantedDelete, Promise::OwnObjectsOnly] {
        assert_found_in(promise, "", plant(ends_the_first));
    }
}

#[test]
fn so_does_each_checker_of_a_machine() {
    let broken = |skips, has_volume| {
        let mut host = Host::default();
        host.skips = skips;
        let rest = |host: &mut Host| (0..5).for_each(|_| _ = host.advance(Instant(0)));
        for step in [0, 1, 2, 3, 5] {
            if step == 5 {
                host.crash();
                host.container = Container::Ended(0);
                rest(&mut host);
                host.restart_kubelet();
            }
            rest(&mut host);
            if host.broken.is_some() {
                break;
            }
            host.obey(order(step, &host, has_volume));
            rest(&mut host);
        }
        host.broken.map(|(promise, _)| promise)
    };
    for (promise, skip, has_volume) in [
        (Promise::AtMostOnce, Skip::Seal, false),
        (Promise::TeardownNeedsOnlyIdentity, Skip::TeardownAfterRestart, true),
    ] {
        assert_eq!([None, Some(skip)].map(|skips| broken(skips, has_volume)), [None, Some(promise)]);
    }
}

fn files(version: u8) -> Files {
    ["a", "deep/b", ["old", "new"][usize::from(version)]]
        .map(|path| (path.into(), File::private([version])))
        .into()
}

/// The orders of a pod's life, with two deliveries.
fn order(step: usize, host: &Host, has_volume: bool) -> Order {
    let (pod, stamp) = (String::from("p"), Stamp { digest: String::new(), tokens: None });
    match step {
        0 => Order::Connect(Wiring { address: 1.into(), gateway: 2.into(), domain: String::new() }),
        1 => Order::Claim { marks: [(marks::POD_UID.into(), pod)].into() },
        2 => Order::Allow { pod },
        3 | 4 => {
            let mounted = Vec::from_iter(
                has_volume.then(|| json!({"name": "v", "hostPath": {"path": volume_path("v")}})),
            );
            let manifest = json!({"spec": {"containers": [{}], "volumes": mounted}});
            let volumes = has_volume
                .then(|| ("v".into(), (stamp.clone(), files(step as u8 - 3))))
                .into_iter()
                .collect();
            Order::Deliver { pod, after: host.said.delivered, manifest: Some((stamp, manifest)), volumes }
        }
        _ => Order::Stop { pod: Some(pod), grace: Some(1), gated: false },
    }
}

/// Gives each order until a guest has taken it, as an agent does. A reader must never see a mix of versions.
fn live(crash_after: usize, stop_after: usize) -> Host {
    let mut host = Host::default();
    host.steps_left = Some(crash_after);
    for step in (0..stop_after).chain([usize::MAX]) {
        for _ in 0..4 {
            host.advance(Instant(0));
            assert!(host.files("v").is_none_or(|seen| seen == files(0) || seen == files(1)));
            // With the last delivery cut short, its source is gone for good.
            if host.obey(order(step, &host, true)).is_none() && step == stop_after - 1 {
                break;
            }
        }
    }
    (0..5).for_each(|_| _ = host.advance(Instant(0)));
    host
}

#[test]
fn a_guest_that_dies_at_any_step_still_tears_everything_down() {
    assert_eq!(live(usize::MAX, 5).starts, 1);
    let steps = usize::MAX - live(usize::MAX, 5).steps_left.unwrap();
    assert!(steps > 25, "there are only {steps} steps");
    for (crash_after, stop_after) in (0..=steps).flat_map(|crash| [(crash, 4), (crash, 5)]) {
        let host = live(crash_after, stop_after);
        let is_clean = host.said.gone && !host.runs() && !host.tree.has_volumes();
        assert!(is_clean && host.broken.is_none(), "after {crash_after} steps: {:?}", host.broken);
    }
}
