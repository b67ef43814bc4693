//! A StatefulSet's data, on machines that are lost.

use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{Process, eventually};
use serde_json::{Value, json};

use super::yard::*;
use crate::kit::*;

const FLAGS: [&str; 1] = ["--partition-grace=2s"];

/// Every device of every machine.
fn devices(yard: &Yard) -> usize {
    all_in(&yard.state)
        .iter()
        .flat_map(|machine| std::fs::read_dir(machine.0.join("disk/devices")))
        .flatten()
        .count()
}

/// Names how far the handover of the disk has come.
fn progress(yard: &Yard, pod: &Value, volumes: &[Value]) -> String {
    let machine = |machine: &Folder| {
        let is_told = std::fs::read_to_string(machine.0.join("disk/ledger.json"))
            .is_ok_and(|it| it.contains("devices/"));
        (machine.0.join("disk/devices").exists(), is_told, machine.volumes().map(|it| it.len()).ok())
    };
    let marks: Vec<_> =
        volumes.iter().map(|volume| volume["metadata"]["annotations"].entries().count()).collect();
    let (made, machines) =
        (yard.state.join("disks").exists(), Vec::from_iter(all_in(&yard.state).iter().map(machine)));
    format!("marks {marks:?}, disk {made}, machines {machines:?}, terminating {}", is_terminating(pod))
}

/// Kills the agent and every guest at each step that shows, until the pod is Ready on another machine than `old`.
async fn under_kills(yard: &Yard, agent: &mut Process, old: &str) -> Result<Value> {
    let (mut seen, path) = (std::collections::BTreeSet::new(), pod_path("default", "db-0"));
    let steps = async {
        loop {
            let pod = yard.home.api().get(&path).await?.unwrap_or_default();
            ensure!(devices(yard) <= 1, "two machines have the disk");
            if is_ready(&pod) && machine_id(&pod) != old {
                return Ok(pod);
            }
            let step = progress(yard, &pod, &yard.home.api().list(VOLUMES).await?);
            if seen.insert(step.clone()) {
                agent.kill();
                // One may be ending, or not there yet.
                all_in(&yard.state)
                    .iter()
                    .for_each(|machine| drop(machine.signal("holdfast guest", "-KILL")));
                println!("killed at: {step}");
                *agent = yard.agent(&FLAGS)?;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE * 2, steps).await?
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stateful_set_keeps_its_data_through_lost_machines_and_kills() -> Result<()> {
    let Some(yard) = Yard::start(|spec| spec).await? else { return Ok(()) };
    add_virtual_class(&yard.home).await?;
    let mut agent = yard.agent(&FLAGS)?;
    let spec = json!({
        "automountServiceAccountToken": false, "securityContext": {"runAsUser": 70, "fsGroup": 71},
        "containers": [{"command": ["sh", "-c", "trap exit TERM; sleep 9999 & wait"], "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    });
    let set = templated(replicated("db", 1), json!({"spec": spec}));
    yard.create(
        "statefulsets",
        &merged(set, json!({"spec": {"volumeClaimTemplates": [claim("data", "holdfast")]}})),
    )
    .await?;
    let write = async |line: &str| {
        let script = format!(
            "grep -qs {line} /data/log || echo {line} >>/data/log; sync /data/log /data; cat /data/log; stat -c %g /data/log"
        );
        eventually(PATIENCE, line, || yard.sh("db-0", &script)).await
    };
    let first = under_kills(&yard, &mut agent, "").await?;
    assert_eq!(write("one").await?, "one\n71\n");

    yard.machine_of(&first).cgroups().kill();
    let second = under_kills(&yard, &mut agent, &machine_id(&first)).await?;
    assert_eq!((uid(&second), &*write("two").await?), (uid(&first), "one\ntwo\n71\n"));

    // What is not synced must survive an orderly end.
    yard.sh("db-0", "echo three >>/data/log").await?;
    yard.home.api().delete(&path_of(&second)).await?;
    under_kills(&yard, &mut agent, &machine_id(&second)).await?;
    assert_eq!(write("four").await?, "one\ntwo\nthree\nfour\n71\n");

    let disks = || std::fs::read_dir(yard.state.join("disks")).map(Iterator::count);
    yard.delete("statefulsets/db").await?;
    yard.until_fleet(0, 0).await?;
    assert_eq!((devices(&yard), disks()?), (0, 1));
    yard.delete("persistentvolumeclaims/data-db-0").await?;
    until_true("the disk and its volume to go", async || {
        Ok(disks()? == 0 && yard.home.api().list(VOLUMES).await?.is_empty())
    })
    .await?;

    let probed = json!({"containers": [{"readinessProbe": {"exec": {"command": ["sh", "-c", "echo not yet; false"]}, "periodSeconds": 1}}]});
    yard.create("pods", &brisk(pod_with("sick", probed))).await?;
    let is_told =
        |event: &Value| event["reason"] == "Unhealthy" && event["message"].text().contains("not yet");
    until_any(&yard.home, &path_in("default", "events"), is_told).await?;
    yard.delete("pods/sick").await
}
