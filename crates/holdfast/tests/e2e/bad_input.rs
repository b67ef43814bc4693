//! A mistake at the start gives one clear message and changes nothing.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use holdfast_core::ops::rbac::{HOME_RULES, REMOTE_RULES};
use holdfast_lab::{Mode, Route, User, throughout};
use serde_json::json;

use crate::kit::*;

/// Runs an agent that has to give up, with `words` in its one line.
async fn rejected(pair: &Pair, files: [&Path; 2], node: &str, flags: &[&str], words: &str) -> Result<()> {
    let mut command = run_command(node, pair.port, files);
    // Working credentials lie ready, and must not be fallen back on.
    let agent = pair.lab.spawn("rejected", command.args(flags).env("KUBECONFIG", pair.home.kubeconfig()))?;
    let (status, said) = (agent.wait(PATIENCE).await?, agent.log());
    let is_clear = said.lines().count() == 1 && said.starts_with("error: ") && said.contains(words);
    ensure!(status.code() == Some(1) && is_clear, "expected {words:?}, but got {status} and: {said}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_mistake_gives_one_message_and_changes_nothing() -> Result<()> {
    pin_layout("suffixed");
    let pair = Pair::start().await?;
    let clusters = [&pair.home, &pair.remote];
    // The third cluster is needed only late, and one with no nodes starts quickly.
    let (third, agent) = tokio::try_join!(pair.lab.cluster("third"), serve(&pair, &[]))?;
    Space::new(&pair, "shop").await?.run(&pod("web")).await?;
    agent.kill();
    // Either side may be given as the other, so that only the mistake stands in the way.
    tokio::try_join!(
        grant(&pair.home, REMOTE_RULES),
        grant(&pair.remote, HOME_RULES),
        grant(&third, REMOTE_RULES)
    )?;
    let (home, remote) = (&*agent_kubeconfig(&pair.home)?, &*agent_kubeconfig(&pair.remote)?);
    let began = jiff::Timestamp::now();
    let marks = [&pair.home, &pair.remote, &third].map(|cluster| (cluster, cluster.audit().mark()));

    let (missing, malformed) = (pair.lab.dir().join("missing"), pair.lab.dir().join("malformed"));
    std::fs::write(&malformed, "clusters: [not: yaml")?;
    for (side, cluster) in clusters.into_iter().enumerate() {
        let of = |user| cluster.kubeconfig_for(&user, Route::Direct);
        let lacks = format!("lacks permissions on the {} cluster", cluster.name());
        for (file, words) in [
            (missing.clone(), "No such file"),
            (malformed.clone(), "malformed"),
            (of(User::expired(AGENT, &[]))?, "expired"),
            (of(User::token("revoked"))?, "rejected the credentials"),
            (of(User::new("nobody", &[]))?, &lacks),
        ] {
            let mut files = [home, remote];
            files[side] = &file;
            rejected(&pair, files, NODE, &[], words).await?;
        }
    }
    for flag in ["--context", "--remote-context"] {
        rejected(&pair, [home, remote], NODE, &[flag, "nowhere"], "no context \"nowhere\"").await?;
    }
    rejected(&pair, [home, home], NODE, &[], "the same cluster").await?;
    rejected(&pair, [remote, home], NODE, &[], "swapped").await?;
    rejected(&pair, [home, remote], "home-sim-1", &[], "a node that holdfast did not make").await?;
    rejected(&pair, [home, &agent_kubeconfig(&third)?], NODE, &[], "runs its pods on cluster").await?;

    for (cluster, mark) in marks {
        let mut entries = cluster.audit().since(mark)?;
        // A write of the agent that was killed may be logged after the mark.
        entries.retain(|entry| entry.time >= began);
        assert!(entries.iter().any(|entry| entry.user == AGENT), "{} logged nothing", cluster.name());
        // A review is a POST that stores nothing.
        let changes =
            entries.iter().filter(|entry| entry.is_write() && !entry.resource.ends_with("accessreviews"));
        let changes: Vec<_> = changes.collect();
        assert!(changes.is_empty(), "{changes:?}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn clusters_that_are_unreachable_at_the_start_are_waited_for() -> Result<()> {
    let pair = Pair::start().await?;
    let links = [pair.home.proxy()?, pair.remote.proxy()?];
    let home = pair.home.kubeconfig_for(&User::admin(), &links[0])?;
    let remote = pair.remote.kubeconfig_for(&User::admin(), &links[1])?;
    links.iter().try_for_each(|link| link.set(Mode::Drop))?;
    let agent = pair.agent_with(&home, &remote, pair.port, &[])?;
    for (link, side) in links.iter().zip(["home", "remote"]) {
        until_logged(&agent, &format!("waiting for the {side} cluster")).await?;
        throughout(A_WHILE, "the agent waits, with no Node", || async {
            ensure!(agent.exit_status().is_none() && pair.home.api().get(NODE_PATH).await?.is_none());
            Ok(())
        })
        .await?;
        link.set(Mode::Pass)?;
    }
    Space::new(&pair, "shop").await?.run(&pod("web")).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_credential_plugin_can_prompt_and_its_failure_is_shown() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let status = async |plugin: &str, at_terminal: bool| {
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable",
            "command": "sh", "args": ["-c", plugin],
        });
        let kubeconfig = json!({
            "current-context": "it", "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "it", "user": {"exec": exec}}],
        });
        std::fs::write(dir.path().join("kubeconfig"), kubeconfig.to_string())?;
        let mut command = Command::new(if at_terminal { "script" } else { "sh" });
        command.args(at_terminal.then_some("-qe")).args(["-c", r#""$BIN" status --kubeconfig kubeconfig"#]);
        command.env("BIN", holdfast().get_program()).current_dir(&dir);
        Said::hearing(command, Some("1234\n")).await
    };
    let failed = status("printf 'top%s' secret; printf 'log %s first' in >&2; exit 3", false).await?;
    assert!(!failed.err.contains("topsecret"));
    failed.refuses("log in first")?;

    let token = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "t"}});
    let asks = format!("printf 'Your %s?' code >&2; read code; echo $code >>heard; echo '{token}'");
    status(&asks, true).await?.refuses("Your code?")?;
    assert_eq!(std::fs::read_to_string(dir.path().join("heard"))?, "1234\n");
    Ok(())
}
