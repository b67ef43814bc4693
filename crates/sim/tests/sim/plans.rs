//! The commands' plans, killed at each of their writes and run again.

use std::cell::Cell;

use holdfast_core::api::{Json, Key, Kind, Side, Timestamp, marks};
use holdfast_core::config::Layout;
use holdfast_core::model::{Owner, Twin};
use holdfast_core::naming::tenants::HOMES;
use holdfast_core::naming::{home_endpoints, tenants};
use holdfast_core::ops::adoption::{adopt, condemn_orphan};
use holdfast_core::ops::plan::{Go, Seen, merge, wait, write};
use holdfast_core::ops::tenant::Tenant;
use holdfast_core::proof::{Census, Order};
use holdfast_core::{Agent, Config};
use holdfast_sim::calm::Calm;
use holdfast_sim::server::{Call, Op, Server};
use serde_json::{Value, json};

pub fn calm() -> Calm {
    let boot = |instance| Agent::new(Config { instance, layout: Layout::Same, ..Config::new("v", "h1") });
    let worker = |remote: &mut Server, call: &Call, _: Timestamp| {
        if let Some(twin) = remote.get(Kind::Pod, &call.key).filter(|_| matches!(call.op, Op::Create(_))) {
            let mut twin = Value::clone(twin);
            twin.set("status", json!({"phase": "Running"}));
            remote.commit(Kind::Pod, &call.key, twin, false);
        }
    };
    Calm::new(boot, worker).unwrap()
}

/// Gives `check` each world in which the plan has been killed once and then finished, and the one with no kill.
pub fn under_kills(
    world: fn() -> Calm,
    plan: impl Fn(&Seen) -> Go,
    meanwhile: fn(&mut Calm),
    check: fn(&mut Calm),
) -> usize {
    let is_whole = |fatal: &usize| {
        let mut calm = world();
        let first = calm.execute(&plan, *fatal, meanwhile);
        assert_eq!(
            first.clone().or_else(|| calm.execute(&plan, usize::MAX, meanwhile)),
            Some(Ok(())),
            "write {fatal}"
        );
        check(&mut calm);
        first.is_some()
    };
    (1..).find(is_whole).unwrap() - 1
}

pub fn hosted(name: &str) -> Key {
    Key::new("team", name)
}

/// Tenant `a` with three twins and their data, beside a tenant `b` and a stranger's twin under the name `a`.
pub fn host() -> Calm {
    let mut calm = calm();
    calm.create(Side::Remote, Kind::Namespace, &Key::global("team"), json!({})).unwrap();
    let mut create = |kind, name: &str, metadata: Value, spec: Value| {
        calm.create(Side::Remote, kind, &hosted(name), json!({"metadata": metadata, "spec": spec})).unwrap();
    };
    for name in ["a", "b"] {
        let (own, stem) =
            (json!({"labels": {marks::TENANT: name}, "annotations": {HOMES: "h"}}), tenants::stem(name));
        create(Kind::StatefulSet, &stem, own.clone(), json!({"replicas": 1}));
        [Kind::Secret, Kind::Claim].into_iter().for_each(|kind| create(kind, &stem, own.clone(), json!({})));
        create(Kind::Pod, &format!("{stem}-0"), json!({"labels": tenants::control_plane(name)}), json!({}));
    }
    let twins = [
        ("a", "h", "web"),
        ("a", "h", "job"),
        ("a", "h", "orphan"),
        ("b", "h", "other"),
        ("a", "x", "stranger"),
    ];
    for (node, home, name) in twins {
        let mut metadata = Owner::marks(&Config::new(node, home), &Key::new("shop", name));
        metadata.slot("labels").set(marks::POD_UID, name);
        metadata.slot("annotations").set(marks::HOME_CREATED, "2025-01-01T00:00:00Z");
        metadata.slot("annotations").set(marks::CLASS, (name == "job").then_some("run-once"));
        [Kind::Pod, Kind::Claim].into_iter().for_each(|kind| create(kind, name, metadata.clone(), json!({})));
    }
    calm
}

/// The host's StatefulSet controller. A tenant's agent would make a lost twin again, so none may be lost while it runs.
fn controller(calm: &mut Calm) {
    let set = calm.remote.get(Kind::StatefulSet, &hosted("tenant-a"));
    if calm.remote.get(Kind::Pod, &hosted("tenant-a-0")).is_some() {
        assert!(calm.remote.get(Kind::Pod, &hosted("web")).is_some());
        if set.is_none_or(|set| set["spec"]["replicas"] == 0) {
            calm.call(Side::Remote, Kind::Pod, &hosted("tenant-a-0"), &Op::Delete(json!({}))).unwrap();
        }
    }
}

fn names(calm: &Calm, kind: Kind) -> Vec<&str> {
    calm.remote.all(kind).map(|(key, _)| &*key.name).collect()
}

pub fn tenant() -> Tenant {
    Tenant { name: "a".into(), namespace: "team".into() }
}

pub fn run(calm: &mut Calm, plan: impl Fn(&Seen) -> Go) -> Result<(), String> {
    calm.execute(plan, usize::MAX, controller).unwrap()
}

fn stopping() -> Calm {
    let mut calm = host();
    run(&mut calm, |seen| tenant().scale(seen, false)).unwrap();
    calm
}

/// As `holdfast tenant delete` would give it, before it asks.
fn deletion() -> Order {
    let order = Cell::new(None);
    run(&mut host(), |seen| tenant().deletion(seen).map(|it| order.set(Some(it)))).unwrap();
    order.take().unwrap()
}

#[test]
fn a_pause_removes_only_the_twins_that_come_back() {
    let pods =
        ["web", "job"].map(|name| json!({"metadata": {"namespace": "shop", "name": name, "uid": name}}));
    let order =
        Order::Pause(Census::read(&json!({"metadata": {"resourceVersion": "1"}, "items": pods})).unwrap());
    let writes = under_kills(
        stopping,
        |seen| tenant().carry_out(seen, &order),
        controller,
        |calm| {
            assert_eq!(names(calm, Kind::Pod), ["job", "orphan", "other", "stranger", "tenant-b-0"]);
            assert_eq!(names(calm, Kind::Claim).len(), 7);
        },
    );
    assert_eq!(writes, 1);
}

#[test]
fn a_command_gives_way_to_a_later_one() {
    let resumed = run(&mut stopping(), |seen| tenant().await_start(seen));
    assert!(resumed.unwrap_err().starts_with("something else has stopped"));
    let paused = run(&mut host(), |seen| tenant().await_stop(seen));
    assert!(paused.unwrap_err().starts_with("something else has started"));
}

#[test]
fn a_write_that_never_sticks_runs_out_of_time() {
    let endless = |seen: &Seen| {
        let set = tenant().control_plane(seen)?;
        write("scaling", [merge(Side::Remote, Kind::StatefulSet, set, json!({"spec": {"replicas": 1}}))])
    };
    let is_undone = Cell::new(true);
    let fight = |seen: &Seen| {
        tenant().control_plane(seen)?;
        if is_undone.replace(false) { endless(seen) } else { wait(["it to stick".into()]) }
    };
    let ended = host().execute(fight, 100, |_| is_undone.set(true));
    assert!(ended.unwrap().unwrap_err().starts_with("gave up after 60s"));
}

#[test]
fn a_delete_leaves_nothing_of_its_tenant_and_all_of_the_others() {
    let order = deletion();
    let writes = under_kills(
        host,
        |seen| tenant().carry_out(seen, &order),
        controller,
        |calm| {
            assert_eq!(names(calm, Kind::Pod), ["other", "stranger", "tenant-b-0"]);
            assert_eq!(names(calm, Kind::Claim), ["other", "stranger", "tenant-b"]);
            assert_eq!([names(calm, Kind::Secret), names(calm, Kind::StatefulSet)], [["tenant-b"]; 2]);
        },
    );
    assert_eq!(writes, 10);
}

#[test]
fn a_delete_spares_a_tenant_that_is_installed_again() {
    let (mut calm, order, key) = (host(), deletion(), hosted("tenant-a"));
    calm.call(Side::Remote, Kind::StatefulSet, &key, &Op::Delete(json!({}))).unwrap();
    let set = json!({"metadata": {"labels": {marks::TENANT: "a"}}, "spec": {"replicas": 1}});
    calm.create(Side::Remote, Kind::StatefulSet, &key, set).unwrap();
    let deleted = run(&mut calm, |seen| tenant().carry_out(seen, &order));
    assert!(deleted.unwrap_err().starts_with("something has installed tenant a again"));
    assert_eq!(names(&calm, Kind::StatefulSet), ["tenant-a", "tenant-b"]);
}

#[test]
fn a_snapshot_goes_only_to_the_pod_that_its_own_run_has_made() {
    let mut calm = stopping();
    calm.execute(|seen: &Seen| tenant().prepare_restore(seen, Timestamp(0), false), 1, controller);
    let second = run(&mut calm, |seen| tenant().prepare_restore(seen, Timestamp(1), false));
    assert!(second.unwrap_err().contains("is not this command's"));
}

#[test]
fn a_restoring_pod_never_runs_beside_the_control_plane() {
    let meanwhile = |calm: &mut Calm| {
        if let Some(mut pod) =
            calm.remote.get(Kind::Pod, &hosted("tenant-a-restore")).map(|it| Value::clone(it))
        {
            assert!(calm.remote.get(Kind::Pod, &hosted("tenant-a-0")).is_none());
            pod.set("status", json!({"initContainerStatuses": [{"state": {"running": {}}}]}));
            calm.remote.commit(Kind::Pod, &hosted("tenant-a-restore"), pod, false);
        }
        controller(calm);
    };
    under_kills(
        stopping,
        |seen| tenant().prepare_restore(seen, Timestamp(0), false),
        meanwhile,
        |calm| {
            let resumed = run(calm, |seen| tenant().scale(seen, true));
            assert!(resumed.unwrap_err().starts_with("a restore of this tenant has begun"));
            assert!(names(calm, Kind::Pod).contains(&"web"));
        },
    );
}

#[test]
fn a_tenants_own_service_gets_its_address_even_if_the_api_server_comes_between() {
    fn service(address: &str) -> Value {
        json!({"spec": {"clusterIP": address, "selector": tenants::control_plane("a")}})
    }
    fn api_server(calm: &mut Calm) {
        let _ = calm.create(Side::Home, Kind::Service, &home_endpoints(), service("10.0.0.1"));
    }
    let world = || {
        let mut calm = host();
        calm.create(Side::Remote, Kind::Service, &hosted("tenant-a"), service("10.0.0.9")).unwrap();
        calm.create(Side::Home, Kind::Namespace, &Key::global("default"), json!({})).unwrap();
        api_server(&mut calm);
        calm
    };
    for fatal in 1..=4 {
        let mut calm = world();
        assert_eq!(
            calm.execute(|seen: &Seen| tenant().furnish(seen, &Config::new("a", "h1"), 1), fatal, api_server),
            None
        );
        api_server(&mut calm);
        run(&mut calm, |seen| tenant().furnish(seen, &Config::new("a", "h1"), 1)).unwrap();
        assert_eq!(calm.home.get(Kind::Service, &home_endpoints()).unwrap()["spec"]["clusterIP"], "10.0.0.9");
    }
}

#[test]
fn a_revocation_is_written_only_once_the_control_plane_has_stopped() {
    let revoke = |seen: &Seen| tenant().revoke(seen, &json!({"data": {"client-ca.key": "new"}}));
    assert!(run(&mut host(), revoke).unwrap_err().starts_with("something else has started"));
    under_kills(stopping, revoke, controller, |calm| {
        assert_eq!(
            calm.remote.get(Kind::Secret, &hosted("tenant-a")).unwrap()["data"]["client-ca.key"],
            "new"
        );
        assert!(!names(calm, Kind::Pod).contains(&"tenant-a-0"));
    });
}

fn web() -> Key {
    Key::new("shop", "web")
}

/// Home has lost a pod while no agent was there to see it.
fn orphaned() -> Calm {
    let mut calm = calm();
    calm.create(Side::Home, Kind::Namespace, &Key::global("shop"), json!({})).unwrap();
    calm.create(
        Side::Home,
        Kind::Pod,
        &web(),
        json!({"spec": {"nodeName": "v", "containers": [{"name": "main"}]}}),
    )
    .unwrap();
    calm.settle();
    calm.restart();
    calm.call(Side::Home, Kind::Pod, &web(), &Op::Delete(json!({"gracePeriodSeconds": 0}))).unwrap();
    calm.settle();
    calm
}

#[test]
fn an_orphan_that_is_adopted_meanwhile_is_not_reported_as_condemned() {
    let mut calm = orphaned();
    let orphan = Twin::read(calm.remote.get(Kind::Pod, &web()).unwrap()).unwrap();
    run(&mut calm, |seen| adopt(&orphan, seen)).unwrap();
    calm.settle();
    assert!(run(&mut calm, |seen| condemn_orphan(&orphan, seen)).unwrap_err().contains("has been adopted"));
}

#[test]
fn an_adopted_orphan_outlives_its_quarantine() {
    fn twin(calm: &Calm) -> Twin {
        Twin::read(calm.remote.get(Kind::Pod, &web()).unwrap()).unwrap()
    }
    let orphan = twin(&orphaned());
    let writes = under_kills(
        orphaned,
        |seen| adopt(&orphan, seen),
        |_| {},
        |calm| {
            calm.pass(600);
            let (pod, twin) = (calm.home.get(Kind::Pod, &web()).unwrap(), twin(calm));
            assert_eq!(
                (pod["metadata"]["uid"].text(), pod["status"]["phase"].text()),
                (&*twin.pod_uid, "Running")
            );
            assert_eq!(
                twin.meta.uid,
                Twin::read(orphaned().remote.get(Kind::Pod, &web()).unwrap()).unwrap().meta.uid
            );
        },
    );
    assert_eq!(writes, 2);
}
