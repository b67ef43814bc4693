//! `holdfast move`, beside the speeds of the link and of the disk.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdfast_core::api::holds;
use holdfast_lab::{Cluster, Container, IMAGE, eventually};
use serde_json::json;
use tokio::task::block_in_place;

use super::peering::{Path, Peering};
use super::{FORGETTING, ROUND_TRIP, caller};
use crate::Setup;
use crate::figures::Figures;
use crate::load::PATIENCE;
use crate::rig::NODE;

const FILES: usize = 5;
const MEBIBYTES_EACH: usize = 1024;
const BOUND: Duration = Duration::from_secs(1800);

pub async fn run(setup: &Setup, figures: &mut Figures) -> Result<()> {
    let (peering, each) = (Peering::start(setup).await?, setup.scaled(MEBIBYTES_EACH));
    let (home, remote, megabytes) =
        (&peering.rig.home, &peering.rig.remote, ((FILES * each) << 20) as f64 / 1e6);
    peering.take(Path::Direct).await?;
    start_workload(home, each).await?;
    let data = workload(home).await?.process().join("root/data");
    let disk = megabytes / block_in_place(|| fill(&data, each))?.as_secs_f64();
    figures.add("The disk", disk, "MB/s");

    for (leg, to, cluster, delay) in
        [("No delay", NODE, remote, Duration::ZERO), ("With 50 ms", "home", home, ROUND_TRIP / 2)]
    {
        if !delay.is_zero() {
            peering.delay(delay).await?;
            tokio::time::sleep(FORGETTING).await;
        }
        let pods = peering.pods().await?;
        let link = block_in_place(|| {
            pods.caller.enter(|| caller::download(pods.offloaded, Duration::from_secs(5)))
        })?;
        let speed = megabytes / first_round(&peering, to).await?.as_secs_f64();
        let notes = fs::read_to_string(workload(cluster).await?.process().join("root/data/notes"))?;
        let times: Vec<f64> = notes.lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect();
        let gaps = times.windows(2).map(|pair| pair[1] - pair[0]);
        figures.add(format!("{leg}: the link"), link, "MB/s");
        figures.add(format!("{leg}: the copy"), speed, "MB/s");
        figures.add(format!("{leg}: ratio"), 100.0 * speed / link.min(disk), "% of the slower");
        figures.add(format!("{leg}: downtime"), gaps.fold(0.0, f64::max), "s");
        fs::write(workload(cluster).await?.process().join("root/data/notes"), "")?;
    }
    Ok(())
}

async fn start_workload(home: &Cluster, each: usize) -> Result<()> {
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}});
    home.api().create("/api/v1/namespaces/default/persistentvolumeclaims", &claim).await?;
    let script = format!(
        "trap exit TERM; while cat /proc/uptime >>/data/notes; do touch /tmp/up; sleep 0.2
         dd if=/dev/urandom of=/data/$((RANDOM % {FILES})) bs=8k count=1 seek=$((RANDOM % {each} * 128)) conv=notrunc 2>/dev/null; done"
    );
    let main = json!({
        "name": "main", "image": IMAGE, "command": ["sh", "-c", script], "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "readinessProbe": {"exec": {"command": ["test", "-e", "/tmp/up"]}, "periodSeconds": 1},
    });
    let (labels, volume) =
        (json!({"app": "store"}), json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}}));
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [main], "volumes": [volume]}});
    let store = json!({"metadata": {"name": "store"}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    home.api().create("/apis/apps/v1/namespaces/default/deployments", &store).await.map(drop)
}

async fn workload(cluster: &Cluster) -> Result<Container> {
    eventually(PATIENCE, "the workload", || async {
        let pods = cluster.api().list("/api/v1/pods?labelSelector=app%3Dstore").await?;
        cluster.container(pods.iter().find(|pod| holds(pod, "Ready")).context("it is not Ready")?).await
    })
    .await
}

/// Returns how long the writing took.
fn fill(data: &std::path::Path, each: usize) -> Result<Duration> {
    let (mut block, mut making, started) = (vec![0; 1 << 20], Duration::ZERO, Instant::now());
    for number in 0..FILES {
        let mut file = File::create(data.join(number.to_string()))?;
        for _ in 0..each {
            let began = Instant::now();
            fastrand::fill(&mut block);
            making += began.elapsed();
            file.write_all(&block)?;
        }
        file.sync_all()?;
    }
    Ok(started.elapsed() - making)
}

/// Carries the whole move out.
async fn first_round(peering: &Peering, to: &str) -> Result<Duration> {
    let mut command =
        peering.rig.command(&["move", "pvc/data", "-n", "default", "--to", to, "--yes"]).await?;
    let process = peering.rig.lab.spawn("move", &mut command)?;
    let said = async |words: &[&str]| {
        let has_said = || async {
            words.iter().any(|words| process.log().contains(words)).then(Instant::now).context("not yet")
        };
        process.ready(BOUND, has_said).await
    };
    let (began, ended) = (said(&["the copy: "]).await?, said(&["round 2", "stopping the workload"]).await?);
    ensure!(process.wait(BOUND).await?.success(), "the move failed:\n{}", process.log_tail(30));
    eprintln!("{}", process.log_tail(15));
    Ok(ended - began)
}
