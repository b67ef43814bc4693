//! Snapshots, and claims that name no virtual class.

use holdfast_core::api::{Json, Key, Kind, Side, marks};
use holdfast_core::config::Layout;
use holdfast_sim::Stage;
use holdfast_sim::names::{NODE, at_home};
use serde_json::{Value, json};

use crate::scripted::{on_remote, pass, run_agent};

const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";

/// A pod on the node whose claim `data` names home's default class, which binds in this mode.
fn mounting(mode: &str) -> Stage {
    let mut stage = Stage::new(|config| (config.layout, config.snapshots) = (Layout::Same, true));
    let default = json!({"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    stage.create(Side::Home, Kind::Namespace, &Key::global(at_home("").namespace), json!({}));
    stage.create(
        Side::Home,
        Kind::StorageClass,
        &Key::global("usual"),
        json!({"metadata": default, "volumeBindingMode": mode}),
    );
    stage.create(Side::Home, Kind::Claim, &at_home("data"), json!({"spec": {"storageClassName": "usual"}}));
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    let spec = json!({"nodeName": NODE, "containers": [{"name": "c"}], "volumes": [volume]});
    stage.create(Side::Home, Kind::Pod, &at_home("a"), json!({"spec": spec}));
    run_agent(&mut stage, 5000);
    stage
}

#[test]
fn homes_default_class_follows_the_pod_unless_home_provisions_at_once() {
    assert_eq!(
        ["WaitForFirstConsumer", "Immediate"].map(|mode| on_remote(&mounting(mode), [Kind::Claim])),
        [[1], [0]]
    );
}

fn taken(policy: &str) -> (Stage, Key) {
    let (mut stage, content) = (mounting("WaitForFirstConsumer"), Key::global("content"));
    let handle = stage
        .home
        .values(Kind::Volume)
        .map(|it| it["spec"]["csi"]["volumeHandle"].text())
        .collect::<String>();
    stage.create(
        Side::Home,
        Kind::Snapshot,
        &at_home("early"),
        json!({"spec": {"source": {"persistentVolumeClaimName": "data"}}}),
    );
    let holder = json!({"namespace": at_home("").namespace, "name": "early"});
    let spec = json!({"driver": marks::PROVISIONER, "deletionPolicy": policy, "source": {"volumeHandle": handle}, "volumeSnapshotRef": holder});
    stage.create(
        Side::Home,
        Kind::SnapshotContent,
        &content,
        json!({"metadata": {"finalizers": [FINALIZER]}, "spec": spec}),
    );
    pass(&mut stage, 1000);
    stage.edit(Side::Remote, Kind::Snapshot, &at_home("content"), |it: &mut Value| {
        it["status"] = json!({"readyToUse": true})
    });
    run_agent(&mut stage, 5000);
    assert_eq!(stage.home.get(Kind::SnapshotContent, &content).unwrap()["status"]["readyToUse"], true);
    (stage, content)
}

#[test]
fn a_snapshot_goes_only_on_the_controllers_word_and_by_its_policy() {
    for (policy, left) in [("Delete", 0), ("Retain", 1)] {
        let (mut stage, content) = taken(policy);
        stage.delete(Side::Home, Kind::SnapshotContent, &content, None);
        pass(&mut stage, 5000);
        assert_eq!(on_remote(&stage, [Kind::Snapshot]), [1]);
        let word = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
        stage.annotate(Side::Home, Kind::SnapshotContent, &content, word, "yes".to_owned());
        pass(&mut stage, 5000);
        assert_eq!(
            (on_remote(&stage, [Kind::Snapshot]), stage.home.get(Kind::SnapshotContent, &content)),
            ([left], None)
        );
    }
}

#[test]
fn a_lost_snapshot_is_not_taken_again() {
    let (mut stage, content) = taken("Delete");
    stage.delete(Side::Remote, Kind::Snapshot, &at_home("content"), None);
    run_agent(&mut stage, 5000);
    assert_eq!(on_remote(&stage, [Kind::Snapshot]), [0]);
    assert_eq!(stage.home.get(Kind::SnapshotContent, &content).unwrap()["status"]["readyToUse"], false);
}
