//! Agents, guests, kubelets and machines that die.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_core::api::Json;
use holdfast_lab::{DeleteOptions, eventually, throughout};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::yard::*;
use crate::kit::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_long_outage_and_a_stuck_volume_cost_nothing() -> Result<()> {
    let Some(yard) = Yard::start(|spec| spec).await? else { return Ok(()) };
    let agent = yard.agent(&[])?;
    yard.create("secrets", &holding("secrets", "creds", "open sesame")).await?;
    yard.create("configmaps", &holding("configmaps", "settings", "verbose")).await?;
    let pod = yard.start_pod(&brisk(mounting_pod("web"))).await?;
    let machine = yard.machine_of(&pod);
    until_true("the work to start", async || Ok(machine.processes("sleep 9999").len() == 1)).await?;
    let work = machine.processes("sleep 9999");
    assert_eq!(machine.volumes()?.len(), 3);

    // The dangling sweep.
    agent.kill();
    until(&yard.home, NODE_PATH, |node| condition(node, "Ready")["status"] == "Unknown").await?;
    sleep(2 * EVICTION_DELAY).await;
    let agent = yard.agent(&[])?;
    let back = yard.until("pods/web", is_ready).await?;
    assert_eq!((uid(&back), container(&back), is_terminating(&back)), (uid(&pod), container(&pod), false));
    assert_eq!((all_in(&yard.state), machine.processes("sleep 9999")), (vec![machine.clone()], work.clone()));

    // The stuck volume.
    yard.delete("secrets/creds").await?;
    agent.kill();
    machine.restart("holdfast guest").await?;
    machine.restart("kubelet").await?;
    let agent = yard.agent(&[])?;
    let quiet = json!({"data": {"key": "quiet"}});
    yard.home.api().patch(&path_in("default", "configmaps/settings"), &quiet).await?;
    yard.until_prints("web", "cat /creds/key /settings/key", "open sesamequiet").await?;
    assert_eq!(machine.processes("sleep 9999"), work);

    // With the container deaf and then the agent frozen, the machine is there to be looked at after its teardown.
    // The grace period is all the time that there is to freeze the agent.
    machine.signal("sh -c trap", "-STOP")?;
    yard.home.api().delete_with(&path_of(&pod), &DeleteOptions::grace(12)).await?;
    let ledger = || std::fs::read_to_string(machine.0.join("disk/ledger.json"));
    until_true("the guest to be told", async || Ok(!ledger()?.contains(r#""stop":null"#))).await?;
    agent.freeze().await?;
    let has_stopped = || machine.processes("sleep 9999").is_empty();
    until_true("the teardown", async || Ok(machine.volumes()?.is_empty() && has_stopped())).await?;
    let on_disk = Command::new("grep").args(["-rlD", "skip", "open sesame"]).arg(&machine.0).output()?;
    assert_eq!(String::from_utf8_lossy(&on_disk.stdout), "");
    agent.thaw()?;
    until_gone(&yard.home, &path_of(&pod)).await?;
    assert!(all_in(&yard.state).is_empty() && !machine.cgroups().paths.iter().any(|path| path.exists()));
    assert!(!yard.home.run("ip", &["link"]).await?.contains(": hf"), "the bridge is left");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_runs_once_and_a_lost_machine_is_told_from_a_silent_one() -> Result<()> {
    let Some(yard) = Yard::start(|spec| spec).await? else { return Ok(()) };
    const FLAGS: [&str; 2] = ["--partition-grace=2s", "--orphan-quarantine=1h"];
    let mut agent = yard.agent(&FLAGS)?;
    let spec = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "volumes": [{"name": "tally", "emptyDir": {}}],
        "containers": [{"command": ["sh", "-c", "echo ran $RANDOM"]}],
    });
    let template = json!({"spec": pod_with("", spec)["spec"]});
    yard.create("jobs", &json!({"metadata": {"name": "count"}, "spec": {"template": template}})).await?;
    for life in 1..=8 {
        sleep(life * Duration::from_millis(120)).await;
        agent.kill();
        agent = yard.agent(&FLAGS)?;
    }
    let job = yard.until("jobs/count", |job| holds(job, "Complete")).await?;
    assert_eq!((&job["status"]["succeeded"], &job["status"]["failed"]), (&json!(1), &Value::Null));
    let [done] = &yard.home.api().list(&pods("default")).await?[..] else { panic!("there are several pods") };
    let (machine, said) = (yard.machine_of(done), yard.home.kubectl(&["logs", name(done)]).await?);
    assert_eq!((said.lines().count(), all_in(&yard.state)), (1, vec![machine.clone()]));
    machine.restart("holdfast guest").await?;
    machine.restart("kubelet").await?;
    let again = eventually(PATIENCE, "the log", || async {
        let again = yard.home.kubectl(&["logs", name(done)]).await?;
        ensure!(again.starts_with("ran"), "it is {again}");
        Ok(again)
    });
    assert_eq!(again.await?, said);

    let pod = yard.start_pod(&brisk(crate::kit::pod("web"))).await?;
    let first = yard.machine_of(&pod);
    first.signal("holdfast guest", "-STOP")?;
    let is_silent = |pod: &Value| condition(pod, "holdfast.dev/GuestReachable")["status"] == "False";
    let held = yard.until("pods/web", is_silent).await?;
    assert_eq!((phase(&held), is_ready(&held)), ("Running", false));
    first.signal("holdfast guest", "-CONT")?;
    assert_eq!(container(&yard.until("pods/web", is_ready).await?), container(&pod));
    first.cgroups().kill();
    let again = yard.until("pods/web", |now| is_ready(now) && machine_id(now) != machine_id(&pod)).await?;
    assert_eq!((uid(&again), &container(&again)["restartCount"]), (uid(&pod), &json!(1)));

    // By now the job's kubelet has had a long time to run it again.
    let runs = Command::new("find").arg(machine.0.join("disk/pod-logs")).args(["-name", "*.log"]).output()?;
    assert_eq!(String::from_utf8_lossy(&runs.stdout).lines().count(), 1);
    assert_eq!(yard.home.api().require(&path_of(done)).await?["status"], done["status"]);

    // A pod that goes unseen leaves an orphan, which only the quarantine or the operator removes.
    agent.kill();
    force_delete(&yard.home, &pod).await?;
    let _agent = yard.agent(&FLAGS)?;
    eventually(PATIENCE, "the orphan", || async {
        let listed = yard.holdfast("orphans").await?.ok()?;
        ensure!(listed.contains(&machine_id(&again)), "{listed}");
        Ok(())
    })
    .await?;
    throughout(Duration::from_secs(2), "the orphan runs", || async {
        ensure!(yard.machine_of(&again).processes("sleep 9999").len() == 1);
        Ok(())
    })
    .await?;
    yard.holdfast("orphans --adopt").await?.refuses("cannot be adopted")?;
    yard.holdfast("orphans --delete web").await?.ok()?;
    assert!(yard.until_fleet(1, 0).await?["orphans"].items().is_empty());
    assert_eq!(all_in(&yard.state), [machine]);
    Ok(())
}
