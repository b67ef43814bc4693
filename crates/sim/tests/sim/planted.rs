//! Each test plants a fault between the core and the clusters, and a checker must find it.

use std::sync::Arc;

use holdfast_core::api::{Failure, Json, Kind, Outcome, Patch, Side, Watch, WatchEvent, marks, version_of};
use holdfast_core::model::Mode;
use holdfast_sim::names::{ACCOUNT, SECRET, at_home};
use holdfast_sim::objects::{has_mark, set_mark};
use holdfast_sim::server::{Call, Op};
use holdfast_sim::{Promise, Run, Stage, Tamper};
use serde_json::{Value, json};

/// Finds a seed that is sound as it is, and breaks `promise` with the fault planted.
fn assert_found(promise: Promise, words: &str, tamper: Tamper) {
    assert_found_in(promise, words, |seed| Run { tamper, ..Run::new(seed) });
}

pub fn assert_found_in(promise: Promise, words: &str, run: impl Fn(u64) -> Run) {
    let finds = |seed: &u64| {
        let violation = run(*seed).go().violation;
        violation.is_some_and(|violation| violation.promise == promise && violation.what.contains(words))
    };
    let seed = (0..20_000).find(finds).expect("the planted fault went unnoticed");
    assert_eq!(Run { tamper: Tamper::NONE, ..run(seed) }.go().violation, None);
    println!("{}", run(seed).story(10));
}

pub fn calls(call: fn(&Stage, &mut Call) -> Option<Outcome>) -> Tamper {
    Tamper { call, ..Tamper::NONE }
}

pub fn events(event: fn(&Watch, WatchEvent) -> Option<WatchEvent>) -> Tamper {
    Tamper { event, ..Tamper::NONE }
}

/// Shows a listed object as `change` leaves it.
fn relisted(event: WatchEvent, applies: bool, change: fn(&mut Value)) -> Option<WatchEvent> {
    match event {
        WatchEvent::Listed(mut object) if applies => {
            change(Arc::make_mut(&mut object));
            Some(WatchEvent::Listed(object))
        }
        other => Some(other),
    }
}

pub fn ungated(_: &Stage, call: &mut Call) -> Option<Outcome> {
    if let (Kind::Pod, Op::Create(twin)) = (call.kind, &mut call.op) {
        twin.slot("spec").remove("schedulingGates");
    }
    None
}

fn fails() -> Option<Outcome> {
    Some(Err(Failure::Unknown("planted".into())))
}

/// Answers reads of one side's pods as an unloaded cache would.
fn reads_nothing(side: Side, call: &Call) -> Option<Outcome> {
    match call.op {
        _ if (call.side, call.kind) != (side, Kind::Pod) => None,
        Op::Get => Some(Err(Failure::NotFound)),
        Op::List(_) => Some(Ok(Arc::new(json!({"metadata": {"resourceVersion": "9999"}, "items": []})))),
        _ => None,
    }
}

fn lists_nothing(side: Side, watch: &Watch, event: WatchEvent) -> Option<WatchEvent> {
    Some(event).filter(|event| {
        !((watch.side, watch.kind) == (side, Kind::Pod) && matches!(event, WatchEvent::Listed(_)))
    })
}

#[test]
fn restart_race() {
    let tamper = Tamper {
        call: |_, call| reads_nothing(Side::Remote, call),
        event: |watch, event| lists_nothing(Side::Remote, watch, event),
    };
    assert_found(Promise::NoFalseVerdict, "has not ended", tamper);
}

#[test]
fn ghost_pod() {
    let status_needs_the_account = calls(|stage, call| {
        let is_status = call.kind == Kind::Pod && matches!(call.op, Op::Patch(Patch::Status, _));
        fails().filter(|_| is_status && stage.home.get(Kind::ServiceAccount, &at_home(ACCOUNT)).is_none())
    });
    assert_found(Promise::Convergence, "is a ghost", status_needs_the_account);
}

#[test]
fn dangling_sweep() {
    let tamper = Tamper {
        call: |_, call| reads_nothing(Side::Home, call),
        event: |watch, event| lists_nothing(Side::Home, watch, event),
    };
    assert_found(Promise::NoUnwarrantedDelete, "no evidence", tamper);
}

#[test]
fn stuck_volume() {
    let teardown_needs_the_secret = calls(|stage, call| {
        let is_teardown = call.side == Side::Remote && call.deletes(Kind::Pod);
        fails().filter(|_| is_teardown && stage.home.get(Kind::Secret, &at_home(SECRET)).is_none())
    });
    assert_found(Promise::TeardownNeedsOnlyIdentity, "terminating", teardown_needs_the_secret);
}

#[test]
fn unwanted_failover() {
    let tamper = events(|watch, event| {
        let applies = (watch.side, watch.kind) == (Side::Home, Kind::Namespace);
        relisted(event, applies, |namespace| set_mark(namespace, marks::ON_PARTITION, "failover:0s"))
    });
    assert_found(Promise::NoUnwarrantedDelete, "to be held", tamper);
    assert_found(Promise::NoUnwarrantedDelete, "before its time", tamper);
}

#[test]
fn no_unwarranted_delete() {
    let tolerations_keep_their_seconds = calls(|_, call| {
        if let (Side::Home, Kind::Pod, Op::Patch(Patch::Merge, patch)) = (call.side, call.kind, &mut call.op)
        {
            patch.remove("spec");
        }
        None
    });
    assert_found(Promise::NoUnwarrantedDelete, "Kubernetes evicted", tolerations_keep_their_seconds);
}

#[test]
fn no_false_verdict() {
    let a_refusal_fails_the_pod = calls(|_, call| {
        if let Op::Patch(Patch::Status, patch) = &mut call.op
            && patch["status"]["reason"] == "RemoteRefused"
        {
            patch.slot("status").set("phase", "Failed");
        }
        None
    });
    assert_found(Promise::NoFalseVerdict, "has not ended", a_refusal_fails_the_pod);
}

#[test]
fn at_most_once() {
    assert_found(Promise::AtMostOnce, "second twin", calls(ungated));
}

#[test]
fn no_early_release() {
    let no_grace = calls(|_, call| {
        if let (Side::Remote, Op::Delete(options)) = (call.side, &mut call.op) {
            options.set("gracePeriodSeconds", 0);
        }
        None
    });
    assert_found(Promise::NoFalseVerdict, "has not ended", no_grace);
    let no_grace_and_no_verdict = calls(|stage, call| match (call.side, &mut call.op) {
        (Side::Remote, Op::Delete(options)) => {
            options.set("gracePeriodSeconds", 0);
            None
        }
        (Side::Home, Op::Patch(Patch::Status, patch)) if patch["status"]["phase"] == "Failed" => {
            stage.home.get(Kind::Pod, &call.key).map(|_| Err(Failure::refused("planted")))
        }
        _ => None,
    });
    assert_found(Promise::NoEarlyRelease, "remained", no_grace_and_no_verdict);
}

#[test]
fn own_objects_only() {
    let a_taken_name_is_overwritten = calls(|stage, call| {
        let taken = stage.remote.get(Kind::Secret, &call.key).filter(|_| call.kind == Kind::Secret);
        if let (Op::Create(body), Some(_)) = (&call.op, taken) {
            call.op = Op::Patch(Patch::Merge, body.clone());
        }
        None
    });
    assert_found(Promise::OwnObjectsOnly, "not this agent's", a_taken_name_is_overwritten);
}

#[test]
fn teardown_needs_only_identity() {
    let release_needs_the_account = calls(|stage, call| {
        let is_release = call.side == Side::Home && call.deletes(Kind::Pod);
        fails().filter(|_| is_release && stage.home.get(Kind::ServiceAccount, &at_home(ACCOUNT)).is_none())
    });
    assert_found(Promise::TeardownNeedsOnlyIdentity, "terminating", release_needs_the_account);
}

#[test]
fn convergence() {
    let copies_are_never_removed = calls(|_, call| fails().filter(|_| call.deletes(Kind::Secret)));
    assert_found(Promise::Convergence, "left over", copies_are_never_removed);
}

#[test]
fn a_frozen_leader_does_harm_once_its_writes_are_unconditional() {
    let no_version = calls(|stage, call| {
        let current = stage
            .home
            .get(call.kind, &call.key)
            .filter(|_| call.side == Side::Home && call.kind == Kind::Pod);
        if let (Op::Patch(_, patch), Some(current)) = (&mut call.op, current) {
            patch.slot("metadata").set("resourceVersion", version_of(current).to_string());
        }
        None
    });
    assert_found(Promise::NoFalseVerdict, "", no_version);
}

#[test]
fn the_keeper_revives_released_pods_once_it_cannot_be_told() {
    let no_release = calls(|stage, call| match &call.op {
        Op::Patch(_, patch) if has_mark(patch, marks::RELEASED) => {
            stage.remote.get(call.kind, &call.key).map(|_| Err(Failure::refused("planted")))
        }
        _ => None,
    });
    assert_found(Promise::AtMostOnce, "revived", no_release);
}

/// Shows the agent every object of one home kind as `change` leaves it.
fn distorted(kind: Kind, watch: &Watch, event: WatchEvent, change: fn(&mut Value)) -> Option<WatchEvent> {
    match event {
        WatchEvent::Changed(mut object) if (watch.side, watch.kind) == (Side::Home, kind) => {
            change(Arc::make_mut(&mut object));
            Some(WatchEvent::Changed(object))
        }
        other => Some(other),
    }
}

#[test]
fn data_goes_once_a_volume_passes_for_released() {
    fn release(volume: &mut Value) {
        if has_mark(volume, marks::CLAIM_UID) {
            volume.slot("status").set("phase", "Released");
        }
    }
    let tamper = Tamper {
        event: |watch, event| distorted(Kind::Volume, watch, event, release),
        call: |stage, call| match (call.side, call.kind, &call.op) {
            (Side::Home, Kind::Claim, Op::Get) => Some(Err(Failure::NotFound)),
            (Side::Home, Kind::Volume, Op::Get) => {
                let mut volume = Value::clone(stage.home.get(call.kind, &call.key)?);
                release(&mut volume);
                Some(Ok(Arc::new(volume)))
            }
            _ => None,
        },
    };
    assert_found(Promise::NoUnwarrantedDelete, "claim was not deleted", tamper);
}

#[test]
fn data_is_replaced_once_its_record_is_ignored() {
    let tamper = events(|watch, event| {
        distorted(Kind::Volume, watch, event, |volume| set_mark(volume, marks::CLAIM_UID, Value::Null))
    });
    assert_found(Promise::NoUnwarrantedDelete, "data was replaced", tamper);
}

#[test]
fn a_service_is_lost_once_an_empty_list_passes_for_proof() {
    let tamper = Tamper {
        event: |watch, event| {
            let is_service = (watch.side, watch.kind) == (Side::Home, Kind::Service);
            Some(event).filter(|event| !(is_service && matches!(event, WatchEvent::Listed(_))))
        },
        call: |_, call| {
            ((call.side, call.kind) == (Side::Home, Kind::Service)).then_some(Err(Failure::NotFound))
        },
    };
    assert_found(Promise::NoUnwarrantedDelete, "still to be reflected", tamper);
}

fn is_unpeering(stage: &Stage, mode: Mode) -> bool {
    stage.truth.unpeering.order.as_ref().is_some_and(|order| order.mode == mode)
}

#[test]
fn a_handover_kills_a_twin_that_it_takes_for_gated() {
    let tamper = calls(|stage, call| {
        let Op::List(query) = &call.op else { return None };
        let lists_twins = (call.side, call.kind) == (Side::Remote, Kind::Pod) && query.labels.len() == 2;
        let is_disconnected = stage.home.values(Kind::Node).any(|node| has_mark(node, marks::DISCONNECTED));
        (lists_twins && is_disconnected && is_unpeering(stage, Mode::Handover)).then(|| {
            let mut twins: Vec<Value> = stage.remote.values(Kind::Pod).cloned().collect();
            let gates = json!([{"name": marks::GATE}]);
            twins.iter_mut().for_each(|twin| twin.slot("spec").set("schedulingGates", gates.clone()));
            Ok(Arc::new(json!({"metadata": {"resourceVersion": "9999"}, "items": twins})))
        })
    });
    assert_found(Promise::NoUnwarrantedDelete, "to be handed over", tamper);
}

#[test]
fn a_drain_leaves_behind_what_it_cannot_list() {
    let tamper = calls(|stage, call| {
        let hidden = (call.side, call.kind) == (Side::Remote, Kind::Namespace)
            && matches!(&call.op, Op::List(query) if !query.labels.is_empty());
        (hidden && is_unpeering(stage, Mode::Drain)).then(|| Ok(Arc::new(json!({"items": []}))))
    });
    assert_found(Promise::Convergence, "left over", tamper);
}

#[test]
fn one_refused_half_takes_the_other_with_it() {
    let all_or_nothing = calls(|stage, call| {
        let is_write = (call.side, call.kind) == (Side::Home, Kind::Pod) && matches!(call.op, Op::Patch(..));
        (is_write && stage.home.guards.is_some()).then(|| Err(Failure::refused("planted")))
    });
    assert_found(Promise::Convergence, "is refused, pod", all_or_nothing);
}

#[test]
fn only_the_pods_own_restart_policy_is_read() {
    let event = |watch: &Watch, event| {
        relisted(event, (watch.side, watch.kind) == (Side::Home, Kind::Pod), |pod| {
            for list in ["initContainers", "containers"] {
                pod.slot("spec").items_mut(list).iter_mut().for_each(|one| drop(one.remove("restartPolicy")));
            }
        })
    };
    assert_found(Promise::AtMostOnce, "second twin", events(event));
}

#[test]
fn a_copy_goes_once_its_users_are_overlooked() {
    let event = |watch: &Watch, event| {
        relisted(event, watch.kind == Kind::Pod, |pod| drop(pod.slot("spec").remove("volumes")))
    };
    assert_found(Promise::NoUnwarrantedDelete, "a twin mounts it", events(event));
}

#[test]
fn the_brake_slips_once_some_orphans_are_not_counted() {
    let event = |watch: &Watch, event| {
        let is_hidden =
            |twin: &Value| matches!(twin["metadata"]["name"].text(), "c1" | "c2" | "c3" | "c4" | "c5");
        Some(event).filter(
            |it| !matches!(it, WatchEvent::Listed(twin) if watch.side == Side::Remote && is_hidden(twin)),
        )
    };
    assert_found(Promise::NoUnwarrantedDelete, "no evidence", events(event));
}

#[test]
fn a_restart_finds_what_nobody_was_woken_for() {
    let event = |watch: &Watch, event| {
        Some(event).filter(|it| !(watch.kind == Kind::OffloadPolicy && matches!(it, WatchEvent::Changed(_))))
    };
    assert_found(Promise::Convergence, "left undone", events(event));
}

#[test]
fn a_pool_node_that_goes_before_its_pods() {
    let tamper = Tamper {
        call: |_, call| {
            reads_nothing(Side::Home, call)
                .filter(|_| matches!(&call.op, Op::List(query) if is_of_pool(query)))
        },
        event: |watch, event| {
            lists_nothing(Side::Home, watch, event.clone()).or((!is_of_pool(&watch.query)).then_some(event))
        },
    };
    assert_found(Promise::NoUnwarrantedDelete, "collect its pods", tamper);
}

fn is_of_pool(query: &holdfast_core::api::Query) -> bool {
    query.field.as_ref().is_some_and(|(_, node)| node.contains(".pool-"))
}
