//! kubectl's verbs on an offloaded pod, with a real kubelet behind them.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use holdfast_core::api::Json;
use holdfast_lab::{ClusterSpec, IMAGE, Process, can_run, real_nodes_possible};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;

use super::field::{Field, running};
use crate::kit::*;

async fn field() -> Result<Field> {
    Field::start(ClusterSpec::new("home").sim_nodes(1), ClusterSpec::new("remote").real_nodes(1)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kubectl_verb_works() -> Result<()> {
    if !can_run(real_nodes_possible()) {
        return Ok(());
    }
    let field = field().await?;
    let agent = field.serve(&[]).await?;
    let shop = Space::new(&field, "shop").await?;
    let web = running("web", "echo hello >/tmp/index.html; httpd -h /tmp; seq 3; exec sleep 9999");
    let with = |pod, main: Value| merged(pod, json!({"spec": {"containers": [main]}}));
    let web = with(web, json!({"resources": {"limits": {"cpu": "1", "memory": "300Mi"}}}));
    let echo = running("echo", "while read -r line; do echo \"heard $line\"; done");
    let echo = with(echo, json!({"stdin": true}));
    let ((_, twin), _) = tokio::try_join!(shop.run(&web), shop.run(&echo))?;

    logs(&shop).await?;
    for websockets in ["true", "false"] {
        streams(&shop, websockets).await.with_context(|| format!("with websockets {websockets}"))?;
    }
    copy(&shop, &agent).await?;
    debug(&shop).await?;
    resize(&shop, &twin).await?;
    usage(&shop).await?;
    assert!(shop.kubectl(&["describe", "pod", "web"]).await?.contains("on the remote: Started container"));
    Ok(())
}

async fn logs(shop: &Space<'_>) -> Result<()> {
    until_prints("the log", "1\n2\n3", async || shop.kubectl(&["logs", "web"]).await).await?;
    assert_eq!(shop.kubectl(&["logs", "web", "--tail=1", "--since=1h"]).await?, "3\n");
    assert_eq!(shop.kubectl(&["logs", "web", "--since-time=2100-01-01T00:00:00Z"]).await?, "");
    assert!(shop.kubectl(&["logs", "web", "--timestamps"]).await?.contains("Z 1\n"));
    let error = shop.kubectl(&["logs", "web", "--previous"]).await.unwrap_err();
    assert!(format!("{error:#}").contains("previous terminated container"), "{error:#}");

    let twice = running(
        "twice",
        "if [ -e /run/state/ran ]; then echo second; exec sleep 9999; fi; touch /run/state/ran; echo first",
    );
    let state = json!({"volumes": [{"name": "state", "emptyDir": {}}], "containers": [{"volumeMounts": [{"name": "state", "mountPath": "/run/state"}]}]});
    shop.create("pods", &merged(twice, json!({"spec": state}))).await?;
    shop.until("pods/twice", is_back).await?;
    assert_eq!(shop.kubectl(&["logs", "twice", "--previous"]).await?, "first\n");
    follow(shop, "web", Duration::ZERO).await
}

/// Starts a command with its input and output piped.
fn piped(command: Command) -> Result<Child> {
    let mut command = tokio::process::Command::from(command);
    Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?)
}

/// Follows a log through a time in which nothing is written to it.
async fn follow(shop: &Space<'_>, pod: &str, quiet: Duration) -> Result<()> {
    let mut kubectl = piped(shop.kubectl_command(&["logs", "-f", "--tail=1", pod]).await?)?;
    let mut lines = BufReader::new(kubectl.stdout.take().unwrap()).lines();
    tokio::time::timeout(PATIENCE, lines.next_line()).await??.context("the log is empty")?;
    tokio::time::sleep(quiet).await;
    shop.sh(pod, "echo later >/proc/1/fd/1").await?;
    assert_eq!(tokio::time::timeout(PATIENCE, lines.next_line()).await??.as_deref(), Some("later"));
    Ok(())
}

/// Types one line and reads one. The input stays open, since its end would detach.
async fn converse(command: Command, line: &str) -> Result<String> {
    let mut child = piped(command)?;
    child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await?;
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    tokio::time::timeout(PATIENCE, lines.next_line()).await??.context("it said nothing")
}

async fn streams(shop: &Space<'_>, websockets: &str) -> Result<()> {
    let kubectl = async |args: &[&str]| {
        let mut command = shop.kubectl_command(args).await?;
        command
            .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
            .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets);
        anyhow::Ok(command)
    };
    let exec = kubectl(&["exec", "-i", "web", "--", "sh", "-c", "tr a-z A-Z; echo oops >&2; exit 7"]).await?;
    let exec = Said::hearing(exec, Some("a&b=c")).await?;
    assert!(exec.code == 7 && exec.out == "A&B=C" && exec.err.contains("oops"), "{exec:?}");

    // busybox gives kubectl a terminal, and changes its size once the command has seen the first one.
    let watch = "until [ \"$(stty size)\" = \"11 77\" ]; do sleep 0.1; done; touch /tmp/sized; \
                 until [ \"$(stty size)\" = \"22 88\" ]; do sleep 0.1; done; rm /tmp/sized; echo resized";
    let inner = kubectl(&[]).await?;
    let script = "stty rows 11 cols 77; \
        (until \"$KUBECTL\" -n shop exec web -- test -e /tmp/sized 2>/dev/null; do sleep 0.2; done; stty rows 22 cols 88 </dev/tty) & \
        \"$KUBECTL\" -n shop exec -it web -- sh -c \"$WATCH\"";
    let mut terminal = Command::new("script");
    terminal
        .args(["-qec", script, "/dev/null"])
        .envs(inner.get_envs().filter_map(|(key, value)| Some((key, value?))));
    terminal.env("KUBECTL", inner.get_program()).env("WATCH", watch).env("SHELL", "/bin/sh");
    let mut terminal = piped(terminal)?;
    let _open = terminal.stdin.take();
    let shown = tokio::time::timeout(PATIENCE, terminal.wait_with_output()).await??;
    assert!(
        shown.status.success() && String::from_utf8_lossy(&shown.stdout).contains("resized\r\n"),
        "{shown:?}"
    );

    assert_eq!(converse(kubectl(&["attach", "-iq", "echo"]).await?, "knock").await?, "heard knock");

    let port = shop.pair.lab.free_port()?;
    let mut forward = kubectl(&["port-forward", "--address=127.0.0.1", "web", &format!("{port}:80")]).await?;
    let (_forward, url) =
        (shop.pair.lab.spawn("forward", &mut forward)?, format!("http://127.0.0.1:{port}/"));
    until_true("the forwarded port", async || Ok(curl(&[&url]).await? == "hello\n")).await
}

async fn copy(shop: &Space<'_>, agent: &Process) -> Result<()> {
    let (sent, back) = (shop.pair.lab.dir().join("sent"), shop.pair.lab.dir().join("back"));
    let mut bytes = vec![0; 100 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    std::fs::write(&sent, &bytes)?;
    let before = agent.peak_rss()?;
    shop.kubectl(&["cp", &sent.to_string_lossy(), "web:/tmp/big"]).await?;
    shop.kubectl(&["cp", "web:/tmp/big", &back.to_string_lossy()]).await?;
    let sum = Command::new("sha256sum").arg(&sent).output()?.stdout;
    assert_eq!(shop.sh("web", "sha256sum /tmp/big").await?.as_bytes()[..64], sum[..64]);
    assert!(std::fs::read(&back)? == bytes, "the file came back changed");

    // A reader that takes nothing must stop the writer, which would otherwise be done at once.
    let flood =
        ["exec", "web", "--", "sh", "-c", "touch /tmp/begun; cat /tmp/big /tmp/big; touch /tmp/poured"];
    let _stalled = piped(shop.kubectl_command(&flood).await?)?;
    shop.prints("web", "ls /tmp/begun", "/tmp/begun").await?;
    assert_eq!(shop.sh("web", "sleep 4; test -e /tmp/poured || echo held").await?, "held");
    println!("300 MB of streams took the agent's peak from {before} to {} bytes", agent.peak_rss()?);
    Ok(())
}

async fn debug(shop: &Space<'_>) -> Result<()> {
    let image = format!("--image={IMAGE}");
    let args =
        ["debug", "-iq", "web", &image, "-c", "probe", "--target=main", "--profile=general", "--", "sh"];
    let seen = converse(shop.kubectl_command(&args).await?, "cat /proc/1/root/tmp/index.html; exit").await?;
    assert_eq!(seen, "hello");
    let state = |pod: &Value| pod["status"]["ephemeralContainerStatuses"][0]["state"].clone();
    shop.until("pods/web", |pod| state(pod)["terminated"]["exitCode"] == 0).await.map(drop)
}

async fn resize(shop: &Space<'_>, twin: &Value) -> Result<()> {
    let larger = json!({"cpu": "1", "memory": "400Mi"});
    let patch = json!({"spec": {"containers": [{"name": "main", "resources": {"limits": larger, "requests": larger}}]}});
    shop.kubectl(&["patch", "pod", "web", "--subresource=resize", "-p", &patch.to_string()]).await?;
    let pod = shop.until("pods/web", |pod| container(pod)["resources"]["limits"] == larger).await?;
    assert_eq!(container(&pod)["containerID"], container(twin)["containerID"]);
    let limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null; true";
    shop.prints("web", limit, "419430400").await
}

async fn usage(shop: &Space<'_>) -> Result<()> {
    let (home, remote) = (shop.pair.home.api(), &shop.pair.remote);
    remote.api().create(&pods("default"), &pod_with("tenant", json!({"nodeSelector": null}))).await?;
    until(remote, &pod_path("default", "tenant"), is_ready).await?;
    let web = shop.get("pods/web").await?;
    let path = format!("{NODE_PATH}/proxy/stats/summary");
    let summary = until(&shop.pair.home, &path, |summary| summary["pods"].items().len() == 3).await?;
    let stats = summary["pods"].items().iter().find(|stats| stats["podRef"]["uid"] == uid(&web));
    let stats = stats.context("no figures for web")?;
    assert_eq!((stats["podRef"]["namespace"].text(), summary["node"]["nodeName"].text()), ("shop", NODE));

    let metrics = home.require(&format!("{NODE_PATH}/proxy/metrics/resource")).await?;
    let labels = r#"{container="main",namespace="shop",pod="web"}"#;
    let of_container = ["cpu_usage_seconds_total", "memory_working_set_bytes", "start_time_seconds"]
        .map(|name| format!("container_{name}{labels} "));
    let of_node = ["cpu_usage_seconds_total", "memory_working_set_bytes"].map(|name| format!("node_{name} "));
    for series in of_container.iter().chain(&of_node) {
        let sample = |line: &str| line.strip_prefix(series.as_str())?.split(' ').next()?.parse::<f64>().ok();
        let value = metrics.text().lines().find_map(sample);
        assert!(value > Some(0.0), "{series} in {metrics}");
    }
    let listed = home.list(&format!("{NODE_PATH}/proxy/pods")).await?;
    assert_eq!(
        listed.iter().map(path_of).collect::<Vec<_>>(),
        ["echo", "twice", "web"].map(|name| pod_path("shop", name))
    );
    assert!(!format!("{summary}{metrics}").contains("tenant"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a soak: it takes over five minutes"]
async fn a_log_is_followed_through_five_quiet_minutes() -> Result<()> {
    real_nodes_possible()?;
    let field = field().await?;
    let _agent = field.serve(&[]).await?;
    let shop = Space::new(&field, "shop").await?;
    shop.run(&running("web", "echo first; exec sleep 9999")).await?;
    let quiet = Duration::from_secs(310);
    let exec = async {
        let exec = shop.kubectl_command(&["exec", "web", "--", "sh", "-c", "sleep 310; echo awake"]).await?;
        assert_eq!(Said::by(exec).await?.out, "awake\n");
        Ok(())
    };
    tokio::try_join!(follow(&shop, "web", quiet), exec).map(drop)
}
