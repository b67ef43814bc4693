use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use holdfast_lab::{ClusterSpec, Lab, Process, can_run, eventually, real_nodes_possible};

use crate::{PATIENCE, PODS, is_ready, pod, pod_where};

/// Everything on the machine that bears the name of the lab in `dir`.
fn remains(dir: &Path) -> Vec<PathBuf> {
    let name = dir.file_name().unwrap().to_str().unwrap();
    let mut found: Vec<_> = dir.exists().then(|| dir.to_owned()).into_iter().collect();
    for process in fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()) {
        let read =
            |file| String::from_utf8_lossy(&fs::read(process.join(file)).unwrap_or_default()).into_owned();
        let cwd = fs::read_link(process.join("cwd")).unwrap_or_default();
        if [read("cmdline"), read("mountinfo"), cwd.display().to_string()].iter().any(|it| it.contains(name))
        {
            found.push(process);
        }
    }
    let cgroups =
        Command::new("find").args(["/sys/fs/cgroup", "-name", &format!("{name}*")]).output().unwrap();
    found.extend(String::from_utf8_lossy(&cgroups.stdout).lines().map(PathBuf::from));
    found
}

#[tokio::test]
#[ignore = "the process that other tests kill"]
async fn owner() -> Result<()> {
    let Ok(real_nodes) = std::env::var("OWNER_REAL_NODES") else { return Ok(()) };
    let lab = Lab::new()?;
    let cluster = lab.cluster(ClusterSpec::new("a").real_nodes(real_nodes.parse()?)).await?;
    if !cluster.real_nodes().is_empty() {
        cluster.api().create(PODS, &pod("web")).await?;
        pod_where(cluster.api(), "web", is_ready).await?;
    }
    println!("\nlab={}", lab.dir().display());
    tokio::time::sleep(PATIENCE).await;
    anyhow::bail!("nobody killed the owner")
}

async fn start_owner(lab: &Lab, real_nodes: &str) -> Result<(Process, PathBuf)> {
    // A shell's background job inherits SIGINT as ignored.
    let mut command = Command::new("env");
    command
        .arg("--default-signal=INT")
        .arg(std::env::current_exe()?)
        .args(["cleanup::owner", "--exact", "--ignored", "--nocapture"])
        .env("OWNER_REAL_NODES", real_nodes);
    let owner = lab.spawn("owner", &mut command)?;
    let find_dir = || async {
        owner.log().lines().find_map(|line| line.strip_prefix("lab=")).map(PathBuf::from).context("not up")
    };
    let dir = owner.ready(5 * PATIENCE, find_dir).await?;
    assert!(remains(&dir).len() >= 5, "the directory and four components must be visible");
    Ok((owner, dir))
}

async fn nothing_remains(dir: &Path) -> Result<()> {
    eventually(PATIENCE, "the lab to vanish", || async {
        let remains = remains(dir);
        ensure!(remains.is_empty(), "{remains:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn ctrl_c_leaves_nothing() -> Result<()> {
    let lab = Lab::new()?;
    let (owner, dir) = start_owner(&lab, "0").await?;
    assert!(!owner.interrupt(PATIENCE).await?.success());
    nothing_remains(&dir).await
}

#[tokio::test]
async fn kill_9_leaves_nothing_of_a_real_node() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let lab = Lab::new()?;
    let (owner, dir) = start_owner(&lab, "1").await?;
    assert!(remains(&dir).iter().any(|path| path.starts_with("/sys/fs/cgroup")));
    owner.kill();
    nothing_remains(&dir).await
}

#[tokio::test]
async fn dropping_the_lab_ends_even_a_frozen_child() -> Result<()> {
    let lab = Lab::new()?;
    let dir = lab.dir().to_owned();
    let child = lab.spawn("sleep", Command::new("sleep").arg("600").current_dir(&dir))?;
    child.freeze().await?;
    assert!(child.peak_rss()? > 0);
    drop(lab);
    assert!(child.exit_status().is_some());
    assert_eq!(remains(&dir), [] as [PathBuf; 0]);
    Ok(())
}
