//! Orders of events that random seeds meet too rarely.

use holdfast_core::api::{Failure, Instant, Json, Key, Kind, Side, WatchEvent, marks};
use holdfast_core::config::Layout;
use holdfast_core::model::Class;
use holdfast_sim::acts::{Act, Shape, perform_all};
use holdfast_sim::names::{at_home, place_of};
use holdfast_sim::objects::has_status;
use holdfast_sim::server::{Call, Op, Server};
use holdfast_sim::{Stage, Tamper, chores};
use serde_json::json;

pub const PLAIN: Shape = Shape::PLAIN;

/// A stage on which an agent has made the twin of pod `a`.
pub fn offloaded(shape: Shape) -> Stage {
    let mut stage = Stage::new(|_| {});
    Act::CreatePod("a", shape).perform(&mut stage);
    run_agent(&mut stage, 2000);
    stage
}

/// Starts an agent, in place of any that runs, and lets it work.
pub fn run_agent(stage: &mut Stage, millis: u64) {
    stage.boot(0, 0);
    pass(stage, millis);
}

/// Creates a pod as the webhook and the API server leave it, in a namespace whose order is this Node alone.
pub fn create_to_place(stage: &mut Stage, key: &Key) {
    stage.create(Side::Home, Kind::Namespace, &Key::global(key.namespace.clone()), json!({}));
    let policy = json!({"spec": {"order": [stage.config.node]}});
    stage.create(Side::Home, Kind::OffloadPolicy, &key.sibling("default"), policy);
    let spec = json!({"containers": [{"name": "main", "image": "image"}], "schedulingGates": [{"name": marks::PLACING}]});
    stage.create(Side::Home, Kind::Pod, key, json!({"spec": spec}));
    let conditions = json!([{"type": "PodScheduled", "status": "False"}]);
    stage.edit(Side::Home, Kind::Pod, key, |pod| pod.slot("status").set("conditions", conditions));
}

/// The key of the first twin.
pub fn twin(stage: &Stage) -> Key {
    stage.remote.all(Kind::Pod).next().unwrap().0.clone()
}

pub fn on_remote<const N: usize>(stage: &Stage, kinds: [Kind; N]) -> [usize; N] {
    kinds.map(|kind| stage.remote.all(kind).count())
}

pub fn pass(stage: &mut Stage, millis: u64) {
    pass_until(stage, millis, |_| false);
}

fn pass_until(stage: &mut Stage, millis: u64, done: impl Fn(&Stage) -> bool) {
    for _ in 0..millis / 50 {
        stage.now = Instant(stage.now.0 + 50);
        stage.poll(0);
        let rests = (0..2000).any(|_| done(stage) || !step(stage, |_| true));
        assert!(rests, "the agent never comes to rest");
        if done(stage) {
            return;
        }
    }
}

/// Delivers one request or watch event, if there is any. A request that is not `answered` hangs for good.
pub fn step(stage: &mut Stage, answered: impl Fn(&Call) -> bool) -> bool {
    if let Some(message) = stage.outbox.pop() {
        if answered(&message.call) {
            stage.answer(message);
        }
        return true;
    }
    let stream = stage.streams.iter().position(|stream| stream.has_work());
    stream.map(|index| stage.flow(index, usize::MAX)).is_some()
}

/// It takes the remote's address too quickly for the link to count as down.
#[test]
fn nothing_is_written_to_another_cluster_whenever_it_comes_and_gets_its_id() {
    for (arrives, nameless) in (500..2500).step_by(250).flat_map(|arrives| [(arrives, 0), (arrives, 3000)]) {
        let mut stage = Stage::new(|_| {});
        let shape = Shape { secret: Some(false), token: true, ..PLAIN };
        Act::CreatePod("a", shape).perform(&mut stage);
        run_agent(&mut stage, arrives);
        assert_eq!(stage.remote.all(Kind::Pod).count(), 1);

        stage.remote = Server::new("other");
        stage.remote.version = 10_000;
        stage.sever(Side::Remote, Failure::Unknown("connection reset".into()));
        pass(&mut stage, nameless);
        stage.create(Side::Remote, Kind::Namespace, &Key::global("kube-system"), json!({}));
        pass(&mut stage, 20_000);
        assert_eq!(stage.remote.objects.len(), 1, "after {arrives} and {nameless} ms");
    }
}

#[test]
fn a_resize_that_is_taken_back_across_a_crash_is_followed() {
    let has_cpus = |stage: &Stage, cpus: &str| {
        stage
            .remote
            .all(Kind::Pod)
            .any(|(_, twin)| twin["spec"]["containers"][0]["resources"]["limits"]["cpu"] == cpus)
    };
    let mut stage = offloaded(PLAIN);
    Act::ResizePod("a", true).perform(&mut stage);
    pass_until(&mut stage, 2000, |stage| has_cpus(stage, "2"));
    assert!(has_cpus(&stage, "2"));
    stage.outbox.clear();
    Act::ResizePod("a", false).perform(&mut stage);
    run_agent(&mut stage, 2000);
    assert!(has_cpus(&stage, "1"));
}

/// By their creation times alone, the pod that comes back would be the younger.
#[test]
fn a_restored_pod_does_not_pass_for_its_successor_after_the_clock_was_set_back() {
    let shape = Shape { class: Class::Stateful, ..PLAIN };
    let twins = |stage: &Stage| stage.remote.all(Kind::Pod).map(|(_, twin)| twin.clone()).collect::<Vec<_>>();
    let mut stage = offloaded(shape);
    let (objects, version, first) = (stage.home.objects.clone(), stage.home.version, twins(&stage));

    stage.skew[Side::Home as usize] -= 60_000;
    for act in [Act::ForceDeletePod("a"), Act::ForceDeleteTwin("a"), Act::CreatePod("a", shape)] {
        act.perform(&mut stage);
        pass(&mut stage, 2000);
    }
    let second = twins(&stage);
    assert!(second.len() == 1 && second[0]["metadata"]["uid"] != first[0]["metadata"]["uid"]);

    stage.kill(0);
    stage.home.restore(objects, version);
    run_agent(&mut stage, 20_000);
    assert_eq!(twins(&stage), second);
    let (_, node) = stage.home.all(Kind::Node).next().unwrap();
    assert_eq!(node["status"]["conditions"].item("type", "OrphansHeld")["status"], "True");
}

#[test]
fn a_removal_that_the_api_server_leaves_half_done_is_repeated() {
    let half_gone = |stage: &Stage| {
        stage.home.all(Kind::Pod).any(|(_, pod)| pod["metadata"]["deletionGracePeriodSeconds"] == 0)
    };
    let mut stage = offloaded(PLAIN);
    stage.home.tears_deletes = true;
    Act::DeletePod("a").perform(&mut stage);
    pass_until(&mut stage, 2000, half_gone);
    assert!(half_gone(&stage));

    stage.home.tears_deletes = false;
    stage.outbox.clear();
    run_agent(&mut stage, 2000);
    assert_eq!(stage.home.all(Kind::Pod).count(), 0);
}

#[test]
fn a_pod_follows_its_volume_when_the_policy_changes_before_their_namespace_is_made() {
    let mut stage = Stage::new(|config| config.policies = true);
    stage.tamper.call =
        |_, call| call.creates(Kind::Namespace).then(|| Err(Failure::Unknown("no answer".into())));
    Act::CreatePod("a", Shape { claim: true, ..PLAIN }).perform(&mut stage);
    Act::ChoosePlace(Some("x")).perform(&mut stage);
    run_agent(&mut stage, 2000);
    assert_eq!(stage.home.all(Kind::Volume).count(), 1);

    Act::ChoosePlace(None).perform(&mut stage);
    pass(&mut stage, 2000);
    // After a restart, a volume that is not listed yet is no reason to go elsewhere.
    chores::perform_due(&mut stage);
    pass(&mut stage, 2000);
    let pods = |stage: &Stage| stage.home.all(Kind::Pod).map(|(_, pod)| place_of(pod)).collect::<Vec<_>>();
    stage.tamper.event = |watch, event| (watch.kind != Kind::Volume).then_some(event);
    run_agent(&mut stage, 2000);
    assert_eq!(pods(&stage), ["x"]);

    stage.tamper = Tamper::NONE;
    stage.boot(0, 0);
    for _ in 0..4 {
        pass(&mut stage, 5000);
        chores::perform_due(&mut stage);
    }
    let places: Vec<&str> = stage.remote.all(Kind::Pod).map(|(key, _)| &*key.namespace).collect();
    assert_eq!(places, ["x"]);
}

#[test]
fn a_pod_whose_record_is_refused_has_one_token_minted_and_no_more() {
    let mut stage = offloaded(PLAIN);
    stage.trace = Some(Vec::new());
    stage.tamper.call = |_, call| {
        (call.side == Side::Home && *call.key.name == *"b").then(|| Err(Failure::refused("denied")))
    };
    Act::CreatePod("b", Shape { token: true, ..PLAIN }).perform(&mut stage);
    pass(&mut stage, 200_000);
    assert_eq!(stage.trace.unwrap().iter().filter(|line| line.contains("mints")).count(), 1);
}

/// Whichever of the two is answered first.
#[test]
fn a_token_is_minted_once_and_beside_the_record_and_is_stored_only_after_it() {
    for first in [Kind::ServiceAccount, Kind::Pod] {
        let mut stage = offloaded(PLAIN);
        stage.trace = Some(Vec::new());
        Act::CreatePod("b", Shape { token: true, ..PLAIN }).perform(&mut stage);
        while let Some(index) = stage.streams.iter().position(|stream| stream.has_work()) {
            stage.flow(index, usize::MAX);
        }
        let sent: Vec<Kind> = stage.outbox.iter().map(|message| message.call.kind).collect();
        assert_eq!(sent, [Kind::Pod, Kind::ServiceAccount]);

        let message = stage.outbox.remove(usize::from(first == Kind::ServiceAccount));
        stage.answer(message);
        assert!(stage.outbox.iter().all(|message| message.call.side == Side::Home));
        pass(&mut stage, 2000);
        assert_eq!(on_remote(&stage, [Kind::Secret, Kind::Pod]), [1, 2]);
        assert_eq!(stage.trace.unwrap().iter().filter(|line| line.contains("mints")).count(), 1);
    }
}

/// The agent hears of the deletion before it hears that the taint has gone.
#[test]
fn a_taint_that_was_taken_back_releases_no_pod() {
    let ends_in = |call| {
        let mut stage = offloaded(Shape { class: Class::Stateful, ..PLAIN });
        chores::perform_due(&mut stage);
        Act::OutOfService(true).perform(&mut stage);
        pass(&mut stage, 2000);
        stage.tamper = Tamper { call, event: |watch, event| (watch.kind != Kind::Node).then_some(event) };
        perform_all(&mut stage, &[Act::OutOfService(false), Act::StrandTwin("a"), Act::DeletePod("a")]);
        pass(&mut stage, 60_000);
        stage.truth.violation.map(|violation| violation.promise)
    };
    assert_eq!(ends_in(Tamper::NONE.call), None);
    let reads_as_the_cache_has_it = |stage: &Stage, call: &mut Call| {
        let node = stage.home.get(Kind::Node, &call.key).filter(|_| matches!(call.op, Op::Get))?;
        let mut node = serde_json::Value::clone(node);
        node.slot("spec").append("taints", [json!({"key": "node.kubernetes.io/out-of-service"})]);
        Some(Ok(node.into()))
    };
    assert_eq!(ends_in(reads_as_the_cache_has_it), Some(holdfast_sim::Promise::NoFalseVerdict));
}

#[test]
fn a_restart_keeps_the_caveat_on_names_until_the_policies_are_known() {
    let mut stage = Stage::new(|config| (config.layout, config.policies) = (Layout::Same, true));
    perform_all(&mut stage, &[Act::CreatePod("a", PLAIN), Act::ChoosePlace(Some("x"))]);
    run_agent(&mut stage, 2000);
    chores::perform_due(&mut stage);
    pass(&mut stage, 2000);
    let shown = |stage: &Stage| {
        has_status(stage.home.get(Kind::Pod, &at_home("a")).unwrap(), marks::HOME_NAMES, "False")
    };
    assert!(shown(&stage));
    stage.tamper.event = |watch, event| (watch.kind != Kind::OffloadPolicy).then_some(event);
    run_agent(&mut stage, 2000);
    assert!(shown(&stage));
}

#[test]
fn a_copy_outlasts_its_source_for_a_twin_that_the_agent_has_not_heard_of() {
    let mut stage = Stage::new(|_| {});
    stage.tamper.event = |watch, event| {
        let is_twin = (watch.side, watch.kind) == (Side::Remote, Kind::Pod);
        Some(event).filter(|event| !(is_twin && matches!(event, WatchEvent::Changed(_))))
    };
    Act::CreatePod("a", Shape { secret: Some(false), ..PLAIN }).perform(&mut stage);
    stage.boot(0, 0);
    pass_until(&mut stage, 2000, |stage| stage.outbox.last().is_some_and(|it| it.call.creates(Kind::Pod)));
    let mut unanswered = stage.outbox.pop().unwrap();
    stage.serve(&mut unanswered);
    Act::DeleteSecret.perform(&mut stage);
    pass(&mut stage, 5000);
    assert_eq!(on_remote(&stage, [Kind::Pod, Kind::Secret]), [1, 1]);
}

/// An earlier leader's last writes, which open the gate and show the run, land while the read is under way.
#[test]
fn a_gate_that_was_read_before_the_pod_started_is_no_sign_of_a_lost_run() {
    let mut stage = offloaded(Shape { class: Class::RunOnce, ..PLAIN });
    let (pod, key) = (at_home("a"), twin(&stage));
    let gate = |stage: &mut Stage, gates| {
        stage.edit(Side::Remote, Kind::Pod, &key, |twin| twin["spec"]["schedulingGates"] = gates)
    };
    gate(&mut stage, json!([{"name": marks::GATE}]));
    stage.tamper.event = |watch, event| {
        let is_twin = (watch.side, watch.kind) == (Side::Remote, Kind::Pod);
        Some(event)
            .filter(|event| !(is_twin && matches!(event, WatchEvent::Listed(_) | WatchEvent::Changed(_))))
    };
    stage.boot(0, 0);
    let is_read = |call: &Call| call.kind == Kind::Pod && call.key == key && matches!(call.op, Op::Get);
    pass_until(&mut stage, 2000, |stage| stage.outbox.last().is_some_and(|it| is_read(&it.call)));
    let mut read = stage.outbox.pop().unwrap();
    stage.serve(&mut read);

    gate(&mut stage, json!([]));
    stage.edit(Side::Home, Kind::Pod, &pod, |pod| pod["status"]["phase"] = "Running".into());
    pass(&mut stage, 100);
    let outcome = read.outcome.take().unwrap();
    stage.reply(&mut read, outcome);
    pass(&mut stage, 2000);
    assert_eq!(stage.home.get(Kind::Pod, &pod).unwrap()["status"]["phase"], "Running");
}

#[test]
fn no_pod_is_bound_on_the_room_of_a_placeholder_whose_delete_is_under_way() {
    let (mut stage, pod) = (Stage::new(|config| config.policies = true), at_home("a"));
    let cordon = |stage: &mut Stage, is_cordoned: bool| {
        let node = Key::global(stage.config.node.clone());
        stage.edit(Side::Home, Kind::Node, &node, |node| node.slot("spec").set("unschedulable", is_cordoned));
    };
    let give_room = |stage: &mut Stage| {
        stage.edit(Side::Remote, Kind::Pod, &twin(stage), |it| it.slot("spec").set("nodeName", "worker"));
    };
    let is_bound = |stage: &Stage| stage.home.get(Kind::Pod, &pod).unwrap()["spec"]["nodeName"].is_string();
    let mut deletes = Vec::new();
    let mut pass_with_slow_deletes = |stage: &mut Stage| {
        for _ in 0..60 {
            stage.now = Instant(stage.now.0 + 50);
            stage.poll(0);
            loop {
                deletes.extend(stage.outbox.extract_if(.., |it| matches!(it.call.op, Op::Delete(_))));
                if !step(stage, |_| true) {
                    break;
                }
            }
        }
    };
    create_to_place(&mut stage, &pod);
    run_agent(&mut stage, 3000);
    cordon(&mut stage, true);
    pass_with_slow_deletes(&mut stage);
    give_room(&mut stage);
    cordon(&mut stage, false);
    pass_with_slow_deletes(&mut stage);
    assert_eq!((deletes.len(), is_bound(&stage)), (1, false));

    stage.answer(deletes.remove(0));
    pass(&mut stage, 3000);
    give_room(&mut stage);
    pass(&mut stage, 3000);
    assert!(is_bound(&stage));
}
