//! What the remote says of its nodes and of our copies comes home.

use holdfast_core::api::{Key, Kind, Side};
use holdfast_sim::Stage;
use holdfast_sim::acts::Act;
use holdfast_sim::names::{NODE, at_home, widget};
use serde_json::{Value, json};

use crate::scripted::{PLAIN, offloaded, pass, run_agent};

#[test]
fn the_node_declares_the_features_of_the_remotes_kubelets() {
    let mut stage = offloaded(PLAIN);
    let status = json!({
        "conditions": [{"type": "Ready", "status": "True"}], "allocatable": {"cpu": "64", "memory": "1Ti", "pods": "99"},
        "declaredFeatures": ["RestartAllContainersOnContainerExits", "ExtendWebSocketsToKubelet"],
    });
    stage.create(Side::Remote, Kind::Node, &Key::global("new"), json!({"status": status}));
    pass(&mut stage, 30_000);
    let node = stage.home.get(Kind::Node, &Key::global(NODE)).unwrap();
    assert_eq!(node["status"]["declaredFeatures"], json!(["RestartAllContainersOnContainerExits"]));
}

#[test]
fn a_copys_status_counts_generations_as_home_does() {
    let kind = widget().into_kind();
    let mut stage = Stage::new(|config| config.listed = vec![kind]);
    Act::CreatePod("a", PLAIN).perform(&mut stage);
    stage.create(Side::Home, kind, &at_home("w"), json!({"metadata": {"generation": 7}, "spec": {"a": 1}}));
    run_agent(&mut stage, 5000);
    let copy = stage.remote.all(kind).next().unwrap().0.clone();
    for (observed, at_home_as) in [(1, 6), (2, 7)] {
        stage.edit(Side::Remote, kind, &copy, |copy: &mut Value| {
            (copy["metadata"]["generation"], copy["status"]) =
                (2.into(), json!({"observedGeneration": observed}));
        });
        pass(&mut stage, 1000);
        assert_eq!(stage.home.get(kind, &at_home("w")).unwrap()["status"]["observedGeneration"], at_home_as);
    }
}

#[test]
fn a_load_balancer_is_public_and_shows_its_address_only_if_the_remote_serves_all() {
    for exposes_all in [false, true] {
        let mut stage =
            Stage::new(|config| (config.network.exposure, config.network.exposes_all) = (true, exposes_all));
        Act::CreatePod("a", PLAIN).perform(&mut stage);
        stage.create(Side::Home, Kind::Service, &at_home("door"), json!({"spec": {"type": "LoadBalancer"}}));
        run_agent(&mut stage, 5000);
        let (copy, _) = stage.remote.all(Kind::Service).find(|(key, _)| *key.name == *"door").unwrap();
        let status = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
        stage.edit(Side::Remote, Kind::Service, &copy.clone(), |copy: &mut Value| {
            copy["status"] = status.clone()
        });
        pass(&mut stage, 1000);
        assert_eq!(stage.home.get(Kind::Service, &at_home("door")).unwrap()["status"] == status, exposes_all);
    }
}
