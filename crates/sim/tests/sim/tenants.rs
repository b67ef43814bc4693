//! A tenant's replicas, upgrades, sleep and clones.

use std::cell::Cell;

use holdfast_core::api::{Json, Key, Kind, Side, marks};
use holdfast_core::naming::tenants::{CLONING, RESTORING};
use holdfast_core::ops::plan::{Go, Seen};
use holdfast_core::ops::tenant::Tenant;
use holdfast_core::ops::tenant::membership::{Data, Joining, Start};
use holdfast_sim::calm::Calm;
use serde_json::{Value, json};

use crate::plans::{calm, host, hosted, run, tenant, under_kills};

fn answer<T>(calm: &mut Calm, plan: impl Fn(&Seen) -> Go<T>) -> Result<T, String> {
    let found = Cell::new(None);
    run(calm, |seen| plan(seen).map(|it| found.set(Some(it))))?;
    Ok(found.take().unwrap())
}

fn edit(calm: &mut Calm, kind: Kind, name: &str, change: impl FnOnce(&mut Value)) {
    let mut object = Value::clone(calm.remote.get(kind, &hosted(name)).unwrap());
    change(&mut object);
    calm.remote.commit(kind, &hosted(name), object, false);
}

fn mark_secret(calm: &mut Calm, mark: &str, value: &str) {
    edit(calm, Kind::Secret, "tenant-a", |secret| {
        secret.slot("metadata").slot("annotations").set(mark, value)
    });
}

#[test]
fn once_there_was_a_second_member_no_replica_founds_another_cluster() {
    let start = |calm: &mut Calm, pod: &str, lineage: Option<&str>, has_log| {
        let data = Data { lineage: lineage.map(Into::into), has_log };
        answer(calm, |seen| tenant().start_of(seen, pod, &data)).unwrap()
    };
    let mut calm = host();
    assert_eq!(start(&mut calm, "tenant-a-0", None, false), Start::Alone(None));
    // A Secret that was made anew has lost the mark, which a member's data then brings back.
    assert_eq!(start(&mut calm, "tenant-a-1", Some("ours"), true), Start::Alone(Some("ours".into())));
    for pod in ["tenant-a-0", "tenant-a-2"] {
        assert_eq!(start(&mut calm, pod, Some("ours"), true), Start::Alone(Some("ours".into())));
        for (lineage, has_log) in
            [(None, false), (Some("ours"), false), (Some("earlier"), true), (None, true)]
        {
            assert_eq!(start(&mut calm, pod, lineage, has_log), Start::Join("ours".into()));
        }
    }

    // A restore that has failed leaves the cluster as it was.
    mark_secret(&mut calm, RESTORING, "true");
    assert_eq!(start(&mut calm, "tenant-a-0", Some("ours"), true), Start::Alone(Some("ours".into())));
    mark_secret(&mut calm, RESTORING, "true");
    assert_eq!(start(&mut calm, "tenant-a-0", None, true), Start::Alone(None));
    let void = Data { lineage: Some("ours".into()), has_log: true };
    assert!(
        answer(&mut calm, |seen| tenant().start_of(seen, "tenant-a-1", &void))
            .unwrap_err()
            .contains("first member")
    );
}

#[test]
fn the_first_replica_keeps_its_node_until_the_others_have_theirs() {
    let mut calm = host();
    let waited = answer(&mut calm, |seen| tenant().start_of(seen, "tenant-a-1", &Data::default()));
    assert!(
        waited.unwrap_err().contains("a node for each replica")
            && calm.remote.get(Kind::Pod, &hosted("tenant-a-0")).is_some()
    );
}

#[test]
fn a_replica_that_has_lost_its_data_joins_anew_as_a_learner() {
    let member = |id: &str, name: &str, url: &str| json!({"ID": id, "name": name, "peerURLs": [url]});
    let join = |members: &[Value]| tenant().join("tenant-a-1", &json!({"members": members}));
    let (first, second) = ("https://tenant-a-0-etcd:2380", "https://tenant-a-1-etcd:2380");
    let founder = member("7", "tenant-a-0", first);
    assert_eq!(
        join(&[member("7", "default", "http://localhost:2380")]),
        Joining::Call("update", json!({"ID": "7", "peerURLs": [first]}))
    );
    assert_eq!(
        join(&[founder.clone(), member("8", "tenant-a-1", second)]),
        Joining::Call("remove", json!({"ID": "8"}))
    );
    assert_eq!(
        join(std::slice::from_ref(&founder)),
        Joining::Call("add", json!({"peerURLs": [second], "isLearner": true}))
    );
    assert_eq!(
        join(&[founder, member("9", "", second)]),
        Joining::Admitted(format!("m7={first},tenant-a-1={second}"))
    );
}

#[test]
fn an_upgrade_takes_one_minor_version_and_a_snapshot() {
    let template = |kubernetes: &str, etcd: &str| {
        let container =
            |name: &str, tag: &str| json!({"name": name, "image": format!("mirror:5000/{name}:{tag}")});
        json!({"spec": {"initContainers": [container("kube-apiserver", kubernetes), container("etcd", etcd)]}})
    };
    let mut calm = host();
    edit(&mut calm, Kind::StatefulSet, "tenant-a", |set| {
        set.slot("spec").set("template", template("v1.33.4", "3.5.1-0"))
    });
    edit(&mut calm, Kind::Pod, "tenant-a-0", |pod| {
        pod.set("spec", template("v1.33.4", "3.5.1-0")["spec"].take())
    });
    let judge = |calm: &mut Calm, kubernetes: &str, etcd: &str| {
        let wanted = json!({"spec": {"replicas": 1, "template": template(kubernetes, etcd)}});
        answer(calm, |seen| tenant().judge_change(seen, &wanted))
    };
    assert_eq!(judge(&mut calm, "v1.33.4", "3.5.1-0"), Ok(None));
    assert_eq!(judge(&mut calm, "v1.33.4", "3.6.0-0"), Ok(Some("v1.33.4".into())));
    assert_eq!(judge(&mut calm, "v1.34.0", "3.5.1-0"), Ok(Some("v1.34.0".into())));
    assert!(judge(&mut calm, "v1.35.0", "3.5.1-0").unwrap_err().starts_with("Kubernetes goes one minor"));
    assert!(judge(&mut calm, "v1.33.4", "3.7.0-0").unwrap_err().starts_with("etcd goes one minor"));
    assert!(judge(&mut calm, "v1.32.9", "3.5.1-0").unwrap_err().contains("cannot go back"));
    let started = json!({"initContainerStatuses": [{"name": "etcd", "imageID": "sha256:0"}]});
    edit(&mut calm, Kind::Pod, "tenant-a-0", |pod| pod.set("status", started));
    assert!(judge(&mut calm, "v1.33.4", "3.4.9-0").unwrap_err().contains("a later etcd"));
    // A replica that an unfinished upgrade has left behind counts.
    edit(&mut calm, Kind::StatefulSet, "tenant-a", |set| {
        set.slot("spec").set("template", template("v1.34.0", "3.5.1-0"))
    });
    assert!(judge(&mut calm, "v1.35.0", "3.5.1-0").unwrap_err().contains("has v1.33.4"));
}

#[test]
fn a_call_wakes_a_tenant_that_is_asleep_and_not_one_that_is_paused() {
    let replicas = |calm: &Calm| {
        calm.remote.get(Kind::StatefulSet, &hosted("tenant-a")).unwrap()["spec"]["replicas"].clone()
    };
    for (is_paused, expected) in [(false, 1), (true, 0)] {
        let mut calm = host();
        run(&mut calm, |seen| tenant().fall_asleep(seen)).unwrap();
        if is_paused {
            run(&mut calm, |seen| tenant().scale(seen, false)).unwrap();
            run(&mut calm, |seen| tenant().fall_asleep(seen)).unwrap();
        }
        assert_eq!(replicas(&calm), 0);
        run(&mut calm, |seen| tenant().wake(seen)).unwrap();
        assert_eq!(replicas(&calm), expected);
    }
}

#[test]
fn a_clone_lets_go_of_the_originals_pods_and_addresses() {
    /// The agent of [`calm`] is its own.
    fn clone() -> Tenant {
        Tenant { name: "v".into(), namespace: "kube-system".into() }
    }
    fn cloned() -> Calm {
        let (mut calm, secret) =
            (calm(), json!({"metadata": {"labels": {marks::TENANT: "v"}, "annotations": {CLONING: "true"}}}));
        calm.create(Side::Remote, Kind::Secret, &clone().key(""), secret).unwrap();
        let mut create = |kind, key: Key, object| calm.create(Side::Home, kind, &key, object).unwrap();
        create(Kind::Namespace, Key::global("shop"), json!({}));
        create(Kind::Node, Key::global("b"), json!({"metadata": {"labels": {marks::NODE: "b"}}}));
        create(Kind::Pod, Key::new("shop", "placed"), json!({"spec": {"nodeName": "b"}}));
        create(Kind::Pod, Key::new("shop", "waiting"), json!({"spec": {}}));
        create(
            Kind::Service,
            Key::new("shop", "web"),
            json!({"spec": {"clusterIP": "10.0.0.7", "ports": [{"port": 80}]}}),
        );
        calm
    }
    let finish = |seen: &Seen| clone().finish_clone(seen);
    let writes = under_kills(
        cloned,
        finish,
        |_| {},
        |calm| {
            let has = |kind, key: Key| calm.home.get(kind, &key).is_some();
            assert!(!has(Kind::Node, Key::global("b")) && !has(Kind::Pod, Key::new("shop", "placed")));
            assert!(has(Kind::Pod, Key::new("shop", "waiting")));
            let web = &calm.home.get(Kind::Service, &Key::new("shop", "web")).unwrap()["spec"];
            assert!(
                web["clusterIP"] != "10.0.0.7"
                    && web["ports"][0]["port"] == 80
                    && web["externalName"].is_null(),
                "{web}"
            );
            assert!(has(Kind::Node, Key::global("v")));
            let secret = calm.remote.get(Kind::Secret, &clone().key("")).unwrap();
            assert!(secret["metadata"]["annotations"][CLONING].is_null());
        },
    );
    assert!(writes >= 5, "{writes}");
}
