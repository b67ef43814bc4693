//! `holdfast demo`, run as a newcomer would run it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use holdfast_lab::{Lab, Process, real_nodes_possible};

use crate::kit::*;

/// Starts the demo outside the checkout. Returns the directory that it keeps all its files in.
fn start(lab: &Lab, flags: &[&str]) -> Result<(Process, PathBuf)> {
    let temp = lab.dir().join("t");
    std::fs::create_dir(&temp)?;
    let demo =
        lab.spawn("demo", holdfast().arg("demo").args(flags).current_dir(&temp).env("TMPDIR", &temp))?;
    Ok((demo, temp))
}

async fn until_says(demo: &Process, words: &str) -> Result<String> {
    demo.ready(5 * PATIENCE, || async {
        Some(demo.log()).filter(|log| log.contains(words)).context("not yet")
    })
    .await
}

fn assert_nothing_is_left(temp: &Path) -> Result<()> {
    assert_eq!(std::fs::read_dir(temp)?.count(), 0);
    let processes = Command::new("ps").args(["-A", "-ww", "-o", "args"]).output()?;
    let (processes, temp) = (String::from_utf8_lossy(&processes.stdout), temp.to_string_lossy());
    assert!(processes.contains("ps -A") && !processes.contains(&*temp), "{processes}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_demo_reports_the_pods_that_are_really_there() -> Result<()> {
    let lab = Lab::new()?;
    let (demo, temp) = start(&lab, &["--keep"])?;
    let said = until_says(&demo, "The agent is process").await?;
    let workers = if real_nodes_possible().is_ok() { "are REAL" } else { "are SIMULATED" };
    for words in [workers, "RemoteReachable=False", "Nothing changed"] {
        assert!(said.contains(words), "{said}");
    }
    let crossings =
        ["hears: hello from web-", "hears: hello from shop"].map(|words| said.matches(words).count());
    assert_eq!(crossings, [if real_nodes_possible().is_ok() { 2 } else { 0 }; 2], "{said}");

    // The shell functions that it offers show each UID that it printed, before and after.
    let functions: Vec<_> = said.lines().filter(|line| line.contains("() {")).collect();
    let ask = "for side in home remote; do $side get pods -A -l app=web -o jsonpath='{.items[*].metadata.uid} '; done";
    let uids = Command::new("sh")
        .arg("-c")
        .arg(format!("{}\n{ask}", functions.join("\n")))
        .env("HOME", lab.dir())
        .output()?;
    let uids: Vec<_> = str::from_utf8(&uids.stdout)?.split_whitespace().collect();
    assert_eq!(uids.iter().map(|uid| said.matches(&uid[..8]).count()).collect::<Vec<_>>(), [2; 6], "{said}");

    assert_eq!(demo.interrupt(PATIENCE).await?.code(), Some(0));
    assert_nothing_is_left(&temp)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_demo_of_machines_leaves_none_behind() -> Result<()> {
    if !holdfast_lab::can_run(real_nodes_possible()) {
        return Ok(());
    }
    let lab = Lab::new()?;
    let (demo, temp) = start(&lab, &["--machines", "--keep"])?;
    let said = until_says(&demo, "The agent is process").await?;
    assert!(said.contains("Nothing changed"), "{said}");
    let state = std::fs::read_dir(&temp)?.next().context("there is no lab")??.path().join("state");
    let cgroups: Vec<_> =
        crate::machines::all_in(&state).iter().flat_map(|machine| machine.cgroups().paths).collect();
    assert!(cgroups.len() >= 3 && cgroups.iter().all(|path| path.exists()));

    assert_eq!(demo.interrupt(PATIENCE).await?.code(), Some(0));
    assert!(!cgroups.iter().any(|path| path.exists()));
    assert_nothing_is_left(&temp)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_demo_leaves_nothing() -> Result<()> {
    let lab = Lab::new()?;
    let (demo, temp) = start(&lab, &["--simulated"])?;
    assert!(until_says(&demo, "[2/5]").await?.contains("are SIMULATED, because you passed --simulated"));
    assert_eq!(demo.interrupt(PATIENCE).await?.code(), Some(1));
    assert_nothing_is_left(&temp)
}
